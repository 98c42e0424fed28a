//! The loop that keeps a window of batches on their way to one output.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use prometheus::IntCounter;
use spoolship_crds::Processor;

use super::batch::{Batch, Next, Part};
use super::encoder::Encoder;
use super::pacing::Pacing;
use super::{Feed, Rejected};
use crate::clock::since;
use crate::error::Error;
use crate::event::EventSet;
use crate::monitoring::OutputStatus;
use crate::output::{
    MAX_BATCH_EVENTS, MAX_BATCHES_IN_FLIGHT, Outcome, Output, Reason, Receipt, Records, Rejection,
    Report,
};

/// The most that the sets ahead of the cursor and the undelivered records may take together.
const WINDOW_BYTES: usize = 12 << 20;
/// A batch takes no further frame once it has this size.
const BATCH_BYTES: usize = 512 << 10;
/// The most that one stretch of a set may grow by when each record repeats its source's metadata.
const METADATA_BYTES: usize = 2 << 20;
const TEND_INTERVAL: Duration = Duration::from_millis(250);

pub struct Driver<F: Feed> {
    feed: F,
    output: Box<dyn Output>,
    encoder: Encoder,
    status: Arc<OutputStatus>,
    pacing: Pacing,
    max_in_flight: usize,
    sender: Sender<Report>,
    reports: Receiver<Report>,
    records: Records,
    /// A set that did not fit into the last batch, and the index at which it goes on.
    remainder: Option<(Arc<F::Set>, u32)>,
    window: VecDeque<Batch<F::Set>>,
    /// The ticket of the window's first batch. The others count up from it.
    first_ticket: u64,
    /// The oldest send in flight, and when it became that or last gave a sign of life.
    awaited: Option<(u64, Instant)>,
    /// Set while the feed cannot keep rejected events: when to offer them again.
    offer_rejected_at: Option<Instant>,
}

impl<F: Feed> Driver<F> {
    /// `shared` are the pipeline's processors, and `failures` gives a processor's counter.
    pub fn new(
        feed: F,
        output: Box<dyn Output>,
        (spec, shared): (&spoolship_crds::Output, &[Processor]),
        status: Arc<OutputStatus>,
        failures: impl Fn(&str) -> IntCounter,
    ) -> Result<Self, Error> {
        let (sender, reports) = mpsc::channel();
        let max_in_flight = spec.max_in_flight.map(|most| most as usize);
        Ok(Self {
            feed,
            encoder: Encoder::new(shared, spec, &output.layout(), failures)?,
            max_in_flight: max_in_flight.unwrap_or(output.default_in_flight()),
            output,
            status,
            pacing: Pacing::new(spec),
            sender,
            reports,
            records: Records::default(),
            remainder: None,
            window: VecDeque::new(),
            first_ticket: 0,
            awaited: None,
            offer_rejected_at: None,
        })
    }

    /// Returns when the feed is exhausted, when the output closes, or when `stopping` is set and
    /// the sends in flight are answered. Unpark the thread after setting it.
    pub fn run(&mut self, stopping: &AtomicBool) {
        loop {
            while let Ok(report) = self.reports.try_recv() {
                match report {
                    Report::Closed => return,
                    Report::Failing => self.pacing.pause(),
                    Report::Unsure { ticket } => {
                        self.window[(ticket - self.first_ticket) as usize].wants_company = true;
                    }
                    Report::Alive { ticket } => self.note_life(ticket),
                    Report::Done { ticket, outcomes } => self.settle(ticket, outcomes),
                }
            }
            self.enforce_timeout();
            self.hand_over_rejected();
            self.pass_settled();
            let in_flight = self.window.iter().filter(|b| b.sent_at.is_some()).count();
            let is_held = self.offer_rejected_at.is_some();
            match (stopping.load(SeqCst), self.pacing.resume_at()) {
                (true, _) if in_flight == 0 => return,
                // Waiting for every answer lets the retries go out in their original order.
                (true, _) | (_, Some(_)) if in_flight > 0 => self.wait_for_answers(),
                (_, Some(at)) => match at.checked_duration_since(Instant::now()) {
                    Some(rest) => thread::park_timeout(rest),
                    None => self.pacing.resume(),
                },
                (_, None) if !is_held && self.has_room(in_flight) && self.advance() => {}
                (_, None) if is_held || in_flight > 0 => self.wait_for_answers(),
                (_, None) if self.feed.is_exhausted() => return,
                (_, None) => thread::park(),
            }
        }
    }

