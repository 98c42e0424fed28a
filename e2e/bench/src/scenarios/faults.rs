//! Lost and duplicated lines. The shippers read the same files and meet each fault together.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use fastrand::Rng;
use rustix::process::Signal;

use super::losses;
use crate::contenders::{self, MOST_DURABLE};
use crate::link::{FAR_HOST, Link};
use crate::results::{Figures, Outcome};
use crate::rig::{Logs, Rig, SEED, pause};
use crate::shipper::Shipper;
use crate::topic::{STALL, Topic};

const FILES: usize = 5;
/// Few enough for a shipper that syncs each line.
const LINES_PER_SECOND: u64 = 200;
const KILLS: usize = 10;
const ROTATIONS: usize = 3;
/// Longer than any shipper's backoff or search for files.
const QUIET: Duration = Duration::from_secs(10);

type Rows = Vec<(&'static str, Figures)>;

pub fn beside_peers(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    outcome.load =
        format!("{LINES_PER_SECOND} lines a second over {FILES} files. Each row is one run.");
    // They mostly wait, so they run side by side.
    thread::scope(|scope| {
        let faults = [
            (format!("{KILLS} kills"), scope.spawn(|| kills(rig))),
            (
                "Restart in an outage".into(),
                scope.spawn(|| rig.lab.on_host(FAR_HOST, || outage(rig))),
            ),
            (
                format!("Down for {ROTATIONS} rotations"),
                scope.spawn(|| downtime(rig)),
            ),
        ];
        for (fault, run) in faults {
            for (shipper, figures) in run.join().map_err(|_| anyhow!("{fault} panicked"))?? {
                outcome.add(&format!("{fault}: {shipper}"), figures);
            }
        }
        Ok(())
    })
}

fn kills(rig: &Rig<'_>) -> Result<Rows> {
    let (mut field, mut rng) = (Field::start(rig)?, Rng::with_seed(SEED));
    for _ in 0..KILLS {
        field.write(rig.size.period.mul_f64(0.2 + 0.4 * rng.f64()))?;
        field.stop(Signal::KILL)?;
        field.start_again()?;
    }
    field.finish()
}

fn outage(rig: &Rig<'_>) -> Result<Rows> {
    let link = Link::open(rig.lab, Duration::ZERO)?;
    let mut field = Field::start(rig)?;
    field.write(rig.size.period / 2)?;
    drop(link);
    field.write(rig.size.period)?;
    field.stop(Signal::TERM)?;
    field.start_again()?;
    field.write(rig.size.period / 2)?;
    let _link = Link::open(rig.lab, Duration::ZERO)?;
    field.finish()
}

/// Every line is still on disk at the end, two files' worth of them gzipped.
fn downtime(rig: &Rig<'_>) -> Result<Rows> {
    let mut field = Field::start(rig)?;
    field.write(rig.size.period / 2)?;
    field.stop(Signal::TERM)?;
    for _ in 0..ROTATIONS {
        field.write(rig.size.period / 2)?;
        field.logs.traffic.rotate_from(1)?;
    }
    field.write(rig.size.period / 2)?;
    field.start_again()?;
    field.finish()
}

/// All the shippers, each with a topic of its own.
struct Field<'a> {
    names: Vec<&'static str>,
    shippers: Vec<Shipper>,
    topics: Vec<Topic<'a>>,
    logs: Logs,
}

impl<'a> Field<'a> {
    /// Returns once each has delivered from every file.
    fn start(rig: &Rig<'a>) -> Result<Self> {
        let mut field = Self {
            names: Vec::new(),
            shippers: Vec::new(),
            topics: Vec::new(),
            logs: Logs::create(FILES, 100)?,
        };
        for contender in contenders::present(&MOST_DURABLE) {
            let topic = Topic::create(rig.lab)?;
            field
                .shippers
                .push(contender.start(field.logs.folder.path(), &topic.name)?);
            field.names.push(contender.name);
            field.topics.push(topic);
        }
        for (topic, shipper) in field.topics.iter().zip(&field.shippers) {
            topic.await_records(field.logs.traffic.lines(), shipper)?;
            ensure!(topic.records()? > 0, shipper.failure("sent nothing"));
        }
        Ok(field)
    }

    fn write(&mut self, period: Duration) -> Result<()> {
        self.logs.write_steadily(LINES_PER_SECOND, period, drop)
    }

    fn stop(&mut self, signal: Signal) -> Result<()> {
        Shipper::stop_all(&mut self.shippers, signal)
    }

    fn start_again(&mut self) -> Result<()> {
        self.shippers.iter_mut().try_for_each(Shipper::start_again)
    }

    /// A line is lost if its shipper has gone quiet without it, and does not send it on stopping.
    fn finish(mut self) -> Result<Rows> {
        self.write(Duration::from_secs(1))?;
        let written = self.logs.traffic.lines();
        let (mut records, mut progress) = (Vec::new(), Instant::now());
        let mut has_last_line = vec![false; self.topics.len()];
        // A shipper that has not got to the last line may only be slow, and gets longer.
        while progress.elapsed()
            < if has_last_line.contains(&false) {
                STALL
            } else {
                QUIET
            }
        {
            pause(Duration::from_secs(1))?;
            let now = self
                .topics
                .iter()
                .map(Topic::records)
                .collect::<Result<Vec<_>>>()?;
            for (index, topic) in self.topics.iter_mut().enumerate() {
                if records.get(index) != now.get(index) {
                    topic.count(|line, _| has_last_line[index] |= line + 1 == written)?;
                    progress = Instant::now();
                }
            }
            records = now;
        }
        for shipper in &self.shippers {
            ensure!(
                !shipper.usage().has_ended()?,
                shipper.failure("ended by itself")
            );
        }
        self.stop(Signal::TERM)?;
        let rows = self
            .names
            .iter()
            .zip(&mut self.topics)
            .map(|(name, topic)| {
                topic.count(|_, _| ())?;
                Ok((*name, losses(topic.arrivals.count(written), written)))
            });
        rows.collect()
    }
}
