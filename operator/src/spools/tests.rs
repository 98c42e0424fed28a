//! The planner against a simulated cluster, in seeded order, with restarts at any step.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use spoolship_crds::ledger::{Ledger, Stage};
use spoolship_crds::report::{AgentReport, DeadLettersReport, OutputReport};

use super::plan::{Goal, Notes, Plan, Planner};
use super::site::{Node, PodView, Site, Wait};
use super::words;
use crate::build::Task;
use crate::fleet::{LastKnown, Phase, Reading};

#[derive(Clone, Default)]
struct Spool {
    queued: u64,
    is_retired: bool,
}

#[derive(Default)]
struct Machine {
    site: Site,
    is_selected: bool,
    spool: Option<Spool>,
}

#[derive(Default)]
struct World {
    machines: BTreeMap<String, Machine>,
    stored: Ledger,
    notes: Notes,
    now: Timestamp,
    output_works: bool,
    is_short_handed: bool,
    pods_made: u32,
    vanished: Vec<(String, LastKnown)>,
    discarded: Vec<(String, LastKnown)>,
}

fn pod(number: u32, task: Option<Task>) -> PodView {
    PodView {
        name: format!("pod-{number}"),
        uid: number.to_string(),
        task,
        phase: Phase::Running,
        is_scheduled: true,
        is_terminating: false,
        trouble: None,
        created: Timestamp::MAX,
        reading: None,
    }
}

fn report(queued: u64, letters: u64, error: Option<&str>) -> Arc<AgentReport> {
    let output = OutputReport {
        name: "kafka".into(),
        required: true,
        depth_events: queued,
        oldest_event_age_seconds: Some(0.1),
        last_error: error.map(String::from),
        ..OutputReport::default()
    };
    let events = [("kafka".into(), letters)].into();
    Arc::new(AgentReport {
        outputs: vec![output],
        dead_letters: Some(DeadLettersReport { events }),
        ..AgentReport::default()
    })
}

impl World {
    fn new(nodes: usize) -> Self {
        let mut world = Self::default();
        for number in 0..nodes {
            let machine = world.machines.entry(format!("node{number}")).or_default();
            machine.site.node = Some(Node {
                uid: format!("uid{number}"),
                is_ready: true,
            });
            machine.is_selected = true;
        }
        world
    }

    /// A pass of the operator. Only the first `writes` of its writes happen.
    fn operate(&mut self, goal: Goal, mut writes: usize) -> Plan {
        let sites = self
            .machines
            .iter()
            .map(|(name, it)| (name.clone(), it.site.clone()));
        let mut ledger = Ledger::decode(&self.stored.encode());
        let planner = Planner {
            goal,
            can_drain: true,
            is_short_handed: self.is_short_handed,
            now: self.now,
            ledger: &mut ledger,
            notes: &mut self.notes,
        };
        let plan = planner.plan(&sites.collect());
        let mut may_write = || {
            std::mem::replace(&mut writes, 0)
                .checked_sub(1)
                .map(|left| writes = left)
                .is_some()
        };
        if may_write() {
            self.stored = ledger;
            self.vanished.extend(plan.vanished.clone());
            self.discarded.extend(plan.discarded.clone());
        }
        for deletion in plan.delete.iter().take_while(|_| may_write()) {
            for Machine { site, .. } in self.machines.values_mut() {
                for pods in [&mut site.workers, &mut site.agents] {
                    pods.retain(|pod| pod.uid != deletion.uid || !deletion.is_forced);
                    pods.iter_mut()
                        .for_each(|pod| pod.is_terminating |= pod.uid == deletion.uid);
                }
            }
        }
        for (node, task) in plan.create.iter().take_while(|_| may_write()) {
            self.pods_made += 1;
            self.machines
                .get_mut(node)
                .unwrap()
                .site
                .workers
                .push(pod(self.pods_made, Some(*task)));
        }
        plan
    }

    /// The DaemonSet controller, kubelet and the pods of one node each take a step.
    fn run(&mut self, name: &str, goal: Goal) {
        self.now += SignedDuration::from_secs(1);
        let Machine {
            site,
            is_selected,
            spool,
        } = self.machines.get_mut(name).unwrap();
        if !site.node.as_ref().is_some_and(|node| node.is_ready) {
            return;
        }
        site.agents.retain(|pod| !pod.is_terminating);
        site.workers.retain(|pod| !pod.is_terminating);
        let error = (!self.output_works).then_some("down");
        match (
            site.agents.first_mut(),
            *is_selected && goal == Goal::Collect,
        ) {
            (None, true) => {
                self.pods_made += 1;
                site.agents.push(pod(self.pods_made, None));
            }
            (Some(agent), true) if site.workers.iter().all(|pod| pod.phase != Phase::Running) => {
                let queued = spool.as_ref().map_or(0, |spool| spool.queued) + 1;
                *spool = Some(Spool {
                    queued,
                    is_retired: false,
                });
                agent.reading = Some(Reading {
                    report: report(queued, 0, error),
                    at: self.now,
                });
                return;
            }
            (Some(agent), false) => return agent.is_terminating = true,
            _ => {}
        }
        for worker in site
            .workers
            .iter_mut()
            .filter(|pod| pod.phase == Phase::Running)
        {
            worker.phase = match (worker.task.unwrap(), &mut *spool) {
                (_, None) => Phase::Succeeded,
                (Task::Remove, Some(held)) if !held.is_retired => Phase::Failed,
                (Task::Remove | Task::Discard, spool) => {
                    *spool = None;
                    Phase::Succeeded
                }
                (_, Some(held)) if self.output_works => {
                    *held = Spool {
                        queued: 0,
                        is_retired: true,
                    };
                    Phase::Succeeded
                }
                (_, Some(held)) => {
                    worker.reading = Some(Reading {
                        report: report(held.queued, 0, error),
                        at: self.now,
                    });
                    Phase::Running
                }
            };
        }
    }

