//! Writes status and Events. Both follow from a change to what is stored, so neither is repeated
//! by a resync or a restart.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::{DynamicObject, Patch, PostParams};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::apply::forced_apply;
use crate::controller::pipeline_resource;
use crate::drift::FIELD_MANAGER;
use crate::error::Error;
use crate::reconcile::Context;
use crate::status::{self, Outcome, Sight, Tracker};

/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;
const REFRESH_PERIOD: Duration = Duration::from_secs(2);
/// A reconcile may be waiting for its turn to write.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

/// Whoever holds a pipeline's tracker is the one writer of its status.
type Turn = Arc<tokio::sync::Mutex<Tracker>>;

#[derive(Default)]
pub struct Statuses(Mutex<HashMap<String, Turn>>);

impl Statuses {
    fn by_name(&self) -> MutexGuard<'_, HashMap<String, Turn>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes note of how a reconcile went. What may not be written yet is left to [`refresh`].
pub async fn status(
    context: &Context,
    pipeline: &DynamicObject,
    outcome: Outcome,
    daemon_set: Option<&DaemonSet>,
) -> Result<(), Error> {
    let new = || Arc::new(Tracker::new(pipeline, Timestamp::now()).into());
    let name = pipeline.name_any();
    let turn = Arc::clone(context.statuses.by_name().entry(name).or_insert_with(new));
    let mut tracker = turn.lock().await;
    tracker.reconciled(pipeline, outcome, daemon_set, Timestamp::now());
    write_if_due(context, &mut tracker).await
}

/// Keeps each status current from what is in memory, with no read from the API server. Never returns.
pub async fn refresh(context: &Arc<Context>, pipelines: &Store<DynamicObject>) {
    let mut writes = JoinSet::new();
    loop {
        sleep(REFRESH_PERIOD).await;
        while writes.try_join_next().is_some() {}
        context.statuses.by_name().retain(|name, turn| {
            let Some(live) = pipelines.get(&ObjectRef::new_with(name, pipeline_resource())) else {
                return false;
            };
            let free = Arc::clone(turn).try_lock_owned().ok();
            if let Some(mut tracker) = free.filter(|tracker| tracker.is_about(&live)) {
                let context = Arc::clone(context);
                writes.spawn(async move {
                    let write = timeout(REFRESH_TIMEOUT, write_if_due(&context, &mut tracker));
                    if let Err(error) = write.await.unwrap_or(Err(Error::Timeout)) {
                        warn!(pipeline = live.name_any(), "status is not current: {error}");
                    }
                });
            }
            true
        });
    }
}

async fn write_if_due(context: &Context, tracker: &mut Tracker) -> Result<(), Error> {
    let (name, fleet, now) = (
        tracker.pipeline().name_any(),
        &context.fleet,
        Timestamp::now(),
    );
    let sight = Sight {
        is_listed: fleet.is_listed(),
        agents: fleet.agents(&name),
        holders: fleet.holders(&name),
        loss: fleet.take_loss(&name),
    };
    let Some(status) = tracker.due(sight, now) else {
        return Ok(());
    };
    let patch = Patch::Apply(json!({
        "apiVersion": pipeline_resource().api_version,
        "kind": pipeline_resource().kind,
        // Keeps this status off an object that has changed or been made anew since it was read.
        "metadata": {"resourceVersion": tracker.pipeline().resource_version()},
        "status": status,
    }));
    context.metrics.count_write("status");
    let written = context
        .pipelines
        .patch_status(&name, &forced_apply(), &patch)
        .await;
    let version = match written {
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {
            fleet.announce(&name);
            return Ok(());
        }
        written => written.map_err(Error::api("write the status"))?,
    }
    .resource_version();
    for news in tracker.written(status, version, now) {
        let severity = if news.is_bad {
            Severity::Warning
        } else {
            Severity::Normal
        };
        event(
            context,
            tracker.pipeline(),
            severity,
            &news.reason,
            &news.message,
        )
        .await;
    }
    Ok(())
}

pub async fn drift_corrected(context: &Context, pipeline: &DynamicObject, kind: &str, name: &str) {
    context.metrics.drift_corrections.inc();
    let note = format!(
        "restored {kind} {name}, which had been changed or deleted; edit the pipeline instead"
    );
    event(
        context,
        pipeline,
        Severity::Warning,
        "DriftCorrected",
        &note,
    )
    .await;
}

/// Turns `DataLost` true for a loss that no agent can report, such as a node that went with its
/// backlog. It publishes no Event.
pub fn data_lost(context: &Context, pipeline: &DynamicObject, note: &str) {
    context.fleet.note_loss(&pipeline.name_any(), note);
}

/// kube's recorder is not used: it folds Events with one reason into a series under the first
/// message, which would show an old error for a new one.
pub async fn event(
    context: &Context,
    pipeline: &DynamicObject,
    severity: Severity,
    reason: &str,
    note: &str,
) {
    let name = pipeline.name_any();
    info!(pipeline = name, reason, "{note}");
    let is_normal = severity == Severity::Normal;
    let event = Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{name}-")),
            ..ObjectMeta::default()
        },
        regarding: Some(pipeline.object_ref(&pipeline_resource())),
        type_: Some(if is_normal { "Normal" } else { "Warning" }.into()),
        reason: Some(reason.into()),
        note: Some(status::shorten(note, MAX_NOTE_BYTES)),
        action: Some("Reconcile".into()),
        event_time: Some(MicroTime(Timestamp::now())),
        reporting_controller: Some(FIELD_MANAGER.into()),
        reporting_instance: Some(context.settings.namespace.clone()),
        ..Event::default()
    };
    context.metrics.count_write("events");
    // An Event is a courtesy: losing one must not hold up the agents.
    if let Err(error) = context.events.create(&PostParams::default(), &event).await {
        warn!(pipeline = name, "{}", Error::api("record an Event")(error));
    }
}
