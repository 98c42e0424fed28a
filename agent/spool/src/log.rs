//! What the writer and the readers share, and the figures that follow from it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::disk::{Folder, allocated};
use crate::format::segment::SegmentName;
use crate::mark::{Losses, Mark, Tail, add_loss};
use crate::progress::{Progress, elapsed};
use crate::reader::Walker;
use crate::{Error, Notice, Options, Result};

/// Bounds the memory that a badly damaged spool can take. The counters are never cut short.
const MAX_PENDING_REPORTS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub name: SegmentName,
    pub first: Mark,
    /// Where its committed frames end.
    pub end: u64,
    pub file_len: u64,
}

/// A segment as a reader needs it.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub name: SegmentName,
    pub end: u64,
    /// Where the events of the next segment begin, or else the log ends.
    pub limit: Mark,
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DamagedSpan {
    pub segment: SegmentName,
    pub offset: u64,
    pub len: u64,
}

#[derive(Default)]
pub(crate) struct Log {
    /// The segments that this build can read, oldest first.
    pub segments: Vec<Segment>,
    pub tail: Tail,
    pub progress: Progress,
    /// The ledger's loss totals, mirrored for the monitor.
    pub input_losses: Losses,
    /// The disk use of everything but `segments`.
    pub other_bytes: u64,
    pub unreadable_segments: u64,
    /// The latest time that the writer has been given, in this run or in one that left segments.
    pub latest_time_ns: i64,
    pub notices: Vec<Notice>,
    pub to_quarantine: Vec<DamagedSpan>,
    damage_seen: BTreeSet<(u64, u64)>,
    damaged_frames: u64,
}

impl Log {
    pub fn extent(&self, index: usize) -> Option<Extent> {
        let segment = self.segments.get(index)?;
        let next = self.segments.get(index + 1);
        Some(Extent {
            name: segment.name,
            end: segment.end,
            limit: next.map_or(self.tail.mark, |next| next.first),
            is_last: next.is_none(),
        })
    }

    /// The first segment with this number or a higher one.
    pub fn extent_from(&self, number: u64) -> Option<Extent> {
        self.extent(self.segments.partition_point(|s| s.name.number < number))
    }

    /// The segment that would hold this event.
    pub fn extent_holding(&self, sequence: u64) -> Option<Extent> {
        let after = self
            .segments
            .partition_point(|s| s.first.sequence <= sequence);
        self.extent(after.saturating_sub(1))
    }

    pub fn start(&self) -> Mark {
        self.segments.first().map_or(self.tail.mark, |s| s.first)
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segments.iter().map(|s| allocated(s.file_len)).sum()
    }

    pub fn cursor(&self, output: &str) -> Result<Mark> {
        let cursor = self.progress.cursors.get(output);
        let cursor = cursor.ok_or_else(|| Error::UnknownOutput(output.to_owned()))?;
        Ok(cursor.mark)
    }

    pub fn notify(&mut self, notices: impl IntoIterator<Item = Notice>) {
        let room = MAX_PENDING_REPORTS.saturating_sub(self.notices.len());
        self.notices.extend(notices.into_iter().take(room));
    }

    /// Records damage once, however many readers meet it.
    pub fn report_damage(&mut self, span: DamagedSpan) {
        if !self.damage_seen.insert((span.segment.number, span.offset)) {
            return;
        }
        if self.damage_seen.len() > MAX_PENDING_REPORTS {
            self.damage_seen.pop_first();
        }
        self.damaged_frames += 1;
        if self.to_quarantine.len() < MAX_PENDING_REPORTS {
            self.to_quarantine.push(span);
        }
        self.notify([Notice::DamagedFrame {
            file: span.segment.to_string(),
            offset: span.offset,
            len: span.len,
        }]);
    }
}

pub(crate) struct Shared {
    pub folder: Folder,
    log: Mutex<Log>,
}

impl Shared {
    pub fn new(folder: Folder, log: Log) -> Arc<Self> {
        let log = Mutex::new(log);
        Arc::new(Self { folder, log })
    }

    /// Never held across I/O.
    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the spool holds plus what the disk would still let it take, at most `max_bytes`.
    pub fn capacity_bytes(&self, options: &Options) -> u64 {
        let (segment_bytes, other_bytes) = {
            let log = self.log();
            (log.segment_bytes(), log.other_bytes)
        };
        let allowance_left = options.working_allowance().saturating_sub(segment_bytes);
        // A disk that cannot be measured takes no commit either.
        let space = self.folder.space();
        let room = space.map_or(0, |space| options.min_free.room(space, allowance_left));
        room.saturating_add(segment_bytes + other_bytes)
            .min(options.max_bytes)
    }
}

