//! Two agents on one data folder: one waits, holding the log files, and takes over from the other.

mod churn;

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::Signal;
use serde_json::{Value, json};
use spoolship_crds::report::AgentReport;

use crate::containers::{GAPS, LOST_BYTES, blocked_agent};
use crate::harness::*;
use crate::stopping::run_job;

/// An agent as a pod runs it. It has an API server only if the sandbox has a `kubeconfig`.
fn in_a_pod(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.command(Agent::ARGUMENTS);
    command
        .env_clear()
        .env("SPOOLSHIP_NODE_NAME", "node1")
        .env("KUBECONFIG", sandbox.path("kubeconfig"));
    command
}

fn start_waiting(sandbox: &Sandbox) -> Agent {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let log = format!("successor-{}.stderr", NEXT.fetch_add(1, Relaxed));
    sandbox.start_until(in_a_pod(sandbox), &log, "waiting: ")
}

fn wait_for_takeover(agent: &Agent) {
    wait_until("it has taken over", || {
        assert_eq!(agent.get("/healthz").unwrap(), "ok\n");
        agent.get("/readyz").is_ok()
    });
}

/// Stops the agent, and checks that these lines have each arrived under one id, with no loss.
#[track_caller]
fn assert_all_arrived(sandbox: &Sandbox, agent: Agent, mut expected: Vec<String>) {
    wait_until("the events have arrived", || {
        first_arrivals(sandbox.events()).len() >= expected.len()
    });
    assert_eq!((agent.metric(LOST_BYTES), agent.metric(GAPS)), (0.0, 0.0));
    sandbox.run_once_after(agent);
    let mut arrived = messages(&first_arrivals(sandbox.events()));
    arrived.sort();
    expected.sort();
    assert_eq!(arrived, expected);
    let report = sandbox.spool_report(0, "status");
    assert_eq!(report["lost"]["vanished_unread"]["bytes"], 0);
    assert_eq!(report["gaps"], 0);
}

/// Answers each listing with these pods, and leaves each watch silent.
fn serve_pods(sandbox: &Sandbox, pods: Value) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let config = json!({
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": server}}],
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
    });
    sandbox.write("kubeconfig", config.to_string());
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": pods}).to_string();
    std::thread::spawn(move || {
        let mut watches = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            if head.contains("watch=true") {
                watches.push(stream);
            } else {
                let _ = write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{list}");
            }
        }
    });
}

#[test]
fn a_waiting_agent_holds_the_files_says_that_it_waits_and_exits_at_a_signal() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    sandbox.write(&format!("{APP}/0.log"), cri(0..10));
    let first = sandbox.start();
    let free = TcpListener::bind("127.81.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let api = format!(
        "{{name: api, http: {{address: {}, port: {}}}}}",
        free.ip(),
        free.port()
    );
    sandbox.configure(&CONTAINERS.replace(']', &format!(", {api}]")), TO_FILE, "");

    let next = start_waiting(&sandbox);
    assert!(
        next.open_files()
            .iter()
            .any(|path| path.ends_with("/0.log"))
    );
    assert_eq!(next.get("/healthz").unwrap(), "ok\n");
    assert!(matches!(
        next.get("/readyz"),
        Err(ureq::Error::StatusCode(503))
    ));
    assert_eq!(next.get("/metrics").unwrap(), "");
    let waiting = AgentReport {
        pipeline: "test".into(),
        waiting: true,
        ..AgentReport::default()
    };
    assert_eq!(next.status(), json!(waiting));
    assert!(TcpStream::connect(free).is_err());
    next.terminate();

    let next = start_waiting(&sandbox);
    first.terminate();
    wait_for_takeover(&next);
    let report: AgentReport = serde_json::from_value(next.status()).unwrap();
    assert!(!report.waiting && report.outputs.len() == 1);
    TcpStream::connect(free).unwrap();
    assert_all_arrived(&sandbox, next, numbered(0..10));
}

