//! What `spoolship explain` says of one pod, and `kubectl spoolship explain` shows.

mod selection;
mod topics;

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Output, OutputKind, is_template};

pub use selection::{Subject, Verdict};
pub use topics::is_valid_topic;

/// Stands in [`OutputTrial::sent`] for the places that are too many to list.
pub const OTHER_PLACES: &str = "(others)";

/// Counts of events, by the rule or the place that they went to.
pub type Tally = BTreeMap<String, u64>;

/// What one node has of a pod. A pod that was made anew under its name counts as the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodTrace {
    pub containers: Vec<ContainerTrace>,
    pub outputs: Vec<OutputTrace>,
    /// Part of the backlog was not searched, so the counts are lower bounds.
    pub is_partial: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerTrace {
    pub name: String,
    pub folder: String,
    /// `None` if no input reads it, or if a selector still waits for labels.
    pub input: Option<String>,
    pub files: Vec<FileTrace>,
    pub trial: Option<Trial>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FileTrace {
    pub name: String,
    /// `None` if the spool has no position in it.
    pub read_bytes: Option<u64>,
    pub size_bytes: u64,
    pub is_deleted: bool,
}

/// What the manifest does with a container's latest lines.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Trial {
    pub events: u64,
    /// By the input's field.
    pub filtered: Tally,
    pub outputs: Vec<OutputTrial>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OutputTrial {
    pub name: String,
    /// By processor, or by the output's `when`.
    pub filtered: Tally,
    /// By the processor that could not parse them. They are sent regardless.
    pub unparsed: Tally,
    /// By topic, index or the like.
    pub sent: Tally,
    /// Set for Kafka's topic template. `sent` then has what the template gave, with the empty name
    /// for an invalid one, until [`Self::confirm_topics`] says where those events went.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_topic: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OutputTrace {
    pub name: String,
    /// Where this agent's manifest sends it, which may not be the spec's latest word.
    pub destination: Option<String>,
    pub queued_events: u64,
    pub oldest_event_age_seconds: Option<u64>,
    pub dead_letters: u64,
    pub last_rejection: Option<String>,
}

/// Where an output sends, without any credential.
pub struct Destination<'a> {
    pub servers: String,
    /// Such as `topic`, and its name, which may be a template.
    pub place: Option<(&'static str, &'a str)>,
    /// Takes the events for which Kafka's topic template gives no usable topic.
    pub fallback_topic: Option<&'a str>,
}

impl<'a> Destination<'a> {
    pub fn of(output: &'a Output) -> Self {
        let at = |kind: &str, servers: &[String]| format!("{kind} at {}", servers.join(", "));
        let (servers, place) = match output.kind() {
            Some(OutputKind::Kafka(o)) => (at("Kafka", &o.brokers), Some(("topic", &o.topic))),
            Some(OutputKind::Elasticsearch(o)) => {
                (at("Elasticsearch", &o.urls), Some(("index", &o.index)))
            }
            Some(OutputKind::Logstash(o)) => (at("Logstash", &o.hosts), None),
            Some(OutputKind::Amqp(o)) => (
                at("AMQP", &o.access.urls),
                o.routing_key.as_ref().map(|key| ("routing key", key)),
            ),
            Some(OutputKind::File(o)) => ("the agent's disk".into(), Some(("file", &o.path))),
            Some(OutputKind::Stdout(_)) | None => ("the agent's standard output".into(), None),
        };
        let place = place.map(|(kind, name)| (kind, name.as_str()));
        let templated = output.kafka.as_ref().filter(|o| is_template(&o.topic));
        Self {
            servers,
            place,
            fallback_topic: templated.and_then(|o| o.fallback_topic.as_deref()),
        }
    }
}

impl fmt::Display for Destination<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.servers)?;
        if let Some((kind, name)) = self.place {
            write!(f, ", {kind} {name}")?;
        }
        if let Some(topic) = self.fallback_topic {
            write!(f, ", fallbackTopic {topic}")?;
        }
        Ok(())
    }
}

/// Reads `NAMESPACE/POD`.
pub fn parse_pod(text: &str) -> Result<(String, String), String> {
    let is_name = |name: &str| {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c);
        name.len() <= 253 && name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed)
    };
    match text.split_once('/') {
        Some((namespace, pod)) if is_name(namespace) && is_name(pod) => {
            Ok((namespace.into(), pod.into()))
        }
        _ => Err("write NAMESPACE/POD, such as shop/cart-0".into()),
    }
}
