//! Watches pipelines and what belongs to them, and schedules reconciles.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use spoolship_crds::{PIPELINE_LABEL, ShipperPipeline};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{debug, info, warn};

use crate::error::{Error, StartError};
use crate::fleet::{self, Fleet};
use crate::http;
use crate::leader::Election;
use crate::protection::protect_nodes;
use crate::reconcile::{Context, reconcile};
use crate::report;
use crate::settings::Settings;

/// Gathers the burst of changes that a rollout causes.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// A pipeline takes one at most, so it takes this many that hang to delay another.
const CONCURRENT_RECONCILES: u16 = 64;
const RECONCILE_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs until SIGTERM or SIGINT, or until the lead is lost. Every step of a reconcile can be
/// repeated, so none is awaited.
pub async fn run(settings: Settings) -> Result<(), StartError> {
    let stop = stop_signal()?;
    let listener = http::bind(settings.listen).await?;
    let (mut election, client) = match &settings.leader_identity {
        Some(identity) => {
            let (election, client) = Election::new(&settings.namespace, identity).await?;
            (Some(election), client)
        }
        None => (None, Client::try_default().await?),
    };
    let (fleet, changes) = Fleet::new();
    let context = Arc::new(Context::new(&client, settings, fleet)?);
    let changes = changes.map(|name| ObjectRef::new_with(&name, pipeline_resource()));
    let controller = watch(&client, &context).reconcile_on(changes);

    let server = http::serve(listener, Arc::clone(&context), controller.store());
    let work = act(controller, &context).boxed_local();
    tokio::select! {
        result = while_leading(election.as_mut(), work) => result?,
        result = server => result.map_err(|error| StartError::Listen(context.settings.listen, error))?,
        () = stop => {}
    }
    info!("stopping");
    if let Some(election) = &mut election {
        election.resign().await;
    }
    Ok(())
}

/// Does nothing until SIGTERM or SIGINT. This is all that a node's protection pod runs.
pub async fn idle() -> Result<(), StartError> {
    stop_signal()?.await;
    Ok(())
}

fn stop_signal() -> Result<impl Future<Output = ()>, StartError> {
    let mut terminate = signal(SignalKind::terminate()).map_err(StartError::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(StartError::Signals)?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Losing the lead ends the process, so that nothing it remembers can outlive another's term.
async fn while_leading(
    election: Option<&mut Election>,
    work: impl Future<Output = ()>,
) -> Result<(), StartError> {
    let Some(election) = election else {
        work.await;
        return Ok(());
    };
    election.win().await;
    tokio::select! {
        biased;
        () = election.keep() => Err(StartError::LostLease),
        () = work => Ok(()),
    }
}

/// All that only the leader does.
async fn act(controller: Controller<DynamicObject>, context: &Arc<Context>) {
    context.metrics.leader.set(1);
    info!(
        namespace = context.settings.namespace,
        "watching ShipperPipelines"
    );
    let pipelines = controller.store();
    let reconciles = controller
        .run(reconcile_in_time, retry_later, Arc::clone(context))
        .for_each(|outcome| {
            if let Err(error) = outcome {
                note_failure(context, error);
            }
            futures::future::ready(())
        });
    tokio::select! {
        () = reconciles.boxed_local() => {}
        () = protect_nodes(context, &pipelines) => {}
        () = fleet::watch_cluster(context) => {}
        () = fleet::poll_agents(&context.fleet) => {}
        () = report::refresh(context, &pipelines) => {}
    }
}

/// Pipelines are watched untyped, so that one which does not deserialise cannot stall the watch.
fn watch(client: &Client, context: &Context) -> Controller<DynamicObject> {
    let namespace = &context.settings.namespace;
    let labelled = watcher::Config::default().labels(PIPELINE_LABEL);
    let daemon_sets = Api::<PartialObjectMeta<DaemonSet>>::namespaced(client.clone(), namespace);
    let config_maps = Api::<PartialObjectMeta<ConfigMap>>::namespaced(client.clone(), namespace);
    let services = Api::<PartialObjectMeta<Service>>::namespaced(client.clone(), namespace);
    let config = controller::Config::default()
        .debounce(DEBOUNCE)
        .concurrency(CONCURRENT_RECONCILES);
    let writer = reflector::store::Writer::new(pipeline_resource());
    let store = writer.as_reader();
    let pipelines = watcher(context.pipelines.clone(), watcher::Config::default())
        .reflect(writer)
        .applied_objects()
        .predicate_filter(all_but_status, Default::default());
    Controller::for_stream_with(pipelines, store, pipeline_resource())
        .watches(daemon_sets, labelled.clone(), pipeline_of)
        .watches(services, labelled.clone(), pipeline_of)
        .watches(config_maps, labelled, pipeline_of)
        .with_config(config)
}

/// Figures change all the time, and writing them must not cost a reconcile.
fn all_but_status(pipeline: &DynamicObject) -> Option<u64> {
    let (meta, mut hasher) = (&pipeline.metadata, DefaultHasher::new());
    let is_deleted = meta.deletion_timestamp.is_some();
    let has_status = !pipeline.data["status"].is_null();
    (&meta.uid, meta.generation, is_deleted, has_status).hash(&mut hasher);
    (&meta.finalizers, &meta.labels, &meta.annotations).hash(&mut hasher);
    Some(hasher.finish())
}

pub fn pipeline_resource() -> ApiResource {
    ApiResource::erase::<ShipperPipeline>(&())
}

/// Goes by label, so that a removed owner reference is noticed too.
fn pipeline_of(object: impl ResourceExt) -> Option<ObjectRef<DynamicObject>> {
    let name = object.labels().get(PIPELINE_LABEL)?;
    Some(ObjectRef::new_with(name, pipeline_resource()))
}

async fn reconcile_in_time(
    object: Arc<DynamicObject>,
    context: Arc<Context>,
) -> Result<Action, Error> {
    if let Some(delay) = context.backoff.remaining(&object, Instant::now()) {
        return Ok(Action::requeue(delay));
    }
    let name = object.name_any();
    let _timer = context.metrics.reconcile_seconds.start_timer();
    let attempt = tokio::time::timeout(RECONCILE_TIMEOUT, reconcile(&name, &context));
    let action = attempt.await.map_err(|_| Error::Timeout)??;
    context.backoff.reset(&name);
    Ok(action)
}

fn retry_later(object: Arc<DynamicObject>, error: &Error, context: Arc<Context>) -> Action {
    let pipeline = object.name_any();
    let delay = context.backoff.next_delay(&object, Instant::now());
    context.metrics.reconcile_errors.inc();
    warn!(pipeline, "{error}; retrying in {delay:.1?}");
    Action::requeue(delay)
}

fn note_failure(context: &Context, error: controller::Error<Error, watcher::Error>) {
    match error {
        controller::Error::QueueError(error) => {
            context.metrics.watch_errors.inc();
            warn!("a watch failed and will be retried: {error}");
        }
        controller::Error::ObjectNotFound(deleted) => {
            context.backoff.reset(&deleted.name);
            crate::spools::forget(context, &deleted.name);
        }
        other => debug!("{other}"),
    }
}
