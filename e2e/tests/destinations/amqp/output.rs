//! What the output publishes, and what it makes of each of the broker's answers.

use super::*;
use crate::Test;

#[rustfmt::skip]
pub const TESTS: &[Test] = &[
    ("publishes_persistent_messages_in_order", |lab| with_rabbit(lab, messages)),
    ("retries_exactly_the_unroutable", |lab| with_rabbit(lab, unroutable)),
    ("a_denied_key_does_not_multiply_its_neighbours", |lab| with_rabbit(lab, denied_key)),
    ("retries_what_a_full_queue_nacks", |lab| with_rabbit(lab, nacks)),
    ("rejects_only_the_oversized", |lab| with_rabbit(lab, oversized)),
    ("waits_out_an_alarm", |lab| with_rabbit(lab, alarm)),
];

fn write_lines(pipeline: &Standalone, lines: impl Iterator<Item = String>) -> Result<()> {
    let text: String = lines.map(|line| line + "\n").collect();
    pipeline.write("logs/app.log", text).map(drop)
}

fn write_numbers(pipeline: &Standalone, count: u64) -> Result<()> {
    write_lines(pipeline, (0..count).map(|number| number.to_string()))
}

fn messages(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.run([queue("json"), queue("text")])?;
    let plain = amqp(json!({"routingKey": "text", "codec": "Text"}));
    let outputs = [
        amqp(json!({"routingKey": "json"})),
        merged(plain, json!({"name": "text"})),
    ];
    pipeline.configure(json!({"outputs": outputs}))?;
    write_numbers(pipeline, 5000)?;
    run_once(pipeline)?;
    let (objects, texts) = (rabbit.take("json")?, rabbit.take("text")?);
    ensure!((objects.len(), texts.len()) == (5000, 5000), "other counts");
    for (number, (object, plain)) in objects.iter().zip(&texts).enumerate() {
        let (event, line) = (event_in(object)?, number.to_string());
        let id = &event["event"]["id"];
        let expected = json!({"body": line, "key": "text", "id": id, "type": "text/plain", "persistent": true});
        ensure!(
            *plain == expected && event["message"] == line,
            "{plain}, {event}"
        );
        ensure!(
            object["id"] == *id && object["type"] == "application/json",
            "{object}"
        );
    }
    Ok(())
}

fn unroutable(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    let output = amqp(json!({"exchange": "sorter", "routingKey": "%{json.to}"}));
    let processors = json!([{"parseJson": {}}]);
    pipeline.configure(json!({"processors": processors, "outputs": [output]}))?;
    let to = |number| {
        if number % 7 == 3 {
            "private.rare"
        } else {
            "private.usual"
        }
    };
    let lines = (0..700).map(|number| json!({"to": to(number), "n": number}).to_string());
    let too_long = json!({"to": "é".repeat(128)}).to_string();
    write_lines(pipeline, lines.chain([too_long, "{}".into()]))?;
    let agent = pipeline.start()?;
    agent.wait_for_error(0, &["no exchange \"sorter\"", "declare it"])?;
    rabbit.run([queue("usual"), queue("rare"), exchange("sorter")])?;
    agent.wait_for_error(0, &["\"sorter\" has no queue", "bind one"])?;
    ensure!(
        agent.status()?.delivered(0)? == 0,
        "a return counted as delivered"
    );
    rabbit.run([bind("usual", "sorter", "private.usual")])?;
    wait_for_delivered(&agent, 600)?;
    agent.wait_for_error(0, &["bind one"])?;
    ensure!(
        agent.status()?.delivered(0)? == 600,
        "a return counted as delivered"
    );
    rabbit.run([bind("rare", "sorter", "private.rare")])?;
    agent.wait_until("an empty spool", |status| Ok(status.depth(0)? == 0))?;
    ensure!(
        !agent.all_it_says()?.contains("private."),
        "a key was shown"
    );
    agent.stop()?;
    let events = [rabbit.take_events("usual")?, rabbit.take_events("rare")?].concat();
    let mut found: Vec<_> = events
        .iter()
        .flat_map(|e| e["json"]["n"].as_u64())
        .collect();
    found.sort_unstable();
    ensure!(found.iter().copied().eq(0..700), "{found:?}");
    let letters = pipeline.dead_letters()?;
    ensure!(letters.len() == 2, "{letters:?}");
    Ok(())
}

