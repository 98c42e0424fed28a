//! Where Kafka has acknowledged the events of each topic that a template lately named.

use std::collections::{BTreeMap, HashMap};

use spoolship_crds::report::TopicReport;

/// The names come from events, and all outputs' lists must fit in one answer of `/status`.
const MAX_BYTES: usize = 8 << 10;
/// About what JSON adds to an entry's text.
const ENTRY_OVERHEAD_BYTES: usize = 56;

/// Forgets the least recently used topics to stay within [`MAX_BYTES`].
#[derive(Default)]
pub struct RecentTopics {
    /// Each topic with the number of its last use.
    topics: HashMap<String, (u64, TopicReport)>,
    uses: u64,
    bytes: usize,
}

impl RecentTopics {
    /// Counts acknowledged events. With a `fallback_cause`, the fallback topic took them.
    pub fn record(&mut self, topic: &str, events: u64, fallback_cause: Option<String>) {
        let (name, mut report) = self.remove(topic).unwrap_or_else(|| {
            let name = topic.to_owned();
            (name, TopicReport::default())
        });
        if fallback_cause.is_some() {
            report.fallback_events += events;
            report.fallback_cause = fallback_cause;
        } else {
            report.events += events;
        }
        self.uses += 1;
        self.bytes += size_bytes(&name, &report);
        self.topics.insert(name, (self.uses, report));
        if self.bytes > MAX_BYTES {
            self.forget_oldest();
        }
    }

    pub fn report(&self) -> BTreeMap<String, TopicReport> {
        let topics = self.topics.iter();
        topics
            .map(|(name, (_, report))| (name.clone(), report.clone()))
            .collect()
    }

    fn remove(&mut self, topic: &str) -> Option<(String, TopicReport)> {
        let (name, (_, report)) = self.topics.remove_entry(topic)?;
        self.bytes -= size_bytes(&name, &report);
        Some((name, report))
    }

    /// Frees a quarter of the room at once, so that a stream of new names does not sort for each.
    fn forget_oldest(&mut self) {
        let mut oldest_first = Vec::from_iter(self.topics.drain());
        oldest_first.sort_unstable_by_key(|(_, (last_use, _))| *last_use);
        for (name, (last_use, report)) in oldest_first {
            if self.bytes > MAX_BYTES / 4 * 3 {
                self.bytes -= size_bytes(&name, &report);
            } else {
                self.topics.insert(name, (last_use, report));
            }
        }
    }
}

fn size_bytes(name: &str, report: &TopicReport) -> usize {
    ENTRY_OVERHEAD_BYTES + name.len() + report.fallback_cause.as_ref().map_or(0, String::len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_in_use_outlasts_any_number_of_others_and_the_list_stays_small() {
        let mut topics = RecentTopics::default();
        for number in 0..5000 {
            let name = format!("{number:0249}");
            topics.record(&name, 1, Some(format!("topic {name} does not exist")));
            topics.record("busy", 2, None);
        }
        let report = topics.report();
        assert_eq!(report["busy"].events, 10_000);
        assert_eq!(report[&format!("{:0249}", 4999)].fallback_events, 1);
        assert!(serde_json::to_vec(&report).unwrap().len() <= MAX_BYTES);
    }
}
