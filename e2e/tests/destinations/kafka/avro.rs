//! The Avro codec against fastavro and Confluent's Python client; see `e2e/lab/avro/peer.py`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::Message;
use serde_json::{Value, json};
use spoolship_e2e::kafka::cluster::{Cluster, Listener::Plaintext};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::wait::wait_for;

use super::output;
use crate::Test;

pub const TESTS: &[Test] = &[
    ("confluents_client_reads_what_the_example_writes", example),
    ("every_type_comes_back_with_an_inline_schema", |lab| {
        round_trip(lab, false)
    }),
    ("every_type_comes_back_through_a_registry", |lab| {
        round_trip(lab, true)
    }),
    ("the_size_that_counts_is_the_encoded_records", sizes),
];

const SAMPLES: u64 = 300;

struct Peer(Child);

impl Peer {
    fn start(lab: &Lab) -> Result<Self> {
        let mut command = lab.script_command("avro/peer.sh");
        command.arg(Plaintext.brokers().join(","));
        Ok(Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?,
        ))
    }

    fn ask(&mut self, request: Value) -> Result<Value> {
        writeln!(self.0.stdin.as_mut().context("no pipe")?, "{request}")?;
        let mut answer = String::new();
        BufReader::new(self.0.stdout.as_mut().context("no pipe")?).read_line(&mut answer)?;
        serde_json::from_str(&answer).with_context(|| format!("{request} failed; see above"))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Returns its event.
fn check_one_letter(pipeline: &Standalone, reason: &str, words: &str) -> Result<Value> {
    let letters = pipeline.dead_letters()?;
    let [letter] = &letters[..] else {
        bail!("there are {} dead letters", letters.len());
    };
    let detail = letter["detail"].as_str().unwrap_or_default();
    ensure!(
        letter["reason"] == reason && detail.contains(words),
        "{letter}"
    );
    Ok(letter["event"].clone())
}

fn example(lab: &Lab) -> Result<()> {
    let mut peer = Peer::start(lab)?;
    let topic = Cluster::start(lab)?.create_topic("avro-example", 1, &[])?;
    let manifest = include_str!("../../../../examples/kafka-avro.yaml");
    let mut spec = serde_yaml::from_str::<Value>(manifest)?["spec"].take();
    let kafka = &mut spec["outputs"][0]["kafka"];
    (kafka["brokers"], kafka["topic"]) = (json!(Plaintext.brokers()), json!(topic.name));
    kafka["avro"]["registry"]["url"] =
        peer.ask(json!(["settings", true]))?["registry"]["url"].take();
    Standalone::run(|pipeline| {
        spec["inputs"][0]["containers"]["root"] = json!(pipeline.path("pods"));
        pipeline.configure(spec)?;
        let lines = [r#"{"status":200}"#, r#"{"status":"teapot"}"#, "plain é"];
        let lines = lines.map(|line| format!("2026-01-02T03:04:05.000006789Z stdout F {line}\n"));
        fs::create_dir_all(pipeline.path("pods/shop_cart-0_uid/app"))?;
        pipeline.write("pods/shop_cart-0_uid/app/0.log", lines.concat())?;
        pipeline.spoolship(&["run", "pipeline.yaml", "--once", "--timeout", "90s"])?;

        let read = peer.ask(json!(["read", topic.name, true, 2]))?;
        let is_right = read[0]["status"] == 200
            && read[0]["pod"] == "cart-0"
            && read[0]["timestamp"] == "2026-01-02 03:04:05.000006+00:00"
            && read[0]["id"] != read[1]["id"]
            && read[1]["message"] == "plain é"
            && read[1]["status"].is_null();
        ensure!(is_right, "{read}");
        check_one_letter(
            pipeline,
            "mapping",
            "field json.status must be null or an int",
        )
        .map(drop)
    })
}

/// Two events are equally large, and the schema leaves out the bulk of one.
fn sizes(lab: &Lab) -> Result<()> {
    let limit = ["max.message.bytes=100000"];
    let mut topic = Cluster::start(lab)?.create_topic("avro-sizes", 1, &limit)?;
    let field = json!({"name": "text", "type": "string", "eventField": "json.text"});
    let schema = json!({"type": "record", "name": "Log", "fields": [field]}).to_string();
    let codec = json!({"codec": "Avro", "compression": "None", "avro": {"schema": schema}});
    let bulk = "x".repeat(200_000);
    let lines = [
        json!({"text": "a", "other": bulk}),
        json!({"text": bulk}),
        json!({"text": "b"}),
    ];
    Standalone::run(|pipeline| {
        pipeline.configure(json!({
            "processors": [{"parseJson": {"target": "json"}}],
            "outputs": [output(Plaintext, &topic.name, codec)],
        }))?;
        let mut log = pipeline.log("app")?;
        for line in lines {
            log.append_other(&line.to_string())?;
        }
        pipeline.spoolship(&["run", "pipeline.yaml", "--once", "--timeout", "90s"])?;
        wait_for("the records", || topic.fetch())?;
        let values: Vec<_> = topic.records.iter().flat_map(Message::payload).collect();
        ensure!(values == [b"\x02a", b"\x02b"], "{values:?}");
        check_one_letter(pipeline, "too_large", "a value of 200003 bytes").map(drop)
    })
}

/// The peer writes, the agent decodes and encodes again, and the peer compares.
fn round_trip(lab: &Lab, is_framed: bool) -> Result<()> {
    let (mut peer, cluster) = (Peer::start(lab)?, Cluster::start(lab)?);
    let [from, to] = ["in", "out"].map(|side| format!("avro-{side}-{is_framed}"));
    cluster.create_topic(&from, 1, &[])?;
    cluster.create_topic(&to, 1, &[])?;
    peer.ask(json!(["write_samples", from, is_framed, SAMPLES]))?;
    peer.ask(json!(["register_samples", to]))?;
    let codec = json!({"codec": "Avro", "avro": peer.ask(json!(["settings", is_framed]))?});
    let mut input = codec.clone();
    (input["brokers"], input["topics"]) = (json!(Plaintext.brokers()), json!([from]));
    (input["group"], input["startAt"]) = (json!(from), json!("Beginning"));
    Standalone::run(|pipeline| {
        let file = json!({"name": "file", "file": {"path": pipeline.path("events.ndjson")}});
        pipeline.configure(json!({
            "inputs": [{"name": "in", "kafka": input}],
            "outputs": [output(Plaintext, &to, codec), file],
        }))?;
        let agent = pipeline.start()?;
        agent.wait_until("every sample", |status| {
            Ok(status.delivered(0)? == SAMPLES && status.delivered(1)? == SAMPLES + 1)
        })?;
        agent.wait_until("the dead letter", |status| Ok(status.depth(0)? == 0))?;
        peer.ask(json!(["check_samples", to, is_framed, SAMPLES]))?;

        // The record that was cut short is kept as bytes, and so has none of the schema's fields.
        let cut_short = check_one_letter(pipeline, "mapping", "field number is missing")?;
        ensure!(
            cut_short["kafka"]["value_base64"].is_string(),
            "{cut_short}"
        );
        let events = fs::read_to_string(pipeline.path("events.ndjson"))?;
        check_first_sample(&serde_json::from_str(
            events.lines().nth(1).context("no event")?,
        )?)
    })
}

/// A fault that both directions share would not show in a round trip.
fn check_first_sample(event: &Value) -> Result<()> {
    let expected = json!({
        "number": 0, "big": 0, "ratio": 0.1, "half": 0.5, "flag": true, "text": "é \"\n😀",
        "raw": "/wA=", "hash": "YWI=", "level": "HIGH", "tags": [null, "7", 7], "counts": {"a.b": 0},
        "user": {"name": "a", "boss": {"name": "b", "boss": null}},
        "millis": "2026-01-02T03:04:05.678Z", "micros": "2026-01-02T03:04:05.678009Z",
        "day": "1969-12-31", "clock": "01:02:03",
        "uuid": "00000000-0000-0000-0000-000000000001", "price": "-1.28",
    });
    for (name, value) in expected.as_object().into_iter().flatten() {
        ensure!(event[name] == *value, "{name} is not {value} in {event}");
    }
    Ok(())
}
