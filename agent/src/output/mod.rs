//! Destinations. Each only sends and reports; retry, order and cursors are in `delivery`.

mod file;
mod kafka;
mod stdout;

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::{self, Thread};

use spoolship_crds::OutputKind;

use crate::monitoring::OutputStatus;

/// No more receipts than this are open at once, and their tickets are consecutive.
pub const MAX_BATCHES_IN_FLIGHT: usize = 256;

pub trait Output: Send {
    /// Starts to send the records, and completes the receipt now or later, from any thread.
    fn send(&mut self, records: &Records, receipt: Receipt);

    /// Called now and then while receipts are open, to fail those that will never be answered.
    fn tend(&mut self) {}
}

pub fn build(spec: &spoolship_crds::Output, status: &Arc<OutputStatus>) -> Option<Box<dyn Output>> {
    Some(match spec.kind()? {
        OutputKind::Kafka(kafka) => Box::new(kafka::Kafka::new(kafka, status.clone())),
        OutputKind::File(file) => Box::new(file::File::new(&file.path)),
        OutputKind::Stdout(_) => Box::new(stdout::Stdout::default()),
    })
}

/// Encoded events, in one buffer.
#[derive(Default)]
pub struct Records {
    lines: Vec<u8>,
    keys: Vec<String>,
    /// For each record, its place in `lines` and the index of its key.
    entries: Vec<(Range<usize>, usize)>,
}

pub struct Record<'a> {
    /// Names the event's source.
    pub key: &'a str,
    pub value: &'a [u8],
}

impl Records {
    pub fn clear(&mut self) {
        self.lines.clear();
        self.keys.clear();
        self.entries.clear();
    }

    /// Keys are numbered from zero, in the order that they are added.
    pub fn add_key(&mut self, key: String) {
        self.keys.push(key);
    }

    #[inline]
    pub fn push(&mut self, key_index: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.lines.len();
        write(&mut self.lines);
        self.entries.push((start..self.lines.len(), key_index));
        self.lines.push(b'\n');
    }

    pub fn count(&self) -> u32 {
        self.entries.len() as u32
    }

    /// Every record, each followed by a newline.
    pub fn lines(&self) -> &[u8] {
        &self.lines
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.entries.iter().map(|(range, key_index)| Record {
            key: &self.keys[*key_index],
            value: &self.lines[range.clone()],
        })
    }
}

pub enum Report {
    /// A send is going wrong, though not all of its records have been answered.
    Failing,
    /// Every record has been answered; those at the indexes in `failed` are to be sent again.
    Done { ticket: u64, failed: Vec<u32> },
    /// The destination is gone for good.
    Closed,
}

/// The way to say what became of one send.
pub struct Receipt {
    ticket: u64,
    reports: Sender<Report>,
    status: Arc<OutputStatus>,
    driver: Thread,
    failed: Vec<u32>,
    explained: bool,
}

impl Receipt {
    /// To be called on the thread that waits for the reports.
    pub fn new(ticket: u64, reports: Sender<Report>, status: Arc<OutputStatus>) -> Self {
        Self {
            ticket,
            reports,
            status,
            driver: thread::current(),
            failed: Vec::new(),
            explained: false,
        }
    }

    pub fn ticket(&self) -> u64 {
        self.ticket
    }

    /// Marks records to be sent again. The first failure stops new sends at once, to keep order.
    pub fn fail(&mut self, indexes: Range<u32>, reason: impl FnOnce() -> Option<String>) {
        if self.failed.is_empty() {
            self.report(Report::Failing);
        }
        if !self.explained
            && let Some(reason) = reason()
        {
            self.explained = true;
            self.status.fail(reason);
        }
        self.failed.extend(indexes);
    }

    /// Says that every record not marked as failed has been delivered.
    pub fn complete(mut self) {
        let (ticket, failed) = (self.ticket, std::mem::take(&mut self.failed));
        self.report(Report::Done { ticket, failed });
    }

    pub fn close(self, reason: String) {
        self.status.fail(reason);
        self.report(Report::Closed);
    }

    fn report(&self, report: Report) {
        // Unheard, the records are sent again by the next run.
        let _ = self.reports.send(report);
        self.driver.unpark();
    }
}
