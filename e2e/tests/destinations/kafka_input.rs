//! The Kafka input against the three real brokers that the output's tests use.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};
use spoolship_e2e::agent::{Agent, Status, poll};
use spoolship_e2e::kafka::cluster::Listener::Plaintext;
use spoolship_e2e::repository;
use spoolship_e2e::standalone::Standalone;

pub mod faults;
pub mod groups;
pub mod positions;

const TIMEOUT: Duration = Duration::from_secs(60);
const PARTITIONS: &str = "/inputs/0/partitions";
const LAG: &str = "/inputs/0/lagRecords";

/// Reads one topic, in a group of the same name. `settings` are its further fields under `kafka`.
fn input(topic: &str, settings: Value) -> Value {
    let mut kafka = json!({
        "brokers": Plaintext.brokers(),
        "topics": [topic],
        "group": topic,
        // So that a killed member is soon forgotten.
        "properties": {"session.timeout.ms": "3000", "heartbeat.interval.ms": "300"},
    });
    for (field, value) in settings.as_object().into_iter().flatten() {
        kafka[field] = value.clone();
    }
    json!({"name": "bus", "kafka": kafka})
}

/// The output fails for as long as `out` is a file.
fn configure(pipeline: &Standalone, input: Value) -> Result<()> {
    let output = json!({"name": "copy", "file": {"path": "out/events.ndjson"}});
    pipeline.configure(json!({"inputs": [input], "outputs": [output]}))
}

/// Takes a manifest of `examples/`, with the lab's brokers and these further addresses or paths.
fn configure_example(pipeline: &Standalone, name: &str, places: &[(&str, &str)]) -> Result<()> {
    let mut text = fs::read_to_string(repository().join("examples").join(name))?;
    let [broker, ..] = Plaintext.brokers();
    for (from, to) in places.iter().chain(&[("kafka.kafka.svc:9092", &*broker)]) {
        ensure!(text.contains(from), "{name} has no {from}");
        text = text.replace(from, to);
    }
    // The machine's own free space must not decide a test.
    text += "  spool: {minFreeSpace: 0}\n";
    pipeline.write("pipeline.yaml", text).map(drop)
}

fn run_once(pipeline: &Standalone) -> Result<String> {
    pipeline.spoolship(&["run", "pipeline.yaml", "--once", "--timeout", "60s"])
}

fn parse_lines(text: &str) -> Result<Vec<Value>> {
    let lines = text.split_inclusive('\n').filter(|l| l.ends_with('\n'));
    Ok(lines.map(serde_json::from_str).collect::<Result<_, _>>()?)
}

fn events(pipeline: &Standalone) -> Result<Vec<Value>> {
    let written = fs::read(pipeline.path("out/events.ndjson")).unwrap_or_default();
    parse_lines(&String::from_utf8_lossy(&written))
}

fn number(event: &Value) -> Result<u64> {
    let message = event["message"].as_str().context("no message")?;
    Ok(message.split(' ').next().unwrap_or_default().parse()?)
}

/// Each must have come exactly once.
fn check_numbers(events: &[Value], expected: impl IntoIterator<Item = u64>) -> Result<()> {
    let mut numbers = events.iter().map(number).collect::<Result<Vec<_>>>()?;
    numbers.sort_unstable();
    let expected: Vec<_> = expected.into_iter().collect();
    let distinct = BTreeSet::from_iter(&numbers).len();
    ensure!(
        numbers == expected,
        "expected {} events and got {}, {distinct} of them distinct, from {:?}",
        expected.len(),
        numbers.len(),
        numbers.first()
    );
    Ok(())
}

fn await_status(agent: &Agent, pointer: &str, value: u64) -> Result<Status> {
    agent.wait_until(&format!("{pointer} to be {value}"), |status| {
        Ok(status.0.pointer(pointer) == Some(&value.into()))
    })
}

fn await_delivered(agent: &Agent, events: u64) -> Result<Status> {
    agent.wait_until("delivery", |status| Ok(status.delivered(0)? >= events))?;
    await_status(agent, LAG, 0)
}

fn await_progress(agent: &Agent, partitions: u64) -> Result<()> {
    let goal = await_status(agent, PARTITIONS, partitions)?.delivered(0)? + 300;
    let reached = agent.wait_until("deliveries", |status| Ok(status.delivered(0)? >= goal));
    reached.map(drop)
}

fn await_error(agent: &Agent, words: &str) -> Result<()> {
    let has_words = |error: &Value| error.as_str().is_some_and(|error| error.contains(words));
    let shown = agent.wait_until(words, |s| Ok(has_words(&s.0["inputs"][0]["lastError"])));
    shown.map(drop)
}

/// Sends records whose message is their number, to the partitions in turn.
struct Sender {
    producer: BaseProducer,
    topic: String,
    partitions: u64,
    padding: String,
}

impl Sender {
    fn new(topic: &str, partitions: u64, settings: &[(&str, &str)]) -> Result<Self> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", Plaintext.brokers().join(","))
            .set("enable.idempotence", "true");
        for (key, value) in settings {
            config.set(*key, *value);
        }
        Ok(Self {
            producer: config.create()?,
            topic: topic.into(),
            partitions,
            padding: String::new(),
        })
    }

    fn queue(&self, number: u64, value: &[u8], time_ms: Option<i64>) -> Result<()> {
        let mut record = BaseRecord::<[u8], _>::to(&self.topic).payload(value);
        (record.partition, record.timestamp) = (Some((number % self.partitions) as i32), time_ms);
        self.producer
            .send(record)
            .map_err(|(error, _)| anyhow!(error))
    }

    fn send_at(&self, numbers: Range<u64>, time_ms: Option<i64>) -> Result<()> {
        for number in numbers {
            let value = format!(r#"{{"message":"{number} {}"}}"#, self.padding);
            self.queue(number, value.as_bytes(), time_ms)?;
        }
        self.flush()
    }

    fn flush(&self) -> Result<()> {
        poll("the brokers to take the records", || {
            self.producer.poll(Duration::from_millis(2));
            Ok((self.producer.in_flight_count() == 0).then_some(()))
        })
    }

    fn send(&self, numbers: Range<u64>) -> Result<()> {
        self.send_at(numbers, None)
    }

    /// Returns how many it sent.
    fn send_until(&self, is_over: impl Fn() -> bool) -> Result<u64> {
        let mut sent = 0;
        while !is_over() {
            self.send(sent..sent + 30)?;
            sent += 30;
            thread::sleep(Duration::from_millis(30));
        }
        Ok(sent)
    }

    /// Returns what `action` gave, and how many records were sent meanwhile.
    fn under_load<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<(T, u64)> {
        let (over, is_over) = std::sync::mpsc::channel::<()>();
        thread::scope(|scope| {
            let has_ended = move || is_over.try_recv() != Err(std::sync::mpsc::TryRecvError::Empty);
            let sending = scope.spawn(|| self.send_until(has_ended));
            let outcome = action();
            drop(over);
            let sent = sending.join().map_err(|_| anyhow!("the sender panicked"))?;
            Ok((outcome?, sent?))
        })
    }
}
