//! Records that a topic refuses: one is a dead letter, all of them are a misconfiguration.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kafka::cluster::{Cluster, Listener::Plaintext, Topic};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::lines::Log;
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::wait::wait_for;

use super::{await_in_order, await_lines, await_stall, check_recovered};
use super::{event, label, output, start};
use crate::Test;

pub const TESTS: &[Test] = &[
    (
        "a_large_record_is_one_dead_letter_and_is_replayed",
        too_large,
    ),
    ("a_kill_after_a_rejection_leaves_one_dead_letter", killed),
    ("many_large_records_in_a_backlog_keep_the_order", many_large),
    (
        "a_backlog_that_does_not_compress_keeps_the_order",
        incompressible,
    ),
    ("a_record_that_its_topic_refuses_falls_back", invalid),
    ("a_topic_that_refuses_every_record_only_delays", all_invalid),
];

/// Less than a batch of ordinary lines, too.
const LIMIT: &str = "max.message.bytes=100000";

/// No compression brings it under the limit.
fn large_line() -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..300_000).map(|_| rng.alphanumeric()).collect()
}

fn log_around(pipeline: &Standalone, line: &str) -> Result<Log> {
    let mut log = pipeline.log("app")?;
    log.append_lines(500)?;
    log.append_other(line)?;
    log.append_lines(500)?;
    Ok(log)
}

/// Returns the letter's event.
fn check_one_letter(pipeline: &Standalone, reason: &str, line: &str) -> Result<Value> {
    let letters = pipeline.dead_letters()?;
    let [letter] = &letters[..] else {
        bail!("there are {} dead letters", letters.len());
    };
    let is_right = letter["output"] == "kafka" && letter["reason"] == reason;
    ensure!(
        is_right && letter["detail"] != "",
        "{:.400}",
        letter.to_string()
    );
    ensure!(
        letter["event"]["message"] == line,
        "another line was rejected"
    );
    Ok(letter["event"].clone())
}

fn events_with(line: &str, topic: &Topic) -> Result<Vec<Value>> {
    let events = topic.records.iter().map(event);
    let mut events = events.collect::<Result<Vec<_>>>()?;
    events.retain(|event| event["message"] == line);
    Ok(events)
}

fn too_large(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    let mut topic = cluster.create_topic("small", 1, &[LIMIT])?;
    let line = large_line();
    Standalone::run(|pipeline| {
        let log = log_around(pipeline, &line)?;
        let agent = start(pipeline, &output(Plaintext, &topic.name, json!({})))?;
        await_in_order(&agent, &mut topic, &[&log])?;
        let rejected = check_one_letter(pipeline, "too_large", &line)?;
        let counted = agent.metric("spoolship_output_rejected_events_total", "too_large")?;
        ensure!(counted == 1.0, "{counted} rejections were counted");

        let replay = || pipeline.spoolship(&["dead-letters", "replay"]);
        ensure!(replay().is_err(), "a replay got past the limit");
        check_one_letter(pipeline, "too_large", &line)?;

        cluster.configure_topic(&topic.name, "max.message.bytes=1000000")?;
        wait_for("the brokers to take the new limit", replay)?;
        pipeline.check_no_dead_letters()?;
        topic.fetch()?;
        let events = events_with(&line, &topic)?;
        let ids: Vec<_> = events.iter().map(|event| &event["event"]["id"]).collect();
        ensure!(ids == [&rejected["event"]["id"]], "it came as {ids:?}");
        Ok(())
    })
}

/// The cursor is saved later than the letter, so the next run meets the record again.
fn killed(lab: &Lab) -> Result<()> {
    let mut topic = Cluster::start(lab)?.create_topic("small-too", 1, &[LIMIT])?;
    let (line, output) = (large_line(), output(Plaintext, &topic.name, json!({})));
    Standalone::run(|pipeline| {
        let log = log_around(pipeline, &line)?;
        let agent = start(pipeline, &output)?;
        agent.wait_until("the rejection", |status| {
            Ok(status.number("/outputs/0/rejectedEvents")? > 0)
        })?;
        drop(agent);
        await_in_order(&start(pipeline, &output)?, &mut topic, &[&log])?;
        check_one_letter(pipeline, "too_large", &line).map(drop)
    })
}

