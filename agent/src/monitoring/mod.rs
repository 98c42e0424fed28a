//! What the agent shows of itself: every thread posts to the [`Board`], and the server reads it.

mod beats;
mod disk;
mod input;
mod metrics;
mod namespaces;
mod output;
pub mod server;
mod status;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prometheus::IntCounter;
use spoolship_crds::report::LostSource;
use spoolship_spool::{Backlog, Loss, Losses, Monitor, reason};

use crate::dead_letters::DeadLetters;
use crate::pipeline::Settings;

pub use input::{ConsumerFigures, InputStatus};
pub use metrics::Metrics;
pub use namespaces::NamespaceCounters;
pub use output::OutputStatus;
pub use status::LossReport;

const MAX_ERROR_BYTES: usize = 1024;
const MAX_LOST_SOURCES: usize = 10;

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Others' words are quoted in errors, and may be of any length and hold anything.
fn one_line(error: &str) -> String {
    error[..error.floor_char_boundary(MAX_ERROR_BYTES)].replace(char::is_control, " ")
}

#[derive(Default)]
struct Blocked {
    /// Why the spool takes no commit, and since when.
    now: Option<(String, Instant)>,
    before: Duration,
}

impl Blocked {
    fn reason(&self) -> Option<String> {
        self.now.as_ref().map(|(reason, _)| reason.clone())
    }

    fn total(&self) -> Duration {
        self.before
            + self
                .now
                .as_ref()
                .map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }
}

pub struct Board {
    pipeline: String,
    /// In the manifest's order.
    pub inputs: Vec<InputStatus>,
    pub outputs: Vec<Arc<OutputStatus>>,
    pub dead_letters: Arc<DeadLetters>,
    spool: Monitor,
    max_size_bytes: u64,
    metrics: Metrics,
    ready: AtomicBool,
    blocked: Mutex<Blocked>,
    /// Kept here as well as in the spool, since a full spool is when inputs lose the most.
    input_losses: Mutex<Losses>,
    /// The sources that last lost lines, the latest first.
    lost_sources: Mutex<Vec<LostSource>>,
}

impl Board {
    pub fn new(settings: &Settings, metrics: Metrics, spool: Monitor, max_size_bytes: u64) -> Self {
        let spec = &settings.manifest.spec;

        let inputs = spec
            .inputs
            .iter()
            .map(|input| InputStatus::new(input, &metrics));
        let outputs = spec
            .outputs
            .iter()
            .map(|output| Arc::new(metrics.outputs.status(output)))
            .collect();
        let mut input_losses = spool.usage().losses;
        input_losses.retain(|name, _| !reason::ALL.contains(&name.as_str()));
        Self {
            pipeline: settings.name().to_owned(),
            inputs: inputs.collect(),
            outputs,
            dead_letters: Arc::new(DeadLetters::new(Some(&settings.manifest))),
            spool,
            max_size_bytes,
            metrics,
            ready: AtomicBool::new(false),
            blocked: Mutex::default(),
            input_losses: Mutex::new(input_losses),
            lost_sources: Mutex::default(),
        }
    }

    /// For the input at this index. Files outside any namespace have the empty one.
    pub fn namespace_counters(&self, input: usize, namespace: &str) -> NamespaceCounters {
        let input = &self.inputs[input].name;
        self.metrics.namespaces.counters(input, namespace)
    }

    pub fn processor_failures(&self, output: &str, processor: &str) -> IntCounter {
        let failures = &self.metrics.processor_failures;
        failures.with_label_values(&[output, processor])
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Relaxed);
    }

    pub fn set_blocked(&self, reason: Option<String>) {
        let mut blocked = lock(&self.blocked);
        blocked.before = blocked.total();
        blocked.now = reason.map(|reason| (reason, Instant::now()));
    }

    pub fn add_input_loss(&self, reason: &str, loss: Loss) {
        lock(&self.input_losses)
            .entry(reason.to_owned())
            .or_default()
            .add(loss);
    }

    /// Names a pod or a file that has lost lines. `bytes` is zero if only a gap is known.
    pub fn add_lost_source(&self, name: &str, bytes: u64) {
        let name = one_line(name);
        let mut sources = lock(&self.lost_sources);
        let known = sources.iter().position(|source| source.name == name);
        let bytes = bytes + known.map_or(0, |index| sources.remove(index).bytes);
        sources.insert(0, LostSource { name, bytes });
        sources.truncate(MAX_LOST_SOURCES);
    }

    /// Delivered, filtered out or rejected, over all outputs.
    pub fn settled_events(&self) -> u64 {
        self.outputs
            .iter()
            .map(|output| output.settled_events())
            .sum()
    }

    /// Over all outputs.
    pub fn rejected_events(&self) -> u64 {
        self.outputs.iter().map(|o| o.rejected_events()).sum()
    }

    pub fn withheld_segments(&self) -> u64 {
        self.spool.usage().withheld_segments
    }

    fn backlog(&self, output: &OutputStatus) -> Backlog {
        self.spool.backlog(&output.name).unwrap_or_default()
    }

    /// Over all outputs.
    pub fn backlog_events(&self) -> u64 {
        self.outputs
            .iter()
            .map(|output| self.backlog(output).events)
            .sum()
    }

    /// Whether no output has a backlog that is worth waiting for.
    pub fn is_delivered(&self) -> bool {
        self.outputs.iter().all(|output| self.is_done(output))
    }

    fn is_done(&self, output: &OutputStatus) -> bool {
        self.backlog(output).events == 0 || (!output.is_required && output.last_error().is_some())
    }

    /// How many events each output will have settled once it has passed its present backlog.
    pub fn delivery_goal(&self) -> Vec<u64> {
        let goal = |output: &OutputStatus| self.backlog(output).events + output.settled_events();
        self.outputs.iter().map(|output| goal(output)).collect()
    }

    /// Whether each output has reached its goal, or has nothing that is worth waiting for.
    pub fn has_reached(&self, goal: &[u64]) -> bool {
        let mut outputs = self.outputs.iter().zip(goal);
        outputs.all(|(output, goal)| output.settled_events() >= *goal || self.is_done(output))
    }

    /// Says in words what remains to be delivered, and why.
    pub fn describe_backlog(&self) -> String {
        let waiting = self.outputs.iter().filter_map(|output| {
            let events = self.backlog(output).events;
            let cause = output
                .last_error()
                .map_or(String::new(), |e| format!(" ({e})"));
            (events > 0).then(|| format!("{events} events stay spooled for {}{cause}", output.name))
        });
        let paused = lock(&self.blocked)
            .reason()
            .map(|why| format!("inputs were paused: {why}"));
        let parts: Vec<_> = waiting.chain(paused).collect();
        match parts.is_empty() {
            true => "every spooled event was delivered".to_owned(),
            false => parts.join("; "),
        }
    }
}
