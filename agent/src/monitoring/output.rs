//! What is shown of one output: its counters, and what is wrong with it.

mod topics;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Result};
use spoolship_crds::report::{FallbackReport, TopicReport};

use super::metrics::Factory;
use super::{lock, one_line};
use crate::logging::{Throttle, counted};
use crate::output::{Failure, Fault, Reason};
use topics::RecentTopics;

const LATENCY_BUCKETS_SECONDS: [f64; 13] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0, 1800.0, 7200.0, 86400.0,
];

pub struct OutputMetrics {
    delivered: IntCounterVec,
    filtered: IntCounterVec,
    fallback: IntCounterVec,
    retried: IntCounterVec,
    rejected: IntCounterVec,
    latency: HistogramVec,
}

impl OutputMetrics {
    pub(super) fn new(make: &Factory) -> Result<Self> {
        let by_reason = |name, help| {
            make.add(IntCounterVec::new(
                Opts::new(name, help),
                &["output", "reason"],
            ))
        };
        let latency = HistogramOpts::new(
            "spoolship_output_latency_seconds",
            "Time from the spool's sync to the destination's acknowledgement, for each frame.",
        );
        let latency = latency.buckets(LATENCY_BUCKETS_SECONDS.into());
        Ok(Self {
            delivered: make.counters(
                "spoolship_output_delivered_events_total",
                "output",
                "Events acknowledged by the destination.",
            )?,
            filtered: make.counters(
                "spoolship_output_filtered_events_total",
                "output",
                "Events that a drop processor or the output's condition discarded.",
            )?,
            fallback: make.counters(
                "spoolship_output_fallback_events_total",
                "output",
                "Events delivered to the fallback topic.",
            )?,
            retried: by_reason(
                "spoolship_output_retries_total",
                "Times that an event was to be sent again, by what was wrong with the surroundings.",
            )?,
            rejected: by_reason(
                "spoolship_output_rejected_events_total",
                "Events that the destination rejected or that were given up.",
            )?,
            latency: make.add(HistogramVec::new(latency, &["output"]))?,
        })
    }

    /// Each status has its own last error, and shares the counters of its name.
    pub fn status(&self, output: &spoolship_crds::Output) -> OutputStatus {
        let name = output.name.as_str();
        OutputStatus {
            name: name.to_owned(),
            is_required: output.is_required(),
            delivered: self.delivered.with_label_values(&[name]),
            filtered: self.filtered.with_label_values(&[name]),
            fallback: self.fallback.with_label_values(&[name]),
            retried: Fault::ALL.map(|f| self.retried.with_label_values(&[name, f.name()])),
            rejected: Reason::ALL.map(|r| self.rejected.with_label_values(&[name, r.name()])),
            latency: self.latency.with_label_values(&[name]),
            problem: Mutex::default(),
            topics: Mutex::default(),
            last_fallback: Mutex::default(),
        }
    }
}

pub struct OutputStatus {
    pub name: String,
    pub is_required: bool,
    pub delivered: IntCounter,
    pub filtered: IntCounter,
    fallback: IntCounter,
    retried: [IntCounter; Fault::ALL.len()],
    rejected: [IntCounter; Reason::ALL.len()],
    latency: Histogram,
    problem: Mutex<Problem>,
    topics: Mutex<RecentTopics>,
    last_fallback: Mutex<Option<FallbackReport>>,
}

#[derive(Default)]
struct Problem {
    last_error: Option<Failure>,
    /// When the first error since the last delivery or recovery came.
    failing_since: Option<Instant>,
    /// When the first and the latest rejection since the last delivery came.
    rejecting: Option<(Instant, Instant)>,
    /// Whether the error has come since the last timeout, and so may explain the next.
    is_fresh: bool,
    /// One for each fault, so that a new cause is not hidden behind an old one.
    warnings: [Throttle; Fault::ALL.len()],
    rejection_warnings: Throttle,
    was_logged: bool,
}

impl OutputStatus {
    pub fn fail(&self, mut failure: Failure) {
        failure.message = one_line(&failure.message);
        let mut problem = lock(&self.problem);
        let warnings = &mut problem.warnings[failure.fault as usize];
        problem.was_logged |= warnings.warn(format_args!("output {}: {failure}", self.name));
        problem.failing_since.get_or_insert_with(Instant::now);
        (problem.last_error, problem.is_fresh) = (Some(failure), true);
    }

