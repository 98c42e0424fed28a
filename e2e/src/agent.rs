//! The agent as a child process, watched through its HTTP server.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::prometheus::http_client;
use crate::usage::Usage;
use crate::{command, repository};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// `SPOOLSHIP_AGENT`, or else a fresh build in this test's profile.
pub fn program() -> Result<PathBuf> {
    static PROGRAM: OnceLock<Result<PathBuf>> = OnceLock::new();
    let found = PROGRAM.get_or_init(|| match env::var_os("SPOOLSHIP_AGENT") {
        Some(path) => Ok(std::path::absolute(path)?),
        None => build("spoolship"),
    });
    found.as_ref().cloned().map_err(|e| anyhow!("{e:#}"))
}

/// Cargo builds no other package's program for a test.
pub(crate) fn build(program: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // Build scripts watch these, and would run again if they leaked from this test's own run.
    for (name, _) in env::vars_os() {
        let of_test = |prefix| name.as_encoded_bytes().starts_with(prefix);
        if of_test(b"CARGO_PKG_") || of_test(b"CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo.args(["build", "--locked", "--workspace", "--bin", program]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    let messages = command::output(cargo.arg("--message-format=json").current_dir(repository()))?;
    let mut messages = messages.lines().flat_map(serde_json::from_str::<Value>);
    let path = messages.find_map(|message| Some(message["executable"].as_str()?.into()));
    path.context("cargo built no program")
}

/// Repeats `attempt`, quickly, until it gives something. An error ends the wait.
pub fn poll<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt().with_context(|| format!("waiting for {what}"))? {
            return Ok(value);
        }
        ensure!(start.elapsed() < PATIENCE, "waited {PATIENCE:?} for {what}");
        thread::sleep((start.elapsed() / 20).clamp(Duration::from_millis(2), PATIENCE / 1000));
    }
}

/// A report of `/status`, or of `spoolship spool status`.
pub struct Status(pub Value);

impl Status {
    pub fn number(&self, pointer: &str) -> Result<u64> {
        let number = self.0.pointer(pointer).and_then(Value::as_u64);
        number.with_context(|| format!("no number at {pointer} in {}", self.0))
    }

    /// The events that this run has spooled.
    pub fn spooled(&self) -> Result<u64> {
        self.number("/inputs/0/events")
    }

    pub fn depth(&self, output: usize) -> Result<u64> {
        self.number(&format!("/outputs/{output}/depthEvents"))
    }

    /// The events that this run has had acknowledged.
    pub fn delivered(&self, output: usize) -> Result<u64> {
        self.number(&format!("/outputs/{output}/deliveredEvents"))
    }

    /// Empty while all is well.
    pub fn last_error(&self, output: usize) -> &str {
        let error = self.0["outputs"][output]["lastError"].as_str();
        error.unwrap_or_default()
    }

    pub fn is_paused_by(&self, cause: &str) -> bool {
        let reason = self.0["spool"]["blocked"].as_str();
        reason.is_some_and(|reason| reason.contains(cause))
    }

    pub fn lost(&self, reason: &str) -> Result<u64> {
        self.number(&format!("/lost/{reason}/events"))
    }

    pub fn check_no_loss(&self) -> Result<()> {
        self.check_no_loss_but("")
    }

    pub fn check_no_loss_but(&self, excused: &str) -> Result<()> {
        for (reason, loss) in self.0["lost"].as_object().context("no losses in status")? {
            let none = loss["events"] == 0 && loss["bytes"] == 0;
            ensure!(none || reason == excused, "lost {loss}, reason {reason}");
        }
        ensure!(self.number("/gaps")? == 0, "a gap was counted");
        let damaged = self.0["spool"]["damagedFrames"].as_u64().unwrap_or(0);
        ensure!(damaged == 0, "{damaged} damaged frames were counted");
        Ok(())
    }
}

/// Dropping it kills the process with SIGKILL.
pub struct Agent {
    process: Child,
    log: PathBuf,
    url: String,
}

