//! Fills a bare API server with what kubelets and controllers would have written.

use std::thread;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use ureq::http::Request;

use crate::agents;

pub const PIPELINE: &str = "/apis/spoolship.dev/v1/shipperpipelines/logs";
pub const DAEMON_SET: &str = "/apis/apps/v1/namespaces/spoolship/daemonsets/spoolship-logs";
const PODS: &str = "/api/v1/namespaces/spoolship/pods";
const WRITERS: u32 = 6;

/// Talks to `kubectl proxy` on the hub.
pub struct Api(pub ureq::Agent);

impl Api {
    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.send(
            "GET",
            path,
            String::new(),
        )?)?)
    }

    fn send(&self, method: &str, path: &str, body: String) -> Result<String> {
        let kind = if method == "PATCH" {
            "merge-patch+json"
        } else {
            "json"
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("http://127.0.0.1:8001{path}"))
            .header("content-type", format!("application/{kind}"));
        let mut response = self.0.run(request.body(body)?)?;
        let text = response.body_mut().read_to_string()?;
        ensure!(response.status().is_success(), "{method} {path}: {text}");
        Ok(text)
    }

    pub fn populate(&self, daemon_set: &Value, count: u32) -> Result<()> {
        let share = |first| {
            (first..count)
                .step_by(WRITERS as usize)
                .try_for_each(|n| self.add(daemon_set, n))
        };
        thread::scope(|scope| {
            let writers: Vec<_> = (0..WRITERS)
                .map(|n| scope.spawn(move || share(n)))
                .collect();
            writers
                .into_iter()
                .try_for_each(|writer| writer.join().expect("a writer panicked"))
        })?;
        let status = json!({"status": {
            "observedGeneration": daemon_set["metadata"]["generation"], "desiredNumberScheduled": count,
            "currentNumberScheduled": count, "updatedNumberScheduled": count, "numberReady": count,
            "numberAvailable": count,
        }});
        self.send("PATCH", &format!("{DAEMON_SET}/status"), status.to_string())
            .map(drop)
    }

    fn add(&self, daemon_set: &Value, number: u32) -> Result<()> {
        let name = format!("ip-10-0-{number}.eu-central-1.compute.internal");
        let ready = json!([{"type": "Ready", "status": "True"}]);
        let image = |n| json!({"names": [format!("registry.example/team/app-{n}@sha256:{n:064}")], "sizeBytes": 1 << 27});
        let node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}},
            "status": {"conditions": ready, "images": (0..50).map(image).collect::<Vec<_>>()},
        });
        self.send("POST", "/api/v1/nodes", node.to_string())?;

        let (mut pod, owner) = (
            daemon_set["spec"]["template"].clone(),
            &daemon_set["metadata"],
        );
        pod["metadata"]["name"] = json!(format!("agent-{number}"));
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": "apps/v1", "kind": "DaemonSet", "name": owner["name"], "uid": owner["uid"], "controller": true,
        }]);
        pod["spec"]["nodeName"] = json!(name);
        self.send("POST", PODS, pod.to_string())?;
        let status = json!({"status": {"phase": "Running", "podIP": agents::address(number), "conditions": ready}});
        self.send(
            "PATCH",
            &format!("{PODS}/agent-{number}/status"),
            status.to_string(),
        )
        .map(drop)
    }
}
