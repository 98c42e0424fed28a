//! Turns one output's rejected events into letters, each once.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use spoolship_spool::letters::{Kept, Letter, Refusal};

use super::DeadLetters;
use crate::clock::now_ns;
use crate::delivery::Rejected;
use crate::event::{EventId, EventSet};
use crate::monitoring::lock;
use crate::output::{Failure, Fault};

/// More than an output can have rejected beyond its saved cursor. It matters when the letters are
/// older than the spool, whose sequence numbers then say nothing about them.
const MAX_RECURRING_IDS: usize = 1 << 19;

const FULL: &str = "the dead letters are full, so a rejected event waits in the spool; run \
    `spoolship dead-letters replay` or `purge`, or raise deadLetters.maxSize";

const LOW_DISK: &str = "the disk's free space is down to spool.minFreeSpace, so a rejected event \
    waits in the spool; run `spoolship dead-letters replay` or `purge`, or free some space";

/// Gathers the ids that were stored just before a crash, and that the spool will offer again.
pub(super) struct Recurring<'a>(HashMap<&'a str, (u64, VecDeque<EventId>)>);

impl<'a> Recurring<'a> {
    pub fn new(cursors: &'a HashMap<String, u64>) -> Self {
        let entry = |(name, cursor): (&'a String, &u64)| (&**name, (*cursor, VecDeque::new()));
        Self(cursors.iter().map(entry).collect())
    }

    pub fn note(&mut self, letter: &Letter<'_>) {
        if let Some((cursor, ids)) = self.0.get_mut(letter.output)
            && letter.id[1] >= *cursor
        {
            if ids.len() == MAX_RECURRING_IDS {
                ids.pop_front();
            }
            ids.push_back(letter.id);
        }
    }

    pub fn finish(self) -> HashMap<String, Vec<EventId>> {
        let sorted = self.0.into_iter().map(|(name, (_, ids))| {
            let mut ids = Vec::from(ids);
            ids.sort_unstable();
            (name.to_owned(), ids)
        });
        sorted.collect()
    }
}

pub struct Keeper {
    letters: Arc<DeadLetters>,
    output: String,
    /// The stored part of a group that will be offered again as a whole.
    kept: HashSet<EventId>,
}

impl Keeper {
    pub fn new(letters: Arc<DeadLetters>, output: &str) -> Self {
        Self {
            letters,
            output: output.to_owned(),
            kept: HashSet::new(),
        }
    }

    pub fn keep<S: EventSet>(&mut self, rejected: &[Rejected<'_, S>]) -> Result<(), Failure> {
        let (mut group, rejected_at_ns) = (Vec::new(), now_ns());
        for Rejected { set, events } in rejected {
            let sources: Vec<_> = set.sources().collect();
            let stored = set.select(events.iter().map(|(index, _)| *index));
            group.extend(stored.zip(*events).map(|(stored, (_, why))| Letter {
                output: &self.output,
                reason: why.reason.name(),
                detail: &why.detail,
                rejected_at_ns,
                id: stored.id,
                source: sources[stored.source],
                event: stored.event,
            }));
        }
        group.retain(|letter| !self.kept.contains(&letter.id));
        let kept = self.letters.with(|store| {
            if let Some(ids) = lock(&self.letters.recurring).get(&self.output) {
                group.retain(|letter| ids.binary_search(&letter.id).is_err());
            }
            Ok(store.keep(&group))
        });
        let cannot_keep = |error: &dyn std::error::Error| {
            let message = format!("a rejected event waits in the spool: {error}");
            Failure::new(Fault::Other, message)
        };
        let Kept { count, refusal } = kept.map_err(|error| cannot_keep(&error))?;
        let Some(refusal) = refusal else {
            self.kept = HashSet::new();
            return Ok(());
        };
        (self.kept).extend(group[..count].iter().map(|letter| letter.id));
        Err(match refusal {
            Refusal::Full => Failure::new(Fault::Other, FULL),
            Refusal::MinFreeSpace => Failure::new(Fault::Other, LOW_DISK),
            Refusal::Failed(error) => cannot_keep(&error),
        })
    }
}
