//! What the input makes of messages, and what it tells the broker.

use spoolship_e2e::repository;

use super::*;
use crate::Test;

#[rustfmt::skip]
pub const TESTS: &[Test] = &[
    ("once_drains_classic_and_quorum_queues", |lab| with_rabbit(lab, once)),
    ("keeps_odd_messages_intact", |lab| with_rabbit(lab, odd_messages)),
    ("streams_a_huge_message_in_parts", |lab| with_rabbit(lab, huge_messages)),
    ("holds_no_more_than_prefetch", |lab| with_rabbit(lab, prefetch)),
    ("holds_a_bounded_size", |lab| with_rabbit(lab, bounded_size)),
    ("the_example_nacks_to_a_dead_letter_exchange", |lab| with_rabbit(lab, example)),
    ("waits_for_a_missing_or_deleted_queue", |lab| with_rabbit(lab, missing_queue)),
    ("requeues_what_a_full_spool_discards", |lab| with_rabbit(lab, discarded)),
    ("clean_stops_cause_no_duplicates", |lab| with_rabbit(lab, clean_stops)),
];

fn once(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    let quorum = merged(
        queue("quorum"),
        json!({"table": {"x-queue-type": "quorum"}}),
    );
    let messages = (3000..5000).map(|number| numbered("quorum", number));
    rabbit.run([quorum, queue("empty")].into_iter().chain(messages))?;
    rabbit.fill("classic", 0..3000)?;
    consume_to_file(
        pipeline,
        amqp(json!({"queues": ["classic", "empty", "quorum"]})),
    )?;
    // The second run would get whatever the first had not acknowledged.
    run_once(pipeline).and_then(|()| run_once(pipeline))?;
    let events = events_in_file(pipeline)?;
    let classic = numbers(&events).into_iter().filter(|number| *number < 3000);
    ensure!(classic.is_sorted(), "a queue's order was lost");
    check_exactly(&events, 5000)
}

