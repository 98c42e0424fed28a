use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{formats, rule, rules, text};
use crate::{parse_duration, parse_quantity};

const DEFAULT_HOST_PATH: &str = "/var/lib/spoolship";
const DEFAULT_MAX_SIZE_BYTES: u64 = 1 << 30;
const DEFAULT_FLUSH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SpoolSpec {
    /// The folder on each node that holds the spool, in a subfolder named after the pipeline.
    /// Immutable, since a change would strand the backlog.
    #[schemars(transform = text(formats::HOST_PATH), transform = rule(rules::FIXED_HOST_PATH))]
    pub host_path: String,
    /// The most disk that the spool uses on each node, from 8Mi to 1Pi. Default: 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::MAX_SIZE))]
    pub max_size: Option<Quantity>,
    /// What a full spool does. Block pauses the inputs. Default: Block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when_full: Option<WhenFull>,
    /// The longest that a line waits to be synced to disk, from 1ms to 1m. Default: 100ms.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), transform = rule(rules::FLUSH_INTERVAL))]
    pub flush_interval: Option<String>,
}

impl Default for SpoolSpec {
    fn default() -> Self {
        Self {
            host_path: DEFAULT_HOST_PATH.to_owned(),
            max_size: None,
            when_full: None,
            flush_interval: None,
        }
    }
}

impl SpoolSpec {
    /// The default stands in for a value that validation refuses.
    pub fn max_size_bytes(&self) -> u64 {
        let size = self.max_size.as_ref();
        size.and_then(|size| parse_quantity(&size.0).ok())
            .unwrap_or(DEFAULT_MAX_SIZE_BYTES)
    }

    /// The default stands in for a value that validation refuses.
    pub fn flush_interval(&self) -> Duration {
        let interval = self.flush_interval.as_deref();
        interval
            .and_then(|interval| parse_duration(interval).ok())
            .unwrap_or(DEFAULT_FLUSH_INTERVAL)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenFull {
    #[default]
    Block,
}
