//! The tailer's loop: when it looks, reads, submits and sleeps, and what it does on the way out.

use std::time::{Duration, Instant};

use spoolship_spool::Result;

use super::log_file::LogFile;
use super::source::Source;
use super::{BATCH_BYTES, Tailer, limits};
use crate::committer::Intake;
use crate::error::Error;
use crate::input::{Input, InputControl, InputSummary};

/// Busy files are read this often, so that a line costs no wakeup of its own.
pub(super) const LONGEST_TICK: Duration = Duration::from_millis(100);
/// Keeps a file that will not stay put from taking a whole core.
const RELIST_PAUSE: Duration = Duration::from_millis(10);
/// On the way out, deleted files get this long, since no later run can read them.
const LAST_READS: Duration = Duration::from_secs(5);

impl Tailer {
    fn submit(&mut self, intake: &Intake) -> Result<()> {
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
            is_busy.then_some(tick),
        ];
        let until = times.into_iter().flatten().min().unwrap_or(tick);
        control.wait(until, self.watcher.descriptor().filter(|_| !is_busy));
    }

    fn read_deleted_files(&mut self, intake: &Intake, control: &InputControl) -> Result<()> {
        let deadline = Instant::now() + LAST_READS;
        self.discover()?;
        (self.context.once, self.context.is_leaving) = (true, true);
        self.round.clear();
        for source in self.sources.values_mut() {
            source.due = Some(self.context.now);
        }
        loop {
            for source in self.sources.values_mut() {
                source.due = source
                    .due
                    .filter(|_| source.files.iter().any(LogFile::is_deleted_unread));
            }
            let is_done = self.sources.values().all(|source| source.due.is_none());
            if is_done || Instant::now() >= deadline || control.is_abandoned() {
                return Ok(());
            }
            match intake.has_room() {
                true => self.read().and_then(|()| self.submit(intake))?,
                false => control.wait(Instant::now() + LONGEST_TICK, None),
            }
        }
    }
}

impl Input for Tailer {
    fn run(
        mut self,
        intake: Intake,
        control: &InputControl,
    ) -> std::result::Result<InputSummary, Error> {
        let mut read_everything = false;
        while !control.is_stopping() && !read_everything {
            self.context.now = Instant::now();
            self.context.books.exchange(&intake);
            let is_busy = self.discover()?;
            limits::release_deleted_files(
                &mut self.sources,
                intake.is_blocked(),
                &mut self.context,
            )?;
            let has_room = intake.has_room();
            if has_room {
                self.read()?;
                if self.context.builder.raw_bytes() >= BATCH_BYTES
                    || self.flush_at <= self.context.now
                {
                    self.submit(&intake)?;
                }
            } else {
                self.catch_truncations()?;
            }
            self.publish_lag(intake.is_blocked());
            read_everything = self.context.once && self.next_work_at().is_none();
            if !read_everything {
                self.wait(has_room, is_busy, control);
            }
        }
        if !self.context.once {
            self.read_deleted_files(&intake, control)?;
        }
        self.context.books.exchange(&intake);
        for source in self.sources.values_mut() {
            source.drop_deleted_files(&mut self.context)?;
        }
        if intake.is_blocked() {
            self.context.books.give_up_uncommitted();
        }
        self.context.books.exchange(&intake);
        self.submit(&intake)?;
        Ok(InputSummary {
            interrupted: !read_everything,
            problem: self.context.problem.take(),
        })
    }
}
