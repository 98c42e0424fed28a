//! Works out a pipeline's status.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::api::DynamicObject;
use serde::Deserialize;
use spoolship_crds::{AgentCounts, ShipperPipelineStatus};

const READY: &str = "Ready";
const MAX_MESSAGE_BYTES: usize = 4096;

// The reasons of the Ready condition.
pub const ROLLED_OUT: &str = "RolledOut";
pub const ROLLING_OUT: &str = "RollingOut";
const AGENTS_UNAVAILABLE: &str = "AgentsUnavailable";
const NO_NODES: &str = "NoNodes";
const INVALID_SPEC: &str = "InvalidSpec";
const APPLY_FAILED: &str = "ApplyFailed";

/// How far a reconcile got.
pub enum Outcome {
    Invalid(String),
    Failed(String),
    Applied,
    /// The pipeline is being deleted, and the message says what that waits for.
    Deleting {
        reason: &'static str,
        message: String,
    },
}

/// The part of the stored status that the operator writes. One that cannot be read counts as none.
pub fn stored(pipeline: &DynamicObject) -> ShipperPipelineStatus {
    let mut status =
        ShipperPipelineStatus::deserialize(&pipeline.data["status"]).unwrap_or_default();
    status
        .conditions
        .retain(|condition| condition.type_ == READY);
    status
}

/// The reason of the Ready condition, if that is about the current spec.
pub fn current_reason(pipeline: &DynamicObject) -> Option<String> {
    let ready = stored(pipeline).conditions.pop()?;
    (ready.observed_generation == pipeline.metadata.generation).then_some(ready.reason)
}

