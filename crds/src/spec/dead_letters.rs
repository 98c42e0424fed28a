use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quantity_or;
use crate::schema::{rule, rules};

const DEFAULT_MAX_SIZE_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadLettersSpec {
    /// The most disk that dead letters use on each node, from 64Ki to 1Pi. Default: 256Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::DEAD_LETTERS_SIZE))]
    pub max_size: Option<Quantity>,
    /// What a full store does. Block stops the output at its next rejected event; DropOldest
    /// discards the oldest dead letters and counts them. Default: Block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when_full: Option<WhenDeadLettersFull>,
}

impl DeadLettersSpec {
    pub fn max_size_bytes(&self) -> u64 {
        quantity_or(self.max_size.as_ref(), DEFAULT_MAX_SIZE_BYTES)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenDeadLettersFull {
    #[default]
    Block,
    DropOldest,
}
