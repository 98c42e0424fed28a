//! The chart's permissions, upgrade and uninstall.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use spoolship_e2e::command::output;
use spoolship_e2e::lab::{Lab, OPERATOR_NAMESPACE};
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::{quickstart, repository};

use super::pipeline::{IN_NAMESPACE, Pipeline};

pub fn permissions_are_narrow(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    for (account, request, allowed) in [
        ("operator", "patch daemonsets --namespace=spoolship", true),
        ("operator", "create daemonsets --namespace=default", false),
        ("operator", "patch services --namespace=spoolship", true),
        ("operator", "create services --namespace=default", false),
        ("operator", "get configmaps --namespace=kube-system", false),
        ("operator", "get secrets --namespace=spoolship", false),
        ("operator", "list secrets --namespace=spoolship", false),
        ("operator", "create pods --namespace=spoolship", true),
        ("operator", "create pods --namespace=default", false),
        ("operator", "patch shipperpipelines", true),
        ("operator", "create shipperpipelines", false),
        ("operator", "delete shipperpipelines", false),
        ("operator", "patch nodes", false),
        ("operator", "update leases/other -n spoolship", false),
        ("operator", "create leases --namespace=kube-system", false),
        ("agent", "watch pods --all-namespaces", true),
        ("agent", "list namespaces", true),
        ("agent", "watch namespaces", true),
        ("agent", "patch namespaces", false),
        ("agent", "delete pods --namespace=spoolship", false),
        ("agent", "get secrets --namespace=spoolship", false),
        ("agent", "list configmaps --namespace=spoolship", false),
    ] {
        let user = format!("--as=system:serviceaccount:{OPERATOR_NAMESPACE}:spoolship-{account}");
        let mut kubectl = lab.command("kubectl");
        let answer = kubectl
            .args(["auth", "can-i", &user])
            .args(request.split(' '))
            .output()?;
        let answer = String::from_utf8(answer.stdout)?;
        ensure!(
            answer.trim() == if allowed { "yes" } else { "no" },
            "may the {account} {request}? {answer}"
        );
    }
    Ok(())
}

pub fn the_crd_is_upgraded_and_kept(lab: &Lab) -> Result<()> {
    let pipeline = Pipeline::create(lab, "kept", json!({}))?;
    let agents = pipeline.agents()?;

    // A later chart, whose CRD has a field that this operator does not know.
    let chart = tempfile::tempdir()?;
    output(
        Command::new("cp")
            .arg("-r")
            .arg(repository().join("charts/spoolship/."))
            .arg(chart.path()),
    )?;
    let crd = chart.path().join("files/crd.yaml");
    let field = "\n              outputs:\n";
    let newer = fs::read_to_string(&crd)?.replace(
        field,
        &format!("\n              future: {{type: string}}{field}"),
    );
    fs::write(crd, newer)?;
    let annotation = "--set=agent.serviceAccount.annotations.role=reader";
    lab.helm(&[
        "upgrade",
        "spoolship",
        &chart.path().to_string_lossy(),
        IN_NAMESPACE,
        "--reuse-values",
        annotation,
    ])?;
    let account = lab.get(&["serviceaccount", "spoolship-agent", IN_NAMESPACE])?;
    ensure!(
        account["metadata"]["annotations"]["role"] == "reader",
        "{account}"
    );
    let future = wait_for("the new field to be accepted", || {
        Pipeline::create(lab, "future", json!({"future": "x"}))
    })?;
    future.wait_for_reason("InvalidSpec", "spec.future: unknown field")?;
    pipeline.edit(json!({"agent": {"maxUnavailable": 1}}))?;
    ensure!(
        pipeline.agents()? == agents,
        "the upgrade replaced the agents"
    );
    drop(future);

    lab.helm(&["uninstall", "spoolship", IN_NAMESPACE, "--wait"])?;
    ensure!(
        lab.list(&["deployments", IN_NAMESPACE])?.is_empty(),
        "the operator is still there"
    );
    let crd = lab.get(&["crd", "shipperpipelines.spoolship.dev"])?;
    ensure!(
        crd["metadata"]["deletionTimestamp"].is_null(),
        "the CRD is being deleted"
    );
    quickstart::install_chart(lab)?;
    pipeline.edit(json!({"agent": {"maxUnavailable": 2}}))?;
    ensure!(
        pipeline.agents()? == agents,
        "reinstalling replaced the agents"
    );
    Ok(())
}
