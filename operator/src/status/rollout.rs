//! Whether the agents run, are on their way, or will not get there without help.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use spoolship_crds::AgentCounts;

use super::{Finding, Outcome, Sight};
use crate::build::{self, NODE_CRITICAL, REFUSED_CLASS_ANNOTATION};
use crate::fleet::{Member, Role};

// The reasons of the Ready condition.
pub const ROLLED_OUT: &str = "RolledOut";
const ROLLING_OUT: &str = "RollingOut";
const ROLLOUT_STUCK: &str = "RolloutStuck";
const AGENTS_UNAVAILABLE: &str = "AgentsUnavailable";
const NO_NODES: &str = "NoNodes";
pub const INVALID_SPEC: &str = "InvalidSpec";
pub const APPLY_FAILED: &str = "ApplyFailed";

// How long a rollout may stand still, by what is known of the cause.
const PLAIN_CAUSE: SignedDuration = SignedDuration::from_secs(15);
const PASSING_CAUSE: SignedDuration = SignedDuration::from_secs(60);
const UNKNOWN_CAUSE: SignedDuration = SignedDuration::from_mins(10);

/// What is kept of the DaemonSet.
#[derive(Default)]
pub struct Rollout {
    pub counts: Option<AgentCounts>,
    is_observed: bool,
    available: i32,
    template_generation: Option<i64>,
    is_class_refused: bool,
    last_progress: Timestamp,
}

/// Whether the DaemonSet's status describes its current spec, and will go on doing so.
pub fn is_observed(daemon_set: &DaemonSet) -> bool {
    let observed = daemon_set
        .status
        .as_ref()
        .and_then(|status| status.observed_generation);
    observed.is_some()
        && observed >= daemon_set.metadata.generation
        && daemon_set.metadata.deletion_timestamp.is_none()
}

/// Whether every selected node has a pod of the present template, ready or not.
pub fn has_all_pods(daemon_set: &DaemonSet) -> bool {
    counts(daemon_set).is_some_and(|counts| counts.updated >= counts.desired)
}

impl Rollout {
    pub fn follow(&mut self, daemon_set: Option<&DaemonSet>, now: Timestamp) {
        let Some(daemon_set) = daemon_set else {
            *self = Self::default();
            return;
        };
        let status = daemon_set.status.as_ref();
        let mut next = Self {
            counts: counts(daemon_set),
            is_observed: is_observed(daemon_set),
            available: status.and_then(|s| s.number_available).unwrap_or(0),
            template_generation: build::template_generation(daemon_set),
            is_class_refused: daemon_set
                .annotations()
                .contains_key(REFUSED_CLASS_ANNOTATION),
            last_progress: self.last_progress,
        };
        let stage = |r: &Self| (r.template_generation, r.counts.map(|counts| counts.updated));
        if stage(&next) != stage(self) || next.available > self.available {
            next.last_progress = now;
        }
        *self = next;
    }

    /// `earlier` is the stored Ready condition of this spec, and `earlier_counts` went with it.
    pub(super) fn ready(
        &self,
        earlier: Option<&Condition>,
        earlier_counts: Option<AgentCounts>,
        sight: &Sight,
        now: Timestamp,
    ) -> (&'static str, String) {
        let Some(AgentCounts {
            desired, updated, ..
        }) = self.counts.filter(|_| self.is_observed)
        else {
            return (ROLLING_OUT, "waiting for the DaemonSet controller".into());
        };
        let available = self.available;
        let mut state = format!("{available} of {desired} agents are available");
        let was = |reason| earlier.filter(|earlier| earlier.reason == reason);
        if desired == 0 {
            let advice = "check nodeSelector, affinity and tolerations in spec.agent";
            return (NO_NODES, format!("no node matches: {advice}"));
        } else if updated < desired {
            state = format!("{updated} of {desired} nodes have an agent with the current spec");
        } else if available >= desired {
            if self.is_class_refused {
                state += &format!(
                    ", in the chart's own priority class, since {NODE_CRITICAL} was refused"
                );
            }
            return (ROLLED_OUT, state);
        }
        let is_over = was(ROLLED_OUT).or(was(AGENTS_UNAVAILABLE)).is_some();
        if is_over && updated >= desired {
            let troubled = unready(sight).find(|pod| pod.trouble.is_some());
            state.extend(troubled.map(|pod| format!("; {}", describe(pod))));
            return (AGENTS_UNAVAILABLE, state);
        }
        match (self.obstacle(desired, sight, now), was(ROLLOUT_STUCK)) {
            (Some(obstacle), _) => (ROLLOUT_STUCK, format!("{state}; {obstacle}")),
            // A crashing pod runs now and then, and a new operator has not yet waited.
            (None, Some(stuck)) if earlier_counts == self.counts => {
                (ROLLOUT_STUCK, stuck.message.clone())
            }
            (None, _) => (ROLLING_OUT, state),
        }
    }