#[test]
fn pods_that_end_while_the_other_agent_hangs_are_shipped_with_their_labels() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let pod = |name: &str, uid: &str, container: &str| {
        json!({
            "metadata": {"name": name, "uid": uid, "labels": {"app": name}},
            "spec": {"containers": [{"name": container}]},
            "status": {"containerStatuses": [{
                "name": container, "containerID": "containerd://1", "restartCount": 0,
            }]},
        })
    };
    serve_pods(
        &sandbox,
        json!([pod("job", "uid", "run"), pod("cart", "uid1", "app")]),
    );
    sandbox.write(&format!("{APP}/0.log"), cri(0..10));
    let first = sandbox.start_with(in_a_pod(&sandbox));
    sandbox.wait_for_messages(&numbered(0..10));
    let next = start_waiting(&sandbox);

    first.signal(Signal::STOP);
    sandbox.append(&format!("{APP}/0.log"), cri(10..20));
    sandbox.remove("pods/shop_cart-0_uid1");
    run_job(&sandbox, &[&next], "job", &cri(20..30));
    drop(first);
    wait_for_takeover(&next);
    assert_all_arrived(&sandbox, next, numbered(0..30));
    for event in sandbox.events() {
        let kubernetes = &event["kubernetes"];
        let app = if kubernetes["namespace"] == "ci" {
            "job"
        } else {
            "cart"
        };
        assert_eq!(kubernetes["labels"]["app"], app, "{event}");
    }
}

#[test]
fn the_successors_manifest_decides_which_deleted_pods_are_shipped() {
    let excluding = |name: &str| {
        format!("[{{name: {name}, containers: {{root: pods, namespaces: {{exclude: [{name}]}}}}}}]")
    };
    let sandbox = Sandbox::new(&excluding("ci"), TO_FILE);
    let first = sandbox.start();
    sandbox.configure(&excluding("shop"), TO_FILE, "");
    let next = start_waiting(&sandbox);
    first.signal(Signal::STOP);
    sandbox.write(&format!("{APP}/0.log"), cri(10..20));
    run_job(&sandbox, &[&next], "job", &cri(0..10));
    sandbox.remove("pods/shop_cart-0_uid1");
    drop(first);
    wait_for_takeover(&next);
    assert_all_arrived(&sandbox, next, numbered(0..10));
}

#[test]
fn two_handovers_behind_a_full_spool_lose_and_repeat_nothing() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let old = blocked_agent(&sandbox, "");
    run_job(&sandbox, &[&old], "a", &cri(1..100));
    let bridge = start_waiting(&sandbox);
    run_job(&sandbox, &[&old, &bridge], "b", &cri(100..200));
    old.terminate();
    wait_for_takeover(&bridge);
    run_job(&sandbox, &[&bridge], "c", &cri(200..300));
    let new = start_waiting(&sandbox);
    run_job(&sandbox, &[&bridge, &new], "d", &cri(300..400));
    bridge.terminate();
    wait_for_takeover(&new);
    sandbox.mend_output();
    assert_all_arrived(&sandbox, new, numbered(0..400));
}

#[test]
fn a_kill_behind_a_full_spool_loses_nothing_that_the_successor_holds() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let first = blocked_agent(&sandbox, "");
    let next = start_waiting(&sandbox);
    run_job(&sandbox, &[&first, &next], "job", &cri(1..100));
    wait_until("the file is listed", || {
        sandbox.path("data/deleted-files.json").exists()
    });
    drop(first);
    wait_for_takeover(&next);
    sandbox.mend_output();
    assert_all_arrived(&sandbox, next, numbered(0..100));
}

#[test]
fn a_backlog_is_left_to_the_successor_and_nothing_is_sent_twice() {
    const LINES: usize = 50_000;
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    sandbox.write(&format!("{APP}/0.log"), cri(0..LINES));
    sandbox.break_output();
    let first = sandbox.start();
    first.wait_for_metric("spoolship_queue_depth_events", LINES);
    let next = start_waiting(&sandbox);
    let log = first.terminate();
    assert!(
        log.contains("leaving the backlog to the waiting agent"),
        "{log}"
    );
    wait_for_takeover(&next);
    sandbox.mend_output();
    wait_until("delivery has begun", || {
        sandbox.path("out/events.ndjson").exists()
    });
    let last = start_waiting(&sandbox);
    next.terminate();
    sandbox.wait_for_messages(&numbered(0..LINES));
    last.terminate();
}

#[test]
fn a_file_that_both_agents_gave_up_is_counted_once() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let first = blocked_agent(&sandbox, "maxDeletedSize: 1Ki");
    let next = start_waiting(&sandbox);
    let text = cri(1..500);
    run_job(&sandbox, &[&first, &next], "job", &text);
    wait_until("both have given it up", || {
        let lost = &sandbox.spool_report(0, "status")["lost"];
        lost["vanished_unread"]["bytes"] == text.len()
            && sandbox.path("data/deleted-files.json").exists()
            && !next.open_files().iter().any(|path| path.contains("ci_job"))
    });
    drop(first);
    wait_for_takeover(&next);
    assert_eq!(next.metric(LOST_BYTES), text.len() as f64);
}
