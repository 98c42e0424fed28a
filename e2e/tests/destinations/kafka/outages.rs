//! Brokers and links that fail under load.

use anyhow::{Result, ensure};
use rdkafka::Message;
use serde_json::json;
use spoolship_e2e::agent::Agent;
use spoolship_e2e::kafka::cluster::{Cluster, Listener::Plaintext};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::wait::wait_for;

use super::while_limited_to;
use super::{LOAD, await_in_order, await_progress, await_stall, check_recovered, output, start};
use crate::Test;

pub const TESTS: &[Test] = &[
    ("a_slow_then_silent_link_only_delays", bad_link),
    ("a_killed_leader_loses_nothing", killed_leader),
    (
        "too_few_replicas_delay_acks_all_but_not_leader",
        too_few_replicas,
    ),
];

fn killed_leader(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    let mut topic = cluster.create_topic("failover", 3, &[])?;
    Standalone::run(|pipeline| {
        let (mut busy, mut other) = (pipeline.log("busy")?, pipeline.log("other")?);
        let agent = start(pipeline, &output(Plaintext, &topic.name, json!({})))?;
        busy.append_lines(1)?;
        await_in_order(&agent, &mut topic, &[&busy])?;
        let partition = topic.records[0].partition();
        let leader = topic.leader(partition)?;

        busy.under_load(LOAD, || {
            other.under_load(LOAD / 4, || {
                await_progress(&agent, 300)?;
                cluster.kill(leader)?;
                wait_for("another leader", || {
                    ensure!(
                        ![leader, -1].contains(&topic.leader(partition)?),
                        "none yet"
                    );
                    Ok(())
                })?;
                let spooled = agent.status()?.spooled()?;
                agent.wait_until("delivery by two brokers", |status| {
                    Ok(status.delivered(0)? > spooled)
                })?;
                Cluster::start(lab)?;
                await_progress(&agent, 300)
            })
        })?;
        let resends = await_in_order(&agent, &mut topic, &[&busy, &other])?;
        print!("{} lines, {resends} resent, ", busy.lines + other.lines);
        check_recovered(pipeline, &agent)
    })
}

fn too_few_replicas(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    let mut all = cluster.create_topic("acks-all", 1, &["min.insync.replicas=3"])?;
    let mut leader = cluster.create_topic("acks-leader", 1, &["min.insync.replicas=3"])?;
    let leaders = [all.leader(0)?, leader.leader(0)?];
    let follower = (1..=3).find(|broker| !leaders.contains(broker));
    cluster.kill(follower.unwrap_or_default())?;
    Standalone::run(|pipeline| {
        let mut log = pipeline.log("app")?;
        log.append_lines(300)?;
        let mut hasty = output(Plaintext, &leader.name, json!({"acks": "Leader"}));
        hasty["name"] = "hasty".into();
        let mut careful = output(Plaintext, &all.name, json!({}));
        careful["timeout"] = "4s".into();
        pipeline.configure(json!({"outputs": [careful, hasty]}))?;
        let agent = pipeline.start()?;
        agent.wait_until("acks: Leader", |status| {
            Ok(status.delivered(1)? == log.lines)
        })?;
        await_retries(&agent)?;
        await_stall(&agent, &["min.insync.replicas"])?;

        Cluster::start(lab)?;
        await_in_order(&agent, &mut all, &[&log])?;
        await_in_order(&agent, &mut leader, &[&log])?;
        check_recovered(pipeline, &agent)
    })
}

fn bad_link(lab: &Lab) -> Result<()> {
    let mut topic = Cluster::start(lab)?.create_topic("bad-link", 3, &[])?;
    let mut output = output(Plaintext, &topic.name, json!({}));
    output["timeout"] = "3s".into();
    lab.on_host("node1", || {
        Standalone::run(|pipeline| {
            let mut log = pipeline.log("app")?;
            let agent = start(pipeline, &output)?;
            log.under_load(LOAD, || {
                await_progress(&agent, 100)?;
                // Less than half of the load.
                while_limited_to("1mbit", || {
                    agent.wait_until("a backlog", |status| Ok(status.depth(0)? > 600))?;
                    await_progress(&agent, 300)?;
                    let rules = ["INPUT --in-interface hub", "OUTPUT --out-interface hub"];
                    lab.while_dropping(&rules.map(String::from), || await_retries(&agent))
                })?;
                await_progress(&agent, 1000)
            })?;
            // The agent's status is on this network, and the brokers can be reached from it.
            let resends = await_in_order(&agent, &mut topic, &[&log])?;
            print!("{} lines, {resends} resent, ", log.lines);
            check_recovered(pipeline, &agent)
        })
    })
}

fn await_retries(agent: &Agent) -> Result<()> {
    let before = agent.status()?.number("/outputs/0/retries")?;
    let retried = agent.wait_until("a send to time out, and an error", |status| {
        Ok(status.number("/outputs/0/retries")? > before && !status.last_error(0).is_empty())
    });
    retried.map(drop)
}
