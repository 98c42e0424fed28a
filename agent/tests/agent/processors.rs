//! Processors and conditions in a running agent. What each does to an event is tested beside it.

use std::fs;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::harness::*;

const DEPTH: &str = "spoolship_queue_depth_events";
const DELIVERED: &str = "spoolship_output_delivered_events_total";
const FILTERED: &str = "spoolship_output_filtered_events_total";
const FAILURES: &str = "spoolship_processor_failures_total";
/// No numbered line is JSON, and those with an even number are dropped.
const KEEP_ODD: &str = "processors: [{parseJson: {}}, \
                        {drop: {}, when: {all: [{field: message, matches: '[02468]$'}]}}]";

fn odd(count: usize) -> Vec<String> {
    numbered(0..count).into_iter().skip(1).step_by(2).collect()
}

fn read(sandbox: &Sandbox, path: &str) -> Vec<u8> {
    fs::read(sandbox.path(path)).unwrap()
}

#[test]
fn the_example_shapes_and_routes_container_logs() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let kafka = |topic| format!("kafka: {{brokers: [\"kafka.kafka.svc:9092\"], topic: {topic}}}");
    let manifest = include_str!("../../../examples/processors.yaml")
        .replace("containers:\n", "containers:\n        root: pods\n")
        .replace(&kafka("logs"), "file: {path: out/events.ndjson}")
        .replace(&kafka("errors"), "file: {path: errors.ndjson}");
    sandbox.write("pipeline.yaml", manifest + "  spool: {minFreeSpace: 0}\n");
    let lines = [
        r#"{"level":"debug"}"#,
        r#"{"level":"error","time":1767323045123,"password":"hunter\u0032","msg":"bad hunter2"}"#,
        "sent Bearer abc.def",
    ];
    let log = lines.map(|line| cri_line(0, "stdout F", line));
    sandbox.write(&format!("{APP}/0.log"), log.concat());
    sandbox.run_once();

    let events = sandbox.events();
    assert_eq!(events.len(), 2);
    assert_eq!(events[0]["@timestamp"], "2026-01-02T03:04:05.123000000Z");
    assert_eq!(events[0]["json"]["msg"], "bad [REDACTED]");
    assert!(!events[0].to_string().contains("hunter"));
    assert_eq!(events[1]["message"], "sent Bearer [REDACTED]");
    assert_eq!(events[1]["orchestrator"]["cluster"]["name"], "production");
    let mut error = events[0].clone();
    error["log"] = json!({"level": "error"});
    assert_eq!(parse_lines(&read(&sandbox, "errors.ndjson")), [error]);
}

#[test]
fn an_event_that_no_step_changes_has_the_same_bytes_as_without_processors() {
    let inputs = "[{name: a, containers: {root: pods, maxLineSize: 1Ki}}, \
                  {name: b, files: {paths: ['logs/*.log']}}]";
    let outputs = "[{name: a, file: {path: plain}}, {name: b, file: {path: shaped}, \
                   when: {none: [{field: kubernetes.pod.x, exists: true}, {field: log.file.x, exists: true}]}}]";
    let sandbox = Sandbox::new(inputs, outputs);
    let long = cri_line(1, "stderr F", &"é".repeat(1000));
    sandbox.write(&format!("{APP}/0.log"), cri(0..3) + &long + "no format\n");
    sandbox.write("logs/\"é\".log", b"bad \xff \"quoted\" \\ \x01\n");
    sandbox.run_once();
    let plain = String::from_utf8(read(&sandbox, "plain")).unwrap();
    assert!(
        ["split", "unparsed", "\u{fffd}"]
            .iter()
            .all(|text| plain.contains(text))
    );
    assert_eq!(String::from_utf8(read(&sandbox, "shaped")).unwrap(), plain);
}

