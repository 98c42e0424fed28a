//! A pipeline outside Kubernetes, in a scratch folder: its manifest, logs, data and commands.
//!
//! The agent runs on the network of the thread that starts it, and ends with that thread.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::agent::{self, Agent, Status};
use crate::command;
use crate::lines::Log;
use crate::suite::scratch_folder;

pub struct Standalone {
    folder: TempDir,
}

impl Standalone {
    /// Runs `test` in a new folder, and adds the end of the agent's last log to its error.
    pub fn run<T>(test: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let folder = scratch_folder()?;
        let pipeline = Self { folder };
        fs::create_dir(pipeline.path("logs"))?;
        test(&pipeline).map_err(|error| {
            let log = fs::read_to_string(pipeline.path("agent.log")).unwrap_or_default();
            let end = &log[log.floor_char_boundary(log.len().saturating_sub(6000))..];
            anyhow!("{error:#}\nThe agent said:\n{end}")
        })
    }

    /// A file in the folder, which is also the agent's working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file in one step, as kubelet does with a Secret.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        fs::write(self.path("new"), content)?;
        fs::rename(self.path("new"), self.path(name))?;
        Ok(self.path(name))
    }

    /// Writes the manifest for the next start. By default, `inputs` reads every [`Self::log`], and
    /// the spool's `minFreeSpace` is 0.
    pub fn configure(&self, mut spec: Value) -> Result<()> {
        ensure!(spec.is_object(), "a spec must be an object");
        if spec["inputs"].is_null() {
            spec["inputs"] =
                json!([{"name": "app", "files": {"paths": [self.path("logs/*.log")]}}]);
        }
        if spec["spool"]["minFreeSpace"].is_null() {
            spec["spool"]["minFreeSpace"] = "0%".into();
        }
        let manifest = json!({
            "apiVersion": "spoolship.dev/v1",
            "kind": "ShipperPipeline",
            "metadata": {"name": "standalone"},
            "spec": spec,
        });
        self.write("pipeline.yaml", manifest.to_string()).map(drop)
    }

    /// Creates `logs/NAME.log`, whose lines are `NUMBER NAME NOISE`.
    pub fn log(&self, name: &str) -> Result<Log> {
        Log::tagged(&self.path(&format!("logs/{name}.log")), &format!("{name} "))
    }

    /// `spoolship ARGUMENTS --data-dir ...`
    pub fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut command = Command::new("setpriv");
        command.arg("--pdeathsig=KILL").arg(agent::program()?);
        command
            .args(arguments)
            .arg("--data-dir")
            .arg(self.path("data"));
        command.env_remove("RUST_LOG").current_dir(&self.folder);
        // No proxy can be reached from the lab's network.
        command.env("no_proxy", "*").env("NO_PROXY", "*");
        Ok(command)
    }

    /// Starts the agent and waits until it is ready.
    pub fn start(&self) -> Result<Agent> {
        let run = self.command(&["run", "pipeline.yaml"])?;
        Agent::spawn(run, &self.path("agent.log"))?.ready()
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn spoolship(&self, arguments: &[&str]) -> Result<String> {
        command::output(&mut self.command(arguments)?)
    }

    /// What the spool's files say, and so what a start would find.
    pub fn spool_status(&self) -> Result<Status> {
        let report = self.spoolship(&["spool", "status", "-o", "json"])?;
        Ok(Status(serde_json::from_str(&report)?))
    }

    pub fn dead_letters(&self) -> Result<Vec<Value>> {
        let listed = self.spoolship(&["dead-letters", "list", "-o", "json"])?;
        let letters = listed.lines().map(serde_json::from_str);
        letters.collect::<Result<_, _>>().context("bad dead letter")
    }

    pub fn check_no_dead_letters(&self) -> Result<()> {
        let letters = self.dead_letters()?;
        let first = letters.first().map(Value::to_string).unwrap_or_default();
        let count = letters.len();
        ensure!(count == 0, "{count} dead letters, from {first:.500}");
        Ok(())
    }
}
