//! `spoolship retire` and `spoolship spool remove`, which the operator runs on a node that it leaves.

use std::fs;

use rustix::process::Signal;

use crate::harness::*;

const RETIRE: &str = "retire pipeline.yaml --data-dir data --listen 127.0.0.1:0";
const REMOVE: &str = "spool remove --data-dir data";
const DEPTH: &str = "spoolship_queue_depth_events";

/// Lines 0 to 9 are spooled, lines 10 to 19 are unread, and the output is broken.
fn stranded() -> Sandbox {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write("logs/a.log", plain(&numbered(0..10)));
    sandbox.spool_backlog(10);
    sandbox.break_output();
    sandbox.append("logs/a.log", plain(&numbered(10..20)));
    sandbox
}

#[test]
fn a_retired_spool_is_delivered_and_resumes_without_resending() {
    let sandbox = stranded();
    let agent = sandbox.start_with(sandbox.command(RETIRE));
    agent.wait_for_metric(DEPTH, 10);
    sandbox.mend_output();
    agent.expect_exit(0);
    assert_eq!(sandbox.messages(), numbered(0..10));

    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..20));
    let refusal = stderr(&sandbox.expect_exit(1, REMOVE));
    assert!(refusal.contains("may hold undelivered events"), "{refusal}");
}

#[test]
fn files_are_read_to_where_they_ended_at_the_first_run_with_a_token() {
    let sandbox = stranded();
    let finishing = format!("{RETIRE} --finish-files one");
    let agent = sandbox.start_with(sandbox.command(&finishing));
    agent.wait_for_metric(DEPTH, 20);
    sandbox.append("logs/a.log", plain(&numbered(20..30)));
    wait_until("the files are noted as read", || {
        agent.log().contains("the files have been read")
    });
    agent.signal(Signal::TERM);
    assert!(agent.expect_exit(1).contains("20 events stay spooled"));
    sandbox.expect_exit(1, REMOVE);

    sandbox.mend_output();
    sandbox.expect_exit(0, &finishing);
    assert_eq!(sandbox.messages(), numbered(0..20));
    sandbox.expect_exit(0, &format!("{RETIRE} --finish-files another"));
    assert_eq!(sandbox.messages(), numbered(0..30));

    sandbox.expect_exit(0, REMOVE);
    assert!(!sandbox.path("data").exists());
    // A repeated step must not make a new spool, and send the files again.
    sandbox.expect_exit(0, &format!("{RETIRE} --finish-files a-third"));
    sandbox.expect_exit(0, REMOVE);
    assert!(!sandbox.path("data").exists());
    assert_eq!(sandbox.messages(), numbered(0..30));
}

#[test]
fn dead_letters_hold_a_retirement_until_they_are_replayed() {
    let sandbox = stranded();
    let gives_up = "[{name: out, giveUpAfter: 1s, file: {path: out/events.ndjson}}]";
    sandbox.configure(FILES, gives_up, "");
    let agent = sandbox.start_with(sandbox.command(RETIRE));
    wait_until("it waits for the letters", || {
        agent.log().contains("waiting for 10 dead letters")
    });
    assert!(stderr(&sandbox.expect_exit(1, REMOVE)).contains("in use"));

    sandbox.mend_output();
    sandbox.expect_exit(0, "dead-letters replay --data-dir data");
    agent.expect_exit(0);
    assert_eq!(sandbox.messages(), numbered(0..10));
    sandbox.expect_exit(0, REMOVE);
}

#[test]
fn an_output_that_is_not_required_gets_time_to_recover() {
    let outputs = "[{name: main, file: {path: main.ndjson}}, {name: out, required: false, file: {path: out/events.ndjson}}]";
    let sandbox = stranded();
    sandbox.configure(FILES, outputs, "");
    let agent = sandbox.start_with(sandbox.command(RETIRE));
    agent.wait_for_metric(&format!("{DEPTH} output=\"main\""), 0);
    wait_until("the output has been tried again", || {
        agent.status()["outputs"][1]["retries"].as_u64() > Some(2)
    });
    sandbox.mend_output();
    agent.expect_exit(0);
    assert_eq!(sandbox.messages(), numbered(0..10));
}

#[test]
fn a_discard_removes_the_backlog_and_nothing_that_others_made() {
    let sandbox = stranded();
    sandbox.write("data/notes.txt", "mine");
    sandbox.write("data/spool.removed/left-by-a-crash", "");
    sandbox.expect_exit(0, &format!("{REMOVE} --discard"));
    let left = fs::read_dir(sandbox.path("data")).unwrap();
    let left: Vec<_> = left.map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["notes.txt"]);
}

#[test]
fn a_discard_leaves_alone_a_folder_that_only_has_the_name_of_a_spool() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write("var/spool/mail/root", "mine");
    let refusal = stderr(&sandbox.expect_exit(1, "spool remove --data-dir var --discard"));
    assert!(refusal.contains("not made by an agent"), "{refusal}");
    assert!(sandbox.path("var/spool/mail/root").exists());
    assert!(!sandbox.path("var/spool/lock").exists());
}

#[test]
fn in_a_pod_the_next_agent_waits_for_the_spool() {
    let sandbox = stranded();
    let first = sandbox.start_with(sandbox.command(RETIRE));
    let mut next = sandbox.command("run pipeline.yaml --data-dir data --once");
    let log = fs::File::create(sandbox.path("next.log")).unwrap();
    next.env("SPOOLSHIP_NODE_NAME", "node1").stderr(log);
    let mut next = next.spawn().unwrap();
    wait_until("the next one waits", || {
        let log = fs::read_to_string(sandbox.path("next.log")).unwrap();
        log.contains("waiting: ")
    });
    sandbox.mend_output();
    first.expect_exit(0);
    assert!(next.wait().unwrap().success());
    assert_eq!(sandbox.messages(), numbered(0..20));
}
