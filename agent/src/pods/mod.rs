//! What the API server says of this node's pods, and of their namespaces.

mod info;
mod mirror;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, ResourceExt};
use spoolship_crds::{ContainersInput, Input};

use crate::input::InputControl;
use crate::logging::Throttle;
use crate::monitoring::lock;

pub use info::{ContainerInfo, Labels};
use mirror::Mirror;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Contact {
    /// The first listing has not been answered yet.
    #[default]
    Starting,
    Watching,
    Lost,
}

#[derive(Default)]
pub struct PodStore {
    /// By the UID in the pod's log folder, then by container.
    pods: Mutex<Mirror<BTreeMap<String, ContainerInfo>>>,
    namespaces: Mutex<Mirror<Labels>>,
    generation: AtomicU64,
}

impl PodStore {
    pub fn container(&self, folder_uid: &str, name: &str) -> Option<ContainerInfo> {
        lock(&self.pods).get(folder_uid)?.get(name).cloned()
    }

    pub fn namespace_labels(&self, namespace: &str) -> Option<Labels> {
        lock(&self.namespaces).get(namespace).cloned()
    }

    /// Whether this pod, its namespace or the contact has changed after the given generation.
    pub fn has_changed_since(&self, generation: u64, folder_uid: &str, namespace: &str) -> bool {
        let pod_changed_in = lock(&self.pods).changed_in(folder_uid);
        pod_changed_in.max(lock(&self.namespaces).changed_in(namespace)) > generation
    }

    /// Rises whenever anything else here changes.
    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub fn contact(&self) -> Contact {
        let (pods, namespaces) = (lock(&self.pods).contact(), lock(&self.namespaces));
        // A resumed watch is silent until something changes, which for namespaces may be never.
        match pods == Contact::Watching && !namespaces.has_listed {
            true => namespaces.contact(),
            false => pods,
        }
    }
}

/// Keeps the store current for as long as the agent runs. No failure here stops collection.
pub async fn watch(
    node: String,
    inputs: Vec<Input>,
    store: Arc<PodStore>,
    control: Arc<InputControl>,
) {
    let client = match Client::try_default().await {
        Ok(client) => client,
        Err(error) => {
            tracing::warn!("events will have no pod labels: no way to the API server: {error}");
            lock(&store.pods).set_contact(Contact::Lost, &store.generation);
            return control.wake();
        }
    };
    let inputs: Vec<ContainersInput> = inputs
        .into_iter()
        .filter_map(|input| input.containers)
        .collect();
    let keeps = |key: &str| {
        key.starts_with("spoolship.dev/") || inputs.iter().any(|i| i.attaches_annotation(key))
    };
    // Reading from the server's cache spares etcd a scan of every pod for every node.
    let cached = watcher::Config::default().any_semantic();

    let own = cached.clone().fields(&format!("spec.nodeName={node}"));
    let pods = watcher(Api::<Pod>::all(client.clone()), own);
    let describe = |pod: &Pod| (info::folder_uid(pod), info::containers(pod, keeps));
    let pods = follow(
        "this node's pods",
        pods,
        &store.pods,
        describe,
        &store,
        &control,
    );
    if inputs
        .iter()
        .all(|input| input.namespaces.selector.is_none())
    {
        lock(&store.namespaces).has_listed = true;
        return pods.await;
    }
    let namespaces = watcher(Api::<Namespace>::all(client), cached);
    let describe = |namespace: &Namespace| (namespace.name_any(), namespace.labels().clone());
    tokio::join!(
        pods,
        follow(
            "namespaces",
            namespaces,
            &store.namespaces,
            describe,
            &store,
            &control
        )
    );
}

async fn follow<K, T: PartialEq>(
    what: &str,
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    mirror: &Mutex<Mirror<T>>,
    convert: impl Fn(&K) -> (String, T),
    store: &PodStore,
    control: &InputControl,
) {
    let mut events = std::pin::pin!(events);
    let (mut warnings, mut failures) = (Throttle::default(), 0);
    while let Some(event) = events.next().await {
        let generation = store.generation();
        match event {
            Ok(event) => {
                // `Init` says only that a listing is about to be tried.
                failures *= u32::from(matches!(event, Event::Init));
                lock(mirror).apply(event, &convert, &store.generation, Instant::now());
                // Most events change nothing that is kept here.
                if store.generation() != generation {
                    control.wake();
                }
            }
            // The server has only forgotten where the watch was, and a listing follows.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) => {
                warnings.warn(format_args!("cannot watch {what}: {error}"));
                lock(mirror).set_contact(Contact::Lost, &store.generation);
                control.wake();
                let wait = Duration::from_millis(250 << failures.min(5));
                tokio::time::sleep(wait.mul_f64(1.0 + fastrand::f64())).await;
                failures += 1;
            }
        }
    }
}
