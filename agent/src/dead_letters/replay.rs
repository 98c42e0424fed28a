//! Sends letters again, through a second instance of the output, so that nothing that holds up
//! the first can hold up a replay.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use spoolship_crds::{Output, ShipperPipeline};

use super::feed::LetterFeed;
use super::filter::check_name;
use super::{DeadLetters, Filter, count_in_words};
use crate::delivery::Driver;
use crate::error::Error;
use crate::logging::counted;
use crate::monitoring::{Metrics, lock};
use crate::output;
use crate::pipeline::spawn;

const POLL: Duration = Duration::from_millis(10);
/// How long the sends in flight may take to be answered, once a replay is to end.
const IN_FLIGHT_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub filter: Filter,
    pub to: Option<String>,
    /// How long it may go without progress.
    pub timeout: Duration,
}

/// What the store's note holds while a replay is under way.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    request: Request,
    /// The letters that were present at its start are in the segments below this number.
    line: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub matched: u64,
    /// Acknowledged, and removed from the store. All others stay.
    pub delivered: u64,
    pub rejected: u64,
    pub filtered: u64,
    /// Their output is no longer in the manifest.
    pub without_output: u64,
    /// The destination's words, which may quote an event.
    pub last_rejection: Option<String>,
    /// Why not every letter was tried.
    pub problems: Vec<String>,
}

pub struct Replay<'a> {
    pub letters: &'a Arc<DeadLetters>,
    pub manifest: &'a ShipperPipeline,
    pub metrics: &'a Metrics,
    /// Whether whoever asked for the replay has gone.
    pub is_cancelled: &'a dyn Fn() -> bool,
}

/// The right to replay, which one thread has at a time.
pub struct Turn(Arc<DeadLetters>);

