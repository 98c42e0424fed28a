//! One turn of a source: which of its files is next, and whether that has to wait.

use std::time::{Duration, Instant};

use spoolship_spool::Result;

use super::{Source, leaves_at, restart_of};
use crate::input::tail::context::Context;
use crate::input::tail::log_file::LogFile;
use crate::pods::Contact;

/// A runtime may still write to a rotated file just after it has made the new one.
const ROTATION_SETTLE: Duration = Duration::from_millis(500);
/// How long a file's last line may lack its newline before it is shipped without.
const UNTERMINATED_PATIENCE: Duration = Duration::from_secs(5);
/// How long a new container's lines wait for the API server to tell of it.
const METADATA_PATIENCE: Duration = Duration::from_secs(5);
/// Longer than a watch waits between two attempts.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(20);
const ERROR_RETRY: Duration = Duration::from_secs(1);
/// A turn goes on while more than this fraction of what it has read is open text.
const OPEN_TEXT_DIVISOR: usize = 8;
const MAX_READS_PER_TURN: usize = 32;

pub(super) enum Step {
    /// Something was read, or changed, so the turn is over and another is due.
    Progress,
    /// Later files must wait as well.
    WaitUntil(Instant),
    Failed,
    /// The file has nothing more for now.
    Next,
}

impl Source {
    /// Reads one buffer of text, and sets when the next turn is due.
    ///
    /// Within a long event it reads on, if the files have more. Text that is open at the end of a
    /// turn has to be stored twice: now, and again with its event.
    pub fn take_turn(&mut self, buffer: &mut [u8], context: &mut Context) -> Result<()> {
        for reads in 1..=MAX_READS_PER_TURN {
            self.advance(buffer, context)?;
            let tolerated_bytes = reads * buffer.len() / OPEN_TEXT_DIVISOR;
            if self.due != Some(context.now) || self.assembler.unsaved_bytes() <= tolerated_bytes {
                break;
            }
        }
        Ok(())
    }

    /// Takes the next step in the first file that has one, and sets when another is due.
    fn advance(&mut self, buffer: &mut [u8], context: &mut Context) -> Result<()> {
        self.due = None;
        match &self.assignment {
            None => return Ok(()),
            Some(assignment) if assignment.undecided => {
                self.due = self.metadata_due(0, context);
                if self.due.is_none() && self.lag_bytes() > 0 {
                    context.cannot_read(
                        self.key.path(),
                        &"a selector needs labels from the API server",
                    );
                }
                return Ok(());
            }
            Some(_) => {}
        }
        for index in 0..self.files.len() {
            // The next run reads the rest, and ends the events that are open.
            if context.is_leaving
                && !self
                    .files
                    .iter()
                    .skip(index)
                    .any(LogFile::is_deleted_unread)
            {
                return Ok(());
            }
            self.due = match self.step(index, buffer, context)? {
                Step::Next => continue,
                Step::Progress => Some(context.now),
                Step::WaitUntil(at) => Some(at),
                Step::Failed => (!context.once).then_some(context.now + ERROR_RETRY),
            };
            return Ok(());
        }
        self.rest(context)
    }

    /// Everything has been read: ends what will get no more, and sets when to look again.
    fn rest(&mut self, context: &mut Context) -> Result<()> {
        self.load_open_events(context)?;
        if self.files.is_empty() {
            self.flush(context)?;
        }
        let ended =
            (self.container.as_ref()).is_some_and(|c| c.gone || c.run_has_ended(self.restart));
        if ended {
            let mut last = self
                .files
                .last_mut()
                .filter(|file| restart_of(file) == self.restart);
            let quiet_at = last.as_ref().map(|file| file.changed_at + ROTATION_SETTLE);
            self.due = quiet_at.filter(|at| *at > context.now && !context.once);
            if self.due.is_none() {
                if let Some(file) = last.take_if(|file| !file.position.complete) {
                    (file.position.complete, file.unsaved) = (true, true);
                }
                self.flush(context)?;
            }
        }
        self.end_groups((!context.once).then_some(context.now), context)?;
        if !context.once {
            let timeout = self
                .assignment
                .as_ref()
                .and_then(|a| self.assembler.next_timeout(&a.rules));
            self.due = self
                .files
                .iter()
                .filter_map(leaves_at)
                .chain(self.due)
                .chain(timeout)
                .min();
        }
        Ok(())
    }

