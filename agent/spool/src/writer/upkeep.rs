//! Records progress, and removes the segments that every output has passed.

use super::Spool;
use crate::Result;
use crate::log::Log;
use crate::seal::Seal;

/// An idle spool removes its open segment, once delivered, if that frees at least this much.
const IDLE_RELEASE_BYTES: u64 = 256 << 10;
/// While a backlog waits, the time is saved this often, so that its age outlasts a restart under a
/// clock that has gone back.
const TIME_SAVE_INTERVAL_NS: i64 = 10_000_000_000;

impl Spool {
    /// Saves the cursors, seals the last commit and frees delivered segments.
    ///
    /// Call it a few times a second. It writes nothing while nothing changes or waits.
    pub fn upkeep(&mut self, now_ns: i64) -> Result<()> {
        let tail = {
            let mut log = self.shared.log();
            if self.options.whole_pipeline {
                let grace = self.options.removed_output_grace;
                let notices = log.progress.expire_removed(grace, now_ns);
                log.notify(notices);
            }
            log.tail
        };
        let idle = std::mem::replace(&mut self.tail_at_last_upkeep, tail) == tail;
        let least_bytes = IDLE_RELEASE_BYTES.max(self.ledger.checkpoint_cost());
        let large = (self.open_segment.as_ref()).is_some_and(|open| open.end >= least_bytes);
        let released = self.release_delivered(idle && large);
        let state = self.encode_state();
        let saved = self.with_reserve(|spool| spool.state.save_one(&state));
        // A checkpoint for each segment bounds what the next start has to replay.
        let checkpointed = match self.checkpointed {
            Some(covered) if covered.segment == tail.segment => Ok(()),
            _ => self.save_checkpoint(),
        };
        self.save_time(now_ns, TIME_SAVE_INTERVAL_NS);
        self.publish();
        released.and(saved).and(checkpointed)
    }

    /// Saves everything, so that the next start resends and replays nothing.
    pub fn close(&mut self) -> Result<()> {
        self.close_segment();
        if let Ok(files) = self.folder.list() {
            self.state.forget_deleted(&files);
            if self.checkpoint.forget_deleted(&files) {
                self.checkpointed = None;
            }
        }
        let released = self.release_delivered(true);
        let state = self.encode_state();
        self.with_reserve(|spool| spool.state.save_both(&state))?;
        self.save_checkpoint()?;
        self.save_time(i64::MIN, 1);
        released
    }

    /// Seals the commit that has just been synced.
    pub(super) fn seal_commit(&mut self, now_ns: i64) {
        let seal = self.seal_at(now_ns);
        self.seal.write(&self.folder, seal, false);
    }

    /// Saves the latest time if a backlog waits, and the saved time is at least this much older.
    fn save_time(&mut self, now_ns: i64, interval_ns: i64) {
        let seal = self.seal_at(now_ns);
        let floor = self.shared.log().progress.floor().unwrap_or_default();
        let is_stale = |last: Seal| seal.time_ns.saturating_sub(last.time_ns) >= interval_ns;
        if floor.sequence < seal.tail.mark.sequence && self.seal.last.is_none_or(is_stale) {
            self.seal.write(&self.folder, seal, true);
        }
    }

    /// Moves the latest time up to `now_ns`, and returns the seal of the present tail.
    fn seal_at(&self, now_ns: i64) -> Seal {
        let mut log = self.shared.log();
        log.latest_time_ns = log.latest_time_ns.max(now_ns);
        Seal {
            spool_id: self.spool_id,
            tail: log.tail,
            time_ns: log.latest_time_ns,
        }
    }

    fn encode_state(&self) -> Vec<u8> {
        encode_state(&mut self.shared.log())
    }

    pub(super) fn save_checkpoint(&mut self) -> Result<()> {
        let tail = self.shared.log().tail;
        if self.checkpointed != Some(tail) {
            let body = self.ledger.encode(tail);
            self.with_reserve(|spool| spool.checkpoint.save_both(&body))?;
            (self.checkpointed, self.ledger_is_ahead) = (Some(tail), false);
        }
        Ok(())
    }

    pub(super) fn release_delivered(&mut self, even_open_segment: bool) -> Result<()> {
        let open = self.open_segment.as_ref().map(|open| open.name);
        let (damage, delivered, state) = {
            let mut log = self.shared.log();
            let floor = log.progress.floor().unwrap_or_default();
            let delivered: Vec<_> = (0..log.segments.len())
                .map_while(|index| log.extent(index))
                .take_while(|extent| extent.limit.sequence <= floor.sequence)
                .filter(|extent| even_open_segment || Some(extent.name) != open)
                .map(|extent| extent.name)
                .collect();
            let damage = std::mem::take(&mut log.to_quarantine);
            (damage, delivered, encode_state(&mut log))
        };
        for span in damage {
            // The copy is a courtesy, and must not stop a full disk from draining.
            let _ = self.quarantine.keep(&self.folder, span);
        }
        let Some(newest) = delivered.last() else {
            return Ok(());
        };
        if Some(*newest) == open {
            self.close_segment();
        }
        if (self.checkpointed).is_none_or(|covered| covered.segment <= newest.number) {
            self.save_checkpoint()?;
        }
        self.with_reserve(|spool| spool.state.save_both(&state))?;
        for name in delivered {
            // Unlisted first, so that no reader takes the missing file for damage.
            let segment = self.shared.log().segments.remove(0);
            if let Err(error) = self.folder.remove(&name.to_string()) {
                self.shared.log().segments.insert(0, segment);
                return Err(error);
            }
        }
        Ok(())
    }
}

fn encode_state(log: &mut Log) -> Vec<u8> {
    log.progress.forget_passed_holes();
    log.progress.encode(log.tail)
}
