//! Asks the API server, by a dry run, whether it would admit an agent's pod.
//!
//! A DaemonSet is accepted even if its pods are not, so only this shows a refusal in time.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::{DynamicObject, PostParams};
use spoolship_crds::{AGENT_CONTAINER_NAME, parse_quantity_millis};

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
    let pod = build::pod_of(daemon_set);
    let created = context.pods.create(&params, &pod).await.map(drop);
    refusal_in(created).map_err(Error::api("try out an agent's pod"))
}

/// Whether the refusal ends once this pod has gone: a quota is used up, and the DaemonSet's new pod
/// asks for no more of it than the old one frees.
pub async fn ends_with(
    context: &Context,
    refusal: &str,
    old_pod: &str,
    daemon_set: &DaemonSet,
) -> Result<bool, Error> {
    if !refusal.contains("exceeded quota") {
        return Ok(false);
    }
    let old = context.pods.get_opt(old_pod).await;
    let old = old.map_err(Error::api("read an agent's pod"))?;
    Ok(old.is_some_and(|old| asks_for_no_more(&build::pod_of(daemon_set), &old)))
}

fn asks_for_no_more(new: &Pod, old: &Pod) -> bool {
    let resources = |pod: &Pod| {
        let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        let agent = containers.find(|container| container.name == AGENT_CONTAINER_NAME);
        let resources = agent.and_then(|agent| agent.resources.clone());
        let resources = resources.unwrap_or_default();
        [resources.requests, resources.limits].map(Option::unwrap_or_default)
    };
    let amount = |quantity: &Quantity| parse_quantity_millis(&quantity.0).ok();
    let mut pairs = resources(new).into_iter().zip(resources(old));
    pairs.all(|(new, old)| {
        let mut asked = new.iter();
        asked.all(|(name, quantity)| amount(quantity) <= old.get(name).and_then(amount))
    })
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::build::tests::built;

    #[test]
    fn only_a_pod_that_is_no_larger_fits_the_old_ones_share_of_a_quota() {
        let pod = |resources| {
            build::pod_of(&built(json!({"agent": {"resources": resources}})).daemon_set)
        };
        let old = pod(json!({"limits": {"memory": "1Gi"}}));
        for (new, fits) in [
            (json!({"limits": {"memory": "1024Mi"}}), true),
            (json!({"requests": {"cpu": "10m"}}), true),
            (json!({"limits": {"memory": "2Gi"}}), false),
            (json!({"limits": {"cpu": 1}}), false),
            (json!({"requests": {"cpu": 1}}), false),
        ] {
            assert_eq!(asks_for_no_more(&pod(new.clone()), &old), fits, "{new}");
        }
    }
}
