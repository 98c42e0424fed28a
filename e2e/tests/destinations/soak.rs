//! The mixed run: rotation, pods that come and go, a sender, outages, kills and clean restarts.
//!
//! Two agents read the same logs. A restart would hide a leak, so one of them is never restarted.

mod flatness;
mod load;

use std::env;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;
use serde_json::json;
use spoolship_e2e::agent::Agent;
use spoolship_e2e::kafka::{Kafka, LAB_BROKER_BY_ADDRESS, Offsets};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::suite::{scratch_folder, seeded_rng};
use spoolship_e2e::traffic::Arrivals;
use spoolship_e2e::wait::wait_for;

use crate::Test;
use flatness::Samples;

pub const TESTS: &[Test] = &[("mixed_run_loses_nothing_and_stays_flat", mixed_run)];

const DEFAULT_MINUTES: u32 = 20;
/// Each quarter of the run has the same number of outages, about this far apart.
const MINUTES_PER_OUTAGE: u32 = 2;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);

/// An agent with a topic and a port of its own.
struct Subject<'a> {
    name: &'static str,
    port: u16,
    pipeline: &'a Standalone,
    agent: Agent,
    samples: Samples,
}

impl<'a> Subject<'a> {
    fn start(name: &'static str, port: u16, pipeline: &'a Standalone, logs: &Path) -> Result<Self> {
        pipeline.configure(json!({
            "inputs": [
                {"name": "pods", "containers": {"root": logs}},
                {"name": "api", "http": {"port": port}},
            ],
            "outputs": [{"name": "kafka", "kafka": {"brokers": [LAB_BROKER_BY_ADDRESS], "topic": name}}],
        }))?;
        Ok(Self {
            name,
            port,
            pipeline,
            agent: pipeline.start()?,
            samples: Samples::default(),
        })
    }

    fn restart(&mut self, is_clean: bool) -> Result<()> {
        self.agent.check_alive()?;
        if is_clean {
            self.agent.terminate()?;
        } else {
            self.agent.kill()?;
            self.agent.exit()?;
        }
        self.agent = self.pipeline.start()?;
        Ok(())
    }

    /// Holds the topic against all that was logged and all that was posted.
    fn check_delivery(&self, kafka: &Kafka<'_>, logged: u64, posted: u64) -> Result<()> {
        let mut arrivals = [Arrivals::default(), Arrivals::default()];
        let mut offsets = Offsets::new();
        let counts = wait_for(&format!("every line of {}", self.name), || {
            kafka.scan(self.name, &mut offsets, |event| {
                let is_posted = !str::from_utf8(event)?.contains(r#""kubernetes":"#);
                arrivals[usize::from(is_posted)].add(event);
                Ok(())
            })?;
            let counts = [arrivals[0].count(logged), arrivals[1].count(posted)];
            let is_whole = counts.iter().all(|count| count.lost + count.strangers == 0);
            ensure!(
                is_whole,
                "of {logged} logged and {posted} posted: {counts:?}"
            );
            Ok(counts)
        })?;
        let [logs, posts] = counts.map(|count| count.duplicated);
        println!(
            "  {}: none lost of {logged} logged and {posted} posted; {logs} and {posts} repeated",
            self.name
        );
        self.pipeline.check_no_dead_letters()
    }
}

fn mixed_run(lab: &Lab) -> Result<()> {
    let minutes = match env::var("SPOOLSHIP_SOAK_MINUTES") {
        Ok(text) => text
            .parse()
            .context("SPOOLSHIP_SOAK_MINUTES is not a whole number")?,
        Err(_) => DEFAULT_MINUTES,
    };
    ensure!(minutes > 0, "SPOOLSHIP_SOAK_MINUTES must be at least 1");
    let (kafka, logs) = (Kafka::start(lab)?, scratch_folder()?);
    Standalone::run(|first| {
        Standalone::run(|second| {
            let mut subjects = [
                Subject::start("long-lived", 8080, first, logs.path())?,
                Subject::start("restarted", 8081, second, logs.path())?,
            ];
            subjects
                .iter()
                .try_for_each(|subject| kafka.create_topic(subject.name, 3))?;
            run(&kafka, &mut subjects, logs.path(), minutes)
        })
    })
}

fn run(
    kafka: &Kafka<'_>,
    subjects: &mut [Subject<'_>; 2],
    logs: &Path,
    minutes: u32,
) -> Result<()> {
    let (mut rng, is_over) = (seeded_rng()?, &AtomicBool::new(false));
    let (logged, posted) = thread::scope(|scope| -> Result<_> {
        let seed = rng.u64(..);
        let writer = scope.spawn(move || load::run_pods(logs, seed, is_over));
        let ports = subjects.each_ref().map(|subject| subject.port);
        let senders = ports.map(|port| scope.spawn(move || load::post(port, seed, is_over)));
        let outcome = inflict_faults(kafka, subjects, minutes, &mut rng);
        is_over.store(true, SeqCst);
        outcome?;
        let [first, second] = senders.map(join);
        Ok((join(writer)?, [first?, second?]))
    })?;
    for (subject, posted) in subjects.iter().zip(posted) {
        subject.check_delivery(kafka, logged, posted)?;
    }
    // The other may count gaps: it cannot know that a pod deleted while it was down had no more lines.
    subjects[0].agent.status()?.check_no_loss()?;
    // The restarted agent's memory is only shown: it depends on whether a life met an outage.
    let [grown, _] = subjects
        .each_ref()
        .map(|subject| subject.samples.growth(subject.name));
    ensure!(grown.is_empty(), grown.join("; "));
    Ok(())
}

fn join(thread: ScopedJoinHandle<'_, Result<u64>>) -> Result<u64> {
    thread.join().map_err(|_| anyhow!("a load panicked"))?
}

/// Kafka is down for the second fifth of each cycle. Restarts come at any time.
fn inflict_faults(
    kafka: &Kafka<'_>,
    subjects: &mut [Subject<'_>; 2],
    minutes: u32,
    rng: &mut Rng,
) -> Result<()> {
    let cycles = (minutes / MINUTES_PER_OUTAGE / 4).max(1) * 4;
    let (start, fifth) = (
        Instant::now(),
        Duration::from_mins(minutes.into()) / cycles / 5,
    );
    let (mut kills, mut stops) = (0, 0);
    for step in 0..cycles * 5 {
        match step % 5 {
            1 => kafka.stop()?,
            2 => kafka.resume()?,
            _ => {}
        }
        loop {
            thread::sleep(SAMPLE_INTERVAL);
            for subject in subjects.iter_mut() {
                subject.agent.check_alive().context(subject.name)?;
                subject
                    .samples
                    .take(step * 4 / (cycles * 5), subject.agent.usage())?;
            }
            if rng.u8(..20) == 0 {
                let is_clean = rng.u8(..4) == 0;
                subjects[1].restart(is_clean)?;
                *(if is_clean { &mut stops } else { &mut kills }) += 1;
            }
            if start.elapsed() >= fifth * (step + 1) {
                break;
            }
        }
    }
    println!(
        "{cycles} outages, {kills} kills and {stops} clean restarts in {:.0?}",
        start.elapsed()
    );
    Ok(())
}
