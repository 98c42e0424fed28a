//! A pipeline with a Kafka topic of its own, and the ways to hurt and question its agents.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::delivery::Delivery;
use spoolship_e2e::kafka::{Kafka, LAB_BROKER};
use spoolship_e2e::kubectl::{AgentPod, text};
use spoolship_e2e::lab::{Lab, OPERATOR_NAMESPACE};
use spoolship_e2e::prometheus::http_client;
use spoolship_e2e::quickstart;
use spoolship_e2e::wait::wait_for;

/// No agent runs on a node with this label.
const KEEP_OFF: &str = "example.com/no-agent";

/// Each container's events, once each and in order, by `namespace/pod/container`.
pub type Events = BTreeMap<String, Vec<Value>>;

/// The messages that must have arrived, by the same keys. Nothing else may have.
#[derive(Default)]
pub struct Expected(BTreeMap<String, Vec<String>>);

impl Expected {
    pub fn add(&mut self, key: &str, messages: impl IntoIterator<Item = impl ToString>) {
        let messages = messages.into_iter().map(|message| message.to_string());
        self.0.entry(key.into()).or_default().extend(messages);
    }

    fn check(&self, events: &Events) -> Result<()> {
        for key in self.0.keys().chain(events.keys()) {
            let due = self.0.get(key).map_or(&[][..], Vec::as_slice);
            let arrived = events.get(key).map_or(&[][..], Vec::as_slice);
            for (index, (message, event)) in due.iter().zip(arrived).enumerate() {
                let found = text(event, "/message")?;
                let same = found == message;
                ensure!(
                    same,
                    "{key}: event {index} is `{found:.200}`, not `{message:.200}`"
                );
            }
            let (due, arrived) = (due.len(), arrived.len());
            ensure!(due == arrived, "{key}: {arrived} events, not {due}");
        }
        Ok(())
    }
}

/// The pipeline and its topic are both called `name`.
pub struct Shipper<'a> {
    pub lab: &'a Lab,
    pub kafka: Kafka<'a>,
    pub name: &'static str,
}

