//! Pods that live for a moment, and whose logs kubelet deletes as soon as they finish.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kubectl::text;
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::pod_logs;
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::workload::IMAGE;

use super::pods;
use super::shipper::{Expected, Shipper, check_fields};

const NAMESPACE: &str = "batch";
const JOBS: usize = 100;
const AT_ONCE: usize = 24;
const LINES: u32 = 200;
const PATIENCE: Duration = Duration::from_secs(120);

pub fn short_jobs_arrive_whole(lab: &Lab) -> Result<()> {
    pods::create_namespace(lab, NAMESPACE, json!({}))?;
    let inputs = json!([{"name": "pods", "containers": {"namespaces": {"include": [NAMESPACE]}}}]);
    let shipper = Shipper::start(lab, "jobs", inputs)?;
    let deleted = run_jobs(lab)?;

    let mut expected = Expected::default();
    for (name, pod) in &deleted {
        let key = format!("{NAMESPACE}/{name}/app");
        expected.add(&key, 1..=LINES);
        expected.add(&key, [format!("end of {}", job_of(pod)?)]);
    }
    let events = shipper.wait_for(&expected)?;
    for (name, pod) in &deleted {
        let mut fields = pods::fields(pod)?;
        fields["/kubernetes/job"] = json!({"name": job_of(pod)?});
        fields["/kubernetes/cronjob"] = Value::Null;
        check_fields(&events[&format!("{NAMESPACE}/{name}/app")], &fields)?;
    }
    wait_for("kubelet to delete the logs", || check_logs_are_gone(lab))?;
    shipper.settle()?;
    let count: usize = events.values().map(Vec::len).sum();
    println!("\n  {count} lines from {} deleted pods", deleted.len());
    shipper.finish(&[NAMESPACE])
}

fn job_of(pod: &Value) -> Result<&str> {
    text(pod, "/metadata/ownerReferences/0/name")
}

/// Returns each pod by name, as it was when it was deleted.
fn run_jobs(lab: &Lab) -> Result<BTreeMap<String, Value>> {
    let url = format!("/api/v1/namespaces/{NAMESPACE}/pods");
    let listing: Value = serde_json::from_str(&lab.kubectl(&["get", "--raw", &url])?)?;
    let mut version = text(&listing, "/metadata/resourceVersion")?.to_owned();
    let (mut deleted, mut created) = (BTreeMap::new(), 0);
    let mut progress = Instant::now();
    while deleted.len() < JOBS {
        let allowed = JOBS.min(deleted.len() + AT_ONCE);
        if created < allowed {
            pods::create(lab, &jobs(created..allowed))?;
            (created, progress) = (allowed, Instant::now());
        }
        ensure!(
            progress.elapsed() < PATIENCE,
            "only {} Jobs ended",
            deleted.len()
        );
        let watch = format!("{url}?watch=true&timeoutSeconds=2&resourceVersion={version}");
        for line in lab.kubectl(&["get", "--raw", &watch])?.lines() {
            let mut change: Value = serde_json::from_str(line)?;
            let pod = change["object"].take();
            version = text(&pod, "/metadata/resourceVersion")?.into();
            if change["type"] == "DELETED" {
                ensure!(pod["status"]["phase"] == "Succeeded", "a Job failed: {pod}");
                deleted.insert(text(&pod, "/metadata/name")?.to_owned(), pod);
            }
        }
    }
    Ok(deleted)
}

fn jobs(numbers: Range<usize>) -> Vec<Value> {
    let job = |number: usize| {
        let name = format!("short-{number}");
        let script = format!("seq {LINES}; printf 'end of {name}'");
        let app = json!({"name": "app", "image": IMAGE, "command": ["sh", "-c", script]});
        let mut spec = pods::spec(vec![app]);
        spec["restartPolicy"] = "Never".into();
        spec["nodeName"] = NODES[number % NODES.len()].into();
        json!({
            "apiVersion": "batch/v1", "kind": "Job",
            "metadata": {"name": name, "namespace": NAMESPACE},
            "spec": {"ttlSecondsAfterFinished": 0, "backoffLimit": 0, "template": {"spec": spec}},
        })
    };
    numbers.map(job).collect()
}

/// The empty folders may stay until kubelet's next sweep.
fn check_logs_are_gone(lab: &Lab) -> Result<()> {
    for node in NODES {
        let root = lab.folder().join(node).join("log/pods");
        for pod in pod_logs::entries(&root)? {
            if pod.to_string_lossy().contains(&format!("/{NAMESPACE}_")) {
                ensure!(!pod.join("app/0.log").exists(), "{pod:?} has its log");
            }
        }
    }
    Ok(())
}
