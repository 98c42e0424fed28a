//! A frame's events: sources, then heads, then text, since like compresses well beside like.

use std::collections::HashMap;
use std::ops::Range;

use super::wire::{Put, Take};

/// One event. The spool gives no meaning to its flags or attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Event<'a> {
    pub text: &'a [u8],
    /// Nanoseconds since the Unix epoch.
    pub time_ns: i64,
    pub flags: u64,
    pub attributes: &'a [u8],
}

#[derive(Default)]
pub(crate) struct EventsEncoder {
    source_indexes: HashMap<Vec<u8>, u64>,
    sources: Vec<u8>,
    heads: Vec<u8>,
    text: Vec<u8>,
    previous_time_ns: i64,
    count: u32,
}

impl EventsEncoder {
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn text_len(&self) -> usize {
        self.text.len()
    }

    pub fn len(&self) -> usize {
        self.sources.len() + self.heads.len() + self.text.len()
    }

    pub fn source_index(&mut self, source: &[u8]) -> u64 {
        if let Some(index) = self.source_indexes.get(source) {
            return *index;
        }
        let index = self.source_indexes.len() as u64;
        self.source_indexes.insert(source.to_vec(), index);
        self.sources.put_bytes(source);
        index
    }

    #[inline]
    pub fn push(&mut self, source_index: u64, event: Event<'_>) {
        self.heads.put_varint(source_index);
        self.heads.put_varint(event.flags);
        self.heads
            .put_signed(event.time_ns.wrapping_sub(self.previous_time_ns));
        self.heads.put_varint(event.text.len() as u64);
        self.heads.put_bytes(event.attributes);
        self.text.extend_from_slice(event.text);
        self.previous_time_ns = event.time_ns;
        self.count += 1;
    }

    /// Appends the section to `out` and starts afresh, keeping the buffers.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if self.count > 0 {
            out.put_varint(self.source_indexes.len() as u64);
            out.extend_from_slice(&self.sources);
            out.put_bytes(&self.heads);
            out.extend_from_slice(&self.text);
        }
        self.source_indexes.clear();
        self.sources.clear();
        self.heads.clear();
        self.text.clear();
        self.previous_time_ns = 0;
        self.count = 0;
    }
}

/// An events section that has been checked from end to end.
#[derive(Debug)]
pub(crate) struct EventsSection {
    raw: Vec<u8>,
    sources: Vec<Range<usize>>,
    heads: Range<usize>,
}

impl EventsSection {
    pub fn decode(raw: Vec<u8>, event_count: u32, text_bytes: u32) -> Option<Self> {
        let mut take = Take(&raw);
        let range = |take: &mut Take<'_>| {
            let len = take.bytes()?.len();
            let end = raw.len() - take.0.len();
            Some(end - len..end)
        };
        let sources = take.list(range)?;
        let heads = range(&mut take)?;
        let text_matches = take.0.len() == text_bytes as usize;
        let section = Self {
            raw,
            sources,
            heads,
        };
        let mut events = section.events();
        let count_matches =
            events.by_ref().take(event_count as usize).count() as u32 == event_count;
        let exhausted = events.heads.0.is_empty() && events.text.0.is_empty();
        (text_matches && count_matches && exhausted).then_some(section)
    }

    pub fn raw_bytes(&self) -> usize {
        self.raw.len()
    }

    pub fn sources(&self) -> impl Iterator<Item = &[u8]> {
        self.sources.iter().map(|range| &self.raw[range.clone()])
    }

    pub fn events(&self) -> Events<'_> {
        Events {
            heads: Take(&self.raw[self.heads.clone()]),
            text: Take(&self.raw[self.heads.end..]),
            source_count: self.sources.len() as u64,
            previous_time_ns: 0,
        }
    }
}

/// A frame's events in order, each with the index of its source.
#[derive(Clone)]
pub struct Events<'a> {
    heads: Take<'a>,
    text: Take<'a>,
    source_count: u64,
    previous_time_ns: i64,
}

impl<'a> Iterator for Events<'a> {
    type Item = (usize, Event<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let source = self.heads.varint().filter(|i| *i < self.source_count)?;
        let flags = self.heads.varint()?;
        self.previous_time_ns = self.previous_time_ns.wrapping_add(self.heads.signed()?);
        let event = Event {
            flags,
            time_ns: self.previous_time_ns,
            text: self.text.slice(self.heads.varint()?)?,
            attributes: self.heads.bytes()?,
        };
        Some((source as usize, event))
    }
}
