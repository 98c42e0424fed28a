//! The image and the chart in a real cluster. The tests share one lab and run one after another.
//!
//! A test that needs the operator calls `quickstart::install_chart`, and deletes what it creates.

use std::process::ExitCode;

use anyhow::Result;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::suite::{self, Need, Test};

mod admission;
mod backlog;
mod collect;
mod docs;
mod events;
mod job;
mod kafka_output;
mod lifecycle;
mod main_job;
mod operator;

/// `main_job` comes first, because the README's quickstart starts from an empty cluster.
const MODULES: &[(&str, &[Test])] = &[
    ("main_job", main_job::TESTS),
    ("admission", admission::TESTS),
    ("docs", docs::TESTS),
    ("operator", operator::TESTS),
    ("kafka_output", kafka_output::TESTS),
    ("collect", collect::TESTS),
    ("backlog::deletion", backlog::deletion::TESTS),
    ("backlog::explain", backlog::explain::TESTS),
    ("backlog::leader", backlog::leader::TESTS),
    ("backlog::monitoring", backlog::monitoring::TESTS),
    ("backlog::protection", backlog::protection::TESTS),
    ("backlog::plugin", backlog::plugin::TESTS),
    ("backlog::status", backlog::status::TESTS),
    ("backlog::uninstall", backlog::uninstall::TESTS),
    ("lifecycle::handover", lifecycle::handover::TESTS),
    ("lifecycle::clients", lifecycle::clients::TESTS),
    ("lifecycle::nodes", lifecycle::nodes::TESTS),
    ("lifecycle::refusals", lifecycle::refusals::TESTS),
    ("lifecycle::small_node", lifecycle::small_node::TESTS),
];

fn main() -> ExitCode {
    let trials = suite::sharing_lab(MODULES, start_lab, |lab, (_, test)| {
        test(lab).inspect_err(|_| lab.print_diagnostics())
    });
    let needs = [Need::Root, Need::LabPrograms, Need::Image, Need::Released];
    suite::run("cluster", &needs, trials)
}

fn start_lab() -> Result<Lab> {
    let lab = Lab::start()?;
    lab.load_image(&suite::image_archive())?;
    Ok(lab)
}
