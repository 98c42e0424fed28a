use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{at, limit, rule, rules};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceSpec {
    /// Which agent a sender reaches. Local: only that of its own node. Cluster: any that is ready.
    /// Default: Local.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub internal_traffic_policy: Option<TrafficPolicy>,
    /// Annotations for the Service.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(
        transform = at("/additionalProperties", limit("maxLength", 16_384)),
        transform = rule(rules::OWN_ANNOTATIONS)
    )]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TrafficPolicy {
    #[default]
    Local,
    Cluster,
}

impl ServiceSpec {
    pub fn internal_traffic_policy(&self) -> TrafficPolicy {
        self.internal_traffic_policy.unwrap_or_default()
    }
}
