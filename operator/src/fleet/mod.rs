//! What the operator knows of agents and nodes, kept in memory by watches and by asking the agents.

mod ask;
mod member;
mod poll;
mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use jiff::{SignedDuration, Timestamp};
use spoolship_crds::report::AgentReport;

pub use member::{Member, NodeInfo, Phase, Role};
pub use poll::poll_agents;
pub use watch::watch_cluster;

/// An older answer says nothing about the present.
const READING_LIFE: SignedDuration = SignedDuration::from_secs(45);
/// A reconcile's cost grows with the pipeline, so a large one gathers its changes for longer.
const ANNOUNCEMENT_DELAY_PER_POD: Duration = Duration::from_millis(1);

/// An agent's last answer.
#[derive(Clone, Debug)]
pub struct Reading {
    pub report: Arc<AgentReport>,
    pub at: Timestamp,
}

/// A pod of a pipeline, and how asking it went.
#[derive(Clone, Debug)]
pub struct Agent {
    pub pod: Arc<Member>,
    /// Stays when a later question fails. An agent that waits for the spool has none.
    pub reading: Option<Reading>,
    /// Why the last two questions got no answer.
    pub failure: Option<Arc<str>>,
}

impl Agent {
    /// The last answer, unless it is old or the agent has since stopped answering.
    pub fn current_reading(&self, now: Timestamp) -> Option<&Reading> {
        let answers = self.failure.is_none() && self.pod.is_serving();
        let is_recent = |reading: &&Reading| now.duration_since(reading.at) < READING_LIFE;
        self.reading.as_ref().filter(|_| answers).filter(is_recent)
    }
}

/// What a node's spool held when its agent last answered. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LastKnown {
    pub queued_events: Option<u64>,
    pub dead_letters: Option<u64>,
}

/// By node.
pub type Holders = BTreeMap<String, LastKnown>;

pub struct Fleet {
    state: Mutex<State>,
    /// The pipelines that are yet to be announced, and since when.
    changed: Mutex<HashMap<String, Instant>>,
    changes: UnboundedSender<String>,
}

#[derive(Default)]
struct State {
    /// By pipeline, then by the pod's name.
    agents: HashMap<String, BTreeMap<String, Agent>>,
    nodes: HashMap<String, NodeInfo>,
    holders: HashMap<String, Arc<Holders>>,
    /// By pipeline, the last loss that its status does not tell of yet.
    losses: HashMap<String, String>,
    has_listed_pods: bool,
    has_listed_nodes: bool,
}

impl Fleet {
    /// The receiver names each pipeline whose pods have changed, or one of whose nodes has.
    pub fn new() -> (Self, UnboundedReceiver<String>) {
        let (changes, receiver) = unbounded();
        let (state, changed) = Default::default();
        (
            Self {
                state,
                changed,
                changes,
            },
            receiver,
        )
    }

    /// Until this holds, the absence of a pod or a node means nothing.
    pub fn is_listed(&self) -> bool {
        let state = self.state();
        state.has_listed_pods && state.has_listed_nodes
    }

    pub fn agents(&self, pipeline: &str) -> Vec<Agent> {
        let state = self.state();
        let agents = state.agents.get(pipeline).into_iter().flatten();
        agents.map(|(_, agent)| agent.clone()).collect()
    }

    pub fn node(&self, name: &str) -> Option<NodeInfo> {
        self.state().nodes.get(name).cloned()
    }

    /// Those that have a pod or a spool.
    pub fn pipeline_names(&self) -> BTreeSet<String> {
        let state = self.state();
        state
            .agents
            .keys()
            .chain(state.holders.keys())
            .cloned()
            .collect()
    }

    /// The nodes whose spool is not known to be drained, whether or not a pod runs there.
    pub fn holders(&self, pipeline: &str) -> Arc<Holders> {
        let state = self.state();
        state.holders.get(pipeline).cloned().unwrap_or_default()
    }

    pub fn set_holders(&self, pipeline: &str, holders: Holders) {
        let mut state = self.state();
        if holders.is_empty() {
            state.holders.remove(pipeline);
        } else {
            state.holders.insert(pipeline.into(), holders.into());
        }
    }

    pub fn note_loss(&self, pipeline: &str, note: &str) {
        self.state().losses.insert(pipeline.into(), note.into());
    }

    pub fn take_loss(&self, pipeline: &str) -> Option<String> {
        self.state().losses.remove(pipeline)
    }

    /// Asks for a reconcile. A burst of these makes one.
    pub fn announce(&self, pipeline: &str) {
        let mut changed = self.changed.lock().unwrap_or_else(PoisonError::into_inner);
        changed.entry(pipeline.into()).or_insert_with(Instant::now);
    }

    fn send_announcements(&self) {
        let state = self.state();
        let mut changed = self.changed.lock().unwrap_or_else(PoisonError::into_inner);
        changed.retain(|pipeline, since| {
            let pods = state.agents.get(pipeline).map_or(0, BTreeMap::len);
            let is_due = since.elapsed() >= ANNOUNCEMENT_DELAY_PER_POD * pods as u32;
            if is_due {
                // The receiver goes only when the operator stops.
                let _ = self.changes.unbounded_send(pipeline.clone());
            }
            !is_due
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
