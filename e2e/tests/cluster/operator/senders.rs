//! Debian's curl, in a pod on each node, posts to examples/http.yaml through its Service.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kafka::{Kafka, LAB_BROKER, Offsets};
use spoolship_e2e::kubectl::{is_ready, text};
use spoolship_e2e::lab::{Lab, NODES, OPERATOR_NAMESPACE};
use spoolship_e2e::pki::Identity;
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::{quickstart, repository};

use super::pipeline::{IN_NAMESPACE, Pipeline};

/// The example's pipeline and its topic.
const NAME: &str = "events";
const TOKEN: &str = "a-senders-token";
/// Each has a connection of its own, which a Service that ignored nodes would route at random.
const REQUESTS: usize = 10;
/// curl's exit codes for a connection that was refused or timed out.
const NO_CONNECTION: [&str; 2] = ["7", "28"];

/// The message of an event, and its `host.name`.
type Events = BTreeSet<(String, String)>;

pub fn curl_reaches_the_agent_of_its_own_node(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    let kafka = Kafka::start(lab)?;
    kafka.create_topic(NAME, 2)?;
    start_senders(lab, &create_secrets(lab)?)?;
    let example = fs::read_to_string(repository().join("examples/http.yaml"))?;
    let example = example.replace("kafka.kafka.svc:9092", LAB_BROKER);
    let pipeline = Pipeline::apply(lab, NAME, &example)?;
    pipeline.agents()?;
    let service = lab.get(&["service", &format!("spoolship-{NAME}"), IN_NAMESPACE])?;
    let mut curl = Curl {
        lab,
        cluster_ip: text(&service, "/spec/clusterIP")?,
        origin: "https://api.lab:8080",
    };

    let mut sent = Events::new();
    for node in NODES {
        curl.wait_for_status(node, 401)?;
        sent.extend(curl.post(node, "Spooled")?.map(|text| (text, node.into())));
    }
    wait_for("the spooled events", || expect_in(&kafka, &sent))?;
    for node in NODES {
        sent.extend(
            curl.post(node, "Delivered")?
                .map(|text| (text, node.into())),
        );
        expect_in(&kafka, &sent)?;
    }

    // A privileged port, and a sender whose node has no agent.
    let [served, other] = NODES;
    pipeline.edit(json!({
        "inputs": [{"name": "low", "http": {"port": 80}, "acknowledge": "Delivered"}],
        "agent": {"nodeSelector": {"kubernetes.io/hostname": served}},
    }))?;
    pipeline.wait_for_reason("RolledOut", "1 of 1")?;
    curl.origin = "http://api.lab:80";
    curl.wait_for_status(served, 405)?;
    let answer = curl.run(other, "send || echo $?")?;
    ensure!(
        NO_CONNECTION.contains(&answer.trim()),
        "the sender left its node: {answer}"
    );
    pipeline.edit(json!({"service": {"internalTrafficPolicy": "Cluster"}}))?;
    curl.wait_for_status(other, 405)?;
    sent.extend(
        curl.post(other, "Delivered")?
            .map(|text| (text, served.into())),
    );
    expect_in(&kafka, &sent)?;

    lab.kubectl(&["delete", "secret", "api-token", "api-tls", IN_NAMESPACE])?;
    lab.kubectl(&["delete", "pods", "--selector=app=curl"])
        .map(drop)
}

/// Returns the certificate of the authority that senders must trust.
fn create_secrets(lab: &Lab) -> Result<String> {
    let identity = Identity::issue(lab, "senders", "api")?;
    let tls = json!({
        "tls.crt": fs::read_to_string(identity.certificate)?,
        "tls.key": fs::read_to_string(identity.key)?,
    });
    for (name, data) in [("api-token", json!({"token": TOKEN})), ("api-tls", tls)] {
        let metadata = json!({"name": name, "namespace": OPERATOR_NAMESPACE});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        lab.apply(&secret.to_string())?;
    }
    Ok(fs::read_to_string(identity.ca)?)
}