    fn obstacle(&self, desired: i32, sight: &Sight, now: Timestamp) -> Option<String> {
        let still = now.duration_since(self.last_progress);
        let hopeless = unready(sight).find(|pod| {
            // A pod of an earlier template is about to be replaced.
            pod.template_generation == self.template_generation
                && still.min(now.duration_since(pod.created)) >= patience(pod)
        });
        let pods = sight.agents.iter().filter(|a| a.pod.role == Role::Collect);
        if let Some(pod) = hopeless {
            Some(describe(pod))
        } else if still >= PASSING_CAUSE && sight.is_listed && pods.count() < desired as usize {
            Some("pods are not being created: see the DaemonSet's Events".into())
        } else {
            (still >= UNKNOWN_CAUSE)
                .then(|| "no progress for 10 minutes: see the pods and their nodes".into())
        }
    }
}

/// Ready, Reconciling and Stalled. kstatus takes the first of the last two that is true.
pub(super) fn findings(
    outcome: &Outcome,
    rollout: impl FnOnce() -> (&'static str, String),
) -> [Finding; 3] {
    let (reason, message) = match outcome {
        Outcome::Invalid(problems) => (INVALID_SPEC, problems.replace('\n', "; ")),
        Outcome::Failed(error) => (APPLY_FAILED, error.clone()),
        Outcome::Refused(why) => (ROLLOUT_STUCK, why.clone()),
        Outcome::Deleting { reason, message } => (*reason, message.clone()),
        Outcome::Applied => rollout(),
    };
    let is_stalled = matches!(reason, INVALID_SPEC | ROLLOUT_STUCK);
    let is_reconciling = !is_stalled && !matches!(reason, ROLLED_OUT | NO_NODES);
    let abnormal = |holds| {
        Finding::new(
            holds,
            reason,
            if holds {
                message.clone()
            } else {
                String::new()
            },
        )
    };
    let ready = Finding::new(reason == ROLLED_OUT, reason, message.clone());
    [ready, abnormal(is_reconciling), abnormal(is_stalled)]
}

pub fn deserves_warning(reason: &str) -> bool {
    matches!(
        reason,
        ROLLOUT_STUCK
            | AGENTS_UNAVAILABLE
            | NO_NODES
            | INVALID_SPEC
            | APPLY_FAILED
            | "DrainBlocked"
    )
}

fn unready(sight: &Sight) -> impl Iterator<Item = &Member> {
    let pods = sight.agents.iter().map(|agent| &*agent.pod);
    pods.filter(|pod| pod.role.collects() && !pod.is_ready && !pod.is_terminating)
}

fn patience(pod: &Member) -> SignedDuration {
    match pod
        .trouble
        .as_deref()
        .and_then(|words| words.split(':').next())
    {
        Some(
            "CrashLoopBackOff"
            | "CreateContainerConfigError"
            | "ErrImageNeverPull"
            | "InvalidImageName"
            | "RunContainerError",
        ) => PLAIN_CAUSE,
        Some("CreateContainerError" | "ErrImagePull" | "ImagePullBackOff" | "Unschedulable") => {
            PASSING_CAUSE
        }
        _ => UNKNOWN_CAUSE,
    }
}

fn describe(pod: &Member) -> String {
    let node = pod.node.as_deref().unwrap_or("no node");
    let trouble = pod.trouble.as_deref().unwrap_or("it is not ready");
    format!("pod {} on {node}: {trouble}", pod.name)
}

fn counts(daemon_set: &DaemonSet) -> Option<AgentCounts> {
    let status = daemon_set
        .status
        .as_ref()
        .filter(|status| status.observed_generation.is_some())?;
    let updated = status
        .updated_number_scheduled
        .filter(|_| is_observed(daemon_set));
    Some(AgentCounts {
        desired: status.desired_number_scheduled,
        ready: status.number_ready,
        updated: updated.unwrap_or(0),
    })
}
