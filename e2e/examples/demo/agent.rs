//! The agent as a child process, watched through its metrics.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::json;
use spoolship_e2e::prometheus::http_client;
use spoolship_e2e::wait::wait_at_most;

#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub depth: u64,
    pub age_seconds: f64,
}

pub struct Agent {
    program: PathBuf,
    folder: PathBuf,
    address: SocketAddr,
    process: Option<Child>,
}

impl Agent {
    /// Writes a manifest that ships the pod logs under `folder/pods`.
    pub fn configure(program: PathBuf, folder: &Path, broker: &str, topic: &str) -> Result<Self> {
        let manifest = json!({
            "apiVersion": "spoolship.dev/v1",
            "kind": "ShipperPipeline",
            "metadata": {"name": "demo"},
            "spec": {
                "inputs": [{"name": "pods", "containers": {"root": folder.join("pods")}}],
                "outputs": [{"name": "kafka", "kafka": {"brokers": [broker], "topic": topic}}],
            },
        });
        fs::write(folder.join("pipeline.yaml"), manifest.to_string())?;
        Ok(Self {
            program: std::path::absolute(program)?,
            folder: folder.into(),
            address: TcpListener::bind("127.0.0.1:0")?.local_addr()?,
            process: None,
        })
    }

    pub fn start(&mut self) -> Result<()> {
        let process = Command::new(&self.program)
            .args(["run", "pipeline.yaml", "--data-dir", "data", "--listen"])
            .arg(self.address.to_string())
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stderr(File::create(self.folder.join("agent.log"))?)
            .spawn()
            .with_context(|| format!("cannot run {}", self.program.display()))?;
        self.process = Some(process);
        // The outer error is worth another try; the inner one is final.
        wait_at_most(
            Duration::from_secs(10),
            "the agent to be ready",
            || match self.check_alive() {
                Ok(()) => self.get("readyz").map(|_| Ok(())),
                Err(error) => Ok(Err(error)),
            },
        )?
    }

    pub fn kill(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.kill()?;
            process.wait()?;
        }
        Ok(())
    }

    /// The queue as `/metrics` shows it, or nothing while the agent is killed.
    pub fn queue(&mut self) -> Result<Option<Queue>> {
        if self.process.is_none() {
            return Ok(None);
        }
        self.check_alive()?;
        let metrics = self.get("metrics")?;
        Ok(Some(Queue {
            depth: sample(&metrics, "spoolship_queue_depth_events")? as u64,
            age_seconds: sample(&metrics, "spoolship_queue_oldest_event_age_seconds")?,
        }))
    }

    fn check_alive(&mut self) -> Result<()> {
        let process = self.process.as_mut().context("the agent is not running")?;
        if let Some(status) = process.try_wait()? {
            let log = fs::read_to_string(self.folder.join("agent.log"))?;
            bail!("the agent ended ({status}):\n{log}");
        }
        Ok(())
    }

    fn get(&self, path: &str) -> Result<String> {
        let request = http_client().get(format!("http://{}/{path}", self.address));
        Ok(request.call()?.body_mut().read_to_string()?)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("cannot end the agent: {error}");
        }
    }
}

fn sample(metrics: &str, name: &str) -> Result<f64> {
    let mut series = metrics.lines().filter_map(|line| line.strip_prefix(name));
    let value = series.find_map(|rest| rest.strip_prefix('{')?.rsplit(' ').next());
    Ok(value
        .with_context(|| format!("no metric {name}"))?
        .parse()?)
}
