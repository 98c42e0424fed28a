//! The settings of librdkafka that a pipeline may change.
//!
//! Only what is listed here passes, so a setting that a later librdkafka adds is refused until
//! someone has judged it. The reasons only make the refusals more helpful.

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

type Allowed = &'static [(&'static str, Values)];
/// The starts of refused keys, and why. The first match counts.
type Reasons = &'static [(&'static [&'static str], &'static str)];

/// What a kind of client has beside what all share.
#[derive(Clone, Copy)]
struct Role(Allowed, Reasons);

const BOOLEAN: Values = Choice(&["true", "false"]);
const HOUR_MS: i32 = 3_600_000;
const DAY_MS: i32 = 24 * HOUR_MS;
const DEFAULT_HEARTBEAT_MS: u64 = 3000;
const DEFAULT_SESSION_MS: u64 = 45_000;
const DEFAULT_POLL_MS: u64 = 300_000;
const DEFAULT_RECONNECT_MS: u64 = 100;
const DEFAULT_MAX_RECONNECT_MS: u64 = 10_000;

/// The ranges are librdkafka's, less the values that switch a recovery off.
const SHARED: Allowed = &[
    ("api.version.request.timeout.ms", Number(1, 300_000)),
    ("broker.address.family", Choice(&["any", "v4", "v6"])),
    ("broker.address.ttl", Number(0, DAY_MS)),
    ("client.id", Name),
    ("client.rack", Name),
    ("connections.max.idle.ms", Number(0, i32::MAX)),
    ("metadata.max.age.ms", Number(1, DAY_MS)),
    (
        "metadata.recovery.rebootstrap.trigger.ms",
        Number(1, i32::MAX),
    ),
    ("reconnect.backoff.max.ms", Number(0, HOUR_MS)),
    ("reconnect.backoff.ms", Number(0, HOUR_MS)),
    ("retry.backoff.max.ms", Number(1, 300_000)),
    ("retry.backoff.ms", Number(1, 300_000)),
    ("socket.connection.setup.timeout.ms", Number(1000, i32::MAX)),
    ("socket.keepalive.enable", BOOLEAN),
    ("socket.max.fails", Number(1, 1_000_000)),
    ("socket.nagle.disable", BOOLEAN),
    ("socket.receive.buffer.bytes", Number(0, 100_000_000)),
    ("socket.send.buffer.bytes", Number(0, 100_000_000)),
    ("socket.timeout.ms", Number(10, 300_000)),
    ("topic.metadata.refresh.fast.interval.ms", Number(1, 60_000)),
    ("topic.metadata.refresh.interval.ms", Number(1, HOUR_MS)),
];

const PRODUCER: Allowed = &[
    ("allow.auto.create.topics", BOOLEAN),
    ("batch.num.messages", Number(1, 1_000_000)),
    ("batch.size", Number(1, i32::MAX)),
    ("compression.level", Number(-1, 12)),
    ("linger.ms", Number(0, 900_000)),
    ("request.timeout.ms", Number(1, 900_000)),
    ("sticky.partitioning.linger.ms", Number(0, 900_000)),
];

/// The agent may go a second without polling, and a fetch may be at most half of a whole answer.
const CONSUMER: Allowed = &[
    ("fetch.max.bytes", Number(1_000_000, 50_000_000)),
    ("fetch.min.bytes", Number(1, 50_000_000)),
    ("fetch.wait.max.ms", Number(1, 2000)),
    ("heartbeat.interval.ms", Number(1, HOUR_MS)),
    ("max.partition.fetch.bytes", Number(1, 50_000_000)),
    ("max.poll.interval.ms", Number(3000, DAY_MS)),
    ("queued.max.messages.kbytes", Number(1, 2_097_151)),
    ("queued.min.messages", Number(1, 10_000_000)),
    ("receive.message.max.bytes", Number(100_000_000, i32::MAX)),
    ("session.timeout.ms", Number(1, HOUR_MS)),
];

const SHARED_REASONS: Reasons = &[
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
    (
        &["bootstrap.servers", "metadata.broker.list"],
        "use the field brokers",
    ),
    (&["debug"], "it could put credentials in the log"),
];

