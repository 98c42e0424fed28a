//! Turns totals over the lives of spools into news of a loss.
//!
//! Each node's total is remembered, and their sum is stored, so that a new operator can tell an
//! old loss from one that happened while no operator ran.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use spoolship_crds::report::{AgentReport, LostSource};
use spoolship_crds::{Loss, ShipperPipelineStatus};

use super::backlog::Survey;
use super::{DATA_LOST, Finding, condition, health, signed};

const SHOWN_FOR: SignedDuration = SignedDuration::from_hours(1);
const DROPPING_FOR: SignedDuration = SignedDuration::from_secs(60);
const MAX_SOURCES: usize = 10;
/// Somebody chose this, and was told the count.
const PURGED: &str = "dead_letter_purged";

/// Events, bytes and gaps.
type Amount = [i64; 3];

#[derive(Default)]
pub struct Losses {
    /// By node, since a spool's totals pass from pod to pod.
    nodes: HashMap<String, NodeLosses>,
    total: Amount,
    latest: Option<(Timestamp, String)>,
    dropping: Option<(Timestamp, String)>,
    /// The pods and files that have lost lines while DataLost has been true, the latest first.
    sources: Vec<String>,
    has_unannounced_sources: bool,
}

/// What a node last reported.
#[derive(Default)]
struct NodeLosses {
    amount: Amount,
    /// The events that were dropped for lack of room.
    dropped: u64,
    sources: Vec<LostSource>,
}

impl Losses {
    pub fn resume(stored: &ShipperPipelineStatus) -> Self {
        let loss = stored.loss.clone().unwrap_or_default();
        let words = condition(stored, DATA_LOST).map(|lost| lost.message.clone());
        Self {
            total: [loss.events, loss.bytes, loss.gaps],
            latest: (loss.last_seen_time).map(|time| (time.0, words.unwrap_or_default())),
            ..Self::default()
        }
    }

    pub fn note(&mut self, words: String, now: Timestamp) {
        if within(&self.latest, SHOWN_FOR, now).is_none() {
            self.sources.clear();
        }
        self.latest = Some((now, words));
    }

    pub fn follow(&mut self, survey: &Survey, now: Timestamp) {
        let (mut grown, mut newcomers) = (Vec::new(), Vec::new());
        for (node, report) in survey.reports() {
            let after = NodeLosses::of(report);
            let Some(before) = self.nodes.get_mut(node) else {
                if after.amount != [0; 3] {
                    let sources = NodeLosses::default().changed_sources(report);
                    newcomers.push((node, report, sources));
                }
                self.nodes.insert(node.into(), after);
                continue;
            };
            if exceeds(after.amount, before.amount) {
                grown.push((node, report, before.changed_sources(report)));
            }
            if after.dropped > before.dropped {
                self.dropping = Some((now, node.into()));
            }
            *before = after;
        }
        let is_complete = survey.unknown == 0;
        // A node may be missing only because its pod is being replaced.
        if is_complete || self.nodes.len() > 2 * (survey.reporting.len() + survey.unknown) {
            let is_known = |node: &str| {
                survey.reporting.contains_key(node) || survey.silent.contains_key(node)
            };
            self.nodes.retain(|node, _| is_known(node));
        }
        let amounts = self.nodes.values().map(|node| node.amount);
        let sum = amounts.fold([0; 3], |sum, next| each(sum, next, i64::saturating_add));
        if grown.is_empty() && exceeds(sum, self.total) {
            grown = newcomers;
        }
        if let Some((node, report, _)) = grown.first() {
            self.note(describe(node, report) + &health::one_of(grown.len()), now);
            for (_, _, sources) in grown.iter().rev() {
                sources.iter().rev().for_each(|name| self.add_source(name));
            }
        }
        self.total = if is_complete {
            sum
        } else {
            each(sum, self.total, i64::max)
        };
    }

