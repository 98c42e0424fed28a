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

use super::{service, volumes};
use crate::settings::Settings;

const FIRST_UNPRIVILEGED_PORT: i32 = 1024;
const PORT_NAME: &str = "metrics";
const DEFAULT_REQUESTS: [(&str, &str); 2] = [("cpu", "50m"), ("memory", "64Mi")];

pub fn spec(pipeline: &ShipperPipeline, settings: &Settings, config_map: String) -> PodSpec {
    let agent = &pipeline.spec.agent;
    let (volumes, mounts) = volumes::all(pipeline, config_map).into_iter().unzip();
    let mut node_selector = agent.node_selector.clone();
    node_selector.insert("kubernetes.io/os".into(), "linux".into());
    let every_taint = Toleration {
        operator: Some("Exists".into()),
        ..Toleration::default()
    };
    let priority_class = agent
        .priority_class_name
        .as_ref()
        .or(settings.agent_priority_class.as_ref());
    let watches_pods = (pipeline.spec.inputs.iter()).any(|input| input.containers.is_some());
    PodSpec {
        containers: vec![container(&pipeline.spec, settings, mounts)],
        volumes: Some(volumes),
        service_account_name: Some(settings.agent_service_account.clone()),
        automount_service_account_token: (!watches_pods).then_some(false),
        // A Service named spoolship would otherwise set SPOOLSHIP_ variables.
        enable_service_links: Some(false),
        node_selector: Some(node_selector),
        affinity: agent.affinity.clone(),
        tolerations: unless_empty(agent.tolerations.clone().unwrap_or(vec![every_taint])),
        priority_class_name: priority_class.filter(|name| !name.is_empty()).cloned(),
        image_pull_secrets: unless_empty(pull_secrets(agent, settings)),
        termination_grace_period_seconds: agent.grace_period().as_secs().try_into().ok(),
        security_context: Some(PodSecurityContext {
            // The runtime's log files belong to root.
            run_as_user: Some(0),
            run_as_group: Some(0),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".into(),
                localhost_profile: None,
            }),
            se_linux_options: agent.se_linux_options.clone(),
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
        // A slow disk gets ten minutes to open the spool before liveness counts.
        startup_probe: Some(probe("/healthz", 1, 600)),
        liveness_probe: Some(probe("/healthz", 10, 6)),
        readiness_probe: Some(probe("/readyz", 5, 3)),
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
    SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities {
            drop: Some(vec!["ALL".into()]),
            add: unless_empty(needed.map(|(name, _)| name.into()).collect()),
        }),
        ..SecurityContext::default()
    }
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

fn pull_secrets(agent: &AgentSpec, settings: &Settings) -> Vec<LocalObjectReference> {
    let own = agent.image_pull_secrets.iter().map(|secret| &secret.name);
    let mut secrets = Vec::new();
    for name in own.chain(&settings.agent_image_pull_secrets) {
        let secret = LocalObjectReference { name: name.clone() };
        if !secrets.contains(&secret) {
            secrets.push(secret);
        }
    }
    secrets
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