    /// Returns the last plan.
    fn settle(&mut self, goal: Goal) -> Plan {
        for _ in 0..100 {
            self.operate(goal, usize::MAX);
            for name in Vec::from_iter(self.machines.keys().cloned()) {
                self.run(&name, goal);
            }
        }
        self.operate(goal, usize::MAX)
    }

    fn shake(&mut self, rng: &mut Rng, goal: Goal) {
        for _ in 0..rng.usize(..120) {
            let name = rng.choice(self.machines.keys()).unwrap().clone();
            let machine = self.machines.get_mut(&name).unwrap();
            match rng.u8(..20) {
                0 => machine.is_selected = !machine.is_selected,
                1 => self.output_works = !self.output_works,
                2 => machine
                    .site
                    .node
                    .iter_mut()
                    .for_each(|node| node.is_ready = rng.bool()),
                3 => machine
                    .site
                    .workers
                    .iter_mut()
                    .for_each(|pod| pod.is_terminating = true),
                4 => machine
                    .site
                    .workers
                    .iter_mut()
                    .for_each(|pod| pod.phase = Phase::Failed),
                5 | 6 => {
                    self.operate(goal, rng.usize(..3));
                    self.notes.clear();
                }
                7..12 => drop(self.operate(goal, usize::MAX)),
                _ => {
                    // The operator may be away for long, but sees each node's first agent.
                    if !machine.site.agents.is_empty() && !self.stored.nodes.contains_key(&name) {
                        self.operate(goal, usize::MAX);
                    }
                    self.run(&name, goal);
                }
            }
            for (name, machine) in &self.machines {
                assert!(
                    machine.spool.is_none() || self.stored.nodes.contains_key(name),
                    "{name} is stranded"
                );
                let discards = |pod: &PodView| pod.task == Some(Task::Discard);
                assert!(goal == Goal::Discard || !machine.site.workers.iter().any(discards));
            }
        }
        self.output_works = true;
        let nodes = self.machines.values_mut().flat_map(|it| &mut it.site.node);
        nodes.for_each(|node| node.is_ready = true);
    }
}

#[test]
fn whatever_happens_deselected_nodes_are_drained_and_a_deletion_ends_with_no_spool() {
    for seed in 0..200 {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new(3));
        world.shake(&mut rng, Goal::Collect);
        if rng.bool() {
            world.settle(Goal::Collect);
            for (name, machine) in &world.machines {
                let is_left = machine
                    .spool
                    .as_ref()
                    .is_some_and(|spool| !spool.is_retired);
                assert_eq!(is_left, machine.is_selected, "seed {seed}, {name}");
                assert!(machine.site.workers.is_empty(), "seed {seed}, {name}");
            }
        }
        let goal = rng
            .choice([Goal::Drain, Goal::Drain, Goal::Discard])
            .unwrap();
        world.shake(&mut rng, goal);
        let plan = world.settle(goal);
        assert!(
            plan.waits.is_empty() && world.stored.nodes.is_empty(),
            "seed {seed}: {plan:?}"
        );
        let is_clean = |it: &Machine| it.spool.is_none() && it.site.workers.is_empty();
        assert!(world.machines.values().all(is_clean), "seed {seed}");
    }
}

#[test]
fn a_vanished_node_is_reported_once_with_its_last_count_and_blocks_nothing() {
    let mut world = World::new(2);
    world.settle(Goal::Collect);
    let queued = world.machines["node0"].spool.as_ref().unwrap().queued;
    world.machines.get_mut("node0").unwrap().site.node = None;
    world.output_works = true;
    assert!(world.settle(Goal::Drain).waits.is_empty());
    assert_eq!(
        words::held(&world.vanished),
        format!("{queued} queued events and 0 dead letters")
    );
    assert!(world.machines["node0"].site.agents.is_empty());
}

