//! A shipper that has caught up: with lines that keep coming, and with none.

use std::time::Instant;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::{account, peak_mib, per_million, sync_figures, syncs};
use crate::contenders::{self, Contender, ON_TMPFS, PEERS, SPOOLSHIP};
use crate::report::number;
use crate::results::{Figure, Figures, Outcome, percentile};
use crate::rig::{Logs, MIB, Rig, pause};
use crate::topic::Topic;

const LINES_PER_SECOND: u64 = 20_000;
const BUSY_FILES: usize = 100;
/// kubelet's default limit on a node's pods.
const IDLE_FILES: usize = 110;
/// What each file holds at the start. Its arrival shows that the shipper has found the file.
const FIRST_LINES: u64 = 10;

pub fn under_load(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    outcome.load = format!(
        "{} lines a second over {BUSY_FILES} files, for {:?}.",
        number(LINES_PER_SECOND as f64),
        rig.size.period
    );
    for _ in 0..rig.size.rounds {
        for contender in [SPOOLSHIP, ON_TMPFS]
            .into_iter()
            .chain(contenders::present(&PEERS))
        {
            outcome.add(contender.name, follow(rig, contender)?);
        }
    }
    Ok(())
}

/// CPU counts from the first write to the last arrival, so falling behind saves none.
fn follow(rig: &Rig<'_>, contender: Contender) -> Result<Figures> {
    let first = BUSY_FILES as u64 * FIRST_LINES;
    let mut logs = Logs::create(BUSY_FILES, first)?;
    let mut topic = Topic::create(rig.lab)?;
    logs.device_bytes()?;
    let shipper = contender.start(logs.folder.path(), &topic.name)?;
    topic.await_records(first, &shipper)?;

    let (cpu_before, syncs_before) = (shipper.usage().cpu()?, syncs(&shipper)?);
    let mut writes = Vec::new();
    logs.write_steadily(LINES_PER_SECOND, rig.size.period, |line| {
        writes.push((line, Timestamp::now()));
    })?;
    let syncs_after = syncs(&shipper)?;
    topic.await_records(logs.traffic.lines(), &shipper)?;
    let cpu = shipper.usage().cpu()? - cpu_before;

    let mut delays = Vec::new();
    topic.count(|line, arrived_at| {
        let written_at = written_at(&writes, line);
        delays.extend(written_at.map(|time| arrived_at.duration_since(time).as_secs_f64() * 1e3));
    })?;
    delays.sort_by(f64::total_cmp);
    let (_, mut figures) = account(&topic, logs.traffic.lines(), &shipper)?;
    let delay =
        |percent| percentile(&delays, percent).with_context(|| shipper.failure("sent no more"));
    let cost = per_million(cpu, delays.len() as u64);
    figures.extend([
        (Figure::CpuSecondsPerMillion, cost),
        (Figure::Millicores, cost * LINES_PER_SECOND as f64 / 1e3),
        (Figure::MedianDelayMs, delay(50)?),
        (Figure::P99DelayMs, delay(99)?),
        (Figure::PeakMib, peak_mib(&shipper)?),
    ]);
    figures.extend(sync_figures(
        syncs_before,
        syncs_after,
        rig.size.period.as_secs_f64(),
    ));
    Ok(figures)
}

/// `writes` has the first line and the time of each write.
fn written_at(writes: &[(u64, Timestamp)], line: u64) -> Option<Timestamp> {
    let later = writes.partition_point(|(first, _)| *first <= line);
    Some(writes[later.checked_sub(1)?].1)
}

/// The shippers only wait, so they do it side by side.
pub fn idle(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    let window = rig.size.period * 2;
    outcome.load = format!(
        "{IDLE_FILES} files that have been sent and stay quiet, watched for {window:?} a run."
    );
    let logs = Logs::create(IDLE_FILES, IDLE_FILES as u64 * FIRST_LINES)?;
    let mut running = Vec::new();
    for contender in [SPOOLSHIP].into_iter().chain(contenders::present(&PEERS)) {
        let topic = Topic::create(rig.lab)?;
        let shipper = contender
            .notified()
            .start(logs.folder.path(), &topic.name)?;
        running.push((contender.name, shipper, topic));
    }
    for (_, shipper, topic) in &mut running {
        topic.await_records(logs.traffic.lines(), shipper)?;
        topic.count(|_, _| ())?;
        account(topic, logs.traffic.lines(), shipper)?;
    }
    pause(rig.size.period)?;
    for _ in 0..rig.size.rounds {
        let cpu = running
            .iter()
            .map(|(_, shipper, _)| shipper.usage().cpu_of_live_threads());
        let (before, start) = (cpu.collect::<Result<Vec<_>>>()?, Instant::now());
        pause(window)?;
        for ((name, shipper, _), before) in running.iter().zip(before) {
            // A thread that ended took its time with it, and spoils this run's figure.
            let cpu = shipper.usage().cpu_of_live_threads()?.checked_sub(before);
            let resident = shipper.usage().resident_bytes()? as f64 / MIB;
            let mut figures = Figures::from([(Figure::ResidentMib, resident)]);
            figures.extend(cpu.map(|cpu| {
                (
                    Figure::Millicores,
                    cpu.div_duration_f64(start.elapsed()) * 1e3,
                )
            }));
            outcome.add(name, figures);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_the_time_of_the_write_that_held_it() {
        let at = |second| Timestamp::constant(second, 0);
        let writes = [(10, at(1)), (10, at(2)), (15, at(3))];
        let times = [9, 10, 14, 15, 99].map(|line| written_at(&writes, line));
        assert_eq!(
            times,
            [None, Some(at(2)), Some(at(2)), Some(at(3)), Some(at(3))]
        );
    }
}
