use std::sync::Arc;

use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::*;
use crate::fleet::Phase;
use crate::status::tests::member;

const BROKEN: &str = "broken";

/// The pods of some nodes, with a DaemonSet controller and kubelets that act in any order.
struct Cluster {
    pods: Vec<Member>,
    nodes: usize,
    revision: &'static str,
    max_unavailable: usize,
    made: usize,
}

impl Cluster {
    fn new(nodes: usize, max_unavailable: usize) -> Self {
        let mut cluster = Self {
            pods: Vec::new(),
            nodes,
            revision: "first",
            max_unavailable,
            made: 0,
        };
        for node in 0..nodes {
            let pod = cluster.add(&node.to_string(), Role::Collect);
            (pod.phase, pod.has_started, pod.is_ready) = (Phase::Running, true, true);
        }
        cluster
    }

    fn add(&mut self, node: &str, role: Role) -> &mut Member {
        self.made += 1;
        self.pods.push_mut(Member {
            role,
            node: Some(node.into()),
            revision: Some(self.revision.into()),
            phase: Phase::Pending,
            is_ready: false,
            ..member(&format!("pod{}", self.made))
        })
    }

    fn on(&self, node: usize) -> impl Iterator<Item = &Member> {
        let pods = self.pods.iter();
        pods.filter(move |pod| pod.node == Some(node.to_string()))
    }

    /// Plans afresh, as a new operator would, and takes only some of the steps.
    fn operate(&mut self, rng: &mut Rng) {
        let agents = agents(&self.pods);
        let planner = planner(self.revision, self.nodes, self.max_unavailable);
        for step in planner.plan(&sites(&agents, |_| ready_site())) {
            match step {
                _ if rng.bool() => {}
                Step::StartBridge(agent) => {
                    self.add(agent.node.as_ref().unwrap(), Role::Bridge);
                }
                Step::HandOver { from: gone, .. }
                | Step::DeleteIdleAgent(gone)
                | Step::DeleteBridge(gone) => {
                    let pod = self.pods.iter_mut().find(|pod| pod.name == gone.name);
                    pod.unwrap().is_terminating = true;
                }
                Step::ReplaceWithoutBridge(..) | Step::RestoreBridge(_) => {
                    panic!("every node has room")
                }
            }
        }
    }

    fn move_one_pod(&mut self, rng: &mut Rng) {
        let node = rng.usize(..self.nodes);
        if self.on(node).all(Member::is_bridge) {
            self.add(&node.to_string(), Role::Collect);
        }
        let index = rng.usize(..self.pods.len());
        let place = self.pods[index].node.clone();
        let is_locked = self.pods.iter().any(|it| it.node == place && it.is_ready);
        let pod = &mut self.pods[index];
        if pod.is_terminating {
            self.pods.remove(index);
        } else if pod.has_started {
            pod.is_ready |= !is_locked;
        } else if pod.revision.as_deref() != Some(BROKEN) {
            (pod.phase, pod.has_started) = (Phase::Running, true);
        }
    }

    fn run(&mut self, steps: usize, rng: &mut Rng) {
        for _ in 0..steps {
            self.operate(rng);
            self.move_one_pod(rng);
            for node in 0..self.nodes {
                assert!(self.on(node).any(Member::holds_files), "{:#?}", self.pods);
            }
        }
    }

    fn bridges(&self) -> usize {
        self.pods.iter().filter(|pod| pod.is_bridge()).count()
    }

    fn assert_rolled_out(&self) {
        let is_done = |pod: &Member| pod.is_ready && pod.revision.as_deref() == Some(self.revision);
        assert!(self.pods.iter().all(is_done), "{:#?}", self.pods);
        assert_eq!((self.pods.len(), self.bridges()), (self.nodes, 0));
    }
}

fn agents(pods: &[Member]) -> Vec<Agent> {
    let agent = |pod: &Member| Agent {
        pod: Arc::new(pod.clone()),
        reading: None,
        failure: None,
    };
    pods.iter().map(agent).collect()
}

fn ready_site<'a>() -> Site<'a> {
    Site {
        is_node_ready: true,
        needs_reader: true,
        ..Site::default()
    }
}

fn planner(revision: &str, desired: usize, max_unavailable: usize) -> Planner<'_> {
    Planner {
        revision,
        max_unavailable,
        desired,
        misscheduled: 0,
        now: Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1),
    }
}

#[test]
fn no_node_is_ever_without_a_reader_whenever_edits_come() {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let mut cluster = Cluster::new(4, rng.usize(1..=4));
        for _ in 0..6 {
            cluster.revision = rng.choice(["first", "second", "third", BROKEN]).unwrap();
            cluster.run(rng.usize(..60), rng);
        }
        cluster.revision = "second";
        cluster.run(1000, rng);
        cluster.assert_rolled_out();
    }
}

