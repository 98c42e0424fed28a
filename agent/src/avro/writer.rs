//! The schema that an output writes with: its own, or what a thread keeps fetching for it.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use spoolship_crds::avro::Schema;
use spoolship_crds::{AvroCodec, SchemaRegistry};

use super::encode::Encoder;
use super::reader::Reader;
use super::registry::{Error, Registry};
use super::{MAGIC, inline_schema, is_bare_bytes};
use crate::logging::Throttle;
use crate::monitoring::{OutputStatus, lock};
use crate::output::{Failure, Fault};
use crate::pipeline::spawn;

const FIRST_RETRY_AFTER: Duration = Duration::from_millis(250);
const LAST_RETRY_AFTER: Duration = Duration::from_secs(10);
const REFRESH_AFTER: Duration = Duration::from_secs(60);

pub struct WriterSchema {
    pub schema: Arc<Schema>,
    /// Set if records have Confluent's wire format.
    pub id: Option<u32>,
}

impl WriterSchema {
    /// Appends the event's record, or says which field does not fit.
    pub fn write(
        &self,
        encoder: &mut Encoder,
        event: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        let event = simdutf8::basic::from_utf8(event).map_err(|error| error.to_string())?;
        if let Some(id) = self.id {
            out.push(MAGIC);
            out.extend(id.to_be_bytes());
        }
        let start = out.len();
        encoder.encode(&self.schema, event, out)?;
        if self.id.is_some() && is_bare_bytes(&self.schema) {
            let mut behind_length = Reader(&out[start..]);
            behind_length.long().map_err(|error| error.to_string())?;
            let end = out.len() - behind_length.0.len();
            out.drain(start..end);
        }
        Ok(())
    }
}

type Known = Option<Result<Arc<WriterSchema>, Failure>>;

pub struct SchemaWatch {
    known: Arc<Mutex<Known>>,
    /// Dropping it ends the thread.
    _alive: Sender<()>,
}

impl SchemaWatch {
    pub fn start(spec: &AvroCodec, topic: &str, status: Arc<OutputStatus>) -> Self {
        let (known, (alive, ended)) = (Arc::<Mutex<Known>>::default(), mpsc::channel());
        let start = || {
            let Some(registry) = &spec.registry else {
                let (schema, id) = (Arc::new(inline_schema(spec)?), None);
                *lock(&known) = Some(Ok(Arc::new(WriterSchema { schema, id })));
                return Ok(());
            };
            let (subject, known) = (Subject::new(spec, registry, topic)?, known.clone());
            let wait = move |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            let thread = spawn("registry", move || subject.watch(&known, &status, wait));
            (thread.map(drop)).map_err(|error| Failure::new(Fault::Other, error.to_string()))
        };
        if let Err(failure) = start() {
            *lock(&known) = Some(Err(failure));
        }
        Self {
            known,
            _alive: alive,
        }
    }

    /// `None` until the registry's first answer. Once there is a schema, there always is one.
    pub fn current(&self) -> Known {
        lock(&self.known).clone()
    }
}

struct Subject {
    registry: Registry,
    name: String,
    /// With its text.
    inline: Option<(Arc<Schema>, String)>,
    may_register: bool,
}

impl Subject {
    fn new(spec: &AvroCodec, registry: &SchemaRegistry, topic: &str) -> Result<Self, Failure> {
        let inline = (spec.schema.clone()).map(|text| Ok((Arc::new(inline_schema(spec)?), text)));
        Ok(Self {
            registry: Registry::new(registry),
            name: (registry.subject.clone()).unwrap_or_else(|| format!("{topic}-value")),
            inline: inline.transpose()?,
            may_register: registry.register == Some(true),
        })
    }

