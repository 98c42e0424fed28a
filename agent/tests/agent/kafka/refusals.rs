//! Topics and records that the broker refuses.

use super::*;

/// Sends each line to the topic that it names.
fn routed_by_message(broker: &Broker) -> Sandbox {
    let own = "topic: 'to-%{message}', fallbackTopic: logs, codec: Text";
    Sandbox::new(FILES, &broker.output_with("", own))
}

#[test]
fn unusable_topics_fall_back_until_they_can_be_used() {
    let broker = Broker::start();
    let set = |topic: &str, error| broker.0.topic_error(topic, error).unwrap();
    let missing: Vec<_> = (0..200).map(|number| format!("missing-{number}")).collect();
    for name in missing.iter().map(String::as_str).chain(["good", "denied"]) {
        let topic = format!("to-{name}");
        broker.0.create_topic(&topic, PARTITIONS, 1).unwrap();
        set(&topic, RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
    }
    set("to-good", RD_KAFKA_RESP_ERR_NO_ERROR);
    set("to-denied", RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED);
    let strays = [&["private words".into(), "denied".into()], &missing[..]].concat();
    let sandbox = routed_by_message(&broker);
    sandbox.write("logs/a.log", plain(&strays) + "good\n");
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 203);
    assert_eq!(broker.texts("logs"), strays);
    assert_eq!(broker.texts("to-good"), ["good"]);
    assert_eq!(
        (agent.metric(FALLBACK), agent.metric(RETRIES)),
        (202.0, 0.0)
    );

    for name in ["denied", "missing-7"] {
        set(&format!("to-{name}"), RD_KAFKA_RESP_ERR_NO_ERROR);
        wait_until("the topic is used", || {
            sandbox.append("logs/a.log", format!("{name}\n"));
            !broker.read(&format!("to-{name}")).is_empty()
        });
    }
    assert_eq!(last_error(&agent), "");
    let said = agent.terminate();
    assert!(said.contains("topic to-denied is forbidden"), "{said}");
    assert!(
        said.contains("does not exist") && said.contains("no valid topic name"),
        "{said}"
    );
    assert!(
        !said.contains("private") && said.lines().count() < 30,
        "{said}"
    );
}

#[test]
fn a_topic_that_refuses_a_write_falls_back_and_is_tested_again() {
    let broker = Broker::start();
    broker.0.create_topic("to-a", PARTITIONS, 1).unwrap();
    broker
        .0
        .request_errors(Produce, &[RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED]);
    let sandbox = routed_by_message(&broker);
    sandbox.write("logs/a.log", "a\n");
    let agent = sandbox.start();
    agent.wait_for_metric(FALLBACK, 1);
    let mut lines = 1;
    wait_until("the topic is used", || {
        sandbox.append("logs/a.log", "a\n");
        lines += 1;
        agent.wait_for_metric(DELIVERED, lines);
        agent.metric(FALLBACK) < lines as f64
    });
    assert_eq!(broker.read("to-a").len(), 1);
    assert_eq!(broker.read("logs").len(), lines - 1);
}

#[test]
fn a_forbidden_fallback_is_a_retry() {
    let broker = Broker::start();
    let set = |error| broker.0.topic_error("logs", error).unwrap();
    set(RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED);
    let sandbox = routed_by_message(&broker);
    sandbox.write("logs/a.log", "not a name\n");
    let agent = sandbox.start();
    wait_for_retry(&agent, "denied");
    wait_for_error(&agent, "not allowed to write to topic logs");
    assert_eq!(agent.metric(FALLBACK), 0.0);
    set(RD_KAFKA_RESP_ERR_NO_ERROR);
    agent.wait_for_metric(DELIVERED, 1);
    assert_eq!((agent.metric(FALLBACK), agent.metric(REJECTED)), (1.0, 0.0));
}

#[test]
fn only_the_record_that_is_refused_alone_is_rejected() {
    let (fine, invalid) = (RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_INVALID_RECORD);
    let (large, too_large) = ("x".repeat(300_000), RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE);
    // A large record goes alone from the start; an invalid one after its batch was refused.
    for (line, answers, reason) in [
        (&*large, &[fine, too_large][..], "too_large"),
        ("bad", &[invalid, fine, invalid], "invalid"),
    ] {
        let broker = Broker::start();
        broker.0.request_errors(Produce, answers);
        let sandbox = Sandbox::new(FILES, &broker.output("properties: {linger.ms: '300'}"));
        sandbox.write("logs/a.log", format!("before\n{line}\nafter\n"));
        sandbox.run_once();
        assert_eq!(messages(&broker.events()), ["before", "after"]);
        assert!(dead_letters(&sandbox) == [(reason.into(), line.into())]);
    }
}

