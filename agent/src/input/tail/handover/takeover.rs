//! Gives a new tailer the files that only its standby still has.

use std::collections::HashSet;

use spoolship_spool::{Loss, Result, Spool};

use super::Standby;
use super::pairing::{self, begins_like, inode_of};
use crate::input::reason;
use crate::input::tail::Tailer;
use crate::input::tail::discovery::Sources;
use crate::input::tail::log_file::LogFile;
use crate::input::tail::losses::Vanished;
use crate::input::tail::position::SourceKey;
use crate::input::tail::source::{Source, restart_of};

impl Tailer {
    /// Goes on from the standby. The tailer must have been made from this spool's positions.
    pub fn take_over(&mut self, mut standby: Standby, spool: &mut Spool) -> Result<()> {
        let mut held = std::mem::take(&mut standby.tailer.sources);
        pairing::observe(&mut held, spool.positions());
        standby.vanished.update(&spool.monitor());
        self.retract_false_loss(&held, standby.vanished.last_increase, spool);
        if standby.has_forgotten_files {
            let gap = Vanished::gap(
                "".as_ref(),
                "were deleted while this agent waited, and were too many to hold",
            );
            let context = &mut self.context;
            let key = SourceKey::Path("log files".into());
            (context.books).count(&key, &gap, &mut context.builder, &context.board);
        }
        let files = held.values().flat_map(|source| &source.files);
        self.unsaved.discount(files.map(|file| &file.position));
        for file in held.values_mut().flat_map(|source| &mut source.files) {
            if let Some(handle) = &mut file.handle {
                handle.count_in(&self.context.open_count);
            }
        }
        // There was no downtime in which files could have come and gone unseen.
        self.context.last_write_ns = None;
        self.follow_empty_files(&held);

        // Files that are still on disk are found as after any restart. One that is deleted just
        // before the scan reaches it is inherited afterwards, so the scan must not give it up.
        self.inherit_gone_files(&mut held);
        self.context.keeps_files = true;
        self.discover()?;
        self.context.keeps_files = false;
        self.inherit_gone_files(&mut held);
        self.inherit_descriptors(held);
        Ok(())
    }

    /// Takes back the other agent's last loss, if that was exactly of files that are held here.
    ///
    /// An agent that knows nothing of successors counts, as it stops behind a full spool, all the
    /// deleted files that have no position. Those are the ones that were deleted first.
    fn retract_false_loss(&self, held: &Sources, bytes: u64, spool: &mut Spool) {
        let mut unseen: Vec<_> = held
            .values()
            .flat_map(|source| &source.files)
            .filter(|file| file.is_gone() && file.handle.is_some() && file.observed.is_none())
            .collect();
        unseen.sort_by_key(|file| file.changed_at);
        let mut sums = unseen.iter().scan(0, |sum, file| {
            *sum += file.position.size;
            Some(*sum)
        });
        if bytes > 0 && sums.any(|sum| sum == bytes) {
            tracing::info!("the {bytes} bytes that the previous agent gave up are not lost");
            let loss = Loss { events: 0, bytes };
            spool.retract_loss(reason::VANISHED, loss);
            self.context
                .board
                .retract_input_loss(reason::VANISHED, loss);
        }
    }

    /// Moves the position of a file that was last seen empty to its gzip, which no scan could tell.
    fn follow_empty_files(&mut self, held: &Sources) {
        for file in held.values().flat_map(|source| &source.files) {
            if let Some(seen) = &file.observed
                && seen.position.head_len == 0
                && let Some(source) = self.sources.get_mut(&seen.source)
                && let Some(own) = (source.files.iter_mut())
                    .find(|own| file.former_inode == Some(inode_of(&own.position)))
            {
                own.position.inode = file.position.inode;
                own.position.birth_ns = file.position.birth_ns;
            }
        }
    }

    fn inherit_gone_files(&mut self, held: &mut Sources) {
        let is_deleted = |file: &mut LogFile| {
            file.is_gone() || file.current_stat().is_some_and(|stat| stat.deleted)
        };
        for source in held.values_mut().filter(|source| source.input().is_some()) {
            let gone: Vec<_> = source.files.extract_if(.., is_deleted).collect();
            let mut stored_inodes = HashSet::new();
            for mut file in gone {
                file.refresh(self.context.now);
                stored_inodes.extend(file.observed.iter().map(|seen| inode_of(&seen.position)));
                self.inherit(source, file);
            }
            // The position of a truncated file has gone to its copy, so it needs a new one.
            for file in &source.files {
                if file.observed.is_none()
                    && stored_inodes.contains(&inode_of(&file.position))
                    && let Some(own) = self.sources.get_mut(&source.key)
                    && own
                        .files
                        .iter()
                        .all(|own| inode_of(&own.position) != inode_of(&file.position))
                {
                    own.add_file(self.context.now).position = file.position.clone();
                }
            }
        }
    }

    fn inherit(&mut self, from: &Source, mut file: LogFile) {
        let observed = file.observed.take();
        if let Some(observed) = &observed
            && observed.settles(&file, 1)
            && (observed.position.offset < file.position.size || file.handle.is_none())
        {
            return;
        }
        let stored = observed.as_ref().filter(|observed| observed.absences == 0);
        let number = stored.and_then(|observed| observed.number);
        let key = stored.map_or(&from.key, |observed| &observed.source);
        let now = self.context.now;
        let source = self.source_like(key, from);
        let is_container = source.container.is_some();
        let known = source.files.iter().position(|own| {
            let is_same_text = is_container
                && own.position.head_len > 0
                && restart_of(own) == restart_of(&file)
                && own.saved_in.is_none();
            let is_same_inode = inode_of(&own.position) == inode_of(&file.position);
            Some(own.number) == number
                || ((is_same_text || is_same_inode)
                    && begins_like(&mut file, &own.position) == Some(true))
        });
        let own = match known {
            Some(index) => &mut source.files[index],
            None => {
                let own = source.add_file(now);
                own.position = observed.map_or_else(|| file.position.clone(), |seen| seen.position);
                own
            }
        };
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
    fn inherit_descriptors(&mut self, held: Sources) {
        for (key, source) in held {
            let Some(own) = self.sources.get_mut(&key) else {
                continue;
            };
            for handle in source.files.into_iter().filter_map(|file| file.handle) {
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
