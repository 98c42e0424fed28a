//! Asks the API server, by a dry run, whether it would admit an agent's pod.
//!
//! A DaemonSet is accepted even if its pods are not, so only this shows a refusal in time.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, PostParams};

use crate::build::{self, NODE_CRITICAL};
use crate::drift::{self, State};
use crate::error::Error;
use crate::reconcile::Context;
use crate::report::{self, Severity};
use crate::status;

/// The API server's words if it refused a pod. Any other failure is worth a retry, and stays an error.
pub fn refusal_in(result: kube::Result<()>) -> kube::Result<Option<String>> {
    match result {
        Ok(()) => Ok(None),
        // A new quota refuses every pod until its controller has counted them.
        Err(kube::Error::Api(status))
            if matches!(status.code, 400 | 403 | 422)
                && !status.message.contains("status unknown for quota") =>
        {
            Ok(Some(status.message))
        }
        Err(error) => Err(error),
    }
}

/// Why the DaemonSet could not create a pod now, if it could not.
pub async fn refusal(context: &Context, daemon_set: &DaemonSet) -> Result<Option<String>, Error> {
    let params = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let pod: Pod = build::pod_of(daemon_set);
    let created = context.pods.create(&params, &pod).await.map(drop);
    refusal_in(created).map_err(Error::api("try out an agent's pod"))
}

/// Returns `critical`, or the same in the chart's own priority class if only that is admitted.
pub async fn with_admitted_class(
    context: &Context,
    pipeline: &DynamicObject,
    critical: DaemonSet,
    live: Option<&DaemonSet>,
) -> Result<DaemonSet, Error> {
    let Some(fallback) = build::with_lower_priority(&critical, &context.settings) else {
        return Ok(critical);
    };
    let is_live = |desired: &DaemonSet| {
        live.is_some_and(|live| drift::compare(desired, live) != State::Outdated)
    };
    // The fallback stays until the pods are replaced anyway. Otherwise a quota that admits only some
    // of them would cause one rollout after another.
    if is_live(&fallback) {
        return Ok(fallback);
    }
    if is_live(&critical) && live.is_some_and(status::has_all_pods) {
        return Ok(critical);
    }
    let Some(cause) = refusal(context, &critical).await? else {
        return Ok(critical);
    };
    if refusal(context, &fallback).await?.is_some() {
        return Ok(critical);
    }
    let note = format!(
        "{NODE_CRITICAL} is refused, so the agents get the chart's own priority class, \
         and disk pressure can evict them: {cause}"
    );
    let reason = "PriorityClassRefused";
    report::event(context, pipeline, Severity::Warning, reason, &note).await;
    Ok(fallback)
}
