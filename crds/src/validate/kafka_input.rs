//! The values of a kafka input.

use std::collections::BTreeSet;

use super::{Problems, avro, kafka_properties};
use crate::KafkaInput;
use crate::schema::rules;

pub fn check(kafka: &KafkaInput, path: &str, problems: &mut Problems) {
    let has_one = kafka.topics.is_some() != kafka.topic_pattern.is_some();
    problems.require(has_one, path, rules::TOPICS_OR_PATTERN);
    if let Some(Err(error)) = kafka.topic_regex() {
        problems.add(format!("{path}.topicPattern"), error.to_string());
    }
    if kafka.start_time.is_some() {
        problems.require(kafka.start_at.is_none(), path, rules::ONE_START);
        let is_a_time = kafka.start_time_ms().is_some();
        problems.require(is_a_time, &format!("{path}.startTime"), rules::SINCE);
    }
    check_start_offsets(kafka, path, problems);
    avro::check(kafka.codec, kafka.avro.as_ref(), path, problems);
    let registry = kafka.avro.as_ref().and_then(|avro| avro.registry.as_ref());
    if registry.is_some_and(|it| it.subject.is_some() || it.register.is_some()) {
        let message = "subject and register are for outputs, since a record names its own schema: \
                       remove them";
        problems.add(format!("{path}.avro.registry"), message);
    }
    if registry.is_some() && kafka.avro.as_ref().is_some_and(|it| it.schema.is_some()) {
        let message = "with a registry each record names its own schema: remove schema or registry";
        problems.add(format!("{path}.avro"), message);
    }
    kafka_properties::check_consumer(&kafka.properties, path, problems);
}

fn check_start_offsets(kafka: &KafkaInput, path: &str, problems: &mut Problems) {
    let (pattern, mut seen) = (kafka.topic_regex(), BTreeSet::new());
    for (index, start) in kafka.start_offsets.iter().enumerate() {
        let path = format!("{path}.startOffsets[{index}]");
        let is_read = match (&kafka.topics, &pattern) {
            (Some(topics), _) => topics.contains(&start.topic),
            (None, Some(Ok(pattern))) => pattern.is_match(start.topic.as_bytes()),
            (None, _) => true,
        };
        if !is_read {
            let message =
                "the input does not read this topic: correct the name, or remove the item";
            problems.add(format!("{path}.topic"), message);
        } else if !seen.insert((&start.topic, start.partition)) {
            problems.add(path, "an earlier item names this partition: remove one");
        }
    }
}
