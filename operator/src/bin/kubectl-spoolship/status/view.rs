//! The tables of `status`.

use std::collections::BTreeMap;

use super::survey::{NodeStatus, OutputFigures, Survey, sum};
use crate::text::{Table, age, counted, printable, size};
use crate::troubles::{losses, of_spool};

const TITLES: [&str; 8] = [
    "NODE",
    "OUTPUT",
    "QUEUED",
    "SIZE",
    "OLDEST",
    "DEAD-LETTERS",
    "SPOOL",
    "STATE",
];
const UNKNOWN: &str = "unknown";
const TROUBLE_WIDTH: usize = 500;

type Row = [String; TITLES.len()];

pub fn text(surveys: &[Survey]) -> String {
    match surveys {
        [] => "No pipelines\n".into(),
        _ => Vec::from_iter(surveys.iter().map(pipeline)).join("\n"),
    }
}

fn pipeline(survey: &Survey) -> String {
    let nodes = counted(survey.nodes.len() as u64, "node");
    let mut text = format!("Pipeline {}, {nodes}\n", printable(&survey.name, 253));
    if survey.nodes.is_empty() {
        return text;
    }
    let totals = sum(&survey.nodes);
    let totals = totals.iter().map(|total| {
        let end = [String::new(), String::new()];
        row("TOTAL", total, survey.is_complete(), end)
    });
    text += &Table::new(TITLES).lines(survey.nodes.iter().flat_map(rows).chain(totals));
    let mut nodes_by_trouble = BTreeMap::<_, Vec<_>>::new();
    for status in &survey.nodes {
        for trouble in troubles(status) {
            let nodes = nodes_by_trouble.entry(printable(&trouble, TROUBLE_WIDTH));
            nodes.or_default().push(printable(&status.node, 253));
        }
    }
    if !nodes_by_trouble.is_empty() {
        text.push('\n');
    }
    for (trouble, nodes) in nodes_by_trouble {
        text += &format!("{}: {trouble}\n", nodes.join(", "));
    }
    text
}

fn rows(status: &NodeStatus) -> Vec<Row> {
    let state = format!("{:?}", status.state);
    let (Some(outputs), Some(spool)) = (&status.outputs, &status.spool) else {
        let mut row = TITLES.map(|_| UNKNOWN.to_owned());
        (row[0], row[1], row[7]) = (status.node.clone(), "-".into(), state);
        return vec![row];
    };
    let spool = format!("{}/{}", size(spool.disk_bytes), size(spool.capacity_bytes));
    let row = |output| row(&status.node, output, true, [spool.clone(), state.clone()]);
    outputs.iter().map(row).collect()
}

/// Figures that are not complete are lower bounds, and a lower bound of zero says nothing.
fn row(node: &str, output: &OutputFigures, is_complete: bool, [spool, state]: [String; 2]) -> Row {
    let cell = |figure: Option<u64>, words: fn(u64) -> String| match figure {
        Some(figure) if is_complete => words(figure),
        Some(figure @ 1..) => format!(">={}", words(figure)),
        _ => UNKNOWN.into(),
    };
    [
        node.into(),
        output.name.clone(),
        cell(Some(output.depth_events), |count| count.to_string()),
        cell(Some(output.depth_bytes), size),
        cell(output.oldest_event_age_seconds.map(|s| s as u64), age),
        cell(output.dead_letters, |count| count.to_string()),
        spool,
        state,
    ]
}

/// What is wrong on a node that answered, in its agent's words.
fn troubles(status: &NodeStatus) -> Vec<String> {
    let mut troubles = Vec::new();
    for output in status.outputs.iter().flatten() {
        let error = output.last_error.iter();
        troubles.extend(error.map(|error| format!("output {}: {error}", output.name)));
    }
    for input in status.inputs.iter().flatten() {
        let error = input.last_error.iter();
        troubles.extend(error.map(|error| format!("input {}: {error}", input.name)));
    }
    troubles.extend(status.spool.iter().flat_map(of_spool));
    if let (Some(lost), Some(gaps)) = (&status.lost, status.gaps) {
        troubles.extend(losses(lost, gaps));
    }
    troubles
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use spoolship_crds::report::{AgentReport, DeadLettersReport, OutputReport};

    use super::*;
    use crate::error::Error;

    fn answered(node: &str, depth_events: u64, letters: Option<&[(&str, u64)]>) -> NodeStatus {
        let output = OutputReport {
            name: "kafka".into(),
            depth_events,
            oldest_event_age_seconds: Some(depth_events as f64),
            last_error: Some("down\x1b[2J".into()),
            ..OutputReport::default()
        };
        let letters = letters.map(|held| held.iter().map(|(name, n)| ((*name).into(), *n)));
        let report = AgentReport {
            outputs: vec![output],
            dead_letters: letters.map(|events| DeadLettersReport {
                events: events.collect(),
            }),
            ..AgentReport::default()
        };
        NodeStatus::known(node, "pod", false, report)
    }

    fn lines(survey: &Survey) -> Vec<String> {
        let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        pipeline(survey).lines().skip(2).map(squeeze).collect()
    }

    #[test]
    fn totals_add_up_and_equal_errors_are_said_once() {
        let former = answered("b", 70, Some(&[("kafka", 2), ("old", 4)]));
        let survey = Survey::new(
            "logs",
            vec![former, answered("a", 5, Some(&[("kafka", 1)]))],
        );
        let expected = [
            "a kafka 5 0B 5s 1 0B/0B Running",
            "b kafka 70 0B 1m10s 2 0B/0B Running",
            "b old 0 0B 0s 4 0B/0B Running",
            "TOTAL kafka 75 0B 1m10s 3",
            "TOTAL old 0 0B 0s 4",
            "",
            r"a, b: output kafka: down\u{1b}[2J",
        ];
        assert_eq!(lines(&survey), expected);
    }

    #[test]
    fn unknown_is_never_zero() {
        let silent = NodeStatus::unknown("b", &Error::Failed("no answer".into()));
        let survey = Survey::new("logs", vec![answered("a", 5, None), silent]);
        let expected = [
            "a kafka 5 0B 5s unknown 0B/0B Running",
            "b - unknown unknown unknown unknown unknown Unknown",
            "TOTAL kafka >=5 unknown >=5s unknown",
        ];
        assert_eq!(lines(&survey)[..3], expected);
        let json = json!(survey);
        assert!(json["totals"].is_null() && json["nodes"][1]["outputs"].is_null());
        assert_eq!(json["unknownNodes"], json!(["b"]));
    }
}
