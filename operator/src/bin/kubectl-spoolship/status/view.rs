//! The tables of `status`.

use super::notes;
use super::survey::{NodeStatus, OutputFigures, Survey, sum};
use crate::text::{Table, age, counted, printable, size};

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
const MAX_PROBLEM_CHARACTERS: usize = 5000;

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
    if let Some(problem) = &survey.spec_problem {
        text += &printable(&problem.to_string(), MAX_PROBLEM_CHARACTERS);
        text.push('\n');
    }
    if survey.nodes.is_empty() {
        return text;
    }
    let totals = sum(&survey.nodes);
    let totals = totals.iter().map(|total| {
        let end = [String::new(), String::new()];
        row("TOTAL", total, survey.is_complete(), end)
    });
    text += &Table::new(TITLES).lines(survey.nodes.iter().flat_map(rows).chain(totals));
    let notes = notes::lines(&survey.nodes);
    if !notes.is_empty() {
        text += &format!("\n{}\n", notes.join("\n"));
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

#[cfg(test)]
mod tests {
    use serde_json::json;
    use spoolship_crds::report::{AgentReport, DeadLettersReport, OutputReport};

    use super::*;
    use crate::error::Error;
    use crate::spec_problem::SpecProblem;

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
            None,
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
    fn an_invalid_spec_is_said_with_or_without_agents() {
        for nodes in [vec![], vec![answered("a", 0, None)]] {
            let problem = SpecProblem::InvalidSpec("spec.inputs[0]: wrong".into());
            let survey = Survey::new("logs", Some(problem), nodes);
            let said = "The spec is invalid, so any agents keep the last valid one: spec.inputs[0]";
            assert!(pipeline(&survey).contains(said));
            assert_eq!(json!(survey)["specProblem"]["reason"], "InvalidSpec");
        }
    }

    #[test]
    fn unknown_is_never_zero() {
        let silent = NodeStatus::unknown("b", &Error::Failed("no answer".into()));
        let survey = Survey::new("logs", None, vec![answered("a", 5, None), silent]);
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
