//! One container: what its log folder's names say, and what the API server adds.

use std::path::Path;

use serde_json::{Value, json};
use spoolship_crds::ContainersInput;

use crate::event::Origin;
use crate::pods::{ContainerInfo, Labels, PodStore};

/// Kubelet keeps the logs of the last two runs; a few more ids cover a backlog.
const MAX_RUN_IDS: usize = 8;

/// The kinds that have a field of their own in Filebeat's events.
const WORKLOAD_KINDS: [&str; 6] = [
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "ReplicaSet",
    "StatefulSet",
];

pub struct Container {
    pub namespace: String,
    pub pod: String,
    folder_uid: String,
    pub name: String,
    pub info: Option<ContainerInfo>,
    pub info_unsaved: bool,
    /// As the API server has them now. They can be known while the pod is not.
    namespace_labels: Option<Labels>,
    /// Whether its folder has been deleted.
    pub gone: bool,
}

/// The name of a file in a container's folder: `3.log`, then perhaps a stamp, then perhaps `.gz`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogName<'a> {
    pub restart: u32,
    /// `None` for the file that is being written.
    pub stamp: Option<&'a str>,
    pub gzipped: bool,
}

impl<'a> LogName<'a> {
    /// `None` for kubelet's and conmon's temporary files, and for anything else.
    pub fn parse(name: &'a Path) -> Option<Self> {
        let (restart, rest) = name.to_str()?.split_once(".log")?;
        let plain = rest.strip_suffix(".gz");
        let stamp = match plain.unwrap_or(rest) {
            "" if plain.is_none() => None,
            suffix => Some(suffix.strip_prefix('.')?),
        };
        let is_stamp = |stamp: &str| {
            stamp
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'-')
        };
        stamp.is_none_or(is_stamp).then_some(Self {
            restart: restart.parse().ok()?,
            stamp,
            gzipped: plain.is_some(),
        })
    }
}

impl Container {
    /// From `ROOT/<namespace>_<pod>_<uid>/<container>`.
    pub fn at(folder: &Path) -> Option<Self> {
        let (namespace, pod, uid) = Self::pod_at(folder.parent()?)?;
        Some(Self {
            namespace: namespace.to_owned(),
            pod: pod.to_owned(),
            folder_uid: uid.to_owned(),
            name: folder.file_name()?.to_str()?.to_owned(),
            info: None,
            info_unsaved: false,
            namespace_labels: None,
            gone: false,
        })
    }

    /// The namespace, name and UID that a pod's folder is named after.
    pub fn pod_at(folder: &Path) -> Option<(&str, &str, &str)> {
        let (namespace, rest) = folder.file_name()?.to_str()?.split_once('_')?;
        let (pod, uid) = rest.rsplit_once('_')?;
        Some((namespace, pod, uid))
    }

    /// Whether the API server has had news of it since this generation of the store.
    pub fn has_changed_since(&self, generation: u64, pods: &PodStore) -> bool {
        pods.has_changed_since(generation, &self.folder_uid, &self.namespace)
    }

    /// Takes the API server's latest word. Returns whether anything has changed.
    pub fn update(&mut self, pods: &PodStore) -> bool {
        self.namespace_labels = pods.namespace_labels(&self.namespace);
        let Some(mut info) = pods.container(&self.folder_uid, &self.name) else {
            return false;
        };
        info.namespace_labels = self.namespace_labels().cloned();
        for (restart, id) in self.info.iter().flat_map(|known| &known.ids) {
            info.ids.entry(*restart).or_insert_with(|| id.clone());
        }
        while info.ids.len() > MAX_RUN_IDS {
            info.ids.pop_first();
        }
        let changed = self.info.as_ref() != Some(&info);
        self.info = Some(info);
        self.info_unsaved |= changed;
        changed
    }

    pub fn namespace_labels(&self) -> Option<&Labels> {
        let stored = self
            .info
            .as_ref()
            .and_then(|info| info.namespace_labels.as_ref());
        self.namespace_labels.as_ref().or(stored)
    }

    /// The pod's annotation `key.CONTAINER`, or else `key`.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        let annotations = &self.info.as_ref()?.annotations;
        let own = annotations.get(&format!("{key}.{}", self.name));
        own.or(annotations.get(key)).map(|value| value.trim())
    }

    /// Whether the API server has told of this run, or of a later one.
    pub fn knows_run(&self, restart: u32) -> bool {
        (self.info.as_ref()).is_some_and(|info| info.ids.range(restart..).next().is_some())
    }

    pub fn run_has_ended(&self, restart: u32) -> bool {
        self.info
            .as_ref()
            .is_some_and(|info| restart < info.ended_runs)
    }

    pub fn origin(
        &self,
        folder: &Path,
        restart: u32,
        host: &str,
        spec: &ContainersInput,
    ) -> Origin {
        let uid = self
            .info
            .as_ref()
            .map_or(&self.folder_uid, |info| &info.pod_uid);
        let mut fields = json!({
            "host": {"name": host},
            "kubernetes": {
                "namespace": self.namespace,
                "pod": {"name": self.pod, "uid": uid},
                "container": {"name": self.name},
                "node": {"name": host},
            },
        });
        if let Some(info) = &self.info {
            let mut annotations = info.annotations.clone();
            annotations.retain(|key, _| spec.attaches_annotation(key));
            for (name, map) in [("labels", &info.labels), ("annotations", &annotations)] {
                if !map.is_empty() {
                    fields["kubernetes"][name] = without_dots(map);
                }
            }
            for (kind, name) in &info.owners {
                match WORKLOAD_KINDS.contains(&kind.as_str()) {
                    true => fields["kubernetes"][kind.to_lowercase()] = json!({"name": name}),
                    false => fields["kubernetes"]["owner"] = json!({"kind": kind, "name": name}),
                }
            }
            if let Some(image) = &info.image {
                fields["container"]["image"] = json!({"name": image});
            }
            if let Some(id) = info.ids.get(&restart) {
                fields["container"]["id"] = json!(id);
            }
        }
        let key = format!("{}/{}/{}", self.namespace, self.pod, self.name);
        Origin::of_file(key, &folder.join(format!("{restart}.log")), &fields)
    }
}

/// Elasticsearch takes a dot for nesting, so `app` and `app.kubernetes.io/name` would clash.
fn without_dots(map: &Labels) -> Value {
    map.iter()
        .map(|(key, value)| (key.replace('.', "_"), value.as_str()))
        .collect()
}
