use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BasicAuth, ClientTls, Location};
use crate::schema::{formats, rule, rules, text};

/// Where the Avro codec gets its schema.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule(rules::AVRO_SOURCE), transform = rule(rules::REGISTER_NEEDS_SCHEMA))]
pub struct AvroCodec {
    /// An Avro schema, as JSON text. Without a registry, records are plain Avro binary.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 65536))]
    pub schema: Option<String>,
    /// A Confluent-style schema registry. Records then start with their schema's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry: Option<SchemaRegistry>,
}

impl AvroCodec {
    pub fn locations(&self) -> impl Iterator<Item = Location<'_>> {
        self.registry.iter().flat_map(SchemaRegistry::locations)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::REGISTRY_TLS))]
pub struct SchemaRegistry {
    /// The registry's address.
    #[schemars(transform = text(formats::URL))]
    pub url: String,
    /// Authenticates with a name and a password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic_auth: Option<BasicAuth>,
    /// TLS towards the registry. Default for https: the public authorities.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
    /// For outputs: the subject that holds the schema. Needed with a templated topic. Default: the
    /// topic's name and -value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::IDENTIFIER))]
    pub subject: Option<String>,
    /// For outputs: adds the inline schema to the subject if it is not there. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub register: Option<bool>,
}

impl SchemaRegistry {
    pub fn locations(&self) -> impl Iterator<Item = Location<'_>> {
        let password = self.basic_auth.iter().map(|auth| auth.password.location());
        password.chain(self.tls.iter().flat_map(ClientTls::locations))
    }
}
