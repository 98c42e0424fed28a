//! A full store.

use super::*;

const SMALL: &str = "deadLetters: {maxSize: 64Ki}";
const LINES: usize = 400;

fn wait_until_blocked(agent: &Agent) {
    wait_until("the store is full", || {
        let error = agent.status()["outputs"][0]["lastError"].to_string();
        error.contains("raise deadLetters.maxSize")
    });
}

#[test]
fn block_holds_the_output_until_replays_make_room() {
    let sandbox = Sandbox::rejecting(GIVES_UP, SMALL, LINES);
    let agent = sandbox.start();
    wait_until_blocked(&agent);
    // The stored part of the group is offered again by the next start.
    drop(agent);
    let agent = sandbox.start();
    wait_until_blocked(&agent);
    let held = messages(&sandbox.dead_events());
    assert!(held.len() > 50 && held == numbered(0..held.len()));
    assert!(agent.metric("spoolship_dead_letter_disk_bytes") <= 65536.0);

    sandbox.mend_output();
    wait_until("all is delivered", || {
        sandbox.letters(0, "replay");
        agent.metric("spoolship_queue_depth_events") + agent.metric(HELD) == 0.0
    });
    assert_eq!(sandbox.messages(), numbered(0..LINES));
    assert_eq!(agent.metric("spoolship_lost_events_total"), 0.0);
}

#[test]
fn purges_release_a_blocked_output_and_count_each_event_once() {
    let sandbox = Sandbox::rejecting(GIVES_UP, SMALL, LINES);
    let agent = sandbox.start();
    wait_until_blocked(&agent);
    wait_until("all is purged", || {
        sandbox.letters(0, "purge --all");
        agent.metric("spoolship_queue_depth_events") + agent.metric(HELD) == 0.0
    });
    agent.wait_for_metric("spoolship_lost_events_total dead_letter_purged", LINES);
}

#[test]
fn drop_oldest_keeps_the_newest_and_counts_the_rest() {
    let drops = "deadLetters: {maxSize: 64Ki, whenFull: DropOldest}";
    let sandbox = Sandbox::rejecting(GIVES_UP, drops, LINES);
    sandbox.run_once();
    let lost = &sandbox.spool_report(0, "status")["lost"]["dead_letter_drop_oldest"];
    let dropped = lost["events"].as_u64().unwrap() as usize;
    assert!(dropped > 0 && dropped < LINES - 50);
    assert_eq!(messages(&sandbox.dead_events()), numbered(dropped..LINES));
}

#[test]
fn an_optional_output_leaves_half_of_the_store_and_never_blocks() {
    let optional = "[{name: out, required: false, giveUpAfter: 1s, file: {path: out/events.ndjson}}, \
                    {name: main, stdout: {}}]";
    let sandbox = Sandbox::rejecting(optional, SMALL, LINES);
    let agent = sandbox.start();
    agent.wait_for_metric("spoolship_output_rejected_events_total", LINES);
    let discarded = agent.metric("spoolship_lost_events_total dead_letter_no_room");
    assert!(discarded > 0.0 && discarded + agent.metric(HELD) == LINES as f64);
    assert!(agent.metric("spoolship_dead_letter_disk_bytes") <= 32768.0);
}
