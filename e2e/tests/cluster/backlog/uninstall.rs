//! The chart comes and goes under a pipeline, with Helm 3 and 4.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::command::output;
use spoolship_e2e::kafka::LAB_BROKER;
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::{operator, quickstart, repository};

use super::Scene;
use crate::Test;
use crate::operator::pipeline::{IN_NAMESPACE, Pipeline};

pub const TESTS: &[Test] = &[
    (
        "the_operator_is_restricted_and_agents_are_not",
        the_operator_is_restricted_and_agents_are_not,
    ),
    (
        "agents_outlast_an_uninstall_and_a_reinstall_ends_a_deletion",
        agents_outlast_an_uninstall_and_a_reinstall_ends_a_deletion,
    ),
];

const NAME: &str = "orphan";
const RELEASE: &str = "spoolship charts/spoolship --namespace spoolship --wait";

fn the_operator_is_restricted_and_agents_are_not(lab: &Lab) -> Result<()> {
    let nowhere = json!({"agent": {"nodeSelector": {"absent": "label"}}});
    let pipeline = Pipeline::create(lab, "admitted", nowhere)?;
    let agent = wait_for("the DaemonSet", || pipeline.daemon_set())?;
    let operator = lab.get(&["deployment/spoolship-operator", IN_NAMESPACE])?;
    let label = |change: &str| {
        let label = format!("pod-security.kubernetes.io/enforce{change}");
        lab.kubectl(&["label", "--overwrite", "namespace/spoolship", &label])
    };
    let admit = |workload: &Value| {
        let spec = &workload["spec"]["template"]["spec"];
        let pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "t"}, "spec": spec});
        let create = ["create", "--dry-run=server", "--filename=-", IN_NAMESPACE];
        lab.kubectl_with_input(&create, &pod.to_string())
    };
    let refuses_agents = |level: &str| {
        label(&format!("={level}"))?;
        wait_for("the level to be enforced", || {
            let refusal = admit(&agent).err().context("the agent is admitted")?;
            let words = format!("violates PodSecurity \"{level}");
            ensure!(refusal.to_string().contains(&words), "{refusal}");
            Ok(())
        })
    };
    let outcome = refuses_agents("baseline")
        .and_then(|()| refuses_agents("restricted"))
        .and_then(|()| admit(&operator))
        .and_then(|_| label("=privileged"))
        .and_then(|_| wait_for("the agent to be admitted", || admit(&agent)));
    label("-")?;
    outcome.map(drop)
}

fn agents_outlast_an_uninstall_and_a_reinstall_ends_a_deletion(lab: &Lab) -> Result<()> {
    let mut scene = Scene::start(lab, NAME, LAB_BROKER, json!({"deletionPolicy": "Drain"}))?;
    scene.write_everywhere(100)?;
    scene.wait_for_lines([100; 2])?;

    lab.helm(&["uninstall", "spoolship", IN_NAMESPACE, "--wait"])?;
    wait_for("the operators to go", || {
        let operators = lab.list(&["pods", operator::PODS, IN_NAMESPACE])?;
        ensure!(operators.is_empty(), "one is left");
        Ok(())
    })?;
    // GKE would refuse the next agents without it.
    lab.get(&["resourcequota/spoolship-node-critical", IN_NAMESPACE])?;
    let agents = format!("--selector=spoolship.dev/pipeline={NAME}");
    lab.kubectl(&["delete", "pods", &agents, IN_NAMESPACE])?;
    lab.kubectl(&["delete", "shipperpipeline", NAME, "--wait=false"])?;
    scene.write_everywhere(100)?;
    let delivery = scene.wait_for_lines([200; 2])?;
    for writer in &scene.writers {
        // This comes from the API server, so the new agents have their rights.
        let last = delivery.events[&writer.container].last();
        let event = &last.context("no event")?.event;
        ensure!(event["container"]["image"].is_object(), "{event}");
    }
    let spools = NODES.map(|node| lab.folder().join(node).join("lib/spoolship").join(NAME));
    ensure!(spools.iter().all(|spool| spool.exists()), "no spools");

    scene.write_everywhere(100)?;
    with_helm_3(lab, &format!("helm install {RELEASE}"))?;
    wait_for("the deletion to end", || {
        ensure!(lab.list(&["shipperpipelines"])?.is_empty(), "it has not");
        Ok(())
    })?;
    ensure!(
        !spools.iter().any(|spool| spool.exists()),
        "a spool is left"
    );
    scene.wait_for_lines([300; 2])?;
    drop(scene);

    let change = "--set monitoring.dashboard.enabled=true";
    with_helm_3(lab, &format!("helm upgrade {RELEASE} {change}"))?;
    lab.get(&["configmap/spoolship-dashboard", IN_NAMESPACE])?;
    remove_everything(lab)?;
    quickstart::install_chart(lab)
}

/// By the block of the docs, as it is written.
fn remove_everything(lab: &Lab) -> Result<()> {
    let page = fs::read_to_string(repository().join("docs/operator.md"))?;
    let block = page.split_once("<!-- remove everything -->\n```sh\n");
    let block = block.and_then(|(_, rest)| rest.split_once("```"));
    with_helm_3(lab, block.context("the docs have no such block")?.0)?;
    let kinds = "crds,clusterroles,clusterrolebindings,priorityclasses,\
        serviceaccounts,roles,rolebindings,leases,configmaps,deployments,daemonsets,pdb";
    let all = lab.kubectl(&["get", kinds, "--all-namespaces", "--output=name"])?;
    let left: Vec<_> = all.lines().filter(|l| l.contains("spoolship")).collect();
    ensure!(left.is_empty(), "these are left: {left:?}");
    Ok(())
}

fn with_helm_3(lab: &Lab, commands: &str) -> Result<()> {
    let script =
        format!("PATH=$HELM3_DIR/bin:$PATH; [[ $(helm version) = *'\"v3.'* ]]\n{commands}");
    output(lab.command("bash").args(["-euc", &script])).map(drop)
}
