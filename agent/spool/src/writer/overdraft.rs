//! Commits beyond the limits, for events that exist nowhere else and cannot wait.

use super::room::Bounds;
use super::{Commit, Spool};
use crate::progress::Overdraft;
use crate::{Batch, Result};

/// The bounds on what an overdraft leaves free on the disk, which is half of `min_free`.
const MIN_BOTTOM_BYTES: u64 = 16 << 20;
const MAX_BOTTOM_BYTES: u64 = 256 << 20;

impl Spool {
    /// Commits like [`Self::commit`], but passes the limits before it blocks or drops anything.
    ///
    /// The spool may grow by `max_bytes` again, and by at most 128 MiB, however often this is
    /// called and the spool reopened. It leaves half of `min_free` free, within 16 to 256 MiB.
    pub fn commit_with_overdraft(&mut self, batches: &[Batch], now_ns: i64) -> Result<Commit> {
        let (frame_bytes, checkpoint_len) = self.room_needed_by(batches);
        if self.limit_against(frame_bytes, checkpoint_len)?.is_none() {
            return self.commit(batches, now_ns);
        }
        let overdraft_bytes = self.options.overdraft_bytes();
        let space = self.folder.space()?;
        let floor = self.options.min_free.of(space.total_bytes);
        let bottom = (floor / 2).clamp(MIN_BOTTOM_BYTES, MAX_BOTTOM_BYTES);
        // Others may have filled the disk far past the floor, so it is the growth that is bounded.
        let by_growth = self
            .begin_overdraft()
            .segment_bytes
            .saturating_add(overdraft_bytes);
        let by_bottom =
            self.shared.log().segment_bytes() + space.available_bytes.saturating_sub(bottom);
        self.overdraft_bounds = Some(Bounds {
            max_bytes: self.options.max_bytes.saturating_add(overdraft_bytes),
            floor: floor.saturating_sub(overdraft_bytes).max(bottom),
            allowance: by_growth
                .min(by_bottom)
                .max(self.options.working_allowance()),
        });
        let outcome = self.offer(batches, false, now_ns);
        self.overdraft_bounds = None;
        outcome
    }

    /// Whether an overdraft has begun, and no commit has fitted within the limits since.
    pub fn is_overdrawn(&self) -> bool {
        self.shared.log().progress.overdraft.is_some()
    }

    /// Returns the overdraft that is in use, or else a new one.
    fn begin_overdraft(&mut self) -> Overdraft {
        let max_bytes = if self.has_oversize_backlog() {
            u64::MAX
        } else {
            self.options.max_bytes
        };
        let mut log = self.shared.log();
        let segment_bytes = log.segment_bytes();
        let overdraft = log.progress.overdraft.get_or_insert(Overdraft {
            max_bytes,
            segment_bytes,
        });
        overdraft.max_bytes = overdraft.max_bytes.max(max_bytes);
        *overdraft
    }
}
