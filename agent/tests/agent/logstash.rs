//! The Logstash output against scripted servers. `destinations` in `e2e` runs it against go-lumber.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use crate::certificates::Authority;
use crate::harness::*;
use crate::lumberjack::{Peer, Server};

const DELIVERED: &str = "spoolship_output_delivered_events_total";
const RETRIES: &str = "spoolship_output_retries_total";
const REJECTED: &str = "spoolship_output_rejected_events_total";

/// `shared` are fields of the output, and `own` of its kind.
fn sandbox(hosts: &[&str], shared: &str, own: &str, lines: usize) -> Sandbox {
    let outputs = format!("[{{name: relay, logstash: {{hosts: {hosts:?}, {own}}}, {shared}}}]");
    let sandbox = Sandbox::new(FILES, &outputs);
    sandbox.write("logs/a.log", plain(&numbered(0..lines)));
    sandbox
}

fn last_error(agent: &Agent) -> String {
    let status = agent.status();
    status["outputs"][0]["lastError"]
        .as_str()
        .unwrap_or_default()
        .into()
}

#[track_caller]
fn wait_for_error(agent: &Agent, words: &str) {
    wait_until(words, || last_error(agent).contains(words));
}

#[track_caller]
fn expect_no_trouble(agent: &Agent, lines: usize) {
    agent.wait_for_metric(DELIVERED, lines);
    assert_eq!(
        (agent.metric(RETRIES), last_error(agent)),
        (0.0, String::new())
    );
}

#[test]
fn windows_are_pipelined_and_events_carry_metadata() {
    let server = Server::start(|peer: &mut Peer| {
        let windows = [
            peer.window()?,
            peer.window()?,
            peer.window()?,
            peer.window()?,
        ];
        windows.iter().try_for_each(|events| peer.take(events))?;
        peer.take_all()
    });
    let sandbox = sandbox(&[&server.address], "", "", 10_000);
    expect_no_trouble(&sandbox.start(), 10_000);
    let taken = server.taken();
    assert_eq!(messages(&taken), numbered(0..10_000));
    assert_eq!(taken[0]["@metadata"]["beat"], "spoolship");
    assert_eq!(taken[0]["@metadata"]["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn only_the_remainder_is_resent_after_a_close_or_silence() {
    let server = Server::start(|peer: &mut Peer| {
        let events = peer.window()?;
        match peer.number {
            0 => peer.take(&events[..30]).and(peer.ack(0)).and(peer.hang()),
            1 => peer.take(&events[..30]).and(peer.ack(7)).and(peer.ack(0)),
            _ => peer.take(&events).and(peer.take_all()),
        }
    });
    let sandbox = sandbox(&[&server.address], "timeout: 3s", "", 100);
    sandbox.run_once();
    assert_eq!(messages(&server.taken()), numbered(0..100));
}

#[test]
fn keepalives_outlast_the_timeout() {
    let server = Server::start(|peer: &mut Peer| {
        let events = peer.window()?;
        for _ in 0..50 {
            sleep(Duration::from_millis(100));
            peer.ack(0)?;
        }
        peer.take(&events).and(peer.take_all())
    });
    let sandbox = sandbox(&[&server.address], "timeout: 2s", "", 10);
    expect_no_trouble(&sandbox.start(), 10);
}

#[test]
fn a_silent_server_times_out_and_its_connection_is_closed() {
    let server = Server::start(|peer: &mut Peer| match peer.number {
        0 => peer.hang(),
        _ => peer.take_all(),
    });
    let sandbox = sandbox(&[&server.address], "timeout: 1s", "", 5000);
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 5000);
    assert!(agent.metric(&format!("{RETRIES} timeout")) > 0.0);
    wait_until("the connection is closed", || {
        server.ended_connections() > 0
    });
    assert_eq!(messages(&first_arrivals(server.taken())), numbered(0..5000));
}

#[test]
fn a_wrong_answer_delivers_nothing_and_is_named() {
    for (answer, words) in [
        (
            &b"2A\0\0\0\x0b"[..],
            "acknowledged event 11 of a window of 10",
        ),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "not Lumberjack v2"),
        (b"2A\0\0", "closed the connection"),
    ] {
        let server = Server::start(move |peer: &mut Peer| {
            peer.window()?;
            peer.stream.write_all(answer)
        });
        let sandbox = sandbox(&[&server.address], "", "", 10);
        let agent = sandbox.start();
        wait_for_error(&agent, words);
        wait_until("several retries", || agent.metric(RETRIES) >= 30.0);
        assert_eq!(
            (agent.metric(DELIVERED), agent.metric(REJECTED)),
            (0.0, 0.0)
        );
    }
}

#[test]
fn a_connection_closed_while_idle_is_no_error() {
    let server = Server::start(|peer: &mut Peer| {
        let events = peer.window()?;
        peer.take(&events)
    });
    let sandbox = sandbox(&[&server.address], "", "", 0);
    let agent = sandbox.start();
    for round in 0..3 {
        sandbox.append("logs/a.log", plain(&numbered(round..round + 1)));
        expect_no_trouble(&agent, round + 1);
        wait_until("the connection is closed", || {
            server.ended_connections() > round
        });
    }
    assert_eq!(messages(&server.taken()), numbered(0..3));
    assert!(!agent.log().contains("closed the connection"));
}

