//! What each record must look like: its fields, its id, its key and its partition.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::delivery::Delivery;
use spoolship_e2e::kafka::Kafka;
use spoolship_e2e::kubectl::text;
use spoolship_e2e::pod_logs::{Line, PodLogs};
use spoolship_e2e::workload::{self, Writer};

/// Every event of the writer has exactly the documented fields, with the right values.
pub fn check_fields(delivery: &Delivery, logs: &PodLogs, writer: &Writer) -> Result<()> {
    let records = delivery.events.get(&writer.container);
    for (record, line) in records
        .context("no events")?
        .iter()
        .zip(logs.lines(&writer.container))
    {
        let expected = expected_event(writer, line, text(&record.event, "/event/id")?);
        ensure!(
            record.event == expected,
            "an event of {} differs:\n     got {}\nexpected {}",
            writer.container.folder(),
            abridged(&record.event),
            abridged(&expected)
        );
    }
    Ok(())
}

fn expected_event(writer: &Writer, line: &Line, id: &str) -> Value {
    let container = &writer.container;
    let path = format!("/var/log/pods/{}/{}.log", container.folder(), line.restart);
    json!({
        "@timestamp": format!("{:.9}", line.time),
        "message": line.message,
        "stream": line.stream,
        "event": {"id": id},
        "host": {"name": container.node},
        "log": {"file": {"path": path}},
        "container": {"id": writer.ids.get(&line.restart), "image": {"name": workload::IMAGE}},
        "kubernetes": {
            "namespace": container.namespace,
            "pod": {"name": container.pod, "uid": container.pod_uid},
            "container": {"name": container.name},
            "node": {"name": container.node},
            "labels": {"app_kubernetes_io/name": container.pod, "tier": "web"},
        },
    })
}

fn abridged(event: &Value) -> Value {
    let mut event = event.clone();
    event["message"] = format!("{:.60}", event["message"].as_str().unwrap_or("")).into();
    event
}

/// Ids have one width and sort in a container's order. True until an agent restarts.
pub fn check_ids_sort(delivery: &Delivery) -> Result<()> {
    let mut widths = BTreeSet::new();
    for (container, records) in &delivery.events {
        let ids = records.iter().map(|r| text(&r.event, "/event/id"));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        ensure!(ids.is_sorted(), "ids of {container:?} are out of order");
        widths.extend(ids.iter().map(|id| id.len()));
    }
    ensure!(widths.len() == 1, "ids have the widths {widths:?}");
    Ok(())
}

/// Each container has one key, which names it, on the partition that the Java client chooses.
pub fn check_partitions(delivery: &Delivery, kafka: &Kafka<'_>, partitions: u32) -> Result<()> {
    let mut placed = BTreeMap::new();
    for (container, records) in &delivery.events {
        let places = records.iter().map(|r| (r.key.as_str(), r.partition));
        let places: BTreeSet<_> = places.collect();
        ensure!(places.len() == 1, "{container:?} is spread over {places:?}");
        for (key, partition) in places {
            let named = key.contains(&container.pod) && key.contains(&container.name);
            ensure!(named, "the key {key} does not name {container:?}");
            let unique = placed.insert(key, partition).is_none();
            ensure!(unique, "two containers have the key {key}");
        }
    }
    let keys: Vec<_> = placed.keys().copied().collect();
    let java = kafka.java_partitions(&keys, partitions)?;
    ensure!(
        placed.values().eq(&java),
        "the agents chose {placed:?}, the Java client {java:?}"
    );
    Ok(())
}
