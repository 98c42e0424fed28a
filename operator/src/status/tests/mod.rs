//! Stories of one pipeline, with a clock and an API server that are only variables.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};
use spoolship_crds::report::{AgentReport, DeadLettersReport, LossReport, OutputReport};

use super::*;
use crate::controller::pipeline_resource;
use crate::fleet::{Agent, LastKnown, Member, Reading};

mod argo;
mod delivery;
mod troubles;

const START: i64 = 1_000_000;

/// A ready pod on the node of its name.
pub fn member(name: &str) -> Member {
    let pod = json!({
        "metadata": {
            "name": name, "uid": name, "creationTimestamp": "1970-01-01T00:00:00Z",
            "labels": {"spoolship.dev/pipeline": "logs"},
        },
        "spec": {"nodeName": name, "containers": []},
        "status": {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]},
    });
    Member::of(&serde_json::from_value(pod).unwrap()).unwrap()
}

/// A DaemonSet at generation 2.
fn daemon_set(observed: Option<i64>, [desired, updated, available]: [i32; 3]) -> DaemonSet {
    serde_json::from_value(json!({
        "metadata": {"generation": 2},
        "status": {
            "observedGeneration": observed, "desiredNumberScheduled": desired,
            "updatedNumberScheduled": updated, "numberAvailable": available, "numberReady": available,
        },
    }))
    .unwrap()
}

struct Story {
    pipeline: DynamicObject,
    tracker: Tracker,
    daemon_set: DaemonSet,
    sight: Sight,
    second: i64,
    writes: usize,
    /// Each as its reason and its message.
    events: Vec<String>,
}

impl Story {
    /// Rolled out, with empty spools on the nodes n0, n1 and so on.
    fn new(nodes: i32) -> Self {
        let mut pipeline = DynamicObject::new("logs", &pipeline_resource());
        pipeline.metadata.generation = Some(1);
        let output = OutputReport {
            name: "out".into(),
            required: true,
            ..OutputReport::default()
        };
        let report = Arc::new(AgentReport {
            outputs: vec![output],
            dead_letters: Some(DeadLettersReport::default()),
            ..AgentReport::default()
        });
        let at = Timestamp::from_second(START).unwrap();
        let agents = (0..nodes).map(|n| Agent {
            pod: member(&format!("n{n}")).into(),
            reading: Some(Reading {
                report: report.clone(),
                at,
            }),
            failure: None,
        });
        Self {
            tracker: Tracker::new(&pipeline, at),
            pipeline,
            daemon_set: daemon_set(Some(2), [nodes; 3]),
            sight: Sight {
                is_listed: true,
                agents: agents.collect(),
                ..Sight::default()
            },
            second: START,
            writes: 0,
            events: Vec::new(),
        }
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.second).unwrap()
    }

    fn reconcile(&mut self, outcome: Outcome, seconds_later: i64) -> Value {
        self.second += seconds_later;
        let now = self.now();
        for agent in self.sight.agents.iter_mut().filter(|a| a.failure.is_none()) {
            agent
                .reading
                .iter_mut()
                .for_each(|reading| reading.at = now);
        }
        self.tracker
            .reconciled(&self.pipeline, outcome, Some(&self.daemon_set), now);
        if let Some(status) = self.tracker.due(self.sight.clone(), now) {
            self.writes += 1;
            self.pipeline.data = json!({"status": status});
            self.pipeline.metadata.resource_version = Some(self.writes.to_string());
            let news = self
                .tracker
                .written(status, Some(self.writes.to_string()), now);
            let events = news
                .iter()
                .map(|it| format!("{} {}", it.reason, it.message));
            self.events.extend(events);
        }
        self.sight.loss = None;
        self.pipeline.data["status"].clone()
    }

    fn after(&mut self, seconds: i64) -> Value {
        self.reconcile(Outcome::Applied, seconds)
    }

    fn restart(&mut self) {
        self.tracker = Tracker::new(&self.pipeline, self.now());
    }

    fn report(&mut self, node: usize) -> &mut AgentReport {
        Arc::make_mut(&mut self.sight.agents[node].reading.as_mut().unwrap().report)
    }

    fn lose(&mut self, node: usize, reason: &str, events: u64) {
        let lost = LossReport {
            events,
            bytes: events,
        };
        self.report(node).lost.insert(reason.into(), lost);
    }

    fn break_pod(&mut self, node: usize, trouble: &str) {
        let pod = Arc::make_mut(&mut self.sight.agents[node].pod);
        (pod.is_ready, pod.trouble) = (false, Some(trouble.into()));
    }

    #[track_caller]
    fn expect(&self, kind: &str, start: &str) {
        let found = condition(&stored(&self.pipeline), kind).unwrap().clone();
        let words = format!("{} {} {}", found.status, found.reason, found.message);
        assert!(words.starts_with(start), "{kind} is {words}");
    }
}

