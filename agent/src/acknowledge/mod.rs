//! Tells network senders what became of their events.
//!
//! An input hands a [`Parcel`] to its [`Inlet`] and gets a [`Ticket`]. The [`SenderLane`] commits
//! it. Under `Spooled` that settles the ticket; under `Delivered` the [`Tracker`] does, once every
//! required output has vouched for the events.

mod inlet;
mod lane;
mod parcel;
mod tracker;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::output::Reason;

pub use inlet::{Inlet, Permit, WhenFull};
pub use lane::SenderLane;
pub use parcel::{Envelope, MAX_EVENT_BYTES, Parcel, ParcelBuilder, ParcelError};
pub use tracker::{Tracker, Witness};

/// If it ends without a verdict, the agent is stopping: the events may or may not arrive, and the
/// sender must not be told of success. Dropping it withdraws a parcel that is not yet spooled.
pub type Ticket = oneshot::Receiver<Verdict>;

#[derive(Debug)]
pub enum Verdict {
    /// The only success. Under `Delivered`, `rejected` are the events that became dead letters.
    Accepted { rejected: Vec<RejectedEvent> },
    /// None was spooled, for this reason. Only with [`WhenFull::Refuse`].
    Refused(Arc<str>),
    /// They were spooled, and some were then lost to `whenFull` or to damage: send them again.
    Discarded,
}

/// One for each required output that rejected the event, by ascending index.
#[derive(Debug)]
pub struct RejectedEvent {
    /// Its place in the parcel.
    pub index: u32,
    pub output: Arc<str>,
    pub reason: Reason,
    /// The destination's words, for the first hundred of a parcel.
    pub detail: Option<Arc<str>>,
}

/// The way back to a sender. Until it is used or dropped, its events count as unacknowledged, even
/// if the sender has gone.
struct Reply {
    sender: oneshot::Sender<Verdict>,
    permit: OwnedSemaphorePermit,
}

impl Reply {
    fn send(self, verdict: Verdict) {
        // The sender may use the room as soon as it hears.
        drop(self.permit);
        let _ = self.sender.send(verdict);
    }
}
