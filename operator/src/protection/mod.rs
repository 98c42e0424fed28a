//! Keeps autoscalers away from a node whose delivery has stalled, for a bounded time.
//!
//! The only lasting state is an annotation on the node, so the bound outlives the operator. Marks
//! are written by server-side apply, which removes one only if no other manager has set it too.

mod decide;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tracing::{info, warn};

pub use decide::Protection;
use decide::{Delivery, RECORD, decide};
use survey::Survey;

use crate::reconcile::Context;

const FIELD_MANAGER: &str = "spoolship-node-protection";
const ROUND: Duration = Duration::from_secs(2);
const NODES_PER_ROUND: usize = 50;
const PATIENCE: Duration = Duration::from_secs(10);

/// Never returns.
pub async fn protect_nodes(context: &Context) {
    let Some(limit) = context.settings.node_protection else {
        return std::future::pending().await;
    };
    let mut survey = Survey::default();
    let mut rounds = interval(ROUND);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        let fleet = &context.fleet;
        if !fleet.is_listed() {
            continue;
        }
        let pipelines = fleet.pipeline_names().into_iter();
        let deliveries = survey.take(pipelines.map(|p| (fleet.agents(&p), fleet.holders(&p))));
        let due = due(deliveries, &fleet.protections(), Timestamp::now(), limit);
        let updates = due.iter().map(async |(node, delivery)| {
            match timeout(PATIENCE, update(context, node, *delivery, limit)).await {
                Ok(result) => result.err().map(|error| format!("{node}: {error}")),
                Err(_) => Some(format!("{node}: no answer in {PATIENCE:?}")),
            }
        });
        let failures: Vec<_> = join_all(updates).await.into_iter().flatten().collect();
        if let Some(first) = failures.first() {
            let nodes = failures.len();
            warn!(nodes, "node protection failed and will be retried: {first}");
        }
    }
}

/// The nodes to write in this round.
fn due(
    deliveries: BTreeMap<String, Delivery>,
    nodes: &[(String, Protection)],
    now: Timestamp,
    limit: Duration,
) -> Vec<(String, Delivery)> {
    let changes = nodes.iter().filter_map(|(node, current)| {
        let delivery = deliveries.get(node).copied().unwrap_or_default();
        (decide(*current, delivery, now, limit) != *current).then(|| (node.clone(), delivery))
    });
    // By chance, so that nodes whose writes keep failing cannot starve the rest.
    fastrand::choose_multiple(changes, NODES_PER_ROUND)
}

/// Decides again on the live node, since the watch lags behind the operator's own writes.
async fn update(
    context: &Context,
    name: &str,
    delivery: Delivery,
    limit: Duration,
) -> kube::Result<()> {
    let nodes = &context.nodes;
    let Some(node) = nodes.get_metadata_opt(name).await? else {
        return Ok(());
    };
    let current = Protection::of(node.annotations());
    let wanted = decide(current, delivery, Timestamp::now(), limit);
    if wanted == current {
        return Ok(());
    }
    // The version fails the write if someone has set a mark meanwhile. So force can take only
    // the record, from whoever has edited it.
    let patch = Patch::Apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {
        "name": name,
        "resourceVersion": node.resource_version(),
        "annotations": wanted.annotations(node.annotations()),
    }}));
    let forced = PatchParams::apply(FIELD_MANAGER).force();
    context.metrics.count_write("nodes");
    let node = nodes.patch_metadata(name, &forced, &patch).await?;
    if wanted == Protection::Off && node.annotations().contains_key(RECORD) {
        // Someone has edited the record, and so owns it.
        let patch = Patch::Merge(json!({"metadata": {"annotations": {RECORD: null}}}));
        context.metrics.count_write("nodes");
        (nodes.patch_metadata(name, &PatchParams::default(), &patch)).await?;
    }
    match wanted {
        Protection::Since(_) => info!(node = name, "delivery has stalled; the node is protected"),
        Protection::Expired => warn!(node = name, "protection ran out before delivery recovered"),
        Protection::Off => info!(node = name, "the node is no longer protected"),
    }
    Ok(())
}