    fn wait_for_answers(&mut self) {
        thread::park_timeout(TEND_INTERVAL);
        self.output.tend();
    }

    fn has_room(&self, in_flight: usize) -> bool {
        in_flight == 0 || (in_flight < self.max_in_flight && !self.pacing.is_probing())
    }

    /// Sends the oldest batch that has to go again, or a new one. Returns whether there was one.
    fn advance(&mut self) -> bool {
        if let Some(index) = self.window.iter().position(Batch::awaits_sending) {
            if std::mem::take(&mut self.window[index].wants_company) {
                self.top_up(index);
            }
            self.records.clear();
            for part in &mut self.window[index].parts {
                if self.feed.has_discarded(&part.set) {
                    part.open.clear();
                }
                // The processors are pure, so the same events give records again.
                (self.encoder).encode(&*part.set, &mut part.open, true, &mut self.records);
            }
            self.send(index);
            return true;
        }
        if self.is_window_full() {
            return false;
        }
        let batch = self.fill_batch();
        if batch.parts.is_empty() {
            return self.pacing.resume_at().is_some();
        }
        self.window.push_back(batch);
        self.send(self.window.len() - 1);
        true
    }

    fn is_window_full(&self) -> bool {
        let bytes: usize = self.window.iter().map(Batch::held_bytes).sum();
        bytes >= WINDOW_BYTES || self.window.len() >= MAX_BATCHES_IN_FLIGHT
    }

    /// Moves the events that follow a batch into it, so that they go out behind its own.
    fn top_up(&mut self, index: usize) {
        if !self.is_window_full() {
            let fresh = self.fill_batch();
            self.window.push_back(fresh);
        }
        let mut batches = self.window.range_mut(index..);
        if let Some(batch) = batches.next() {
            batches.all(|later| later.sent_at.is_none() && batch.absorb(later));
        }
        while self.window.back().is_some_and(|last| last.parts.is_empty()) {
            self.window.pop_back();
        }
    }

    /// Encodes what the feed has, up to a batch's size.
    fn fill_batch(&mut self) -> Batch<F::Set> {
        self.records.clear();
        let (mut batch, mut room) = (Batch::new(), MAX_BATCH_EVENTS as u32);
        while room > 0 && batch.set_bytes.max(batch.record_bytes) < BATCH_BYTES {
            let remainder = self
                .remainder
                .take()
                .filter(|(set, _)| !self.feed.has_discarded(set));
            let Some((set, start)) = remainder.or_else(|| self.read()) else {
                break;
            };
            let source_bytes = set.sources().map(<[u8]>::len).fold(1, usize::max);
            let most_events = (METADATA_BYTES / source_bytes).max(1) as u32;
            let end = set.count().min(start + room.min(most_events));
            room -= (end - start).max(1);
            self.remainder = (end < set.count()).then(|| (set.clone(), end));
            let mut part = Part::new(set, start..end);
            let unsent =
                (self.encoder).encode(&*part.set, &mut part.open, false, &mut self.records);
            self.status.filtered.inc_by(unsent.filtered.len() as u64);
            self.feed.note_filtered(&part.set, &unsent.filtered);
            part.rejected = unsent.rejected;
            batch.set_bytes += part.set.size_bytes();
            batch.record_bytes = self.records.size_bytes();
            batch.parts.push(part);
        }
        batch
    }

    fn read(&mut self) -> Option<(Arc<F::Set>, u32)> {
        let set = self.feed.next().unwrap_or_else(|failure| {
            self.status.fail(failure);
            self.pacing.back_off();
            None
        });
        Some((Arc::new(set?), 0))
    }

    fn send(&mut self, index: usize) {
        let count = self.records.count();
        if count > 0 {
            self.window[index].sent_at = Some(Instant::now());
            let ticket = self.first_ticket + index as u64;
            let receipt = Receipt::new(ticket, count, self.sender.clone(), self.status.clone());
            self.output.hand_over(&mut self.records, receipt);
        }
    }

