//! The agent, outside Kubernetes, against real servers. The tests share one lab without a cluster.
//!
//! Each test runs on a thread on the hub's network, and so do the threads and programs it starts.
//! Any port is free there. `Lab::on_host("node1", ..)` moves to the far end of a veth pair.

use std::process::ExitCode;

use spoolship_e2e::agent;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::suite::{self, Need, Test};

mod amqp;
mod beats;
mod dead_letters;
mod http;
mod kafka;
mod kafka_input;
mod logstash;
mod opensearch;
mod senders;
mod soak;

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
    // The agent is built first, since Cargo may need the machine's own network.
    let start = || agent::program().and_then(|_| Lab::start_bare());
    let mut modules = MODULES.to_vec();
    modules.extend(suite::is_soak().then_some(("soak", soak::TESTS)));
    let trials = suite::sharing_lab(&modules, start, |lab, (_, test)| {
        lab.on_network(|| test(lab))
    });
    suite::run("destinations", &[Need::Root, Need::LabPrograms], trials)
}
