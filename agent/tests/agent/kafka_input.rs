//! The Kafka input against librdkafka's mock cluster. The destinations suite in `e2e` runs it
//! against Apache Kafka, and has all that needs a real group coordinator.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::RDKafkaApiKey::OffsetCommit;
use rdkafka::types::RDKafkaRespErr::*;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::harness::*;

const TIMEOUT: Duration = Duration::from_secs(60);
const LAG: &str = "spoolship_input_lag_records";

type Record<'a> = BaseRecord<'a, [u8], [u8]>;

/// With one topic of one partition.
struct Broker {
    producer: BaseProducer,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

fn record(value: &[u8]) -> Record<'_> {
    Record::to("raw").payload(value)
}

impl Broker {
    fn start() -> Self {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("raw", 1, 1).unwrap();
        let producer = ClientConfig::new()
            .set("bootstrap.servers", cluster.bootstrap_servers())
            .set("message.max.bytes", "50000000")
            .set("compression.type", "lz4")
            .create();
        let producer = producer.unwrap();
        Self { producer, cluster }
    }

    fn input(&self, more: &str) -> String {
        // The mock makes a group that changes wait for almost a whole session.
        let properties = "{session.timeout.ms: '6000', heartbeat.interval.ms: '500'}";
        format!(
            "{{name: bus, kafka: {{brokers: ['{}'], topics: [raw], group: shipper, \
             properties: {properties}, {more}}}}}",
            self.cluster.bootstrap_servers()
        )
    }

    fn sandbox(&self, more: &str) -> Sandbox {
        Sandbox::new(&format!("[{}]", self.input(more)), TO_FILE)
    }

    fn send<'a>(&self, records: impl IntoIterator<Item = Record<'a>>) {
        for record in records {
            self.producer.send(record).unwrap();
        }
        self.producer.flush(TIMEOUT).unwrap();
    }

    fn send_lines(&self, lines: &[String]) {
        self.send(lines.iter().map(|line| record(line.as_bytes())));
    }

    fn committed(&self) -> Offset {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", self.cluster.bootstrap_servers())
            .set("group.id", "shipper")
            .create()
            .unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition("raw", 0);
        consumer
            .committed_offsets(list, TIMEOUT)
            .unwrap()
            .elements()[0]
            .offset()
    }
}

#[track_caller]
fn wait_for_error(agent: &Agent, words: &str) {
    wait_until(&format!("the error says {words}"), || {
        let error = &agent.status()["inputs"][0]["lastError"];
        error.as_str().is_some_and(|error| error.contains(words))
    });
}

#[track_caller]
fn wait_for_no_error(agent: &Agent) {
    wait_until("the error is gone", || {
        agent.status()["inputs"][0]["lastError"].is_null()
    });
}

fn bytes_of(event: &Value) -> Vec<u8> {
    match event["kafka"]["value_base64"].as_str() {
        Some(encoded) => STANDARD.decode(encoded).unwrap(),
        None => event["message"].as_str().unwrap().into(),
    }
}

