//! Replaces a DaemonSet's outdated pods so that no node is ever without a reader.
//!
//! A deleted pod's log lasts only while someone has it open. So a second agent, the bridge, holds the
//! files from before the old pod stops until the new one does. [`plan`] has the steps.

mod plan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::{DynamicObject, ListParams};
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use spoolship_crds::PIPELINE_LABEL;

use crate::build::{self, REVISION_LABEL};
use crate::controller::pipeline_resource;
use crate::error::Error;
use crate::fleet::{Agent, Member, Role};
use crate::reconcile::Context;
use crate::report::{self, Severity};
use crate::{admission, pods, status};
use plan::{Planner, Site, Step};

const DEFAULT_MAX_UNAVAILABLE_PERCENT: usize = 10;
/// The rest wait for the next pass, so that status keeps up in a large cluster.
const MAX_STEPS: usize = 200;
const CONCURRENT_STEPS: usize = 8;

/// Takes the steps that are due. Returns why no agent can be replaced, if none can.
pub async fn advance(
    context: &Context,
    pipeline: &DynamicObject,
    daemon_set: &DaemonSet,
) -> Result<Option<String>, Error> {
    let agents = context.fleet.agents(&pipeline.name_any());
    let is_unfinished = |agent: &Agent| agent.pod.is_bridge() || agent.pod.is_unschedulable();
    let is_unfinished = agents.iter().any(is_unfinished) || !status::has_all_pods(daemon_set);
    let is_due = context.fleet.is_listed() && is_unfinished;
    let counts = daemon_set.status.as_ref();
    let Some(counts) = counts.filter(|_| is_due && status::is_observed(daemon_set)) else {
        return Ok(None);
    };
    let Some(revision) = current_revision(context, pipeline, daemon_set).await? else {
        return Ok(None);
    };
    let desired = counts.desired_number_scheduled.max(0) as usize;
    let planner = Planner {
        revision: &revision,
        max_unavailable: max_unavailable(pipeline, desired),
        desired,
        misscheduled: counts.number_misscheduled.max(0) as usize,
        now: Timestamp::now(),
    };
    let holders = context.fleet.holders(&pipeline.name_any());
    let empty_site = |name: &str| {
        let node = context.fleet.node(name);
        Site {
            is_node_ready: node.as_ref().is_some_and(|node| node.is_ready),
            needs_reader: holders.contains_key(name) && node.is_some_and(|node| !node.is_cordoned),
            ..Site::default()
        }
    };
    let mut steps = planner.plan(&sites(&agents, empty_site));
    steps.truncate(MAX_STEPS);
    let refusal = hold_back_refused(context, daemon_set, &mut steps).await?;
    let rollout = Rollout {
        context,
        pipeline,
        daemon_set,
        revision: &revision,
    };
    let steps = stream::iter(&steps).map(Ok);
    steps
        .try_for_each_concurrent(CONCURRENT_STEPS, |step| rollout.take(step))
        .await?;
    Ok(refusal.map(|words| format!("the agents stay, since a new pod would be refused: {words}")))
}

/// Takes out the steps that would replace an agent by a pod that is refused. Returns the refusal.
async fn hold_back_refused(
    context: &Context,
    daemon_set: &DaemonSet,
    steps: &mut Vec<Step<'_>>,
) -> Result<Option<String>, Error> {
    if steps.iter().all(|step| step.replaced_agent().is_none()) {
        return Ok(None);
    }
    let Some(refusal) = admission::refusal(context, daemon_set).await? else {
        return Ok(None);
    };
    let planned = std::mem::take(steps);
    let planned_count = planned.len();
    for step in planned {
        let may_go = match step.replaced_agent() {
            Some(agent) => admission::ends_with(context, &refusal, &agent.name, daemon_set).await?,
            None => true,
        };
        steps.extend(may_go.then_some(step));
    }
    Ok((steps.len() < planned_count).then_some(refusal))
}

/// Deletes the bridges of a pipeline that no longer collects.
pub async fn delete_bridges(context: &Context, pipeline: &str) -> Result<(), Error> {
    for Agent { pod, .. } in context.fleet.agents(pipeline) {
        if pod.is_bridge() && !pod.is_terminating {
            delete(context, &pod).await?;
        }
    }
    Ok(())
}

