//! The beats input, over raw sockets. `destinations` in `e2e` runs it against go-lumber's client.

mod blocked;
mod limits;
mod sender;

use serde_json::json;

use crate::certificates::Authority;
use crate::harness::*;
use sender::*;

const SPOOLED: &str = "spoolship_input_events_total";
const BUFFER: &str = "spoolship_beats_buffer_bytes";

fn closed(reason: &str) -> String {
    format!("spoolship_beats_closed_connections_total reason=\"{reason}\"")
}

#[test]
fn pipelined_windows_of_any_framing_are_acknowledged_in_order() {
    let (sandbox, address) = listening("", "", "");
    let _agent = sandbox.start();
    let bytes = [
        window(0..3),
        opening(0),
        // One window in two compressed frames, with plain events between.
        opening(6),
        compressed(&events(1, 3..5)),
        events(3, 5..7),
        compressed(&events(5, 7..9)),
        // Some senders count on from the window before.
        opening(2),
        events(7, 9..11),
    ];
    let mut sender = Sender::connect(&address);
    bytes
        .concat()
        .chunks(3)
        .for_each(|bytes| sender.send(bytes));
    assert_eq!([sender.ack(), sender.ack(), sender.ack()], [3, 6, 8]);
    sandbox.wait_for_messages(&numbered(0..11));
    sender.send(&opening(0));
    assert_eq!(sender.any_ack(), Some(0));
}

#[test]
fn a_window_beyond_the_bound_is_acknowledged_in_parts() {
    let shared = "acknowledge: Delivered, maxUnacknowledged: 64Ki";
    let (sandbox, address) = listening("", shared, "");
    let agent = sandbox.start();
    let mut sender = Sender::connect(&address);
    sender.send(&window(0..5000));
    let mut acks = vec![sender.ack()];
    while acks.last() != Some(&5000) {
        acks.push(sender.ack());
    }
    assert!(
        acks.len() > 4 && acks.is_sorted_by(|a, b| a < b),
        "{acks:?}"
    );
    assert_eq!(sandbox.messages(), numbered(0..5000));
    agent.wait_for_metric(BUFFER, 0);
}

#[test]
fn fields_are_kept_and_what_is_no_object_becomes_text() {
    let (sandbox, address) = listening("", "", "");
    let agent = sandbox.start();
    let beat = json!({
        "@timestamp": "2026-01-02T03:04:05.678Z", "@metadata": {"beat": "filebeat"},
        "message": "text", "host": {"name": "far"}, "event": {"id": "forged"},
    });
    let deep = format!("{}1{}", r#"{"a":"#.repeat(5000), "}".repeat(5000));
    let texts = [&beat.to_string(), "{\"cut", "[1]", "", &deep];
    let mut sender = Sender::connect(&address);
    sender.send(&window_of(&texts));
    assert_eq!(sender.ack(), 5);
    sandbox.wait_for_messages(&["text", "{\"cut", "[1]", "", &deep]);
    let events = sandbox.events();
    assert_eq!(events[0]["@timestamp"], "2026-01-02T03:04:05.678000000Z");
    assert_eq!(events[0]["@metadata"], beat["@metadata"]);
    assert_eq!(events[0]["host"], beat["host"]);
    assert_ne!(events[0]["event"]["id"], "forged");
    for event in &events[1..] {
        assert_eq!(event["log"]["flags"], json!(["unparsed"]));
        assert!(event["host"]["name"].is_string());
    }
    assert_eq!(agent.metric("spoolship_input_unparsed_records_total"), 4.0);
}

#[test]
fn a_large_event_stays_whole_and_an_oversize_one_is_split_between_characters() {
    let (sandbox, address) = listening("", "acknowledge: Delivered", "");
    let agent = sandbox.start();
    let large = "x".repeat(1 << 20);
    // With its braces, exactly the 8 MiB that leave no room for `host`.
    let oversize = "€".repeat(((8 << 20) - 14) / 3);
    let texts = [&large, &oversize, "last"].map(|m| format!(r#"{{"message":"{m}"}}"#));
    let mut sender = Sender::connect(&address);
    sender.send(&opening(3));
    (1..)
        .zip(&texts)
        .for_each(|(n, text)| sender.send(&event(n, text)));
    sender.await_ack(3);
    let events = sandbox.events();
    let [first, pieces @ .., last] = &events[..] else {
        panic!("too few events");
    };
    assert!(first["message"] == large && last["message"] == "last");
    assert!(messages(pieces).concat() == texts[1]);
    for piece in pieces {
        assert_eq!(piece["log"]["flags"], json!(["split", "unparsed"]));
    }
    agent.wait_for_metric(BUFFER, 0);
}

/// An agent with the Logstash output, whose file has 3,000 lines.
fn forwarder(address: &str, tls: &str) -> Sandbox {
    let outputs = format!("[{{name: relay, logstash: {{hosts: ['{address}:5044'], {tls}}}}}]");
    let sandbox = Sandbox::new(FILES, &outputs);
    sandbox.write("logs/a.log", plain(&numbered(0..3000)));
    sandbox
}

#[test]
fn the_example_takes_from_our_own_output_if_it_has_a_certificate() {
    let (sandbox, address) = listening("", "", "");
    let authority = Authority::new("ours");
    let own = authority.issue(&address);
    let kafka = r#"kafka: {brokers: ["kafka.kafka.svc:9092"], topic: logs}"#;
    let mut manifest = include_str!("../../../examples/beats.yaml")
        .replace(
            "port: 5044",
            &format!("port: 5044\n        address: {address}"),
        )
        .replace(kafka, "file: {path: out/events.ndjson}");
    let pems = [own.certificate, own.key, authority.pem()];
    for (key, pem) in ["tls.crt", "tls.key", "ca.crt"].into_iter().zip(pems) {
        let secret = format!("secretKeyRef: {{name: beats-tls, key: {key}}}");
        manifest = manifest.replace(&secret, &format!("file: {key}"));
        sandbox.write(key, pem);
    }
    sandbox.write("pipeline.yaml", manifest + "  spool: {minFreeSpace: 0}\n");
    let agent = sandbox.start();

    let mut in_the_clear = Sender::connect(&address);
    in_the_clear.send(&window(0..1));
    wait_until("a warning", || agent.log().contains("no TLS with"));

    let tls = "tls: {ca: {file: ca.crt}, certificate: {file: tls.crt}, key: {file: tls.key}}";
    let forwarder = forwarder(&address, tls);
    forwarder.write("ca.crt", authority.pem());
    let certify = |authority: &Authority| {
        let issued = authority.issue("sender");
        forwarder.write("tls.crt", issued.certificate);
        forwarder.write("tls.key", issued.key);
    };
    certify(&Authority::new("theirs"));
    let stranger = forwarder.start();
    wait_until("a refusal", || {
        stranger.status()["outputs"][0]["lastError"].is_string()
    });
    drop(stranger);
    assert_eq!(agent.metric(SPOOLED), 0.0);

    certify(&authority);
    forwarder.run_once();
    sandbox.wait_for_messages(&numbered(0..3000));
    let event = &sandbox.events()[0];
    assert_eq!(
        event["log"]["file"]["path"],
        json!(forwarder.path("logs/a.log"))
    );
    assert_eq!(event.get("@metadata"), None);
}
