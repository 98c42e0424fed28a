//! Decides the next step of a rollout on each node. It is pure, and reads all of its state from the
//! pods, so an operator can stop or start at any step.
//!
//! | The node has | Next |
//! |---|---|
//! | An outdated agent | Start a bridge, if `maxUnavailable` allows. |
//! | That, and a bridge that holds the log files open | Delete the agent. The DaemonSet replaces it. |
//! | The bridge, and a current agent that holds them | Delete the bridge. |

use jiff::{SignedDuration, Timestamp};

use crate::fleet::Member;

/// A bridge that has ended beside a pod that cannot be scheduled is replaced once it is this old.
const RETRY_DELAY: SignedDuration = SignedDuration::from_secs(20);

/// A node, and the pipeline's agents on it.
#[derive(Clone, Copy, Default)]
pub struct Site<'a> {
    pub is_node_ready: bool,
    /// Whether the node has had an agent, and is not being drained.
    pub needs_reader: bool,
    /// The DaemonSet's pod, unless that is terminating.
    pub agent: Option<&'a Member>,
    pub bridge: Option<&'a Member>,
}

impl Site<'_> {
    /// Whether the node counts against `maxUnavailable`. One that is down does not, so that it
    /// cannot hold up the others.
    fn is_unavailable(&self) -> bool {
        let is_settled = self.bridge.is_none() && self.agent.is_some_and(|agent| agent.is_ready);
        self.is_node_ready && !is_settled
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step<'a> {
    /// Start a bridge beside this agent.
    StartBridge(&'a Member),
    /// Start one beside a current agent that cannot be scheduled, since the last bridge has gone.
    RestoreBridge(&'a Member),
    /// Delete `from`, since `to` is there to read in its place.
    HandOver { from: &'a Member, to: &'a Member },
    /// Delete an outdated agent that is reading nothing.
    DeleteIdleAgent(&'a Member),
    /// Delete an outdated agent whose node has no place for a bridge, and say why.
    ReplaceWithoutBridge(&'a Member, &'a str),
    /// Delete a bridge that is of no use.
    DeleteBridge(&'a Member),
}

impl<'a> Step<'a> {
    /// The DaemonSet's pod that this step leads to replacing, if any.
    pub fn replaced_agent(&self) -> Option<&'a Member> {
        match *self {
            Self::HandOver { from, .. } => (!from.is_bridge()).then_some(from),
            Self::StartBridge(agent)
            | Self::DeleteIdleAgent(agent)
            | Self::ReplaceWithoutBridge(agent, _) => Some(agent),
            Self::RestoreBridge(_) | Self::DeleteBridge(_) => None,
        }
    }
}

pub struct Planner<'a> {
    /// The hash of the DaemonSet's present template.
    pub revision: &'a str,
    pub max_unavailable: usize,
    /// How many nodes should run an agent.
    pub desired: usize,
    /// How many run one and should not.
    pub misscheduled: usize,
    pub now: Timestamp,
}

impl Planner<'_> {
    /// The sites must come in a fixed order. A plan that is made before the watch shows the last
    /// one's steps then repeats them, rather than starting on further nodes.
    pub fn plan<'a>(&self, sites: &[Site<'a>]) -> Vec<Step<'a>> {
        let with_agent = sites.iter().filter(|site| site.agent.is_some()).count();
        let has_all_agents = with_agent >= self.desired + self.misscheduled;
        let busy = sites.iter().filter(|site| site.is_unavailable());
        let unavailable = busy.count() + self.desired.saturating_sub(sites.len());
        let mut room = self.max_unavailable.saturating_sub(unavailable);

        let mut steps = Vec::new();
        for site in sites {
            let outdated = site.agent.filter(|agent| !self.is_current(agent));
            match (site.bridge, outdated) {
                (Some(bridge), _) => steps.extend(self.with_bridge(site, bridge, has_all_agents)),
                // The agent may well be reading, and would be stopped before a bridge could start.
                (None, Some(_)) if !site.is_node_ready => {}
                (None, Some(agent)) if !agent.holds_files() => {
                    steps.push(Step::DeleteIdleAgent(agent));
                }
                (None, Some(agent)) if !agent.is_ready => steps.push(Step::StartBridge(agent)),
                (None, Some(agent)) if room > 0 => {
                    room -= 1;
                    steps.push(Step::StartBridge(agent));
                }
                (None, Some(_)) => {}
                (None, None) => {
                    let stuck = site.agent.filter(|agent| agent.is_unschedulable());
                    let is_due = site.is_node_ready && site.needs_reader;
                    steps.extend(stuck.filter(|_| is_due).map(Step::RestoreBridge));
                }
            }
        }
        steps
    }

    fn with_bridge<'a>(
        &self,
        site: &Site<'a>,
        bridge: &'a Member,
        has_all_agents: bool,
    ) -> Option<Step<'a>> {
        if bridge.is_terminating {
            return None;
        }
        let Some(agent) = site.agent else {
            // With every agent accounted for, none is coming: the node is no longer selected.
            return (has_all_agents || bridge.has_ended()).then_some(Step::DeleteBridge(bridge));
        };
        if self.is_current(agent) {
            return if agent.holds_files() {
                Some(Step::HandOver {
                    from: bridge,
                    to: agent,
                })
            } else {
                let is_broken = !self.is_current(bridge) && !bridge.holds_files();
                let may_retry = self.now.duration_since(bridge.created) >= RETRY_DELAY;
                (is_broken || (bridge.has_ended() && may_retry))
                    .then_some(Step::DeleteBridge(bridge))
            };
        }
        // A bridge of an earlier template stays only where it is the one that has the spool.
        if !self.is_current(bridge) && (agent.is_ready || !bridge.holds_files()) {
            Some(Step::DeleteBridge(bridge))
        } else if !site.is_node_ready {
            None
        } else if bridge.holds_files() {
            Some(Step::HandOver {
                from: agent,
                to: bridge,
            })
        } else if !agent.holds_files() {
            Some(Step::DeleteIdleAgent(agent))
        } else {
            // Kubelet ends a pod for which it has no room. Any other failure would be the new
            // agent's too, so the old one stays.
            let cause = bridge.trouble.as_deref().unwrap_or("kubelet stopped it");
            bridge
                .has_ended()
                .then_some(Step::ReplaceWithoutBridge(agent, cause))
        }
    }

    fn is_current(&self, pod: &Member) -> bool {
        pod.revision.as_deref() == Some(self.revision)
    }
}
