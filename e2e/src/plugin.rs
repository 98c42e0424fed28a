//! `kubectl spoolship`, through the real kubectl, with the built plugin on `PATH`.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::agent::build;
use crate::lab::Lab;

/// `SPOOLSHIP_PLUGIN`, or else a fresh build in this test's profile.
pub fn program() -> Result<PathBuf> {
    static PROGRAM: OnceLock<Result<PathBuf>> = OnceLock::new();
    let found = PROGRAM.get_or_init(|| match env::var_os("SPOOLSHIP_PLUGIN") {
        Some(path) => Ok(std::path::absolute(path)?),
        None => build("kubectl-spoolship"),
    });
    found.as_ref().cloned().map_err(|e| anyhow!("{e:#}"))
}

/// How a run of the plugin went.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command, input: &str) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let stdin = child.stdin.as_mut().context("no pipe")?;
        // A program that does not read shows why in its outcome.
        let _ = stdin.write_all(input.as_bytes());
        Ok(child.wait_with_output()?.into())
    }

    /// Fails unless it exited with this code, and standard error has all these words.
    pub fn expect(self, code: i32, words: &[&str]) -> Result<Self> {
        let has_words = words.iter().all(|word| self.stderr.contains(word));
        ensure!(
            self.code == Some(code) && has_words,
            "expected exit {code} with {words:?}, not {:?}:\n{:.2000}\n{}",
            self.code,
            self.stdout,
            self.stderr
        );
        Ok(self)
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("{self:?}"))
    }

    pub fn json_lines(&self) -> Result<Vec<Value>> {
        let lines = self.stdout.lines().map(serde_json::from_str);
        Ok(lines.collect::<Result<_, _>>()?)
    }
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Lab {
    /// `kubectl spoolship WORDS`, as the lab's administrator. Spaces part the words.
    pub fn plugin_command(&self, words: &str) -> Result<Command> {
        let mut folder = program()?;
        folder.pop();
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([folder].into_iter().chain(env::split_paths(&path)))?;
        let mut command = self.command("kubectl");
        command.env("PATH", path).arg("spoolship");
        command.args(words.split_whitespace());
        Ok(command)
    }

    /// Runs it with nothing on standard input, however it ends.
    pub fn try_plugin(&self, words: &str) -> Result<Outcome> {
        Outcome::of(&mut self.plugin_command(words)?, "")
    }

    /// Likewise, and it must succeed.
    pub fn plugin(&self, words: &str) -> Result<Outcome> {
        let outcome = self.try_plugin(words)?.expect(0, &[]);
        outcome.with_context(|| format!("kubectl spoolship {words}"))
    }
}
