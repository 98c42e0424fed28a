//! The events of a window that will make its next parcel.

use prometheus::IntCounter;

use super::source::write_key;
use crate::acknowledge::{Envelope, MAX_EVENT_BYTES, Parcel, ParcelBuilder, ParcelError};
use crate::event::flag;

/// What a part holds, unless it is one larger event. Also the size of an oversize event's pieces.
pub const PART_BYTES: usize = 256 << 10;
/// Leaves room for the `host` that an event may be given.
const MAX_WHOLE_BYTES: usize = MAX_EVENT_BYTES - (4 << 10);
/// What an event counts for beside its text.
const ENTRY_BYTES: usize = 32;

#[derive(Clone, Copy)]
struct Entry {
    start: usize,
    sequence: u32,
    /// As announced. Of an oversize event, the part has only a piece.
    length: usize,
}

impl Entry {
    fn is_oversize(&self) -> bool {
        self.length > MAX_WHOLE_BYTES
    }
}

#[derive(Default)]
pub struct Part {
    text: Vec<u8>,
    entries: Vec<Entry>,
}

/// What must happen before more text is added.
pub enum Need {
    Nothing,
    /// Memory for the newest event, which has this length.
    Room(usize),
    /// [`Part::take_piece`].
    Cut,
}

impl Part {
    pub fn last_sequence(&self) -> Option<u32> {
        self.entries.last().map(|entry| entry.sequence)
    }

    /// Whether a further event should go in the next part, to keep this one within `most` bytes.
    pub fn is_full_for(&self, length: usize, most: usize) -> bool {
        let size = self.text.len() + (self.entries.len() + 1) * ENTRY_BYTES;
        !self.entries.is_empty() && size.saturating_add(length) > most
    }

    pub fn begin_event(&mut self, sequence: u32, length: usize) {
        self.entries.push(Entry {
            start: self.text.len(),
            sequence,
            length,
        });
    }

    pub fn need_for(&self, text: &[u8]) -> Need {
        match self.entries.last() {
            Some(entry) if self.text.len() + text.len() > PART_BYTES => match entry.is_oversize() {
                true => Need::Cut,
                false => Need::Room(entry.length),
            },
            _ => Need::Nothing,
        }
    }

    pub fn extend(&mut self, text: &[u8]) {
        self.text.extend_from_slice(text);
    }

    /// Takes what there is of an oversize event, but for a last character that may be incomplete.
    pub fn take_piece(&mut self) -> Self {
        let rest = self.text.split_off(character_start(&self.text));
        Self {
            text: std::mem::replace(&mut self.text, rest),
            entries: self.entries.clone(),
        }
    }

    /// There is no way to refuse one event, so whatever is no object is kept as text.
    pub fn pack(
        self,
        builder: &mut ParcelBuilder,
        peer: &str,
        unparsed: &IntCounter,
    ) -> Result<Parcel, ParcelError> {
        let pushed = self.push_all(builder, peer);
        // Also after an error, since the builder is shared.
        let parcel = builder.finish();
        unparsed.inc_by(pushed?);
        parcel
    }

    /// Returns how many were kept as text.
    fn push_all(&self, builder: &mut ParcelBuilder, peer: &str) -> Result<u64, ParcelError> {
        let (mut key, mut last_key, mut unparsed) = (String::new(), String::new(), 0);
        let ends = self.entries.iter().skip(1).map(|entry| entry.start);
        for (entry, end) in self.entries.iter().zip(ends.chain([self.text.len()])) {
            let text = &self.text[entry.start..end];
            write_key(&mut key, text, peer);
            if key != last_key {
                builder.set_source(&key)?;
                last_key.clone_from(&key);
            }
            if entry.is_oversize() {
                builder.push_text(text, flag::UNPARSED | flag::SPLIT, Envelope::default())?;
                unparsed += 1;
                continue;
            }
            match builder.push_object(text, Envelope::default()) {
                Err(ParcelError::NotAnObject | ParcelError::TooLarge(_)) => {
                    builder.push_text(text, flag::UNPARSED, Envelope::default())?;
                    unparsed += 1;
                }
                pushed => pushed?,
            }
        }
        Ok(unparsed)
    }
}

/// Where the last character of UTF-8 text begins; the end, if the text is something else.
fn character_start(text: &[u8]) -> usize {
    let mut last_four = (0..text.len()).rev().take(4);
    let start = last_four.find(|at| text[*at] & 0xc0 != 0x80);
    start.unwrap_or(text.len())
}