#[test]
fn a_run_of_invalid_records_is_rejected_once_a_later_one_is_accepted() {
    let (fine, invalid) = (RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_INVALID_RECORD);
    let broker = Broker::start();
    // Their batch and each alone; each again, with the good one behind; and each a last time.
    let answers = [&[invalid; 1 + 12 + 12][..], &[fine], &[invalid; 12]].concat();
    broker.0.request_errors(Produce, &answers);
    broker.0.broker_down(1).unwrap();
    let sandbox = Sandbox::new(FILES, &broker.output_with("maxInFlight: 1,", "topic: logs"));
    sandbox.write("logs/a.log", "bad\n".repeat(12));
    let agent = sandbox.start();
    wait_until("they are being sent", || agent.metric(AGE) > 1.0);
    sandbox.append("logs/a.log", "good\n");
    agent.wait_for_metric(DEPTH, 13);
    broker.0.broker_up(1).unwrap();
    agent.wait_for_metric(DEPTH, 0);
    assert_eq!(messages(&broker.events()), ["good"]);
    assert_eq!(agent.metric(REJECTED), 12.0);
}

#[test]
fn a_large_record_that_tests_its_topic_sends_no_other_to_the_fallback() {
    let broker = Broker::start();
    for topic in ["to-a", "to-b"] {
        broker.0.create_topic(topic, PARTITIONS, 1).unwrap();
    }
    // After a denial, each new topic is tested with its first record.
    let answers = [
        RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        RD_KAFKA_RESP_ERR_NO_ERROR,
        RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE,
    ];
    broker.0.request_errors(Produce, &answers);
    let own = "topic: 'to-%{json.team}', fallbackTopic: logs";
    let output = broker.output_with("processors: [{parseJson: {}}],", own);
    let sandbox = Sandbox::new(FILES, &output);
    let line = |team, size| format!("{{\"team\":\"{team}\",\"x\":\"{}\"}}\n", "x".repeat(size));
    sandbox.write("logs/a.log", line("a", 1));
    let agent = sandbox.start();
    agent.wait_for_metric(FALLBACK, 1);
    sandbox.append("logs/a.log", line("b", 50_000) + &line("b", 1));
    agent.wait_for_metric(REJECTED, 1);
    agent.wait_for_metric(DELIVERED, 2);
    assert_eq!(
        (broker.read("to-b").len(), broker.read("logs").len()),
        (1, 1)
    );
}

#[test]
fn a_refusal_of_every_record_is_a_retry() {
    for (error, advice) in [
        (RD_KAFKA_RESP_ERR_INVALID_RECORD, "need a key"),
        (RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP, "check the clocks"),
        (
            RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE,
            "raise its max.message.bytes",
        ),
    ] {
        let broker = Broker::start();
        broker.0.request_errors(Produce, &[error; 10_000]);
        let sandbox = Sandbox::new(FILES, &broker.output(""));
        sandbox.write("logs/a.log", plain(&numbered(0..20)));
        let agent = sandbox.start();
        wait_for_retry(&agent, "unavailable");
        wait_for_error(&agent, advice);
        drop(agent);
        broker.0.clear_request_errors(Produce);
        sandbox.run_once();
        assert_eq!(messages(&broker.events()), numbered(0..20));
    }
}

#[test]
fn a_topic_that_is_mended_during_isolation_causes_no_dead_letter() {
    let broker = Broker::start();
    // The batch, and then the first half of its records.
    broker
        .0
        .request_errors(Produce, &[RD_KAFKA_RESP_ERR_INVALID_RECORD; 11]);
    let sandbox = Sandbox::new(FILES, &broker.output("properties: {linger.ms: '300'}"));
    sandbox.write("logs/a.log", plain(&numbered(0..20)));
    sandbox.run_once();
    assert_eq!(broker.events().len(), 20);
}
