//! `kubectl spoolship explain`: where one pod's logs are.
//!
//! The API server says which pipelines select the pod, and the agents on its node say the rest.

#[cfg(test)]
mod tests;
mod view;

use std::collections::BTreeMap;
use std::path::Path;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::DynamicObject;
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use spoolship_crds::explain::{ContainerTrace, Destination, PodTrace, Subject, Verdict};
use spoolship_crds::report::AgentReport;
use spoolship_crds::{
    AGENT_CONFIG_DIR, AGENT_CONFIG_FILE, DEFAULT_POD_LOG_ROOT, ShipperPipelineSpec,
};

use crate::agents::{self, Node};
use crate::cli::{ExplainArgs, Format};
use crate::cluster::Cluster;
use crate::error::Error;
use crate::exec::{self, Invocation};
use crate::fan_out::{Misses, on_each};
use crate::report::Reports;
use crate::spec_problem::SpecProblem;
use crate::text::{print, safe_json};

/// A static pod's log folder is named after this hash, not after its mirror's UID.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    namespace: String,
    pod: String,
    exists: bool,
    node: Option<String>,
    /// `None` if all nodes were asked.
    asked_node: Option<String>,
    #[serde(skip)]
    may_have_moved: bool,
    agent_namespace: String,
    pipelines: Vec<PipelinePart>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct PipelinePart {
    name: String,
    is_being_deleted: bool,
    spec_problem: Option<SpecProblem>,
    /// By container. Empty for a pod that no longer exists, and under an invalid spec.
    selection: BTreeMap<String, Verdict>,
    /// By output.
    destinations: BTreeMap<String, String>,
    /// The pod's node, or else those that have something of it or cannot say.
    nodes: Vec<NodePart>,
    /// `None` if its agents were not looked for, or could not be listed.
    nodes_asked: Option<usize>,
    /// Why its spec or its agents say nothing here.
    error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodePart {
    name: String,
    trace: Option<PodTrace>,
    agent: Option<AgentReport>,
    error: Option<String>,
}

struct Inquiry<'a> {
    cluster: &'a Cluster,
    args: &'a ExplainArgs,
    namespace: String,
    name: String,
    pod: Option<Pod>,
    namespace_labels: Option<BTreeMap<String, String>>,
    reports: Reports<'a>,
}

pub async fn run(cluster: &Cluster, args: &ExplainArgs) -> Result<(), Error> {
    let inquiry = Inquiry::begin(cluster, args).await?;
    let (mut pipelines, mut misses) = (Vec::new(), Misses::default());
    let mut unlisted = Ok(());
    for object in cluster.pipelines(None).await? {
        let (mut part, reads_files) = inquiry.read_spec(&object);
        let should_ask = reads_files && inquiry.may_have_logs();
        if should_ask && let Err(error) = inquiry.ask_nodes(&mut part, &mut misses).await {
            part.error = Some(error.to_string());
            unlisted = Err(error);
        }
        pipelines.push(part);
    }
    let asked = pipelines.iter().filter_map(|part| part.nodes_asked).sum();
    let explanation = Explanation {
        namespace: inquiry.namespace.clone(),
        pod: inquiry.name.clone(),
        exists: inquiry.pod.is_some(),
        node: inquiry.own_node().cloned(),
        asked_node: inquiry.asked_node().cloned(),
        may_have_moved: inquiry.may_have_moved(),
        agent_namespace: cluster.namespace.clone(),
        pipelines,
    };
    print(match args.format {
        Format::Text => view::text(&explanation),
        Format::Json => safe_json(&format!("{:#}\n", serde_json::json!(explanation))),
    })
    .await?;
    unlisted.and(misses.check(asked))?;
    if explanation.exists || explanation.pipelines.iter().any(|p| !p.nodes.is_empty()) {
        return Ok(());
    }
    let rest = match (asked, &args.node) {
        (0, only) => agents::none_found(cluster, "any pipeline", only.as_deref()).to_string(),
        (_, Some(node)) => format!("{node} holds nothing of one"),
        (_, None) => "no spool holds anything of one".into(),
    };
    let Explanation { namespace, pod, .. } = explanation;
    let words = format!("there is no pod {namespace}/{pod}, and {rest}");
    Err(Error::Failed(words))
}

impl<'a> Inquiry<'a> {
    async fn begin(cluster: &'a Cluster, args: &'a ExplainArgs) -> Result<Self, Error> {
        let (namespace, name) = &args.pod(cluster.client.default_namespace())?;
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
        let right = format!("get pods in the namespace {namespace}");
        let pod = cluster.call(&right, pods.get_opt(name)).await?;
        let namespaces = Api::<Namespace>::all(cluster.client.clone());
        let found = cluster.call("get namespaces", namespaces.get_opt(namespace));
        let namespace_labels = match found.await {
            Err(Error::Forbidden { .. }) => None,
            found => found?.map(|namespace| namespace.labels().clone()),
        };
        Ok(Self {
            cluster,
            args,
            namespace: namespace.clone(),
            name: name.clone(),
            pod,
            namespace_labels,
            reports: Reports::new(cluster),
        })
    }

    fn own_node(&self) -> Option<&String> {
        self.pod.as_ref()?.spec.as_ref()?.node_name.as_ref()
    }

    /// A StatefulSet's pod keeps its name when it moves.
    fn may_have_moved(&self) -> bool {
        let mut owners = self.pod.iter().flat_map(Pod::owner_references);
        owners.any(|owner| owner.kind == "StatefulSet")
    }

