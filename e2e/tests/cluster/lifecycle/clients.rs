//! A client posts events through the Service while its node's agent is replaced.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::json;
use spoolship_e2e::kafka::{Kafka, LAB_BROKER};
use spoolship_e2e::kubectl::text;
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::wait::wait_for;

use crate::Test;
use crate::backlog::Scene;
use crate::operator::pipeline::{IN_NAMESPACE, Pipeline};

pub const TESTS: &[Test] = &[(
    "a_client_sees_only_refusals_that_it_can_retry",
    a_client_sees_only_refusals_that_it_can_retry,
)];

const NAME: &str = "posted";
/// Prints each request's number and status. The status is 000 if the connection failed.
const CLIENT: &str = r#"for n in $(seq 3000); do
  curl --silent --output /dev/null --max-time 2 --write-out "$n %{http_code}\n" \
    --json "{\"message\": \"$n\"}" "$0"
  sleep 0.1
done"#;

fn a_client_sees_only_refusals_that_it_can_retry(lab: &Lab) -> Result<()> {
    let kafka = Kafka::start(lab)?;
    kafka.create_topic(NAME, 1)?;
    lab.load_image(&lab.folder().join("curl.tar"))?;
    let inputs = json!({"inputs": [{"name": "api", "http": {"port": 8080}}]});
    let pipeline = Pipeline::create(lab, NAME, Scene::spec(NAME, LAB_BROKER, inputs))?;
    pipeline.agents()?;
    let service = lab.get(&["service", &format!("spoolship-{NAME}"), IN_NAMESPACE])?;
    let url = format!(
        "http://{}:8080/v1/events",
        text(&service, "/spec/clusterIP")?
    );
    let container = json!({"name": "curl", "image": "localhost/curl:lab", "command": ["sh", "-c", CLIENT, url]});
    let spec = json!({"nodeName": NODES[0], "terminationGracePeriodSeconds": 1, "containers": [container]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": NAME}, "spec": spec});
    lab.apply(&pod.to_string())?;

    wait_for_success(lab, 0)?;
    pipeline.edit(json!({"spool": {"maxSize": "512Mi"}}))?;
    pipeline.agents()?;
    let so_far = lab.kubectl(&["logs", NAME])?.lines().count();
    let answers = wait_for_success(lab, so_far)?;
    lab.kubectl(&["delete", "pod", NAME])?;

    let mut acknowledged = BTreeSet::new();
    for (number, status) in answers.lines().filter_map(|line| line.split_once(' ')) {
        ensure!(
            matches!(status, "200" | "503" | "000"),
            "{number}: {status}"
        );
        acknowledged.extend((status == "200").then(|| json!(number).to_string()));
    }
    wait_for("every acknowledged event", || {
        let records = kafka.read(NAME)?;
        let arrived = records.iter().map(|it| it.event["message"].to_string());
        let arrived = arrived.collect();
        let missing: Vec<_> = acknowledged.difference(&arrived).collect();
        ensure!(missing.is_empty(), "these are missing: {missing:?}");
        Ok(())
    })
}

/// Returns the client's log, once a request after this many has succeeded.
fn wait_for_success(lab: &Lab, after: usize) -> Result<String> {
    wait_for("a request to succeed", || {
        let log = lab.kubectl(&["logs", NAME])?;
        let mut later = log.lines().skip(after);
        ensure!(later.any(|line| line.ends_with(" 200")), "{log}");
        Ok(log)
    })
}
