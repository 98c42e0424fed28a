//! Holds the log files open while another agent has the spool, and bounds what that pins.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use spoolship_spool::inspect::Snapshot;
use spoolship_spool::{LocalDisk, Monitor};

use super::pairing;
use crate::error::Error;
use crate::input::InputControl;
use crate::input::tail::Tailer;
use crate::input::tail::log_file::LogFile;
use crate::input::tail::position::BIRTH_KEY;
use crate::input::tail::run::LONGEST_TICK;
use crate::input::tail::source::leaves_at;
use crate::logging::Throttle;
use crate::monitoring::{Board, Metrics};
use crate::pipeline::{Settings, spool_folder};
use crate::pods::PodStore;

/// The bounds on the time between two looks at the spool. A look can read a whole segment, so
/// they grow rarer as the wait goes on, but stay within the time that a deleted file lingers.
const MIN_LOOK_INTERVAL: Duration = Duration::from_millis(500);
const MAX_LOOK_INTERVAL: Duration = Duration::from_secs(4);
/// A look that races with the removal of a segment can miss a position.
const ABSENCES_TO_BELIEVE: u32 = 2;
/// The most deleted files that are remembered after they were closed.
const MAX_CLOSED_FILES: usize = 4096;

pub struct Standby {
    pub(in crate::input::tail) tailer: Tailer,
    spool_folder: PathBuf,
    started_at: Instant,
    look_at: Instant,
    /// Whether unread files have been given up without a trace.
    pub(super) has_forgotten_files: bool,
    warnings: Throttle,
}

impl Standby {
    /// Returns once the first scan holds the files open.
    pub fn new(
        settings: &Settings,
        node: Option<String>,
        pods: Option<Arc<PodStore>>,
    ) -> Result<Self, Error> {
        let spool_folder = spool_folder(&settings.data_dir);
        let disk = Arc::new(LocalDisk::existing(&spool_folder)?);
        let snapshot = Snapshot::take(disk.clone()).ok();
        // With the spool's age, `startAt: End` skips only the files that the other agent would.
        let positions = snapshot.iter().flat_map(Snapshot::positions);
        let birth = positions.filter(|(key, _)| *key == BIRTH_KEY);
        let birth: Vec<_> = birth.map(|(key, value)| (key, Arc::from(value))).collect();
        let birth = birth.iter().map(|(key, value)| (*key, value));
        let metrics = Metrics::new(settings.name())?;
        let board = Board::new(settings, metrics, Monitor::empty(disk), 0);
        let mut tailer = Tailer::new(settings, node, pods, birth, Arc::new(board))?;
        tailer.context.keeps_files = true;
        tailer.context.books.is_muted = true;
        let mut standby = Self {
            started_at: tailer.context.now,
            look_at: tailer.context.now,
            tailer,
            spool_folder,
            has_forgotten_files: false,
            warnings: Throttle::default(),
        };
        standby.step()?;
        Ok(standby)
    }

    /// Follows the files until `is_over` is set, and `control` woken.
    pub fn hold(&mut self, control: &InputControl, is_over: &AtomicBool) -> Result<(), Error> {
        loop {
            let is_last_step = is_over.load(SeqCst);
            self.tailer.context.now = Instant::now();
            let is_busy = self.step()?;
            if is_last_step {
                return Ok(());
            }
            let now = self.tailer.context.now;
            if is_busy {
                control.wait(now + LONGEST_TICK, None);
            } else {
                control.wait(now + MIN_LOOK_INTERVAL, self.tailer.watcher.descriptor());
            }
        }
    }

    /// Returns whether the files are changing.
    pub(in crate::input::tail) fn step(&mut self) -> Result<bool, Error> {
        let is_busy = self.tailer.discover()?;
        self.tailer.catch_truncations()?;
        if self
            .tailer
            .sources
            .active()
            .any(|it| it.truncated.is_some())
        {
            // This finds any further copies now, since the step may be the last.
            self.tailer.discover()?;
        }
        let now = self.tailer.context.now;
        if self.look_at <= now {
            self.look_at_spool();
            self.release_settled_files();
            let interval = (now - self.started_at) / 100;
            self.look_at = now + interval.clamp(MIN_LOOK_INTERVAL, MAX_LOOK_INTERVAL);
        }
        self.enforce_limits();
        // This forgets the sources that are over. The positions are the other agent's to store.
        self.tailer.finish_batch()?;
        self.tailer.sources.pause();
        Ok(is_busy)
    }

