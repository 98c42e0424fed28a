//! No spool is stranded: deletions under each policy, and nodes that are deselected or vanish.

use anyhow::{Result, ensure};
use serde_json::json;
use spoolship_e2e::kafka::LAB_BROKER;
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::operator;
use spoolship_e2e::wait::wait_for;

use super::{DEAD_BROKER, Scene};
use crate::Test;
use crate::operator::pipeline::{IN_NAMESPACE, Pipeline};

pub const TESTS: &[Test] = &[
    (
        "a_foreground_deletion_waits_for_its_output",
        a_foreground_deletion_waits_for_its_output,
    ),
    (
        "a_retained_spool_is_resumed_or_drained",
        a_retained_spool_is_resumed_or_drained,
    ),
    (
        "discard_releases_and_a_vanished_node_is_reported",
        discard_releases_and_a_vanished_node_is_reported,
    ),
];

fn a_foreground_deletion_waits_for_its_output(lab: &Lab) -> Result<()> {
    let mut scene = Scene::start(lab, "drained", DEAD_BROKER, json!({}))?;
    scene.write_everywhere(100)?;
    delete(&scene, "foreground")?;
    wait_until_blocked(&scene)?;
    // These come after the end, which a new pod must not look for again.
    scene.write_everywhere(10)?;
    lab.kubectl(&["delete", "pods", operator::PODS, IN_NAMESPACE])?;
    scene.correct_the_broker()?;
    wait_until_gone(&scene)?;
    scene.wait_for_lines([100; 2])?;
    ensure_nothing_is_left(&scene)
}

fn a_retained_spool_is_resumed_or_drained(lab: &Lab) -> Result<()> {
    let mut scene = Scene::start(lab, "retained", DEAD_BROKER, json!({}))?;
    scene.write_everywhere(100)?;
    delete(&scene, "background")?;
    wait_until_blocked(&scene)?;
    scene.pipeline.edit(json!({"deletionPolicy": "Retain"}))?;
    wait_until_gone(&scene)?;
    ensure!(spools(&scene) == [true; 2], "a spool is missing");

    let first = json!({"agent": {"nodeSelector": {"kubernetes.io/hostname": NODES[0]}}});
    let again = Pipeline::create(lab, scene.name, Scene::spec(scene.name, LAB_BROKER, first))?;
    scene.wait_for_lines([100; 2])?;
    scene.write_everywhere(50)?;
    scene.wait_for_lines([150, 100])?;
    again.edit(json!({"agent": {"nodeSelector": null}}))?;
    let delivery = scene.wait_for_lines([150; 2])?;
    ensure!(delivery.resends == 0, "{} were resent", delivery.resends);

    scene.write_everywhere(50)?;
    delete(&scene, "background")?;
    wait_until_gone(&scene)?;
    scene.wait_for_lines([200; 2])?;
    ensure_nothing_is_left(&scene)
}

fn discard_releases_and_a_vanished_node_is_reported(lab: &Lab) -> Result<()> {
    let mut scene = Scene::start(lab, "discarded", DEAD_BROKER, json!({}))?;
    scene.write_everywhere(100)?;
    delete(&scene, "background")?;
    wait_until_blocked(&scene)?;
    let abandoned = |reason: &str| {
        let series = format!(r#"abandoned_events_total{{pipeline="discarded",reason="{reason}"}}"#);
        let events = operator::metric(lab, &series)?;
        ensure!(events == 100.0, "{series} is {events}");
        Ok(())
    };
    // Its kubelet goes on running, and registers the node again only when it starts.
    lab.kubectl(&["delete", "node", NODES[1]])?;
    let outcome = (|| {
        let words = "node2 disappeared with 100 queued events";
        scene
            .pipeline
            .wait_for_event("Warning", "NodeLost", words)?;
        wait_for("the loss to be counted", || abandoned("node_gone"))?;
        scene.pipeline.edit(json!({"deletionPolicy": "Discard"}))?;
        wait_until_gone(&scene)?;
        abandoned("discarded")
    })();
    lab.crash(NODES[1])?;
    lab.boot(NODES[1])?;
    wait_for("the node to return", || {
        lab.kubectl(&["wait", "--for=condition=Ready", "node", NODES[1]])
    })?;
    outcome?;
    ensure!(spools(&scene) == [false, true]);
    scene.wait_for_lines([0; 2]).map(drop)
}

fn delete(scene: &Scene, cascade: &str) -> Result<()> {
    let cascade = format!("--cascade={cascade}");
    let command = [
        "delete",
        "shipperpipeline",
        scene.name,
        "--wait=false",
        &cascade,
    ];
    scene.lab.kubectl(&command).map(drop)
}

fn wait_until_blocked(scene: &Scene) -> Result<()> {
    let words = "200 events on node1, node2 to be delivered (output kafka: ";
    scene.pipeline.wait_for_reason("DrainBlocked", words)
}

fn wait_until_gone(scene: &Scene) -> Result<()> {
    wait_for("the deletion to end", || {
        let all = scene.lab.list(&["shipperpipelines"])?;
        match all.iter().find(|p| p["metadata"]["name"] == scene.name) {
            Some(pipeline) => anyhow::bail!("{}", pipeline["status"]),
            None => Ok(()),
        }
    })
}

fn spools(scene: &Scene) -> [bool; 2] {
    let parent = |node| scene.lab.folder().join(node).join("lib/spoolship");
    NODES.map(|node| parent(node).join(scene.name).exists())
}

fn ensure_nothing_is_left(scene: &Scene) -> Result<()> {
    ensure!(spools(scene) == [false; 2], "a spool is left");
    wait_for("the pipeline's objects to go", || {
        let list = ["get", "pods,configmaps,daemonsets", "-oname", IN_NAMESPACE];
        let all = scene.lab.kubectl(&list)?;
        ensure!(!all.contains(&format!("spoolship-{}", scene.name)), "{all}");
        Ok(())
    })
}
