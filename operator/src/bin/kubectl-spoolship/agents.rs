//! Which nodes hold a pipeline's spool, and through which pods they can be reached.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use spoolship_crds::ledger::Ledger;
use spoolship_crds::{AGENT_CONTAINER_NAME, PIPELINE_LABEL, ROLE_LABEL, node_of, role};

use crate::cluster::Cluster;
use crate::error::Error;

const NAMESPACE_ADVICE: &str = "if the agents run elsewhere, give --agent-namespace";

/// A node with a spool of the pipeline.
pub struct Node {
    pub name: String,
    /// Those that run, the likeliest to hold the spool first. They all mount the same folder.
    pods: Vec<AgentPod>,
    /// Why none runs, if none does.
    absence: String,
}

pub struct AgentPod {
    pub name: String,
    pub is_draining: bool,
    is_ready: bool,
    is_terminating: bool,
}

impl Node {
    fn without_pod(name: &str) -> Self {
        Self {
            name: name.into(),
            pods: Vec::new(),
            absence: "it holds a spool, and has no agent".into(),
        }
    }

    /// Why it cannot be asked at all.
    pub fn absence(&self) -> Option<Error> {
        (self.pods.is_empty()).then(|| Error::Failed(self.absence.clone()))
    }

    /// Tries each pod until one serves. Gives the error of the first.
    pub async fn through_a_pod<T>(
        &self,
        attempt: impl AsyncFn(&AgentPod) -> Result<T, Error>,
    ) -> Result<(&AgentPod, T), Error> {
        let mut first_error = None;
        for pod in &self.pods {
            match attempt(pod).await {
                Ok(answer) => return Ok((pod, answer)),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        Err(first_error.unwrap_or_else(|| Error::Failed(self.absence.clone())))
    }

    fn add(&mut self, pod: &Pod) {
        let status = pod.status.clone().unwrap_or_default();
        let mut containers = status.container_statuses.into_iter().flatten();
        let container = containers.find(|c| c.name == AGENT_CONTAINER_NAME);
        let container = container.unwrap_or_default();
        let state = container.state.unwrap_or_default();
        if state.running.is_none() {
            let waiting = state.waiting.and_then(|waiting| waiting.reason);
            let ended = state.terminated.and_then(|ended| ended.reason);
            let why = status.reason.or(waiting).or(ended).or(status.phase);
            let why = why.as_deref().unwrap_or("Pending");
            self.absence = format!("its agent does not run: {why}");
            return;
        }
        self.pods.push(AgentPod {
            name: pod.name_any(),
            is_draining: role_of(pod) == Some(role::DRAIN),
            is_ready: container.ready,
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
        });
        (self.pods).sort_by_key(|pod| (pod.is_terminating, !pod.is_ready));
    }
}

/// The nodes of a pipeline that the user named, or the one that they chose. Never none.
pub async fn select(
    cluster: &Cluster,
    pipeline: &str,
    only: Option<&str>,
) -> Result<Vec<Node>, Error> {
    cluster.check_pipeline(pipeline).await?;
    let nodes = find(cluster, pipeline, only).await?;
    match nodes.is_empty() {
        true => Err(none_found(
            cluster,
            &format!("the pipeline {pipeline}"),
            only,
        )),
        false => Ok(nodes),
    }
}

pub fn none_found(cluster: &Cluster, whose: &str, only: Option<&str>) -> Error {
    let place = only.map_or(String::new(), |node| format!(" on a node named {node}"));
    Error::Failed(format!(
        "found no agent or spool of {whose}{place} in the namespace {}; {NAMESPACE_ADVICE}",
        cluster.namespace
    ))
}

/// By name. A node that holds a spool is there even if nothing runs on it.
pub async fn find(
    cluster: &Cluster,
    pipeline: &str,
    only: Option<&str>,
) -> Result<Vec<Node>, Error> {
    let (api, mut nodes) = (cluster.api::<Pod>(), BTreeMap::new());
    let right = format!("{} ({NAMESPACE_ADVICE})", cluster.right("list pods"));
    let labels = format!("{PIPELINE_LABEL}={pipeline},{ROLE_LABEL}!={}", role::REMOVE);
    let list = async |params: &ListParams| api.list(params).await;
    let keep = |pod: Pod| {
        if let Some(name) = node_of(&pod).filter(|_| !has_drained(&pod)) {
            let node = nodes.entry(name.clone());
            node.or_insert_with(|| Node::without_pod(name)).add(&pod);
        }
    };
    cluster.visit(&right, &labels, list, keep).await?;
    for name in holders(cluster, pipeline).await? {
        nodes
            .entry(name)
            .or_insert_with_key(|name| Node::without_pod(name));
    }
    let is_wanted = |node: &Node| only.is_none_or(|name| name == node.name);
    Ok(nodes.into_values().filter(is_wanted).collect())
}

/// The nodes whose spool the operator does not know to be drained.
async fn holders(cluster: &Cluster, pipeline: &str) -> Result<Vec<String>, Error> {
    let (api, mut names) = (cluster.api::<ConfigMap>(), Vec::new());
    let labels = format!("{PIPELINE_LABEL}={pipeline},{ROLE_LABEL}={}", role::LEDGER);
    let list = async |params: &ListParams| api.list(params).await;
    let keep = |config_map: ConfigMap| {
        let ledger = Ledger::decode(&config_map.data.unwrap_or_default());
        names.extend(ledger.undrained().map(|(name, _)| name.clone()));
    };
    cluster
        .visit(&cluster.right("list configmaps"), &labels, list, keep)
        .await?;
    Ok(names)
}

fn role_of(pod: &Pod) -> Option<&str> {
    pod.labels().get(ROLE_LABEL).map(String::as_str)
}

/// A drain succeeds only once its spool is empty.
fn has_drained(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
    role_of(pod) == Some(role::DRAIN) && phase == Some("Succeeded")
}
