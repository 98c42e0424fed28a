//! Gathers events into parcels, submits those, and takes their verdicts to the ledgers.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use spoolship_crds::Acknowledge;

use super::ledger::{Claim, Ledger};
use crate::acknowledge::{Inlet, Parcel, ParcelBuilder, ParcelError, Ticket, Verdict, WhenFull};

const PARCEL_BYTES: usize = 256 << 10;
/// RabbitMQ drops a connection that is not read, and sends everything again. So what `prefetch`
/// lets it send is read ahead of `maxUnacknowledged`, up to this much before compression.
const MAX_WAITING_BYTES: usize = 64 << 20;

/// Each claim, with the place in its parcel of the first event that it covers.
type Claims = Vec<(u32, Claim)>;

struct Submitted {
    ticket: Ticket,
    claims: Claims,
    nacks_rejected: bool,
}

pub struct Parcels {
    inlet: Inlet,
    mode: Acknowledge,
    nacks_rejected: bool,
    builder: ParcelBuilder,
    /// Of the parcel that is being built: its latest source, its events and their claims.
    source: String,
    count: u32,
    claims: Claims,
    /// Whether the last claim is for whole messages.
    can_extend: bool,
    waiting: VecDeque<(Parcel, Claims)>,
    waiting_bytes: usize,
    submitted: FuturesUnordered<Submitted>,
}

impl Parcels {
    pub fn new(
        input: &str,
        inlet: Inlet,
        mode: Acknowledge,
        nacks_rejected: bool,
    ) -> Result<Self, ParcelError> {
        Ok(Self {
            inlet,
            mode,
            nacks_rejected,
            builder: ParcelBuilder::new(input, None)?,
            source: String::new(),
            count: 0,
            claims: Claims::new(),
            can_extend: false,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            submitted: FuturesUnordered::new(),
        })
    }

    pub fn has_room(&self) -> bool {
        self.waiting_bytes < MAX_WAITING_BYTES
    }

    /// Note each event that is pushed.
    pub fn builder(&mut self, queue: &str) -> Result<&mut ParcelBuilder, ParcelError> {
        if self.source != queue {
            self.builder.set_source(queue)?;
            queue.clone_into(&mut self.source);
        }
        Ok(&mut self.builder)
    }

    pub fn note_message(&mut self, ledger: &Ledger, tag: u64) -> Result<(), ParcelError> {
        let last = self.claims.last().filter(|_| self.can_extend);
        if !last.is_some_and(|(_, claim)| ledger.extend(claim, tag)) {
            self.claims.push((self.count, ledger.claim(tag)));
        }
        self.can_extend = true;
        self.note_event()
    }

    pub fn note_part(&mut self, claim: Claim) -> Result<(), ParcelError> {
        self.claims.push((self.count, claim));
        self.can_extend = false;
        self.note_event()
    }

    fn note_event(&mut self) -> Result<(), ParcelError> {
        self.count += 1;
        if self.builder.size_bytes() >= PARCEL_BYTES.min(self.inlet.limit_bytes() / 4) {
            self.seal()?;
        }
        Ok(())
    }

    /// Ends the parcel that is being built.
    pub fn seal(&mut self) -> Result<(), ParcelError> {
        if std::mem::take(&mut self.count) > 0 {
            self.source.clear();
            let claims = std::mem::take(&mut self.claims);
            let parcel = self.builder.finish()?;
            self.waiting_bytes += parcel.size_bytes();
            self.waiting.push_back((parcel, claims));
        }
        Ok(())
    }

    /// Submits as many as `maxUnacknowledged` allows. Only a verdict makes room for more.
    pub fn submit(&mut self) {
        while let Some((parcel, claims)) = self.waiting.pop_front() {
            let bytes = parcel.size_bytes();
            if !claims.iter().all(|(_, claim)| claim.is_void()) {
                let Some(permit) = self.inlet.try_reserve(bytes) else {
                    return self.waiting.push_front((parcel, claims));
                };
                self.submitted.push(Submitted {
                    ticket: self.inlet.submit(parcel, permit, self.mode, WhenFull::Wait),
                    claims,
                    nacks_rejected: self.nacks_rejected,
                });
            }
            self.waiting_bytes -= bytes;
        }
    }

    /// Leaves what has not been submitted to the broker.
    pub fn drop_waiting(&mut self) {
        // A parcel that cannot be finished is gone as well.
        let _ = self.seal();
        self.waiting.clear();
        self.waiting_bytes = 0;
    }

    /// Waits for a verdict, and settles all that have come. It may be cancelled.
    pub async fn settle(&mut self) {
        if self.submitted.next().await.is_none() {
            std::future::pending::<()>().await;
        }
        while let Some(Some(())) = self.submitted.next().now_or_never() {}
    }
}

impl Future for Submitted {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let verdict = ready!(self.ticket.poll_unpin(context));
        let mut claims = std::mem::take(&mut self.claims).into_iter().peekable();
        match verdict {
            Ok(Verdict::Accepted { rejected }) => {
                let rejected = rejected.iter().filter(|_| self.nacks_rejected);
                let mut rejected = rejected.map(|event| event.index).peekable();
                while let Some((start, claim)) = claims.next() {
                    let end = claims.peek().map_or(u32::MAX, |(next, _)| *next);
                    let own = std::iter::from_fn(|| rejected.next_if(|index| *index < end));
                    claim.accept(own.map(|index| index - start).collect::<Vec<_>>());
                }
            }
            Ok(Verdict::Discarded | Verdict::Refused(_)) => {
                claims.for_each(|(_, claim)| claim.discard());
            }
            // The agent is stopping, and closing the connection gives them back.
            Err(_) => {}
        }
        Poll::Ready(())
    }
}
