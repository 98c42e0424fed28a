use serde_json::{Value, json};
use spoolship_crds::report::{LossReport, LostSource, OutputReport};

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

/// An agent whose input `in` and output `out` have these further fields.
fn agent(input: Value, output: Value) -> AgentReport {
    let with = |mut base: Value, more: Value| {
        let fields = base.as_object_mut().expect("an object");
        fields.extend(more.as_object().cloned().unwrap_or_default());
        base
    };
    let input = with(json!({"name": "in", "lagBytes": 0}), input);
    let output = with(
        with(json!(OutputReport::default()), json!({"name": "out"})),
        output,
    );
    let parts = json!({"inputs": [input], "outputs": [output]});
    AgentReport::deserialize(with(json!(AgentReport::default()), parts)).expect("a report")
}

#[test]
fn a_pods_own_lag_and_loss_are_shown_and_so_is_the_error_of_an_input_that_finds_no_log() {
    let lagging = json!([
        {"name": "shop/cart", "bytes": 2048, "cause": "RateLimit"},
        {"name": "shop/other", "bytes": 1, "cause": "SpoolFull"},
    ]);
    let input = json!({"lagging": lagging, "lastError": "no such root"});
    let mut agent = agent(input, json!({}));
    agent.lost_sources.push(LostSource {
        name: "shop/cart".into(),
        bytes: 70,
    });
    let mut whole = explanation(Some(json!({})), Some(agent));
    (whole.namespace, whole.pod) = ("shop".into(), "cart".into());
    let wanted = [
        "shop/cart is 2.0KiB behind, because it writes more than the input's rateLimit",
        "shop/cart lost 70B",
        "Last error: no such root",
    ];
    assert_says(&whole, &wanted);
    assert!(!view::text(&whole).contains("shop/other"));
}

#[test]
fn only_the_agents_own_destination_and_confirmed_topics_are_named() {
    let sent = json!({"to-good": 1, "to-gone": 2, "to-untried": 3});
    let trial = json!({"outputs": [{"name": "out", "sent": sent, "fallbackTopic": "rest"}]});
    let trace = json!({
        "containers": [{"name": "app", "input": "in", "trial": trial}],
        "outputs": [{"name": "out", "destination": "Kafka at old:9092"}],
    });
    let output = json!({
        "topics": {"to-good": {"events": 1}, "to-gone": {"fallbackEvents": 2, "fallbackCause": "it is gone"}},
        "fallback": {"topic": "rest", "events": 9, "lastCause": "it is gone"},
        "parseFailures": {"processors[0].parseJson": 4},
    });
    let mut whole = explanation(Some(trace), Some(agent(json!({}), output)));
    whole.pipelines[0].spec_problem = Some(SpecProblem::InvalidSpec("spec.x: wrong".into()));
    let node = &mut whole.pipelines[0].nodes[0];
    confirm_topics(node.trace.as_mut().expect("a trace"), node.agent.as_ref());
    let wanted = [
        "The spec is invalid, so any agents keep the last valid one: spec.x: wrong",
        "Output out: Kafka at old:9092",
        "1 for out: to-good",
        "2 for out: the fallbackTopic rest, because it is gone",
        "3 for out: no topic is known",
        "9 events went to the fallbackTopic rest",
        "processors[0].parseJson could not parse 4 events",
    ];
    assert_says(&whole, &wanted);
    let text = view::text(&whole);
    for unused in ["to-gone", "to-untried", "somewhere"] {
        assert!(!text.contains(unused), "{text}");
    }
}