fn start_senders(lab: &Lab, authority: &str) -> Result<()> {
    lab.load_image(&lab.folder().join("curl.tar"))?;
    for node in NODES {
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": format!("curl-{node}"), "labels": {"app": "curl"}},
            "spec": {"nodeName": node, "containers": [{"name": "curl", "image": "localhost/curl:lab"}]},
        });
        lab.apply(&pod.to_string())?;
    }
    for pod in NODES.map(|node| format!("curl-{node}")) {
        wait_for(&format!("{pod} to start"), || {
            ensure!(is_ready(&lab.get(&["pod", &pod])?), "it is not ready");
            Ok(())
        })?;
        lab.kubectl_with_input(
            &["exec", "--stdin", &pod, "--", "tee", "/ca.pem"],
            authority,
        )?;
    }
    Ok(())
}

struct Curl<'a> {
    lab: &'a Lab,
    cluster_ip: &'a str,
    origin: &'a str,
}

impl Curl<'_> {
    /// Runs `script` on `node`, with `send` as a curl that knows the URL.
    fn run(&self, node: &str, script: &str) -> Result<String> {
        let (ip, origin) = (self.cluster_ip, self.origin);
        // The lab's Services have no DNS names.
        let script = format!(
            "send() {{ curl --silent --show-error --connect-timeout 5 --cacert /ca.pem \
             --connect-to ::{ip}: \"$@\" {origin}/v1/events; }}; {script}"
        );
        let pod = format!("curl-{node}");
        self.lab
            .kubectl(&["exec", &pod, "--", "sh", "-ec", &script])
    }

    /// kube-proxy learns of a ready agent a little later than the pipeline's status does. The
    /// request can add no event: it is a GET, or for 401 a POST with a wrong token.
    fn wait_for_status(&self, node: &str, status: u16) -> Result<()> {
        let request = match status {
            401 => "--oauth2-bearer wrong --json {}",
            _ => "",
        };
        let script = format!("send --output /dev/null --write-out '%{{http_code}}' {request}");
        wait_for(&format!("the Service to answer on {node}"), || {
            let answer = self.run(node, &script)?;
            ensure!(answer == status.to_string(), "it answers {answer}");
            Ok(())
        })
    }

    /// Posts one event at a time, and returns the messages, all of which were acknowledged.
    fn post(&self, node: &str, mode: &str) -> Result<impl Iterator<Item = String> + use<>> {
        let label = format!("{mode} from {node} to {}", self.origin);
        let script = format!(
            "for n in $(seq {REQUESTS}); do send --fail-with-body --oauth2-bearer {TOKEN} \
             --header 'X-Acknowledge: {mode}' --json \"{{\\\"message\\\": \\\"{label} $n\\\"}}\"; done"
        );
        let answers = self.run(node, &script)?;
        ensure!(answers.lines().count() == REQUESTS, "{answers}");
        for answer in answers.lines() {
            let answer: Value = serde_json::from_str(answer)?;
            let is_taken = answer["accepted"] == 1 && answer["acknowledge"] == mode;
            ensure!(is_taken, "{answer}");
        }
        Ok((1..=REQUESTS).map(move |number| format!("{label} {number}")))
    }
}

fn expect_in(kafka: &Kafka, sent: &Events) -> Result<()> {
    let mut arrived = Events::new();
    kafka.scan(NAME, &mut Offsets::new(), |record| {
        let event: Value = serde_json::from_slice(record)?;
        let field = |pointer| text(&event, pointer).map(String::from);
        arrived.insert((field("/message")?, field("/host/name")?));
        Ok(())
    })?;
    let differing: Vec<_> = arrived.symmetric_difference(sent).collect();
    ensure!(
        differing.is_empty(),
        "only sent or only in Kafka: {differing:?}"
    );
    Ok(())
}
