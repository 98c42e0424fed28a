use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{duration_or, quantity_or};
use crate::schema::{each, formats, rule, rules, text};

const DEFAULT_MAX_EVENT_BYTES: u64 = 512 << 10;
const DEFAULT_MAX_DELETED_BYTES: u64 = 256 << 20;
const DEFAULT_MULTILINE_TIMEOUT: Duration = Duration::from_secs(1);

// How lines become events. Not a doc comment, which would describe the inputs that flatten it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LineRules {
    /// Joins the lines of a stack trace, or of any other record, into one event. Default: off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub multiline: Option<Multiline>,
    /// Regular expressions. If there are any, only lines that match one are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), transform = each(formats::REGEX))]
    pub include_lines: Vec<String>,
    /// Regular expressions. Lines that match one are skipped, even if they are included.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), transform = each(formats::REGEX))]
    pub exclude_lines: Vec<String>,
    /// Make events of empty lines too. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_empty_lines: Option<bool>,
    /// A longer line is split into flagged parts. From 1Ki to 8Mi. Default: 512Ki.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::EVENT_SIZE))]
    pub max_line_size: Option<Quantity>,
    /// How much of deleted files the input holds open while it cannot read them. From 0 to 1Pi.
    /// Default: 256Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::DELETED_SIZE))]
    pub max_deleted_size: Option<Quantity>,
}

impl LineRules {
    pub fn keeps_empty_lines(&self) -> bool {
        self.keep_empty_lines.unwrap_or(false)
    }

    pub fn max_line_bytes(&self) -> usize {
        quantity_or(self.max_line_size.as_ref(), DEFAULT_MAX_EVENT_BYTES) as usize
    }

    pub fn max_deleted_bytes(&self) -> u64 {
        quantity_or(self.max_deleted_size.as_ref(), DEFAULT_MAX_DELETED_BYTES)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::ONE_MULTILINE_KIND))]
pub struct Multiline {
    /// The language whose stack traces are joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<MultilinePreset>,
    /// A regular expression for the first line of an event. Other lines join the one before.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::REGEX))]
    pub start_pattern: Option<String>,
    /// How long an event waits for its next line, from 10ms to 1m. Default: 1s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), transform = rule(rules::MULTILINE_TIMEOUT))]
    pub timeout: Option<String>,
    /// The most that is joined into one event, from 1Ki to 8Mi. Default: 512Ki.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::EVENT_SIZE))]
    pub max_size: Option<Quantity>,
}

impl Multiline {
    pub fn timeout(&self) -> Duration {
        duration_or(self.timeout.as_deref(), DEFAULT_MULTILINE_TIMEOUT)
    }

    pub fn max_size_bytes(&self) -> usize {
        quantity_or(self.max_size.as_ref(), DEFAULT_MAX_EVENT_BYTES) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum MultilinePreset {
    Java,
    Python,
    Go,
    DotNet,
}

impl MultilinePreset {
    /// Reads the value of a pod's annotation, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "java" => Some(Self::Java),
            "python" => Some(Self::Python),
            "go" => Some(Self::Go),
            "dotnet" => Some(Self::DotNet),
            _ => None,
        }
    }
}