#[test]
fn wholly_filtered_frames_move_the_cursor_without_the_destination() {
    let outputs = "[{name: out, file: {path: out/events.ndjson}, \
                   when: {all: [{field: message, equals: wanted}]}}]";
    let sandbox = Sandbox::new(FILES, outputs);
    sandbox.break_output();
    sandbox.write("logs/a.log", plain(&numbered(0..50_000)));
    let agent = sandbox.start();
    agent.wait_for_metric(FILTERED, 50_000);
    agent.wait_for_metric(DEPTH, 0);
    assert_eq!(agent.metric(DELIVERED), 0.0);
    assert_eq!(agent.metric("spoolship_lost_events_total"), 0.0);
    let status = &agent.status()["outputs"][0];
    assert_eq!(
        (&status["filteredEvents"], &status["lastError"]),
        (&json!(50_000), &Value::Null)
    );
    agent.terminate();

    sandbox.mend_output();
    sandbox.configure(FILES, TO_FILE, "");
    sandbox.append("logs/a.log", "later\n");
    sandbox.run_once();
    assert_eq!(sandbox.messages(), ["later"]);
}

#[test]
fn the_cursor_stops_at_the_first_event_that_is_kept() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.configure(FILES, TO_FILE, KEEP_ODD);
    sandbox.break_output();
    sandbox.write("logs/a.log", plain(&numbered(0..100)));
    let agent = sandbox.start();
    agent.wait_for_metric(FILTERED, 50);
    agent.wait_for_metric(DEPTH, 99);
    agent.interrupt_twice();

    sandbox.mend_output();
    sandbox.run_once();
    assert_eq!(sandbox.messages(), odd(100));
}

#[test]
fn a_retry_of_part_of_a_frame_sends_the_right_events_and_counts_nothing_twice() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("logs", 1, 1).unwrap();
    let address = cluster.bootstrap_servers();
    let sandbox = Sandbox::new(FILES, TO_FILE);
    // The padding spreads a frame over many of the client's batches, of which only some fail.
    let outputs = format!(
        "[{{name: k, kafka: {{brokers: ['{address}'], topic: logs}}, \
         processors: [{{addFields: {{fields: {{pad: {}}}}}}}]}}]",
        "x".repeat(1000)
    );
    sandbox.configure(FILES, &outputs, KEEP_ODD);
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE;
    cluster.request_errors(RDKafkaApiKey::Produce, &[refusal]);
    sandbox.write("logs/a.log", plain(&numbered(0..6000)));
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 3000);
    agent.wait_for_metric(DEPTH, 0);
    assert!(agent.log().contains("too large"));
    assert_eq!(agent.metric(FILTERED), 3000.0);
    let selector = format!("{FAILURES} processor=\"processors[0].parseJson\"");
    assert_eq!(agent.metric(&selector), 6000.0);

    let mut events = topic(&address);
    events.sort_by_key(|event| event["event"]["id"].to_string());
    assert_eq!(messages(&first_arrivals(events)), odd(6000));
}

fn topic(address: &str) -> Vec<Value> {
    const PATIENCE: Duration = Duration::from_secs(30);
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", address)
        .set("group.id", "test");
    let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    partitions
        .add_partition_offset("logs", 0, Offset::Beginning)
        .unwrap();
    consumer.assign(&partitions).unwrap();
    let (first, end) = consumer.fetch_watermarks("logs", 0, PATIENCE).unwrap();
    let event = |_| {
        let message = consumer.poll(PATIENCE).unwrap().unwrap();
        serde_json::from_slice(message.payload().unwrap()).unwrap()
    };
    (first..end).map(event).collect()
}

#[test]
fn the_backlog_is_dumped_as_it_was_read_and_drained_through_todays_processors() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.configure(FILES, TO_FILE, "processors: [{redact: {patterns: [line]}}]");
    sandbox.write("logs/a.log", plain(&numbered(0..10)));
    sandbox.spool_backlog(10);
    let dump = sandbox.expect_exit(0, "spool dump --data-dir data");
    assert_eq!(messages(&parse_lines(&dump.stdout)), numbered(0..10));

    sandbox.mend_output();
    sandbox.configure(FILES, TO_FILE, KEEP_ODD);
    sandbox.expect_exit(0, "drain pipeline.yaml --data-dir data --timeout 80s");
    assert_eq!(sandbox.messages(), odd(10));
}
