//! The operator and the chart: conditions, drift, the agents' pods, permissions and upgrades.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kubectl::{is_ready, text};
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::operator::{self, metric};
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::{audit, quickstart};

use crate::Test;
use pipeline::{IN_NAMESPACE, Pipeline, quiet_inputs};

mod chart;
pub mod pipeline;
mod secrets;
mod senders;
mod service;

pub const TESTS: &[Test] = &[
    (
        "a_bad_spec_leaves_agents_alone",
        a_bad_spec_leaves_agents_alone,
    ),
    ("a_namesake_is_left_alone", a_namesake_is_left_alone),
    ("drift_is_corrected", drift_is_corrected),
    (
        "a_missing_or_wrong_secret_delays_only_its_output",
        secrets::a_missing_or_wrong_secret_delays_only_its_output,
    ),
    (
        "the_service_is_restored_and_follows_the_spec",
        service::the_service_is_restored_and_follows_the_spec,
    ),
    (
        "a_foreign_service_is_left_alone",
        service::a_foreign_service_is_left_alone,
    ),
    (
        "curl_reaches_the_agent_of_its_own_node",
        senders::curl_reaches_the_agent_of_its_own_node,
    ),
    ("a_restart_writes_nothing", a_restart_writes_nothing),
    ("agent_fields_reach_the_pods", agent_fields_reach_the_pods),
    (
        "old_configuration_outlives_its_pods",
        old_configuration_outlives_its_pods,
    ),
    (
        "files_are_read_on_a_tainted_node",
        files_are_read_on_a_tainted_node,
    ),
    ("permissions_are_narrow", chart::permissions_are_narrow),
    (
        "the_crd_is_upgraded_and_kept",
        chart::the_crd_is_upgraded_and_kept,
    ),
];

fn a_bad_spec_leaves_agents_alone(lab: &Lab) -> Result<()> {
    let pipeline = Pipeline::create(lab, "bad", json!({}))?;
    let agents = pipeline.agents()?;
    let daemon_set = pipeline.daemon_set()?;

    pipeline.edit(json!({"inputs": [{"name": "etc", "files": {"paths": ["/etc/*.log"]}}]}))?;
    pipeline.wait_for_reason("InvalidSpec", "spec.inputs[0].files.paths[0]")?;
    pipeline.wait_for_event("Warning", "InvalidSpec", "/etc")?;
    let table = lab.kubectl(&["get", "shipperpipeline", "bad", "--no-headers", "-owide"])?;
    let cells: Vec<_> = table.split_whitespace().collect();
    let columns = [0, 1, 2, 3, 4, 11]
        .into_iter()
        .filter_map(|n| cells.get(n).copied());
    ensure!(
        columns.eq(["bad", "False", "InvalidSpec", "2", "2", "2"]),
        "{table}"
    );
    wait_for("the metric to follow", || {
        ensure!(
            metric(lab, "pipeline_ready{pipeline=\"bad\"}")? == 0.0,
            "it says ready"
        );
        Ok(())
    })?;

    // Only the API server knows that a DaemonSet cannot have this.
    let env = json!([{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "spec.nothing"}}}]);
    pipeline.edit(json!({"inputs": quiet_inputs(), "agent": {"env": env}}))?;
    pipeline.wait_for_reason("ApplyFailed", "spec.nothing")?;
    ensure!(
        metric(lab, "reconcile_errors_total")? > 0.0,
        "no error was counted"
    );

    pipeline.edit(json!({"agent": {"env": null}}))?;
    ensure!(pipeline.agents()? == agents, "the agents were replaced");
    ensure!(
        pipeline.daemon_set()?["metadata"] == daemon_set["metadata"],
        "the DaemonSet was touched"
    );
    Ok(())
}

