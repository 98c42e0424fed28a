//! One container: what its log folder's names say, and what the API server adds.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::event::Origin;
use crate::pods::{ContainerInfo, PodStore};

/// Kubelet keeps the logs of the last two runs; a few more ids cover a backlog.
const MAX_RUN_IDS: usize = 8;

pub struct Container {
    pub namespace: String,
    pub pod: String,
    folder_uid: String,
    pub name: String,
    pub info: Option<ContainerInfo>,
    pub info_unsaved: bool,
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
        let (namespace, rest) = folder.parent()?.file_name()?.to_str()?.split_once('_')?;
        let (pod, uid) = rest.rsplit_once('_')?;
        Some(Self {
            namespace: namespace.to_owned(),
            pod: pod.to_owned(),
            folder_uid: uid.to_owned(),
            name: folder.file_name()?.to_str()?.to_owned(),
            info: None,
            info_unsaved: false,
            gone: false,
        })
    }

    /// Takes the API server's latest word. Returns whether anything has changed.
    pub fn update(&mut self, pods: &PodStore) -> bool {
        let Some(latest) = pods.container(&self.folder_uid, &self.name) else {
            return false;
        };
        let mut info = ContainerInfo::clone(&latest);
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

    /// Whether the API server has told of this run, or of a later one.
    pub fn knows_run(&self, restart: u32) -> bool {
        (self.info.as_ref()).is_some_and(|info| info.ids.range(restart..).next().is_some())
    }

    pub fn run_has_ended(&self, restart: u32) -> bool {
        self.info
            .as_ref()
            .is_some_and(|info| restart < info.ended_runs)
    }

    pub fn origin(&self, folder: &Path, restart: u32, host: &str) -> Origin {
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
            if !info.labels.is_empty() {
                fields["kubernetes"]["labels"] = without_dots(&info.labels);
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
fn without_dots(map: &BTreeMap<String, String>) -> Value {
    map.iter()
        .map(|(key, value)| (key.replace('.', "_"), value.as_str()))
        .collect()
}
