//! No spool is stranded: deletions under each policy, and nodes that are deselected or vanish.

use anyhow::{Result, ensure};
use serde_json::json;
use spoolship_e2e::kafka::LAB_BROKER;
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::operator;
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::workload::while_writing;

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
        "a_deselected_node_is_drained_and_resumes",
        a_deselected_node_is_drained_and_resumes,
    ),
    (
        "dead_letters_hold_up_a_deletion_and_a_busy_pod_does_not",
        dead_letters_hold_up_a_deletion_and_a_busy_pod_does_not,
    ),
    (
        "discard_releases_and_a_vanished_node_is_reported",
        discard_releases_and_a_vanished_node_is_reported,
    ),
    (
        "a_dead_node_is_waited_for_until_discard",
        a_dead_node_is_waited_for_until_discard,
    ),
    ("orphaned_agents_run_on", orphaned_agents_run_on),
];

fn a_foreground_deletion_waits_for_its_output(lab: &Lab) -> Result<()> {
    let mut scene = Scene::start(lab, "drained", DEAD_BROKER, json!({}))?;
    scene.write_everywhere(100)?;
    delete(&scene, "foreground")?;
    wait_until_blocked(&scene)?;
    let note = |node| {
        lab.folder()
            .join(node)
            .join("lib/spoolship/drained/files-finished")
    };
    wait_for("the files' ends to be noted", || {
        ensure!(
            NODES.map(note).iter().all(|note| note.exists()),
            "they are not"
        );
        Ok(())
    })?;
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
    again.wait_for_event("Normal", "NodeDrained", NODES[1])?;

    // The node that is not selected has its spool removed, and its files left unread.
    scene.write_everywhere(50)?;
    delete(&scene, "background")?;
    wait_until_gone(&scene)?;
    scene.wait_for_lines([150, 100])?;
    ensure_nothing_is_left(&scene)
}

fn a_deselected_node_is_drained_and_resumes(lab: &Lab) -> Result<()> {
    let mut scene = Scene::start(lab, "deselected", DEAD_BROKER, json!({}))?;
    scene.write_everywhere(100)?;
    wait_for("the lines to be spooled", || {
        let status = lab.get(&["shipperpipeline", scene.name])?["status"].take();
        ensure!(status["backlog"]["queuedEvents"] == 200, "{status}");
        Ok(())
    })?;

    // No operator sees the agent go.
    let scale = |replicas| {
        lab.kubectl(&[
            "scale",
            "deployment/spoolship-operator",
            replicas,
            IN_NAMESPACE,
        ])
    };
    lab.kubectl(&["label", "nodes", "--all", "--overwrite", "logs=yes"])?;
    scene
        .pipeline
        .edit(json!({"agent": {"nodeSelector": {"logs": "yes"}}}))?;
    scene.pipeline.agents()?;
    scale("--replicas=0")?;
    let unseen = (|| {
        lab.kubectl(&[
            "wait",
            "--for=delete",
            "pods",
            operator::PODS,
            IN_NAMESPACE,
            "--timeout=2m",
        ])
        .ok();
        lab.kubectl(&["label", "node", NODES[1], "logs-"])?;
        wait_for("the node to be named as unknown", || {
            let status = lab.try_plugin("status deselected")?;
            status.expect(1, &["node2: it holds a spool, and has no agent"])
        })
    })();
    scale("--replicas=2")?;
    unseen?;

    scene.write_everywhere(50)?;
    scene
        .pipeline
        .wait_for_event("Normal", "DrainingNode", NODES[1])?;
    scene.correct_the_broker()?;
    scene
        .pipeline
        .wait_for_event("Normal", "NodeDrained", NODES[1])?;
    scene.wait_for_lines([150, 100])?;
    lab.kubectl(&["label", "node", NODES[1], "logs=yes"])?;
    let delivery = scene.wait_for_lines([150; 2])?;
    ensure!(delivery.resends == 0, "{} were resent", delivery.resends);
    Ok(())
}

