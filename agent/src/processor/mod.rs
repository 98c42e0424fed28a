//! Processors and conditions: pure functions of one event, run between the spool and an output.

mod chain;
mod condition;
mod parse;
mod path;
mod redact;
#[cfg(test)]
mod tests;
mod timestamp;
mod value;

use bumpalo::Bump;
use prometheus::IntCounter;
use spoolship_crds::{Output, Processor, RegexError, TimeError};
use spoolship_spool::{Event, Frame};

use crate::event::json::{TimeWriter, log_object};
use crate::event::{Origin, Stream, flag};
use crate::output::Records;
use chain::{Chain, Context, TIMESTAMP};
use value::{Member, Members, Value, write_object};

/// What one huge event made the arena grow to is not kept.
const KEPT_ARENA_BYTES: usize = 1 << 20;

/// Validation refuses a manifest that would give any of these.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error(transparent)]
    Regex(#[from] RegexError),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error("a processor or a test does not have exactly one kind")]
    NoKind,
}

/// Encodes events for one output, through its processors.
pub struct Shaper {
    chain: Chain,
    times: TimeWriter,
    /// Holds one event at a time.
    arena: Bump,
}

/// What a source's events share, prepared once a frame.
struct Source<'a> {
    path: Option<&'a str>,
    /// `log`, for an event without flags.
    log: Option<&'a str>,
    /// The remaining keys, each with its JSON.
    members: Vec<(&'a str, &'a str)>,
    secrets: Vec<Vec<&'a str>>,
}

impl Shaper {
    /// `None` if the output takes every event as it is. `failures` gives a processor's counter.
    pub fn new(
        shared: &[Processor],
        output: &Output,
        failures: impl Fn(&str) -> IntCounter,
    ) -> Result<Option<Self>, BuildError> {
        let chain = Chain::new(shared, output, failures)?;
        Ok((!chain.is_empty()).then(|| Self {
            chain,
            times: TimeWriter::default(),
            arena: Bump::new(),
        }))
    }

    /// Adds the frame's events at the given ascending indexes to `records`, which must be empty.
    /// Events that are filtered out are removed from `indexes`.
    pub fn encode(
        &mut self,
        frame: &Frame,
        indexes: &mut Vec<u32>,
        is_retry: bool,
        records: &mut Records,
    ) {
        let shared = Bump::new();
        let mut sources = Vec::new();
        for source in frame.sources() {
            let origin: Origin = serde_json::from_slice(source).unwrap_or_default();
            sources.push(self.source(&origin, &shared));
            records.add_key(origin.key);
        }
        let mut events = (0..).zip(frame.events());
        indexes.retain(|wanted| {
            events
                .find(|(index, _)| index == wanted)
                .is_some_and(|(index, (key, event))| {
                    let id = [frame.run_id, frame.start.sequence + u64::from(index)];
                    self.shape(event, id, (key, &sources[key]), is_retry, records)
                })
        });
        if self.arena.allocated_bytes() > KEPT_ARENA_BYTES {
            self.arena = Bump::new();
        }
    }

    fn source<'a>(&self, origin: &Origin, arena: &'a Bump) -> Source<'a> {
        let keep = |text: &str| &*arena.alloc_str(text);
        let fields = keep(origin.fields.as_ref().map_or("{}", |fields| fields.get()));
        let path = origin.path.as_deref().map(keep);
        let log = log_object(0, path).as_deref().map(keep);
        let members = Value::Metadata(fields).take_members(arena);
        let members = members.into_iter().flatten();
        Source {
            path,
            log,
            members: members
                .filter_map(|m| Some((m.key, m.value.json()?)))
                .collect(),
            secrets: (self.chain).secrets_in(&[fields, log.unwrap_or_default()], arena),
        }
    }

    /// Returns whether the event became a record.
    fn shape(
        &mut self,
        event: Event<'_>,
        id: [u64; 2],
        (key_index, source): (usize, &Source),
        is_retry: bool,
        records: &mut Records,
    ) -> bool {
        self.arena.reset();
        let mut members = source.event(event, id, &self.arena);
        let context = Context {
            logged_ns: event.time_ns,
            metadata_secrets: &source.secrets,
            is_retry,
        };
        let is_kept = self.chain.run(&mut members, &context);
        if is_kept {
            records.push(key_index, |out| {
                write_object(&members, out, &mut self.times)
            });
        }
        // All that it owns is in the arena.
        std::mem::forget(members);
        is_kept
    }
}

impl<'a> Source<'a> {
    /// The same fields as an output without processors gets.
    fn event(&self, event: Event<'a>, id: [u64; 2], arena: &'a Bump) -> Members<'a> {
        let message = simdutf8::basic::from_utf8(event.text)
            .unwrap_or_else(|_| arena.alloc_str(&String::from_utf8_lossy(event.text)));
        let mut members = Members::with_capacity_in(16, arena);
        members.push(Member::own(TIMESTAMP, Value::TimeNs(event.time_ns)));
        members.push(Member::own("message", Value::Text(message)));
        if let Some(stream) = Stream::from_flags(event.flags).name() {
            members.push(Member::own("stream", Value::Text(stream)));
        }
        let id = bumpalo::vec![in arena; Member::own("id", Value::Id(id))];
        members.push(Member::own("event", Value::Object(id)));
        let log = match flag::NAMES.iter().any(|(bit, _)| event.flags & bit != 0) {
            true => log_object(event.flags, self.path).map(|json| &*arena.alloc_str(&json)),
            false => self.log,
        };
        members.extend(log.map(|json| Member::own("log", Value::Metadata(json))));
        for (key, json) in &self.members {
            members.push(Member::own(key, Value::Metadata(json)));
        }
        members
    }
}
