//! Joins fragments into lines, stream by stream, and splits lines that are too long.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use spoolship_spool::Result;

use super::multiline::Grouper;
use super::store::OpenStore;
use super::{Sink, TextRules};
use crate::event::{Stream, flag};
use crate::input::tail::position::{OpenEvent, Part};

#[derive(Default)]
struct StreamState {
    fragment: Option<OpenEvent>,
    grouper: Grouper,
}

/// The events of one source that have begun and not ended.
#[derive(Default)]
pub struct Assembler {
    streams: [StreamState; 3],
    store: OpenStore,
    changed: bool,
}

impl Assembler {
    /// Takes a position that an earlier run stored. Call [`Self::load`] before passing any text.
    pub fn restore(&mut self, part: Part, value: &Arc<[u8]>) {
        self.store.restore(part, value);
    }

    pub fn is_loaded(&self) -> bool {
        self.store.is_loaded()
    }

    /// Opens the restored events again. Returns how many bytes of their text are missing.
    pub fn load(&mut self, sink: &mut Sink<'_>) -> Result<u64> {
        if self.is_loaded() {
            return Ok(0);
        }
        let (open, missing_bytes) = self.store.load(sink)?;
        for fragment in open.fragments {
            let stream = Stream::from_flags(fragment.flags) as usize;
            self.streams[stream].fragment = Some(fragment);
        }
        for group in open.groups {
            let stream = Stream::from_flags(group.flags) as usize;
            self.streams[stream].grouper = Grouper::restore(group, sink.now);
        }
        self.changed = true;
        Ok(missing_bytes)
    }

    /// Calls `update` for each position that has to be set, or with `None` removed.
    pub fn save(
        &mut self,
        restart: u32,
        update: &mut impl FnMut(Part, Option<Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        if !std::mem::take(&mut self.changed) {
            return Ok(());
        }
        let (mut fragments, mut groups) = (Vec::new(), Vec::new());
        for stream in &mut self.streams {
            fragments.extend(stream.fragment.as_mut());
            groups.extend(stream.grouper.open_mut());
        }
        self.store.save(restart, fragments, groups, update)
    }

    fn events(&self) -> impl Iterator<Item = &OpenEvent> {
        let streams = self.streams.iter();
        streams.flat_map(|stream| stream.fragment.iter().chain(stream.grouper.open()))
    }

    pub fn is_empty(&self) -> bool {
        self.is_loaded() && self.events().next().is_none()
    }

    /// The size of the open text that has been loaded.
    pub fn open_bytes(&self) -> usize {
        self.events().map(|event| event.text.len()).sum()
    }

    /// The size of the open text that a save would have to store.
    pub fn unsaved_bytes(&self) -> usize {
        let saved = |event: &OpenEvent| event.chunked.map_or(0, |text| text.len as usize);
        self.open_bytes() - self.events().map(saved).sum::<usize>()
    }

    pub fn largest_event_bytes(&self) -> usize {
        let lens = self.events().map(|event| event.text.len());
        lens.max().unwrap_or(0)
    }

    /// Ships what the largest event has so far. That part and the event's rest are flagged `split`.
    pub fn split_largest(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        self.changed = true;
        let largest_bytes = self.largest_event_bytes();
        let is_largest = |event: &OpenEvent| event.text.len() == largest_bytes;
        for stream in &mut self.streams {
            if let Some(line) = stream.fragment.as_mut().filter(|line| is_largest(line)) {
                let len = whole_characters_len(without_return(&line.text));
                ship_part(line, 0..len, &mut stream.grouper, sink)?;
                drop_front(line, len);
                return Ok(());
            }
            if stream.grouper.open().is_some_and(is_largest) {
                return stream.grouper.split(sink);
            }
        }
        Ok(())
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
        self.changed = true;
        let stream = &mut self.streams[Stream::from_flags(flags) as usize];
        if stream.fragment.is_none() && ends_line && text.len() <= sink.rules.max_line_bytes {
            return stream
                .grouper
                .push(without_return(text), time_ns, flags, sink);
        }
        let line = stream.fragment.get_or_insert_with(|| OpenEvent {
            flags,
            time_ns,
            ..OpenEvent::default()
        });
        line.text.extend_from_slice(text);
        stream.split_off_parts(sink)?;
        match ends_line {
            true => stream.end_line(sink),
            false => Ok(()),
        }
    }

    /// When the next multiline event will have waited long enough for another line.
    pub fn next_timeout(&self, rules: &TextRules) -> Option<Instant> {
        self.streams
            .iter()
            .filter_map(|s| s.grouper.times_out_at(rules))
            .min()
    }

    /// Whether a multiline event began longer than its timeout before this time.
    pub fn has_group_before(&self, time_ns: i64, rules: &TextRules) -> bool {
        let limit_ns = time_ns.saturating_sub(rules.group_timeout.as_nanos() as i64);
        self.streams.iter().any(|s| {
            s.grouper
                .open()
                .is_some_and(|group| group.time_ns < limit_ns)
        })
    }

    /// Ships the multiline events that have timed out by `now`, or with `None` all of them.
    pub fn end_groups(&mut self, now: Option<Instant>, sink: &mut Sink<'_>) -> Result<()> {
        for StreamState { grouper, .. } in &mut self.streams {
            if grouper
                .times_out_at(sink.rules)
                .is_some_and(|at| now.is_none_or(|now| at <= now))
            {
                self.changed = true;
                grouper.end(sink)?;
            }
        }
        Ok(())
    }

    pub fn discard(&mut self) {
        self.streams = Default::default();
        self.store.discard();
        self.changed = true;
    }

    /// Ships everything, since no more will come.
    pub fn flush(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        self.changed = true;
        self.streams
            .iter_mut()
            .try_for_each(|stream| stream.end_line(sink))?;
        self.end_groups(None, sink)
    }
}

impl StreamState {
    /// Ships all of an overlong line but its last part.
    fn split_off_parts(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let Some(line) = &mut self.fragment else {
            return Ok(());
        };
        let limit = sink.rules.max_line_bytes;
        let mut start = 0;
        // A final carriage return may be the line's end, and then it does not count.
        while without_return(&line.text[start..]).len() > limit {
            let end = start + character_boundary(&line.text[start..], limit);
            ship_part(line, start..end, &mut self.grouper, sink)?;
            start = end;
        }
        drop_front(line, start);
        self.grouper.keep_waiting(sink.now);
        Ok(())
    }