fn a_namesake_is_left_alone(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    lab.apply(
        "
        apiVersion: apps/v1
        kind: DaemonSet
        metadata: {name: spoolship-taken, namespace: spoolship}
        spec:
          selector: {matchLabels: {app: other}}
          template:
            metadata: {labels: {app: other}}
            spec: {nodeSelector: {absent: label}, containers: [{name: other, image: other}]}",
    )?;
    let pipeline = Pipeline::create(lab, "taken", json!({}))?;
    pipeline.wait_for_reason("ApplyFailed", "selects other pods")?;
    let metadata = pipeline.daemon_set()?["metadata"].take();
    ensure!(
        metadata["generation"] == 1 && metadata["ownerReferences"].is_null(),
        "{metadata}"
    );
    // No watch sees this go, so only a retry can make the pipeline Ready.
    lab.kubectl(&["delete", "daemonset/spoolship-taken", IN_NAMESPACE])?;
    pipeline.agents().map(drop)
}

fn drift_is_corrected(lab: &Lab) -> Result<()> {
    let pipeline = Pipeline::create(lab, "drift", json!({}))?;
    pipeline.agents()?;
    let shape = |object: Value| {
        json!([
            object["spec"],
            object["metadata"]["labels"],
            object["metadata"]["ownerReferences"]
        ])
    };
    let original = shape(pipeline.daemon_set()?);
    let container = "/spec/template/spec/containers/0";
    for (op, path, value) in [
        (
            "add",
            "/spec/template/spec/nodeSelector/absent".into(),
            json!("label"),
        ),
        (
            "add",
            format!("{container}/env/-"),
            json!({"name": "A", "value": "b"}),
        ),
        ("add", format!("{container}/args/-"), json!("--once")),
        (
            "add",
            "/spec/template/spec/containers/-".into(),
            json!({"name": "more", "image": "localhost/none"}),
        ),
        ("add", "/spec/minReadySeconds".into(), json!(600)),
        (
            "replace",
            "/spec/template/spec/dnsPolicy".into(),
            json!("Default"),
        ),
        (
            "replace",
            format!("{container}/image"),
            json!("localhost/none"),
        ),
        ("remove", format!("{container}/livenessProbe"), Value::Null),
        ("remove", "/metadata/labels".into(), Value::Null),
        ("remove", "/metadata/ownerReferences".into(), Value::Null),
    ] {
        let patch = json!([{"op": op, "path": path, "value": value}]).to_string();
        lab.kubectl(&[
            "patch",
            "daemonset/spoolship-drift",
            IN_NAMESPACE,
            "--type=json",
            "--patch",
            &patch,
        ])?;
        wait_for(&format!("{patch} to be undone"), || {
            let now = shape(pipeline.daemon_set()?);
            ensure!(now == original, "the DaemonSet is {now}");
            Ok(())
        })?;
    }
    pipeline.wait_for_event("Warning", "DriftCorrected", "DaemonSet")?;

    let config = pipeline
        .owned("configmaps")?
        .pop()
        .context("no ConfigMap")?;
    lab.kubectl(&[
        "delete",
        "configmap",
        text(&config, "/metadata/name")?,
        IN_NAMESPACE,
        "--wait=false",
    ])?;
    pipeline.wait_for_event("Warning", "DriftCorrected", "ConfigMap")?;
    let restored = pipeline
        .owned("configmaps")?
        .pop()
        .context("no ConfigMap")?;
    ensure!(
        restored["data"] == config["data"] && restored["immutable"] == true,
        "{restored}"
    );

    let before = pipeline.agents()?;
    lab.kubectl(&[
        "rollout",
        "restart",
        "daemonset/spoolship-drift",
        IN_NAMESPACE,
    ])?;
    wait_for("the restart to reach every node", || {
        ensure!(
            pipeline
                .agents()?
                .iter()
                .all(|agent| !before.contains(agent)),
            "it has not"
        );
        Ok(())
    })
}

