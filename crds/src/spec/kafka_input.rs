use std::collections::BTreeMap;

use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::parse_since_ns;
use super::{AvroCodec, ClientTls, Codec, Location, Sasl, StartAt};
use crate::schema::{each, formats, rule, rules, text};
use crate::{RegexError, compile_regex};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::TOPICS_OR_PATTERN), transform = rule(rules::ONE_START), transform = rule(rules::AVRO_WITH_CODEC))]
pub struct KafkaInput {
    /// Brokers to start from, each as host:port.
    #[schemars(length(min = 1, max = 32), transform = each(formats::BROKER))]
    pub brokers: Vec<String>,
    /// The topics to read, by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64), transform = each(formats::READ_TOPIC))]
    pub topics: Option<Vec<String>>,
    /// In place of topics: a regular expression that a topic's whole name must match.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::REGEX))]
    pub topic_pattern: Option<String>,
    /// The consumer group, among whose members the partitions are shared.
    #[schemars(transform = text(formats::IDENTIFIER))]
    pub group: String,
    /// Where a partition is read from if the group has no offset for it. Default: Beginning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_at: Option<StartAt>,
    /// In place of startAt: the first record at or after this RFC 3339 time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::TIME), transform = rule(rules::SINCE))]
    pub start_time: Option<String>,
    /// Exceptions to startAt and startTime, for single partitions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub start_offsets: Vec<StartOffset>,
    /// With Json or Avro a record's fields become the event's, and with Text it becomes the
    /// message. Default: Json.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codec: Option<Codec>,
    /// The schema for codec: Avro.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avro: Option<AvroCodec>,
    /// Connects with TLS. For the public authorities write tls: {}.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
    /// Authenticates with SASL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sasl: Option<Sasl>,
    /// Further settings of librdkafka. Those that would break the delivery guarantee, hold a
    /// credential or run code are refused.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StartOffset {
    /// One of the topics that the input reads.
    #[schemars(transform = text(formats::READ_TOPIC))]
    pub topic: String,
    /// The partition's number.
    #[schemars(range(min = 0, max = 2147483647))]
    pub partition: i32,
    /// The first offset to read.
    #[schemars(range(min = 0))]
    pub offset: i64,
}

impl KafkaInput {
    /// Matches whole names only.
    pub fn topic_regex(&self) -> Option<Result<Regex, RegexError>> {
        let pattern = self.topic_pattern.as_ref()?;
        // By itself first, since a stray parenthesis could pair with those around it.
        Some(compile_regex(pattern).and_then(|_| compile_regex(&format!("^(?:{pattern})$"))))
    }

    /// `startTime`, in milliseconds from the Unix epoch.
    pub fn start_time_ms(&self) -> Option<i64> {
        Some(parse_since_ns(self.start_time.as_ref()?)? / 1_000_000)
    }

    pub fn start_offset(&self, topic: &str, partition: i32) -> Option<i64> {
        let mut given = self.start_offsets.iter();
        let found = given.find(|start| start.topic == topic && start.partition == partition);
        found.map(|start| start.offset)
    }

    pub fn locations(&self) -> Vec<Location<'_>> {
        let tls = self.tls.iter().flat_map(ClientTls::locations);
        let sasl = self.sasl.iter().flat_map(Sasl::locations);
        let avro = self.avro.iter().flat_map(AvroCodec::locations);
        tls.chain(sasl).chain(avro).collect()
    }
}
