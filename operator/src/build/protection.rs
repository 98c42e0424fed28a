//! The pod whose annotations keep autoscalers from its node.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Container, Pod, PodSecurityContext, PodSpec, ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use spoolship_crds::{AgentSpec, ROLE_LABEL, role};

use super::{SAFE_TO_EVICT, hash, pod, priority};
use crate::drift::FIELD_MANAGER;
use crate::settings::Settings;

/// When the node's protection began, which may be before this pod did.
pub const PROTECTED_SINCE: &str = "spoolship.dev/protected-since";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// A quota on limits refuses a pod that lacks them.
const LIMITS: [(&str, &str); 2] = [("cpu", "50m"), ("memory", "32Mi")];
const UNPRIVILEGED_USER: i64 = 65532;

pub struct ProtectionPod<'a> {
    pub node: &'a str,
    pub since: Timestamp,
    /// Kubelet ends the pod after this long, with or without an operator.
    pub remaining: Duration,
    /// Kubelet then admits only critical pods.
    pub is_under_pressure: bool,
    /// `kubectl drain` refuses to evict a pod that has none.
    pub controller: &'a OwnerReference,
}

impl ProtectionPod<'_> {
    pub fn build(&self, settings: &Settings) -> Pod {
        let labels = [
            ("app.kubernetes.io/name", "spoolship"),
            ("app.kubernetes.io/component", "node-protection"),
            ("app.kubernetes.io/managed-by", FIELD_MANAGER),
            (ROLE_LABEL, role::PROTECT),
        ];
        let since = format!("{:.0}", self.since);
        let annotations = [
            (SAFE_TO_EVICT, "false"),
            (DO_NOT_DISRUPT, "true"),
            (PROTECTED_SINCE, &since),
        ];
        let owned = |(key, value): (&str, &str)| (key.into(), value.into());
        let metadata = ObjectMeta {
            name: Some(format!("spoolship-protect-{}", hash(self.node))),
            labels: Some(labels.map(owned).into()),
            annotations: Some(annotations.map(owned).into()),
            owner_references: Some(vec![self.controller.clone()]),
            ..ObjectMeta::default()
        };
        Pod {
            metadata,
            spec: Some(self.spec(settings)),
            status: None,
        }
    }

    fn spec(&self, settings: &Settings) -> PodSpec {
        let defaults = AgentSpec::default();
        let limits = LIMITS.map(|(name, limit)| (name.into(), Quantity(limit.into())));
        let mut resources = ResourceRequirements {
            limits: Some(limits.into()),
            ..ResourceRequirements::default()
        };
        pod::request_nothing(&mut resources);
        let container = Container {
            name: "idle".into(),
            image: Some(settings.agent_image.clone()),
            image_pull_policy: Some(settings.agent_image_pull_policy.clone()),
            command: Some(vec!["spoolship-operator".into(), "idle".into()]),
            resources: Some(resources),
            security_context: Some(pod::hardened(Vec::new())),
            ..Container::default()
        };
        PodSpec {
            containers: vec![container],
            node_name: Some(self.node.into()),
            active_deadline_seconds: self.remaining.as_secs().max(1).try_into().ok(),
            // On a node that is full, a critical pod would evict a workload.
            priority_class_name: priority::class_name(&defaults, settings)
                .filter(|_| self.is_under_pressure),
            tolerations: Some(vec![pod::every_taint()]),
            service_account_name: Some(settings.agent_service_account.clone()),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            image_pull_secrets: pod::pull_secrets(&defaults, settings),
            security_context: Some(PodSecurityContext {
                run_as_non_root: Some(true),
                run_as_user: Some(UNPRIVILEGED_USER),
                seccomp_profile: Some(pod::default_seccomp()),
                ..PodSecurityContext::default()
            }),
            ..PodSpec::default()
        }
    }
}
