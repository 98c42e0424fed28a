//! The one owner of a spool's files: opens them, commits to them, and keeps them in bounds.

mod append;
mod overdraft;
mod room;
mod upkeep;

use std::sync::Arc;

use crate::disk::{Folder, allocated};
use crate::format::segment;
use crate::format::updates::Updates;
use crate::ledger::Ledger;
use crate::log::Shared;
use crate::mark::{Loss, Mark, Tail, add_loss, reason};
use crate::quarantine::Quarantine;
use crate::seal::SealWriter;
use crate::survey::{Survey, segment_names};
use crate::twin::{self, Twin};
use crate::{Batch, Disk, FileInfo, Monitor, Notice, Options, Reader, Result};

use append::OpenSegment;
use room::Bounds;
pub use room::Limit;

const RESERVE: &str = "reserve";

/// What became of the batches given to [`Spool::commit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Commit {
    /// They are durable, and readers see them.
    Stored,
    /// `DropNewest` discarded their events and counted them. Their positions were taken.
    Dropped,
    /// Nothing was taken. Offer them again once outputs have moved on.
    Blocked(Limit),
}

impl Commit {
    /// What blocked it.
    pub fn limit(self) -> Option<Limit> {
        match self {
            Self::Blocked(limit) => Some(limit),
            Self::Stored | Self::Dropped => None,
        }
    }
}

pub struct Spool {
    shared: Arc<Shared>,
    folder: Folder,
    options: Options,
    spool_id: u128,
    run_id: u64,
    ledger: Ledger,
    state: Twin,
    checkpoint: Twin,
    seal: SealWriter,
    /// What both copies of the checkpoint cover. `None` when they lack more than the log can replay.
    checkpointed: Option<Tail>,
    /// Whether a copy of the checkpoint may lack dropped events' positions, which no frame has.
    ledger_is_ahead: bool,
    open_segment: Option<OpenSegment>,
    highest_number: u64,
    quarantine: Quarantine,
    reserve_len: u64,
    unreadable_bytes: u64,
    /// Where a backlog from a run with a larger `max_bytes` ends. It is drained, never dropped.
    oversize_until: Mark,
    /// What `DropOldest` has freed, and new events have not yet used, while the disk is low.
    drop_credit: u64,
    /// During a commit with the overdraft, the bounds that stand in for those of the options.
    overdraft_bounds: Option<Bounds>,
    tail_at_last_upkeep: Tail,
    write_buffer: Vec<u8>,
}

impl Spool {
    /// Recovers the spool, or starts a new one. It needs no free space, and only I/O errors fail it.
    pub fn open(disk: Arc<dyn Disk>, options: Options, now_ns: i64) -> Result<Self> {
        let folder = Folder::new(disk);
        let files = folder.list()?;
        settle(&folder, &files)?;
        let mut survey = Survey::take(&folder)?;

        for name in &survey.stillborn {
            // One that stays is passed over again by the next start.
            if folder.remove(&name.to_string()).is_err() {
                survey.unreadable_bytes += allocated(segment::HEADER_LEN);
            }
        }
        let mut quarantine = Quarantine::new(&files, options.quarantine_bytes());
        if options.whole_pipeline {
            // The bound shrinks with `max_bytes`. What cannot be removed still counts as in use.
            let _ = quarantine.make_room(&folder, 0);
        }
        let log = &mut survey.log;
        if let (Some(torn), Some(last)) = (survey.torn, log.segments.last_mut()) {
            let file = torn.segment.to_string();
            // Neither step is needed for safety: the next segment says where this one ends.
            let _ = quarantine.keep(&folder, torn);
            if (folder.open(&file).and_then(|mut f| f.set_len(torn.offset))).is_ok() {
                last.file_len = torn.offset;
            }
            let bytes = torn.len;
            log.notify([Notice::TornTail { file, bytes }]);
        }
        let (start, end) = (log.start(), log.tail.mark);
        let now_ns = now_ns.max(log.latest_time_ns);
        let notices = log.progress.adopt(&options, start, end, now_ns);
        log.notify(notices);

        let reserve = files.iter().find(|file| file.name == RESERVE);
        let mut spool = Self {
            tail_at_last_upkeep: survey.log.tail,
            shared: Shared::new(folder.clone(), survey.log),
            spool_id: survey.spool_id,
            run_id: folder.random()?,
            ledger: survey.ledger,
            state: survey.state.into_writer(&folder, survey.spool_id),
            checkpoint: survey.checkpoint.into_writer(&folder, survey.spool_id),
            seal: SealWriter::new(&files),
            checkpointed: survey.checkpointed,
            ledger_is_ahead: survey.checkpointed.is_none(),
            open_segment: None,
            highest_number: survey.highest_number,
            quarantine,
            reserve_len: reserve.map_or(0, |file| file.len),
            unreadable_bytes: survey.unreadable_bytes,
            oversize_until: Mark::default(),
            drop_credit: 0,
            overdraft_bounds: None,
            write_buffer: Vec::new(),
            folder,
            options,
        };
        spool.protect_oversize_backlog();
        spool.publish();
        Ok(spool)
    }

