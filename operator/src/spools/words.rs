//! Says what a deletion waits for, and what a spool held.

use std::collections::BTreeMap;

use super::site::Wait;
use crate::fleet::LastKnown;

const NAMED_NODES: usize = 5;
const MAX_QUOTE_CHARACTERS: usize = 400;

/// The first few, and how many more there are.
pub fn nodes<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(String::as_str).collect();
    match names.split_at_checked(NAMED_NODES) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// An unknown count is said to be unknown.
pub fn held(spools: &[(String, LastKnown)]) -> String {
    let total = |count: fn(&LastKnown) -> Option<u64>, noun: &str| {
        let known: Vec<_> = spools.iter().filter_map(|(_, held)| count(held)).collect();
        match (sum(known.iter().copied()), known.len() == spools.len()) {
            (sum, true) => format!("{sum} {noun}"),
            (0, false) => format!("an unknown number of {noun}"),
            (sum, false) => format!("at least {sum} {noun}"),
        }
    };
    let queued = total(|held| held.queued_events, "queued events");
    format!(
        "{queued} and {}",
        total(|held| held.dead_letters, "dead letters")
    )
}

pub fn sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

/// Nodes that wait for the same thing.
#[derive(Default)]
struct Group<'a> {
    nodes: Vec<&'a String>,
    count: u64,
    /// Of the first node that has one.
    quote: Option<String>,
}

/// In the order in which they are told. Those up to `Failing` need someone to act.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    InvalidSpec,
    NodeNotReady,
    Trouble,
    DeadLetters,
    Failing,
    Delivering,
    AgentStopping,
    Starting,
    Removing,
}

/// Also says whether any of it needs someone to act.
pub fn waiting(
    pipeline: &str,
    waits: &BTreeMap<String, Wait>,
    invalid: Option<&str>,
) -> (bool, String) {
    let mut groups = BTreeMap::<Cause, Group>::new();
    for (node, wait) in waits {
        for (cause, count, quote) in causes(wait) {
            let group = groups.entry(cause).or_default();
            group.nodes.push(node);
            group.count = group.count.saturating_add(count);
            group.quote = group.quote.take().or(quote);
        }
    }
    let parts = groups.iter().map(|(cause, group)| {
        let (on, count) = (nodes(group.nodes.iter().copied()), group.count);
        let quote = group.quote.as_deref().or(invalid).unwrap_or_default();
        let quote: String = quote.replace('\n', "; ").chars().take(MAX_QUOTE_CHARACTERS).collect();
        match cause {
            Cause::InvalidSpec => format!("a valid spec to drain {on} with ({quote})"),
            Cause::NodeNotReady => format!("{on} to be ready, or to be deleted"),
            Cause::Trouble => format!("a pod that fails on {on} ({quote})"),
            Cause::DeadLetters => format!(
                "{count} dead letters on {on} to be replayed or purged (kubectl spoolship dead-letters {pipeline})"
            ),
            Cause::Failing => format!("{count} events on {on} to be delivered ({quote})"),
            Cause::Delivering => format!("{count} events on {on} to be delivered"),
            Cause::AgentStopping => format!("the agent to stop on {on}"),
            Cause::Starting => format!("the drain on {on}"),
            Cause::Removing => format!("the spool to be removed on {on}"),
        }
    });
    let is_blocked = groups.keys().any(|cause| *cause <= Cause::Failing);
    (
        is_blocked,
        format!("waiting for {}", Vec::from_iter(parts).join("; for ")),
    )
}

fn causes(wait: &Wait) -> Vec<(Cause, u64, Option<String>)> {
    let cause = match wait {
        Wait::NodeNotReady => Cause::NodeNotReady,
        Wait::AgentStopping => Cause::AgentStopping,
        Wait::InvalidSpec => Cause::InvalidSpec,
        Wait::Starting => Cause::Starting,
        Wait::Removing => Cause::Removing,
        Wait::Trouble(why) => return vec![(Cause::Trouble, 0, Some(why.clone()))],
        Wait::Delivering(report) => {
            let mut behind = report
                .outputs
                .iter()
                .filter(|it| it.required && it.depth_events > 0);
            let error = behind
                .find_map(|it| Some(format!("output {}: {}", it.name, it.last_error.as_ref()?)));
            let delivering = if error.is_some() {
                Cause::Failing
            } else {
                Cause::Delivering
            };
            let mut causes = vec![
                (delivering, report.queued_events(), error),
                (
                    Cause::DeadLetters,
                    report.dead_letter_events().unwrap_or(0),
                    None,
                ),
            ];
            causes.retain(|(_, count, _)| *count > 0);
            if !causes.is_empty() {
                return causes;
            }
            Cause::Starting
        }
    };
    vec![(cause, 0, None)]
}
