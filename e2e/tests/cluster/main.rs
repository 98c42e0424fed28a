//! The image and the chart in a real cluster. The tests share one lab and run one after another.
//!
//! A test that needs the operator calls `quickstart::install_chart`, and deletes what it creates.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::suite::{self, Need};

mod admission;
mod collect;
mod events;
mod job;
mod kafka_output;
mod main_job;
mod operator;

/// A name and what to run.
type Test = (&'static str, fn(&Lab) -> Result<()>);

/// `main_job` comes first, because the README's quickstart starts from an empty cluster.
const MODULES: &[(&str, &[Test])] = &[
    ("main_job", main_job::TESTS),
    ("admission", admission::TESTS),
    ("operator", operator::TESTS),
    ("kafka_output", kafka_output::TESTS),
    ("collect", collect::TESTS),
];

fn main() -> ExitCode {
    // Started by the first test that runs, and taken down when the last one is done.
    let shared = Arc::new(OnceLock::new());
    let mut trials = Vec::new();
    for &(module, tests) in MODULES {
        for &(name, test) in tests {
            let shared = Arc::clone(&shared);
            trials.push(suite::trial(&format!("{module}::{name}"), move || {
                let lab = shared.get_or_init(start_lab).as_ref();
                let lab = lab.map_err(|error| anyhow!("{error:#}"))?;
                test(lab).inspect_err(|_| lab.print_diagnostics())
            }));
        }
    }
    let needs = [Need::Root, Need::LabPrograms, Need::Image];
    suite::run("cluster", &needs, trials)
}

fn start_lab() -> Result<Lab> {
    let lab = Lab::start()?;
    lab.load_image(&suite::image_archive())?;
    Ok(lab)
}
