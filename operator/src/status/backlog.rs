//! Adds up the agents' answers. A sum that lacks a node is a lower bound, and is never given as 0.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use spoolship_crds::report::{AgentReport, OutputReport};
use spoolship_crds::{Backlog, Columns, Figures, NodeBacklog, OutputBacklog};

use super::{Sight, signed};
use crate::fleet::{Agent, LastKnown, Member, Phase, Reading, Role};

const MAX_OUTPUTS: usize = 32;
const MAX_WORST_NODES: usize = 5;
/// A pod that is not ready need not answer until it is this old.
const START_TIME: SignedDuration = SignedDuration::from_secs(60);

/// Each node of a pipeline once, whatever number of pods it has.
pub struct Survey<'a> {
    pub reporting: BTreeMap<&'a str, Answer<'a>>,
    pub silent: BTreeMap<&'a str, Silent<'a>>,
    /// The silent nodes, and those that should have a pod and are not known by name.
    pub unknown: usize,
}

/// A node's latest answer, and the pod that gave it.
pub struct Answer<'a> {
    pub pod: &'a Member,
    pub reading: &'a Reading,
}

pub struct Silent<'a> {
    pub why: &'a str,
    pub is_unreachable: bool,
    last_known: Figures,
}

impl<'a> Survey<'a> {
    pub fn new(sight: &'a Sight, desired: usize, now: Timestamp) -> Self {
        let mut reporting = BTreeMap::<_, Answer>::new();
        let mut silent = BTreeMap::new();
        for (node, held) in sight.holders.iter() {
            silent.insert(node.as_str(), Silent::without_pod(held));
        }
        let mut collecting = BTreeSet::new();
        for agent in &sight.agents {
            let pod = &agent.pod;
            let is_done = pod.role == Role::Remove || pod.phase == Phase::Succeeded;
            let Some(node) = pod.node.as_deref().filter(|_| !is_done) else {
                continue;
            };
            if pod.role.collects() {
                collecting.insert(node);
            }
            if let Some(reading) = agent.current_reading(now) {
                // After a handover, the last answer of the pod that had the spool is still recent.
                let other = reporting.get(node);
                if other.is_none_or(|other| other.reading.at <= reading.at) {
                    reporting.insert(node, Answer { pod, reading });
                }
            } else {
                let held = silent.get(node).map(|node| node.last_known);
                silent.insert(node, Silent::of(agent, held.unwrap_or_default(), now));
            }
        }
        silent.retain(|node, _| !reporting.contains_key(node));
        let podless = silent.values().filter(|node| node.why == NO_POD).count();
        let unknown = silent.len() + desired.saturating_sub(collecting.len() + podless);
        Self {
            reporting,
            silent,
            unknown,
        }
    }

    pub fn reports(&self) -> impl Iterator<Item = (&'a str, &'a AgentReport)> {
        self.reporting
            .iter()
            .map(|(node, answer)| (*node, &*answer.reading.report))
    }

    pub fn backlog(&self, now: Timestamp) -> Backlog {
        let mut total = Total::new(self.unknown);
        self.reports()
            .for_each(|(_, report)| total.add(of_node(report)));
        let oldest_answer = self.reporting.values().map(|it| it.reading.at).min();
        Backlog {
            gathered_time: Some(Time(oldest_answer.unwrap_or(now))),
            reporting_nodes: signed(self.reporting.len()),
            unknown_nodes: signed(self.unknown),
            unreachable_nodes: signed(self.silent.values().filter(|n| n.is_unreachable).count()),
            figures: total.figures(),
            columns: Columns {
                queued: total.queued.column(|count| count.to_string()),
                oldest: total.oldest.column(age),
                dead_letters: total.letters.column(|count| count.to_string()),
            },
            outputs: self.outputs(),
            worst_nodes: self.worst_nodes(),
        }
    }

