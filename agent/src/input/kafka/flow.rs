//! Moves records from librdkafka through the pool to the inlet, and pushes back the other way.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Message, Offset};

use super::Lasting;
use super::client::{Consumer, Name, list_at, list_of};
use super::decode::Piece;
use super::partition::{Partition, Phase};
use super::pool::{Claim, Pool};
use super::queries::{Doubt, TIMEOUT};
use crate::acknowledge::WhenFull;
use crate::input::service::Surroundings;

/// Of records that have been polled and are not yet with the inlet.
const MAX_HELD_BYTES: usize = 4 << 20;
/// A pause throws the prefetch away, so a short wait for room is sat out without polling.
const PAUSE_AFTER: Duration = Duration::from_secs(1);
/// With no wait at all, a line of librdkafka's log would pass for an empty queue.
const POLL_WAIT: Duration = Duration::from_millis(1);
/// The most records of one turn.
const TURN_RECORDS: usize = 4096;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Why polling ended.
pub enum Polled {
    Dry,
    NoRoom,
    More,
    Failed(KafkaError),
}

pub struct Flow {
    /// Sorted by name.
    pub partitions: Vec<Partition>,
    /// Decoded, and waiting for room among the unacknowledged events.
    ready: VecDeque<(Claim, Piece)>,
    full_since: Option<Instant>,
    waker: Waker,
}

fn size_of_piece(piece: &Piece) -> usize {
    piece.parcel.as_ref().map_or(0, |p| p.size_bytes())
}

impl Flow {
    pub fn new() -> Self {
        Self {
            partitions: Vec::new(),
            ready: VecDeque::new(),
            full_since: None,
            waker: Arc::new(Unpark(thread::current())).into(),
        }
    }

    fn place_of(&self, topic: &str, number: i32) -> Result<usize, usize> {
        (self.partitions).binary_search_by(|p| (&*p.name.0, p.name.1).cmp(&(topic, number)))
    }

    pub fn get(&mut self, (topic, number): &Name) -> Option<&mut Partition> {
        let place = self.place_of(topic, *number).ok()?;
        self.partitions.get_mut(place)
    }

    pub fn claimed(&mut self, claim: &Claim) -> Option<&mut Partition> {
        self.get(&claim.name).filter(|p| p.honours(claim))
    }

    pub fn add(&mut self, partition: Partition) {
        if let Err(place) = self.place_of(&partition.name.0, partition.name.1) {
            self.partitions.insert(place, partition);
        }
    }

    fn is_blocked(&self) -> bool {
        (self.full_since).is_some_and(|since| since.elapsed() >= PAUSE_AFTER)
    }

    /// Takes records while there is room. When blocked it polls all the same, to stay in the group.
    pub fn poll(&mut self, consumer: &Consumer, pool: &Pool) -> Polled {
        let chunks = self.partitions.iter().map(Partition::held_bytes);
        let pieces = self.ready.iter().map(|(_, piece)| size_of_piece(piece));
        let mut held = pool.held_bytes() + chunks.chain(pieces).sum::<usize>();
        // Fetching resumes only once it is worth it.
        let limit = MAX_HELD_BYTES / if self.is_blocked() { 2 } else { 1 };
        self.full_since = (held >= limit).then(|| self.full_since.unwrap_or_else(Instant::now));
        let is_silent = (self.partitions.iter()).all(|p| p.is_paused || !p.is_fetched);
        for _ in 0..TURN_RECORDS {
            if held >= limit && !is_silent {
                return Polled::NoRoom;
            }
            match consumer.poll(POLL_WAIT) {
                None => return Polled::Dry,
                Some(Err(error)) => return Polled::Failed(error),
                Some(Ok(message)) => {
                    if let Ok(place) = self.place_of(message.topic(), message.partition()) {
                        held += self.partitions[place].take(&message);
                    }
                }
            }
        }
        Polled::More
    }

