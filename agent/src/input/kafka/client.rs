//! librdkafka's consumer: its settings, its rebalances and its closing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{Offset, TopicPartitionList};
use spoolship_crds::KafkaInput;

use crate::kafka::{Access, Context};
use crate::monitoring::lock;
use crate::output::Failure;
use crate::pipeline::spawn;

/// How long the group gets to hear that this member has left.
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);

/// The manifest's properties override these.
const DEFAULTS: [(&str, &str); 5] = [
    // The prefetch, for all partitions together. Each broker's last answer comes on top.
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "20000"),
    ("fetch.max.bytes", "4194304"),
    ("fetch.queue.backoff.ms", "10"),
    // Questions about offsets wait behind a fetch.
    ("fetch.wait.max.ms", "250"),
];

const FIXED: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("allow.auto.create.topics", "false"),
];

/// A topic and a partition's number.
pub type Name = (String, i32);
pub type Offsets = BTreeMap<Name, i64>;
pub type Consumer = BaseConsumer<Context<Rebalances>>;

pub enum Rebalance {
    Assigned(Vec<Name>),
    Revoked(Vec<Name>),
}

/// Those that polling has brought. The group waits until each is answered, by an incremental
/// assignment or unassignment, and heartbeats go on meanwhile.
#[derive(Default)]
pub struct Rebalances(Mutex<VecDeque<Rebalance>>);

impl ConsumerContext for Context<Rebalances> {
    fn rebalance(&self, _: &Consumer, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let elements = list.elements();
        let names = elements.iter().map(|e| (e.topic().into(), e.partition()));
        lock(&self.own.0).push_back(match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => {
                Rebalance::Assigned(names.collect())
            }
            _ => Rebalance::Revoked(names.collect()),
        });
    }
}

#[derive(Clone)]
pub struct Client {
    pub consumer: Arc<Consumer>,
    pub access: Arc<Access>,
}

/// Makes a consumer that has not joined the group.
pub fn connect(
    access: &Arc<Access>,
    spec: &KafkaInput,
    more: &[(&str, &str)],
) -> Result<Consumer, Failure> {
    let properties = spec.properties.iter().map(|(k, v)| (&**k, &**v));
    let settings = (DEFAULTS.into_iter().chain(properties).chain(FIXED))
        .chain([("group.id", &*spec.group)])
        .chain(more.iter().copied())
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
    access.connect(settings, Rebalances::default())
}

impl Client {
    /// The calling thread is woken when there is something to poll.
    pub fn new(access: Arc<Access>, spec: &KafkaInput) -> Result<Self, Failure> {
        let (mut consumer, poller) = (connect(&access, spec, &[])?, thread::current());
        consumer.set_nonempty_callback(move || poller.unpark());
        let consumer = Arc::new(consumer);
        Ok(Self { consumer, access })
    }

    pub fn next_rebalance(&self) -> Option<Rebalance> {
        lock(&self.consumer.context().own.0).pop_front()
    }

    /// Leaves the group. Closing waits for brokers and errands, so it is left to finish by itself.
    pub fn close(self) {
        let consumer = self.consumer.clone();
        let closing = spawn("kafka-close", move || {
            let is_closing = self.consumer.close_queue().is_ok();
            while is_closing && !self.consumer.closed() {
                self.consumer.poll(Duration::from_millis(10));
                while self.next_rebalance().is_some() {
                    // A closing consumer takes any answer as giving everything up.
                    let _ = (self.consumer).incremental_unassign(&TopicPartitionList::new());
                }
            }
        });
        let deadline = Instant::now() + CLOSING_PATIENCE;
        while closing.is_ok() && !consumer.closed() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        // The last to let go waits for librdkafka's threads.
        let _ = spawn("kafka-close", move || drop(consumer));
    }
}

pub fn list_of<'a>(names: impl IntoIterator<Item = &'a Name>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (topic, number) in names {
        list.add_partition(topic, *number);
    }
    list
}

pub fn list_at<'a>(
    offsets: impl IntoIterator<Item = (&'a Name, &'a i64)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in offsets {
        (list.add_partition(topic, *number)).set_offset(Offset::Offset(*offset))?;
    }
    Ok(list)
}

/// Leaves out the partitions that have no offset. An error of any one is an error of all.
pub fn offsets_in(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset @ 0..) = element.offset() {
            offsets.insert((element.topic().into(), element.partition()), offset);
        }
    }
    Ok(offsets)
}
