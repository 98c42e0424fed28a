//! The objects that a valid pipeline stands for.

mod bridge;
mod departure;
mod placement;
mod pod;
mod priority;
mod protection;
mod service;
#[cfg(test)]
pub mod tests;
mod volumes;

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec, DaemonSetUpdateStrategy};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodTemplateSpec, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};
use spoolship_crds::{
    AGENT_CONFIG_FILE, AGENT_METRICS_PORT, AgentSpec, PIPELINE_LABEL, ServiceSpec, ShipperPipeline,
    ShipperPipelineSpec,
};

use crate::drift::FIELD_MANAGER;
use crate::settings::Settings;

pub use bridge::bridge;
pub use departure::{Task, Templates, ledger_metadata};
pub use placement::VIRTUAL_NODE_LABELS;
pub use priority::{NODE_CRITICAL, REFUSED_CLASS_ANNOTATION, lower_priority, with_lower_priority};
pub use protection::{PROTECTED_SINCE, ProtectionPod};

/// On a ConfigMap and on the pods that mount it: the hash of its content.
pub const CONFIG_LABEL: &str = "spoolship.dev/config";
/// On a DaemonSet's pods and revisions: the hash of the template.
pub const REVISION_LABEL: &str = "controller-revision-hash";
/// On a DaemonSet's pods: how often the template had changed when they were made.
pub const GENERATION_LABEL: &str = "pod-template-generation";

/// Only node protection, which is bounded in time, may keep an autoscaler from a node.
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const RESTARTED_AT_ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";

pub struct Desired {
    pub config_map: ConfigMap,
    pub daemon_set: DaemonSet,
    pub service: Option<Service>,
}

pub fn daemon_set_name(pipeline: &str) -> String {
    format!("spoolship-{pipeline}")
}

/// Always a legal name: it starts with a letter, and a pipeline's name leaves room for the prefix.
pub fn service_name(pipeline: &str) -> String {
    daemon_set_name(pipeline)
}

pub fn config_map_name(pipeline: &str, config_hash: &str) -> String {
    format!("spoolship-{pipeline}-{config_hash}")
}

pub fn hash(text: &str) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}

/// Tells the pipeline's DaemonSet from a namesake. A selector cannot drift: it is immutable.
pub fn selects_agents_of(daemon_set: &DaemonSet, pipeline: &str) -> bool {
    daemon_set
        .spec
        .as_ref()
        .is_some_and(|spec| spec.selector == selector(pipeline))
}

/// The number that new pods get as their [`GENERATION_LABEL`].
pub fn template_generation(daemon_set: &DaemonSet) -> Option<i64> {
    let annotations = daemon_set.annotations();
    let number = annotations.get("deprecated.daemonset.template.generation")?;
    number.parse().ok()
}

/// A pod as the DaemonSet would create it, but for its node and owner.
pub fn pod_of(daemon_set: &DaemonSet) -> Pod {
    let template = daemon_set.spec.clone().unwrap_or_default().template;
    Pod {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}-", daemon_set.name_any())),
            ..template.metadata.unwrap_or_default()
        },
        spec: template.spec,
        status: None,
    }
}

/// The pipeline without all that an agent does not read, such as its environment.
pub fn agent_manifest(pipeline: &ShipperPipeline) -> String {
    let agent = AgentSpec {
        termination_grace_period_seconds: pipeline.spec.agent.termination_grace_period_seconds,
        ..AgentSpec::default()
    };
    let spec = ShipperPipelineSpec {
        agent,
        service: ServiceSpec::default(),
        deletion_policy: None,
        ..pipeline.spec.clone()
    };
    ShipperPipeline::new(&pipeline.name_any(), spec).to_manifest()
}

