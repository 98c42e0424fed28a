//! What a stop or a kill does to the lines that are in no spool yet.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::containers::{GAPS, LOST_BYTES, blocked_agent};
use crate::harness::*;

/// Runs a pod of the namespace `ci` until the agent has seen all of its log, and deletes it.
pub fn run_job(sandbox: &Sandbox, agents: &[&Agent], name: &str, text: &str) {
    let folder = format!("pods/ci_{name}_uid");
    let log = format!("{folder}/run/0.log");
    sandbox.write(&log, text);
    let path = sandbox.path(&log).display().to_string();
    for agent in agents {
        wait_until("the log is open", || agent.open_files().contains(&path));
    }
    sandbox.remove(&folder);
}

fn incompressible_lines(count: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let line = |number| {
        let text: String = (0..1000).map(|_| random.char('!'..='~')).collect();
        cri_line(number, "stdout F", &text)
    };
    (0..count).map(line).collect()
}

fn listed_files(sandbox: &Sandbox) -> usize {
    let list = fs::read_to_string(sandbox.path("data/deleted-files.json"));
    list.unwrap_or_default().matches("\"source\"").count()
}

#[test]
fn an_agent_that_delivers_its_backlog_on_the_way_out_goes_on_reading() {
    let sandbox = Sandbox::new(CONTAINERS, "[{name: out, stdout: {}}]");
    sandbox.write(&format!("{APP}/0.log"), cri(0..20_000));
    let mut command = sandbox.command(Agent::ARGUMENTS);
    let log = fs::File::create(sandbox.path("agent.stderr")).unwrap();
    let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut text = Vec::new();
    output.read_until(b'\n', &mut text).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    wait_until("the agent is stopping", || {
        let log = fs::read_to_string(sandbox.path("agent.stderr"));
        log.unwrap().contains("stopping")
    });

    sandbox.write("pods/ci_job_uid/run/0.log", cri(20_000..20_001));
    wait_until("the new pod is spooled", || {
        // The output has to flow, or else the agent gives up on it.
        output.read_until(b'\n', &mut text).unwrap();
        (&mut output).take(100_000).read_to_end(&mut text).unwrap();
        let positions = sandbox.spool_report(0, "status")["positions"].to_string();
        positions.contains("ci_job_uid")
    });
    sandbox.remove("pods/ci_job_uid");
    output.read_to_end(&mut text).unwrap();
    assert!(child.wait().unwrap().success());
    assert!(parse_lines(&text).len() >= 20_000);
    text.extend(sandbox.run_once().stdout);
    let mut arrived = messages(&parse_lines(&text));
    arrived.sort_by_key(|message| (message.len(), message.clone()));
    assert_eq!(arrived, numbered(0..20_001));
}

#[test]
fn a_stop_delivers_what_was_logged_just_before_it() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    sandbox.configure(
        CONTAINERS,
        TO_FILE,
        "spool: {minFreeSpace: 0, flushInterval: 5s}",
    );
    let agent = sandbox.start();
    sandbox.write(&format!("{APP}/0.log"), cri(0..30_000));
    agent.terminate();
    assert_eq!(sandbox.messages(), numbered(0..30_000));
}

#[test]
fn a_stop_saves_the_deleted_files_that_a_full_spool_kept_waiting() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let agent = blocked_agent(&sandbox, "");
    run_job(&sandbox, &[&agent], "job", &cri(1..500));
    wait_until("the file is listed", || listed_files(&sandbox) == 1);
    agent.interrupt_twice();
    assert_eq!(listed_files(&sandbox), 0);

    sandbox.mend_output();
    let agent = sandbox.start();
    sandbox.wait_for_messages(&numbered(0..500));
    assert_eq!((agent.metric(LOST_BYTES), agent.metric(GAPS)), (0.0, 0.0));
}

#[test]
fn a_stop_with_no_deleted_file_keeps_to_the_spools_size() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    blocked_agent(&sandbox, "").interrupt_twice();
    let bytes = sandbox.start().metric("spoolship_queue_disk_bytes");
    assert!(bytes <= f64::from(8 << 20), "{bytes}");
}

