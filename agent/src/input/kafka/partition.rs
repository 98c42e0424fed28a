//! One assigned partition: how far it has been read, acknowledged and committed.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rdkafka::message::{BorrowedMessage, Message};

use super::chunk::Chunk;
use super::client::Name;
use super::pool::Claim;
use super::queries::Doubt;
use crate::acknowledge::{Ticket, Verdict};

const CHUNK_BYTES: usize = 256 << 10;
/// How long a partition rests when its records cannot be decoded just now.
const HOLD: Duration = Duration::from_secs(2);
/// An end that is older than this says nothing about the lag.
const END_LASTS: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Locating(Doubt),
    /// It is fetched once its position is one that the group has, or can do without.
    Located,
    Reading,
    /// Only its open tickets matter now.
    Leaving,
}

pub struct Partition {
    pub name: Name,
    pub phase: Phase,
    /// librdkafka's side: whether it is assigned there, paused, and has to be sent back to `next`.
    pub is_fetched: bool,
    pub is_paused: bool,
    pub must_seek: bool,
    /// The offset after all that has been taken, and when it last moved.
    pub next: i64,
    pub moved_at: Instant,
    /// The offset after the last record that was taken. A gap may follow it.
    after_last_record: i64,
    /// All before it was accepted. `None` until the partition has been located.
    pub acknowledged: Option<i64>,
    pub committed: Option<i64>,
    pub end: Option<(i64, Instant)>,
    /// With `--once`, nothing is taken from here on.
    pub goal: i64,
    has_met_goal: bool,
    /// Why its records could not be decoded, and when.
    pub halt: Option<(String, Instant)>,
    lease: u64,
    chunks: VecDeque<Chunk>,
    is_decoding: bool,
    /// In order, each with the offset that its acceptance allows. A gap has no ticket.
    tickets: VecDeque<(Option<Ticket>, i64)>,
}

fn new_lease() -> u64 {
    static LEASES: AtomicU64 = AtomicU64::new(0);
    LEASES.fetch_add(1, Relaxed)
}

impl Partition {
    pub fn new(name: Name, doubt: Doubt, goal: i64) -> Self {
        Self {
            name,
            phase: Phase::Locating(doubt),
            is_fetched: false,
            is_paused: false,
            must_seek: false,
            next: 0,
            moved_at: Instant::now(),
            after_last_record: 0,
            acknowledged: None,
            committed: None,
            end: None,
            goal,
            has_met_goal: false,
            halt: None,
            lease: new_lease(),
            chunks: VecDeque::new(),
            is_decoding: false,
            tickets: VecDeque::new(),
        }
    }

    /// Forgets all that is under way.
    pub fn start_at(&mut self, offset: i64) {
        self.drop_unsubmitted();
        self.tickets.clear();
        self.acknowledged = Some(offset);
        self.read_again_from(offset);
    }

    fn read_again_from(&mut self, offset: i64) {
        self.chunks.clear();
        (self.next, self.after_last_record) = (offset, offset);
        (self.must_seek, self.has_met_goal) = (self.is_fetched, false);
        self.moved_at = Instant::now();
    }

    fn drop_unsubmitted(&mut self) {
        (self.lease, self.is_decoding) = (new_lease(), false);
        self.chunks.clear();
    }

    pub fn leave(&mut self) {
        self.drop_unsubmitted();
        self.phase = Phase::Leaving;
    }

    pub fn wants_records(&self) -> bool {
        let is_held = (self.halt.as_ref()).is_some_and(|(_, at)| at.elapsed() < HOLD);
        self.phase == Phase::Reading && !self.has_met_goal && !is_held
    }

    fn open_chunk(&mut self) -> &mut Chunk {
        if (self.chunks.back()).is_none_or(|last| last.size_bytes() >= CHUNK_BYTES) {
            self.chunks.push_back(Chunk::default());
        }
        let last = self.chunks.len() - 1;
        &mut self.chunks[last]
    }

    /// Returns how many more bytes it holds.
    pub fn take(&mut self, message: &BorrowedMessage<'_>) -> usize {
        let offset = message.offset();
        // A pause can make librdkafka repeat what it has already handed over.
        if self.phase != Phase::Reading || offset < self.after_last_record {
            return 0;
        }
        if offset >= self.goal {
            self.has_met_goal = true;
            self.skip_to(offset, 0);
            return 0;
        }
        self.after_last_record = offset.saturating_add(1);
        self.next = self.next.max(self.after_last_record);
        let (next, chunk) = (self.next, self.open_chunk());
        let before = chunk.size_bytes();
        chunk.push(message);
        chunk.next = next;
        chunk.size_bytes() - before
    }

