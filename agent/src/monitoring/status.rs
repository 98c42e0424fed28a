//! The figures of one moment, which `/status` shows as JSON and `/metrics` for Prometheus.

use std::collections::BTreeMap;

use prometheus::core::Collector;
use serde::Serialize;
use spoolship_crds::report::{FallbackReport, LaggingSource, LostSource, TopicReport};
use spoolship_spool::{Loss, Losses, letters, reason};

use super::{Board, ConsumerFigures, OutputStatus, lock};
use crate::clock::steady_ns;
use crate::input;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pipeline: String,
    version: &'static str,
    pub spool: SpoolFigures,
    /// `None` until the store has been read.
    pub dead_letters: Option<DeadLetterFigures>,
    pub inputs: Vec<InputFigures>,
    pub outputs: Vec<OutputFigures>,
    #[serde(flatten)]
    pub losses: LossReport,
    lost_sources: Vec<LostSource>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SpoolFigures {
    pub disk_bytes: u64,
    pub capacity_bytes: u64,
    pub max_size_bytes: u64,
    /// Why inputs are paused, if they are.
    blocked: Option<String>,
    pub blocked_seconds: f64,
    pub damaged_frames: u64,
    pub unreadable_segments: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetterFigures {
    /// For each output of the manifest, and each former one that has letters.
    pub events: BTreeMap<String, u64>,
    pub disk_bytes: u64,
    pub capacity_bytes: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InputFigures {
    pub name: String,
    events: u64,
    unparsed_events: u64,
    lag_bytes: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unacknowledged_bytes: Option<usize>,
    #[serde(flatten)]
    pub consumer: Option<ConsumerFigures>,
    lagging: Vec<LaggingSource>,
    last_error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OutputFigures {
    pub name: String,
    required: bool,
    pub depth_events: u64,
    pub depth_bytes: u64,
    /// `None` when the disk cannot be read: unknown is not zero.
    pub oldest_event_age_seconds: Option<f64>,
    delivered_events: u64,
    filtered_events: u64,
    rejected_events: u64,
    dead_letters: Option<u64>,
    pub skipped_events: u64,
    retries: u64,
    last_error: Option<String>,
    failing_seconds: Option<f64>,
    parse_failures: BTreeMap<String, u64>,
    fallback: Option<FallbackReport>,
    topics: BTreeMap<String, TopicReport>,
}

#[derive(Serialize)]
pub struct LossFigures {
    pub events: u64,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct LossReport {
    pub lost: BTreeMap<String, LossFigures>,
    /// How often a file vanished that may have held more than is known.
    pub gaps: u64,
}

impl LossReport {
    pub fn new(mut losses: Losses) -> Self {
        // A counter that starts at zero lets `increase` see the first loss.
        let reasons = reason::ALL.into_iter().chain(input::reason::ALL);
        for reason in reasons.chain(letters::reason::ALL) {
            losses.entry(reason.to_owned()).or_default();
        }
        let gaps = losses
            .remove(input::reason::GAP)
            .map_or(0, |gaps| gaps.events);
        let lost = losses
            .into_iter()
            .map(|(reason, Loss { events, bytes })| (reason, LossFigures { events, bytes }));
        Self {
            lost: lost.collect(),
            gaps,
        }
    }
}

impl Board {
    /// May read frame headers from disk.
    pub(super) fn status(&self) -> Status {
        let usage = self.spool.usage();
        let mut losses = usage.losses;
        losses.extend(lock(&self.input_losses).clone());
        let dead_letters = self.dead_letters.usage().map(|usage| {
            losses.extend(usage.losses);
            let none = self.outputs.iter().map(|output| (output.name.clone(), 0));
            DeadLetterFigures {
                events: none.chain(usage.letters).collect(),
                disk_bytes: usage.disk_bytes,
                capacity_bytes: usage.capacity_bytes,
            }
        });
        let inputs = self.inputs.iter().map(|input| InputFigures {
            name: input.name.clone(),
            events: input.events.get(),
            unparsed_events: input.unparsed.get(),
            lag_bytes: input.lag_bytes.get(),
            unacknowledged_bytes: input.unacknowledged_bytes(),
            consumer: input.consumer(),
            lagging: input.lagging(),
            last_error: input.last_error(),
        });
        let blocked = lock(&self.blocked).reason();
        let blocked_seconds = lock(&self.blocked).total().as_secs_f64();
        Status {
            pipeline: self.pipeline.clone(),
            version: env!("CARGO_PKG_VERSION"),
            spool: SpoolFigures {
                disk_bytes: usage.disk_bytes,
                capacity_bytes: self.spool.capacity_bytes(),
                max_size_bytes: self.max_size_bytes,
                blocked,
                blocked_seconds,
                damaged_frames: usage.damaged_frames,
                unreadable_segments: usage.unreadable_segments,
            },
            inputs: inputs.collect(),
            outputs: self
                .outputs
                .iter()
                .map(|o| self.output_figures(o, dead_letters.as_ref()))
                .collect(),
            dead_letters,
            losses: LossReport::new(losses),
            lost_sources: lock(&self.lost_sources).clone(),
        }
    }

    fn output_figures(
        &self,
        output: &OutputStatus,
        letters: Option<&DeadLetterFigures>,
    ) -> OutputFigures {
        let backlog = self.backlog(output);
        let age = match backlog.events {
            0 => Ok(Default::default()),
            _ => self.spool.oldest_event_age(&output.name, steady_ns()),
        };
        OutputFigures {
            name: output.name.clone(),
            required: output.is_required,
            depth_events: backlog.events,
            depth_bytes: backlog.bytes,
            oldest_event_age_seconds: age.ok().map(|age| age.as_secs_f64()),
            delivered_events: output.delivered.get(),
            filtered_events: output.filtered.get(),
            rejected_events: output.rejected_events(),
            skipped_events: self.spool.skipped_events(&output.name),
            dead_letters: letters.and_then(|l| l.events.get(&output.name).copied()),
            retries: output.retries(),
            last_error: output.last_error(),
            failing_seconds: output.failing_time().map(|time| time.as_secs_f64()),
            parse_failures: self.parse_failures(&output.name),
            fallback: output.fallback(),
            topics: output.topics(),
        }
    }

    /// The counts of those processors of this output that have failed.
    fn parse_failures(&self, output: &str) -> BTreeMap<String, u64> {
        let families = self.metrics.processor_failures.collect();
        let all_series = families.iter().flat_map(|family| family.get_metric());
        let failures = all_series.filter_map(|series| {
            let label = |name: &str| {
                let pair = series.get_label().iter().find(|pair| pair.name() == name);
                pair.map(|pair| pair.value())
            };
            let count = series.get_counter().get_value() as u64;
            let processor = label("processor")?;
            (count > 0 && label("output") == Some(output)).then(|| (processor.to_owned(), count))
        });
        failures.collect()
    }
}
