//! One node as the planner sees it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use spoolship_crds::report::AgentReport;

use crate::build::Task;
use crate::fleet::{Phase, Reading};
use crate::pods::Deletion;

const START_PATIENCE: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug)]
pub struct Node {
    pub uid: String,
    pub is_ready: bool,
}

#[derive(Clone, Debug)]
pub struct PodView {
    pub name: String,
    pub uid: String,
    /// `None` for an agent, and for a pod of an earlier spec.
    pub task: Option<Task>,
    pub phase: Phase,
    pub is_scheduled: bool,
    pub is_terminating: bool,
    pub trouble: Option<String>,
    pub created: Timestamp,
    pub reading: Option<Reading>,
}

/// A node's name, and all of the pipeline's that is there.
#[derive(Clone, Debug, Default)]
pub struct Site {
    /// `None` once the API server has confirmed that it is gone.
    pub node: Option<Node>,
    /// The DaemonSet's pods, and a rollout's bridge.
    pub agents: Vec<PodView>,
    /// The operator's own.
    pub workers: Vec<PodView>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    NodeNotReady,
    AgentStopping,
    InvalidSpec,
    Starting,
    Trouble(String),
    Delivering(Arc<AgentReport>),
    Removing,
}

impl PodView {
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn deletion(&self, is_forced: bool) -> Deletion {
        Deletion {
            pod: self.name.clone(),
            uid: self.uid.clone(),
            is_forced,
        }
    }

    pub fn wait(&self, task: Task, now: Timestamp) -> Wait {
        let trouble = self
            .trouble
            .as_ref()
            .filter(|why| !why.starts_with("ContainerCreating"));
        match (trouble, &self.reading) {
            (Some(why), _) => Wait::Trouble(why.clone()),
            (None, Some(reading)) => Wait::Delivering(reading.report.clone()),
            (None, None) if now.duration_since(self.created) > START_PATIENCE => Wait::Trouble(
                format!("{} does not start or answer; see its Events", self.name),
            ),
            (None, None) if task.drains() => Wait::Starting,
            (None, None) => Wait::Removing,
        }
    }
}
