//! The amqp input and output against RabbitMQ. The tests' side is RabbitMQ's own Go client.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use spoolship_e2e::agent::{Agent, poll};
use spoolship_e2e::command;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::standalone::Standalone;

pub mod access;
pub mod input;
pub mod outages;
pub mod output;

const PASSWORD: &str = "shipper-password";

struct Rabbit<'a>(&'a Lab);

/// Runs a test with the broker up, and the password in the pipeline's file `password`.
fn with_rabbit(lab: &Lab, test: impl FnOnce(&Rabbit<'_>, &Standalone) -> Result<()>) -> Result<()> {
    let rabbit = Rabbit(lab);
    rabbit.script(&["start"])?;
    Standalone::run(|pipeline| {
        pipeline.write("password", PASSWORD)?;
        test(&rabbit, pipeline)
    })
}

impl Rabbit<'_> {
    fn script(&self, arguments: &[&str]) -> Result<String> {
        self.0.script("rabbitmq.sh", arguments)
    }

    /// Runs commands of `e2e/lab/rabbitmq/client`.
    fn run(&self, commands: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        self.run_in("", commands)
    }

    fn run_in(&self, vhost: &str, commands: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        let input: String = commands.into_iter().map(|c| c.to_string()).collect();
        let mut client = self.0.script_command("rabbitmq.sh");
        parse_lines(&command::output_with_input(
            client.args(["client", vhost]),
            &input,
        )?)
    }

    /// Declares the queue, and publishes events whose messages are these numbers.
    fn fill(&self, name: &str, numbers: Range<u64>) -> Result<()> {
        let messages = numbers.map(|number| numbered(name, number));
        self.run([queue(name)].into_iter().chain(messages))
            .map(drop)
    }

    /// Messages that no consumer holds.
    fn ready(&self, name: &str) -> Result<u64> {
        let count = self.run([json!({"op": "count", "queue": name})])?;
        count.first().and_then(Value::as_u64).context("no count")
    }

    fn wait_for_ready(&self, name: &str, count: u64) -> Result<()> {
        let what = format!("{count} messages in {name}");
        poll(&what, || Ok((self.ready(name)? == count).then_some(())))
    }

    fn take(&self, name: &str) -> Result<Vec<Value>> {
        self.run([json!({"op": "take", "queue": name})])
    }

    /// The events in messages that the agent has published.
    fn take_events(&self, name: &str) -> Result<Vec<Value>> {
        self.take(name)?.iter().map(event_in).collect()
    }

    /// Runs `test` with settings of the broker changed. Each is a name, its value and its default.
    fn with_settings(
        &self,
        settings: &[(&str, u32, u32)],
        test: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let set = |restores: bool| {
            let calls = settings.iter().map(|(name, value, default)| {
                let value = if restores { default } else { value };
                format!("application:set_env(rabbit, {name}, {value})")
            });
            self.script(&["ctl", "eval", &(calls.collect::<Vec<_>>().join(",") + ".")])
        };
        set(false)?;
        test().and(set(true).map(drop))
    }
}

fn queue(name: &str) -> Value {
    json!({"op": "queue", "queue": name})
}

fn exchange(name: &str) -> Value {
    json!({"op": "exchange", "exchange": name})
}

fn bind(queue: &str, exchange: &str, key: &str) -> Value {
    json!({"op": "bind", "queue": queue, "exchange": exchange, "key": key})
}

fn message(queue: &str, body: impl AsRef<[u8]>) -> Value {
    json!({"op": "publish", "key": queue, "body": STANDARD.encode(body)})
}

fn numbered(queue: &str, number: u64) -> Value {
    message(queue, format!(r#"{{"message":"{number}"}}"#))
}

fn merged(mut base: Value, more: Value) -> Value {
    for (name, value) in more.as_object().into_iter().flatten() {
        base[name] = value.clone();
    }
    base
}

/// An amqp input or output. The fields replace those for a plain login.
fn amqp(fields: Value) -> Value {
    let login = json!({"urls": ["amqp://127.0.0.1"], "username": "shipper", "password": {"file": "password"}});
    json!({"name": "rabbit", "amqp": merged(login, fields)})
}

fn consume_to_file(pipeline: &Standalone, input: Value) -> Result<()> {
    let output = json!({"name": "copy", "file": {"path": "events.ndjson"}});
    pipeline.configure(json!({"inputs": [input], "outputs": [output]}))
}

/// The output is down until the queue `to` is declared.
fn relay(input: Value, to: &str) -> Value {
    json!({"inputs": [input], "outputs": [amqp(json!({"routingKey": to}))]})
}

fn run_once(pipeline: &Standalone) -> Result<()> {
    let arguments = ["run", "pipeline.yaml", "--once", "--timeout=1m"];
    pipeline.spoolship(&arguments).map(drop)
}

fn parse_lines(text: &str) -> Result<Vec<Value>> {
    let lines = text.lines().map(serde_json::from_str);
    Ok(lines.collect::<Result<_, _>>()?)
}

fn events_in_file(pipeline: &Standalone) -> Result<Vec<Value>> {
    parse_lines(&fs::read_to_string(pipeline.path("events.ndjson"))?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn event_in(message: &Value) -> Result<Value> {
    Ok(serde_json::from_str(text(&message["body"]))?)
}

/// Of the events whose message is only a number.
fn numbers(events: &[Value]) -> Vec<u64> {
    let each = events.iter().map(|event| text(&event["message"]).parse());
    each.flatten().collect()
}

fn check_exactly(events: &[Value], count: u64) -> Result<()> {
    let found = numbers(events).len();
    ensure!(found as u64 == count, "{found} events for {count} messages");
    check_at_least(events, count)
}

fn check_at_least(events: &[Value], count: u64) -> Result<()> {
    let found = BTreeSet::from_iter(numbers(events));
    let missing = (0..count).find(|number| !found.contains(number));
    ensure!(missing.is_none(), "{missing:?} of {count} is missing");
    Ok(())
}

fn wait_for_delivered(agent: &Agent, count: u64) -> Result<()> {
    let what = format!("{count} deliveries");
    (agent.wait_until(&what, |status| Ok(status.delivered(0)? >= count))).map(drop)
}

/// With no words, waits until the input has no error.
fn wait_for_input_error(agent: &Agent, words: &[&str]) -> Result<()> {
    let waited = agent.wait_until(&format!("an input error with {words:?}"), |status| {
        let error = text(&status.0["inputs"][0]["lastError"]);
        Ok(error.is_empty() == words.is_empty() && words.iter().all(|word| error.contains(word)))
    });
    waited.map(drop)
}