    /// Returns whether it made room.
    pub fn advance(&mut self, lasting: &mut Lasting) -> bool {
        let Lasting {
            pool, surroundings, ..
        } = lasting;
        while let Some((claim, decoded)) = pool.take() {
            if let Some(partition) = self.claimed(&claim) {
                partition.end_decoding(decoded.halt);
                surroundings.status().unparsed.inc_by(decoded.unparsed);
                let pieces = decoded.pieces.into_iter();
                (self.ready).extend(pieces.map(|piece| (claim.clone(), piece)));
            }
        }
        let waiting = self.ready.len();
        self.submit(surroundings);
        let mut context = Context::from_waker(&self.waker);
        for partition in &mut self.partitions {
            partition.hear_verdicts(&mut context);
            if let Some(chunk) = partition.begin_decoding() {
                pool.give(partition.claim(), chunk);
            }
        }
        self.ready.len() < waiting
    }

    fn submit(&mut self, surroundings: &Surroundings) {
        let (inlet, mode) = (&surroundings.inlet, surroundings.acknowledge);
        while let Some((claim, piece)) = self.ready.pop_front() {
            let Some(partition) = self.claimed(&claim) else {
                continue;
            };
            let permit = (piece.parcel.as_ref()).map(|p| inlet.try_reserve(p.size_bytes()));
            if let Some(None) = permit {
                return self.ready.push_front((claim, piece));
            }
            let ticket = (piece.parcel.zip(permit.flatten()))
                .map(|(parcel, permit)| inlet.submit(parcel, permit, mode, WhenFull::Wait));
            partition.await_verdict(ticket, piece.next);
        }
    }

    /// Makes librdkafka fetch what is wanted, from where it is wanted. It has to run between a
    /// rewind and the next poll.
    pub fn steer(&mut self, consumer: &Consumer) -> KafkaResult<()> {
        let is_blocked = self.is_blocked();
        for partition in &mut self.partitions {
            // Until a chosen start is committed, a restart would choose another.
            if partition.phase == Phase::Located && partition.committed.is_some() {
                consumer.incremental_assign(&list_at([(&partition.name, &partition.next)])?)?;
                (partition.phase, partition.is_fetched) = (Phase::Reading, true);
                partition.moved_at = Instant::now();
            }
            let must_pause = is_blocked || !partition.wants_records();
            if partition.is_fetched && must_pause != partition.is_paused {
                match must_pause {
                    true => consumer.pause(&list_of([&partition.name]))?,
                    false => consumer.resume(&list_of([&partition.name]))?,
                }
                partition.is_paused = must_pause;
            }
        }
        let rewound = self.partitions.iter_mut().filter(|p| p.must_seek);
        let sought = rewound
            .filter(|p| p.phase == Phase::Reading)
            .try_for_each(|p| {
                p.must_seek = false;
                consumer.seek(&p.name.0, p.name.1, Offset::Offset(p.next), TIMEOUT)
            });
        // A partition that has stopped on an error cannot seek.
        sought.or_else(|_| self.doubt_positions(consumer))
    }

    /// librdkafka has stopped fetching a partition and does not say which, so all start afresh.
    pub fn doubt_positions(&mut self, consumer: &Consumer) -> KafkaResult<()> {
        let is_reading = |partition: &Partition| partition.phase == Phase::Reading;
        if self.partitions.iter().any(is_reading) {
            self.stop_fetching(consumer, is_reading)?;
        }
        for partition in self.partitions.iter_mut().filter(|p| is_reading(p)) {
            partition.phase = Phase::Locating(Doubt::OutOfRange);
        }
        Ok(())
    }

    /// Also answers a revocation.
    pub fn stop_fetching(
        &mut self,
        consumer: &Consumer,
        is_meant: impl Fn(&Partition) -> bool,
    ) -> KafkaResult<()> {
        let fetched = self.partitions.iter_mut().filter(|p| p.is_fetched);
        let stopped: Vec<_> = fetched.filter(|p| is_meant(p)).collect();
        // A pause would outlast the assignment.
        let paused = stopped.iter().filter(|p| p.is_paused);
        consumer.resume(&list_of(paused.map(|p| &p.name)))?;
        consumer.incremental_unassign(&list_of(stopped.iter().map(|p| &p.name)))?;
        for partition in stopped {
            (
                partition.is_fetched,
                partition.is_paused,
                partition.must_seek,
            ) = (false, false, false);
        }
        Ok(())
    }
}