#[test]
fn a_rollout_keeps_to_max_unavailable() {
    let (mut cluster, rng) = (Cluster::new(7, 2), &mut Rng::with_seed(1));
    cluster.revision = "second";
    let mut most = 0;
    for _ in 0..2000 {
        cluster.run(1, rng);
        most = most.max(cluster.bridges());
    }
    assert_eq!(most, 2);
    cluster.assert_rolled_out();
}

#[test]
fn a_template_that_cannot_start_stops_no_agent() {
    let mut cluster = Cluster::new(3, 1);
    let before = cluster.pods.clone();
    cluster.revision = BROKEN;
    cluster.run(300, &mut Rng::with_seed(1));
    assert_eq!(cluster.pods[..3], before);
    assert_eq!(cluster.bridges(), 1);
}

#[test]
fn the_bridge_stays_and_the_rollout_halts_while_the_new_pod_fails() {
    let mut cluster = Cluster::new(2, 1);
    cluster.revision = "second";
    cluster.pods.remove(0);
    cluster.add("0", Role::Collect);
    cluster.add("0", Role::Bridge).phase = Phase::Running;
    // The bridge's container may be restarting, or be running.
    for has_started in [false, true] {
        cluster.pods[2].has_started = has_started;
        let agents = agents(&cluster.pods);
        assert_eq!(
            planner("second", 2, 1).plan(&sites(&agents, |_| ready_site())),
            []
        );
    }
}

#[test]
fn only_a_node_with_no_place_for_a_bridge_goes_without() {
    for (phase, cause, goes_without) in [
        (Phase::Failed, "OutOfpods", true),
        (Phase::Pending, "ContainerCreating", false),
        (Phase::Pending, "ImagePullBackOff", false),
    ] {
        let mut cluster = Cluster::new(1, 1);
        cluster.revision = "second";
        let bridge = cluster.add("0", Role::Bridge);
        (bridge.phase, bridge.trouble) = (phase, Some(cause.into()));
        let agents = agents(&cluster.pods);
        let expected = goes_without.then_some(Step::ReplaceWithoutBridge(&agents[0].pod, cause));
        let steps = planner("second", 1, 1).plan(&sites(&agents, |_| ready_site()));
        assert_eq!(steps, Vec::from_iter(expected), "{cause}");
    }
}

#[test]
fn a_lost_bridge_comes_back_while_the_new_pod_cannot_be_scheduled() {
    let mut cluster = Cluster::new(0, 1);
    let agent = cluster.add("0", Role::Collect);
    (agent.is_scheduled, agent.trouble) = (false, Some("Unschedulable".into()));
    cluster.add("0", Role::Bridge).phase = Phase::Failed;
    let agents = agents(&cluster.pods);
    let planner = planner("first", 1, 1);
    let steps = planner.plan(&sites(&agents, |_| ready_site()));
    assert_eq!(steps, [Step::DeleteBridge(&agents[1].pod)]);
    let steps = planner.plan(&sites(&agents[..1], |_| ready_site()));
    assert_eq!(steps, [Step::RestoreBridge(&agents[0].pod)]);
    let drained = |_: &str| Site {
        needs_reader: false,
        ..ready_site()
    };
    assert_eq!(planner.plan(&sites(&agents[..1], drained)), []);
}

#[test]
fn a_node_that_is_down_is_left_alone_and_holds_up_no_other() {
    for was_in_handover in [false, true] {
        let mut cluster = Cluster::new(2, 1);
        cluster.revision = "second";
        cluster.pods[0].is_ready = false;
        if was_in_handover {
            cluster.add("0", Role::Bridge);
        }
        let agents = agents(&cluster.pods);
        let first_is_down = |node: &str| Site {
            is_node_ready: node != "0",
            ..ready_site()
        };
        let steps = planner("second", 2, 1).plan(&sites(&agents, first_is_down));
        assert_eq!(steps, [Step::StartBridge(&agents[1].pod)]);
    }
}

#[test]
fn a_bridge_goes_only_once_no_agent_is_coming() {
    let mut cluster = Cluster::new(1, 1);
    cluster.add("deselected", Role::Bridge);
    let agents = agents(&cluster.pods);
    let sites = sites(&agents, |_| ready_site());
    assert_eq!(planner("first", 2, 1).plan(&sites), []);
    let steps = planner("first", 1, 1).plan(&sites);
    assert_eq!(steps, [Step::DeleteBridge(&agents[1].pod)]);
}

#[test]
fn max_unavailable_is_a_count_or_a_share_rounded_up() {
    for (given, expected) in [(Value::Null, 3), (json!(7), 7), (json!("50%"), 13)] {
        let spec = json!({"spec": {"agent": {"maxUnavailable": given}}});
        let pipeline = DynamicObject::new("logs", &pipeline_resource()).data(spec);
        assert_eq!(max_unavailable(&pipeline, 25), expected);
    }
}
