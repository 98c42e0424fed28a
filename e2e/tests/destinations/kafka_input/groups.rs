//! Agents that are killed, stopped and joined by others, and the example manifests.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use serde_json::{Value, json};
use spoolship_e2e::kafka::cluster::Cluster;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::opensearch::{OpenSearch, URL};
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::wait::wait_for;

use super::*;
use crate::Test;
use crate::senders::Kills;

#[rustfmt::skip]
pub const TESTS: &[Test] = &[
    ("spooled_outlives_kills", |lab| kills(lab, "in-spooled", Kills::spooled)),
    ("delivered_outlives_the_spool", |lab| kills(lab, "in-delivered", Kills::delivered)),
    ("joining_and_stopping_under_load_repeat_nothing", handovers),
    ("two_agents_index_everything_though_one_is_killed", to_opensearch),
    ("a_queue_between_two_agents_keeps_every_field", queue),
];

/// A record that is committed too early is never read again, so every record is a promise.
fn kills(lab: &Lab, topic: &str, mode: fn(Value) -> Kills) -> Result<()> {
    Cluster::start(lab)?.create_topic(topic, 4, &[])?;
    let sender = Sender::new(topic, 4, &[])?;
    let kills = Kills {
        count: 3,
        ..mode(input(topic, json!({})))
    };
    Standalone::run(|pipeline| {
        kills.lose_nothing(pipeline, |ledger| {
            ledger.promise(0..sender.send_until(|| ledger.is_over())?);
            Ok(())
        })
    })
}

fn check_order(events: &[Value]) -> Result<()> {
    let mut last = BTreeMap::new();
    for place in events.iter().map(|event| &event["kafka"]) {
        let before = last.insert(place["partition"].as_i64(), place["offset"].as_i64());
        ensure!(
            before.flatten() < place["offset"].as_i64(),
            "{place} is out of order"
        );
    }
    Ok(())
}

fn handovers(lab: &Lab) -> Result<()> {
    Cluster::start(lab)?.create_topic("in-handovers", 6, &[])?;
    let sender = Sender::new("in-handovers", 6, &[])?;
    // Nobody is killed here, and nobody must be taken for dead.
    let input = input(
        "in-handovers",
        json!({"properties": {"heartbeat.interval.ms": "300"}}),
    );
    Standalone::run(|first| {
        Standalone::run(|second| {
            configure(first, input.clone())?;
            configure(second, input.clone())?;
            let ((), sent) = sender.under_load(|| {
                let one = first.start()?;
                await_progress(&one, 6)?;
                let two = second.start()?;
                await_progress(&two, 3)?;
                one.stop()?;
                await_progress(&two, 6)?;
                two.stop()
            })?;
            run_once(first)?;
            let events = [events(first)?, events(second)?];
            events.iter().try_for_each(|events| check_order(events))?;
            check_numbers(&events.concat(), 0..sent)
        })
    })
}

fn to_opensearch(lab: &Lab) -> Result<()> {
    let (cluster, server) = (Cluster::start(lab)?, OpenSearch::start(lab)?);
    cluster.create_topic("raw", 6, &[])?;
    server.put("raw", json!({}))?;
    let block_writes = |on: bool| server.put("raw/_settings", json!({"index.blocks.write": on}));
    let (sender, places) = (
        Sender::new("raw", 6, &[])?,
        [("http://search.search.svc:9200", URL)],
    );
    Standalone::run(|first| {
        Standalone::run(|second| {
            configure_example(first, "kafka-input.yaml", &places)?;
            configure_example(second, "kafka-input.yaml", &places)?;
            let (mut doomed, survivor) = (first.start()?, second.start()?);
            let (backlog, sent) = sender.under_load(|| {
                await_progress(&doomed, 3)?;
                await_progress(&survivor, 3)?;
                block_writes(true)?;
                // More than a second's worth, so that a commit has been due since.
                doomed.wait_until("a backlog", |status| Ok(status.depth(0)? >= 600))?;
                doomed.kill()?;
                doomed.exit()?;
                block_writes(false)?;
                first.spool_status()?.depth(0)
            })?;
            await_status(&survivor, PARTITIONS, 6)?;
            let documents = wait_for("every record", || {
                let hits = server.hits("raw")?;
                let numbers = hits.iter().map(|hit| number(&hit["_source"]));
                let numbers = numbers.collect::<Result<BTreeSet<_>>>()?;
                ensure!(
                    numbers.iter().copied().eq(0..sent),
                    "{} of {sent}",
                    numbers.len()
                );
                Ok(hits.len())
            })?;
            print!("{sent} records, {backlog} in the lost spool, {documents} documents: ");
            await_status(&survivor, LAG, 0)?.check_no_loss()?;
            second.check_no_dead_letters()
        })
    })
}

fn queue(lab: &Lab) -> Result<()> {
    let mut topic = Cluster::start(lab)?.create_topic("queue", 3, &[])?;
    Standalone::run(|writer| {
        let folder = writer.path("pods/shop_cart-0_uid1/app");
        fs::create_dir_all(&folder)?;
        let line = |n| format!("2026-01-02T03:04:05.{n:09}Z stderr F {n} \"é\" \\\n");
        fs::write(folder.join("0.log"), (0..500).map(line).collect::<String>())?;
        configure_example(writer, "queue-writer.yaml", &[("/var/log/pods", "pods")])?;
        run_once(writer)
    })?;
    let arrived = Standalone::run(|reader| {
        configure_example(reader, "queue-reader.yaml", &[])?;
        parse_lines(&run_once(reader)?)
    })?;
    check_numbers(&arrived, 0..500)?;
    topic.fetch()?;
    for (mut event, record) in arrived.into_iter().zip(&topic.records) {
        let written: Value = serde_json::from_slice(record.payload().context("no value")?)?;
        ensure!(written["kubernetes"]["namespace"] == "shop", "{written}");
        let fields = event.as_object_mut().context("no object")?;
        let place = fields.remove("kafka").context("no place")?;
        ensure!(
            place["key"] == "shop/cart-0/app" && place["offset"] == record.offset(),
            "{place}"
        );
        let displaced = fields.remove("displaced").context("no first id")?;
        ensure!(event["event"] != written["event"], "the id was taken over");
        event["event"] = displaced["event"].clone();
        ensure!(event == written, "{written} became {event}");
    }
    Ok(())
}
