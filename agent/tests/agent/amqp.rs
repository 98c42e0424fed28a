//! The amqp input and output against peers that are no brokers. RabbitMQ itself is in the
//! destinations suite.

use std::io::Write;
use std::net::TcpListener;

use crate::harness::{Sandbox, wait_until};

fn access(peer: &TcpListener) -> String {
    let address = peer.local_addr().unwrap();
    format!("urls: ['amqp://{address}'], username: u, password: {{file: password}}")
}

#[test]
fn a_peer_of_another_protocol_is_named_and_a_silent_one_does_not_delay_a_stop() {
    let peer = TcpListener::bind("127.0.0.1:0").unwrap();
    let input = format!("[{{name: bus, amqp: {{{}, queues: [q]}}}}]", access(&peer));
    let sandbox = Sandbox::new(&input, "[{name: out, stdout: {}}]");
    sandbox.write("password", "secret");
    let agent = sandbox.start();
    let (mut first, _) = peer.accept().unwrap();
    first.write_all(b"HTTP/1.1 400 Bad Request\r\n").unwrap();
    wait_until("the input says what is wrong", || {
        let error = agent.status()["inputs"][0]["lastError"].to_string();
        error.contains("does not answer in AMQP 0-9-1")
    });
    let _silent = peer.accept().unwrap();
    let started = std::time::Instant::now();
    agent.terminate();
    // The agent would wait five seconds for an input that does not return.
    assert!(started.elapsed().as_secs() < 5);
}

#[test]
fn a_silent_broker_times_a_send_out_and_loses_nothing() {
    let peer = TcpListener::bind("127.0.0.1:0").unwrap();
    let amqp = format!("{{{}, routingKey: q}}", access(&peer));
    let output = format!("[{{name: bus, timeout: 1s, amqp: {amqp}}}]");
    let sandbox = Sandbox::new("[{name: app, files: {paths: [app.log]}}]", &output);
    sandbox.write("password", "secret");
    sandbox.write("app.log", "a line\n");
    let agent = sandbox.start();
    // The second connection shows that the first was given up.
    let _connections = [peer.accept().unwrap(), peer.accept().unwrap()];
    let status = &agent.status()["outputs"][0];
    assert!(status["lastError"].to_string().contains("no answer within"));
    assert_eq!(status["depthEvents"], 1);
    assert_eq!(status["deliveredEvents"], 0);
}
