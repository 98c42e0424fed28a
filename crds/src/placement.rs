//! Which node an agent's pod belongs to, for the operator and the kubectl plugin.

use k8s_openapi::api::core::v1::Pod;

/// Until a pod is scheduled, only its affinity names its node. The DaemonSet controller ties a pod
/// to its node that way, and so does the operator.
pub fn node_of(pod: &Pod) -> Option<&String> {
    let spec = pod.spec.as_ref()?;
    spec.node_name.as_ref().or_else(|| {
        let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
        let required = &affinity.required_during_scheduling_ignored_during_execution;
        let term = required.as_ref()?.node_selector_terms.first()?;
        let mut fields = term.match_fields.iter().flatten();
        let by_name = fields.find(|field| field.key == "metadata.name" && field.operator == "In");
        by_name?.values.as_ref()?.first()
    })
}