/// The limit is so low that the batches have to shrink before the large records stand out.
fn many_large(lab: &Lab) -> Result<()> {
    let mut topic = Cluster::start(lab)?.create_topic("tiny", 1, &["max.message.bytes=10000"])?;
    let line = &large_line()[..20_000];
    Standalone::run(|pipeline| {
        let mut log = pipeline.log("app")?;
        for _ in 0..200 {
            log.append_other(line)?;
            log.append_lines(15)?;
        }
        let agent = start(pipeline, &output(Plaintext, &topic.name, json!({})))?;
        await_in_order(&agent, &mut topic, &[&log])?;
        let letters = pipeline.dead_letters()?;
        let is_large = |letter: &Value| letter["event"]["message"] == line;
        ensure!(
            letters.len() == 200 && letters.iter().all(is_large),
            "there are {} dead letters",
            letters.len()
        );
        Ok(())
    })
}

/// The first batches count on compression to fit the broker's default limit.
fn incompressible(lab: &Lab) -> Result<()> {
    let mut topic = Cluster::start(lab)?.create_topic("noise", 1, &[])?;
    let noise = large_line();
    Standalone::run(|pipeline| {
        let mut log = pipeline.log("app")?;
        for at in (0..noise.len()).step_by(10_000).cycle().take(600) {
            log.append_other(&noise[at..][..10_000])?;
            log.append_lines(1)?;
        }
        // Lets a batch fill up, however quick the broker is.
        let settings = json!({"properties": {"linger.ms": "2000"}});
        let agent = start(pipeline, &output(Plaintext, &topic.name, settings))?;
        await_in_order(&agent, &mut topic, &[&log])?;
        let is_told = agent.all_it_says()?.contains("batches are cut to");
        ensure!(is_told, "no batch was refused");
        pipeline.check_no_dead_letters()
    })
}

/// A compacted topic refuses a record without a key, and its whole batch with it.
fn invalid(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    cluster.create_topic("kept-compacted", 1, &["cleanup.policy=compact"])?;
    let mut topic = cluster.create_topic("kept-whole", 1, &[])?;
    let mut fallback = cluster.create_topic("refused", 1, &[])?;
    let settings = json!({"partitioning": "Spread", "fallbackTopic": fallback.name});
    let mut output = output(Plaintext, "kept-%{kept:compacted}", settings);
    output["processors"] = json!([label("app", "kept", "whole")]);
    Standalone::run(|pipeline| {
        let log = log_around(pipeline, "keyless")?;
        let agent = start(pipeline, &output)?;
        await_lines(&agent, &mut topic, &[&log])?;
        fallback.fetch()?;
        let counts = (
            events_with("keyless", &fallback)?.len(),
            fallback.records.len(),
        );
        ensure!(counts == (1, 1), "of the fallback's records, {counts:?}");
        check_recovered(pipeline, &agent)
    })
}

fn all_invalid(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    let mut topic = cluster.create_topic("compacted-too", 3, &["cleanup.policy=compact"])?;
    let output = output(Plaintext, &topic.name, json!({"partitioning": "Spread"}));
    Standalone::run(|pipeline| {
        let mut log = pipeline.log("app")?;
        log.append_lines(500)?;
        let agent = start(pipeline, &output)?;
        await_stall(&agent, &["compact", "key"])?;
        let blames_network = agent.all_it_says()?.contains("cannot reach");
        ensure!(!blames_network, "a refusal was put down to the network");
        cluster.configure_topic(&topic.name, "cleanup.policy=delete")?;
        await_lines(&agent, &mut topic, &[&log])?;
        check_recovered(pipeline, &agent)
    })
}
