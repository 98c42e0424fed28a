//! What is shown of one input: its counters, and what is wrong with it.

use std::sync::{Arc, Mutex, OnceLock};

use prometheus::{IntCounter, IntGauge};
use serde::Serialize;
use spoolship_crds::Input;
use spoolship_crds::report::LaggingSource;
use tokio::sync::Semaphore;

use super::{Metrics, lock, one_line};
use crate::logging::Throttle;

/// An input's share of a consumer group.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerFigures {
    pub partitions: usize,
    /// `None` while the brokers have not said: unknown is not zero.
    pub lag_records: Option<u64>,
}

pub struct InputStatus {
    pub name: String,
    pub reads_files: bool,
    pub events: IntCounter,
    pub filtered: IntCounter,
    pub unparsed: IntCounter,
    pub lag_bytes: IntGauge,
    failing: IntGauge,
    lagging: Mutex<Vec<LaggingSource>>,
    consumer: Mutex<Option<ConsumerFigures>>,
    /// A network input's room for unacknowledged events, and how much that is when empty.
    room: OnceLock<(Arc<Semaphore>, usize)>,
    problem: Mutex<(Option<String>, Throttle)>,
}

impl InputStatus {
    pub(super) fn new(input: &Input, metrics: &Metrics) -> Self {
        let name = input.name.as_str();
        Self {
            name: name.to_owned(),
            reads_files: input.containers.is_some() || input.files.is_some(),
            events: metrics.input_events.with_label_values(&[name]),
            filtered: metrics.input_filtered_events.with_label_values(&[name]),
            lag_bytes: metrics.input_lag_bytes.with_label_values(&[name]),
            unparsed: metrics.input_unparsed_events.with_label_values(&[name]),
            failing: metrics.input_failing.with_label_values(&[name]),
            lagging: Mutex::default(),
            consumer: Mutex::default(),
            room: OnceLock::new(),
            problem: Mutex::default(),
        }
    }

    /// The input cannot work. The words say what to fix, and hold no credential or event text.
    pub fn fail(&self, error: impl ToString) {
        let (error, mut problem) = (one_line(&error.to_string()), lock(&self.problem));
        problem.1.warn(format_args!("input {}: {error}", self.name));
        problem.0 = Some(error);
        self.failing.set(1);
    }

    pub fn recover(&self) {
        let mut problem = lock(&self.problem);
        problem.0 = None;
        self.failing.set(0);
    }

    pub fn last_error(&self) -> Option<String> {
        lock(&self.problem).0.clone()
    }

    pub fn set_lagging(&self, sources: Vec<LaggingSource>) {
        *lock(&self.lagging) = sources;
    }

    /// The sources that the input is holding back, the furthest behind first.
    pub fn lagging(&self) -> Vec<LaggingSource> {
        lock(&self.lagging).clone()
    }

    pub fn show_consumer(&self, figures: ConsumerFigures) {
        *lock(&self.consumer) = Some(figures);
    }

    pub fn consumer(&self) -> Option<ConsumerFigures> {
        *lock(&self.consumer)
    }

    pub fn watch_room(&self, room: Arc<Semaphore>) {
        let limit = room.available_permits();
        self.room.get_or_init(|| (room, limit));
    }

    /// `None` for an input that reads files.
    pub fn unacknowledged_bytes(&self) -> Option<usize> {
        let (room, limit) = self.room.get()?;
        Some(limit - room.available_permits())
    }
}
