//! What `kubectl get shipperpipelines` and the conditions say of the backlog.

use std::fs;
use std::iter::repeat_with;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kubectl::{condition, text};
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::wait::wait_for;

use super::{DEAD_BROKER, Scene};
use crate::Test;
use crate::operator::pipeline::Pipeline;

pub const TESTS: &[Test] = &[
    ("figures_follow_an_outage", figures_follow_an_outage),
    (
        "a_full_spool_is_told_from_a_loss",
        a_full_spool_is_told_from_a_loss,
    ),
    (
        "a_failing_input_and_a_small_disk_are_reported",
        a_failing_input_and_a_small_disk_are_reported,
    ),
    (
        "broken_pipelines_delay_none_of_fifty",
        broken_pipelines_delay_none_of_fifty,
    ),
];

const NAME: &str = "counted";
const TO_AGENTS_OF_NODE2: &str = "FORWARD --destination 10.244.2.0/24 --protocol tcp --dport 9598";
const TO_AGENTS_OF_NODE1: &str = "FORWARD --destination 10.244.1.0/24 --protocol tcp --dport 9598";

/// Waits for a condition's status and words, and returns the object.
fn wait_for_condition(lab: &Lab, kind: &str, status: &str, words: &str) -> Result<Value> {
    wait_for(&format!("{kind} to be {status}"), || {
        let object = lab.get(&["shipperpipeline", NAME])?;
        let found = condition(&object, kind).context("it is absent")?;
        ensure!(
            found["status"] == status && text(found, "/message")?.contains(words),
            "{found}"
        );
        Ok(object)
    })
}

fn wait_for_row(lab: &Lab, queued: &str, letters: &str) -> Result<()> {
    wait_for("the table to follow", || {
        let row = lab.kubectl(&["get", "shipperpipeline", NAME, "--no-headers"])?;
        let cells: Vec<_> = row.split_whitespace().collect();
        ensure!(
            cells.len() == 11 && [cells[4], cells[5], cells[7]] == ["2", queued, letters],
            "{row}"
        );
        Ok(())
    })
}

fn figures_follow_an_outage(lab: &Lab) -> Result<()> {
    let mut scene = Scene::start(lab, NAME, DEAD_BROKER, json!({}))?;
    scene.write_everywhere(30)?;
    wait_for_row(lab, "60", "0")?;
    let object = wait_for_condition(lab, "OutputFailing", "True", "output kafka on node")?;
    let backlog = &object["status"]["backlog"];
    ensure!(backlog["outputs"][0]["queuedEvents"] == 60, "{backlog}");
    ensure!(backlog["worstNodes"][1]["queuedEvents"] == 30, "{backlog}");
    lab.wait_until_ready(NAME)?;
    wait_for_condition(lab, "Delivering", "False", "(one of 2 nodes)")?;

    // The operator's questions to its own node do not pass the hub, so just one agent falls silent.
    lab.while_dropping(
        &[TO_AGENTS_OF_NODE1.into(), TO_AGENTS_OF_NODE2.into()],
        || {
            wait_for_condition(lab, "AgentsUnreachable", "True", "no answer")?;
            wait_for_row(lab, "30+", "?")
        },
    )?;

    scene.correct_the_broker()?;
    scene.wait_for_lines([30, 30])?;
    wait_for_row(lab, "0", "0")?;
    for kind in [
        "InputFailing",
        "OutputFailing",
        "SpoolFull",
        "DataLost",
        "AgentsUnreachable",
    ] {
        wait_for_condition(lab, kind, "False", "")?;
    }
    // The agent that delivered the backlog may have been replaced before the operator asked it.
    scene.write_everywhere(1)?;
    let wait = ["wait", "--for=condition=Delivering", "--timeout=2m"];
    lab.kubectl(&[&wait[..], &["shipperpipeline", NAME]].concat())?;
    let row = lab.kubectl(&["get", "shipperpipeline", NAME, "--no-headers"])?;
    ensure!(row.split_whitespace().nth(9) == Some("True"), "{row}");
    Ok(())
}

