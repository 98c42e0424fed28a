//! Holds a deleted pipeline until its spools have been dealt with, as `deletionPolicy` says.

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions};
use serde::Deserialize;
use serde_json::json;
use spoolship_crds::role::{DRAIN, REMOVE};
use spoolship_crds::{DeletionPolicy, ManifestError, PIPELINE_LABEL, ROLE_LABEL, ShipperPipeline};
use tracing::info;

use super::plan::{Goal, Plan};
use super::site::Wait;
use super::{Pass, SOON, forget, survey, words};
use crate::apply::unless_gone;
use crate::drift::FIELD_MANAGER;
use crate::error::Error;
use crate::reconcile::Context;
use crate::report::{self, Severity};
use crate::status::Outcome;
use crate::{rollout, service};

const FINALIZER: &str = "spoolship.dev/spools";
/// `kubectl delete --cascade=orphan` sets it, until the owner references are off.
const ORPHAN_FINALIZER: &str = "orphan";
/// A discard that finishes no node for this long leaves the rest.
const DISCARD_PATIENCE: Duration = Duration::from_secs(60);
/// Retain and Discard release a deletion whose writes have been failing for this long.
const FAILURE_PATIENCE: Duration = Duration::from_secs(20);
/// Keeps the figures in the status current.
const RECHECK: Duration = Duration::from_secs(3);
const WAY_OUT: &str = "deletionPolicy Retain or Discard ends the wait";

/// Must come before the first agent. Returns the pipeline as it then is.
pub async fn add_finalizer(
    context: &Context,
    object: DynamicObject,
) -> Result<DynamicObject, Error> {
    if is_held(&object) {
        return Ok(object);
    }
    let finalizers = object
        .finalizers()
        .iter()
        .map(String::as_str)
        .chain([FINALIZER]);
    set_finalizers(context, &object, finalizers.collect()).await
}

/// Read apart from the rest of the spec, which may be invalid.
fn policy(object: &DynamicObject) -> DeletionPolicy {
    DeletionPolicy::deserialize(&object.data["spec"]["deletionPolicy"]).unwrap_or_default()
}

fn is_held(object: &DynamicObject) -> bool {
    object.finalizers().iter().any(|name| name == FINALIZER)
}

async fn set_finalizers(
    context: &Context,
    object: &DynamicObject,
    names: Vec<&str>,
) -> Result<DynamicObject, Error> {
    let patch =
        json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": names}});
    let params = PatchParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..PatchParams::default()
    };
    context.metrics.count_write("finalizers");
    let patched = context
        .pipelines
        .patch(&object.name_any(), &params, &Patch::Merge(patch))
        .await;
    patched.map_err(Error::api("change the pipeline's finalizer"))
}

/// One step of a deletion. Returns when the next is due, unless it is over.
pub async fn wind_up(
    context: &Context,
    object: &DynamicObject,
    validated: &Result<ShipperPipeline, ManifestError>,
    daemon_set: Option<&DaemonSet>,
) -> Result<Option<Duration>, Error> {
    if !is_held(object) {
        return Ok(None);
    } else if !context.fleet.is_listed() {
        return Ok(Some(SOON));
    }
    let mut step = advance(context, object, validated, daemon_set).await;
    let failing_for = context.spools.note_outcome(object, step.is_err());
    if let Err(error) = &step
        && policy(object) != DeletionPolicy::Drain
        && failing_for > Some(FAILURE_PATIENCE)
    {
        let note = format!("spools and drain pods may stay: {error}");
        report::event(context, object, Severity::Warning, "SpoolLeft", &note).await;
        step = Ok(None);
    }
    let (reason, message, pause) = match step {
        Ok(Some(waiting)) => waiting,
        Ok(None) => {
            let others = object.finalizers().iter().map(String::as_str);
            set_finalizers(
                context,
                object,
                others.filter(|name| *name != FINALIZER).collect(),
            )
            .await?;
            info!(
                pipeline = object.name_any(),
                "released the deleted pipeline"
            );
            forget(context, &object.name_any());
            return Ok(None);
        }
        Err(error) if error.is_conflict() => return Err(error),
        Err(error) => {
            let (reason, message) = ("DrainBlocked", format!("{error}; {WAY_OUT}"));
            report::status(
                context,
                object,
                Outcome::Deleting { reason, message },
                daemon_set,
            )
            .await?;
            return Err(error);
        }
    };
    report::status(
        context,
        object,
        Outcome::Deleting { reason, message },
        daemon_set,
    )
    .await?;
    Ok(Some(pause))
}

