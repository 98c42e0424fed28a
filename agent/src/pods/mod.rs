//! What the API server says of this node's pods, and of their namespaces.

mod info;

use std::collections::{BTreeMap, HashMap, HashSet};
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

/// A deleted pod's files may be found a little after it has gone.
const KEEP_DELETED: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Contact {
    /// The first listing has not been answered yet.
    #[default]
    Starting,
    Watching,
    Lost,
}

/// A copy of some objects, kept by a watch.
struct Mirror<T> {
    /// Each with the time that it was deleted, if it was.
    objects: HashMap<String, (T, Option<Instant>)>,
    /// Those that the current listing has named.
    listed: HashSet<String>,
    contact: Contact,
    has_listed: bool,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self {
            objects: HashMap::new(),
            listed: HashSet::new(),
            contact: Contact::default(),
            has_listed: false,
        }
    }
}

impl<T> Mirror<T> {
    fn apply<K>(&mut self, event: Event<K>, convert: impl Fn(&K) -> (String, T)) {
        let now = Instant::now();
        let (object, deleted_at) = match &event {
            Event::Init => return self.listed.clear(),
            Event::InitDone => {
                for (_, (_, deleted_at)) in self
                    .objects
                    .iter_mut()
                    .filter(|(key, _)| !self.listed.contains(*key))
                {
                    deleted_at.get_or_insert(now);
                }
                (self.contact, self.has_listed) = (Contact::Watching, true);
                return;
            }
            Event::InitApply(object) | Event::Apply(object) => (object, None),
            Event::Delete(object) => (object, Some(now)),
        };
        let (key, value) = convert(object);
        match event {
            Event::InitApply(_) => drop(self.listed.insert(key.clone())),
            _ => self.contact = Contact::Watching,
        }
        self.objects.insert(key, (value, deleted_at));
        self.objects
            .retain(|_, (_, deleted_at)| deleted_at.is_none_or(|at| now - at < KEEP_DELETED));
    }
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
        lock(&self.pods)
            .objects
            .get(folder_uid)?
            .0
            .get(name)
            .cloned()
    }

    pub fn namespace_labels(&self, namespace: &str) -> Option<Labels> {
        lock(&self.namespaces)
            .objects
            .get(namespace)
            .map(|(labels, _)| labels.clone())
    }

    /// Changes whenever anything else here does.
    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub fn contact(&self) -> Contact {
        let (pods, namespaces) = (lock(&self.pods).contact, lock(&self.namespaces));
        // A resumed watch is silent until something changes, which for namespaces may be never.
        match pods == Contact::Watching && !namespaces.has_listed {
            true => namespaces.contact,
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
    let changed = || {
        store.generation.fetch_add(1, SeqCst);
        control.wake();
    };
    let client = match Client::try_default().await {
        Ok(client) => client,
        Err(error) => {
            tracing::warn!("events will have no pod labels: no way to the API server: {error}");
            lock(&store.pods).contact = Contact::Lost;
            return changed();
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
    let pods = follow("this node's pods", pods, &store.pods, describe, changed);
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
            changed
        )
    );
}

async fn follow<K, T>(
    what: &str,
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    mirror: &Mutex<Mirror<T>>,
    convert: impl Fn(&K) -> (String, T),
    changed: impl Fn(),
) {
    let mut events = std::pin::pin!(events);
    let (mut warnings, mut failures) = (Throttle::default(), 0);
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                // `Init` says only that a listing is about to be tried.
                failures *= u32::from(matches!(event, Event::Init));
                lock(mirror).apply(event, &convert);
                changed();
            }
            // The server has only forgotten where the watch was, and a listing follows.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            Err(error) => {
                warnings.warn(format_args!("cannot watch {what}: {error}"));
                lock(mirror).contact = Contact::Lost;
                changed();
                let wait = Duration::from_millis(250 << failures.min(5));
                tokio::time::sleep(wait.mul_f64(1.0 + fastrand::f64())).await;
                failures += 1;
            }
        }
    }
}
