use encoding_rs::Encoding;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AmqpInput, BeatsInput, HttpInput, KafkaInput, LabelSelector, LineRules, Location, SpoolSpec,
    is_default, quantity_or,
};
use crate::schema::{each, formats, rule, rules, text};

pub const DEFAULT_POD_LOG_ROOT: &str = "/var/log/pods";
const DEFAULT_MAX_UNACKNOWLEDGED_BYTES: u64 = 16 << 20;
const LEAST_RATE_BYTES: u64 = 1 << 10;
/// The start of the year 2200, well within what nanoseconds in an `i64` can hold.
const END_OF_SINCE_NS: i64 = 7_258_118_400_000_000_000;

/// A source of events: a name and exactly one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::NACK_NEEDS_DELIVERED))]
#[schemars(transform = rule(rules::ONE_INPUT_KIND))]
#[schemars(transform = rule(rules::NO_SENDER), transform = rule(rules::METRICS_PORT))]
pub struct Input {
    /// Names the input in metrics and logs.
    #[schemars(transform = text(formats::NAME))]
    pub name: String,
    /// Reads the logs of the node's containers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub containers: Option<ContainersInput>,
    /// Reads lines from files on the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<FilesInput>,
    /// Takes events that applications post.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpInput>,
    /// Takes events from Filebeat and other Beats, in Logstash's place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub beats: Option<BeatsInput>,
    /// Consumes Kafka topics, as a member of a group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<KafkaInput>,
    /// Consumes RabbitMQ queues.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amqp: Option<AmqpInput>,
    /// When a sender is told of success. Spooled: once its events are synced to the spool.
    /// Delivered: once every required output has them, or they are dead letters. Default: Spooled
    /// for http and beats, Delivered for kafka and amqp.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acknowledge: Option<Acknowledge>,
    /// How much may have been taken from senders and not yet acknowledged, from 64Ki to 1Gi.
    /// Default: 16Mi, or a quarter of spool.maxSize if that is less.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::UNACKNOWLEDGED_SIZE))]
    pub max_unacknowledged: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Acknowledge {
    Spooled,
    Delivered,
}

#[derive(Clone, Copy, Debug)]
pub enum InputKind<'a> {
    Containers(&'a ContainersInput),
    Files(&'a FilesInput),
    Http(&'a HttpInput),
    Beats(&'a BeatsInput),
    Kafka(&'a KafkaInput),
    Amqp(&'a AmqpInput),
}

/// Where an input waits for senders.
#[derive(Clone, Copy, Debug)]
pub struct Listener<'a> {
    /// The input's kind, as a manifest spells it.
    pub kind: &'static str,
    pub port: i32,
    pub address: Option<&'a str>,
    pub has_tls: bool,
}

impl Input {
    /// `None` unless exactly one kind is set, which validation ensures.
    pub fn kind(&self) -> Option<InputKind<'_>> {
        let kinds = [
            self.containers.as_ref().map(InputKind::Containers),
            self.files.as_ref().map(InputKind::Files),
            self.http.as_ref().map(InputKind::Http),
            self.beats.as_ref().map(InputKind::Beats),
            self.kafka.as_ref().map(InputKind::Kafka),
            self.amqp.as_ref().map(InputKind::Amqp),
        ];
        let mut kinds = kinds.into_iter().flatten();
        kinds.next().filter(|_| kinds.next().is_none())
    }

    pub fn listener(&self) -> Option<Listener<'_>> {
        let (kind, port, address, tls) = match self.kind()? {
            InputKind::Http(http) => ("http", http.port, &http.address, &http.tls),
            InputKind::Beats(beats) => ("beats", beats.port, &beats.address, &beats.tls),
            _ => return None,
        };
        Some(Listener {
            kind,
            port,
            address: address.as_deref(),
            has_tls: tls.is_some(),
        })
    }

    pub fn acknowledge(&self) -> Acknowledge {
        self.acknowledge.unwrap_or(match self.kind() {
            Some(InputKind::Kafka(_) | InputKind::Amqp(_)) => Acknowledge::Delivered,
            _ => Acknowledge::Spooled,
        })
    }

    pub fn max_unacknowledged_bytes(&self, spool: &SpoolSpec) -> u64 {
        let default = DEFAULT_MAX_UNACKNOWLEDGED_BYTES.min(spool.max_size_bytes() / 4);
        quantity_or(self.max_unacknowledged.as_ref(), default)
    }

    /// Every Secret, ConfigMap and file of credentials that the input reads.
    pub fn locations(&self) -> Vec<Location<'_>> {
        match self.kind() {
            Some(InputKind::Http(http)) => http.locations(),
            Some(InputKind::Beats(beats)) => beats.locations(),
            Some(InputKind::Kafka(kafka)) => kafka.locations(),
            Some(InputKind::Amqp(amqp)) => amqp.locations(),
            Some(InputKind::Containers(_) | InputKind::Files(_)) | None => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainersInput {
    /// The folder in which kubelet keeps pod logs. Default: /var/log/pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::PATH))]
    pub root: Option<String>,
    /// Which namespaces to read. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespaces: NamespaceFilter,
    /// Also read the logs of Spoolship's agents. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub include_agent_logs: Option<bool>,
    /// Which pods to read, by their labels. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<LabelSelector>,
    /// Which containers to read, by name. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_names: ContainerFilter,
    /// Skips lines that were written before this RFC 3339 time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::TIME), transform = rule(rules::SINCE))]
    pub since: Option<String>,
    /// Keys of the pod annotations to attach to events, where * stands for any text. Default: none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), transform = each(formats::ANNOTATION_PATTERN))]
    pub annotations: Vec<String>,
    /// How fast each container is read. Its excess waits in its own files. Default: no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimit>,
    #[serde(flatten)]
    pub lines: LineRules,
}

impl ContainersInput {
    pub fn root(&self) -> &str {
        self.root.as_deref().unwrap_or(DEFAULT_POD_LOG_ROOT)
    }

    pub fn includes_agent_logs(&self) -> bool {
        self.include_agent_logs.unwrap_or(false)
    }

    /// By name alone: `namespaces.selector` must match as well.
    pub fn selects_namespace(&self, namespace: &str) -> bool {
        let filter = &self.namespaces;
        selects(filter.include.as_deref(), &filter.exclude, namespace)
    }

    pub fn selects_container(&self, name: &str) -> bool {
        let filter = &self.container_names;
        selects(filter.include.as_deref(), &filter.exclude, name)
    }

    pub fn attaches_annotation(&self, key: &str) -> bool {
        selects(Some(&self.annotations), &[], key)
    }

    /// `since`, in nanoseconds from the Unix epoch.
    pub fn since_ns(&self) -> Option<i64> {
        parse_since_ns(self.since.as_ref()?)
    }
}

pub(super) fn parse_since_ns(text: &str) -> Option<i64> {
    let since: Timestamp = text.parse().ok()?;
    let since_ns = i64::try_from(since.as_nanosecond()).ok()?;
    (0..END_OF_SINCE_NS).contains(&since_ns).then_some(since_ns)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceFilter {
    /// Namespaces to read, where * stands for any text. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128), transform = each(formats::NAMESPACE_PATTERN))]
    pub include: Option<Vec<String>>,
    /// Namespaces to skip even if they are included, where * stands for any text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = each(formats::NAMESPACE_PATTERN))]
    pub exclude: Vec<String>,
    /// Labels that a namespace must have as well. Default: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerFilter {
    /// Containers to read, where * stands for any text. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128), transform = each(formats::CONTAINER_PATTERN))]
    pub include: Option<Vec<String>>,
    /// Containers to skip even if they are included, where * stands for any text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = each(formats::CONTAINER_PATTERN))]
    pub exclude: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RateLimit {
    /// The lasting rate, from 1Ki to 1Ti.
    #[schemars(transform = rule(rules::RATE))]
    pub bytes_per_second: Quantity,
    /// How much may be read at once after a quiet time, from 1Ki to 1Ti. Default: one second's worth.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = rule(rules::RATE))]
    pub burst: Option<Quantity>,
}

impl RateLimit {
    pub fn bytes_per_second(&self) -> u64 {
        quantity_or(Some(&self.bytes_per_second), LEAST_RATE_BYTES)
    }

    pub fn burst_bytes(&self) -> u64 {
        quantity_or(self.burst.as_ref(), self.bytes_per_second())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FilesInput {
    /// Globs of the files to read, absolute in a cluster. * stays within a folder; ** crosses them.
    #[schemars(length(min = 1, max = 32), transform = each(formats::PATH))]
    pub paths: Vec<String>,
    /// Globs of the files to skip. One without a / is matched against the name, in any folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), transform = each(formats::PATH))]
    pub exclude: Vec<String>,
    /// Where reading starts in files that are older than the spool. Default: Beginning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_at: Option<StartAt>,
    /// The files' character set, by a WHATWG label such as windows-1252 or Shift_JIS. Default:
    /// UTF-8, or UTF-16 after its byte order mark.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub encoding: Option<String>,
    #[serde(flatten)]
    pub lines: LineRules,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StartAt {
    #[default]
    Beginning,
    End,
}

impl FilesInput {
    pub fn start_at(&self) -> StartAt {
        self.start_at.unwrap_or_default()
    }

    /// Never ISO-2022-JP, whose shift state would be lost by resuming in the middle of a file.
    pub fn encoding(&self) -> Option<&'static Encoding> {
        Encoding::for_label_no_replacement(self.encoding.as_ref()?.as_bytes())
            .filter(|encoding| *encoding != encoding_rs::ISO_2022_JP)
    }

    /// The globs of `exclude`, as they are matched against a whole path.
    pub fn exclusions(&self) -> Vec<String> {
        let anywhere = |glob: &String| match glob.contains('/') {
            true => glob.clone(),
            false => format!("**/{glob}"),
        };
        self.exclude.iter().map(anywhere).collect()
    }
}

fn selects(include: Option<&[String]>, exclude: &[String], name: &str) -> bool {
    let any = |patterns: &[String]| patterns.iter().any(|p| wildcard_matches(p, name));
    include.is_none_or(any) && !any(exclude)
}

fn wildcard_matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.rsplit_once('*') else {
        return pattern == name;
    };
    let mut parts = head.split('*');
    let rest = name
        .strip_suffix(tail)
        .and_then(|rest| rest.strip_prefix(parts.next()?));
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, name, expected) in [
            ("shop", "shop", true),
            ("shop", "shop-2", false),
            ("*", "shop", true),
            ("kube-*", "kube-system", true),
            ("kube-*", "my-kube-system", false),
            ("*-prod", "shop-prod", true),
            ("a*b*c", "abc", true),
            ("a*b*c", "acb", false),
            ("ab*ba", "aba", false),
            ("a**c", "abc", true),
        ] {
            assert_eq!(
                wildcard_matches(pattern, name),
                expected,
                "{pattern} {name}"
            );
        }
    }

    #[test]
    fn exclusion_beats_inclusion() {
        let mut input = ContainersInput::default();
        assert!(input.selects_namespace("other"));
        input.namespaces.include = Some(vec!["shop-*".into()]);
        input.namespaces.exclude = vec!["*-test".into()];
        assert!(input.selects_namespace("shop-prod"));
        assert!(!input.selects_namespace("shop-test"));
        assert!(!input.selects_namespace("other"));
    }
}
