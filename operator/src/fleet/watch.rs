//! Keeps the fleet's pods and nodes current.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use spoolship_crds::PIPELINE_LABEL;
use tracing::warn;

use super::{Agent, Fleet, Member, NodeInfo};
use crate::reconcile::Context;

/// A page is held whole, as text and as objects.
const PAGE_SIZE: u32 = 100;

/// Never returns.
pub async fn watch_cluster(context: &Context) {
    let paged = watcher::Config::default().page_size(PAGE_SIZE);
    let labelled = paged.clone().labels(PIPELINE_LABEL);
    tokio::join!(
        follow(context, &context.pods, labelled),
        follow(context, &context.nodes, paged)
    );
}

trait Mirrored: Resource + Clone + Debug + DeserializeOwned + Send + 'static {
    fn put(&self, fleet: &Fleet);
    fn remove(&self, fleet: &Fleet);
    /// Ends a listing.
    fn keep_only(names: &HashSet<String>, fleet: &Fleet);
}

async fn follow<K: Mirrored>(context: &Context, api: &Api<K>, config: watcher::Config) {
    let fleet = &context.fleet;
    let mut events = pin!(watcher(api.clone(), config).default_backoff());
    let mut listed = HashSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                listed.insert(object.name_any());
                object.put(fleet);
            }
            Ok(Event::InitDone) => K::keep_only(&std::mem::take(&mut listed), fleet),
            Ok(Event::Apply(object)) => object.put(fleet),
            Ok(Event::Delete(object)) => object.remove(fleet),
            Err(error) => {
                context.metrics.watch_errors.inc();
                warn!("a watch failed and will be retried: {error}");
            }
        }
    }
}

impl Mirrored for Pod {
    fn put(&self, fleet: &Fleet) {
        let Some(pod) = Member::of(self).map(Arc::new) else {
            return self.remove(fleet);
        };
        let mut state = fleet.state();
        // Its label may have named another pipeline until now.
        state.agents.retain(|pipeline, agents| {
            if *pipeline != pod.pipeline && agents.remove(&pod.name).is_some() {
                fleet.announce(pipeline);
            }
            !agents.is_empty()
        });
        let agents = state.agents.entry(pod.pipeline.clone()).or_default();
        match agents.get_mut(&pod.name) {
            Some(known) if known.pod == pod => return,
            Some(known) if known.pod.uid == pod.uid => {
                // It did not have to answer while it was starting.
                if pod.is_ready && !known.pod.is_ready {
                    known.failure = None;
                }
                known.pod = pod.clone();
            }
            _ => {
                let agent = Agent {
                    pod: pod.clone(),
                    reading: None,
                    failure: None,
                };
                agents.insert(pod.name.clone(), agent);
            }
        }
        fleet.announce(&pod.pipeline);
    }

    fn remove(&self, fleet: &Fleet) {
        let name = self.name_any();
        fleet.state().agents.retain(|pipeline, agents| {
            if agents.remove(&name).is_some() {
                fleet.announce(pipeline);
            }
            !agents.is_empty()
        });
    }

    fn keep_only(names: &HashSet<String>, fleet: &Fleet) {
        let mut state = fleet.state();
        state.has_listed_pods = true;
        state.agents.retain(|pipeline, agents| {
            agents.retain(|name, _| names.contains(name));
            fleet.announce(pipeline);
            !agents.is_empty()
        });
    }
}

impl Mirrored for Node {
    fn put(&self, fleet: &Fleet) {
        let (name, node) = (self.name_any(), NodeInfo::of(self));
        let before = fleet.state().nodes.insert(name.clone(), node.clone());
        if before.is_some_and(|before| before != node) {
            announce_node(fleet, &name);
        }
    }

    fn remove(&self, fleet: &Fleet) {
        fleet.state().nodes.remove(&self.name_any());
        announce_node(fleet, &self.name_any());
    }

    fn keep_only(names: &HashSet<String>, fleet: &Fleet) {
        let mut state = fleet.state();
        state.has_listed_nodes = true;
        state.nodes.retain(|name, _| names.contains(name));
        let pipelines = state.agents.keys().chain(state.holders.keys());
        pipelines.for_each(|pipeline| fleet.announce(pipeline));
    }
}

fn announce_node(fleet: &Fleet, node: &str) {
    for (pipeline, holders) in &fleet.state().holders {
        if holders.contains_key(node) {
            fleet.announce(pipeline);
        }
    }
}
