//! Events of a network sender that are spooled and acknowledged together.

use spoolship_spool::{Batch, BatchBuilder, Event, Loss};

use crate::clock::now_ns;
use crate::event::json::write_text;
use crate::event::{Origin, flag};
use crate::processor::{MAX_JSON_DEPTH, MAX_JSON_VALUES, Normalizer};

/// The limit on one event, its metadata included.
pub const MAX_EVENT_BYTES: usize = 8 << 20;
/// What an event counts for beside its text, so that empty ones are bounded too.
const EVENT_OVERHEAD_BYTES: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum ParcelError {
    #[error(
        "it is not a JSON object in UTF-8, has half a surrogate pair such as \\ud83d, is nested \
         more than {MAX_JSON_DEPTH} deep, or has more than {MAX_JSON_VALUES} values"
    )]
    NotAnObject,
    #[error("it has {0} bytes, and an event may have {MAX_EVENT_BYTES}")]
    TooLarge(usize),
    #[error(transparent)]
    Spool(#[from] spoolship_spool::Error),
}

pub struct Parcel {
    pub(super) batch: Batch,
    size_bytes: usize,
}

impl Parcel {
    pub fn count(&self) -> u64 {
        self.batch.event_count()
    }

    /// What it takes in memory, and in the spool.
    pub fn stored_bytes(&self) -> usize {
        self.batch.stored_bytes() as usize
    }

    /// Before compression.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}

/// What an input knows of an event beside its content.
#[derive(Clone, Copy, Default)]
pub struct Envelope<'a> {
    /// Used unless the event has a `@timestamp`. Default: the time of reading.
    pub time_ns: Option<i64>,
    /// A field to add, such as `kafka`: a name that needs no escapes, and valid JSON on one line.
    pub metadata: Option<(&'static str, &'a str)>,
}

/// Builds one parcel after another. It holds a compressor of about 1 MiB, so keep few.
pub struct ParcelBuilder {
    batch: BatchBuilder,
    normalizer: Normalizer,
    input: String,
    /// The member `host`, for events that have none.
    host: Option<Vec<u8>>,
    attributes: Vec<u8>,
    size_bytes: usize,
    read_at_ns: Option<i64>,
}

impl ParcelBuilder {
    /// `host` is for inputs whose senders are on the agent's own node.
    pub fn new(input: &str, host: Option<&str>) -> Result<Self, ParcelError> {
        let host = host.map(|name| {
            let mut member = br#""host":{"name":"#.to_vec();
            write_text(&mut member, name);
            member.push(b'}');
            member
        });
        Ok(Self {
            batch: BatchBuilder::new()?,
            normalizer: Normalizer::default(),
            input: input.to_owned(),
            host,
            attributes: Vec::new(),
            size_bytes: 0,
            read_at_ns: None,
        })
    }

    /// Names the source of the events that follow. With `BySource`, one key keeps to one partition.
    pub fn set_source(&mut self, key: &str) -> Result<(), ParcelError> {
        let origin = Origin {
            input: self.input.clone(),
            key: key.to_owned(),
            ..Origin::default()
        };
        let origin = serde_json::to_vec(&origin).unwrap_or_default();
        Ok(self.batch.set_source(&origin)?)
    }

    /// The bytes become the event's `message`, with any of the flags that `log.flags` lists. After
    /// an error the parcel is as it was.
    pub fn push_text(
        &mut self,
        text: &[u8],
        flags: u64,
        envelope: Envelope,
    ) -> Result<(), ParcelError> {
        self.push(Some(text), flags, false, envelope)
    }

    /// It is stored when the parcel is.
    pub fn record_loss(&mut self, reason: &str, loss: Loss) {
        self.batch.record_loss(reason, loss);
    }

    /// The object's fields become the event's. After an error the parcel is as it was.
    pub fn push_object(&mut self, json: &[u8], envelope: Envelope) -> Result<(), ParcelError> {
        if json.len() > MAX_EVENT_BYTES {
            return Err(ParcelError::TooLarge(json.len()));
        }
        let own_key = envelope.metadata.map(|(name, _)| name);
        let found = self.normalizer.normalize(json, own_key);
        let found = found.ok_or(ParcelError::NotAnObject)?;
        let time_ns = found.time_ns.or(envelope.time_ns);
        self.push(
            None,
            flag::OBJECT,
            found.has_host,
            Envelope {
                time_ns,
                ..envelope
            },
        )
    }

    /// Without `text`, takes the normalizer's.
    fn push(
        &mut self,
        text: Option<&[u8]>,
        flags: u64,
        has_host: bool,
        envelope: Envelope,
    ) -> Result<(), ParcelError> {
        let text = text.unwrap_or(self.normalizer.text());
        let attributes = &mut self.attributes;
        attributes.clear();
        if let Some(host) = self.host.as_ref().filter(|_| !has_host) {
            attributes.push(b'{');
            attributes.extend_from_slice(host);
        }
        if let Some((name, json)) = envelope.metadata {
            attributes.push(if attributes.is_empty() { b'{' } else { b',' });
            for part in ["\"", name, "\":", json] {
                attributes.extend_from_slice(part.as_bytes());
            }
        }
        if !attributes.is_empty() {
            attributes.push(b'}');
        }
        let size = text.len() + attributes.len();
        if size > MAX_EVENT_BYTES {
            return Err(ParcelError::TooLarge(size));
        }
        let read_at_ns = *self.read_at_ns.get_or_insert_with(now_ns);
        self.batch.push(Event {
            text,
            time_ns: envelope.time_ns.unwrap_or(read_at_ns),
            flags,
            attributes,
        })?;
        self.size_bytes += size + EVENT_OVERHEAD_BYTES;
        Ok(())
    }

    /// Of the events so far, before compression.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Also the way to discard what has been pushed.
    pub fn finish(&mut self) -> Result<Parcel, ParcelError> {
        self.read_at_ns = None;
        Ok(Parcel {
            size_bytes: std::mem::take(&mut self.size_bytes),
            batch: self.batch.finish()?,
        })
    }
}
