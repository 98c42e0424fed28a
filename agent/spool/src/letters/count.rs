//! Notices letters whose files have been deleted or cut short, by a count kept outside their folder.
//!
//! Every letter that was stored and not replayed is either held or counted as lost, so their sum
//! falls only by a replay. The count is raised after letters are stored and lowered before they are
//! removed, so no crash leaves it above that sum. If the files show less, the difference is lost.
//! Counting it brings the sum back up, which is why it is counted once.

use std::collections::HashMap;

use super::reason;
use super::segment::Segment;
use super::state::STATE_FILE_BYTES;
use super::store::{Chore, Store};
use crate::disk::Folder;
use crate::format::wire::{Put, Take};
use crate::mark::add_loss;
use crate::twin::{FoundTwin, Twin};
use crate::{Loss, Losses, Result};

/// The two copies of the count, in the folder that holds the store's folder.
pub const COUNT_FILES: [&str; 2] = ["dead-letter-count.a", "dead-letter-count.b"];

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Count {
    /// The store's files account for at least this much.
    pub total: Loss,
    /// A copy of the state's losses, which are part of `total`.
    losses: Losses,
}

impl Count {
    /// Returns an empty count if there is none, and the writer of its files.
    pub fn read(parent: &Folder) -> Result<(Self, Twin)> {
        let mut found = FoundTwin::read(parent, COUNT_FILES, &parent.list()?)?;
        let count = found.decode(0, Self::decode).unwrap_or_default();
        let twin = found.into_writer(parent, 0);
        Ok((count, twin.with_min_file_bytes(STATE_FILE_BYTES)))
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_varint(self.total.events);
        out.put_varint(self.total.bytes);
        out.put_losses(&self.losses);
        out
    }

    fn decode(body: &[u8]) -> Option<Self> {
        let mut take = Take(body);
        Some(Self {
            total: Loss {
                events: take.varint()?,
                bytes: take.varint()?,
            },
            losses: take.list(Take::loss)?,
        })
    }

    /// Puts back the losses that a deleted state had, each under its own reason.
    pub fn restore(&self, state_losses: &mut Losses) {
        for (reason, loss) in &self.losses {
            let total = state_losses.entry(reason.clone()).or_default();
            if total.events < loss.events {
                *total = *loss;
            }
        }
    }

    /// What is missing from a store whose files account for so much.
    pub fn missing(&self, found: Loss) -> Option<Loss> {
        let mut missing = self.total;
        missing.subtract(found);
        (missing.events > 0).then_some(missing)
    }
}

impl Store {
    /// Counts the letters of files that have been deleted, and tries unreadable files again.
    ///
    /// Call it every few seconds. It writes nothing when nothing has changed.
    pub fn check_files(&mut self) -> Result<()> {
        self.finish_chores()?;
        let files = self.folder.list()?;
        if self.twin.forget_deleted(&files) {
            self.chores.push(Chore::SaveState);
        }
        self.count_twin.forget_deleted(&self.parent.list()?);
        let lens = files.iter().map(|file| (file.name.as_str(), file.len));
        let lens: HashMap<_, _> = lens.collect();
        for index in 0..self.segments.len() {
            let segment = &self.segments[index];
            let len = lens.get(segment.name.to_string().as_str());
            if !segment.held.is_empty() && len.is_none_or(|len| *len < segment.len) {
                let damaged_before = segment.damaged;
                self.read_at(index)?;
                self.missing.add(self.segments[index].damaged);
                self.missing.subtract(damaged_before);
            }
        }
        self.retry_unreadable();
        self.count_missing();
        // On a full disk a shortened file stays as it is, and is read again by the next check.
        let _ = self.rewrite_where(|segment| !segment.is_sealed || segment.held.is_empty());
        self.save_count()
    }

    /// The letters of deleted or shortened files that were counted since the last call, if any.
    pub fn take_missing(&mut self) -> Option<Loss> {
        Some(std::mem::take(&mut self.missing)).filter(|missing| missing.events > 0)
    }

    fn retry_unreadable(&mut self) {
        for (mut segment, _) in std::mem::take(&mut self.unreadable) {
            match self.recover(&mut segment) {
                Ok(_) => {
                    let index = self.segments.partition_point(|s| s.name < segment.name);
                    self.segments.insert(index, segment);
                }
                Err(error) => self.unreadable.push((segment, error)),
            }
        }
    }

    /// Counts as lost what the files no longer account for. An unreadable file may hold it.
    pub(super) fn count_missing(&mut self) {
        if !self.unreadable.is_empty() {
            return;
        }
        if let Some(missing) = self.count.missing(self.accounted()) {
            add_loss(&mut self.state.losses, reason::DAMAGED, missing);
            self.missing.add(missing);
            self.chores.push(Chore::SaveState);
        }
    }

    /// Raises the count to what the files have just been seen to hold.
    pub(super) fn raise_count(&mut self) {
        let found = self.accounted();
        if found.events >= self.count.total.events {
            self.count.total = found;
        }
    }

    fn accounted(&self) -> Loss {
        let in_segments = self.segments.iter().map(Segment::accounted);
        in_segments.chain(self.state.losses.values().copied()).sum()
    }

    /// Saves a count that has not fallen, for which one copy is enough.
    pub(super) fn save_count(&mut self) -> Result<()> {
        // The count must have no loss that the state lacks.
        self.finish_chores()?;
        self.count.losses = self.state.losses.clone();
        let body = self.count.encode();
        if self.state.is_counted {
            return self.count_twin.save_one(&body);
        }
        self.count_twin.save_both(&body)?;
        self.change_state(|state| state.is_counted = true)
    }

    /// Lowers both copies of the count, before these letters are removed.
    pub(super) fn lower_count(&mut self, amount: Loss) -> Result<()> {
        self.count.total.subtract(amount);
        let body = self.count.encode();
        if self.count_twin.save_both(&body).is_ok() {
            return Ok(());
        }
        // A full disk must not stop a replay, and no count is better than one that is too high.
        for name in COUNT_FILES {
            self.parent.remove(name)?;
            self.count_twin.forget_deleted(&[]);
        }
        self.parent.sync_folder()
    }
}