#[test]
fn what_the_overdraft_cannot_hold_is_named_and_counted() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let agent = blocked_agent(&sandbox, "");
    let text = incompressible_lines(14_000);
    run_job(&sandbox, &[&agent], "big", &text);
    let log = agent.interrupt_twice();
    assert!(log.contains(r#"could not be saved: "ci/big""#), "{log}");

    let agent = sandbox.start();
    wait_until("the loss is counted", || agent.metric(LOST_BYTES) > 0.0);
    let bytes = agent.metric("spoolship_queue_disk_bytes");
    assert!(bytes <= f64::from(16 << 20), "{bytes}");
    let lost = agent.metric(LOST_BYTES) as usize;
    assert!(lost < text.len() / 2, "{lost}");
    sandbox.mend_output();
    let saved = (text.len() - lost) / (text.len() / 14_000);
    wait_until("the rest has arrived", || {
        let events = fs::read(sandbox.path("out/events.ndjson")).unwrap_or_default();
        memchr::memchr_iter(b'\n', &events).count() == 1 + saved
    });
}

#[test]
fn a_kill_behind_a_full_spool_is_counted_once_and_names_the_pods() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let agent = blocked_agent(&sandbox, "");
    let text = cri(1..500);
    for job in 0..12 {
        run_job(&sandbox, &[&agent], &format!("job-{job:02}"), &text);
    }
    wait_until("the files are listed", || listed_files(&sandbox) == 12);
    drop(agent);

    let agent = sandbox.start();
    agent.wait_for_metric(LOST_BYTES, 12 * text.len());
    let source = |job| json!({"name": format!("ci/job-{job:02}"), "bytes": text.len()});
    let latest = json!((2..12).rev().map(source).collect::<Vec<_>>());
    wait_until("the pods are named", || {
        agent.status()["lostSources"] == latest
    });
    let log = agent.interrupt_twice();
    for job in 0..12 {
        assert!(log.contains(&format!("\"ci/job-{job:02}\"")), "{log}");
    }
    assert_eq!(log.matches("ci/job-").count(), 12);
    assert_eq!(log.lines().filter(|l| l.contains("ci/job-")).count(), 2);
    assert_eq!(sandbox.start().metric(LOST_BYTES), 12.0 * text.len() as f64);
}

#[test]
fn spool_remove_takes_the_list_of_deleted_files_too() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let agent = blocked_agent(&sandbox, "");
    run_job(&sandbox, &[&agent], "job", &cri(1..2));
    wait_until("the file is listed", || listed_files(&sandbox) == 1);
    drop(agent);
    sandbox.expect_exit(0, "spool remove --data-dir data --discard");
    assert!(!sandbox.path("data").exists());
}

#[test]
fn under_a_drop_policy_a_stop_uses_the_overdraft_before_it_drops() {
    let inputs =
        "[{name: in, containers: {root: pods, rateLimit: {bytesPerSecond: 1Ki, burst: 1Ki}}}]";
    let text = incompressible_lines(11_000);
    for policy in ["DropNewest", "DropOldest"] {
        let sandbox = Sandbox::new(inputs, TO_FILE);
        let spool = format!("spool: {{maxSize: 8Mi, minFreeSpace: 0, whenFull: {policy}}}");
        sandbox.configure(inputs, TO_FILE, &spool);
        sandbox.break_output();
        let agent = sandbox.start();
        run_job(&sandbox, &[&agent], "job", &text);
        agent.interrupt_twice();
        // Under its policy, the next run would make room by dropping.
        sandbox.configure(inputs, TO_FILE, "spool: {minFreeSpace: 0}");
        let agent = sandbox.start();
        assert!(agent.metric("spoolship_queue_disk_bytes") > f64::from(8 << 20));
        assert_eq!(
            agent.metric("spoolship_queue_depth_events"),
            11_000.0,
            "{policy}"
        );
    }
}

#[test]
fn a_crash_loop_counts_a_lost_file_once() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let agent = blocked_agent(&sandbox, "");
    let text = cri(1..500);
    run_job(&sandbox, &[&agent], "job", &text);
    wait_until("the file is listed", || listed_files(&sandbox) == 1);
    drop(agent);
    for _ in 0..3 {
        let agent = sandbox.start();
        assert_eq!(listed_files(&sandbox), 0);
        assert_eq!(agent.metric(LOST_BYTES), text.len() as f64);
    }
}

#[test]
fn a_kill_counts_what_a_long_running_pod_wrote_behind_a_full_spool() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let agent = blocked_agent(&sandbox, "");
    let text = cri(1..500);
    sandbox.append(&format!("{APP}/0.log"), &text);
    sandbox.remove("pods/shop_cart-0_uid1");
    wait_until("the file is listed", || listed_files(&sandbox) == 1);
    drop(agent);
    // The count has to outlast a run that stores nothing.
    drop(sandbox.start());

    sandbox.mend_output();
    sandbox.run_once();
    let lost = &sandbox.spool_report(0, "status")["lost"];
    assert_eq!(lost["vanished_unread"]["bytes"], text.len());
}
