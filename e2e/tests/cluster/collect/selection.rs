//! Which containers are read, by which input, and from when.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use spoolship_e2e::lab::Lab;

use super::pods::{self, pod};
use super::shipper::{Expected, Shipper, check_fields};

const TALK: &str = "echo one; echo debug two; echo three";
const TALKED: [&str; 3] = ["one", "debug two", "three"];
const TRACE: [&str; 4] = [
    "java.lang.IllegalStateException: no",
    "\tat shop.Cart.add(Cart.java:7)",
    "Caused by: java.io.IOException",
    "\t... 3 more",
];

pub fn selectors_and_annotations_choose(lab: &Lab) -> Result<()> {
    pods::create_namespace(lab, "prod", json!({"stage": "prod"}))?;
    pods::create_namespace(lab, "trial", json!({"stage": "trial"}))?;
    pods::create_namespace(lab, "dated", json!({}))?;
    pods::start(
        lab,
        &[pod("dated/old", json!({}), &["app"], "echo too old")],
    )?;
    let since = Timestamp::now();
    pods::say(lab, "dated/old", "recent")?;

    let shipper = Shipper::start(lab, "selection", inputs(since))?;
    let mut expected = Expected::default();
    expected.add("dated/old/app", ["recent"]);
    start_labelled_pods(lab, &mut expected)?;
    start_annotated_pods(lab, &mut expected)?;
    shipper.wait_for(&expected)?;
    shipper.settle()?;
    shipper.wait_for(&expected)?;

    // What was passed over is shipped from its start once a label chooses it.
    lab.kubectl(&["label", "pod", "unlabelled", "tier=web", "--namespace=prod"])?;
    expected.add("prod/unlabelled/app", TALKED);
    shipper.wait_for(&expected)?;
    lab.kubectl(&["label", "namespace", "trial", "stage=prod", "--overwrite"])?;
    expected.add("trial/web/app", TALKED);
    shipper.wait_for(&expected)?;

    // New agents make the same choices, and repeat nothing.
    shipper.kill_and_restart()?;
    pods::say(lab, "prod/private", "still private")?;
    pods::say(lab, "prod/web", "four")?;
    expected.add("prod/web/app", ["four"]);
    shipper.wait_for(&expected)?;
    shipper.settle()?;
    let events = shipper.wait_for(&expected)?;

    let chosen = json!({"example_com/team": "cart", "owner": "a \"b\"\nc"});
    for (key, fields) in [
        ("prod/web/app", json!({"/kubernetes/annotations": chosen})),
        ("prod/db/app", json!({"/kubernetes/annotations": null})),
        ("prod/java/app", json!({"/kubernetes/annotations": null})),
        (
            "prod/unlabelled/app",
            json!({"/kubernetes/labels": {"tier": "web"}}),
        ),
    ] {
        check_fields(&events[key], &fields)?;
    }
    check_fields(
        &events["prod/java/app"][..1],
        &json!({"/log/flags": ["multiline"]}),
    )?;
    shipper.finish(&["prod", "trial", "dated"])
}

/// `rest` also matches what `web` does, but its events show by their missing debug lines.
fn inputs(since: Timestamp) -> Value {
    let prod = json!({"selector": {"matchLabels": {"stage": "prod"}}});
    let tiers = json!([{"key": "tier", "operator": "In", "values": ["web", "db"]}]);
    json!([
        {"name": "web", "containers": {
            "namespaces": prod,
            "podSelector": {"matchLabels": {"tier": "web"}},
            "containerNames": {"exclude": ["side*"]},
            "annotations": ["example.com/*", "owner"],
        }},
        {"name": "rest", "containers": {
            "namespaces": prod,
            "podSelector": {"matchExpressions": tiers},
            "containerNames": {"include": ["app", "sidecar"]},
            "excludeLines": ["^debug"],
        }},
        {"name": "dated", "containers": {
            "namespaces": {"include": ["dated"]},
            "since": since.to_string(),
        }},
    ])
}

fn annotated(mut pod: Value, annotations: Value) -> Value {
    pod["metadata"]["annotations"] = annotations;
    pod
}

fn start_labelled_pods(lab: &Lab, expected: &mut Expected) -> Result<()> {
    let notes = json!({"example.com/team": "cart", "owner": "a \"b\"\nc", "other": "unwanted"});
    let web = pod(
        "prod/web",
        json!({"tier": "web"}),
        &["app", "sidecar", "sidekick"],
        TALK,
    );
    let db = pod("prod/db", json!({"tier": "db"}), &["app"], TALK);
    expected.add("prod/web/app", TALKED);
    expected.add("prod/web/sidecar", ["one", "three"]);
    expected.add("prod/db/app", ["one", "three"]);
    let all = [
        annotated(web, notes.clone()),
        annotated(db, notes),
        pod("prod/cache", json!({"tier": "cache"}), &["app"], TALK),
        pod("prod/unlabelled", json!({}), &["app"], TALK),
        pod("trial/web", json!({"tier": "web"}), &["app"], TALK),
    ];
    pods::start(lab, &all)
}

fn start_annotated_pods(lab: &Lab, expected: &mut Expected) -> Result<()> {
    let trace = TRACE.join("\n");
    let script = format!("echo '{trace}\nnext'");
    let web = |key, containers: &[&str], annotations| {
        annotated(
            pod(key, json!({"tier": "web"}), containers, &script),
            annotations,
        )
    };
    for key in ["prod/java/app", "prod/mixed/java"] {
        expected.add(key, [&trace, "next"]);
    }
    expected.add("prod/mixed/app", TRACE.into_iter().chain(["next"]));
    let by_container =
        json!({"spoolship.dev/exclude.private": "true", "spoolship.dev/multiline.java": "Java"});
    let all = [
        web(
            "prod/private",
            &["app"],
            json!({"spoolship.dev/exclude": "true"}),
        ),
        web(
            "prod/java",
            &["app"],
            json!({"spoolship.dev/multiline": "Java"}),
        ),
        web("prod/mixed", &["app", "private", "java"], by_container),
    ];
    pods::start(lab, &all)
}