    fn end_line(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let Some(line) = self.fragment.take() else {
            return Ok(());
        };
        let text = without_return(&line.text);
        match line.flags & flag::SPLIT {
            0 => self.grouper.push(text, line.time_ns, line.flags, sink),
            // The line had no more text when its last part was shipped.
            _ if text.is_empty() => Ok(()),
            _ => sink.put(!line.filtered, text, line.time_ns, line.flags),
        }
    }
}

/// Ships part of a line, flagged `split`. The first part decides for the filters.
fn ship_part(
    line: &mut OpenEvent,
    part: Range<usize>,
    grouper: &mut Grouper,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let part = &line.text[part];
    if part.is_empty() {
        return Ok(());
    }
    if line.flags & flag::SPLIT == 0 {
        grouper.end(sink)?;
        line.flags |= flag::SPLIT;
        line.filtered = !sink.rules.admits(part, line.time_ns);
    }
    sink.put(!line.filtered, part, line.time_ns, line.flags)
}

/// Frees the start of a line, which has been shipped.
fn drop_front(line: &mut OpenEvent, len: usize) {
    if len > 0 {
        line.text = line.text[len..].to_vec();
        line.chunked = None;
    }
}

/// The length of `text` less a UTF-8 character that its end cuts in two.
fn whole_characters_len(text: &[u8]) -> usize {
    let is_unfinished = |start: &usize| {
        str::from_utf8(&text[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    let mut starts = text.len().saturating_sub(3)..text.len();
    starts.find(is_unfinished).unwrap_or(text.len())
}

fn without_return(text: &[u8]) -> &[u8] {
    text.strip_suffix(b"\r").unwrap_or(text)
}

/// The last place at or before `at` that is not inside a UTF-8 character.
fn character_boundary(text: &[u8], at: usize) -> usize {
    let starts_character = |index: &usize| text[*index] & 0xC0 != 0x80;
    (at - 3..=at).rev().find(starts_character).unwrap_or(at)
}
