//! `check` and `run`: exit codes, endpoints, and the life of the process.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_bad_manifest_exits_2_and_names_the_field() {
    let sandbox = Sandbox::new(FILES, "[{name: k, kafka: {brokers: ['k:1'], topik: a}}]");
    for command in ["check pipeline.yaml", "run pipeline.yaml --data-dir data"] {
        let output = sandbox.expect_exit(2, command);
        assert!(
            stderr(&output).contains("spec.outputs[0].kafka.topik"),
            "{output:?}"
        );
        assert!(output.stdout.is_empty());
    }
    assert!(!sandbox.path("data").exists());

    let output = sandbox.expect_exit(2, "check pipeline.yaml -o json");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["valid"], false);
    let problems = report["problems"].as_array().unwrap();
    assert!(
        problems
            .iter()
            .any(|p| p["field"] == "spec.outputs[0].kafka.topik"),
        "{report}"
    );
}

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write("binary.yaml", b"a: \xff");
    for (arguments, cause) in [
        ("check missing.yaml", "missing.yaml"),
        ("check binary.yaml", "UTF-8"),
        ("check /dev/zero", "256 KiB"),
        ("run pipeline.yaml", "--data-dir"),
        ("run pipeline.yaml --data-dir data --timeout 1s", "--once"),
        (
            "run pipeline.yaml --data-dir data --once --timeout soon",
            "soon",
        ),
        (
            "run pipeline.yaml --data-dir data --listen 99999",
            "write a port",
        ),
    ] {
        let said = stderr(&sandbox.expect_exit(2, arguments));
        assert!(said.contains(cause), "{arguments}: {said}");
    }
}

#[test]
fn a_manifest_is_read_from_standard_input_and_in_utf_16() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    let text = fs::read_to_string(sandbox.path("pipeline.yaml")).unwrap();
    let units = format!("\u{feff}{text}").encode_utf16().collect::<Vec<_>>();
    sandbox.write(
        "wide.yaml",
        units
            .into_iter()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    let wide = fs::File::open(sandbox.path("wide.yaml")).unwrap();
    let output = sandbox.command("check -").stdin(wide).output().unwrap();
    assert_eq!(output.stdout, b"- is valid\n", "{output:?}");
}

#[test]
fn events_have_the_documented_fields() {
    let inputs = "[{name: a, containers: {root: pods}}, {name: b, files: {paths: [logs/x.log]}}]";
    let sandbox = Sandbox::new(inputs, "[{name: out, stdout: {}}]");
    sandbox.write(
        &format!("{APP}/2.log"),
        "2026-01-02T04:04:05.12+01:00 stderr F \"é\"\t\\\n",
    );
    sandbox.write("logs/x.log", "plain\n");
    let before = jiff::Timestamp::now();
    let events = parse_lines(&sandbox.run_once().stdout);

    let host = rustix::system::uname()
        .nodename()
        .to_str()
        .unwrap()
        .to_owned();
    let run_id = &events[0]["event"]["id"].as_str().unwrap()[..16];
    let read_at = events[1]["@timestamp"].as_str().unwrap();
    assert!((before..jiff::Timestamp::now()).contains(&read_at.parse().unwrap()));
    let container = json!({
        "@timestamp": "2026-01-02T03:04:05.120000000Z",
        "message": "\"é\"\t\\",
        "stream": "stderr",
        "event": {"id": format!("{run_id}0000000000000000")},
        "host": {"name": host},
        "log": {"file": {"path": sandbox.path(&format!("{APP}/2.log"))}},
        "kubernetes": {
            "namespace": "shop",
            "pod": {"name": "cart-0", "uid": "uid1"},
            "container": {"name": "app"},
            "node": {"name": host},
        },
    });
    let file = json!({
        "@timestamp": read_at,
        "message": "plain",
        "event": {"id": format!("{run_id}0000000000000001")},
        "host": {"name": host},
        "log": {"file": {"path": sandbox.path("logs/x.log")}},
    });
    assert_eq!(events, [container, file]);
}

