//! The pod that keeps autoscalers away from a node whose delivery has stalled.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kubectl::{is_ready, text};
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::{operator, quickstart};

use super::{DEAD_BROKER, Scene};
use crate::Test;
use crate::operator::pipeline::IN_NAMESPACE;

pub const TESTS: &[Test] = &[(
    "a_stalled_node_is_protected_for_a_bounded_time",
    a_stalled_node_is_protected_for_a_bounded_time,
)];

const PODS: &str = "--selector=spoolship.dev/role=protect";

fn a_stalled_node_is_protected_for_a_bounded_time(lab: &Lab) -> Result<()> {
    let [node, idle] = NODES;
    let mut scene = Scene::start(lab, "protected", DEAD_BROKER, json!({}))?;
    scene.writers[0].write(lab, 10)?;
    let pod = wait_for("protection", || running_protection(lab, node))?;
    let annotations = &pod["metadata"]["annotations"];
    ensure!(
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
            && annotations["karpenter.sh/do-not-disrupt"] == "true"
            && pod["spec"]["activeDeadlineSeconds"] == 3600,
        "{pod}"
    );
    ensure!(pod_on(lab, idle).is_err(), "an idle node is protected");

    // A drain needs no flag for it, and it comes back with what is left of its time.
    let only_this = "--pod-selector=spoolship.dev/role=protect";
    lab.kubectl(&["drain", node, only_this, "--timeout=30s"])?;
    lab.kubectl(&["uncordon", node])?;
    let again = wait_for("protection again", || running_protection(lab, node))?;
    let since = "/metadata/annotations/spoolship.dev~1protected-since";
    ensure!(text(&again, since)? == text(&pod, since)?, "{again}");

    lab.helm(&["uninstall", "spoolship", IN_NAMESPACE, "--wait"])?;
    wait_for_none(lab, PODS)?;
    wait_for_none(lab, operator::PODS)?;

    quickstart::install_chart(lab)?;
    set_max_duration(lab, "10s")?;
    scene.writers[1].write(lab, 10)?;
    wait_for("kubelet to end the pod", || {
        let status = &pod_on(lab, idle)?["status"];
        ensure!(status["reason"] == "DeadlineExceeded", "{status}");
        Ok(())
    })?;

    scene.correct_the_broker()?;
    scene.wait_for_lines([10; 2])?;
    wait_for_none(lab, PODS)?;
    set_max_duration(lab, "1h")
}

pub fn running_protection(lab: &Lab, node: &str) -> Result<Value> {
    let pod = pod_on(lab, node)?;
    ensure!(is_ready(&pod), "{}", pod["status"]);
    Ok(pod)
}

fn pod_on(lab: &Lab, node: &str) -> Result<Value> {
    let on_node = format!("--field-selector=spec.nodeName={node}");
    let mut pods = lab.list(&["pods", PODS, &on_node, IN_NAMESPACE])?;
    pods.pop().context("there is no protection pod")
}

fn wait_for_none(lab: &Lab, selector: &str) -> Result<()> {
    wait_for("the pods to go", || {
        let left = lab.list(&["pods", selector, IN_NAMESPACE])?;
        ensure!(left.is_empty(), "{} match {selector}", left.len());
        Ok(())
    })
}

fn set_max_duration(lab: &Lab, limit: &str) -> Result<()> {
    let set = format!("--set=nodeProtection.maxDuration={limit}");
    let upgrade = ["upgrade", "spoolship", "charts/spoolship", IN_NAMESPACE];
    lab.helm(&[&upgrade[..], &["--reuse-values", "--wait", &set]].concat())
        .map(drop)
}
