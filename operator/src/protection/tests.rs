use std::sync::Arc;

use serde_json::json;
use spoolship_crds::PIPELINE_LABEL;
use spoolship_crds::report::{AgentReport, OutputReport};

use super::decide::Delivery::{self, CaughtUp, Stalled, Unsettled};
use super::*;
use crate::fleet::{Agent, Holders, Member, Reading};

const HOUR: Duration = Duration::from_secs(3600);

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn output(age: f64, delivered_events: u64, error: Option<&str>) -> OutputReport {
    OutputReport {
        required: true,
        depth_events: 100_000,
        oldest_event_age_seconds: Some(age),
        delivered_events,
        last_error: error.map(String::from),
        ..OutputReport::default()
    }
}

fn pipeline(second: i64, output: Option<OutputReport>) -> (Vec<Agent>, Arc<Holders>) {
    let metadata = json!({"uid": "u", "creationTimestamp": at(0).to_string(), "labels": {PIPELINE_LABEL: "p"}});
    let pod = json!({"metadata": metadata, "spec": {"nodeName": "n", "containers": []}});
    let pod: Pod = serde_json::from_value(pod).unwrap();
    let reading = output.map(|output| Reading {
        at: at(second),
        report: Arc::new(AgentReport {
            outputs: vec![output],
            ..AgentReport::default()
        }),
    });
    let agent = Agent {
        pod: Member::of(&pod).unwrap().into(),
        reading,
        failure: None,
    };
    (vec![agent], Arc::default())
}

#[test]
fn only_a_backlog_that_fails_or_stands_still_is_a_stall() {
    let mut optional = output(99.0, 9, Some("refused"));
    optional.required = false;
    let mut survey = Survey::default();
    for (second, output, expected) in [
        (0, None, Unsettled),
        (5, Some(output(1.0, 1, None)), CaughtUp),
        (10, Some(output(9.0, 1, Some("refused"))), CaughtUp),
        (15, Some(output(14.0, 1, Some("refused"))), Stalled),
        (60, Some(output(500.0, 2, None)), Unsettled),
        (120, Some(output(500.0, 3, None)), Unsettled),
        (149, Some(output(529.0, 3, None)), Unsettled),
        (150, Some(output(530.0, 3, None)), Stalled),
        (155, Some(optional), CaughtUp),
    ] {
        let found = survey.take([pipeline(second, output)])["n"];
        assert_eq!(found, expected, "at {second}");
    }
}

#[test]
fn a_node_is_as_bad_as_its_worst_pipeline() {
    let healthy = || pipeline(0, Some(output(0.1, 1, None)));
    let failing = pipeline(0, Some(output(20.0, 1, Some("refused"))));
    let between_pods = (vec![], Arc::new([("n".into(), Default::default())].into()));
    for (other, expected) in [(failing, Stalled), (between_pods, Unsettled)] {
        let nodes = Survey::default().take([healthy(), other, healthy()]);
        assert_eq!(nodes["n"], expected);
    }
}

fn pod(since: i64, has_ended: bool) -> PodState {
    PodState {
        name: "pod".into(),
        uid: "uid".into(),
        since: at(since),
        created: at(since),
        has_ended,
        is_terminating: false,
    }
}

fn situation(second: i64, delivery: Delivery, pod: Option<&PodState>) -> Situation<'_> {
    Situation {
        delivery,
        pod,
        is_cordoned: false,
        now: at(second),
        limit: HOUR,
    }
}

fn create(since: i64, remaining: u64) -> Option<Action> {
    Some(Action::Create {
        since: at(since),
        remaining: Duration::from_secs(remaining),
    })
}

#[test]
fn a_stall_is_protected_once_and_for_a_bounded_time() {
    let (running, ended) = (pod(1, false), pod(1, true));
    let mut protection = Protection::default();
    for (second, delivery, pod, expected) in [
        (0, Unsettled, None, None),
        (1, Stalled, None, create(1, 3600)),
        (2, Unsettled, Some(&running), None),
        // A pod that is evicted comes back for the time that is left.
        (10, Stalled, Some(&ended), None),
        (600, Stalled, Some(&ended), Some(Action::Retry)),
        (601, Unsettled, None, create(1, 3000)),
        (3601, Stalled, Some(&ended), None),
        (9000, Stalled, None, None),
        (9001, CaughtUp, Some(&ended), Some(Action::Delete)),
        (9002, Stalled, None, create(9002, 3600)),
    ] {
        let action = protection.decide(&situation(second, delivery, pod));
        assert_eq!(action, expected, "at {second}");
    }
}

#[test]
fn a_new_operator_keeps_the_bound() {
    for (pod, expected) in [
        (pod(0, true), None),
        (pod(0, false), Some(Action::Delete)),
        (pod(99_000, false), Some(Action::Delete)),
    ] {
        let mut protection = Protection::default();
        let action = protection.decide(&situation(4000, Stalled, Some(&pod)));
        assert_eq!(action, expected);
        assert_eq!(protection.decide(&situation(4001, Stalled, None)), None);
    }
}

#[test]
fn a_cordoned_node_and_a_limit_of_zero_get_no_pod() {
    let cordoned = Situation {
        is_cordoned: true,
        ..situation(5, Stalled, None)
    };
    let off = Situation {
        limit: Duration::ZERO,
        ..situation(5, Stalled, None)
    };
    for situation in [cordoned, off] {
        for since in [None, Some(at(0))] {
            assert_eq!(Protection { since }.decide(&situation), None);
        }
    }
}