    /// A new pod that waits for a node is not worth a search of every spool.
    fn may_have_logs(&self) -> bool {
        let is_placed = self.asked_node().is_some() || self.args.all_nodes;
        is_placed || self.pod.is_none() || self.may_have_moved()
    }

    /// `None` stands for all.
    fn asked_node(&self) -> Option<&String> {
        let own = self.own_node().filter(|_| !self.args.all_nodes);
        self.args.node.as_ref().or(own)
    }

    /// Also says whether the pipeline may read any pod's logs.
    fn read_spec(&self, object: &DynamicObject) -> (PipelinePart, bool) {
        let mut part = PipelinePart {
            name: object.name_any(),
            is_being_deleted: object.metadata.deletion_timestamp.is_some(),
            spec_problem: SpecProblem::of(object),
            ..PipelinePart::default()
        };
        // No agent runs an invalid spec, so only the agents can say what happens.
        if matches!(part.spec_problem, Some(SpecProblem::InvalidSpec(_))) {
            return (part, true);
        }
        match ShipperPipelineSpec::deserialize(&object.data["spec"]) {
            Ok(spec) => {
                part.selection = self.selection(&spec);
                part.destinations = destinations(&spec);
                if !(spec.inputs.iter()).any(|it| it.containers.is_some() || it.files.is_some()) {
                    return (part, false);
                }
            }
            Err(error) => part.error = Some(format!("this plugin cannot read its spec: {error}")),
        }
        (part, true)
    }

    async fn ask_nodes(&self, part: &mut PipelinePart, misses: &mut Misses) -> Result<(), Error> {
        let only = self.asked_node().map(String::as_str);
        let nodes = agents::find(self.cluster, &part.name, only).await?;
        part.nodes_asked = Some(nodes.len());
        let mut answers = on_each(&nodes, |node| self.ask(node));
        while let Some((node, (trace, agent))) = answers.next().await {
            let is_empty = trace.as_ref().is_ok_and(is_empty);
            if is_empty && Some(&node.name) != self.own_node() {
                continue;
            }
            let error = trace.as_ref().err().or(agent.as_ref().err());
            if let Some(error) = error {
                misses.add(&format!("{} ({})", node.name, part.name), error.clone());
            }
            part.nodes.push(NodePart {
                name: node.name.clone(),
                error: error.map(Error::to_string),
                trace: trace.ok(),
                agent: agent.ok(),
            });
        }
        part.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(())
    }

    async fn ask(&self, node: &Node) -> (Result<PodTrace, Error>, Result<AgentReport, Error>) {
        let manifest = format!("{AGENT_CONFIG_DIR}/{AGENT_CONFIG_FILE}");
        let pod = format!("{}/{}", self.namespace, self.name);
        let invocation = Invocation::new(&["explain", &manifest, &pod]);
        let (mut trace, agent) = tokio::join!(
            exec::report(self.cluster, node, &invocation),
            node.report(async |pod| self.reports.of(pod).await)
        );
        let agent = agent.map(|(_, report)| report);
        if let Ok(trace) = &mut trace {
            confirm_topics(trace, agent.as_ref().ok());
        }
        (trace, agent)
    }

    fn selection(&self, spec: &ShipperPipelineSpec) -> BTreeMap<String, Verdict> {
        let Some((pod, own)) = self
            .pod
            .as_ref()
            .and_then(|pod| Some((pod, pod.spec.as_ref()?)))
        else {
            return BTreeMap::new();
        };
        let (namespace, name) = (&self.namespace, &self.name);
        let uid = (pod.annotations().get(MIRROR_ANNOTATION).cloned()).or(pod.uid());
        let folder = format!("{namespace}_{name}_{}", uid.unwrap_or_default());
        let folder = Path::new(DEFAULT_POD_LOG_ROOT).join(folder);
        let lasting = own.init_containers.iter().flatten().chain(&own.containers);
        let ephemeral = own.ephemeral_containers.iter().flatten();
        let names = lasting
            .map(|it| &it.name)
            .chain(ephemeral.map(|it| &it.name));
        let judge = |name: &String| {
            let subject = Subject {
                namespace,
                name,
                folder: &folder.join(name),
                labels: pod.labels(),
                annotations: pod.annotations(),
                namespace_labels: self.namespace_labels.as_ref(),
                is_in_agents_namespace: *namespace == self.cluster.namespace,
            };
            (name.clone(), subject.verdict(&spec.inputs))
        };
        names.map(judge).collect()
    }
}

fn destinations(spec: &ShipperPipelineSpec) -> BTreeMap<String, String> {
    let outputs = spec.outputs.iter();
    let described = outputs.map(|it| (it.name.clone(), Destination::of(it).to_string()));
    described.collect()
}

/// Leaves in each trial only the topics that the agent has seen take events.
fn confirm_topics(trace: &mut PodTrace, agent: Option<&AgentReport>) {
    let trials = trace.containers.iter_mut().flat_map(|it| &mut it.trial);
    for trial in trials.flat_map(|trial| &mut trial.outputs) {
        let mut outputs = agent.iter().flat_map(|agent| &agent.outputs);
        trial.confirm_topics(outputs.find(|output| output.name == trial.name));
    }
}

fn was_read(container: &ContainerTrace) -> bool {
    container.files.iter().any(|file| file.read_bytes.is_some())
}

fn is_empty(trace: &PodTrace) -> bool {
    let waiting = trace
        .outputs
        .iter()
        .any(|it| it.queued_events > 0 || it.dead_letters > 0);
    let is_followed = |it: &ContainerTrace| it.input.is_some() || was_read(it);
    !trace.containers.iter().any(is_followed) && !waiting && !trace.is_partial
}
