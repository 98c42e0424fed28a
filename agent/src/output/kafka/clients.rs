//! The output's two producers: their settings, and their making and closing.

use std::sync::mpsc::Sender;
use std::thread::JoinHandle;

use rdkafka::error::RDKafkaErrorCode as Code;
use spoolship_crds::{Acks, Compression, KafkaOutput};

use super::producer::{Producer, Settings};
use super::worker::Event;
use crate::kafka::Cluster;
use crate::output::{Failure, Fault};
use crate::pipeline::spawn;

/// Closing waits for name lookups, which can outlast a timeout.
const MAX_CLOSING: usize = 16;

/// Which producer a record goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Batched,
    Alone,
}

pub struct Clients {
    pub cluster: Cluster,
    /// What the two have in common.
    pub settings: Settings,
    is_idempotent: bool,
    events: Sender<Event>,
    producers: [Option<Producer>; 2],
    closing: Vec<JoinHandle<()>>,
}

fn owned<const N: usize>(pairs: [(&str, &str); N]) -> [(String, String); N] {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned()))
}

/// The manifest's properties come first, so that they override none of these.
fn common_settings(spec: &KafkaOutput, is_idempotent: bool) -> Settings {
    let compression = match spec.compression() {
        Compression::None => "none",
        Compression::Gzip => "gzip",
        Compression::Snappy => "snappy",
        Compression::Lz4 => "lz4",
        Compression::Zstd => "zstd",
    };
    let mut settings: Settings = spec.properties.clone().into_iter().collect();
    settings.extend(owned([
        ("acks", if is_idempotent { "all" } else { "1" }),
        ("compression.type", compression),
        ("partitioner", "murmur2_random"),
        ("topic.metadata.propagation.max.ms", "3000"),
        // The driver times sends and bounds the queue, and the broker judges a record's size.
        ("message.timeout.ms", "0"),
        ("queue.buffering.max.messages", "0"),
        ("message.max.bytes", "100000000"),
    ]));
    if matches!(spec.compression(), Compression::Lz4 | Compression::Zstd) {
        // Otherwise a request keeps a copy of its records from before compression.
        settings.extend(owned([("message.copy.max.bytes", "0")]));
    }
    settings
}

impl Clients {
    pub fn new(spec: &KafkaOutput, events: Sender<Event>) -> Self {
        let is_idempotent = spec.acks.unwrap_or_default() == Acks::All;
        Self {
            cluster: Cluster::new(&spec.brokers, spec.tls.as_ref(), spec.sasl.as_ref()),
            settings: common_settings(spec, is_idempotent),
            is_idempotent,
            events,
            producers: [None, None],
            closing: Vec::new(),
        }
    }

    fn lane_settings(&self, lane: Lane, batch_bytes: usize) -> Settings {
        let mut settings = self.settings.clone();
        settings.extend(owned([
            ("enable.idempotence", &self.is_idempotent.to_string()),
            ("batch.size", &batch_bytes.max(1).to_string()),
        ]));
        match lane {
            Lane::Batched if self.is_idempotent => {
                settings.extend(owned([("enable.gapless.guarantee", "true")]));
            }
            // Without sequence numbers, a second request would overtake a retried one.
            Lane::Batched => settings.extend(owned([("max.in.flight", "1")])),
            Lane::Alone => settings.extend(owned([
                ("batch.num.messages", "1"),
                ("linger.ms", "0"),
                // A request behind a refused one would fail too, and back off.
                ("max.in.flight", "1"),
            ])),
        }
        settings
    }

    pub fn get(&self, lane: Lane) -> Option<&Producer> {
        self.producers[lane as usize].as_ref()
    }

    /// `batch_bytes` counts only if the producer has to be made.
    pub fn open(&mut self, lane: Lane, batch_bytes: usize) -> Result<&Producer, Failure> {
        let producer = match self.producers[lane as usize].take() {
            Some(producer) => producer,
            None => self.make(lane, batch_bytes)?,
        };
        Ok(self.producers[lane as usize].insert(producer))
    }

    fn make(&mut self, lane: Lane, batch_bytes: usize) -> Result<Producer, Failure> {
        let access = self.cluster.access()?;
        self.closing.retain(|thread| !thread.is_finished());
        if self.closing.len() >= MAX_CLOSING {
            let message = "earlier Kafka clients have not closed yet; check DNS and the network";
            return Err(Failure::new(Fault::Connection, message));
        }
        let settings = self.lane_settings(lane, batch_bytes);
        Producer::new(&access, settings, self.events.clone())
    }

    pub fn close(&mut self, lane: Lane) {
        if let Some(producer) = self.producers[lane as usize].take() {
            producer.purge_all();
            let closing = spawn("kafka-close", move || drop(producer));
            self.closing.extend(closing);
        }
    }

    pub fn close_all(&mut self) {
        self.close(Lane::Batched);
        self.close(Lane::Alone);
    }

    pub fn each(&self) -> impl Iterator<Item = &Producer> {
        self.producers.iter().flatten()
    }

    /// The error that has ended a producer.
    pub fn fatal_error(&self) -> Option<(Code, String)> {
        (self.each()).find_map(|producer| producer.client().fatal_error())
    }

    /// Whether what is queued behind a failure has to be taken back. A dead producer keeps it for
    /// ever, and one without sequence numbers would send it out of order.
    pub fn must_purge_after_failure(&self) -> bool {
        !self.is_idempotent || self.fatal_error().is_some()
    }
}
