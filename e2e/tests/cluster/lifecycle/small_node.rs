//! A node that runs out of pods and of disk, under kubelet's default eviction thresholds.

use std::fs::{self, File};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FallocateFlags, fallocate, statvfs};
use serde_json::{Value, json};
use spoolship_e2e::kafka::LAB_BROKER;
use spoolship_e2e::kubectl::{condition, is_ready};
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::{suite, workload};

use crate::Test;
use crate::backlog::Scene;
use crate::backlog::protection::running_protection;
use crate::operator::pipeline::IN_NAMESPACE;

pub const TESTS: &[Test] = &[(
    "a_full_node_keeps_its_workloads_and_disk_pressure_its_agent",
    a_full_node_keeps_its_workloads_and_disk_pressure_its_agent,
)];

const NAME: &str = "pressed";
const NODE: &str = NODES[1];
/// As e2e/lab/host.sh has it.
const MAX_PODS: usize = 5;

fn a_full_node_keeps_its_workloads_and_disk_pressure_its_agent(lab: &Lab) -> Result<()> {
    let marker = lab.folder().join(NODE).join("small");
    fs::write(&marker, "")?;
    lab.crash(NODE)?;
    lab.boot(NODE)?;
    lab.load_image(&suite::image_archive())?;
    let mut scene = Scene::start(lab, NAME, LAB_BROKER, json!({}))?;
    roll_out_on_a_full_node(&scene)?;
    outlast_disk_pressure(&mut scene)?;
    drop(scene);
    fs::remove_file(marker)?;
    lab.crash(NODE)?;
    lab.boot(NODE)
}

fn roll_out_on_a_full_node(scene: &Scene) -> Result<()> {
    let lab = scene.lab;
    let mut fillers = Vec::new();
    while running_pods(lab)?.len() < MAX_PODS {
        let name = format!("filler-{}", fillers.len());
        workload::start_pod(lab, &name, NODE, &["filler"])?;
        fillers.push(name);
    }
    let agent = scene.pipeline.agents()?.remove(1);
    let mut others = running_pods(lab)?;
    others.retain(|pod| pod["name"] != agent.name);

    scene.pipeline.edit(json!({"spool": {"maxSize": "2Gi"}}))?;
    scene
        .pipeline
        .wait_for_event("Warning", "NoBridge", "OutOfpods")?;
    ensure!(scene.pipeline.agents()?[1] != agent, "the agent is the old");
    let now = running_pods(lab)?;
    ensure!(others.iter().all(|pod| now.contains(pod)), "{now:?}");

    let mut delete = vec!["delete", "pods", "--namespace", workload::NAMESPACE];
    delete.extend(fillers.iter().map(String::as_str));
    lab.kubectl(&delete).map(drop)
}

fn outlast_disk_pressure(scene: &mut Scene) -> Result<()> {
    let lab = scene.lab;
    scene.kafka.stop()?;
    scene.write_everywhere(2000)?;
    wait_for("the backlog", || {
        let backlog = &lab.get(&["shipperpipeline", NAME])?["status"]["backlog"];
        ensure!(backlog["queuedEvents"] == 4000, "{backlog}");
        Ok(())
    })?;
    let agent = scene.pipeline.agents()?.remove(1);

    fill_disk(lab)?;
    wait_for("kubelet to evict all that it may", || {
        let writer = &scene.writers[1].container.pod;
        let writer = lab.get(&["pod", writer, "--namespace", workload::NAMESPACE])?;
        ensure!(writer["status"]["reason"] == "Evicted", "{writer}");
        let log = fs::read_to_string(lab.folder().join(format!("log/{NODE}.log")))?;
        ensure!(log.contains("unable to evict any pods"), "it is not done");
        Ok(())
    })?;
    ensure!(
        lab.ready_agents(NAME)?[1] == agent,
        "the agent did not stay"
    );
    // With its workloads gone, the node is one that an autoscaler would remove.
    wait_for("the node to be protected", || {
        let pod = running_protection(lab, NODE)?;
        let class = &pod["spec"]["priorityClassName"];
        ensure!(class == "system-node-critical", "its class is {class}");
        Ok(())
    })?;
    lab.kubectl(&["delete", "pod", &agent.name, IN_NAMESPACE])?;
    scene.pipeline.agents()?;

    scene.kafka.resume()?;
    scene.wait_for_lines([2000; 2])?;
    let node = lab.get(&["node", NODE])?;
    let pressure = condition(&node, "DiskPressure").context("no such condition")?;
    ensure!(pressure["status"] == "True", "{pressure}");
    Ok(())
}

/// Leaves 5% of the node's disk free.
fn fill_disk(lab: &Lab) -> Result<()> {
    let server = fs::read_to_string(lab.folder().join(format!("{NODE}.pid")))?;
    let (pid, _) = server.split_once(' ').context("no process id")?;
    let disk = format!("/proc/{pid}/root/var/lib");
    let space = statvfs(&disk)?;
    let size = space.f_blocks * space.f_frsize;
    ensure!(size == 1 << 30, "this is not the small node's disk");
    let bytes = space.f_bavail * space.f_frsize - size / 20;
    let filler = File::create(format!("{disk}/filler"))?;
    Ok(fallocate(filler, FallocateFlags::empty(), 0, bytes)?)
}

/// The name and the UID of each pod that runs on the node.
fn running_pods(lab: &Lab) -> Result<Vec<Value>> {
    let on_node = format!("--field-selector=spec.nodeName={NODE},status.phase!=Failed");
    wait_for("the node's pods to settle", || {
        let pods = lab.list(&["pods", "--all-namespaces", &on_node])?;
        ensure!(pods.iter().all(is_ready), "one is starting or stopping");
        let identity =
            |pod: &Value| json!({"name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
        Ok(pods.iter().map(identity).collect())
    })
}
