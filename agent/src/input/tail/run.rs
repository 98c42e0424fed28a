//! The tailer's loop: when it looks, reads, submits and sleeps.

use std::time::{Duration, Instant};

use spoolship_spool::Result;

use super::source::Source;
use super::{BATCH_BYTES, Tailer, limits};
use crate::committer::Intake;
use crate::error::Error;
use crate::input::{Input, InputControl, InputSummary, Phase};

/// Busy files are read this often, so that a line costs no wakeup of its own.
pub(super) const LONGEST_TICK: Duration = Duration::from_millis(100);
/// Keeps a file that will not stay put from taking a whole core.
const RELIST_PAUSE: Duration = Duration::from_millis(10);

impl Tailer {
    pub(super) fn submit(&mut self, intake: &Intake) -> Result<()> {
        if let Some(submission) = self.finish_batch()? {
            intake.submit(submission);
            self.flush_at = self.context.now + self.flush_interval;
        }
        Ok(())
    }

    /// When a source next needs a turn or a listing.
    fn next_work_at(&self) -> Option<Instant> {
        let pending = |source: &Source| source.touched || source.needs_listing;
        match self.globs.stale || self.sources.active().any(pending) {
            true => Some(self.context.now + RELIST_PAUSE),
            false => self.sources.active().filter_map(|source| source.due).min(),
        }
    }

    fn wait(&self, has_room: bool, is_busy: bool, control: &InputControl) {
        let tick = self.context.now + self.flush_interval.min(LONGEST_TICK);
        if !has_room {
            return control.wait(self.context.now + LONGEST_TICK, None);
        }
        let flush_at = (!self.context.builder.is_empty()).then_some(self.flush_at);
        let times = [
            self.next_work_at(),
            self.rescan_at(),
            flush_at,
            self.unsaved.due_at(),
            is_busy.then_some(tick),
        ];
        let until = times.into_iter().flatten().min().unwrap_or(tick);
        control.wait(until, self.watcher.descriptor().filter(|_| !is_busy));
    }

    /// Whether a source could be read now, without waiting for anything.
    pub(super) fn has_due_source(&self) -> bool {
        let mut due = self.sources.active().filter_map(|source| source.due);
        due.any(|at| at <= self.context.now)
    }

    /// Brings the losses, and what is stored of deleted files, in line with the latest commit.
    fn keep_records(&mut self, intake: &Intake) -> Result<()> {
        self.context.books.exchange(intake);
        self.update_unsaved_list(intake.is_blocked());
        let context = &mut self.context;
        let (builder, books) = (&mut context.builder, &context.books);
        context.finished.expire(builder, books, context.now)
    }
}

impl Input for Tailer {
    fn run(
        mut self,
        intake: Intake,
        control: &InputControl,
    ) -> std::result::Result<InputSummary, Error> {
        let mut read_everything = false;
        let mut has_rescanned = false;
        while control.phase() < Phase::Stopping && !read_everything {
            // Taken before the look at the files, which must be later than the signal.
            let is_catching_up =
                control.phase() == Phase::CatchingUp && control.caught_up_batch().is_none();
            if is_catching_up && !has_rescanned {
                // Not every change is notified.
                self.rescanned_at = None;
                has_rescanned = true;
            }
            self.context.now = Instant::now();
            self.keep_records(&intake)?;
            let is_busy = self.discover()?;
            limits::release_deleted_files(
                &mut self.sources,
                intake.is_blocked(),
                &mut self.context,
            )?;
            let has_room = intake.has_room();
            if has_room {
                self.read()?;
                let has_caught_up = is_catching_up && !self.has_due_source();
                if has_caught_up
                    || self.context.builder.raw_bytes() >= BATCH_BYTES
                    || self.flush_at <= self.context.now
                {
                    self.submit(&intake)?;
                }
                if has_caught_up {
                    let _ = control
                        .caught_up_batch
                        .set(self.context.books.open_batch() - 1);
                }
            } else {
                self.catch_truncations()?;
                if intake.is_blocked() && !self.context.once {
                    self.sources.pause();
                }
            }
            self.publish_lag(intake.is_blocked());
            read_everything = self.context.once && self.next_work_at().is_none();
            if !read_everything {
                self.wait(has_room, is_busy, control);
            }
        }
        if !read_everything {
            self.read_until_the_end(&intake, control)?;
        }
        self.finish(&intake, control)?;
        Ok(InputSummary {
            interrupted: !read_everything,
            problem: self.context.problem.take(),
            after_close: self.report_unsaved_files(intake),
        })
    }
}