fn a_full_spool_is_told_from_a_loss(lab: &Lab) -> Result<()> {
    let folder = lab.folder().join(NODES[0]).join("log/counted");
    let mut random = fastrand::Rng::with_seed(7);
    let line = |_| String::from_iter(repeat_with(|| random.alphanumeric()).take(8000)) + "\n";
    fs::create_dir_all(&folder)?;
    fs::write(
        folder.join("flood.log"),
        String::from_iter((0..2000).map(line)),
    )?;
    let inputs = json!([{"name": "flood", "files": {"paths": ["/var/log/counted/*.log"]}}]);
    let spec = json!({"inputs": inputs, "spool": {"maxSize": "8Mi"}});
    let pipeline = Pipeline::create(lab, NAME, Scene::spec(NAME, DEAD_BROKER, spec))?;
    wait_for_condition(lab, "SpoolFull", "True", "node1: ")?;
    wait_for_condition(lab, "DataLost", "False", "")?;

    pipeline.edit(json!({"spool": {"whenFull": "DropOldest"}}))?;
    wait_for_condition(lab, "DataLost", "True", "")?;
    pipeline.wait_for_event("Warning", "", "drop_oldest")?;
    // The next test has the same name, and must not find this backlog.
    pipeline.edit(json!({"deletionPolicy": "Discard"}))?;
    lab.kubectl(&["delete", "shipperpipeline", NAME, "--timeout=2m"])?;
    Ok(fs::remove_dir_all(folder)?)
}

/// One input, whose broker does not exist.
pub fn failing_inputs() -> Value {
    let kafka = json!({"brokers": [DEAD_BROKER], "topics": ["unread"], "group": "unread"});
    json!([{"name": "bus", "kafka": kafka}])
}

fn a_failing_input_and_a_small_disk_are_reported(lab: &Lab) -> Result<()> {
    let spec = json!({"inputs": failing_inputs(), "spool": {"maxSize": "100Ti"}});
    let pipeline = Pipeline::create(lab, NAME, spec)?;
    wait_for_condition(lab, "InputFailing", "True", "input bus on node")?;
    wait_for_condition(lab, "SpoolCapacityLow", "True", "spool.maxSize")?;
    wait_for_condition(lab, "Delivering", "False", "no agent has had an event")?;
    pipeline.wait_for_event("Warning", "InputFailing", "input bus on node")
}

fn broken_pipelines_delay_none_of_fifty(lab: &Lab) -> Result<()> {
    let relative = json!({"inputs": [{"name": "a", "files": {"paths": ["a"]}}]});
    let invalid = Pipeline::create(lab, "among-invalid", relative)?;
    let env = json!([{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "spec.nothing"}}}]);
    let refused = Pipeline::create(lab, "among-refused", json!({"agent": {"env": env}}))?;
    invalid.wait_for_reason("InvalidSpec", "")?;
    refused.wait_for_reason("ApplyFailed", "")?;

    let items: Vec<_> = (0..50)
        .map(|n| json!({
            "apiVersion": "spoolship.dev/v1", "kind": "ShipperPipeline",
            "metadata": {"name": format!("many-{n}"), "labels": {"test": "many"}},
            "spec": Scene::spec("many", DEAD_BROKER, json!({"agent": {"nodeSelector": {"absent": "label"}}})),
        }))
        .collect();
    lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())?;
    let served = wait_for("all 50 to be reconciled", || {
        let all = lab.list(&["shipperpipelines", "--selector=test=many"])?;
        let is_served =
            |one: &&Value| condition(one, "Ready").is_some_and(|c| c["reason"] == "NoNodes");
        let count = all.iter().filter(is_served).count();
        ensure!(count == 50, "{count} are");
        Ok(())
    });
    lab.kubectl(&["delete", "shipperpipelines", "--selector=test=many"])?;
    served
}
