use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use spoolship_crds::PIPELINE_LABEL;
use spoolship_crds::report::{AgentReport, OutputReport};

use super::decide::Delivery::{CaughtUp, Stalled, Unsettled};
use super::decide::MARKS;
use super::decide::Protection::{Expired, Off, Since};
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

#[test]
fn a_stall_is_protected_once_and_for_a_bounded_time() {
    // Nothing but the annotations passes from step to step, as across a restart.
    let mut annotations = BTreeMap::new();
    for (second, delivery, expected) in [
        (0, Unsettled, Off),
        (1, Stalled, Since(at(1))),
        (2, Unsettled, Since(at(1))),
        (3600, Stalled, Since(at(1))),
        (3601, Unsettled, Expired),
        (9000, Stalled, Expired),
        (9001, CaughtUp, Off),
        (9002, Stalled, Since(at(9002))),
        (9003, CaughtUp, Off),
    ] {
        let wanted = decide(Protection::of(&annotations), delivery, at(second), HOUR);
        assert_eq!(wanted, expected, "at {second}");
        let written = wanted.annotations(&BTreeMap::new()).into_iter();
        annotations = written.map(|(key, value)| (key.into(), value)).collect();
    }
    for current in [Off, Since(at(0)), Expired] {
        assert_eq!(decide(current, Stalled, at(0), Duration::ZERO), Off);
    }
    for edited in ["soon", "2999-01-01T00:00:00Z"] {
        let current = Protection::of(&[(RECORD.into(), edited.into())].into());
        assert_eq!(decide(current, Stalled, at(0), HOUR), Expired);
    }
}

#[test]
fn anothers_mark_is_not_claimed() {
    let present = [(MARKS[0].into(), "false".into())].into();
    let claimed: Vec<_> = Since(at(0)).annotations(&present).into_keys().collect();
    assert_eq!(claimed, [MARKS[1], RECORD]);
}

#[test]
fn five_thousand_stalls_are_written_a_few_at_a_time() {
    let mut nodes: Vec<_> = (0..5000).map(|n| (n.to_string(), Off)).collect();
    let stalled: BTreeMap<_, _> = nodes.iter().map(|(n, _)| (n.clone(), Stalled)).collect();
    for _ in 0..5000 / NODES_PER_ROUND {
        let due = due(stalled.clone(), &nodes, at(0), HOUR);
        assert_eq!(due.len(), NODES_PER_ROUND);
        for (node, _) in due {
            nodes[node.parse::<usize>().unwrap()].1 = Since(at(0));
        }
    }
    assert_eq!(due(stalled, &nodes, at(0), HOUR), []);
}
