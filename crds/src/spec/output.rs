use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Processor};
use crate::schema::{each, formats, rule, rules, text};

/// A destination: a name and exactly one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule(rules::ONE_OUTPUT_KIND), transform = rule(rules::NO_FILE_OUTPUT))]
pub struct Output {
    /// Names the output in metrics and logs, and its cursor in the spool.
    #[schemars(transform = text(formats::NAME))]
    pub name: String,
    /// Which events the output gets, tested after the pipeline's processors and before its own.
    /// Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<Condition>,
    /// Steps for this output alone, run after the pipeline's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    // The API server prices every rule of a processor by this bound times that of `outputs`.
    #[schemars(length(max = 16))]
    pub processors: Vec<Processor>,
    /// Sends each event to a Kafka topic, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<KafkaOutput>,
    /// Appends JSON lines to a file. Outside a cluster only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<FileOutput>,
    /// Prints JSON lines to the agent's standard output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<StdoutOutput>,
}

#[derive(Clone, Copy, Debug)]
pub enum OutputKind<'a> {
    Kafka(&'a KafkaOutput),
    File(&'a FileOutput),
    Stdout(&'a StdoutOutput),
}

impl Output {
    /// `None` unless exactly one kind is set, which validation ensures.
    pub fn kind(&self) -> Option<OutputKind<'_>> {
        match (&self.kafka, &self.file, &self.stdout) {
            (Some(kafka), None, None) => Some(OutputKind::Kafka(kafka)),
            (None, Some(file), None) => Some(OutputKind::File(file)),
            (None, None, Some(stdout)) => Some(OutputKind::Stdout(stdout)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KafkaOutput {
    /// Brokers to start from, each as host:port.
    #[schemars(length(min = 1, max = 32), transform = each(formats::BROKER))]
    pub brokers: Vec<String>,
    /// The topic's name.
    #[schemars(transform = text(formats::TOPIC))]
    pub topic: String,
    /// BySource keeps each container or file on one partition, in order. Spread uses all
    /// partitions and keeps no order. Default: BySource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitioning: Option<Partitioning>,
    /// How batches are compressed. Default: Lz4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
}

impl KafkaOutput {
    pub fn partitioning(&self) -> Partitioning {
        self.partitioning.unwrap_or_default()
    }

    pub fn compression(&self) -> Compression {
        self.compression.unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Partitioning {
    #[default]
    BySource,
    Spread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    #[default]
    Lz4,
    Zstd,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileOutput {
    /// The file to append to.
    #[schemars(transform = text(formats::PATH))]
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StdoutOutput {}
