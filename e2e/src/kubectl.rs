//! kubectl and Helm, as the lab's administrator.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::{output, output_with_input};
use crate::lab::{Lab, NODES, OPERATOR_NAMESPACE};
use crate::wait::wait_for;

/// The agent of one pipeline on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentPod {
    pub name: String,
    pub node: String,
    pub restarts: u64,
    pub container_id: String,
    pub address: String,
}

impl Lab {
    /// Returns standard output. An error holds what kubectl printed.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        output(self.command("kubectl").args(args))
    }

    pub fn kubectl_with_input(&self, args: &[&str], input: &str) -> Result<String> {
        output_with_input(self.command("kubectl").args(args), input)
    }

    pub fn helm(&self, args: &[&str]) -> Result<String> {
        output(self.command("helm").args(args))
    }

    /// `kubectl apply` of YAML or JSON.
    pub fn apply(&self, manifest: &str) -> Result<String> {
        self.kubectl_with_input(&["apply", "--filename=-"], manifest)
    }

    /// `kubectl get ARGS`, as JSON.
    pub fn get(&self, args: &[&str]) -> Result<Value> {
        let json = self.kubectl(&[&["get", "--output=json"], args].concat())?;
        Ok(serde_json::from_str(&json)?)
    }

    /// The items of `kubectl get ARGS`, which must name no single object.
    pub fn list(&self, args: &[&str]) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(args)?["items"].take())?)
    }

    /// The pipeline's agents in the order of [`NODES`], if each node has just one and it is ready.
    pub fn ready_agents(&self, pipeline: &str) -> Result<Vec<AgentPod>> {
        let selector = format!("--selector=spoolship.dev/pipeline={pipeline}");
        let mut agents = Vec::new();
        for pod in self.list(&["pods", "--namespace", OPERATOR_NAMESPACE, &selector])? {
            let name = text(&pod, "/metadata/name")?;
            ensure!(is_ready(&pod), "agent {name} is not ready");
            let restarts = pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
            agents.push(AgentPod {
                name: name.into(),
                node: text(&pod, "/spec/nodeName")?.into(),
                restarts: restarts.context("no restart count")?,
                container_id: container_id(&pod["status"]["containerStatuses"][0])?,
                address: text(&pod, "/status/podIP")?.into(),
            });
        }
        agents.sort_by(|a, b| a.node.cmp(&b.node));
        let nodes = agents.iter().map(|agent| &agent.node);
        ensure!(nodes.eq(NODES), "not one agent a node: {agents:?}");
        Ok(agents)
    }

    /// Waits until the pipeline is `Ready` for its latest spec.
    pub fn wait_until_ready(&self, pipeline: &str) -> Result<()> {
        wait_for(&format!("pipeline {pipeline} to be Ready"), || {
            let object = self.get(&["shipperpipeline", pipeline])?;
            let status = &object["status"];
            let current = status["observedGeneration"] == object["metadata"]["generation"];
            ensure!(current && is_ready(&object), "its status is {status}");
            Ok(())
        })
    }
}

/// The entry of `status.conditions` with this type.
pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|entry| entry["type"] == kind)
}

/// Whether the object is `Ready` and not being deleted.
pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready").is_some_and(|ready| ready["status"] == "True")
        && object["metadata"]["deletionTimestamp"].is_null()
}

/// The runtime's id in a container's status, or in one of its states.
pub fn container_id(status: &Value) -> Result<String> {
    let id = text(status, "/containerID")?;
    Ok(id.trim_start_matches("containerd://").into())
}

/// The string at a JSON pointer.
pub fn text<'a>(value: &'a Value, pointer: &str) -> Result<&'a str> {
    let found = value.pointer(pointer).and_then(Value::as_str);
    found.with_context(|| format!("no string at {pointer} in {:.600}", value.to_string()))
}