    fn settle(&mut self, ticket: u64, outcomes: Vec<(u32, Outcome)>) {
        let batch = &mut self.window[(ticket - self.first_ticket) as usize];
        let Some(sent_at) = batch.sent_at.take() else {
            return;
        };
        let (pacing, status) = (&mut self.pacing, &self.status);
        if let Some((_, awaited_since)) = self.awaited.take_if(|(oldest, _)| *oldest == ticket)
            && outcomes.is_empty()
        {
            pacing.note_answer(awaited_since.elapsed());
        }
        let has = |kind: fn(&Outcome) -> bool| outcomes.iter().any(|(_, outcome)| kind(outcome));
        let has_failed = has(|outcome| matches!(outcome, Outcome::Retry(_)));
        if has(|outcome| matches!(outcome, Outcome::Rejected(_)))
            || outcomes.len() < batch.open_events() as usize
        {
            pacing.note_progress();
        }
        if has_failed {
            pacing.fail(sent_at);
        }
        let mut given_up = None;
        let judge = |set: &F::Set, first_sent_at, outcome| match outcome {
            Outcome::Resend => Next::SendAgain,
            Outcome::Rejected(rejection) => Next::Reject(rejection),
            Outcome::Retry(_) if pacing.gives_up(since(set.queued_at_ns()), first_sent_at) => {
                let detail = || status.last_error().unwrap_or_default();
                let rejection =
                    given_up.get_or_insert_with(|| Rejection::new(Reason::GaveUp, &detail()));
                Next::Reject(rejection.clone())
            }
            Outcome::Retry(fault) => {
                status.count_retry(fault);
                Next::SendAgain
            }
        };
        batch.settle(outcomes, judge, |set, count| {
            status.count_delivered(count, since(set.queued_at_ns()));
        });
        if given_up.is_some() {
            pacing.note_given_up();
        }
        if pacing.resume_at().is_none() && self.offer_rejected_at.is_none() {
            status.recover();
        }
    }

    fn note_life(&mut self, ticket: u64) {
        self.awaited.take_if(|(oldest, _)| *oldest == ticket);
    }

    /// Only the oldest send is timed, since the others may be queued behind it.
    fn enforce_timeout(&mut self) {
        let oldest = self.window.iter().position(|b| b.sent_at.is_some());
        let Some(oldest) = oldest.map(|index| self.first_ticket + index as u64) else {
            return;
        };
        self.awaited.take_if(|(ticket, _)| *ticket != oldest);
        let (_, since) = self.awaited.get_or_insert((oldest, Instant::now()));
        let patience = self.pacing.patience();
        if since.elapsed() < patience {
            return;
        }
        // Late answers go to the old channel, where nobody listens.
        (self.sender, self.reports) = mpsc::channel();
        let fault = self.status.time_out(patience, self.output.timeout_advice());
        self.output.abandon();
        self.pacing.note_timeout();
        for index in 0..self.window.len() {
            let records = 0..self.window[index].open_events();
            let outcomes = records.map(|record| (record, Outcome::Retry(fault)));
            self.settle(self.first_ticket + index as u64, outcomes.collect());
        }
    }

    fn hand_over_rejected(&mut self) {
        if self.offer_rejected_at.is_some_and(|at| Instant::now() < at) {
            return;
        }
        let parts = self.window.iter_mut().flat_map(|batch| &mut batch.parts);
        let mut parts: Vec<_> = parts.filter(|part| !part.rejected.is_empty()).collect();
        if parts.is_empty() {
            return;
        }
        for part in &mut parts {
            part.rejected.sort_by_key(|(index, _)| *index);
        }
        let rejected = parts.iter().map(|part| Rejected {
            set: &*part.set,
            events: &part.rejected,
        });
        if let Err(failure) = self.feed.keep_rejected(&rejected.collect::<Vec<_>>()) {
            self.status.fail(failure);
            self.offer_rejected_at = Some(Instant::now() + TEND_INTERVAL);
            return;
        }
        if self.offer_rejected_at.take().is_some() {
            self.status.recover();
        }
        let rejections = parts.into_iter().flat_map(|part| part.rejected.drain(..));
        (self.status).count_rejected(rejections.map(|(_, rejection)| rejection.reason));
    }

    fn pass_settled(&mut self) {
        while let Some(batch) = self.window.front_mut() {
            let settled = batch.parts.iter().take_while(|p| p.is_settled()).count();
            for part in batch.parts.drain(..settled) {
                self.feed.settle(&part.set, part.settled_before());
            }
            if let Some(part) = batch.parts.first() {
                return self.feed.settle(&part.set, part.settled_before());
            }
            self.window.pop_front();
            self.first_ticket += 1;
        }
    }
}
