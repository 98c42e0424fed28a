//! Stories of the Delivering condition.

use super::*;
use crate::fleet::Role;

impl Story {
    fn output(&mut self, node: usize) -> &mut OutputReport {
        &mut self.report(node).outputs[0]
    }

    fn fail(&mut self, node: usize, depth_events: u64, seconds: f64) {
        let output = self.output(node);
        output.depth_events = depth_events;
        output.last_error = Some("no broker".into());
        output.failing_seconds = Some(seconds);
    }

    /// Gives the node's output the figures of a new agent that has delivered this many events.
    fn deliver(&mut self, node: usize, delivered_events: u64) {
        *self.output(node) = OutputReport {
            name: "out".into(),
            required: true,
            delivered_events,
            ..OutputReport::default()
        };
    }

    fn pod(&mut self, node: usize) -> &mut Member {
        Arc::make_mut(&mut self.sight.agents[node].pod)
    }

    /// Edits the spec, which gives the DaemonSet this template and leaves no pod up to date.
    fn edit(&mut self, config_hash: &str, template_generation: i64) {
        self.pipeline.metadata.generation = self.pipeline.metadata.generation.map(|it| it + 1);
        let mut edited = json!(daemon_set(Some(2), [2, 0, 2]));
        edited["metadata"]["annotations"] =
            json!({"deprecated.daemonset.template.generation": template_generation.to_string()});
        let labels = json!({"spoolship.dev/config": config_hash});
        edited["spec"] = json!({"selector": {}, "template": {"metadata": {"labels": labels}}});
        self.daemon_set = serde_json::from_value(edited).unwrap();
    }

    fn replace_pod(&mut self, node: usize, config_hash: &str, template_generation: i64) {
        self.pod(node).config_hash = Some(config_hash.into());
        self.pod(node).template_generation = Some(template_generation);
        self.deliver(node, 0);
    }

    #[track_caller]
    fn expect_soon(&mut self, start: &str) {
        self.after(10);
        self.expect(DELIVERING, start);
    }

    fn delivering() -> Self {
        let mut story = Self::new(2);
        story.deliver(0, 5);
        story.expect_soon("True");
        story
    }
}

#[test]
fn it_takes_an_acknowledgement_and_not_only_the_absence_of_an_error() {
    let mut story = Story::new(2);
    story.expect_soon("False NothingToSend");
    story.fail(0, 0, 0.1);
    story.expect_soon("False DeliveryFailing output out on n0: no broker");
    story.deliver(0, 0);
    story.output(0).depth_events = 3;
    story.expect_soon("False NotAcknowledged output out on n0");
    story.deliver(1, 1);
    story.expect_soon("False NotAcknowledged output out on n0");
    story.fail(0, 3, 0.1);
    story.expect_soon("False DeliveryFailing");
    story.deliver(0, 3);
    story.after(1);
    story.expect(DELIVERING, "True Acknowledged");
}

#[test]
fn idle_nodes_and_outputs_and_those_not_required_do_not_hold_it_back() {
    let mut story = Story::new(2);
    story.deliver(0, 1);
    story.fail(1, 0, 500.0);
    let optional = OutputReport {
        name: "optional".into(),
        depth_events: 9,
        last_error: Some("down".into()),
        ..OutputReport::default()
    };
    let filtering = OutputReport {
        name: "alarms".into(),
        required: true,
        depth_events: 9,
        filtered_events: 100,
        oldest_event_age_seconds: Some(20.0),
        ..OutputReport::default()
    };
    story.report(0).outputs.extend([optional, filtering]);
    story.expect_soon("False NotAcknowledged output alarms");
    story.report(0).outputs[2].oldest_event_age_seconds = Some(0.1);
    story.expect_soon("True");
}

#[test]
fn only_a_lasting_failure_ends_it() {
    let mut story = Story::delivering();
    story.fail(1, 4, 29.0);
    story.expect_soon("True");
    story.fail(1, 4, 30.0);
    story.expect_soon("False DeliveryFailing output out on n1");
    // The failing node's pod is replaced, and its successor has not failed yet.
    story.sight.agents[1].failure = Some("refused".into());
    story.expect_soon("False DeliveryFailing");
    story.sight.agents[1].failure = None;
    story.deliver(1, 0);
    story.output(1).depth_events = 4;
    story.expect_soon("False NotAcknowledged");
    story.deliver(1, 4);
    story.expect_soon("True");
}

