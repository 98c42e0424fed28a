//! The lab's Apache Kafka, and reading a topic from any broker.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::lab::Lab;
use crate::pki;

pub mod cluster;

/// How pods reach the broker.
pub const LAB_BROKER: &str = "kafka.lab:9092";
/// The same broker for the tests, which do not use the lab's DNS.
pub const LAB_BROKER_BY_ADDRESS: &str = "10.200.0.1:9094";
/// The same broker over TLS, with SASL PLAIN for [`USER`]. [`Kafka::ca_file`] vouches for it.
pub const LAB_BROKER_SASL_SSL: &str = "kafka.lab:9095";
pub const USER: &str = "shipper";
pub const PASSWORD: &str = "shipper-password";
const TIMEOUT: Duration = Duration::from_secs(20);

/// A place in each partition of a topic.
pub type Offsets = BTreeMap<i32, i64>;

#[derive(Clone, Debug)]
pub struct Record {
    pub partition: i32,
    pub key: String,
    /// The record's own timestamp, not the event's.
    pub sent_at: Timestamp,
    pub event: Value,
}

/// The broker is slow to start, so it stays up for later tests and goes down with the lab.
pub struct Kafka<'a>(&'a Lab);

impl<'a> Kafka<'a> {
    /// Starts the broker if it is down, with whatever it held when it was last stopped.
    pub fn start(lab: &'a Lab) -> Result<Self> {
        let kafka = Self(lab);
        kafka.resume()?;
        Ok(kafka)
    }

    pub fn ca_file(&self) -> PathBuf {
        pki::authority_file(self.0, "kafka")
    }

    pub fn stop(&self) -> Result<()> {
        self.0.script("kafka.sh", &["stop"]).map(drop)
    }

    pub fn resume(&self) -> Result<()> {
        self.0.script("kafka.sh", &["start"]).map(drop)
    }

    /// Runs `action` while the broker takes the pods' records but none of its answers reaches them.
    pub fn while_muted<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let rule = "OUTPUT --protocol tcp --source-port 9092";
        self.0.while_dropping(&[rule.into()], action)
    }

    pub fn create_topic(&self, topic: &str, partitions: u32) -> Result<()> {
        let args = ["topic", topic, &partitions.to_string()];
        self.0.script("kafka.sh", &args).map(drop)
    }

    pub fn read(&self, topic: &str) -> Result<Vec<Record>> {
        self.0
            .on_network(|| read_topic(LAB_BROKER_BY_ADDRESS, topic))
    }

    /// Visits the value of each record from `offsets` on, and moves them past it. Keeps nothing.
    pub fn scan(
        &self,
        topic: &str,
        offsets: &mut Offsets,
        mut visit: impl FnMut(&[u8]) -> Result<()> + Send,
    ) -> Result<()> {
        self.0.on_network(|| {
            scan_topic(LAB_BROKER_BY_ADDRESS, topic, offsets, |message| {
                visit(message.payload().context("no value")?)
            })
        })
    }

    pub fn count(&self, topic: &str) -> Result<i64> {
        self.0
            .on_network(|| count_records(LAB_BROKER_BY_ADDRESS, topic))
    }

    /// Where the Java client's producer puts each key in a topic with this many partitions.
    pub fn java_partitions(&self, keys: &[&str], partitions: u32) -> Result<Vec<i32>> {
        let topic = format!("java-partitioner-{partitions}");
        self.create_topic(&topic, partitions)?;
        let args = [&["partitions", &topic], keys].concat();
        let printed = self.0.script("kafka.sh", &args)?;
        printed.lines().map(|line| Ok(line.parse()?)).collect()
    }
}

/// Every record that the topic holds now, in order within each partition.
pub fn read_topic(broker: &str, topic: &str) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    scan_topic(broker, topic, &mut Offsets::new(), |message| {
        records.push(record(message).with_context(|| format!("bad record {message:?}"))?);
        Ok(())
    })?;
    Ok(records)
}

/// Visits each record from `offsets` to the topic's present end, and moves them past it.
pub fn scan_topic(
    broker: &str,
    topic: &str,
    offsets: &mut Offsets,
    mut visit: impl FnMut(&BorrowedMessage<'_>) -> Result<()>,
) -> Result<()> {
    let consumer = consumer(broker)?;
    let mut unfinished = end_offsets(&consumer, topic)?;
    unfinished.retain(|partition, end| *end > *offsets.entry(*partition).or_default());
    let mut assignment = TopicPartitionList::new();
    for partition in unfinished.keys() {
        assignment.add_partition_offset(topic, *partition, Offset::Offset(offsets[partition]))?;
    }
    consumer.assign(&assignment)?;

    let mut progress = Instant::now();
    while !unfinished.is_empty() {
        ensure!(
            progress.elapsed() < TIMEOUT,
            "stuck before the end offsets {unfinished:?} of topic {topic}"
        );
        let Some(message) = consumer.poll(Duration::from_millis(100)).transpose()? else {
            continue;
        };
        progress = Instant::now();
        let (partition, next) = (message.partition(), message.offset() + 1);
        if unfinished.get(&partition) == Some(&next) {
            unfinished.remove(&partition);
        }
        visit(&message)?;
        offsets.insert(partition, next);
    }
    Ok(())
}

/// How many records the topic has taken.
pub fn count_records(broker: &str, topic: &str) -> Result<i64> {
    Ok(end_offsets(&consumer(broker)?, topic)?.values().sum())
}

pub fn consumer(broker: &str) -> Result<BaseConsumer> {
    let consumer = ClientConfig::new()
        .set("bootstrap.servers", broker)
        // librdkafka wants a group even to assign partitions by hand. None is joined.
        .set("group.id", "spoolship-e2e")
        .set("enable.auto.commit", "false")
        .set("check.crcs", "true")
        .set("fetch.wait.max.ms", "50")
        .set("fetch.queue.backoff.ms", "10")
        .create()?;
    Ok(consumer)
}

pub fn end_offsets(consumer: &BaseConsumer, topic: &str) -> Result<Offsets> {
    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT)?;
    let mut ends = BTreeMap::new();
    for partition in metadata.topics().iter().flat_map(|t| t.partitions()) {
        let (_, end) = consumer.fetch_watermarks(topic, partition.id(), TIMEOUT)?;
        ends.insert(partition.id(), end);
    }
    ensure!(!ends.is_empty(), "there is no topic {topic}");
    Ok(ends)
}

fn record(message: &BorrowedMessage<'_>) -> Result<Record> {
    let sent_ms = message.timestamp().to_millis().context("no timestamp")?;
    Ok(Record {
        partition: message.partition(),
        key: str::from_utf8(message.key().context("no key")?)?.into(),
        sent_at: Timestamp::from_millisecond(sent_ms)?,
        event: serde_json::from_slice(message.payload().context("no value")?)?,
    })
}
