//! Writes to the agents' DaemonSet and ConfigMaps, each only when something differs.

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use spoolship_crds::PIPELINE_LABEL;
use tracing::info;

use crate::build::{self, CONFIG_LABEL, Desired};
use crate::drift::{self, FIELD_MANAGER, STAMP_ANNOTATION, Stamped, State};
use crate::error::Error;
use crate::reconcile::Context;
use crate::{report, status};

pub fn forced_apply() -> PatchParams {
    PatchParams::apply(FIELD_MANAGER).force()
}

/// Brings the cluster to `desired`, and returns the DaemonSet as it then is.
pub async fn converge(
    context: &Context,
    pipeline: &DynamicObject,
    desired: &Desired,
    live: Option<&DaemonSet>,
) -> Result<DaemonSet, Error> {
    let name = pipeline.name_any();
    let state = match live {
        Some(live) if !build::selects_agents_of(live, &name) => {
            return Err(Error::NameTaken(live.name_any()));
        }
        // It is made anew once it has gone, which the watch reports.
        Some(live) if live.metadata.deletion_timestamp.is_some() => return Ok(live.clone()),
        Some(live) => drift::compare(&desired.daemon_set, live),
        None if status::was_applied(pipeline) => State::Drifted,
        None => State::Outdated,
    };
    // The configuration comes first, so that no pod waits for it.
    if converge_config_map(context, &desired.config_map).await? && state != State::Outdated {
        report::drift_corrected(
            context,
            pipeline,
            "ConfigMap",
            &desired.config_map.name_any(),
        )
        .await;
    }
    if let (State::Current, Some(live)) = (state, live) {
        return Ok(live.clone());
    }
    let applied = stamped(context, &context.daemon_sets, &desired.daemon_set, live).await?;
    info!(pipeline = name, "applied DaemonSet {}", applied.name_any());
    if state == State::Drifted {
        report::drift_corrected(context, pipeline, "DaemonSet", &applied.name_any()).await;
    }
    Ok(applied)
}

/// Returns whether it had to write.
async fn converge_config_map(context: &Context, desired: &ConfigMap) -> Result<bool, Error> {
    let name = desired.name_any();
    let live = context.config_maps.get_opt(&name).await;
    match live.map_err(Error::api("read the ConfigMap"))? {
        // Someone replaced it, and may have made it immutable.
        Some(live) if live.data != desired.data => delete_config_map(context, &name).await?,
        Some(live)
            if live.immutable == desired.immutable
                && drift::has_metadata(&desired.metadata, &live.metadata) =>
        {
            return Ok(false);
        }
        _ => {}
    }
    context.metrics.count_write("configmaps");
    let applied = context
        .config_maps
        .patch(&name, &forced_apply(), &Patch::Apply(desired))
        .await;
    applied
        .map(|_| true)
        .map_err(Error::api("apply the ConfigMap"))
}

/// Applies `desired`, removing what others added to the spec, and stamps it for [`drift::compare`].
pub async fn stamped<K: Stamped>(
    context: &Context,
    api: &Api<K>,
    desired: &K,
    live: Option<&K>,
) -> Result<K, Error> {
    let name = desired.name_any();
    if let Some(live) = live
        && let Some(owners) = drift::claim_spec(live)
    {
        let metadata = json!({"resourceVersion": live.resource_version(), "managedFields": owners});
        patch_metadata(context, api, &name, metadata).await?;
    }
    context.metrics.count_write(&K::plural(&()));
    let applied = api
        .patch(&name, &forced_apply(), &Patch::Apply(desired))
        .await;
    let applied = applied.map_err(Error::api(format!("apply the {}", K::kind(&()))))?;
    // An edit that slipped in since the read must not be stamped as right. The next pass undoes it.
    if drift::claim_spec(&applied).is_some() {
        return Ok(applied);
    }
    let stamp = drift::stamp(desired, &applied);
    if applied.annotations().get(STAMP_ANNOTATION) == Some(&stamp) {
        return Ok(applied);
    }
    let metadata = json!({"annotations": {STAMP_ANNOTATION: stamp}});
    patch_metadata(context, api, &name, metadata).await
}

async fn patch_metadata<K: Stamped>(
    context: &Context,
    api: &Api<K>,
    name: &str,
    metadata: Value,
) -> Result<K, Error> {
    let params = PatchParams {
        field_manager: Some(FIELD_MANAGER.into()),
        ..PatchParams::default()
    };
    context.metrics.count_write(&K::plural(&()));
    let patch = Patch::Merge(json!({"metadata": metadata}));
    let patched = api.patch(name, &params, &patch).await;
    let action = format!("update the {}'s metadata", K::kind(&()));
    patched.map_err(Error::api(action))
}

/// Deletes the configurations that no pod can need any more. Returns whether that was all old ones.
pub async fn prune(
    context: &Context,
    pipeline: &str,
    desired: &Desired,
    daemon_set: &DaemonSet,
) -> Result<bool, Error> {
    // Until the DaemonSet controller has seen the new template, it may make pods from the old one.
    if !status::is_observed(daemon_set) {
        return Ok(false);
    }
    let selector = format!("{PIPELINE_LABEL}={pipeline},{CONFIG_LABEL}");
    let all = context
        .config_maps
        .list_metadata(&ListParams::default().labels(&selector))
        .await;
    let mut tidy = true;
    for config_map in all.map_err(Error::api("list ConfigMaps"))? {
        let name = config_map.name_any();
        let Some(hash) = config_map.labels().get(CONFIG_LABEL) else {
            continue;
        };
        if name == desired.config_map.name_any() || name != build::config_map_name(pipeline, hash) {
            continue;
        }
        let users = ListParams::default()
            .labels(&format!("{selector}={hash}"))
            .limit(1);
        let users = context
            .pods
            .list_metadata(&users)
            .await
            .map_err(Error::api("list agent pods"))?;
        let more = users
            .metadata
            .continue_
            .is_some_and(|token| !token.is_empty());
        if users.items.is_empty() && !more {
            delete_config_map(context, &name).await?;
        } else {
            tidy = false;
        }
    }
    Ok(tidy)
}

pub async fn delete_config_map(context: &Context, name: &str) -> Result<(), Error> {
    context.metrics.count_write("configmaps");
    let params = DeleteParams::default();
    let deleted = context.config_maps.delete(name, &params).await;
    unless_gone(deleted).map_err(Error::api("delete a ConfigMap"))
}

/// Deleting what has gone already is no failure.
pub fn unless_gone<T>(deleted: kube::Result<T>) -> kube::Result<()> {
    match deleted {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => result.map(drop),
    }
}
