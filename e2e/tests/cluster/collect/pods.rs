//! Pods that run a shell script.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kubectl::{container_id, is_ready, text};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::workload::IMAGE;

/// Creates a namespace, and waits until it takes pods.
pub fn create_namespace(lab: &Lab, name: &str, labels: Value) -> Result<()> {
    let metadata = json!({"name": name, "labels": labels});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).to_string())?;
    let account = ["serviceaccount", "default", "--namespace", name];
    wait_for("the namespace's service account", || lab.get(&account)).map(drop)
}

/// A container that runs the script and then idles.
pub fn container(name: &str, script: &str) -> Value {
    let script = format!("trap exit TERM; {script}; while :; do sleep inf & wait; done");
    json!({"name": name, "image": IMAGE, "command": ["sh", "-c", script]})
}

/// It needs no network and no token, and starts faster without them.
pub fn spec(containers: Vec<Value>) -> Value {
    json!({"containers": containers, "hostNetwork": true, "automountServiceAccountToken": false})
}

/// A pod for `namespace/name`, whose containers all run the script.
pub fn pod(key: &str, labels: Value, containers: &[&str], script: &str) -> Value {
    let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": spec(containers.iter().map(|name| container(name, script)).collect()),
    })
}

pub fn create(lab: &Lab, objects: &[Value]) -> Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    lab.kubectl_with_input(&["create", "--filename=-"], &list.to_string())
        .map(drop)
}

/// Creates the pods, and waits until each of their containers has logged.
pub fn start(lab: &Lab, pods: &[Value]) -> Result<()> {
    create(lab, pods)?;
    for pod in pods {
        let (namespace, name) = (
            text(pod, "/metadata/namespace")?,
            text(pod, "/metadata/name")?,
        );
        for container in pod["spec"]["containers"]
            .as_array()
            .context("no containers")?
        {
            let container = text(container, "/name")?;
            wait_for(&format!("{name}/{container} to log"), || {
                let log = lab.kubectl(&["logs", name, container, "--namespace", namespace])?;
                ensure!(!log.is_empty(), "its log is empty");
                Ok(())
            })?;
        }
    }
    Ok(())
}

/// The pod `namespace/name`, once it is ready.
pub fn ready(lab: &Lab, key: &str) -> Result<Value> {
    let (namespace, name) = key.split_once('/').context("no namespace")?;
    wait_for(&format!("{key} to be ready"), || {
        let pod = lab.get(&["pod", name, "--namespace", namespace])?;
        ensure!(is_ready(&pod), "its status is {}", pod["status"]);
        Ok(pod)
    })
}

/// Logs a line in the first container of the pod `namespace/name`.
pub fn say(lab: &Lab, key: &str, line: &str) -> Result<()> {
    let (namespace, name) = key.split_once('/').context("no namespace")?;
    let script = r#"echo "$0" 3>&1 >/proc/1/fd/1"#;
    let exec = [
        "exec",
        name,
        "--namespace",
        namespace,
        "--",
        "sh",
        "-c",
        script,
        line,
    ];
    lab.kubectl(&exec).map(drop)
}

/// What events must say of the pod's first container, for `check_fields`.
pub fn fields(pod: &Value) -> Result<Value> {
    let labels = pod["metadata"]["labels"].as_object().context("no labels")?;
    let labels = labels
        .iter()
        .map(|(key, value)| (key.replace('.', "_"), value.clone()));
    Ok(json!({
        "/kubernetes/pod": {"name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]},
        "/kubernetes/node/name": pod["spec"]["nodeName"],
        "/kubernetes/labels": labels.collect::<Value>(),
        "/container/image/name": IMAGE,
        "/container/id": container_id(&pod["status"]["containerStatuses"][0])?,
    }))
}
