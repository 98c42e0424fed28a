//! Nodes of other kinds than the lab's.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use serde_json::json;
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::wait::wait_for;

use crate::Test;
use crate::operator::pipeline::{IN_NAMESPACE, Pipeline};

pub const TESTS: &[Test] = &[
    ("virtual_nodes_block_nothing", virtual_nodes_block_nothing),
    ("dockers_links_are_followed", dockers_links_are_followed),
];

fn virtual_nodes_block_nothing(lab: &Lab) -> Result<()> {
    for (name, key, value) in [
        ("fargate", "eks.amazonaws.com/compute-type", "fargate"),
        ("virtual", "type", "virtual-kubelet"),
    ] {
        let labels = json!({"kubernetes.io/os": "linux", key: value});
        let metadata = json!({"name": name, "labels": labels});
        lab.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}).to_string())?;
    }
    let roll_out = || {
        let pipeline = Pipeline::create(lab, "real", json!({}))?;
        pipeline.wait_for_reason("RolledOut", "2 of 2")?;
        pipeline.edit(json!({"spool": {"maxSize": "16Mi"}}))?;
        pipeline.wait_for_reason("RolledOut", "2 of 2")
    };
    let outcome = roll_out();
    lab.kubectl(&["delete", "nodes", "fargate", "virtual"])?;
    outcome
}

/// The files are laid out as under cri-dockerd, in a root of their own, which kubelet does not tidy.
fn dockers_links_are_followed(lab: &Lab) -> Result<()> {
    let node = lab.folder().join(NODES[0]);
    let target = "lib/docker/containers/c0ffee/c0ffee-json.log";
    let line =
        json!({"log": "through a link\n", "stream": "stdout", "time": "2026-01-02T03:04:05Z"});
    fs::create_dir_all(node.join("lib/docker/containers/c0ffee"))?;
    fs::write(node.join(target), format!("{line}\n"))?;
    let container = node.join("log/docker/shop_cart_0a1b2c3d-0000-4000-8000-000000000000/app");
    fs::create_dir_all(&container)?;
    symlink(format!("/var/{target}"), container.join("0.log"))?;

    let inputs = json!([{"name": "pods", "containers": {"root": "/var/log/docker"}}]);
    let pipeline = Pipeline::create(lab, "docker", json!({"inputs": inputs}))?;
    let agent = pipeline.agents()?.remove(0);
    wait_for("the line to be printed", || {
        let log = lab.kubectl(&["logs", &agent.name, IN_NAMESPACE])?;
        ensure!(log.contains(r#""message":"through a link""#), "{log}");
        Ok(())
    })
}
