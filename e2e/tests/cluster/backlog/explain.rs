//! `kubectl spoolship explain`.

use anyhow::{Result, ensure};
use serde_json::json;
use spoolship_e2e::kafka::LAB_BROKER;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::suite::Test;
use spoolship_e2e::wait::wait_for;

use super::{DEAD_BROKER, Scene};
use crate::operator::pipeline::Pipeline;

pub const TESTS: &[Test] = &[
    (
        "it_says_where_a_pods_logs_are",
        it_says_where_a_pods_logs_are,
    ),
    (
        "fallbacks_and_an_invalid_spec_are_shown",
        fallbacks_and_an_invalid_spec_are_shown,
    ),
];

fn wait_for_words(lab: &Lab, pod: &str, wanted: &[&str]) -> Result<String> {
    wait_for("the explanation", || {
        let said = lab.plugin(&format!("explain {pod}"))?.stdout;
        let missing: Vec<_> = wanted
            .iter()
            .filter(|words| !said.contains(**words))
            .collect();
        ensure!(missing.is_empty(), "{missing:?} not in:\n{said}");
        Ok(said)
    })
}

fn it_says_where_a_pods_logs_are(lab: &Lab) -> Result<()> {
    let input = json!({"containerNames": {"include": ["where"]}, "excludeLines": ["^1[0-9] "]});
    let spec = json!({
        "inputs": [{"name": "pods", "containers": input}],
        "processors": [{"drop": {}, "when": {"all": [{"field": "message", "matches": "^(2[6-9]|30) "}]}}],
    });
    let mut scene = Scene::start(lab, "where", DEAD_BROKER, spec)?;
    let by_label =
        json!([{"name": "db", "containers": {"podSelector": {"matchLabels": {"tier": "db"}}}}]);
    let nowhere = json!({"nodeSelector": {"pool": "none"}});
    let _by_label = Pipeline::create(
        lab,
        "by-label",
        json!({"inputs": by_label, "agent": nowhere}),
    )?;
    let all = json!([{"name": "all", "containers": {}}]);
    let _elsewhere = Pipeline::create(lab, "elsewhere", json!({"inputs": all, "agent": nowhere}))?;
    scene.write_everywhere(30)?;

    let queued = "Queued: 20 events of the pod, the oldest for ";
    let said = wait_for_words(
        lab,
        "shop/where-node1",
        &[
            "The pod shop/where-node1 is on node1.",
            "Container where is not selected: input db: podSelector does not match",
            "But it has no agent on node1",
            "Container where is selected by the input pods",
            "0.log: read to its end",
            "Its latest 30 events",
            "10 filtered by the input's excludeLines",
            "5 filtered for kafka by processors[0].drop",
            "15 for kafka: where",
            &format!("Output kafka: Kafka at {DEAD_BROKER}, topic where"),
            queued,
        ],
    )?;
    ensure!(!said.contains("node2"), "{said}");
    wait_for("the output's error", || {
        let report = lab.plugin("explain shop/where-node1 -o json")?.json()?;
        let node = &report["pipelines"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["name"] == "where");
        let error = node.and_then(|it| it["nodes"][0]["agent"]["outputs"][0]["lastError"].as_str());
        ensure!(
            error.is_some_and(|error| error.contains(DEAD_BROKER)),
            "{report}"
        );
        Ok(())
    })?;

    let other_node = ["The node node2 holds nothing of the pod"];
    wait_for_words(lab, "where-node1 -n shop --node node2", &other_node)?;
    wait_for_words(lab, "shop/where-node1 --all-nodes", &["On node1", queued])?;

    // The usual reason to ask: the pod has gone, and its logs have not arrived.
    lab.kubectl(&["delete", "pod", "where-node2", "--namespace=shop"])?;
    let said = wait_for_words(
        lab,
        "shop/where-node2",
        &["does not exist", "On node2", queued],
    )?;
    ensure!(!said.contains("On node1"), "{said}");

    scene.correct_the_broker()?;
    wait_for_words(
        lab,
        "shop/where-node1",
        &["Queued: 0 events", "Last error: none"],
    )?;
    wait_for("the lines that were promised", || {
        let count = scene.kafka.count(scene.name)?;
        ensure!(count == 30, "{count} arrived");
        Ok(())
    })?;
    let unknown = lab.try_plugin("explain shop/never")?;
    unknown.expect(1, &["there is no pod shop/never"]).map(drop)
}

fn fallbacks_and_an_invalid_spec_are_shown(lab: &Lab) -> Result<()> {
    // The lines are not JSON, so the template's field is missing.
    let kafka =
        json!({"brokers": [LAB_BROKER], "topic": "to-%{json.team}", "fallbackTopic": "astray"});
    let spec = json!({
        "processors": [{"parseJson": {}}],
        "outputs": [{"name": "kafka", "kafka": kafka}],
    });
    let mut scene = Scene::start(lab, "astray", LAB_BROKER, spec)?;
    scene.write_everywhere(3)?;
    scene.wait_for_lines([3, 3])?;
    let inputs = json!([{"name": "etc", "files": {"paths": ["/etc/*.log"]}}]);
    scene.pipeline.edit(json!({"inputs": inputs}))?;

    let invalid = "The spec is invalid, so any agents keep the last valid one: spec.inputs[0]";
    let fallback = "3 for kafka: the fallbackTopic astray, because the template gives no valid";
    wait_for_words(lab, "shop/astray-node1", &[invalid, fallback])?;
    wait_for("the totals of both nodes", || {
        let said = lab.plugin("status astray")?.stdout;
        let wanted = [
            invalid,
            "node1, node2: output kafka: 6 events went to the fallbackTopic astray",
            "node1, node2: output kafka: processors[0].parseJson could not parse 6 events",
        ];
        ensure!(wanted.iter().all(|words| said.contains(words)), "{said}");
        Ok(())
    })
}
