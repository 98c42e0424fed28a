//! Agents, brokers and networks that fail.

use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::Test;
use crate::senders::Kills;

#[rustfmt::skip]
pub const TESTS: &[Test] = &[
    ("spooled_loses_nothing_to_kills", |lab| kills(lab, "spooled", Kills::spooled)),
    ("delivered_loses_nothing_with_its_spool", |lab| kills(lab, "delivered", Kills::delivered)),
    ("loses_nothing_to_a_killed_broker", |lab| with_rabbit(lab, killed_broker)),
    ("a_consumer_timeout_causes_one_copy", |lab| with_rabbit(lab, consumer_timeout)),
    ("heartbeats_find_a_dead_link", |lab| with_rabbit(lab, heartbeats)),
];

fn kills(lab: &Lab, name: &str, plan: fn(Value) -> Kills) -> Result<()> {
    with_rabbit(lab, |rabbit, pipeline| {
        plan(amqp(json!({"queues": [name]}))).lose_nothing(pipeline, |ledger| {
            for start in (0..).step_by(200).take_while(|_| !ledger.is_over()) {
                rabbit.fill(name, start..start + 200)?;
                ledger.promise(start..start + 200);
                sleep(Duration::from_millis(50));
            }
            Ok(())
        })
    })
}

/// The agent is the broker's consumer and its publisher.
fn killed_broker(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    const COUNT: u64 = 10_000;
    rabbit.run([queue("crash-out")])?;
    rabbit.fill("crash", 0..COUNT)?;
    let input = amqp(json!({"queues": ["crash"], "prefetch": 100}));
    pipeline.configure(relay(input, "crash-out"))?;
    let agent = pipeline.start()?;
    wait_for_delivered(&agent, 500)?;
    rabbit.script(&["kill"])?;
    wait_for_input_error(&agent, &["cannot connect"])?;
    ensure!(
        agent.status()?.spooled()? < COUNT,
        "the kill was not under load"
    );
    rabbit.script(&["start"])?;
    rabbit.wait_for_ready("crash", 0)?;
    let mut events = Vec::new();
    poll("every message", || {
        events.extend(rabbit.take_events("crash-out")?);
        Ok(check_at_least(&events, COUNT).ok())
    })?;
    print!("{} duplicates: ", events.len() as u64 - COUNT);
    wait_for_input_error(&agent, &[])?;
    agent.stop()?;
    ensure!(
        rabbit.ready("crash")? == 0,
        "messages were not acknowledged"
    );
    pipeline.check_no_dead_letters()
}

fn consumer_timeout(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.fill("late", 0..20)?;
    pipeline.configure(relay(amqp(json!({"queues": ["late"]})), "late-out"))?;
    let settings = [
        ("consumer_timeout", 500, 1_800_000),
        ("channel_tick_interval", 200, 60_000),
    ];
    let mut agent = None;
    rabbit.with_settings(&settings, || {
        let agent = agent.insert(pipeline.start()?);
        wait_for_input_error(agent, &["raise the broker's consumer_timeout"])?;
        // Time for several more timeouts, had it subscribed again.
        sleep(Duration::from_secs(2));
        Ok(())
    })?;
    let agent = agent.context("no agent")?;
    let (spooled, ready) = (agent.status()?.spooled()?, rabbit.ready("late")?);
    ensure!(
        (spooled, ready) == (20, 20),
        "{spooled} spooled, {ready} ready"
    );
    rabbit.run([queue("late-out")])?;
    wait_for_delivered(&agent, 40)?;
    wait_for_input_error(&agent, &[])?;
    agent.stop()?;
    ensure!(rabbit.ready("late")? == 0, "messages were not acknowledged");
    check_at_least(&rabbit.take_events("late-out")?, 20)
}

fn heartbeats(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.fill("beats", 0..1)?;
    consume_to_file(pipeline, amqp(json!({"queues": ["beats"]})))?;
    rabbit.with_settings(&[("heartbeat", 2, 60)], || {
        let agent = pipeline.start()?;
        wait_for_delivered(&agent, 1)?;
        // The broker drops a client that is silent for three times its heartbeat at most.
        sleep(Duration::from_secs(7));
        ensure!(
            !agent.all_it_says()?.contains("input rabbit:"),
            "an idle connection failed"
        );
        let from_broker = ["INPUT --protocol tcp --source-port 5672".into()];
        let silence = || wait_for_input_error(&agent, &["no heartbeat"]);
        rabbit.0.while_dropping(&from_broker, silence)?;
        rabbit.fill("beats", 1..2)?;
        wait_for_delivered(&agent, 2)
    })
}
