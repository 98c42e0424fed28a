//! The Service of the listening inputs, as an object.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::lab::{Lab, OPERATOR_NAMESPACE};
use spoolship_e2e::quickstart;
use spoolship_e2e::wait::wait_for;

use super::pipeline::{IN_NAMESPACE, Pipeline, quiet_inputs};

/// As long as a pipeline's name can be, and with a start that a Service's name cannot have.
const LONGEST: &str = "0-the-longest-name-that-a-pipeline-can-have-123456789";

pub fn listening_inputs() -> Value {
    json!([{"name": "metrics", "http": {"port": 8080}}, {"name": "1", "beats": {"port": 5044}}])
}

pub fn the_service_is_restored_and_follows_the_spec(lab: &Lab) -> Result<()> {
    let service = json!({"annotations": {"example.com/a": "b"}});
    let spec = json!({"inputs": listening_inputs(), "service": service});
    let pipeline = Pipeline::create(lab, LONGEST, spec)?;
    let agents = pipeline.agents()?;
    let name = format!("service/spoolship-{LONGEST}");
    let original = shape(lab, &name)?;
    let ports = original["spec"]["ports"].as_array().context("no ports")?;
    let ports = Value::from_iter(ports.iter().map(|port| json!([port["name"], port["port"]])));
    ensure!(
        ports == json!([["http-8080", 8080], ["beats-5044", 5044]])
            && original["owners"][0]["name"] == LONGEST
            && original["annotation"] == "b",
        "{original}"
    );

    for (op, path, value) in [
        ("add", "/spec/ports/-", json!({"name": "m", "port": 9598})),
        ("replace", "/spec/ports/0/port", json!(80)),
        ("replace", "/spec/type", json!("NodePort")),
        ("replace", "/spec/selector", json!({"app": "other"})),
        ("replace", "/spec/internalTrafficPolicy", json!("Cluster")),
        ("replace", "/spec/sessionAffinity", json!("ClientIP")),
        (
            "remove",
            "/metadata/annotations/example.com~1a",
            Value::Null,
        ),
        ("remove", "/metadata/labels", Value::Null),
        ("remove", "/metadata/ownerReferences", Value::Null),
    ] {
        let patch = json!([{"op": op, "path": path, "value": value}]).to_string();
        lab.kubectl(&[
            "patch",
            &name,
            IN_NAMESPACE,
            "--type=json",
            "--patch",
            &patch,
        ])?;
        wait_for(&format!("{patch} to be undone"), || {
            let now = shape(lab, &name)?;
            ensure!(now == original, "the Service is {now}");
            Ok(())
        })?;
    }
    pipeline.wait_for_event("Warning", "DriftCorrected", "Service")?;
    lab.kubectl(&["delete", &name, IN_NAMESPACE, "--wait=false"])?;
    wait_for("the Service to be made again", || shape(lab, &name))?;

    pipeline.edit(json!({"service": {"annotations": null, "internalTrafficPolicy": "Cluster"}}))?;
    ensure!(pipeline.agents()? == agents, "the agents were replaced");
    let now = shape(lab, &name)?;
    ensure!(
        now["annotation"].is_null() && now["spec"]["internalTrafficPolicy"] == "Cluster",
        "{now}"
    );
    Ok(())
}

fn shape(lab: &Lab, name: &str) -> Result<Value> {
    let service = lab.get(&[name, IN_NAMESPACE])?;
    let metadata = &service["metadata"];
    Ok(json!({
        "spec": service["spec"], "labels": metadata["labels"], "owners": metadata["ownerReferences"],
        "annotation": metadata["annotations"]["example.com/a"],
    }))
}

pub fn a_foreign_service_is_left_alone(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    // What someone would write to scrape these very agents.
    let labels = json!({"spoolship.dev/pipeline": "foreign"});
    let metadata =
        json!({"name": "spoolship-foreign", "namespace": OPERATOR_NAMESPACE, "labels": labels});
    let spec = json!({"selector": labels, "ports": [{"port": 9598}]});
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
    lab.apply(&service.to_string())?;
    let name = ["service/spoolship-foreign", IN_NAMESPACE];
    let original = lab.get(&name)?;

    let pipeline = Pipeline::create(lab, "foreign", json!({}))?;
    pipeline.agents()?;
    ensure!(lab.get(&name)? == original, "it was changed");
    pipeline.edit(json!({"inputs": listening_inputs()}))?;
    pipeline.wait_for_reason("ApplyFailed", "Service spoolship-foreign exists")?;
    ensure!(lab.get(&name)? == original, "it was taken over");
    let template = pipeline.daemon_set()?["spec"]["template"].to_string();
    ensure!(template.contains("http-8080"), "the agents were held back");

    lab.kubectl(&["delete", name[0], name[1], "--wait=false"])?;
    pipeline.agents()?;
    ensure!(pipeline.owned("services")?.len() == 1, "it has no Service");
    pipeline.edit(json!({"inputs": quiet_inputs()}))?;
    wait_for("the Service to go with the last listener", || {
        ensure!(pipeline.owned("services")?.is_empty(), "it is still there");
        Ok(())
    })
}
