//! The chart's alerts and dashboard, against pipelines in trouble.

use std::collections::BTreeSet;
use std::fs;
use std::iter::repeat_with;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kafka::{Kafka, LAB_BROKER};
use spoolship_e2e::kubectl::{is_ready, text};
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::prometheus::Prometheus;
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::{operator, quickstart};

use super::DEAD_BROKER;
use super::status::failing_inputs;
use crate::Test;
use crate::operator::pipeline::{IN_NAMESPACE, Pipeline};
use rendered::{ANNOTATIONS_JOB, CHART, EVERYTHING, Rendered, items, selector_text};

mod rendered;

pub const TESTS: &[Test] = &[(
    "every_alert_fires_and_every_query_has_data",
    every_alert_fires_and_every_query_has_data,
)];

const TROUBLED: &str = "troubled";
const ABANDONED: &str = "SpoolshipBacklogAbandoned";
const NOT_SCRAPED: &str = "SpoolshipAgentNotScraped";
const OPERATOR_DOWN: &str = "SpoolshipOperatorDown";

fn every_alert_fires_and_every_query_has_data(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    lab.helm(&[
        "upgrade",
        "spoolship",
        CHART,
        IN_NAMESPACE,
        "--reuse-values",
        EVERYTHING,
        // The lab has no Prometheus Operator.
        "--set=monitoring.podMonitor.enabled=false,monitoring.prometheusRule.enabled=false",
        "--wait",
    ])?;
    let outcome = wait_for_old_operators_to_go(lab).and_then(|()| watch_trouble(lab));
    lab.helm(&["rollback", "spoolship", IN_NAMESPACE, "--wait"])?;
    outcome?;
    Ok(fs::remove_dir_all(flood_folder(lab))?)
}

/// One scrape of their counters would raise an alert about an earlier test's spools.
fn wait_for_old_operators_to_go(lab: &Lab) -> Result<()> {
    wait_for("the old operators to go", || {
        for pod in lab.list(&["pods", operator::PODS, IN_NAMESPACE])? {
            let annotations = &pod["metadata"]["annotations"];
            ensure!(annotations["prometheus.io/scrape"] == "true", "one is left");
        }
        Ok(())
    })
}

fn watch_trouble(lab: &Lab) -> Result<()> {
    let rendered = Rendered::new(lab)?;
    let prometheus = Prometheus::start_with(lab, &rendered.prometheus_config(lab)?)?;
    Kafka::start(lab)?.create_topic(TROUBLED, 1)?;
    let troubled = Pipeline::create(lab, TROUBLED, troubled_spec())?;
    let _lossy = Pipeline::create(lab, "lossy", lossy_spec())?;
    wait_for_scrapes(lab, &prometheus, "")?;
    check_policies(lab)?;
    wait_for("a time without alerts", || {
        let agents = prometheus.value("count(count by (pod) (spoolship_queue_info))")?;
        let alerts = prometheus.series("ALERTS")?;
        ensure!(agents == 2.0 && alerts.is_empty(), "{agents}: {alerts:?}");
        Ok(())
    })?;

    let mut queries = rendered.rule_queries()?;
    queries.extend(rendered.dashboard_queries("(troubled|lossy)", NODES[0])?);
    let mut take = |name: &str| -> Vec<_> { queries.extract_if(.., |q| q.0 == name).collect() };
    let [abandoned, not_scraped, operator_down] =
        [ABANDONED, NOT_SCRAPED, OPERATOR_DOWN].map(&mut take);
    let mut never_starts = on_one_node(json!({}));
    never_starts["agent"]["image"] = "localhost/none".into();
    never_starts["agent"]["imagePullPolicy"] = "Never".into();
    let _never_starts = Pipeline::create(lab, "never-starts", never_starts)?;
    let unread = on_one_node(json!({"inputs": failing_inputs()}));
    let _unread = Pipeline::create(lab, "unread", unread)?;
    write_more_than_a_spool(lab)?;
    wait_for_data(&prometheus, queries)?;
    lab.kubectl(&["delete", "shipperpipeline", "never-starts", "--wait=false"])?;

    for (port, queries) in [(9598, not_scraped), (9599, operator_down)] {
        let scrapes = format!("OUTPUT --protocol tcp --dport {port}");
        lab.while_dropping(&[scrapes], || wait_for_data(&prometheus, queries))?;
    }

    troubled.edit(json!({"deletionPolicy": "Drain"}))?;
    lab.kubectl(&["delete", "shipperpipeline", TROUBLED, "--wait=false"])?;
    let scraped = wait_for_scrapes(lab, &prometheus, "spoolship.dev/role=drain");
    troubled.edit(json!({"deletionPolicy": "Discard"}))?;
    scraped?;
    let of_troubled = format!("ALERTS{{alertname='{ABANDONED}', pipeline='{TROUBLED}'}}");
    wait_for_data(
        &prometheus,
        [abandoned, vec![(ABANDONED.into(), of_troubled)]].concat(),
    )
}