#[test]
fn dead_closing_and_hanging_hosts_leave_no_error_and_are_tried_again() {
    // Bound and not listening, it refuses connections, and no other test can get its port.
    let dead = tokio::net::TcpSocket::new_v4().unwrap();
    dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead_address = dead.local_addr().unwrap();
    let closing = Server::start(|_: &mut Peer| Ok(()));
    let hanging = Server::start(|peer: &mut Peer| match peer.number {
        0 => peer.hang(),
        _ => peer.take_all(),
    });
    let sound = Server::start(Peer::take_all);
    let hosts = [
        &dead_address.to_string(),
        &closing.address,
        &hanging.address,
        &sound.address,
    ];
    let sandbox = sandbox(&hosts.map(String::as_str), "timeout: 4s", "", 20_000);
    let agent = sandbox.start();
    expect_no_trouble(&agent, 20_000);
    let mut lines = 20_000;
    wait_until("the host that hung is in use", || {
        sandbox.append("logs/a.log", plain(&numbered(lines..lines + 1)));
        lines += 1;
        hanging.taken().len() > 2
    });
    expect_no_trouble(&agent, lines);
    assert_eq!(
        first_arrivals([sound.taken(), hanging.taken()].concat()).len(),
        lines
    );
}

#[test]
fn a_server_that_writes_before_it_reads_causes_no_deadlock() {
    let server = Server::start(|peer: &mut Peer| {
        // More than the sockets' buffers hold, as is what the agent has to send.
        peer.stream.write_all(&b"2A\0\0\0\0".repeat(2 << 20))?;
        peer.take_all()
    });
    let sandbox = sandbox(
        &[&server.address],
        "maxInFlight: 64",
        "compressionLevel: 0",
        0,
    );
    sandbox.write(
        "logs/a.log",
        format!("{}\n", "x".repeat(100_000)).repeat(100),
    );
    expect_no_trouble(&sandbox.start(), 100);
}

#[test]
fn an_outage_of_closes_rejects_nothing_and_keeps_the_order() {
    let is_down = Arc::new(AtomicBool::new(false));
    let server = Server::start({
        let is_down = is_down.clone();
        move |peer: &mut Peer| loop {
            let was_down = is_down.load(SeqCst);
            let events = peer.window()?;
            if was_down || is_down.load(SeqCst) {
                return Ok(());
            }
            peer.take(&events)?;
        }
    });
    let sandbox = sandbox(&[&server.address], "", "", 10);
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 10);
    is_down.store(true, SeqCst);
    sandbox.append("logs/a.log", plain(&numbered(10..9000)));
    wait_until("many closes", || server.ended_connections() >= 14);
    wait_for_error(&agent, "closed the connection");
    is_down.store(false, SeqCst);
    agent.wait_for_metric(DELIVERED, 9000);
    assert_eq!(messages(&first_arrivals(server.taken())), numbered(0..9000));
}

fn closing_at(fatal: &'static [&str]) -> Server {
    Server::start(move |peer: &mut Peer| {
        loop {
            let events = peer.window()?;
            if messages(&events)
                .iter()
                .any(|text| fatal.contains(&text.as_str()))
            {
                return Ok(());
            }
            peer.take(&events)?;
        }
    })
}

#[test]
fn events_that_always_close_the_connection_are_rejected_alone() {
    let server = closing_at(&["line 0", "line 700", "line 701", "line 4999"]);
    let sandbox = sandbox(&[&server.address], "", "", 5000);
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 4996);
    agent.wait_for_metric(&format!("{REJECTED} invalid"), 4);
    assert_eq!(first_arrivals(server.taken()).len(), 4996);
}

#[test]
fn a_fatal_first_event_is_rejected_once_another_comes() {
    let server = closing_at(&["line 0"]);
    let sandbox = sandbox(&[&server.address], "", "", 1);
    let agent = sandbox.start();
    wait_for_error(&agent, "closed the connection");
    sandbox.append("logs/a.log", plain(&numbered(1..3)));
    agent.wait_for_metric(DELIVERED, 2);
    agent.wait_for_metric(&format!("{REJECTED} invalid"), 1);
}

#[test]
fn an_event_that_is_known_to_be_fatal_is_never_sent() {
    let server = Server::start(Peer::take_all);
    let processors = "processors: [{parseJson: {target: ''}}]";
    let sandbox = sandbox(&[&server.address], processors, "", 0);
    sandbox.write("logs/a.log", "{\"beat\":7}\n{\"beat\":{\"name\":\"x\"}}\n");
    let agent = sandbox.start();
    agent.wait_for_metric(&format!("{REJECTED} invalid"), 1);
    expect_no_trouble(&agent, 1);
    assert_eq!(server.taken()[0]["beat"]["name"], "x");
}

#[test]
fn tls_checks_both_sides_and_follows_rotation() {
    let (authority, stranger) = (Authority::new("ours"), Authority::new("theirs"));
    let tls = authority.server("localhost", Some(&authority));
    let server = Server::start_with(Some(tls), Peer::take_all);
    let tls =
        "compressionLevel: 0, tls: {ca: {file: ca}, certificate: {file: crt}, key: {file: key}}";
    let sandbox = sandbox(
        &[&server.address.replace("127.0.0.1", "localhost")],
        "",
        tls,
        9000,
    );
    let present = |authority: &Authority| {
        let issued = authority.issue("agent");
        sandbox.write("crt", issued.certificate);
        sandbox.write("key", issued.key);
    };
    present(&stranger);
    let agent = sandbox.start();
    wait_for_error(&agent, "does not exist");
    sandbox.write("ca", stranger.pem());
    wait_for_error(&agent, "UnknownIssuer");
    sandbox.write("ca", authority.pem());
    wait_for_error(&agent, "UnknownCA");
    present(&authority);
    agent.wait_for_metric(DELIVERED, 9000);
    assert_eq!(messages(&server.taken()), numbered(0..9000));

    let ended = server.ended_connections();
    present(&authority);
    wait_until("the old connection is closed", || {
        server.ended_connections() > ended
    });
    sandbox.append("logs/a.log", "more\n");
    agent.wait_for_metric(DELIVERED, 9001);
}
