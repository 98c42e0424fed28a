//! The quickstart's pipeline with pods that log, and the ways to measure what it has done.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use spoolship_e2e::delivery::{Delivery, lines_to_ship};
use spoolship_e2e::kafka::Kafka;
use spoolship_e2e::kubectl::AgentPod;
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::pod_logs::{self, PodLogs};
use spoolship_e2e::prometheus::Prometheus;
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::workload::{Writer, while_writing};

use crate::events;

/// As in examples/kafka.yaml.
pub const PIPELINE: &str = "logs";
pub const TOPIC: &str = "logs";
const DEPTH: &str = "spoolship_queue_depth_events";
const DEPTH_BYTES: &str = "spoolship_queue_depth_bytes";
const AGE: &str = "spoolship_queue_oldest_event_age_seconds";
/// More than the 1 MiB at which the lab's kubelets rotate a log.
const LINES_PER_ROTATION: u64 = 4000;

pub struct Job<'a> {
    pub lab: &'a Lab,
    pub kafka: Kafka<'a>,
    pub prometheus: Prometheus<'a>,
    pub logs: PodLogs,
    pub writers: Vec<Writer>,
    /// Writers whose pod has been deleted.
    pub departed: Vec<Writer>,
}

pub struct Outage {
    /// What Kafka had when it stopped.
    pub delivered: Delivery,
    /// Each node's oldest queued event was spooled between these two.
    pub began: Timestamp,
    pub spooled: Timestamp,
}

impl Job<'_> {
    pub fn write_everywhere(&mut self, count: u64) -> Result<()> {
        let mut writers = self.writers.iter_mut();
        writers.try_for_each(|writer| writer.write(self.lab, count))
    }

    /// Lines flow before, during and after the rotation.
    pub fn rotate_a_log_on_each_node(&mut self) -> Result<()> {
        let lab = self.lab;
        for node in NODES {
            let writer = self.writers.iter_mut().find(|w| w.container.node == node);
            let writer = writer.context("a node has no writer")?;
            let container = writer.container.clone();
            let before = pod_logs::rotations(lab, &container)?;
            writer.write(lab, LINES_PER_ROTATION)?;
            while_writing(lab, std::slice::from_mut(writer), || {
                wait_for("kubelet to rotate a log", || {
                    ensure!(pod_logs::rotations(lab, &container)? > before, "it has not");
                    Ok(())
                })
            })?;
            writer.write(lab, 100)?;
        }
        Ok(())
    }

    /// Reads the pods' logs, and fails unless they hold all that the writers wrote.
    fn read_logs(&mut self) -> Result<()> {
        self.logs.refresh(self.lab)?;
        let mut writers = self.writers.iter();
        writers.try_for_each(|writer| writer.check_logged(&self.logs))
    }

    /// Waits until Kafka holds every line of every pod, then checks each event's fields.
    pub fn wait_for_delivery(&mut self) -> Result<Delivery> {
        let delivery = wait_for("every line to arrive", || {
            self.read_logs()?;
            let delivery = Delivery::new(self.kafka.read(TOPIC)?)?;
            delivery.check_against(&self.logs)?;
            Ok(delivery)
        })?;
        for writer in self.writers.iter().chain(&self.departed) {
            events::check_fields(&delivery, &self.logs, writer)?;
        }
        Ok(delivery)
    }

    /// Waits until each agent's depth is its node's lines less those delivered. Returns the sum.
    pub fn wait_for_exact_depth(&mut self, delivered: &Delivery) -> Result<usize> {
        wait_for("the exact queue depth", || {
            self.read_logs()?;
            let mut total = 0;
            for agent in self.lab.ready_agents(PIPELINE)? {
                let mut queued = Vec::new();
                for container in self.logs.containers().filter(|c| c.node == agent.node) {
                    let sent = delivered.events.get(container).map_or(0, Vec::len);
                    queued.extend(lines_to_ship(&self.logs, container).skip(sent));
                }
                let (query, lines) = (series(DEPTH, &agent), queued.len());
                let depth = self.prometheus.value(&query)?;
                ensure!(depth == lines as f64, "{query} is {depth}, not {lines}");
                let text_bytes: usize = queued.iter().map(|line| line.message.len()).sum();
                let bytes = self.prometheus.value(&series(DEPTH_BYTES, &agent))?;
                ensure!(
                    bytes >= text_bytes as f64,
                    "{bytes} bytes hold {text_bytes}"
                );
                total += lines;
            }
            Ok(total)
        })
    }

    /// The age grows, and always counts from the moment when the outage's first line was spooled.
    pub fn check_age_rises(&self, outage: &Outage) -> Result<()> {
        for agent in self.lab.ready_agents(PIPELINE)? {
            let age = series(AGE, &agent);
            let value = |query: &str| wait_for("a scrape", || self.prometheus.value(query));
            let first = value(&age)?;
            wait_for("the age to rise", || {
                ensure!(
                    self.prometheus.value(&age)? >= first + 2.0,
                    "it was {first}"
                );
                Ok(())
            })?;
            let origin = value(&format!("timestamp({age}) - {age}"))?;
            // A sample is stamped when its scrape begins, up to a second before it is taken.
            let window = (outage.began.as_second() - 1)..=(outage.spooled.as_second() + 1);
            let right = window.contains(&(origin as i64));
            ensure!(right, "{age} counts from {origin}, outside {window:?}");
        }
        Ok(())
    }

    pub fn wait_for_empty_queues(&self) -> Result<()> {
        wait_for("the queues to empty", || {
            for agent in self.lab.ready_agents(PIPELINE)? {
                for query in [DEPTH, DEPTH_BYTES, AGE].map(|metric| series(metric, &agent)) {
                    let value = self.prometheus.value(&query)?;
                    ensure!(value == 0.0, "{query} is {value}");
                }
            }
            Ok(())
        })
    }
}

fn series(metric: &str, agent: &AgentPod) -> String {
    format!(
        "{metric}{{pipeline='{PIPELINE}', output='kafka', pod='{}'}}",
        agent.name
    )
}
