//! The chart's monitoring objects, read as the Prometheus Operator and Grafana would read them.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kubectl::text;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::repository;

use crate::operator::pipeline::IN_NAMESPACE;

pub const CHART: &str = "charts/spoolship";
pub const EVERYTHING: &str = "--values=charts/spoolship/ci/everything-values.yaml";
/// As in monitoring/scrape.yaml.
pub const ANNOTATIONS_JOB: &str = "spoolship";

pub struct Rendered(Vec<Value>);

impl Rendered {
    pub fn new(lab: &Lab) -> Result<Self> {
        let no_crd = "--set=crd.install=false";
        let yaml = lab.helm(&["template", "s", CHART, IN_NAMESPACE, EVERYTHING, no_crd])?;
        let objects = yaml.split("\n---\n").map(serde_yaml::from_str);
        Ok(Self(objects.collect::<Result<_, _>>()?))
    }

    pub fn object(&self, kind: &str, name: &str) -> Result<&Value> {
        let is_it = |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == name;
        let found = self.0.iter().find(is_it);
        found.with_context(|| format!("the chart has no {kind} {name}"))
    }

    /// Loads the rules, and scrapes each pod twice: by its annotations, and by a PodMonitor.
    pub fn prometheus_config(&self, lab: &Lab) -> Result<Value> {
        let rules = lab.folder().join("rules.json");
        fs::write(&rules, self.rule_file()?.to_string())?;
        let plain = fs::read_to_string(repository().join("monitoring/scrape.yaml"))?;
        let mut jobs = vec![serde_yaml::from_str::<Value>(&plain)?["scrape_configs"][0].take()];
        for name in ["spoolship-agent", "spoolship-operator"] {
            jobs.push(job_of(self.object("PodMonitor", name)?)?);
        }
        for job in &mut jobs {
            job["kubernetes_sd_configs"][0]["kubeconfig_file"] =
                json!(lab.folder().join("kubeconfig"));
        }
        Ok(json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [rules],
            "scrape_configs": jobs,
        }))
    }

    fn rule_file(&self) -> Result<&Value> {
        Ok(&self.object("PrometheusRule", "spoolship")?["spec"])
    }

    /// By the rule's name: its expression and, for an alert, a query that shows it firing.
    pub fn rule_queries(&self) -> Result<Vec<(String, String)>> {
        let mut queries = Vec::new();
        for rule in items(&self.rule_file()?["groups"]).flat_map(|group| items(&group["rules"])) {
            let name = text(rule, "/alert").or_else(|_| text(rule, "/record"))?;
            queries.push((name.into(), text(rule, "/expr")?.into()));
            if rule["alert"].is_string() {
                let firing = format!("ALERTS{{alertname='{name}', alertstate='firing'}}");
                queries.push((name.into(), firing));
            }
        }
        ensure!(!queries.is_empty(), "there are no rules");
        Ok(queries)
    }

    /// By the panel's title or the variable's name, with these pipelines and nodes chosen.
    pub fn dashboard_queries(&self, pipelines: &str, nodes: &str) -> Result<Vec<(String, String)>> {
        let config_map = self.object("ConfigMap", "spoolship-dashboard")?;
        let source = text(config_map, "/data/spoolship.json")?;
        let filled = source
            .replace("$pipeline", pipelines)
            .replace("$node", nodes)
            .replace("$__rate_interval", "2m");
        let dashboard: Value = serde_json::from_str(&filled)?;
        let mut queries = Vec::new();
        for panel in items(&dashboard["panels"]) {
            for target in items(&panel["targets"]) {
                queries.push((text(panel, "/title")?.into(), text(target, "/expr")?.into()));
            }
        }
        let expected = source.matches("\"expr\"").count();
        ensure!(queries.len() == expected, "some of {expected} were missed");
        for variable in items(&dashboard["templating"]["list"]).filter(|v| v["type"] == "query") {
            let arguments = text(variable, "/query")?.strip_prefix("label_values(");
            let arguments = arguments.and_then(|rest| rest.strip_suffix(')')?.rsplit_once(", "));
            let (series, label) = arguments.context("not label_values(SERIES, LABEL)")?;
            // The vector matches a series that lacks the label.
            let query = format!("count by ({label}) ({series}) unless on ({label}) vector(0)");
            queries.push((text(variable, "/name")?.into(), query));
        }
        Ok(queries)
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// For kubectl and for Prometheus.
pub fn selector_text(selector: &Value) -> Result<String> {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let mut terms = Vec::new();
    for (key, value) in labels {
        terms.push(format!("{key}={}", text(value, "")?));
    }
    for term in items(&selector["matchExpressions"]) {
        match text(term, "/operator")? {
            "Exists" => terms.push(text(term, "/key")?.into()),
            other => bail!("the test does not know {other}"),
        }
    }
    Ok(terms.join(","))
}

fn job_of(monitor: &Value) -> Result<Value> {
    let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
    let port_name = "__meta_kubernetes_pod_container_port_name";
    let mut relabelings =
        vec![json!({"action": "keep", "source_labels": [port_name], "regex": endpoint["port"]})];
    relabelings.extend(items(&endpoint["relabelings"]).map(|rule| {
        json!({
            "action": rule["action"],
            "source_labels": rule["sourceLabels"],
            "target_label": rule["targetLabel"],
        })
    }));
    Ok(json!({
        "job_name": monitor["metadata"]["name"],
        "scrape_interval": endpoint["interval"],
        "honor_labels": endpoint["honorLabels"],
        "kubernetes_sd_configs": [{
            "role": "pod",
            "namespaces": {"names": [monitor["metadata"]["namespace"]]},
            "selectors": [{"role": "pod", "label": selector_text(&monitor["spec"]["selector"])?}],
        }],
        "relabel_configs": relabelings,
    }))
}
