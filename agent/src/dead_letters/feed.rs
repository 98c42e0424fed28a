//! Feeds an output from the dead letters, and removes those that it acknowledges.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::set::LetterSet;
use super::{DeadLetters, Filter};
use crate::delivery::{Feed, Rejected};
use crate::event::{EventId, EventSet};
use crate::monitoring::lock;
use crate::output::{Failure, Fault, Rejection};

/// How far a feed has come, for the thread that watches it.
pub(super) struct Tally {
    pub delivered: u64,
    pub rejected: u64,
    pub filtered: u64,
    pub last_rejection: Option<Rejection>,
    pub progressed_at: Instant,
    /// Why delivered letters could not be removed. Sending more would only make duplicates.
    pub store_error: Option<String>,
    /// Whether every letter has been read and settled.
    pub is_done: bool,
}

pub(super) struct LetterFeed {
    letters: Arc<DeadLetters>,
    filter: Filter,
    /// The numbers of the segments that are still to be read.
    unread: Range<u64>,
    ready: VecDeque<LetterSet>,
    /// The sets that were handed out and are not wholly settled.
    open_sets: usize,
    /// How much of the oldest of them is.
    settled_before: u32,
    /// The unsettled letters that are to stay: rejected again, or filtered out.
    staying: HashSet<(EventId, String)>,
    pub tally: Arc<Mutex<Tally>>,
}

impl LetterFeed {
    pub fn new(letters: Arc<DeadLetters>, filter: Filter, line: u64) -> Self {
        Self {
            letters,
            filter,
            unread: 0..line,
            ready: VecDeque::new(),
            open_sets: 0,
            settled_before: 0,
            staying: HashSet::new(),
            tally: Arc::new(Mutex::new(Tally {
                delivered: 0,
                rejected: 0,
                filtered: 0,
                last_rejection: None,
                progressed_at: Instant::now(),
                store_error: None,
                is_done: false,
            })),
        }
    }

    fn leave(&mut self, set: &LetterSet, indexes: impl Iterator<Item = u32>) {
        let letters = indexes.filter_map(|index| set.letter(index));
        (self.staying).extend(letters.map(|letter| (letter.id, letter.output.to_owned())));
    }

    fn note_progress(&self, count: impl FnOnce(&mut Tally)) {
        let mut tally = lock(&self.tally);
        count(&mut tally);
        tally.progressed_at = Instant::now();
        tally.is_done = self.is_exhausted() && self.open_sets == 0;
    }
}

impl Feed for LetterFeed {
    type Set = LetterSet;

    fn next(&mut self) -> Result<Option<LetterSet>, Failure> {
        while self.ready.is_empty() && !self.unread.is_empty() {
            let page = self.letters.with(|store| store.read(self.unread.clone()));
            match page.map_err(|error| Failure::new(Fault::Other, error.to_string()))? {
                None => self.unread.start = self.unread.end,
                Some(page) => {
                    self.unread.start = page.number + 1;
                    self.ready = LetterSet::split(page, |l| self.filter.matches(l)).into();
                }
            }
            self.note_progress(|_| {});
        }
        let set = self.ready.pop_front();
        self.open_sets += usize::from(set.is_some());
        Ok(set)
    }

    fn is_exhausted(&self) -> bool {
        self.ready.is_empty() && self.unread.is_empty()
    }

    fn note_filtered(&mut self, set: &LetterSet, indexes: &[u32]) {
        self.leave(set, indexes.iter().copied());
        self.note_progress(|tally| tally.filtered += indexes.len() as u64);
    }

    fn keep_rejected(&mut self, rejected: &[Rejected<'_, LetterSet>]) -> Result<(), Failure> {
        for Rejected { set, events } in rejected {
            self.leave(set, events.iter().map(|(index, _)| *index));
            self.note_progress(|tally| {
                tally.rejected += events.len() as u64;
                tally.last_rejection = events.last().map(|(_, why)| why.clone());
            });
        }
        Ok(())
    }

    fn settle(&mut self, set: &LetterSet, before: u32) {
        // The end of a set is said once, since the driver then lets go of it.
        let newly_settled = self.settled_before..before;
        if newly_settled.is_empty() {
            return;
        }
        self.settled_before = before % set.count();
        self.open_sets -= usize::from(before == set.count());
        let delivered: HashSet<_> = (newly_settled.filter_map(|index| set.letter(index)))
            .map(|letter| (letter.id, letter.output))
            .filter(|(id, output)| !self.staying.remove(&(*id, (*output).to_owned())))
            .collect();
        let removed = match delivered.is_empty() {
            true => Ok(()),
            false => self.letters.with(|store| {
                store.remove(set.page.number, |l| delivered.contains(&(l.id, l.output)))
            }),
        };
        self.note_progress(|tally| match removed {
            Ok(()) => tally.delivered += delivered.len() as u64,
            Err(error) => tally.store_error = Some(error.to_string()),
        });
    }
}