pub fn build(pipeline: &ShipperPipeline, settings: &Settings, live: Option<&DaemonSet>) -> Desired {
    let name = pipeline.name_any();
    let manifest = agent_manifest(pipeline);
    let config_hash = hash(&manifest);
    // Named by content and immutable, so a pod that restarts mid-rollout reads what it began with.
    let mut config_map = ConfigMap {
        metadata: metadata(pipeline, settings, config_map_name(&name, &config_hash)),
        immutable: Some(true),
        data: Some([(AGENT_CONFIG_FILE.into(), manifest)].into()),
        binary_data: None,
    };
    config_map
        .labels_mut()
        .insert(CONFIG_LABEL.into(), config_hash.clone());
    let daemon_set = DaemonSet {
        metadata: metadata(pipeline, settings, daemon_set_name(&name)),
        spec: Some(DaemonSetSpec {
            selector: selector(&name),
            // The operator replaces the pods, so that it can bridge the gap between two.
            update_strategy: Some(DaemonSetUpdateStrategy {
                type_: Some("OnDelete".into()),
                rolling_update: None,
            }),
            template: PodTemplateSpec {
                metadata: Some(pod_metadata(pipeline, settings, config_hash, live)),
                spec: Some(pod::spec(pipeline, settings, config_map.name_any())),
            },
            ..DaemonSetSpec::default()
        }),
        status: None,
    };
    Desired {
        config_map,
        daemon_set,
        service: service::build(pipeline, settings),
    }
}

fn selector(pipeline: &str) -> LabelSelector {
    LabelSelector {
        match_labels: Some([(PIPELINE_LABEL.into(), pipeline.into())].into()),
        match_expressions: None,
    }
}

fn labels(pipeline: &ShipperPipeline) -> BTreeMap<String, String> {
    let labels = [
        ("app.kubernetes.io/name", "spoolship"),
        ("app.kubernetes.io/component", "agent"),
        ("app.kubernetes.io/managed-by", FIELD_MANAGER),
        (PIPELINE_LABEL, &pipeline.name_any()),
    ];
    labels.map(|(key, value)| (key.into(), value.into())).into()
}

fn metadata(pipeline: &ShipperPipeline, settings: &Settings, name: String) -> ObjectMeta {
    let owner = pipeline.controller_owner_ref(&());
    ObjectMeta {
        name: Some(name),
        namespace: Some(settings.namespace.clone()),
        labels: Some(labels(pipeline)),
        owner_references: owner.map(|owner| {
            vec![OwnerReference {
                block_owner_deletion: Some(true),
                ..owner
            }]
        }),
        ..ObjectMeta::default()
    }
}

fn pod_metadata(
    pipeline: &ShipperPipeline,
    settings: &Settings,
    config_hash: String,
    live: Option<&DaemonSet>,
) -> ObjectMeta {
    let mut labels = labels(pipeline);
    labels.extend(pipeline.spec.agent.pod_labels.clone());
    labels.insert(CONFIG_LABEL.into(), config_hash);
    let mut annotations = pipeline.spec.agent.pod_annotations.clone();
    if settings.agent_scrape_annotations {
        let port = AGENT_METRICS_PORT.to_string();
        for (key, value) in [("scrape", "true"), ("port", &port), ("path", "/metrics")] {
            let entry = annotations.entry(format!("prometheus.io/{key}"));
            entry.or_insert_with(|| value.into());
        }
    }
    // `kubectl rollout restart` is a request, not drift. Undoing it would stop it halfway.
    if let Some(time) = live.and_then(restarted_at) {
        annotations
            .entry(RESTARTED_AT_ANNOTATION.into())
            .or_insert_with(|| time.clone());
    }
    ObjectMeta {
        labels: Some(labels),
        annotations: unless_empty_map(annotations),
        ..ObjectMeta::default()
    }
}

fn unless_empty_map(entries: BTreeMap<String, String>) -> Option<BTreeMap<String, String>> {
    Some(entries).filter(|entries| !entries.is_empty())
}

fn restarted_at(daemon_set: &DaemonSet) -> Option<&String> {
    let metadata = daemon_set.spec.as_ref()?.template.metadata.as_ref()?;
    metadata.annotations.as_ref()?.get(RESTARTED_AT_ANNOTATION)
}