    /// There is no record to take before this offset. Of those skipped, `expired` are a loss.
    pub fn skip_to(&mut self, offset: i64, expired: u64) {
        // What has expired lies behind even when the goal is among it.
        let next = if expired > 0 {
            offset
        } else {
            offset.min(self.goal)
        };
        if next > self.next {
            self.next = next;
            let chunk = self.open_chunk();
            chunk.next = next;
            chunk.expired += expired;
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.chunks.iter().map(Chunk::size_bytes).sum()
    }

    pub fn claim(&self) -> Claim {
        let (name, lease) = (self.name.clone(), self.lease);
        Claim { name, lease }
    }

    pub fn honours(&self, claim: &Claim) -> bool {
        self.lease == claim.lease
    }

    pub fn begin_decoding(&mut self) -> Option<Chunk> {
        let chunk = self.chunks.pop_front_if(|_| !self.is_decoding)?;
        (self.is_decoding, self.moved_at) = (true, Instant::now());
        Some(chunk)
    }

    pub fn end_decoding(&mut self, halt: Option<(i64, String)>) {
        self.is_decoding = false;
        self.halt = halt.map(|(offset, why)| {
            self.read_again_from(offset);
            (why, Instant::now())
        });
    }

    pub fn await_verdict(&mut self, ticket: Option<Ticket>, next: i64) {
        self.tickets.push_back((ticket, next));
    }

    /// Later verdicts wait in their tickets until the earlier ones have come.
    pub fn hear_verdicts(&mut self, context: &mut Context) {
        while let Some((ticket, next)) = self.tickets.front_mut() {
            match ticket.as_mut().map(|ticket| Pin::new(ticket).poll(context)) {
                Some(Poll::Pending) => return,
                None | Some(Poll::Ready(Ok(Verdict::Accepted { .. }))) => {
                    self.acknowledged = Some(*next);
                    self.tickets.pop_front();
                }
                Some(Poll::Ready(Ok(Verdict::Discarded | Verdict::Refused(_)))) => {
                    self.start_at(self.acknowledged.unwrap_or_default());
                }
                // The agent is stopping.
                Some(Poll::Ready(Err(_))) => {
                    self.tickets.clear();
                    self.leave();
                }
            }
        }
    }

    pub fn awaits_verdicts(&self) -> bool {
        !self.tickets.is_empty()
    }

    pub fn abandon_tickets(&mut self) {
        self.tickets.clear();
    }

    pub fn uncommitted(&self) -> Option<i64> {
        self.acknowledged.filter(|at| Some(*at) != self.committed)
    }

    /// Whether a broker has said that there are offsets left to take.
    pub fn is_behind(&self) -> bool {
        let is_fetching = self.wants_records() && !self.is_paused;
        is_fetching && (self.end).is_some_and(|(end, _)| self.next < end.min(self.goal))
    }

    pub fn lag(&self) -> Option<u64> {
        let (end, _) = self.end.filter(|(_, at)| at.elapsed() < END_LASTS)?;
        Some((end.max(self.next) - self.committed?).max(0) as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use tokio::sync::oneshot::{self, Sender};

    use super::*;

    fn awaiting<const N: usize>(nexts: [i64; N]) -> (Partition, [Sender<Verdict>; N]) {
        let mut partition = Partition::new(("raw".into(), 0), Doubt::Assigned, i64::MAX);
        partition.start_at(5);
        (partition.phase, partition.is_fetched) = (Phase::Reading, true);
        let senders = nexts.map(|next| {
            let (sender, ticket) = oneshot::channel();
            partition.next = next;
            partition.await_verdict(Some(ticket), next);
            sender
        });
        (partition, senders)
    }

    fn accept(sender: Sender<Verdict>) {
        let rejected = Vec::new();
        assert!(sender.send(Verdict::Accepted { rejected }).is_ok());
    }

    fn acknowledged(partition: &mut Partition) -> Option<i64> {
        partition.hear_verdicts(&mut Context::from_waker(Waker::noop()));
        partition.acknowledged
    }

    #[test]
    fn the_offset_moves_in_order_whatever_the_order_of_verdicts() {
        let (mut partition, [first, second, _third]) = awaiting([10, 20, 30]);
        accept(second);
        assert_eq!(acknowledged(&mut partition), Some(5));
        accept(first);
        assert_eq!(acknowledged(&mut partition), Some(20));
    }

    #[test]
    fn a_discarded_parcel_is_read_again_with_all_after_it() {
        let (mut partition, [first, second, third]) = awaiting([10, 20, 30]);
        let stale = partition.claim();
        accept(third);
        assert!(second.send(Verdict::Discarded).is_ok());
        accept(first);
        assert_eq!(acknowledged(&mut partition), Some(10));
        assert_eq!((partition.next, partition.must_seek), (10, true));
        assert!(!partition.honours(&stale));
    }

    #[test]
    fn nothing_counts_after_a_ticket_without_a_verdict() {
        let (mut partition, [first, second]) = awaiting([10, 20]);
        accept(second);
        drop(first);
        assert_eq!(acknowledged(&mut partition), Some(5));
        assert!(!partition.wants_records());
    }
}
