//! What events say of the pod that they came from.

use std::fs;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use spoolship_e2e::kubectl::{container_id, is_ready, text};
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::wait::wait_for;

use super::pods::{self, container, pod};
use super::shipper::{Expected, Shipper, check_fields};

const NAMESPACE: &str = "owned";
const IN_NAMESPACE: &str = "--namespace=owned";
const OWNER_FIELDS: [&str; 7] = [
    "cronjob",
    "daemonset",
    "deployment",
    "job",
    "owner",
    "replicaset",
    "statefulset",
];

pub fn events_name_their_workload_and_run(lab: &Lab) -> Result<()> {
    pods::create_namespace(lab, NAMESPACE, json!({}))?;
    let inputs = json!([{"name": "pods", "containers": {"namespaces": {"include": [NAMESPACE]}}}]);
    let shipper = Shipper::start(lab, "metadata", inputs)?;
    let mut expected = Expected::default();
    owners_are_named(&shipper, &mut expected).context("owners")?;
    each_run_has_its_id(&shipper, &mut expected).context("a restart")?;
    metadata_outlives_pod_and_agent(&shipper, &mut expected).context("a deleted pod")?;
    // After the kill, since a log that is deleted while the agent is down counts as a gap.
    a_static_pod_has_its_mirrors_labels(&shipper, &mut expected).context("a static pod")?;
    shipper.settle()?;
    shipper.finish(&[NAMESPACE])
}

/// One of each kind, called `my-KIND`. Together they make six pods.
fn workloads() -> Vec<Value> {
    let workload = |version: &str, kind: &str| {
        let labels = json!({"app.kubernetes.io/name": kind});
        let mut spec = pods::spec(vec![container("app", "echo hello")]);
        spec["nodeSelector"] = json!({"kubernetes.io/hostname": NODES[1]});
        let mut template = json!({"metadata": {"labels": labels}, "spec": spec});
        let spec = match kind {
            "CronJob" => {
                template["spec"]["restartPolicy"] = "Never".into();
                json!({"schedule": "@daily", "concurrencyPolicy": "Forbid",
                       "jobTemplate": {"spec": {"template": template}}})
            }
            "ReplicationController" => json!({"template": template}),
            _ => json!({"selector": {"matchLabels": labels}, "template": template}),
        };
        let name = format!("my-{}", kind.to_lowercase());
        json!({"apiVersion": version, "kind": kind, "spec": spec,
               "metadata": {"name": name, "namespace": NAMESPACE}})
    };
    vec![
        workload("apps/v1", "Deployment"),
        workload("apps/v1", "ReplicaSet"),
        workload("apps/v1", "StatefulSet"),
        workload("apps/v1", "DaemonSet"),
        workload("batch/v1", "CronJob"),
        workload("v1", "ReplicationController"),
    ]
}

fn owners_are_named(shipper: &Shipper<'_>, expected: &mut Expected) -> Result<()> {
    let (lab, workloads) = (shipper.lab, workloads());
    pods::create(lab, &workloads)?;
    // A CronJob that has missed a run makes up for it at once.
    let long_ago = Timestamp::now() - SignedDuration::from_hours(26);
    let patch = json!({"status": {"lastScheduleTime": format!("{long_ago:.0}")}});
    let patch = format!("--patch={patch}");
    lab.kubectl(&[
        "patch",
        "cronjob/my-cronjob",
        IN_NAMESPACE,
        "--subresource=status",
        &patch,
    ])?;
    let pods = wait_for("the workloads' pods", || {
        let pods = lab.list(&["pods", IN_NAMESPACE])?;
        let ready = pods.iter().filter(|pod| is_ready(pod)).count();
        ensure!(ready == workloads.len(), "{ready} are ready");
        Ok(pods)
    })?;
    for pod in &pods {
        expected.add(&key(pod)?, ["hello"]);
    }
    let events = shipper.wait_for(expected)?;
    for pod in &pods {
        let parent = text(pod, "/metadata/ownerReferences/0/name")?;
        let owners = match text(pod, "/metadata/labels/app.kubernetes.io~1name")? {
            "Deployment" => {
                json!({"deployment": {"name": "my-deployment"}, "replicaset": {"name": parent}})
            }
            "CronJob" => json!({"cronjob": {"name": "my-cronjob"}, "job": {"name": parent}}),
            kind @ "ReplicationController" => json!({"owner": {"kind": kind, "name": parent}}),
            kind => json!({kind.to_lowercase(): {"name": parent}}),
        };
        check_fields(&events[&key(pod)?], &fields_with_owners(pod, &owners)?)?;
    }
    Ok(())
}