    /// `wait` says whether to go on.
    fn watch(
        mut self,
        known: &Mutex<Known>,
        status: &OutputStatus,
        mut wait: impl FnMut(Duration) -> bool,
    ) {
        let (mut backoff, mut warnings) = (FIRST_RETRY_AFTER, Throttle::default());
        loop {
            let before = lock(known).clone();
            let pause = match (self.fetch(), before) {
                (Ok(schema), before) => {
                    *lock(known) = Some(Ok(Arc::new(schema)));
                    let is_shown = |own: Failure| Some(own.message) == status.last_error();
                    if before.and_then(Result::err).is_some_and(is_shown) {
                        status.recover();
                    }
                    REFRESH_AFTER
                }
                (Err(failure), Some(Ok(_))) => {
                    let name = &status.name;
                    warnings.warn(format_args!("output {name} keeps its schema: {failure}"));
                    REFRESH_AFTER
                }
                (Err(failure), _) => {
                    status.fail(failure.clone());
                    *lock(known) = Some(Err(failure));
                    let longer = (backoff * 2).min(LAST_RETRY_AFTER);
                    std::mem::replace(&mut backoff, longer)
                }
            };
            // The agents of a cluster start together.
            if !wait(pause.mul_f64(0.75 + fastrand::f64() / 4.0)) {
                return;
            }
        }
    }

    fn fetch(&mut self) -> Result<WriterSchema, Failure> {
        let (registry, name) = (&mut self.registry, &self.name);
        let found = match &self.inline {
            None => (registry.latest(name)).map(|(id, fetched)| (id, Arc::new(fetched.schema))),
            Some((schema, text)) => match registry.id_of(name, text) {
                Err(Error::Absent) if self.may_register => registry.register(name, text),
                known => known,
            }
            .map(|id| (id, schema.clone())),
        };
        let (fault, words) = match found {
            Ok((id, schema)) => {
                let id = Some(id);
                return Ok(WriterSchema { schema, id });
            }
            Err(Error::Failed(failure)) => return Err(failure),
            Err(Error::Unusable(why)) => (
                Fault::Other,
                format!("the latest schema of subject {name} cannot be used: {why}"),
            ),
            Err(Error::Absent) if self.inline.is_some() => (
                Fault::Missing,
                format!(
                    "subject {name} does not have avro.schema; register it, or set \
                     avro.registry.register"
                ),
            ),
            Err(Error::Absent) => (
                Fault::Missing,
                format!(
                    "subject {name} does not exist; register a schema under it, or set \
                     avro.registry.subject"
                ),
            ),
        };
        Err(registry.failure(fault, &words))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::monitoring::Metrics;

    #[test]
    fn a_refresh_takes_a_newer_version_and_keeps_the_last_through_an_outage() {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let registry = SchemaRegistry {
            url: format!("http://{}", listener.local_addr().expect("an address")),
            ..SchemaRegistry::default()
        };
        let answers = [(503, 0), (200, 1), (503, 0), (200, 2)];
        std::thread::spawn(move || {
            for ((status, id), mut socket) in answers.into_iter().zip(listener.incoming().flatten())
            {
                let mut head = BufReader::new(&socket).lines().map_while(Result::ok);
                head.find(String::is_empty);
                let body = serde_json::json!({"id": id, "schema": "\"string\""});
                let _ = write!(
                    socket,
                    "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}"
                );
            }
        });
        let metrics = Metrics::new("a").expect("metrics");
        let status = metrics.outputs.status(&spoolship_crds::Output::default());
        let (known, mut seen) = (Mutex::<Known>::default(), Vec::new());
        let subject = Subject::new(&AvroCodec::default(), &registry, "logs").expect("a subject");
        subject.watch(&known, &status, |pause| {
            let id = lock(&known).clone().and_then(|known| known.ok()?.id);
            seen.push((id, status.last_error().is_some(), pause > LAST_RETRY_AFTER));
            seen.len() < answers.len()
        });
        let settled = |id| (Some(id), false, true);
        assert_eq!(
            seen,
            [(None, true, false), settled(1), settled(1), settled(2)]
        );
    }
}
