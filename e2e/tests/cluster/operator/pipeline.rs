//! Pipelines to try the operator on.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kubectl::{AgentPod, condition, is_ready, text};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::quickstart;
use spoolship_e2e::wait::wait_for;

pub const IN_NAMESPACE: &str = "--namespace=spoolship";

pub fn quiet_inputs() -> Value {
    json!([{"name": "pods", "containers": {"namespaces": {"include": ["absent"]}}}])
}

/// A pipeline that is deleted when this is dropped.
pub struct Pipeline<'a> {
    lab: &'a Lab,
    name: &'static str,
}

impl<'a> Pipeline<'a> {
    /// Adds to `spec` what it lacks: an idle input, a `stdout` output and quick rollouts.
    pub fn create(lab: &'a Lab, name: &'static str, mut spec: Value) -> Result<Self> {
        quickstart::install_chart(lab)?;
        let fields = spec.as_object_mut().context("no spec")?;
        fields.entry("inputs").or_insert_with(quiet_inputs);
        fields
            .entry("outputs")
            .or_insert(json!([{"name": "screen", "stdout": {}}]));
        fields
            .entry("agent")
            .or_insert(json!({"maxUnavailable": "100%"}));
        let manifest = json!({"apiVersion": "spoolship.dev/v1", "kind": "ShipperPipeline", "metadata": {"name": name}, "spec": spec});
        Self::apply(lab, name, &manifest.to_string())
    }

    /// For a whole manifest, which has this name. The chart must be installed.
    pub fn apply(lab: &'a Lab, name: &'static str, manifest: &str) -> Result<Self> {
        lab.apply(manifest)?;
        Ok(Self { lab, name })
    }

    pub fn edit(&self, spec: Value) -> Result<()> {
        let patch = json!({"spec": spec}).to_string();
        self.lab
            .kubectl(&[
                "patch",
                "shipperpipeline",
                self.name,
                "--type=merge",
                "--patch",
                &patch,
            ])
            .map(drop)
    }

    /// The agents, once the pipeline is Ready.
    pub fn agents(&self) -> Result<Vec<AgentPod>> {
        self.lab.wait_until_ready(self.name)?;
        wait_for("the agents", || self.lab.ready_agents(self.name))
    }

    pub fn daemon_set(&self) -> Result<Value> {
        self.lab.get(&[
            "daemonset",
            &format!("spoolship-{}", self.name),
            IN_NAMESPACE,
        ])
    }

    pub fn owned(&self, resource: &str) -> Result<Vec<Value>> {
        let selector = format!(
            "--selector=spoolship.dev/pipeline={},!spoolship.dev/role",
            self.name
        );
        self.lab.list(&[resource, &selector, IN_NAMESPACE])
    }

    pub fn wait_for_reason(&self, reason: &str, words: &str) -> Result<()> {
        wait_for(&format!("{} to report {reason}", self.name), || {
            let object = self.lab.get(&["shipperpipeline", self.name])?;
            let ready = condition(&object, "Ready").context("it has no condition")?;
            let current = ready["observedGeneration"] == object["metadata"]["generation"];
            ensure!(
                current && ready["reason"] == reason && text(ready, "/message")?.contains(words),
                "{ready}"
            );
            ensure!(is_ready(&object) == (reason == "RolledOut"), "{ready}");
            Ok(())
        })
    }

    /// Looks where a user would, in `kubectl describe`.
    pub fn wait_for_event(&self, kind: &str, reason: &str, words: &str) -> Result<()> {
        wait_for(&format!("a {reason} Event"), || {
            let description = self
                .lab
                .kubectl(&["describe", "shipperpipeline", self.name])?;
            let mut events = description
                .lines()
                .skip_while(|line| !line.starts_with("Events:"));
            ensure!(
                events.any(|line| [kind, reason, words].iter().all(|part| line.contains(part))),
                "{description}"
            );
            Ok(())
        })
    }
}

impl Drop for Pipeline<'_> {
    /// Retains, since a drain would wait for an output or an image that the test has broken.
    fn drop(&mut self) {
        // This fails if the test has deleted the pipeline itself.
        let _ = self.edit(json!({"deletionPolicy": "Retain"}));
        let ledger = format!(
            "--selector=spoolship.dev/role=ledger,spoolship.dev/pipeline={}",
            self.name
        );
        for what in [["shipperpipeline", self.name], ["configmaps", &ledger]] {
            let how = [
                "--cascade=foreground",
                "--ignore-not-found",
                "--timeout=2m",
                IN_NAMESPACE,
            ];
            if let Err(error) = self.lab.kubectl(&[&["delete"], &what[..], &how].concat()) {
                eprintln!("{error:#}");
            }
        }
    }
}