/// A reason, a message and a pause; or `None` if the pipeline may go.
type Waiting = Option<(&'static str, String, Duration)>;

async fn advance(
    context: &Context,
    object: &DynamicObject,
    validated: &Result<ShipperPipeline, ManifestError>,
    daemon_set: Option<&DaemonSet>,
) -> Result<Waiting, Error> {
    let running = daemon_set.filter(|it| it.metadata.deletion_timestamp.is_none());
    let is_orphaned = object
        .finalizers()
        .iter()
        .any(|name| name == ORPHAN_FINALIZER)
        || running.is_some_and(|it| it.owner_references().is_empty());
    let goal = match policy(object) {
        // The user wants the agents to run on, and they keep their spools.
        _ if is_orphaned => Goal::Retain,
        DeletionPolicy::Retain => Goal::Retain,
        DeletionPolicy::Discard => Goal::Discard,
        DeletionPolicy::Drain => Goal::Drain,
    };
    let mut pass = Pass::begin(context, object, validated.as_ref().ok()).await?;
    if pass.ledger.deletion != object.uid() && running.is_none() && !pass.memory.saw_it_collect {
        survey::enter_possible_nodes(context, &pass.pipeline, &mut pass.ledger).await?;
    }
    pass.ledger.deletion = object.uid();
    let (mut plan, is_whole) = pass.decide(goal, false).await?;
    if !is_orphaned {
        stop_agents(context, object, daemon_set).await?;
    }
    let is_overdue = goal == Goal::Discard && pass.discard_is_overdue(&mut plan);
    let is_done = match pass.store.carry_out(&plan, &pass.templates).await {
        Err(_) if is_overdue => true,
        result => result? && is_whole,
    };
    let may_go = match goal {
        Goal::Drain => {
            pass.ledger.nodes.is_empty()
                && daemon_set.is_none()
                && !has_agents(context, object).await?
        }
        _ => plan.waits.is_empty(),
    };
    if may_go && is_done {
        if goal == Goal::Discard && !pass.ledger.nodes.is_empty() {
            let nodes = words::nodes(pass.ledger.nodes.keys());
            let note =
                format!("the spool on {nodes} could not be removed, and stays as under Retain");
            report::event(context, object, Severity::Warning, "SpoolLeft", &note).await;
        }
        return pass.store.close().await.map(|()| None);
    }
    let invalid = validated.as_ref().err().map(ToString::to_string);
    let (is_blocked, waiting) = match plan.waits.is_empty() {
        true => (false, "waiting for the agents to stop".into()),
        false => words::waiting(&object.name_any(), &plan.waits, invalid.as_deref()),
    };
    let pause = if plan.is_pending || !is_done || plan.waits.is_empty() {
        SOON
    } else {
        RECHECK
    };
    Ok(Some(match goal {
        Goal::Drain if is_blocked => ("DrainBlocked", format!("{waiting}; {WAY_OUT}"), pause),
        Goal::Drain => ("Draining", waiting, pause),
        _ => ("Discarding", waiting, pause),
    }))
}

impl Pass<'_> {
    /// Takes from the plan what a discard does not wait for. Returns whether that is everything.
    fn discard_is_overdue(&mut self, plan: &mut Plan) -> bool {
        plan.waits.retain(|_, wait| *wait != Wait::NodeNotReady);
        let (left, progress) = (plan.waits.len(), &mut self.memory.discard_progress);
        progress.take_if(|(_, before)| left < *before);
        let (since, _) = progress.get_or_insert((Instant::now(), left));
        let is_overdue = since.elapsed() >= DISCARD_PATIENCE;
        if is_overdue {
            plan.waits.clear();
            plan.create.clear();
        }
        if plan.waits.is_empty() {
            // None may start later, under a namesake.
            plan.delete.append(&mut plan.running);
        }
        is_overdue
    }
}

/// A deletion in the background would leave them until the pipeline has gone. One in the foreground
/// would have the DaemonSet, and so the pipeline, wait for a pod on a dead node.
async fn stop_agents(
    context: &Context,
    object: &DynamicObject,
    daemon_set: Option<&DaemonSet>,
) -> Result<(), Error> {
    rollout::delete_bridges(context, &object.name_any()).await?;
    let Some(daemon_set) = daemon_set else {
        return Ok(());
    };
    service::converge(context, object, None).await?;
    let only_this_one = Preconditions {
        uid: daemon_set.uid(),
        resource_version: None,
    };
    let params = DeleteParams::background().preconditions(only_this_one);
    context.metrics.count_write("daemonsets");
    let name = daemon_set.name_any();
    let deleted = context.daemon_sets.delete(&name, &params).await;
    unless_gone(deleted).map_err(Error::api("delete the DaemonSet"))
}

/// Asks the API server, since the watch may not yet have shown an agent that has made a spool.
async fn has_agents(context: &Context, object: &DynamicObject) -> Result<bool, Error> {
    let name = object.name_any();
    let labels = format!("{PIPELINE_LABEL}={name},{ROLE_LABEL} notin ({DRAIN},{REMOVE})");
    let pods = context
        .pods
        .list_metadata(&ListParams::default().labels(&labels))
        .await;
    Ok(!pods
        .map_err(Error::api("list agent pods"))?
        .items
        .is_empty())
}
