//! The Kafka output against librdkafka's mock cluster, which can be made to fail on cue.
//! The destinations suite in `e2e` runs it against Apache Kafka.

mod avro;
mod connections;
mod refusals;
mod registry;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::RDKafkaApiKey::Produce;
use rdkafka::types::RDKafkaRespErr::*;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::harness::*;

const PARTITIONS: i32 = 4;
const DEPTH: &str = "spoolship_queue_depth_events";
const AGE: &str = "spoolship_queue_oldest_event_age_seconds";
const DELIVERED: &str = "spoolship_output_delivered_events_total";
const FALLBACK: &str = "spoolship_output_fallback_events_total";
const RETRIES: &str = "spoolship_output_retries_total";
const REJECTED: &str = "spoolship_output_rejected_events_total";

struct Broker(MockCluster<'static, DefaultProducerContext>);

struct Record {
    partition: i32,
    key: Option<String>,
    event: Value,
}

impl Broker {
    fn start() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("logs", PARTITIONS, 1).unwrap();
        Self(cluster)
    }

    fn output(&self, more: &str) -> String {
        self.output_with("", &format!("topic: logs, {more}"))
    }

    /// `shared` are fields that every output has, each with its comma.
    fn output_with(&self, shared: &str, own: &str) -> String {
        let address = self.0.bootstrap_servers();
        format!("[{{name: k, {shared} kafka: {{brokers: ['{address}'], {own}}}}}]")
    }

    fn read(&self, topic: &str) -> Vec<OwnedMessage> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.0.bootstrap_servers())
            .set("group.id", "test");
        let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
        let (mut partitions, mut count) = (TopicPartitionList::new(), 0);
        for partition in 0..PARTITIONS {
            partitions
                .add_partition_offset(topic, partition, Offset::Beginning)
                .unwrap();
            count += consumer
                .fetch_watermarks(topic, partition, Duration::from_secs(30))
                .unwrap()
                .1;
        }
        consumer.assign(&partitions).unwrap();
        let next = |_| {
            consumer
                .poll(Duration::from_secs(30))
                .unwrap()
                .unwrap()
                .detach()
        };
        (0..count).map(next).collect()
    }

    fn texts(&self, topic: &str) -> Vec<String> {
        let text = |record: &OwnedMessage| String::from_utf8(record.payload().unwrap().into());
        self.read(topic).iter().flat_map(text).collect()
    }

    fn records(&self) -> Vec<Record> {
        let record = |message: OwnedMessage| Record {
            partition: message.partition(),
            key: message
                .key()
                .map(|key| String::from_utf8(key.to_vec()).unwrap()),
            event: serde_json::from_slice(message.payload().unwrap()).unwrap(),
        };
        self.read("logs").into_iter().map(record).collect()
    }

    fn events(&self) -> Vec<Value> {
        self.records()
            .into_iter()
            .map(|record| record.event)
            .collect()
    }
}

fn last_error(agent: &Agent) -> String {
    let status = agent.status();
    status["outputs"][0]["lastError"]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

#[track_caller]
fn wait_for_error(agent: &Agent, words: &str) {
    wait_until(&format!("the error says {words}"), || {
        last_error(agent).contains(words)
    });
}

fn wait_for_retry(agent: &Agent, reason: &str) {
    let selector = format!("{RETRIES} reason=\"{reason}\"");
    wait_until(&selector, || agent.metric(&selector) > 0.0);
}

/// Each as its reason and its message.
fn dead_letters(sandbox: &Sandbox) -> Vec<(Value, Value)> {
    let listed = sandbox.expect_exit(0, "dead-letters list --data-dir data -o json");
    let letters = parse_lines(&listed.stdout).into_iter();
    letters
        .map(|l| (l["reason"].clone(), l["event"]["message"].clone()))
        .collect()
}

#[test]
fn each_container_keeps_to_one_partition_in_order_under_every_compression() {
    for compression in ["None", "Gzip", "Snappy", "Lz4", "Zstd"] {
        let broker = Broker::start();
        let sandbox = Sandbox::new(
            CONTAINERS,
            &broker.output(&format!("compression: {compression}")),
        );
        for pod in 0..6 {
            sandbox.write(&format!("pods/shop_cart-{pod}_uid/app/0.log"), cri(0..300));
        }
        sandbox.run_once();

        let mut by_place = BTreeMap::<_, Vec<_>>::new();
        for record in broker.records() {
            by_place
                .entry((record.key.unwrap(), record.partition))
                .or_default()
                .push(record.event);
        }
        let keys: Vec<_> = by_place.keys().map(|(key, _)| key.clone()).collect();
        assert_eq!(
            keys,
            (0..6)
                .map(|pod| format!("shop/cart-{pod}/app"))
                .collect::<Vec<_>>()
        );
        assert!(
            by_place
                .values()
                .all(|events| messages(events) == numbered(0..300))
        );
    }
}

#[test]
fn spread_sends_no_key_and_uses_several_partitions() {
    let broker = Broker::start();
    let sandbox = Sandbox::new(FILES, &broker.output("partitioning: Spread"));
    let agent = sandbox.start();
    // The client sticks to a partition for some milliseconds, so each round is sent by itself.
    for round in 0..20 {
        sandbox.append("logs/a.log", "line\n");
        agent.wait_for_metric(DELIVERED, round + 1);
    }
    let records = broker.records();
    assert!(records.iter().all(|record| record.key.is_none()));
    assert!(
        records
            .iter()
            .map(|r| r.partition)
            .collect::<BTreeSet<_>>()
            .len()
            > 1
    );
}

#[test]
fn depth_and_age_survive_a_kill_during_an_outage() {
    let broker = Broker::start();
    let sandbox = Sandbox::new(CONTAINERS, &broker.output(""));
    sandbox.write(&format!("{APP}/0.log"), cri(0..100));
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 100);
    agent.terminate();

    broker.0.broker_down(1).unwrap();
    sandbox.append(&format!("{APP}/0.log"), cri(100..3000));
    let agent = sandbox.start();
    agent.wait_for_metric(DEPTH, 2900);
    wait_until("the backlog has aged", || agent.metric(AGE) > 1.0);
    wait_until("the error shows", || {
        agent.status()["outputs"][0]["lastError"].is_string()
    });
    let age = agent.metric(AGE);
    drop(agent);

    sandbox.remove("pods/shop_cart-0_uid1");
    let agent = sandbox.start();
    assert_eq!(agent.metric(DEPTH), 2900.0);
    assert!(agent.metric(AGE) > age);
    broker.0.broker_up(1).unwrap();
    agent.wait_for_metric(DEPTH, 0);
    assert_eq!(agent.metric(AGE), 0.0);
    assert_eq!(messages(&broker.events()), numbered(0..3000));
}

