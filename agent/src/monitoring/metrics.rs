//! The agent's Prometheus metrics.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use prometheus::core::Collector;
use prometheus::{
    Counter, GaugeVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result,
    TextEncoder,
};

use super::beats::BeatsMetrics;
use super::disk::DiskMetrics;
use super::lock;
use super::namespaces::NamespaceMetrics;
use super::output::OutputMetrics;
use super::status::Status;

pub struct Metrics {
    registry: Registry,
    pub input_events: IntCounterVec,
    pub input_unparsed_events: IntCounterVec,
    pub input_filtered_events: IntCounterVec,
    pub input_lag_bytes: IntGaugeVec,
    pub input_failing: IntGaugeVec,
    pub http_requests: IntCounterVec,
    pub beats: BeatsMetrics,
    pub namespaces: NamespaceMetrics,
    pub outputs: OutputMetrics,
    pub processor_failures: IntCounterVec,
    pub disk: DiskMetrics,
    /// Locked so that two scrapes cannot both add the same increase.
    derived: Mutex<Derived>,
}

/// Metrics that are set from a [`Status`] at each scrape.
struct Derived {
    depth_events: IntGaugeVec,
    depth_bytes: IntGaugeVec,
    oldest_age: GaugeVec,
    unacknowledged_bytes: IntGaugeVec,
    lag_records: GaugeVec,
    partitions: IntGaugeVec,
    skipped_events: IntCounterVec,
    dead_letters: IntGaugeVec,
    dead_letter_disk_bytes: IntGauge,
    dead_letter_capacity_bytes: IntGauge,
    disk_bytes: IntGauge,
    capacity_bytes: IntGauge,
    max_size_bytes: IntGauge,
    lost_events: IntCounterVec,
    lost_bytes: IntCounterVec,
    gaps: IntCounter,
    blocked_seconds: Counter,
    damaged_frames: IntCounter,
    unreadable_segments: IntGauge,
}

/// Makes metrics and registers them.
pub(super) struct Factory(Registry);

impl Factory {
    pub fn add<C: Collector + Clone + 'static>(&self, metric: Result<C>) -> Result<C> {
        let metric = metric?;
        self.0.register(Box::new(metric.clone()))?;
        Ok(metric)
    }

    pub fn counters(&self, name: &str, label: &str, help: &str) -> Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), &[label]))
    }

    fn gauges(&self, name: &str, label: &str, help: &str) -> Result<IntGaugeVec> {
        self.add(IntGaugeVec::new(Opts::new(name, help), &[label]))
    }
}

impl Metrics {
    pub fn new(pipeline: &str) -> Result<Self> {
        let labels = HashMap::from([("pipeline".to_owned(), pipeline.to_owned())]);
        let make = Factory(Registry::new_custom(None, Some(labels))?);
        let info = Opts::new(
            "spoolship_queue_info",
            "The queue's type and the format version that it writes.",
        )
        .const_label("type", "disk")
        .const_label(
            "format_version",
            spoolship_spool::FORMAT_VERSION.to_string(),
        );
        make.add(IntGauge::with_opts(info))?.set(1);
        let failures = Opts::new(
            "spoolship_processor_failures_total",
            "Events that a processor could not parse, and passed on unchanged.",
        );
        let requests = Opts::new(
            "spoolship_input_http_requests_total",
            "Requests to an http input, by how they ended.",
        );
        Ok(Self {
            disk: DiskMetrics::new(&make)?,
            input_events: make.counters(
                "spoolship_input_events_total",
                "input",
                "Events spooled.",
            )?,
            input_unparsed_events: make.counters(
                "spoolship_input_unparsed_records_total",
                "input",
                "Records of a kafka or beats input that could not be decoded, and were kept as text.",
            )?,
            input_filtered_events: make.counters(
                "spoolship_input_filtered_events_total",
                "input",
                "Events that an input's own rules kept out of the spool.",
            )?,
            http_requests: make.add(IntCounterVec::new(requests, &["input", "outcome"]))?,
            beats: BeatsMetrics::new(&make)?,
            namespaces: NamespaceMetrics::new(&make)?,
            input_lag_bytes: make.gauges(
                "spoolship_input_lag_bytes",
                "input",
                "Bytes in log files that have not been read.",
            )?,
            input_failing: make.gauges(
                "spoolship_input_failing",
                "input",
                "1 while the input has an error that keeps it from reading, otherwise 0.",
            )?,
            outputs: OutputMetrics::new(&make)?,
            processor_failures: make.add(IntCounterVec::new(failures, &["output", "processor"]))?,
            derived: Mutex::new(Derived::new(&make)?),
            registry: make.0,
        })
    }

