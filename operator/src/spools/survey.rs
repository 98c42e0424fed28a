//! Gathers what is on each node that has, or may have, one of a pipeline's spools.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::ListParams;
use spoolship_crds::ShipperPipeline;
use spoolship_crds::ledger::{Entry, Ledger};

use super::site::{Node, PodView, Site};
use crate::build::{Templates, VIRTUAL_NODE_LABELS};
use crate::error::Error;
use crate::fleet::{Agent, NodeInfo};
use crate::reconcile::Context;

/// The rest wait for the next pass.
const MAX_CONFIRMATIONS: usize = 100;
const PAGE_SIZE: u32 = 250;

/// Also says whether that was every node.
pub async fn sites(
    context: &Context,
    pipeline: &str,
    ledger: &Ledger,
    templates: &Templates,
) -> Result<(BTreeMap<String, Site>, bool), Error> {
    let mut sites: BTreeMap<_, _> = (ledger.nodes.keys())
        .map(|name| (name.clone(), Site::default()))
        .collect();
    for agent in context.fleet.agents(pipeline) {
        if let Some(node) = &agent.pod.node {
            let site = sites.entry(node.clone()).or_default();
            let pods = if agent.pod.role.collects() {
                &mut site.agents
            } else {
                &mut site.workers
            };
            pods.push(view(&agent, templates));
        }
    }
    let (mut unconfirmed, mut confirmations) = (Vec::new(), 0);
    for (name, site) in &mut sites {
        let mut node = context.fleet.node(name);
        // The watch may be behind, and a node that is given up is not looked for again.
        if node.is_none() && confirmations == MAX_CONFIRMATIONS {
            unconfirmed.push(name.clone());
        } else if node.is_none() {
            confirmations += 1;
            let found = context.nodes.get_opt(name).await;
            node = found
                .map_err(Error::api("read a node"))?
                .as_ref()
                .map(NodeInfo::of);
        }
        site.node = node.map(|node| Node {
            uid: node.uid,
            is_ready: node.is_ready,
        });
    }
    for name in &unconfirmed {
        sites.remove(name);
    }
    Ok((sites, unconfirmed.is_empty()))
}

fn view(agent: &Agent, templates: &Templates) -> PodView {
    let pod = &agent.pod;
    PodView {
        name: pod.name.clone(),
        uid: pod.uid.clone(),
        task: pod
            .config_hash
            .as_ref()
            .and_then(|hash| templates.task_of(hash)),
        phase: pod.phase,
        is_scheduled: pod.is_scheduled,
        is_terminating: pod.is_terminating,
        trouble: pod.trouble.clone(),
        created: pod.created,
        reading: agent.reading.clone(),
    }
}

/// For a pipeline whose agents came and went while no operator watched: enters every ready node
/// that `nodeSelector` allows. One without a spool is done with after a single pod.
pub async fn enter_possible_nodes(
    context: &Context,
    pipeline: &ShipperPipeline,
    ledger: &mut Ledger,
) -> Result<(), Error> {
    let wanted = pipeline.spec.agent.node_selector.iter();
    let mut labels: Vec<_> = wanted
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    labels.push("kubernetes.io/os=linux".into());
    labels.extend(VIRTUAL_NODE_LABELS.map(|(key, value)| format!("{key}!={value}")));
    let mut params = ListParams::default()
        .labels(&labels.join(","))
        .limit(PAGE_SIZE);
    loop {
        let page = context.nodes.list_metadata(&params).await;
        let page = page.map_err(Error::api("list nodes"))?;
        for name in page.items.iter().map(ResourceExt::name_any) {
            if let Some(node) = context.fleet.node(&name).filter(|node| node.is_ready) {
                ledger
                    .nodes
                    .entry(name)
                    .or_insert_with(|| Entry::new(&node.uid));
            }
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
