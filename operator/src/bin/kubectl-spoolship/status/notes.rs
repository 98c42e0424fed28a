//! The lines under the table of `status`: what is wrong, each thing once with its nodes.

use std::collections::BTreeMap;

use spoolship_crds::report::FallbackReport;

use super::survey::NodeStatus;
use crate::text::{counted, printable};
use crate::troubles::{self, merged_errors};

const MAX_NOTE_CHARACTERS: usize = 1000;

pub fn lines(nodes: &[NodeStatus]) -> Vec<String> {
    let mut errors = Vec::new();
    let mut nodes_by_note = BTreeMap::<_, Vec<_>>::new();
    for status in nodes {
        errors.extend(errors_of(status).map(|(subject, error)| (&*status.node, subject, error)));
        for note in notes_of(status) {
            nodes_by_note.entry(note).or_default().push(&*status.node);
        }
    }
    let notes = nodes_by_note.into_iter();
    let notes = notes.chain(fallbacks(nodes)).chain(parse_failures(nodes));
    let notes = notes.map(|(note, nodes)| {
        let nodes = printable(&nodes.join(", "), usize::MAX);
        format!("{nodes}: {}", printable(&note, MAX_NOTE_CHARACTERS))
    });
    let errors = errors.iter();
    let errors = errors.map(|(node, subject, error)| (*node, subject, error.as_str()));
    merged_errors(errors).into_iter().chain(notes).collect()
}

/// Each error with its subject. Those of different nodes are merged if only details differ.
fn errors_of(status: &NodeStatus) -> impl Iterator<Item = (String, String)> {
    let outputs = status.outputs.iter().flatten();
    let outputs =
        outputs.filter_map(|it| Some((format!("output {}: ", it.name), it.last_error.clone()?)));
    let inputs = status.inputs.iter().flatten();
    let inputs =
        inputs.filter_map(|it| Some((format!("input {}: ", it.name), it.last_error.clone()?)));
    let spool = status.spool.iter().flat_map(troubles::of_spool);
    let spool = spool.map(|error| (String::new(), error));
    outputs.chain(inputs).chain(spool)
}

/// Lag and losses, whose names and figures are the point, so that only equal ones are merged.
fn notes_of(status: &NodeStatus) -> Vec<String> {
    let mut notes = Vec::new();
    for input in status.inputs.iter().flatten() {
        let lags = input.lagging.iter().map(troubles::lag);
        notes.extend(lags.map(|lag| format!("input {}: {lag}", input.name)));
    }
    if let (Some(lost), Some(gaps)) = (&status.lost, status.gaps) {
        notes.extend(troubles::losses(lost, gaps));
    }
    let lost_sources = status.lost_sources.iter().flatten();
    notes.extend(lost_sources.map(troubles::lost_source));
    notes
}

/// Adds up counts by key. Takes `(key, node, count)`, and gives each key's sum and nodes.
fn add_up<'a, K: Ord>(
    counts: impl Iterator<Item = (K, &'a str, u64)>,
) -> BTreeMap<K, (u64, Vec<&'a str>)> {
    let mut sums = BTreeMap::<_, (u64, Vec<_>)>::new();
    for (key, node, count) in counts.filter(|(_, _, count)| *count > 0) {
        let (sum, nodes) = sums.entry(key).or_default();
        *sum = sum.saturating_add(count);
        nodes.push(node);
    }
    sums
}

fn fallbacks(nodes: &[NodeStatus]) -> Vec<(String, Vec<&str>)> {
    let counts = nodes.iter().flat_map(|status| {
        status.outputs.iter().flatten().filter_map(|output| {
            let fallback = output.fallback.as_ref()?;
            let key = (&output.name, &fallback.topic, &fallback.last_cause);
            Some((key, &*status.node, fallback.events))
        })
    });
    let mut notes = Vec::new();
    for ((output, topic, cause), (events, nodes)) in add_up(counts) {
        let total = troubles::fallback(&FallbackReport {
            topic: topic.clone(),
            events,
            last_cause: cause.clone(),
        });
        notes.push((format!("output {output}: {total}"), nodes));
    }
    notes
}

fn parse_failures(nodes: &[NodeStatus]) -> Vec<(String, Vec<&str>)> {
    let (mut of_processors, mut of_inputs) = (Vec::new(), Vec::new());
    for status in nodes {
        for output in status.outputs.iter().flatten() {
            for (processor, events) in &output.parse_failures {
                of_processors.push(((&output.name, processor), &*status.node, *events));
            }
        }
        let inputs = status.inputs.iter().flatten();
        of_inputs.extend(inputs.map(|it| (&it.name, &*status.node, it.unparsed_events)));
    }
    let mut notes = Vec::new();
    for ((output, processor), (events, nodes)) in add_up(of_processors.into_iter()) {
        let total = troubles::parse_failure(processor, events);
        notes.push((format!("output {output}: {total}"), nodes));
    }
    for (input, (records, nodes)) in add_up(of_inputs.into_iter()) {
        let records = counted(records, "record");
        let note = format!("input {input}: kept {records} as text that it could not decode");
        notes.push((note, nodes));
    }
    notes
}

#[cfg(test)]
mod tests {
    use spoolship_crds::report::{AgentReport, InputReport, LagCause, LaggingSource, OutputReport};

    use super::*;

    fn node(name: &str, number: u64) -> NodeStatus {
        let output = OutputReport {
            name: "out".into(),
            last_error: Some(format!("10.0.0.{number}:9092 is down (for {number}ms)")),
            parse_failures: [("processors[0].parseJson".into(), number)].into(),
            fallback: Some(FallbackReport {
                topic: "rest".into(),
                events: 10 * number,
                last_cause: "topic shop does not exist".into(),
            }),
            ..OutputReport::default()
        };
        let input = InputReport {
            name: "in".into(),
            lagging: vec![LaggingSource {
                name: format!("shop/cart-{number}"),
                bytes: number << 20,
                cause: LagCause::RateLimit,
            }],
            unparsed_events: number - 1,
            ..InputReport::default()
        };
        let mut report = AgentReport {
            outputs: vec![output],
            inputs: vec![input],
            ..AgentReport::default()
        };
        report.spool.capacity_bytes = number << 20;
        report.spool.max_size_bytes = 4 << 20;
        NodeStatus::known(name, "pod", false, report)
    }

    #[test]
    fn similar_errors_are_merged_counts_are_added_and_each_lagging_pod_is_named() {
        let limit = "behind, because it writes more than the input's rateLimit allows";
        let expected = [
            "a, b: output out: 10.0.0.1:9092 is down (for 1ms) (as on a; details differ)",
            "a: the disk leaves the spool 1.0MiB of the 4.0MiB in spool.maxSize",
            &format!("a: input in: shop/cart-1 is 1.0MiB {limit}"),
            &format!("b: input in: shop/cart-2 is 2.0MiB {limit}"),
            "a, b: output out: 30 events went to the fallbackTopic rest, the latest because \
             topic shop does not exist",
            "a, b: output out: processors[0].parseJson could not parse 3 events",
            "b: input in: kept 1 record as text that it could not decode",
        ];
        assert_eq!(lines(&[node("a", 1), node("b", 2)]), expected);
    }
}
