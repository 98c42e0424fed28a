//! Senders post as fast as they are answered, and the events go on to Kafka.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use fastrand::Rng;
use serde_json::json;
use spoolship_e2e::prometheus::http_client;
use spoolship_e2e::suite::scratch_folder;
use spoolship_e2e::traffic::json_lines;

use super::{account, peak_mib, per_million};
use crate::contenders::to_kafka;
use crate::results::{Figure, Figures, Outcome, percentile};
use crate::rig::{Rig, SEED};
use crate::shipper::Shipper;
use crate::topic::Topic;

const PORT: u16 = 8080;
const CONNECTIONS: u64 = 32;

pub fn in_both_modes(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    let period = rig.size.period * 2 / 5;
    outcome.load =
        format!("{CONNECTIONS} connections post the workload's JSON lines for {period:?}.");
    for _ in 0..rig.size.rounds {
        for batch_events in [100, 1] {
            for mode in ["Spooled", "Delivered"] {
                let figures = run(rig, mode, batch_events, period)?;
                outcome.add(&format!("`{mode}`, {batch_events} a request"), figures);
            }
        }
    }
    Ok(())
}

fn run(rig: &Rig<'_>, mode: &str, batch_events: u64, period: Duration) -> Result<Figures> {
    let mut topic = Topic::create(rig.lab)?;
    let input = json!({"name": "api", "http": {"port": PORT}, "acknowledge": mode});
    let shipper = Shipper::spoolship(&to_kafka(input, &topic.name), scratch_folder()?)?;
    shipper.wait_until("start", |_| Ok(true))?;
    // The first event waits for the connection to Kafka.
    let sent = AtomicU64::new(0);
    post(&sent, 1, Instant::now(), SEED)?;
    topic.await_records(1, &shipper)?;

    let start = Instant::now();
    let mut waits = thread::scope(|scope| -> Result<Vec<f64>> {
        let sent = &sent;
        let sender = |seed| scope.spawn(move || post(sent, batch_events, start + period, seed));
        let senders: Vec<_> = (SEED..SEED + CONNECTIONS).map(sender).collect();
        let waits = senders
            .into_iter()
            .map(|sender| sender.join().map_err(|_| anyhow!("a sender panicked"))?);
        Ok(waits.collect::<Result<Vec<_>>>()?.concat())
    })?;
    let (seconds, events) = (start.elapsed().as_secs_f64(), sent.into_inner());
    topic.await_records(events, &shipper)?;
    let cpu = shipper.usage().cpu()?;

    topic.count(|_, _| ())?;
    let (_, mut figures) = account(&topic, events, &shipper)?;
    figures.extend([
        (Figure::EventsPerSecond, events as f64 / seconds),
        (Figure::CpuSecondsPerMillion, per_million(cpu, events)),
        (Figure::PeakMib, peak_mib(&shipper)?),
    ]);
    waits.sort_by(f64::total_cmp);
    figures.extend(percentile(&waits, 99).map(|wait| (Figure::P99DelayMs, wait)));
    Ok(figures)
}

/// Posts at least once, on one connection. Returns the milliseconds that each answer took.
fn post(sent: &AtomicU64, batch_events: u64, until: Instant, seed: u64) -> Result<Vec<f64>> {
    let (client, url) = (http_client(), format!("http://127.0.0.1:{PORT}/v1/events"));
    let (mut rng, mut waits) = (Rng::with_seed(seed), Vec::new());
    while waits.is_empty() || Instant::now() < until {
        let first = sent.fetch_add(batch_events, SeqCst);
        let body = json_lines(first..first + batch_events, &mut rng)?;
        let start = Instant::now();
        let request = client.post(&url).content_type("application/x-ndjson");
        request.send(body)?.body_mut().read_to_vec()?;
        waits.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(waits)
}
