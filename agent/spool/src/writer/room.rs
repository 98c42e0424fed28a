//! Decides whether a commit fits, and what gives way if it does not.

use super::{RESERVE, Spool};
use crate::disk::allocated;
use crate::format::segment;
use crate::mark::reason;
use crate::{Result, WhenFull};

/// The most that the state record needs, with every list at its bound.
const STATE_BYTES: u64 = 15 << 10;

/// Why the spool may not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    MaxSize,
    MinFreeSpace,
    DiskFull,
}

impl Spool {
    /// The disk use of all that is neither a readable segment nor in quarantine.
    pub(super) fn bookkeeping_bytes(&self) -> u64 {
        self.state.disk_bytes()
            + self.checkpoint.disk_bytes()
            + allocated(self.reserve_len)
            + self.unreadable_bytes
    }

    /// What counts against `max_bytes`. The quarantine's room is held even while it is empty.
    pub(super) fn committed_bytes(&self) -> u64 {
        let quarantine = (self.options.quarantine_bytes()).max(self.quarantine.disk_bytes());
        self.shared.log().segment_bytes() + self.bookkeeping_bytes() + quarantine
    }

    pub(super) fn may_drop(&self, limit: Limit) -> bool {
        limit != Limit::DiskFull && !self.oversize
    }

    /// Frees what may be freed until the frames fit. Returns the limit that still stands.
    pub(super) fn make_room(
        &mut self,
        frame_bytes: u64,
        checkpoint_len: u64,
    ) -> Result<Option<Limit>> {
        let limit = |spool: &Self| spool.limit_against(frame_bytes, checkpoint_len);
        if limit(self)?.is_none() {
            (self.oversize, self.drop_credit) = (false, 0);
            return Ok(None);
        }
        self.release_delivered(true)?;
        while let Some(limit) = limit(self)? {
            let drops = self.options.when_full == WhenFull::DropOldest && self.may_drop(limit);
            // Others may have filled the disk, so the spool holds its size rather than shrinking.
            if drops && limit == Limit::MinFreeSpace && self.drop_credit >= frame_bytes {
                self.drop_credit -= frame_bytes;
                break;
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
            self.drop_credit += freed;
        }
        Ok(None)
    }

    fn limit_against(&self, frame_bytes: u64, checkpoint_len: u64) -> Result<Option<Limit>> {
        let segment_growth = match &self.open_segment {
            Some(open) => allocated(open.end + frame_bytes) - allocated(open.end),
            None => allocated(segment::HEADER_LEN + frame_bytes),
        };
        let growth = segment_growth
            + self.state.growth_for(STATE_BYTES)
            + self.checkpoint.growth_for(checkpoint_len)
            + allocated(self.options.reserve_bytes()).saturating_sub(allocated(self.reserve_len));
        let space = self.folder.space()?;
        // Some file systems, such as FUSE ones, report no size at all.
        let measured = space.total_bytes > 0;
        let floor = self.options.min_free.of(space.total_bytes);
        let segment_bytes = self.shared.log().segment_bytes();
        Ok(if measured && space.available_bytes < growth {
            Some(Limit::DiskFull)
        } else if segment_bytes == 0 {
            // An empty spool takes any commit, or one that is too large would wait for ever.
            None
        } else if self.committed_bytes() + growth > self.options.max_bytes {
            Some(Limit::MaxSize)
        } else if measured
            && space.available_bytes - growth < floor
            && segment_bytes + segment_growth > self.options.working_allowance()
        {
            Some(Limit::MinFreeSpace)
        } else {
            None
        })
    }

    /// Moves cursors past the oldest segment: those of removed outputs, and if `drops` the rest too.
    fn give_up_oldest_segment(&mut self, drops: bool) -> bool {
        let mut log = self.shared.log();
        let Some(end) = log.extent(0).map(|extent| extent.limit) else {
            return false;
        };
        let needed_from = log
            .progress
            .live_floor()
            .filter(|f| f.sequence < end.sequence);
        if let Some(from) = needed_from {
            if !drops {
                return false;
            }
            let notice = log.progress.lose(reason::DROP_OLDEST, from, end);
            log.notify(notice);
        }
        let notices = log.progress.forfeit_removed(end);
        log.notify(notices);
        for cursor in log.progress.cursors.values_mut() {
            cursor.mark = cursor.mark.max(end);
        }
        true
    }

    /// Takes, before the events are, the space that draining them on a full disk will need.
    pub(super) fn reserve_room(&mut self, checkpoint_len: u64) -> Result<()> {
        self.state.make_room(STATE_BYTES)?;
        self.checkpoint.make_room(checkpoint_len)?;
        let wanted = self.options.reserve_bytes();
        if self.reserve_len < wanted {
            // Random, because a compressing file system stores zeros in no space.
            let mut filler = vec![0; wanted as usize];
            fastrand::fill(&mut filler);
            self.folder.open(RESERVE)?.write(0, &filler)?;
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
