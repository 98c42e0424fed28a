//! Topics that are missing, forbidden or invalid.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kafka::cluster::Cluster;
use spoolship_e2e::kafka::cluster::Listener::{Plaintext, SaslTls};
use spoolship_e2e::kafka::{PASSWORD, USER};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::wait::wait_for;

use super::security::with_password;
use super::{account, await_in_order, await_lines, await_stall, check_recovered};
use super::{label, output, records_of, start};
use crate::Test;

pub const TESTS: &[Test] = &[
    ("a_missing_topic_delays_until_it_is_created", missing),
    ("a_denied_topic_delays_until_it_is_granted", denied),
    ("a_user_without_any_right_waits_for_one", without_rights),
    ("unusable_templated_topics_fall_back", templated),
];

fn missing(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    Standalone::run(|pipeline| {
        let mut log = pipeline.log("app")?;
        let agent = start(pipeline, &output(Plaintext, "late", json!({})))?;
        let mut topic = log.under_load(50_000, || {
            await_stall(&agent, &["late", "create"])?;
            cluster.create_topic("late", 3, &[])
        })?;
        await_in_order(&agent, &mut topic, &[&log])?;
        check_recovered(pipeline, &agent)
    })
}

/// The user may write elsewhere, and may see this topic, so it is the records that are refused.
fn denied(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    cluster.allow(USER, "elsewhere", "write")?;
    cluster.allow(USER, "guarded", "describe")?;
    wait_for_grant(&cluster, USER, "guarded")
}

/// The brokers refuse even a producer id, which is fatal to a producer.
fn without_rights(lab: &Lab) -> Result<()> {
    wait_for_grant(&Cluster::start(lab)?, "newcomer", "hidden")
}

fn wait_for_grant(cluster: &Cluster, user: &str, name: &str) -> Result<()> {
    let mut topic = cluster.create_topic(name, 3, &[])?;
    Standalone::run(|pipeline| {
        let mut log = pipeline.log("app")?;
        pipeline.write("password", PASSWORD)?;
        let settings = with_password(cluster, pipeline, "Plain", user);
        let agent = start(pipeline, &output(SaslTls, name, settings))?;
        log.under_load(50_000, || {
            await_stall(&agent, &["write"])?;
            cluster.allow(user, name, "write")
        })?;
        await_in_order(&agent, &mut topic, &[&log])?;
        check_recovered(pipeline, &agent)
    })
}

fn routing_output(cluster: &Cluster, pipeline: &Standalone) -> Result<Value> {
    pipeline.write("password", PASSWORD)?;
    let mut settings = with_password(cluster, pipeline, "Plain", USER);
    settings["fallbackTopic"] = "unrouted".into();
    let mut output = output(SaslTls, "team-%{team}", settings);
    output["processors"] = json!([
        label("good", "team", "good"),
        label("missing", "team", "missing"),
        label("forbidden", "team", "forbidden"),
        label("invalid", "team", "no/such name"),
    ]);
    Ok(output)
}

fn templated(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    for topic in ["unrouted", "team-good", "team-missing"] {
        cluster.allow(USER, topic, "write")?;
    }
    let mut fallback = cluster.create_topic("unrouted", 3, &[])?;
    let mut good_topic = cluster.create_topic("team-good", 3, &[])?;
    let forbidden_topic = cluster.create_topic("team-forbidden", 3, &[])?;
    Standalone::run(|pipeline| {
        let log = |name| -> Result<_> {
            let mut log = pipeline.log(name)?;
            log.append_lines(100)?;
            Ok(log)
        };
        let (mut good, invalid, unlabelled) = (log("good")?, log("invalid")?, log("unlabelled")?);
        let (missing, forbidden) = (log("missing")?, log("forbidden")?);
        let agent = start(pipeline, &routing_output(&cluster, pipeline)?)?;
        let strays = [&missing, &forbidden, &invalid, &unlabelled];
        await_in_order(&agent, &mut fallback, &strays)?;
        good.append_lines(100)?;
        await_in_order(&agent, &mut good_topic, &[&good])?;
        ensure!(
            records_of(&good, &fallback.records).is_empty(),
            "a good line fell back"
        );
        let counted = agent.metric("spoolship_output_fallback_events_total", "")?;
        ensure!(counted == 400.0, "{counted} of 400 events were counted");
        let said = agent.all_it_says()?;
        ensure!(
            said.contains("fallbackTopic unrouted"),
            "nothing was logged"
        );

        let missing_topic = cluster.create_topic("team-missing", 3, &[])?;
        cluster.allow(USER, "team-forbidden", "write")?;
        for (mut log, mut topic) in [(missing, missing_topic), (forbidden, forbidden_topic)] {
            wait_for("the topic to be used", || {
                log.append_lines(5)?;
                topic.fetch()?;
                ensure!(!topic.records.is_empty(), "{} is empty", topic.name);
                Ok(())
            })?;
            wait_for("every line in one topic or the other", || {
                topic.fetch().and(fallback.fetch())?;
                let both = [&fallback.records[..], &topic.records].concat();
                account(log.tally().in_any_order(), &log, &both)
            })?;
        }
        await_lines(&agent, &mut good_topic, &[&good])?;
        check_recovered(pipeline, &agent)
    })
}
