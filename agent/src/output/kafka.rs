//! Produces events to a Kafka topic: idempotent, acknowledged by all replicas, and pipelined.

use std::ops::Range;
use std::sync::atomic::{
    AtomicBool, AtomicU32, Ordering::AcqRel, Ordering::Acquire, Ordering::Release,
};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rdkafka::ClientContext;
use rdkafka::config::{ClientConfig, RDKafkaLogLevel};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig, ThreadedProducer,
};
use spoolship_crds::{Compression, KafkaOutput, Partitioning};

use super::{Failure, Fault, MAX_BATCHES_IN_FLIGHT, Output, Receipt, Records};
use crate::monitoring::OutputStatus;

/// Just under the broker's default limit on a batch.
const LARGEST_BATCH_BYTES: usize = 1_000_000;
const SMALLEST_BATCH_BYTES: usize = 4096;

pub struct Kafka {
    config: ClientConfig,
    batch_bytes: usize,
    keyed: bool,
    tracker: Tracker,
    producer: Option<ThreadedProducer<Tracker>>,
}

impl Kafka {
    pub fn new(spec: &KafkaOutput, status: Arc<OutputStatus>) -> Self {
        let slots = (0..MAX_BATCHES_IN_FLIGHT).map(|_| Slot::default());
        let mut kafka = Self {
            config: client_config(spec),
            batch_bytes: LARGEST_BATCH_BYTES,
            keyed: spec.partitioning() == Partitioning::BySource,
            tracker: Tracker {
                topic: spec.topic.clone(),
                slots: slots.collect(),
                has_failed: Arc::default(),
                batch_was_too_large: Arc::default(),
                status,
            },
            producer: None,
        };
        // Connecting now shows a wrong address before the first event does.
        if let Err(error) = kafka.ensure_producer() {
            kafka.tracker.status.fail(Failure::new(
                Fault::Other,
                format!("cannot start a Kafka client: {error}"),
            ));
        }
        kafka
    }

    fn ensure_producer(&mut self) -> KafkaResult<()> {
        // Dropping a producer loses its reports, so those of earlier sends must all be in.
        if self.tracker.has_failed.load(Acquire) && self.tracker.open_sends() <= 1 {
            self.tracker.has_failed.store(false, Release);
            // The client never splits a batch that the broker has refused.
            let must_shrink = self.tracker.batch_was_too_large.swap(false, AcqRel);
            if must_shrink {
                self.batch_bytes = (self.batch_bytes / 2).max(SMALLEST_BATCH_BYTES);
            }
            if let Some(old) = self
                .producer
                .take_if(|p| must_shrink || p.client().fatal_error().is_some())
            {
                // Closing a client waits for its connections and name lookups.
                let _ = std::thread::Builder::new().spawn(move || drop(old));
            }
        }
        if self.producer.is_none() {
            self.config.set("batch.size", self.batch_bytes.to_string());
            self.producer = Some(self.config.create_with_context(self.tracker.clone())?);
        }
        Ok(())
    }

    /// On failure, gives the index of the first record that was not queued.
    fn enqueue(&mut self, records: &Records, slot: usize) -> Result<(), (u32, KafkaError)> {
        self.ensure_producer().map_err(|error| (0, error))?;
        let Some(producer) = &self.producer else {
            return Err((0, KafkaError::Canceled));
        };
        for (index, record) in records.iter().enumerate() {
            let opaque = index * MAX_BATCHES_IN_FLIGHT + slot;
            let mut message =
                BaseRecord::<str, [u8], _>::with_opaque_to(&self.tracker.topic, opaque);
            message.payload = Some(record.value);
            message.key = self.keyed.then_some(record.source_key);
            producer
                .send(message)
                .map_err(|(error, _)| (index as u32, error))?;
        }
        Ok(())
    }
}

impl Output for Kafka {
    fn default_in_flight(&self) -> usize {
        MAX_BATCHES_IN_FLIGHT
    }

    fn abandon(&mut self) {
        self.tracker.slots = (0..MAX_BATCHES_IN_FLIGHT)
            .map(|_| Slot::default())
            .collect();
        let old = self.producer.take();
        let _ = std::thread::Builder::new().spawn(move || drop(old));
    }

    fn send(&mut self, records: &Records, receipt: Receipt) {
        let slot = (receipt.ticket() % MAX_BATCHES_IN_FLIGHT as u64) as usize;
        self.tracker.slots[slot].open(receipt, records.count());
        if let Err((index, error)) = self.enqueue(records, slot) {
            self.tracker
                .answer(slot, index..records.count(), Some(&error));
        }
    }

