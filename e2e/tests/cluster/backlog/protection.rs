//! The marks that keep autoscalers away from a node whose delivery has stalled.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::{quickstart, repository, workload};

use super::{DEAD_BROKER, Scene};
use crate::Test;
use crate::operator::pipeline::{IN_NAMESPACE, Pipeline};

pub const TESTS: &[Test] = &[(
    "a_stalled_node_is_marked_for_a_bounded_time",
    a_stalled_node_is_marked_for_a_bounded_time,
)];

const NAME: &str = "protected";
const AUTOSCALER: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const KARPENTER: &str = "karpenter.sh/do-not-disrupt";
const RECORD: &str = "spoolship.dev/protection";

fn a_stalled_node_is_marked_for_a_bounded_time(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    ensure!(!may_patch_nodes(lab)?, "the right is there by default");
    lab.kubectl(&["annotate", "node", NODES[0], &format!("{KARPENTER}=true")])?;
    let outcome = stall_twice(lab);
    configure(lab, false, "1h")?;
    lab.kubectl(&["annotate", "nodes", "--all", &format!("{KARPENTER}-")])?;
    let pods = NODES.map(|node| format!("{NAME}-{node}"));
    let mut delete = vec!["delete", "pod", "--wait=false", "--ignore-not-found"];
    delete.extend(["--namespace", workload::NAMESPACE]);
    delete.extend(pods.iter().map(String::as_str));
    lab.kubectl(&delete)?;
    ensure!(!may_patch_nodes(lab)?, "the right outlasts the feature");
    outcome
}

/// The first node has a mark of someone else's throughout.
fn stall_twice(lab: &Lab) -> Result<()> {
    configure(lab, true, "1h")?;
    let spec = Scene::spec(NAME, DEAD_BROKER, json!({"deletionPolicy": "Discard"}));
    let pipeline = Pipeline::create(lab, NAME, spec.clone())?;
    let write_on = |node: &str| {
        let mut writers = workload::start_pod(lab, &format!("{NAME}-{node}"), node, &[NAME])?;
        writers.iter_mut().try_for_each(|w| w.write(lab, 10))
    };

    write_on(NODES[0])?;
    wait_for_keys(lab, NODES[0], &[AUTOSCALER, KARPENTER, RECORD])?;
    ensure!(keys(lab, NODES[1])?.is_empty(), "an idle node is marked");
    pipeline.edit(json!({"outputs": [{"name": "kafka", "stdout": {}}]}))?;
    wait_for_keys(lab, NODES[0], &[KARPENTER])?;

    pipeline.edit(spec)?;
    pipeline.agents()?;
    write_on(NODES[1])?;
    wait_for_keys(lab, NODES[1], &[AUTOSCALER, KARPENTER, RECORD])?;
    let marked = annotations(lab, NODES[1])?;
    ensure!(marked[AUTOSCALER] == "true" && marked[KARPENTER] == "true");
    // An administrator comes to want one of the marks too.
    let metadata = json!({"name": NODES[1], "annotations": {KARPENTER: "true"}});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
    let apply = ["apply", "--server-side", "--filename=-"];
    lab.kubectl_with_input(&apply, &node.to_string())?;
    // New operators, which have only the node to tell them of this stall.
    configure(lab, true, "1s")?;
    wait_for_keys(lab, NODES[1], &[KARPENTER, RECORD])?;
    ensure!(annotations(lab, NODES[1])?[RECORD] == "expired");

    drop(pipeline);
    wait_for_keys(lab, NODES[1], &[KARPENTER])?;
    wait_for_keys(lab, NODES[0], &[KARPENTER])
}

fn configure(lab: &Lab, enabled: bool, limit: &str) -> Result<()> {
    let chart = repository().join("charts/spoolship");
    let chart = chart.to_string_lossy();
    let set = format!("--set=nodeProtection.enabled={enabled},nodeProtection.maxDuration={limit}");
    let upgrade = ["upgrade", "spoolship", &chart, IN_NAMESPACE];
    lab.helm(&[&upgrade[..], &["--reuse-values", "--wait", &set]].concat())
        .map(drop)
}

fn may_patch_nodes(lab: &Lab) -> Result<bool> {
    let user = "--as=system:serviceaccount:spoolship:spoolship-operator";
    let mut kubectl = lab.command("kubectl");
    let question = kubectl.args(["auth", "can-i", user, "patch", "nodes"]);
    let answer = String::from_utf8(question.output()?.stdout)?;
    ensure!(matches!(answer.trim(), "yes" | "no"), "{answer:?}");
    Ok(answer.trim() == "yes")
}

fn annotations(lab: &Lab, node: &str) -> Result<Value> {
    Ok(lab.get(&["node", node])?["metadata"]["annotations"].take())
}

fn keys(lab: &Lab, node: &str) -> Result<Vec<&'static str>> {
    let annotations = annotations(lab, node)?;
    let ours = [AUTOSCALER, KARPENTER, RECORD].into_iter();
    Ok(ours.filter(|key| annotations[key].is_string()).collect())
}

fn wait_for_keys(lab: &Lab, node: &str, expected: &[&str]) -> Result<()> {
    wait_for(&format!("{node} to have just {expected:?}"), || {
        let found = keys(lab, node)?;
        ensure!(found == expected, "it has {found:?}");
        Ok(())
    })
}