fn denied_key(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    let routes = [exchange("guarded"), bind("guarded", "guarded", "#")];
    rabbit.run([queue("guarded")].into_iter().chain(routes))?;
    let allow = |keys| {
        let call = ["ctl", "set_topic_permissions", "shipper", "guarded"];
        rabbit.script(&[&call[..], &[keys, ".*"]].concat())
    };
    allow("^(?!50$)")?;
    let output = amqp(json!({"exchange": "guarded", "routingKey": "%{message}"}));
    pipeline.configure(json!({"outputs": [output]}))?;
    write_numbers(pipeline, 100)?;
    let agent = pipeline.start()?;
    wait_for_delivered(&agent, 50)?;
    agent.wait_for_error(0, &["denies publishing", "topic permissions"])?;
    allow(".*")?;
    wait_for_delivered(&agent, 100)?;
    agent.stop()?;
    pipeline.check_no_dead_letters()?;
    let events = rabbit.take_events("guarded")?;
    // Only the first denial may cost confirms.
    ensure!(events.len() <= 150, "{} messages", events.len());
    check_at_least(&events, 100)
}

fn nacks(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    let limit = json!({"x-max-length": 40, "x-overflow": "reject-publish"});
    rabbit.run([merged(queue("small"), json!({"table": limit}))])?;
    pipeline.configure(json!({"outputs": [amqp(json!({"routingKey": "small"}))]}))?;
    write_numbers(pipeline, 100)?;
    let agent = pipeline.start()?;
    agent.wait_for_error(0, &["nack", "full"])?;
    let mut events = Vec::new();
    poll("every event", || {
        events.extend(rabbit.take_events("small")?);
        Ok(check_at_least(&events, 100).ok())
    })?;
    wait_for_delivered(&agent, 100)?;
    agent.stop()?;
    pipeline.check_no_dead_letters()?;
    check_exactly(&[events, rabbit.take_events("small")?].concat(), 100)
}

fn oversized(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.run([queue("sized")])?;
    pipeline.configure(json!({"outputs": [amqp(json!({"routingKey": "sized"}))]}))?;
    let lines = (0..1002).map(|number| match number {
        300 => "a".repeat(150_000),
        600 => "b".repeat(210_000),
        301..600 => (number - 1).to_string(),
        601.. => (number - 2).to_string(),
        _ => number.to_string(),
    });
    write_lines(pipeline, lines)?;
    rabbit.with_settings(&[("max_message_size", 200_000, 20 << 20)], || {
        run_once(pipeline)
    })?;
    let (events, letters) = (rabbit.take_events("sized")?, pipeline.dead_letters()?);
    ensure!(letters.len() == 1, "{} dead letters", letters.len());
    let letter = letters[0].to_string();
    ensure!(
        letter.contains("too_large") && letter.contains("bbbb"),
        "{letter:.500}"
    );
    ensure!(events.len() == 1001, "{} messages", events.len());
    ensure!(numbers(&events).is_sorted(), "the order was lost");
    check_exactly(&events, 1000)
}

fn alarm(rabbit: &Rabbit<'_>, pipeline: &Standalone) -> Result<()> {
    rabbit.run([queue("alarmed")])?;
    let output = merged(
        amqp(json!({"routingKey": "alarmed"})),
        json!({"timeout": "3s"}),
    );
    pipeline.configure(json!({"outputs": [output]}))?;
    write_numbers(pipeline, 500)?;
    let set_watermark = |share| rabbit.script(&["ctl", "set_vm_memory_high_watermark", share]);
    set_watermark("0")?;
    let blocked = pipeline.start().and_then(|agent| {
        agent.wait_for_error(0, &["blocks publishers", "memory"])?;
        let age = "spoolship_queue_oldest_event_age_seconds";
        poll("timeout to pass", || {
            Ok((agent.metric(age, "")? > 4.0).then_some(()))
        })?;
        Ok(agent)
    });
    set_watermark("0.4")?;
    let agent = blocked?;
    wait_for_delivered(&agent, 500)?;
    agent.wait_until("no error", |status| Ok(status.last_error(0).is_empty()))?;
    check_exactly(&rabbit.take_events("alarmed")?, 500)
}
