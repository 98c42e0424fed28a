//! Turns a chunk's records into parcels of events. No record is ever left out.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use spoolship_crds::{Codec, KafkaInput};
use spoolship_spool::Loss;

use super::chunk::{Chunk, Record};
use super::client::Name;
use crate::acknowledge::{Envelope, MAX_EVENT_BYTES, Parcel, ParcelBuilder, ParcelError};
use crate::avro::{self, DecodeError};
use crate::event::flag;
use crate::event::json::write_text;
use crate::input::reason;
use crate::output::Failure;

/// Of each part of a record that is too large for one event.
const PART_BYTES: usize = 256 << 10;
/// A key and headers up to this size are repeated in every part.
const MAX_REPEATED_BYTES: usize = 64 << 10;

/// Once it and all before it are accepted, `next` may be committed.
pub struct Piece {
    pub parcel: Option<Parcel>,
    pub next: i64,
}

#[derive(Default)]
pub struct Decoded {
    pub pieces: Vec<Piece>,
    pub unparsed: u64,
    /// The offset at which decoding had to stop, through no fault of that record, and why.
    pub halt: Option<(i64, String)>,
}

#[derive(Clone)]
pub enum Format {
    Json,
    Text,
    /// With a buffer for the record as JSON.
    Avro(avro::Decoder, Vec<u8>),
}

impl Format {
    pub fn of(spec: &KafkaInput) -> Result<Self, Failure> {
        Ok(match (&spec.avro, spec.codec) {
            (Some(avro), _) => Self::Avro(avro::Decoder::new(avro)?, Vec::new()),
            (None, Some(Codec::Text)) => Self::Text,
            (None, _) => Self::Json,
        })
    }
}

pub struct Decoder {
    builder: ParcelBuilder,
    format: Format,
    parcel_bytes: usize,
    source: String,
    /// The members of `kafka`, after its opening brace.
    metadata: Vec<u8>,
    done: Decoded,
}

impl Decoder {
    pub fn new(format: Format, input: &str, parcel_bytes: usize) -> Result<Self, ParcelError> {
        Ok(Self {
            builder: ParcelBuilder::new(input, None)?,
            format,
            parcel_bytes,
            source: String::new(),
            metadata: Vec::new(),
            done: Decoded::default(),
        })
    }

    pub fn decode(&mut self, name: &Name, chunk: &Chunk) -> Decoded {
        self.source = format!("{}/{}", name.0, name.1);
        if let Err(error) = self.decode_records(name, chunk) {
            // What is not in a parcel yet is read again.
            let _ = self.builder.finish();
            let first = chunk.records().next().map_or(chunk.next, |r| r.offset);
            let offset = self.done.pieces.last().map_or(first, |piece| piece.next);
            self.done.halt = Some((offset, format!("cannot spool a record: {error}")));
        }
        self.metadata.clear();
        self.metadata.shrink_to(MAX_REPEATED_BYTES);
        std::mem::take(&mut self.done)
    }

