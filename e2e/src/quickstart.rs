//! The README's quickstart, run as it is written, so that the README cannot drift.

use std::fs;

use anyhow::{Context, Result};

use crate::command::output;
use crate::kafka::LAB_BROKER;
use crate::lab::{Lab, OPERATOR_NAMESPACE};
use crate::repository;

const OPENING: &str = "<!-- quickstart -->\n```sh\n";

/// Runs the whole block. The chart must not be installed yet.
pub fn run(lab: &Lab) -> Result<()> {
    shell(lab, &block()?)
}

/// Runs only the block's `helm install`, unless the chart is installed already.
pub fn install_chart(lab: &Lab) -> Result<()> {
    let releases = lab.helm(&["list", "--short", "--namespace", OPERATOR_NAMESPACE])?;
    if !releases.trim().is_empty() {
        return Ok(());
    }
    let commands = block()?.replace("\\\n", " ");
    let install = commands.lines().find(|c| c.starts_with("helm install"));
    shell(lab, install.context("the quickstart has no helm install")?)
}

fn block() -> Result<String> {
    let readme = fs::read_to_string(repository().join("README.md")).context("README.md")?;
    let block = readme
        .split_once(OPENING)
        .and_then(|(_, rest)| rest.split_once("```"))
        .with_context(|| format!("README.md has no block that opens with {OPENING:?}"))?;
    Ok(block.0.into())
}

fn shell(lab: &Lab, commands: &str) -> Result<()> {
    let mut bash = lab.command("bash");
    bash.args(["-euo", "pipefail", "-c", commands])
        .env("IMAGE", "localhost/spoolship")
        .env("BROKER", LAB_BROKER);
    output(&mut bash).map(drop)
}
