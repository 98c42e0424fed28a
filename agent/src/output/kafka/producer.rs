//! One librdkafka producer, and the answers that it has had.

use std::sync::atomic::{
    AtomicBool, AtomicU32, Ordering::AcqRel, Ordering::Acquire, Ordering::Release,
};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer,
};

use super::shape::Shape;
use super::worker::Event;
use crate::kafka::{Access, Context};
use crate::monitoring::lock;
use crate::output::{Failure, MAX_BATCHES_IN_FLIGHT, Record};

/// Keeps a slot's count above zero while records are being added.
const STILL_SENDING: u32 = u32::MAX;

pub type Settings = Vec<(String, String)>;

pub struct Producer(ThreadedProducer<Context<Answers>>);

pub struct Answers {
    slots: Box<[Slot]>,
    has_failed: AtomicBool,
    events: Sender<Event>,
}

/// Counts down the answers to one flight, so that only a failure takes a lock.
#[derive(Default)]
struct Slot {
    unanswered: AtomicU32,
    failures: Mutex<Vec<(u32, Code)>>,
}

/// Records of one send that are given to a producer together. Dropping it ends the adding.
pub struct Flight<'a> {
    producer: &'a Producer,
    slot: usize,
    count: u32,
    /// Saves the client a look at the clock for each record.
    timestamp_ms: i64,
}

fn slot_of(ticket: u64) -> usize {
    (ticket % MAX_BATCHES_IN_FLIGHT as u64) as usize
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}

impl Producer {
    pub fn new(
        access: &Arc<Access>,
        settings: Settings,
        events: Sender<Event>,
    ) -> Result<Self, Failure> {
        let slots = (0..MAX_BATCHES_IN_FLIGHT).map(|_| Slot::default());
        let answers = Answers {
            slots: slots.collect(),
            has_failed: AtomicBool::new(false),
            events,
        };
        access.connect(settings, answers).map(Self)
    }

    pub fn client(&self) -> &rdkafka::client::Client<Context<Answers>> {
        self.0.client()
    }

    fn answers(&self) -> &Answers {
        &self.client().context().own
    }

    /// A send has one flight at a time.
    pub fn begin(&self, ticket: u64) -> Flight<'_> {
        let slot = slot_of(ticket);
        (self.answers().slots[slot].unanswered).store(STILL_SENDING, Release);
        Flight {
            producer: self,
            slot,
            count: 0,
            timestamp_ms: jiff::Timestamp::now().as_millisecond(),
        }
    }

    /// The records that failed, once all of the send's flight have been answered.
    pub fn take_answer(&self, ticket: u64) -> Option<Vec<(u32, Code)>> {
        let slot = &self.answers().slots[slot_of(ticket)];
        let is_answered = slot.unanswered.load(Acquire) == 0;
        is_answered.then(|| std::mem::take(&mut *lock(&slot.failures)))
    }

    /// Whether any record has failed since `forgive`.
    pub fn has_failed(&self) -> bool {
        self.answers().has_failed.load(Acquire)
    }

    pub fn forgive(&self) {
        self.answers().has_failed.store(false, Release);
    }

    /// Fails the records that are not in a request, and so makes no duplicates.
    pub fn purge_queue(&self) {
        (self.0).purge(PurgeConfig::default().queue().non_blocking());
    }

    pub fn purge_all(&self) {
        (self.0).purge(PurgeConfig::default().queue().inflight().non_blocking());
    }
}

impl Flight<'_> {
    pub fn add(
        &mut self,
        topic: &str,
        (index, record): (u32, &Record<'_>),
        shape: &Shape,
    ) -> Result<(), Code> {
        let opaque = index as usize * MAX_BATCHES_IN_FLIGHT + self.slot;
        let mut message = BaseRecord::<str, [u8], _>::with_opaque_to(topic, opaque);
        message.payload = Some(record.value);
        message.key = shape.key(record);
        message.timestamp = Some(self.timestamp_ms);
        message.headers = shape.headers(record);
        (self.producer.0.send(message)).map_err(|(error, _)| code_of(&error))?;
        self.count += 1;
        Ok(())
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        (self.producer.answers()).count_down(self.slot, STILL_SENDING - self.count);
    }
}

impl Answers {
    fn count_down(&self, slot: usize, count: u32) {
        if self.slots[slot].unanswered.fetch_sub(count, AcqRel) == count {
            self.wake_worker();
        }
    }

    fn wake_worker(&self) {
        // A producer that is closing may outlive the worker.
        let _ = self.events.send(Event::Answered);
    }
}

impl ProducerContext for Context<Answers> {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, opaque: usize) {
        let answers = &self.own;
        let (index, slot) = (
            opaque / MAX_BATCHES_IN_FLIGHT,
            opaque % MAX_BATCHES_IN_FLIGHT,
        );
        if let Err((error, _)) = result {
            lock(&answers.slots[slot].failures).push((index as u32, code_of(error)));
            if !answers.has_failed.swap(true, AcqRel) {
                answers.wake_worker();
            }
        }
        answers.count_down(slot, 1);
    }
}
