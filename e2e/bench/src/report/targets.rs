//! The targets, and a verdict on each. A ratio's two sides always come from one scenario's run.

use super::number;
use crate::contenders::{KCAT, PARSING_JSON, SPOOLSHIP};
use crate::results::Figure::*;
use crate::results::Results;
use crate::scenarios::{backlog, drain};

#[derive(Clone, Copy)]
enum Limit {
    AtMost(f64),
    AtLeast(f64),
}
use Limit::{AtLeast, AtMost};

pub fn targets(results: &Results) -> String {
    let rows = measured(results)
        .into_iter()
        .map(|(what, limit, value)| row(what, limit, value));
    format!(
        "| Target | Limit | Measured | Verdict |\n|---|--:|--:|---|\n{}",
        rows.collect::<String>()
    )
}

#[rustfmt::skip]
fn measured(results: &Results) -> Vec<(&'static str, Limit, Option<f64>)> {
    let own = |scenario, figure| results.median(scenario, SPOOLSHIP.name, figure);
    let cpu = |scenario, name| results.median(scenario, name, CpuSecondsPerMillion);
    let ratio = |a: Option<f64>, b: Option<f64>| Some(a? / b?);
    let to_best_peer = |scenario, figure| ratio(own(scenario, figure), results.best_peer(scenario, figure));
    let to_base = |name| ratio(cpu("scale", name), cpu("scale", drain::BASE));
    let draining = cpu("drain", SPOOLSHIP.name);
    vec![
        ("Draining: CPU ÷ kcat's", AtMost(1.6), ratio(draining, cpu("drain", KCAT.name))),
        ("Draining: CPU ÷ the best peer's", AtMost(0.25), to_best_peer("drain", CpuSecondsPerMillion)),
        ("Draining: CPU with `parseJson` ÷ without", AtMost(1.5), ratio(cpu("drain", PARSING_JSON.name), draining)),
        ("Steady: CPU ÷ the best peer's", AtMost(1.0 / 3.0), to_best_peer("steady", Millicores)),
        ("Steady: ms from write to Kafka, 99th percentile", AtMost(250.0), own("steady", P99DelayMs)),
        ("Spool size ÷ the logs'", AtMost(0.3), results.median("backlog", backlog::WORKLOAD, SpoolShareOfLogs)),
        ("Draining: bytes to the device ÷ the logs'", AtMost(0.4), own("drain", DeviceShareOfLogs)),
        ("Draining: peak MiB", AtMost(48.0), own("drain", PeakMib)),
        ("Kafka down, with the large backlog: peak MiB", AtMost(48.0), results.median("backlog", backlog::LARGE, PeakMib)),
        ("Idle: resident MiB", AtMost(20.0), own("idle", ResidentMib)),
        ("Idle: millicores", AtMost(2.0), own("idle", Millicores)),
        ("Idle: CPU ÷ the best peer's", AtMost(1.0), to_best_peer("idle", Millicores)),
        ("CPU per event at ten times the backlog ÷ the base", AtMost(1.2), to_base(drain::MORE_LINES)),
        ("CPU per event at ten times the files ÷ the base", AtMost(1.2), to_base(drain::MORE_FILES)),
        ("Events/s at 100 ms of round trip", AtLeast(50_000.0), own("distance", EventsPerSecond)),
    ]
}

fn row(what: &str, limit: Limit, value: Option<f64>) -> String {
    let (words, bound, sign) = match limit {
        AtMost(bound) => ("at most", bound, 1.0),
        AtLeast(bound) => ("at least", bound, -1.0),
    };
    let verdict = value.map_or("| not measured".into(), |value| {
        match (value - bound) * sign {
            ..=0.0 => format!("{} | met", number(value)),
            excess => format!("{} | **missed** by {}", number(value), number(excess)),
        }
    });
    format!("| {what} | {words} {} | {verdict} |\n", number(bound))
}
