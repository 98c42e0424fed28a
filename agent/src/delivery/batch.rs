//! The events of one send, and what is still to be done about each.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::event::EventSet;
use crate::output::{MAX_BATCH_EVENTS, Outcome, Rejection};

/// A stretch of one set.
pub struct Part<S> {
    pub set: Arc<S>,
    end: u32,
    first_sent_at: Instant,
    /// The indexes of the events that are still to be sent, ascending.
    pub open: Vec<u32>,
    /// Events that wait for the dead-letter store.
    pub rejected: Vec<(u32, Rejection)>,
}

impl<S: EventSet> Part<S> {
    pub fn new(set: Arc<S>, indexes: Range<u32>) -> Self {
        Self {
            set,
            end: indexes.end,
            first_sent_at: Instant::now(),
            open: indexes.collect(),
            rejected: Vec::new(),
        }
    }

    /// Nothing remains to be done about the set's events before this index.
    pub fn settled_before(&self) -> u32 {
        let rejected = self.rejected.iter().map(|(index, _)| *index);
        let unsettled = rejected.chain(self.open.first().copied());
        unsettled.min().unwrap_or(self.end)
    }

    pub fn is_settled(&self) -> bool {
        self.open.is_empty() && self.rejected.is_empty()
    }

    /// Takes the stretch that has the first `count` open events, which must not be all of them.
    fn split_front(&mut self, count: usize) -> Self {
        let end = self.open[count];
        let rejected = self.rejected.extract_if(.., |(index, _)| *index < end);
        Self {
            set: self.set.clone(),
            end,
            first_sent_at: self.first_sent_at,
            open: self.open.drain(..count).collect(),
            rejected: rejected.collect(),
        }
    }
}

pub struct Batch<S> {
    pub parts: Vec<Part<S>>,
    /// Set while it is in flight.
    pub sent_at: Option<Instant>,
    /// Whether later events are to join its next send.
    pub wants_company: bool,
    /// Of its sets, most of whose events may have been filtered out.
    pub set_bytes: usize,
    pub record_bytes: usize,
}

/// What to do about an event that was not delivered.
pub enum Next {
    SendAgain,
    Reject(Rejection),
}

impl<S: EventSet> Batch<S> {
    pub fn new() -> Self {
        Self {
            parts: Vec::new(),
            sent_at: None,
            wants_company: false,
            set_bytes: 0,
            record_bytes: 0,
        }
    }

    pub fn open_events(&self) -> u32 {
        self.parts.iter().map(|part| part.open.len() as u32).sum()
    }

    /// The memory that it takes, or will take when it is sent again.
    pub fn held_bytes(&self) -> usize {
        let is_open = self.parts.iter().any(|part| !part.open.is_empty());
        self.set_bytes + if is_open { self.record_bytes } else { 0 }
    }

    pub fn awaits_sending(&self) -> bool {
        self.sent_at.is_none() && self.parts.iter().any(|part| !part.open.is_empty())
    }

    /// Takes over the events of the batch behind it, while there is room. Says whether all fitted.
    pub fn absorb(&mut self, later: &mut Self) -> bool {
        let mut room = MAX_BATCH_EVENTS - self.open_events() as usize;
        let fits = |part: &&Part<S>| {
            room.checked_sub(part.open.len())
                .map(|r| room = r)
                .is_some()
        };
        let whole = later.parts.iter().take_while(fits).count();
        self.parts.extend(later.parts.drain(..whole));
        match later.parts.first_mut() {
            Some(part) => self
                .parts
                .extend((room > 0).then(|| part.split_front(room))),
            None => {
                self.set_bytes += std::mem::take(&mut later.set_bytes);
                self.record_bytes += std::mem::take(&mut later.record_bytes);
            }
        }
        later.parts.is_empty()
    }

    /// Applies a send's outcomes, which index its records: the open events, part after part.
    /// `judge` is asked about each event that has one, and told when it was first sent. `delivered`
    /// is told of each part's rest.
    pub fn settle(
        &mut self,
        mut outcomes: Vec<(u32, Outcome)>,
        mut judge: impl FnMut(&S, Instant, Outcome) -> Next,
        mut delivered: impl FnMut(&S, u64),
    ) {
        outcomes.sort_by_key(|(record, _)| *record);
        outcomes.dedup_by_key(|(record, _)| *record);
        let mut outcomes = outcomes.into_iter().peekable();
        let mut first_record = 0;
        for part in &mut self.parts {
            let sent = std::mem::take(&mut part.open);
            let end_record = first_record + sent.len() as u32;
            let mut count = sent.len() as u64;
            while let Some((record, outcome)) = outcomes.next_if(|(r, _)| *r < end_record) {
                let index = sent[(record - first_record) as usize];
                count -= 1;
                match judge(&part.set, part.first_sent_at, outcome) {
                    Next::SendAgain => part.open.push(index),
                    Next::Reject(rejection) => part.rejected.push((index, rejection)),
                }
            }
            if count > 0 {
                delivered(&part.set, count);
            }
            first_record = end_record;
        }
    }
}