#[test]
fn ready_needs_the_current_spec_available_on_some_nodes_and_all_of_them() {
    let mut story = Story::new(3);
    for (observed, counts, ready) in [
        (None, [0, 0, 0], "False RollingOut"),
        (Some(1), [3, 3, 3], "False RollingOut"),
        (Some(2), [0, 0, 0], "False NoNodes"),
        (Some(2), [3, 2, 3], "False RollingOut"),
        (Some(2), [3, 3, 2], "False RollingOut"),
        (Some(2), [3, 3, 3], "True RolledOut"),
        (Some(2), [3, 3, 2], "False AgentsUnavailable"),
        (Some(2), [3, 3, 1], "False AgentsUnavailable"),
    ] {
        story.daemon_set = daemon_set(observed, counts);
        assert_eq!(story.after(10)["agents"].is_object(), observed.is_some());
        story.expect(READY, ready);
        story.expect(STALLED, "False");
    }
    story.daemon_set = daemon_set(Some(2), [3, 3, 3]);
    story.daemon_set.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
    story.after(10);
    story.expect(READY, "False");
}

#[test]
fn an_invalid_spec_is_stalled_still_counts_the_agents_and_stays_short() {
    let mut story = Story::new(3);
    let status = story.reconcile(Outcome::Invalid("é".repeat(10_000)), 0);
    story.expect(STALLED, "True InvalidSpec");
    story.expect(RECONCILING, "False");
    assert!(status.to_string().len() < 10_000);
    assert_eq!(status["agents"]["ready"], 3);
    assert!(!was_applied(&story.pipeline));
}

#[test]
fn a_rollout_is_stuck_only_while_it_stands_still() {
    let mut story = Story::new(9);
    story.break_pod(0, "CrashLoopBackOff: no such file");
    for updated in 1..5 {
        story.daemon_set = daemon_set(Some(2), [9, updated, 8]);
        story.after(300);
        story.expect(RECONCILING, "True RollingOut");
    }
    let stuck =
        "True RolloutStuck 4 of 9 nodes have an agent with the current spec; pod n0 on n0: Crash";
    story.after(15);
    story.expect(STALLED, stuck);
    story.restart();
    story.after(10);
    story.expect(STALLED, stuck);

    story.break_pod(0, "ContainerCreating");
    story.daemon_set = daemon_set(Some(2), [9, 5, 8]);
    for (seconds, stalled) in [(10, "False"), (599, "False"), (1, "True")] {
        story.after(seconds);
        story.expect(STALLED, stalled);
    }
}

#[test]
fn a_broken_pod_of_an_earlier_template_does_not_stall_its_correction() {
    let mut story = Story::new(2);
    story.break_pod(0, "InvalidImageName");
    Arc::make_mut(&mut story.sight.agents[0].pod).template_generation = Some(1);
    story.daemon_set = daemon_set(Some(2), [2, 0, 1]);
    story.after(0);
    story.after(100);
    story.expect(STALLED, "False");
}

