//! Drives one output: takes events from a feed, sends, retries, and settles them in order.

mod batch;
mod driver;
mod encoder;
mod pacing;
mod spool_feed;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{JoinHandle, Thread};

use crate::error::Error;
use crate::event::EventSet;
use crate::output::{Failure, Rejection};
use crate::pipeline::spawn;

pub use driver::Driver;
pub use spool_feed::SpoolFeed;

/// Where a driver's events come from, and where it reports what became of them.
pub trait Feed: Send {
    type Set: EventSet + Send + Sync;

    /// `None` when there is nothing now. The driver then parks its thread.
    fn next(&mut self) -> Result<Option<Self::Set>, Failure>;

    /// Whether `next` will never have more, so that the driver ends once all is settled.
    fn is_exhausted(&self) -> bool {
        false
    }

    /// Whether the set has been discarded and counted meanwhile, so that it is not sent again.
    fn has_discarded(&self, _set: &Self::Set) -> bool {
        false
    }

    /// Told of the events that a processor or the output's condition kept from being sent.
    fn note_filtered(&mut self, _set: &Self::Set, _indexes: &[u32]) {}

    /// Takes charge of rejected events. After an error they are offered again, and until then
    /// nothing more is sent.
    fn keep_rejected(&mut self, rejected: &[Rejected<'_, Self::Set>]) -> Result<(), Failure>;

    /// Each of the set's events before this index has been delivered, filtered out or kept as
    /// rejected, and so has every event of earlier sets. It may be said more than once.
    fn settle(&mut self, set: &Self::Set, before: u32);
}

/// Events of one set, by ascending index.
pub struct Rejected<'a, S> {
    pub set: &'a S,
    pub events: &'a [(u32, Rejection)],
}

pub struct DeliveryHandle {
    stopping: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl DeliveryHandle {
    pub fn spawn(name: &str, mut driver: Driver<SpoolFeed>) -> Result<Self, Error> {
        let stopping = Arc::new(AtomicBool::new(false));
        let thread = spawn(&format!("out-{name}"), {
            let stopping = stopping.clone();
            move || {
                driver.run(&stopping);
                // Closing a client can take seconds, and the process is about to end.
                std::mem::forget(driver);
            }
        })?;
        Ok(Self { stopping, thread })
    }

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
