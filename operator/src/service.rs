//! Writes to the Service of the listening inputs, only when something differs.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, Preconditions};
use tracing::info;

use crate::drift::{self, State};
use crate::error::Error;
use crate::reconcile::Context;
use crate::{apply, build, report, status};

/// Makes, corrects or, for `None`, deletes the pipeline's Service. Never touches a namesake.
pub async fn converge(
    context: &Context,
    pipeline: &DynamicObject,
    desired: Option<&Service>,
) -> Result<(), Error> {
    let name = build::service_name(&pipeline.name_any());
    let live = context.services.get_opt(&name).await;
    let live = live.map_err(Error::api("read the Service"))?;
    let is_foreign = |live| !drift::was_made_for(live, pipeline);
    let (desired, state) = match (desired, &live) {
        (Some(_), Some(live)) if is_foreign(live) => return Err(Error::ForeignService(name)),
        // If it is wanted, it is made anew once it has gone, which the watch reports.
        (_, Some(live)) if live.metadata.deletion_timestamp.is_some() => return Ok(()),
        (None, Some(live)) if !is_foreign(live) => return delete(context, live).await,
        (None, _) => return Ok(()),
        (Some(desired), Some(live)) => (desired, drift::compare(desired, live)),
        (Some(desired), None) if status::was_applied(pipeline) => (desired, State::Drifted),
        (Some(desired), None) => (desired, State::Outdated),
    };
    if state == State::Current {
        return Ok(());
    }
    apply::stamped(context, &context.services, desired, live.as_ref()).await?;
    info!(pipeline = pipeline.name_any(), "applied Service {name}");
    if state == State::Drifted {
        report::drift_corrected(context, pipeline, "Service", &name).await;
    }
    Ok(())
}

async fn delete(context: &Context, live: &Service) -> Result<(), Error> {
    let only_this_one = DeleteParams::default().preconditions(Preconditions {
        uid: live.uid(),
        resource_version: None,
    });
    context.metrics.count_write("services");
    let name = live.name_any();
    let deleted = context.services.delete(&name, &only_this_one).await;
    apply::unless_gone(deleted).map_err(Error::api("delete the Service"))
}
