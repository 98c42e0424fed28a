//! Puts a delivery together from its frames, and turns it into events.

use spoolship_crds::AmqpCodec;

use super::ledger::{Claim, Ledger};
use super::metadata::Metadata;
use super::parcels::Parcels;
use crate::acknowledge::{Envelope, MAX_EVENT_BYTES, ParcelBuilder, ParcelError};
use crate::amqp::Properties;
use crate::event::flag;

/// A message that is too large for one event becomes several of this size. Even with their base64
/// they fit into a Kafka record.
const PART_BYTES: usize = 128 << 10;
const KEPT_CAPACITY_BYTES: usize = 64 << 10;
const NANOSECONDS: i64 = 1_000_000_000;

/// The delivery that is arriving on a channel. Its buffers serve one after another.
#[derive(Default)]
pub struct Message {
    pub metadata: Metadata,
    /// `None` between deliveries, and during one that is ignored.
    tag: Option<u64>,
    size: Option<u64>,
    time_ns: Option<i64>,
    /// What has arrived and is in no event yet, and its offset in the message.
    body: Vec<u8>,
    offset: u64,
    /// Held until the last part is in a parcel.
    parts_claim: Option<Claim>,
}

/// Where a channel's messages go.
pub struct Destination<'a> {
    pub queue: &'a str,
    pub codec: AmqpCodec,
    pub ledger: &'a Ledger,
    pub parcels: &'a mut Parcels,
}

impl Message {
    pub fn is_arriving(&self) -> bool {
        self.tag.is_some()
    }

    pub fn begin(&mut self, tag: u64) {
        self.tag = Some(tag);
    }

    /// Forgets the delivery, and ignores the rest of its frames.
    pub fn clear(&mut self) {
        (self.tag, self.size, self.offset, self.parts_claim) = (None, None, 0, None);
        self.body.clear();
        self.body.shrink_to(KEPT_CAPACITY_BYTES);
    }

    /// Follow it with [`Self::add`], since an empty message has no further frame.
    pub fn describe(&mut self, size: u64, properties: &Properties<'_>) {
        if self.is_arriving() {
            self.size = Some(size);
            self.metadata.add(properties);
            let seconds = properties.timestamp_seconds.filter(|seconds| *seconds > 0);
            self.time_ns = seconds.and_then(|at| i64::try_from(at).ok()?.checked_mul(NANOSECONDS));
        }
    }

    pub fn add(&mut self, bytes: &[u8], to: &mut Destination<'_>) -> Result<(), ParcelError> {
        let (Some(tag), Some(size)) = (self.tag, self.size) else {
            return Ok(());
        };
        self.body.extend_from_slice(bytes);
        let is_complete = self.offset + self.body.len() as u64 >= size;
        if size > MAX_EVENT_BYTES as u64 {
            self.push_parts(tag, size, is_complete, to)?;
        } else if is_complete {
            match self.push_whole(to.codec, to.parcels.builder(to.queue)?) {
                Ok(()) => to.parcels.note_message(to.ledger, tag)?,
                Err(ParcelError::TooLarge(_)) => self.push_parts(tag, size, true, to)?,
                Err(error) => return Err(error),
            }
        }
        if is_complete {
            self.clear();
        }
        Ok(())
    }

    fn push_whole(&mut self, codec: AmqpCodec, to: &mut ParcelBuilder) -> Result<(), ParcelError> {
        let (body, time_ns) = (&self.body, self.time_ns);
        if codec == AmqpCodec::Json {
            match to.push_object(body, envelope(time_ns, self.metadata.finish(None, None))) {
                Err(ParcelError::NotAnObject) => {}
                outcome => return outcome,
            }
        }
        let binary = binary(body);
        let envelope = envelope(time_ns, self.metadata.finish(None, binary));
        match (codec, binary) {
            (AmqpCodec::Text, None) => to.push_text(body, 0, envelope),
            _ => to.push_text(body, flag::UNPARSED, envelope),
        }
    }

    /// Parts leave as they arrive, so that no message has to fit into memory.
    fn push_parts(
        &mut self,
        tag: u64,
        size: u64,
        is_complete: bool,
        to: &mut Destination<'_>,
    ) -> Result<(), ParcelError> {
        let claim = self.parts_claim.get_or_insert_with(|| to.ledger.claim(tag));
        let mut rest = &self.body[..];
        while rest.len() > PART_BYTES || (is_complete && !rest.is_empty()) {
            let part;
            (part, rest) = rest.split_at(part_end(rest));
            let metadata = (self.metadata).finish(Some((self.offset, size)), binary(part));
            let builder = to.parcels.builder(to.queue)?;
            builder.push_text(
                part,
                flag::UNPARSED | flag::SPLIT,
                envelope(self.time_ns, metadata),
            )?;
            to.parcels.note_part(claim.share())?;
            self.offset += part.len() as u64;
        }
        self.body.drain(..self.body.len() - rest.len());
        if let Some(claim) = self.parts_claim.take_if(|_| is_complete) {
            claim.accept([]);
        }
        Ok(())
    }
}

fn envelope(time_ns: Option<i64>, metadata: &str) -> Envelope<'_> {
    let metadata = Some(("amqp", metadata));
    Envelope { time_ns, metadata }
}

fn binary(bytes: &[u8]) -> Option<&[u8]> {
    simdutf8::basic::from_utf8(bytes).is_err().then_some(bytes)
}

/// Cuts between characters, so that the parts of a text are text.
fn part_end(bytes: &[u8]) -> usize {
    if bytes.len() <= PART_BYTES {
        return bytes.len();
    }
    let starts_character = |at: &usize| bytes[*at] & 0xc0 != 0x80;
    let mut near = PART_BYTES - 3..=PART_BYTES;
    near.rfind(starts_character).unwrap_or(PART_BYTES)
}