    pub(super) fn finding(&self, now: Timestamp) -> Option<Finding> {
        let mut message = within(&self.latest, SHOWN_FOR, now)?.to_owned();
        if !self.sources.is_empty() {
            message += &format!("; the latest to lose lines: {}", self.sources.join(", "));
        }
        Some(Finding::new(true, "RecentLoss", message))
    }

    fn add_source(&mut self, name: &str) {
        let known = self.sources.iter().position(|known| known == name);
        self.has_unannounced_sources |= known.is_none();
        let name = known.map_or_else(|| name.into(), |index| self.sources.remove(index));
        self.sources.insert(0, name);
        self.sources.truncate(MAX_SOURCES);
    }

    /// Whether the message names a source that no Event has named.
    pub fn has_unannounced_sources(&self) -> bool {
        self.has_unannounced_sources
    }

    pub fn mark_announced(&mut self) {
        self.has_unannounced_sources = false;
    }

    pub fn dropping_node(&self, now: Timestamp) -> Option<&str> {
        within(&self.dropping, DROPPING_FOR, now)
    }

    pub fn status(&self) -> Option<Loss> {
        let [events, bytes, gaps] = self.total;
        let last_seen_time = Some(Time(self.latest.as_ref()?.0));
        Some(Loss {
            events,
            bytes,
            gaps,
            last_seen_time,
        })
    }
}

impl NodeLosses {
    fn of(report: &AgentReport) -> Self {
        Self {
            amount: amount(report),
            dropped: dropped(report),
            sources: report.lost_sources.clone(),
        }
    }

    /// The sources that are new in `report`, or have lost more. A loss of another kind, such as
    /// damage, is not put down to those of an earlier one.
    fn changed_sources<'a>(&self, report: &'a AgentReport) -> Vec<&'a str> {
        let sources = report.lost_sources.iter();
        let changed = sources.filter(|source| !self.sources.contains(source));
        let mut names = Vec::from_iter(changed.map(|source| source.name.as_str()));
        // A further gap adds no bytes to its source, and only moves it to the front.
        let [_, _, gaps] = self.amount;
        if names.is_empty() && signed(report.gaps) > gaps {
            names.extend(report.lost_sources.first().map(|it| it.name.as_str()));
        }
        names
    }
}

fn within(
    news: &Option<(Timestamp, String)>,
    span: SignedDuration,
    now: Timestamp,
) -> Option<&str> {
    let (at, words) = news.as_ref()?;
    (now.duration_since(*at) < span).then_some(words)
}

fn amount(report: &AgentReport) -> Amount {
    let counted = report.lost.iter().filter(|(reason, _)| *reason != PURGED);
    counted.fold([0, 0, signed(report.gaps)], |sum, (_, lost)| {
        each(
            sum,
            [signed(lost.events), signed(lost.bytes), 0],
            i64::saturating_add,
        )
    })
}

fn dropped(report: &AgentReport) -> u64 {
    let drops = report
        .lost
        .iter()
        .filter(|(why, _)| why.starts_with("drop_"));
    drops.fold(0, |sum, (_, lost)| lost.events.saturating_add(sum))
}

fn each(a: Amount, b: Amount, combine: fn(i64, i64) -> i64) -> Amount {
    std::array::from_fn(|index| combine(a[index], b[index]))
}

fn exceeds(amount: Amount, before: Amount) -> bool {
    each(amount, before, i64::max) != before
}

fn describe(node: &str, report: &AgentReport) -> String {
    let counted = report.lost.iter().filter(|(reason, _)| *reason != PURGED);
    let parts = counted.filter_map(|(reason, lost)| match (lost.events, lost.bytes) {
        (0, 0) => None,
        (0, bytes) => Some(format!("{bytes} bytes ({reason})")),
        (events, _) => Some(format!("{events} events ({reason})")),
    });
    let gaps = (report.gaps > 0).then(|| format!("the ends of up to {} files", report.gaps));
    let parts: Vec<_> = parts.take(8).chain(gaps).collect();
    format!("the spool on {node} has so far lost {}", parts.join(", "))
}
