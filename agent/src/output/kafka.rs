//! Produces events to a Kafka topic: idempotent, acknowledged by all replicas, and pipelined.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::AcqRel, Ordering::Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rdkafka::ClientContext;
use rdkafka::config::{ClientConfig, RDKafkaLogLevel};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use spoolship_crds::{Compression, KafkaOutput, Partitioning};

use super::{MAX_BATCHES_IN_FLIGHT, Output, Receipt, Records};
use crate::monitoring::OutputStatus;

pub struct Kafka {
    config: ClientConfig,
    keyed: bool,
    tracker: Tracker,
    producer: Option<ThreadedProducer<Tracker>>,
}

impl Kafka {
    pub fn new(spec: &KafkaOutput, status: Arc<OutputStatus>) -> Self {
        let slots = (0..MAX_BATCHES_IN_FLIGHT).map(|_| Slot::default());
        let mut kafka = Self {
            config: client_config(spec),
            keyed: spec.partitioning() == Partitioning::BySource,
            tracker: Tracker {
                topic: spec.topic.clone(),
                slots: slots.collect(),
                status,
            },
            producer: None,
        };
        // Connecting now shows a wrong address before the first event does.
        if let Err(error) = kafka.ensure_producer() {
            kafka.tracker.status.fail(kafka.tracker.explain(&error));
        }
        kafka
    }

    fn ensure_producer(&mut self) -> KafkaResult<()> {
        // A fatal error has failed every message in flight, and only a new producer can go on.
        self.producer
            .take_if(|p| p.client().fatal_error().is_some());
        if self.producer.is_none() {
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
            message.key = self.keyed.then_some(record.key);
            producer
                .send(message)
                .map_err(|(error, _)| (index as u32, error))?;
        }
        Ok(())
    }
}

impl Output for Kafka {
    fn send(&mut self, records: &Records, receipt: Receipt) {
        let slot = (receipt.ticket() % MAX_BATCHES_IN_FLIGHT as u64) as usize;
        self.tracker.slots[slot].open(receipt, records.count());
        if let Err((index, error)) = self.enqueue(records, slot) {
            self.tracker
                .answer(slot, index..records.count(), Some(&error));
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
    status: Arc<OutputStatus>,
}

impl Tracker {
    fn answer(&self, slot: usize, indexes: Range<u32>, error: Option<&KafkaError>) {
        let slot = &self.slots[slot];
        let count = indexes.len() as u32;
        if let Some(error) = error
            && let Some(receipt) = &mut *slot.receipt()
        {
            receipt.fail(indexes, || self.explain(error));
        }
        if slot.unanswered.fetch_sub(count, AcqRel) == count
            && let Some(receipt) = slot.receipt().take()
        {
            receipt.complete();
        }
    }

    fn explain(&self, error: &KafkaError) -> String {
        use RDKafkaErrorCode as Code;
        let topic = &self.topic;
        match error.rdkafka_error_code() {
            Some(Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition) => {
                format!("topic {topic} does not exist; create it")
            }
            Some(Code::TopicAuthorizationFailed) => {
                format!("not allowed to write to topic {topic}; grant it in Kafka's ACLs")
            }
            Some(Code::MessageSizeTooLarge) => {
                format!("a batch is too large for topic {topic}; raise its max.message.bytes")
            }
            _ => format!("cannot produce to topic {topic}: {error}"),
        }
    }
}

impl ClientContext for Tracker {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // Each broker's own error came first, and says why.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.status.fail(reason.to_owned());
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
