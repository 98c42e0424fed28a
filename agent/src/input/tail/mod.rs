//! Follows the files of all `containers` and `files` inputs, on one thread.
//!
//! Discovery keeps each source's files true to the disk. Sources then take turns to read one
//! buffer each, so none can starve the others. While the spool has no room nothing is read, but
//! discovery goes on, and the files that it holds open survive their deletion.

mod container;
mod context;
mod discovery;
mod guard;
mod handle;
mod inquiry;
mod limits;
mod log_file;
mod losses;
#[cfg(test)]
mod model;
mod position;
mod rate_limit;
mod siblings;
mod source;
mod text;
mod watcher;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use spoolship_spool::{BatchBuilder, Result};

use super::{Input, InputControl, InputSummary};
use crate::clock::now_ns;
use crate::committer::{Intake, Submission};
use crate::error::Error;
use crate::logging::Throttle;
use crate::monitoring::Board;
use crate::pipeline::{Mode, Settings};
use crate::pods::PodStore;

use context::{Context, InputRules};
use discovery::{GlobScanner, PodFolders, Selection, Sources, list_log_folder};
use guard::Guard;
pub use inquiry::{Inquiry, Sample};
use log_file::LogFile;
use position::{BIRTH_KEY, SourceKey};
pub use position::{FileProgress, describe_position};
use source::Source;
use watcher::{Change, Target, Watcher};

/// One turn of one source.
const READ_BYTES: usize = 128 << 10;
const BATCH_BYTES: usize = 1 << 20;
/// Busy files are read this often, so that a line costs no wakeup of its own.
const LONGEST_TICK: Duration = Duration::from_millis(100);
/// A busy container is polled until it has been quiet for this long.
const POLLING_LINGERS: Duration = Duration::from_millis(300);
/// The safety net under file notification, and its stand-in where there is none.
const RESCAN: Duration = Duration::from_secs(5);
const BLIND_RESCAN: Duration = Duration::from_millis(500);
/// Keeps a file that will not stay put from taking a whole core.
const RELIST_PAUSE: Duration = Duration::from_millis(10);
/// On the way out, deleted files get this long, since no later run can read them.
const LAST_READS: Duration = Duration::from_secs(5);

pub struct Tailer {
    selection: Selection,
    sources: Sources,
    pod_folders: PodFolders,
    globs: GlobScanner,
    watcher: Watcher,
    context: Context,
    buffer: Vec<u8>,
    /// The sources whose turn has not yet come in this round.
    round: VecDeque<SourceKey>,
    pods_generation: u64,
    flush_interval: Duration,
    flush_at: Instant,
    /// `None` before the first scan.
    rescanned_at: Option<Instant>,
}

