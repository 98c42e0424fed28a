//! The operator's own metrics.

use std::sync::Arc;

use kube::ResourceExt;
use kube::api::DynamicObject;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    Result, TextEncoder,
};

use crate::spools::SpoolMetrics;
use crate::status::{self, ROLLED_OUT};

const WRITTEN_RESOURCES: [&str; 7] = [
    "configmaps",
    "daemonsets",
    "events",
    "finalizers",
    "pods",
    "services",
    "status",
];

pub struct Metrics {
    registry: Registry,
    pub leader: IntGauge,
    pub spools: SpoolMetrics,
    pub reconcile_seconds: Histogram,
    pub reconcile_errors: IntCounter,
    pub watch_errors: IntCounter,
    pub drift_corrections: IntCounter,
    writes: IntCounterVec,
    pipeline_ready: IntGaugeVec,
    agents: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some("spoolship_operator".into()), None)?;
        let counter = |name: &str, help: &str| register(&registry, IntCounter::new(name, help)?);
        let duration = HistogramOpts::new("reconcile_duration_seconds", "Time per reconcile.");
        let writes = Opts::new("writes_total", "Writes sent to the API server.");
        let writes = register(&registry, IntCounterVec::new(writes, &["resource"])?)?;
        for resource in WRITTEN_RESOURCES {
            writes.with_label_values(&[resource]);
        }
        let ready = Opts::new(
            "pipeline_ready",
            "1 if the pipeline's current spec is Ready, else 0.",
        );
        let agents = Opts::new("agents", "Agents by state. Absent while unknown.");
        let leader = IntGauge::new("leader", "1 on the replica that acts, 0 on a standby.")?;
        Ok(Self {
            leader: register(&registry, leader)?,
            spools: SpoolMetrics::new(&registry)?,
            reconcile_seconds: register(&registry, Histogram::with_opts(duration)?)?,
            reconcile_errors: counter("reconcile_errors_total", "Reconciles that failed.")?,
            watch_errors: counter("watch_errors_total", "Failures of a watch.")?,
            drift_corrections: counter(
                "drift_corrections_total",
                "Objects restored after a change by others.",
            )?,
            pipeline_ready: register(&registry, IntGaugeVec::new(ready, &["pipeline"])?)?,
            agents: register(&registry, IntGaugeVec::new(agents, &["pipeline", "state"])?)?,
            writes,
            registry,
        })
    }

    pub fn count_write(&self, resource: &str) {
        self.writes.with_label_values(&[resource]).inc();
    }

    /// Takes the pipelines that exist now, so that a deleted one leaves no series behind.
    pub fn render(&self, pipelines: &[Arc<DynamicObject>]) -> Result<String> {
        self.pipeline_ready.reset();
        self.agents.reset();
        for pipeline in pipelines {
            let ready = status::current_reason(pipeline).is_some_and(|reason| reason == ROLLED_OUT);
            self.pipeline_ready
                .with_label_values(&[pipeline.name_any()])
                .set(ready.into());
            let stored = status::stored(pipeline);
            for (state, count) in [
                ("desired", stored.agents.map(|agents| agents.desired.into())),
                ("ready", stored.agents.map(|agents| agents.ready.into())),
                ("unreachable", stored.backlog.map(|b| b.unreachable_nodes)),
            ] {
                if let Some(count) = count {
                    let labels = [&pipeline.name_any(), state];
                    self.agents.with_label_values(&labels).set(count);
                }
            }
        }
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
