//! Opens the store, reads from it, and clears up after failures.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::format::{Appender, HEADER_LEN};
use super::segment::{Page, Segment};
use super::state::{STATE_FILE_BYTES, State, Survey};
use super::{Letter, reason};
use crate::disk::{Folder, allocated};
use crate::twin::{STATE, Twin};
use crate::{Disk, Loss, Losses, Result};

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
}

impl Limits {
    pub(super) fn segment_bytes(&self) -> u64 {
        allocated((self.max_bytes / 256).clamp(8 << 10, 4 << 20))
    }

    fn reserve_bytes(&self) -> u64 {
        allocated((self.max_bytes / 16).min(128 << 10))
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
    pub losses: Losses,
    /// Segments of a format version that this build cannot read.
    pub unknown_segments: usize,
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
    twin: Twin,
    /// By ascending number.
    pub(super) segments: Vec<Segment>,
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
    pub fn open(
        disk: Arc<dyn Disk>,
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
        let mut store = Self {
            folder,
            limits,
            state: survey.state,
            twin: survey.twin,
            segments: survey.segments,
            open_from: 0,
            chores: survey.leftovers.into_iter().map(Chore::Remove).collect(),
            unknown: survey.unknown,
            reserve_len: reserve.map_or(0, |file| file.len),
        };
        for index in 0..store.segments.len() {
            store.recover(index)?.letters().for_each(&mut visit);
        }
        let after_last = store.segments.last().map_or(1, |s| s.name.number + 1);
        store.state.next_number = store.state.next_number.max(after_last);
        if !store.chores.is_empty() {
            store.chores.push(Chore::SaveState);
        }
        // A full disk must not keep letters from being read. The next change tries again.
        let _ = store.twin.make_room(STATE_BODY_BYTES);
        let _ = store.rewrite_where(|s| !s.is_sealed || s.held.is_empty() || s.purged.events > 0);
        store.restore_reserve();
        Ok(store)
    }

    fn recover(&mut self, index: usize) -> Result<Page> {
        let page = self.read_at(index)?;
        if self.segments[index].is_sealed {
            return Ok(page);
        }
        self.folder.settle(&self.segments[index].name.to_string())?;
        self.read_at(index)
    }

    pub fn usage(&self) -> Usage {
        let mut usage = Usage {
            disk_bytes: self.used_bytes() + self.twin.disk_bytes() + allocated(self.reserve_len),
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
        let segments = self.segments.iter().map(|segment| allocated(segment.len));
        segments.chain(self.unknown.iter().copied()).sum()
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
        let segment = &mut self.segments[index];
        match segment.read(&self.folder) {
            Err(error) if error.is_not_found() => Ok(segment.scan(Vec::new())),
            result => result,
        }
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