impl<'a> Shipper<'a> {
    pub fn start(lab: &'a Lab, name: &'static str, inputs: Value) -> Result<Self> {
        quickstart::install_chart(lab)?;
        let kafka = Kafka::start(lab)?;
        kafka.create_topic(name, 3)?;
        let allowed = json!({"matchExpressions": [{"key": KEEP_OFF, "operator": "DoesNotExist"}]});
        let pipeline = json!({
            "apiVersion": "spoolship.dev/v1", "kind": "ShipperPipeline", "metadata": {"name": name},
            "spec": {
                "inputs": inputs,
                "outputs": [{"name": "kafka", "kafka": {"brokers": [LAB_BROKER], "topic": name}}],
                "agent": {"affinity": {"nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [allowed]},
                }}},
            },
        });
        lab.apply(&pipeline.to_string())?;
        let shipper = Self { lab, kafka, name };
        shipper.agents()?;
        Ok(shipper)
    }

    /// Waits until each node has a ready agent.
    pub fn agents(&self) -> Result<Vec<AgentPod>> {
        wait_for("the agents", || self.lab.ready_agents(self.name))
    }

    /// Waits until the topic holds exactly what is expected.
    pub fn wait_for(&self, expected: &Expected) -> Result<Events> {
        wait_for("the expected events", || {
            let mut events = Events::new();
            for (from, records) in Delivery::new(self.kafka.read(self.name)?)?.events {
                let key = format!("{}/{}/{}", from.namespace, from.pod, from.name);
                let records = records.into_iter().map(|record| record.event);
                events.entry(key).or_default().extend(records);
            }
            expected.check(&events)?;
            Ok(events)
        })
    }

    /// Waits until the agents have read and delivered all that they mean to. Fails on any loss.
    pub fn settle(&self) -> Result<()> {
        for agent in self.agents()? {
            let backlogs = ["spoolship_input_lag_bytes", "spoolship_queue_depth_events"];
            wait_for("the agent to catch up", || {
                self.check_zero(&agent, &backlogs)
            })?;
            let losses = [
                "spoolship_lost_bytes_total",
                "spoolship_lost_events_total",
                "spoolship_input_gaps_total",
            ];
            self.check_zero(&agent, &losses)?;
        }
        Ok(())
    }

    fn check_zero(&self, agent: &AgentPod, metrics: &[&str]) -> Result<()> {
        let url = format!("http://{}:9598/metrics", agent.address);
        let fetch = || {
            Ok(http_client()
                .get(&url)
                .call()?
                .body_mut()
                .read_to_string()?)
        };
        let page = self.lab.on_network(fetch)?;
        for metric in metrics {
            let series: Vec<_> = page.lines().filter(|l| l.starts_with(metric)).collect();
            let zero = !series.is_empty() && series.iter().all(|line| line.ends_with(" 0"));
            ensure!(zero, "{metric} on {} is {series:#?}", agent.node);
        }
        Ok(())
    }

    pub fn signal(&self, agents: &[AgentPod], signal: &str) -> Result<()> {
        let mut agents = agents.iter();
        agents.try_for_each(|agent| self.lab.signal(&agent.node, &agent.container_id, signal))
    }

    /// Waits until kubelet has restarted these agents, and fails unless SIGKILL ended them.
    pub fn wait_for_restart(&self, killed: &[AgentPod]) -> Result<()> {
        for old in killed {
            let status = wait_for("kubelet to restart an agent", || {
                let mut pod =
                    self.lab
                        .get(&["pod", &old.name, "--namespace", OPERATOR_NAMESPACE])?;
                let status = pod["status"]["containerStatuses"][0].take();
                let restarted = status["restartCount"] != old.restarts;
                ensure!(restarted && status["ready"] == true, "{status}");
                Ok(status)
            })?;
            let once = status["restartCount"] == old.restarts + 1;
            let by_sigkill = status["lastState"]["terminated"]["exitCode"] == 137;
            ensure!(once && by_sigkill, "an agent ended by itself: {status}");
        }
        Ok(())
    }

    pub fn kill_and_restart(&self) -> Result<()> {
        let agents = self.agents()?;
        self.signal(&agents, "KILL")?;
        self.wait_for_restart(&agents)
    }

    /// Kills the agents. No node has one until the result is dropped.
    pub fn keep_down(&self) -> Result<Downtime<'a>> {
        let selector = format!("--selector=spoolship.dev/pipeline={}", self.name);
        let pods = || {
            self.lab
                .list(&["pods", &selector, "--namespace", OPERATOR_NAMESPACE])
        };
        let agents = self.agents()?;
        // Frozen, they cannot answer the SIGTERM, and once deleted they are not restarted.
        self.signal(&agents, "STOP")?;
        self.lab
            .kubectl(&["label", "nodes", "--all", &format!("{KEEP_OFF}=true")])?;
        let downtime = Downtime(self.lab);
        wait_for("the agents' deletion to begin", || {
            let deleted = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_string();
            ensure!(pods()?.iter().all(deleted), "it has not");
            Ok(())
        })?;
        self.signal(&agents, "KILL")?;
        wait_for("the agents to go", || {
            ensure!(pods()?.is_empty(), "one is left");
            Ok(())
        })?;
        Ok(downtime)
    }

    /// Deletes the pipeline and these namespaces. A failed test leaves both for the diagnostics.
    pub fn finish(self, namespaces: &[&str]) -> Result<()> {
        self.lab
            .kubectl(&["delete", "shipperpipeline", self.name])?;
        for namespace in namespaces {
            self.lab
                .kubectl(&["delete", "namespace", namespace, "--wait=false"])?;
        }
        Ok(())
    }
}

pub struct Downtime<'a>(&'a Lab);

impl Drop for Downtime<'_> {
    fn drop(&mut self) {
        if let Err(error) = self
            .0
            .kubectl(&["label", "nodes", "--all", &format!("{KEEP_OFF}-")])
        {
            eprintln!("{error:#}");
        }
    }
}

/// Fails unless there are events, and each has these values at these JSON pointers. Null is absent.
pub fn check_fields(events: &[Value], fields: &Value) -> Result<()> {
    ensure!(!events.is_empty(), "no events to hold against {fields}");
    for (pointer, expected) in fields.as_object().context("not an object")? {
        for event in events {
            let found = event.pointer(pointer).unwrap_or(&Value::Null);
            ensure!(
                found == expected,
                "{pointer} is not {expected} in {:.1500}",
                event.to_string()
            );
        }
    }
    Ok(())
}
