//! A rollout whose new pods cannot be had stops no collection.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kafka::LAB_BROKER;
use spoolship_e2e::kubectl::{is_ready, text};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::quickstart;
use spoolship_e2e::wait::wait_for;

use super::bridges;
use crate::Test;
use crate::backlog::Scene;
use crate::operator::pipeline::{IN_NAMESPACE, Pipeline};

pub const TESTS: &[Test] = &[
    (
        "the_bridge_collects_while_the_new_pod_cannot_run",
        the_bridge_collects_while_the_new_pod_cannot_run,
    ),
    (
        "no_agent_is_deleted_for_a_pod_that_would_be_refused",
        no_agent_is_deleted_for_a_pod_that_would_be_refused,
    ),
    (
        "a_refused_class_is_replaced_by_the_charts_own",
        a_refused_class_is_replaced_by_the_charts_own,
    ),
];

fn the_bridge_collects_while_the_new_pod_cannot_run(lab: &Lab) -> Result<()> {
    let spec = json!({"agent": {"maxUnavailable": 1}});
    let mut scene = Scene::start(lab, "halted", LAB_BROKER, spec)?;
    let before = scene.pipeline.agents()?;
    let requests = json!({"requests": {"cpu": "1000"}});
    scene
        .pipeline
        .edit(json!({"agent": {"resources": requests}}))?;
    let bridge = wait_for_bridge(lab)?;
    lab.kubectl(&[
        "delete",
        "pod",
        text(&bridge, "/metadata/name")?,
        IN_NAMESPACE,
    ])?;
    wait_for_bridge(lab)?;
    scene.write_everywhere(100)?;
    scene.wait_for_lines([100; 2])?;
    let pods = scene.pipeline.owned("pods")?;
    let is_second = |pod: &&Value| pod["metadata"]["name"] == before[1].name;
    let second = pods.iter().find(is_second);
    ensure!(second.is_some_and(is_ready), "the rollout went on");
    ensure!(bridges(lab)?.len() == 1, "there is not one bridge");

    // A deletion in this state takes the bridge along, and still drains.
    scene.write_everywhere(100)?;
    lab.kubectl(&["delete", "shipperpipeline", "halted", "--wait=false"])?;
    scene
        .pipeline
        .wait_for_reason("DrainBlocked", "Insufficient cpu")?;
    scene.pipeline.edit(json!({"agent": {"resources": null}}))?;
    lab.kubectl(&[
        "delete",
        "shipperpipeline",
        "halted",
        "--ignore-not-found",
        "--timeout=2m",
    ])?;
    ensure!(bridges(lab)?.is_empty(), "the bridge is left");
    scene.wait_for_lines([200; 2]).map(drop)
}

fn wait_for_bridge(lab: &Lab) -> Result<Value> {
    wait_for("the bridge to have the spool", || {
        let bridge = bridges(lab)?.pop().context("there is no bridge")?;
        ensure!(is_ready(&bridge), "it is not ready");
        Ok(bridge)
    })
}

fn no_agent_is_deleted_for_a_pod_that_would_be_refused(lab: &Lab) -> Result<()> {
    let pipeline = Pipeline::create(lab, "refused", json!({}))?;
    let before = pipeline.agents()?;
    pipeline.edit(json!({"agent": {"priorityClassName": "absent"}}))?;
    pipeline.wait_for_reason("RolloutStuck", "no PriorityClass with name absent")?;
    ensure!(lab.ready_agents("refused")? == before, "an agent is gone");
    pipeline.edit(json!({"agent": {"priorityClassName": null}}))?;
    ensure!(pipeline.agents()? == before, "the agents were replaced");

    // The agents and the operators use up all of this.
    let hard = "--hard=requests.memory=192Mi";
    lab.kubectl(&["create", "quota", "tight", hard, IN_NAMESPACE])?;
    let roll_out = || {
        wait_for_quota(lab, "tight")?;
        let more = json!({"requests": {"memory": "1Gi"}});
        pipeline.edit(json!({"agent": {"resources": more}}))?;
        pipeline.wait_for_reason("RolloutStuck", "exceeded quota")?;
        ensure!(lab.ready_agents("refused")? == before, "an agent is gone");
        pipeline.edit(json!({"agent": {"resources": null}, "spool": {"maxSize": "16Mi"}}))?;
        ensure!(pipeline.agents()? != before, "a pod that fits is held back");
        Ok(())
    };
    let outcome = roll_out();
    lab.kubectl(&["delete", "resourcequota/tight", IN_NAMESPACE])?;
    outcome
}

fn a_refused_class_is_replaced_by_the_charts_own(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    let mut quota = lab.get(&["resourcequota/spoolship-node-critical", IN_NAMESPACE])?;
    quota["metadata"] = json!({"name": "none-critical", "namespace": "spoolship"});
    quota["spec"]["hard"]["pods"] = json!(0);
    lab.apply(&quota.to_string())?;
    let outcome = wait_for_quota(lab, "none-critical").and_then(|()| fall_back(lab));
    lab.kubectl(&["delete", "resourcequota/none-critical", IN_NAMESPACE])?;
    outcome
}

/// A quota takes effect once its controller has counted the pods.
fn wait_for_quota(lab: &Lab, name: &str) -> Result<()> {
    wait_for("the quota to take effect", || {
        let quota = lab.get(&["resourcequota", name, IN_NAMESPACE])?;
        ensure!(quota["status"]["used"].is_object(), "{quota}");
        Ok(())
    })
}

fn fall_back(lab: &Lab) -> Result<()> {
    let pipeline = Pipeline::create(lab, "fallback", json!({}))?;
    pipeline.wait_for_reason("RolledOut", "system-node-critical was refused")?;
    pipeline.wait_for_event("Warning", "PriorityClassRefused", "none-critical")?;
    let pods = pipeline.owned("pods")?;
    let is_own = |pod: &Value| pod["spec"]["priorityClassName"] == "spoolship-agent";
    ensure!(pods.len() == 2 && pods.iter().all(is_own), "{pods:?}");
    // The drain and remove pods have to fall back too.
    lab.kubectl(&["delete", "shipperpipeline", "fallback", "--timeout=2m"])
        .map(drop)
}
