//! Stories of failing inputs, small disks and losses.

use spoolship_crds::report::{InputReport, LostSource};

use super::*;
use crate::fleet::Role;

impl Story {
    fn lose_lines(&mut self, node: usize, pod: &str) {
        let report = self.report(node);
        let lost = report.lost.entry("vanished_unread".into()).or_default();
        lost.bytes += 10;
        let source = LostSource {
            name: pod.into(),
            bytes: 10,
        };
        report.lost_sources.insert(0, source);
    }

    fn loss_events(&self) -> Vec<&str> {
        let events = self.events.iter().map(String::as_str);
        events.filter(|it| it.starts_with(DATA_LOST)).collect()
    }
}

#[test]
fn failing_inputs_are_told_once_for_each_cause() {
    let mut story = Story::new(4);
    story.after(0);
    story.expect(INPUT_FAILING, "False");
    let errors = [
        "the root is missing",
        "cannot open 2 files, such as /a/0.log: Permission denied",
        "cannot open 1 file, such as /b/1.log: Permission denied",
    ];
    for (node, error) in errors.into_iter().enumerate() {
        story.report(node).inputs = vec![InputReport {
            name: "pods".into(),
            last_error: Some(error.into()),
            ..InputReport::default()
        }];
    }
    let status = story.after(1);
    let message = format!(
        "input pods on n1: {} (one of 2 nodes) | input pods on n0: {}",
        errors[1], errors[0]
    );
    story.expect(INPUT_FAILING, &format!("True CannotRead {message}"));
    assert!(story.events.contains(&format!("InputFailing {message}")));
    assert_eq!(status["backlog"]["worstNodes"][0]["problem"], errors[0]);

    (0..3).for_each(|node| story.report(node).inputs[0].last_error = None);
    story.after(1);
    story.expect(INPUT_FAILING, "False");
}

#[test]
fn capacity_is_low_under_half_of_max_size_and_until_it_is_well_above() {
    let mut story = Story::new(2);
    let low = "True LowDiskSpace the disk of n1 leaves the spool 32 MiB of the 1000 MiB";
    for (mebibytes, expected) in [(500, "False"), (32, low), (599, "True"), (600, "False")] {
        let spool = &mut story.report(1).spool;
        spool.capacity_bytes = mebibytes << 20;
        spool.max_size_bytes = 1000 << 20;
        story.after(10);
        story.expect(SPOOL_CAPACITY_LOW, expected);
    }
}

#[test]
fn each_pod_that_loses_lines_is_named_in_an_event() {
    let mut story = Story::new(2);
    story.after(0);
    story.lose_lines(0, "shop/a");
    story.lose_lines(1, "shop/b");
    story.after(1);
    let first = "the spool on n0 has so far lost 10 bytes (vanished_unread) (one of 2 nodes); \
                 the latest to lose lines: shop/a, shop/b";
    story.expect(DATA_LOST, &format!("True RecentLoss {first}"));
    assert_eq!(story.loss_events(), [format!("DataLost {first}")]);

    // Both come between two writes of the status.
    for pod in ["shop/c", "shop/d"] {
        story.lose_lines(1, pod);
        story.after(2);
    }
    story.after(10);
    story.report(1).lost_sources[0].bytes += 1;
    story.lose(1, "expired_unread", 1);
    story.after(10);
    let events = story.loss_events();
    assert!(events.len() == 2 && events[1].ends_with("shop/d, shop/c, shop/a, shop/b"));

    story.after(4000);
    story.lose(1, "damaged", 1);
    story.after(10);
    let events = story.loss_events();
    assert!(
        events.len() == 3 && !events[2].contains("shop"),
        "{events:?}"
    );
}

#[test]
fn a_run_of_losses_is_bounded_in_events_and_in_names() {
    let mut story = Story::new(1);
    for number in 0..360 {
        story.lose_lines(0, &format!("shop/pod-{number}"));
        story.report(0).lost_sources.truncate(10);
        story.after(10);
    }
    let events = story.loss_events();
    assert!(
        (30..=1 + 5 + 30).contains(&events.len()),
        "{}",
        events.len()
    );
    assert_eq!(events[20].matches("shop/").count(), 10);
}

#[test]
fn a_node_whose_only_agent_is_a_bridge_is_known() {
    let mut story = Story::new(1);
    Arc::make_mut(&mut story.sight.agents[0].pod).role = Role::Bridge;
    assert_eq!(story.after(0)["backlog"]["unknownNodes"], 0);
    story.expect(DATA_LOST, "False");
}

#[test]
fn a_node_with_two_pods_counts_once_and_its_old_loss_is_no_news() {
    let mut story = Story::new(1);
    story.lose(0, "damaged", 2);
    story.report(0).outputs[0].depth_events = 7;
    story.after(0);
    story.after(4000);

    // The pod that had the spool gave its last answer before the loss.
    let mut earlier = story.sight.agents[0].clone();
    let reading = earlier.reading.as_mut().unwrap();
    reading.at = Timestamp::from_second(story.second - 5).unwrap();
    Arc::make_mut(&mut reading.report).lost.clear();
    for position in [0, 1] {
        let mut sight = story.sight.clone();
        sight.agents.insert(position, earlier.clone());
        assert_eq!(story.tracker.due(sight, story.now()), None);
        let status = story.after(10);
        assert_eq!(status["backlog"]["columns"]["queued"], "7");
        story.expect(DATA_LOST, "False");
    }
}
