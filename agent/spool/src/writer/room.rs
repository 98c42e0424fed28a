//! Decides whether a commit fits, and what gives way if it does not.

use super::{RESERVE, Spool};
use crate::disk::allocated;
use crate::format::segment;
use crate::mark::reason;
use crate::{Result, WhenFull};

/// Why the spool may not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    MaxSize,
    MinFreeSpace,
    DiskFull,
}

/// The figures that a commit is held to.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub max_bytes: u64,
    /// The free space that is left on the disk.
    pub floor: u64,
    /// What the segments may take even below the floor.
    pub allowance: u64,
}

impl Spool {
    /// The disk use of all that is neither a readable segment nor in quarantine.
    pub(super) fn bookkeeping_bytes(&self) -> u64 {
        self.state.disk_bytes()
            + self.checkpoint.disk_bytes()
            + self.seal.disk_bytes()
            + allocated(self.reserve_len)
            + self.unreadable_bytes
    }

    /// What counts against `max_bytes`. The quarantine's room is held even while it is empty.
    fn committed_bytes(&self) -> u64 {
        let quarantine = (self.options.quarantine_bytes()).max(self.quarantine.disk_bytes());
        self.shared.log().segment_bytes() + self.bookkeeping_bytes() + quarantine
    }

    pub(super) fn protect_oversize_backlog(&mut self) {
        let committed_bytes = self.committed_bytes();
        let log = self.shared.log();
        let floor = log.progress.required_floor().unwrap_or_default();
        let delivered = (0..log.segments.len()).take_while(|i| {
            log.extent(*i)
                .is_some_and(|e| e.limit.sequence <= floor.sequence)
        });
        let delivered_bytes: u64 = delivered.map(|i| allocated(log.segments[i].file_len)).sum();
        // A backlog that only an overdraft took past an unchanged size stays under the policy.
        let overdraft = log.progress.overdraft;
        let may_be_lowered = overdraft.is_none_or(|it| it.max_bytes > self.options.max_bytes);
        if may_be_lowered && committed_bytes - delivered_bytes > self.options.max_bytes {
            self.oversize_until = log.tail.mark;
        }
    }

    pub(super) fn has_oversize_backlog(&self) -> bool {
        let floor = self.shared.log().progress.required_floor();
        floor.unwrap_or_default().sequence < self.oversize_until.sequence
    }

    fn may_drop(&self, policy: WhenFull, limit: Limit) -> bool {
        self.options.when_full == policy && limit != Limit::DiskFull && !self.has_oversize_backlog()
    }

    /// The positions of dropped events are still taken, so there must be room for those.
    pub(super) fn may_drop_newest(&self, limit: Limit, checkpoint_len: u64) -> bool {
        let growth = self.bookkeeping_growth(checkpoint_len);
        let mut max_bytes = self.options.max_bytes;
        if self.is_overdrawn() {
            max_bytes = max_bytes.saturating_add(self.options.overdraft_bytes());
        }
        self.may_drop(WhenFull::DropNewest, limit)
            && (growth == 0 || self.committed_bytes() + growth <= max_bytes)
    }

    /// Frees what may be freed until the frames fit. Returns the limit that still stands.
    pub(super) fn make_room(
        &mut self,
        frame_bytes: u64,
        checkpoint_len: u64,
    ) -> Result<Option<Limit>> {
        let limit = |spool: &Self| spool.limit_against(frame_bytes, checkpoint_len);
        if limit(self)?.is_none() {
            self.drop_credit = 0;
            return Ok(None);
        }
        self.release_delivered(true)?;
        while let Some(limit) = limit(self)? {
            let drops = self.may_drop(WhenFull::DropOldest, limit);
            // Others may have filled the disk, so the spool holds its size rather than shrinking.
            let holds_size = drops && limit == Limit::MinFreeSpace;
            let growth = self.segment_growth(frame_bytes);
            if holds_size && self.drop_credit >= growth {
                self.drop_credit -= growth;
                return Ok(None);
            }
            let before = self.shared.log().segment_bytes();
            if !self.give_up_oldest_segment(drops) {
                return Ok(Some(limit));
            }
            self.release_delivered(true)?;
            let freed = before.saturating_sub(self.shared.log().segment_bytes());
            if freed == 0 {
                return Ok(Some(limit));
            }
            if holds_size {
                self.drop_credit += freed;
            }
        }
        self.drop_credit = 0;
        Ok(None)
    }

