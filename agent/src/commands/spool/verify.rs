//! `spoolship spool verify` and `spoolship spool repair`.

use std::fmt;
use std::sync::Arc;

use indicatif::ProgressBar;
use serde::Serialize;
use spoolship_spool::inspect::{self, Findings};
use spoolship_spool::{LocalDisk, Notice};

use super::existing;
use crate::cli::{RepairArgs, SpoolReportArgs};
use crate::clock::now_ns;
use crate::commands::report;
use crate::error::Error;
use crate::progress;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// Before any repair.
    sound: bool,
    repaired: bool,
    frames: u64,
    events: u64,
    missing_events: u64,
    missing_bytes: u64,
    /// The first and the last sequence number of each run of missing events.
    missing_sequences: Vec<(u64, u64)>,
    damage: Vec<String>,
    remarks: Vec<String>,
    #[serde(skip)]
    conclusion: &'static str,
}

impl Report {
    fn new(findings: &Findings, repaired: bool, conclusion: &'static str) -> Self {
        let texts = |notices: &[Notice]| notices.iter().map(Notice::to_string).collect();
        Self {
            sound: findings.is_sound(),
            repaired: repaired && !findings.is_sound(),
            frames: findings.frames,
            events: findings.events,
            missing_events: findings.missing.events,
            missing_bytes: findings.missing.bytes,
            missing_sequences: findings
                .gaps
                .iter()
                .map(|(from, to)| (from.sequence, to.sequence - 1))
                .collect(),
            damage: texts(&findings.damage),
            remarks: texts(&findings.remarks),
            conclusion: if findings.is_sound() {
                "No damage."
            } else {
                conclusion
            },
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for remark in &self.remarks {
            writeln!(f, "note: {remark}")?;
        }
        for damage in &self.damage {
            writeln!(f, "damage: {damage}")?;
        }
        if self.missing_events > 0 {
            let (events, bytes) = (self.missing_events, self.missing_bytes);
            writeln!(
                f,
                "damage: {events} undelivered events ({bytes} bytes) are gone"
            )?;
        }
        for (first, last) in &self.missing_sequences {
            writeln!(f, "  numbers {first} to {last}")?;
        }
        write!(
            f,
            "{} events in {} frames are intact. {}",
            self.events, self.frames, self.conclusion
        )
    }
}

fn shown_on(bar: ProgressBar) -> impl FnMut(u64, u64) {
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

pub fn verify(args: &SpoolReportArgs) -> Result<(), Error> {
    let findings = inspect::verify(existing(&args.data)?, shown_on(progress::bytes()))?;
    let advice =
        "The agent steps over damage and counts the loss; `spoolship spool repair` does so now.";
    report(&args.report, &Report::new(&findings, false, advice))?;
    match findings.is_sound() {
        true => Ok(()),
        false => Err(Error::Incomplete("the spool is damaged".into())),
    }
}

pub fn repair(args: &RepairArgs) -> Result<(), Error> {
    let disk = existing(&args.spool.data)?;
    if args.dry_run {
        let findings = inspect::verify(disk, shown_on(progress::bytes()))?;
        let plan = "A repair would count the loss, keep up to 8 MiB of damaged bytes aside, and mend the files.";
        return report(&args.spool.report, &Report::new(&findings, false, plan));
    }
    let disk = Arc::new(LocalDisk::lock(disk.path())?);
    if args.discard_unreadable {
        let bytes = inspect::discard_unreadable_blocks(disk.clone(), shown_on(progress::bytes()))?;
        tracing::info!("gave up {bytes} unreadable bytes");
    }
    let findings = inspect::repair(disk, now_ns(), shown_on(progress::bytes()))?;
    let outcome = "Any loss is counted, up to 8 MiB of damaged bytes are kept aside, and the files are mended.";
    report(&args.spool.report, &Report::new(&findings, true, outcome))
}
