//! What the agent stores in a spooled event. These values are on disk, so they never change.

mod escape;
mod flags;
pub mod json;
mod set;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

pub use flags::{Stream, flag};
pub use set::{EventId, EventSet, Stored};

/// What all the events of one container or file share. A frame stores it once, as JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub input: String,
    /// The same for all of a source's events, so that they keep to one partition.
    pub key: String,
    /// Becomes `log.file.path`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// An object whose members are added to each event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<Box<RawValue>>,
}

impl Origin {
    /// A source that cannot be read has no fields.
    pub fn decode(source: &[u8]) -> Self {
        serde_json::from_slice(source).unwrap_or_default()
    }

    pub fn of_file(key: String, path: &Path, fields: &Value) -> Self {
        Self {
            input: String::new(),
            key,
            path: Some(path.to_string_lossy().into_owned()),
            fields: serde_json::value::to_raw_value(fields).ok(),
        }
    }
}
