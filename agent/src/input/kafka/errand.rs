//! A blocking call, made on a thread of its own so that polling goes on.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use crate::pipeline::spawn;

/// Runs one call at a time, and wakes its owner with the answer.
pub struct Errand<T> {
    answer: Option<Receiver<T>>,
    rested_since: Option<Instant>,
}

impl<T> Default for Errand<T> {
    fn default() -> Self {
        Self {
            answer: None,
            rested_since: None,
        }
    }
}

impl<T: Send + 'static> Errand<T> {
    pub fn is_running(&self) -> bool {
        self.answer.is_some()
    }

    /// Whether the last call, if there was one, ended this long ago.
    pub fn has_rested(&self, rest: Duration) -> bool {
        !self.is_running() && self.rested_since.is_none_or(|at| at.elapsed() >= rest)
    }

    /// Makes the next call due at once.
    pub fn hurry(&mut self) {
        self.rested_since = None;
    }

    /// If no thread can be started, the call is simply due again after its rest.
    pub fn start(&mut self, call: impl FnOnce() -> T + Send + 'static) {
        let ((sender, answer), owner) = (mpsc::channel(), thread::current());
        let started = spawn("kafka-errand", move || {
            // Nobody listens to an errand that was forgotten.
            let _ = sender.send(call());
            owner.unpark();
        });
        self.answer = started.ok().map(|_| answer);
        self.rested_since = Some(Instant::now());
    }

    pub fn take_answer(&mut self) -> Option<T> {
        let answer = self.answer.as_ref()?.try_recv().ok()?;
        (self.answer, self.rested_since) = (None, Some(Instant::now()));
        Some(answer)
    }
}
