//! The agent's pod.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, HTTPGetAction,
    LocalObjectReference, ObjectFieldSelector, PodSecurityContext, PodSpec, Probe,
    ResourceRequirements, SeccompProfile, SecurityContext, Toleration, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use spoolship_crds::{
    AGENT_CONFIG_DIR, AGENT_CONFIG_FILE, AGENT_CONTAINER_NAME, AGENT_DATA_DIR, AGENT_METRICS_PORT,
    AgentSpec, NAMESPACE_ENV, NODE_NAME_ENV, Resources, ShipperPipeline, ShipperPipelineSpec,
    parse_quantity_millis,
};

use super::{placement, priority, service, volumes};
use crate::settings::Settings;

const FIRST_UNPRIVILEGED_PORT: i32 = 1024;
const PORT_NAME: &str = "metrics";
const DEFAULT_REQUESTS: [(&str, &str); 2] = [("cpu", "50m"), ("memory", "64Mi")];

pub fn spec(pipeline: &ShipperPipeline, settings: &Settings, config_map: String) -> PodSpec {
    let agent = &pipeline.spec.agent;
    let (volumes, mounts) = volumes::all(pipeline, settings, config_map)
        .into_iter()
        .unzip();
    let mut node_selector = agent.node_selector.clone();
    node_selector.insert("kubernetes.io/os".into(), "linux".into());
    let se_linux_options = agent.se_linux_options.as_ref();
    let se_linux_options = se_linux_options.or(settings.agent_selinux_options.as_ref());
    let watches_pods = (pipeline.spec.inputs.iter()).any(|input| input.containers.is_some());
    PodSpec {
        containers: vec![container(&pipeline.spec, settings, mounts)],
        volumes: Some(volumes),
        service_account_name: Some(settings.agent_service_account.clone()),
        automount_service_account_token: (!watches_pods).then_some(false),
        // A Service named spoolship would otherwise set SPOOLSHIP_ variables.
        enable_service_links: Some(false),
        node_selector: Some(node_selector),
        affinity: Some(placement::without_virtual_nodes(agent.affinity.as_ref())),
        tolerations: unless_empty(agent.tolerations.clone().unwrap_or(vec![every_taint()])),
        priority_class_name: priority::class_name(agent, settings),
        image_pull_secrets: pull_secrets(agent, settings),
        termination_grace_period_seconds: agent.grace_period().as_secs().try_into().ok(),
        security_context: Some(PodSecurityContext {
            // The runtime's log files belong to root.
            run_as_user: Some(0),
            run_as_group: Some(0),
            seccomp_profile: Some(default_seccomp()),
            se_linux_options: se_linux_options.cloned(),
            supplemental_groups: unless_empty(agent.supplemental_groups.clone()),
            ..PodSecurityContext::default()
        }),
        ..PodSpec::default()
    }
}

fn container(
    spec: &ShipperPipelineSpec,
    settings: &Settings,
    mounts: Vec<VolumeMount>,
) -> Container {
    let agent = &spec.agent;
    let mut env = vec![
        field_variable(NODE_NAME_ENV, "spec.nodeName"),
        field_variable(NAMESPACE_ENV, "metadata.namespace"),
    ];
    env.extend(agent.env.iter().cloned());
    Container {
        name: AGENT_CONTAINER_NAME.into(),
        image: Some(
            agent
                .image
                .as_ref()
                .unwrap_or(&settings.agent_image)
                .clone(),
        ),
        image_pull_policy: Some(
            agent
                .image_pull_policy
                .as_ref()
                .unwrap_or(&settings.agent_image_pull_policy)
                .clone(),
        ),
        command: Some(vec!["spoolship".into()]),
        args: Some(arguments("run")),
        env: Some(env),
        ports: Some(ports(spec)),
        resources: Some(resources(&agent.resources)),
        volume_mounts: Some(mounts),
        // Passing this tells a rollout that the agent holds the log files open. A slow disk gets
        // ten minutes for that.
        startup_probe: Some(probe("/healthz", 1, 600)),
        liveness_probe: Some(probe("/healthz", 10, 6)),
        readiness_probe: Some(probe("/readyz", 2, 7)),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        security_context: Some(security_context(spec)),
        ..Container::default()
    }
}

