//! Drives one output: reads ahead of its cursor, sends, retries, and moves the cursor in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use spoolship_spool::{Entry, Frame, Mark, Reader};

use crate::error::{Error, advice};
use crate::event::json::JsonEncoder;
use crate::monitoring::OutputStatus;
use crate::output::{MAX_BATCHES_IN_FLIGHT, Output, Receipt, Records, Report};
use crate::pipeline::spawn;
use crate::processor::Shaper;

/// How far sending runs ahead of the cursor.
const WINDOW_BYTES: usize = 8 << 20;
const TEND_INTERVAL: Duration = Duration::from_millis(250);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

pub struct DeliveryHandle {
    stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl DeliveryHandle {
    /// To be unparked when the spool has new events.
    pub fn thread(&self) -> Thread {
        self.thread.thread().clone()
    }

    /// Makes no further send, and finishes once those in flight are answered.
    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.thread.thread().unpark();
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }
}

/// A stretch of the log between the cursor and the reader.
struct Pending {
    /// `None` once nothing in it is left to deliver.
    frame: Option<Frame>,
    end: Mark,
    /// The indexes of the frame's events that are neither delivered nor filtered out, in order.
    undelivered: Vec<u32>,
    in_flight: bool,
    was_encoded: bool,
    /// The larger of its records and its frame's text, most of which may have been filtered out.
    held_bytes: usize,
}

pub struct Delivery {
    reader: Reader,
    output: Box<dyn Output>,
    status: Arc<OutputStatus>,
    stopping: Arc<AtomicBool>,
    sender: Sender<Report>,
    reports: Receiver<Report>,
    encoder: JsonEncoder,
    /// Takes the encoder's place where the output has processors or a condition.
    shaper: Option<Shaper>,
    records: Records,
    window: VecDeque<Pending>,
    /// The ticket of the window's first entry. The others count up from it.
    first_ticket: u64,
    /// Set by a failure. Nothing is sent until then, nor until every send has been answered.
    resume_at: Option<Instant>,
    backoff: Duration,
}

impl Delivery {
    pub fn spawn(
        reader: Reader,
        shaper: Option<Shaper>,
        output: Box<dyn Output>,
        status: Arc<OutputStatus>,
    ) -> Result<DeliveryHandle, Error> {
        let (sender, reports) = mpsc::channel();
        let stopping = Arc::new(AtomicBool::new(false));
        let name = format!("out-{}", status.name);
        let mut delivery = Self {
            reader,
            output,
            status,
            stopping: stopping.clone(),
            sender,
            reports,
            encoder: JsonEncoder::default(),
            shaper,
            records: Records::default(),
            window: VecDeque::new(),
            first_ticket: 0,
            resume_at: None,
            backoff: FIRST_BACKOFF,
        };
        let thread = spawn(&name, move || {
            delivery.run();
            // Closing a client can take seconds, and the process is about to end.
            std::mem::forget(delivery);
        })?;
        Ok(DeliveryHandle { stopping, thread })
    }

    fn run(&mut self) {
        loop {
            while let Ok(report) = self.reports.try_recv() {
                match report {
                    Report::Closed => return,
                    Report::Failing => self.back_off(),
                    Report::Done { ticket, failed } => self.settle(ticket, failed),
                }
            }
            self.move_cursor();
            let in_flight = self.window.iter().any(|pending| pending.in_flight);
            match (self.stopping.load(SeqCst), self.resume_at) {
                (true, _) if !in_flight => return,
                (true, _) => self.wait_for_answers(),
                // Waiting for every answer lets the retries go out in their original order.
                (_, Some(_)) if in_flight => self.wait_for_answers(),
                (_, Some(at)) => match at.checked_duration_since(Instant::now()) {
                    Some(rest) => thread::park_timeout(rest),
                    None => self.resume_at = None,
                },
                (_, None) if self.advance() => {}
                (_, None) if in_flight => self.wait_for_answers(),
                (_, None) => thread::park(),
            }
        }
    }

