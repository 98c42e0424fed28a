//! One agent indexes a topic that another has filled.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::command::output;
use spoolship_e2e::kafka::LAB_BROKER_BY_ADDRESS;
use spoolship_e2e::opensearch::{OpenSearch, URL};
use spoolship_e2e::suite::scratch_folder;

use super::{drain, peak_mib, per_million};
use crate::contenders::SPOOLSHIP;
use crate::report::number;
use crate::results::{Figure, Figures, Outcome};
use crate::rig::{Logs, Rig};
use crate::shipper::Shipper;
use crate::topic::Topic;

pub fn from_kafka(rig: &Rig<'_>, outcome: &mut Outcome) -> Result<()> {
    let events = rig.size.lines / 10;
    outcome.load = format!(
        "{} of the workload's events, into one shard with dynamic mappings.",
        number(events as f64)
    );
    let (logs, topic) = (Logs::create(drain::FILES, events)?, Topic::create(rig.lab)?);
    topic.await_records(events, &SPOOLSHIP.start(logs.folder.path(), &topic.name)?)?;

    // The tests want a low limit. This is OpenSearch's own.
    let mut start = rig.lab.script_command("opensearch.sh");
    output(
        start
            .arg("start")
            .env("LAB_OPENSEARCH_MAX_REQUEST", "100mb"),
    )?;
    let search = OpenSearch::start(rig.lab)?;
    index(&search, &topic.name, "warm-up", events)?;
    for round in 0..rig.size.rounds {
        let figures = index(&search, &topic.name, &format!("round-{round}"), events)?;
        outcome.add(SPOOLSHIP.name, figures);
    }
    Ok(())
}

/// `name` is both the consumer group and the index.
fn index(search: &OpenSearch, topic: &str, name: &str, events: u64) -> Result<Figures> {
    search.put(
        name,
        json!({"settings": {"number_of_shards": 1, "number_of_replicas": 0}}),
    )?;
    let kafka = json!({"brokers": [LAB_BROKER_BY_ADDRESS], "topics": [topic], "group": name});
    let spec = json!({
        "inputs": [{"name": "bus", "kafka": kafka}],
        "outputs": [{"name": "search", "elasticsearch": {"urls": [URL], "index": name}}],
    });
    let shipper = Shipper::spoolship(&spec, scratch_folder()?)?;
    shipper.wait_until("join the group", |status| Ok(status.spooled()? > 0))?;
    let start = Instant::now();
    shipper.wait_until("index every event", |status| {
        Ok(status.delivered(0)? >= events)
    })?;
    let figures = Figures::from([
        (
            Figure::EventsPerSecond,
            events as f64 / start.elapsed().as_secs_f64(),
        ),
        (
            Figure::CpuSecondsPerMillion,
            per_million(shipper.usage().cpu()?, events),
        ),
        (Figure::PeakMib, peak_mib(&shipper)?),
    ]);
    search.post(&format!("{name}/_refresh"))?;
    let documents = &search.call("GET", &format!("{name}/_count"), Value::Null)?["count"];
    ensure!(*documents == events, "{documents} documents of {events}");
    search.call("DELETE", name, Value::Null)?;
    Ok(figures)
}
