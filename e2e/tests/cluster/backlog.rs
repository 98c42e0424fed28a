//! What an administrator sees of the backlog, and can do with it. These tests have a lab of their own.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::delivery::Delivery;
use spoolship_e2e::kafka::{Kafka, LAB_BROKER};
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::workload::{self, Writer};

use crate::operator::pipeline::Pipeline;

pub mod deletion;
pub mod explain;
pub mod leader;
pub mod monitoring;
pub mod plugin;
pub mod protection;
pub mod status;
pub mod uninstall;

/// Nothing listens here, so an output that names it fails at once.
pub const DEAD_BROKER: &str = "kafka.lab:9";

/// A pipeline, a topic and a writing pod on each node, all named after the test and all its own.
pub struct Scene<'a> {
    pub lab: &'a Lab,
    pub name: &'static str,
    pub kafka: Kafka<'a>,
    /// In the order of [`NODES`].
    pub writers: Vec<Writer>,
    pub pipeline: Pipeline<'a>,
}

impl<'a> Scene<'a> {
    /// Returns once the agents are ready. `spec` adds to the pipeline's, or replaces fields of it.
    pub fn start(lab: &'a Lab, name: &'static str, broker: &str, spec: Value) -> Result<Self> {
        let kafka = Kafka::start(lab)?;
        kafka.create_topic(name, 1)?;
        let pipeline = Pipeline::create(lab, name, Self::spec(name, broker, spec))?;
        let mut writers = Vec::new();
        for node in NODES {
            writers.extend(workload::start_pod(
                lab,
                &format!("{name}-{node}"),
                node,
                &[name],
            )?);
        }
        lab.wait_until_ready(name)?;
        Ok(Self {
            lab,
            name,
            kafka,
            writers,
            pipeline,
        })
    }

    /// Collects the containers of this name into the topic of this name.
    pub fn spec(name: &str, broker: &str, mut spec: Value) -> Value {
        if spec["inputs"].is_null() {
            spec["inputs"] =
                json!([{"name": "pods", "containers": {"containerNames": {"include": [name]}}}]);
        }
        if spec["outputs"].is_null() {
            spec["outputs"] = outputs(name, broker);
        }
        spec
    }

    pub fn correct_the_broker(&self) -> Result<()> {
        self.pipeline
            .edit(json!({"outputs": outputs(self.name, LAB_BROKER)}))
    }

    pub fn write_everywhere(&mut self, count: u64) -> Result<()> {
        let mut writers = self.writers.iter_mut();
        writers.try_for_each(|writer| writer.write(self.lab, count))
    }

    /// Waits until Kafka holds just this many lines of each node's writer, each under one id.
    pub fn wait_for_lines(&self, counts: [u64; NODES.len()]) -> Result<Delivery> {
        wait_for("the lines to arrive", || {
            let delivery = Delivery::new(self.kafka.read(self.name)?)?;
            for (writer, count) in self.writers.iter().zip(counts) {
                let events = delivery.events.get(&writer.container);
                let arrived = events
                    .into_iter()
                    .flatten()
                    .map(|record| record.event["message"].as_str());
                let arrived: Vec<_> = arrived.flatten().collect();
                let mut expected: Vec<_> = (1..=count).map(writer.line).collect();
                let mut sorted = arrived.clone();
                // The two streams may overtake each other.
                sorted.sort_unstable();
                expected.sort_unstable();
                let node = &writer.container.node;
                ensure!(
                    sorted == expected,
                    "{node}: {} lines, not the {count} written",
                    arrived.len()
                );
            }
            Ok(delivery)
        })
    }
}

impl Drop for Scene<'_> {
    fn drop(&mut self) {
        let mut arguments = vec!["delete", "pod", "--wait=false", "--ignore-not-found"];
        arguments.extend(["--namespace", workload::NAMESPACE]);
        arguments.extend(self.writers.iter().map(|w| w.container.pod.as_str()));
        if let Err(error) = self.lab.kubectl(&arguments) {
            eprintln!("{error:#}");
        }
    }
}

fn outputs(topic: &str, broker: &str) -> Value {
    json!([{"name": "kafka", "kafka": {"brokers": [broker], "topic": topic}}])
}