    /// Says what a timeout is put down to: a known cause, such as a wrong password, if there is one.
    pub fn time_out(&self, waited: Duration, advice: &str) -> Fault {
        let mut problem = lock(&self.problem);
        let is_fresh = std::mem::take(&mut problem.is_fresh);
        if let Some(known) = problem.last_error.as_ref().filter(|_| is_fresh) {
            return known.fault;
        }
        drop(problem);
        let message = format!("no answer within {waited:?}; {advice}, or raise timeout");
        self.fail(Failure::new(Fault::Timeout, message));
        Fault::Timeout
    }

    pub fn recover(&self) {
        let mut problem = lock(&self.problem);
        problem.last_error = None;
        problem.failing_since = None;
        if std::mem::take(&mut problem.was_logged) {
            tracing::info!("output {} is delivering again", self.name);
        }
    }

    /// The latest error since the last delivery.
    pub fn last_error(&self) -> Option<String> {
        (lock(&self.problem).last_error.as_ref()).map(Failure::to_string)
    }

    /// How long the output has had only errors or rejections. An error lasts until it is cleared,
    /// whereas a rejection concerns one event, and says nothing of the time after it.
    pub fn failing_time(&self) -> Option<Duration> {
        let problem = lock(&self.problem);
        let since = problem.failing_since;
        let of_errors = (problem.last_error.as_ref())
            .map(|_| since.map_or(Duration::ZERO, |since| since.elapsed()));
        let of_rejections = problem.rejecting.map(|(first, latest)| latest - first);
        of_errors.max(of_rejections)
    }

    pub fn count_delivered(&self, events: u64, latency: Duration) {
        self.delivered.inc_by(events);
        self.latency.observe(latency.as_secs_f64());
        if events > 0 {
            let mut problem = lock(&self.problem);
            problem.failing_since = None;
            problem.rejecting = None;
        }
    }

    /// Counts events that Kafka acknowledged in the topic that their template named.
    pub fn count_in_topic(&self, topic: &str, events: u64) {
        lock(&self.topics).record(topic, events, None);
    }

    /// Counts events that were meant for `topic`, and that Kafka acknowledged in `fallback_topic`.
    pub fn count_fallback(&self, topic: &str, events: u64, fallback_topic: &str, cause: &str) {
        lock(&self.topics).record(topic, events, Some(cause.into()));
        self.fallback.inc_by(events);
        *lock(&self.last_fallback) = Some(FallbackReport {
            topic: fallback_topic.into(),
            events: self.fallback.get(),
            last_cause: cause.into(),
        });
    }

    pub fn topics(&self) -> BTreeMap<String, TopicReport> {
        lock(&self.topics).report()
    }

    pub fn fallback(&self) -> Option<FallbackReport> {
        lock(&self.last_fallback).clone()
    }

    pub fn count_retry(&self, fault: Fault) {
        self.retried[fault as usize].inc();
    }

    pub fn count_rejected(&self, reasons: impl Iterator<Item = Reason>) {
        let reasons = reasons.inspect(|reason| self.rejected[*reason as usize].inc());
        if let (count, Some(last)) = reasons.fold((0, None), |(n, _), r| (n + 1, Some(r))) {
            let (mut problem, now) = (lock(&self.problem), Instant::now());
            let first = problem.rejecting.map_or(now, |(first, _)| first);
            problem.rejecting = Some((first, now));
            problem.rejection_warnings.warn(format_args!(
                "output {}: {} rejected ({}); `spoolship dead-letters list` says why",
                self.name,
                counted(count, "event was", "events were"),
                last.name(),
            ));
        }
    }

    pub fn retries(&self) -> u64 {
        self.retried.iter().map(IntCounter::get).sum()
    }

    pub fn rejected_events(&self) -> u64 {
        self.rejected.iter().map(IntCounter::get).sum()
    }

    /// Delivered, filtered out or rejected.
    pub fn settled_events(&self) -> u64 {
        self.delivered.get() + self.filtered.get() + self.rejected_events()
    }
}
