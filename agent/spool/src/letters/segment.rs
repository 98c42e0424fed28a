//! One segment: its letters when it is read, and the summary that stays in memory.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::format::{self, HEADER_LEN, Header, MAGIC, Name, PURGED, REPLAYED};
use super::{Letter, reason};
use crate::disk::Folder;
use crate::mark::add_loss;
use crate::{Loss, Losses, Result};

/// No build writes a longer segment, so the rest of a file is not worth the memory.
const MAX_READ_BYTES: u64 = 128 << 20;

/// One output's letters in a segment.
pub(super) struct Held {
    pub output: String,
    pub amount: Loss,
    pub stored_bytes: u64,
}

pub(super) struct Segment {
    pub name: Name,
    pub len: u64,
    /// Every letter known to have been durable, removed or not.
    pub written: Loss,
    pub held: Vec<Held>,
    pub purged: Loss,
    pub damaged: Loss,
    /// Whether the file ends with a seal.
    pub is_sealed: bool,
}

impl Segment {
    pub fn new(name: Name, len: u64) -> Self {
        Self {
            name,
            len,
            written: Loss::default(),
            held: Vec::new(),
            purged: Loss::default(),
            damaged: Loss::default(),
            is_sealed: false,
        }
    }

    pub fn hold(&mut self, letter: &Letter<'_>, payload_len: usize) {
        let known = self.held.iter().position(|h| h.output == letter.output);
        let index = known.unwrap_or_else(|| {
            self.held.push(Held {
                output: letter.output.to_owned(),
                amount: Loss::default(),
                stored_bytes: 0,
            });
            self.held.len() - 1
        });
        self.held[index].amount.add(letter.amount());
        self.held[index].stored_bytes += (HEADER_LEN + payload_len) as u64;
    }

    /// Its length if it were rewritten with only the letters that it still holds.
    pub fn compact_len(&self) -> u64 {
        self.held.iter().map(|h| h.stored_bytes).sum::<u64>() + HEADER_LEN as u64
    }

    /// The letters that it holds, or shows to be lost.
    pub fn accounted(&self) -> Loss {
        let held = self.held.iter().map(|held| held.amount);
        held.chain([self.purged, self.damaged]).sum()
    }

    /// Reads the file. If it is gone, the letters that it held are counted as damaged.
    pub fn read_or_lose(&mut self, folder: &Folder) -> Result<Page> {
        match self.read(folder) {
            Err(error) if error.is_not_found() => {}
            result => return result,
        }
        let held = self.held.drain(..).map(|held| held.amount);
        self.damaged.add(held.sum());
        self.is_sealed = false;
        Ok(Page {
            number: self.name.number,
            bytes: Vec::new(),
            payloads: Vec::new(),
        })
    }

    pub fn add_losses_to(&self, losses: &mut Losses) {
        add_loss(losses, reason::PURGED, self.purged);
        add_loss(losses, reason::DAMAGED, self.damaged);
    }

    /// Reads the file, and brings the summary up to date with it.
    pub fn read(&mut self, folder: &Folder) -> Result<Page> {
        let len = self.len.min(MAX_READ_BYTES) as usize;
        Ok(self.scan(folder.read(&self.name.to_string(), 0, len)?))
    }

    pub fn scan(&mut self, bytes: Vec<u8>) -> Page {
        let mut found = Self::new(self.name, self.len);
        found.written = self.written;
        let (mut payloads, mut accounted) = (Vec::new(), Vec::new());
        for (header, range) in records(&bytes, self.name.salt) {
            if header.synced.events > found.written.events {
                found.written = header.synced;
            }
            found.is_sealed = range.is_empty() && range.end as u64 == self.len;
            let (events, text_len) = (1, header.text_len);
            let amount = Loss {
                events,
                bytes: text_len,
            };
            match header.mark {
                _ if range.is_empty() => continue,
                REPLAYED => {}
                PURGED => found.purged.add(amount),
                _ => {
                    let payload = bytes.get(range.clone());
                    let payload = payload.filter(|p| xxh3_64(p) == header.payload_checksum);
                    let Some(letter) = payload.and_then(format::decode) else {
                        continue;
                    };
                    found.hold(&letter, range.len());
                    payloads.push(range);
                }
            }
            accounted.push((header.index, amount));
        }
        // What is missing beyond the durable letters was torn, and is still in the spool.
        found.damaged = found.written;
        for (_, amount) in accounted.iter().filter(|(i, _)| *i < found.written.events) {
            found.damaged.subtract(*amount);
        }
        *self = found;
        Page {
            number: self.name.number,
            bytes,
            payloads,
        }
    }
}

/// Each valid header and the place of its payload, stepping over what lies between.
fn records(bytes: &[u8], salt: u64) -> impl Iterator<Item = (Header, Range<usize>)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        loop {
            if let Some(header) = Header::decode(bytes, offset, salt) {
                let start = offset + HEADER_LEN;
                offset = start.saturating_add(header.payload_len);
                return Some((header, start..offset));
            }
            offset += 1 + memchr::memmem::find(bytes.get(offset + 1..)?, &MAGIC)?;
        }
    })
}

/// The letters that one segment held when it was read, oldest first.
pub struct Page {
    /// The segment's number, which its letters keep for as long as they are stored.
    pub number: u64,
    pub(super) bytes: Vec<u8>,
    payloads: Vec<Range<usize>>,
}

impl Page {
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn letters(&self) -> impl Iterator<Item = Letter<'_>> {
        self.placed().map(|(letter, _)| letter)
    }

    /// The letter at this index of [`Self::letters`].
    pub fn letter(&self, index: usize) -> Option<Letter<'_>> {
        format::decode(&self.bytes[self.payloads.get(index)?.clone()])
    }

    /// Each letter, with the place of its payload.
    pub(super) fn placed(&self) -> impl Iterator<Item = (Letter<'_>, Range<usize>)> {
        let payloads = self.payloads.iter().cloned();
        payloads.filter_map(|range| Some((format::decode(&self.bytes[range.clone()])?, range)))
    }
}

impl Letter<'_> {
    pub(super) fn amount(&self) -> Loss {
        let (events, bytes) = (1, self.event.text.len() as u64);
        Loss { events, bytes }
    }
}
