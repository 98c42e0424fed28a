//! The lab's Prometheus.

use std::time::Duration;

use anyhow::{Result, bail};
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

    /// The value of a PromQL expression, which must give exactly one series.
    pub fn value(&self, expression: &str) -> Result<f64> {
        let body = self.0.on_network(|| {
            let request = http_client().get(QUERY_URL).query("query", expression);
            Ok(request.call()?.body_mut().read_to_string()?)
        })?;
        let answer: Value = serde_json::from_str(&body)?;
        match answer["data"]["result"].as_array().map(Vec::as_slice) {
            Some([series]) => Ok(text(series, "/value/1")?.parse()?),
            _ => bail!("`{expression}` does not give one series: {body}"),
        }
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
