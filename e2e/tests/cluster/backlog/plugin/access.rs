//! The plugin under other users' rights and kubeconfigs.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spoolship_e2e::kubectl::text;
use spoolship_e2e::lab::{Lab, OPERATOR_NAMESPACE};
use spoolship_e2e::plugin::Outcome;
use spoolship_e2e::repository;
use spoolship_e2e::wait::wait_for;

use super::has_row;

pub fn the_documented_roles_suffice(lab: &Lab) -> Result<()> {
    let page = fs::read_to_string(repository().join("docs/kubectl.md"))?;
    let block = page.split_once("<!-- plugin-roles -->\n```yaml\n");
    let block = block.and_then(|(_, rest)| rest.split_once("```"));
    let manifests = [
        block.context("the page has no roles")?.0.into(),
        binding(
            "ClusterRole",
            "spoolship-pipelines",
            &["viewer", "reader", "guest"],
        ),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
            "metadata": {"name": "get-pods"},
            "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}],
        })
        .to_string(),
        binding("ClusterRole", "get-pods", &["viewer", "reader", "guest"]),
        binding("Role", "spoolship-status", &["viewer"]),
        binding("Role", "spoolship-events", &["reader"]),
    ];
    let manifests = manifests.join("\n---\n");
    lab.apply(&manifests)?;
    let result = try_each_user(lab);
    lab.kubectl_with_input(&["delete", "--filename=-"], &manifests)?;
    result
}

fn try_each_user(lab: &Lab) -> Result<()> {
    let table = wait_for("the roles to apply", || {
        lab.plugin("dead-letters list seen --as reader")?;
        Ok(lab.plugin("status --as viewer")?.stdout)
    })?;
    ensure!(has_row(&table, "TOTAL kafka 2050"), "{table}");
    let events = lab.plugin("dump seen --node node2 --as reader")?;
    ensure!(events.json_lines()?.len() == 50);
    // Each learns what their rights allow.
    for (user, right, said) in [
        ("reader", "get pods/proxy", "Last error: unknown"),
        ("viewer", "pods/exec", "Queued: unknown"),
        ("guest", "right to list pods", "is selected by the input"),
    ] {
        let partial = wait_for("the right to get pods to apply", || {
            let words = format!("explain shop/seen-node2 --as {user}");
            lab.try_plugin(&words)?.expect(1, &[right])
        })?;
        ensure!(partial.stdout.contains(said), "{partial:?}");
    }
    for (words, right) in [
        (
            "dump seen --as viewer",
            "pods/exec in the namespace spoolship",
        ),
        ("status seen --as reader", "get pods/proxy"),
        ("status seen --as guest", "right to list pods"),
        ("status seen --as stranger", "right to get shipperpipelines"),
    ] {
        let refused = lab.try_plugin(words)?.expect(1, &[right])?;
        ensure!(!refused.stdout.contains("said"), "{refused:?}");
    }
    Ok(())
}

fn binding(kind: &str, role: &str, users: &[&str]) -> String {
    let group = "rbac.authorization.k8s.io";
    let subject = |user| json!({"apiGroup": group, "kind": "User", "name": user});
    json!({
        "apiVersion": format!("{group}/v1"), "kind": format!("{kind}Binding"),
        "metadata": {"name": role, "namespace": (kind == "Role").then_some(OPERATOR_NAMESPACE)},
        "roleRef": {"apiGroup": group, "kind": kind, "name": role},
        "subjects": Vec::from_iter(users.iter().map(subject)),
    })
    .to_string()
}

pub fn credentials_are_found_as_kubectl_finds_them(lab: &Lab) -> Result<()> {
    let own = lab.kubectl(&["config", "view", "--raw", "--output=json"])?;
    let own = serde_json::from_str(&own)?;
    let token = text(&own, "/users/0/user/token")?;
    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    let exec = json!({"apiVersion": version, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never"});
    let extra = json!({
        "apiVersion": "v1", "kind": "Config",
        "users": [{"name": "helped", "user": {"exec": exec}}],
        "contexts": [{"name": "helped", "context": {"cluster": "lab", "user": "helped"}}],
    });
    let folder = tempfile::tempdir()?;
    let extra_path = folder.path().join("extra");
    fs::write(&extra_path, extra.to_string())?;
    let (extra, lab_folder) = (extra_path.display(), lab.folder().display());

    // The lab's scripts set KUBECONFIG, so the list is given inside them.
    let mut listed = lab.command("env");
    listed.arg(format!(
        "KUBECONFIG={extra}.absent:{extra}:{lab_folder}/kubeconfig"
    ));
    listed.arg(spoolship_e2e::plugin::program()?);
    listed.args("dump seen --limit 1 --context helped".split(' '));
    ensure!(
        Outcome::of(&mut listed, "")?
            .expect(0, &[])?
            .json_lines()?
            .len()
            == 1
    );

    let server = text(&own, "/clusters/0/cluster/server")?;
    let flags = format!(
        "--kubeconfig {extra} --server {server} --certificate-authority {lab_folder}/ca.pem"
    );
    lab.plugin(&format!("status seen {flags} --token {token}"))?;
    (lab.try_plugin("status seen --token outdated")?).expect(1, &["credentials"])?;
    (lab.try_plugin("status seen --context helped")?).expect(2, &["no context named"])?;
    Ok(())
}