    fn outputs(&self) -> Vec<OutputBacklog> {
        let mut totals = BTreeMap::new();
        for (_, report) in self.reports() {
            let letters = report.dead_letters.as_ref().map(|letters| &letters.events);
            let mut add = |name: &'a str, output: &OutputReport| {
                let (total, failing) = totals.entry(name).or_insert((Total::new(self.unknown), 0));
                *failing += i64::from(error_of(output).is_some());
                total.add(Figures {
                    queued_events: Some(signed(output.depth_events)),
                    oldest_event_age_seconds: age_of(output),
                    dead_letters: letters.map(|all| all.get(name).map_or(0, |n| signed(*n))),
                });
            };
            report
                .outputs
                .iter()
                .for_each(|output| add(&output.name, output));
            for name in letters.into_iter().flat_map(BTreeMap::keys) {
                if !report.outputs.iter().any(|output| output.name == *name) {
                    add(name, &OutputReport::default());
                }
            }
        }
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by_key(|(_, (total, _))| Reverse((total.queued.value, total.letters.value)));
        let deepest = totals.into_iter().take(MAX_OUTPUTS);
        let outputs = deepest.map(|(name, (total, failing_nodes))| OutputBacklog {
            name: name.into(),
            figures: total.figures(),
            failing_nodes,
        });
        outputs.collect()
    }

    /// Problems first, and among them the most at stake.
    fn worst_nodes(&self) -> Vec<NodeBacklog> {
        let reporting = self.reports().map(|(node, report)| {
            let error = || {
                let mut inputs = report.inputs.iter();
                let of_output = report.outputs.iter().find_map(error_of);
                of_output.or_else(|| inputs.find_map(|input| input.last_error.as_deref()))
            };
            (
                node,
                true,
                of_node(report),
                report.spool.blocked.as_deref().or_else(error),
            )
        });
        let silent = (self.silent.iter())
            .map(|(name, node)| (*name, false, node.last_known, Some(node.why)));
        let rank = |figures: &Figures, problem: &Option<&str>| {
            let stake = [figures.queued_events, figures.dead_letters];
            (problem.is_some(), stake.map(|count| count.unwrap_or(0)))
        };
        let mut nodes: Vec<_> = reporting.chain(silent).collect();
        nodes.retain(|(_, _, figures, problem)| rank(figures, problem) > (false, [0, 0]));
        nodes.sort_by_cached_key(|(_, _, figures, problem)| Reverse(rank(figures, problem)));
        let worst = nodes.into_iter().take(MAX_WORST_NODES);
        let worst = worst.map(|(name, reporting, figures, problem)| NodeBacklog {
            name: name.into(),
            reporting,
            figures,
            problem: problem.map(String::from),
        });
        worst.collect()
    }
}

const NO_POD: &str = "the node has a spool and no agent";

impl<'a> Silent<'a> {
    fn without_pod(held: &LastKnown) -> Self {
        let last_known = Figures {
            queued_events: held.queued_events.map(signed),
            oldest_event_age_seconds: None,
            dead_letters: held.dead_letters.map(signed),
        };
        Self {
            why: NO_POD,
            is_unreachable: false,
            last_known: without_zeros(last_known),
        }
    }

    fn of(agent: &'a Agent, held: Figures, now: Timestamp) -> Self {
        let pod = &agent.pod;
        let is_up = pod.is_ready || now.duration_since(pod.created) >= START_TIME;
        let why = pod.trouble.as_deref().or(agent.failure.as_deref());
        let last_known = agent.reading.as_ref().map(|last| of_node(&last.report));
        Self {
            why: why.unwrap_or("its agent has not answered yet"),
            is_unreachable: agent.failure.is_some() && is_up && !pod.is_terminating,
            last_known: last_known.map_or(held, without_zeros),
        }
    }
}

/// That a node was empty says nothing about what it holds now.
fn without_zeros(figures: Figures) -> Figures {
    let above_zero = |figure: Option<i64>| figure.filter(|figure| *figure > 0);
    Figures {
        queued_events: above_zero(figures.queued_events),
        oldest_event_age_seconds: above_zero(figures.oldest_event_age_seconds),
        dead_letters: above_zero(figures.dead_letters),
    }
}

/// An agent keeps its last error until the next delivery, which an idle output never makes.
pub fn error_of(output: &OutputReport) -> Option<&str> {
    (output.last_error.as_deref()).filter(|_| output.depth_events > 0)
}

fn age_of(output: &OutputReport) -> Option<i64> {
    match output.depth_events {
        0 => Some(0),
        _ => (output.oldest_event_age_seconds).map(|seconds| seconds.max(0.0) as i64),
    }
}

fn of_node(report: &AgentReport) -> Figures {
    let mut required = report.outputs.iter().filter(|output| output.required);
    Figures {
        queued_events: Some(signed(report.queued_events())),
        oldest_event_age_seconds: required
            .try_fold(0, |max, output| Some(age_of(output)?.max(max))),
        dead_letters: report.dead_letter_events().map(signed),
    }
}

struct Total {
    queued: Tally,
    oldest: Tally,
    letters: Tally,
}

#[derive(Clone, Copy)]
struct Tally {
    value: i64,
    is_partial: bool,
}

impl Total {
    fn new(unknown_nodes: usize) -> Self {
        let none = Tally {
            value: 0,
            is_partial: unknown_nodes > 0,
        };
        Self {
            queued: none,
            oldest: none,
            letters: none,
        }
    }

    fn add(&mut self, figures: Figures) {
        self.queued.add(figures.queued_events, i64::saturating_add);
        self.oldest.add(figures.oldest_event_age_seconds, i64::max);
        self.letters.add(figures.dead_letters, i64::saturating_add);
    }

    fn figures(&self) -> Figures {
        Figures {
            queued_events: self.queued.known(),
            oldest_event_age_seconds: self.oldest.known(),
            dead_letters: self.letters.known(),
        }
    }
}

impl Tally {
    fn add(&mut self, figure: Option<i64>, combine: fn(i64, i64) -> i64) {
        self.is_partial |= figure.is_none();
        self.value = combine(self.value, figure.unwrap_or(0));
    }

    fn known(self) -> Option<i64> {
        (self.value > 0 || !self.is_partial).then_some(self.value)
    }

    fn column(self, show: fn(i64) -> String) -> String {
        let mark = if self.is_partial { "+" } else { "" };
        self.known().map_or("?".into(), |value| show(value) + mark)
    }
}

fn age(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