#[test]
fn an_output_that_rejects_everything_does_not_deliver() {
    let rejected = "False DeliveryFailing output out on n0: its latest events were all rejected";
    let mut story = Story::new(1);
    story.output(0).failing_seconds = Some(0.0);
    story.expect_soon(rejected);
    story.output(0).delivered_events = 1;
    story.expect_soon("True");
    story.output(0).failing_seconds = Some(40.0);
    story.expect_soon(rejected);
}

#[test]
fn it_outlasts_new_pods_a_new_operator_and_a_failed_write_but_not_a_long_silence() {
    let mut story = Story::delivering();
    let before = condition(&stored(&story.pipeline), DELIVERING).cloned();
    let silence = |story: &mut Story, failure: Option<&str>| {
        for agent in &mut story.sight.agents {
            agent.failure = failure.map(Arc::from);
        }
    };
    silence(&mut story, Some("refused"));
    story.expect_soon("True");
    silence(&mut story, None);
    story.deliver(0, 0);
    story.output(0).depth_events = 2;
    story.restart();
    story.expect_soon("True");
    story.reconcile(Outcome::Failed("timeout".into()), 10);
    let after = condition(&stored(&story.pipeline), DELIVERING).cloned();
    assert_eq!(after, before);

    silence(&mut story, Some("refused"));
    story.after(10);
    story.after(60);
    story.expect(DELIVERING, "Unknown NodesUnknown");
}

#[test]
fn deliveries_under_an_earlier_spec_do_not_count() {
    let mut story = Story::delivering();
    story.edit("b", 2);
    story.expect_soon("Unknown RollingOut");
    story.replace_pod(0, "b", 2);
    story.deliver(0, 1);
    story.expect_soon("Unknown RollingOut nodes that still run an earlier spec: 1");
    // What a pod has delivered still counts once another has taken over from it.
    story.replace_pod(0, "b", 2);
    story.replace_pod(1, "b", 2);
    story.expect_soon("True");

    // An edit of the environment leaves the configuration's hash as it was.
    story.deliver(0, 1);
    story.edit("b", 3);
    story.expect_soon("Unknown RollingOut");
    story.replace_pod(0, "b", 3);
    story.fail(0, 1, 0.1);
    story.expect_soon("False DeliveryFailing");

    // An edit that is undone replaces no pod, and a drain pod is never replaced.
    story.deliver(0, 1);
    story.edit("b", 5);
    story.daemon_set.status = daemon_set(Some(2), [1, 1, 1]).status;
    story.pod(1).role = Role::Drain;
    story.pod(1).config_hash = Some("a".into());
    story.expect_soon("True");

    story.pipeline.metadata.generation = Some(9);
    story.reconcile(Outcome::Invalid("wrong".into()), 1);
    story.expect(DELIVERING, "False SpecNotApplied");
}

#[test]
fn an_upgrade_of_the_agents_does_not_end_it_or_hide_a_failure() {
    let mut story = Story::delivering();
    story.edit("b", 2);
    story.pipeline.metadata.generation = Some(1);
    story.replace_pod(0, "b", 2);
    story.expect_soon("True");
    story.fail(1, 4, 60.0);
    story.expect_soon("False DeliveryFailing output out on n1");
}

#[test]
fn a_new_operator_does_not_keep_it_true_for_a_spec_that_changed_meanwhile() {
    let mut story = Story::delivering();
    story.restart();
    story.sight.agents[0].reading = None;
    story.expect_soon("True");
    story.edit("b", 2);
    story.expect_soon("Unknown RollingOut");
}

#[test]
fn a_node_that_never_reports_is_waited_for_a_minute() {
    let mut story = Story::new(2);
    story.deliver(0, 1);
    story.sight.agents[1].failure = Some("refused".into());
    story.expect_soon("Unknown RollingOut");
    story.after(60);
    story.expect(DELIVERING, "True");
}
