//! Works out a pipeline's status, and when it is worth writing. Time is passed in.

mod backlog;
mod delivery;
mod health;
mod loss;
mod pace;
mod rollout;
#[cfg(test)]
pub mod tests;
mod tracker;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::DynamicObject;
use serde::Deserialize;
use spoolship_crds::ShipperPipelineStatus;

pub use rollout::{ROLLED_OUT, has_all_pods, is_observed};
pub use tracker::{Sight, Tracker};

const READY: &str = "Ready";
const RECONCILING: &str = "Reconciling";
const STALLED: &str = "Stalled";
const DELIVERING: &str = "Delivering";
const INPUT_FAILING: &str = "InputFailing";
const OUTPUT_FAILING: &str = "OutputFailing";
const SPOOL_FULL: &str = "SpoolFull";
const SPOOL_CAPACITY_LOW: &str = "SpoolCapacityLow";
const DATA_LOST: &str = "DataLost";
const AGENTS_UNREACHABLE: &str = "AgentsUnreachable";
const OF_THE_ROLLOUT: [&str; 3] = [READY, RECONCILING, STALLED];
/// The conditions that tell of trouble when they are true.
const OF_THE_AGENTS: [&str; 6] = [
    INPUT_FAILING,
    OUTPUT_FAILING,
    SPOOL_FULL,
    SPOOL_CAPACITY_LOW,
    DATA_LOST,
    AGENTS_UNREACHABLE,
];

/// How far a reconcile got.
pub enum Outcome {
    Invalid(String),
    Failed(String),
    Applied,
    /// The DaemonSet is current, and the API server would refuse its pods.
    Refused(String),
    /// The pipeline is being deleted, and the message says what that waits for.
    Deleting {
        reason: &'static str,
        message: String,
    },
}

/// A condition, without its times.
#[derive(Clone)]
struct Finding {
    /// `None` is unknown.
    holds: Option<bool>,
    reason: &'static str,
    message: String,
}

impl Finding {
    fn new(holds: bool, reason: &'static str, message: String) -> Self {
        Self {
            holds: Some(holds),
            reason,
            message,
        }
    }
}

/// The part of the stored status that the operator writes. One that cannot be read counts as none.
pub fn stored(pipeline: &DynamicObject) -> ShipperPipelineStatus {
    let mut status =
        ShipperPipelineStatus::deserialize(&pipeline.data["status"]).unwrap_or_default();
    let mut all = std::mem::take(&mut status.conditions);
    for kind in kinds() {
        let own = all.extract_if(.., |condition| condition.type_ == kind);
        status.conditions.extend(own);
    }
    status
}

/// The operator's conditions, in the order in which they are written.
fn kinds() -> impl Iterator<Item = &'static str> {
    (OF_THE_ROLLOUT.into_iter().chain([DELIVERING])).chain(OF_THE_AGENTS)
}

fn is_true(status: &ShipperPipelineStatus, kind: &str) -> bool {
    condition(status, kind).is_some_and(|found| found.status == "True")
}

fn condition<'a>(status: &'a ShipperPipelineStatus, kind: &str) -> Option<&'a Condition> {
    status.conditions.iter().find(|found| found.type_ == kind)
}

/// The Ready condition, if it is about this generation of the spec.
fn ready_at(status: &ShipperPipelineStatus, generation: Option<i64>) -> Option<&Condition> {
    condition(status, READY).filter(|ready| ready.observed_generation == generation)
}

/// The reason of the Ready condition, if that is about the current spec.
pub fn current_reason(pipeline: &DynamicObject) -> Option<String> {
    ready_at(&stored(pipeline), pipeline.metadata.generation).map(|ready| ready.reason.clone())
}

/// Whether the current spec has had a DaemonSet before.
pub fn was_applied(pipeline: &DynamicObject) -> bool {
    current_reason(pipeline)
        .is_some_and(|reason| reason != rollout::INVALID_SPEC && reason != rollout::APPLY_FAILED)
}

pub fn shorten(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!(
        "{}...",
        &text[..text.floor_char_boundary(max_bytes.saturating_sub(3))]
    )
}

/// Kubernetes has no unsigned numbers.
fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