pub fn arguments(command: &str) -> Vec<String> {
    let manifest = format!("{AGENT_CONFIG_DIR}/{AGENT_CONFIG_FILE}");
    let listen = format!("[::]:{AGENT_METRICS_PORT}");
    let words = [
        command,
        &manifest,
        "--data-dir",
        AGENT_DATA_DIR,
        "--listen",
        &listen,
    ];
    words.map(String::from).into()
}

pub fn metrics_port() -> ContainerPort {
    ContainerPort {
        name: Some(PORT_NAME.into()),
        container_port: AGENT_METRICS_PORT,
        protocol: Some("TCP".into()),
        ..ContainerPort::default()
    }
}

fn ports(spec: &ShipperPipelineSpec) -> Vec<ContainerPort> {
    let mut ports = vec![metrics_port()];
    ports.extend(service::listeners(spec).map(service::container_port));
    ports
}

fn security_context(spec: &ShipperPipelineSpec) -> SecurityContext {
    // Files other than the runtime's may belong to any user.
    let reads_files = spec.inputs.iter().any(|input| input.files.is_some());
    let binds_low = service::listeners(spec).any(|at| at.port < FIRST_UNPRIVILEGED_PORT);
    let needed = [
        ("DAC_READ_SEARCH", reads_files),
        ("NET_BIND_SERVICE", binds_low),
    ];
    let needed = needed.into_iter().filter(|(_, is_needed)| *is_needed);
    hardened(needed.map(|(name, _)| name.into()).collect())
}

/// A container's settings with no privilege but these capabilities.
pub fn hardened(capabilities: Vec<String>) -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities {
            drop: Some(vec!["ALL".into()]),
            add: unless_empty(capabilities),
        }),
        ..SecurityContext::default()
    }
}

pub fn default_seccomp() -> SeccompProfile {
    SeccompProfile {
        type_: "RuntimeDefault".into(),
        localhost_profile: None,
    }
}

pub fn every_taint() -> Toleration {
    Toleration {
        operator: Some("Exists".into()),
        ..Toleration::default()
    }
}

/// Sets every request to zero. One that is left out would take its limit's value, or a LimitRange's.
pub fn request_nothing(resources: &mut ResourceRequirements) {
    let limited = resources.limits.iter().flat_map(|limits| limits.keys());
    let names = limited.cloned().chain(["cpu".into(), "memory".into()]);
    resources.requests = Some(names.map(|name| (name, Quantity("0".into()))).collect());
}

fn resources(wanted: &Resources) -> ResourceRequirements {
    let mut requests = wanted.requests.clone();
    for (name, default) in DEFAULT_REQUESTS {
        // A request above its limit would be refused.
        let lower_limit = wanted.limits.get(name).filter(|limit| {
            parse_quantity_millis(&limit.0).ok() < parse_quantity_millis(default).ok()
        });
        let request = lower_limit.cloned().unwrap_or(Quantity(default.into()));
        requests.entry(name.into()).or_insert(request);
    }
    ResourceRequirements {
        requests: Some(requests),
        limits: Some(wanted.limits.clone()).filter(|limits| !limits.is_empty()),
        claims: None,
    }
}

pub fn pull_secrets(agent: &AgentSpec, settings: &Settings) -> Option<Vec<LocalObjectReference>> {
    let own = agent.image_pull_secrets.iter().map(|secret| &secret.name);
    let mut secrets = Vec::new();
    for name in own.chain(&settings.agent_image_pull_secrets) {
        let secret = LocalObjectReference { name: name.clone() };
        if !secrets.contains(&secret) {
            secrets.push(secret);
        }
    }
    unless_empty(secrets)
}

fn probe(path: &str, period_seconds: i32, failure_threshold: i32) -> Probe {
    Probe {
        http_get: Some(HTTPGetAction {
            path: Some(path.into()),
            port: IntOrString::String(PORT_NAME.into()),
            ..HTTPGetAction::default()
        }),
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(5),
        failure_threshold: Some(failure_threshold),
        ..Probe::default()
    }
}

fn field_variable(name: &str, field_path: &str) -> EnvVar {
    let field = ObjectFieldSelector {
        api_version: Some("v1".into()),
        field_path: field_path.into(),
    };
    EnvVar {
        name: name.into(),
        value: None,
        value_from: Some(EnvVarSource {
            field_ref: Some(field),
            ..EnvVarSource::default()
        }),
    }
}

fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    Some(items).filter(|items| !items.is_empty())
}