#[test]
fn a_healthy_node_goes_without_a_word_and_an_unheard_one_does_not() {
    let mut world = World::new(2);
    world.output_works = true;
    world.settle(Goal::Collect);
    let [healthy, unheard] = ["node0", "node1"];
    world.machines.get_mut(healthy).unwrap().site.node = None;
    world.operate(Goal::Collect, usize::MAX);
    assert!(world.vanished.is_empty());

    world.notes.clear();
    world.stored.nodes.get_mut(unheard).unwrap().queued_events = Some(0);
    world.machines.get_mut(unheard).unwrap().site.node = Some(Node {
        uid: "another".into(),
        is_ready: true,
    });
    world.operate(Goal::Collect, usize::MAX);
    assert!(words::held(&world.vanished).starts_with("an unknown number of queued events"));
    assert_eq!(world.stored.nodes[unheard].stage, Stage::Collecting);
}

#[test]
fn only_a_node_that_was_selected_has_its_files_read_at_the_deletion() {
    let mut world = World::new(2);
    world.settle(Goal::Collect);
    world.machines.get_mut("node1").unwrap().is_selected = false;
    world.settle(Goal::Collect);
    world.settle(Goal::Drain);
    let tasks = world
        .machines
        .values()
        .map(|it| it.site.workers[0].task.unwrap());
    assert!(tasks.eq([Task::FinishAndDrain, Task::Drain]));
    assert_eq!(world.settle(Goal::Retain).waits.len(), 0);
    assert!(
        world
            .machines
            .values()
            .all(|it| it.spool.is_some() && it.site.workers.is_empty())
    );
    assert_eq!(world.stored.undrained().count(), 2);
}

#[test]
fn a_long_silent_agents_zero_is_unknown_and_a_last_answer_counts() {
    let mut world = World::new(2);
    world.output_works = true;
    world.settle(Goal::Collect);
    world.now += SignedDuration::from_mins(3);
    world.operate(Goal::Collect, usize::MAX);
    let (report, at) = (report(7, 0, Some("down")), world.now);
    world.machines.get_mut("node1").unwrap().site.agents[0].reading = Some(Reading { report, at });
    world
        .machines
        .values_mut()
        .for_each(|machine| machine.site.node = None);
    world.operate(Goal::Collect, usize::MAX);
    let counts = world.vanished.iter().map(|(_, held)| held.queued_events);
    assert!(counts.eq([None, Some(7)]), "{:?}", world.vanished);
}

#[test]
fn a_node_whose_agent_is_yet_to_be_made_is_not_taken_for_deselected() {
    let mut world = World::new(1);
    world.settle(Goal::Collect);
    world.is_short_handed = true;
    world.machines.get_mut("node0").unwrap().is_selected = false;
    assert!(world.settle(Goal::Collect).waits.is_empty());
    assert_eq!(world.stored.nodes["node0"].stage, Stage::Collecting);
}

#[test]
fn what_an_optional_output_was_still_owed_is_reported_when_the_spool_is_removed() {
    let mut world = World::new(1);
    world.settle(Goal::Collect);
    world.settle(Goal::Drain);
    let worker = &mut world.machines.get_mut("node0").unwrap().site.workers[0];
    Arc::make_mut(&mut worker.reading.as_mut().unwrap().report).outputs[0].required = false;
    world.output_works = true;
    world.settle(Goal::Drain);
    let [(_, held)] = &world.discarded[..] else {
        panic!("{:?}", world.discarded);
    };
    assert!(held.queued_events > Some(0) && world.stored.nodes.is_empty());
}

#[test]
fn a_pod_that_never_starts_is_named() {
    let mut world = World::new(1);
    world.settle(Goal::Collect);
    world.settle(Goal::Drain);
    let worker = &mut world.machines.get_mut("node0").unwrap().site.workers[0];
    (worker.reading, worker.created) = (None, Timestamp::UNIX_EPOCH);
    worker.trouble = Some("ContainerCreating".into());
    let (is_blocked, message) = words::waiting("logs", &world.operate(Goal::Drain, 0).waits, None);
    assert!(
        is_blocked && message.contains("does not start"),
        "{message}"
    );
}

#[test]
fn the_wait_is_told_by_cause_and_stays_short() {
    let stuck = Wait::Delivering(report(10, 2, Some("refused")));
    let mut waits: BTreeMap<_, _> = (10..5000)
        .map(|n| (format!("n{n}"), stuck.clone()))
        .collect();
    waits.insert("dead".into(), Wait::NodeNotReady);
    let (is_blocked, message) = words::waiting("logs", &waits, None);
    assert!(is_blocked && message.len() < 400, "{message}");
    for part in [
        "dead to be ready",
        "9980 dead letters",
        "49900 events",
        "4985 more",
        "(output kafka: refused)",
    ] {
        assert!(message.contains(part), "{message}");
    }
    let flowing = [("a".into(), Wait::Delivering(report(7, 0, None)))].into();
    assert_eq!(
        words::waiting("logs", &flowing, None),
        (false, "waiting for 7 events on a to be delivered".into())
    );
}
