//! Turns totals over the lives of spools into news of a loss.
//!
//! Each node's total is remembered, and their sum is stored, so that a new operator can tell an
//! old loss from one that happened while no operator ran.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use spoolship_crds::report::AgentReport;
use spoolship_crds::{Loss, ShipperPipelineStatus};

use super::backlog::Survey;
use super::{DATA_LOST, Finding, condition, signed};

const SHOWN_FOR: SignedDuration = SignedDuration::from_hours(1);
const DROPPING_FOR: SignedDuration = SignedDuration::from_secs(60);
/// Somebody chose this, and was told the count.
const PURGED: &str = "dead_letter_purged";

/// Events, bytes and gaps.
type Amount = [i64; 3];

#[derive(Default)]
pub struct Losses {
    /// Each node's amount, and how many of its events were dropped for lack of room.
    nodes: HashMap<String, (Amount, u64)>,
    total: Amount,
    latest: Option<(Timestamp, String)>,
    dropping: Option<(Timestamp, String)>,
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
        self.latest = Some((now, words));
    }

    pub fn follow(&mut self, survey: &Survey, now: Timestamp) {
        let (mut grown, mut newcomer) = (None, None);
        for (node, report) in survey.reports() {
            let (amount, dropped) = (amount(report), dropped(report));
            let Some(before) = self.nodes.get_mut(node) else {
                self.nodes.insert(node.into(), (amount, dropped));
                newcomer = newcomer.or((amount != [0; 3]).then_some((node, report)));
                continue;
            };
            if exceeds(amount, before.0) {
                grown = grown.or(Some((node, report)));
            }
            if dropped > before.1 {
                self.dropping = Some((now, node.into()));
            }
            *before = (amount, dropped);
        }
        let is_complete = survey.unknown == 0;
        // A node may be missing only because its pod is being replaced.
        if is_complete || self.nodes.len() > 2 * (survey.reporting.len() + survey.unknown) {
            let is_known = |node: &str| {
                survey.reporting.contains_key(node) || survey.silent.contains_key(node)
            };
            self.nodes.retain(|node, _| is_known(node));
        }
        let amounts = self.nodes.values().map(|(amount, _)| *amount);
        let sum = amounts.fold([0; 3], |sum, next| each(sum, next, i64::saturating_add));
        if let Some((node, report)) = grown.or(newcomer.filter(|_| exceeds(sum, self.total))) {
            self.note(describe(node, report), now);
        }
        self.total = if is_complete {
            sum
        } else {
            each(sum, self.total, i64::max)
        };
    }

    pub(super) fn finding(&self, now: Timestamp) -> Option<Finding> {
        let words = within(&self.latest, SHOWN_FOR, now)?;
        Some(Finding::new(true, "RecentLoss", words.into()))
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
