//! When to send again, when to stop waiting for an answer, and when to give up.

use std::time::{Duration, Instant};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// Each timeout in a row doubles the next, this often, so that a slow link gets a batch through.
const MAX_TIMEOUT_DOUBLINGS: u32 = 2;
/// An output that asks for more resends than this, and settles nothing, is made to back off.
const MAX_FRUITLESS_RESENDS: u32 = 32;

pub struct Pacing {
    timeout: Duration,
    give_up_after: Option<Duration>,
    /// Nothing is sent until then, nor until every send has been answered.
    resume_at: Option<Instant>,
    has_backed_off: bool,
    backoff: Duration,
    timeouts: u32,
    fruitless_resends: u32,
    /// Since when nothing has been delivered, if sends have failed meanwhile.
    failing_since: Option<Instant>,
}

impl Pacing {
    pub fn new(spec: &spoolship_crds::Output) -> Self {
        Self {
            timeout: spec.timeout(),
            give_up_after: spec.give_up_after(),
            resume_at: None,
            has_backed_off: false,
            backoff: FIRST_BACKOFF,
            timeouts: 0,
            fruitless_resends: 0,
            failing_since: None,
        }
    }

    pub fn resume_at(&self) -> Option<Instant> {
        self.resume_at
    }

    pub fn resume(&mut self) {
        (self.resume_at, self.has_backed_off) = (None, false);
    }

    /// Holds new sends back until those in flight are answered.
    pub fn pause(&mut self) {
        if self.resume_at.is_none() {
            self.resume_at = Some(Instant::now());
            self.fruitless_resends += 1;
            if self.fruitless_resends > MAX_FRUITLESS_RESENDS {
                self.back_off();
            }
        }
    }

    /// However many sends fail together, the wait grows once.
    pub fn back_off(&mut self) {
        if !std::mem::replace(&mut self.has_backed_off, true) {
            // Jitter keeps a fleet from retrying in step.
            let wait = self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            let longest = self
                .give_up_after
                .map_or(LONGEST_BACKOFF, |after| after / 2);
            self.resume_at = Some(Instant::now() + wait);
            self.backoff = (self.backoff * 2).min(longest.min(LONGEST_BACKOFF));
        }
    }

    /// A send that was made at `sent_at` has to be retried.
    pub fn fail(&mut self, sent_at: Instant) {
        self.failing_since.get_or_insert(sent_at);
        self.back_off();
    }

    /// The destination has taken or rejected something.
    pub fn note_progress(&mut self) {
        (self.fruitless_resends, self.failing_since) = (0, None);
        // A destination that takes a part of each batch is busy, not down.
        self.backoff = FIRST_BACKOFF;
    }

    /// Events were given up, so the next batch has its own chance soon.
    pub fn note_given_up(&mut self) {
        self.backoff = FIRST_BACKOFF;
        self.resume_at = self.resume_at.min(Some(Instant::now() + FIRST_BACKOFF));
    }

    /// A whole send was answered within `waited`.
    pub fn note_answer(&mut self, waited: Duration) {
        if waited < self.timeout {
            self.timeouts = 0;
        }
    }

    pub fn note_timeout(&mut self) {
        self.timeouts = (self.timeouts + 1).min(MAX_TIMEOUT_DOUBLINGS);
    }

    /// How long the oldest send may go unanswered.
    pub fn patience(&self) -> Duration {
        let patience = self.timeout * (1 << self.timeouts);
        patience.min(self.give_up_after.unwrap_or(Duration::MAX))
    }

    /// Whether only one send at a time should find out if the destination is back.
    pub fn is_probing(&self) -> bool {
        self.failing_since.is_some() && self.give_up_after.is_none()
    }

    /// Whether events that have just failed are to be given up. They have been queued for `age`,
    /// and were first sent at `first_sent_at`. Time spent waiting behind an outage counts too.
    pub fn gives_up(&self, age: Duration, first_sent_at: Instant) -> bool {
        let outage = self.failing_since.map_or(Duration::ZERO, |at| at.elapsed());
        let failing_for = first_sent_at.elapsed().max(outage.min(age));
        self.give_up_after.is_some_and(|after| failing_for >= after)
    }
}