#[test]
fn each_run_goes_on_where_the_last_one_stopped() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    for round in 0..3 {
        sandbox.append(
            "logs/a.log",
            plain(&numbered(round * 20_000..(round + 1) * 20_000)),
        );
        sandbox.run_once();
    }
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..60_000));
}

#[test]
fn a_timeout_exits_1_says_why_and_leaves_the_rest_spooled() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write("logs/a.log", plain(&numbered(0..10)));
    sandbox.spool_backlog(10);
    let said =
        stderr(&sandbox.expect_exit(1, "run pipeline.yaml --data-dir data --once --timeout 1s"));
    assert!(
        said.contains("10 events stay spooled for out (cannot write out/"),
        "{said}"
    );

    sandbox.remove("logs");
    sandbox.mend_output();
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..10));
}

#[test]
fn one_broken_output_holds_up_neither_the_other_nor_readiness() {
    let outputs =
        "[{name: out, file: {path: out/events.ndjson}}, {name: good, file: {path: good}}]";
    let sandbox = Sandbox::new(FILES, outputs);
    sandbox.break_output();
    sandbox.write("logs/a.log", "private text\nmore\n");
    let agent = sandbox.start();
    agent.wait_for_metric("spoolship_output_delivered_events_total output=\"good\"", 2);
    agent.wait_for_metric("spoolship_queue_depth_events output=\"good\"", 0);

    for (selector, value) in [
        ("spoolship_queue_depth_events output=\"out\"", 2),
        ("spoolship_queue_depth_bytes output=\"out\"", 16),
        (
            "spoolship_queue_oldest_event_age_seconds output=\"good\"",
            0,
        ),
        ("spoolship_queue_capacity_bytes pipeline=\"test\"", 1 << 30),
        ("spoolship_input_events_total input=\"in\"", 2),
        ("spoolship_input_lag_bytes input=\"in\"", 0),
        ("spoolship_lost_events_total", 0),
        ("spoolship_lost_bytes_total", 0),
        ("spoolship_queue_io_errors_total", 0),
        ("spoolship_queue_info format_version=\"1\"", 1),
    ] {
        agent.wait_for_metric(selector, value);
    }
    for moved in [
        "disk_bytes",
        "written_bytes_total",
        "read_bytes_total",
        "fsync_duration_seconds_count",
    ] {
        assert!(
            agent.metric(&format!("spoolship_queue_{moved}")) > 0.0,
            "{moved}"
        );
    }
    assert_eq!(agent.get("/readyz").unwrap(), "ok\n");
    assert_eq!(agent.get("/healthz").unwrap(), "ok\n");
    wait_until("the error shows", || {
        agent.status()["outputs"][0]["lastError"].is_string()
    });
    assert!(!agent.get("/status").unwrap().contains("private"));

    sandbox.mend_output();
    sandbox.wait_for_messages(&["private text", "more"]);
    wait_until("the error clears", || {
        agent.status()["outputs"][0]["lastError"].is_null()
    });
}

#[test]
fn a_full_spool_pauses_the_input_and_resumes_by_itself() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.configure(FILES, TO_FILE, "spool: {maxSize: 8Mi, minFreeSpace: 0}");
    let mut random = fastrand::Rng::with_seed(1);
    let mut line = || (0..4000).map(|_| random.alphanumeric()).collect::<String>();
    let lines: Vec<_> = (0..4000).map(|_| line()).collect();
    sandbox.write("logs/a.log", plain(&lines));
    sandbox.break_output();

    let agent = sandbox.start();
    wait_until("the spool is full", || {
        agent.status()["spool"]["blocked"].is_string()
    });
    assert!(agent.metric("spoolship_queue_disk_bytes") <= f64::from(8 << 20));
    assert!(agent.metric("spoolship_input_lag_bytes") > 0.0);
    assert!(agent.metric("spoolship_queue_blocked_seconds_total") > 0.0);
    assert_eq!(agent.get("/readyz").unwrap(), "ok\n");

    // Stopping while blocked must not move the position past what was never spooled.
    agent.interrupt_twice();
    let agent = sandbox.start();
    wait_until("the spool is full", || {
        agent.status()["spool"]["blocked"].is_string()
    });
    sandbox.mend_output();
    agent.wait_for_metric("spoolship_output_delivered_events_total", lines.len());
    assert!(sandbox.messages() == lines);
    assert_eq!(agent.metric("spoolship_lost_events_total"), 0.0);
}

