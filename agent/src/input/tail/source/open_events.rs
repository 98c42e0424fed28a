//! A source's unfinished lines and multiline events: loading, splitting and ending them.

use std::path::Path;

use spoolship_spool::Result;

use super::Source;
use crate::input::tail::context::Context;
use crate::input::tail::losses::Vanished;
use crate::input::tail::text::Assembler;

impl Source {
    /// Whether an input has chosen it, so that its events may be shipped.
    pub(super) fn is_selected(&self) -> bool {
        self.assignment.as_ref().is_some_and(|a| !a.undecided)
    }

    /// The size of its open text. Zero while it is not selected, since that text can neither grow
    /// nor be shipped.
    pub fn open_bytes(&self) -> usize {
        if self.is_selected() {
            self.assembler.open_bytes()
        } else {
            0
        }
    }

    pub fn largest_event_bytes(&self) -> usize {
        self.assembler.largest_event_bytes()
    }

    /// Ships what its largest open event has so far, flagged `split`.
    pub fn split_largest_event(&mut self, context: &mut Context) -> Result<()> {
        self.emit(context, Assembler::split_largest).map(drop)
    }

    /// Loads the events that an earlier run left open, if no read has done so.
    pub(super) fn load_open_events(&mut self, context: &mut Context) -> Result<()> {
        if !self.assembler.is_loaded() {
            self.emit(context, |_, _| Ok(()))?;
        }
        Ok(())
    }

    /// Counts open text that an earlier run stored, and that damage to the spool has taken.
    pub(super) fn count_missing_text(&self, bytes: u64, context: &mut Context) {
        if bytes > 0 {
            let what_happened = "has an unfinished event that is not whole in the spool";
            let vanished = Vanished {
                bytes,
                maybe_more: false,
                ..Vanished::gap(Path::new(""), what_happened)
            };
            self.lose(&vanished, context);
        }
    }

    /// Ships the events that are still open.
    pub(super) fn flush(&mut self, context: &mut Context) -> Result<()> {
        if self.assembler.is_empty() {
            return Ok(());
        }
        if !self.is_selected() {
            // Nothing is shipped for a source that is not selected.
            self.assembler.discard();
            return Ok(());
        }
        if self.files.is_empty() && !self.assembler.is_loaded() {
            // A start can find all its sources deleted. Ending their events in turns keeps the
            // batches small.
            self.due = Some(context.now);
            return Ok(());
        }
        self.emit(context, Assembler::flush).map(drop)
    }
}
