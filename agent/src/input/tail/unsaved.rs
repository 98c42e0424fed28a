//! Lists the deleted files whose end a full spool has not stored, so that a kill cannot hide them.
//!
//! The list is a file beside the spool, since it is needed when the spool takes nothing. The next
//! run counts as lost what the spool lacks of each file in it, unless that has been handed over.

use std::collections::{HashMap, HashSet};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use spoolship_spool::{Result, Spool};

use super::Tailer;
use super::discovery::Sources;
use super::log_file::LogFile;
use super::losses::source_name;
use super::position::SourceKey;
use crate::clock::steady_ns;
use crate::logging::Throttle;

const NAME: &str = "deleted-files.json";
const DRAFT_NAME: &str = "deleted-files.json.new";
pub const UNSAVED_FILES: [&str; 2] = [NAME, DRAFT_NAME];

const UPDATE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnsavedFile {
    /// Its pod, or its path.
    pub source: String,
    inode: u64,
    birth_ns: i64,
    /// A stored position may be from before the file became its gzip or its copy.
    former_inode: Option<(u64, i64)>,
    pub bytes: u64,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Kind {
    /// The spool knows nothing of the file, and `bytes` is its size.
    Unknown,
    /// The spool has a position, which may be far behind, and `bytes` is the file's size.
    Known,
    /// Its unread part has been counted as lost, and `bytes` is the part that was read.
    GivenUp,
}

impl UnsavedFile {
    fn held(source: &SourceKey, file: &LogFile, is_stored: bool) -> Self {
        Self {
            source: source_name(source),
            inode: file.position.inode,
            birth_ns: file.position.birth_ns,
            former_inode: file.former_inode,
            bytes: file.position.size,
            kind: if is_stored {
                Kind::Known
            } else {
                Kind::Unknown
            },
        }
    }

    /// Describes a file that has been let go of, in a batch that is yet to be committed.
    pub fn dropped(source: &SourceKey, file: &LogFile, is_stored: bool) -> Self {
        let mut unsaved = Self::held(source, file, is_stored);
        if !is_stored && file.unread_bytes() > 0 {
            (unsaved.bytes, unsaved.kind) = (file.position.offset, Kind::GivenUp);
        }
        unsaved
    }

    /// What is lost if the spool stays as it is, as far as the list alone can tell.
    pub fn unknown_bytes(&self) -> u64 {
        if self.kind == Kind::Known {
            0
        } else {
            self.bytes
        }
    }
}

fn inode_of(file: &LogFile) -> (u64, i64) {
    (file.position.inode, file.position.birth_ns)
}

pub struct UnsavedList {
    data_dir: PathBuf,
    on_disk: Vec<UnsavedFile>,
    /// The files of the last run's list that are yet to be counted.
    uncounted: Vec<UnsavedFile>,
    update_at: Instant,
    warnings: Throttle,
}

impl UnsavedList {
    pub fn load(data_dir: &Path, now: Instant) -> Self {
        let bytes = fs::read(data_dir.join(NAME)).unwrap_or_default();
        let on_disk: Vec<_> = serde_json::from_slice(&bytes).unwrap_or_default();
        Self {
            data_dir: data_dir.to_owned(),
            uncounted: on_disk.clone(),
            on_disk,
            update_at: now,
            warnings: Throttle::default(),
        }
    }

    /// Gives the stored positions their files' last sizes, and leaves the count of those to them.
    pub fn update_sizes(&mut self, stored: &mut Sources) {
        let files = stored.values_mut().flat_map(|source| &mut source.files);
        let mut by_inode: HashMap<_, _> = files.map(|file| (inode_of(file), file)).collect();
        self.uncounted.retain(|listed| {
            let found = by_inode.remove(&(listed.inode, listed.birth_ns));
            let Some(file) = found.or_else(|| by_inode.remove(&listed.former_inode?)) else {
                return true;
            };
            if !file.position.abandoned {
                file.position.size = file.position.size.max(listed.bytes);
            }
            false
        });
    }

    /// Shares out the count with a standby's files, so that no loss is counted by both.
    pub fn reconcile_with(&mut self, held: &mut Sources) {
        let given_up = self.uncounted.iter().filter(|it| it.kind == Kind::GivenUp);
        let given_up: HashSet<_> = given_up.map(|it| (it.inode, it.birth_ns)).collect();
        for source in held.values_mut() {
            source.files.retain(|file| {
                let is_closed = file.is_gone() && file.handle.is_none();
                !(is_closed && given_up.contains(&inode_of(file)))
            });
        }
        let files = held.values().flat_map(|source| &source.files);
        let inodes: HashSet<_> = files.map(inode_of).collect();
        self.uncounted
            .retain(|it| !inodes.contains(&(it.inode, it.birth_ns)));
    }

    /// When the list should next be compared with the files, if it names any.
    pub fn due_at(&self) -> Option<Instant> {
        (!self.on_disk.is_empty()).then_some(self.update_at)
    }

    fn store(&mut self, files: Vec<UnsavedFile>) {
        if files == self.on_disk {
            return;
        }
        match self.write(&files) {
            Ok(()) => self.on_disk = files,
            Err(error) => {
                self.warnings.warn(format_args!(
                    "cannot write {NAME}, so the loss of deleted files may be miscounted: {error}"
                ));
            }
        }
    }

    fn write(&self, files: &[UnsavedFile]) -> io::Result<()> {
        let (path, draft) = (self.data_dir.join(NAME), self.data_dir.join(DRAFT_NAME));
        if files.is_empty() {
            return fs::remove_file(path).or_else(|error| match error.kind() {
                io::ErrorKind::NotFound => Ok(()),
                _ => Err(error),
            });
        }
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        let mut file = options.open(&draft)?;
        file.write_all(&serde_json::to_vec(files)?)?;
        file.sync_data()?;
        fs::rename(draft, path)?;
        fs::File::open(&self.data_dir)?.sync_all()
    }
}

impl Tailer {
    /// Counts the files that ended with the last run, and takes them off the list.
    ///
    /// One step follows the other at once, so that a run which soon crashes does not count twice.
    pub fn count_unsaved_files(&mut self, spool: &mut Spool) -> Result<()> {
        if self.unsaved.on_disk.is_empty() {
            return Ok(());
        }
        // This finds the deleted files that have to stay on the list.
        self.discover()?;
        let books = &mut self.context.books;
        for file in self
            .unsaved
            .uncounted
            .drain(..)
            .filter(|file| file.unknown_bytes() > 0)
        {
            books.count_unsaved(file, &self.context.board);
        }
        for (reason, loss) in books.take_unbatched(0) {
            spool.record_loss(reason, loss);
        }
        match spool.upkeep(steady_ns()) {
            Ok(()) => self.store_unsaved_list(),
            Err(error) => tracing::warn!("cannot store the count of lost files yet: {error}"),
        }
        Ok(())
    }

    /// Keeps the list true while the spool is blocked, and until it is empty again.
    pub(super) fn update_unsaved_list(&mut self, is_blocked: bool) {
        let now = self.context.now;
        if self.unsaved.update_at <= now && (is_blocked || self.unsaved.due_at().is_some()) {
            self.store_unsaved_list();
            self.unsaved.update_at = now + UPDATE_INTERVAL;
        }
    }

    pub(super) fn store_unsaved_list(&mut self) {
        let books = &self.context.books;
        let mut files: Vec<_> = books.uncommitted_files().cloned().collect();
        for source in self.sources.active().filter(|s| s.input().is_some()) {
            for file in source.files.iter().filter(|file| file.is_gone()) {
                let is_stored = books.is_stored(file.saved_in);
                let is_saved = is_stored && file.unread_bytes() == 0 && books.is_all_committed();
                if !is_saved && file.position.size > 0 {
                    files.push(UnsavedFile::held(&source.key, file, is_stored));
                }
            }
        }
        self.unsaved.store(files);
    }
}
