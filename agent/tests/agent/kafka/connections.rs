//! Brokers, Secrets and token issuers that are away.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::*;

#[test]
fn timeouts_are_put_down_to_their_cause_and_leave_no_connection_behind() {
    let broker = Broker::start();
    let sandbox = Sandbox::new(FILES, &broker.output_with("timeout: 1s,", "topic: logs"));
    sandbox.write("logs/a.log", "first\n");
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 1);
    let healthy_files = agent.open_files().len();

    broker
        .0
        .request_errors(Produce, &[RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 10_000]);
    sandbox.append("logs/a.log", "second\n");
    wait_for_retry(&agent, "timeout");
    broker.0.broker_down(1).unwrap();
    wait_for_retry(&agent, "connection");
    wait_for_error(&agent, "cannot reach Kafka");

    broker.0.broker_up(1).unwrap();
    wait_for_error(&agent, "each partition has a leader");
    broker.0.clear_request_errors(Produce);
    agent.wait_for_metric(DELIVERED, 2);
    wait_until("the old producers have closed", || {
        agent.open_files().len() <= healthy_files
    });
    assert_eq!(last_error(&agent), "");
    assert_eq!(
        messages(&first_arrivals(broker.events())),
        ["first", "second"]
    );
}

#[test]
fn waiting_for_a_distant_broker_takes_next_to_no_cpu() {
    let (broker, round_trip) = (Broker::start(), Duration::from_millis(200));
    broker.0.broker_round_trip_time(1, round_trip).unwrap();
    // Each of the ten batches waits for the answer to the last.
    let output = broker.output("properties: {batch.num.messages: '10'}");
    let sandbox = Sandbox::new(FILES, &output);
    sandbox.write("logs/a.log", plain(&numbered(0..100)));
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 100);
    let spent = agent.cpu_time("rdk:broker");
    assert!(spent < round_trip, "{spent:?}");
}

#[test]
fn the_memory_that_an_outage_took_is_given_back() {
    let broker = Broker::start();
    let sandbox = Sandbox::new(FILES, &broker.output(""));
    sandbox.write("logs/a.log", "first\n");
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 1);
    let grown_mib = {
        let before = agent.anonymous_bytes();
        let agent = &agent;
        move || agent.anonymous_bytes().saturating_sub(before) >> 20
    };

    broker.0.broker_down(1).unwrap();
    sandbox.append("logs/a.log", format!("{:200}x\n", "").repeat(50_000));
    wait_until("the window has filled", || grown_mib() >= 10);
    broker.0.broker_up(1).unwrap();
    agent.wait_for_metric(DELIVERED, 50_001);
    wait_until("the memory is given back", || grown_mib() < 6);
}

#[test]
fn an_idle_output_shows_an_outage_only_while_it_lasts() {
    let broker = Broker::start();
    broker.0.broker_down(1).unwrap();
    let sandbox = Sandbox::new(FILES, &broker.output(""));
    let agent = sandbox.start();
    wait_for_error(&agent, "cannot reach Kafka");
    broker.0.broker_up(1).unwrap();
    wait_until("the error is gone", || last_error(&agent).is_empty());
}

#[test]
fn a_missing_secret_is_named_and_read_once_it_exists() {
    let broker = Broker::start();
    let sasl = "sasl: {mechanism: Plain, username: u, password: {file: password}}";
    let sandbox = Sandbox::new(FILES, &broker.output(sasl));
    sandbox.write("logs/a.log", "line\n");
    let mut command = sandbox.command(Agent::ARGUMENTS);
    command.env("RUST_LOG", "trace");
    let agent = sandbox.start_with(command);
    wait_for_retry(&agent, "secret");
    wait_for_error(&agent, "password: it does not exist");
    // The mock speaks no SASL.
    sandbox.write("password", "open-sesame-now\n");
    wait_for_error(&agent, "check sasl");
    assert!(!(last_error(&agent) + &agent.log()).contains("sesame"));
}

#[test]
fn a_failing_issuer_is_a_retry_that_quotes_no_secret() {
    let echo = r#"{"error":"invalid_client","error_description":"sesame"}"#;
    let flood = "x".repeat(100_000);
    for (status, body, reason, advice) in [
        ("401 No", echo, "denied", "status 401 (invalid_client)"),
        (
            "302 Go\r\nLocation: /sesame",
            "",
            "other",
            "redirects are not followed",
        ),
        ("200 OK", &flood, "other", "larger than"),
    ] {
        let issuer = TcpListener::bind("127.0.0.1:0").unwrap();
        let sasl = format!(
            "topic: logs, sasl: {{mechanism: OAuthBearer, oauth: {{clientId: c, \
             tokenUrl: 'http://{}/token', clientSecret: {{file: secret}}}}}}",
            issuer.local_addr().unwrap()
        );
        let answer = format!(
            "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        std::thread::spawn(move || {
            for mut stream in issuer.incoming().flatten() {
                let _ = stream.read(&mut [0]);
                let _ = stream.write_all(answer.as_bytes());
                let _ = stream.read_to_end(&mut Vec::new());
            }
        });
        let broker = Broker::start();
        let sandbox = Sandbox::new(FILES, &broker.output_with("timeout: 1s,", &sasl));
        sandbox.write("secret", "sesame");
        sandbox.write("logs/a.log", "line\n");
        let agent = sandbox.start();
        wait_for_error(&agent, advice);
        wait_for_retry(&agent, reason);
        assert!(!(last_error(&agent) + &agent.log()).contains("sesame"));
    }
}
