//! Keeps autoscalers away from a node whose delivery has stalled, for a bounded time.
//!
//! Cluster Autoscaler and Karpenter both spare a node that runs a pod with their annotation. The pod
//! has a deadline, which kubelet enforces, and an owner that Helm removes with the release.

mod decide;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::future::{pending, ready};
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, PodSpec, PodStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::DynamicObject;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Resource, ResourceExt};
use spoolship_crds::{ROLE_LABEL, role};
use tokio::time::{MissedTickBehavior, interval, timeout};
use tracing::{info, warn};

use decide::{Action, PodState, Protection, Situation};
use survey::Survey;

use crate::build::{PROTECTED_SINCE, ProtectionPod};
use crate::error::Error;
use crate::pods::{self, Deletion};
use crate::reconcile::Context;
use crate::report::{self, Severity};

/// The chart's ConfigMap that owns the pods. It exists only while protection is installed and on.
const OWNER: &str = "spoolship-node-protection";
const ROUND: Duration = Duration::from_secs(2);
const NODES_PER_ROUND: usize = 50;
const ROUND_TIMEOUT: Duration = Duration::from_secs(10);
/// Failures are retried every round, and told in an Event at most this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

/// Never returns.
pub async fn protect_nodes(context: &Context, pipelines: &Store<DynamicObject>) {
    let Some(limit) = context.settings.node_protection else {
        return pending().await;
    };
    let (store, writer) = reflector::store();
    let labels = format!("{ROLE_LABEL}={}", role::PROTECT);
    let config = watcher::Config::default().labels(&labels).page_size(100);
    let watch = watcher(context.pods.clone(), config)
        .default_backoff()
        .modify(keep_little)
        .reflect(writer)
        .for_each(|event| {
            if let Err(error) = event {
                context.metrics.watch_errors.inc();
                warn!("a watch failed and will be retried: {error}");
            }
            ready(())
        });
    tokio::join!(watch, run_rounds(context, pipelines, &store, limit));
}

async fn run_rounds(
    context: &Context,
    pipelines: &Store<DynamicObject>,
    store: &Store<Pod>,
    limit: Duration,
) {
    if store.wait_until_ready().await.is_err() {
        return;
    }
    let mut survey = Survey::default();
    let mut protections = HashMap::<String, Protection>::new();
    let mut warned_at = None::<Instant>;
    let mut rounds = interval(ROUND);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        let fleet = &context.fleet;
        if !fleet.is_listed() {
            continue;
        }
        let names = fleet.pipeline_names().into_iter();
        let deliveries = survey.take(names.map(|p| (fleet.agents(&p), fleet.holders(&p))));
        let pods: HashMap<_, _> = store.state().iter().filter_map(|p| state_of(p)).collect();
        let nodes: BTreeSet<_> = deliveries.keys().chain(pods.keys()).collect();
        protections.retain(|node, _| nodes.contains(node));
        let actions = nodes.into_iter().filter_map(|node| {
            let situation = Situation {
                delivery: deliveries.get(node).copied().unwrap_or_default(),
                pod: pods.get(node),
                is_cordoned: fleet.node(node)?.is_cordoned,
                now: Timestamp::now(),
                limit,
            };
            let protection = protections.entry(node.clone()).or_default();
            Some((node.as_str(), protection.decide(&situation)?))
        });
        // They are chosen by chance, so that nodes whose writes keep failing cannot starve the rest.
        let actions = fastrand::choose_multiple(actions, NODES_PER_ROUND);
        let round = timeout(ROUND_TIMEOUT, carry_out(context, &actions, &pods));
        let error = round.await.unwrap_or(Err(Error::Timeout)).err();
        let refused = actions.iter().find(|(_, action)| *action == Action::Retry);
        let cause = match (error, refused) {
            (Some(error), _) => error.to_string(),
            (None, Some((node, _))) => format!("{node} has no room for the pod, or evicted it"),
            (None, None) => continue,
        };
        if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            warned_at = Some(Instant::now());
            let note = format!("an autoscaler may remove a node that has a backlog: {cause}");
            for pipeline in pipelines.state() {
                report::event(
                    context,
                    &pipeline,
                    Severity::Warning,
                    "ProtectionFailed",
                    &note,
                )
                .await;
            }
        }
    }
}

async fn carry_out(
    context: &Context,
    actions: &[(&str, Action)],
    pods: &HashMap<String, PodState>,
) -> Result<(), Error> {
    if actions.is_empty() {
        return Ok(());
    }
    let owner = context.config_maps.get_metadata(OWNER).await;
    let owner = owner.map_err(Error::api(format!("read the ConfigMap {OWNER}")))?;
    let Some(controller) = owner.controller_owner_ref(&()) else {
        return Ok(());
    };
    let writes = actions
        .iter()
        .map(|(node, action)| act(context, node, action, pods.get(*node), &controller));
    join_all(writes).await.into_iter().collect()
}

async fn act(
    context: &Context,
    node: &str,
    action: &Action,
    pod: Option<&PodState>,
    controller: &OwnerReference,
) -> Result<(), Error> {
    match (action, pod) {
        (&Action::Create { since, remaining }, _) => {
            let wanted = ProtectionPod {
                node,
                since,
                remaining,
                is_under_pressure: context
                    .fleet
                    .node(node)
                    .is_some_and(|n| n.has_disk_pressure),
                controller,
            };
            let created = pods::create(context, &wanted.build(&context.settings)).await;
            created.map_err(Error::api(format!("create a pod on {node}")))?;
            info!(node, "delivery has stalled; created a protection pod");
        }
        (Action::Delete | Action::Retry, Some(pod)) => {
            let deletion = Deletion {
                pod: pod.name.clone(),
                uid: pod.uid.clone(),
                is_forced: false,
            };
            let deleted = pods::delete(context, &deletion).await;
            deleted.map_err(Error::api(format!("delete the pod on {node}")))?;
            info!(node, "deleted the protection pod");
        }
        (Action::Delete | Action::Retry, None) => {}
    }
    Ok(())
}

/// Drops what [`state_of`] does not read. In an outage, every node has one of these pods.
fn keep_little(pod: &mut Pod) {
    pod.metadata.managed_fields = None;
    pod.spec = pod.spec.take().map(|spec| PodSpec {
        node_name: spec.node_name,
        ..PodSpec::default()
    });
    pod.status = pod.status.take().map(|status| PodStatus {
        phase: status.phase,
        ..PodStatus::default()
    });
}

/// Returns the pod's node too.
fn state_of(pod: &Pod) -> Option<(String, PodState)> {
    let created = pod.creation_timestamp()?.0;
    let since = pod.annotations().get(PROTECTED_SINCE);
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    let state = PodState {
        name: pod.name_any(),
        uid: pod.uid()?,
        since: since.and_then(|time| time.parse().ok()).unwrap_or(created),
        created,
        has_ended: matches!(phase, Some("Succeeded" | "Failed")),
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
    };
    Some((pod.spec.as_ref()?.node_name.clone()?, state))
}
