//! Opens the store, reads from it, and clears up after failures.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::count::{COUNT_FILES, Count};
use super::format::{Appender, HEADER_LEN};
use super::segment::{Page, Segment};
use super::state::{STATE_FILE_BYTES, State, Survey};
use super::{Letter, reason};
use crate::disk::{Folder, allocated};
use crate::twin::{STATE, Twin};
use crate::{Disk, Error, Loss, Losses, MinFree, Result};

const RESERVE: &str = "reserve";
/// Leaves a state file room for the losses and a note.
const STATE_BODY_BYTES: u64 = 2048;

#[derive(Clone, Debug)]
pub struct Limits {
    pub max_bytes: u64,
    /// Whether a full store discards its oldest letters, rather than refuse new ones.
    pub drops_oldest: bool,
    /// Their letters together fill at most half of the store, and displace none.
    pub optional_outputs: Vec<String>,
    /// The store is also full once the disk's free space is down to this.
    pub min_free: MinFree,
}

impl Limits {
    pub(super) fn segment_bytes(&self) -> u64 {
        allocated((self.max_bytes / 256).clamp(8 << 10, 4 << 20))
    }

    fn reserve_bytes(&self) -> u64 {
        allocated((self.max_bytes / 16).min(128 << 10))
    }

    /// What segments may take however little is free, so that some rejections stop no output.
    pub(super) fn working_allowance(&self) -> u64 {
        (self.max_bytes / 8).clamp(4 * self.segment_bytes(), 32 << 20)
    }