fn odd_messages(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    let headers = json!({"tries": 2, "ratio": 0.5, "by": {"na\"me": "é\n"}, "list": [true, null]});
    let described = json!({"table": headers, "id": "m1", "seconds": 1_700_000_000});
    let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
    let odd_key = json!({"exchange": "odd", "keyBytes": STANDARD.encode(b"\xff"), "table": deep});
    let messages = [
        merged(
            message("odd", r#"{"level":"info","event":{"id":"x"}}"#),
            described,
        ),
        message("odd", "not JSON"),
        message("odd", b"\xff\0binary"),
        message("odd", ""),
        merged(message("k", "{}"), odd_key),
    ];
    rabbit.run([queue("odd"), exchange("odd"), bind("odd", "odd", "#")])?;
    for codec in ["Json", "Text"] {
        rabbit.run(messages.clone())?;
        consume_to_file(pipeline, amqp(json!({"queues": ["odd"], "codec": codec})))?;
        run_once(pipeline)?;
    }
    let events = events_in_file(pipeline)?;
    ensure!(events.len() == 10, "{events:?}");
    let metadata = json!({"queue": "odd", "exchange": "", "routing_key": "odd",
        "redelivered": false, "message_id": "m1", "headers": headers});
    let (unparsed, binary) = (json!(["unparsed"]), json!(STANDARD.encode(b"\xff\0binary")));
    for (index, pointer, expected) in [
        (0, "/amqp", metadata),
        (0, "/level", json!("info")),
        (0, "/@timestamp", json!("2023-11-14T22:13:20.000000000Z")),
        (1, "/message", json!("not JSON")),
        (1, "/log/flags", unparsed.clone()),
        (2, "/amqp/body_base64", binary.clone()),
        (3, "/message", json!("")),
        (4, "/amqp/routing_key", json!("k\u{fffd}")),
        (
            5,
            "/message",
            json!(r#"{"level":"info","event":{"id":"x"}}"#),
        ),
        (6, "/log/flags", Value::Null),
        (7, "/log/flags", unparsed),
        (7, "/amqp/body_base64", binary),
    ] {
        let event = &events[index];
        let found = event.pointer(pointer).unwrap_or(&Value::Null);
        ensure!(*found == expected, "{pointer} of {event}");
    }
    ensure!(events[0]["event"]["id"] != "x", "the id was forged");
    ensure!(
        events[4]["amqp"]["headers_base64"].is_string(),
        "{}",
        events[4]
    );
    Ok(())
}

fn huge_messages(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    // The second is too large only with its base64.
    let bodies = ["€".repeat(3 << 20).into_bytes(), vec![0xfe; 4 << 20]];
    let huge = bodies.iter().map(|body| message("huge", body));
    rabbit.run(
        [queue("huge")]
            .into_iter()
            .chain(huge)
            .chain([numbered("huge", 0)]),
    )?;
    let input = amqp(json!({"queues": ["huge"]}));
    consume_to_file(pipeline, merged(input, json!({"maxUnacknowledged": "1Mi"})))?;
    run_once(pipeline)?;
    let events = events_in_file(pipeline)?;
    for body in &bodies {
        let mut joined = Vec::new();
        for part in events
            .iter()
            .filter(|e| e["amqp"]["body_size"] == body.len())
        {
            ensure!(
                part["amqp"]["body_offset"] == joined.len(),
                "a wrong offset"
            );
            match part["amqp"]["body_base64"].as_str() {
                Some(bytes) if body[0] == 0xfe => joined.extend(STANDARD.decode(bytes)?),
                _ => joined.extend(text(&part["message"]).bytes()),
            }
        }
        ensure!(joined == *body, "the parts do not make the message");
    }
    ensure!(rabbit.ready("huge")? == 0, "a message was not acknowledged");
    check_exactly(&events, 1)
}

fn prefetch(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.fill("few", 0..100)?;
    pipeline.configure(relay(
        amqp(json!({"queues": ["few"], "prefetch": 7})),
        "few-out",
    ))?;
    let agent = pipeline.start()?;
    agent.wait_until("retries", |status| {
        Ok(status.number("/outputs/0/retries")? > 21)
    })?;
    let (spooled, ready) = (agent.status()?.spooled()?, rabbit.ready("few")?);
    ensure!((spooled, ready) == (7, 93), "{spooled} taken, {ready} left");
    rabbit.run([queue("few-out")])?;
    wait_for_delivered(&agent, 100)?;
    agent.stop()?;
    check_exactly(&rabbit.take_events("few-out")?, 100)
}

fn bounded_size(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    const COUNT: u64 = 200;
    // Noise, since what waits is compressed.
    let mut rng = spoolship_e2e::suite::seeded_rng()?;
    let noise: String = (0..1 << 20).map(|_| rng.alphanumeric()).collect();
    let one = message("large", noise).to_string();
    let mut client = rabbit.0.script_command("rabbitmq.sh");
    let commands = queue("large").to_string() + &one.repeat(COUNT as usize);
    command::output_with_input(client.arg("client"), &commands)?;
    let input = amqp(json!({"queues": ["large"], "codec": "Text"}));
    let input = merged(input, json!({"maxUnacknowledged": "4Mi"}));
    let output = json!({"name": "down", "logstash": {"hosts": ["127.0.0.1:1"]}});
    pipeline.configure(json!({"inputs": [input], "outputs": [output]}))?;
    let agent = pipeline.start()?;
    wait_for_input_error(&agent, &["stopped reading", "prefetch"])?;
    let (spooled, peak_mib) = (
        agent.status()?.spooled()?,
        agent.peak_resident_bytes()? >> 20,
    );
    print!("{peak_mib} MiB at most: ");
    ensure!(spooled <= 4 && peak_mib < 150, "{spooled} spooled");
    drop(agent);
    rabbit.wait_for_ready("large", COUNT)?;
    rabbit
        .run([json!({"op": "delete", "queue": "large"})])
        .map(drop)
}

fn example(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    let manifest = fs::read_to_string(repository().join("examples/amqp.yaml"))?
        .replace("rabbitmq.messaging.svc", "127.0.0.1")
        .replace(
            "secretKeyRef: {name: rabbitmq, key: password}",
            "file: password",
        );
    pipeline.write("pipeline.yaml", manifest + "  spool: {minFreeSpace: 0%}\n")?;
    let arguments = json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"});
    let raw = merged(queue("raw-events"), json!({"table": arguments}));
    let routes = [
        exchange("events"),
        queue("routed"),
        bind("routed", "events", "service.*"),
    ];
    let is_bad = |number: &u64| number % 100 < 2 || *number == 1499;
    let messages = (0..1500).map(|number| {
        let service = (!is_bad(&number)).then(|| json!({"name": "shop.cart"}));
        message(
            "raw-events",
            json!({"message": number.to_string(), "service": service}).to_string(),
        )
    });
    rabbit.run(
        [raw, queue("dead")]
            .into_iter()
            .chain(routes)
            .chain(messages),
    )?;
    run_once(pipeline)?;
    let (bad, good): (Vec<_>, Vec<_>) = (0..1500).partition(is_bad);
    rabbit.wait_for_ready("dead", bad.len() as u64)?;
    let mut dead = numbers(&rabbit.take_events("dead")?);
    dead.sort_unstable();
    ensure!(dead == bad, "{dead:?} were nacked");
    ensure!(
        numbers(&rabbit.take_events("routed")?) == good,
        "others were routed"
    );
    ensure!(
        pipeline.dead_letters()?.len() == bad.len(),
        "other dead letters"
    );

    // By default the agent's own dead letter is the only one.
    rabbit.run([numbered("raw-events", 0)])?;
    let manifest = fs::read_to_string(pipeline.path("pipeline.yaml"))?;
    pipeline.write("pipeline.yaml", manifest.replace("onRejected: Nack", ""))?;
    run_once(pipeline)?;
    ensure!(
        pipeline.dead_letters()?.len() == bad.len() + 1,
        "no dead letter"
    );
    ensure!(
        rabbit.ready("raw-events")? + rabbit.ready("dead")? == 0,
        "not acknowledged"
    );
    Ok(())
}

fn missing_queue(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.fill("there", 0..10)?;
    consume_to_file(pipeline, amqp(json!({"queues": ["later", "there"]})))?;
    let agent = pipeline.start()?;
    for count in [10, 20] {
        wait_for_input_error(&agent, &["\"later\"", "declare the queue"])?;
        wait_for_delivered(&agent, count)?;
        rabbit.fill("later", count..count + 10)?;
        wait_for_delivered(&agent, count + 10)?;
        wait_for_input_error(&agent, &[])?;
        rabbit.run([json!({"op": "delete", "queue": "later"})])?;
    }
    agent.stop()?;
    check_exactly(&events_in_file(pipeline)?, 30)
}

fn discarded(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.fill("pushed", 0..50)?;
    let flood = json!({"name": "flood", "files": {"paths": [pipeline.path("logs/*.log")]}});
    let output = amqp(json!({"routingKey": "pushed-out"}));
    pipeline.configure(json!({
        "inputs": [amqp(json!({"queues": ["pushed"]})), flood],
        "outputs": [merged(output, json!({"when": {"all": [{"field": "amqp.queue", "exists": true}]}}))],
        "spool": {"maxSize": "8Mi", "whenFull": "DropOldest"},
    }))?;
    let agent = pipeline.start()?;
    agent.wait_until("the messages", |status| Ok(status.spooled()? == 50))?;
    pipeline.log("flood")?.append(24 << 20)?;
    agent.wait_until("them to come again", |status| Ok(status.spooled()? >= 100))?;
    rabbit.run([queue("pushed-out")])?;
    let mut events = Vec::new();
    poll("every message", || {
        events.extend(rabbit.take_events("pushed-out")?);
        Ok(check_at_least(&events, 50).ok())
    })?;
    let is_redelivered = |event: &Value| event["amqp"]["redelivered"] == true;
    ensure!(events.iter().any(is_redelivered), "none was redelivered");
    Ok(())
}

fn clean_stops(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    const COUNT: u64 = 10_000;
    rabbit.fill("stops", 0..COUNT)?;
    for mode in ["Delivered", "Spooled", "Delivered", "Spooled"] {
        let input = amqp(json!({"queues": ["stops"], "prefetch": 20}));
        consume_to_file(pipeline, merged(input, json!({"acknowledge": mode})))?;
        let agent = pipeline.start()?;
        wait_for_delivered(&agent, 100)?;
        agent.stop()?;
    }
    ensure!(rabbit.ready("stops")? > 0, "a stop was not under load");
    consume_to_file(pipeline, amqp(json!({"queues": ["stops"]})))?;
    run_once(pipeline)?;
    check_exactly(&events_in_file(pipeline)?, COUNT)
}
