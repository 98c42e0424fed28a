//! Which topics there are to read. The subscription lists those that exist, by name, so a pattern
//! means the same here as everywhere else in a manifest, and not what librdkafka makes of it.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use regex::bytes::Regex;
use spoolship_crds::KafkaInput;

use super::client::{Client, Name};
use super::queries::TIMEOUT;

const DEFAULT_REFRESH: Duration = Duration::from_secs(30);
/// Kafka's own topics start with this, and no pattern matches them.
const INTERNAL_PREFIX: &str = "__";

/// One look at the cluster.
#[derive(Clone, Default)]
pub struct Catalogue {
    /// How many partitions each readable topic has.
    pub topics: BTreeMap<String, i32>,
    forbidden: Vec<String>,
    pub problem: Option<String>,
}

impl Catalogue {
    pub fn partitions(&self) -> Vec<Name> {
        let topics = self.topics.iter();
        let all = topics.flat_map(|(topic, count)| (0..*count).map(|n| (topic.clone(), n)));
        all.collect()
    }
}

#[derive(Clone)]
pub enum Selection {
    Names(Vec<String>),
    Pattern(Regex),
}

pub struct Topics {
    pub selection: Selection,
    pub refresh: Duration,
    first: Option<Catalogue>,
}

impl Topics {
    pub fn new(spec: &KafkaInput) -> Self {
        let refresh = spec.properties.get("topic.metadata.refresh.interval.ms");
        let refresh = refresh.and_then(|ms| ms.parse().ok());
        Self {
            selection: match spec.topic_regex() {
                Some(Ok(pattern)) => Selection::Pattern(pattern),
                _ => Selection::Names(spec.topics.clone().unwrap_or_default()),
            },
            refresh: refresh.map_or(DEFAULT_REFRESH, Duration::from_millis),
            first: None,
        }
    }

    pub fn note(&mut self, catalogue: &Catalogue) {
        self.first.get_or_insert_with(|| catalogue.clone());
    }

    /// Whether the partition appeared after the input started, so that all its records are new.
    pub fn is_recent(&self, (topic, number): &Name) -> bool {
        self.first.as_ref().is_some_and(|first| {
            !first.forbidden.contains(topic) && number >= first.topics.get(topic).unwrap_or(&0)
        })
    }
}

impl Selection {
    /// Waits for brokers.
    pub fn survey(&self, client: &Client) -> KafkaResult<Catalogue> {
        match self {
            Self::Names(names) => survey_names(names, client),
            Self::Pattern(pattern) => survey_pattern(pattern, client),
        }
    }
}

fn survey_names(names: &[String], client: &Client) -> KafkaResult<Catalogue> {
    let mut found = Catalogue::default();
    for name in names {
        let metadata = client.consumer.fetch_metadata(Some(name), TIMEOUT)?;
        for topic in metadata.topics() {
            match topic.error().map(Code::from) {
                None => {
                    (found.topics).insert(name.clone(), topic.partitions().len() as i32);
                }
                Some(Code::UnknownTopicOrPartition) => {
                    found.problem = Some(format!("topic {name} does not exist; create it"));
                }
                Some(Code::TopicAuthorizationFailed) => {
                    found.forbidden.push(name.clone());
                    found.problem = Some(format!(
                        "reading topic {name} is forbidden; give the user Read on it"
                    ));
                }
                Some(code) => return Err(KafkaError::MetadataFetch(code)),
            }
        }
    }
    Ok(found)
}

fn survey_pattern(pattern: &Regex, client: &Client) -> KafkaResult<Catalogue> {
    let metadata = client.consumer.fetch_metadata(None, TIMEOUT)?;
    let wanted = metadata.topics().iter().filter(|topic| {
        !topic.name().starts_with(INTERNAL_PREFIX) && pattern.is_match(topic.name().as_bytes())
    });
    let topics: BTreeMap<_, _> = wanted
        .map(|topic| (topic.name().to_owned(), topic.partitions().len() as i32))
        .collect();
    let problem = "topicPattern matches the whole name of no topic that the user may read";
    Ok(Catalogue {
        problem: topics.is_empty().then(|| problem.to_owned()),
        forbidden: Vec::new(),
        topics,
    })
}
