//! Letting go of files, and counting what they take with them.

use std::time::{Duration, Instant};

use spoolship_spool::Result;

use super::Source;
use crate::input::tail::context::Context;
use crate::input::tail::log_file::LogFile;
use crate::input::tail::losses::Vanished;
use crate::pods::Contact;

/// A deleted file's writer may still have it open.
const DELETED_LINGER: Duration = Duration::from_secs(10);
/// A source that has not begun a deleted file after this long is not keeping up.
const BEHIND_AFTER: Duration = Duration::from_secs(10);
/// A writer may go on with a rotated file for a while before it reopens its path.
const RENAMED_LINGER: Duration = Duration::from_secs(60);
/// How long after a pod's files were deleted the API server may still tell of it.
const LABELS_PATIENCE: Duration = Duration::from_secs(60);

impl Source {
    /// Lets go of the files that are gone, or finished and no longer wanted.
    pub fn drop_finished_files(&mut self, context: &mut Context) -> Result<()> {
        if context.keeps_files {
            return Ok(());
        }
        let never_known = self.assignment.as_ref().is_some_and(|a| a.undecided)
            && context
                .pods
                .as_ref()
                .is_none_or(|pods| pods.contact() == Contact::Watching);
        let mut index = 0;
        while let Some(file) = self.files.get_mut(index) {
            if self.assignment.is_none() {
                file.handle = None;
            }
            let is_read = |file: &LogFile| !file.has_news && file.unread_bytes() == 0;
            let may_leave =
                self.assignment.is_some() && leaves_at(file).is_some_and(|at| at <= context.now);
            if may_leave && is_read(file) {
                file.refresh(context.now);
                self.due = Some(context.now);
            }
            let is_deleted = file.is_gone();
            if (is_deleted && file.handle.is_none()) || (may_leave && is_read(file)) {
                self.drop_file(index, "was deleted", context)?;
            } else if is_deleted && never_known && file.changed_at + LABELS_PATIENCE <= context.now
            {
                self.drop_file(
                    index,
                    "was deleted before a selector could learn its pod's labels",
                    context,
                )?;
            } else {
                index += 1;
            }
        }
        Ok(())
    }

    /// The deleted files that it holds open and may not read now: the index and size of each.
    pub fn pinned_files(
        &self,
        spool_is_blocked: bool,
        now: Instant,
    ) -> impl Iterator<Item = (usize, u64)> {
        let is_held = self.assignment.as_ref().is_some_and(|assignment| {
            spool_is_blocked
                || assignment.undecided
                || assignment.bucket.as_ref().is_some_and(|b| b.is_holding())
        });
        let current = self.files.iter().position(|file| file.unread_bytes() > 0);
        let files = self.files.iter().enumerate().filter(move |(index, file)| {
            let is_behind = Some(*index) > current && file.changed_at + BEHIND_AFTER <= now;
            file.is_deleted_unread() && (is_held || is_behind)
        });
        files.filter_map(|(index, file)| {
            Some((index, file.current_stat().filter(|s| s.deleted)?.size))
        })
    }

    pub fn drop_file(
        &mut self,
        index: usize,
        what_happened: &str,
        context: &mut Context,
    ) -> Result<()> {
        let file = self.files.remove(index);
        self.dropped.extend(file.saved_in.map(|_| file.number));
        let bytes = file.unread_bytes();
        let maybe_more = file.size_is_stale && !file.position.sealed;
        let vanished = Vanished {
            name: file.position.path(),
            what_happened,
            bytes,
            maybe_more,
            saved_in: file.saved_in,
        };
        self.lose(&vanished, context);
        context.books.record_dropped(&self.key, &file);
        let (builder, books) = (&mut context.builder, &context.books);
        context
            .finished
            .record(&self.key, &file.position, builder, books)?;
        // A file last seen empty cannot be recognised in its gzip, which most likely exists.
        let leaves_hole = bytes > 0 || (maybe_more && file.position.head_len > 0);
        match self.files.get_mut(index) {
            Some(next) if leaves_hole && next.position.offset == 0 => {
                (next.position.follows_hole, next.unsaved) = (true, true);
            }
            None if leaves_hole || index == 0 => self.flush(context)?,
            _ => {}
        }
        self.due = Some(context.now);
        Ok(())
    }

    /// On the way out, lets go of the deleted files that have been read.
    ///
    /// The others are left to the next run, which has been handed them, or else counts them.
    pub fn drop_deleted_files(&mut self, context: &mut Context) -> Result<()> {
        for index in (0..self.files.len()).rev() {
            let file = &mut self.files[index];
            if file.is_gone() && file.unread_bytes() == 0 {
                self.drop_file(index, "was deleted", context)?;
            } else if file.is_deleted_unread() {
                // Its size is final, so its loss is known to the byte and is no gap.
                file.position.complete = true;
                file.unsaved = true;
            }
        }
        Ok(())
    }

    pub fn lose(&self, vanished: &Vanished<'_>, context: &mut Context) {
        if let Some(assignment) = &self.assignment {
            assignment.counters.lost.inc_by(vanished.bytes);
            context
                .books
                .count(&self.key, vanished, &mut context.builder, &context.board);
        }
    }
}

/// When a file that is no longer wanted will have been quiet for long enough.
pub fn leaves_at(file: &LogFile) -> Option<Instant> {
    match (&file.location, file.searched) {
        (None, true) if file.is_elsewhere => Some(file.changed_at + RENAMED_LINGER),
        (None, true) => Some(file.changed_at + DELETED_LINGER),
        (Some(_), _) if !file.wanted => Some(file.changed_at + RENAMED_LINGER),
        _ => None,
    }
}
