use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AmqpOutput, BasicAuth, ClientTls, Condition, KafkaOutput, Location, Processor, SecretSource,
    duration_or, quantity_or,
};
use crate::schema::{each, formats, rule, rules, text};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A destination: a name and exactly one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::ONE_OUTPUT_KIND), transform = rule(rules::NO_FILE_OUTPUT))]
pub struct Output {
    /// Names the output in metrics and logs, and its cursor in the spool.
    #[schemars(transform = text(formats::NAME))]
    pub name: String,
    /// With false, the output never holds up the others: when the spool needs room it skips
    /// ahead, and that is counted. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<bool>,
    /// Which events the output gets, tested after the pipeline's processors and before its own.
    /// Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<Condition>,
    /// Steps for this output alone, run after the pipeline's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    // The API server prices every rule of a processor by this bound times that of `outputs`.
    #[schemars(length(max = 16))]
    pub processors: Vec<Processor>,
    /// How many batches may be unanswered at once, from 1 to 256. With 1, delivery is synchronous
    /// and strictly ordered. Default: 256 for kafka, 4 for amqp and for each address of the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 256))]
    pub max_in_flight: Option<i32>,
    /// How long a batch may go unanswered before it is sent again, from 1s to 1h. Default: 30s.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), transform = rule(rules::SEND_TIMEOUT))]
    pub timeout: Option<String>,
    /// Makes dead letters of events that have been retried for this long, from 1s to 8760h.
    /// Default: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), transform = rule(rules::GIVE_UP_AFTER))]
    pub give_up_after: Option<String>,
    /// Produces events to Kafka.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<KafkaOutput>,
    /// Indexes events in Elasticsearch or OpenSearch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elasticsearch: Option<ElasticsearchOutput>,
    /// Sends events to Logstash's beats input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logstash: Option<LogstashOutput>,
    /// Publishes events to RabbitMQ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amqp: Option<AmqpOutput>,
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
    Elasticsearch(&'a ElasticsearchOutput),
    Logstash(&'a LogstashOutput),
    Amqp(&'a AmqpOutput),
    File(&'a FileOutput),
    Stdout(&'a StdoutOutput),
}

impl Output {
    /// `None` unless exactly one kind is set, which validation ensures.
    pub fn kind(&self) -> Option<OutputKind<'_>> {
        let kinds = [
            self.kafka.as_ref().map(OutputKind::Kafka),
            self.elasticsearch.as_ref().map(OutputKind::Elasticsearch),
            self.logstash.as_ref().map(OutputKind::Logstash),
            self.amqp.as_ref().map(OutputKind::Amqp),
            self.file.as_ref().map(OutputKind::File),
            self.stdout.as_ref().map(OutputKind::Stdout),
        ];
        let mut kinds = kinds.into_iter().flatten();
        kinds.next().filter(|_| kinds.next().is_none())
    }

    pub fn is_required(&self) -> bool {
        self.required.unwrap_or(true)
    }

    pub fn timeout(&self) -> Duration {
        duration_or(self.timeout.as_deref(), DEFAULT_TIMEOUT)
    }

    pub fn give_up_after(&self) -> Option<Duration> {
        crate::parse_duration(self.give_up_after.as_deref()?).ok()
    }

    /// Every Secret, ConfigMap and file that the output reads.
    pub fn locations(&self) -> Vec<Location<'_>> {
        match self.kind() {
            Some(OutputKind::Kafka(kafka)) => kafka.locations().collect(),
            Some(OutputKind::Elasticsearch(search)) => search.locations().collect(),
            Some(OutputKind::Logstash(logstash)) => {
                logstash.tls.iter().flat_map(ClientTls::locations).collect()
            }
            Some(OutputKind::Amqp(amqp)) => amqp.access.locations(),
            Some(OutputKind::File(_) | OutputKind::Stdout(_)) | None => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::ONE_HTTP_AUTH), transform = rule(rules::SEARCH_TLS))]
pub struct ElasticsearchOutput {
    /// Nodes of one cluster, each as http://host:port or https://host:port, perhaps with a path.
    /// Requests are spread over those that answer.
    #[schemars(length(min = 1, max = 32), transform = each(formats::URL))]
    pub urls: Vec<String>,
    /// An index, alias or data stream, or a template such as logs-%{+yyyy.MM.dd}.
    #[schemars(transform = text(formats::INDEX_TEMPLATE))]
    pub index: String,
    /// The ingest pipeline to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::IDENTIFIER))]
    pub pipeline: Option<String>,
    /// How requests are compressed. Default: Gzip.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<HttpCompression>,
    /// Authenticates with a user's name and password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic_auth: Option<BasicAuth>,
    /// Authenticates with an API key: its encoded form, or id:key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key: Option<SecretSource>,
    /// A private authority or a client certificate, for https.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
}

impl ElasticsearchOutput {
    pub fn locations(&self) -> impl Iterator<Item = Location<'_>> {
        let password = self.basic_auth.iter().map(|auth| &auth.password);
        let secrets = password.chain(&self.api_key).map(SecretSource::location);
        secrets.chain(self.tls.iter().flat_map(ClientTls::locations))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HttpCompression {
    None,
    #[default]
    Gzip,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogstashOutput {
    /// Servers, each as host:port. Batches are spread over those that answer.
    #[schemars(length(min = 1, max = 32), transform = each(formats::SERVER))]
    pub hosts: Vec<String>,
    /// The zlib level, from 0 for none to 9. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 9))]
    pub compression_level: Option<i32>,
    /// Connects with TLS. For the public authorities write tls: {}.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::MAX_FILES))]
pub struct FileOutput {
    /// The file to append to, or a template such as out/%{kubernetes.namespace}.ndjson.
    #[schemars(transform = text(formats::PATH))]
    pub path: String,
    /// The size at which the file is rotated, from 1Ki to 1Pi. Default: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::FILE_SIZE))]
    pub max_size: Option<Quantity>,
    /// How many rotated files are kept; older ones are deleted. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100000))]
    pub max_files: Option<i32>,
}

impl FileOutput {
    pub fn max_size_bytes(&self) -> u64 {
        quantity_or(self.max_size.as_ref(), u64::MAX)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StdoutOutput {}
