//! What the operator and the kubectl plugin read of an agent's `/status`.
//!
//! Agents may be older or newer than their reader, so unknown fields are passed over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentReport {
    pub pipeline: String,
    /// Another agent has the spool, and this one holds the log files open until it can take over.
    /// Its figures are then empty, and say nothing about the node.
    #[serde(default)]
    pub waiting: bool,
    pub spool: SpoolReport,
    /// `None` until the store has been read.
    pub dead_letters: Option<DeadLettersReport>,
    pub inputs: Vec<InputReport>,
    pub outputs: Vec<OutputReport>,
    /// By reason, over the life of the spool.
    pub lost: BTreeMap<String, LossReport>,
    /// How often a file vanished that may have held more than is known.
    pub gaps: u64,
    /// The sources that last lost lines since the agent started, the latest first. At most 10.
    #[serde(default)]
    pub lost_sources: Vec<LostSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LostSource {
    /// A pod as `namespace/name`, or a file's path.
    pub name: String,
    /// The bytes known to be lost. Zero if only a gap is known.
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpoolReport {
    pub disk_bytes: u64,
    /// What the spool can really hold: `spool.maxSize`, or less if the disk has less room.
    pub capacity_bytes: u64,
    /// The manifest's `spool.maxSize`.
    #[serde(default)]
    pub max_size_bytes: u64,
    /// Why inputs are paused, if they are.
    pub blocked: Option<String>,
    pub unreadable_segments: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeadLettersReport {
    /// For each output of the manifest, and each former one that has letters.
    pub events: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InputReport {
    pub name: String,
    pub lag_bytes: i64,
    pub last_error: Option<String>,
    /// The sources that the input is holding back, the furthest behind first.
    #[serde(default)]
    pub lagging: Vec<LaggingSource>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaggingSource {
    /// A pod as `namespace/name`, or a file's path.
    pub name: String,
    /// The bytes that are written and not yet read.
    pub bytes: u64,
    pub cause: LagCause,
}

/// Why a source is not being read as fast as it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LagCause {
    /// The source writes more than the input's rate limit allows.
    RateLimit,
    /// The spool has no room, so inputs are paused.
    SpoolFull,
    /// The API server has not yet described the pod that wrote the file.
    UnknownPod,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OutputReport {
    pub name: String,
    pub required: bool,
    pub depth_events: u64,
    pub depth_bytes: u64,
    /// `None` when the agent cannot read its disk.
    pub oldest_event_age_seconds: Option<f64>,
    /// Since the agent started.
    pub delivered_events: u64,
    pub last_error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LossReport {
    pub events: u64,
    pub bytes: u64,
}

impl AgentReport {
    /// The events that some required output lacks. Outputs share one log, so the deepest has them all.
    pub fn queued_events(&self) -> u64 {
        let required = self.outputs.iter().filter(|output| output.required);
        required.map(|o| o.depth_events).max().unwrap_or(0)
    }

    pub fn dead_letter_events(&self) -> Option<u64> {
        let counts = self.dead_letters.as_ref()?.events.values();
        Some(counts.fold(0, |sum, count| count.saturating_add(sum)))
    }
}
