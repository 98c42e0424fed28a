//! Feeds an output from the spool, and moves its cursor.

use spoolship_spool::{Entry, Reader};

use super::{Feed, Rejected};
use crate::acknowledge::Witness;
use crate::dead_letters::Keeper;
use crate::error::advice;
use crate::event::{EventSet, Stored};
use crate::output::{Failure, Fault};

pub struct SpoolFeed {
    reader: Reader,
    keeper: Keeper,
    /// Set if the output is required.
    witness: Option<Witness>,
}

impl SpoolFeed {
    pub fn new(reader: Reader, keeper: Keeper, witness: Option<Witness>) -> Self {
        Self {
            reader,
            keeper,
            witness,
        }
    }
}

impl Feed for SpoolFeed {
    type Set = Entry;

    fn next(&mut self) -> Result<Option<Entry>, Failure> {
        let entry = self.reader.read();
        entry.map_err(|error| Failure::new(Fault::Other, format!("{error}{}", advice(&error))))
    }

    fn keep_rejected(&mut self, rejected: &[Rejected<'_, Entry>]) -> Result<(), Failure> {
        self.keeper.keep(rejected)?;
        if let Some(witness) = &self.witness {
            witness.note_rejected(rejected.iter().flat_map(|Rejected { set, events }| {
                let first = set.frame().map_or(0, |frame| frame.start.sequence);
                events
                    .iter()
                    .map(move |(index, why)| (first + u64::from(*index), why))
            }));
        }
        Ok(())
    }

    fn has_discarded(&self, entry: &Entry) -> bool {
        entry
            .frame()
            .is_some_and(|frame| self.reader.has_passed(frame.end))
    }

    fn settle(&mut self, entry: &Entry, before: u32) {
        let (start, end) = match entry {
            Entry::Gap { end } => (*end, *end),
            Entry::Events(frame) if self.has_discarded(entry) => (frame.end, frame.end),
            Entry::Events(frame) if before == frame.count() => (frame.start, frame.end),
            Entry::Events(frame) => (frame.start, frame.mark_before(before as usize)),
        };
        self.reader.acknowledge(end);
        if let Some(witness) = &self.witness {
            witness.vouch(start.sequence..end.sequence);
        }
    }
}

/// A gap is a set without events.
impl EventSet for Entry {
    fn sources(&self) -> impl Iterator<Item = &[u8]> {
        self.frame().into_iter().flat_map(EventSet::sources)
    }

    fn stored(&self) -> impl Iterator<Item = Stored<'_>> {
        self.frame().into_iter().flat_map(EventSet::stored)
    }

    fn count(&self) -> u32 {
        self.frame().map_or(0, EventSet::count)
    }

    fn size_bytes(&self) -> usize {
        self.frame().map_or(0, EventSet::size_bytes)
    }

    fn queued_at_ns(&self) -> i64 {
        self.frame().map_or(0, EventSet::queued_at_ns)
    }
}
