//! Which nodes hold a pipeline's spool, and through which pods they can be reached.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use spoolship_crds::ledger::Ledger;
use spoolship_crds::report::AgentReport;
use spoolship_crds::{AGENT_CONTAINER_NAME, PIPELINE_LABEL, ROLE_LABEL, node_of, role};

use crate::cluster::Cluster;
use crate::error::Error;
use crate::report::Reports;

const NAMESPACE_ADVICE: &str = "if the agents run elsewhere, give --agent-namespace";
const WAITING: &str = "its agent is waiting for the spool, which another process holds";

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

    /// The report of the agent that has the spool. During a rollout the node has a second one,
    /// whose figures are empty.
    pub async fn report(
        &self,
        ask: impl AsyncFn(&str) -> Result<AgentReport, Error>,
    ) -> Result<(&AgentPod, AgentReport), Error> {
        let (mut first_error, mut waiting) = (None, Vec::new());
        for pod in &self.pods {
            match ask(&pod.name).await {
                Ok(report) if report.waiting => waiting.push(pod),
                Ok(report) => return Ok((pod, report)),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        // The spool may have changed hands between two questions.
        for &pod in &waiting {
            if let Ok(report) = ask(&pod.name).await
                && !report.waiting
            {
                return Ok((pod, report));
            }
        }
        let failure = first_error.or_else(|| self.absence());
        Err(failure.unwrap_or_else(|| Error::Failed(WAITING.into())))
    }

    /// Tries each pod until one serves, and gives the error of the first. The one that has the
    /// spool goes first, since its manifest is the one in effect. A user who may not ask which
    /// that is gets the likeliest.
    pub async fn through_a_pod<T>(
        &self,
        cluster: &Cluster,
        attempt: impl AsyncFn(&AgentPod) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut pods = Vec::from_iter(&self.pods);
        if pods.len() > 1 {
            let reports = Reports::new(cluster);
            if let Ok((holder, _)) = self.report(async |pod| reports.of(pod).await).await {
                pods.sort_by_key(|pod| pod.name != holder.name);
            }
        }
        let mut first_error = None;
        for pod in pods {
            match attempt(pod).await {
                Ok(answer) => return Ok(answer),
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
    cluster.pipelines(Some(pipeline)).await?;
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

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// `answers` are given in turn, whichever pod is asked: whether it is waiting, or an error.
    async fn holder(pods: &[&str], answers: &[Result<bool, &str>]) -> Result<String, String> {
        let mut node = Node::without_pod("n");
        node.pods.extend(pods.iter().map(|name| AgentPod {
            name: (*name).into(),
            is_draining: false,
            is_ready: true,
            is_terminating: false,
        }));
        let answers = RefCell::new(answers.iter());
        let ask = async |_: &str| {
            let answer = *answers.borrow_mut().next().expect("an answer");
            let waiting = answer.map_err(|error| Error::Failed(error.into()))?;
            Ok(AgentReport {
                waiting,
                ..AgentReport::default()
            })
        };
        let found = node.report(ask).await.map_err(|error| error.to_string())?;
        Ok(found.0.name.clone())
    }

    #[tokio::test]
    async fn a_waiting_agents_report_is_never_the_nodes() {
        let (waits, holds, fails) = (Ok(true), Ok(false), Err("no answer"));
        let both = ["agent", "bridge"];
        assert_eq!(holder(&both, &[waits, holds]).await, Ok("bridge".into()));
        let handed_over = holder(&both, &[waits, fails, holds]).await;
        assert_eq!(handed_over, Ok("agent".into()));
        let silent = holder(&both, &[waits, fails, waits]).await;
        assert_eq!(silent, Err("no answer".into()));
        let alone = holder(&["agent"], &[waits, waits]).await;
        assert_eq!(alone, Err(WAITING.into()));
    }
}