impl Turn {
    pub fn take(letters: &Arc<DeadLetters>) -> Result<Self, Error> {
        // A replay that has just answered, or was just cancelled, is about to end.
        let deadline = Instant::now() + IN_FLIGHT_PATIENCE + Duration::from_secs(1);
        while letters.is_replaying.swap(true, SeqCst) {
            if Instant::now() >= deadline {
                let message = "another replay is under way; try again when it has ended";
                return Err(Error::Incomplete(message.into()));
            }
            thread::sleep(POLL);
        }
        Ok(Self(letters.clone()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.is_replaying.store(false, SeqCst);
    }
}

impl Job {
    /// The replay that a crash or a stop interrupted, if any.
    pub fn interrupted(letters: &DeadLetters) -> Option<Self> {
        let job = letters.with(|store| Ok(serde_json::from_slice(store.note()).ok()));
        job.ok()?
    }
}

impl Replay<'_> {
    pub fn start(&self, request: Request, _turn: &Turn) -> Result<Report, Error> {
        let held = self.letters.usage().unwrap_or_default().letters;
        (request.filter).check_output(Some(self.manifest), held.keys())?;
        if let Some(to) = &request.to {
            check_name(to, self.manifest.spec.outputs.iter().map(|o| &o.name))?;
        }
        if let Some(interruption) = self.interruption() {
            // The note may be that of a suspended replay.
            return Err(Error::Incomplete(interruption));
        }
        let line = self.letters.with(|store| Ok(store.draw_line()))?;
        let job = Job { request, line };
        let note = serde_json::to_vec(&job).unwrap_or_default();
        if let Err(error) = self.letters.with(|store| store.set_note(&note)) {
            tracing::warn!("this replay will not be resumed after a crash: {error}");
        }
        self.run(&job)
    }

    pub(super) fn run(&self, job: &Job) -> Result<Report, Error> {
        let report = self.send_all(job);
        if !self.letters.is_stopping.load(SeqCst) {
            if let Err(error) = self.letters.with(|store| store.set_note(&[])) {
                tracing::warn!("the next start will repeat this replay: {error}");
            }
            self.letters.compact();
        }
        report
    }

    fn send_all(&self, Job { request, line }: &Job) -> Result<Report, Error> {
        let (mut report, mut targets) = (Report::default(), BTreeMap::<String, u64>::new());
        self.letters.visit(*line, |letter| {
            if request.filter.matches(&letter) {
                let target = request.to.as_deref().unwrap_or(letter.output);
                *targets.entry(target.to_owned()).or_default() += 1;
            }
        })?;
        let read_errors = self.letters.usage().unwrap_or_default().read_errors;
        let not_replayed = |error| format!("{error}; its letters were not replayed");
        report.problems.extend(read_errors.iter().map(not_replayed));
        for (name, count) in targets {
            report.matched += count;
            let Some(spec) = self.manifest.spec.outputs.iter().find(|o| o.name == name) else {
                report.without_output += count;
                report.problems.push(format!(
                    "output {name} is not in the manifest; send its {} to another with \
                     --output {name} --to OUTPUT",
                    count_in_words(count)
                ));
                continue;
            };
            let mut filter = request.filter.clone();
            if request.to.is_none() {
                filter.output = Some(name);
            }
            let feed = LetterFeed::new(self.letters.clone(), filter, *line);
            let problem = match self.interruption() {
                None => self.send(spec, feed, request.timeout, &mut report)?,
                interruption => interruption,
            };
            report.problems.extend(problem);
        }
        report.problems.dedup();
        Ok(report)
    }

    fn interruption(&self) -> Option<String> {
        if self.letters.is_stopping.load(SeqCst) {
            return Some(
                "the agent is stopping; its next start resumes a replay that had begun".into(),
            );
        }
        (self.is_cancelled)().then(|| "the replay was cancelled".into())
    }

    /// Returns why it ended early, if it did.
    fn send(
        &self,
        spec: &Output,
        feed: LetterFeed,
        timeout: Duration,
        report: &mut Report,
    ) -> Result<Option<String>, Error> {
        let mut spec = spec.clone();
        spec.give_up_after = None;
        let (name, status) = (&spec.name, Arc::new(self.metrics.outputs.status(&spec)));
        let Some(sink) = output::build(&spec, &status) else {
            return Ok(Some(format!("output {name} cannot be built")));
        };
        let (tally, stopping) = (feed.tally.clone(), Arc::new(AtomicBool::new(false)));
        let failures = |processor: &str| {
            (self.metrics.processor_failures).with_label_values(&[name, processor])
        };
        let processors = &self.manifest.spec.processors;
        let mut driver = Driver::new(feed, sink, (&spec, processors), status.clone(), failures)?;
        let sender = spawn("replay", {
            let stopping = stopping.clone();
            move || driver.run(&stopping)
        })?;
        let problem = loop {
            thread::sleep(POLL);
            let (has_ended, tally) = (sender.is_finished(), lock(&tally));
            let cause = || status.last_error().unwrap_or("it did not answer".into());
            if let Some(error) = &tally.store_error {
                break Some(format!("delivered letters could not be removed: {error}"));
            } else if tally.is_done {
                break None;
            } else if has_ended {
                break Some(format!("output {name} was closed: {}", cause()));
            } else if tally.progressed_at.elapsed() >= timeout {
                let cause = cause();
                break Some(format!(
                    "output {name} took nothing for {timeout:?}: {cause}"
                ));
            } else if let Some(interruption) = self.interruption() {
                break Some(interruption);
            }
        };
        stopping.store(true, SeqCst);
        sender.thread().unpark();
        // An output that is stuck in a write is left behind, and sends nothing more.
        let deadline = Instant::now() + IN_FLIGHT_PATIENCE;
        while !sender.is_finished() && !lock(&tally).is_done && Instant::now() < deadline {
            thread::sleep(POLL);
        }
        let tally = lock(&tally);
        report.delivered += tally.delivered;
        report.rejected += tally.rejected;
        report.filtered += tally.filtered;
        if let Some(why) = &tally.last_rejection {
            report.last_rejection = Some(format!("{}: {}", why.reason.name(), why.detail));
        }
        Ok(problem.filter(|_| !tally.is_done || tally.store_error.is_some()))
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (delivered, matched) = (self.delivered, count_in_words(self.matched));
        write!(f, "Replayed {delivered} of {matched}")?;
        let staying = [
            (self.rejected, "rejected again"),
            (self.filtered, "filtered out by the processors"),
        ];
        (staying.iter().filter(|(count, _)| *count > 0))
            .try_for_each(|(count, why)| write!(f, "; {}, {why}", counted(*count, "stays", "stay")))
    }
}