    /// Every position that has been committed and not removed.
    pub fn positions(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.ledger.positions()
    }

    /// The same positions, with values that can be kept without a copy.
    pub fn shared_positions(&self) -> impl Iterator<Item = (&[u8], &Arc<[u8]>)> {
        self.ledger.shared_positions()
    }

    /// A reader that starts at the output's cursor.
    pub fn reader(&self, output: &str) -> Result<Reader> {
        let cursor = self.shared.log().cursor(output)?;
        Ok(Reader::new(
            self.shared.clone(),
            Some(output.into()),
            cursor,
        ))
    }

    pub fn monitor(&self) -> Monitor {
        Monitor::new(self.shared.clone(), self.options.clone())
    }

    /// Counts what an input lost, where no stored position could show it again after a crash.
    ///
    /// It needs no room, and is durable after the next upkeep.
    pub fn record_loss(&mut self, reason: &str, loss: Loss) {
        add_loss(&mut self.shared.log().progress.losses, reason, loss);
    }

    pub(crate) fn count_damage(&mut self, from: Mark, to: Mark) {
        self.shared.log().progress.lose(reason::DAMAGED, from, to);
    }

    /// What has happened since the last call that the user should hear of.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.shared.log().notices)
    }

    /// Makes the batches durable with one sync.
    ///
    /// After an error, offer the same batches again. If the process ends first, each may turn out
    /// to have been stored, whole.
    pub fn commit(&mut self, batches: &[Batch], now_ns: i64) -> Result<Commit> {
        self.offer_within_limits(batches, true, now_ns)
    }

    /// The same for events whose sender still has them, which `DropNewest` blocks instead.
    pub fn commit_without_dropping(
        &mut self,
        batches: &[Batch],
        now_ns: i64,
    ) -> Result<Option<Limit>> {
        self.offer_within_limits(batches, false, now_ns)
            .map(Commit::limit)
    }

    /// Frees what may be freed for this many stored bytes, and gives the limit that still stands.
    pub fn find_room(&mut self, stored_bytes: u64) -> Result<Option<Limit>> {
        let checkpoint_len = self.ledger.checkpoint_len_after(std::iter::empty());
        let limit = self.make_room(stored_bytes, checkpoint_len);
        self.publish();
        limit
    }

    /// Where the last commit ends.
    pub fn end(&self) -> Mark {
        self.shared.log().tail.mark
    }

    fn offer_within_limits(
        &mut self,
        batches: &[Batch],
        may_drop: bool,
        now_ns: i64,
    ) -> Result<Commit> {
        let end = self.shared.log().tail;
        let outcome = self.offer(batches, may_drop, now_ns)?;
        let mut log = self.shared.log();
        if outcome == Commit::Stored && log.tail != end {
            // The spool had room for a commit, so any overdraft has been paid back.
            log.progress.overdraft = None;
        }
        Ok(outcome)
    }

    fn offer(&mut self, batches: &[Batch], may_drop: bool, now_ns: i64) -> Result<Commit> {
        if batches.iter().all(|batch| batch.frames.is_empty()) {
            return Ok(Commit::Stored);
        }
        let result = match self.try_commit(batches, may_drop, now_ns) {
            Err(error) if error.is_disk_full() => {
                // Segments that no required output needs may be what fills the disk.
                if !self.options.optional_outputs.is_empty() {
                    self.give_up_oldest_segment(false);
                }
                self.release_delivered(true)
                    .map(|()| Commit::Blocked(Limit::DiskFull))
            }
            result => result,
        };
        self.publish();
        result
    }

    fn try_commit(&mut self, batches: &[Batch], may_drop: bool, now_ns: i64) -> Result<Commit> {
        let (frame_bytes, checkpoint_len) = self.room_needed_by(batches);
        let limit = self.make_room(frame_bytes, checkpoint_len)?;
        if let Some(limit) = limit
            && !(may_drop && self.may_drop_newest(limit, checkpoint_len))
        {
            return Ok(Commit::Blocked(limit));
        }
        self.reserve_room(checkpoint_len)?;
        if limit.is_some() {
            self.count_dropped(batches);
        } else {
            // Later positions must not be durable before the count of what they skip.
            if self.ledger_is_ahead {
                self.save_checkpoint()?;
            }
            self.append(batches, now_ns)?;
            self.seal_commit(now_ns);
        }
        updates_of(batches).for_each(|updates| self.ledger.apply(updates));
        Ok(limit.map_or(Commit::Stored, |_| Commit::Dropped))
    }

    /// The size of the batches' frames, and that of a checkpoint after them.
    fn room_needed_by(&self, batches: &[Batch]) -> (u64, u64) {
        let frame_bytes = batches.iter().map(Batch::stored_bytes).sum();
        (
            frame_bytes,
            self.ledger.checkpoint_len_after(updates_of(batches)),
        )
    }

    fn count_dropped(&mut self, batches: &[Batch]) {
        let reason = reason::DROP_NEWEST;
        let mut loss = Loss::default();
        batches.iter().for_each(|batch| loss.add(batch.amount()));
        (self.ledger_is_ahead, self.checkpointed) = (true, None);
        if loss.events > 0 {
            add_loss(&mut self.ledger.losses, reason, loss);
            self.shared.log().notify([Notice::Lost { reason, loss }]);
        }
    }

    /// Shows monitors the figures that only the writer keeps.
    fn publish(&self) {
        let other_bytes = self.bookkeeping_bytes() + self.quarantine.disk_bytes();
        let mut log = self.shared.log();
        log.other_bytes = other_bytes;
        if log.input_losses != self.ledger.losses {
            log.input_losses = self.ledger.losses.clone();
        }
    }
}

fn updates_of(batches: &[Batch]) -> impl Iterator<Item = &Updates> {
    batches.iter().flat_map(|b| &b.frames).map(|f| &f.updates)
}

/// Makes what recovery is about to read the same as what is on the device.
///
/// A killed process leaves unsynced bytes in the cache, and a failed sync leaves cached bytes that
/// will never be written. Trusting either would turn the next power cut into a loss.
fn settle(folder: &Folder, files: &[FileInfo]) -> Result<()> {
    let segments = segment_names(files);
    let last_with_frames = segments
        .iter()
        .rposition(|(_, len)| *len > segment::HEADER_LEN);
    let newest = segments[last_with_frames.unwrap_or(0)..].iter();
    let newest = newest.map(|(name, _)| name.to_string());
    let records = files.iter().map(|file| file.name.clone()).filter(|name| {
        let name = name.as_str();
        name == RESERVE || twin::STATE.contains(&name) || twin::CHECKPOINT.contains(&name)
    });
    for name in records.chain(newest) {
        folder.open(&name)?.sync()?;
        folder.evict(&name);
    }
    folder.sync_folder()?;
    folder.sync_parents()
}
