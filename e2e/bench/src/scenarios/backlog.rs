//! Kafka is down, and the spool grows.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spoolship_e2e::command::output;
use spoolship_e2e::lines::Log;
use spoolship_e2e::suite::scratch_folder;

use super::{drain, peak_mib};
use crate::contenders::{SPOOLSHIP, to_kafka};
use crate::link::{FAR_HOST, Link};
use crate::results::{Figure, Figures, Outcome};
use crate::rig::{Logs, MIB, Rig};
use crate::shipper::Shipper;
use crate::topic::Topic;

pub const WORKLOAD: &str = "The workload";
pub const LARGE: &str = "Random text";
pub const RECOVERING: &str = "The same, once Kafka is back";
const STEP_MIB: u64 = 128;

pub fn with_kafka_down(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    rig.lab.on_host(FAR_HOST, || {
        spool_the_workload(rig, outcome)?;
        grow_large(rig, outcome)
    })
}

fn spool_the_workload(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    let logs = Logs::create(drain::FILES, rig.size.lines)?;
    outcome.load = format!(
        "The workload is {} Each row is one run.",
        drain::describe(&logs)
    );
    let shipper = SPOOLSHIP.start(logs.folder.path(), "unreachable")?;
    shipper.wait_until("spool every line", |status| {
        Ok(status.depth(0)? == rig.size.lines)
    })?;
    outcome.add(WORKLOAD, size_figures(&shipper, logs.traffic.bytes())?);
    Ok(())
}

/// The workload compresses too well to fill gigabytes in a minute, so these lines are random text.
fn grow_large(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    let (topic, folder) = (Topic::create(rig.lab)?, scratch_folder()?);
    let mut log = Log::create(&folder.path().join("noise.log"))?;
    let mut spec = to_kafka(
        json!({"name": "noise", "files": {"paths": [log.path]}}),
        &topic.name,
    );
    spec["spool"] = json!({"maxSize": "12Gi", "minFreeSpace": "0%"});
    let shipper = Shipper::spoolship(&spec, folder)?;
    loop {
        (0..STEP_MIB).try_for_each(|_| log.append(1 << 20))?;
        let status = shipper.wait_until("spool every line", |status| {
            Ok(status.depth(0)? == log.lines)
        })?;
        log.hollow_out()?;
        if status.number("/spool/diskBytes")? >= rig.size.spool_bytes {
            status.check_no_loss()?;
            break;
        }
    }
    outcome.add(LARGE, size_figures(&shipper, log.bytes)?);

    let _link = Link::open(rig.lab, Duration::ZERO)?;
    let wanted = log.lines / 50;
    shipper.wait_until("deliver again", |status| Ok(status.delivered(0)? >= wanted))?;
    ensure!(
        topic.records()? >= wanted,
        "the topic lacks what was delivered"
    );
    outcome.add(RECOVERING, [(Figure::PeakMib, peak_mib(&shipper)?)].into());
    Ok(())
}

/// The spool's size is that of the blocks under the whole data folder.
fn size_figures(shipper: &Shipper, log_bytes: u64) -> Result<Figures> {
    let mut du = Command::new("du");
    let said = output(
        du.args(["--summarize", "--block-size=1"])
            .arg(shipper.data_folder()),
    )?;
    let bytes: f64 = said
        .split('\t')
        .next()
        .context("du said nothing")?
        .parse()?;
    Ok(Figures::from([
        (Figure::SpoolMib, bytes / MIB),
        (Figure::SpoolShareOfLogs, bytes / log_bytes as f64),
        (Figure::PeakMib, peak_mib(shipper)?),
    ]))
}
