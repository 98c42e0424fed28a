//! What an agent sends again after a kill, and after a clean stop.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::agent::Agent;
use spoolship_e2e::kafka::cluster::{Cluster, Listener::Plaintext, Topic};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::lines::Log;
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::suite::seeded_rng;

use super::{LOAD, await_in_order, await_progress, event, header, output, start, while_limited_to};
use crate::Test;

pub const TESTS: &[Test] = &[
    ("fifty_kills_resend_only_the_last_second", kills),
    ("clean_stops_resend_nothing", clean_stops),
];

const KILLS: usize = 50;
const GRACE: Duration = Duration::from_secs(1);

/// Each run of the agent marks its records, and `/status` says how many of them had been
/// acknowledged a second before its kill. One source is acknowledged in order, so those are the
/// run's first lines, and no later run may send one of them.
fn kills(lab: &Lab) -> Result<()> {
    let mut topic = Cluster::start(lab)?.create_topic("kills", 3, &[])?;
    let mut rng = seeded_rng()?;
    Standalone::run(|pipeline| {
        let start_run = |run: usize| {
            let settings = json!({"headers": {"run": run.to_string()}});
            start(pipeline, &output(Plaintext, "kills", settings))
        };
        let mut log = pipeline.log("app")?;
        log.append_lines(3000)?;
        let settled = log.under_load(LOAD, || {
            let live_and_die = |run| {
                let agent = start_run(run)?;
                // Every other run dies young, perhaps while it connects.
                let mut life = Duration::from_millis(rng.u64(..500));
                if run % 2 == 1 {
                    await_progress(&agent, 1)?;
                    life += GRACE + Duration::from_millis(50);
                }
                kill_after(agent, life)
            };
            (0..KILLS).map(live_and_die).collect::<Result<Vec<_>>>()
        })?;
        let agent = start_run(KILLS)?;
        let resends = await_in_order(&agent, &mut topic, &[&log])?;

        let runs = lines_by_run(&log, &topic)?;
        for (run, &count) in settled.iter().enumerate().filter(|(_, count)| **count > 0) {
            let last = runs[run].iter().nth(count as usize - 1);
            let last = last.with_context(|| format!("run {run} counted more than it sent"))?;
            let later = runs[run + 1..].iter().filter_map(BTreeSet::first).min();
            ensure!(
                later.is_none_or(|first| first > last),
                "line {last} was acknowledged over a second before kill {run}, but a later run sent {later:?}"
            );
        }
        let checked = settled.iter().filter(|count| **count > 0).count();
        ensure!(
            checked >= KILLS / 2,
            "only {checked} kills were put to the test"
        );
        print!("{} lines, {resends} resent, ", log.lines);
        pipeline.check_no_dead_letters()
    })
}

/// Returns how many events were known to be acknowledged a second before the kill.
fn kill_after(mut agent: Agent, life: Duration) -> Result<u64> {
    // However slow the first answer is, a life longer than `GRACE` has an old enough sample.
    let mut samples = vec![(agent.status()?.delivered(0)?, Instant::now())];
    let born = Instant::now();
    while born.elapsed() < life {
        samples.push((agent.status()?.delivered(0)?, Instant::now()));
        sleep(Duration::from_millis(20));
    }
    agent.check_alive()?;
    let killed_at = Instant::now();
    agent.kill()?;
    let old = samples.iter().rfind(|(_, at)| killed_at - *at > GRACE);
    Ok(old.map_or(0, |(delivered, _)| *delivered))
}

fn lines_by_run(log: &Log, topic: &Topic) -> Result<Vec<BTreeSet<u64>>> {
    let (mut tally, mut runs) = (log.tally(), vec![BTreeSet::new(); KILLS + 1]);
    for record in &topic.records {
        let run: usize = header(record, "run")?.parse()?;
        runs[run].insert(tally.add(&event(record)?)?);
    }
    Ok(runs)
}

fn clean_stops(lab: &Lab) -> Result<()> {
    let mut topic = Cluster::start(lab)?.create_topic("stops", 3, &[])?;
    let output = output(Plaintext, &topic.name, json!({}));
    Standalone::run(|pipeline| {
        let mut log = pipeline.log("app")?;
        log.append_lines(16_000)?;
        lab.on_host("node1", || {
            while_limited_to("8mbit", || stop_mid_backlog(pipeline, output.clone(), &log))
        })?;
        log.under_load(LOAD, || {
            (0..5).try_for_each(|_| {
                let agent = start(pipeline, &output)?;
                await_progress(&agent, 200)?;
                agent.stop()
            })
        })?;
        let resends = await_in_order(&start(pipeline, &output)?, &mut topic, &[&log])?;
        ensure!(resends == 0, "{resends} lines came twice");
        pipeline.check_no_dead_letters()
    })
}

/// A stopping agent goes on delivering, so the backlog must outlast its grace period. What is in
/// flight must not: a record that is never answered is sent again.
fn stop_mid_backlog(pipeline: &Standalone, mut output: Value, log: &Log) -> Result<()> {
    output["maxInFlight"] = 2.into();
    pipeline
        .configure(json!({"outputs": [output], "agent": {"terminationGracePeriodSeconds": 8}}))?;
    let agent = pipeline.start()?;
    agent.wait_until("a backlog that flows", |status| {
        Ok(status.spooled()? == log.lines && status.delivered(0)? > 0)
    })?;
    agent.stop()?;
    let left = pipeline.spool_status()?.depth(0)?;
    ensure!(left > 0, "the backlog was gone before the stop");
    Ok(())
}
