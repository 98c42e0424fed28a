//! Agents that cannot reach the API server, while kubelets can and go on starting pods.

use anyhow::Result;
use serde_json::{Value, json};
use spoolship_e2e::lab::{Lab, NODES};

use super::pods::{self, pod};
use super::shipper::{Expected, Shipper, check_fields};

const LINES: u32 = 1000;
/// The first outage breaks a watch without a word; in the second, new agents never get one.
const PHASES: [&str; 2] = ["cut", "restarted"];

pub fn selectors_outlast_an_api_outage(lab: &Lab) -> Result<()> {
    pods::create_namespace(lab, "open", json!({}))?;
    pods::create_namespace(lab, "picky", json!({}))?;
    let inputs = json!([
        {"name": "open", "containers": {"namespaces": {"include": ["open"]}}},
        {"name": "by-pod", "containers": {
            "namespaces": {"include": ["picky"]},
            // Taking unknown labels for no labels would match this.
            "podSelector": {"matchExpressions": [{"key": "private", "operator": "DoesNotExist"}]},
        }},
        {"name": "by-namespace", "containers": {
            "namespaces": {"include": ["late-*"], "selector": {"matchLabels": {"logs": "on"}}},
        }},
    ]);
    let shipper = Shipper::start(lab, "outage", inputs)?;
    let mut expected = Expected::default();
    pods::start(lab, &[counter("picky/known", json!({"app": "known"}))])?;
    expected.add("picky/known/app", 1..=LINES);
    shipper.wait_for(&expected)?;

    lab.while_dropping(&api_traffic(&shipper)?, || {
        pods::create_namespace(lab, "late-on", json!({"logs": "on"}))?;
        pods::create_namespace(lab, "late-off", json!({"logs": "off"}))?;
        let labels = json!({"app": "late"});
        let late = ["late-on/pod", "late-off/pod"].map(|key| counter(key, labels.clone()));
        pods::start(lab, &late)?;
        only_what_is_sure_flows(&shipper, PHASES[0], &mut expected)?;
        shipper.kill_and_restart()?;
        only_what_is_sure_flows(&shipper, PHASES[1], &mut expected)
    })?;

    for key in ["picky/chosen-cut", "picky/chosen-restarted", "late-on/pod"] {
        expected.add(&format!("{key}/app"), 1..=LINES);
    }
    shipper.wait_for(&expected)?;
    pods::say(lab, "open/cut", "back")?;
    expected.add("open/cut/app", ["back"]);
    shipper.wait_for(&expected)?;
    shipper.settle()?;
    let events = shipper.wait_for(&expected)?;
    // Not `late-on/pod`: once its namespace is known, its lines wait only so long for the pod.
    for key in ["picky/chosen-cut", "picky/chosen-restarted", "picky/known"] {
        check_fields(
            &events[&format!("{key}/app")],
            &pods::fields(&pods::ready(lab, key)?)?,
        )?;
    }
    let since_outage = &events["open/cut/app"][LINES as usize..];
    check_fields(since_outage, &pods::fields(&pods::ready(lab, "open/cut")?)?)?;
    shipper.finish(&["open", "picky", "late-on", "late-off"])
}

/// All on one node, so that the arrival of one pod's lines shows that its agent has seen the others.
fn counter(key: &str, labels: Value) -> Value {
    let mut pod = pod(key, labels, &["app"], &format!("seq {LINES}"));
    pod["spec"]["nodeName"] = NODES[0].into();
    pod
}

fn api_traffic(shipper: &Shipper<'_>) -> Result<Vec<String>> {
    let rules = shipper.agents()?.into_iter().flat_map(|agent| {
        let agent = agent.address;
        [
            format!("INPUT --protocol tcp --source {agent} --destination-port 443"),
            format!("OUTPUT --protocol tcp --destination {agent} --source-port 443"),
        ]
    });
    Ok(rules.collect())
}

fn only_what_is_sure_flows(
    shipper: &Shipper<'_>,
    phase: &str,
    expected: &mut Expected,
) -> Result<()> {
    let lab = shipper.lab;
    let undecidable = [
        counter(&format!("picky/chosen-{phase}"), json!({"app": "chosen"})),
        counter(&format!("picky/private-{phase}"), json!({"private": "yes"})),
    ];
    pods::start(lab, &undecidable)?;
    let open = format!("open/{phase}");
    pods::start(lab, &[counter(&open, json!({"app": "open"}))])?;
    pods::say(lab, "picky/known", phase)?;
    expected.add("picky/known/app", [phase]);
    expected.add(&format!("{open}/app"), 1..=LINES);
    let events = shipper.wait_for(expected)?;

    let from_the_path = json!({
        "/kubernetes": {
            "namespace": "open",
            "pod": {"name": phase, "uid": pods::ready(lab, &open)?["metadata"]["uid"]},
            "container": {"name": "app"},
            "node": {"name": NODES[0]},
        },
        "/container": null,
    });
    check_fields(&events[&format!("{open}/app")], &from_the_path)
}
