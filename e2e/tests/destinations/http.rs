//! The http input against curl, and under kills with ureq as its client.

mod curl;

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::prometheus::http_client;
use spoolship_e2e::standalone::Standalone;

use crate::Test;
use crate::senders::{Kills, Ledger};

pub const TESTS: &[Test] = &[
    ("takes_what_curl_sends", curl::formats),
    ("the_example_runs", curl::example),
    ("spooled_outlives_kills", spooled),
    ("delivered_outlives_the_spool", delivered),
    ("spooled_does_not_outlive_the_spool", control),
];

const SENDERS: u64 = 8;
const BATCH_EVENTS: u64 = 10;

fn input() -> Value {
    json!({"name": "api", "http": {"port": 8080}})
}

fn send(ledger: &Ledger) -> Result<()> {
    thread::scope(|scope| {
        for sender in 0..SENDERS {
            scope.spawn(move || post_batches(sender << 32, ledger));
        }
    });
    Ok(())
}

/// A batch that fails is not sent again, so that only the agent can make a promise good.
fn post_batches(mut next: u64, ledger: &Ledger) {
    let client = http_client();
    while !ledger.is_over() {
        let numbers = next..next + BATCH_EVENTS;
        next = numbers.end;
        let lines = numbers
            .clone()
            .map(|n| format!("{{\"message\":\"{n}\"}}\n"));
        let request = client.post("http://127.0.0.1:8080/v1/events");
        let request = request.content_type("application/x-ndjson");
        if let Ok(mut response) = request.send(lines.collect::<String>()) {
            ledger.promise(numbers);
            let _ = response.body_mut().read_to_vec();
        }
        thread::sleep(Duration::from_millis(20));
    }
}

fn spooled(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| Kills::spooled(input()).lose_nothing(pipeline, send))
}

fn delivered(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| Kills::delivered(input()).lose_nothing(pipeline, send))
}

/// Shows that the kills would find an acknowledgement that comes before delivery.
fn control(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| {
        let kills = Kills {
            wipes: true,
            count: 1,
            ..Kills::spooled(input())
        };
        let outcome = kills.run(pipeline, send)?;
        (outcome.agent).wait_until("an empty spool", |status| Ok(status.depth(0)? == 0))?;
        let missing = outcome.missing().len();
        print!("{missing} lost: ");
        ensure!(missing > 0, "deleting the spool lost nothing");
        Ok(())
    })
}
