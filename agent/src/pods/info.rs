//! What is kept of a pod: as much as events and selectors need.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use serde::{Deserialize, Serialize};

/// A static pod's folder is named after this hash, not after its mirror's UID.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

pub type Labels = BTreeMap<String, String>;

/// One container and its pod. It is stored with the positions, so that it outlives both.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerInfo {
    pub pod_uid: String,
    pub labels: Labels,
    /// Only those that are attached to events, or that speak to the agent.
    pub annotations: Labels,
    /// Known only where a selector asks for them.
    pub namespace_labels: Option<Labels>,
    /// The names of the objects that own the pod, by kind.
    pub owners: Labels,
    pub image: Option<String>,
    /// The runtime's id of each run, by restart count.
    pub ids: BTreeMap<u32, String>,
    /// The runs with a restart count below this have ended.
    pub ended_runs: u32,
}

/// The UID in the name of the pod's log folder.
pub fn folder_uid(pod: &Pod) -> String {
    let mirror = (pod.metadata.annotations.as_ref()).and_then(|a| a.get(MIRROR_ANNOTATION));
    mirror
        .or(pod.metadata.uid.as_ref())
        .cloned()
        .unwrap_or_default()
}

/// Each of the pod's containers, by name.
pub fn containers(
    pod: &Pod,
    keeps_annotation: impl Fn(&str) -> bool,
) -> BTreeMap<String, ContainerInfo> {
    let mut annotations = pod.metadata.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| keeps_annotation(key));
    let shared = ContainerInfo {
        pod_uid: pod.metadata.uid.clone().unwrap_or_default(),
        labels: pod.metadata.labels.clone().unwrap_or_default(),
        annotations,
        owners: owners(pod),
        ..ContainerInfo::default()
    };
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
    let described = images.map(|(name, image)| {
        let mut info = ContainerInfo {
            image: image.clone(),
            ..shared.clone()
        };
        if let Some(status) = statuses
            .clone()
            .flatten()
            .flatten()
            .find(|s| s.name == *name)
        {
            add_runs(&mut info, status);
        }
        (name.clone(), info)
    });
    described.collect()
}

/// A Deployment and a CronJob are told from the names that they give, which needs no more rights.
fn owners(pod: &Pod) -> Labels {
    let references = pod.metadata.owner_references.iter().flatten();
    let mut controllers = references.filter(|owner| owner.controller == Some(true));
    let Some(owner) = controllers.find(|owner| owner.kind != "Node") else {
        return Labels::new();
    };
    let mut owners = Labels::from([(owner.kind.clone(), owner.name.clone())]);
    let (stem, suffix) = owner.name.rsplit_once('-').unwrap_or_default();
    let template_hash = pod
        .metadata
        .labels
        .as_ref()
        .and_then(|l| l.get("pod-template-hash"));
    // A CronJob's suffix is the minute that the Job was due, counted from 1970.
    let created_minute =
        (pod.metadata.creation_timestamp.as_ref()).map_or(0, |t| t.0.as_second() / 60);
    let is_recent =
        |minute: i64| (created_minute - 30 * 24 * 60..=created_minute + 1).contains(&minute);
    match owner.kind.as_str() {
        "ReplicaSet" if template_hash.is_some_and(|hash| hash == suffix) => {
            owners.insert("Deployment".into(), stem.into());
        }
        "Job" if suffix.parse().is_ok_and(is_recent) => {
            owners.insert("CronJob".into(), stem.into());
        }
        _ => {}
    }
    owners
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn app(metadata: Value, status: Value) -> ContainerInfo {
        let mut status = status;
        for (key, value) in [
            ("name", json!("app")),
            ("image", json!("")),
            ("imageID", json!("")),
            ("ready", json!(true)),
        ] {
            status[key] = value;
        }
        let pod = json!({
            "metadata": metadata,
            "spec": {"containers": [{"name": "app"}]},
            "status": {"containerStatuses": [status]},
        });
        containers(&serde_json::from_value(pod).unwrap(), |_| true)
            .remove("app")
            .unwrap()
    }

    #[test]
    fn the_owning_workload_follows_from_the_controller() {
        for (kind, name, expected) in [
            (
                "ReplicaSet",
                "cart-web-5d4f",
                json!({"ReplicaSet": "cart-web-5d4f", "Deployment": "cart-web"}),
            ),
            ("ReplicaSet", "by-hand", json!({"ReplicaSet": "by-hand"})),
            (
                "Job",
                "backup-29455380",
                json!({"Job": "backup-29455380", "CronJob": "backup"}),
            ),
            ("Job", "backup-20260102", json!({"Job": "backup-20260102"})),
            ("Node", "node1", json!({})),
        ] {
            let metadata = json!({
                "creationTimestamp": "2026-01-02T03:00:05Z",
                "labels": {"pod-template-hash": "5d4f"},
                "ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": "u", "controller": true}],
            });
            assert_eq!(
                json!(app(metadata, json!({"restartCount": 0})).owners),
                expected
            );
        }
    }

    #[test]
    fn each_run_keeps_its_own_id() {
        let ended = |id| json!({"terminated": {"exitCode": 1, "containerID": id}});
        let running =
            json!({"restartCount": 3, "containerID": "cri-o://c", "lastState": ended("cri-o://b")});
        let info = app(json!({}), running);
        assert_eq!(
            (json!(info.ids), info.ended_runs),
            (json!({"2": "b", "3": "c"}), 3)
        );

        let backing_off =
            json!({"restartCount": 3, "containerID": "cri-o://c", "lastState": ended("cri-o://c")});
        let info = app(json!({}), backing_off);
        assert_eq!((json!(info.ids), info.ended_runs), (json!({"3": "c"}), 4));
    }
}
