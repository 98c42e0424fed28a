//! The bytes of a segment. Everything here is pure, and no input makes a decoder panic.

use std::fmt;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Letter;
use crate::format::wire::{Put, Take};
use crate::{Event, Loss};

pub const MAGIC: [u8; 4] = *b"\xF7SPL";
pub const HEADER_LEN: usize = 48;
/// Where a header has its removal mark. Anything but a whole mark leaves the letter in the store.
pub const MARK_OFFSET: usize = 4;
pub const REPLAYED: [u8; 4] = *b"sent";
pub const PURGED: [u8; 4] = *b"PURG";

/// The format's version follows it.
pub const EXTENSION: &str = ".letters";
const VERSION: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub number: u64,
    /// Rises each time that the segment is rewritten.
    pub revision: u32,
    pub salt: u64,
}

impl Name {
    pub fn parse(file: &str) -> Option<Self> {
        let (stem, _) = file.split_once(EXTENSION)?;
        let mut fields = stem.split('-').map(|f| u64::from_str_radix(f, 16).ok());
        let name = Self {
            number: fields.next()??,
            revision: fields.next()??.try_into().ok()?,
            salt: fields.next()??,
        };
        (name.to_string() == file && name.number < u64::MAX / 2).then_some(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, revision, salt) = (self.number, self.revision, self.salt);
        write!(
            f,
            "{number:012x}-{revision:08x}-{salt:016x}{EXTENSION}{VERSION}"
        )
    }
}

pub struct Header {
    pub mark: [u8; 4],
    /// Zero for a seal.
    pub payload_len: usize,
    pub text_len: u64,
    /// How many letters of the segment come before this one.
    pub index: u64,
    /// The letters of the segment that were durable when this was written.
    pub synced: Loss,
    pub payload_checksum: u64,
}

impl Header {
    pub fn decode(segment: &[u8], offset: usize, salt: u64) -> Option<Self> {
        let bytes = segment.get(offset..offset + HEADER_LEN)?;
        let mut take = Take(&bytes[MARK_OFFSET..]);
        let header = Self {
            mark: take.array()?,
            payload_len: take.u32()? as usize,
            text_len: take.u32()?.into(),
            index: take.u32()?.into(),
            synced: Loss {
                events: take.u32()?.into(),
                bytes: take.u64()?,
            },
            payload_checksum: take.u64()?,
        };
        let checksum = xxh3_64_with_seed(&bytes[8..40], salt ^ offset as u64);
        (take.u64()? == checksum).then_some(header)
    }
}

/// Lays out letters that are to be written from `start` on.
pub struct Appender {
    pub bytes: Vec<u8>,
    start: u64,
    salt: u64,
    synced: Loss,
    /// All the letters of the segment, these included.
    pub written: Loss,
}

impl Appender {
    pub fn new(salt: u64, start: u64, synced: Loss) -> Self {
        Self {
            bytes: Vec::new(),
            start,
            salt,
            synced,
            written: synced,
        }
    }

    pub fn push(&mut self, payload: &[u8], text_len: usize) {
        self.push_record(payload, text_len);
        let (events, bytes) = (1, text_len as u64);
        self.written.add(Loss { events, bytes });
    }

    /// Says that all before it is durable, which tells later damage from a torn write.
    pub fn push_seal(&mut self) {
        self.synced = self.written;
        self.push_record(&[], 0);
    }

    fn push_record(&mut self, payload: &[u8], text_len: usize) {
        let (out, at) = (self.bytes.len(), self.start + self.bytes.len() as u64);
        self.bytes.extend(MAGIC);
        self.bytes.extend([0; 4]);
        self.bytes.extend((payload.len() as u32).to_le_bytes());
        self.bytes.extend((text_len as u32).to_le_bytes());
        self.bytes
            .extend((self.written.events as u32).to_le_bytes());
        self.bytes.extend((self.synced.events as u32).to_le_bytes());
        self.bytes.extend(self.synced.bytes.to_le_bytes());
        self.bytes.extend(xxh3_64(payload).to_le_bytes());
        let checksum = xxh3_64_with_seed(&self.bytes[out + 8..], self.salt ^ at);
        self.bytes.extend(checksum.to_le_bytes());
        self.bytes.extend_from_slice(payload);
    }
}

pub fn encode(letter: &Letter<'_>) -> Vec<u8> {
    let mut out = Vec::with_capacity(letter.event.text.len() + letter.source.len() + 256);
    out.extend(letter.id[0].to_le_bytes());
    out.put_varint(letter.id[1]);
    out.put_bytes(letter.output.as_bytes());
    out.put_bytes(letter.reason.as_bytes());
    out.put_bytes(letter.detail.as_bytes());
    out.put_signed(letter.rejected_at_ns);
    out.put_bytes(letter.source);
    out.put_signed(letter.event.time_ns);
    out.put_varint(letter.event.flags);
    out.put_bytes(letter.event.attributes);
    out.put_bytes(letter.event.text);
    out
}

pub fn decode(payload: &[u8]) -> Option<Letter<'_>> {
    let mut take = Take(payload);
    Some(Letter {
        id: [take.u64()?, take.varint()?],
        output: take.text()?,
        reason: take.text()?,
        detail: take.text()?,
        rejected_at_ns: take.signed()?,
        source: take.bytes()?,
        event: Event {
            time_ns: take.signed()?,
            flags: take.varint()?,
            attributes: take.bytes()?,
            text: take.bytes()?,
        },
    })
}
