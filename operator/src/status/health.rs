//! The conditions that follow from the agents' present answers.

use super::Finding;
use super::backlog::{Survey, error_of};

pub fn output_failing(survey: &Survey) -> Finding {
    let failing = survey.reports().filter_map(|(node, report)| {
        let mut outputs = report.outputs.iter();
        outputs.find_map(|output| Some((node, &output.name, error_of(output)?)))
    });
    let found = first_of(failing, |(node, output, error)| {
        format!("output {output} on {node}: {error}")
    });
    found.map_or_else(
        || all_clear(survey),
        |words| Finding::new(true, "DeliveryFailing", words),
    )
}

/// `dropping` is a node whose spool has just discarded events for lack of room.
pub fn spool_full(survey: &Survey, dropping: Option<&str>) -> Finding {
    let blocked = (survey.reports())
        .filter_map(|(node, report)| Some((node, report.spool.blocked.as_ref()?)));
    match (
        first_of(blocked, |(node, why)| format!("{node}: {why}")),
        dropping,
    ) {
        (Some(words), _) => Finding::new(true, "InputsPaused", words),
        (None, Some(node)) => {
            let words = format!("{node}: events are discarded, as spool.whenFull says");
            Finding::new(true, "DroppingEvents", words)
        }
        (None, None) => all_clear(survey),
    }
}

pub fn agents_unreachable(survey: &Survey) -> Finding {
    let unreachable = survey.silent.iter().filter(|(_, node)| node.is_unreachable);
    let found = first_of(unreachable, |(name, node)| {
        format!("the agent on {name}: {}", node.why)
    });
    found.map_or_else(
        || all_clear(survey),
        |words| Finding::new(true, "NoAnswer", words),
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

fn first_of<T>(
    mut nodes: impl Iterator<Item = T>,
    describe: impl Fn(T) -> String,
) -> Option<String> {
    let first = describe(nodes.next()?);
    Some(match nodes.count() {
        0 => first,
        others => format!("{first} (one of {} nodes)", others + 1),
    })
}