/// What an output has yet to acknowledge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub events: u64,
    /// The bytes of their text, before compression.
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Usage {
    pub disk_bytes: u64,
    pub segments: u64,
    /// Segments of an unknown version, of another spool, or whose end a read error hides.
    pub unreadable_segments: u64,
    /// Those of this spool that may hold undelivered events.
    pub withheld_segments: u64,
    /// Met since the spool was opened.
    pub damaged_frames: u64,
    pub losses: Losses,
}

/// Reads a spool's figures from any thread.
pub struct Monitor {
    shared: Arc<Shared>,
    options: Options,
    /// For each output, a walker that waits just past its oldest frame, and what it found there.
    oldest: Mutex<HashMap<String, OldestFrame>>,
}

struct OldestFrame {
    walker: Walker,
    end_sequence: u64,
    commit_time_ns: i64,
}

impl Monitor {
    pub(crate) fn new(shared: Arc<Shared>, options: Options) -> Self {
        Self {
            shared,
            options,
            oldest: Mutex::default(),
        }
    }

    /// What the spool can really hold now. It measures the disk's free space.
    pub fn capacity_bytes(&self) -> u64 {
        self.shared.capacity_bytes(&self.options)
    }

    /// The latest time that the spool has seen. Ages are right only if no later call gives an
    /// earlier one, so the caller's clock must go on from here.
    pub fn latest_time_ns(&self) -> i64 {
        self.shared.log().latest_time_ns
    }

    /// Shows an empty spool, for a process that has not opened this one.
    pub fn empty(disk: Arc<dyn crate::Disk>) -> Self {
        let shared = Shared::new(Folder::new(disk), Log::default());
        Self::new(shared, Options::new(0, Vec::new()))
    }

    pub fn backlog(&self, output: &str) -> Result<Backlog> {
        let log = self.shared.log();
        let removal = log
            .progress
            .cursors
            .get(output)
            .and_then(|cursor| cursor.removal);
        let end = removal.map_or(log.tail.mark, |removal| removal.owed_until);
        let amount = log.progress.amount(log.cursor(output)?, end);
        Ok(Backlog {
            events: amount.events,
            bytes: amount.bytes,
        })
    }

    /// How many events an optional output has been moved past since the spool was opened.
    pub fn skipped_events(&self, output: &str) -> u64 {
        let log = self.shared.log();
        let cursor = log.progress.cursors.get(output);
        cursor.and_then(|cursor| cursor.skipped).unwrap_or(0)
    }

    /// The time since the oldest event of the backlog was committed. It may read frame headers.
    pub fn oldest_event_age(&self, output: &str, now_ns: i64) -> Result<Duration> {
        let cursor = {
            let log = self.shared.log();
            log.progress.past_hole(log.cursor(output)?)
        };
        let mut known = self.oldest.lock().unwrap_or_else(PoisonError::into_inner);
        let oldest = known.entry(output.to_owned()).or_insert(OldestFrame {
            walker: Walker::new(self.shared.clone()),
            end_sequence: 0,
            commit_time_ns: 0,
        });
        if oldest.end_sequence <= cursor.sequence {
            let Some(header) = oldest.walker.next_header(cursor.sequence)? else {
                return Ok(Duration::ZERO);
            };
            oldest.end_sequence = header.end().sequence;
            oldest.commit_time_ns = header.commit_time_ns;
        }
        Ok(elapsed(oldest.commit_time_ns, now_ns))
    }

    pub fn usage(&self) -> Usage {
        let log = self.shared.log();
        let mut losses = log.progress.losses.clone();
        for (reason, loss) in &log.input_losses {
            add_loss(&mut losses, reason, *loss);
        }
        Usage {
            disk_bytes: log.segment_bytes() + log.other_bytes,
            segments: log.segments.len() as u64,
            unreadable_segments: log.unreadable_segments,
            withheld_segments: log
                .progress
                .set_aside
                .values()
                .filter(|range| range.holds_events())
                .count() as u64,
            damaged_frames: log.damaged_frames,
            losses,
        }
    }
}
