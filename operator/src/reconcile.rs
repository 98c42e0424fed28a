//! One pass over one pipeline.

use std::time::Duration;

use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Service};
use k8s_openapi::api::events::v1::Event;
use kube::api::DynamicObject;
use kube::runtime::controller::Action;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use spoolship_crds::{MAX_MANIFEST_BYTES, ManifestError, ShipperPipeline};

use crate::backoff::Backoff;
use crate::build::Desired;
use crate::controller::pipeline_resource;
use crate::error::{Error, StartError};
use crate::fleet::Fleet;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::status::Outcome;
use crate::{admission, apply, build, report, rollout, service, spools};

/// A safety net under the watches.
const RESYNC_PERIOD: Duration = Duration::from_secs(300);
/// While an old configuration is still in use.
const PRUNE_PERIOD: Duration = Duration::from_secs(10);

pub struct Context {
    pub settings: Settings,
    pub pipelines: Api<DynamicObject>,
    pub daemon_sets: Api<DaemonSet>,
    pub revisions: Api<ControllerRevision>,
    pub config_maps: Api<ConfigMap>,
    pub services: Api<Service>,
    pub pods: Api<Pod>,
    pub nodes: Api<Node>,
    pub events: Api<Event>,
    pub fleet: Fleet,
    pub spools: spools::Memory,
    pub statuses: report::Statuses,
    pub metrics: Metrics,
    pub backoff: Backoff,
}

impl Context {
    pub fn new(client: &Client, settings: Settings, fleet: Fleet) -> Result<Self, StartError> {
        Ok(Self {
            pipelines: Api::all_with(client.clone(), &pipeline_resource()),
            daemon_sets: Api::namespaced(client.clone(), &settings.namespace),
            revisions: Api::namespaced(client.clone(), &settings.namespace),
            config_maps: Api::namespaced(client.clone(), &settings.namespace),
            services: Api::namespaced(client.clone(), &settings.namespace),
            pods: Api::namespaced(client.clone(), &settings.namespace),
            nodes: Api::all(client.clone()),
            // Where Kubernetes keeps the Events of cluster-scoped objects.
            events: Api::namespaced(client.clone(), "default"),
            metrics: Metrics::new()?,
            backoff: Backoff::default(),
            spools: spools::Memory::default(),
            statuses: report::Statuses::default(),
            fleet,
            settings,
        })
    }
}

/// Reads from the API server, not from a cache: a cache lags behind the operator's own writes,
/// and would have it repeat them.
pub async fn reconcile(name: &str, context: &Context) -> Result<Action, Error> {
    let object = context
        .pipelines
        .get_opt(name)
        .await
        .map_err(Error::api("read the pipeline"))?;
    let Some(mut object) = object else {
        return Ok(Action::await_change());
    };
    let live = context
        .daemon_sets
        .get_opt(&build::daemon_set_name(name))
        .await;
    let live = live.map_err(Error::api("read the DaemonSet"))?;
    let own = live
        .as_ref()
        .filter(|live| build::selects_agents_of(live, name));
    let validated = validate(&object);
    if object.metadata.deletion_timestamp.is_some() {
        let pause = spools::wind_up(context, &object, &validated, own).await?;
        return Ok(pause.map_or(Action::await_change(), Action::requeue));
    }
    if validated.is_ok() || own.is_some() {
        object = spools::add_finalizer(context, object).await?;
    }

    // First, since a new spec can take the agent from a node that the ledger does not have yet.
    let is_listed = context.fleet.is_listed();
    let next_tending = spools::tend(context, &object, validated.as_ref().ok(), own).await;
    if !is_listed && own.is_some() {
        return Ok(Action::requeue(next_tending));
    }
    let pause = match &validated {
        Ok(pipeline) => run_agents(context, &object, pipeline, live.as_ref()).await?,
        Err(error) => {
            report::status(context, &object, Outcome::Invalid(error.to_string()), own).await?;
            finish_rollout(context, &object, own).await?;
            RESYNC_PERIOD
        }
    };
    Ok(Action::requeue(pause.min(next_tending)))
}

