//! The pods that drain and remove the spool of a node that a pipeline leaves.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::ResourceExt;
use spoolship_crds::{
    AGENT_CONFIG_FILE, AgentSpec, ROLE_LABEL, ShipperPipeline, ShipperPipelineSpec, role,
};

use super::placement::only_on;
use super::{
    CONFIG_LABEL, SAFE_TO_EVICT, agent_manifest, hash, labels, pod, pod_metadata, volumes,
};
use crate::settings::Settings;

/// Where a removing pod has `spool.hostPath`. A folder cannot be deleted where it is mounted.
const SPOOLS_DIR: &str = "/var/lib/spools";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Drain,
    /// Reads the files to their ends first.
    FinishAndDrain,
    /// Refuses a spool that is not drained.
    Remove,
    Discard,
}

impl Task {
    pub fn drains(self) -> bool {
        matches!(self, Self::Drain | Self::FinishAndDrain)
    }

    fn role(self) -> &'static str {
        if self.drains() {
            role::DRAIN
        } else {
            role::REMOVE
        }
    }
}

/// The pod for each task, but for its node. An invalid spec has none for draining.
pub struct Templates {
    pipeline: String,
    pods: BTreeMap<Task, Pod>,
    /// The drains' own, since a foreground deletion removes that of the agents.
    pub config_map: Option<ConfigMap>,
}

/// A pipeline's name has no dot, so these names are no other pipeline's.
pub fn ledger_metadata(pipeline: &ShipperPipeline, settings: &Settings) -> ObjectMeta {
    let folder = hash(&pipeline.spec.spool.host_path);
    let name = format!("spoolship-{}.spools-{:.8}", pipeline.name_any(), folder);
    unowned(pipeline, settings, name, role::LEDGER)
}

fn unowned(
    pipeline: &ShipperPipeline,
    settings: &Settings,
    name: String,
    role: &str,
) -> ObjectMeta {
    let mut labels = labels(pipeline);
    labels.insert(ROLE_LABEL.into(), role.into());
    ObjectMeta {
        name: Some(name),
        namespace: Some(settings.namespace.clone()),
        labels: Some(labels),
        ..ObjectMeta::default()
    }
}

impl Templates {
    /// Of an invalid pipeline, only the name, the uid and `spool.hostPath` are relied on.
    pub fn new(pipeline: &ShipperPipeline, is_valid: bool, settings: &Settings) -> Self {
        let mut templates = Self {
            pipeline: pipeline.name_any(),
            pods: BTreeMap::new(),
            config_map: None,
        };
        for task in [Task::Remove, Task::Discard] {
            let pod = removing_pod(pipeline, settings, task);
            templates.add(task, pod, pipeline);
        }
        if is_valid {
            let manifest = agent_manifest(pipeline);
            let name = format!("spoolship-{}.drain-{}", templates.pipeline, hash(&manifest));
            for task in [Task::Drain, Task::FinishAndDrain] {
                let pod = draining_pod(pipeline, settings, name.clone(), task);
                templates.add(task, pod, pipeline);
            }
            templates.config_map = Some(ConfigMap {
                metadata: unowned(pipeline, settings, name, role::DRAIN),
                immutable: Some(true),
                data: Some([(AGENT_CONFIG_FILE.into(), manifest)].into()),
                binary_data: None,
            });
        }
        templates
    }

    fn add(&mut self, task: Task, mut pod: Pod, pipeline: &ShipperPipeline) {
        pod.labels_mut()
            .insert(ROLE_LABEL.into(), task.role().into());
        (pod.annotations_mut().entry(SAFE_TO_EVICT.into())).or_insert_with(|| "true".into());
        if let Some(spec) = &mut pod.spec {
            spec.node_selector = None;
            spec.tolerations = Some(vec![pod::every_taint()]);
            spec.affinity = None;
        }
        // With the uid, what a namesake's pod has achieved counts for nothing.
        let content = serde_json::json!([pod, pipeline.uid()]).to_string();
        pod.labels_mut().insert(CONFIG_LABEL.into(), hash(&content));
        self.pods.insert(task, pod);
    }

    /// The task of a pod with this hash, unless that pod is out of date.
    pub fn task_of(&self, config_hash: &str) -> Option<Task> {
        let matches = |pod: &Pod| {
            pod.labels()
                .get(CONFIG_LABEL)
                .is_some_and(|it| it == config_hash)
        };
        (self.pods.iter()).find_map(|(task, pod)| matches(pod).then_some(*task))
    }

    /// Its name follows from its node, so that making it twice makes one. The controller keeps the
    /// DaemonSet, whose selector matches, from adopting it.
    pub fn pod(&self, task: Task, node: &str, controller: &OwnerReference) -> Option<Pod> {
        let mut pod = self.pods.get(&task)?.clone();
        let name = format!(
            "spoolship-{}-{}-{:.10}",
            self.pipeline,
            task.role(),
            hash(node)
        );
        pod.metadata.name = Some(name);
        pod.metadata.owner_references = Some(vec![controller.clone()]);
        pod.spec.as_mut()?.affinity = Some(only_on(node));
        Some(pod)
    }
}

fn draining_pod(
    pipeline: &ShipperPipeline,
    settings: &Settings,
    config_map: String,
    task: Task,
) -> Pod {
    let mut spec = pod::spec(pipeline, settings, config_map);
    spec.restart_policy = Some("OnFailure".into());
    for container in &mut spec.containers {
        let mut args = pod::arguments("retire");
        if task == Task::FinishAndDrain {
            args.push(format!(
                "--finish-files={}",
                pipeline.uid().unwrap_or_default()
            ));
        }
        container.args = Some(args);
        // Without the inputs' ports it is no endpoint of the Service.
        container.ports = Some(vec![pod::metrics_port()]);
    }
    Pod {
        metadata: pod_metadata(pipeline, settings, String::new(), None),
        spec: Some(spec),
        status: None,
    }
}

/// Takes from the spec only what access to the folder needs, so that little can keep it from running.
fn removing_pod(pipeline: &ShipperPipeline, settings: &Settings, task: Task) -> Pod {
    let agent = AgentSpec {
        se_linux_options: pipeline.spec.agent.se_linux_options.clone(),
        ..AgentSpec::default()
    };
    let spec = ShipperPipelineSpec {
        agent,
        ..ShipperPipelineSpec::default()
    };
    let bare = ShipperPipeline::new(&pipeline.name_any(), spec);
    let (volume, mount) = volumes::spools(&pipeline.spec.spool.host_path, SPOOLS_DIR);
    let mut spec = PodSpec {
        volumes: Some(vec![volume]),
        restart_policy: Some("Never".into()),
        ..pod::spec(&bare, settings, String::new())
    };
    for container in &mut spec.containers {
        let folder = format!("--data-dir={SPOOLS_DIR}/{}", pipeline.name_any());
        let mut args = vec!["spool".into(), "remove".into(), folder];
        args.extend((task == Task::Discard).then(|| "--discard".into()));
        container.args = Some(args);
        container.volume_mounts = Some(vec![mount.clone()]);
        (container.ports, container.startup_probe) = (None, None);
        (container.liveness_probe, container.readiness_probe) = (None, None);
    }
    let metadata = ObjectMeta {
        labels: Some(labels(pipeline)),
        ..ObjectMeta::default()
    };
    Pod {
        metadata,
        spec: Some(spec),
        status: None,
    }
}
