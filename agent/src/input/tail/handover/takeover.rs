//! Gives a new tailer the files that only its standby still has.

use std::collections::HashSet;

use spoolship_spool::{Result, Spool};

use super::Standby;
use super::pairing::{self, begins_like, inode_of};
use crate::input::tail::Tailer;
use crate::input::tail::discovery::Sources;
use crate::input::tail::log_file::LogFile;
use crate::input::tail::losses::Vanished;
use crate::input::tail::position::SourceKey;
use crate::input::tail::source::{Source, restart_of};

/// Where a takeover stands with the new tailer's first scan.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scan {
    Ahead,
    Done,
}

impl Tailer {
    /// Goes on from the standby. The tailer must have been made from this spool's positions.
    pub fn take_over(&mut self, mut standby: Standby, spool: &Spool) -> Result<()> {
        let mut held = std::mem::take(&mut standby.tailer.sources);
        pairing::observe(&mut held, spool.positions());
        if standby.has_forgotten_files {
            let gap = Vanished::gap(
                "".as_ref(),
                "were deleted while this agent waited, and were too many to hold",
            );
            let context = &mut self.context;
            let key = SourceKey::Path("log files".into());
            (context.books).count(&key, &gap, &mut context.builder, &context.board);
        }
        self.unsaved.reconcile_with(&mut held);
        for file in held.values_mut().flat_map(|source| &mut source.files) {
            if let Some(handle) = &mut file.handle {
                handle.count_in(&self.context.open_count);
            }
        }
        // There was no downtime in which files could have come and gone unseen.
        self.context.last_write_ns = None;

        // Files that are still on disk are found as after any restart. One that is deleted just
        // before the scan reaches it is inherited afterwards, so the scan must not give it up.
        self.inherit_files(&mut held, Scan::Ahead);
        self.context.keeps_files = true;
        self.discover()?;
        self.context.keeps_files = false;
        self.inherit_files(&mut held, Scan::Done);
        self.inherit_descriptors(held);
        Ok(())
    }

    /// Takes the deleted files out of `held`, and before the scan prepares it for the others.
    fn inherit_files(&mut self, held: &mut Sources, scan: Scan) {
        for source in held.values_mut().filter(|source| source.input().is_some()) {
            // The inodes whose positions go to a gzip or a copy.
            let mut replaced = HashSet::new();
            for mut file in std::mem::take(&mut source.files) {
                let stored_inode = file.observed.as_ref().map(|seen| inode_of(&seen.position));
                replaced.extend(stored_inode.filter(|inode| *inode != inode_of(&file.position)));
                if file.is_gone() || file.current_stat().is_some_and(|stat| stat.deleted) {
                    file.refresh(self.context.now);
                    self.inherit(source, file);
                } else {
                    if scan == Scan::Ahead {
                        let is_truncated = replaced.contains(&inode_of(&file.position));
                        self.point_to(source, &file, is_truncated);
                    }
                    source.files.push(file);
                }
            }
        }
    }

    /// Tells the scan of a file on disk that it could not find, or not recognise, by itself.
    fn point_to(&mut self, from: &Source, file: &LogFile, is_truncated: bool) {
        let now = self.context.now;
        match &file.observed {
            Some(seen) if seen.absences == 0 && !file.has_inode_at(&seen.position) => {
                let source = self.sources.get_mut(&seen.source);
                let mut files = source.into_iter().flat_map(|source| &mut source.files);
                if let Some(own) = files.find(|own| Some(own.number) == seen.number) {
                    own.position.path = file.position.path.clone();
                    own.position.inode = file.position.inode;
                    own.position.birth_ns = file.position.birth_ns;
                }
            }
            None if !file.wanted || is_truncated => {
                let source = self.source_like(&from.key, from);
                if !source
                    .files
                    .iter()
                    .any(|own| own.has_inode_at(&file.position))
                {
                    source.add_file(now).position = file.position.clone();
                }
            }
            _ => {}
        }
    }

    fn inherit(&mut self, from: &Source, mut file: LogFile) {
        let now = self.context.now;
        let is_container = from.container.is_some();
        let observed = file.observed.take();
        if let Some(seen) = observed.as_ref().filter(|seen| seen.settles(&file, 1)) {
            // An application may go on writing to a file that was deleted under it.
            let may_grow = !is_container && file.handle.is_some();
            if !may_grow || seen.position.offset < file.position.size {
                return;
            }
        }
        let stored = observed.as_ref().filter(|seen| seen.absences == 0);
        let number = stored.and_then(|seen| seen.number);
        let source = self.source_like(stored.map_or(&from.key, |seen| &seen.source), from);
        let by_number = source
            .files
            .iter()
            .position(|own| Some(own.number) == number);
        let known = by_number.or_else(|| {
            let mut files = source.files.iter();
            files.position(|own| is_same_file(own, &mut file, is_container))
        });
        let index = match (known, observed) {
            (Some(index), _) => index,
            (None, Some(seen)) => {
                // The other agent had let go of it, so it is older than all that it still knew.
                source.add_file(now).position = seen.position;
                source.files.rotate_right(1);
                0
            }
            (None, None) => {
                source.add_file(now).position = file.position.clone();
                source.files.len() - 1
            }
        };
        let own = &mut source.files[index];
        if own.handle.is_none() && own.location.is_none() {
            own.inherit(file, now);
        }
        source.needs_listing = true;
        source.due = Some(now);
    }

    /// Finds or adds a source, with what the standby has learnt of its pod.
    fn source_like(&mut self, key: &SourceKey, held: &Source) -> &mut Source {
        let entry = self.sources.entry(key.clone());
        let source = entry.or_insert_with(|| Source::new(key.clone()));
        if let Some(container) = &mut source.container {
            if let Some(mut info) = held.container.as_ref().and_then(|c| c.info.clone()) {
                let earlier_runs = container.info.take().map(|stored| stored.ids);
                info.ids.extend(earlier_runs.unwrap_or_default());
                container.info = Some(info);
                container.info_unsaved = true;
            }
            source.reconsider(&self.selection, &mut self.context);
        } else if source.input().is_none() {
            source.assign(held.input().map(Into::into), &mut self.context);
        }
        source
    }

    /// Fills in for the files that the scan had to close while the standby's were still open.
    fn inherit_descriptors(&mut self, mut held: Sources) {
        for source in held.values_mut() {
            let Some(own) = self.sources.get_mut(&source.key) else {
                continue;
            };
            for handle in source.files.drain(..).filter_map(|file| file.handle) {
                let lacks_it = |file: &&mut LogFile| {
                    file.handle.is_none()
                        && file
                            .location
                            .as_ref()
                            .is_some_and(|at| at.stat.id == handle.id)
                };
                if let Some(file) = own.files.iter_mut().find(lacks_it) {
                    file.handle = Some(handle);
                }
            }
        }
    }
}

/// Whether a held file that has no position of its own is one that the new tailer knows.
fn is_same_file(own: &LogFile, held: &mut LogFile, is_container: bool) -> bool {
    let is_same_inode = own.has_inode_at(&held.position);
    if !is_container {
        // If its text has changed, reading will look for the copy that a copytruncate made.
        return is_same_inode;
    }
    // The scan may have found its gzip.
    let may_be_gzip = own.is_gzipped() && own.position.head_len > 0;
    (is_same_inode || may_be_gzip)
        && restart_of(own) == restart_of(held)
        && begins_like(held, &own.position) == Some(true)
}
