//! Rejected events: keeping them, and purging and replaying them on request.

mod feed;
mod filter;
mod keeper;
pub mod last_run;
pub mod replay;
pub mod service;
pub mod set;
pub mod socket;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use spoolship_crds::{DeadLettersSpec, ShipperPipeline, SpoolSpec, WhenDeadLettersFull};
use spoolship_spool::letters::{Letter, Limits, Store, Usage};
use spoolship_spool::{Disk, LocalDisk};

use crate::error::Error;
use crate::event::EventId;
use crate::logging::counted;
use crate::monitoring::lock;
use crate::pipeline::min_free;

pub use filter::Filter;
pub use keeper::Keeper;

pub fn folder(data_dir: &Path) -> PathBuf {
    data_dir.join("dead-letters")
}

pub fn count_in_words(count: u64) -> String {
    counted(count, "dead letter", "dead letters")
}

/// The store, as the threads of one process share it.
pub struct DeadLetters {
    pub limits: Limits,
    /// Or why it is not open.
    store: Mutex<Result<Store, String>>,
    /// Apart from the store, so that a scrape never waits for the disk.
    usage: Mutex<Option<Usage>>,
    /// For each output, the sorted ids that have a letter although its cursor had not passed them.
    recurring: Mutex<HashMap<String, Vec<EventId>>>,
    is_replaying: AtomicBool,
    is_stopping: AtomicBool,
}

impl DeadLetters {
    /// Without a manifest, the limits are the defaults.
    pub fn new(manifest: Option<&ShipperPipeline>) -> Self {
        let default = DeadLettersSpec::default();
        let spec = manifest.map_or(&default, |manifest| &manifest.spec.dead_letters);
        let default_spool = SpoolSpec::default();
        let spool = manifest.map_or(&default_spool, |manifest| &manifest.spec.spool);
        let outputs = manifest.iter().flat_map(|manifest| &manifest.spec.outputs);
        let optional = outputs.filter(|output| !output.is_required());
        Self {
            limits: Limits {
                max_bytes: spec.max_size_bytes(),
                drops_oldest: spec.when_full == Some(WhenDeadLettersFull::DropOldest),
                optional_outputs: optional.map(|output| output.name.clone()).collect(),
                min_free: min_free(spool),
            },
            store: Mutex::new(Err("the dead letters are still being opened".into())),
            usage: Mutex::default(),
            recurring: Mutex::default(),
            is_replaying: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
        }
    }

    /// `cursors` has the sequence number at which each output goes on.
    pub fn open(&self, disk: Arc<LocalDisk>, cursors: &HashMap<String, u64>) -> Result<(), Error> {
        let mut slot = lock(&self.store);
        let mut recurring = keeper::Recurring::new(cursors);
        let data_dir = disk.path().parent().filter(|path| *path != Path::new(""));
        let parent = Arc::new(LocalDisk::existing(data_dir.unwrap_or(Path::new(".")))?);
        let limits = self.limits.clone();
        let mut store = Store::open(disk, parent, limits, |letter| recurring.note(&letter))?;
        if !store.note().is_empty() {
            // New letters must not join those of an interrupted replay.
            store.draw_line();
        }
        *lock(&self.recurring) = recurring.finish();
        *lock(&self.usage) = Some(store.usage());
        *slot = Ok(store);
        Ok(())
    }

    /// Counts the letters of deleted files, and logs those and the files that cannot be read.
    fn check_files(&self) -> Result<(), Error> {
        let checked = self.with(Store::check_files);
        if let Ok(Some(loss)) = self.with(|store| Ok(store.take_missing())) {
            let letters = count_in_words(loss.events);
            tracing::warn!("lost {letters}, whose files were deleted or cut short");
        }
        checked?;
        match self.usage().unwrap_or_default().read_errors.first() {
            Some(error) => Err(Error::Incomplete(format!(
                "{error}; its letters wait until it can be read, or are counted as lost if it is deleted"
            ))),
            None => Ok(()),
        }
    }

    /// `None` until the store has been read.
    pub fn usage(&self) -> Option<Usage> {
        lock(&self.usage).clone()
    }

    fn with<T>(
        &self,
        work: impl FnOnce(&mut Store) -> spoolship_spool::Result<T>,
    ) -> Result<T, Error> {
        let mut slot = lock(&self.store);
        let store = slot
            .as_mut()
            .map_err(|why| Error::Incomplete(why.clone()))?;
        let result = work(store);
        *lock(&self.usage) = Some(store.usage());
        Ok(result?)
    }

    /// Shows each letter in the segments below `line`. The store is free between segments.
    fn visit(&self, line: u64, mut visit: impl FnMut(Letter<'_>)) -> Result<(), Error> {
        let mut from = 0;
        while let Some(page) = self.with(|store| store.read(from..line))? {
            page.letters().for_each(&mut visit);
            from = page.number + 1;
        }
        Ok(())
    }

    /// Discards the present letters that match, and returns how many.
    pub fn purge(&self, filter: &Filter, manifest: Option<&ShipperPipeline>) -> Result<u64, Error> {
        filter.check_output(manifest, self.usage().unwrap_or_default().letters.keys())?;
        let line = self.with(|store| Ok(store.draw_line()))?;
        let (mut from, mut purged) = (0, 0);
        while let Some(number) = self.with(|store| Ok(store.first_segment(from..line)))? {
            purged += self.with(|store| store.purge(number, |letter| filter.matches(letter)))?;
            from = number + 1;
        }
        self.compact();
        Ok(purged)
    }

    /// Takes the bytes of removed letters off the disk, unless it is too full for that.
    fn compact(&self) {
        while !self.is_stopping.load(SeqCst) {
            if !matches!(self.with(Store::compact_one), Ok(true)) {
                break;
            }
        }
    }

    pub fn is_replaying(&self) -> bool {
        self.is_replaying.load(SeqCst)
    }

    /// Suspends a replay, for the next start to resume.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
    }
}
