//! What is wrong on a node, in the words that `status` and `explain` share.

use std::collections::BTreeMap;

use spoolship_crds::report::{
    FallbackReport, LOW_CAPACITY_PERCENT, LagCause, LaggingSource, LossReport, LostSource,
    SpoolReport, group_similar,
};

use crate::text::{counted, printable, size};

const MAX_ERROR_CHARACTERS: usize = 1000;

/// One line for each group of similar errors: its nodes, its subject, and one node's error.
/// Takes `(node, subject, error)`, where the subject is empty or ends in `: `.
pub fn merged_errors<'a, S: AsRef<str> + Ord + Clone>(
    errors: impl IntoIterator<Item = (&'a str, S, &'a str)>,
) -> Vec<String> {
    let lines = group_similar(errors).into_iter().map(|group| {
        let error = format!("{}{}", group.subject.as_ref(), group.example);
        let error = printable(&error, MAX_ERROR_CHARACTERS);
        let nodes = Vec::from_iter(group.nodes.iter().map(|node| printable(node, 320)));
        let line = format!("{}: {error}", nodes.join(", "));
        if group.is_exact {
            line
        } else {
            format!("{line} (as on {}; details differ)", nodes[0])
        }
    });
    lines.collect()
}

pub fn of_spool(spool: &SpoolReport) -> Vec<String> {
    let paused = spool.blocked.iter();
    let mut troubles = Vec::from_iter(paused.map(|why| format!("inputs are paused: {why}")));
    if spool.unreadable_segments > 0 {
        let segments = counted(spool.unreadable_segments, "segment");
        troubles.push(format!("cannot read {segments} of the spool"));
    }
    if spool.is_capacity_below(LOW_CAPACITY_PERCENT) {
        troubles.push(format!(
            "the disk leaves the spool {} of the {} in spool.maxSize",
            size(spool.capacity_bytes),
            size(spool.max_size_bytes)
        ));
    }
    troubles
}

pub fn losses(lost: &BTreeMap<String, LossReport>, gaps: u64) -> Vec<String> {
    let mut troubles = Vec::new();
    for (reason, loss) in lost {
        if loss.events > 0 || loss.bytes > 0 {
            let (events, bytes) = (counted(loss.events, "event"), size(loss.bytes));
            troubles.push(format!("lost to {reason}: {events}, {bytes}"));
        }
    }
    if gaps > 0 {
        let gaps = counted(gaps, "gap");
        troubles.push(format!("{gaps} where a file vanished unread"));
    }
    troubles
}

pub fn lost_source(source: &LostSource) -> String {
    match source.bytes {
        0 => format!("{} may have lost its last lines", source.name),
        bytes => format!("{} lost {}", source.name, size(bytes)),
    }
}

pub fn lag(source: &LaggingSource) -> String {
    let cause = match source.cause {
        LagCause::RateLimit => "it writes more than the input's rateLimit allows",
        LagCause::SpoolFull => "the spool is full",
        LagCause::UnknownPod => "the API server has not described the pod yet",
    };
    let (name, behind) = (&source.name, size(source.bytes));
    format!("{name} is {behind} behind, because {cause}")
}

pub fn fallback(report: &FallbackReport) -> String {
    format!(
        "{} went to the fallbackTopic {}, the latest because {}",
        counted(report.events, "event"),
        report.topic,
        report.last_cause
    )
}

pub fn parse_failure(processor: &str, events: u64) -> String {
    format!("{processor} could not parse {}", counted(events, "event"))
}
