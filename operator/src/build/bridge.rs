//! The bridge: a second agent, which reads a node's logs while the DaemonSet's pod is replaced.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use spoolship_crds::{ROLE_LABEL, role};

use super::{
    GENERATION_LABEL, REVISION_LABEL, SAFE_TO_EVICT, hash, pod, pod_of, template_generation,
};

/// The DaemonSet's pod of this revision, changed so that it takes no other pod's place.
///
/// Its name follows from its node, so that making it twice makes one. The controller keeps the
/// DaemonSet, whose selector matches, from adopting it.
pub fn bridge(
    daemon_set: &DaemonSet,
    revision: &str,
    node: &str,
    controller: &OwnerReference,
) -> Pod {
    let mut bridge = pod_of(daemon_set);
    let name = format!("{}-bridge-{:.10}", daemon_set.name_any(), hash(node));
    bridge.metadata.name = Some(name);
    bridge.metadata.owner_references = Some(vec![controller.clone()]);
    let labels = bridge.labels_mut();
    labels.insert(ROLE_LABEL.into(), role::BRIDGE.into());
    labels.insert(REVISION_LABEL.into(), revision.into());
    if let Some(generation) = template_generation(daemon_set) {
        labels.insert(GENERATION_LABEL.into(), generation.to_string());
    }
    let annotations = bridge.annotations_mut();
    annotations.insert(SAFE_TO_EVICT.into(), "true".into());
    if let Some(spec) = &mut bridge.spec {
        // The scheduler preempts for a pod of any priority, and kubelet only for a critical one.
        spec.node_name = Some(node.into());
        spec.priority_class_name = None;
        spec.tolerations = Some(vec![pod::every_taint()]);
        for container in &mut spec.containers {
            pod::request_nothing(container.resources.get_or_insert_default());
        }
    }
    bridge
}