fn key(pod: &Value) -> Result<String> {
    Ok(format!("{NAMESPACE}/{}/app", text(pod, "/metadata/name")?))
}

fn fields_with_owners(pod: &Value, owners: &Value) -> Result<Value> {
    let mut fields = pods::fields(pod)?;
    for field in OWNER_FIELDS {
        fields[format!("/kubernetes/{field}")] = owners[field].clone();
    }
    Ok(fields)
}

/// The first run ends at once and in the middle of a line, which the second must not continue.
fn each_run_has_its_id(shipper: &Shipper<'_>, expected: &mut Expected) -> Result<()> {
    let script = "if mkdir /state/ran 2>&-; then seq 500; printf dying; exit 1; fi; seq 501 1000";
    let mut crasher = pod("owned/crasher", json!({"app": "crasher"}), &["app"], script);
    crasher["spec"]["volumes"] = json!([{"name": "state", "emptyDir": {}}]);
    crasher["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "state", "mountPath": "/state"}]);
    pods::create(shipper.lab, &[crasher])?;
    let key = "owned/crasher/app";
    expected.add(key, 1..=500);
    expected.add(key, ["dying"]);
    expected.add(key, 501..=1000);
    let events = shipper.wait_for(expected)?;
    let pod = wait_for("the second run's status", || {
        let pod = pods::ready(shipper.lab, "owned/crasher")?;
        ensure!(
            pod["status"]["containerStatuses"][0]["restartCount"] == 1,
            "{pod}"
        );
        Ok(pod)
    })?;

    let (first, second) = events[key].split_at(501);
    let mut fields = pods::fields(&pod)?;
    check_fields(second, &fields)?;
    let first_run = &pod["status"]["containerStatuses"][0]["lastState"]["terminated"];
    fields["/container/id"] = container_id(first_run)?.into();
    check_fields(first, &fields)
}

fn a_static_pod_has_its_mirrors_labels(
    shipper: &Shipper<'_>,
    expected: &mut Expected,
) -> Result<()> {
    let manifest = pod(
        "owned/static",
        json!({"app": "static"}),
        &["app"],
        "echo hello",
    );
    let node = shipper.lab.folder().join(NODES[0]);
    let (draft, file) = (node.join("static.json"), node.join("manifests/static.json"));
    fs::write(&draft, manifest.to_string())?;
    fs::rename(draft, &file)?;
    let mirror = pods::ready(shipper.lab, &format!("owned/static-{}", NODES[0]))?;
    expected.add(&key(&mirror)?, ["hello"]);
    let events = shipper.wait_for(expected)?;
    fs::remove_file(file)?;
    check_fields(
        &events[&key(&mirror)?],
        &fields_with_owners(&mirror, &json!({}))?,
    )
}

/// A pod that is deleted by force runs on to the end of a grace period that has begun. Its last
/// line is thus read by an agent that the API server has never told of it.
fn metadata_outlives_pod_and_agent(shipper: &Shipper<'_>, expected: &mut Expected) -> Result<()> {
    let lab = shipper.lab;
    let script = "trap 'echo leaving' TERM; trap 'echo gone' USR1; echo hello";
    let mut manifest = pod("owned/ghost", json!({"app": "ghost"}), &["app"], script);
    manifest["spec"]["terminationGracePeriodSeconds"] = 300.into();
    pods::start(lab, &[manifest])?;
    let ghost = pods::ready(lab, "owned/ghost")?;
    lab.kubectl(&["delete", "pod", "ghost", IN_NAMESPACE, "--wait=false"])?;
    expected.add(&key(&ghost)?, ["hello", "leaving"]);
    shipper.wait_for(expected)?;
    lab.kubectl(&["delete", "pod", "ghost", IN_NAMESPACE, "--force"])?;

    shipper.kill_and_restart()?;
    let node = text(&ghost, "/spec/nodeName")?;
    let id = container_id(&ghost["status"]["containerStatuses"][0])?;
    lab.signal(node, &id, "USR1")?;
    expected.add(&key(&ghost)?, ["gone"]);
    let events = shipper.wait_for(expected)?;
    lab.signal(node, &id, "KILL")?;
    check_fields(&events[&key(&ghost)?], &pods::fields(&ghost)?)
}
