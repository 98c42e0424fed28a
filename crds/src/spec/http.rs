use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Location, SecretSource, ServerTls, duration_or, quantity_or};
use crate::schema::{formats, rule, rules, text};

const DEFAULT_MAX_BODY_BYTES: u64 = 10 << 20;
const DEFAULT_MAX_CONNECTIONS: usize = 1024;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpInput {
    /// The port to listen on.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    /// The IP address to listen on. Default: all in a cluster, and 127.0.0.1 outside one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::LISTEN_ADDRESS))]
    pub address: Option<String>,
    /// Serves HTTPS only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ServerTls>,
    /// What senders must give in the header Authorization: Bearer. Default: anyone may send.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bearer_token: Option<SecretSource>,
    /// The limit on a request's body, before and after decompression, from 1Ki to 64Mi.
    /// Default: 10Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::BODY_SIZE))]
    pub max_body_size: Option<Quantity>,
    /// How many connections are served at once. Default: 1024.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 16384))]
    pub max_connections: Option<i32>,
    /// How long a request's headers, its body and its acknowledgement may each take, from 1s to
    /// 1h. Default: 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), transform = rule(rules::SEND_TIMEOUT))]
    pub timeout: Option<String>,
}

impl HttpInput {
    pub fn max_body_bytes(&self) -> u64 {
        quantity_or(self.max_body_size.as_ref(), DEFAULT_MAX_BODY_BYTES)
    }

    pub fn max_connections(&self) -> usize {
        (self.max_connections).map_or(DEFAULT_MAX_CONNECTIONS, |count| count as usize)
    }

    pub fn timeout(&self) -> Duration {
        duration_or(self.timeout.as_deref(), DEFAULT_TIMEOUT)
    }

    pub fn locations(&self) -> Vec<Location<'_>> {
        let token = self.bearer_token.iter().map(SecretSource::location);
        let tls = self.tls.iter().flat_map(ServerTls::locations);
        token.chain(tls).collect()
    }
}
