//! Joins fragments into lines, stream by stream, and splits lines that are too long.

use std::time::Instant;

use spoolship_spool::Result;

use super::multiline::Grouper;
use super::{Sink, TextRules};
use crate::event::{Stream, flag};
use crate::input::tail::position::{OpenEvent, OpenEvents};

#[derive(Default)]
struct StreamState {
    fragment: Option<OpenEvent>,
    grouper: Grouper,
}

/// The events of one source that have begun and not ended.
#[derive(Default)]
pub struct Assembler {
    streams: [StreamState; 3],
    /// Whether what is stored has any.
    saved_any: bool,
    changed: bool,
}

impl Assembler {
    pub fn restore(open: OpenEvents, now: Instant) -> Self {
        let mut assembler = Self {
            saved_any: true,
            ..Self::default()
        };
        for fragment in open.fragments {
            let stream = Stream::from_flags(fragment.flags) as usize;
            assembler.streams[stream].fragment = Some(fragment);
        }
        for group in open.groups {
            let stream = Stream::from_flags(group.flags) as usize;
            assembler.streams[stream].grouper = Grouper::restore(group, now);
        }
        assembler
    }

    /// What has to be stored, if anything: the open events, or `None` when none is open any more.
    pub fn take_unsaved(&mut self, restart: u32) -> Option<Option<OpenEvents>> {
        if !std::mem::take(&mut self.changed) || (self.is_empty() && !self.saved_any) {
            return None;
        }
        self.saved_any = !self.is_empty();
        Some(self.saved_any.then(|| {
            OpenEvents {
                restart,
                fragments: self
                    .streams
                    .iter()
                    .filter_map(|s| s.fragment.clone())
                    .collect(),
                groups: self
                    .streams
                    .iter()
                    .filter_map(|s| s.grouper.open().cloned())
                    .collect(),
            }
        }))
    }

    pub fn is_empty(&self) -> bool {
        self.streams
            .iter()
            .all(|s| s.fragment.is_none() && s.grouper.open().is_none())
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
        (self.streams, self.changed) = (Default::default(), true);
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
    /// Ships all of an overlong line but its last part. The first part decides for the filters.
    fn split_off_parts(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let Some(line) = &mut self.fragment else {
            return Ok(());
        };
        let limit = sink.rules.max_line_bytes;
        let mut rest = &line.text[..];
        // A final carriage return may be the line's end, and then it does not count.
        while without_return(rest).len() > limit {
            let (part, after) = rest.split_at(character_boundary(rest, limit));
            if line.flags & flag::SPLIT == 0 {
                self.grouper.end(sink)?;
                line.flags |= flag::SPLIT;
                line.filtered = !sink.rules.admits(part, line.time_ns);
            }
            sink.put(!line.filtered, part, line.time_ns, line.flags)?;
            rest = after;
        }
        line.text.drain(..line.text.len() - rest.len());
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
            _ => sink.put(!line.filtered, text, line.time_ns, line.flags),
        }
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