    pub fn render(&self, status: &Status) -> Result<String> {
        let derived = lock(&self.derived);
        derived.set(status);
        self.namespaces.expire(Instant::now());
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

impl Derived {
    fn new(make: &Factory) -> Result<Self> {
        let oldest_age = Opts::new(
            "spoolship_queue_oldest_event_age_seconds",
            "Time since the oldest unacknowledged event was spooled; 0 when there is none.",
        );
        let lag_records = Opts::new(
            "spoolship_input_lag_records",
            "Offsets past the committed ones, in this agent's partitions; NaN while unknown.",
        );
        Ok(Self {
            lag_records: make.add(GaugeVec::new(lag_records, &["input"]))?,
            partitions: make.gauges(
                "spoolship_input_partitions",
                "input",
                "Kafka partitions that are assigned to this agent.",
            )?,
            depth_events: make.gauges(
                "spoolship_queue_depth_events",
                "output",
                "Events spooled and not yet acknowledged.",
            )?,
            depth_bytes: make.gauges(
                "spoolship_queue_depth_bytes",
                "output",
                "Bytes of text spooled and not yet acknowledged, before compression.",
            )?,
            oldest_age: make.add(GaugeVec::new(oldest_age, &["output"]))?,
            unacknowledged_bytes: make.gauges(
                "spoolship_input_unacknowledged_bytes",
                "input",
                "Bytes taken from senders and not yet acknowledged.",
            )?,
            skipped_events: make.counters(
                "spoolship_output_skipped_events_total",
                "output",
                "Events that an output which is not required was moved past, to make room.",
            )?,
            dead_letters: make.gauges(
                "spoolship_dead_letter_events",
                "output",
                "Rejected events that are kept for a replay.",
            )?,
            dead_letter_disk_bytes: make.add(IntGauge::new(
                "spoolship_dead_letter_disk_bytes",
                "Disk space that dead letters use.",
            ))?,
            dead_letter_capacity_bytes: make.add(IntGauge::new(
                "spoolship_dead_letter_capacity_bytes",
                "Disk space that dead letters may use.",
            ))?,
            disk_bytes: make.add(IntGauge::new(
                "spoolship_queue_disk_bytes",
                "Disk space that the spool uses.",
            ))?,
            capacity_bytes: make.add(IntGauge::new(
                "spoolship_queue_capacity_bytes",
                "Disk space that the spool can use: spool.maxSize, or less if the disk has less room.",
            ))?,
            max_size_bytes: make.add(IntGauge::new(
                "spoolship_queue_max_size_bytes",
                "The manifest's spool.maxSize.",
            ))?,
            lost_events: make.counters(
                "spoolship_lost_events_total",
                "reason",
                "Events discarded over the life of the spool.",
            )?,
            lost_bytes: make.counters(
                "spoolship_lost_bytes_total",
                "reason",
                "Bytes discarded, or gone before they were read, over the life of the spool.",
            )?,
            blocked_seconds: make.add(Counter::new(
                "spoolship_queue_blocked_seconds_total",
                "Time that inputs were paused because the spool was full or failing.",
            ))?,
            damaged_frames: make.add(IntCounter::new(
                "spoolship_queue_damaged_frames_total",
                "Damaged stretches of the spool that readers have stepped over.",
            ))?,
            unreadable_segments: make.add(IntGauge::new(
                "spoolship_queue_unreadable_segments",
                "Segments left untouched: of an unknown format version, of another spool, or unreadable.",
            ))?,
            gaps: make.add(IntCounter::new(
                "spoolship_input_gaps_total",
                "Times that a log file vanished which may have held an unknown amount unread.",
            ))?,
        })
    }

    fn set(&self, status: &Status) {
        for input in &status.inputs {
            if let Some(consumer) = input.consumer {
                let name = &[&input.name];
                let lag = consumer.lag_records.map_or(f64::NAN, |lag| lag as f64);
                self.lag_records.with_label_values(name).set(lag);
                (self.partitions.with_label_values(name)).set(consumer.partitions as i64);
            }
            if let Some(bytes) = input.unacknowledged_bytes {
                self.unacknowledged_bytes
                    .with_label_values(&[&input.name])
                    .set(bytes as i64);
            }
        }
        for output in &status.outputs {
            let name = &[&output.name];
            self.depth_events
                .with_label_values(name)
                .set(output.depth_events as i64);
            self.depth_bytes
                .with_label_values(name)
                .set(output.depth_bytes as i64);
            let age = output.oldest_event_age_seconds.unwrap_or(f64::NAN);
            self.oldest_age.with_label_values(name).set(age);
            raise(
                &self.skipped_events.with_label_values(name),
                output.skipped_events,
            );
        }
        if let Some(letters) = &status.dead_letters {
            // A former output goes with its last letter.
            self.dead_letters.reset();
            for (output, count) in &letters.events {
                (self.dead_letters.with_label_values(&[output])).set(*count as i64);
            }
            self.dead_letter_disk_bytes.set(letters.disk_bytes as i64);
            (self.dead_letter_capacity_bytes).set(letters.capacity_bytes as i64);
        }
        self.disk_bytes.set(status.spool.disk_bytes as i64);
        self.capacity_bytes.set(status.spool.capacity_bytes as i64);
        self.max_size_bytes.set(status.spool.max_size_bytes as i64);
        for (reason, loss) in &status.losses.lost {
            raise(&self.lost_events.with_label_values(&[reason]), loss.events);
            raise(&self.lost_bytes.with_label_values(&[reason]), loss.bytes);
        }
        raise(&self.gaps, status.losses.gaps);
        raise(&self.damaged_frames, status.spool.damaged_frames);
        let newly_blocked = status.spool.blocked_seconds - self.blocked_seconds.get();
        self.blocked_seconds.inc_by(newly_blocked.max(0.0));
        self.unreadable_segments
            .set(status.spool.unreadable_segments as i64);
    }
}

fn raise(counter: &IntCounter, total: u64) {
    counter.inc_by(total.saturating_sub(counter.get()));
}