impl Tailer {
    pub fn new<'a>(
        settings: &Settings,
        node: Option<String>,
        pods: Option<Arc<PodStore>>,
        positions: impl Iterator<Item = (&'a [u8], &'a [u8])>,
        board: Arc<Board>,
    ) -> std::result::Result<Self, Error> {
        let (spec, now) = (&settings.manifest.spec, Instant::now());
        let selection = Selection::new(&spec.inputs)?;
        let mut sources = Sources::new();
        let mut birth_ns = None;
        for (key, value) in positions {
            if key == BIRTH_KEY {
                birth_ns = str::from_utf8(value)
                    .ok()
                    .and_then(|text| text.parse().ok());
            } else if let Some((key, part)) = SourceKey::decode(key) {
                let source = sources
                    .entry(key.clone())
                    .or_insert_with(|| Source::new(key));
                source.restore(part, value, now);
            }
        }

        let mut context = Context {
            builder: BatchBuilder::new()?,
            events_by_input: vec![0; spec.inputs.len()],
            now,
            once: settings.mode != Mode::Follow,
            is_leaving: false,
            inputs: spec
                .inputs
                .iter()
                .map(InputRules::new)
                .collect::<std::result::Result<_, _>>()?,
            spool_birth_ns: birth_ns.unwrap_or_else(now_ns),
            is_first_scan: birth_ns.is_none(),
            last_write_ns: sources
                .values()
                .flat_map(|s| &s.files)
                .map(|f| f.position.modified_ns)
                .max()
                .max(birth_ns),
            host: node.unwrap_or_else(super::host_name),
            pods,
            board,
            open_count: Default::default(),
            max_open: super::descriptors::Shares::among(&settings.manifest.spec.inputs).log_files,
            guard: Guard::new(settings),
            followed: HashSet::new(),
            problem: None,
            read_warnings: Throttle::default(),
            skip_warnings: Throttle::default(),
            books: Default::default(),
        };
        if birth_ns.is_none() {
            context
                .builder
                .set_position(BIRTH_KEY, context.spool_birth_ns.to_string().into())?;
        }
        for (key, source) in &mut sources {
            match key {
                SourceKey::Container(_) => source.reconsider(&selection, &mut context),
                SourceKey::Path(path) => {
                    source.assign(selection.glob_input(path).map(Into::into), &mut context)
                }
            }
        }
        let mut tailer = Self {
            selection,
            sources,
            pod_folders: PodFolders::default(),
            globs: GlobScanner::default(),
            watcher: Watcher::new(!context.once),
            context,
            buffer: vec![0; READ_BYTES],
            round: VecDeque::new(),
            pods_generation: 0,
            flush_interval: spec.spool.flush_interval(),
            flush_at: now,
            rescanned_at: None,
        };
        // Done before the agent is ready, so that `startAt: End` skips nothing written after that.
        if tailer.context.is_first_scan {
            tailer.discover()?;
            tailer.context.is_first_scan = false;
        }
        Ok(tailer)
    }

    /// Learns what has changed on disk. Returns whether to look again in a tick.
    fn discover(&mut self) -> Result<bool> {
        let now = self.context.now;
        let (mut is_busy, overflowed) = self.take_notifications();
        if overflowed || self.rescan_at().is_some_and(|at| at <= now) {
            self.begin_rescan(overflowed || self.watcher.has_blind_spots);
        }
        let generation = self
            .context
            .pods
            .as_ref()
            .map_or(0, |pods| pods.generation());
        let pods_changed = std::mem::replace(&mut self.pods_generation, generation) != generation;

        let Self {
            selection,
            sources,
            watcher,
            context,
            ..
        } = self;
        self.pod_folders.scan(selection, sources, watcher, context);
        for source in sources.values_mut() {
            if pods_changed {
                source.reconsider(selection, context);
            }
            if source.is_polled {
                (source.touched, is_busy) = (true, true);
                if source.is_quiet_for(POLLING_LINGERS, now) {
                    watcher.watch(source.key.path(), Target::Source(source.key.clone()));
                    source.is_polled = false;
                }
            }
            if source.touched {
                source.refresh(now);
            }
            match (source.needs_listing, &source.container) {
                (true, Some(_)) => list_log_folder(source, watcher, context),
                (true, None) => self.globs.stale = true,
                (false, _) => {}
            }
        }
        self.globs.scan(selection, sources, watcher, context)?;
        for source in sources.values_mut() {
            source.drop_finished_files(context)?;
        }
        limits::close_quiet_files(sources, context);
        Ok(is_busy)
    }

    /// Returns whether any came, and whether some were dropped.
    fn take_notifications(&mut self) -> (bool, bool) {
        let mut overflowed = false;
        let notified = self.watcher.drain(&mut self.buffer, |change| match change {
            Change::Unknown => overflowed = true,
            Change::Written(key) => self
                .sources
                .get_mut(key)
                .into_iter()
                .for_each(|s| s.touched = true),
            Change::Muted(key) => {
                if let Some(source) = self.sources.get_mut(key) {
                    source.refresh(self.context.now);
                    (source.is_polled, source.needs_listing) = (true, true);
                }
            }
            Change::Rearranged(Target::Source(key)) => {
                self.sources
                    .get_mut(key)
                    .into_iter()
                    .for_each(|s| s.needs_listing = true);
            }
            Change::Begun(key) => {
                if let Some(source) = self.sources.get_mut(key) {
                    (source.needs_listing, source.has_new_file) = (true, true);
                }
            }
            Change::Rearranged(Target::PodRoot) => self.pod_folders.root_changed(),
            Change::Rearranged(Target::Pod(folder)) => self.pod_folders.pod_changed(folder),
            Change::Rearranged(Target::GlobFolder) => self.globs.stale = true,
        });
        (notified, overflowed)
    }

    fn rescan_at(&self) -> Option<Instant> {
        let interval = if self.watcher.has_blind_spots {
            BLIND_RESCAN
        } else {
            RESCAN
        };
        match self.rescanned_at {
            None => Some(self.context.now),
            Some(at) => (!self.context.once).then_some(at + interval),
        }
    }

    /// Unless it is `thorough`, kubelet's folders are listed only if their times have changed.
    fn begin_rescan(&mut self, thorough: bool) {
        self.rescanned_at = Some(self.context.now);
        self.watcher.has_blind_spots = false;
        self.watcher
            .retain_sources(|key| self.sources.contains_key(key));
        self.pod_folders.forget_changed(thorough);
        self.globs.stale = true;
        for source in self.sources.values_mut() {
            let stamp = source.folder_stamp.filter(|_| !thorough);
            match stamp.is_some_and(|stamp| stamp.still_fits(source.key.path())) {
                true => source.refresh_all(self.context.now),
                false => source.needs_listing = true,
            }
        }
    }

    /// While nothing is read, a copytruncate must still be met before the next one hides it.
    fn catch_truncations(&mut self) -> Result<()> {
        let mut plain = self
            .sources
            .values_mut()
            .filter(|s| s.container.is_none() && s.input().is_some());
        plain.try_for_each(|source| {
            source
                .check_for_truncation(false, &mut self.context)
                .map(drop)
        })
    }

    /// Gives due sources their turns, until the batch is full or none is due.
    fn read(&mut self) -> Result<()> {
        let now = self.context.now;
        let mut turns = 0;
        while self.context.builder.raw_bytes() < BATCH_BYTES && turns < 4096 {
            if self.round.is_empty() {
                let due = self
                    .sources
                    .values()
                    .filter(|s| s.due.is_some_and(|at| at <= now));
                self.round.extend(due.map(|source| source.key.clone()));
            }
            let Some(key) = self.round.pop_front() else {
                break;
            };
            if let Some(source) = self.sources.get_mut(&key) {
                source.take_turn(&mut self.buffer, &mut self.context)?;
                source.save(&mut self.context)?;
            }
            turns += 1;
        }
        Ok(())
    }

    /// Ends the batch, with every position that goes with its events.
    fn finish_batch(&mut self) -> Result<Option<Submission>> {
        for source in self.sources.values_mut() {
            source.save(&mut self.context)?;
        }
        self.sources.retain(|_, source| !source.is_over());
        if self.context.builder.is_empty() {
            return Ok(None);
        }
        self.context.books.batch_submitted();
        let fresh_counts = vec![0; self.context.events_by_input.len()];
        Ok(Some(Submission {
            batch: self.context.builder.finish()?,
            events_by_input: std::mem::replace(&mut self.context.events_by_input, fresh_counts),
        }))
    }

    fn submit(&mut self, intake: &Intake) -> Result<()> {
        if let Some(submission) = self.finish_batch()? {
            intake.submit(submission);
            self.flush_at = self.context.now + self.flush_interval;
        }
        Ok(())
    }

    fn publish_lag(&self) {
        let mut lag = vec![0; self.context.events_by_input.len()];
        for source in self.sources.values() {
            source
                .input()
                .into_iter()
                .for_each(|input| lag[input] += source.lag_bytes());
        }
        for (input, bytes) in self.context.board.inputs.iter().zip(lag) {
            input.lag_bytes.set(bytes as i64);
        }
    }

    /// When a source next needs a turn or a listing.
    fn next_work_at(&self) -> Option<Instant> {
        let pending = |source: &Source| source.touched || source.needs_listing;
        match self.globs.stale || self.sources.values().any(pending) {
            true => Some(self.context.now + RELIST_PAUSE),
            false => self.sources.values().filter_map(|source| source.due).min(),
        }
    }

    fn wait(&self, has_room: bool, is_busy: bool, control: &InputControl) {
        let tick = self.context.now + self.flush_interval.min(LONGEST_TICK);
        if !has_room {
            return control.wait(self.context.now + LONGEST_TICK, None);
        }
        let flush_at = (!self.context.builder.is_empty()).then_some(self.flush_at);
        let times = [
            self.next_work_at(),
            self.rescan_at(),
            flush_at,
            is_busy.then_some(tick),
        ];
        let until = times.into_iter().flatten().min().unwrap_or(tick);
        control.wait(until, self.watcher.descriptor().filter(|_| !is_busy));
    }

    fn read_deleted_files(&mut self, intake: &Intake, control: &InputControl) -> Result<()> {
        let deadline = Instant::now() + LAST_READS;
        self.discover()?;
        (self.context.once, self.context.is_leaving) = (true, true);
        self.round.clear();
        for source in self.sources.values_mut() {
            source.due = Some(self.context.now);
        }
        loop {
            for source in self.sources.values_mut() {
                source.due = source
                    .due
                    .filter(|_| source.files.iter().any(LogFile::is_deleted_unread));
            }
            let is_done = self.sources.values().all(|source| source.due.is_none());
            if is_done || Instant::now() >= deadline || control.is_abandoned() {
                return Ok(());
            }
            match intake.has_room() {
                true => self.read().and_then(|()| self.submit(intake))?,
                false => control.wait(Instant::now() + LONGEST_TICK, None),
            }
        }
    }
}

