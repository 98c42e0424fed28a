use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AvroCodec, ClientTls, Location, SecretSource};
use crate::schema::{each, formats, limit, rule, rules, text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::FALLBACK_NEEDED), transform = rule(rules::FALLBACK_UNUSED), transform = rule(rules::KEY_OR_SPREAD))]
#[schemars(transform = rule(rules::AVRO_WITH_CODEC), transform = rule(rules::SUBJECT_NEEDED))]
pub struct KafkaOutput {
    /// Brokers to start from, each as host:port.
    #[schemars(length(min = 1, max = 32), transform = each(formats::BROKER))]
    pub brokers: Vec<String>,
    /// The topic's name, or a template such as logs-%{kubernetes.namespace}.
    #[schemars(transform = text(formats::TOPIC_TEMPLATE))]
    pub topic: String,
    /// Takes the events whose templated topic is missing, forbidden or invalid. Needed with a
    /// template.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::TOPIC))]
    pub fallback_topic: Option<String>,
    /// A template for the record's key, which then chooses the partition. Default: what
    /// partitioning gives.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::KEY_TEMPLATE))]
    pub key: Option<String>,
    /// Record headers. The values are templates.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = limit("maxProperties", 32))]
    pub headers: BTreeMap<String, String>,
    /// BySource keeps each container or file on one partition, in order. Spread uses all
    /// partitions and keeps no order. Default: BySource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitioning: Option<Partitioning>,
    /// Json sends the whole event, Text only the bytes of its message, and Avro the fields that
    /// its schema names. Default: Json.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codec: Option<Codec>,
    /// The schema for codec: Avro.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avro: Option<AvroCodec>,
    /// How batches are compressed. Default: Lz4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// All waits for every in-sync replica. Leader waits only for the leader, and loses what a
    /// failing leader has not replicated. Default: All.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acks: Option<Acks>,
    /// Connects with TLS. For the public authorities write tls: {}.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
    /// Authenticates with SASL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sasl: Option<Sasl>,
    /// Further settings of librdkafka. Those that would break the delivery guarantee, hold a
    /// credential or run code are refused.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

impl KafkaOutput {
    pub fn partitioning(&self) -> Partitioning {
        self.partitioning.unwrap_or_default()
    }

    pub fn compression(&self) -> Compression {
        self.compression.unwrap_or_default()
    }

    pub fn locations(&self) -> impl Iterator<Item = Location<'_>> {
        let tls = self.tls.iter().flat_map(ClientTls::locations);
        tls.chain(self.sasl.iter().flat_map(Sasl::locations))
            .chain(self.avro.iter().flat_map(AvroCodec::locations))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Partitioning {
    #[default]
    BySource,
    Spread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Codec {
    #[default]
    Json,
    Text,
    Avro,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    #[default]
    Lz4,
    Zstd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Acks {
    #[default]
    All,
    Leader,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule(rules::PASSWORD_FIELDS), transform = rule(rules::OAUTH_FIELDS))]
pub struct Sasl {
    /// How to authenticate. Plain sends the password as it is, so use it with tls.
    pub mechanism: SaslMechanism,
    /// For Plain and the two Scram mechanisms.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::IDENTIFIER))]
    pub username: Option<String>,
    /// For Plain and the two Scram mechanisms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<SecretSource>,
    /// For OAuthBearer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth: Option<OAuthClient>,
}

impl Sasl {
    pub fn locations(&self) -> impl Iterator<Item = Location<'_>> {
        let oauth = self.oauth.iter().flat_map(|oauth| {
            let tls = oauth.tls.iter().flat_map(ClientTls::locations);
            tls.chain([oauth.client_secret.location()])
        });
        self.password
            .iter()
            .map(SecretSource::location)
            .chain(oauth)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SaslMechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer,
}

/// Gets tokens with OAuth 2's client credentials grant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::TOKEN_TLS))]
pub struct OAuthClient {
    /// The issuer's token endpoint.
    #[schemars(transform = text(formats::URL))]
    pub token_url: String,
    /// The client's name at the issuer.
    #[schemars(transform = text(formats::IDENTIFIER))]
    pub client_id: String,
    pub client_secret: SecretSource,
    /// Scopes to ask for, with spaces between.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::SCOPES))]
    pub scope: Option<String>,
    /// TLS towards the token's issuer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
}