    fn look_at_spool(&mut self) {
        let context = &self.tailer.context;
        let is_short_of_descriptors = context.open_count.get() > context.max_open / 2;
        let is_in_doubt = |file: &LogFile| file.is_gone() || file.observed.is_none();
        let has_doubts = (self.tailer.sources.values()).any(|it| it.files.iter().any(is_in_doubt));
        if !has_doubts && !is_short_of_descriptors {
            return;
        }
        let disk = LocalDisk::existing(&self.spool_folder);
        match disk.and_then(|disk| Snapshot::take(Arc::new(disk))) {
            Ok(snapshot) => pairing::observe(&mut self.tailer.sources, snapshot.positions()),
            Err(error) => {
                self.warnings.warn(format_args!(
                    "cannot see how far the other agent has read: {error}"
                ));
            }
        }
    }

    /// Lets go of the deleted files that the other agent has read, and that no input selects.
    fn release_settled_files(&mut self) {
        let now = self.tailer.context.now;
        for source in self.tailer.sources.values_mut() {
            if source.input().is_none() {
                source.files.clear();
            }
            source.files.retain_mut(|file| {
                if is_spooled(file) && file.observed.as_ref().is_some_and(|it| it.position.sealed) {
                    // A rotated file that has been read is closed when descriptors run short.
                    file.has_news = false;
                }
                if !file.is_gone() {
                    return true;
                }
                file.refresh_if_gone(now);
                if leaves_at(file).is_some_and(|at| now < at) {
                    return true;
                }
                if is_spooled(file) {
                    close(file);
                }
                let observed = file.observed.as_ref();
                !observed.is_some_and(|observed| observed.settles(file, ABSENCES_TO_BELIEVE))
            });
        }
    }

    /// Closes deleted files beyond `maxDeletedSize`, or beyond half of the descriptors.
    ///
    /// Nothing is counted here, since the other agent may yet read them. The takeover will tell.
    fn enforce_limits(&mut self) {
        let context = &self.tailer.context;
        let mut open = Vec::new();
        let mut closed_times = Vec::new();
        let mut pinned_bytes = vec![0; context.inputs.len()];
        for source in self.tailer.sources.active_mut() {
            let Some(input) = source.input() else {
                continue;
            };
            for file in source.files.iter_mut().filter(|file| file.is_gone()) {
                if let Some(stat) = file.current_stat() {
                    let bytes = if stat.deleted { stat.size } else { 0 };
                    pinned_bytes[input] += bytes;
                    open.push((input, bytes, file));
                } else {
                    closed_times.push(file.changed_at);
                }
            }
        }
        open.sort_by_key(|(_, bytes, file)| (!is_spooled(file), Reverse(*bytes)));
        let mut open_count = open.len();
        for (input, bytes, file) in open {
            let pins_too_much = pinned_bytes[input] > context.inputs[input].max_deleted_bytes;
            if pins_too_much || open_count > context.max_open / 2 {
                close(file);
                pinned_bytes[input] -= bytes;
                open_count -= 1;
            }
        }
        if let Some(surplus) = closed_times.len().checked_sub(MAX_CLOSED_FILES + 1) {
            let (_, newest_to_forget, _) = closed_times.select_nth_unstable(surplus);
            self.forget_closed_files(*newest_to_forget);
        }
    }

    fn forget_closed_files(&mut self, deleted_by: Instant) {
        for source in self.tailer.sources.active_mut() {
            source.files.retain(|file| {
                let is_old =
                    file.is_gone() && file.handle.is_none() && file.changed_at <= deleted_by;
                // One with a stored position is counted by that.
                self.has_forgotten_files |= is_old && file.observed.is_none();
                !is_old
            });
        }
    }
}

fn is_spooled(file: &LogFile) -> bool {
    let observed = file.observed.as_ref();
    observed.is_some_and(|observed| observed.position.offset >= file.position.size)
}

/// Closes a deleted file, and keeps its size as final, so that its loss is known to the byte.
fn close(file: &mut LogFile) {
    file.handle = None;
    file.position.sealed = true;
}
