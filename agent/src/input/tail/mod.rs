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
mod handover;
mod inquiry;
mod lag;
mod limits;
mod log_file;
mod looking;
mod losses;
#[cfg(test)]
mod model;
mod open_text;
mod position;
mod rate_limit;
mod run;
mod siblings;
mod source;
mod stopping;
mod text;
mod unsaved;
mod watcher;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use spoolship_spool::{BatchBuilder, Result};

use crate::clock::now_ns;
use crate::committer::Submission;
use crate::error::Error;
use crate::logging::Throttle;
use crate::monitoring::Board;
use crate::pipeline::{Mode, Settings};
use crate::pods::PodStore;

use context::{Context, InputRules};
use discovery::{GlobScanner, PodFolders, Selection, Sources};
use guard::Guard;
use handover::FinishedFiles;
pub use handover::Standby;
pub use inquiry::{Inquiry, Sample};
use open_text::OpenTextLimit;
use position::{BIRTH_KEY, SourceKey};
pub use position::{FileProgress, describe_position};
use source::Source;
pub use unsaved::UNSAVED_FILES;
use unsaved::UnsavedList;
use watcher::Watcher;

/// One turn of one source.
const READ_BYTES: usize = 128 << 10;
const BATCH_BYTES: usize = 1 << 20;

pub struct Tailer {
    selection: Selection,
    sources: Sources,
    pod_folders: PodFolders,
    globs: GlobScanner,
    watcher: Watcher,
    context: Context,
    unsaved: UnsavedList,
    buffer: Vec<u8>,
    open_text: OpenTextLimit,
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
        positions: impl Iterator<Item = (&'a [u8], &'a Arc<[u8]>)>,
        board: Arc<Board>,
    ) -> std::result::Result<Self, Error> {
        let (spec, now) = (&settings.manifest.spec, Instant::now());
        let selection = Selection::new(&spec.inputs)?;
        let mut finished = FinishedFiles::new(settings.data_dir.clone());
        let positions = positions.inspect(|(key, _)| finished.restore(key, now));
        let (mut sources, birth_ns) = restore(positions, now);
        let mut unsaved = UnsavedList::load(&settings.data_dir, now);
        unsaved.update_sizes(&mut sources);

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
            errors: Default::default(),
            read_warnings: Throttle::default(),
            skip_warnings: Throttle::default(),
            books: Default::default(),
            finished,
            keeps_files: false,
        };
        if birth_ns.is_none() {
            context
                .builder
                .set_position(BIRTH_KEY, context.spool_birth_ns.to_string().into())?;
        }
        for source in sources.values_mut() {
            match &source.key {
                SourceKey::Container(_) => source.reconsider(&selection, &mut context),
                SourceKey::Path(path) => {
                    source.assign(selection.glob_input(path).map(Into::into), &mut context)
                }
            }
        }
        let mut tailer = Self {
            open_text: OpenTextLimit::new(spec.spool.max_size_bytes(), &context.inputs),
            selection,
            sources,
            pod_folders: PodFolders::default(),
            globs: GlobScanner::default(),
            watcher: Watcher::new(!context.once),
            context,
            unsaved,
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

    /// Gives due sources their turns, until the batch is full or none is due.
    fn read(&mut self) -> Result<()> {
        let now = self.context.now;
        self.sources.resume();
        let mut turns = 0;
        while self.context.builder.raw_bytes() < BATCH_BYTES && turns < 4096 {
            if self.round.is_empty() {
                let due = self
                    .sources
                    .active()
                    .filter(|s| s.due.is_some_and(|at| at <= now));
                self.round.extend(due.map(|source| source.key.clone()));
            }
            let Some(key) = self.round.pop_front() else {
                break;
            };
            if let Some(source) = self.sources.get_mut(&key) {
                let open_bytes = source.open_bytes();
                source.take_turn(&mut self.buffer, &mut self.context)?;
                source.save(&mut self.context)?;
                self.open_text.record(open_bytes, source.open_bytes());
            }
            self.open_text
                .enforce(self.sources.values_mut(), &mut self.context)?;
            turns += 1;
        }
        Ok(())
    }

    /// Ends the batch, with every position that goes with its events.
    fn finish_batch(&mut self) -> Result<Option<Submission>> {
        for source in self.sources.active_mut() {
            source.save(&mut self.context)?;
        }
        self.sources.prune();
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
}

/// The sources that earlier runs knew, and when the first of those runs began.
fn restore<'a>(
    positions: impl Iterator<Item = (&'a [u8], &'a Arc<[u8]>)>,
    now: Instant,
) -> (Sources, Option<i64>) {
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
    (sources, birth_ns)
}