#[test]
fn the_cursor_waits_for_the_brokers_answer() {
    let broker = Broker::start();
    let sandbox = Sandbox::new(FILES, &broker.output(""));
    sandbox.write("logs/a.log", "first\n");
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 1);

    let refusals = [RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 10_000];
    broker.0.request_errors(Produce, &refusals);
    sandbox.append("logs/a.log", "second\n");
    wait_until("the send has been refused for a while", || {
        agent.metric(AGE) > 1.0
    });
    assert_eq!(agent.metric(DEPTH), 1.0);
    assert!(agent.terminate().contains("1 events stay spooled for k"));

    broker.0.clear_request_errors(Produce);
    sandbox.run_once();
    assert_eq!(messages(&broker.events()), ["first", "second"]);
}

#[test]
fn errors_that_the_client_gives_up_on_are_retried() {
    for error in [
        RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE,
        RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP,
        // Fatal to an idempotent producer.
        RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
    ] {
        let broker = Broker::start();
        broker.0.request_errors(Produce, &[error; 3]);
        let sandbox = Sandbox::new(FILES, &broker.output(""));
        sandbox.write("logs/a.log", plain(&numbered(0..8000)));
        let said = stderr(&sandbox.run_once());
        assert!(said.contains("WARN output k: "), "{error:?}: {said}");

        let events = broker.events();
        assert_eq!(
            messages(&first_arrivals(events)),
            numbered(0..8000),
            "{error:?}"
        );
    }
}

#[test]
fn text_is_sent_untouched_with_its_key_and_headers_and_the_time_of_sending() {
    let broker = Broker::start();
    let own = "topic: logs, codec: Text, acks: Leader, properties: {linger.ms: '1'}, \
               key: '%{json.user}', headers: {fixed: x, user: 'u-%{json.user}'}";
    let output = broker.output_with("processors: [{parseJson: {}}],", own);
    let sandbox = Sandbox::new(CONTAINERS, &output);
    let json = r#"{"user":"ann"}"#;
    let mut log = cri_line(0, "stdout F", json).into_bytes();
    log.extend(b"2026-01-02T03:04:05Z stdout F \xff\0 raw\n");
    sandbox.write(&format!("{APP}/0.log"), log);
    let started_ms = jiff::Timestamp::now().as_millisecond();
    sandbox.run_once();

    let mut records = broker.read("logs");
    records.sort_by_key(|record| record.key().map(<[u8]>::to_vec));
    let [parsed, raw] = &records[..] else {
        panic!("{records:?}");
    };
    let headers = |record: &OwnedMessage| -> Vec<_> {
        let each = record.headers().unwrap().iter();
        each.map(|h| format!("{}={}", h.key, h.value.unwrap().escape_ascii()))
            .collect()
    };
    assert_eq!(parsed.key().unwrap(), b"ann");
    assert_eq!(headers(parsed), ["fixed=x", "user=u-ann"]);
    assert_eq!(raw.payload().unwrap(), b"\xff\0 raw");
    assert_eq!(raw.key().unwrap(), b"shop/cart-0/app");
    assert_eq!(headers(raw), ["fixed=x"]);
    assert!(raw.timestamp().to_millis().unwrap() >= started_ms);
}

#[test]
fn an_empty_key_is_hashed_like_any_other() {
    // Java's murmur2 of no bytes.
    const HASH: i32 = 275_646_681;
    let broker = Broker::start();
    let more = "key: '%{absent:}', properties: {sticky.partitioning.linger.ms: '0'}";
    let sandbox = Sandbox::new(FILES, &broker.output(more));
    sandbox.write("logs/a.log", plain(&numbered(0..50)));
    sandbox.run_once();
    let places = broker.records().into_iter().map(|r| (r.key, r.partition));
    let expected = vec![(Some(String::new()), HASH % PARTITIONS); 50];
    assert_eq!(places.collect::<Vec<_>>(), expected);
}
