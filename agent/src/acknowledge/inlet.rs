//! A network input's way into the spool, and its bound on unacknowledged events.

use std::sync::Arc;

use spoolship_crds::Acknowledge;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::lane::{Door, Request};
use super::{Parcel, Reply, Ticket};

/// The least that a parcel counts for, which bounds their number as well.
const LEAST_CHARGE_BYTES: usize = 1 << 10;

/// What becomes of a parcel while the spool is full or failing. It is never dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Wait,
    Refuse,
}

/// Room for a parcel among the input's unacknowledged events.
pub struct Permit(OwnedSemaphorePermit);

/// Works from any thread, with or without a runtime.
#[derive(Clone)]
pub struct Inlet {
    input: usize,
    room: Arc<Semaphore>,
    limit_bytes: usize,
    door: Arc<Door>,
}

impl Inlet {
    pub(super) fn new(input: usize, room: Arc<Semaphore>, door: Arc<Door>) -> Self {
        Self {
            input,
            limit_bytes: room.available_permits(),
            room,
            door,
        }
    }

    /// The input's `maxUnacknowledged`.
    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// Why the spool takes no parcel just now, if it does not.
    pub fn blockage(&self) -> Option<Arc<str>> {
        self.door.blockage()
    }

    /// A parcel larger than the limit is let in alone.
    fn charge(&self, bytes: usize) -> u32 {
        bytes.max(LEAST_CHARGE_BYTES).min(self.limit_bytes) as u32
    }

    /// `bytes` is the parcel's [`Parcel::size_bytes`].
    pub fn try_reserve(&self, bytes: usize) -> Option<Permit> {
        let permit = self.room.clone().try_acquire_many_owned(self.charge(bytes));
        permit.ok().map(Permit)
    }

    /// Waits for room, in turn.
    pub async fn reserve(&self, bytes: usize) -> Permit {
        match self
            .room
            .clone()
            .acquire_many_owned(self.charge(bytes))
            .await
        {
            Ok(permit) => Permit(permit),
            // The semaphore is never closed.
            Err(_) => std::future::pending().await,
        }
    }

    /// Parcels are spooled whole or not at all, in the order that they are submitted. Their
    /// verdicts may come in any order.
    pub fn submit(
        &self,
        parcel: Parcel,
        Permit(permit): Permit,
        mode: Acknowledge,
        when_full: WhenFull,
    ) -> Ticket {
        let (sender, ticket) = oneshot::channel();
        self.door.push(Request {
            input: self.input,
            batch: parcel.batch,
            mode,
            when_full,
            reply: Reply { sender, permit },
        });
        ticket
    }
}
