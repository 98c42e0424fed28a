//! Secrets and ConfigMaps that are missing, wrong and then corrected, under running agents.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::delivery::Delivery;
use spoolship_e2e::kafka::{Kafka, LAB_BROKER, LAB_BROKER_SASL_SSL, PASSWORD, USER};
use spoolship_e2e::kubectl::{AgentPod, text};
use spoolship_e2e::lab::{Lab, NODES, OPERATOR_NAMESPACE};
use spoolship_e2e::operator;
use spoolship_e2e::quickstart;
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::workload::{self, Writer};

use super::pipeline::{IN_NAMESPACE, Pipeline};

const WRONG_PASSWORD: &str = "a-mistyped-one";
/// The pipeline, the workload's pod and container, the Secret and the ConfigMap.
const NAME: &str = "guarded";
/// The outputs, each with a topic of its name.
const OPEN: &str = "open";
const SECURE: &str = "secure";

pub fn a_missing_or_wrong_secret_delays_only_its_output(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    let kafka = Kafka::start(lab)?;
    kafka.create_topic(OPEN, 1)?;
    kafka.create_topic(SECURE, 1)?;
    // Neither a missing key nor a missing object may stop the pods.
    put(lab, "ConfigMap", json!({"other": ""}))?;
    let pipeline = Pipeline::create(lab, NAME, spec())?;
    let agents = pipeline.agents()?;
    let agent = &agents[0];
    let mut writer = workload::start_pod(lab, NAME, NODES[0], &[NAME])?.remove(0);
    writer.write(lab, 300)?;
    wait_for_lines(&kafka, OPEN, &writer)?;

    let authority = fs::read_to_string(lab.folder().join("pki/kafka/ca.pem"))?;
    put(lab, "ConfigMap", json!({"ca.crt": authority}))?;
    let mut shown = wait_for_error(lab, agent, "key password of Secret guarded")?;
    put(lab, "Secret", json!({"password": WRONG_PASSWORD}))?;
    shown += &wait_for_error(lab, agent, "Kafka refused the credentials")?;
    writer.write(lab, 300)?;
    wait_for_lines(&kafka, OPEN, &writer)?;
    ensure!(
        kafka.count(SECURE)? == 0,
        "lines arrived without a password"
    );

    put(lab, "Secret", json!({"password": format!("{PASSWORD}\n")}))?;
    wait_for_lines(&kafka, SECURE, &writer)?;
    wait_for("the output to be drained and well", || {
        let status = secure_status(lab, agent)?;
        let is_well = status["lastError"].is_null() && status["depthEvents"] == 0;
        let lost_none = status["rejectedEvents"] == 0 && status["deadLetters"] == 0;
        ensure!(is_well && lost_none, "{status}");
        Ok(())
    })?;
    ensure!(pipeline.agents()? == agents, "an agent was restarted");

    shown += &all_that_is_shown(lab, agent)?;
    for password in [PASSWORD, WRONG_PASSWORD] {
        let leak = shown.lines().find(|line| line.contains(password));
        ensure!(leak.is_none(), "a password is shown: {leak:?}");
    }
    lab.kubectl(&["delete", "secret,configmap", NAME, IN_NAMESPACE])?;
    lab.kubectl(&["delete", "namespace", workload::NAMESPACE, "--wait=false"])
        .map(drop)
}

fn spec() -> Value {
    let password = json!({"secretKeyRef": {"name": NAME, "key": "password"}});
    json!({
        "inputs": [{"name": "pods", "containers": {"containerNames": {"include": [NAME]}}}],
        "outputs": [
            {"name": OPEN, "kafka": {"brokers": [LAB_BROKER], "topic": OPEN}},
            {"name": SECURE, "kafka": {
                "brokers": [LAB_BROKER_SASL_SSL], "topic": SECURE,
                "tls": {"ca": {"configMapKeyRef": {"name": NAME, "key": "ca.crt"}}},
                "sasl": {"mechanism": "Plain", "username": USER, "password": password},
            }},
        ],
    })
}

fn put(lab: &Lab, kind: &str, data: Value) -> Result<()> {
    let metadata = json!({"name": NAME, "namespace": OPERATOR_NAMESPACE});
    let field = if kind == "Secret" {
        "stringData"
    } else {
        "data"
    };
    let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: data});
    lab.apply(&object.to_string()).map(drop)
}

fn wait_for_lines(kafka: &Kafka, topic: &str, writer: &Writer) -> Result<()> {
    let mut written: Vec<_> = (1..=writer.written).map(writer.line).collect();
    written.sort();
    wait_for(&format!("every line in topic {topic}"), || {
        let delivery = Delivery::new(kafka.read(topic)?)?;
        let records = delivery.events.values().flatten();
        let messages = records.map(|record| text(&record.event, "/message"));
        let mut arrived = messages.collect::<Result<Vec<_>>>()?;
        // The runtime may reorder the two streams.
        arrived.sort();
        ensure!(arrived == written, "it has {} events", arrived.len());
        Ok(())
    })
}

fn fetch(lab: &Lab, agent: &AgentPod, page: &str) -> Result<String> {
    let pod = &agent.name;
    let url = format!("/api/v1/namespaces/{OPERATOR_NAMESPACE}/pods/{pod}:9598/proxy/{page}");
    lab.kubectl(&["get", "--raw", &url])
}

fn secure_status(lab: &Lab, agent: &AgentPod) -> Result<Value> {
    let status: Value = serde_json::from_str(&fetch(lab, agent, "status")?)?;
    let mut outputs = status["outputs"].as_array().into_iter().flatten();
    let secure = outputs.find(|output| output["name"] == SECURE);
    secure.cloned().context("/status lacks the output")
}

/// Returns the status that has the error.
fn wait_for_error(lab: &Lab, agent: &AgentPod, words: &str) -> Result<String> {
    wait_for(&format!("/status to say {words:?}"), || {
        let status = secure_status(lab, agent)?;
        let error = text(&status, "/lastError")?.to_lowercase();
        ensure!(error.contains(&words.to_lowercase()), "{status}");
        Ok(status.to_string())
    })
}

fn all_that_is_shown(lab: &Lab, agent: &AgentPod) -> Result<String> {
    let objects = "shipperpipelines,daemonsets,pods,configmaps,events";
    let texts = [
        fetch(lab, agent, "status")?,
        fetch(lab, agent, "metrics")?,
        lab.kubectl(&["logs", &agent.name, IN_NAMESPACE])?,
        lab.kubectl(&["logs", operator::PODS, "--tail=-1", IN_NAMESPACE])?,
        lab.kubectl(&["get", objects, "--all-namespaces", "--output=yaml"])?,
    ];
    Ok(texts.join("\n"))
}
