//! A batch of encoded events, as an output gets it.

use std::ops::Range;

use crate::event::EventId;

/// No batch has more records than this.
pub const MAX_BATCH_EVENTS: usize = 2048;

#[derive(Clone, Default)]
pub struct Records {
    lines: Vec<u8>,
    source_keys: Vec<String>,
    entries: Vec<Entry>,
    field_text: String,
    /// The rendered templates of each record in turn.
    fields: Vec<Option<Range<usize>>>,
}

#[derive(Clone)]
struct Entry {
    value: Range<usize>,
    source: usize,
    id: EventId,
    fields: Range<usize>,
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub id: EventId,
    /// The same for all the events of one container or file.
    pub source_key: &'a str,
    pub value: &'a [u8],
    /// The value's length, which outlasts [`Records::free_values`].
    pub value_bytes: usize,
    field_text: &'a str,
    fields: &'a [Option<Range<usize>>],
}

impl<'a> Record<'a> {
    /// The text of the output's template with this index. `None` if the event lacks one of its
    /// fields, or if the text would be too long.
    pub fn field(&self, index: usize) -> Option<&'a str> {
        Some(&self.field_text[self.fields.get(index)?.clone()?])
    }
}

impl Records {
    pub fn clear(&mut self) {
        self.lines.clear();
        self.source_keys.clear();
        self.entries.clear();
        self.field_text.clear();
        self.fields.clear();
    }

    /// Returns the number by which records name the source.
    pub fn add_source(&mut self, key: String) -> usize {
        self.source_keys.push(key);
        self.source_keys.len() - 1
    }

    /// Adds a field to the record that is pushed next. `write` says whether it has a value.
    pub fn push_field(&mut self, write: impl FnOnce(&mut String) -> bool) {
        let start = self.field_text.len();
        let has_value = write(&mut self.field_text);
        if !has_value {
            self.field_text.truncate(start);
        }
        (self.fields).push(has_value.then_some(start..self.field_text.len()));
    }

    #[inline]
    pub fn push(&mut self, id: EventId, source: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.lines.len();
        write(&mut self.lines);
        let first_field = self.entries.last().map_or(0, |entry| entry.fields.end);
        self.entries.push(Entry {
            value: start..self.lines.len(),
            source,
            id,
            fields: first_field..self.fields.len(),
        });
        self.lines.push(b'\n');
    }

    /// The same records with the values that `write` makes of theirs. Those for which it fails are
    /// left out, and listed by index.
    pub fn recode<E>(
        &self,
        mut write: impl FnMut(&[u8], &mut Vec<u8>) -> Result<(), E>,
    ) -> (Self, Vec<(u32, E)>) {
        let mut lines = Vec::with_capacity(self.lines.len());
        let (mut entries, mut left_out) = (Vec::with_capacity(self.entries.len()), Vec::new());
        for (index, entry) in (0..).zip(&self.entries) {
            let start = lines.len();
            if let Err(error) = write(&self.lines[entry.value.clone()], &mut lines) {
                lines.truncate(start);
                left_out.push((index, error));
                continue;
            }
            entries.push(Entry {
                value: start..lines.len(),
                ..entry.clone()
            });
            lines.push(b'\n');
        }
        let records = Self {
            lines,
            entries,
            source_keys: self.source_keys.clone(),
            field_text: self.field_text.clone(),
            fields: self.fields.clone(),
        };
        (records, left_out)
    }

    /// Leaves every value empty, for an output whose client has made copies of them. Returns their
    /// buffer.
    pub fn free_values(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.lines)
    }

    /// Moves the records out without copying their values, and goes on empty with `buffer`.
    pub fn take(&mut self, buffer: Vec<u8>) -> Self {
        let lines = self.free_values();
        let records = Self {
            lines,
            ..self.clone()
        };
        self.lines = buffer;
        self.clear();
        records
    }

    pub fn count(&self) -> u32 {
        self.entries.len() as u32
    }

    /// Of the values and the fields.
    pub fn size_bytes(&self) -> usize {
        self.lines.len() + self.field_text.len()
    }

    /// Every value, each followed by a newline.
    pub fn lines(&self) -> &[u8] {
        &self.lines
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.entries.iter().map(|entry| self.record(entry))
    }

    pub fn get(&self, index: u32) -> Option<Record<'_>> {
        Some(self.record(self.entries.get(index as usize)?))
    }

    fn record(&self, entry: &Entry) -> Record<'_> {
        Record {
            id: entry.id,
            source_key: &self.source_keys[entry.source],
            value: self.lines.get(entry.value.clone()).unwrap_or_default(),
            value_bytes: entry.value.len(),
            field_text: &self.field_text,
            fields: &self.fields[entry.fields.clone()],
        }
    }
}
