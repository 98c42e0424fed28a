//! `spoolship spool status`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{BinaryBytes, HumanDuration};
use serde::Serialize;
use spoolship_spool::inspect::{CursorInfo, Snapshot};
use spoolship_spool::letters::stored_losses;
use spoolship_spool::{Disk, FORMAT_VERSION, LocalDisk, Losses, Options};

use super::existing;
use crate::cli::SpoolReportArgs;
use crate::clock::{resume_from, steady_ns};
use crate::commands::report;
use crate::dead_letters::{self, last_run::LastRun};
use crate::error::Error;
use crate::input::tail::{FileProgress, describe_position};
use crate::monitoring::LossReport;
use crate::pipeline::min_free;

/// The text form lists only so many segments and files; JSON has them all.
const ROWS: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    spool_id: String,
    format_version: u16,
    disk_bytes: u64,
    /// What the spool can really hold, under the manifest of the last run if that is known.
    capacity_bytes: Option<u64>,
    max_size_bytes: Option<u64>,
    /// The segments' size over that of the text in them.
    compression_ratio: Option<f64>,
    outputs: Vec<Output>,
    segments: Vec<Segment>,
    positions: Vec<FileProgress>,
    #[serde(flatten)]
    losses: LossReport,
    warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    name: String,
    removed: bool,
    cursor: u64,
    depth_events: u64,
    depth_bytes: u64,
    /// `None` when the disk cannot be read.
    oldest_event_age_seconds: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Segment {
    file: String,
    first_sequence: u64,
    events: u64,
    text_bytes: u64,
    disk_bytes: u64,
}

pub fn status(args: &SpoolReportArgs) -> Result<(), Error> {
    let snapshot = Snapshot::take(existing(&args.data)?)?;
    let monitor = snapshot.monitor();
    resume_from(monitor.latest_time_ns());
    let mut warnings = Vec::new();
    let output = |cursor: CursorInfo| -> Result<Output, Error> {
        let backlog = monitor.backlog(&cursor.output)?;
        let age = monitor.oldest_event_age(&cursor.output, steady_ns());
        let age = age.map_err(|error| warnings.push(error.to_string())).ok();
        Ok(Output {
            name: cursor.output,
            removed: cursor.removed,
            cursor: cursor.mark.sequence,
            depth_events: backlog.events,
            depth_bytes: backlog.bytes,
            oldest_event_age_seconds: age.map(|age| age.as_secs_f64()),
        })
    };
    let outputs = snapshot.cursors().into_iter().map(output);
    let outputs = outputs.collect::<Result<_, _>>()?;
    let segments = snapshot.segments().into_iter().map(|segment| Segment {
        file: segment.file,
        first_sequence: segment.first.sequence,
        events: segment.held.events,
        text_bytes: segment.held.bytes,
        disk_bytes: segment.disk_bytes,
    });
    let segments: Vec<_> = segments.collect();
    let sum = |bytes: fn(&Segment) -> u64| segments.iter().map(bytes).sum::<u64>() as f64;
    let mut usage = monitor.usage();
    let notices = snapshot.take_notices();
    warnings.extend(notices.iter().map(ToString::to_string));
    match dead_letter_losses(&args.data.data_dir) {
        Ok(losses) => usage.losses.extend(losses),
        Err(error) => warnings.push(format!("lost dead letters are not counted: {error}")),
    }
    let manifest = LastRun::read(&args.data.data_dir).and_then(|run| run.manifest());
    let options = manifest.map(|manifest| Options {
        min_free: min_free(&manifest.spec.spool),
        ..Options::new(manifest.spec.spool.max_size_bytes(), Vec::new())
    });
    let status = Status {
        spool_id: format!("{:032x}", snapshot.spool_id()),
        format_version: FORMAT_VERSION,
        disk_bytes: usage.disk_bytes,
        capacity_bytes: options
            .as_ref()
            .map(|options| snapshot.capacity_bytes(options)),
        max_size_bytes: options.map(|options| options.max_bytes),
        compression_ratio: Some(sum(|s| s.disk_bytes) / sum(|s| s.text_bytes))
            .filter(|r| r.is_finite()),
        outputs,
        positions: snapshot
            .positions()
            .filter_map(|(k, v)| describe_position(k, v))
            .collect(),
        losses: LossReport::new(usage.losses),
        warnings,
        segments,
    };
    report(&args.report, &status)
}

