//! Writes status and Events. Both follow from a change to what is stored, so neither is repeated
//! by a resync or a restart.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use kube::api::{DynamicObject, Patch, PostParams};
use kube::{Resource, ResourceExt};
use serde_json::json;
use tracing::{info, warn};

use crate::apply::forced_apply;
use crate::controller::pipeline_resource;
use crate::drift::FIELD_MANAGER;
use crate::error::Error;
use crate::reconcile::Context;
use crate::status::{self, Outcome, ROLLED_OUT, ROLLING_OUT};

/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

pub async fn status(
    context: &Context,
    pipeline: &DynamicObject,
    outcome: Outcome,
    daemon_set: Option<&DaemonSet>,
) -> Result<(), Error> {
    let status = status::next(pipeline, outcome, daemon_set, Timestamp::now());
    if status == status::stored(pipeline) {
        return Ok(());
    }
    let patch = Patch::Apply(json!({
        "apiVersion": pipeline_resource().api_version,
        "kind": pipeline_resource().kind,
        // Keeps this status off an object that has changed or been made anew since it was read.
        "metadata": {"resourceVersion": pipeline.resource_version()},
        "status": status,
    }));
    context.metrics.count_write("status");
    let written = context
        .pipelines
        .patch_status(&pipeline.name_any(), &forced_apply(), &patch)
        .await;
    match written {
        // That change starts another reconcile, if the pipeline still exists.
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {
            return Ok(());
        }
        written => written.map_err(Error::api("write the status"))?,
    };
    if let Some(ready) = status.conditions.first()
        && status::current_reason(pipeline).as_ref() != Some(&ready.reason)
    {
        let severity = match ready.reason.as_str() {
            ROLLED_OUT | ROLLING_OUT => Severity::Normal,
            _ => Severity::Warning,
        };
        event(context, pipeline, severity, &ready.reason, &ready.message).await;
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
