use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{
    Affinity, EnvVar, LocalObjectReference, SELinuxOptions, Toleration,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::schema::{
    at, each, formats, keyed_by_name, limit, one_of, quantities, rule, rules, text,
};

const DEFAULT_GRACE_PERIOD_SECONDS: u32 = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentSpec {
    /// Labels that a node must have, besides kubernetes.io/os=linux.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = each(formats::LABEL_VALUE))]
    pub node_selector: BTreeMap<String, String>,
    /// Scheduling constraints, as in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// Replaces the default, which tolerates every taint.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        transform = at("/items/properties/operator", one_of(&["", "Exists", "Equal"])),
        transform = at(
            "/items/properties/effect",
            one_of(&["", "NoSchedule", "PreferNoSchedule", "NoExecute"])
        )
    )]
    pub tolerations: Option<Vec<Toleration>>,
    /// Requests and limits. Default: requests of 50m CPU and 64Mi memory, and no limits.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// The pods' priority class. The empty string means none. Default: the chart's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::OBJECT_NAME_OR_EMPTY))]
    pub priority_class_name: Option<String>,
    /// Further labels for the pods.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = each(formats::LABEL_VALUE), transform = rule(rules::OWN_LABELS))]
    pub pod_labels: BTreeMap<String, String>,
    /// Annotations for the pods.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = at("/additionalProperties", limit("maxLength", 16_384)))]
    pub pod_annotations: BTreeMap<String, String>,
    /// Further environment variables, such as RUST_LOG.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        transform = keyed_by_name,
        transform = at("/items/properties/name", text(formats::ENV_NAME)),
        transform = at("/items/properties/value", limit("maxLength", 16_384))
    )]
    pub env: Vec<EnvVar>,
    /// The agent's image. Default: the chart's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::IMAGE))]
    pub image: Option<String>,
    /// When the image is pulled. Default: as in the chart.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = one_of(&["Always", "IfNotPresent", "Never"]))]
    pub image_pull_policy: Option<String>,
    /// Secrets in the operator's namespace to pull the image with, besides the chart's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        length(max = 16),
        transform = keyed_by_name,
        transform = at("/items/properties/name", text(formats::OBJECT_NAME))
    )]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// The pods' SELinux context.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub se_linux_options: Option<SELinuxOptions>,
    /// Further groups for the agent's process.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(range(min = 0, max = 2_147_483_647)))]
    pub supplemental_groups: Vec<i64>,
    /// How long a stopping agent has to deliver its backlog. The rest stays spooled. Default: 30.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 3600), extend("format" = "int32"))]
    pub termination_grace_period_seconds: Option<u32>,
    /// How many agents a rollout replaces at once: a count or a percentage. Default: 10%.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::MAX_UNAVAILABLE))]
    pub max_unavailable: Option<IntOrString>,
}

impl AgentSpec {
    pub fn grace_period(&self) -> Duration {
        let seconds = self.termination_grace_period_seconds;
        Duration::from_secs(seconds.unwrap_or(DEFAULT_GRACE_PERIOD_SECONDS).into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// What the scheduler reserves for each agent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = quantities)]
    pub requests: BTreeMap<String, Quantity>,
    /// The most that each agent may use.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = quantities)]
    pub limits: BTreeMap<String, Quantity>,
}