impl Agent {
    /// Does not wait for it to be ready.
    pub fn spawn(mut run: Command, log: &Path) -> Result<Self> {
        run.args(["--listen", "127.0.0.1:0"]).stdin(Stdio::null());
        Ok(Self {
            process: run.stderr(File::create(log)?).spawn()?,
            log: log.into(),
            url: String::new(),
        })
    }

    pub fn ready(mut self) -> Result<Self> {
        self.url = poll("the agent to be ready", || {
            self.check_alive()?;
            let log = fs::read_to_string(&self.log)?;
            let rest = log.split_once("serving metrics on ").map(|(_, rest)| rest);
            let url = rest.and_then(|rest| rest.split_once("/metrics"));
            let url = url.map(|(url, _)| url.to_owned());
            Ok(url.filter(|url| get(&format!("{url}/readyz")).is_ok()))
        })?;
        Ok(self)
    }

    pub fn check_alive(&mut self) -> Result<()> {
        match self.process.try_wait()? {
            Some(status) => bail!("the agent ended ({status})"),
            None => Ok(()),
        }
    }

    pub fn status(&self) -> Result<Status> {
        let body = get(&format!("{}/status", self.url))?;
        Ok(Status(serde_json::from_str(&body)?))
    }

    pub fn metrics(&self) -> Result<String> {
        get(&format!("{}/metrics", self.url))
    }

    /// Its log, `/status` and `/metrics`: all the places where no credential may show.
    pub fn all_it_says(&self) -> Result<String> {
        let log = fs::read_to_string(&self.log)?;
        Ok(format!("{log}\n{}\n{}", self.status()?.0, self.metrics()?))
    }

    /// The sum of the series that have this name and, unless it is empty, this label.
    pub fn metric(&self, name: &str, label: &str) -> Result<f64> {
        let metrics = self.metrics()?;
        let series = metrics.lines().filter_map(|line| line.strip_prefix(name));
        let series = series.filter(|rest| rest.starts_with('{') && rest.contains(label));
        let values = series.filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok());
        let sum = values.reduce(|a, b| a + b);
        sum.with_context(|| format!("no metric {name} {label}"))
    }

    pub fn wait_until(&self, what: &str, is: impl Fn(&Status) -> Result<bool>) -> Result<Status> {
        let mut last = Value::Null;
        let result = poll(what, || {
            let status = self.status()?;
            last.clone_from(&status.0);
            Ok(is(&status)?.then_some(status))
        });
        result.map_err(|error| anyhow!("{error:#}; the last status was {last}"))
    }

    /// Waits until the output's last error holds all these words, in any case, and returns it.
    pub fn wait_for_error(&self, output: usize, words: &[&str]) -> Result<String> {
        let status = self.wait_until(&format!("an error with {words:?}"), |status| {
            let error = status.last_error(output).to_lowercase();
            Ok(words.iter().all(|w| error.contains(&w.to_lowercase())))
        })?;
        Ok(status.last_error(output).into())
    }

    pub fn usage(&self) -> Usage {
        Usage(self.process.id())
    }

    pub fn peak_resident_bytes(&self) -> Result<u64> {
        self.usage().peak_resident_bytes()
    }

    /// Sends SIGKILL, and does not wait.
    pub fn kill(&mut self) -> Result<()> {
        Ok(self.process.kill()?)
    }

    /// Sends SIGTERM, and expects exit 0.
    pub fn stop(mut self) -> Result<()> {
        self.terminate()
    }

    /// Like [`Self::stop`], for an agent that is about to be replaced.
    pub fn terminate(&mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.process), Signal::TERM)?;
        let (code, _) = self.exit()?;
        ensure!(code == Some(0), "the agent stopped with exit {code:?}");
        Ok(())
    }

    /// Waits for it to end by itself. Returns its exit code and what it said.
    pub fn exit(&mut self) -> Result<(Option<i32>, String)> {
        let status = poll("the agent to end", || Ok(self.process.try_wait()?))?;
        Ok((status.code(), fs::read_to_string(&self.log)?))
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("cannot end the agent: {error}");
        }
    }
}

fn get(url: &str) -> Result<String> {
    Ok(http_client().get(url).call()?.body_mut().read_to_string()?)
}
