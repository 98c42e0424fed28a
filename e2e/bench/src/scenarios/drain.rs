//! A shipper starts with nothing but full log files, and sends them as fast as it can.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rdkafka::Message;
use spoolship_e2e::suite::scratch_folder;

use super::{account, peak_mib, per_million, sync_figures, syncs};
use crate::contenders::{self, Contender, KCAT, ON_TMPFS, PARSING_JSON, PEERS, SPOOLSHIP};
use crate::link::{FAR_HOST, Link};
use crate::report::number;
use crate::results::{Figure, Figures, Outcome};
use crate::rig::{Logs, Rig};
use crate::topic::Topic;

pub const FILES: usize = 20;
pub const BASE: &str = "The base";
pub const MORE_LINES: &str = "Ten times the lines";
pub const MORE_FILES: &str = "Ten times the files";
const ROUND_TRIP: Duration = Duration::from_millis(100);

pub fn beside_peers(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    let logs = Logs::create(FILES, rig.size.lines)?;
    let scratch = scratch_folder()?;
    let records = scratch.path().join("records");
    let record_bytes = keep_records(rig, &logs, &records)?;
    outcome.load = format!(
        "{} Spoolship's events average {} bytes.",
        describe(&logs),
        record_bytes / rig.size.lines
    );
    let own = [SPOOLSHIP, PARSING_JSON, ON_TMPFS, KCAT];
    for _ in 0..rig.size.rounds {
        for contender in own.into_iter().chain(contenders::present(&PEERS)) {
            let source = if contender == KCAT {
                &records
            } else {
                logs.folder.path()
            };
            outcome.add(contender.name, drain(rig, contender, &logs, source)?);
        }
    }
    Ok(())
}

pub fn at_ten_times(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    let lines = rig.size.lines / 2;
    let loads = [
        (BASE, Logs::create(FILES, lines)?),
        (MORE_LINES, Logs::create(FILES, lines * 10)?),
        (MORE_FILES, Logs::create(FILES * 10, lines)?),
    ];
    outcome.load = format!("The base is {}", describe(&loads[0].1));
    for _ in 0..rig.size.rounds {
        for (name, logs) in &loads {
            outcome.add(name, drain(rig, SPOOLSHIP, logs, logs.folder.path())?);
        }
    }
    Ok(())
}

pub fn at_a_distance(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    let logs = Logs::create(FILES, rig.size.lines / 2)?;
    outcome.load = format!(
        "{} The round trip is {} ms.",
        describe(&logs),
        ROUND_TRIP.as_millis()
    );
    let _link = Link::open(rig.lab, ROUND_TRIP)?;
    for _ in 0..rig.size.rounds {
        let run = || drain(rig, SPOOLSHIP, &logs, logs.folder.path());
        outcome.add(SPOOLSHIP.name, rig.lab.on_host(FAR_HOST, run)?);
    }
    Ok(())
}

pub fn describe(logs: &Logs) -> String {
    let (lines, bytes) = (logs.traffic.lines(), logs.traffic.bytes());
    format!(
        "{} lines in {FILES} files, {} MiB in all.",
        number(lines as f64),
        bytes >> 20
    )
}

/// Writes Spoolship's own records to a file for kcat, and warms the broker up on the way. Returns
/// the size of their values.
fn keep_records(rig: &Rig<'_>, logs: &Logs, path: &Path) -> Result<u64> {
    let mut topic = Topic::create(rig.lab)?;
    let shipper = SPOOLSHIP.start(logs.folder.path(), &topic.name)?;
    topic.await_records(logs.traffic.lines(), &shipper)?;
    let (mut file, mut bytes) = (BufWriter::new(File::create(path)?), 0);
    topic.scan(|record| {
        let (key, value) = record
            .key()
            .zip(record.payload())
            .context("no key or value")?;
        bytes += value.len() as u64;
        Ok([key, b"\t", value, b"\n"]
            .iter()
            .try_for_each(|part| file.write_all(part))?)
    })?;
    ensure!(bytes > 0, shipper.failure("sent nothing"));
    file.flush()?;
    Ok(bytes)
}

/// The run lasts from the program's start until the broker takes its last line.
fn drain(rig: &Rig<'_>, contender: Contender, logs: &Logs, source: &Path) -> Result<Figures> {
    let mut topic = Topic::create(rig.lab)?;
    let device_before = logs.device_bytes()?;
    let start = Timestamp::now();
    let shipper = contender.start(source, &topic.name)?;
    topic.await_records(logs.traffic.lines(), &shipper)?;
    let (cpu, syncs) = (shipper.usage().cpu()?, syncs(&shipper)?);
    // kcat has ended by now, and its memory is no longer known.
    let peak = (contender != KCAT)
        .then(|| peak_mib(&shipper))
        .transpose()?;
    let device_bytes = device_before.zip(logs.device_bytes()?);

    let mut end = start;
    topic.count(|_, arrived_at| end = end.max(arrived_at))?;
    let seconds = end.duration_since(start).as_secs_f64();
    let (events, mut figures) = account(&topic, logs.traffic.lines(), &shipper)?;
    figures.insert(Figure::CpuSecondsPerMillion, per_million(cpu, events));
    figures.insert(Figure::EventsPerSecond, events as f64 / seconds);
    figures.extend(peak.map(|peak| (Figure::PeakMib, peak)));
    figures.extend(sync_figures((0.0, 0.0), syncs, seconds));
    if let Some((before, after)) = device_bytes {
        let bytes = (after - before) as f64;
        figures.insert(Figure::DeviceBytesPerEvent, bytes / events as f64);
        figures.insert(
            Figure::DeviceShareOfLogs,
            bytes / logs.traffic.bytes() as f64,
        );
    }
    Ok(figures)
}
