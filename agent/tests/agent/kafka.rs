//! The Kafka output against librdkafka's mock cluster, which can be made to fail on cue.
//! The cluster suite in `e2e` runs it against Apache Kafka.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::harness::*;

const PARTITIONS: i32 = 4;
const DEPTH: &str = "spoolship_queue_depth_events";
const AGE: &str = "spoolship_queue_oldest_event_age_seconds";
const DELIVERED: &str = "spoolship_output_delivered_events_total";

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
        let address = self.0.bootstrap_servers();
        format!("[{{name: k, kafka: {{brokers: ['{address}'], topic: logs, {more}}}}}]")
    }

    fn records(&self) -> Vec<Record> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", self.0.bootstrap_servers())
            .set("group.id", "test");
        let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
        let (mut partitions, mut count) = (TopicPartitionList::new(), 0);
        for partition in 0..PARTITIONS {
            partitions
                .add_partition_offset("logs", partition, Offset::Beginning)
                .unwrap();
            count += consumer
                .fetch_watermarks("logs", partition, Duration::from_secs(30))
                .unwrap()
                .1;
        }
        consumer.assign(&partitions).unwrap();
        let record = |_| {
            let message = consumer.poll(Duration::from_secs(30)).unwrap().unwrap();
            Record {
                partition: message.partition(),
                key: message
                    .key()
                    .map(|key| String::from_utf8(key.to_vec()).unwrap()),
                event: serde_json::from_slice(message.payload().unwrap()).unwrap(),
            }
        };
        (0..count).map(record).collect()
    }

    fn events(&self) -> Vec<Value> {
        self.records()
            .into_iter()
            .map(|record| record.event)
            .collect()
    }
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

    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 10_000];
    broker.0.request_errors(RDKafkaApiKey::Produce, &refusals);
    sandbox.append("logs/a.log", "second\n");
    wait_until("the send has been refused for a while", || {
        agent.metric(AGE) > 1.0
    });
    assert_eq!(agent.metric(DEPTH), 1.0);
    assert!(agent.terminate().contains("1 events stay spooled for k"));

    broker.0.clear_request_errors(RDKafkaApiKey::Produce);
    sandbox.run_once();
    assert_eq!(messages(&broker.events()), ["first", "second"]);
}

#[test]
fn errors_that_the_client_gives_up_on_are_retried() {
    use RDKafkaRespErr::*;
    for error in [
        RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE,
        // Fatal to an idempotent producer.
        RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
    ] {
        let broker = Broker::start();
        broker.0.request_errors(RDKafkaApiKey::Produce, &[error; 3]);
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
