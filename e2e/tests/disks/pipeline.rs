//! A pipeline under test: one input, `file` outputs that can be down, and the agent's commands.
//!
//! Only the data folder is on the disk under test. The log and the outputs are on a sound one.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use spoolship_e2e::agent::{self, Agent, Status, poll};
use spoolship_e2e::command;
use spoolship_e2e::lines::{Log, Tally};
use tempfile::TempDir;

use crate::scratch_folder;

const OUTPUT_NAMES: [&str; 2] = ["first", "second"];

/// It is down while a file stands where its folder should be, and it begins so.
pub struct Output {
    folder: PathBuf,
    read_bytes: u64,
    pub tally: Tally,
}

impl Output {
    fn file(&self) -> PathBuf {
        self.folder.join("events.ndjson")
    }

    pub fn bring_up(&mut self) -> Result<()> {
        if self.folder.is_file() {
            fs::remove_file(&self.folder)?;
        }
        Ok(())
    }

    /// The agent must not be running.
    pub fn take_down(&mut self) -> Result<()> {
        self.collect(|_| Ok(()))?;
        if self.folder.is_dir() {
            fs::remove_dir_all(&self.folder)?;
        }
        self.read_bytes = 0;
        Ok(fs::write(&self.folder, "")?)
    }

    /// Tallies the events that have come since the last call, and shows each to `also`.
    pub fn collect(&mut self, mut also: impl FnMut(&Value) -> Result<()>) -> Result<&Tally> {
        if self.file().exists() {
            let mut file = BufReader::new(File::open(self.file())?);
            file.seek(SeekFrom::Start(self.read_bytes))?;
            let mut line = String::new();
            while file.read_line(&mut line)? > 0 && line.ends_with('\n') {
                match serde_json::from_str(line.trim_end()) {
                    // A kill can cut an event short. Unless it comes again, it counts as missing.
                    Err(error) if error.is_eof() => {}
                    Err(error) => bail!("`{line:.80}` is no event: {error}"),
                    Ok(event) => self.tally.add(&event).and_then(|_| also(&event))?,
                }
                self.read_bytes += line.len() as u64;
                line.clear();
            }
        }
        Ok(&self.tally)
    }

    pub fn arrived(&mut self) -> Result<&Tally> {
        self.collect(|_| Ok(()))
    }
}

/// How to run the agent on this pipeline.
#[derive(Clone)]
pub struct Commands {
    pub program: PathBuf,
    pub user: Option<u32>,
    pub data: PathBuf,
    folder: PathBuf,
}

impl Commands {
    pub fn spool_folder(&self) -> PathBuf {
        self.data.join("spool")
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        // The agent dies with the test, even if that is killed.
        let mut command = Command::new("setpriv");
        command.arg("--pdeathsig=KILL");
        if let Some(id) = self.user {
            command.args([format!("--reuid={id}"), format!("--regid={id}")]);
            command.arg("--clear-groups");
        }
        command.arg(&self.program).args(arguments);
        command.arg("--data-dir").arg(&self.data);
        command.env_remove("RUST_LOG").current_dir(&self.folder);
        command
    }

    pub fn spawn(&self) -> Result<Agent> {
        let log = self.folder.join("agent.log");
        Agent::spawn(self.command(&["run", "pipeline.yaml"]), &log)
    }

    pub fn start(&self) -> Result<Agent> {
        self.spawn()?.ready()
    }

    pub fn drain(&self) -> Result<()> {
        command::output(&mut self.command(&["drain", "pipeline.yaml", "--timeout=1m"])).map(drop)
    }

    pub fn spool(&self, arguments: &[&str]) -> Result<String> {
        command::output(&mut self.command(&[&["spool"], arguments].concat()))
    }

    /// What the files say, and so what a start would find.
    pub fn spool_status(&self) -> Result<Status> {
        let report = self.spool(&["status", "-o", "json"])?;
        Ok(Status(serde_json::from_str(&report)?))
    }

    /// Adds the backlog to `tally`. Within the spool, no line may be repeated or skipped.
    pub fn dump_into(&self, tally: &mut Tally) -> Result<()> {
        let mut previous = None;
        for event in self.spool(&["dump"])?.lines() {
            let number = tally.add(&serde_json::from_str(event)?)?;
            let follows = previous.is_none_or(|previous| number == previous + 1);
            ensure!(follows, "the spool has line {number} after {previous:?}");
            previous = Some(number);
        }
        Ok(())
    }
}

pub struct Pipeline {
    pub log: Log,
    pub outputs: Vec<Output>,
    pub agent: Commands,
    pub folder: TempDir,
}

impl Pipeline {
    /// Runs `test` on a new pipeline, and adds the agent's last log to its error.
    /// `spool` is the manifest's section, in which `minFreeSpace` defaults to 0.
    pub fn run(
        data: &Path,
        outputs: usize,
        spool: Value,
        test: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut pipeline = Self::new(data, outputs, spool)?;
        test(&mut pipeline).map_err(|error| {
            let log = fs::read_to_string(pipeline.folder.path().join("agent.log"));
            anyhow!("{error:#}\nThe agent said:\n{}", log.unwrap_or_default())
        })
    }

    fn new(data: &Path, output_count: usize, mut spool: Value) -> Result<Self> {
        let folder = scratch_folder()?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?;
        fs::create_dir(folder.path().join("logs"))?;
        let log = Log::create(&folder.path().join("logs/app.log"))?;
        let (mut outputs, mut specs) = (Vec::new(), Vec::new());
        for name in &OUTPUT_NAMES[..output_count] {
            let mut output = Output {
                folder: folder.path().join(name),
                read_bytes: 0,
                tally: Tally::default(),
            };
            output.take_down()?;
            specs.push(json!({"name": name, "file": {"path": output.file()}}));
            outputs.push(output);
        }
        let settings = spool.as_object_mut().context("`spool` is no object")?;
        settings.entry("minFreeSpace").or_insert("0%".into());
        let manifest = json!({
            "apiVersion": "spoolship.dev/v1",
            "kind": "ShipperPipeline",
            "metadata": {"name": "disks"},
            "spec": {
                "inputs": [{"name": "app", "files": {"paths": [log.path]}}],
                "outputs": specs,
                "spool": spool,
            },
        });
        fs::write(folder.path().join("pipeline.yaml"), manifest.to_string())?;
        let agent = Commands {
            program: agent::program()?,
            user: None,
            data: data.into(),
            folder: folder.path().into(),
        };
        Ok(Self {
            log,
            outputs,
            agent,
            folder,
        })
    }

    /// Appends to the log, and waits until `agent`, which has read it from its start, has it all.
    pub fn spool_more(&mut self, agent: &Agent, bytes: u64) -> Result<Status> {
        self.log.append(bytes)?;
        agent.wait_until("every line to be spooled", |status| {
            Ok(status.spooled()? == self.log.lines)
        })
    }

    /// Brings the outputs up, and expects the running agent to deliver every line to each.
    pub fn deliver_all(&mut self, agent: &Agent) -> Result<()> {
        self.outputs.iter_mut().try_for_each(Output::bring_up)?;
        let lines = self.log.lines;
        for (index, output) in self.outputs.iter_mut().enumerate() {
            let last = poll("the last line", || {
                Ok(output.arrived()?.has(lines - 1).then_some(()))
            });
            let status = agent.status()?;
            last.with_context(|| status.0.to_string())?;
            agent.wait_until("depth 0", |status| Ok(status.depth(index)? == 0))?;
            output.arrived()?.check_has_first(lines)?;
        }
        agent.status()?.check_no_loss()
    }
}