/// One output works, one holds the spool until it blocks, and one makes dead letters.
fn troubled_spec() -> Value {
    let kafka = |broker| json!({"brokers": [broker], "topic": TROUBLED});
    let when = json!({"all": [{"field": "message", "equals": "trouble!"}]});
    on_one_node(json!({
        "inputs": [
            flood_input(),
            {"name": "pods", "containers": {"containerNames": {"include": ["operator"]}}},
            {"name": "bus", "kafka": {"brokers": [LAB_BROKER], "topics": [TROUBLED], "group": TROUBLED}},
        ],
        "spool": {"maxSize": "8Mi"},
        "outputs": [
            {"name": "works", "stdout": {}, "when": when},
            {"name": "fails", "kafka": kafka(DEAD_BROKER), "timeout": "1s", "when": when},
            {"name": "rejects", "kafka": kafka(DEAD_BROKER), "giveUpAfter": "1s", "when": when},
        ],
        "deletionPolicy": "Discard",
    }))
}

fn lossy_spec() -> Value {
    on_one_node(json!({
        "inputs": [flood_input()],
        "spool": {"maxSize": "8Mi", "whenFull": "DropOldest"},
        "outputs": [{"name": "fails", "kafka": {"brokers": [DEAD_BROKER], "topic": TROUBLED}}],
        "deletionPolicy": "Discard",
    }))
}

fn flood_input() -> Value {
    json!({"name": "flood", "files": {"paths": ["/var/log/troubled/*.log"]}})
}

fn on_one_node(mut spec: Value) -> Value {
    spec["agent"] = json!({"nodeSelector": {"kubernetes.io/hostname": NODES[0]}});
    spec
}

/// Random, so that it does not compress. Only the first line is for the outputs of `troubled`.
fn write_more_than_a_spool(lab: &Lab) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut text = String::from("trouble!\n");
    for _ in 0..2000 {
        text.extend(repeat_with(|| random.alphanumeric()).take(8000));
        text.push('\n');
    }
    let folder = flood_folder(lab);
    fs::create_dir_all(&folder)?;
    Ok(fs::write(folder.join("flood.log"), text)?)
}

fn flood_folder(lab: &Lab) -> PathBuf {
    lab.folder().join(NODES[0]).join("log/troubled")
}

/// Each query must give a number at some time.
fn wait_for_data(prometheus: &Prometheus, mut queries: Vec<(String, String)>) -> Result<()> {
    ensure!(!queries.is_empty(), "there is nothing to ask");
    wait_for("every query to have data", || {
        let mut empty = Vec::new();
        for query in &queries {
            let series = prometheus.series(&query.1)?;
            if series.iter().all(|(_, value)| value.is_nan()) {
                empty.push(query.clone());
            }
        }
        queries = empty;
        ensure!(queries.is_empty(), "these have none: {queries:#?}");
        Ok(())
    })
}

/// Each selected pod is scraped once by its annotations and once by a PodMonitor, with its node.
fn wait_for_scrapes(lab: &Lab, prometheus: &Prometheus, selector: &str) -> Result<()> {
    wait_for("both kinds of scrape", || {
        let pods = lab.list(&["pods", IN_NAMESPACE, "--selector", selector])?;
        ensure!(!pods.is_empty(), "there are no pods");
        for pod in &pods {
            let (name, node) = (text(pod, "/metadata/name")?, text(pod, "/spec/nodeName")?);
            ensure!(is_ready(pod), "{name} is not ready");
            for test in ["=", "!="] {
                let up = format!("up{{job{test}'{ANNOTATIONS_JOB}', pod='{name}', node='{node}'}}");
                ensure!(prometheus.value(&up)? == 1.0, "{up} is 0");
            }
        }
        Ok(())
    })
}

/// Nothing in the lab enforces a policy, so this reads what the API server has stored.
fn check_policies(lab: &Lab) -> Result<()> {
    let selected = |selector: &Value| -> Result<BTreeSet<String>> {
        let selector = selector_text(selector)?;
        let pods = lab.list(&["pods", IN_NAMESPACE, "--selector", &selector])?;
        let containers = pods.iter().map(|pod| text(pod, "/spec/containers/0/name"));
        containers.map(|name| Ok(name?.into())).collect()
    };
    let only = |container: &str| BTreeSet::from([container.to_owned()]);
    let [operator, agent] = ["spoolship-operator", "spoolship-agent"]
        .map(|name| lab.get(&["networkpolicy", name, IN_NAMESPACE]));
    let (operator, agent) = (operator?["spec"].take(), agent?["spec"].take());
    ensure!(selected(&operator["podSelector"])? == only("operator"));
    ensure!(selected(&agent["podSelector"])? == only("spoolship-agent"));
    ensure!(operator["egress"] == json!([{}]) && agent["egress"] == json!([{}]));

    let poller = &sources(&agent, 9598)[0][0]["podSelector"];
    ensure!(selected(poller)? == only("operator"), "{agent}");
    let prometheus = &sources(&operator, 9599)[0][0];
    ensure!(prometheus["namespaceSelector"].is_object(), "{operator}");
    ensure!(sources(&agent, 9598)[0][1] == *prometheus, "{agent}");
    ensure!(sources(&agent, 9598).as_array().map(Vec::len) == Some(1));
    for port in [80, 5044, 9599, 65535] {
        ensure!(sources(&agent, port) == json!([null]), "{port}: {agent}");
    }
    Ok(())
}

/// The `from` of each ingress rule that covers the port. Null is anyone.
fn sources(policy: &Value, port: u64) -> Value {
    let covers = |range: &Value| {
        let first = range["port"].as_u64();
        (first..=range["endPort"].as_u64().or(first)).contains(&Some(port))
    };
    let rules = items(&policy["ingress"]).filter(|rule| items(&rule["ports"]).any(covers));
    rules.map(|rule| rule["from"].clone()).collect()
}
