//! The Kafka output against three real brokers, which all these tests share.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};
use serde_json::{Value, json};
use spoolship_e2e::agent::Agent;
use spoolship_e2e::command;
use spoolship_e2e::kafka::cluster::{Listener, Topic};
use spoolship_e2e::lines::{Log, Tally};
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::wait::wait_for;

pub mod avro;
pub mod bad_records;
pub mod issuer;
pub mod outages;
pub mod records;
pub mod restarts;
pub mod security;
pub mod topics;

/// Bytes a second, at about a thousand for each line.
const LOAD: u64 = 300_000;

/// An output named `kafka`. `settings` are its further fields under `kafka`.
fn output(listener: Listener, topic: &str, mut settings: Value) -> Value {
    settings["brokers"] = json!(listener.brokers());
    settings["topic"] = topic.into();
    json!({"name": "kafka", "kafka": settings})
}

fn start(pipeline: &Standalone, output: &Value) -> Result<Agent> {
    pipeline.configure(json!({"outputs": [output]}))?;
    pipeline.start()
}

/// A processor that sets a field on the lines of one log.
fn label(log: &str, field: &str, value: &str) -> Value {
    let when = json!({"all": [{"field": "message", "matches": format!(r"^\d+ {log} ")}]});
    json!({"addFields": {"fields": {field: value}}, "when": when})
}

fn event(record: &OwnedMessage) -> Result<Value> {
    Ok(serde_json::from_slice(
        record.payload().context("no value")?,
    )?)
}

fn header<'a>(record: &'a OwnedMessage, name: &str) -> Result<&'a str> {
    let mut headers = record.headers().into_iter().flat_map(Headers::iter);
    let value = headers
        .find(|header| header.key == name)
        .and_then(|h| h.value);
    Ok(str::from_utf8(
        value.with_context(|| format!("no header {name}"))?,
    )?)
}

/// Those of the records that hold this log's numbered lines.
fn records_of<'a>(log: &Log, records: &'a [OwnedMessage]) -> Vec<&'a OwnedMessage> {
    let name = log.path.file_stem().unwrap_or_default().to_string_lossy();
    let tag = format!(" {name} ");
    let has_tag = |record: &&OwnedMessage| {
        String::from_utf8_lossy(record.payload().unwrap_or_default()).contains(&tag)
    };
    records.iter().filter(has_tag).collect()
}

fn account(mut tally: Tally, log: &Log, records: &[OwnedMessage]) -> Result<Tally> {
    for record in records_of(log, records) {
        tally.add(&event(record)?)?;
    }
    tally.check_has_first(log.lines)?;
    Ok(tally)
}

/// Waits until the topic has every line of these logs, and the agent has no backlog.
fn await_lines(agent: &Agent, topic: &mut Topic, logs: &[&Log]) -> Result<()> {
    let arrived = wait_for("every line", || {
        topic.fetch()?;
        let check = |log: &&Log| account(log.tally().in_any_order(), log, &topic.records).map(drop);
        logs.iter().try_for_each(check)
    });
    let status = agent.status()?;
    arrived.with_context(|| status.0.to_string())?;
    let status = agent.wait_until("depth 0", |status| Ok(status.depth(0)? == 0))?;
    wait_for("the last resends", || topic.fetch())?;
    status.check_no_loss()
}

/// Like [`await_lines`], and each log must be in order. Returns how many lines came again.
fn await_in_order(agent: &Agent, topic: &mut Topic, logs: &[&Log]) -> Result<u64> {
    await_lines(agent, topic, logs)?;
    let resends = |log: &&Log| Ok(account(log.tally(), log, &topic.records)?.resends);
    logs.iter().map(resends).sum()
}

/// Waits for this many further acknowledgements.
fn await_progress(agent: &Agent, events: u64) -> Result<()> {
    let goal = agent.status()?.delivered(0)? + events;
    let reached = agent.wait_until("more deliveries", |status| Ok(status.delivered(0)? >= goal));
    reached.map(drop)
}

/// Waits for an error with these words, from an agent that has delivered nothing and stays ready.
fn await_stall(agent: &Agent, words: &[&str]) -> Result<()> {
    agent.wait_for_error(0, words)?;
    let status = agent.wait_until("a backlog", |status| Ok(status.depth(0)? > 0))?;
    ensure!(status.delivered(0)? == 0, "it delivered: {}", status.0);
    Ok(())
}

/// The trouble is over, and it cost no event.
fn check_recovered(pipeline: &Standalone, agent: &Agent) -> Result<()> {
    let status = agent.wait_until("no error", |status| Ok(status.last_error(0).is_empty()))?;
    ensure!(
        status.number("/outputs/0/rejectedEvents")? == 0,
        "{}",
        status.0
    );
    pipeline.check_no_dead_letters()
}

/// For a thread on a node, which then sends at this rate through a queue of up to a second.
fn while_limited_to(rate: &str, action: impl FnOnce() -> Result<()>) -> Result<()> {
    let tc = |words: &str| {
        let mut tc = Command::new("tc");
        command::output(tc.env("PATH", "/usr/sbin:/sbin").args(words.split(' ')))
    };
    tc(&format!(
        "qdisc add dev eth0 root tbf rate {rate} burst 16k latency 1s"
    ))?;
    let result = action();
    tc("qdisc delete dev eth0 root")?;
    result
}
