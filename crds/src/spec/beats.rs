use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Location, ServerTls, duration_or, quantity_or};
use crate::schema::{formats, rule, rules, text};

const DEFAULT_MAX_WINDOW_EVENTS: u32 = 65_536;
const DEFAULT_MAX_FRAME_BYTES: u64 = 256 << 20;
const DEFAULT_MAX_CONNECTIONS: usize = 1024;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BeatsInput {
    /// The port to listen on.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    /// The IP address to listen on. Default: all in a cluster, and 127.0.0.1 outside one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::LISTEN_ADDRESS))]
    pub address: Option<String>,
    /// Serves TLS only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ServerTls>,
    /// The most events in a window, which is Filebeat's bulk_max_size. Default: 65536.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1048576))]
    pub max_window_events: Option<i32>,
    /// The limit on a frame, before and after decompression, from 1Ki to 1Ti. Filebeat compresses
    /// a whole window into one frame. Default: 256Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::RATE))]
    pub max_frame_size: Option<Quantity>,
    /// How many connections are served at once. Default: 1024.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 16384))]
    pub max_connections: Option<i32>,
    /// How long a connection may be idle, or take over 256Ki of a window, from 1s to 1h.
    /// Default: 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), transform = rule(rules::SEND_TIMEOUT))]
    pub timeout: Option<String>,
}

impl BeatsInput {
    pub fn max_window_events(&self) -> u32 {
        (self.max_window_events).map_or(DEFAULT_MAX_WINDOW_EVENTS, |count| count as u32)
    }

    pub fn max_frame_bytes(&self) -> u64 {
        quantity_or(self.max_frame_size.as_ref(), DEFAULT_MAX_FRAME_BYTES)
    }

    pub fn max_connections(&self) -> usize {
        (self.max_connections).map_or(DEFAULT_MAX_CONNECTIONS, |count| count as usize)
    }

    pub fn timeout(&self) -> Duration {
        duration_or(self.timeout.as_deref(), DEFAULT_TIMEOUT)
    }

    pub fn locations(&self) -> Vec<Location<'_>> {
        self.tls.iter().flat_map(ServerTls::locations).collect()
    }
}
