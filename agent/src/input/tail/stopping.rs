//! What the tailer does on the way out: it saves the deleted files, which no later run could open.

use std::time::{Duration, Instant};

use spoolship_spool::Result;

use super::Tailer;
use super::log_file::LogFile;
use super::losses::{NamedLosses, source_name};
use super::run::LONGEST_TICK;
use crate::committer::Intake;
use crate::input::{AfterClose, InputControl, Phase};

const COMMIT_POLL: Duration = Duration::from_millis(2);

impl Tailer {
    /// Goes on discovering and reading, deleted files first, until told to finish.
    pub(super) fn read_until_the_end(
        &mut self,
        intake: &Intake,
        control: &InputControl,
    ) -> Result<()> {
        self.sources.resume();
        let mut has_rescanned = false;
        loop {
            let phase = control.phase();
            let is_finishing = phase >= Phase::Finishing;
            self.context.now = Instant::now();
            self.context.books.exchange(intake);
            if is_finishing && !has_rescanned {
                // A deletion that was not notified must not be missed now.
                self.rescanned_at = None;
                has_rescanned = true;
            }
            let is_busy = self.discover()?;
            self.request_overdraft(intake);
            self.update_unsaved_list(intake.is_blocked());
            let mut has_more = self.has_deleted_unread_file();
            let mut has_more_in_place = false;
            if intake.has_room() {
                has_more = has_more && self.read_deleted_files()?;
                // The overdraft is kept for the lines that are nowhere else.
                if !has_more && !intake.is_overdrawn() && !self.context.once {
                    has_more_in_place = self.read_all_files()?;
                }
                self.submit(intake)?;
            }
            if phase == Phase::Abandoned || (is_finishing && (!has_more || intake.is_out_of_room()))
            {
                return Ok(());
            }
            if !(has_more || has_more_in_place) || !intake.has_room() {
                let changes = self.watcher.descriptor().filter(|_| !is_busy);
                control.wait(self.context.now + LONGEST_TICK, changes);
            }
        }
    }

    fn has_deleted_unread_file(&self) -> bool {
        let mut files = self.sources.active().flat_map(|source| &source.files);
        files.any(LogFile::is_deleted_unread)
    }

    /// Takes the deleted files as they stand, without any wait. Returns whether they have more.
    fn read_deleted_files(&mut self) -> Result<bool> {
        self.round.clear();
        for source in self.sources.active_mut() {
            let is_unread = source.files.iter().any(LogFile::is_deleted_unread);
            source.due = is_unread.then_some(self.context.now);
        }
        let once = std::mem::replace(&mut self.context.once, true);
        self.context.is_leaving = true;
        self.read()?;
        (self.context.once, self.context.is_leaving) = (once, false);
        Ok(self.has_due_source())
    }

    /// Reads as a running agent does. Returns whether the files have more.
    fn read_all_files(&mut self) -> Result<bool> {
        // Reading the deleted files has cancelled the turns of the others.
        for source in self.sources.active_mut() {
            source.due.get_or_insert(self.context.now);
        }
        self.read()?;
        Ok(self.has_due_source())
    }

    /// Lets the spool pass its limits, but only for lines that are nowhere else.
    fn request_overdraft(&self, intake: &Intake) {
        let mut files = self.sources.active().flat_map(|source| &source.files);
        if self.context.books.has_uncommitted_deletion() || files.any(LogFile::is_gone) {
            intake.allow_overdraft();
        }
    }

    /// Submits the last batch, waits for its commit, and records what could not be saved.
    pub(super) fn finish(&mut self, intake: &Intake, control: &InputControl) -> Result<()> {
        self.context.books.exchange(intake);
        for source in self.sources.values_mut() {
            source.drop_deleted_files(&mut self.context)?;
        }
        self.submit(intake)?;
        loop {
            let phase = control.phase();
            self.context.now = Instant::now();
            self.context.books.exchange(intake);
            if phase >= Phase::Stopping {
                self.request_overdraft(intake);
            }
            let is_refused = phase >= Phase::Finishing && intake.is_out_of_room();
            if self.context.books.is_all_committed() || is_refused || phase == Phase::Abandoned {
                break;
            }
            let is_blocked = intake.is_blocked();
            self.update_unsaved_list(is_blocked);
            let pause = if is_blocked {
                LONGEST_TICK
            } else {
                COMMIT_POLL
            };
            control.wait(self.context.now + pause, None);
        }
        self.store_unsaved_list();
        self.context.books.log_held_back();
        Ok(())
    }

    /// Names what could not be saved: now, or once the closing spool has had its last try.
    pub(super) fn report_unsaved_files(mut self, intake: Intake) -> Option<AfterClose> {
        if self.context.books.is_all_committed() {
            self.warn_of_unsaved_files();
            return None;
        }
        Some(Box::new(move || {
            self.context.books.exchange(&intake);
            self.store_unsaved_list();
            self.warn_of_unsaved_files();
        }))
    }

    fn warn_of_unsaved_files(&self) {
        let mut unsaved = NamedLosses::default();
        for file in self.context.books.uncommitted_files() {
            if file.unknown_bytes() > 0 {
                unsaved.add(&file.source, file.bytes);
            }
        }
        for source in self.sources.values() {
            for file in source.files.iter().filter(|file| file.is_deleted_unread()) {
                unsaved.add(&source_name(&source.key), file.unread_bytes());
            }
        }
        if !unsaved.is_empty() {
            tracing::warn!(
                "deleted files could not be saved: {unsaved}; unless a waiting agent holds them, the next start counts them as lost"
            );
        }
    }
}
