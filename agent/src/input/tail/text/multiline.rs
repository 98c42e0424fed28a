//! Groups the lines of one stream that belong to one event, such as a stack trace.

use std::time::Instant;

use spoolship_spool::Result;

use super::{Sink, TextRules};
use crate::event::flag;
use crate::input::tail::position::OpenEvent;

/// Any line may turn out to begin a group, so the latest is always held.
#[derive(Default)]
pub struct Grouper {
    /// Its text ends in a newline for each empty line that may yet turn out to be inside it.
    /// An open group without text has been split, and waits for its rest.
    group: OpenEvent,
    /// When the group last grew. `None` when there is no group.
    grown_at: Option<Instant>,
}

impl Grouper {
    pub fn restore(group: OpenEvent, now: Instant) -> Self {
        let grown_at = Some(now);
        Self { group, grown_at }
    }

    pub fn open(&self) -> Option<&OpenEvent> {
        self.grown_at.map(|_| &self.group)
    }

    pub fn open_mut(&mut self) -> Option<&mut OpenEvent> {
        self.grown_at.map(|_| &mut self.group)
    }

    pub fn times_out_at(&self, rules: &TextRules) -> Option<Instant> {
        self.grown_at.map(|at| at + rules.group_timeout)
    }

    /// Part of a further line has come.
    pub fn keep_waiting(&mut self, now: Instant) {
        self.grown_at = self.grown_at.and(Some(now));
    }

    #[inline]
    pub fn push(
        &mut self,
        line: &[u8],
        time_ns: i64,
        flags: u64,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        let Some(grammar) = &sink.rules.grammar else {
            // A group can be left from a run with other rules.
            self.end(sink)?;
            return sink.offer(line, time_ns, flags);
        };
        let is_open = self.grown_at.is_some();
        let state = if is_open { self.group.state } else { 0 };
        let (continues, state) = match line.is_empty() {
            true => (true, state),
            false => grammar.classify(state, line),
        };
        let was_split = is_open && self.group.text.is_empty();
        if was_split && line.is_empty() {
            return sink.offer(line, time_ns, flags);
        }
        let fits =
            !was_split && self.group.text.len() + 1 + line.len() <= sink.rules.max_group_bytes;
        // An event that began before `since` must not take later lines down with it.
        let same_side =
            (self.group.time_ns < sink.rules.since_ns) == (time_ns < sink.rules.since_ns);
        if is_open && continues && fits && same_side {
            self.group.text.push(b'\n');
            self.group.flags |= if line.is_empty() { 0 } else { flag::MULTILINE };
        } else {
            let overflows = is_open && continues && !fits && !line.is_empty();
            let split = if overflows { flag::SPLIT } else { 0 };
            self.group.flags |= split;
            self.end(sink)?;
            if line.is_empty() {
                return sink.offer(line, time_ns, flags);
            }
            (self.group.flags, self.group.time_ns) = (flags | split, time_ns);
        }
        self.group.text.extend_from_slice(line);
        self.group.state = state;
        self.grown_at = Some(sink.now);
        Ok(())
    }

    /// Ships the lines so far, flagged `split`. Lines that continue them get the flag too.
    pub fn split(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let grown_at = self.grown_at;
        self.group.flags |= flag::SPLIT;
        self.end(sink)?;
        self.grown_at = grown_at;
        Ok(())
    }

    #[inline]
    pub fn end(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        if self.grown_at.take().is_none() || self.group.text.is_empty() {
            return Ok(());
        }
        self.group.chunked = None;
        let OpenEvent {
            text,
            time_ns,
            flags,
            ..
        } = &mut self.group;
        let empty_lines = text.iter().rev().take_while(|byte| **byte == b'\n').count();
        sink.offer(&text[..text.len() - empty_lines], *time_ns, *flags)?;
        for _ in 0..empty_lines {
            sink.offer(&[], *time_ns, *flags & !(flag::MULTILINE | flag::SPLIT))?;
        }
        text.clear();
        // One huge trace must not keep its memory for the life of the container.
        text.shrink_to(4096);
        Ok(())
    }
}