#[test]
fn unknown_is_never_zero() {
    let mut story = Story::new(2);
    let columns = |queued, oldest, letters| json!({"queued": queued, "oldest": oldest, "deadLetters": letters});
    assert_eq!(
        story.after(0)["backlog"]["columns"],
        columns("0", "0s", "0")
    );
    story.report(0).dead_letters = None;
    assert_eq!(
        story.after(10)["backlog"]["columns"],
        columns("0", "0s", "?")
    );

    story.sight.agents[1].failure = Some("refused".into());
    let backlog = story.after(10)["backlog"].take();
    assert_eq!(backlog["columns"], columns("?", "?", "?"));
    assert_eq!(
        backlog["outputs"],
        json!([{"name": "out", "failingNodes": 0}])
    );
    assert!(backlog["queuedEvents"].is_null());
    story.expect(AGENTS_UNREACHABLE, "True NoAnswer the agent on n1: refused");
    story.expect(OUTPUT_FAILING, "Unknown");

    story.sight.agents[1].failure = None;
    let output = &mut story.report(0).outputs[0];
    (output.depth_events, output.oldest_event_age_seconds) = (7, Some(200.0));
    let held = LastKnown {
        queued_events: Some(40),
        dead_letters: Some(0),
    };
    story.sight.holders = Arc::new([("left".into(), held), ("n0".into(), held)].into());
    let backlog = story.after(10)["backlog"].take();
    assert_eq!(backlog["columns"], columns("7+", "3m+", "?"));
    let problem = "the node has a spool and no agent";
    let left = json!({"name": "left", "reporting": false, "queuedEvents": 40, "problem": problem});
    assert_eq!(
        (&backlog["worstNodes"][0], &backlog["unknownNodes"]),
        (&left, &json!(1))
    );

    story.sight.holders = Arc::default();
    story.sight.agents.pop();
    assert_eq!(story.after(10)["backlog"]["columns"]["queued"], "7+");
}

#[test]
fn a_new_operator_keeps_the_old_figures_and_their_time_until_it_has_asked() {
    let mut story = Story::new(1);
    let before = story.after(0);
    story.second += 3600;
    story.restart();
    story.sight.agents[0].reading = None;
    assert_eq!(story.after(20), before);
    assert_eq!(story.after(10)["backlog"]["columns"]["queued"], "?");
}

#[test]
fn an_idle_pipeline_has_only_a_heartbeat_and_flapping_is_bounded() {
    let mut story = Story::new(1);
    (0..3600).for_each(|_| drop(story.after(1)));
    assert_eq!((story.writes, story.events.len()), (12, 1));
    for second in 0..3600 {
        story.report(0).spool.blocked = (second % 2 == 0).then(|| "full".into());
        story.after(1);
    }
    assert!(
        (300..=12 + 15 + 8 * 60).contains(&story.writes),
        "{}",
        story.writes
    );
    assert!((20..=1 + 20 + 30).contains(&story.events.len()));
}

#[test]
fn status_stays_small_whatever_the_agents_say() {
    let mut story = Story::new(200);
    for node in 0..200 {
        let outputs = (0..64).map(|n| OutputReport {
            name: format!("{:064}", node * 64 + n),
            required: true,
            depth_events: u64::MAX,
            oldest_event_age_seconds: Some(f64::MAX),
            last_error: Some("x".repeat(400)),
            ..OutputReport::default()
        });
        story.report(node).outputs = outputs.collect();
        story.lose(node, "damaged", u64::MAX);
    }
    let status = story.after(0);
    assert_eq!(status["backlog"]["queuedEvents"], i64::MAX);
    assert!(status.to_string().len() < 16 << 10);
    story.expect(OUTPUT_FAILING, "True DeliveryFailing output 000");
}

#[test]
fn a_loss_shows_for_an_hour_whatever_happens_to_the_operator() {
    let mut story = Story::new(2);
    story.lose(0, "dead_letter_purged", 3);
    story.after(0);
    story.expect(DATA_LOST, "False");
    story.lose(1, "drop_oldest", 5);
    story.after(1);
    story.expect(SPOOL_FULL, "True DroppingEvents n1");
    let lost = "True RecentLoss the spool on n1 has so far lost 5 events (drop_oldest)";
    for (seconds, expected) in [(3599, lost), (1, "False"), (10, "False")] {
        story.restart();
        story.after(seconds);
        story.expect(DATA_LOST, expected);
    }
    // An old loss is no news when its node comes back either.
    story.restart();
    for (failure, expected) in [(Some("refused".into()), "Unknown"), (None, "False")] {
        story.sight.agents[1].failure = failure;
        story.after(10);
        story.expect(DATA_LOST, expected);
    }
    story.restart();
    story.lose(1, "drop_oldest", 6);
    assert_eq!(story.after(10)["loss"]["events"], 6);
    story.expect(DATA_LOST, "True");

    story.sight.loss = Some("n2 has gone".into());
    story.after(4000);
    story.expect(DATA_LOST, "True RecentLoss n2 has gone");
}