    /// A fatal error purges the queue once, and records that return to it afterwards stay for ever.
    fn tend(&mut self) {
        if let Some(producer) = self
            .producer
            .as_ref()
            .filter(|p| p.client().fatal_error().is_some())
        {
            producer.purge(PurgeConfig::default().queue().inflight().non_blocking());
        }
    }
}

fn client_config(spec: &KafkaOutput) -> ClientConfig {
    let compression = match spec.compression() {
        Compression::None => "none",
        Compression::Gzip => "gzip",
        Compression::Snappy => "snappy",
        Compression::Lz4 => "lz4",
        Compression::Zstd => "zstd",
    };
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", spec.brokers.join(","))
        .set("client.id", "spoolship")
        .set("enable.idempotence", "true")
        .set("acks", "all")
        // A refused batch then ends the producer, rather than being overtaken by later ones.
        .set("enable.gapless.guarantee", "true")
        .set("topic.metadata.propagation.max.ms", "3000")
        .set("message.timeout.ms", "0")
        .set("partitioner", "murmur2_random")
        .set("compression.type", compression)
        // The delivery window bounds the queue, and the broker judges a record's size.
        .set("queue.buffering.max.messages", "0")
        .set("message.max.bytes", "100000000")
        // Notices a broker that vanished without closing its connections.
        .set("socket.keepalive.enable", "true")
        .set("enable.metrics.push", "false");
    config
}

/// Counts down the delivery reports of one send, so that a report takes no lock unless it is last.
#[derive(Default)]
struct Slot {
    unanswered: AtomicU32,
    receipt: Mutex<Option<Receipt>>,
}

impl Slot {
    fn receipt(&self) -> MutexGuard<'_, Option<Receipt>> {
        self.receipt.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open(&self, receipt: Receipt, count: u32) {
        *self.receipt() = Some(receipt);
        self.unanswered.store(count, Release);
    }
}

#[derive(Clone)]
struct Tracker {
    topic: String,
    slots: Arc<[Slot]>,
    has_failed: Arc<AtomicBool>,
    batch_was_too_large: Arc<AtomicBool>,
    status: Arc<OutputStatus>,
}

impl Tracker {
    fn answer(&self, slot: usize, indexes: Range<u32>, error: Option<&KafkaError>) {
        let slot = &self.slots[slot];
        let count = indexes.len() as u32;
        if let Some(error) = error
            && let Some(receipt) = &mut *slot.receipt()
        {
            if error.rdkafka_error_code() == Some(RDKafkaErrorCode::MessageSizeTooLarge) {
                self.batch_was_too_large.store(true, Release);
            }
            self.has_failed.store(true, Release);
            match self.explain(error) {
                Some(message) => receipt.retry(indexes, &Failure::new(Fault::Other, message)),
                None => receipt.resend(indexes),
            }
        }
        if slot.unanswered.fetch_sub(count, AcqRel) == count
            && let Some(receipt) = slot.receipt().take()
        {
            receipt.complete();
        }
    }

    fn open_sends(&self) -> usize {
        self.slots
            .iter()
            .filter(|slot| slot.unanswered.load(Acquire) > 0)
            .count()
    }

    /// `None` for a record that only failed along with another.
    fn explain(&self, error: &KafkaError) -> Option<String> {
        use RDKafkaErrorCode as Code;
        let topic = &self.topic;
        Some(match error.rdkafka_error_code() {
            Some(Code::PurgeQueue | Code::PurgeInflight | Code::Fatal) => return None,
            Some(Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition) => {
                format!("topic {topic} does not exist; create it")
            }
            Some(Code::TopicAuthorizationFailed) => {
                format!("not allowed to write to topic {topic}; grant it in Kafka's ACLs")
            }
            Some(Code::MessageSizeTooLarge) => {
                format!(
                    "a batch is too large for topic {topic}; smaller ones are tried, and \
                     if one event is too large, raise its max.message.bytes"
                )
            }
            _ => format!("cannot produce to topic {topic}: {error}"),
        })
    }
}

impl ClientContext for Tracker {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // Each broker's own error came first, and says why.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.status.fail(Failure::new(Fault::Connection, reason));
        }
    }
}

impl ProducerContext for Tracker {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, opaque: usize) {
        let index = (opaque / MAX_BATCHES_IN_FLIGHT) as u32;
        let error = result.as_ref().err().map(|(error, _)| error);
        self.answer(opaque % MAX_BATCHES_IN_FLIGHT, index..index + 1, error);
    }
}
