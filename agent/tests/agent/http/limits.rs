//! Senders that are many, slow or idle.

use std::process::Command;
use std::thread;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::acknowledgement::fill_spool;
use super::*;

/// No limit of time then does a test's work.
const PATIENT: &str = "timeout: 1h";

fn thousand_connections(server: &Server) -> Vec<Client> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
    (0..1000).map(|_| server.connect()).collect()
}

#[test]
fn memory_is_bounded_with_a_thousand_connections_against_a_full_spool() {
    let server = Setup {
        http: PATIENT,
        spool: "maxSize: 8Mi",
        is_output_down: true,
        ..Setup::default()
    }
    .start();
    let mut clients = thousand_connections(&server);
    let whole = request("Expect: 100-continue\r\n", noise(1, 384));
    let (start, body) = whole.split_at(whole.len() - (384 << 10));
    // They are let in before the spool fills, so that refusing at the door is not enough.
    for client in &mut clients {
        assert_eq!(client.ask(start).unwrap().status, 100);
    }
    fill_spool(&server);
    let before = server.agent.peak_resident_bytes();
    let all_but_sent = std::sync::Barrier::new(clients.len());
    thread::scope(|scope| {
        for mut client in clients {
            let all_but_sent = &all_but_sent;
            scope.spawn(move || {
                let sent = client.send(&body[1..]);
                all_but_sent.wait();
                let answer = sent.and_then(|()| client.ask("\n")).unwrap();
                assert!([408, 429].contains(&answer.status), "{answer:?}");
            });
        }
    });
    let peak = server.agent.peak_resident_bytes();
    println!(
        "375 MiB of bodies: {} MiB resident before, {} at most",
        before >> 20,
        peak >> 20
    );
    assert!(peak < 200 << 20, "{peak} bytes resident");
    assert!(server.requests("full") > 100);
}

#[test]
fn a_burst_larger_than_every_bound_is_taken_in_turn() {
    let server = Setup {
        http: PATIENT,
        input: "maxUnacknowledged: 64Mi",
        ..Setup::default()
    }
    .start();
    let body = format!("{}a", " ".repeat(4095) + "\n").repeat(1024);
    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| server.post(TEXT, &body).expect_accepted(1024));
        }
    });
}

#[test]
fn stalled_uploads_give_way_to_others() {
    let server = Setup {
        http: PATIENT,
        ..Setup::default()
    }
    .start();
    let mut silent = server.connect();
    silent.send(head("/v1/events", "", 10 << 20)).unwrap();
    let most = [head("/v1/events", "", 9 << 20).into(), vec![b'\n'; 8 << 20]].concat();
    let hoarders = [(); 4].map(|()| {
        let mut client = server.connect();
        client.send(&most).unwrap();
        client
    });
    server.post("", "small").expect_accepted(1);
    server.post("", noise(1, 2048)).expect_accepted(2048);
    let [mut first, ..] = hoarders;
    first.answer().unwrap().expect(408, "other senders wait");
    // It was in nobody's way.
    silent
        .ask(noise(1, 10 << 10))
        .unwrap()
        .expect_accepted(10 << 10);
}

#[test]
fn a_connection_that_does_nothing_useful_is_closed() {
    let server = Setup {
        http: "timeout: 1s",
        ..Setup::default()
    }
    .start();
    let [mut silent, mut idle, mut slow_body] = [(); 3].map(|()| server.connect());
    idle.ask("GET / HTTP/1.1\r\n\r\n").unwrap();
    slow_body.send(head("/v1/events", "", 9) + "a\n").unwrap();
    let mut slow_head = server.connect();
    slow_head.send("POST /v1/events HTTP/1.1\r\nX-").unwrap();
    wait_until("a trickle is cut off", || slow_head.send("a").is_err());
    let (mut deaf, asks) = (
        server.connect(),
        format!("GET /?batchId={:0256} HTTP/1.1\r\n\r\n", 0),
    );
    let asks = asks.repeat(100);
    let error = (0..100_000).find_map(|_| deaf.send(&asks).err()).unwrap();
    assert!(is_hang_up(&error), "{error}");
    slow_body.answer().unwrap().expect(408, "timeout");
    silent.expect_closed();
    idle.expect_closed();
    assert_eq!(server.spooled(), 0);
}

#[test]
fn idle_and_stalled_connections_make_way_when_all_places_are_taken() {
    let server = Setup {
        http: "timeout: 1h, maxConnections: 1",
        ..Setup::default()
    }
    .start();
    let mut idle = server.connect();
    idle.post("", "a").expect_accepted(1);
    let mut stalled = server.connect();
    stalled.send(head("/v1/events", "", 9)).unwrap();
    server.post("", "b").expect_accepted(1);
    idle.expect_closed();
    stalled.answer().unwrap().expect(408, "other senders wait");
}

#[test]
fn connections_leave_descriptors_for_log_files() {
    let (sandbox, address) = Setup {
        http: PATIENT,
        ..Setup::default()
    }
    .prepare();
    let mut limited = Command::new("prlimit");
    limited.args(["--nofile=400", env!("CARGO_BIN_EXE_spoolship")]);
    limited
        .args(Agent::ARGUMENTS.split(' '))
        .current_dir(sandbox.path(""));
    limited.env_remove("RUST_LOG");
    let agent = sandbox.start_with(limited);
    assert!(agent.log().contains("serves only 47 connections"));
    let _clients: Vec<_> = (0..120).map(|_| connect(address)).collect();
    let sockets = || {
        agent
            .open_files()
            .iter()
            .filter(|f| f.starts_with("socket:"))
            .count()
    };
    wait_until("every place is taken", || sockets() > 47);
    sandbox.write("a.log", "line\n");
    sandbox.wait_for_messages(&["line"]);
    assert!(sockets() < 70, "{} sockets", sockets());
}

#[test]
fn a_taken_port_stops_the_agent_with_the_cause() {
    let (sandbox, address) = Setup::default().prepare();
    let _taken = TcpListener::bind(address).unwrap();
    let said = stderr(&sandbox.expect_exit(1, Agent::ARGUMENTS));
    assert!(
        said.contains(&format!(
            "cannot listen on {address}: Address already in use"
        )),
        "{said}"
    );
}
