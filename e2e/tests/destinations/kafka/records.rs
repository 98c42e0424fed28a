//! What the records look like to the brokers and to other clients.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use serde_json::json;
use spoolship_e2e::kafka::cluster::{Cluster, Listener::Plaintext};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::standalone::Standalone;

use super::{await_in_order, event, header, output, start};
use crate::Test;

pub const TESTS: &[Test] = &[
    ("every_compression_reaches_the_brokers_disk", compressions),
    ("keys_land_where_the_java_client_puts_them", keys),
];

/// In the order of their numbers in Kafka's record batches.
const COMPRESSIONS: [&str; 5] = ["None", "Gzip", "Snappy", "Lz4", "Zstd"];

fn compressions(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    for (number, name) in (0..).zip(COMPRESSIONS) {
        let mut topic = cluster.create_topic(&format!("compressed-{name}"), 1, &[])?;
        let output = output(Plaintext, &topic.name, json!({"compression": name}));
        Standalone::run(|pipeline| {
            let mut log = pipeline.log("app")?;
            log.append_lines(300)?;
            await_in_order(&start(pipeline, &output)?, &mut topic, &[&log])?;
            pipeline.check_no_dead_letters()
        })?;
        let segment = fs::read(cluster.first_segment(topic.leader(0)?, &topic.name, 0))?;
        let used = compressions_in(&segment)?;
        // A batch that would not shrink is sent as it is.
        ensure!(
            used.last() == Some(&number) && used.range(1..number.max(1)).count() == 0,
            "{name} gave {used:?}"
        );
    }
    Ok(())
}

/// A batch has its length at byte 8, and its compression in the low three bits of byte 22.
fn compressions_in(mut segment: &[u8]) -> Result<BTreeSet<u8>> {
    let mut used = BTreeSet::new();
    while let Some(head) = segment.get(..23) {
        used.insert(head[22] & 7);
        let len = 12 + u32::from_be_bytes(head[8..12].try_into()?) as usize;
        segment = segment.get(len..).context("a batch is cut short")?;
    }
    Ok(used)
}

fn keys(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    let mut topic = cluster.create_topic("keyed", 7, &[])?;
    let settings = json!({"key": "user:%{json.user:nobody}", "headers": {"who": "%{json.user:}"}});
    let mut output = output(Plaintext, &topic.name, settings);
    output["processors"] = json!([{"parseJson": {}}]);
    // The hash takes four bytes at a time, so the lengths vary.
    let users: Vec<_> = (0..40)
        .map(|n| format!("{}{n}", "x".repeat(n % 5)))
        .collect();
    Standalone::run(|pipeline| {
        let mut log = pipeline.log("app")?;
        for user in &users {
            log.append_other(&json!({"user": user}).to_string())?;
        }
        log.append_lines(10)?;
        let agent = start(pipeline, &output)?;
        agent.wait_until("every line", |status| Ok(status.delivered(0)? == 50))?;
        await_in_order(&agent, &mut topic, &[&log])?;
        pipeline.check_no_dead_letters()
    })?;

    let mut keys = Vec::new();
    for record in &topic.records {
        let (event, key) = (
            event(record)?,
            str::from_utf8(record.key().context("no key")?)?,
        );
        let user = event["json"]["user"].as_str();
        ensure!(
            key == format!("user:{}", user.unwrap_or("nobody")),
            "{key} for {user:?}"
        );
        ensure!(
            header(record, "who")? == user.unwrap_or_default(),
            "a wrong header"
        );
        keys.push(key);
    }
    ensure!(
        BTreeSet::from_iter(&keys).len() == users.len() + 1,
        "the keys are {keys:?}"
    );
    let ours: Vec<_> = topic.records.iter().map(Message::partition).collect();
    let java = cluster.java_partitions(&topic.name, &keys)?;
    ensure!(
        ours == java,
        "{keys:?} went to {ours:?}, and with Java to {java:?}"
    );
    Ok(())
}
