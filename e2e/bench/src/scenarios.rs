//! What is measured, and the arithmetic that the scenarios share.

use std::time::Duration;

use anyhow::Result;
use spoolship_e2e::traffic::Count;

use crate::results::{Figure, Figures, Outcome};
use crate::rig::{MIB, Rig};
use crate::shipper::Shipper;
use crate::topic::Topic;

pub mod backlog;
pub mod drain;
mod faults;
mod http;
mod opensearch;
mod steady;

pub type Scenario = (&'static str, fn(&Rig<'_>, &mut Outcome) -> Result<()>);

pub const SCENARIOS: [Scenario; 9] = [
    ("drain", drain::beside_peers),
    ("steady", steady::under_load),
    ("idle", steady::idle),
    ("scale", drain::at_ten_times),
    ("distance", drain::at_a_distance),
    ("http", http::in_both_modes),
    ("faults", faults::beside_peers),
    ("backlog", backlog::with_kafka_down),
    ("opensearch", opensearch::from_kafka),
];

fn per_million(cpu: Duration, events: u64) -> f64 {
    cpu.as_secs_f64() * 1e6 / events as f64
}

fn peak_mib(shipper: &Shipper) -> Result<f64> {
    Ok(shipper.usage().peak_resident_bytes()? as f64 / MIB)
}

/// The account of a run without faults. A peer may lose some lines; Spoolship may not.
fn account(topic: &Topic<'_>, written: u64, shipper: &Shipper) -> Result<(u64, Figures)> {
    let count = topic.arrivals.count(written);
    if count.lost == written || shipper.is_spoolship() && count != Count::default() {
        return Err(shipper.failure(&format!(
            "was given {written} lines, and the topic has {count:?}"
        )));
    }
    Ok((written - count.lost, losses(count, written)))
}

fn losses(count: Count, written: u64) -> Figures {
    Figures::from([
        (Figure::Written, written as f64),
        (Figure::Lost, count.lost as f64),
        (Figure::Duplicated, count.duplicated as f64),
    ])
}

/// A peer's are not known, and count as none.
fn syncs(shipper: &Shipper) -> Result<(f64, f64)> {
    match shipper.is_spoolship() {
        true => shipper.syncs(),
        false => Ok((0.0, 0.0)),
    }
}

fn sync_figures(before: (f64, f64), after: (f64, f64), seconds: f64) -> Figures {
    let (count, time) = (after.0 - before.0, after.1 - before.1);
    let figures = [
        (Figure::SyncsPerSecond, count / seconds),
        (Figure::MeanSyncMs, time * 1e3 / count),
    ];
    figures.into_iter().filter(|_| count > 0.0).collect()
}
