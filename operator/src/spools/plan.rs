//! Decides what becomes of each node's spool. It is pure, and safe to start afresh at any step.
//!
//! A node enters the ledger with its first agent, and leaves it when its spool has been removed or
//! it has gone itself. No stage is trusted with data: the node refuses to remove an undrained spool.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use spoolship_crds::ledger::{Entry, Ledger, Stage, short_uid};
use spoolship_crds::report::AgentReport;

use super::site::{Node, PodView, Site, Wait};
use crate::build::Task;
use crate::fleet::{LastKnown, Phase, Reading};
use crate::pods::Deletion;

/// A rollout leaves a node without a pod for less than this. A drain begun in error only yields.
const SETTLING: SignedDuration = SignedDuration::from_secs(5);
/// While the DaemonSet has pods still to make, a node without one may well be selected.
const SHORT_HANDED_SETTLING: SignedDuration = SignedDuration::from_mins(5);
/// For an agent on a ready node to answer again.
const SILENCE_PATIENCE: SignedDuration = SignedDuration::from_mins(2);
const LONGEST_RETRY_SECONDS: i64 = 60;
/// Younger events are on their way, and a stopping agent delivers them.
const BACKLOG_AGE_SECONDS: f64 = 1.0;
/// Younger backlogs are not stored, so that a busy, healthy pipeline causes no writes.
const STORED_BACKLOG_AGE_SECONDS: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// The pipeline is not being deleted.
    Collect,
    Drain,
    Discard,
    Retain,
}

/// What is worth remembering of a node, and may be forgotten.
#[derive(Clone, Debug, Default)]
pub struct Note {
    without_agent_since: Option<Timestamp>,
    was_long_silent: bool,
    pub last_known: Option<LastKnown>,
    /// The counts that the ledger should have.
    pub to_store: Option<LastKnown>,
    /// The backlog of failing outputs that are not required, which a drain does not wait for.
    optional_events: u64,
    /// The uid of the last pod that failed, and why it did.
    failure: Option<(String, Option<String>)>,
    failures: u32,
    retry_at: Option<Timestamp>,
}

pub type Notes = HashMap<String, Note>;

#[derive(Debug, Default)]
pub struct Plan {
    pub create: Vec<(String, Task)>,
    pub delete: Vec<Deletion>,
    /// The pods that are at their task.
    pub running: Vec<Deletion>,
    pub waits: BTreeMap<String, Wait>,
    pub vanished: Vec<(String, LastKnown)>,
    pub discarded: Vec<(String, LastKnown)>,
    pub deselected: Vec<String>,
    pub drained: Vec<String>,
    /// Whether time alone will change the plan.
    pub is_pending: bool,
}

pub struct Planner<'a> {
    pub goal: Goal,
    pub can_drain: bool,
    pub is_short_handed: bool,
    pub now: Timestamp,
    pub ledger: &'a mut Ledger,
    pub notes: &'a mut Notes,
}

/// A stored zero says nothing, since a backlog may have arisen while no operator ran.
pub fn last_known(entry: &Entry, note: Option<&Note>) -> LastKnown {
    note.and_then(|note| note.last_known).unwrap_or(LastKnown {
        queued_events: entry.queued_events.filter(|count| *count > 0),
        dead_letters: entry.dead_letters,
    })
}

