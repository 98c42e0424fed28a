//! The Avro codec, with a scripted registry.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use super::registry::{Registry, SILENCE};
use super::*;
use crate::certificates::Authority;

const TEXT: &str = r#"{"type":"record","name":"L","fields":[{"name":"message","type":"string"}]}"#;
const NUMBER: &str = r#"{"type":"record","name":"L","fields":[{"name":"message","type":"int"}]}"#;
const LATEST: &str = "/subjects/logs-value/versions/latest";

fn with_schema(schema: &str) -> String {
    format!("codec: Avro, avro: {{schema: '{schema}'}}")
}

fn with_registry(registry: &Registry, more: &str) -> String {
    let url = &registry.url;
    format!("codec: Avro, avro: {{registry: {{url: '{url}', {more}}}}}")
}

/// A short text under [`TEXT`], in the wire format.
fn framed(id: u32, text: &str) -> Vec<u8> {
    let length = 2 * text.len() as u8;
    [&[0], &id.to_be_bytes()[..], &[length], text.as_bytes()].concat()
}

impl Broker {
    fn values(&self, topic: &str) -> Vec<Vec<u8>> {
        let value = |record: &OwnedMessage| record.payload().unwrap().to_vec();
        self.read(topic).iter().map(value).collect()
    }

    fn write(&self, partition: i32, values: &[Vec<u8>]) {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.0.bootstrap_servers());
        let producer: BaseProducer = config.set("enable.idempotence", "true").create().unwrap();
        for value in values {
            let record = BaseRecord::<(), _>::to("logs").partition(partition);
            producer.send(record.payload(value)).unwrap();
        }
        producer.flush(Duration::from_secs(60)).unwrap();
    }

    fn input(&self, codec: &str) -> String {
        let address = self.0.bootstrap_servers();
        let own = "topics: [logs], group: test, startAt: Beginning";
        format!("[{{name: in, kafka: {{brokers: ['{address}'], {own}, {codec}}}}}]")
    }
}

#[test]
fn check_refuses_a_bad_schema_with_the_parsers_reason() {
    let output = Broker::start().output(&with_schema(&TEXT.replace("string", "strin")));
    let refusal = stderr(&Sandbox::new(FILES, &output).expect_exit(2, "check pipeline.yaml"));
    assert!(
        refusal.contains("kafka.avro.schema") && refusal.contains("strin"),
        "{refusal}"
    );
}

