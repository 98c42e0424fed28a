//! Whoever can write to a collected folder must not get the agent to ship its own credentials.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use serde_json::json;
use spoolship_e2e::lab::{Lab, OPERATOR_NAMESPACE};
use spoolship_e2e::quickstart;
use spoolship_e2e::wait::wait_for;

use super::shipper::Shipper;

const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const SECRET: &str = "/run/spoolship/secrets/linked/token";

pub fn no_link_leads_to_the_token(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "stringData": {"token": "private"},
        "metadata": {"name": "linked", "namespace": OPERATOR_NAMESPACE},
    });
    lab.apply(&secret.to_string())?;
    // The second input gives the agent its token, and the third the Secret.
    let bearer = json!({"secretKeyRef": {"name": "linked", "key": "token"}});
    let inputs = json!([
        {"name": "app", "files": {"paths": ["/var/log/linked/*.log"]}},
        {"name": "pods", "containers": {"namespaces": {"include": ["nowhere"]}}},
        {"name": "api", "http": {"port": 8080, "bearerToken": bearer}},
    ]);
    let shipper = Shipper::start(lab, "links", inputs)?;
    let agent = shipper.agents()?.remove(0);
    let folder = lab.folder().join(&agent.node).join("log/linked");
    for (target, link) in [(TOKEN, "token.log"), (SECRET, "secret.log")] {
        symlink(target, folder.join(link))?;
        wait_for("the agent to refuse the link", || {
            let log = lab.kubectl(&["logs", &agent.name, "--namespace", OPERATOR_NAMESPACE])?;
            let refusal = |line: &str| line.contains(link) && line.contains("private files");
            ensure!(log.lines().any(refusal), "it says:\n{log}");
            Ok(())
        })?;
        // Warnings are throttled, so the next one must not stand behind this.
        fs::remove_file(folder.join(link))?;
    }
    symlink(TOKEN, folder.join("token.log"))?;
    symlink(SECRET, folder.join("secret.log"))?;

    // Like the token it has no newline, so it waits as long before it is shipped.
    fs::write(folder.join("target"), "harmless")?;
    symlink("/var/log/linked/target", folder.join("other.log"))?;
    wait_for("the other link to be followed", || {
        ensure!(
            shipper.kafka.count(shipper.name)? > 0,
            "nothing has arrived"
        );
        Ok(())
    })?;
    shipper.settle()?;
    for record in shipper.kafka.read(shipper.name)? {
        let from = &record.event["log"]["file"]["path"];
        ensure!(
            record.event["message"] == "harmless",
            "text from {from} was shipped"
        );
    }
    fs::remove_dir_all(folder)?;
    lab.kubectl(&[
        "delete",
        "secret",
        "linked",
        "--namespace",
        OPERATOR_NAMESPACE,
    ])?;
    shipper.finish(&[])
}