/// Returns when to look again.
async fn run_agents(
    context: &Context,
    object: &DynamicObject,
    pipeline: &ShipperPipeline,
    live: Option<&DaemonSet>,
) -> Result<Duration, Error> {
    let name = &object.name_any();
    let own = live.filter(|live| build::selects_agents_of(live, name));
    let mut desired = build::build(pipeline, &context.settings, own);
    let applied = match apply_admitted(context, object, &mut desired, live).await {
        Ok(applied) => applied,
        Err(error) if error.is_conflict() => return Err(error),
        Err(error) => {
            report::status(context, object, Outcome::Failed(error.to_string()), own).await?;
            finish_rollout(context, object, own).await?;
            return Err(error);
        }
    };
    // After the agents, since the other inputs must not wait for a Service that cannot be had.
    let served = service::converge(context, object, desired.service.as_ref()).await;
    let rolled = rollout::advance(context, object, &applied).await;
    let result = served.and(rolled);
    let outcome = match &result {
        Ok(None) => Some(Outcome::Applied),
        Ok(Some(refusal)) => Some(Outcome::Refused(refusal.clone())),
        Err(error) if error.is_conflict() => None,
        Err(error) => Some(Outcome::Failed(error.to_string())),
    };
    if let Some(outcome) = outcome {
        report::status(context, object, outcome, Some(&applied)).await?;
    }
    let tidy = apply::prune(context, name, &desired, &applied).await?;
    result?;
    Ok(if tidy { RESYNC_PERIOD } else { PRUNE_PERIOD })
}

/// Applies `desired`, in a priority class that the cluster admits.
async fn apply_admitted(
    context: &Context,
    object: &DynamicObject,
    desired: &mut Desired,
    live: Option<&DaemonSet>,
) -> Result<DaemonSet, Error> {
    let critical = std::mem::take(&mut desired.daemon_set);
    desired.daemon_set = admission::with_admitted_class(context, object, critical, live).await?;
    apply::converge(context, object, desired, live).await
}

/// Goes on with the last spec that was applied, so that a bad edit leaves no node in mid-handover.
async fn finish_rollout(
    context: &Context,
    object: &DynamicObject,
    daemon_set: Option<&DaemonSet>,
) -> Result<(), Error> {
    if let Some(daemon_set) = daemon_set {
        rollout::advance(context, object, daemon_set).await?;
    }
    Ok(())
}

fn validate(object: &DynamicObject) -> Result<ShipperPipeline, ManifestError> {
    // Other metadata is the API server's business, and a newer one may have fields unknown here.
    let pipeline = ShipperPipeline::from_json(json!({
        "apiVersion": pipeline_resource().api_version,
        "kind": pipeline_resource().kind,
        "metadata": {"name": object.metadata.name, "uid": object.metadata.uid},
        "spec": object.data["spec"],
    }))?;
    pipeline.validate_in_cluster()?;
    if build::agent_manifest(&pipeline).len() > MAX_MANIFEST_BYTES {
        return Err(ManifestError::TooLarge);
    }
    Ok(pipeline)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn refusal(inputs: Value) -> String {
        let spec = json!({"inputs": inputs, "outputs": [{"name": "out", "stdout": {}}]});
        let object = DynamicObject::new("logs", &pipeline_resource()).data(json!({"spec": spec}));
        validate(&object).unwrap_err().to_string()
    }

    #[test]
    fn an_object_from_another_schema_is_refused_by_field() {
        assert!(refusal(json!("all")).starts_with("spec.inputs: must be a list"));
        let newer = json!([{"name": "a", "containers": {"fromTheFuture": "2026"}}]);
        assert!(
            refusal(newer).starts_with("spec.inputs[0].containers.fromTheFuture: unknown field")
        );
    }

    #[test]
    fn a_spec_that_the_agent_would_find_too_large_is_refused() {
        let paths = vec![format!("/var/log/{}", "a".repeat(1000)); 32];
        let inputs = (0..9).map(|n| json!({"name": format!("in{n}"), "files": {"paths": paths}}));
        assert!(refusal(inputs.collect()).contains("256 KiB"));
    }
}
