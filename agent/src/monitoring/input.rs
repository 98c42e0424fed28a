//! What is shown of one input: its counters, and what is wrong with it.

use std::sync::{Arc, Mutex, OnceLock};

use prometheus::{IntCounter, IntGauge};
use serde::Serialize;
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
    pub events: IntCounter,
    pub filtered: IntCounter,
    pub unparsed: IntCounter,
    pub lag_bytes: IntGauge,
    consumer: Mutex<Option<ConsumerFigures>>,
    /// A network input's room for unacknowledged events, and how much that is when empty.
    room: OnceLock<(Arc<Semaphore>, usize)>,
    problem: Mutex<(Option<String>, Throttle)>,
}

impl InputStatus {
    pub(super) fn new(name: &str, metrics: &Metrics) -> Self {
        Self {
            name: name.to_owned(),
            events: metrics.input_events.with_label_values(&[name]),
            filtered: metrics.input_filtered_events.with_label_values(&[name]),
            lag_bytes: metrics.input_lag_bytes.with_label_values(&[name]),
            unparsed: metrics.input_unparsed_events.with_label_values(&[name]),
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
    }

    pub fn recover(&self) {
        lock(&self.problem).0 = None;
    }

    pub fn last_error(&self) -> Option<String> {
        lock(&self.problem).0.clone()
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
