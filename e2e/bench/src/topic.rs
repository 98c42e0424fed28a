//! A topic of one run's own, whose records carry the time at which the broker took them.

use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::task::{Context as Task, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::BaseConsumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, Message};
use spoolship_e2e::kafka::{self, LAB_BROKER_BY_ADDRESS, Offsets};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::traffic::Arrivals;
use spoolship_e2e::wait::wait_for;

use crate::rig::pause;
use crate::shipper::Shipper;

const PARTITIONS: i32 = 6;
/// Asking more often would take the broker's time from the shipper.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A shipper that has sent nothing for this long has lost the rest.
pub const STALL: Duration = Duration::from_secs(30);

/// Can be used from any host's network. Dropping it deletes the topic.
pub struct Topic<'a> {
    pub name: String,
    pub arrivals: Arrivals,
    lab: &'a Lab,
    admin: AdminClient<DefaultClientContext>,
    watcher: BaseConsumer,
    read_to: Offsets,
}

impl<'a> Topic<'a> {
    pub fn create(lab: &'a Lab) -> Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        lab.on_network(|| {
            let mut client = ClientConfig::new();
            let topic = Self {
                name: format!("run-{}", CREATED.fetch_add(1, SeqCst)),
                arrivals: Arrivals::default(),
                lab,
                admin: client
                    .set("bootstrap.servers", LAB_BROKER_BY_ADDRESS)
                    .create()?,
                watcher: kafka::consumer(LAB_BROKER_BY_ADDRESS)?,
                read_to: Offsets::new(),
            };
            let new = NewTopic::new(&topic.name, PARTITIONS, TopicReplication::Fixed(1))
                .set("message.timestamp.type", "LogAppendTime")
                .set("file.delete.delay.ms", "0");
            for created in block_on(topic.admin.create_topics([&new], &AdminOptions::new()))? {
                created.map_err(|(name, code)| anyhow!("cannot create topic {name}: {code}"))?;
            }
            wait_for("the topic's leaders", || topic.records())?;
            Ok(topic)
        })
    }

    pub fn records(&self) -> Result<u64> {
        let ends = kafka::end_offsets(&self.watcher, &self.name)?;
        Ok(ends.values().sum::<i64>().try_into()?)
    }

    /// Returns when the topic has this many records, or the shipper has stalled.
    pub fn await_records(&self, wanted: u64, shipper: &Shipper) -> Result<()> {
        let (mut seen, mut progress) = (0, Instant::now());
        while seen < wanted && progress.elapsed() < STALL {
            pause(POLL_INTERVAL)?;
            let has_ended = shipper.usage().has_ended()?;
            let records = self.records()?;
            if has_ended && records < wanted {
                return Err(shipper.failure("ended early"));
            }
            if records > seen {
                (seen, progress) = (records, Instant::now());
            }
        }
        Ok(())
    }

    /// Counts the records that are new. `visit` gets each line's number and time of first arrival.
    pub fn count(&mut self, mut visit: impl FnMut(u64, Timestamp) + Send) -> Result<()> {
        let mut arrivals = std::mem::take(&mut self.arrivals);
        self.scan(|record| {
            if let Some(number) = arrivals.add(record.payload().unwrap_or_default()) {
                let millis = record.timestamp().to_millis().context("no timestamp")?;
                visit(number, Timestamp::from_millisecond(millis)?);
            }
            Ok(())
        })?;
        self.arrivals = arrivals;
        Ok(())
    }

    /// Visits the records that are new, and does not count them.
    pub fn scan(
        &mut self,
        visit: impl FnMut(&BorrowedMessage<'_>) -> Result<()> + Send,
    ) -> Result<()> {
        let (name, read_to) = (&self.name, &mut self.read_to);
        (self.lab).on_network(|| kafka::scan_topic(LAB_BROKER_BY_ADDRESS, name, read_to, visit))
    }
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        if let Err(error) = block_on(
            self.admin
                .delete_topics(&[&self.name], &AdminOptions::new()),
        ) {
            eprintln!("cannot delete topic {}: {error}", self.name);
        }
    }
}

/// The admin client's own thread completes its futures, so they need no runtime.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Task::from_waker(Waker::noop())) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::sleep(Duration::from_millis(5)),
        }
    }
}
