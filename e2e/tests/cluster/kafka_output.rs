//! The Kafka output against the refusals of a real broker.

use std::fs::{self, File};
use std::path::Path;
use std::process::Child;

use anyhow::{Result, ensure};
use spoolship_e2e::kafka::{Kafka, LAB_BROKER_BY_ADDRESS};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::wait::wait_for;

use crate::Test;
use crate::admission::unpack_agent;

pub const TESTS: &[Test] = &[(
    "a_missing_topic_and_a_low_size_limit_only_delay",
    a_missing_topic_and_a_low_size_limit_only_delay,
)];

const TOPIC: &str = "late-and-small";

/// Ends the agent if the test fails first.
struct Agent(Child);

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(lab: &Lab, folder: &Path) -> Result<Agent> {
    let manifest = format!(
        "{{apiVersion: spoolship.dev/v1, kind: ShipperPipeline, metadata: {{name: refusals}}, spec: {{\
         inputs: [{{name: in, files: {{paths: [a.log]}}}}], spool: {{minFreeSpace: 0}}, outputs: [{{name: out, \
         kafka: {{brokers: ['{LAB_BROKER_BY_ADDRESS}'], topic: {TOPIC}, compression: None}}}}]}}}}"
    );
    fs::write(folder.join("pipeline.yaml"), manifest)?;
    let mut command = lab.command(&unpack_agent(folder)?.to_string_lossy());
    command.args("run pipeline.yaml --data-dir data --once --timeout 2m".split(' '));
    command
        .current_dir(folder)
        .stderr(File::create(folder.join("stderr"))?);
    Ok(Agent(command.spawn()?))
}

fn a_missing_topic_and_a_low_size_limit_only_delay(lab: &Lab) -> Result<()> {
    let (kafka, folder) = (Kafka::start(lab)?, tempfile::tempdir()?);
    let lines: Vec<_> = (0..30_000)
        .map(|n| format!("line {n} {}", "x".repeat(n % 300)))
        .collect();
    fs::write(folder.path().join("a.log"), lines.join("\n"))?;
    let mut agent = start(lab, folder.path())?;
    let said = || fs::read_to_string(folder.path().join("stderr"));
    wait_for("the agent to name the topic", || {
        ensure!(
            said()?.contains(&format!("topic {TOPIC} does not exist")),
            "{}",
            said()?
        );
        Ok(())
    })?;

    lab.script(
        "kafka.sh",
        &["topic", TOPIC, "1", "max.message.bytes=100000"],
    )?;
    ensure!(agent.0.wait()?.success(), "{}", said()?);
    let mut next = 0;
    for record in kafka.read(TOPIC)? {
        let arrived = record.event["message"].as_str().unwrap_or_default();
        let number: usize = arrived.split(' ').nth(1).unwrap_or_default().parse()?;
        ensure!(
            number <= next && arrived == lines[number],
            "line {number} came before line {next}"
        );
        next = next.max(number + 1);
    }
    ensure!(next == lines.len(), "only {next} lines arrived");
    Ok(())
}
