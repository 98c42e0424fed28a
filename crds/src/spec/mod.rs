//! The spec. Doc comments on its fields become the text of `kubectl explain`.

mod agent;
mod amqp;
mod avro;
mod beats;
mod condition;
mod credentials;
mod dead_letters;
mod deletion;
mod http;
mod input;
mod kafka;
mod kafka_input;
mod lines;
mod output;
mod processor;
mod selector;
mod service;
mod spool;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use agent::{AgentSpec, Resources};
pub use amqp::*;
pub use avro::{AvroCodec, SchemaRegistry};
pub use beats::*;
pub use condition::{Condition, FieldTest, FieldTestKind};
pub use credentials::{
    BasicAuth, CertificateSource, ClientTls, KeyRef, Location, SecretSource, ServerTls,
};
pub use dead_letters::{DeadLettersSpec, WhenDeadLettersFull};
pub use deletion::DeletionPolicy;
pub use http::*;
pub use input::{
    Acknowledge, ContainerFilter, ContainersInput, DEFAULT_POD_LOG_ROOT, FilesInput, Input,
    InputKind, Listener, NamespaceFilter, RateLimit, StartAt,
};
pub use kafka::{
    Acks, Codec, Compression, KafkaOutput, OAuthClient, Partitioning, Sasl, SaslMechanism,
};
pub use kafka_input::*;
pub use lines::{LineRules, Multiline, MultilinePreset};
pub use output::{
    ElasticsearchOutput, FileOutput, HttpCompression, LogstashOutput, Output, OutputKind,
    StdoutOutput,
};
pub use processor::{
    AddFields, DropEvent, Parse, ParseRegex, ParseTimestamp, Processor, ProcessorKind, Redact,
    RemoveFields, Rename,
};
pub use selector::{LabelOperator, LabelRequirement, LabelSelector};
pub use service::{ServiceSpec, TrafficPolicy};
pub use spool::{FreeSpace, SpoolSpec, WhenFull};

use crate::schema::{keyed_by_name, rule, rules};
use crate::{ShipperPipelineStatus, parse_duration, parse_quantity};

/// What to collect on each node, and where to send it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "spoolship.dev",
    version = "v1",
    kind = "ShipperPipeline",
    doc = "A whole manifest, as the API server stores it and as an agent reads it.",
    status = "ShipperPipelineStatus",
    derive = "PartialEq",
    // `crd_yaml` adds the schema, so that programs need not link kube's generator.
    schema = "disabled"
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::NO_FEEDBACK))]
pub struct ShipperPipelineSpec {
    /// Where events come from. The first input that matches a file reads it.
    #[schemars(length(min = 1, max = 32), transform = keyed_by_name)]
    #[schemars(transform = rule(rules::DISTINCT_PORTS))]
    pub inputs: Vec<Input>,
    /// Steps that shape each event on its way from the spool to every output, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub processors: Vec<Processor>,
    /// Where events go. Every output gets every event that its condition admits.
    #[schemars(length(min = 1, max = 16), transform = keyed_by_name)]
    #[schemars(transform = rule(rules::SOME_REQUIRED_OUTPUT))]
    pub outputs: Vec<Output>,
    /// The queue on each node's disk.
    #[serde(default)]
    pub spool: SpoolSpec,
    /// The store of rejected events on each node's disk.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dead_letters: DeadLettersSpec,
    /// How the agents' pods run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: AgentSpec,
    /// The Service through which senders reach the http and beats inputs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: ServiceSpec,
    /// What deleting the pipeline does with each node's spool. Drain delivers it and then removes it,
    /// Retain leaves it for a pipeline of the same name, and Discard removes it undelivered. It can
    /// be changed during a deletion. Default: Drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The default also stands in for a value that validation refuses.
fn duration_or(text: Option<&str>, default: Duration) -> Duration {
    text.and_then(|text| parse_duration(text).ok())
        .unwrap_or(default)
}

/// The default also stands in for a value that validation refuses.
fn quantity_or(quantity: Option<&Quantity>, default: u64) -> u64 {
    quantity
        .and_then(|quantity| parse_quantity(&quantity.0).ok())
        .unwrap_or(default)
}
