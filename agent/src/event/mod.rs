//! What the agent stores in a spooled event. These values are on disk, so they never change.

pub mod json;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// The bits of an event's flags. The lowest two hold its [`Stream`].
pub mod flag {
    pub const MULTILINE: u64 = 1 << 2;
    /// One part of a line that was too long.
    pub const SPLIT: u64 = 1 << 3;
    /// A line of a container's log in no known format.
    pub const UNPARSED: u64 = 1 << 4;

    pub const NAMES: [(u64, &str); 3] = [
        (MULTILINE, "multiline"),
        (SPLIT, "split"),
        (UNPARSED, "unparsed"),
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stream {
    #[default]
    None = 0,
    Stdout = 1,
    Stderr = 2,
}

impl Stream {
    pub fn from_flags(flags: u64) -> Self {
        match flags & 3 {
            1 => Self::Stdout,
            2 => Self::Stderr,
            _ => Self::None,
        }
    }

    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Stdout => Some("stdout"),
            Self::Stderr => Some("stderr"),
        }
    }
}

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
    pub fn of_file(key: String, path: &Path, fields: &Value) -> Self {
        Self {
            input: String::new(),
            key,
            path: Some(path.to_string_lossy().into_owned()),
            fields: serde_json::value::to_raw_value(fields).ok(),
        }
    }
}
