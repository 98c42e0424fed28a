//! `make demo`: the real agent tails pod logs into an embedded broker, through an outage and a kill.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::mocking::MockCluster;
use signal_hook::consts::{SIGINT, SIGTERM};
use spoolship_e2e::kafka::{Record, count_records, read_topic};
use spoolship_e2e::kubectl::text;

use crate::agent::{Agent, Queue};
use crate::pods::{PODS, Pods};
use crate::screen::{Row, Screen};

mod agent;
mod pods;
mod screen;

const TOPIC: &str = "logs";
const BROKER_ID: i32 = 1;
/// The embedded broker keeps 5 MiB a partition, and all the demo's lines come to less than that.
const LINES_PER_TICK: u64 = 40;
const TICKS_PER_SECOND: u32 = 10;
const DRAIN_LIMIT_SECONDS: u32 = 25;

fn main() -> ExitCode {
    let mut args = std::env::args_os().skip(1);
    let (Some(program), None) = (args.next(), args.next()) else {
        eprintln!("usage: demo PATH_TO_SPOOLSHIP   (or run `make demo`)");
        return ExitCode::from(2);
    };
    match run(program.into()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("\nThe demo failed: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(program: PathBuf) -> Result<()> {
    // A signal ends the demo through its ordinary error path, which removes the agent and its files.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let folder = tempfile::Builder::new()
        .prefix("spoolship-demo")
        .tempdir()?;
    let cluster = MockCluster::new(1)?;
    cluster.create_topic(TOPIC, 4, 1)?;
    let broker = cluster.bootstrap_servers();
    let pods = Pods::create(&folder.path().join("pods"))?;
    let mut demo = Demo {
        agent: Agent::configure(program, folder.path(), &broker, TOPIC)?,
        pods,
        broker: Some(broker.clone()),
        in_kafka: 0,
        screen: Screen::new(),
        interrupted,
    };

    let rate = LINES_PER_TICK * u64::from(TICKS_PER_SECOND);
    demo.screen.announce(&format!(
        "{} pods log {rate} lines a second. The agent spools them and sends them to Kafka.",
        PODS.len()
    ));
    demo.agent.start()?;
    demo.log_for(4)?;

    demo.screen
        .announce("Kafka goes down. Lines wait in the spool, on disk.");
    cluster.broker_down(BROKER_ID)?;
    demo.broker = None;
    let before = demo.log_for(6)?.context("the agent is not running")?;

    demo.screen
        .announce("The agent is killed with SIGKILL. The pods keep logging.");
    demo.agent.kill()?;
    demo.log_for(2)?;

    demo.screen
        .announce("The agent starts again. Depth and age carry on where they were.");
    demo.agent.start()?;
    let after = demo.log_for(4)?.context("the agent is not running")?;
    let rose = after.depth > before.depth && after.age_seconds > before.age_seconds;
    ensure!(
        before.depth > 0 && rose,
        "the queue went from {before:?} to {after:?}"
    );

    demo.screen.announce("Kafka is back. The spool drains.");
    cluster.broker_up(BROKER_ID)?;
    demo.broker = Some(broker.clone());
    demo.log_for(2)?;
    let drained = demo.drain();
    settle_accounts(&demo.pods, &read_topic(&broker, TOPIC)?, &mut demo.screen)?;
    drained
}

struct Demo {
    agent: Agent,
    pods: Pods,
    /// The broker's address, while it is up.
    broker: Option<String>,
    in_kafka: u64,
    screen: Screen,
    interrupted: Arc<AtomicBool>,
}

impl Demo {
    /// Lets the pods log, showing a row each second. Returns the last state of the queue.
    fn log_for(&mut self, seconds: u32) -> Result<Option<Queue>> {
        let mut queue = None;
        for _ in 0..seconds {
            queue = self.pass_a_second(LINES_PER_TICK)?;
        }
        Ok(queue)
    }

    fn drain(&mut self) -> Result<()> {
        for _ in 0..DRAIN_LIMIT_SECONDS {
            let queue = self.pass_a_second(0)?;
            let empty = queue.is_some_and(|queue| queue.depth == 0 && queue.age_seconds == 0.0);
            if empty && self.in_kafka >= self.pods.written() {
                return Ok(());
            }
        }
        anyhow::bail!("the spool did not drain in {DRAIN_LIMIT_SECONDS} seconds")
    }

    fn pass_a_second(&mut self, lines_per_tick: u64) -> Result<Option<Queue>> {
        let start = Instant::now();
        for tick in 1..=TICKS_PER_SECOND {
            self.pods.log(lines_per_tick)?;
            let due = Duration::from_secs(1) * tick / TICKS_PER_SECOND;
            sleep(due.saturating_sub(start.elapsed()));
            ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        }
        if let Some(broker) = &self.broker {
            self.in_kafka = count_records(broker, TOPIC)?.try_into()?;
        }
        let queue = self.agent.queue()?;
        self.screen.show(&Row {
            written: self.pods.written(),
            in_kafka: self.in_kafka,
            queue,
        });
        Ok(queue)
    }
}

/// Reads the topic back and holds it against what the pods wrote.
fn settle_accounts(pods: &Pods, records: &[Record], screen: &mut Screen) -> Result<()> {
    let mut ids = HashSet::new();
    let mut arrived = HashMap::<&str, Vec<&str>>::new();
    for Record { event, .. } in records {
        if ids.insert(text(event, "/event/id")?) {
            let lines = arrived.entry(text(event, "/kubernetes/pod/name")?);
            lines.or_default().push(text(event, "/message")?);
        }
    }
    let (mut lost, mut in_order) = (0, true);
    for pod in PODS {
        let lines = arrived.remove(pod).unwrap_or_default();
        let distinct: HashSet<_> = lines.iter().copied().collect();
        lost += pods
            .lines(pod)
            .filter(|line| !distinct.contains(&**line))
            .count();
        in_order &= pods.lines(pod).eq(lines);
    }

    screen.announce("The count, from reading the topic back:");
    println!("  written {:>7}", pods.written());
    println!("  arrived {:>7}", ids.len());
    println!("  lost    {lost:>7}");
    println!(
        "  resent  {:>7}  (same event.id)",
        records.len() - ids.len()
    );
    ensure!(
        lost == 0 && ids.len() as u64 == pods.written(),
        "the count is off"
    );
    ensure!(in_order, "a pod's lines are out of order");
    screen.announce("Every line arrived, in its pod's order.");
    Ok(())
}
