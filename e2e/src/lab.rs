//! A running lab: the scripts of `e2e/lab`, driven from Rust.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, panic, thread};

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::command::output;
use crate::repository;

/// The hub's address, at which the nodes reach its servers.
pub const HUB: &str = "10.200.0.1";
pub const NODES: [&str; 2] = ["node1", "node2"];
/// Where the README installs the chart.
pub const OPERATOR_NAMESPACE: &str = "spoolship";

/// A cluster of two nodes. It goes down when this is dropped or the process ends, in any way.
pub struct Lab {
    name: String,
    folder: PathBuf,
    /// `cluster.sh hold`, which takes the lab down when its standard input closes.
    holder: Child,
}

impl Lab {
    /// Starts the lab that `LAB_NAME` names, by default `test`. Waits while another run holds it.
    pub fn start() -> Result<Self> {
        Self::hold("test", NODES.len())
    }

    /// Likewise, by default as `bare`, without Kubernetes: the hub, and the network of `node1` behind
    /// a veth pair.
    pub fn start_bare() -> Result<Self> {
        Self::hold("bare", 0)
    }

    fn hold(default_name: &str, nodes: usize) -> Result<Self> {
        let name = env::var("LAB_NAME").unwrap_or_else(|_| default_name.into());
        let holder = script(&name, "cluster.sh")
            .args(["hold", &nodes.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C must end the test, not the one that cleans up after it.
            .process_group(0)
            .spawn()
            .context("cannot run e2e/lab/cluster.sh")?;
        let mut lab = Self {
            name,
            folder: PathBuf::new(),
            holder,
        };
        let mut line = String::new();
        let stdout = lab.holder.stdout.as_mut().context("no pipe")?;
        BufReader::new(stdout).read_line(&mut line)?;
        let folder = line.trim_end().strip_prefix("ready ");
        lab.folder = folder.context("the lab did not start; see above")?.into();
        Ok(lab)
    }

    /// Holds the lab's state. A node's `/var/log` and `/var/lib` are `NODE/log` and `NODE/lib`.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Runs one of the scripts in `e2e/lab` on this lab.
    pub fn script(&self, file: &str, args: &[&str]) -> Result<String> {
        output(self.script_command(file).args(args))
    }

    pub fn script_command(&self, file: &str) -> Command {
        script(&self.name, file)
    }

    /// A command that runs on the lab's network, in the root of the checkout, for up to 5 minutes.
    pub fn command(&self, program: &str) -> Command {
        let mut command = script(&self.name, "cluster.sh");
        command.args(["run", "timeout", "--foreground", "300", program]);
        command
    }

    /// Runs `work` on a thread whose sockets are on the lab's network.
    pub fn on_network<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.on_host("hub", work)
    }

    /// Runs `work` on a thread whose sockets, threads and child processes are on this host's network.
    pub fn on_host<T: Send>(
        &self,
        host: &str,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let network = File::open(format!("/run/netns/spoolship-{}-{host}", self.name))?;
        let joined = thread::scope(|scope| {
            let worker = scope.spawn(|| {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
                work()
            });
            worker.join()
        });
        joined.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    pub fn load_image(&self, archive: &Path) -> Result<()> {
        output(script(&self.name, "cluster.sh").arg("load").arg(archive)).map(drop)
    }

    /// Kills every process of the node at once. Its disk and the machine's page cache stay.
    pub fn crash(&self, node: &str) -> Result<()> {
        let number = node.trim_start_matches("node");
        self.script("cluster.sh", &["crash", number]).map(drop)
    }

    pub fn boot(&self, node: &str) -> Result<()> {
        let number = node.trim_start_matches("node");
        self.script("cluster.sh", &["boot", number]).map(drop)
    }

    /// Sends a signal, such as `KILL`, to a container's first process, behind kubelet's back.
    pub fn signal(&self, node: &str, container_id: &str, signal: &str) -> Result<()> {
        let socket = self.folder.join(node).join("containerd.sock");
        let mut ctr = self.command("ctr");
        ctr.arg("--address").arg(socket);
        ctr.args(["--namespace=k8s.io", "tasks", "kill", "--signal", signal]);
        output(ctr.arg(container_id)).map(drop)
    }

    /// Runs `action` while the hub drops the packets that match any of the iptables `rules`.
    pub fn while_dropping<T>(
        &self,
        rules: &[String],
        action: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let iptables = |verb| {
            rules.iter().try_for_each(|rule| {
                let mut iptables = self.command("iptables");
                output(
                    iptables
                        .arg(verb)
                        .args(rule.split(' '))
                        .args(["--jump", "DROP"]),
                )
                .map(drop)
            })
        };
        iptables("--insert")?;
        let result = action();
        iptables("--delete")?;
        result
    }

    /// Prints what explains most failures, since the lab will be gone when someone looks.
    pub fn print_diagnostics(&self) {
        for args in [
            "get nodes,daemonsets,pods --all-namespaces --output=wide",
            "get shipperpipelines --output=yaml",
            "events --namespace=spoolship",
        ] {
            let text = self.kubectl(&args.split(' ').collect::<Vec<_>>());
            print_tail(&format!("kubectl {args}"), text, 80);
        }
        let namespace = ["--namespace", OPERATOR_NAMESPACE];
        let pods = self.kubectl(&[&["get", "pods", "--output=name"], &namespace[..]].concat());
        for pod in pods.unwrap_or_default().lines() {
            let log = self.kubectl(&[&["logs", pod], &namespace[..]].concat());
            print_tail(pod, log, 30);
        }
        for server in NODES.into_iter().chain(["kafka"]) {
            if let Ok(log) = fs::read_to_string(self.folder.join(format!("log/{server}.log"))) {
                print_tail(server, Ok(log), 5);
            }
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // `wait` closes standard input first.
        if let Err(error) = self.holder.wait() {
            eprintln!("cannot wait for the lab to go down: {error}");
        }
    }
}

fn script(lab_name: &str, file: &str) -> Command {
    let mut command = Command::new(repository().join("e2e/lab").join(file));
    command.env("LAB_NAME", lab_name).current_dir(repository());
    command
}

fn print_tail(title: &str, text: Result<String>, count: usize) {
    let text = text.unwrap_or_else(|error| format!("{error:#}"));
    eprintln!("\n--- {title}");
    let skipped = text.lines().count().saturating_sub(count);
    for line in text.lines().skip(skipped) {
        eprintln!("{line:.400}");
    }
}
