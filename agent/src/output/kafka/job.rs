//! One send on its way: its records go out in order, a flight at a time.

use std::sync::mpsc::SyncSender;
use std::time::Instant;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::clients::Lane;
use super::judge::{is_oversize, obstacle, reason};
use super::producer::Producer;
use super::router::{Router, Way};
use super::shape::Shape;
use super::topics::Obstacle;
use crate::output::{Receipt, Record, Records};

/// A change of lane costs two round trips, so this many records between suspects go alone too.
const MAX_GAP_BETWEEN_SUSPECTS: usize = 8;
/// Each of them takes a round trip, and the send's timeout starts anew only between flights.
const MAX_LONE_RECORDS_PER_FLIGHT: usize = 32;

pub struct Job {
    pub records: Records,
    pub receipt: Receipt,
    /// Takes the values' buffer back for another send.
    spares: SyncSender<Vec<u8>>,
    pub made_at: Instant,
    /// The records before this one have been given to a producer.
    pub next: u32,
    pub flight: Option<Lane>,
    is_testing: bool,
    /// The records that went to the fallback, ascending, and why.
    pub diverted: Vec<(u32, Obstacle)>,
    pub refusals: Vec<Refusal>,
    /// Whether something has to be sent again, which nothing may overtake.
    pub has_failed: bool,
}

#[derive(Clone, Copy)]
pub struct Refusal {
    pub index: u32,
    pub code: Code,
    pub lane: Lane,
}

impl Job {
    pub fn new(records: Records, receipt: Receipt, spares: SyncSender<Vec<u8>>) -> Self {
        Self {
            records,
            receipt,
            spares,
            made_at: Instant::now(),
            next: 0,
            flight: None,
            is_testing: false,
            diverted: Vec::new(),
            refusals: Vec::new(),
            has_failed: false,
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.next < self.records.count()
    }

    /// Later sends wait while it may yet turn out that this one has to be repeated.
    pub fn holds_up_others(&self) -> bool {
        self.flight == Some(Lane::Alone) || !self.refusals.is_empty()
    }

    fn unsent(&self) -> impl Iterator<Item = Record<'_>> {
        self.records.iter().skip(self.next as usize)
    }

    /// The lane of the next flight, if that is known.
    pub fn next_lane(&self, router: &Router, shape: &Shape, now: Instant) -> Option<Lane> {
        Some(router.way(&self.unsent().next()?, shape, now)?.lane)
    }

    /// How many records the next flight has, if they go alone.
    fn count_lone(&self, router: &Router, shape: &Shape, now: Instant) -> usize {
        let unsent = self.unsent().take(MAX_LONE_RECORDS_PER_FLIGHT);
        let ways = unsent.map_while(|record| router.way(&record, shape, now));
        let mut count = 0;
        for (offset, way) in ways.enumerate() {
            if way.is_test || offset > count + MAX_GAP_BETWEEN_SUSPECTS {
                break;
            }
            if way.lane == Lane::Alone {
                count = offset + 1;
            }
        }
        count.max(1)
    }

    pub fn take_off(
        &mut self,
        (lane, producer): (Lane, &Producer),
        router: &Router,
        shape: &Shape,
        now: Instant,
    ) {
        let most = match lane {
            Lane::Batched => usize::MAX,
            Lane::Alone => self.count_lone(router, shape, now),
        };
        let fits = |way: &Way<'_>| lane == Lane::Alone || way.lane == Lane::Batched;
        let mut flight = producer.begin(self.receipt.ticket());
        self.flight = Some(lane);
        for record in self.records.iter().skip(self.next as usize).take(most) {
            let Some(way) = router.way(&record, shape, now).filter(fits) else {
                break;
            };
            let index = self.next;
            self.next += 1;
            self.is_testing = way.is_test;
            self.diverted.extend(way.obstacle.map(|why| (index, why)));
            if let Err(code) = flight.add(way.topic, (index, &record), shape) {
                self.refusals.push(Refusal { index, code, lane });
                self.has_failed |= !way.is_test;
                break;
            }
        }
        // Only a test's record goes out again from here. The driver encodes any other anew.
        if !self.has_unsent() && !self.is_testing {
            let _ = self.spares.try_send(self.records.free_values());
        }
    }

    /// Takes the answers to the flight.
    pub fn land(&mut self, failures: Vec<(u32, Code)>, router: &mut Router, shape: &Shape) {
        let Some(lane) = self.flight.take() else {
            return;
        };
        let refusals = (failures.into_iter()).map(|(index, code)| Refusal { index, code, lane });
        let first_new = self.refusals.len();
        self.refusals.extend(refusals);
        if std::mem::take(&mut self.is_testing) {
            self.conclude_test(router, shape);
        } else {
            let mut new = self.refusals[first_new..].iter();
            self.has_failed |= new.any(|r| r.lane == Lane::Batched || reason(r.code).is_none());
        }
        if self.has_unsent() {
            self.receipt.keep_alive();
        }
    }

    /// Nothing has gone out behind a test, so its record can take another way at once.
    fn conclude_test(&mut self, router: &mut Router, shape: &Shape) {
        let index = self.next - 1;
        let record = self.records.iter().nth(index as usize);
        let topic = record.and_then(|record| shape.own_topic(&record));
        let topic = topic.unwrap_or_default();
        let Some(refusal) = self.refusals.last().filter(|last| last.index == index) else {
            return router.topics.note_accepted(topic);
        };
        if record.is_some_and(|record| is_oversize(refusal.code, shape.size_bytes(&record))) {
            // It is rejected, and the topic's next record is the test.
            return;
        }
        let by_record = reason(refusal.code).map(|_| Obstacle::RefusesRecords);
        match obstacle(refusal.code).or(by_record) {
            Some(why) => {
                router.topics.note_refused(topic, why, Instant::now());
                self.refusals.pop();
                self.next = index;
            }
            None => self.has_failed = true,
        }
    }
}