#[test]
fn sigterm_commits_and_delivers_what_was_read() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.configure(
        FILES,
        TO_FILE,
        "spool: {flushInterval: 1m, minFreeSpace: 0}",
    );
    sandbox.write("logs/a.log", "first\n");
    let agent = sandbox.start();
    sandbox.wait_for_messages(&["first"]);
    sandbox.append("logs/a.log", "second\n");
    wait_until("the line is read", || {
        agent.metric("spoolship_input_read_bytes_total") == 13.0
    });
    assert_eq!(sandbox.messages(), ["first"]);

    agent.terminate();
    assert_eq!(sandbox.messages(), ["first", "second"]);
    sandbox.run_once();
    assert_eq!(sandbox.messages(), ["first", "second"]);
}

#[test]
fn a_second_agent_on_the_same_spool_fails_and_a_dead_one_blocks_nothing() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    let agent = sandbox.start();
    let said = stderr(&sandbox.expect_exit(1, "run pipeline.yaml --data-dir data --once"));
    assert!(said.contains("in use by another process"), "{said}");
    drop(agent);
    sandbox.run_once();
}

#[test]
fn a_taken_port_fails_and_names_it() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let output = sandbox.expect_exit(
        1,
        &format!("run pipeline.yaml --data-dir data --listen {port}"),
    );
    assert!(
        stderr(&output).contains(&format!("cannot listen on 127.0.0.1:{port}")),
        "{output:?}"
    );
}

#[test]
fn a_closed_standard_output_ends_the_run_and_keeps_the_rest() {
    let sandbox = Sandbox::new(FILES, "[{name: out, stdout: {}}]");
    sandbox.write("logs/a.log", plain(&numbered(0..5000)));
    let mut command = sandbox.command("run pipeline.yaml --data-dir data --once");
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 10])
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert_eq!(
        messages(&parse_lines(&sandbox.run_once().stdout)),
        numbered(0..5000)
    );
}

#[test]
fn a_non_blocking_standard_output_gets_whole_lines() {
    let sandbox = Sandbox::new(FILES, "[{name: out, stdout: {}}]");
    sandbox.write("logs/a.log", plain(&numbered(0..20_000)));
    let (mut reader, writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let arguments = "run pipeline.yaml --data-dir data --once --timeout 60s";
    let mut child = sandbox
        .command(arguments)
        .stdout(writer)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut text = Vec::new();
    reader.read_to_end(&mut text).unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(messages(&parse_lines(&text)), numbered(0..20_000));
}

#[test]
fn sigterm_works_while_standard_output_and_error_are_stuck() {
    let sandbox = Sandbox::new(FILES, "[{name: out, stdout: {}}]");
    sandbox.configure(
        FILES,
        "[{name: out, stdout: {}}]",
        "agent: {terminationGracePeriodSeconds: 2}",
    );
    sandbox.write("logs/a.log", plain(&numbered(0..20_000)));
    let (unread, writer) = std::io::pipe().unwrap();
    let mut command = sandbox.command(Agent::ARGUMENTS);
    let mut child = command
        .stderr(writer.try_clone().unwrap())
        .stdout(writer)
        .spawn()
        .unwrap();
    wait_until("the pipe is full", || {
        rustix::io::ioctl_fionread(&unread).unwrap() > 60_000
    });
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    wait_until("the agent has exited", || {
        child.try_wait().unwrap().is_some()
    });
    assert!(child.wait().unwrap().success());
}

#[test]
fn the_spool_is_private_to_the_agents_user() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write("logs/a.log", "secret\n");
    sandbox.spool_backlog(1);
    let files = fs::read_dir(sandbox.path("data/spool"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    for path in files.chain([sandbox.path("data/spool")]) {
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
    }
}
