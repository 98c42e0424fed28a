//! `kubectl spoolship dead-letters purge`: counts, asks, and then discards no more than it counted.

use std::collections::BTreeMap;
use std::io::{self, BufRead, IsTerminal, Read, Write};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Scope;
use super::interrupt::Interrupt;
use crate::agents::Node;
use crate::cli::{Format, PurgeArgs};
use crate::error::Error;
use crate::exec;
use crate::fan_out::{Misses, on_each};
use crate::text::{Table, counted, note, print, safe_json};

const MAX_ANSWER_BYTES: u64 = 64;

/// What the agent's `purge --dry-run` reports.
#[derive(Serialize, Deserialize)]
struct Plan {
    matched: u64,
    /// By output, then by reason.
    letters: BTreeMap<String, BTreeMap<String, u64>>,
    /// Just after the last of them was rejected, by the node's clock.
    until: Option<String>,
}

/// By node, for those that have something to discard.
type Plans<'a> = BTreeMap<&'a str, Plan>;

#[derive(Serialize, Deserialize)]
struct Report {
    purged: u64,
}

pub async fn run(scope: &Scope<'_>, args: &PurgeArgs) -> Result<(), Error> {
    let (plans, mut misses) = plan(scope).await;
    let matched = total(plans.values().map(|plan| plan.matched));
    let text = if args.dry_run {
        match scope.args.format {
            Format::Text if plans.is_empty() && !misses.is_empty() => String::new(),
            Format::Text => format!(
                "{}Would purge {}\n",
                table(&plans),
                amount(matched, plans.len())
            ),
            Format::Json => {
                let report =
                    json!({"matched": matched, "nodes": plans, "errors": misses.by_node()});
                safe_json(&format!("{report:#}\n"))
            }
        }
    } else {
        table(&plans).lines().for_each(note);
        if !plans.is_empty() && !args.yes {
            for cause in misses.causes() {
                note(format_args!("Left out: {cause}"));
            }
            confirm(&format!(
                "Discard {}, for good?",
                amount(matched, plans.len())
            ))?;
        }
        let reports = purge(scope, &plans, &mut misses).await;
        let purged = total(reports.values().map(|report| report.purged));
        match scope.args.format {
            Format::Text if reports.is_empty() && !misses.is_empty() => String::new(),
            Format::Text => format!("Purged {}\n", amount(purged, reports.len())),
            Format::Json => {
                let report =
                    json!({"purged": purged, "nodes": reports, "errors": misses.by_node()});
                safe_json(&format!("{report:#}\n"))
            }
        }
    };
    let printed = print(text).await;
    misses.check(scope.nodes.len()).and(printed)
}

async fn plan<'a>(scope: &Scope<'a>) -> (Plans<'a>, Misses) {
    let invocation = scope.invocation(&["purge", "--dry-run"]);
    let (mut plans, mut misses) = (Plans::new(), Misses::default());
    let count = |node| exec::report::<Plan>(scope.cluster, node, &invocation);
    let mut results = on_each(scope.nodes, count);
    while let Some((node, result)) = results.next().await {
        match result {
            Ok(plan) => plans.extend((plan.matched > 0).then_some((&*node.name, plan))),
            Err(error) => misses.add(&node.name, error),
        }
    }
    scope.excuse_former_output(&mut misses);
    (plans, misses)
}

async fn purge<'a>(
    scope: &Scope<'a>,
    plans: &Plans<'_>,
    misses: &mut Misses,
) -> BTreeMap<&'a str, Report> {
    let interrupt = Interrupt::catch("waiting for the nodes that have begun").await;
    let purge = async |node: &Node| {
        interrupt.check()?;
        let plan = &plans[&*node.name];
        let invocation = scope.invocation_until(&["purge"], plan.until.as_ref());
        let invocation = invocation.with("at-most", [plan.matched]);
        exec::report(scope.cluster, node, &invocation).await
    };
    let planned = (scope.nodes.iter()).filter(|node| plans.contains_key(&*node.name));
    let (mut results, mut reports) = (on_each(planned, &purge), BTreeMap::new());
    while let Some((node, result)) = results.next().await {
        match result {
            Ok(report) => reports.extend([(&*node.name, report)]),
            Err(error) => misses.add(&node.name, error),
        }
    }
    reports
}

/// Without a terminal the answer comes from standard input all the same, and none means no.
fn confirm(question: &str) -> Result<(), Error> {
    let (stdin, mut answer) = (io::stdin(), String::new());
    let asked = write!(io::stderr(), "{question} [y/N] ")
        .and_then(|()| stdin.lock().take(MAX_ANSWER_BYTES).read_line(&mut answer));
    if !stdin.is_terminal() {
        note("");
    }
    asked.map_err(|error| Error::failed("ask", &error))?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::Failed(
            "nothing was purged; answer y, or give --yes".into(),
        )),
    }
}

fn table(plans: &Plans<'_>) -> String {
    let mut rows = Vec::new();
    for (node, plan) in plans {
        for (output, reasons) in &plan.letters {
            for (reason, count) in reasons {
                rows.push([
                    (*node).into(),
                    output.clone(),
                    reason.clone(),
                    count.to_string(),
                ]);
            }
        }
    }
    match rows.is_empty() {
        true => String::new(),
        false => Table::new(["NODE", "OUTPUT", "REASON", "DEAD-LETTERS"]).lines(rows),
    }
}

fn total(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

fn amount(letters: u64, nodes: usize) -> String {
    match (counted(letters, "dead letter"), nodes) {
        (letters, 0) => letters,
        (letters, _) => format!("{letters} on {}", counted(nodes as u64, "node")),
    }
}