fn dead_letters_hold_up_a_deletion_and_a_busy_pod_does_not(lab: &Lab) -> Result<()> {
    let kafka = json!({"brokers": [DEAD_BROKER], "topic": "held"});
    let outputs = json!([{"name": "kafka", "giveUpAfter": "1s", "timeout": "1s", "kafka": kafka}]);
    let mut scene = Scene::start(lab, "held", DEAD_BROKER, json!({"outputs": outputs}))?;
    scene.write_everywhere(20)?;
    let mut writers = scene.writers.clone();
    let held = while_writing(lab, &mut writers, || {
        delete(&scene, "foreground")?;
        let words = "dead letters on node1, node2 to be replayed or purged (kubectl spoolship dead-letters held); deletionPolicy";
        scene.pipeline.wait_for_reason("DrainBlocked", words)?;
        lab.plugin("dead-letters purge held --node node2 --yes")?;
        let held = lab.plugin("dead-letters list held --node node1 -o json")?;
        let held = held.json_lines()?.len() as u64;
        wait_for("status to count the letters", || {
            let status = lab.get(&["shipperpipeline", "held"])?["status"].take();
            ensure!(
                status["backlog"]["outputs"][0]["deadLetters"] == held,
                "{status}"
            );
            Ok(())
        })?;

        scene.correct_the_broker()?;
        wait_for("the corrected drain to take a replay", || {
            lab.plugin("dead-letters replay held --node node1 --timeout 10s")
        })?;
        wait_until_gone(&scene).map(|()| held)
    })?;
    ensure!((20..writers[0].written).contains(&held), "{held} were held");
    scene.wait_for_lines([held, 0])?;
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
        lab.kubectl(&[
            "wait",
            "--for=condition=DataLost",
            "shipperpipeline/discarded",
            "--timeout=2m",
        ])?;
        scene.pipeline.edit(json!({"deletionPolicy": "Discard"}))?;
        wait_until_gone(&scene)?;
        abandoned("discarded")
    })();
    lab.crash(NODES[1])?;
    bring_back(lab, NODES[1])?;
    outcome?;
    ensure!(spools(&scene) == [false, true]);
    scene.wait_for_lines([0; 2]).map(drop)
}

fn a_dead_node_is_waited_for_until_discard(lab: &Lab) -> Result<()> {
    let mut scene = Scene::start(lab, "unready", LAB_BROKER, json!({}))?;
    scene.write_everywhere(10)?;
    scene.wait_for_lines([10; 2])?;
    lab.crash(NODES[1])?;
    let outcome = (|| {
        delete(&scene, "foreground")?;
        scene
            .pipeline
            .wait_for_reason("DrainBlocked", "waiting for node2 to be ready")?;
        scene.pipeline.edit(json!({"deletionPolicy": "Discard"}))?;
        wait_until_gone(&scene)?;
        lab.kubectl(&[
            "get",
            "events",
            "--field-selector=reason=SpoolLeft,involvedObject.name=unready",
        ])
    })();
    bring_back(lab, NODES[1])?;
    let events = outcome?;
    ensure!(
        events.contains("the spool on node2 could not be removed"),
        "{events}"
    );
    ensure!(spools(&scene) == [false, true]);
    Ok(())
}

fn orphaned_agents_run_on(lab: &Lab) -> Result<()> {
    let mut scene = Scene::start(lab, "orphaned", LAB_BROKER, json!({}))?;
    let agents = scene.pipeline.agents()?;
    delete(&scene, "orphan")?;
    wait_until_gone(&scene)?;
    scene.write_everywhere(10)?;
    scene.wait_for_lines([10; 2])?;
    ensure!(
        lab.ready_agents(scene.name)? == agents,
        "the agents were replaced"
    );
    let own = "--selector=spoolship.dev/pipeline=orphaned";
    lab.kubectl(&["delete", "daemonsets,configmaps", own, IN_NAMESPACE])
        .map(drop)
}

/// Also waits for the operator there, which later tests may count on.
fn bring_back(lab: &Lab, node: &str) -> Result<()> {
    lab.boot(node)?;
    wait_for("the node to return", || {
        lab.kubectl(&["wait", "--for=condition=Ready", "node", node])?;
        lab.kubectl(&[
            "wait",
            "--for=condition=Ready",
            "pods",
            operator::PODS,
            IN_NAMESPACE,
        ])
    })
    .map(drop)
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