    /// Ships the multiline events that have timed out by `now`, or with `None` all of them.
    pub(super) fn end_groups(&mut self, now: Option<Instant>, context: &mut Context) -> Result<()> {
        let timeout = self
            .assignment
            .as_ref()
            .and_then(|a| self.assembler.next_timeout(&a.rules));
        if timeout.is_some_and(|at| now.is_none_or(|now| at <= now)) {
            self.emit(context, |assembler, sink| assembler.end_groups(now, sink))?;
        }
        Ok(())
    }

    fn step(&mut self, index: usize, buffer: &mut [u8], context: &mut Context) -> Result<Step> {
        let file = &self.files[index];
        if !file.searched {
            return Ok(Step::Failed);
        }
        if file.position.follows_hole {
            self.flush(context)?;
            let file = &mut self.files[index];
            (file.position.follows_hole, file.unsaved) = (false, true);
            return Ok(Step::Progress);
        }
        if file.has_news {
            return self.read(index, false, buffer, context);
        }
        if let Some(successor) = self.files.get(index + 1).filter(|_| !file.position.sealed) {
            return Ok(self.seal(index, successor.found_at + ROTATION_SETTLE, context));
        }
        if file.unread_bytes() > 0 || file.position.mid_line.is_some() {
            return self.end_last_line(index, buffer, context);
        }
        let restart = restart_of(file);
        if self.container.is_some() && file.position.sealed && file.location.is_some() {
            self.files[index].handle = None;
        }
        if restart > self.restart {
            self.enter_run(restart, context)?;
        }
        Ok(Step::Next)
    }

    /// Moves on from a file that has a successor, once it has had time to get its last bytes.
    fn seal(&mut self, index: usize, settled_at: Instant, context: &Context) -> Step {
        let file = &mut self.files[index];
        if !context.once {
            if context.now < settled_at {
                return Step::WaitUntil(settled_at);
            } else if !file.refresh(context.now) {
                self.needs_listing = true;
                return Step::Failed;
            }
        }
        if !file.has_news {
            (file.position.sealed, file.unsaved) = (true, true);
        }
        Step::Progress
    }

    /// Ships a last line that has no newline, if none is coming.
    fn end_last_line(
        &mut self,
        index: usize,
        buffer: &mut [u8],
        context: &mut Context,
    ) -> Result<Step> {
        let file = &self.files[index];
        // A runtime does not come back to a file that it has left.
        let is_left = self.container.is_some() && (file.position.sealed || file.location.is_none());
        let ends_at = file.changed_at
            + if is_left {
                ROTATION_SETTLE
            } else {
                UNTERMINATED_PATIENCE
            };
        if !context.once && context.now < ends_at {
            return Ok(Step::WaitUntil(ends_at));
        }
        let has_grown = !file.is_gzipped()
            && (file.current_stat()).is_some_and(|stat| stat.size > file.position.size);
        if has_grown && (!context.once || context.is_leaving) {
            self.touched = !context.once;
            return Ok(Step::Failed);
        }
        // Its open part would be joined to the next file's first line.
        let must_end = file.position.mid_line.is_some() && index + 1 < self.files.len();
        if has_grown && !must_end {
            // The line was finished after this run began. No later run may come for what follows it.
            return Ok(Step::Next);
        }
        self.read(index, true, buffer, context)
    }

    /// A container's run shares no line with another, and has its own path and id.
    pub(super) fn enter_run(&mut self, restart: u32, context: &mut Context) -> Result<()> {
        if restart != self.restart {
            self.flush(context)?;
            self.restart = restart;
            self.origin.clear();
        }
        Ok(())
    }

    /// Until when the file's lines wait for the API server, if they do.
    pub(super) fn metadata_due(&self, index: usize, context: &Context) -> Option<Instant> {
        let (container, pods, file) = (
            self.container.as_ref()?,
            context.pods.as_ref()?,
            self.files.get(index)?,
        );
        let decided_at = self
            .assignment
            .as_ref()
            .and_then(|assignment| assignment.decided_at);
        if let (Some(at), None) = (decided_at, &container.info) {
            // The watch of namespaces has come back, and that of pods is about to.
            return Some(at + RECONNECT_PATIENCE)
                .filter(|until| context.now < *until && !context.is_leaving);
        }
        let deadline = file.found_at + METADATA_PATIENCE;
        let waits = || match pods.contact() {
            // What was stored may be out of date, and the pod may have opted out since.
            Contact::Starting => true,
            Contact::Watching => !container.knows_run(restart_of(file)),
            Contact::Lost => false,
        };
        (context.now < deadline && !context.is_leaving && waits()).then_some(deadline)
    }
}