#[test]
fn an_event_has_its_records_fields_place_key_headers_and_time() {
    let broker = Broker::start();
    let headers = [
        ("a.b", Some(&b"one"[..])),
        ("a.b", Some(b"\xff")),
        ("a\"", None),
        ("", Some(b"")),
    ];
    let headers = (headers.into_iter()).fold(OwnedHeaders::new(), |all, (key, value)| {
        all.insert(Header { key, value })
    });
    let own = br#"{"@timestamp": "2020-01-01T00:00:00Z", "kafka": 1, "event": {"id": "first"}}"#;
    broker.send([
        (record(br#"{"n": 1}"#).key(b"k\n").headers(headers)).timestamp(1_500_000_000_123),
        record(own).key(b"\xfe"),
        Record::to("raw").key(b""),
    ]);
    let sandbox = broker.sandbox("");
    sandbox.run_once();
    assert_eq!(broker.committed(), Offset::Offset(3));

    let [first, second, tombstone] = sandbox.events().try_into().unwrap();
    assert_eq!(first["n"], 1);
    assert_eq!(first["@timestamp"], "2017-07-14T02:40:00.123000000Z");
    let headers = json!([
        {"name": "a.b", "value": "one"},
        {"name": "a.b", "value_base64": "/w=="},
        {"name": "a\""},
        {"name": "", "value": ""},
    ]);
    assert_eq!(
        first["kafka"],
        json!({"topic": "raw", "partition": 0, "offset": 0, "key": "k\n", "headers": headers})
    );
    assert_eq!(second["@timestamp"], "2020-01-01T00:00:00.000000000Z");
    assert_eq!(second["kafka"]["key_base64"], "/g==");
    assert_eq!(second["displaced"]["kafka"], 1);
    assert_eq!(second["displaced"]["event"]["id"], "first");
    assert_eq!(
        tombstone["kafka"],
        json!({"topic": "raw", "partition": 0, "offset": 2, "key": "", "tombstone": true})
    );
}

#[test]
fn redact_leaves_no_secret_in_a_records_fields_key_headers_or_base64() {
    let broker = Broker::start();
    let (key, value) = ("token", Some("sk-header"));
    let headers = OwnedHeaders::new().insert(Header { key, value });
    let object = br#"{"password": "hunter2", "event": {"id": "hunter2"}}"#;
    broker.send([
        record(object).key(b"sk-key").headers(headers),
        record(b"caf\xe9 sk-text"),
        record(b"caf\xe9"),
    ]);
    let sandbox = broker.sandbox("");
    let redact = "processors: [{redact: {fields: [password], patterns: ['sk-[a-z]+']}}]";
    sandbox.configure(&format!("[{}]", broker.input("")), TO_FILE, redact);
    sandbox.run_once();

    let [object, secret, harmless] = sandbox.events().try_into().unwrap();
    assert_eq!(secret["message"], "caf\u{fffd} [REDACTED]");
    for hidden in [
        &object["password"],
        &object["displaced"]["event"]["id"],
        &object["kafka"]["key"],
        &object["kafka"]["headers"][0]["value"],
        &secret["kafka"]["value_base64"],
    ] {
        assert_eq!(hidden, "[REDACTED]", "{object} {secret}");
    }
    assert_eq!(bytes_of(&harmless), b"caf\xe9");
}

#[test]
fn a_record_too_large_for_an_event_arrives_in_parts() {
    let broker = Broker::start();
    let text = "€uro ".repeat(1_300_000);
    let binary: Vec<u8> = (0..5_000_000).map(|n| n as u8).collect();
    let key = vec![b'k'; 9 << 20];
    broker.send([record(text.as_bytes()).key(b"k"), record(&binary)]);
    broker.send([record(b"small").key(&key), record(b"last")]);
    let sandbox = broker.sandbox("codec: Text");
    sandbox.run_once();

    let events = sandbox.events();
    let parts = |offset: i64, of: &str| {
        let is_part = |e: &&Value| e["kafka"]["offset"] == offset && e["kafka"]["part"]["of"] == of;
        let parts: Vec<_> = events.iter().filter(is_part).collect();
        for (number, part) in (1..).zip(&parts) {
            let expected = json!({"of": of, "number": number, "count": parts.len()});
            assert_eq!(part["kafka"]["part"], expected);
            assert_eq!(part["log"]["flags"][0], "split");
        }
        parts
    };
    let joined =
        |offset, of| -> Vec<u8> { parts(offset, of).into_iter().flat_map(bytes_of).collect() };
    assert!(joined(0, "value") == text.as_bytes());
    let is_keyed_text =
        |e: &&Value| e["kafka"]["key"] == "k" && e["kafka"]["value_base64"].is_null();
    assert!(parts(0, "value").iter().all(is_keyed_text));
    assert!(joined(1, "value") == binary);
    let attributes: Value = serde_json::from_slice(&joined(2, "attributes")).unwrap();
    assert!(attributes["key"].as_str().unwrap().as_bytes() == key);
    assert_eq!(joined(2, "value"), b"small");
    assert_eq!(events.last().unwrap()["message"], "last");
}

#[test]
fn only_delivered_offsets_are_committed_unless_the_mode_is_spooled() {
    for (mode, before_delivery) in [("Delivered", 0), ("Spooled", 50)] {
        let (broker, lines) = (Broker::start(), numbered(0..50));
        broker.send_lines(&lines);
        let input = broker.input("codec: Text");
        let input = input.replace("name: bus", &format!("name: bus, acknowledge: {mode}"));
        let sandbox = Sandbox::new(&format!("[{input}]"), TO_FILE);
        sandbox.break_output();
        let agent = sandbox.start();
        agent.wait_for_metric("spoolship_queue_depth_events", 50);
        // Time for a commit that should not be made.
        std::thread::sleep(Duration::from_millis(1500));
        agent.wait_for_metric(LAG, 50 - before_delivery);
        assert_eq!(broker.committed(), Offset::Offset(before_delivery as i64));

        sandbox.mend_output();
        sandbox.wait_for_messages(&lines);
        agent.terminate();
        assert_eq!(broker.committed(), Offset::Offset(50));
    }
}

#[test]
fn events_that_a_full_spool_drops_are_read_again() {
    let (broker, lines) = (Broker::start(), numbered(0..50));
    let sandbox = Sandbox::new(FILES, TO_FILE);
    let files = "{name: in, files: {paths: ['logs/*.log']}}";
    let inputs = format!("[{}, {files}]", broker.input("codec: Text"));
    let spool = "spool: {maxSize: 8Mi, whenFull: DropOldest, minFreeSpace: 0}";
    sandbox.configure(&inputs, TO_FILE, spool);
    sandbox.break_output();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = |count: usize| -> String {
        let letter = |at| {
            if at % 1000 == 999 {
                '\n'
            } else {
                rng.alphanumeric()
            }
        };
        (0..count * 1000).map(letter).collect()
    };
    // More than the output reads ahead, so that it cannot hold on to the records.
    sandbox.write("logs/flood.log", noise(12_000));
    let agent = sandbox.start();
    // Records that came before the end of this flood could be dropped twice.
    wait_until("the first flood has been read", || {
        agent.status()["inputs"][1]["events"] == 12_000
    });
    broker.send_lines(&lines);
    agent.wait_for_metric("spoolship_input_events_total bus", 50);
    sandbox.append("logs/flood.log", noise(12_000));
    wait_until("the flood has been read", || {
        agent.status()["inputs"][1]["events"] == 24_000
    });
    assert_eq!(broker.committed(), Offset::Offset(0));

    sandbox.mend_output();
    agent.wait_for_metric(LAG, 0);
    assert_eq!(agent.metric("spoolship_input_events_total bus"), 100.0);
    let arrived: BTreeSet<_> = sandbox.messages().into_iter().collect();
    assert!(lines.iter().all(|line| arrived.contains(line)));
}

#[test]
fn the_lag_is_unknown_until_a_broker_answers() {
    let (broker, lines) = (Broker::start(), numbered(0..5));
    broker.send_lines(&lines);
    broker.cluster.broker_down(1).unwrap();
    let sandbox = broker.sandbox("codec: Text");
    let agent = sandbox.start();
    wait_for_error(&agent, "cannot reach Kafka");
    assert!(agent.metric(LAG).is_nan());
    assert_eq!(
        agent.status()["inputs"][0].get("lagRecords"),
        Some(&Value::Null)
    );

    broker.cluster.broker_up(1).unwrap();
    agent.wait_for_metric(LAG, 0);
    sandbox.wait_for_messages(&lines);
    wait_for_no_error(&agent);
    broker.cluster.broker_down(1).unwrap();
    wait_for_error(&agent, "cannot reach Kafka");
    agent.terminate();
}

#[test]
fn nothing_is_read_until_the_chosen_start_is_committed() {
    let broker = Broker::start();
    broker.send_lines(&numbered(0..5));
    let refusals = [RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 1000];
    broker.cluster.request_errors(OffsetCommit, &refusals);
    let sandbox = broker.sandbox("codec: Text, startAt: End");
    let agent = sandbox.start();
    wait_for_error(&agent, "cannot commit offsets: the group is forbidden");
    broker.send_lines(&numbered(5..8));
    std::thread::sleep(Duration::from_millis(1000));
    assert_eq!(agent.metric("spoolship_input_events_total"), 0.0);

    broker.cluster.clear_request_errors(OffsetCommit);
    sandbox.wait_for_messages(&numbered(5..8));
}

#[test]
fn a_member_that_lost_its_partitions_commits_nothing_for_them() {
    let (broker, lines) = (Broker::start(), numbered(0..5));
    let sandbox = broker.sandbox("codec: Text");
    let agent = sandbox.start();
    agent.wait_for_metric(LAG, 0);
    (broker.cluster).request_errors(OffsetCommit, &[RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION]);
    broker.send_lines(&lines);
    // Without the commit, it rejoins at offset 0.
    sandbox.wait_for_messages(&[lines.clone(), lines].concat());
    assert!(agent.terminate().contains("lost 1 partitions"));
    assert_eq!(broker.committed(), Offset::Offset(5));
}

/// Knows one schema, and answers 503 until it is told that it is up.
fn start_registry(is_up: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let schema = r#"{"type":"record","name":"Line","fields":[{"name":"message","type":"string"}]}"#;
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let status = if is_up.load(SeqCst) { 200 } else { 503 };
            let body = json!({"schema": schema}).to_string();
            let head = format!("Connection: close\r\nContent-Length: {}", body.len());
            let _ = write!(stream, "HTTP/1.1 {status} -\r\n{head}\r\n\r\n{body}");
        }
    });
    url
}

