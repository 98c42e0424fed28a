//! The little that is kept of a pod and of a node. Whole objects would not fit for a large cluster.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod, PodStatus};
use kube::ResourceExt;
use spoolship_crds::{AGENT_CONTAINER_NAME, PIPELINE_LABEL, ROLE_LABEL, node_of, role};

use crate::build::{CONFIG_LABEL, GENERATION_LABEL, REVISION_LABEL};
use crate::status::shorten;

const MAX_TROUBLE_BYTES: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A pod of the DaemonSet.
    Collect,
    /// Collects while a rollout replaces the DaemonSet's pod.
    Bridge,
    /// Delivers what a node's spool still holds.
    Drain,
    /// Deletes a node's spool. It serves no status.
    Remove,
}

impl Role {
    pub fn collects(self) -> bool {
        matches!(self, Self::Collect | Self::Bridge)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub uid: String,
    pub pipeline: String,
    pub role: Role,
    /// Where it runs, or is meant to.
    pub node: Option<String>,
    pub is_scheduled: bool,
    pub address: Option<IpAddr>,
    pub config_hash: Option<String>,
    /// Which of the DaemonSet's templates it was made from.
    pub template_generation: Option<i64>,
    /// The hash of that template, which is the same again after an edit has been undone.
    pub revision: Option<String>,
    pub created: Timestamp,
    pub phase: Phase,
    /// Whether the agent has passed its startup probe, and still runs.
    pub has_started: bool,
    pub is_ready: bool,
    pub is_terminating: bool,
    /// Why it does not run, in Kubernetes' words.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeInfo {
    pub uid: String,
    pub is_ready: bool,
    pub is_cordoned: bool,
    pub has_disk_pressure: bool,
}

impl Member {
    /// Whether it can be asked for its status.
    pub fn is_serving(&self) -> bool {
        self.role != Role::Remove && self.phase == Phase::Running && self.address.is_some()
    }

    pub fn is_bridge(&self) -> bool {
        self.role == Role::Bridge
    }

    /// Whether it holds the node's log files open and will go on doing so. An agent answers its
    /// startup probe only once it does, whether it has the spool or waits for it.
    pub fn holds_files(&self) -> bool {
        self.has_started && self.phase == Phase::Running && !self.is_terminating
    }

    pub fn is_unschedulable(&self) -> bool {
        !self.is_scheduled && self.trouble.is_some()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn of(pod: &Pod) -> Option<Self> {
        let no_status = PodStatus::default();
        let status = pod.status.as_ref().unwrap_or(&no_status);
        let mut conditions = status.conditions.iter().flatten();
        let mut containers = status.container_statuses.iter().flatten();
        Some(Self {
            name: pod.name_any(),
            uid: pod.uid()?,
            pipeline: pod.labels().get(PIPELINE_LABEL)?.clone(),
            role: match pod.labels().get(ROLE_LABEL).map(String::as_str) {
                Some(role::BRIDGE) => Role::Bridge,
                Some(role::DRAIN) => Role::Drain,
                Some(role::REMOVE) => Role::Remove,
                _ => Role::Collect,
            },
            is_scheduled: (pod.spec.as_ref()).is_some_and(|spec| spec.node_name.is_some()),
            node: node_of(pod).cloned(),
            address: status.pod_ip.as_ref().and_then(|ip| ip.parse().ok()),
            config_hash: pod.labels().get(CONFIG_LABEL).cloned(),
            template_generation: (pod.labels().get(GENERATION_LABEL))
                .and_then(|number| number.parse().ok()),
            revision: pod.labels().get(REVISION_LABEL).cloned(),
            created: pod.creation_timestamp()?.0,
            phase: match status.phase.as_deref() {
                Some("Running") => Phase::Running,
                Some("Succeeded") => Phase::Succeeded,
                Some("Failed") => Phase::Failed,
                _ => Phase::Pending,
            },
            has_started: containers
                .any(|c| c.name == AGENT_CONTAINER_NAME && c.started == Some(true)),
            is_ready: conditions.any(|c| c.type_ == "Ready" && c.status == "True"),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            trouble: trouble(status).map(|words| shorten(&words, MAX_TROUBLE_BYTES)),
        })
    }
}

impl NodeInfo {
    pub fn of(node: &Node) -> Self {
        let conditions = node.status.as_ref().and_then(|s| s.conditions.as_ref());
        let holds = |kind: &str| {
            let mut all = conditions.into_iter().flatten();
            all.any(|c| c.type_ == kind && c.status == "True")
        };
        Self {
            uid: node.uid().unwrap_or_default(),
            is_ready: holds("Ready"),
            is_cordoned: node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true),
            has_disk_pressure: holds("DiskPressure"),
        }
    }
}

fn trouble(status: &PodStatus) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False");
    let mut containers = status.container_statuses.iter().flatten();
    words(&status.reason, &status.message)
        .or_else(|| unscheduled.and_then(|c| words(&c.reason, &c.message)))
        .or_else(|| containers.find_map(container_trouble))
}

fn container_trouble(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    let last = container
        .last_state
        .as_ref()
        .and_then(|s| s.terminated.as_ref());
    let ended = state.terminated.as_ref().or(last);
    match (&state.waiting, ended.filter(|ended| ended.exit_code != 0)) {
        _ if state.running.is_some() => None,
        // The message is the end of the log, whose last line says why the program gave up.
        (waiting, Some(ended)) => {
            let reason = waiting.as_ref().map_or(&ended.reason, |w| &w.reason);
            let last_line = ended.message.as_ref().and_then(|log| log.lines().last());
            let cause = last_line.map(String::from).or_else(|| ended.reason.clone());
            words(reason, &cause)
        }
        (Some(waiting), None) => words(&waiting.reason, &waiting.message),
        (None, None) => None,
    }
}

fn words(reason: &Option<String>, message: &Option<String>) -> Option<String> {
    Some(match (reason.as_ref()?, message) {
        (reason, Some(message)) if message != reason => format!("{reason}: {message}"),
        (reason, _) => reason.clone(),
    })
}