/// The hash that the DaemonSet controller gives to pods of the present template.
async fn current_revision(
    context: &Context,
    pipeline: &DynamicObject,
    daemon_set: &DaemonSet,
) -> Result<Option<String>, Error> {
    let params = ListParams::default().labels(&format!("{PIPELINE_LABEL}={}", pipeline.name_any()));
    let all = context.revisions.list(&params).await;
    let all = all.map_err(Error::api("list the DaemonSet's revisions"))?;
    let own = all.iter().filter(|revision| {
        let mut owners = revision.owner_references().iter();
        owners.any(|owner| Some(&owner.uid) == daemon_set.metadata.uid.as_ref())
    });
    let latest = own.max_by_key(|revision| revision.revision);
    Ok(latest.and_then(|latest| latest.labels().get(REVISION_LABEL).cloned()))
}

/// Read apart from the rest of the spec, since a rollout goes on while that is invalid.
fn max_unavailable(pipeline: &DynamicObject, nodes: usize) -> usize {
    let share = |percent: usize| (nodes * percent.min(100)).div_ceil(100);
    let count = match IntOrString::deserialize(&pipeline.data["spec"]["agent"]["maxUnavailable"]) {
        Ok(IntOrString::Int(count)) => usize::try_from(count).ok(),
        Ok(IntOrString::String(text)) => text.trim_end_matches('%').parse().ok().map(share),
        Err(_) => None,
    };
    count
        .unwrap_or(share(DEFAULT_MAX_UNAVAILABLE_PERCENT))
        .max(1)
}

/// The nodes that have an agent or a bridge, by name.
fn sites<'a>(agents: &'a [Agent], empty_site: impl Fn(&str) -> Site<'a>) -> Vec<Site<'a>> {
    let mut sites = BTreeMap::new();
    for Agent { pod, .. } in agents {
        let Some(node) = pod.node.as_deref().filter(|_| pod.role.collects()) else {
            continue;
        };
        let site = sites.entry(node).or_insert_with(|| empty_site(node));
        if pod.role == Role::Bridge {
            site.bridge = Some(pod);
        } else if !pod.is_terminating {
            site.agent = Some(pod);
        }
    }
    sites.into_values().collect()
}

struct Rollout<'a> {
    context: &'a Context,
    pipeline: &'a DynamicObject,
    daemon_set: &'a DaemonSet,
    revision: &'a str,
}

impl Rollout<'_> {
    async fn take(&self, step: &Step<'_>) -> Result<(), Error> {
        match *step {
            Step::StartBridge(agent) => match self.start_bridge(agent).await? {
                Some(refusal) => self.replace_without_bridge(agent, &refusal).await,
                None => Ok(()),
            },
            // The pipeline is already reported as stuck, and the next pass tries again.
            Step::RestoreBridge(agent) => self.start_bridge(agent).await.map(drop),
            Step::HandOver { from, to } => {
                // The watch may be behind, and this is the one step that could leave no reader.
                let live = self.context.pods.get_opt(&to.name).await;
                let live = live.map_err(Error::api("read an agent's pod"))?;
                match live.as_ref().and_then(Member::of) {
                    Some(live) if live.holds_files() => delete(self.context, from).await,
                    _ => Ok(()),
                }
            }
            Step::ReplaceWithoutBridge(agent, cause) => {
                self.replace_without_bridge(agent, cause).await
            }
            Step::DeleteIdleAgent(pod) | Step::DeleteBridge(pod) => delete(self.context, pod).await,
        }
    }

    /// Returns the API server's refusal, if there is one.
    async fn start_bridge(&self, agent: &Member) -> Result<Option<String>, Error> {
        let controller = self.pipeline.controller_owner_ref(&pipeline_resource());
        let (Some(node), Some(controller)) = (&agent.node, controller) else {
            return Ok(None);
        };
        let bridge = build::bridge(self.daemon_set, self.revision, node, &controller);
        let refusal = admission::refusal_in(pods::create(self.context, &bridge).await);
        refusal.map_err(Error::api("create a bridge"))
    }

    async fn replace_without_bridge(&self, agent: &Member, cause: &str) -> Result<(), Error> {
        let node = agent.node.as_deref().unwrap_or_default();
        let note = format!("replacing the agent on {node} without a bridge: {cause}");
        let (context, pipeline) = (self.context, self.pipeline);
        report::event(context, pipeline, Severity::Warning, "NoBridge", &note).await;
        delete(context, agent).await
    }
}

async fn delete(context: &Context, pod: &Member) -> Result<(), Error> {
    let deletion = pods::Deletion {
        pod: pod.name.clone(),
        uid: pod.uid.clone(),
        is_forced: false,
    };
    let deleted = pods::delete(context, &deletion).await;
    deleted.map_err(Error::api("delete an agent's pod"))
}