#[test]
fn a_registry_outage_holds_avro_records_back_and_marks_none_unparsed() {
    let (broker, is_up) = (Broker::start(), Arc::new(AtomicBool::new(false)));
    let url = start_registry(is_up.clone());
    broker.send(
        [
            &b"plain"[..],
            b"\0\0\0\0\x07\x06one",
            b"\0\0\0\0\x07\x06two",
        ]
        .map(record),
    );
    let sandbox = broker.sandbox(&format!(
        "codec: Avro, avro: {{registry: {{url: '{url}'}}}}"
    ));
    let agent = sandbox.start();
    wait_for_error(&agent, "503");
    agent.wait_for_metric(LAG, 2);
    assert_eq!(sandbox.messages(), ["plain"]);

    is_up.store(true, SeqCst);
    sandbox.wait_for_messages(&["plain", "one", "two"]);
    agent.wait_for_metric(LAG, 0);
    assert_eq!(agent.metric("spoolship_input_unparsed_records_total"), 1.0);
    wait_for_no_error(&agent);
}

/// No client library sends such a record, so this is version 3 of the Produce request, by hand.
fn produce_with_header_name(broker: &Broker, name: u8) {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    // Lengths are zigzag varints: no key, the value `x`, and one header with the value `v`.
    let record = [22, 0, 0, 0, 1, 2, b'x', 2, 2, name, 2, b'v'];
    let (one, no_producer) = (1u32.to_be_bytes(), [0xff; 14]);
    // The leader's epoch and the magic, then an unchecked sum, attributes and times, all zero.
    let batch = [&[0, 0, 0, 0, 2][..], &[0; 26], &no_producer, &one, &record].concat();
    let batch = [&[0; 8][..], &sized(&batch)].concat();
    let header = [0, 0, 0, 3, 0, 0, 0, 1, 0xff, 0xff];
    let settings = [0xff, 0xff, 0, 1, 0, 0, 0x27, 0x10];
    let request = [
        &header[..],
        &settings,
        &one,
        b"\0\x03raw",
        &one,
        &[0; 4],
        &sized(&batch),
    ];
    let mut connection = TcpStream::connect(broker.cluster.bootstrap_servers()).unwrap();
    connection.write_all(&sized(&request.concat())).unwrap();
    connection.read_exact(&mut [0; 4]).unwrap();
}

#[test]
fn a_header_name_that_is_not_utf8_is_kept() {
    let broker = Broker::start();
    produce_with_header_name(&broker, 0xff);
    let sandbox = broker.sandbox("");
    sandbox.run_once();
    let headers = &sandbox.events()[0]["kafka"]["headers"];
    assert_eq!(*headers, json!([{"name_base64": "/w==", "value": "v"}]));
}
