//! Pods come and go throughout an upgrade and three edits, and none loses its last line.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::delivery::Delivery;
use spoolship_e2e::kafka::{Kafka, LAB_BROKER};
use spoolship_e2e::kubectl::{condition, text};
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::{operator, suite, workload};

use super::bridges;
use crate::Test;
use crate::backlog::Scene;
use crate::operator::pipeline::{IN_NAMESPACE, Pipeline};

pub const TESTS: &[Test] = &[(
    "no_last_line_is_lost_in_an_upgrade_or_an_edit",
    no_last_line_is_lost_in_an_upgrade_or_an_edit,
)];

const NAME: &str = "handover";
const PODS_AT_ONCE: usize = 2;
const LAST_WORDS: &str =
    r#"trap 'echo "last $HOSTNAME"; exit' TERM; echo "first $HOSTNAME"; sleep inf & wait"#;

fn no_last_line_is_lost_in_an_upgrade_or_an_edit(lab: &Lab) -> Result<()> {
    let kafka = Kafka::start(lab)?;
    kafka.create_topic(NAME, 2)?;
    let released = suite::released();
    lab.load_image(&released.join("image.tar"))?;
    let chart = released.join("charts/spoolship");
    install(lab, &chart.to_string_lossy(), suite::RELEASE)?;
    let spec = Scene::spec(NAME, LAB_BROKER, json!({"agent": {"maxUnavailable": 1}}));
    let pipeline = Pipeline::create(lab, NAME, spec)?;
    wait_for_image(lab, &pipeline, suite::RELEASE)?;

    let pods = while_pods_come_and_go(lab, || {
        install(lab, "charts/spoolship", "dev")?;
        wait_for_image(lab, &pipeline, "dev")?;

        edit(&pipeline, "512Mi", || Ok(()))?;
        kafka.stop()?;
        edit(&pipeline, "600Mi", || Ok(()))?;
        kafka.resume()?;
        edit(&pipeline, "700Mi", || {
            wait_for("a bridge", || bridges(lab)?.pop().context("there is none"))?;
            lab.kubectl(&["delete", "pods", operator::PODS, IN_NAMESPACE])
                .map(drop)
        })
    })?;
    print!("{} pods, ", pods.len());

    wait_for("every pod's lines", || {
        let mut arrived = BTreeMap::<String, Vec<String>>::new();
        for (container, records) in Delivery::new(kafka.read(NAME)?)?.events {
            for record in records {
                let lines = arrived.entry(container.pod.clone()).or_default();
                lines.push(text(&record.event, "/message")?.into());
            }
        }
        for pod in &pods {
            let lines = arrived.remove(pod).unwrap_or_default();
            let expected = [format!("first {pod}"), format!("last {pod}")];
            ensure!(lines == expected, "{pod} has {lines:?}");
        }
        Ok(())
    })?;
    wait_for("every agent to report", || {
        let object = lab.get(&["shipperpipeline", NAME])?;
        let status = &object["status"];
        let lost = condition(&object, "DataLost").context("no DataLost condition")?;
        ensure!(status["backlog"]["reportingNodes"] == 2, "{status}");
        ensure!(lost["status"] == "False", "{status}");
        // This holds the totals of the spools' whole lives.
        ensure!(status["loss"].is_null(), "{status}");
        Ok(())
    })?;
    let events = lab.kubectl(&["events", "--for", &format!("shipperpipeline/{NAME}")])?;
    let is_clean = !events.contains("DataLost") && !events.contains("NoBridge");
    ensure!(is_clean && events.contains("RolledOut"), "{events}");
    Ok(())
}

fn install(lab: &Lab, chart: &str, tag: &str) -> Result<()> {
    let tag = format!("--set-string=image.tag={tag}");
    let release = ["upgrade", "--install", "spoolship", chart, IN_NAMESPACE];
    let how = [
        "--create-namespace",
        "--reset-then-reuse-values",
        "--wait",
        &tag,
    ];
    lab.helm(&[&release[..], &how].concat()).map(drop)
}

fn wait_for_image(lab: &Lab, pipeline: &Pipeline, tag: &str) -> Result<()> {
    wait_for(&format!("agents of {tag}"), || {
        let agents = lab.ready_agents(NAME)?;
        for pod in pipeline.owned("pods")? {
            let image = text(&pod, "/spec/containers/0/image")?;
            ensure!(image.ends_with(tag), "{agents:?} include one of {image}");
        }
        ensure!(bridges(lab)?.is_empty(), "a bridge is left");
        Ok(())
    })
}

/// Rolls the agents, and runs `meanwhile` once that has been asked for.
fn edit(pipeline: &Pipeline, size: &str, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = pipeline.agents()?;
    pipeline.edit(json!({"spool": {"maxSize": size}}))?;
    meanwhile()?;
    let after = pipeline.agents()?;
    let is_new = after.iter().all(|agent| !before.contains(agent));
    ensure!(is_new, "not all agents were replaced: {after:?}");
    Ok(())
}

/// Runs `action` while pods are started and deleted on each node without a pause. Returns their names.
fn while_pods_come_and_go(lab: &Lab, action: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
    workload::create_namespace(lab)?;
    let is_done = &AtomicBool::new(false);
    let churn = |node: &str| {
        let mut names = Vec::new();
        while !is_done.load(Ordering::Relaxed) {
            let next = (names.len()..).take(PODS_AT_ONCE);
            let next: Vec<_> = next.map(|n| format!("{NAME}-{node}-{n}")).collect();
            start_and_delete(lab, node, &next)?;
            names.extend(next);
        }
        anyhow::Ok(names)
    };
    thread::scope(|scope| {
        let threads = NODES.map(|node| scope.spawn(move || churn(node)));
        let outcome = action();
        is_done.store(true, Ordering::Relaxed);
        let mut names = Vec::new();
        for thread in threads {
            names.extend(thread.join().ok().context("a thread panicked")??);
        }
        outcome.map(|()| names)
    })
}

fn start_and_delete(lab: &Lab, node: &str, names: &[String]) -> Result<()> {
    let container =
        json!({"name": NAME, "image": workload::IMAGE, "command": ["sh", "-c", LAST_WORDS]});
    let pod = |name| {
        json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": workload::NAMESPACE},
            "spec": {"nodeName": node, "containers": [container]},
        })
    };
    let pods = Value::from_iter(names.iter().map(pod));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": pods}).to_string();
    for command in [
        &["create"][..],
        &["wait", "--for=condition=Ready", "--timeout=2m"],
        &["delete", "--wait=false"],
    ] {
        lab.kubectl_with_input(&[command, &["--filename=-"]].concat(), &list)?;
    }
    Ok(())
}
