//! The operator's replicas.

use anyhow::{Context, Result};

use crate::kubectl::text;
use crate::lab::{Lab, OPERATOR_NAMESPACE};

/// For kubectl.
pub const PODS: &str = "--selector=app.kubernetes.io/component=operator";

/// The pod that holds the Lease. Fails between two leaders.
pub fn leader(lab: &Lab) -> Result<String> {
    let lease = lab.get(&["lease/spoolship-operator", "-n", OPERATOR_NAMESPACE])?;
    Ok(text(&lease, "/spec/holderIdentity")?.into())
}

/// One of the leader's metrics, without the prefix.
pub fn metric(lab: &Lab, series: &str) -> Result<f64> {
    metric_of(lab, &leader(lab)?, series)
}

pub fn metric_of(lab: &Lab, pod: &str, series: &str) -> Result<f64> {
    let url = format!("/api/v1/namespaces/{OPERATOR_NAMESPACE}/pods/{pod}:9599/proxy/metrics");
    let metrics = lab.kubectl(&["get", "--raw", &url])?;
    let prefix = format!("spoolship_operator_{series} ");
    let value = metrics.lines().find_map(|line| line.strip_prefix(&prefix));
    Ok(value
        .with_context(|| format!("no {series} in {metrics}"))?
        .parse()?)
}