    fn segment_growth(&self, frame_bytes: u64) -> u64 {
        match &self.open_segment {
            Some(open) => allocated(open.end + frame_bytes) - allocated(open.end),
            None => allocated(segment::HEADER_LEN + frame_bytes),
        }
    }

    fn state_len(&self) -> u64 {
        self.shared.log().progress.max_encoded_len()
    }

    fn bookkeeping_growth(&self, checkpoint_len: u64) -> u64 {
        self.state.growth_for(self.state_len())
            + self.checkpoint.growth_for(checkpoint_len)
            + self.seal.growth()
            + allocated(self.options.reserve_bytes()).saturating_sub(allocated(self.reserve_len))
    }

    pub(super) fn limit_against(
        &self,
        frame_bytes: u64,
        checkpoint_len: u64,
    ) -> Result<Option<Limit>> {
        let segment_growth = self.segment_growth(frame_bytes);
        let growth = segment_growth + self.bookkeeping_growth(checkpoint_len);
        let space = self.folder.space()?;
        // Some file systems, such as FUSE ones, report no size at all.
        let measured = space.total_bytes > 0;
        let bounds = self.overdraft_bounds.unwrap_or(Bounds {
            max_bytes: self.options.max_bytes,
            floor: self.options.min_free.of(space.total_bytes),
            allowance: self.options.working_allowance(),
        });
        let segment_bytes = self.shared.log().segment_bytes();
        Ok(if measured && space.available_bytes < growth {
            Some(Limit::DiskFull)
        } else if segment_bytes == 0 {
            // An empty spool takes any commit, or one that is too large would wait for ever.
            None
        } else if self.committed_bytes() + growth > bounds.max_bytes {
            Some(Limit::MaxSize)
        } else if measured
            && space.available_bytes - growth < bounds.floor
            && segment_bytes + segment_growth > bounds.allowance
        {
            Some(Limit::MinFreeSpace)
        } else {
            None
        })
    }

    /// Moves cursors past the oldest segment: those of removed and optional outputs, and if
    /// `drops` the rest too.
    pub(super) fn give_up_oldest_segment(&mut self, drops: bool) -> bool {
        let mut log = self.shared.log();
        let Some(end) = log.extent(0).map(|extent| extent.limit) else {
            return false;
        };
        let needed_from = log
            .progress
            .required_floor()
            .filter(|f| f.sequence < end.sequence);
        if let Some(from) = needed_from {
            if !drops {
                return false;
            }
            let notice = log.progress.lose(reason::DROP_OLDEST, from, end);
            log.notify(notice);
        }
        let mut notices = log.progress.forfeit_removed(end);
        notices.extend(log.progress.skip_optional(end));
        log.notify(notices);
        for cursor in log.progress.cursors.values_mut() {
            cursor.mark = cursor.mark.max(end);
        }
        true
    }

    /// Takes, before the events are, the space that draining them on a full disk will need.
    pub(super) fn reserve_room(&mut self, checkpoint_len: u64) -> Result<()> {
        self.state.make_room(self.state_len())?;
        self.checkpoint.make_room(checkpoint_len)?;
        let wanted = self.options.reserve_bytes();
        if self.reserve_len < wanted {
            // Random, because a compressing file system stores zeros in no space.
            let mut filler = vec![0; wanted as usize];
            fastrand::fill(&mut filler);
            let mut file = self.folder.open(RESERVE)?;
            file.write(0, &filler)?;
            // After a power cut, others may fill the disk before the spool is opened again.
            file.sync()?;
            self.folder.sync_folder()?;
            self.reserve_len = wanted;
        }
        Ok(())
    }

    /// Runs a save again with the reserve given up, for file systems where overwriting takes space.
    pub(super) fn with_reserve(&mut self, save: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        match save(self) {
            Err(error) if error.is_disk_full() => {
                self.folder.remove(RESERVE)?;
                self.reserve_len = 0;
                save(self)
            }
            result => result,
        }
    }
}
