//! Decides the next step of a rollout on each node. It is pure, and reads all of its state from the
//! pods, so an operator can stop or start at any step.
//!
//! | The node has | Next |
//! |---|---|
//! | An outdated agent | Start a bridge, if `maxUnavailable` allows. |
//! | That, and a bridge that holds the log files open | Delete the agent. The DaemonSet replaces it. |
//! | The bridge, and a current agent that holds them | Delete the bridge. |

use jiff::{SignedDuration, Timestamp};

use crate::fleet::{Member, Phase};

/// A bridge that is still being created after this long has most likely got no IP address.
const CREATION_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// A node, and the pipeline's agents on it.
#[derive(Clone, Copy, Default)]
pub struct Site<'a> {
    pub is_node_ready: bool,
    /// The DaemonSet's pod, unless that is terminating.
    pub agent: Option<&'a Member>,
    pub bridge: Option<&'a Member>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step<'a> {
    /// Start a bridge beside this agent.
    StartBridge(&'a Member),
    /// Delete `from`, since `to` is there to read in its place.
    HandOver { from: &'a Member, to: &'a Member },
    /// Delete an outdated agent that is reading nothing.
    DeleteIdleAgent(&'a Member),
    /// Delete an outdated agent whose node has no place for a bridge, and say why.
    ReplaceWithoutBridge(&'a Member, &'a str),
    /// Delete a bridge that is of no use.
    DeleteBridge(&'a Member),
}

impl Step<'_> {
    /// Whether the step leads to a new pod of the DaemonSet.
    pub fn replaces_agent(&self) -> bool {
        match self {
            Self::HandOver { from, .. } => !from.is_bridge(),
            Self::DeleteBridge(_) => false,
            _ => true,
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
        let in_progress = sites.iter().filter(|site| self.is_in_progress(site));
        let unavailable = in_progress.count() + self.desired.saturating_sub(sites.len());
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
                (None, _) => {}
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
                (bridge.has_ended() || is_broken).then_some(Step::DeleteBridge(bridge))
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
            let cause = self.lack_of_room(bridge)?;
            Some(Step::ReplaceWithoutBridge(agent, cause))
        }
    }

    /// Why the node cannot run this bridge. Any other failure would be the new agent's too.
    fn lack_of_room<'a>(&self, bridge: &'a Member) -> Option<&'a str> {
        let cause = bridge.trouble.as_deref();
        let is_never_created = bridge.phase == Phase::Pending
            && cause.is_some_and(|cause| cause.starts_with("ContainerCreating"))
            && self.now.duration_since(bridge.created) >= CREATION_TIMEOUT;
        (bridge.has_ended() || is_never_created).then(|| cause.unwrap_or("kubelet stopped it"))
    }

    /// Whether the node counts against `maxUnavailable`. One that is down and has not been touched
    /// does not, so that it cannot hold up the others.
    fn is_in_progress(&self, site: &Site) -> bool {
        match site.agent {
            _ if site.bridge.is_some() => true,
            Some(agent) => !agent.is_ready && (site.is_node_ready || self.is_current(agent)),
            None => true,
        }
    }

    fn is_current(&self, pod: &Member) -> bool {
        pod.revision.as_deref() == Some(self.revision)
    }
}
