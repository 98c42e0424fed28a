//! `kubectl spoolship dead-letters list`.

use std::cell::{Cell, RefCell};

use serde_json::{Value, json};

use super::Scope;
use crate::agents::Node;
use crate::cli::Format;
use crate::error::Error;
use crate::fan_out::print_lines;
use crate::text::{Table, note, printable, safe_json};

const TITLES: [&str; 7] = [
    "NODE", "ID", "REJECTED", "OUTPUT", "REASON", "MESSAGE", "DETAIL",
];
const MESSAGE_WIDTH: usize = 80;
const DETAIL_WIDTH: usize = 160;

pub async fn run(scope: &Scope<'_>, limit: Option<usize>) -> Result<(), Error> {
    let (table, has_any) = (RefCell::new(Table::new(TITLES)), Cell::new(false));
    let render = |node: &Node, lines: &[&str]| {
        has_any.set(true);
        match scope.args.format {
            Format::Json => lines.iter().map(|line| with_node(node, line)).collect(),
            Format::Text => {
                let rows: Result<Vec<_>, _> = lines.iter().map(|line| row(node, line)).collect();
                Ok(table.borrow_mut().lines(rows?))
            }
        }
    };
    let invocation = scope.invocation(&["list"]);
    let mut misses = print_lines(scope.cluster, scope.nodes, invocation, limit, render).await?;
    scope.excuse_former_output(&mut misses);
    misses.check(scope.nodes.len())?;
    if !has_any.get() && scope.args.format == Format::Text {
        note("No dead letters found");
    }
    Ok(())
}

/// Leaves the letter's text as it is, since parsing would round an event's numbers.
fn with_node(node: &Node, letter: &str) -> Result<String, Error> {
    let members = letter.strip_prefix('{').ok_or_else(not_a_letter)?;
    Ok(safe_json(&format!(
        "{{\"node\":{},{members}\n",
        json!(node.name)
    )))
}

fn row(node: &Node, line: &str) -> Result<[String; TITLES.len()], Error> {
    // The event comes last, and may be nested deeper than a parser goes.
    let (head, event) = line.split_once(r#","event":"#).ok_or_else(not_a_letter)?;
    let letter: Value = serde_json::from_str(&format!("{head}}}")).map_err(|_| not_a_letter())?;
    let event = event.strip_suffix('}').ok_or_else(not_a_letter)?;
    let fields: Value = serde_json::from_str(event).unwrap_or_default();
    let text = |field: &str| letter[field].as_str().unwrap_or_default();
    let rejected_at = text("rejectedAt").parse::<jiff::Timestamp>();
    Ok([
        node.name.clone(),
        text("id").into(),
        format!("{:.0}", rejected_at.map_err(|_| not_a_letter())?),
        text("output").into(),
        text("reason").into(),
        printable(fields["message"].as_str().unwrap_or(event), MESSAGE_WIDTH),
        printable(text("detail"), DETAIL_WIDTH),
    ])
}

fn not_a_letter() -> Error {
    Error::Failed("the agent sent a line that is not a dead letter".into())
}
