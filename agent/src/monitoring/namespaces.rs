//! Bytes by input and namespace.

use std::collections::HashSet;
use std::sync::Mutex;

use prometheus::{IntCounter, IntCounterVec, Opts, Result};

use super::lock;
use super::metrics::Factory;

/// Clusters that make a namespace per test run would otherwise grow the series without end.
const MAX_NAMESPACES: usize = 1000;
const OTHER: &str = "other";

#[derive(Clone)]
pub struct NamespaceCounters {
    pub read: IntCounter,
    pub throttled: IntCounter,
    pub lost: IntCounter,
}

pub struct NamespaceMetrics {
    read: IntCounterVec,
    throttled: IntCounterVec,
    lost: IntCounterVec,
    named: Mutex<HashSet<String>>,
}

impl NamespaceMetrics {
    pub(super) fn new(make: &Factory) -> Result<Self> {
        let counters = |name, help| {
            let labels = ["input", "namespace"];
            make.add(IntCounterVec::new(Opts::new(name, help), &labels))
        };
        Ok(Self {
            read: counters(
                "spoolship_input_read_bytes_total",
                "Bytes read from log files.",
            )?,
            throttled: counters(
                "spoolship_input_throttled_bytes_total",
                "Bytes that had to wait for a rate limit.",
            )?,
            lost: counters(
                "spoolship_input_lost_bytes_total",
                "Bytes that were gone before they were read.",
            )?,
            named: Mutex::default(),
        })
    }

    pub fn counters(&self, input: &str, namespace: &str) -> NamespaceCounters {
        let mut named = lock(&self.named);
        if named.len() < MAX_NAMESPACES && !namespace.is_empty() {
            named.insert(namespace.to_owned());
        }
        let is_named = namespace.is_empty() || named.contains(namespace);
        let labels = [input, if is_named { namespace } else { OTHER }];
        NamespaceCounters {
            read: self.read.with_label_values(&labels),
            throttled: self.throttled.with_label_values(&labels),
            lost: self.lost.with_label_values(&labels),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Metrics;
    use super::*;

    #[test]
    fn namespaces_past_the_limit_share_one_label() {
        let metrics = Metrics::new("logs").unwrap().namespaces;
        let read = |namespace: &str| metrics.counters("pods", namespace).read;
        for number in 0..MAX_NAMESPACES + 5 {
            read(&format!("ns-{number}")).inc();
        }
        assert_eq!(read("ns-999").get(), 1);
        assert_eq!(read(OTHER).get(), 5);
        assert_eq!(read("").get(), 0);
    }
}