#[test]
fn misfits_are_dead_letters_once_even_when_their_batch_is_resent_and_can_be_replayed() {
    let broker = Broker::start();
    let sandbox = Sandbox::new(FILES, &broker.output(&with_schema(NUMBER)));
    sandbox.write("logs/a.log", "a\n1\nb\nc\n2\n3\nd\n");
    broker
        .0
        .request_errors(Produce, &[RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
    sandbox.run_once();
    assert_eq!(broker.values("logs"), [[2], [4], [6]]);
    let misfits = ["a", "b", "c", "d"].map(|text| (json!("mapping"), json!(text)));
    assert_eq!(dead_letters(&sandbox), misfits);

    let registry = Registry::start(None);
    registry.store(LATEST, 7, TEXT);
    sandbox.configure(FILES, &broker.output(&with_registry(&registry, "")), "");
    sandbox.expect_exit(
        0,
        "dead-letters replay --data-dir data --manifest pipeline.yaml",
    );
    assert_eq!(
        broker.values("logs")[3..],
        ["a", "b", "c", "d"].map(|text| framed(7, text))
    );
    assert!(dead_letters(&sandbox).is_empty());
}

#[test]
fn an_output_waits_out_its_registry_and_then_no_longer_needs_it() {
    let (broker, registry) = (Broker::start(), Registry::start(None));
    registry.set_trouble(Some("503 Unavailable"));
    let sandbox = Sandbox::new(FILES, &broker.output(&with_registry(&registry, "")));
    sandbox.write("logs/a.log", plain(&numbered(0..3)));
    let agent = sandbox.start();
    wait_for_retry(&agent, "unavailable");
    assert!(last_error(&agent).contains("schema registry"));
    registry.set_trouble(None);
    wait_for_error(&agent, "subject logs-value does not exist; register");
    let protobuf = json!({"id": 1, "schemaType": "PROTOBUF", "schema": "message L {}"});
    registry.answer(LATEST, "200 OK", protobuf);
    wait_for_error(&agent, "its type is PROTOBUF, not AVRO");

    registry.store(LATEST, 70_000, TEXT);
    agent.wait_for_metric(DELIVERED, 3);
    registry.set_trouble(Some(SILENCE));
    sandbox.append("logs/a.log", plain(&numbered(3..5)));
    agent.wait_for_metric(DELIVERED, 5);
    let expected: Vec<_> = numbered(0..5).iter().map(|it| framed(70_000, it)).collect();
    assert_eq!(broker.values("logs"), expected);
    assert_eq!(
        (agent.metric(REJECTED), last_error(&agent)),
        (0.0, String::new())
    );
}

#[test]
fn a_silent_registry_does_not_hold_up_the_outputs_timeout() {
    let (broker, registry) = (Broker::start(), Registry::start(None));
    registry.set_trouble(Some(SILENCE));
    registry.store(LATEST, 1, TEXT);
    let own = format!("topic: logs, {}", with_registry(&registry, ""));
    let sandbox = Sandbox::new(FILES, &broker.output_with("timeout: 1s,", &own));
    sandbox.write("logs/a.log", "a\n");
    let agent = sandbox.start();
    wait_for_retry(&agent, "timeout");
    wait_for_error(&agent, "schema registry");
    registry.set_trouble(None);
    agent.wait_for_metric(DELIVERED, 1);
    assert_eq!(broker.values("logs")[0], framed(1, "a"));
}

#[test]
fn credentials_are_read_again_and_never_shown() {
    let (broker, authority) = (Broker::start(), Authority::new("ca"));
    let registry = Registry::start(Some(authority.server("127.0.0.1", None)));
    registry.require("Basic dTpyaWdodA==");
    registry.store(LATEST, 1, TEXT);
    let access = "tls: {ca: {file: ca.pem}}, basicAuth: {username: u, password: {file: password}}";
    let sandbox = Sandbox::new(FILES, &broker.output(&with_registry(&registry, access)));
    sandbox.write("ca.pem", Authority::new("other").pem());
    sandbox.write("password", "mistaken\n");
    let agent = sandbox.start();
    wait_for_error(&agent, "TLS failed");
    sandbox.write("ca.pem", authority.pem());
    wait_for_error(&agent, "check avro.registry.basicAuth");
    sandbox.write("password", "right\n");
    wait_until("the error is gone", || last_error(&agent).is_empty());
    sandbox.write("logs/a.log", "a\n");
    agent.wait_for_metric(DELIVERED, 1);
    let log = agent.terminate();
    assert!(
        !log.contains("mistaken") && !log.contains("Basic "),
        "{log}"
    );
}

#[test]
fn an_inline_schema_is_registered_only_if_asked_and_serves_every_topic() {
    let (broker, registry) = (Broker::start(), Registry::start(None));
    let (url, versions) = (&registry.url, "/subjects/all%2Flogs/versions");
    let output = |register: bool| {
        let registry = format!("{{url: '{url}/', subject: all/logs, register: {register}}}");
        let codec = format!("codec: Avro, avro: {{schema: '{TEXT}', registry: {registry}}}");
        let topics = "topic: '%{message}', fallbackTopic: logs";
        broker.output_with("", &format!("{topics}, {codec}"))
    };
    broker.0.create_topic("own", PARTITIONS, 1).unwrap();
    let sandbox = Sandbox::new(FILES, &output(false));
    sandbox.write("logs/a.log", "no topic\nown\n");
    let agent = sandbox.start();
    wait_for_error(&agent, "set avro.registry.register");
    agent.interrupt_twice();
    assert!(registry.requests(versions).is_empty());

    registry.answer(versions, "409 Conflict", json!({"error_code": 409}));
    sandbox.configure(FILES, &output(true), "");
    let agent = sandbox.start();
    wait_for_error(&agent, "not compatible");
    registry.answer(versions, "200 OK", json!({"id": 9}));
    agent.wait_for_metric(DELIVERED, 2);
    assert_eq!(registry.requests(versions)[0], json!({"schema": TEXT}));
    assert_eq!(broker.values("own"), [framed(9, "own")]);
    assert_eq!(broker.values("logs"), [framed(9, "no topic")]);
}

fn is_unparsed(event: &Value) -> bool {
    event["log"]["flags"] == json!(["unparsed"])
}

#[test]
fn an_input_keeps_what_it_cannot_decode_and_asks_once_for_each_id() {
    let (broker, registry) = (Broker::start(), Registry::start(None));
    registry.store("/schemas/ids/1", 1, TEXT);
    let protobuf = json!({"schemaType": "PROTOBUF", "schema": "message L {}"});
    registry.answer("/schemas/ids/2", "200 OK", protobuf);
    let circular =
        json!({"schema": r#""Nowhere""#, "references": [{"subject": "s", "version": 1}]});
    registry.answer("/schemas/ids/3", "200 OK", circular.clone());
    registry.answer("/subjects/s/versions/1?deleted=true", "200 OK", circular);
    let bad = [
        b"no header".to_vec(),
        framed(2, "protobuf"),
        framed(3, "circular"),
        framed(1, "cut short")[..9].to_vec(),
        [framed(1, "trailing"), vec![0]].concat(),
    ];
    let unknown = vec![framed(4, "unknown"); 100];
    broker.write(
        0,
        &[
            &[framed(1, "first")][..],
            &bad,
            &unknown,
            &[framed(1, "last")],
        ]
        .concat(),
    );
    let sandbox = Sandbox::new(&broker.input(&with_registry(&registry, "")), TO_FILE);
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 107);

    let (kept, decoded): (Vec<_>, Vec<_>) = sandbox.events().into_iter().partition(is_unparsed);
    assert_eq!(messages(&decoded), ["first", "last"]);
    let kept: Vec<_> = messages(&kept)
        .into_iter()
        .map(String::into_bytes)
        .collect();
    assert_eq!(kept, [&bad[..], &unknown].concat());
    assert_eq!(registry.requests("/schemas/ids/1").len(), 1);
    // That an id is unknown is soon forgotten.
    assert!((1..5).contains(&registry.requests("/schemas/ids/4").len()));
}

#[test]
fn an_input_waits_out_its_registry_while_known_ids_go_on() {
    let (broker, registry) = (Broker::start(), Registry::start(None));
    registry.store("/schemas/ids/1", 1, TEXT);
    registry.store("/schemas/ids/2", 2, TEXT);
    broker.write(0, &[framed(1, "before")]);
    let sandbox = Sandbox::new(&broker.input(&with_registry(&registry, "")), TO_FILE);
    let agent = sandbox.start();
    sandbox.wait_for_messages(&["before"]);
    let error = || agent.status()["inputs"][0]["lastError"].clone();

    registry.set_trouble(Some("404 Not Found"));
    broker.write(0, &[framed(2, "new"), framed(1, "behind")]);
    wait_until("the 404 is shown", || {
        error().to_string().contains("check the url")
    });
    registry.set_trouble(Some("503 Unavailable"));
    wait_until("the 503 is shown", || {
        error().to_string().contains("status 503")
    });
    broker.write(1, &[framed(1, "beside")]);
    sandbox.wait_for_messages(&["before", "beside"]);
    registry.set_trouble(None);
    sandbox.wait_for_messages(&["before", "beside", "new", "behind"]);
    wait_until("the error is gone", || error().is_null());
}
