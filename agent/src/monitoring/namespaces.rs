//! Bytes by input and namespace.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prometheus::{IntCounter, IntCounterVec, Opts, Result};

use super::lock;
use super::metrics::Factory;

/// Clusters that make a namespace per test run would otherwise grow the series without end.
const MAX_NAMESPACES: usize = 1000;
const OTHER: &str = "other";
/// How long series outlive their namespace's last source, so that their last values are scraped.
const EXPIRE_AFTER: Duration = Duration::from_secs(300);
/// While every name is taken, unused ones are looked for at most this often.
const EVICTION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct NamespaceCounters {
    pub read: IntCounter,
    pub throttled: IntCounter,
    pub lost: IntCounter,
    /// Keeps a namespace's own series from expiring. `None` for the series that never expire.
    lease: Option<Arc<()>>,
}

impl NamespaceCounters {
    /// Whether these are not the series of one namespace alone.
    pub fn is_shared(&self) -> bool {
        self.lease.is_none()
    }
}

/// A namespace that has series of its own.
#[derive(Default)]
struct Named {
    inputs: BTreeSet<String>,
    lease: Arc<()>,
    /// When it was first seen to have no source left.
    unused_since: Option<Instant>,
}

#[derive(Default)]
struct Names {
    named: HashMap<String, Named>,
    evicted_at: Option<Instant>,
}

pub struct NamespaceMetrics {
    read: IntCounterVec,
    throttled: IntCounterVec,
    lost: IntCounterVec,
    names: Mutex<Names>,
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
            names: Mutex::default(),
        })
    }

    pub fn counters(&self, input: &str, namespace: &str) -> NamespaceCounters {
        let (label, lease) = match namespace {
            "" | OTHER => (namespace, None),
            _ => match self.lease(input, namespace) {
                Some(lease) => (namespace, Some(lease)),
                None => (OTHER, None),
            },
        };
        NamespaceCounters {
            read: self.read.with_label_values(&[input, label]),
            throttled: self.throttled.with_label_values(&[input, label]),
            lost: self.lost.with_label_values(&[input, label]),
            lease,
        }
    }

    /// Removes the series of the namespaces that have been gone for long enough.
    pub fn expire(&self, now: Instant) {
        self.remove_unused(&mut lock(&self.names), now, false);
    }

    /// `None` if there is no room for another name.
    fn lease(&self, input: &str, namespace: &str) -> Option<Arc<()>> {
        let (mut names, now) = (lock(&self.names), Instant::now());
        let has_room = |names: &Names| {
            names.named.len() < MAX_NAMESPACES || names.named.contains_key(namespace)
        };
        let may_evict = names
            .evicted_at
            .is_none_or(|at| at + EVICTION_INTERVAL <= now);
        if !has_room(&names) && may_evict {
            names.evicted_at = Some(now);
            self.remove_unused(&mut names, now, true);
        }
        if !has_room(&names) {
            return None;
        }
        let named = names.named.entry(namespace.to_owned()).or_default();
        named.inputs.insert(input.to_owned());
        named.unused_since = None;
        Some(named.lease.clone())
    }

    /// If it `needs_room`, series that show no loss go without waiting to be scraped.
    fn remove_unused(&self, names: &mut Names, now: Instant, needs_room: bool) {
        names.named.retain(|namespace, named| {
            if Arc::strong_count(&named.lease) > 1 {
                return true;
            }
            let has_expired = *named.unused_since.get_or_insert(now) + EXPIRE_AFTER <= now;
            let has_loss = |input| self.lost.with_label_values(&[input, namespace]).get() > 0;
            if !has_expired && (!needs_room || named.inputs.iter().any(has_loss)) {
                return true;
            }
            for input in &named.inputs {
                for counters in [&self.read, &self.throttled, &self.lost] {
                    // It fails only for a series that is not there.
                    let _ = counters.remove_label_values(&[input, namespace]);
                }
            }
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use prometheus::core::Collector;

    use super::super::Metrics;
    use super::*;

    fn labelled(counters: &IntCounterVec) -> BTreeSet<String> {
        let families = counters.collect();
        let series = families.iter().flat_map(|family| family.get_metric());
        let labels = series.flat_map(|series| series.get_label());
        let namespaces = labels.filter(|label| label.name() == "namespace");
        namespaces.map(|label| label.value().to_owned()).collect()
    }

    fn fill(metrics: &NamespaceMetrics, count: usize) -> Vec<NamespaceCounters> {
        let counters = |number| metrics.counters("pods", &format!("ns-{number}"));
        (0..count).map(counters).collect()
    }

    #[test]
    fn namespaces_past_the_limit_share_one_label() {
        let metrics = Metrics::new("logs").unwrap().namespaces;
        let read = |namespace: &str| metrics.counters("pods", namespace).read;
        let live = fill(&metrics, MAX_NAMESPACES + 5);
        live.iter().for_each(|counters| counters.read.inc());
        assert_eq!(read("ns-999").get(), 1);
        assert_eq!(read(OTHER).get(), 5);
        assert_eq!(read("").get(), 0);
    }

    #[test]
    fn series_expire_some_time_after_their_last_source() {
        let (metrics, start) = (Metrics::new("logs").unwrap().namespaces, Instant::now());
        let _live = metrics.counters("pods", "live");
        for (input, namespace) in [("pods", "gone"), ("more", "gone"), ("pods", "back")] {
            metrics.counters(input, namespace).lost.inc();
        }
        metrics.expire(start);
        metrics.expire(start + EXPIRE_AFTER / 2);
        assert_eq!(labelled(&metrics.lost).len(), 3);
        assert_eq!(metrics.counters("pods", "back").lost.get(), 1);
        metrics.expire(start + EXPIRE_AFTER);
        for counters in [&metrics.read, &metrics.throttled, &metrics.lost] {
            assert_eq!(Vec::from_iter(labelled(counters)), ["back", "live"]);
        }
    }

    #[test]
    fn namespaces_that_are_gone_make_room_unless_they_show_a_loss() {
        let metrics = Metrics::new("logs").unwrap().namespaces;
        fill(&metrics, MAX_NAMESPACES)[7].lost.inc();
        assert!(!metrics.counters("pods", "payments").is_shared());
        assert_eq!(
            Vec::from_iter(labelled(&metrics.lost)),
            ["ns-7", "payments"]
        );
    }
}
