//! Joins fragments into lines, stream by stream, and splits lines that are too long.

use spoolship_spool::{BatchBuilder, Event, Result};

use super::position::OpenEvent;
use crate::event::{Stream, flag};

const MAX_LINE_BYTES: usize = 512 << 10;

/// Where finished events go.
pub struct Sink<'a> {
    pub builder: &'a mut BatchBuilder,
    pub count: &'a mut u64,
}

impl Sink<'_> {
    #[inline]
    fn emit(&mut self, text: &[u8], time_ns: i64, flags: u64) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        *self.count += 1;
        self.builder.push(Event {
            text,
            time_ns,
            flags,
            attributes: &[],
        })
    }
}

#[derive(Default)]
pub struct Assembler {
    /// The unfinished line of each stream.
    fragments: [Option<OpenEvent>; 3],
    pub unsaved: bool,
}

impl Assembler {
    pub fn restore(fragments: Vec<OpenEvent>) -> Self {
        let mut assembler = Self::default();
        for fragment in fragments {
            let stream = Stream::from_flags(fragment.flags) as usize;
            assembler.fragments[stream] = Some(fragment);
        }
        assembler
    }

    pub fn fragments(&self) -> Vec<OpenEvent> {
        self.fragments.iter().flatten().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.fragments.iter().all(Option::is_none)
    }

    /// A line takes the time of its first fragment.
    #[inline]
    pub fn push(
        &mut self,
        text: &[u8],
        time_ns: i64,
        flags: u64,
        ends_line: bool,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let slot = &mut self.fragments[Stream::from_flags(flags) as usize];
        if slot.is_none() && ends_line && text.len() <= MAX_LINE_BYTES {
            return sink.emit(without_return(text), time_ns, flags);
        }
        self.unsaved = true;
        let line = slot.get_or_insert(OpenEvent {
            flags,
            time_ns,
            text: Vec::new(),
        });
        line.text.extend_from_slice(text);
        let mut rest = &line.text[..];
        // A final carriage return may be the line's end, and then it does not count.
        while without_return(rest).len() > MAX_LINE_BYTES {
            let (part, after) = rest.split_at(character_boundary(rest, MAX_LINE_BYTES));
            line.flags |= flag::SPLIT;
            sink.emit(part, line.time_ns, line.flags)?;
            rest = after;
        }
        line.text.drain(..line.text.len() - rest.len());
        match slot.take_if(|_| ends_line) {
            Some(line) => sink.emit(without_return(&line.text), line.time_ns, line.flags),
            None => Ok(()),
        }
    }

    /// Ships the lines that will never end.
    pub fn flush(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        for line in self.fragments.iter_mut().filter_map(Option::take) {
            self.unsaved = true;
            sink.emit(without_return(&line.text), line.time_ns, line.flags)?;
        }
        Ok(())
    }
}

fn without_return(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\r").unwrap_or(text)
}

/// The last place at or before `at` that is not inside a UTF-8 character.
fn character_boundary(text: &[u8], at: usize) -> usize {
    let starts_character = |index: &usize| text[*index] & 0xC0 != 0x80;
    (at - 3..=at).rev().find(starts_character).unwrap_or(at)
}