const PRODUCER_REASONS: Reasons = &[
    (&["acks", "request.required.acks"], "use the field acks"),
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
];

const CONSUMER_REASONS: Reasons = &[
    (&["group.id"], "use the field group"),
    (
        &["group.instance.id"],
        "every node's agent would have the same one",
    ),
    (
        &["auto.offset.reset"],
        "use the fields startAt, startTime and startOffsets",
    ),
    (
        &[
            "auto.commit.",
            "enable.auto.",
            "enable.partition.eof",
            "group.protocol",
            "isolation.level",
            "partition.assignment.",
        ],
        "the delivery guarantee depends on the agent's own value",
    ),
];

pub fn check(
    properties: &BTreeMap<String, String>,
    timeout: Duration,
    owner: &str,
    problems: &mut Problems,
) {
    check_as(
        Role(PRODUCER, PRODUCER_REASONS),
        properties,
        owner,
        problems,
    );
    if number(properties, "linger.ms").is_some_and(|ms| Duration::from_millis(ms) > timeout / 2) {
        let message = "must be at most half of the output's timeout, or sends would time out";
        problems.add(path(owner, "linger.ms"), message);
    }
}

pub fn check_consumer(properties: &BTreeMap<String, String>, owner: &str, problems: &mut Problems) {
    check_as(
        Role(CONSUMER, CONSUMER_REASONS),
        properties,
        owner,
        problems,
    );
    let (heartbeat, session) = ("heartbeat.interval.ms", "session.timeout.ms");
    let session_ms = number(properties, session).unwrap_or(DEFAULT_SESSION_MS);
    let poll = "max.poll.interval.ms";
    if session_ms > number(properties, poll).unwrap_or(DEFAULT_POLL_MS) {
        let message = format!("is {session_ms}, so set {poll} to at least that");
        problems.add(path(owner, session), message);
    }
    if number(properties, heartbeat).unwrap_or(DEFAULT_HEARTBEAT_MS) > session_ms / 2 {
        let message = format!("is {session_ms}, so set {heartbeat} to at most half of that");
        problems.add(path(owner, session), message);
    }
}

fn check_as(
    role: Role,
    properties: &BTreeMap<String, String>,
    owner: &str,
    problems: &mut Problems,
) {
    // No message quotes a value, which may be a password.
    for (key, value) in properties {
        let error = match allowed(role, key) {
            Some(values) => value_error(value, values),
            None => Some(refusal(role, key)),
        };
        if let Some(message) = error {
            problems.add(path(owner, key), message);
        }
    }
    // librdkafka would refuse to start.
    let (first, longest) = ("reconnect.backoff.ms", "reconnect.backoff.max.ms");
    let first_ms = number(properties, first).unwrap_or(DEFAULT_RECONNECT_MS);
    let longest_ms = number(properties, longest).unwrap_or(DEFAULT_MAX_RECONNECT_MS);
    if first_ms > longest_ms {
        let message = format!("is {first_ms}, so set {longest} to at least that");
        problems.add(path(owner, first), message);
    }
}

fn path(owner: &str, key: &str) -> String {
    format!("{owner}.properties.{}", key.escape_debug())
}

fn number(properties: &BTreeMap<String, String>, key: &str) -> Option<u64> {
    properties.get(key)?.parse().ok()
}

fn allowed(role: Role, key: &str) -> Option<Values> {
    let entry = SHARED.iter().chain(role.0).find(|(name, _)| *name == key);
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

fn refusal(role: Role, key: &str) -> String {
    // librdkafka takes a topic's settings with this prefix too.
    let bare = key.strip_prefix("topic.").unwrap_or(key);
    let names_it = |start: &&str| key.starts_with(start) || bare.starts_with(start);
    let mut reasons = SHARED_REASONS.iter().chain(role.1);
    if allowed(role, bare).is_some() {
        format!("write it as {bare}")
    } else if let Some((_, reason)) = reasons.find(|(keys, _)| keys.iter().any(names_it)) {
        format!("cannot be set: {reason}")
    } else {
        let mut names: Vec<_> = SHARED.iter().chain(role.0).map(|(name, _)| *name).collect();
        names.sort_unstable();
        format!(
            "is not among the properties that can be set: {}",
            names.join(", ")
        )
    }
}
