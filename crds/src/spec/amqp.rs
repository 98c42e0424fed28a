use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClientTls, Location, SecretSource};
use crate::schema::{each, formats, rule, rules, text};

const DEFAULT_PREFETCH: u16 = 1000;

/// How to reach RabbitMQ and log in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AmqpAccess {
    /// Nodes of one cluster, each as amqp://host:port/vhost or amqps://host:port/vhost. One is used
    /// at a time. The port and the vhost may be left out.
    #[schemars(length(min = 1, max = 8), transform = each(formats::AMQP_URL))]
    pub urls: Vec<String>,
    /// The user's name. Without it, the broker takes the user from tls.certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::IDENTIFIER))]
    pub username: Option<String>,
    /// The user's password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<SecretSource>,
    /// A private authority or a client certificate, for amqps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
}

impl AmqpAccess {
    pub fn locations(&self) -> Vec<Location<'_>> {
        let password = self.password.iter().map(SecretSource::location);
        let tls = self.tls.iter().flat_map(ClientTls::locations);
        password.chain(tls).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::AMQP_LOGIN), transform = rule(rules::AMQP_TLS))]
pub struct AmqpInput {
    #[serde(flatten)]
    pub access: AmqpAccess,
    /// The queues to consume. The agent does not declare them.
    #[schemars(length(min = 1, max = 32), transform = each(formats::QUEUE))]
    pub queues: Vec<String>,
    /// How many messages of each queue an agent may hold unacknowledged, from 1 to 65535. Default:
    /// 1000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub prefetch: Option<i32>,
    /// With Json the fields of a message's object become the event's. With Text the message becomes
    /// the event's message. Default: Json.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codec: Option<AmqpCodec>,
    /// What the broker is told of a message whose event became a dead letter. Nack gives it to the
    /// queue's dead-letter exchange, and needs acknowledge: Delivered. Default: Ack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_rejected: Option<OnRejected>,
}

impl AmqpInput {
    pub fn prefetch(&self) -> u16 {
        let prefetch = self.prefetch.and_then(|count| count.try_into().ok());
        prefetch.unwrap_or(DEFAULT_PREFETCH)
    }

    pub fn locations(&self) -> Vec<Location<'_>> {
        self.access.locations()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AmqpCodec {
    #[default]
    Json,
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnRejected {
    Ack,
    Nack,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::AMQP_LOGIN), transform = rule(rules::AMQP_TLS), transform = rule(rules::AMQP_ROUTE))]
pub struct AmqpOutput {
    #[serde(flatten)]
    pub access: AmqpAccess,
    /// The exchange to publish to. The agent does not declare it. Default: the default exchange,
    /// where routingKey is a queue's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::EXCHANGE))]
    pub exchange: Option<String>,
    /// The routing key, or a template such as logs.%{kubernetes.namespace}. Default: empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::ROUTING_KEY))]
    pub routing_key: Option<String>,
    /// Json sends the whole event, and Text only the bytes of its message. Default: Json.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codec: Option<AmqpCodec>,
}
