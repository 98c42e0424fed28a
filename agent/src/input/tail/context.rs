//! What all sources share while they are read: the batch, the clock, the limits and the warnings.

use std::collections::HashSet;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use spoolship_crds::{Input, InputKind, LineRules, RegexError};
use spoolship_spool::BatchBuilder;

use super::discovery::{ReadErrors, with_fix};
use super::guard::Guard;
use super::handle::{FileId, Handle, OpenCount, Stat};
use super::handover::FinishedFiles;
use super::log_file::LogFile;
use super::losses::LossBooks;
use super::text::TextRules;
use crate::logging::Throttle;
use crate::monitoring::Board;
use crate::pods::PodStore;

/// One input of the manifest.
pub struct InputRules {
    pub spec: Input,
    pub rules: Arc<TextRules>,
    pub max_deleted_bytes: u64,
}

impl InputRules {
    pub fn new(spec: &Input) -> Result<Self, RegexError> {
        let defaults = LineRules::default();
        let (lines, since_ns) = match spec.kind() {
            Some(InputKind::Containers(containers)) => (&containers.lines, containers.since_ns()),
            Some(InputKind::Files(files)) => (&files.lines, None),
            _ => (&defaults, None),
        };
        Ok(Self {
            spec: spec.clone(),
            rules: Arc::new(TextRules::new(lines, since_ns)?),
            max_deleted_bytes: lines.max_deleted_bytes(),
        })
    }
}

/// A file that has been opened to see which one it is.
pub struct Probe {
    pub path: PathBuf,
    pub real_path: PathBuf,
    pub stat: Stat,
    pub head: Vec<u8>,
    pub handle: Handle,
}

impl Probe {
    pub fn looks_gzipped(&self) -> bool {
        self.head.starts_with(b"\x1f\x8b\x08")
    }
}

pub struct Context {
    pub builder: BatchBuilder,
    /// Of the batch being built.
    pub events_by_input: Vec<u64>,
    /// The time of the current step.
    pub now: Instant,
    /// Whether files are taken as they stand, without waiting for more.
    pub once: bool,
    /// Whether the agent is stopping, and this read takes only what no later run could.
    pub is_leaving: bool,
    pub inputs: Vec<InputRules>,
    /// Files made before this time are older than the spool.
    pub spool_birth_ns: i64,
    /// Whether this is the spool's first look at the disk, in which every file is older than it.
    pub is_first_scan: bool,
    /// The latest write to any file that earlier runs saw.
    pub last_write_ns: Option<i64>,
    pub host: String,
    pub pods: Option<Arc<PodStore>>,
    pub board: Arc<Board>,
    pub open_count: OpenCount,
    pub max_open: usize,
    pub guard: Guard,
    /// The files of `files` inputs that some source follows.
    pub followed: HashSet<FileId>,
    /// The last thing that could not be read.
    pub problem: Option<String>,
    pub errors: ReadErrors,
    pub read_warnings: Throttle,
    pub skip_warnings: Throttle,
    pub books: LossBooks,
    pub finished: FinishedFiles,
    /// Whether deleted files stay in their sources, because a handover decides what becomes of them.
    pub keeps_files: bool,
}

impl Context {
    /// `Ok(None)` for a file that must not be read.
    pub fn probe(&mut self, path: &Path, seen: Stat, gzipped: bool) -> io::Result<Option<Probe>> {
        let mut handle = Handle::open(path, seen.id, gzipped, &self.open_count)?;
        let real_path = handle.real_path(path)?;
        if let Some(why) = self.guard.forbids(&real_path, seen.id) {
            self.skip(path, why);
            return Ok(None);
        }
        if real_path != path && path.is_symlink() {
            self.errors.record_working_link(path);
        }
        Ok(Some(Probe {
            path: path.to_owned(),
            real_path,
            stat: handle.stat()?,
            head: handle.head()?,
            handle,
        }))
    }

    /// Whether the current scan has found the file.
    pub fn is_followed(&self, file: &LogFile) -> bool {
        file.location
            .as_ref()
            .is_some_and(|at| self.followed.contains(&at.stat.id))
    }

    pub fn skip(&mut self, path: &Path, why: &str) {
        self.skip_warnings
            .warn(format_args!("skipping {path:?}: {why}"));
    }

    /// Logs the error, and makes it the input's own if it lasts.
    pub fn read_failed(&mut self, input: Option<usize>, path: &Path, error: &io::Error) {
        self.cannot_read(path, &with_fix(error));
        if let (Some(input), Some(problem)) = (input, &self.problem) {
            self.errors.record(input, path, problem.clone(), self.now);
        }
    }

    /// Logs why something is not read, which also fails a run with `--once`.
    pub fn cannot_read(&mut self, path: &Path, error: &impl Display) {
        let problem = format!("cannot read {path:?}: {error}");
        self.read_warnings.warn(&problem);
        self.problem = Some(problem);
    }
}
