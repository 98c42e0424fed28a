//! The metrics of drains, and of spools that were given up.

use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, Result};

use super::words;
use crate::fleet::LastKnown;

const REASONS: [&str; 2] = ["node_gone", "discarded"];

pub struct SpoolMetrics {
    draining: IntGaugeVec,
    /// Spools, events and dead letters.
    abandoned: [IntCounterVec; 3],
}

impl SpoolMetrics {
    pub fn new(registry: &Registry) -> Result<Self> {
        let counter = |name: &str, help: &str| {
            let counter = IntCounterVec::new(Opts::new(name, help), &["pipeline", "reason"])?;
            registry
                .register(Box::new(counter.clone()))
                .map(|()| counter)
        };
        let draining = Opts::new(
            "spools_draining",
            "Nodes whose spool is being drained or removed.",
        );
        let draining = IntGaugeVec::new(draining, &["pipeline"])?;
        registry.register(Box::new(draining.clone()))?;
        Ok(Self {
            draining,
            abandoned: [
                counter(
                    "abandoned_spools_total",
                    "Spools given up that were not known to be empty.",
                )?,
                counter(
                    "abandoned_events_total",
                    "Their queued events, as last known.",
                )?,
                counter(
                    "abandoned_dead_letters_total",
                    "Their dead letters, as last known.",
                )?,
            ],
        })
    }

    pub fn set_draining(&self, pipeline: &str, nodes: usize) {
        self.draining
            .with_label_values(&[pipeline])
            .set(nodes as i64);
    }

    /// Also for no spools, since a counter that starts at zero lets `increase` see the first loss.
    pub fn count_abandoned(&self, pipeline: &str, reason: &str, spools: &[(String, LastKnown)]) {
        let total = |count: fn(&LastKnown) -> Option<u64>| {
            words::sum(spools.iter().filter_map(|(_, held)| count(held)))
        };
        let counts = [
            spools.len() as u64,
            total(|held| held.queued_events),
            total(|held| held.dead_letters),
        ];
        for (counter, count) in self.abandoned.iter().zip(counts) {
            counter.with_label_values(&[pipeline, reason]).inc_by(count);
        }
    }

    /// Losses stay, since a pipeline can go before they are scraped.
    pub fn forget(&self, pipeline: &str) {
        let _ = self.draining.remove_label_values(&[pipeline]);
        for labels in REASONS.map(|reason| [pipeline, reason]) {
            if self.abandoned[0].with_label_values(&labels).get() == 0 {
                for counter in &self.abandoned {
                    let _ = counter.remove_label_values(&labels);
                }
            }
        }
    }
}
