//! The events of one send, how far they are acknowledged, and the search for one that is fatal.
//!
//! The protocol has no refusal: a server that cannot take an event closes the connection, and so
//! does one that is going down. To tell them apart, a window that met a close goes on from one
//! event at a time. If one event alone keeps meeting a close, it is put on trial: each new
//! connection first carries a witness, which is another event, once more than the last did. Only if
//! the witness is acknowledged every time, and the suspect never, is the suspect rejected.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::payload::Payloads;
use crate::lumberjack;
use crate::output::{Failure, Reason, Receipt, Records, Rejection};

/// How often an event meets a close alone before its trial, and how often during it.
const CLOSES_BEFORE_TRIAL: usize = 2;
const CLOSES_ON_TRIAL: usize = 3;

pub struct Window {
    /// A probe has none.
    receipt: Option<Receipt>,
    payloads: Vec<u8>,
    /// Each event's index in the send, and its place in `payloads`.
    events: Vec<(u32, Range<usize>)>,
    /// So many events are acknowledged or rejected.
    settled: usize,
    flight: Option<Flight>,
    /// After a close, the most events to send at once. Each answer doubles it.
    step: Option<usize>,
    /// How often the first open event has met a close alone.
    closes: usize,
    /// How often this connection has acknowledged the witness.
    witnessed: usize,
    /// How often it has changed hosts since it last made progress.
    pub moves: usize,
}

/// What is on the wire.
struct Flight {
    count: usize,
    acknowledged: usize,
    is_witness: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("it acknowledged event {sequence} of a window of {count}")]
pub struct AckBeyondWindow {
    pub sequence: u32,
    pub count: usize,
}

impl Window {
    fn empty() -> Self {
        Self {
            receipt: None,
            payloads: Vec::new(),
            events: Vec::new(),
            settled: 0,
            flight: None,
            step: None,
            closes: 0,
            witnessed: 0,
            moves: 0,
        }
    }

    /// `None` if every record is rejected, which completes the receipt.
    pub fn new(records: &Records, mut receipt: Receipt, payloads: &Payloads) -> Option<Self> {
        let mut window = Self::empty();
        for (index, record) in (0..).zip(records.iter()) {
            let start = window.payloads.len();
            match payloads.write(record.value, &mut window.payloads) {
                Ok(()) => window.events.push((index, start..window.payloads.len())),
                Err(rejection) => receipt.reject(index, rejection),
            }
        }
        if window.events.is_empty() {
            receipt.complete();
            return None;
        }
        window.receipt = Some(receipt);
        Some(window)
    }

    /// Finds out whether a host answers, and holds nothing up if it does not.
    pub fn probe(witness: &[u8]) -> Self {
        Self {
            payloads: witness.to_vec(),
            events: vec![(0, 0..witness.len())],
            ..Self::empty()
        }
    }

    pub fn ticket(&self) -> Option<u64> {
        self.receipt.as_ref().map(Receipt::ticket)
    }

    fn payload(&self, position: usize) -> &[u8] {
        &self.payloads[self.events[position].1.clone()]
    }

    /// Any event but the first, which would be the first suspect.
    pub fn random_event(&self) -> Option<Arc<[u8]>> {
        fastrand::choice(1..self.events.len()).map(|position| self.payload(position).into())
    }

    pub fn only_event(&self) -> Arc<[u8]> {
        self.payload(0).into()
    }

    pub fn has_progressed(&self) -> bool {
        self.settled > 0
    }

    pub fn is_settled(&self) -> bool {
        self.settled == self.events.len()
    }

    pub fn is_in_flight(&self) -> bool {
        self.flight.is_some()
    }

    /// Such a window shares the wire with no other, so that a close is an answer to it.
    pub fn goes_in_steps(&self) -> bool {
        self.step.is_some()
    }

    fn witnesses_due(&self) -> usize {
        (self.closes + 1).saturating_sub(CLOSES_BEFORE_TRIAL)
    }

    /// Appends the frames that are to be sent next.
    pub fn write(&mut self, out: &mut Vec<u8>, witness: &[u8], zlib_level: u32) -> io::Result<()> {
        let is_witness = self.witnessed < self.witnesses_due();
        let open = self.events.len() - self.settled;
        let count = open.min(self.step.unwrap_or(open));
        if is_witness {
            lumberjack::write_window(out, [witness].into_iter(), zlib_level)?;
        } else {
            let events = (self.settled..self.settled + count).map(|at| self.payload(at));
            lumberjack::write_window(out, events, zlib_level)?;
        }
        self.flight = Some(Flight {
            count,
            acknowledged: 0,
            is_witness,
        });
        Ok(())
    }

    /// Returns the last event that this has shown the server to take, if it ends a flight.
    pub fn acknowledge(&mut self, sequence: u32) -> Result<Option<&[u8]>, AckBeyondWindow> {
        let count = self.flight.as_ref().map_or(0, |flight| flight.count);
        if sequence as usize > count {
            return Err(AckBeyondWindow { sequence, count });
        }
        let is_news = |flight: &&mut Flight| sequence as usize > flight.acknowledged;
        let Some(flight) = self.flight.as_mut().filter(is_news) else {
            return Ok(None);
        };
        if flight.is_witness {
            self.flight = None;
            self.note_witnessed();
            return Ok(None);
        }
        self.settled += sequence as usize - flight.acknowledged;
        flight.acknowledged = sequence as usize;
        (self.closes, self.moves) = (0, 0);
        if flight.acknowledged < count {
            return Ok(None);
        }
        self.flight = None;
        self.step = self.step.map(|step| step.saturating_mul(2));
        Ok(Some(self.payload(self.settled - 1)))
    }

    fn note_witnessed(&mut self) {
        self.witnessed += 1;
        if self.witnessed <= CLOSES_ON_TRIAL {
            return;
        }
        let detail = "the server closes the connection at this event every time, and acknowledges \
                      others; its log says why";
        if let Some(receipt) = &mut self.receipt {
            let rejection = Rejection::new(Reason::Invalid, detail);
            receipt.reject(self.events[self.settled].0, rejection);
        }
        self.settled += 1;
        (self.closes, self.witnessed, self.moves) = (0, 0, 0);
    }

    /// The server has closed the connection while this window was its oldest. Returns whether
    /// there is more to be learnt by sending it again at once.
    pub fn note_close(&mut self) -> bool {
        match self.flight.as_ref() {
            None => return false,
            Some(flight) if flight.is_witness => return false,
            Some(flight) => self.closes += usize::from(flight.count == 1 && self.step.is_some()),
        }
        self.step = Some(1);
        true
    }

    /// Its connection has ended. Unless that was evidence, a trial starts over.
    pub fn land(&mut self, keeps_evidence: bool) {
        (self.flight, self.witnessed) = (None, 0);
        if !keeps_evidence {
            self.closes = 0;
        }
    }

    pub fn keep_alive(&self) {
        self.receipt.iter().for_each(Receipt::keep_alive);
    }

    pub fn complete(self) {
        self.receipt.into_iter().for_each(Receipt::complete);
    }

    /// Has what is not acknowledged retried.
    pub fn fail(mut self, failure: &Failure) {
        if let Some(receipt) = &mut self.receipt {
            let open = self.events[self.settled..].iter();
            // Alone, it may have no witness.
            if open.len() == 1 {
                receipt.ask_for_company();
            }
            receipt.retry(open.map(|(index, _)| *index), failure);
        }
        self.complete();
    }
}
