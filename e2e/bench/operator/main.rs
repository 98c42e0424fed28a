//! Measures the operator against a real API server and simulated agents. See docs/performance.md.

mod agents;
mod cluster;

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use spoolship_e2e::command::output;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::prometheus::http_client;
use spoolship_e2e::usage::Usage;
use spoolship_e2e::wait::wait_for;

use cluster::{Api, DAEMON_SET, PIPELINE};

const MAX_STALENESS: Duration = Duration::from_secs(60);
const MAX_RESIDENT_MIB: u64 = 128;
const MANIFEST: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: spoolship}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: spoolship-agent, namespace: spoolship}}
---
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata: {name: logs}
spec: {inputs: [{name: pods, containers: {}}], outputs: [{name: kafka, stdout: {}}]}";

/// Measures the operator with simulated agents, and exits 1 if it misses a target. Needs root.
#[derive(Parser)]
struct Arguments {
    /// The spoolship-operator to measure
    operator: PathBuf,
    /// How many nodes, each with an agent
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    agents: u32,
    /// How often the agents' figures change after each start of the operator
    #[arg(long, default_value_t = 3)]
    changes: u64,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let lab = Lab::start_bare()?;
    lab.script("cluster.sh", &["api-server"])?;
    output(
        lab.command("ip")
            .args(["route", "add", "local", agents::NETWORK, "dev", "lo"]),
    )?;
    lab.kubectl(&["create", "--filename=charts/spoolship/files/crd.yaml"])?;
    wait_for("the CRD to be served", || {
        lab.apply(&format!("---{MANIFEST}"))
    })?;
    let mut proxy = lab.script_command("cluster.sh");
    let _proxy = Process(
        proxy
            .args(["run", "kubectl", "proxy"])
            .stdout(Stdio::null())
            .spawn()?,
    );
    lab.on_network(|| run(&lab, &arguments))
}

fn start(lab: &Lab, program: &Path, identity: &str) -> Result<Process> {
    let mut operator = Command::new(program);
    operator.args([
        "--namespace=spoolship",
        "--agent-image=localhost/spoolship:dev",
        "--leader-identity",
        identity,
    ]);
    operator.env_clear().env("RUST_LOG", "warn");
    Ok(Process(
        operator
            .env("KUBECONFIG", lab.folder().join("kubeconfig"))
            .spawn()?,
    ))
}

fn run(lab: &Lab, arguments: &Arguments) -> Result<()> {
    agents::serve()?;
    let api = Api(http_client());
    let mut operator = start(lab, &arguments.operator, "first")?;
    let daemon_set = wait_for("the DaemonSet", || api.get(DAEMON_SET))?;
    api.populate(&daemon_set, arguments.agents)?;
    let met_at_first = measure("once the nodes have joined", &api, &operator, arguments)?;
    drop(operator);
    operator = start(lab, &arguments.operator, "second")?;
    let met_again = measure("after the leader was killed", &api, &operator, arguments)?;
    ensure!(
        met_at_first && met_again,
        "missed a target: under {MAX_STALENESS:?} stale, under {MAX_RESIDENT_MIB} MiB"
    );
    Ok(())
}

/// Staleness is the time from a change in every agent until status has all of it.
fn measure(title: &str, api: &Api, operator: &Process, arguments: &Arguments) -> Result<bool> {
    let answering = (0..arguments.agents)
        .filter(|n| agents::answers(*n))
        .count() as u64;
    let usage = Usage(operator.0.id());
    let (began, cpu_before) = (Instant::now(), usage.cpu()?);
    let (mut stalest, mut status_bytes, mut writes) = (Duration::ZERO, 0, 0);
    let mut last = api.get(PIPELINE)?["status"].take();
    for _ in 0..=arguments.changes {
        let queued = (agents::DEPTH.fetch_add(1, Ordering::Relaxed) + 1) * answering;
        let changed = Instant::now();
        wait_for(&format!("status to show {queued} events"), || {
            let status = api.get(PIPELINE)?["status"].take();
            status_bytes = status_bytes.max(status.to_string().len());
            writes += u32::from(status != last);
            last = status;
            ensure!(last["backlog"]["queuedEvents"] == queued, "{last}");
            Ok(())
        })?;
        stalest = stalest.max(changed.elapsed());
    }
    let (seconds, peak_mib) = (
        began.elapsed().as_secs_f64(),
        usage.peak_resident_bytes()? >> 20,
    );
    println!(
        "{} agents, {title}: at most {stalest:.1?} stale, peak {peak_mib} MiB, {:.2} cores, \
         status of {status_bytes} bytes written {:.1} times a minute",
        arguments.agents,
        (usage.cpu()? - cpu_before).as_secs_f64() / seconds,
        f64::from(writes) * 60.0 / seconds,
    );
    Ok(stalest < MAX_STALENESS && peak_mib < MAX_RESIDENT_MIB)
}