    /// What is left for segments, with room kept to rewrite one.
    pub(super) fn budget_bytes(&self) -> u64 {
        let overhead = 2 * STATE_FILE_BYTES + self.reserve_bytes() + self.segment_bytes();
        self.max_bytes.saturating_sub(overhead)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// How many letters each output has. Those with none are left out.
    pub letters: BTreeMap<String, u64>,
    pub disk_bytes: u64,
    /// What the store holds plus what the disk would still let it take, at most `max_bytes`.
    pub capacity_bytes: u64,
    pub losses: Losses,
    /// Segments of a format version that this build cannot read.
    pub unknown_segments: usize,
    /// The error of each segment that the device cannot read. Its letters are in no figure.
    pub read_errors: Vec<String>,
}

/// What has been decided, and has to reach the disk before anything else changes.
pub(super) enum Chore {
    /// Takes a failed append back off a segment.
    Cut {
        index: usize,
    },
    SaveState,
    Remove(String),
}

pub struct Store {
    pub(super) folder: Folder,
    pub(super) limits: Limits,
    pub(super) state: State,
    pub(super) twin: Twin,
    /// The folder that holds the store's folder, and the count.
    pub(super) parent: Folder,
    pub(super) count: Count,
    pub(super) count_twin: Twin,
    /// By ascending number.
    pub(super) segments: Vec<Segment>,
    /// Segments that could not be read when the store was opened, or since. They are left alone.
    pub(super) unreadable: Vec<(Segment, Error)>,
    /// The size that dropping the oldest letters may keep the segments at, however little is free.
    pub(super) size_to_hold: u64,
    /// The letters of deleted or shortened files that have been counted and not reported.
    pub(super) missing: Loss,
    /// Segments of a lower number take no more letters.
    pub(super) open_from: u64,
    /// Done from the last to the first.
    pub(super) chores: Vec<Chore>,
    unknown: Vec<u64>,
    reserve_len: u64,
}

impl Folder {
    /// Makes reads of a file show what is durable. It may never have been synced, or its sync may
    /// have failed.
    fn settle(&self, name: &str) -> Result<()> {
        self.open(name)?.sync()?;
        self.evict(name);
        Ok(())
    }
}

impl Store {
    /// Reads the whole store, and shows each letter to `visit`, oldest first.
    ///
    /// `parent` is the folder above, where a count outlasts the deletion of the store's files.
    pub fn open(
        disk: Arc<dyn Disk>,
        parent: Arc<dyn Disk>,
        limits: Limits,
        mut visit: impl FnMut(Letter<'_>),
    ) -> Result<Self> {
        let folder = Folder::new(disk);
        // What a killed process left in the cache is about to be relied on.
        folder.sync_parents()?;
        folder.sync_folder()?;
        for file in folder.list()? {
            if STATE.contains(&file.name.as_str()) {
                folder.settle(&file.name)?;
            }
        }
        let survey = Survey::take(&folder)?;
        let reserve = survey.files.iter().find(|file| file.name == RESERVE);
        let parent = Folder::new(parent);
        for file in parent.list()? {
            if COUNT_FILES.contains(&file.name.as_str()) {
                parent.settle(&file.name)?;
            }
        }
        let (mut count, count_twin) = Count::read(&parent)?;
        if survey.count_is_stale {
            count = Count::default();
        }
        let after_last = survey.segments.last().map_or(1, |s| s.name.number + 1);
        let mut store = Self {
            folder,
            parent,
            count,
            count_twin,
            limits,
            state: survey.state,
            twin: survey.twin,
            segments: Vec::new(),
            unreadable: Vec::new(),
            size_to_hold: 0,
            missing: Loss::default(),
            open_from: 0,
            chores: survey.leftovers.into_iter().map(Chore::Remove).collect(),
            unknown: survey.unknown,
            reserve_len: reserve.map_or(0, |file| file.len),
        };
        for mut segment in survey.segments {
            match store.recover(&mut segment) {
                Ok(page) => {
                    page.letters().for_each(&mut visit);
                    store.segments.push(segment);
                }
                Err(error) if error.is_device_error() => store.unreadable.push((segment, error)),
                Err(error) => return Err(error),
            }
        }
        store.count.restore(&mut store.state.losses);
        store.state.next_number = store.state.next_number.max(after_last);
        if !store.chores.is_empty() || !store.state.is_counted {
            store.chores.push(Chore::SaveState);
        }
        store.count_missing();
        store.raise_count();
        // A full disk must not keep letters from being read. The next change tries again.
        let _ = store.twin.make_room(STATE_BODY_BYTES);
        let _ = store.rewrite_where(|s| !s.is_sealed || s.held.is_empty() || s.purged.events > 0);
        let _ = store.save_count();
        store.restore_reserve();
        Ok(store)
    }

    pub(super) fn recover(&self, segment: &mut Segment) -> Result<Page> {
        let page = segment.read_or_lose(&self.folder)?;
        if segment.is_sealed || page.size_bytes() == 0 {
            return Ok(page);
        }
        self.folder.settle(&segment.name.to_string())?;
        segment.read_or_lose(&self.folder)
    }

    pub fn usage(&self) -> Usage {
        let used_bytes = self.used_bytes();
        let disk_bytes = used_bytes + self.twin.disk_bytes() + allocated(self.reserve_len);
        let allowance_left = self.limits.working_allowance().saturating_sub(used_bytes);
        let space = self.folder.space();
        let room = space.map_or(0, |space| self.limits.min_free.room(space, allowance_left));
        let read_errors = self.unreadable.iter().map(|(_, error)| error.to_string());
        let mut usage = Usage {
            disk_bytes,
            capacity_bytes: disk_bytes.saturating_add(room).min(self.limits.max_bytes),
            read_errors: read_errors.collect(),
            losses: self.state.losses.clone(),
            unknown_segments: self.unknown.len(),
            ..Usage::default()
        };
        let (mut purged, mut damaged) = (Loss::default(), Loss::default());
        let mut letters = BTreeMap::<&str, u64>::new();
        for segment in &self.segments {
            purged.add(segment.purged);
            damaged.add(segment.damaged);
            for held in &segment.held {
                *letters.entry(&held.output).or_default() += held.amount.events;
            }
        }
        usage.letters = letters.into_iter().map(|(k, v)| (k.into(), v)).collect();
        for (reason, loss) in [(reason::PURGED, purged), (reason::DAMAGED, damaged)] {
            usage.losses.entry(reason.into()).or_default().add(loss);
        }
        usage
    }

    pub(super) fn used_bytes(&self) -> u64 {
        let unreadable = self.unreadable.iter().map(|(segment, _)| segment);
        let segments = self.segments.iter().chain(unreadable);
        let sizes = segments.map(|segment| allocated(segment.len));
        sizes.chain(self.unknown.iter().copied()).sum()
    }

    /// Returns a number below which are the segments of all present letters, and of no later one.
    pub fn draw_line(&mut self) -> u64 {
        self.open_from = self.state.next_number;
        self.open_from
    }

    fn first_index(&self, numbers: Range<u64>) -> Option<usize> {
        let index = (self.segments).partition_point(|s| s.name.number < numbers.start);
        (self.segments.get(index)?.name.number < numbers.end).then_some(index)
    }

    /// The first of these numbers that a segment has.
    pub fn first_segment(&self, numbers: Range<u64>) -> Option<u64> {
        Some(self.segments[self.first_index(numbers)?].name.number)
    }

    /// Reads the first segment that has one of these numbers.
    pub fn read(&mut self, numbers: Range<u64>) -> Result<Option<Page>> {
        let index = self.first_index(numbers);
        index.map(|index| self.read_at(index)).transpose()
    }

    pub(super) fn read_at(&mut self, index: usize) -> Result<Page> {
        self.segments[index].read_or_lose(&self.folder)
    }

    /// What [`Self::set_note`] last stored.
    pub fn note(&self) -> &[u8] {
        &self.state.note
    }

    /// Durably stores a few bytes of the caller's. Up to 3 KiB need no room on the disk.
    pub fn set_note(&mut self, note: &[u8]) -> Result<()> {
        self.change_state(|state| state.note = note.to_vec())
    }

    pub(super) fn change_state(&mut self, change: impl FnOnce(&mut State)) -> Result<()> {
        self.finish_chores()?;
        let before = self.state.clone();
        change(&mut self.state);
        self.chores.push(Chore::SaveState);
        self.finish_chores().inspect_err(|_| self.state = before)
    }

    pub(super) fn finish_chores(&mut self) -> Result<()> {
        while !self.chores.is_empty() {
            self.with_reserve(Self::do_last_chore)?;
            self.chores.pop();
        }
        Ok(())
    }

    fn do_last_chore(&mut self) -> Result<()> {
        match self.chores.last() {
            None => Ok(()),
            Some(Chore::SaveState) => self.twin.save_both(&self.state.encode()),
            Some(Chore::Remove(name)) => {
                self.folder.remove(name)?;
                self.folder.sync_folder()
            }
            Some(Chore::Cut { index }) => {
                let segment = &self.segments[*index];
                let end = segment.len - HEADER_LEN as u64;
                let mut seal = Appender::new(segment.name.salt, end, segment.written);
                seal.push_seal();
                let mut file = self.folder.open(&segment.name.to_string())?;
                file.set_len(end)?;
                // Without its seal the segment is still whole.
                let _ = file.write(end, &seal.bytes);
                file.sync()
            }
        }
    }

    /// Gives the reserve up if that is what `work` needs.
    pub(super) fn with_reserve(&mut self, work: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        match work(self) {
            Err(error) if error.is_disk_full() && self.release_reserve() => work(self),
            result => result,
        }
    }

    /// Returns whether that freed anything.
    pub(super) fn release_reserve(&mut self) -> bool {
        let released = self.reserve_len > 0 && self.folder.remove(RESERVE).is_ok();
        if released {
            self.reserve_len = 0;
        }
        released
    }

    pub(super) fn restore_reserve(&mut self) {
        let len = self.limits.reserve_bytes();
        let has_room = || (self.folder.space()).is_ok_and(|s| s.available_bytes >= 4 * len);
        if self.reserve_len == len || !has_room() {
            return;
        }
        // Zeros would take no room on a file system that compresses.
        let mut filler = vec![0; len as usize];
        fastrand::Rng::with_seed(len).fill(&mut filler);
        self.reserve_len = len;
        let written = self.folder.open(RESERVE).and_then(|mut file| {
            file.set_len(0)?;
            file.write(0, &filler)?;
            // After a power cut, others may fill the disk before the store is opened again.
            file.sync()?;
            self.folder.sync_folder()
        });
        if written.is_err() {
            self.release_reserve();
        }
    }
}