fn dead_letter_losses(data_dir: &Path) -> spoolship_spool::Result<Losses> {
    let disk: Option<Arc<dyn Disk>> = match LocalDisk::existing(&dead_letters::folder(data_dir)) {
        Err(spoolship_spool::Error::NoSpool { .. }) => None,
        disk => Some(Arc::new(disk?)),
    };
    stored_losses(disk, Arc::new(LocalDisk::existing(data_dir)?))
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (id, version, size) = (
            &self.spool_id,
            self.format_version,
            BinaryBytes(self.disk_bytes),
        );
        write!(f, "Spool {id}, format {version}, {size} on disk")?;
        if let Some(ratio) = self.compression_ratio {
            write!(f, ", compressed to {ratio:.2} of the text")?;
        }
        if let (Some(capacity), Some(max_size)) = (self.capacity_bytes, self.max_size_bytes) {
            write!(f, "\nCapacity {}", BinaryBytes(capacity))?;
            if capacity < max_size {
                let max_size = BinaryBytes(max_size);
                write!(
                    f,
                    ", since the disk has no room for the maxSize of {max_size}"
                )?;
            }
        }
        let outputs = self.outputs.iter().map(|o| {
            vec![
                format!("{}{}", o.name, if o.removed { " (removed)" } else { "" }),
                o.cursor.to_string(),
                o.depth_events.to_string(),
                BinaryBytes(o.depth_bytes).to_string(),
                match o.oldest_event_age_seconds {
                    _ if o.depth_events == 0 => "-".into(),
                    Some(age) => HumanDuration(Duration::from_secs_f64(age)).to_string(),
                    None => "unknown".into(),
                },
            ]
        });
        table(
            f,
            &["OUTPUT", "CURSOR", "QUEUED", "TEXT", "OLDEST"],
            outputs,
        )?;
        let segments = self.segments.iter().map(|s| {
            let sizes = [s.text_bytes, s.disk_bytes].map(|bytes| BinaryBytes(bytes).to_string());
            [[s.file.clone(), s.events.to_string()], sizes].concat()
        });
        table(f, &["SEGMENT", "EVENTS", "TEXT", "DISK"], segments)?;
        let files = self.positions.iter().map(|p| {
            vec![
                p.path.escape_debug().to_string(),
                p.offset.to_string(),
                p.size.to_string(),
            ]
        });
        table(f, &["FILE", "READ", "SIZE"], files)?;
        let lost: BTreeMap<_, _> = self
            .losses
            .lost
            .iter()
            .filter(|(_, l)| l.events + l.bytes > 0)
            .collect();
        let lost = lost.iter().map(|(reason, l)| {
            vec![
                reason.to_string(),
                l.events.to_string(),
                l.bytes.to_string(),
            ]
        });
        table(f, &["LOST", "EVENTS", "BYTES"], lost)?;
        if self.losses.gaps > 0 {
            write!(
                f,
                "\n\nGaps of unknown size in log files: {}",
                self.losses.gaps
            )?;
        }
        self.warnings
            .iter()
            .try_for_each(|warning| write!(f, "\nwarning: {warning}"))
    }
}

/// Writes nothing if there are no rows.
fn table(
    f: &mut fmt::Formatter<'_>,
    titles: &[&str],
    rows: impl ExactSizeIterator<Item = Vec<String>>,
) -> fmt::Result {
    let count = rows.len();
    if count == 0 {
        return Ok(());
    }
    let titles = titles.iter().map(ToString::to_string).collect();
    let rows: Vec<Vec<String>> = [titles].into_iter().chain(rows.take(ROWS)).collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    writeln!(f)?;
    for row in &rows {
        write!(f, "\n{:1$}", row[0], width(0))?;
        for (column, cell) in row.iter().enumerate().skip(1) {
            write!(f, "  {cell:>0$}", width(column))?;
        }
    }
    if count > ROWS {
        write!(f, "\n... and {} more; -o json lists them all", count - ROWS)?;
    }
    Ok(())
}
