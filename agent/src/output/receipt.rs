//! How an output says what became of each record of a send.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::{self, Thread};

use crate::monitoring::OutputStatus;

const MAX_DETAIL_BYTES: usize = 1024;

/// What is wrong with the surroundings. The names are metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Connection,
    Timeout,
    Tls,
    /// Credentials were refused, or they lack a right.
    Denied,
    /// A Secret, ConfigMap or file is missing or unusable.
    Secret,
    /// The topic or index does not exist.
    Missing,
    Throttled,
    /// The destination answers, and takes no writes.
    Unavailable,
    Other,
}

impl Fault {
    pub const ALL: [Self; 9] = [
        Self::Connection,
        Self::Timeout,
        Self::Tls,
        Self::Denied,
        Self::Secret,
        Self::Missing,
        Self::Throttled,
        Self::Unavailable,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Connection => "connection",
            Self::Timeout => "timeout",
            Self::Tls => "tls",
            Self::Denied => "denied",
            Self::Secret => "secret",
            Self::Missing => "missing",
            Self::Throttled => "throttled",
            Self::Unavailable => "unavailable",
            Self::Other => "other",
        }
    }
}

/// A fault, and words that say what to fix. They are shown in `/status` and the log, so they hold
/// no credential and no event's text.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub fault: Fault,
    pub message: String,
}

impl Failure {
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { fault, message }
    }
}

/// What is wrong with an event. The names are metric labels and are stored, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    TooLarge,
    /// It does not fit the destination's mapping or schema.
    Mapping,
    Invalid,
    /// Its retries outlasted `giveUpAfter`.
    GaveUp,
}

impl Reason {
    pub const ALL: [Self; 4] = [Self::TooLarge, Self::Mapping, Self::Invalid, Self::GaveUp];

    pub fn name(self) -> &'static str {
        match self {
            Self::TooLarge => "too_large",
            Self::Mapping => "mapping",
            Self::Invalid => "invalid",
            Self::GaveUp => "gave_up",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Rejection {
    pub reason: Reason,
    /// The destination's own words. They may quote the event, so they are never logged.
    pub detail: Arc<str>,
}

impl Rejection {
    pub fn new(reason: Reason, detail: &str) -> Self {
        let detail = detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].into();
        Self { reason, detail }
    }
}

/// The fate of a record that was not delivered.
#[derive(Clone, Debug)]
pub enum Outcome {
    Retry(Fault),
    Resend,
    Rejected(Rejection),
}

pub enum Report {
    /// Records will have to be sent again, though not all of the send has been answered.
    Failing,
    /// Only the fate of later events can show whether the send's own are at fault.
    Unsure { ticket: u64 },
    /// The destination is still working on the send.
    Alive { ticket: u64 },
    /// The records that `outcomes` does not name have been delivered.
    Done {
        ticket: u64,
        outcomes: Vec<(u32, Outcome)>,
    },
    /// The destination is gone for good.
    Closed,
}

/// One send's answer. If it is dropped without being completed, nothing counts as delivered.
pub struct Receipt {
    ticket: u64,
    count: u32,
    reports: Sender<Report>,
    status: Arc<OutputStatus>,
    driver: Thread,
    outcomes: Vec<(u32, Outcome)>,
    left_out: Vec<(u32, Rejection)>,
    is_failing: bool,
    is_explained: bool,
    is_complete: bool,
}

impl Receipt {
    /// To be called on the thread that waits for the reports.
    pub fn new(
        ticket: u64,
        count: u32,
        reports: Sender<Report>,
        status: Arc<OutputStatus>,
    ) -> Self {
        Self {
            ticket,
            count,
            reports,
            status,
            driver: thread::current(),
            outcomes: Vec::new(),
            left_out: Vec::new(),
            is_failing: false,
            is_explained: false,
            is_complete: false,
        }
    }

    pub fn ticket(&self) -> u64 {
        self.ticket
    }

    /// The surroundings are at fault: the records are sent again after a backoff.
    pub fn retry(&mut self, indexes: impl IntoIterator<Item = u32>, failure: &Failure) {
        if !std::mem::replace(&mut self.is_explained, true) {
            self.status.fail(failure.clone());
        }
        self.send_again(indexes, Outcome::Retry(failure.fault));
    }

    /// Completes a send of which nothing was delivered.
    pub fn retry_all(mut self, failure: &Failure) {
        self.retry(0..self.count, failure);
        self.complete();
    }

    /// Neither the records nor the surroundings are at fault, as when they shared a batch with a
    /// bad one. They are sent again in order, with no backoff, and are never given up for this.
    pub fn resend(&mut self, indexes: impl IntoIterator<Item = u32>) {
        self.send_again(indexes, Outcome::Resend);
    }

    fn send_again(&mut self, indexes: impl IntoIterator<Item = u32>, outcome: Outcome) {
        // New sends stop at once, to keep order.
        if !std::mem::replace(&mut self.is_failing, true) {
            self.report(Report::Failing);
        }
        let outcomes = indexes.into_iter().map(|index| (index, outcome.clone()));
        self.outcomes.extend(outcomes);
    }

    /// This record is at fault, and becomes a dead letter.
    pub fn reject(&mut self, index: u32, rejection: Rejection) {
        self.outcomes.push((index, Outcome::Rejected(rejection)));
    }

    /// Rejects the records with these ascending indexes before anything else is said. From then on
    /// the receipt is for the others, which are numbered anew.
    pub fn leave_out(&mut self, rejected: Vec<(u32, Rejection)>) {
        self.count -= rejected.len() as u32;
        self.left_out = rejected;
    }

    /// Gives the outcomes the indexes that the driver knows.
    fn restore_left_out(&mut self) {
        let left_out = std::mem::take(&mut self.left_out);
        let kept_before = (0..).zip(&left_out).map(|(nth, (index, _))| index - nth);
        let kept_before: Vec<u32> = kept_before.collect();
        for (index, _) in &mut self.outcomes {
            *index += kept_before.partition_point(|kept| kept <= index) as u32;
        }
        for (index, rejection) in left_out {
            self.reject(index, rejection);
        }
    }

    /// The records that are retried may be at fault themselves, and would then hold up the rest for
    /// ever. Their next send has later records behind them, whose fate can tell.
    pub fn ask_for_company(&self) {
        let ticket = self.ticket;
        self.report(Report::Unsure { ticket });
    }

    /// Starts the send's timeout anew.
    pub fn keep_alive(&self) {
        let ticket = self.ticket;
        self.report(Report::Alive { ticket });
    }

    /// Says that every record without another outcome has been delivered.
    pub fn complete(mut self) {
        self.is_complete = true;
    }

    pub fn close(self, failure: Failure) {
        self.status.fail(failure);
        self.report(Report::Closed);
    }

    fn report(&self, report: Report) {
        // Unheard, the records have been or will be sent again.
        let _ = self.reports.send(report);
        self.driver.unpark();
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if !self.is_complete {
            // The first outcome of a record is the one that counts.
            self.resend(0..self.count);
        }
        self.restore_left_out();
        let (ticket, outcomes) = (self.ticket, std::mem::take(&mut self.outcomes));
        self.report(Report::Done { ticket, outcomes });
    }
}