impl Planner<'_> {
    pub fn plan(mut self, sites: &BTreeMap<String, Site>) -> Plan {
        let mut plan = Plan::default();
        for (name, site) in sites {
            match &site.node {
                Some(node) => self.visit(name, node, site, &mut plan),
                None => self.give_up(name, site, &mut plan),
            }
        }
        (self.notes).retain(|name, _| self.ledger.nodes.contains_key(name));
        plan
    }

    fn give_up(&mut self, name: &str, site: &Site, plan: &mut Plan) {
        self.take_counts(name, site);
        plan.vanished.extend(self.close_entry(name));
        let agents = site.agents.iter().filter(|_| self.goal != Goal::Collect);
        (plan.delete).extend(
            site.workers
                .iter()
                .chain(agents)
                .map(|pod| pod.deletion(true)),
        );
    }

    fn take_counts(&mut self, name: &str, site: &Site) {
        let pods = site.workers.iter().chain(&site.agents);
        let latest = pods
            .filter_map(|pod| pod.reading.as_ref())
            .max_by_key(|reading| reading.at);
        let is_undrained =
            (self.ledger.nodes.get(name)).is_some_and(|it| it.stage != Stage::Drained);
        let Some(Reading { report, at }) = latest.filter(|_| is_undrained) else {
            return;
        };
        let note = self.notes.entry(name.into()).or_default();
        let mut held = backlog(report, BACKLOG_AGE_SECONDS);
        let is_ready = site.node.as_ref().is_some_and(|node| node.is_ready);
        // An agent that has long been silent on a working node may have spooled anything since.
        note.was_long_silent =
            self.now.duration_since(*at) > SILENCE_PATIENCE && (is_ready || note.was_long_silent);
        held.queued_events
            .take_if(|count| *count == 0 && note.was_long_silent);
        note.last_known = Some(held);
        note.to_store = Some(backlog(report, STORED_BACKLOG_AGE_SECONDS));
        let failing = report
            .outputs
            .iter()
            .filter(|it| !it.required && it.last_error.is_some());
        note.optional_events = failing.map(|output| output.depth_events).max().unwrap_or(0);
    }

    /// Returns what the spool held, unless that is known to be nothing.
    fn close_entry(&mut self, name: &str) -> Option<(String, LastKnown)> {
        let (entry, note) = (self.ledger.nodes.remove(name)?, self.notes.remove(name));
        let held = last_known(&entry, note.as_ref());
        let is_empty = (held.queued_events, held.dead_letters) == (Some(0), Some(0));
        (entry.stage != Stage::Drained && !is_empty).then(|| (name.into(), held))
    }

    fn visit(&mut self, name: &str, node: &Node, site: &Site, plan: &mut Plan) {
        self.keep_books(name, node, site, plan);
        let task = self.task(name, site, plan);
        let is_wanted = |pod: &PodView| task.is_some() && pod.task == task && !pod.has_ended();
        let unwanted = site
            .workers
            .iter()
            .filter(|pod| !is_wanted(pod) && !pod.is_terminating);
        plan.delete.extend(unwanted.map(|pod| pod.deletion(false)));

        let (Some(task), Some(note)) = (task, self.notes.get(name)) else {
            if matches!(self.goal, Goal::Drain | Goal::Discard) && !site.agents.is_empty() {
                plan.waits.insert(
                    name.into(),
                    if node.is_ready {
                        Wait::AgentStopping
                    } else {
                        Wait::NodeNotReady
                    },
                );
            }
            return;
        };
        let worker = site
            .workers
            .iter()
            .find(|pod| is_wanted(pod) && !pod.is_terminating);
        plan.running.extend(worker.map(|pod| pod.deletion(false)));
        let wait = if !node.is_ready {
            Wait::NodeNotReady
        } else if task.drains() && !self.can_drain {
            Wait::InvalidSpec
        } else if let Some(worker) = worker {
            worker.wait(task, self.now)
        } else if note.retry_at.is_some_and(|at| self.now < at) {
            let why = note.failure.as_ref().and_then(|(_, why)| why.clone());
            // A first refusal to remove only says that there is something to drain.
            why.filter(|_| note.failures > 1)
                .map_or(Wait::Starting, Wait::Trouble)
        } else {
            if site.workers.is_empty() {
                plan.create.push((name.into(), task));
            }
            if task.drains() {
                Wait::Starting
            } else {
                Wait::Removing
            }
        };
        plan.is_pending |= worker.is_none() && node.is_ready;
        plan.waits.insert(name.into(), wait);
    }

    /// Brings the node's entry up to date with its pods.
    fn keep_books(&mut self, name: &str, node: &Node, site: &Site, plan: &mut Plan) {
        let uid = Some(short_uid(&node.uid));
        if let Some(old) = self.ledger.nodes.get(name).filter(|entry| entry.uid != uid) {
            let (stage, is_another) = (old.stage, old.uid.is_some());
            plan.vanished
                .extend(self.close_entry(name).filter(|_| is_another));
            // It may have registered anew with the same disk.
            (self.ledger.nodes).insert(
                name.into(),
                Entry {
                    stage,
                    ..Entry::new(&node.uid)
                },
            );
        }
        let has_done = |task| {
            site.workers
                .iter()
                .any(|pod| pod.task == Some(task) && pod.phase == Phase::Succeeded)
        };
        if has_done(Task::Discard) || has_done(Task::Remove) {
            let entry = self
                .ledger
                .nodes
                .get(name)
                .filter(|entry| entry.stage == Stage::Drained);
            let not_waited_for = entry.map(|entry| (name.into(), last_known(entry, None)));
            let undelivered = self.close_entry(name).filter(|_| has_done(Task::Discard));
            plan.discarded.extend(
                undelivered.or(not_waited_for.filter(|(_, held)| held.queued_events.is_some())),
            );
        }
        let mut agents = site.agents.iter().filter(|pod| pod.is_scheduled);
        if agents.clone().next().is_some() {
            let entry = self
                .ledger
                .nodes
                .entry(name.into())
                .or_insert_with(|| Entry::new(&node.uid));
            if agents.any(|pod| !pod.is_terminating) && entry.stage != Stage::Collecting {
                *entry = Entry::new(&node.uid);
            }
        }
        self.take_counts(name, site);
        let Some(entry) = self.ledger.nodes.get_mut(name) else {
            return;
        };
        let note = self.notes.entry(name.into()).or_default();
        let finishes = self.goal != Goal::Collect && entry.stage == Stage::Collecting;
        let has_drained = has_done(Task::FinishAndDrain) || (has_done(Task::Drain) && !finishes);
        let collects = site
            .agents
            .iter()
            .any(|pod| pod.is_scheduled && !pod.is_terminating);
        if has_drained && !collects && entry.stage != Stage::Drained {
            plan.drained.push(name.into());
            entry.stage = Stage::Drained;
            (entry.queued_events, entry.dead_letters) = (Some(note.optional_events), Some(0));
            (note.last_known, note.to_store, note.retry_at) = (None, None, None);
        }
        for pod in site
            .workers
            .iter()
            .filter(|pod| pod.phase == Phase::Failed && !pod.is_terminating)
        {
            if pod.task == Some(Task::Remove) && entry.stage == Stage::Drained {
                *entry = Entry {
                    stage: Stage::Leaving,
                    ..Entry::new(&node.uid)
                };
            }
            note.count_failure(pod, self.now);
        }
    }

    /// What has to be done on the node now, if anything.
    fn task(&mut self, name: &str, site: &Site, plan: &mut Plan) -> Option<Task> {
        let (entry, note) = (self.ledger.nodes.get_mut(name)?, self.notes.get_mut(name)?);
        let has_agent = !site.agents.is_empty();
        if has_agent {
            note.without_agent_since = None;
        }
        match (self.goal, entry.stage) {
            (Goal::Retain, _) | (Goal::Collect, Stage::Drained) => None,
            (Goal::Collect | Goal::Discard, _) | (Goal::Drain, Stage::Drained) if has_agent => None,
            (Goal::Collect, Stage::Leaving) => Some(Task::Drain),
            (Goal::Collect, Stage::Collecting) => {
                let since = *note.without_agent_since.get_or_insert(self.now);
                plan.is_pending = true;
                let settling = if self.is_short_handed {
                    SHORT_HANDED_SETTLING
                } else {
                    SETTLING
                };
                (self.now.duration_since(since) >= settling).then(|| {
                    entry.stage = Stage::Leaving;
                    plan.deselected.push(name.into());
                    Task::Drain
                })
            }
            (Goal::Discard, _) => Some(Task::Discard),
            (Goal::Drain, Stage::Drained) => Some(Task::Remove),
            // No agent may ever have run, for a cause that would stop a drain too.
            (Goal::Drain, _)
                if entry.queued_events.is_none()
                    && note.last_known.is_none()
                    && note.failures == 0
                    && site
                        .workers
                        .iter()
                        .all(|pod| pod.task == Some(Task::Remove)) =>
            {
                (!has_agent).then_some(Task::Remove)
            }
            // A drain waits for a stopping agent's lock, so that the files' ends are taken early.
            (Goal::Drain, _) if site.agents.iter().any(|pod| !pod.is_terminating) => None,
            (Goal::Drain, Stage::Collecting) => Some(Task::FinishAndDrain),
            (Goal::Drain, Stage::Leaving) => Some(Task::Drain),
        }
    }
}

impl Note {
    fn count_failure(&mut self, pod: &PodView, now: Timestamp) {
        if self.failure.as_ref().is_none_or(|(uid, _)| *uid != pod.uid) {
            let seconds = ((1 << self.failures.min(8)) - 1).min(LONGEST_RETRY_SECONDS);
            self.retry_at = now.checked_add(SignedDuration::from_secs(seconds)).ok();
            self.failure = Some((pod.uid.clone(), pod.trouble.clone()));
            self.failures += 1;
        }
    }
}

/// Counts the queue as empty while its outputs work and its oldest event is younger than this.
fn backlog(report: &AgentReport, age_seconds: f64) -> LastKnown {
    let mut outputs = report.outputs.iter().filter(|output| output.required);
    let is_behind = outputs.any(|output| {
        output.last_error.is_some()
            || output
                .oldest_event_age_seconds
                .is_none_or(|age| age >= age_seconds)
    });
    LastKnown {
        queued_events: Some(if is_behind { report.queued_events() } else { 0 }),
        dead_letters: report.dead_letter_events(),
    }
}
