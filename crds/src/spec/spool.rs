use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{duration_or, quantity_or};
use crate::parse_quantity;
use crate::schema::{formats, rule, rules, text};

const DEFAULT_HOST_PATH: &str = "/var/lib/spoolship";
const DEFAULT_MAX_SIZE_BYTES: u64 = 1 << 30;
const DEFAULT_FLUSH_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_REMOVED_OUTPUT_GRACE: Duration = Duration::from_secs(24 * 60 * 60);
/// Kubelet evicts below 10% of the node's file system, and below 15% of the one that holds images.
/// The margin is for what a store may take however little is free, and for what others write.
const DEFAULT_MIN_FREE_SPACE: FreeSpace = FreeSpace::PercentAndBytes(15, 256 << 20);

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
    /// What a full spool does. Block pauses the inputs; DropOldest and DropNewest discard events
    /// and count them. Default: Block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when_full: Option<WhenFull>,
    /// The spool and the dead letters count as full once the disk's free space is down to this
    /// size or percentage, so that they do not make kubelet evict pods. Default: 15% plus 256Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), transform = rule(rules::MIN_FREE_SPACE))]
    pub min_free_space: Option<Quantity>,
    /// How long the backlog of a removed output is kept while there is room, from 0s to 8760h.
    /// Default: 24h.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), transform = rule(rules::GRACE))]
    pub removed_output_grace: Option<String>,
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
            min_free_space: None,
            removed_output_grace: None,
            flush_interval: None,
        }
    }
}

impl SpoolSpec {
    pub fn max_size_bytes(&self) -> u64 {
        quantity_or(self.max_size.as_ref(), DEFAULT_MAX_SIZE_BYTES)
    }

    pub fn flush_interval(&self) -> Duration {
        duration_or(self.flush_interval.as_deref(), DEFAULT_FLUSH_INTERVAL)
    }

    pub fn removed_output_grace(&self) -> Duration {
        duration_or(
            self.removed_output_grace.as_deref(),
            DEFAULT_REMOVED_OUTPUT_GRACE,
        )
    }

    pub fn min_free_space(&self) -> FreeSpace {
        let space = self.min_free_space.as_ref();
        space
            .and_then(|space| FreeSpace::parse(&space.0))
            .unwrap_or(DEFAULT_MIN_FREE_SPACE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreeSpace {
    Bytes(u64),
    Percent(u8),
    /// The sum of both, which only the default is.
    PercentAndBytes(u8, u64),
}

impl FreeSpace {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let percent = (0..100).find(|percent| text == format!("{percent}%"));
        let bytes = parse_quantity(text).ok().filter(|bytes| *bytes <= 1 << 50);
        percent.map(Self::Percent).or(bytes.map(Self::Bytes))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenFull {
    #[default]
    Block,
    DropOldest,
    DropNewest,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_default_free_space_has_a_margin_and_no_object_stores_it() {
        let mut spec = SpoolSpec::default();
        let default = FreeSpace::PercentAndBytes(15, 256 << 20);
        assert_eq!(spec.min_free_space(), default);
        let schema = schemars::schema_for!(SpoolSpec);
        let field = schema.pointer("/properties/minFreeSpace");
        assert!(field.is_some_and(|field| field.get("default").is_none()));

        spec.min_free_space = Some(Quantity("15%".into()));
        assert_eq!(spec.min_free_space(), FreeSpace::Percent(15));
    }
}
