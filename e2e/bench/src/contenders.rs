//! Who is measured, and how each is started. The peers' configurations are in `e2e/bench/peers`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spoolship_e2e::command::output;
use spoolship_e2e::kafka::LAB_BROKER_BY_ADDRESS;
use spoolship_e2e::suite::scratch_folder;
use spoolship_e2e::{agent, repository};

use crate::rig::memory_folder;
use crate::shipper::{self, Shipper};

#[derive(Clone, Copy, PartialEq)]
pub struct Contender {
    pub name: &'static str,
    program: Program,
    /// For a peer that has the choice, polling is far cheaper under load, and inotify when idle.
    polls: bool,
}

/// A peer's word names its mode's file in `e2e/bench/peers`.
#[derive(Clone, Copy, PartialEq)]
enum Program {
    Spoolship,
    Kcat,
    FluentBit(&'static str),
    Rsyslog(&'static str),
    Collector(&'static str),
}
use Program::{Collector, FluentBit, Kcat, Rsyslog, Spoolship};

const fn contender(name: &'static str, program: Program) -> Contender {
    Contender {
        name,
        program,
        polls: true,
    }
}

pub const SPOOLSHIP: Contender = contender("Spoolship", Spoolship);
pub const PARSING_JSON: Contender = contender("Spoolship, parseJson", Spoolship);
pub const ON_TMPFS: Contender = contender("Spoolship, spool on tmpfs", Spoolship);
/// Its `logs` are a file of ready-made records: a key, a tab and a value on each line.
pub const KCAT: Contender = contender("kcat, the floor", Kcat);
pub const PEERS: [Contender; 5] = [
    contender("Fluent Bit, memory", FluentBit("memory")),
    contender("Fluent Bit, synced disk", FluentBit("synced")),
    contender("rsyslog, memory", Rsyslog("memory")),
    contender("rsyslog, unsynced disk", Rsyslog("disk")),
    contender("OTel Collector, unsynced disk", Collector("disk")),
];
pub const MOST_DURABLE: [Contender; 4] = [
    SPOOLSHIP,
    contender("Fluent Bit", FluentBit("durable")).notified(),
    contender("rsyslog", Rsyslog("durable")),
    contender("OTel Collector", Collector("durable")),
];

/// Leaves out Fluent Bit unless it is on `PATH`.
pub fn present(contenders: &[Contender]) -> Vec<Contender> {
    let has_fluent_bit = Command::new("fluent-bit").arg("--version").output().is_ok();
    let is_present = |one: &Contender| has_fluent_bit || !matches!(one.program, FluentBit(_));
    contenders.iter().copied().filter(is_present).collect()
}

/// The programs' names, and the versions that they give.
pub fn versions() -> Result<Vec<String>> {
    let programs = present(&[&MOST_DURABLE[..], &[KCAT]].concat()).into_iter();
    let versions = programs.map(|Contender { name, program, .. }| {
        let flag = match program {
            Kcat => "-V",
            Rsyslog(_) => "-v",
            _ => "--version",
        };
        let said = output(program.command()?.arg(flag))?;
        let mut words = said
            .split_whitespace()
            .map(|word| word.trim_start_matches('v'));
        let is_version = |word: &&str| word.starts_with(char::is_numeric) && word.contains('.');
        let version = words
            .find(is_version)
            .with_context(|| format!("no version in {said}"))?;
        Ok(format!(
            "{} {version}",
            name.split(',').next().unwrap_or(name)
        ))
    });
    versions.collect()
}

/// Spoolship's defaults, from `input` to `topic`.
pub fn to_kafka(input: Value, topic: &str) -> Value {
    let kafka = json!({"brokers": [LAB_BROKER_BY_ADDRESS], "topic": topic});
    json!({"inputs": [input], "outputs": [{"name": "kafka", "kafka": kafka}]})
}

impl Contender {
    pub const fn notified(self) -> Self {
        Self {
            polls: false,
            ..self
        }
    }

    pub fn start(self, logs: &Path, topic: &str) -> Result<Shipper> {
        let folder = if self == ON_TMPFS {
            memory_folder()?
        } else {
            scratch_folder()?
        };
        let configure = |files: &[&str]| self.configure(files, folder.path(), logs, topic);
        let mut command = self.program.command()?;
        match self.program {
            Spoolship => {
                let mut spec =
                    to_kafka(json!({"name": "pods", "containers": {"root": logs}}), topic);
                if self == PARSING_JSON {
                    spec["processors"] = json!([{"parseJson": {}}]);
                }
                return Shipper::spoolship(&spec, folder);
            }
            Kcat => {
                command.args(["-P", "-K", "\t", "-t", topic, "-F"]);
                command.arg(configure(&["kcat.conf"])?).arg("-l").arg(logs);
            }
            FluentBit(mode) => {
                let file = configure(&[&format!("fluent-bit-{mode}.yaml"), "fluent-bit.yaml"])?;
                command.arg("--config").arg(file);
            }
            Rsyslog(mode) => {
                let file = configure(&[&format!("rsyslog-{mode}.conf"), "rsyslog.conf"])?;
                command.args(["-n", "-iNONE", "-f"]).arg(file);
            }
            Collector(mode) => {
                let file = configure(&[&format!("otelcol-{mode}.yaml"), "otelcol.yaml"])?;
                command.arg("--config").arg(file);
                // Without it, a file's position is saved before its lines are queued.
                command.args(
                    (mode == "durable").then_some("--feature-gates=stanza.synchronousLogEmitter"),
                );
            }
        }
        Shipper::start(command, folder)
    }

    /// Joins the files into one in `folder`, with this run's places filled in.
    fn configure(self, files: &[&str], folder: &Path, logs: &Path, topic: &str) -> Result<PathBuf> {
        let peers = repository().join("e2e/bench/peers");
        let parts = files
            .iter()
            .map(|file| fs::read_to_string(peers.join(file)));
        let text = (parts.collect::<Result<String, _>>()?)
            .replace("${LOGS}", &logs.to_string_lossy())
            .replace("${DATA}", &shipper::data_folder(folder).to_string_lossy())
            .replace("${BROKER}", LAB_BROKER_BY_ADDRESS)
            .replace("${TOPIC}", topic)
            .replace("${INOTIFY}", if self.polls { "false" } else { "true" })
            .replace("${WATCH}", if self.polls { "polling" } else { "inotify" });
        let path = folder.join(files.last().context("no configuration")?);
        fs::write(&path, text)?;
        Ok(path)
    }
}

impl Program {
    fn command(self) -> Result<Command> {
        Ok(match self {
            Spoolship => shipper::command(agent::program()?),
            Kcat => from_debian("usr/bin/kcat")?,
            FluentBit(_) => shipper::command("fluent-bit"),
            Rsyslog(_) => from_debian("usr/sbin/rsyslogd")?,
            Collector(_) => shipper::command(installed("OTELCOL_DIR")?.join("otelcol")),
        })
    }
}

fn installed(variable: &str) -> Result<PathBuf> {
    let folder = env::var_os(variable).map(PathBuf::from);
    folder.with_context(|| format!("{variable} is not set; run `make bench`"))
}

fn from_debian(program: &str) -> Result<Command> {
    let root = installed("PEERS_DIR")?;
    let libraries = root.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH));
    let mut command = shipper::command(root.join(program));
    command.env("RSYSLOG_MODDIR", libraries.join("rsyslog/"));
    command.env("LD_LIBRARY_PATH", libraries);
    Ok(command)
}
