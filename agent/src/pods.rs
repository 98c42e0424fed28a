//! What the API server says of this node's pods.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client};
use serde::{Deserialize, Serialize};

use crate::input::InputControl;
use crate::logging::Throttle;
use crate::monitoring::lock;

/// A deleted pod's files may be found a little after it has gone.
const KEEP_DELETED: Duration = Duration::from_secs(120);
/// A static pod's folder is named after this hash, not after its mirror's UID.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// One container and its pod. It is stored with the positions, so that it outlives both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerInfo {
    pub pod_uid: String,
    pub labels: BTreeMap<String, String>,
    pub image: Option<String>,
    /// The runtime's id of each run, by restart count.
    pub ids: BTreeMap<u32, String>,
    /// The runs with a restart count below this have ended.
    pub ended_runs: u32,
}

struct PodEntry {
    containers: HashMap<String, Arc<ContainerInfo>>,
    deleted_at: Option<Instant>,
}

#[derive(Default)]
pub struct PodStore {
    /// By the UID in the pod's log folder.
    pods: Mutex<HashMap<String, PodEntry>>,
    generation: AtomicU64,
    unreachable: AtomicBool,
}

impl PodStore {
    pub fn container(&self, folder_uid: &str, name: &str) -> Option<Arc<ContainerInfo>> {
        lock(&self.pods)
            .get(folder_uid)?
            .containers
            .get(name)
            .cloned()
    }

    /// Changes whenever anything else here does.
    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// Whether the last attempt to reach the API server failed.
    pub fn is_unreachable(&self) -> bool {
        self.unreachable.load(SeqCst)
    }

    fn set_unreachable(&self, unreachable: bool) {
        self.unreachable.store(unreachable, SeqCst);
        self.generation.fetch_add(1, SeqCst);
    }

    /// `listed` gathers the pods of a relisting, after which all others are known to be gone.
    fn apply(&self, event: Event<Pod>, listed: &mut HashSet<String>) {
        let mut pods = lock(&self.pods);
        let now = Instant::now();
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(pod) => {
                listed.insert(folder_uid(&pod));
                pods.insert(folder_uid(&pod), entry(&pod, None));
            }
            Event::InitDone => {
                for (_, gone) in pods.iter_mut().filter(|(uid, _)| !listed.contains(*uid)) {
                    gone.deleted_at.get_or_insert(now);
                }
            }
            Event::Apply(pod) => drop(pods.insert(folder_uid(&pod), entry(&pod, None))),
            Event::Delete(pod) => drop(pods.insert(folder_uid(&pod), entry(&pod, Some(now)))),
        }
        pods.retain(|_, pod| pod.deleted_at.is_none_or(|at| now - at < KEEP_DELETED));
    }
}

/// Keeps the store current for as long as the agent runs. No failure here stops collection.
pub async fn watch(node: String, store: Arc<PodStore>, inputs: Arc<InputControl>) {
    let mut warnings = Throttle::default();
    let client = match Client::try_default().await {
        Ok(client) => client,
        Err(error) => {
            tracing::warn!("events will have no pod labels: no way to the API server: {error}");
            store.set_unreachable(true);
            return inputs.wake();
        }
    };
    // Reading from the server's cache spares etcd a scan of every pod for every node.
    let config = watcher::Config::default()
        .fields(&format!("spec.nodeName={node}"))
        .any_semantic();
    let mut events = std::pin::pin!(watcher(Api::<Pod>::all(client), config));
    let mut listed = HashSet::new();
    let mut failures = 0;
    while let Some(event) = events.next().await {
        match event {
            // Says only that a listing is about to be tried.
            Ok(Event::Init) => store.apply(Event::Init, &mut listed),
            Ok(event) => {
                store.apply(event, &mut listed);
                store.set_unreachable(false);
                inputs.wake();
                failures = 0;
            }
            Err(error) => {
                warnings.warn(format_args!("cannot watch this node's pods: {error}"));
                store.set_unreachable(true);
                inputs.wake();
                let wait = Duration::from_millis(250 << failures.min(5));
                tokio::time::sleep(wait.mul_f64(1.0 + fastrand::f64())).await;
                failures += 1;
            }
        }
    }
}

fn folder_uid(pod: &Pod) -> String {
    let mirror = (pod.metadata.annotations.as_ref()).and_then(|a| a.get(MIRROR_ANNOTATION));
    mirror
        .or(pod.metadata.uid.as_ref())
        .cloned()
        .unwrap_or_default()
}

fn entry(pod: &Pod, deleted_at: Option<Instant>) -> PodEntry {
    let images = pod.spec.iter().flat_map(|spec| {
        let regular = spec
            .containers
            .iter()
            .chain(spec.init_containers.iter().flatten());
        let ephemeral = spec.ephemeral_containers.iter().flatten();
        (regular.map(|c| (&c.name, &c.image))).chain(ephemeral.map(|c| (&c.name, &c.image)))
    });
    let statuses = pod.status.iter().flat_map(|status| {
        let init = &status.init_container_statuses;
        [
            &status.container_statuses,
            init,
            &status.ephemeral_container_statuses,
        ]
    });
    let containers = images.map(|(name, image)| {
        let mut info = ContainerInfo {
            pod_uid: pod.metadata.uid.clone().unwrap_or_default(),
            labels: pod.metadata.labels.clone().unwrap_or_default(),
            image: image.clone(),
            ..ContainerInfo::default()
        };
        if let Some(status) = statuses
            .clone()
            .flatten()
            .flatten()
            .find(|s| s.name == *name)
        {
            add_runs(&mut info, status);
        }
        (name.clone(), Arc::new(info))
    });
    PodEntry {
        containers: containers.collect(),
        deleted_at,
    }
}

fn add_runs(info: &mut ContainerInfo, status: &ContainerStatus) {
    let bare = |id: &String| id.rsplit("://").next().unwrap_or(id).to_owned();
    let restart = u32::try_from(status.restart_count).unwrap_or(0);
    let current = status.container_id.as_ref();
    let last = status
        .last_state
        .as_ref()
        .and_then(|s| s.terminated.as_ref());
    let last = last.and_then(|run| run.container_id.as_ref());
    // While a container waits to be restarted, its last state is that of the current run.
    let awaits_restart = last.is_some() && last == current;
    if let (Some(id), Some(previous), false) = (last, restart.checked_sub(1), awaits_restart) {
        info.ids.insert(previous, bare(id));
    }
    info.ids.extend(current.map(|id| (restart, bare(id))));
    let terminated = status
        .state
        .as_ref()
        .is_some_and(|s| s.terminated.is_some());
    info.ended_runs = restart.saturating_add(u32::from(terminated || awaits_restart));
}
