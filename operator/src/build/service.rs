//! The way to the inputs that listen: the pod's ports and the Service.

use k8s_openapi::api::core::v1::{ContainerPort, Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use spoolship_crds::{Input, Listener, ShipperPipeline, ShipperPipelineSpec, TrafficPolicy};

use super::{metadata, selector, service_name, unless_empty_map};
use crate::settings::Settings;

/// `None` if no input listens.
pub fn build(pipeline: &ShipperPipeline, settings: &Settings) -> Option<Service> {
    let ports: Vec<_> = listeners(&pipeline.spec).map(service_port).collect();
    if ports.is_empty() {
        return None;
    }
    let (name, wanted) = (pipeline.name_any(), &pipeline.spec.service);
    let policy = match wanted.internal_traffic_policy() {
        TrafficPolicy::Local => "Local",
        TrafficPolicy::Cluster => "Cluster",
    };
    let mut metadata = metadata(pipeline, settings, service_name(&name));
    metadata.annotations = unless_empty_map(wanted.annotations.clone());
    Some(Service {
        metadata,
        spec: Some(ServiceSpec {
            type_: Some("ClusterIP".into()),
            selector: selector(&name).match_labels,
            internal_traffic_policy: Some(policy.into()),
            ports: Some(ports),
            ..ServiceSpec::default()
        }),
        status: None,
    })
}

pub fn listeners(spec: &ShipperPipelineSpec) -> impl Iterator<Item = Listener<'_>> {
    spec.inputs.iter().filter_map(Input::listener)
}

pub fn container_port(listener: Listener<'_>) -> ContainerPort {
    ContainerPort {
        name: Some(port_name(listener)),
        container_port: listener.port,
        protocol: Some("TCP".into()),
        ..ContainerPort::default()
    }
}

fn service_port(listener: Listener<'_>) -> ServicePort {
    ServicePort {
        name: Some(port_name(listener)),
        port: listener.port,
        // By name, so that mid-rollout it leads only to the agents that serve this protocol there.
        target_port: Some(IntOrString::String(port_name(listener))),
        protocol: Some("TCP".into()),
        ..ServicePort::default()
    }
}

/// Not the input's name, which can be too long for a port, have no letter, or be `metrics`. Service
/// meshes take the prefix for the protocol, so TLS must not be called `http`.
fn port_name(listener: Listener<'_>) -> String {
    let protocol = match listener.kind {
        "http" if listener.has_tls => "https",
        kind => kind,
    };
    format!("{protocol}-{}", listener.port)
}
