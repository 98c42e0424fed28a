use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{formats, rule, rules, text};
use crate::{AGENT_CONFIG_MAPS_DIR, AGENT_SECRETS_DIR};

/// Where a confidential value is kept: exactly one of these. It is read again when it changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::ONE_SECRET_SOURCE), transform = rule(rules::NO_FILE_SOURCE))]
pub struct SecretSource {
    /// A key of a Secret in the operator's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<KeyRef>,
    /// A file. Outside a cluster only.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::PATH))]
    pub file: Option<String>,
}

/// Where certificates are kept, as PEM: exactly one of these. They are read again when they change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::ONE_CERTIFICATE_SOURCE), transform = rule(rules::NO_FILE_SOURCE))]
pub struct CertificateSource {
    /// A key of a Secret in the operator's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<KeyRef>,
    /// A key of a ConfigMap in the operator's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_key_ref: Option<KeyRef>,
    /// A file. Outside a cluster only.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::PATH))]
    pub file: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// The object's name.
    #[schemars(transform = text(formats::SOURCE_NAME))]
    pub name: String,
    /// The key within its data.
    #[schemars(transform = text(formats::SOURCE_KEY))]
    pub key: String,
}

/// The place that a [`SecretSource`] or a [`CertificateSource`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location<'a> {
    Secret(&'a KeyRef),
    ConfigMap(&'a KeyRef),
    File(&'a str),
}

impl Location<'_> {
    /// Where an agent finds it.
    pub fn path(self) -> PathBuf {
        match self {
            Self::Secret(at) => [AGENT_SECRETS_DIR, &at.name, &at.key].iter().collect(),
            Self::ConfigMap(at) => [AGENT_CONFIG_MAPS_DIR, &at.name, &at.key].iter().collect(),
            Self::File(path) => path.into(),
        }
    }
}

impl std::fmt::Display for Location<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Secret(at) => write!(out, "key {} of Secret {}", at.key, at.name),
            Self::ConfigMap(at) => write!(out, "key {} of ConfigMap {}", at.key, at.name),
            Self::File(path) => write!(out, "file {path}"),
        }
    }
}

impl SecretSource {
    /// Validation ensures that exactly one is set.
    pub fn location(&self) -> Location<'_> {
        let file = Location::File(self.file.as_deref().unwrap_or_default());
        self.secret_key_ref.as_ref().map_or(file, Location::Secret)
    }
}

impl CertificateSource {
    /// Validation ensures that exactly one is set.
    pub fn location(&self) -> Location<'_> {
        match (&self.secret_key_ref, &self.config_map_key_ref) {
            (Some(secret), _) => Location::Secret(secret),
            (None, Some(config_map)) => Location::ConfigMap(config_map),
            (None, None) => Location::File(self.file.as_deref().unwrap_or_default()),
        }
    }
}

/// TLS towards a server, whose certificate and name are always checked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule(rules::CERTIFICATE_AND_KEY))]
pub struct ClientTls {
    /// The authorities to trust, in place of the public ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<CertificateSource>,
    /// The client's certificate and its chain. Needs key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<CertificateSource>,
    /// The private key of the client's certificate, as unencrypted PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<SecretSource>,
}

impl ClientTls {
    pub fn locations(&self) -> impl Iterator<Item = Location<'_>> {
        let certificates = self.ca.iter().chain(&self.certificate);
        let key = self.key.iter().map(SecretSource::location);
        certificates.map(CertificateSource::location).chain(key)
    }
}

/// TLS towards senders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerTls {
    /// The server's certificate and its chain.
    pub certificate: CertificateSource,
    /// The private key of that certificate, as unencrypted PEM.
    pub key: SecretSource,
    /// Senders must show a certificate from one of these authorities. Default: none is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_ca: Option<CertificateSource>,
}

impl ServerTls {
    pub fn locations(&self) -> impl Iterator<Item = Location<'_>> {
        let own = [self.certificate.location(), self.key.location()];
        (own.into_iter()).chain(self.client_ca.iter().map(CertificateSource::location))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BasicAuth {
    /// The user's name.
    #[schemars(transform = text(formats::BASIC_USER))]
    pub username: String,
    pub password: SecretSource,
}