/// Whether the current spec has had a DaemonSet before.
pub fn was_applied(pipeline: &DynamicObject) -> bool {
    current_reason(pipeline).is_some_and(|reason| reason != INVALID_SPEC && reason != APPLY_FAILED)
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

pub fn next(
    pipeline: &DynamicObject,
    outcome: Outcome,
    daemon_set: Option<&DaemonSet>,
    now: Timestamp,
) -> ShipperPipelineStatus {
    let (reason, message) = match outcome {
        Outcome::Invalid(problems) => (INVALID_SPEC, problems.replace('\n', "; ")),
        Outcome::Failed(error) => (APPLY_FAILED, error),
        Outcome::Deleting { reason, message } => (reason, message),
        Outcome::Applied => rollout(daemon_set, current_reason(pipeline).as_deref()),
    };
    let status = if reason == ROLLED_OUT {
        "True"
    } else {
        "False"
    };
    let unchanged = stored(pipeline)
        .conditions
        .pop()
        .filter(|ready| ready.status == status);
    ShipperPipelineStatus {
        observed_generation: pipeline.metadata.generation,
        agents: daemon_set.and_then(counts),
        conditions: vec![Condition {
            type_: READY.into(),
            status: status.into(),
            reason: reason.into(),
            message: shorten(&message, MAX_MESSAGE_BYTES),
            observed_generation: pipeline.metadata.generation,
            last_transition_time: unchanged.map_or(Time(now), |ready| ready.last_transition_time),
        }],
    }
}

fn rollout(daemon_set: Option<&DaemonSet>, earlier_reason: Option<&str>) -> (&'static str, String) {
    let observed = daemon_set.filter(|daemon_set| is_observed(daemon_set));
    let Some(status) = observed.and_then(|daemon_set| daemon_set.status.as_ref()) else {
        return (ROLLING_OUT, "waiting for the DaemonSet controller".into());
    };
    let desired = status.desired_number_scheduled;
    let updated = status.updated_number_scheduled.unwrap_or(0);
    let available = status.number_available.unwrap_or(0);
    let availability = format!("{available} of {desired} agents are available");
    if desired == 0 {
        (
            NO_NODES,
            "no node matches: check nodeSelector, affinity and tolerations in spec.agent".into(),
        )
    } else if updated < desired {
        (
            ROLLING_OUT,
            format!("{updated} of {desired} nodes have an agent with the current spec"),
        )
    } else if available >= desired {
        (ROLLED_OUT, availability)
    } else if matches!(earlier_reason, Some(ROLLED_OUT | AGENTS_UNAVAILABLE)) {
        (AGENTS_UNAVAILABLE, availability)
    } else {
        // The last pods of a rollout are still starting, which deserves no warning.
        (ROLLING_OUT, availability)
    }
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

pub fn shorten(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!(
        "{}...",
        &text[..text.floor_char_boundary(max_bytes.saturating_sub(3))]
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controller::pipeline_resource;

    fn pipeline() -> DynamicObject {
        let mut pipeline = DynamicObject::new("logs", &pipeline_resource());
        pipeline.metadata.generation = Some(1);
        pipeline
    }

    /// A DaemonSet at generation 2.
    fn daemon_set(observed: Option<i64>, [desired, updated, available]: [i32; 3]) -> DaemonSet {
        serde_json::from_value(json!({
            "metadata": {"generation": 2},
            "status": {
                "observedGeneration": observed, "desiredNumberScheduled": desired,
                "updatedNumberScheduled": updated, "numberAvailable": available, "numberReady": available,
            },
        }))
        .unwrap()
    }

    /// Stores and returns the next status.
    fn step(
        pipeline: &mut DynamicObject,
        outcome: Outcome,
        agents: &DaemonSet,
        second: i64,
    ) -> ShipperPipelineStatus {
        let status = next(
            pipeline,
            outcome,
            Some(agents),
            Timestamp::from_second(second).unwrap(),
        );
        pipeline.data = json!({"status": status});
        status
    }

    #[test]
    fn ready_needs_the_current_spec_available_on_some_nodes_and_all_of_them() {
        let mut pipeline = pipeline();
        for (observed, counts, reason) in [
            (None, [0, 0, 0], ROLLING_OUT),
            (Some(1), [3, 3, 3], ROLLING_OUT),
            (Some(2), [0, 0, 0], NO_NODES),
            (Some(2), [3, 2, 3], ROLLING_OUT),
            (Some(2), [3, 3, 2], ROLLING_OUT),
            (Some(2), [3, 3, 3], ROLLED_OUT),
            (Some(2), [3, 3, 2], AGENTS_UNAVAILABLE),
            (Some(2), [3, 3, 1], AGENTS_UNAVAILABLE),
        ] {
            let status = step(
                &mut pipeline,
                Outcome::Applied,
                &daemon_set(observed, counts),
                0,
            );
            assert_eq!(
                status.conditions[0].reason, reason,
                "{observed:?} {counts:?}"
            );
            assert_eq!(status.conditions[0].status == "True", reason == ROLLED_OUT);
            assert_eq!(status.agents.is_some(), observed.is_some());
        }
    }

    #[test]
    fn a_daemon_set_being_deleted_is_not_ready() {
        let mut agents = daemon_set(Some(2), [3, 3, 3]);
        agents.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        assert_eq!(
            step(&mut pipeline(), Outcome::Applied, &agents, 0).conditions[0].status,
            "False"
        );
    }

    #[test]
    fn time_alone_changes_nothing() {
        let (mut pipeline, agents) = (pipeline(), daemon_set(Some(2), [3, 3, 3]));
        let first = step(&mut pipeline, Outcome::Applied, &agents, 10);
        assert_eq!(step(&mut pipeline, Outcome::Applied, &agents, 20), first);
        assert_eq!(stored(&pipeline), first);
        let failed = step(&mut pipeline, Outcome::Failed("no".into()), &agents, 30);
        assert_eq!(failed.conditions[0].last_transition_time.0.as_second(), 30);
    }

    #[test]
    fn an_invalid_spec_still_counts_the_agents_and_stays_short() {
        let mut pipeline = pipeline();
        let outcome = Outcome::Invalid("é".repeat(10_000));
        let status = step(&mut pipeline, outcome, &daemon_set(Some(2), [3, 3, 3]), 0);
        assert_eq!(status.conditions[0].reason, INVALID_SPEC);
        assert!(status.conditions[0].message.len() <= MAX_MESSAGE_BYTES);
        assert_eq!(status.agents.unwrap().ready, 3);
        assert!(!was_applied(&pipeline));
    }
}
