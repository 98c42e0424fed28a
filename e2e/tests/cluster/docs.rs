//! The docs' YAML, each piece before the program that it is written for.

use std::fs;

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};
use spoolship_e2e::command::output;
use spoolship_e2e::lab::{Lab, OPERATOR_NAMESPACE};
use spoolship_e2e::{quickstart, repository};

use crate::Test;
use blocks::{Block, Kind};

#[path = "../../../crds/tests/docs/blocks.rs"]
mod blocks;

pub const TESTS: &[Test] = &[("every_block_is_accepted", every_block_is_accepted)];

fn every_block_is_accepted(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    let mut faults = Vec::new();
    for block in blocks::all() {
        let fault = check(lab, &block).err();
        faults.extend(fault.map(|fault| format!("{}: {fault:#}", block.place)));
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));

    for (kind, text) in [
        (Kind::ChartValues, "nodeProtection: {enable: true}"),
        (Kind::ScrapeConfigs, "[{job_name: a, relabel: []}]"),
        (
            Kind::Object,
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, date: {}}",
        ),
    ] {
        let (place, text) = (String::new(), text.into());
        let wrong = Block { place, kind, text };
        ensure!(check(lab, &wrong).is_err(), "{} passes", wrong.text);
    }
    Ok(())
}

fn check(lab: &Lab, block: &Block) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    let path = file.path().to_string_lossy();
    let dry_run = ["apply", "--dry-run=server", "--filename=-"];
    match block.kind {
        Kind::Pipeline => lab.kubectl_with_input(&dry_run, &block.text),
        // The tests of `crds` have those.
        Kind::LocalPipeline => Ok(String::new()),
        Kind::Object => {
            let mut object: Value = serde_yaml::from_str(&block.text)?;
            // The lab lacks the reader's namespaces.
            if let Some(namespace) = object.pointer_mut("/metadata/namespace") {
                *namespace = OPERATOR_NAMESPACE.into();
            }
            lab.kubectl_with_input(&dry_run, &object.to_string())
        }
        Kind::ChartValues => {
            fs::write(&file, &block.text)?;
            let chart = repository().join("charts/spoolship");
            lab.helm(&["template", &chart.to_string_lossy(), "--values", &path])
        }
        Kind::ScrapeConfigs => {
            let mut jobs: Vec<Map<String, Value>> = serde_yaml::from_str(&block.text)?;
            // Debian builds promtool without Kubernetes discovery.
            for job in &mut jobs {
                let discovery = job.remove("kubernetes_sd_configs");
                ensure!(discovery.is_none_or(|d| d == json!([{"role": "pod"}])));
            }
            fs::write(&file, json!({"scrape_configs": jobs}).to_string())?;
            let check = r#". e2e/lab/env.sh && "$PROMTOOL_DIR/usr/bin/promtool" check config "$0""#;
            output(lab.command("bash").args(["-c", check, &path]))
        }
        Kind::Unknown => bail!("no test knows what this is"),
    }
}
