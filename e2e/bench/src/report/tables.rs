//! A scenario's medians as a Markdown table.

use super::number;
use crate::contenders::{ON_TMPFS, SPOOLSHIP};
use crate::results::Figure::{self, *};
use crate::results::{Outcome, Results};

pub fn columns(scenario: &str) -> Option<&'static [Figure]> {
    Some(match scenario {
        "drain" => &[
            CpuSecondsPerMillion,
            EventsPerSecond,
            PeakMib,
            DeviceBytesPerEvent,
            Lost,
        ],
        "steady" => &[Millicores, MedianDelayMs, P99DelayMs, PeakMib, Lost],
        "idle" => &[Millicores, ResidentMib],
        "scale" => &[CpuSecondsPerMillion, EventsPerSecond, PeakMib],
        "distance" | "opensearch" => &[EventsPerSecond, CpuSecondsPerMillion, PeakMib],
        "http" => &[EventsPerSecond, P99DelayMs, CpuSecondsPerMillion, PeakMib],
        "faults" => &[Written, Lost, Duplicated],
        "backlog" => &[SpoolMib, SpoolShareOfLogs, PeakMib],
        _ => return None,
    })
}

pub fn heading(figure: Figure) -> &'static str {
    match figure {
        CpuSecondsPerMillion => "CPU s per million",
        Millicores => "Millicores",
        EventsPerSecond => "Events/s",
        PeakMib => "Peak MiB",
        ResidentMib => "Resident MiB",
        DeviceBytesPerEvent => "Device bytes per event",
        DeviceShareOfLogs => "Device bytes ÷ logs",
        SpoolShareOfLogs => "Spool ÷ logs",
        SpoolMib => "Spool MiB",
        MedianDelayMs => "Median delay, ms",
        P99DelayMs => "99th percentile, ms",
        SyncsPerSecond => "Syncs/s",
        MeanSyncMs => "Mean sync, ms",
        Written => "Lines",
        Lost => "Lost",
        Duplicated => "Duplicated",
    }
}

pub fn of_scenario(outcome: &Outcome, columns: &[Figure]) -> String {
    let rows = outcome
        .names()
        .into_iter()
        .map(|name| row(name, outcome, name, columns));
    format!(
        "{}\n\n{}{}",
        outcome.load,
        header(columns),
        rows.collect::<String>()
    )
}

pub fn fsync(results: &Results) -> Option<String> {
    let columns = [
        CpuSecondsPerMillion,
        EventsPerSecond,
        P99DelayMs,
        SyncsPerSecond,
        MeanSyncMs,
    ];
    let mut table = header(&columns);
    for (scenario, load) in [("drain", "Draining"), ("steady", "Steady")] {
        for (contender, place) in [(SPOOLSHIP, "disk"), (ON_TMPFS, "tmpfs")] {
            let label = format!("{load}, on {place}");
            table += &row(&label, results.0.get(scenario)?, contender.name, &columns);
        }
    }
    Some(table)
}

fn header(columns: &[Figure]) -> String {
    let headings: Vec<_> = columns.iter().map(|figure| heading(*figure)).collect();
    format!(
        "| | {} |\n|---|{}\n",
        headings.join(" | "),
        "--:|".repeat(columns.len())
    )
}

/// The first column also has the runs' range. Losses are the worst run's, which a median would hide.
fn row(label: &str, outcome: &Outcome, name: &str, columns: &[Figure]) -> String {
    let cells = columns.iter().enumerate().map(|(column, &figure)| {
        let median = outcome.median(name, figure).map(number).unwrap_or_default();
        match outcome.values(name, figure)[..] {
            [.., most] if figure == Lost => number(most),
            [least, .., most] if column == 0 => {
                format!("{median} ({} to {})", number(least), number(most))
            }
            _ => median,
        }
    });
    format!("| {label} | {} |\n", cells.collect::<Vec<_>>().join(" | "))
}
