//! Any shipper as a child process, on the network of the thread that starts it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use spoolship_e2e::agent::{self, Status};
use spoolship_e2e::prometheus::http_client;
use spoolship_e2e::usage::Usage;
use tempfile::TempDir;

use crate::rig::pause;

/// Then comes SIGKILL. Kubernetes allows 30 seconds by default.
const GRACE: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_secs(120);

/// Dropping it kills the process with SIGKILL, and deletes its folder.
pub struct Shipper {
    command: Command,
    process: Child,
    /// Spoolship's endpoints.
    address: Option<String>,
    folder: TempDir,
}

/// The program ends with the thread that started it.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.arg("--pdeathsig=KILL").arg(program);
    command
}

/// Where a shipper that runs in `folder` keeps its state.
pub fn data_folder(folder: &Path) -> PathBuf {
    folder.join("data")
}

impl Shipper {
    pub fn start(mut command: Command, folder: TempDir) -> Result<Self> {
        fs::create_dir_all(data_folder(folder.path()))?;
        let log = File::options()
            .append(true)
            .create(true)
            .open(folder.path().join("output.log"))?;
        command.current_dir(&folder).stdin(Stdio::null());
        command.stdout(log.try_clone()?).stderr(log);
        Ok(Self {
            process: command.spawn()?,
            command,
            address: None,
            folder,
        })
    }

    pub fn spoolship(spec: &Value, folder: TempDir) -> Result<Self> {
        // Every port is free on the lab's networks.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
        let address = format!("127.0.0.1:{}", NEXT_PORT.fetch_add(1, SeqCst));
        let manifest = json!({
            "apiVersion": "spoolship.dev/v1",
            "kind": "ShipperPipeline",
            "metadata": {"name": "bench"},
            "spec": spec,
        });
        fs::write(folder.path().join("pipeline.yaml"), manifest.to_string())?;
        let mut run = command(agent::program()?);
        run.args(["run", "pipeline.yaml", "--listen", &address, "--data-dir"]);
        run.arg(data_folder(folder.path())).env_remove("RUST_LOG");
        // No proxy can be reached from the lab's network.
        run.env("no_proxy", "*").env("NO_PROXY", "*");
        let mut shipper = Self::start(run, folder)?;
        shipper.address = Some(address);
        Ok(shipper)
    }

    pub fn usage(&self) -> Usage {
        Usage(self.process.id())
    }

    pub fn is_spoolship(&self) -> bool {
        self.address.is_some()
    }

    pub fn data_folder(&self) -> PathBuf {
        data_folder(self.folder.path())
    }

    /// An error with the end of what the shipper said.
    pub fn failure(&self, what: &str) -> Error {
        let log = fs::read_to_string(self.folder.path().join("output.log")).unwrap_or_default();
        let end = &log[log.floor_char_boundary(log.len().saturating_sub(3000))..];
        anyhow!("the shipper {what}. It said:\n{end}")
    }

    /// Signals them all at once, and returns when all have ended.
    pub fn stop_all(shippers: &mut [Self], signal: Signal) -> Result<()> {
        for shipper in shippers.iter() {
            kill_process(Pid::from_child(&shipper.process), signal)?;
        }
        let start = Instant::now();
        for shipper in shippers {
            while shipper.process.try_wait()?.is_none() {
                pause(Duration::from_millis(10))?;
                if start.elapsed() > GRACE {
                    shipper.process.kill()?;
                }
            }
        }
        Ok(())
    }

    pub fn start_again(&mut self) -> Result<()> {
        ensure!(self.process.try_wait()?.is_some(), "it still runs");
        self.process = self.command.spawn()?;
        Ok(())
    }

    /// Waits until Spoolship answers, with a status that `is` accepts.
    pub fn wait_until(&self, what: &str, is: impl Fn(&Status) -> Result<bool>) -> Result<Status> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE && !self.usage().has_ended()? {
            if let Ok(body) = self.get("status") {
                let status = Status(serde_json::from_str(&body)?);
                if is(&status)? {
                    return Ok(status);
                }
            }
            pause(Duration::from_millis(50))?;
        }
        Err(self.failure(&format!("did not get to {what}")))
    }

    /// How often Spoolship has synced, and for how many seconds in all.
    pub fn syncs(&self) -> Result<(f64, f64)> {
        let metrics = self.get("metrics")?;
        let value = |part| -> Result<f64> {
            let name = format!("spoolship_queue_fsync_duration_seconds_{part}");
            let line = metrics.lines().find(|line| line.starts_with(&name));
            let (_, number) = line.and_then(|line| line.rsplit_once(' ')).context(name)?;
            Ok(number.parse()?)
        };
        Ok((value("count")?, value("sum")?))
    }

    fn get(&self, path: &str) -> Result<String> {
        let url = format!(
            "http://{}/{path}",
            self.address.as_ref().context("not Spoolship")?
        );
        Ok(http_client().get(url).call()?.body_mut().read_to_string()?)
    }
}

impl Drop for Shipper {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("cannot end a shipper: {error}");
        }
    }
}
