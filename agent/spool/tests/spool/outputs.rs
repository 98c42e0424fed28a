//! Outputs that come, go and come back between runs.

use std::time::Duration;

use spoolship_spool::{Commit, Error, Limit, Notice, Options, reason};

use crate::rig::{KIB, Rig, lines_lost, numbers, options};

const GRACE: Duration = Duration::from_secs(24 * 60 * 60);

/// Of 30 lines, `fast` has had 20 and `slow` 8.
fn two_outputs() -> Rig {
    let mut rig = Rig::new(options(&["fast", "slow"]));
    rig.store(0..30, 2);
    rig.take("fast", 20);
    rig.take("slow", 8);
    rig
}

fn wait(rig: &mut Rig, time: Duration) {
    rig.now_ns += time.as_nanos() as i64;
    rig.upkeep();
}

fn only(outputs: &[&str]) -> Options {
    Options {
        whole_pipeline: false,
        ..options(outputs)
    }
}

#[test]
fn an_added_output_starts_at_the_oldest_unacknowledged_event() {
    let rig = two_outputs().restart(options(&["fast", "slow", "new"]));
    assert_eq!(rig.drain("new"), numbers(8..30));
    assert_eq!((rig.depth("fast"), rig.depth("slow")), (10, 22));
    let unknown = rig.spool.reader("other");
    assert!(matches!(unknown, Err(Error::UnknownOutput(_))));
}

#[test]
fn a_renamed_output_takes_the_backlog_over_and_nothing_is_lost() {
    let mut rig = two_outputs().restart(options(&["fast", "renamed"]));
    assert_eq!(rig.drain("renamed"), numbers(8..30));
    rig.drain("fast");
    wait(&mut rig, GRACE);
    rig.assert_nothing_lost();
    assert_eq!((rig.notices(), rig.close().segments()), (vec![], vec![]));
}

#[test]
fn a_rename_that_is_undone_loses_nothing() {
    let rig = two_outputs().restart(options(&["fast", "renamed"]));
    let mut rig = rig.restart(options(&["fast", "slow"]));
    assert_eq!(rig.drain("slow"), numbers(8..30));
    wait(&mut rig, GRACE);
    rig.assert_nothing_lost();
    assert_eq!(rig.notices(), []);
}

#[test]
fn a_removed_output_that_is_put_back_in_time_gets_everything() {
    let mut rig = two_outputs().restart(options(&["fast"]));
    let (output, events) = ("slow".to_owned(), 22);
    assert_eq!(rig.notices(), [Notice::OutputRemoved { output, events }]);
    rig.store(30..40, 2);
    rig.drain("fast");
    wait(&mut rig, GRACE - Duration::from_secs(1));
    let mut rig = rig.restart(options(&["fast", "slow"]));
    wait(&mut rig, GRACE);
    assert_eq!(rig.drain("slow"), numbers(8..40));
    rig.assert_nothing_lost();
}

#[test]
fn after_the_grace_period_a_removed_backlog_is_counted_once() {
    let mut rig = two_outputs().restart(options(&["fast"]));
    rig.store(30..40, 2);
    rig.drain("fast");
    wait(&mut rig, GRACE / 2);
    let mut rig = rig.restart(options(&["fast"]));
    wait(&mut rig, GRACE / 2);
    assert_eq!(rig.lost(reason::OUTPUT_REMOVED), lines_lost(22));
    let mut rig = rig.restart(options(&["fast"]));
    wait(&mut rig, GRACE);
    assert_eq!(rig.lost(reason::OUTPUT_REMOVED), lines_lost(22));
    assert_eq!(rig.close().segments().len(), 0);
}

#[test]
fn a_removed_backlog_gives_way_before_inputs_pause_and_a_live_one_never() {
    let mut rig = two_outputs().restart(Options {
        max_bytes: 160 * KIB,
        ..options(&["fast"])
    });
    while rig.offer(rig.position()..rig.position() + 6) == Commit::Stored {}
    assert_eq!(rig.offer(0..6), Commit::Blocked(Limit::MaxSize));
    // Lines 18 and 19 share a segment with what `fast` still needs.
    assert_eq!(rig.lost(reason::OUTPUT_REMOVED), lines_lost(10));
    assert_eq!(rig.drain("fast"), numbers(20..rig.position()));
    wait(&mut rig, GRACE);
    assert_eq!(rig.lost(reason::OUTPUT_REMOVED), lines_lost(22));
}

#[test]
fn a_partial_run_leaves_the_other_cursors_alone() {
    let mut rig = two_outputs().restart(only(&["fast", "rescue"]));
    assert_eq!(rig.drain("fast"), numbers(20..30));
    assert_eq!(rig.take("rescue", 4), numbers(8..12));
    wait(&mut rig, 2 * GRACE);
    let mut rig = rig.restart(options(&["fast", "slow"]));
    assert_eq!((rig.drain("slow"), rig.depth("fast")), (numbers(8..30), 0));
    wait(&mut rig, GRACE);
    rig.assert_nothing_lost();
    assert_eq!((rig.notices(), rig.close().segments()), (vec![], vec![]));
}

#[test]
fn a_partial_run_can_rescue_a_removed_backlog_that_is_overdue() {
    let rig = two_outputs().restart(options(&["fast"]));
    let mut rig = rig.restart(only(&["slow"]));
    wait(&mut rig, 2 * GRACE);
    assert_eq!(rig.drain("slow"), numbers(8..30));
    let mut rig = rig.restart(options(&["fast"]));
    rig.upkeep();
    rig.assert_nothing_lost();
}

fn with_optional(max_bytes: u64) -> Options {
    Options {
        max_bytes,
        optional_outputs: vec!["extra".into()],
        ..options(&["main", "extra"])
    }
}

#[test]
fn an_optional_output_keeps_its_backlog_while_there_is_room() {
    let mut rig = Rig::new(with_optional(1024 * KIB));
    rig.store(0..30, 2);
    rig.drain("main");
    let rig = rig.restart(with_optional(1024 * KIB));
    assert_eq!(rig.drain("extra"), numbers(0..30));
    rig.assert_nothing_lost();
}

#[test]
fn an_optional_output_skips_exactly_what_is_counted_and_never_blocks() {
    let mut rig = Rig::new(with_optional(160 * KIB));
    for first in (0..3000).step_by(6) {
        rig.store(first..first + 6, 6);
        assert_eq!(rig.drain("main"), numbers(first..first + 6));
    }
    let skipped = rig.spool.monitor().skipped_events("extra");
    assert!(skipped > 0);
    let rig = rig.restart(with_optional(160 * KIB));
    assert_eq!(rig.lost(reason::OUTPUT_SKIPPED), lines_lost(skipped));
    assert_eq!(rig.drain("extra"), numbers(skipped..3000));
}

#[test]
fn an_optional_output_skips_nothing_that_a_required_one_still_holds() {
    let mut rig = Rig::new(with_optional(160 * KIB));
    while rig.offer(rig.position()..rig.position() + 6) == Commit::Stored {}
    assert_eq!(rig.drain("extra"), numbers(0..rig.position()));
    rig.assert_nothing_lost();
}
