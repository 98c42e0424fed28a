//! What the operator and the kubectl plugin read of an agent's `/status`.
//!
//! Agents may be older or newer than their reader, so unknown fields are passed over.

mod similar;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use similar::{SimilarErrors, group_similar};

/// A capacity below this percentage of `spool.maxSize` is reported as low.
pub const LOW_CAPACITY_PERCENT: u8 = 50;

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
    /// Records that could not be decoded and were kept as text, since the agent started.
    #[serde(default)]
    pub unparsed_events: u64,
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
    /// Events that a processor or the output's condition discarded, since the agent started.
    #[serde(default)]
    pub filtered_events: u64,
    pub last_error: Option<String>,
    /// For how long the output has had only errors or rejections. `None` if it has had none since
    /// its last delivery. A single rejection gives 0, however long ago it was.
    #[serde(default)]
    pub failing_seconds: Option<f64>,
    /// Events that each processor could not parse, since the agent started.
    #[serde(default)]
    pub parse_failures: BTreeMap<String, u64>,
    /// `None` until Kafka's `fallbackTopic` has taken an event.
    #[serde(default)]
    pub fallback: Option<FallbackReport>,
    /// The topics that Kafka's topic template lately named. The empty name stands for all events
    /// for which it gave no valid one.
    #[serde(default)]
    pub topics: BTreeMap<String, TopicReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FallbackReport {
    pub topic: String,
    /// Since the agent started.
    pub events: u64,
    /// Why the latest of them did not go to its own topic.
    pub last_cause: String,
}

/// Where Kafka acknowledged the events that were meant for one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicReport {
    /// Events that the topic itself took.
    pub events: u64,
    /// Events that `fallbackTopic` took in its place.
    pub fallback_events: u64,
    /// Why the latest of those went there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_cause: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LossReport {
    pub events: u64,
    pub bytes: u64,
}

impl SpoolReport {
    /// Whether the disk limits the spool to less than this percentage of `spool.maxSize`.
    pub fn is_capacity_below(&self, percent: u8) -> bool {
        u128::from(self.capacity_bytes) * 100
            < u128::from(self.max_size_bytes) * u128::from(percent)
    }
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
