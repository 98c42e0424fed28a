//! The settings of librdkafka that a pipeline may change.
//!
//! Only what [`ALLOWED`] lists passes, so a setting that a later librdkafka adds is refused until
//! someone has judged it. [`REASONS`] only makes the refusals more helpful.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Problems;
use Values::{Choice, Name, Number};

#[derive(Clone, Copy)]
enum Values {
    Number(i32, i32),
    Choice(&'static [&'static str]),
    Name,
}

const BOOLEAN: Values = Choice(&["true", "false"]);
const HOUR_MS: i32 = 3_600_000;
const DAY_MS: i32 = 24 * HOUR_MS;
const DEFAULT_RECONNECT_MS: u64 = 100;
const DEFAULT_MAX_RECONNECT_MS: u64 = 10_000;

/// The ranges are librdkafka's, less the values that switch a recovery off.
const ALLOWED: &[(&str, Values)] = &[
    ("allow.auto.create.topics", BOOLEAN),
    ("api.version.request.timeout.ms", Number(1, 300_000)),
    ("batch.num.messages", Number(1, 1_000_000)),
    ("batch.size", Number(1, i32::MAX)),
    ("broker.address.family", Choice(&["any", "v4", "v6"])),
    ("broker.address.ttl", Number(0, DAY_MS)),
    ("client.id", Name),
    ("client.rack", Name),
    ("compression.level", Number(-1, 12)),
    ("connections.max.idle.ms", Number(0, i32::MAX)),
    ("linger.ms", Number(0, 900_000)),
    ("metadata.max.age.ms", Number(1, DAY_MS)),
    (
        "metadata.recovery.rebootstrap.trigger.ms",
        Number(1, i32::MAX),
    ),
    ("reconnect.backoff.max.ms", Number(0, HOUR_MS)),
    ("reconnect.backoff.ms", Number(0, HOUR_MS)),
    ("request.timeout.ms", Number(1, 900_000)),
    ("retry.backoff.max.ms", Number(1, 300_000)),
    ("retry.backoff.ms", Number(1, 300_000)),
    ("socket.connection.setup.timeout.ms", Number(1000, i32::MAX)),
    ("socket.keepalive.enable", BOOLEAN),
    ("socket.max.fails", Number(1, 1_000_000)),
    ("socket.nagle.disable", BOOLEAN),
    ("socket.receive.buffer.bytes", Number(0, 100_000_000)),
    ("socket.send.buffer.bytes", Number(0, 100_000_000)),
    ("socket.timeout.ms", Number(10, 300_000)),
    ("sticky.partitioning.linger.ms", Number(0, 900_000)),
    ("topic.metadata.refresh.fast.interval.ms", Number(1, 60_000)),
    ("topic.metadata.refresh.interval.ms", Number(1, HOUR_MS)),
];

/// The starts of refused keys. The first match counts.
const REASONS: &[(&[&str], &str)] = &[
    (
        &[
            "plugin.",
            "interceptors",
            "sasl.kerberos.kinit.cmd",
            "ssl.engine",
            "ssl.providers",
        ],
        "it would load or run code in the agent",
    ),
    (
        &[
            "enable.ssl.",
            "ssl.endpoint.",
            "ssl.cipher.",
            "enable.sasl.",
        ],
        "it could switch off the checks of who is at the other end; for a private authority set tls.ca",
    ),
    (
        &["sasl.", "ssl.", "ssl_", "https.", "security.protocol"],
        "use the fields tls and sasl, which keep credentials out of the manifest",
    ),
    (&["acks", "request.required.acks"], "use the field acks"),
    (
        &["bootstrap.servers", "metadata.broker.list"],
        "use the field brokers",
    ),
    (
        &["compression.codec", "compression.type"],
        "use the field compression",
    ),
    (&["partitioner"], "use the fields partitioning and key"),
    (
        &["max.in.flight"],
        "it could reorder events; use the output's maxInFlight",
    ),
    (&["queue.buffering.max.ms"], "write it as linger.ms"),
    (
        &[
            "message.timeout.ms",
            "delivery.timeout.ms",
            "retries",
            "message.send.max.retries",
        ],
        "the agent decides when to send again; use the output's timeout and giveUpAfter",
    ),
    (
        &[
            "enable.idempotence",
            "enable.gapless.",
            "delivery.report.",
            "transaction",
            "queuing.strategy",
            "topic.blacklist",
            "topic.metadata.propagation.",
        ],
        "the delivery guarantee depends on the agent's own value",
    ),
    (
        &["queue.buffering.", "message.max.bytes"],
        "the agent bounds what it sends, and a lower limit would turn away good events",
    ),
    (&["debug"], "it could put credentials in the log"),
];

pub fn check(
    properties: &BTreeMap<String, String>,
    timeout: Duration,
    owner: &str,
    problems: &mut Problems,
) {
    let path = |key: &str| format!("{owner}.properties.{}", key.escape_debug());
    // No message quotes a value, which may be a password.
    for (key, value) in properties {
        let error = match allowed(key) {
            Some(values) => value_error(value, values),
            None => Some(refusal(key)),
        };
        if let Some(message) = error {
            problems.add(path(key), message);
        }
    }
    let number = |key| properties.get(key)?.parse::<u64>().ok();
    if number("linger.ms").is_some_and(|ms| Duration::from_millis(ms) > timeout / 2) {
        let message = "must be at most half of the output's timeout, or sends would time out";
        problems.add(path("linger.ms"), message);
    }
    // librdkafka would refuse to start.
    let (first, longest) = ("reconnect.backoff.ms", "reconnect.backoff.max.ms");
    let first_ms = number(first).unwrap_or(DEFAULT_RECONNECT_MS);
    let longest_ms = number(longest).unwrap_or(DEFAULT_MAX_RECONNECT_MS);
    if first_ms > longest_ms {
        let message = format!("is {first_ms}, so set {longest} to at least that");
        problems.add(path(first), message);
    }
}

fn allowed(key: &str) -> Option<Values> {
    let entry = ALLOWED.iter().find(|(name, _)| *name == key);
    entry.map(|(_, values)| *values)
}

fn value_error(value: &str, values: Values) -> Option<String> {
    match values {
        Number(least, most) => {
            // librdkafka reads 010 as octal, and 5s as 5.
            let is_plain = |number: &i32| number.to_string() == value;
            let number = value.parse().ok().filter(is_plain);
            let fits = number.is_some_and(|number| (least..=most).contains(&number));
            (!fits).then(|| format!("must be a whole number from {least} to {most}"))
        }
        Choice(choices) => {
            (!choices.contains(&value)).then(|| format!("must be one of: {}", choices.join(", ")))
        }
        Name => {
            let fits =
                (1..=255).contains(&value.len()) && value.bytes().all(|b| b.is_ascii_graphic());
            (!fits).then(|| "must be 1 to 255 ASCII characters without spaces".to_owned())
        }
    }
}

fn refusal(key: &str) -> String {
    // librdkafka takes a topic's settings with this prefix too.
    let bare = key.strip_prefix("topic.").unwrap_or(key);
    let names_it = |start: &&str| key.starts_with(start) || bare.starts_with(start);
    if allowed(bare).is_some() {
        format!("write it as {bare}")
    } else if let Some((_, reason)) = REASONS.iter().find(|(keys, _)| keys.iter().any(names_it)) {
        format!("cannot be set: {reason}")
    } else {
        let names: Vec<_> = ALLOWED.iter().map(|(name, _)| *name).collect();
        format!(
            "is not among the properties that can be set: {}",
            names.join(", ")
        )
    }
}
