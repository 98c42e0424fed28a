//! The agent, outside Kubernetes, against real servers. The tests share one lab without a cluster.
//!
//! Each test runs on a thread on the hub's network, and so do the threads and programs it starts.
//! Any port is free there. `Lab::on_host("node1", ..)` moves to the far end of a veth pair.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use spoolship_e2e::agent;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::suite::{self, Need};

mod amqp;
mod beats;
mod dead_letters;
mod http;
mod kafka;
mod kafka_input;
mod logstash;
mod opensearch;
mod senders;

/// A name and what to run.
type Test = (&'static str, fn(&Lab) -> Result<()>);

#[rustfmt::skip]
const MODULES: &[(&str, &[Test])] = &[
    ("amqp::input", amqp::input::TESTS),
    ("amqp::output", amqp::output::TESTS),
    ("amqp::access", amqp::access::TESTS),
    ("amqp::outages", amqp::outages::TESTS),
    ("dead_letters", dead_letters::TESTS),
    ("http", http::TESTS),
    ("kafka::records", kafka::records::TESTS),
    ("kafka::avro", kafka::avro::TESTS),
    ("kafka::security", kafka::security::TESTS),
    ("kafka::topics", kafka::topics::TESTS),
    ("kafka::bad_records", kafka::bad_records::TESTS),
    ("kafka::restarts", kafka::restarts::TESTS),
    ("kafka::outages", kafka::outages::TESTS),
    ("beats", beats::TESTS),
    ("kafka_input::faults", kafka_input::faults::TESTS),
    ("kafka_input::groups", kafka_input::groups::TESTS),
    ("kafka_input::positions", kafka_input::positions::TESTS),
    ("logstash", logstash::TESTS),
    ("opensearch", opensearch::TESTS),
];

fn main() -> ExitCode {
    // Started by the first test that runs, and taken down when the last one is done.
    let shared = Arc::new(OnceLock::new());
    let mut trials = Vec::new();
    for &(module, tests) in MODULES {
        for &(name, test) in tests {
            let shared = Arc::clone(&shared);
            trials.push(suite::trial(&format!("{module}::{name}"), move || {
                // Cargo may need the machine's own network.
                agent::program()?;
                let lab = shared.get_or_init(Lab::start_bare).as_ref();
                let lab = lab.map_err(|error| anyhow!("{error:#}"))?;
                lab.on_network(|| test(lab))
            }));
        }
    }
    suite::run("destinations", &[Need::Root, Need::LabPrograms], trials)
}