    fn wait_for_answers(&mut self) {
        thread::park_timeout(TEND_INTERVAL);
        self.output.tend();
    }

    /// Sends the oldest unsent frame, or reads the next. Returns whether there was anything to do.
    fn advance(&mut self) -> bool {
        let unsent = |pending: &Pending| !pending.in_flight && pending.frame.is_some();
        if let Some(index) = self.window.iter().position(unsent) {
            self.send(index);
            return true;
        }
        let bytes: usize = self.window.iter().map(|p| p.held_bytes).sum();
        if bytes >= WINDOW_BYTES || self.window.len() >= MAX_BATCHES_IN_FLIGHT {
            return false;
        }
        let (end, frame) = match self.reader.read() {
            Ok(None) => return false,
            Ok(Some(Entry::Events(frame))) => (frame.end, Some(frame)),
            Ok(Some(Entry::Gap { end })) => (end, None),
            Err(error) => {
                self.status.fail(format!("{error}{}", advice(&error)));
                self.back_off();
                return true;
            }
        };
        let count = frame
            .as_ref()
            .map_or(0, |f| f.end.sequence - f.start.sequence);
        self.window.push_back(Pending {
            frame,
            end,
            undelivered: (0..count as u32).collect(),
            in_flight: false,
            was_encoded: false,
            held_bytes: 0,
        });
        true
    }

    fn send(&mut self, index: usize) {
        let pending = &mut self.window[index];
        let Some(frame) = &pending.frame else { return };
        self.records.clear();
        let (indexes, records) = (&mut pending.undelivered, &mut self.records);
        if let Some(shaper) = &mut self.shaper {
            let count = indexes.len();
            shaper.encode(frame, indexes, pending.was_encoded, records);
            self.status.filtered.inc_by((count - indexes.len()) as u64);
        } else {
            self.encoder.encode(frame, indexes, records);
        }
        if indexes.is_empty() {
            (pending.frame, pending.held_bytes) = (None, 0);
            return;
        }
        let text_bytes = frame.end.bytes - frame.start.bytes;
        pending.held_bytes = records.lines().len().max(text_bytes as usize);
        pending.was_encoded = true;
        pending.in_flight = true;
        let ticket = self.first_ticket + index as u64;
        let receipt = Receipt::new(ticket, self.sender.clone(), self.status.clone());
        self.output.send(&self.records, receipt);
    }

    /// `failed` indexes the records that were sent, which were the undelivered events.
    fn settle(&mut self, ticket: u64, mut failed: Vec<u32>) {
        let pending = &mut self.window[(ticket - self.first_ticket) as usize];
        failed.sort_unstable();
        let delivered = pending.undelivered.len() - failed.len();
        self.status.delivered.inc_by(delivered as u64);
        pending.undelivered = failed
            .iter()
            .map(|i| pending.undelivered[*i as usize])
            .collect();
        pending.in_flight = false;
        if !failed.is_empty() {
            return self.back_off();
        }
        (pending.frame, pending.held_bytes) = (None, 0);
        if self.resume_at.is_none() {
            self.backoff = FIRST_BACKOFF;
            self.status.recover();
        }
    }

    fn move_cursor(&mut self) {
        while let Some(pending) = self.window.front() {
            if let (Some(frame), Some(first)) = (&pending.frame, pending.undelivered.first()) {
                if *first > 0 {
                    self.reader.acknowledge(frame.mark_before(*first as usize));
                }
                return;
            }
            self.reader.acknowledge(pending.end);
            self.window.pop_front();
            self.first_ticket += 1;
        }
    }

    fn back_off(&mut self) {
        if self.resume_at.is_none() {
            // Jitter keeps a fleet from retrying in step.
            let wait = self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            self.resume_at = Some(Instant::now() + wait);
            self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
        }
    }
}
