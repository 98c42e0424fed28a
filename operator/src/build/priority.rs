//! The agents' priority class.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::PodSpec;
use kube::ResourceExt;
use spoolship_crds::AgentSpec;

use crate::settings::Settings;

/// Kubelet neither evicts nor refuses pods of this class under pressure, and stops them last.
pub const NODE_CRITICAL: &str = "system-node-critical";
/// On a DaemonSet whose pods would be refused in the class that it names.
pub const REFUSED_CLASS_ANNOTATION: &str = "spoolship.dev/refused-priority-class";

pub fn class_name(agent: &AgentSpec, settings: &Settings) -> Option<String> {
    let class = match &agent.priority_class_name {
        Some(name) => name,
        None if settings.agent_node_critical => NODE_CRITICAL,
        None => settings.agent_priority_class.as_ref()?,
    };
    (!class.is_empty()).then(|| class.into())
}

/// Puts a critical pod in the chart's own class. Returns whether it was one.
pub fn lower_priority(pod: &mut PodSpec, settings: &Settings) -> bool {
    let is_critical = pod.priority_class_name.as_deref() == Some(NODE_CRITICAL);
    if is_critical {
        pod.priority_class_name = settings.agent_priority_class.clone();
    }
    is_critical
}

/// The DaemonSet for a cluster that refuses the critical class. `None` if it has another.
pub fn with_lower_priority(critical: &DaemonSet, settings: &Settings) -> Option<DaemonSet> {
    let mut fallback = critical.clone();
    fallback
        .annotations_mut()
        .insert(REFUSED_CLASS_ANNOTATION.into(), NODE_CRITICAL.into());
    let pod = fallback.spec.as_mut()?.template.spec.as_mut()?;
    lower_priority(pod, settings).then_some(fallback)
}