fn a_restart_writes_nothing(lab: &Lab) -> Result<()> {
    // The server rewrites these quantities, which a naive comparison would take for drift.
    let requests = json!({"cpu": "0.01", "memory": "0.0625Gi"});
    let pipeline = Pipeline::create(
        lab,
        "steady",
        json!({"inputs": service::listening_inputs(), "agent": {"resources": {"requests": requests}}}),
    )?;
    let invalid = Pipeline::create(
        lab,
        "invalid",
        json!({"inputs": [{"name": "a", "files": {"paths": ["a"]}}]}),
    )?;
    pipeline.agents()?;
    pipeline.wait_for_event("Normal", "RolledOut", "2 of 2")?;
    invalid.wait_for_event("Warning", "InvalidSpec", "absolute")?;
    // The agents' first answers are the last news.
    let answered = "--for=condition=AgentsUnreachable=false";
    lab.kubectl(&["wait", answered, "shipperpipeline/steady", "--timeout=2m"])?;
    wait_for("the ledger to have the first counts", || {
        let ledger = "--selector=spoolship.dev/role=ledger,spoolship.dev/pipeline=steady";
        let ledger = lab.get(&["configmaps", ledger, IN_NAMESPACE])?;
        let nodes = text(&ledger, "/items/0/data/nodes")?;
        ensure!(nodes.matches("collecting 0 0").count() == 2, "{nodes}");
        Ok(())
    })?;
    for resource in ["daemonsets", "services"] {
        let writes = metric(lab, &format!("writes_total{{resource=\"{resource}\"}}"))?;
        ensure!(writes > 0.0, "writes to {resource} are not counted");
    }

    let earlier = audit::writes(lab)?.len();
    // The grace period is 30 seconds, so this times out if SIGTERM is ignored.
    lab.kubectl(&[
        "delete",
        "pods",
        operator::PODS,
        IN_NAMESPACE,
        "--timeout=20s",
    ])?;
    wait_for("the new operator to go over both pipelines", || {
        metric(lab, "spools_draining{pipeline=\"steady\"}")?;
        metric(lab, "spools_draining{pipeline=\"invalid\"}")
    })?;
    // The series above appear in the middle of a reconcile.
    let finished = || metric(lab, "reconcile_duration_seconds_count");
    let before = finished()?;
    wait_for("a further reconcile", || {
        ensure!(finished()? > before, "there has been none");
        Ok(())
    })?;
    ensure!(
        metric(lab, "pipeline_ready{pipeline=\"steady\"}")? == 1.0,
        "not shown as ready"
    );
    let writes = audit::writes(lab)?.split_off(earlier);
    ensure!(writes.is_empty(), "there were writes: {writes:#?}");
    Ok(())
}

fn agent_fields_reach_the_pods(lab: &Lab) -> Result<()> {
    let linux = json!({"key": "kubernetes.io/os", "operator": "Exists"});
    let agent = json!({
        "nodeSelector": {"kubernetes.io/hostname": "nowhere"},
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 7, "preference": {"matchExpressions": [linux]}},
        ]}},
        "tolerations": [{"key": "special", "operator": "Exists"}],
        "resources": {"requests": {"cpu": "20m"}, "limits": {"memory": "200Mi"}},
        "priorityClassName": "system-cluster-critical",
        "podLabels": {"team": "no"},
        "podAnnotations": {"example.com/note": "a: b"},
        "env": [{"name": "RUST_LOG", "value": "debug"}],
        "image": "localhost/spoolship:dev",
        "imagePullPolicy": "Never",
        "imagePullSecrets": [{"name": "registry"}],
        "seLinuxOptions": {"type": "spc_t"},
        "supplementalGroups": [4],
        "terminationGracePeriodSeconds": 9,
        "maxUnavailable": 2,
    });
    let pipeline = Pipeline::create(lab, "fields", json!({"agent": agent}))?;
    pipeline.wait_for_reason("NoNodes", "nodeSelector")?;
    pipeline.edit(json!({"agent": {"nodeSelector": {"kubernetes.io/hostname": NODES[1]}}}))?;
    pipeline.wait_for_reason("RolledOut", "1 of 1")?;

    let pods = pipeline.owned("pods")?;
    ensure!(pods.len() == 1 && is_ready(&pods[0]), "Ready with {pods:?}");
    for (pointer, expected) in [
        ("/spec/nodeName", json!(NODES[1])),
        (
            "/spec/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution/0/weight",
            json!(7),
        ),
        ("/spec/tolerations/0", agent["tolerations"][0].clone()),
        (
            "/spec/containers/0/resources/requests",
            json!({"cpu": "20m", "memory": "64Mi"}),
        ),
        (
            "/spec/containers/0/resources/limits",
            json!({"memory": "200Mi"}),
        ),
        ("/spec/priorityClassName", json!("system-cluster-critical")),
        ("/metadata/labels/team", json!("no")),
        ("/metadata/annotations/example.com~1note", json!("a: b")),
        ("/spec/containers/0/env/2", agent["env"][0].clone()),
        ("/spec/containers/0/imagePullPolicy", json!("Never")),
        ("/spec/imagePullSecrets", agent["imagePullSecrets"].clone()),
        ("/spec/securityContext/seLinuxOptions/type", json!("spc_t")),
        ("/spec/securityContext/supplementalGroups", json!([4])),
        ("/spec/terminationGracePeriodSeconds", json!(9)),
    ] {
        let found = pods[0].pointer(pointer);
        ensure!(found == Some(&expected), "{pointer} is {found:?}");
    }
    Ok(())
}