impl Input for Tailer {
    fn run(
        mut self,
        intake: Intake,
        control: &InputControl,
    ) -> std::result::Result<InputSummary, Error> {
        let mut read_everything = false;
        while !control.is_stopping() && !read_everything {
            self.context.now = Instant::now();
            self.context.books.exchange(&intake);
            let is_busy = self.discover()?;
            limits::release_deleted_files(
                &mut self.sources,
                intake.is_blocked(),
                &mut self.context,
            )?;
            let has_room = intake.has_room();
            if has_room {
                self.read()?;
                if self.context.builder.raw_bytes() >= BATCH_BYTES
                    || self.flush_at <= self.context.now
                {
                    self.submit(&intake)?;
                }
            } else {
                self.catch_truncations()?;
            }
            self.publish_lag();
            read_everything = self.context.once && self.next_work_at().is_none();
            if !read_everything {
                self.wait(has_room, is_busy, control);
            }
        }
        if !self.context.once {
            self.read_deleted_files(&intake, control)?;
        }
        self.context.books.exchange(&intake);
        for source in self.sources.values_mut() {
            source.drop_deleted_files(&mut self.context)?;
        }
        if intake.is_blocked() {
            self.context.books.give_up_uncommitted();
        }
        self.context.books.exchange(&intake);
        self.submit(&intake)?;
        Ok(InputSummary {
            interrupted: !read_everything,
            problem: self.context.problem.take(),
        })
    }
}
