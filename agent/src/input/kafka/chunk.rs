//! Consecutive records of one partition, copied out of librdkafka so that another thread can decode
//! them.

use std::ops::Range;

use rdkafka::message::{BorrowedMessage, Message};

use super::headers;

type Span = Range<usize>;

#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    records: Vec<Entry>,
    headers: Vec<(Span, Option<Span>)>,
    /// The offset after all that it covers, which may end in a gap.
    pub next: i64,
    /// How many offsets were deleted unread.
    pub expired: u64,
}

struct Entry {
    offset: i64,
    time_ms: Option<i64>,
    key: Option<Span>,
    value: Option<Span>,
    headers: Span,
}

pub struct Record<'a> {
    pub offset: i64,
    pub time_ns: Option<i64>,
    pub key: Option<&'a [u8]>,
    /// `None` for a tombstone.
    pub value: Option<&'a [u8]>,
    headers: &'a [(Span, Option<Span>)],
    bytes: &'a [u8],
}

impl Chunk {
    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.records) + size_of_val(&*self.headers)
    }

    fn keep(&mut self, bytes: &[u8]) -> Span {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    pub fn push(&mut self, message: &BorrowedMessage<'_>) {
        let first_header = self.headers.len();
        for (name, value) in headers::of(message) {
            let name = self.keep(name);
            let value = value.map(|value| self.keep(value));
            self.headers.push((name, value));
        }
        let entry = Entry {
            offset: message.offset(),
            time_ms: message.timestamp().to_millis(),
            key: message.key().map(|key| self.keep(key)),
            value: message.payload().map(|value| self.keep(value)),
            headers: first_header..self.headers.len(),
        };
        self.records.push(entry);
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records.iter().map(|entry| Record {
            offset: entry.offset,
            time_ns: (entry.time_ms.filter(|ms| *ms >= 0)).and_then(|ms| ms.checked_mul(1_000_000)),
            key: entry.key.clone().map(|span| &self.bytes[span]),
            value: entry.value.clone().map(|span| &self.bytes[span]),
            headers: &self.headers[entry.headers.clone()],
            bytes: &self.bytes,
        })
    }
}

impl Record<'_> {
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let at = |span: &Span| &self.bytes[span.clone()];
        (self.headers.iter()).map(move |(name, value)| (at(name), value.as_ref().map(at)))
    }
}
