//! Replaces the topics that a trial's template gave with those that Kafka has acknowledged.

use super::{OTHER_PLACES, OutputTrial, Tally};
use crate::report::{OutputReport, TopicReport};

const MAX_NAME_BYTES: usize = 249;
const UNCONFIRMED: &str =
    "no topic is known, since this agent has no recent acknowledgement for these events' topic";

/// Whether Kafka allows a topic of this name.
pub fn is_valid_topic(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    name.len() <= MAX_NAME_BYTES && !matches!(name, "" | "." | "..") && name.bytes().all(is_legal)
}

impl OutputTrial {
    /// Rewrites `sent` from what the running agent reports. Only that agent knows whether a topic
    /// takes events, so a name that it has not confirmed is left out.
    pub fn confirm_topics(&mut self, report: Option<&OutputReport>) {
        let Some(fallback) = &self.fallback_topic else {
            return;
        };
        let mut confirmed = Tally::new();
        for (topic, count) in &self.sent {
            let place = match report.and_then(|report| report.topics.get(topic)) {
                Some(outcome) => describe(topic, outcome, fallback),
                None if topic == OTHER_PLACES => topic.clone(),
                None => UNCONFIRMED.into(),
            };
            let total = confirmed.entry(place).or_default();
            *total = total.saturating_add(*count);
        }
        self.sent = confirmed;
    }
}

fn describe(topic: &str, outcome: &TopicReport, fallback: &str) -> String {
    let Some(cause) = &outcome.fallback_cause else {
        return topic.into();
    };
    match outcome.events {
        0 => format!("the fallbackTopic {fallback}, because {cause}"),
        own => format!(
            "{topic}, which took {own} of the node's events, or the fallbackTopic {fallback}, \
             which took {} while {cause}",
            outcome.fallback_events
        ),
    }
}
