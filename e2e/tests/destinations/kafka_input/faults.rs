//! Refusals, a killed broker, a blocked output and bad records.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;
use spoolship_e2e::kafka::PASSWORD;
use spoolship_e2e::kafka::cluster::{Cluster, Listener::SaslTls};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::standalone::Standalone;

use super::*;
use crate::Test;
use crate::kafka::issuer::{self, Issuer};
use crate::kafka::security::with_password;

#[rustfmt::skip]
pub const TESTS: &[Test] = &[
    ("each_refusal_shows_until_it_is_put_right", refusals),
    ("reading_outlasts_tokens_and_a_killed_leader", failover),
    ("a_blocked_output_keeps_the_group_and_shows_the_lag", backpressure),
    ("undecodable_records_are_kept_and_stop_nothing", undecodable),
];

fn refusals(lab: &Lab) -> Result<()> {
    let (cluster, user, name) = (Cluster::start(lab)?, "scram512", "in-secure");
    Standalone::run(|pipeline| {
        let mut settings = with_password(&cluster, pipeline, "ScramSha512", user);
        settings["brokers"] = json!(SaslTls.brokers());
        configure(pipeline, input(name, settings))?;
        let agent = pipeline.start()?;
        await_error(&agent, "password")?;
        pipeline.write("password", "a-mistaken-credential")?;
        await_error(&agent, "refused the credentials")?;
        ensure!(!agent.all_it_says()?.contains("a-mistaken-credential"));
        pipeline.write("password", PASSWORD)?;
        await_error(&agent, "reading topic in-secure is forbidden")?;
        cluster.allow(user, name, "read")?;
        await_error(&agent, "topic in-secure does not exist")?;
        cluster.create_topic(name, 2, &[])?;
        Sender::new(name, 2, &[])?.send(0..10)?;
        await_error(&agent, "the group is forbidden")?;
        cluster.allow_group(user, name)?;
        await_delivered(&agent, 10)?;
        agent.wait_until("no error", |s| Ok(s.0["inputs"][0]["lastError"].is_null()))?;
        ensure!(!agent.all_it_says()?.contains(PASSWORD));
        check_numbers(&events(pipeline)?, 0..10)
    })
}

fn failover(lab: &Lab) -> Result<()> {
    let (cluster, issuer, name) = (Cluster::start(lab)?, Issuer::start()?, "in-failover");
    cluster.allow(issuer::CLIENT, name, "read")?;
    cluster.allow_group(issuer::CLIENT, name)?;
    let topic = cluster.create_topic(name, 3, &[])?;
    Standalone::run(|pipeline| {
        let client = json!({
            "tokenUrl": issuer.url,
            "clientId": issuer::CLIENT,
            "clientSecret": {"file": pipeline.write("secret", issuer::SECRET)?},
            "scope": issuer::SCOPE,
        });
        let settings = json!({
            "brokers": SaslTls.brokers(),
            "tls": {"ca": {"file": cluster.ca_file()}},
            "sasl": {"mechanism": "OAuthBearer", "oauth": client},
            "properties": {},
        });
        configure(pipeline, input(name, settings))?;
        let agent = pipeline.start()?;
        let ((), sent) = Sender::new(name, 3, &[])?.under_load(|| {
            await_progress(&agent, 3)?;
            cluster.kill(topic.leader(0)?)?;
            // The sender waits for every partition, so this takes a new leader.
            await_progress(&agent, 3)
        })?;
        await_delivered(&agent, sent)?;
        agent.wait_until("no error", |s| Ok(s.0["inputs"][0]["lastError"].is_null()))?;
        ensure!(issuer.tokens().len() > 1, "the token was not renewed");
        Cluster::start(lab)?;
        check_numbers(&events(pipeline)?, 0..sent)
    })
}

fn backpressure(lab: &Lab) -> Result<()> {
    const RECORDS: u64 = 10_000;
    Cluster::start(lab)?.create_topic("in-blocked", 4, &[])?;
    let mut sender = Sender::new(
        "in-blocked",
        4,
        &[("compression.type", "lz4"), ("batch.size", "100000")],
    )?;
    sender.padding = "x".repeat(2000);
    sender.send(0..RECORDS)?;
    let mut input = input("in-blocked", json!({}));
    input["kafka"]["properties"]["session.timeout.ms"] = "5000".into();
    input["kafka"]["properties"]["max.poll.interval.ms"] = "5000".into();
    input["maxUnacknowledged"] = "1Mi".into();
    Standalone::run(|pipeline| {
        configure(pipeline, input)?;
        pipeline.write("out", "")?;
        let agent = pipeline.start()?;
        await_status(&agent, LAG, RECORDS)?;
        thread::sleep(Duration::from_secs(7));
        sender.send(RECORDS..RECORDS + 100)?;
        let status = await_status(&agent, LAG, RECORDS + 100)?;
        ensure!(agent.metric("spoolship_input_lag_records", "bus")? == (RECORDS + 100) as f64);
        ensure!(status.spooled()? * 2000 <= 1 << 20, "{}", status.0);

        fs::remove_file(pipeline.path("out"))?;
        await_delivered(&agent, RECORDS + 100)?;
        print!(
            "at most {} MiB resident: ",
            agent.peak_resident_bytes()? >> 20
        );
        let rebalances = agent.all_it_says()?.matches("was assigned").count();
        ensure!(rebalances == 1, "{rebalances} assignments");
        check_numbers(&events(pipeline)?, 0..RECORDS + 100)
    })
}

fn undecodable(lab: &Lab) -> Result<()> {
    Cluster::start(lab)?.create_topic("in-bad", 1, &[])?;
    let sender = Sender::new("in-bad", 1, &[])?;
    let deep = r#"{"a":"#.repeat(5000);
    let bad: [&[u8]; 6] = [
        b"{\"cut\":\n",
        b"[1]",
        b"",
        b"\0\xff\xfe",
        b"{\"a\":\"\xc3\"}",
        deep.as_bytes(),
    ];
    bad.iter()
        .try_for_each(|value| sender.queue(0, value, None))?;
    sender.send(0..1)?;
    Standalone::run(|pipeline| {
        configure(pipeline, input("in-bad", json!({})))?;
        let agent = pipeline.start()?;
        await_delivered(&agent, 7)?;
        ensure!(agent.metric("spoolship_input_unparsed_records_total", "bus")? == 6.0);
        let events = events(pipeline)?;
        for (event, value) in events.iter().zip(bad) {
            let kept = match event["kafka"]["value_base64"].as_str() {
                Some(encoded) => STANDARD.decode(encoded)?,
                None => event["message"].as_str().context("no message")?.into(),
            };
            ensure!(
                kept == value && event["log"]["flags"] == json!(["unparsed"]),
                "{event}"
            );
        }
        check_numbers(&events[bad.len()..], 0..1)
    })
}