    fn decode_records(&mut self, (topic, number): &Name, chunk: &Chunk) -> Result<(), ParcelError> {
        if chunk.expired > 0 {
            let (events, bytes) = (chunk.expired, 0);
            (self.builder).record_loss(reason::EXPIRED, Loss { events, bytes });
        }
        self.builder.set_source(&self.source)?;
        self.metadata.extend_from_slice(br#"{"topic":"#);
        write_text(&mut self.metadata, topic);
        let _ = write!(self.metadata, r#","partition":{number}"#);
        let shared = self.metadata.len();
        let mut next = chunk.next;
        for record in chunk.records() {
            self.cut_if_full(record.offset)?;
            self.metadata.truncate(shared);
            if let Some(outage) = self.add(&record)? {
                next = record.offset;
                self.done.halt = Some((next, outage.message));
                break;
            }
        }
        let has_content = chunk.expired > 0 || self.builder.size_bytes() > 0;
        let parcel = Some(self.builder.finish()?).filter(|_| has_content);
        self.done.pieces.push(Piece { parcel, next });
        Ok(())
    }

    /// `next` is the offset of the record that is about to be added, wholly or in part.
    fn cut_if_full(&mut self, next: i64) -> Result<(), ParcelError> {
        if self.builder.size_bytes() >= self.parcel_bytes {
            let parcel = Some(self.builder.finish()?);
            self.done.pieces.push(Piece { parcel, next });
            self.builder.set_source(&self.source)?;
        }
        Ok(())
    }

    /// Returns the registry's failure, if the record has to wait for it.
    fn add(&mut self, record: &Record) -> Result<Option<Failure>, ParcelError> {
        let _ = write!(self.metadata, r#","offset":{}"#, record.offset);
        let place = self.metadata.len();
        describe(record, &mut self.metadata);
        let Some(value) = record.value else {
            self.metadata.extend_from_slice(br#","tombstone":true"#);
            return self.add_bytes(record, place, 0).map(|()| None);
        };
        let (builder, metadata) = (&mut self.builder, &mut self.metadata);
        let is_decoded = match &mut self.format {
            Format::Text if is_text(value) => {
                return self.add_bytes(record, place, 0).map(|()| None);
            }
            Format::Text => false,
            Format::Json => add_object(builder, metadata, record, value)?,
            Format::Avro(decoder, json) => match decoder.decode(value, json) {
                Ok(()) => add_object(builder, metadata, record, json)?,
                Err(DecodeError::Undecodable(why)) => {
                    metadata.extend_from_slice(br#","error":"#);
                    write_text(metadata, &why.to_string());
                    false
                }
                Err(DecodeError::Retry(failure)) => return Ok(Some(failure)),
            },
        };
        if !is_decoded {
            self.done.unparsed += 1;
            self.add_bytes(record, place, flag::UNPARSED)?;
        }
        Ok(None)
    }

    /// The value becomes the message, in parts if need be. `place` is how much of the metadata
    /// only says where the record is.
    fn add_bytes(&mut self, record: &Record, place: usize, flags: u64) -> Result<(), ParcelError> {
        let value = record.value.unwrap_or_default();
        if value.len() <= MAX_EVENT_BYTES {
            match self.add_message(record, value, flags) {
                Err(ParcelError::TooLarge(_)) => {}
                added => return added,
            }
        }
        let mut attributes = Vec::new();
        if self.metadata.len() - place > MAX_REPEATED_BYTES {
            attributes = [b"{", &self.metadata[place + 1..], b"}"].concat();
            self.metadata.truncate(place);
        }
        let shared = self.metadata.len();
        for (of, whole) in [("attributes", &*attributes), ("value", value)] {
            let count = parts(whole).count();
            for (number, part) in (1..).zip(parts(whole)) {
                self.cut_if_full(record.offset)?;
                self.metadata.truncate(shared);
                let _ = write!(
                    self.metadata,
                    r#","part":{{"of":"{of}","number":{number},"count":{count}}}"#
                );
                self.add_message(record, part, flags | flag::SPLIT)?;
            }
        }
        Ok(())
    }

    fn add_message(&mut self, record: &Record, text: &[u8], flags: u64) -> Result<(), ParcelError> {
        let known = self.metadata.len();
        // JSON outputs would replace the bytes that are not UTF-8.
        if !is_text(text) {
            self.metadata.push(b',');
            write_bytes(&mut self.metadata, "value", text);
        }
        self.metadata.push(b'}');
        let added = (self.builder).push_text(text, flags, envelope(record, &self.metadata));
        self.metadata.truncate(known);
        added
    }
}

/// `false` if the text is no object, or too large for an event.
fn add_object(
    builder: &mut ParcelBuilder,
    metadata: &mut Vec<u8>,
    record: &Record,
    json: &[u8],
) -> Result<bool, ParcelError> {
    metadata.push(b'}');
    let added = builder.push_object(json, envelope(record, metadata));
    metadata.pop();
    match added {
        Err(ParcelError::NotAnObject | ParcelError::TooLarge(_)) => Ok(false),
        added => added.map(|()| true),
    }
}

fn envelope<'a>(record: &Record, metadata: &'a [u8]) -> Envelope<'a> {
    let metadata = simdutf8::basic::from_utf8(metadata).ok();
    Envelope {
        time_ns: record.time_ns,
        metadata: metadata.map(|json| ("kafka", json)),
    }
}

fn is_text(bytes: &[u8]) -> bool {
    simdutf8::basic::from_utf8(bytes).is_ok()
}

/// Headers are a list, so that names can repeat and never become fields of an index.
fn describe(record: &Record, out: &mut Vec<u8>) {
    if let Some(key) = record.key {
        out.push(b',');
        write_bytes(out, "key", key);
    }
    let mut has_headers = false;
    for (name, value) in record.headers() {
        out.extend_from_slice(if has_headers {
            b",{"
        } else {
            br#","headers":[{"#
        });
        has_headers = true;
        write_bytes(out, "name", name);
        if let Some(value) = value {
            out.push(b',');
            write_bytes(out, "value", value);
        }
        out.push(b'}');
    }
    out.extend(has_headers.then_some(b']'));
}

/// Writes the member `name`, or `name_base64` if the bytes are not UTF-8.
fn write_bytes(out: &mut Vec<u8>, name: &str, bytes: &[u8]) {
    match simdutf8::basic::from_utf8(bytes) {
        Ok(text) => {
            let _ = write!(out, r#""{name}":"#);
            write_text(out, text);
        }
        Err(_) => {
            let _ = write!(out, r#""{name}_base64":"{}""#, STANDARD.encode(bytes));
        }
    }
}

/// Text is cut between characters.
fn parts(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let is_boundary = |at: &usize| rest.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
        let cut = (PART_BYTES - 3..=PART_BYTES).rfind(is_boundary);
        let part = rest.split_off(..cut.unwrap_or(PART_BYTES).min(rest.len()))?;
        (!part.is_empty()).then_some(part)
    })
}
