//! The lab's Prometheus.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::kubectl::text;
use crate::lab::Lab;

const QUERY_URL: &str = "http://10.200.0.1:9090/api/v1/query";

/// Prometheus runs until this is dropped.
pub struct Prometheus<'a>(&'a Lab);

impl<'a> Prometheus<'a> {
    pub fn start(lab: &'a Lab) -> Result<Self> {
        lab.script("prometheus.sh", &["start"])?;
        Ok(Self(lab))
    }

    pub fn start_with(lab: &'a Lab, config: &Value) -> Result<Self> {
        let file = lab.folder().join("prometheus.json");
        fs::write(&file, config.to_string())?;
        lab.script("prometheus.sh", &["start", &file.to_string_lossy()])?;
        Ok(Self(lab))
    }

    /// The value of a PromQL expression, which must give exactly one series.
    pub fn value(&self, expression: &str) -> Result<f64> {
        match self.series(expression)?.as_slice() {
            [(_, value)] => Ok(*value),
            all => bail!("`{expression}` does not give one series: {all:?}"),
        }
    }

    /// The labels and the value of each series that a PromQL expression gives.
    pub fn series(&self, expression: &str) -> Result<Vec<(Value, f64)>> {
        let body = self.0.on_network(|| {
            let request = http_client().get(QUERY_URL).query("query", expression);
            Ok(request.call()?.body_mut().read_to_string()?)
        });
        let answer: Value = serde_json::from_str(&body.context(expression.to_owned())?)?;
        let all = answer["data"]["result"].as_array().into_iter().flatten();
        all.map(|one| Ok((one["metric"].clone(), text(one, "/value/1")?.parse()?)))
            .collect()
    }
}

impl Drop for Prometheus<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.0.script("prometheus.sh", &["stop"]) {
            eprintln!("{error:#}");
        }
    }
}

/// A client for local servers: it ignores the environment's proxy, and does not hang.
pub fn http_client() -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .timeout_global(Some(Duration::from_secs(10)));
    config.build().into()
}
