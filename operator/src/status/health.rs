//! The conditions that follow from the agents' present answers.

use spoolship_crds::report::{LOW_CAPACITY_PERCENT, group_similar};

use super::Finding;
use super::backlog::{Survey, error_of};

/// A message tells this many different errors, and counts the rest.
const MAX_CAUSES: usize = 3;
/// A low capacity must rise to this, so that a disk near the threshold does not flap.
const RECOVERED_CAPACITY_PERCENT: u8 = 60;

pub fn input_failing(survey: &Survey) -> Finding {
    let errors = survey.reports().flat_map(|(node, report)| {
        let inputs = report.inputs.iter();
        inputs.filter_map(move |it| Some((node, it.name.as_str(), it.last_error.as_deref()?)))
    });
    true_if(describe_errors("input", errors), "CannotRead", survey)
}

pub fn output_failing(survey: &Survey) -> Finding {
    let errors = survey.reports().flat_map(|(node, report)| {
        let outputs = report.outputs.iter();
        outputs.filter_map(move |it| Some((node, it.name.as_str(), error_of(it)?)))
    });
    true_if(describe_errors("output", errors), "DeliveryFailing", survey)
}

/// `dropping` is a node whose spool has just discarded events for lack of room.
pub fn spool_full(survey: &Survey, dropping: Option<&str>) -> Finding {
    let blocked = (survey.reports())
        .filter_map(|(node, report)| Some((node, (), report.spool.blocked.as_deref()?)));
    if let Some(message) = summarize(blocked, |node, ()| node.into()) {
        return Finding::new(true, "InputsPaused", message);
    }
    let dropping =
        dropping.map(|node| format!("{node}: events are discarded, as spool.whenFull says"));
    true_if(dropping, "DroppingEvents", survey)
}

/// Names the node with the least capacity.
pub fn spool_capacity_low(survey: &Survey, was_true: bool) -> Finding {
    let percent = if was_true {
        RECOVERED_CAPACITY_PERCENT
    } else {
        LOW_CAPACITY_PERCENT
    };
    let spools = survey.reports().map(|(node, report)| (node, &report.spool));
    let low = Vec::from_iter(spools.filter(|(_, spool)| spool.is_capacity_below(percent)));
    let least = low.iter().min_by_key(|(_, spool)| spool.capacity_bytes);
    let message = least.map(|(node, spool)| {
        format!(
            "the disk of {node} leaves the spool {} MiB of the {} MiB in spool.maxSize{}; \
             free some space, or see spool.minFreeSpace",
            spool.capacity_bytes >> 20,
            spool.max_size_bytes >> 20,
            one_of(low.len())
        )
    });
    true_if(message, "LowDiskSpace", survey)
}

pub fn agents_unreachable(survey: &Survey) -> Finding {
    let unreachable = survey.silent.iter().filter(|(_, node)| node.is_unreachable);
    let errors = unreachable.map(|(name, node)| (*name, (), node.why));
    let message = summarize(errors, |node, ()| format!("the agent on {node}"));
    true_if(message, "NoAnswer", survey)
}

fn true_if(message: Option<String>, reason: &'static str, survey: &Survey) -> Finding {
    message.map_or_else(
        || all_clear(survey),
        |message| Finding::new(true, reason, message),
    )
}

/// False takes every node's word.
pub fn all_clear(survey: &Survey) -> Finding {
    match survey.unknown {
        0 => Finding::new(false, "AllNodesReport", String::new()),
        count => unknown(format!("nodes that do not report: {count}")),
    }
}

pub fn unknown(message: String) -> Finding {
    Finding {
        holds: None,
        reason: "NodesUnknown",
        message,
    }
}

/// Describes each `(node, name, error)` of inputs or of outputs. `None` if there are none.
pub fn describe_errors<'a>(
    kind: &str,
    errors: impl Iterator<Item = (&'a str, &'a str, &'a str)>,
) -> Option<String> {
    summarize(errors, |node, name| format!("{kind} {name} on {node}"))
}

/// Tells each group of similar errors once, by its first node, the most widespread first.
fn summarize<'a, S: Ord + Clone>(
    errors: impl Iterator<Item = (&'a str, S, &'a str)>,
    place: impl Fn(&str, &S) -> String,
) -> Option<String> {
    let groups = group_similar(errors);
    let mut parts = Vec::new();
    for group in groups.iter().take(MAX_CAUSES) {
        let place = place(group.nodes[0], &group.subject);
        let others = one_of(group.nodes.len());
        parts.push(format!("{place}: {}{others}", group.example));
    }
    if groups.len() > MAX_CAUSES {
        parts.push(format!("and {} more", groups.len() - MAX_CAUSES));
    }
    (!parts.is_empty()).then(|| parts.join(" | "))
}

/// What follows a statement about one node that holds for this many.
pub fn one_of(nodes: usize) -> String {
    match nodes {
        0 | 1 => String::new(),
        _ => format!(" (one of {nodes} nodes)"),
    }
}