fn old_configuration_outlives_its_pods(lab: &Lab) -> Result<()> {
    let pipeline = Pipeline::create(lab, "rollout", json!({"agent": {"maxUnavailable": 1}}))?;
    let before = pipeline.agents()?;
    // An image that cannot start holds the rollout at its first bridge.
    let broken = json!({"image": "localhost/none", "imagePullPolicy": "Never"});
    pipeline.edit(json!({"spool": {"maxSize": "16Mi"}, "agent": broken}))?;
    pipeline.wait_for_reason("RolloutStuck", "0 of 2 nodes")?;
    pipeline.wait_for_event("Warning", "RolloutStuck", "ErrImageNeverPull")?;
    let pods = pipeline.owned("pods")?;
    let survivors = before.iter().filter(|agent| {
        pods.iter()
            .any(|pod| is_ready(pod) && pod["metadata"]["name"] == agent.name)
    });
    ensure!(survivors.count() == 2, "not both old agents among {pods:?}");
    ensure!(
        pipeline.owned("configmaps")?.len() == 2,
        "a configuration in use is gone"
    );

    pipeline.edit(json!({"agent": {"image": null}}))?;
    pipeline.agents()?;
    wait_for("the old configuration to be pruned", || {
        let left = pipeline.owned("configmaps")?;
        ensure!(
            left.len() == 1 && left[0]["data"].to_string().contains("16Mi"),
            "{left:?}"
        );
        Ok(())
    })
}

fn files_are_read_on_a_tainted_node(lab: &Lab) -> Result<()> {
    lab.kubectl(&["taint", "node", NODES[1], "dedicated=other:NoSchedule"])?;
    let paths = ["/var/log/later/*.log", "/var/log/later/deep/er/*.log"];
    let pipeline = Pipeline::create(
        lab,
        "files",
        json!({"inputs": [{"name": "app", "files": {"paths": paths}}]}),
    )?;
    let agents = pipeline.agents();
    lab.kubectl(&["taint", "node", NODES[1], "dedicated-"])?;
    let agent = agents?.remove(1);
    let priority = lab.get(&["pod", &agent.name, IN_NAMESPACE])?["spec"]["priority"].take();
    ensure!(priority == 2_000_001_000, "its priority is {priority}");

    // The folder appears after the pod, and the file is private to another user.
    let node = lab.folder().join(NODES[1]);
    let staged = node.join("log/staged");
    fs::write(&staged, "a private line\n")?;
    fs::set_permissions(&staged, Permissions::from_mode(0o600))?;
    chown(&staged, Some(1234), Some(1234))?;
    fs::create_dir_all(node.join("log/later/deep/er"))?;
    fs::rename(staged, node.join("log/later/deep/er/app.log"))?;
    let event = wait_for("the line to be printed", || {
        let log = lab.kubectl(&["logs", &agent.name, IN_NAMESPACE])?;
        let mut events = log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events
            .find(|event| event["message"] == "a private line")
            .context(log.clone())
    })?;
    ensure!(
        event["log"]["file"]["path"] == "/var/log/later/deep/er/app.log",
        "{event}"
    );
    ensure!(event["host"]["name"] == NODES[1], "{event}");
    ensure!(
        fs::read_dir(node.join("lib/spoolship/files"))?.count() > 0,
        "no spool on the node"
    );
    Ok(())
}
