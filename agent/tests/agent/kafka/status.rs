//! What `/status` and `explain` say of where Kafka's events went.

use spoolship_crds::explain::PodTrace;
use spoolship_crds::report::{AgentReport, OutputReport};

use super::*;

fn report(agent: &Agent) -> OutputReport {
    let mut report: AgentReport = serde_json::from_value(agent.status()).unwrap();
    report.outputs.remove(0)
}

/// Where the plugin would say that the pod's latest events go.
fn places(sandbox: &Sandbox, report: Option<&OutputReport>) -> Vec<String> {
    let said = sandbox.expect_exit(0, "explain pipeline.yaml shop/cart-0 --data-dir data");
    let mut trace: PodTrace = serde_json::from_slice(&said.stdout).unwrap();
    let destination = trace.outputs[0].destination.as_ref().unwrap();
    assert!(destination.ends_with("topic to-%{json.team}, fallbackTopic logs"));
    let mut trial = trace.containers.remove(0).trial.unwrap().outputs.remove(0);
    trial.confirm_topics(report);
    let places = trial.sent.iter();
    places.map(|(place, n)| format!("{n} {place}")).collect()
}

#[test]
fn only_topics_that_took_events_are_named_and_parse_failures_are_counted() {
    let broker = Broker::start();
    let set = |error| broker.0.topic_error("to-b", error).unwrap();
    for topic in ["to-a", "to-b"] {
        broker.0.create_topic(topic, PARTITIONS, 1).unwrap();
    }
    set(RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED);
    let own = "topic: 'to-%{json.team}', fallbackTopic: logs";
    let output = broker.output_with("processors: [{parseJson: {}}],", own);
    let sandbox = Sandbox::new(CONTAINERS, &output);
    let (log, mut lines) = (format!("{APP}/0.log"), 0);
    let mut write = |text: &str| {
        sandbox.append(&log, cri_line(lines, "stdout F", text));
        lines += 1;
        lines
    };
    for team in ["a", "b", "a", "private words", "b", "b"] {
        write(&format!(r#"{{"team":"{team}"}}"#));
    }
    write("not JSON");
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 7);
    assert_eq!(
        [broker.read("to-a").len(), broker.read("logs").len()],
        [2, 5]
    );

    let output = report(&agent);
    let fallback = output.fallback.as_ref().unwrap();
    assert_eq!((&*fallback.topic, fallback.events), ("logs", 5));
    let failures = [("output.processors[0].parseJson".into(), 1)];
    assert_eq!(output.parse_failures, failures.into());
    assert!(!agent.status().to_string().contains("private"));
    let expected = [
        "2 the fallbackTopic logs, because the template gives no valid topic name",
        "3 the fallbackTopic logs, because writing to topic to-b is forbidden",
        "2 to-a",
    ];
    assert_eq!(places(&sandbox, Some(&output)), expected);
    let unconfirmed = places(&sandbox, None);
    assert!(unconfirmed.len() == 1 && unconfirmed[0].starts_with("7 no topic is known"));

    set(RD_KAFKA_RESP_ERR_NO_ERROR);
    wait_until("the topic is used", || {
        agent.wait_for_metric(DELIVERED, write(r#"{"team":"b"}"#));
        report(&agent).topics["to-b"].events > 0
    });
    let both = "to-b, which took 1 of the node's events, or the fallbackTopic logs";
    let places = places(&sandbox, Some(&report(&agent)));
    assert!(places.iter().any(|it| it.contains(both)), "{places:?}");
}

#[test]
fn an_output_is_failing_from_its_first_error_until_a_delivery() {
    let broker = Broker::start();
    broker.0.broker_down(1).unwrap();
    let sandbox = Sandbox::new(FILES, &broker.output(""));
    sandbox.write("logs/a.log", "one\n");
    let agent = sandbox.start();
    wait_until("the failure has lasted", || {
        report(&agent).failing_seconds > Some(1.0)
    });
    assert_eq!(report(&agent).delivered_events, 0);
    broker.0.broker_up(1).unwrap();
    agent.wait_for_metric(DELIVERED, 1);
    wait_until("the failure is over", || {
        report(&agent).failing_seconds.is_none()
    });
}

#[test]
fn rejections_are_a_failure_only_from_the_first_to_the_latest() {
    let broker = Broker::start();
    // The Text codec rejects an event that has no message.
    let remove = "processors: [{removeFields: {fields: [message]}, \
                  when: {all: [{field: message, equals: bad}]}}],";
    let sandbox = Sandbox::new(
        FILES,
        &broker.output_with(remove, "topic: logs, codec: Text"),
    );
    let agent = sandbox.start();
    let failing_after = |line: &str, metric, count| {
        sandbox.append("logs/a.log", line);
        agent.wait_for_metric(metric, count);
        agent.wait_for_metric(DEPTH, 0);
        report(&agent).failing_seconds
    };
    assert_eq!(failing_after("bad\n", REJECTED, 1), Some(0.0));
    assert!(failing_after("bad\n", REJECTED, 2) > Some(0.0));
    assert_eq!(failing_after("good\n", DELIVERED, 1), None);
}
