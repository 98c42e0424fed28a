//! Runs a `spoolship` command in an agent's pod.
//!
//! A runtime does not end a command whose client has gone, and a dead node looks like a quiet
//! command. So the command runs `--attached`: it ends when its input does, and shows that it is
//! alive with empty lines on standard error.

use std::fmt::Display;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::api::{AttachParams, AttachedProcess};
use serde::de::DeserializeOwned;
use spoolship_crds::{AGENT_CONTAINER_NAME, AGENT_DATA_DIR};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, SimplexStream};
use tokio::time::timeout;

use crate::agents::{AgentPod, Node};
use crate::cluster::Cluster;
use crate::error::Error;
use crate::text::note;

const CHUNK_BYTES: usize = 64 << 10;
/// Room for the largest event with every byte escaped.
const MAX_LINE_BYTES: usize = 128 << 20;
const MAX_REPORT_BYTES: usize = 4 << 20;
const MAX_STDERR_BYTES: usize = 8 << 10;

/// The arguments of `spoolship`.
#[derive(Clone)]
pub struct Invocation(Vec<String>);

impl Invocation {
    /// For a command that takes the agent's data folder.
    pub fn new(command: &[&str]) -> Self {
        let words = ["spoolship", "--attached"].iter().chain(command);
        Self(words.map(|word| (*word).into()).collect()).with("data-dir", [AGENT_DATA_DIR])
    }

    /// Adds the option once for each value, in a form in which no value can pass for an option.
    pub fn with(mut self, option: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        let values = values.into_iter();
        (self.0).extend(values.map(|value| format!("--{option}={value}")));
        self
    }
}

/// A running command. Dropping it ends the command.
pub struct Remote<'a> {
    cluster: &'a Cluster,
    node: &'a Node,
    process: AttachedProcess,
    stdout: ReadHalf<SimplexStream>,
    stderr: Option<ReadHalf<SimplexStream>>,
    /// Standard output that has not been handed on.
    unread: Vec<u8>,
    /// The end of standard error, without the empty lines.
    said: Vec<u8>,
}

impl<'a> Remote<'a> {
    pub async fn start(
        cluster: &'a Cluster,
        node: &'a Node,
        invocation: &Invocation,
    ) -> Result<Self, Error> {
        let params = AttachParams::default().container(AGENT_CONTAINER_NAME);
        let params = params.stdin(true).max_stdout_buf_size(CHUNK_BYTES);
        let (pods, right) = (
            cluster.api::<Pod>(),
            cluster.right("get and create pods/exec"),
        );
        let start = async |pod: &AgentPod| {
            let request = pods.exec(&pod.name, &invocation.0, &params);
            cluster.call(&right, request).await
        };
        let mut process = node.through_a_pod(cluster, start).await?;
        Ok(Self {
            cluster,
            node,
            stdout: process.stdout().ok_or_else(cut_off)?,
            stderr: process.stderr(),
            process,
            unread: Vec::new(),
            said: Vec::new(),
        })
    }

    /// The next whole lines of standard output, or `None` at its end. Safe to cancel.
    pub async fn lines(&mut self) -> Result<Option<String>, Error> {
        loop {
            let searched = self.unread.len();
            if searched > MAX_LINE_BYTES {
                return Err(Error::Failed("the agent sent an endless line".into()));
            } else if !self.read().await? {
                return Ok(None);
            }
            if let Some(last) = self.unread[searched..].iter().rposition(|b| *b == b'\n') {
                let rest = self.unread.split_off(searched + last + 1);
                let lines = std::mem::replace(&mut self.unread, rest);
                return Ok(Some(String::from_utf8_lossy(&lines).into_owned()));
            }
        }
    }

    /// Reads standard output to its end, as one JSON document. Safe to cancel.
    ///
    /// A whole report counts however the command then ends: a drain's pod may stop right after it.
    pub async fn report<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        let mut reading = Ok(true);
        while reading == Ok(true) && self.unread.len() <= MAX_REPORT_BYTES {
            reading = self.read().await;
        }
        let problem = match serde_json::from_slice(&std::mem::take(&mut self.unread)) {
            Ok(report) => return Ok(report),
            Err(error) => Error::failed("understand the agent's report", &error),
        };
        if !reading? {
            self.finish().await?;
        }
        Err(problem)
    }

    /// Asks the command to end.
    pub async fn hang_up(&mut self) {
        if let Some(mut stdin) = self.process.stdin() {
            // A pipe in memory, which cannot fail.
            let _ = stdin.shutdown().await;
        }
    }

    /// How the command went, once its output has ended. Passes its warnings on.
    pub async fn finish(&mut self) -> Result<(), Error> {
        let status = self.process.take_status().ok_or_else(cut_off)?;
        let status = timeout(self.cluster.patience, status).await.ok().flatten();
        let status = status.ok_or_else(cut_off)?;
        let said = String::from_utf8_lossy(&self.said);
        if status.status.as_deref() != Some("Success") {
            return Err(failure(&status, &said));
        } else if !self.unread.is_empty() {
            return Err(cut_off());
        }
        for line in said.lines() {
            note(format_args!("{}: {line}", self.node.name));
        }
        Ok(())
    }

    /// Waits for either stream. False once both have ended.
    async fn read(&mut self) -> Result<bool, Error> {
        let mut words = [0; 1024];
        self.unread.reserve(CHUNK_BYTES);
        let stderr = async {
            match &mut self.stderr {
                Some(stderr) => stderr.read(&mut words).await.unwrap_or(0),
                None => std::future::pending().await,
            }
        };
        // The two end together, so what standard error holds is read first.
        tokio::select! {
            biased;
            count = stderr => match count {
                0 => self.stderr = None,
                _ => self.hear(&words[..count]),
            },
            count = self.stdout.read_buf(&mut self.unread) => return Ok(count.unwrap_or(0) > 0),
            () = tokio::time::sleep(self.cluster.patience) => return Err(self.cluster.silence()),
        }
        Ok(true)
    }

    fn hear(&mut self, words: &[u8]) {
        for &byte in words {
            if byte != b'\n' || self.said.last().is_some_and(|last| *last != b'\n') {
                self.said.push(byte);
            }
        }
        (self.said).drain(..self.said.len().saturating_sub(MAX_STDERR_BYTES));
    }
}

/// Runs a command that prints one JSON document.
pub async fn report<T: DeserializeOwned>(
    cluster: &Cluster,
    node: &Node,
    invocation: &Invocation,
) -> Result<T, Error> {
    let mut remote = Remote::start(cluster, node, invocation).await?;
    remote.report().await
}

fn cut_off() -> Error {
    Error::Failed("the connection ended before the command did".into())
}

fn failure(status: &Status, said: &str) -> Error {
    let mut causes = status.details.iter().flat_map(|d| &d.causes).flatten();
    let exit = causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"));
    let lines = said.lines().skip_while(|line| !line.starts_with("error: "));
    // After a mistake in the arguments comes the usage of a command that the user did not type.
    let lines = lines.take_while(|l| !l.starts_with("Usage:") && !l.starts_with("For more"));
    let words = Vec::from_iter(lines.map(str::trim)).join(" ");
    match (
        words.strip_prefix("error: "),
        exit.and_then(|c| c.message.as_deref()),
    ) {
        (Some(words), Some("2")) => Error::Usage(words.into()),
        (Some(words), _) => Error::Failed(words.into()),
        (None, Some("137")) => Error::Failed("the command was killed, or its pod ended".into()),
        (None, _) => Error::Failed(status.message.clone().unwrap_or_default()),
    }
}
