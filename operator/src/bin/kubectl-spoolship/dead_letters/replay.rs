//! `kubectl spoolship dead-letters replay`.

use std::collections::BTreeMap;

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Scope;
use super::interrupt::Interrupt;
use crate::agents::Node;
use crate::cli::{Format, ReplayArgs};
use crate::error::Error;
use crate::exec::{Invocation, Remote};
use crate::fan_out::{Misses, on_each};
use crate::text::{Table, print, safe_json};

const TITLES: [&str; 6] = [
    "NODE",
    "MATCHED",
    "DELIVERED",
    "REJECTED",
    "FILTERED",
    "WITHOUT-OUTPUT",
];
const CANCELLED: &str = "cancelled; the letters that were not yet delivered stay";

/// What the agent's own command reports.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    matched: u64,
    delivered: u64,
    rejected: u64,
    filtered: u64,
    without_output: u64,
    last_rejection: Option<String>,
    problems: Vec<String>,
}

impl Report {
    fn figures(&self) -> [u64; 5] {
        [
            self.matched,
            self.delivered,
            self.rejected,
            self.filtered,
            self.without_output,
        ]
    }

    fn problem(&self) -> Option<Error> {
        let rejected =
            (self.last_rejection.iter()).map(|why| format!("the last rejection was {why}"));
        let problems: Vec<_> = self.problems.iter().cloned().chain(rejected).collect();
        (!problems.is_empty()).then(|| Error::Failed(problems.join("; ")))
    }
}

pub async fn run(scope: &Scope<'_>, args: &ReplayArgs) -> Result<(), Error> {
    let invocation = scope.invocation(&["replay"]);
    let invocation = invocation
        .with("to", &args.to)
        .with("timeout", &args.timeout);
    let interrupt = Interrupt::catch("cancelling the replay").await;
    let (mut reports, mut misses) = (BTreeMap::new(), Misses::default());
    let mut results = on_each(scope.nodes, |node| {
        replay(scope, node, &invocation, &interrupt)
    });
    while let Some((node, result)) = results.next().await {
        if let Some(error) = result
            .as_ref()
            .map_or_else(|e| Some(e.clone()), Report::problem)
        {
            misses.add(&node.name, error);
        }
        reports.extend(result.map(|report| (node.name.as_str(), report)));
    }
    scope.excuse_former_output(&mut misses);
    let totals = reports.values().fold([0u64; 5], |totals, report| {
        std::array::from_fn(|index| totals[index].saturating_add(report.figures()[index]))
    });
    let text = match scope.args.format {
        Format::Text if reports.is_empty() => String::new(),
        Format::Text => {
            let rows = reports
                .iter()
                .map(|(node, report)| row(node, report.figures()));
            Table::new(TITLES).lines(rows.chain([row("TOTAL", totals)]))
        }
        Format::Json => {
            let [matched, delivered, rejected, filtered, without_output] = totals;
            let report = json!({
                "matched": matched, "delivered": delivered, "rejected": rejected,
                "filtered": filtered, "withoutOutput": without_output,
                "nodes": reports, "errors": misses.by_node(),
            });
            safe_json(&format!("{report:#}\n"))
        }
    };
    let printed = print(text).await;
    misses.check(scope.nodes.len()).and(printed)
}

async fn replay(
    scope: &Scope<'_>,
    node: &Node,
    invocation: &Invocation,
    interrupt: &Interrupt,
) -> Result<Report, Error> {
    interrupt.check()?;
    let mut remote = Remote::start(scope.cluster, node, invocation).await?;
    tokio::select! {
        report = remote.report() => return report,
        () = interrupt.wait() => {}
    }
    remote.hang_up().await;
    remote
        .report()
        .await
        .map_err(|error| match error == scope.cluster.silence() {
            true => Error::Failed(format!("{error}, so the replay may still run")),
            false => Error::Failed(CANCELLED.into()),
        })
}

fn row(node: &str, figures: [u64; 5]) -> [String; TITLES.len()] {
    std::array::from_fn(|column| match column {
        0 => node.into(),
        _ => figures[column - 1].to_string(),
    })
}
