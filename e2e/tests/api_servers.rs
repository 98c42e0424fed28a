//! The chart and its CRD on the oldest and the newest Kubernetes that the chart is meant for.
//!
//! Each test starts only an API server, in a lab without nodes.

use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spoolship_e2e::command::output;
use spoolship_e2e::kubectl::text;
use spoolship_e2e::lab::{Lab, OPERATOR_NAMESPACE};
use spoolship_e2e::repository;
use spoolship_e2e::suite::{self, Need, trial};

use cases::Judge;

#[path = "../../crds/tests/cases/mod.rs"]
mod cases;

fn main() -> ExitCode {
    let mut trials = vec![
        trial("api_servers::oldest", oldest),
        trial("api_servers::newest", newest),
    ];
    if let Ok(folder) = env::var("SPOOLSHIP_API_SERVER") {
        trials.push(trial("api_servers::other", move || other(&folder)));
    }
    suite::run("api_servers", &[Need::Root, Need::LabPrograms], trials)
}

fn oldest() -> Result<()> {
    let chart = fs::read_to_string(repository().join("charts/spoolship/Chart.yaml"))?;
    let chart: Value = serde_yaml::from_str(&chart)?;
    let range = text(&chart, "/kubeVersion")?;
    let (minor, _) = (range.strip_prefix(">="))
        .and_then(|least| least.split_once(".0-0"))
        .with_context(|| format!("kubeVersion {range:?} does not start like >=1.30.0-0"))?;
    check(&["oldest"], &format!("v{minor}."))
}

fn newest() -> Result<()> {
    let pins = fs::read_to_string(repository().join("e2e/lab/env.sh"))?;
    let version = (pins.lines())
        .find_map(|line| line.strip_prefix("KUBERNETES_VERSION="))
        .context("e2e/lab/env.sh has no KUBERNETES_VERSION")?;
    check(&[], &format!("v{version}"))
}

fn other(folder: &str) -> Result<()> {
    let mut server = Command::new(format!("{folder}/bin/kube-apiserver"));
    let version = output(server.arg("--version"))?;
    check(&[folder], version.trim().trim_start_matches("Kubernetes "))
}

/// `server` is the argument, if any, of `cluster.sh api-server`.
fn check(server: &[&str], expected_version: &str) -> Result<()> {
    let lab = Lab::start_bare()?;
    lab.script("cluster.sh", &[&["api-server"], server].concat())?;
    let about: Value = serde_json::from_str(&lab.kubectl(&["get", "--raw", "/version"])?)?;
    let version = text(&about, "/gitVersion")?;
    ensure!(
        version.starts_with(expected_version),
        "the server is {version}, not {expected_version}"
    );
    install_chart(&lab)?;
    let examples = apply_examples(&lab)?;
    let cases = check_verdicts(&lab)?;
    print!("{version}, {examples} examples, {cases} cases: ");
    Ok(())
}

/// Helm must not wait, since no pod can start.
fn install_chart(lab: &Lab) -> Result<()> {
    let release = ["install", "spoolship", "charts/spoolship"];
    let place = ["--namespace", OPERATOR_NAMESPACE, "--create-namespace"];
    lab.helm(&[release, place].concat())?;
    let crd = "crd/shipperpipelines.spoolship.dev";
    lab.kubectl(&["wait", "--for=condition=Established", crd])
        .map(drop)
}

fn apply_examples(lab: &Lab) -> Result<usize> {
    let mut count = 0;
    for example in fs::read_dir(repository().join("examples"))? {
        let file = format!("--filename={}", example?.path().display());
        lab.kubectl(&["apply", &file])?;
        // Several examples have the same name.
        lab.kubectl(&["delete", &file])?;
        count += 1;
    }
    Ok(count)
}

fn check_verdicts(lab: &Lab) -> Result<usize> {
    let dry_run = ["apply", "--dry-run=server", "--filename=-"];
    let cases = cases::all();
    let mut mismatches = Vec::new();
    for case in &cases {
        let refusal = lab.kubectl_with_input(&dry_run, &case.manifest()).err();
        let refusal = refusal.map(|error| format!("{error:#}"));
        mismatches.extend(case.mismatch(Judge::Server, refusal.as_deref()));
    }
    ensure!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    Ok(cases.len())
}
