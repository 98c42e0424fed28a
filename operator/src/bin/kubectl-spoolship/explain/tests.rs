use serde_json::{Value, json};
use spoolship_crds::report::LossReport;

use super::*;

/// The pod is on the node `a`, and its containers `app` and `init` are selected.
fn explanation(trace: Option<Value>, agent: Option<AgentReport>) -> Explanation {
    let selection = ["app", "init"].map(|name| (name.into(), Verdict::Read("in".into())));
    let node = NodePart {
        name: "a".into(),
        trace: trace.map(|trace| PodTrace::deserialize(trace).expect("a trace")),
        agent,
        error: None,
    };
    Explanation {
        exists: true,
        node: Some("a".into()),
        asked_node: Some("a".into()),
        pipelines: vec![PipelinePart {
            selection: selection.into(),
            destinations: [("out".into(), "somewhere".into())].into(),
            nodes: vec![node],
            nodes_asked: Some(1),
            ..PipelinePart::default()
        }],
        ..Explanation::default()
    }
}

fn unread() -> Option<Value> {
    let files = json!([{"name": "0.log", "sizeBytes": 9}]);
    let containers = json!([{"name": "init", "input": "in", "files": files}]);
    Some(json!({"containers": containers, "outputs": [{"name": "out"}]}))
}

#[track_caller]
fn assert_says(explanation: &Explanation, wanted: &[&str]) {
    let text = view::text(explanation);
    assert!(wanted.iter().all(|words| text.contains(words)), "{text}");
}

#[test]
fn what_is_unknown_or_missing_is_said() {
    let wanted = ["Queued: unknown", "Last error: unknown"];
    assert_says(&explanation(None, None), &wanted);
    let wanted = ["Container app has no log", "Queued: 0 events"];
    assert_says(&explanation(unread(), None), &wanted);
}

#[test]
fn a_deleted_pods_unread_log_is_shown_with_the_full_spool_and_its_losses() {
    let mut agent = AgentReport::default();
    agent.spool.blocked = Some("full\x1b".into());
    let (events, bytes) = (7, 70);
    agent.lost = [("overflow".into(), LossReport { events, bytes })].into();
    let mut deleted = explanation(unread(), Some(agent));
    (deleted.exists, deleted.node) = (false, None);
    deleted.pipelines[0].selection.clear();
    let wanted = [
        "0.log: not read yet, 9B",
        r"inputs are paused: full\u{1b}",
        "lost to overflow: 7 events",
    ];
    assert_says(&deleted, &wanted);
}

#[test]
fn a_node_that_has_nothing_is_told_from_one_that_was_not_asked() {
    for (asked_node, count, words) in [
        (Some("b"), 1, "The node b holds nothing"),
        (Some("b"), 0, "no agent on b"),
        (None, 0, "no agent in the namespace"),
        (None, 2, "No node holds anything"),
    ] {
        let mut whole = explanation(None, None);
        whole.asked_node = asked_node.map(String::from);
        whole.pipelines[0].nodes.clear();
        whole.pipelines[0].nodes_asked = Some(count);
        assert_says(&whole, &[words]);
    }
}
