//! The events of one send, and what is still to be done about each.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use crate::event::EventSet;
use crate::output::{Outcome, Rejection};

/// A stretch of one set.
pub struct Part<S> {
    pub set: Arc<S>,
    end: u32,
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
}

pub struct Batch<S> {
    pub parts: Vec<Part<S>>,
    /// Set while it is in flight.
    pub sent_at: Option<Instant>,
    pub first_sent_at: Instant,
    /// The larger of its records and its sets, most of which may have been filtered out.
    pub held_bytes: usize,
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
            first_sent_at: Instant::now(),
            held_bytes: 0,
        }
    }

    pub fn open_events(&self) -> u32 {
        self.parts.iter().map(|part| part.open.len() as u32).sum()
    }

    pub fn awaits_sending(&self) -> bool {
        self.sent_at.is_none() && self.parts.iter().any(|part| !part.open.is_empty())
    }

    /// Applies a send's outcomes, which index its records: the open events, part after part.
    /// `judge` is asked about each event that has one, and `delivered` is told of each part's rest.
    pub fn settle(
        &mut self,
        mut outcomes: Vec<(u32, Outcome)>,
        mut judge: impl FnMut(&S, Outcome) -> Next,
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
                match judge(&part.set, outcome) {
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
