//! Holds what arrived in Kafka against what the pods' logs held.

use std::collections::BTreeMap;
use std::collections::hash_map::{Entry, HashMap};

use anyhow::{Result, ensure};

use crate::kafka::Record;
use crate::kubectl::text;
use crate::lab::OPERATOR_NAMESPACE;
use crate::pod_logs::{Container, Line, PodLogs};

/// A topic's records, with resends set apart.
pub struct Delivery {
    /// The first record of each event id, in the order of arrival.
    pub events: BTreeMap<Container, Vec<Record>>,
    pub resends: usize,
}

impl Delivery {
    /// Fails if two different events share an id.
    pub fn new(records: Vec<Record>) -> Result<Self> {
        let mut first_with_id = HashMap::new();
        let mut events = BTreeMap::<_, Vec<_>>::new();
        let mut resends = 0;
        for record in &records {
            match first_with_id.entry(text(&record.event, "/event/id")?) {
                Entry::Vacant(slot) => {
                    let first = *slot.insert(record);
                    let container = container_of(first)?;
                    events.entry(container).or_default().push(first.clone());
                }
                Entry::Occupied(first) => {
                    let same = first.get().event == record.event && first.get().key == record.key;
                    ensure!(same, "different events have the id {}", first.key());
                    resends += 1;
                }
            }
        }
        Ok(Self { events, resends })
    }

    pub fn count(&self) -> usize {
        self.events.values().map(Vec::len).sum()
    }

    /// Fails unless every line arrived, under one id and in its container's order, and nothing else.
    pub fn check_against(&self, logs: &PodLogs) -> Result<()> {
        for container in logs.containers().chain(self.events.keys()) {
            let folder = container.folder();
            let lines: Vec<_> = lines_to_ship(logs, container).collect();
            let records = self.events.get(container).map_or(&[][..], Vec::as_slice);
            for (index, (line, record)) in lines.iter().zip(records).enumerate() {
                let message = text(&record.event, "/message")?;
                ensure!(
                    message == line.message && record.event["stream"] == *line.stream,
                    "{folder}: event {index} is `{message:.80}`, but the log has `{:.80}`",
                    line.message
                );
            }
            let (due, arrived) = (lines.len(), records.len());
            ensure!(due == arrived, "{folder}: {due} lines, {arrived} events");
        }
        Ok(())
    }
}

/// The container's lines that a default pipeline ships: no agent's, and no empty ones.
pub fn lines_to_ship<'a>(
    logs: &'a PodLogs,
    container: &Container,
) -> impl Iterator<Item = &'a Line> + use<'a> {
    let skipped = is_agent(container);
    let lines = logs.lines(container);
    lines.filter(move |line| !skipped && !line.message.is_empty())
}

pub fn is_agent(container: &Container) -> bool {
    container.namespace == OPERATOR_NAMESPACE && container.name == "spoolship-agent"
}

pub fn container_of(record: &Record) -> Result<Container> {
    let field = |pointer| text(&record.event, pointer).map(String::from);
    Ok(Container {
        node: field("/host/name")?,
        namespace: field("/kubernetes/namespace")?,
        pod: field("/kubernetes/pod/name")?,
        pod_uid: field("/kubernetes/pod/uid")?,
        name: field("/kubernetes/container/name")?,
    })
}

/// The cluster suite proves nothing unless these checks can fail.
#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    fn record(container: &str, (id, message): (&str, &str)) -> Record {
        Record {
            partition: 0,
            key: container.into(),
            sent_at: Timestamp::UNIX_EPOCH,
            event: json!({
                "message": message, "stream": "stdout", "event": {"id": id}, "host": {"name": "n"},
                "kubernetes": {"namespace": OPERATOR_NAMESPACE, "pod": {"name": "p", "uid": "u"},
                               "container": {"name": container}},
            }),
        }
    }

    /// Checks (id, message) pairs against a log that holds `a` and then `b`.
    fn check(container: &str, arrived: &[(&str, &str)]) -> Result<()> {
        let line = |message: &str| Line {
            restart: 0,
            time: Timestamp::UNIX_EPOCH,
            stream: "stdout".into(),
            message: message.into(),
            fragments: 1,
        };
        let mut logs = PodLogs::default();
        let source = container_of(&record(container, ("", "")))?;
        logs.remember(source, 0, vec![line("a"), line("b")])?;
        let records = arrived.iter().map(|pair| record(container, *pair));
        Delivery::new(records.collect())?.check_against(&logs)
    }

    #[test]
    fn a_resend_under_the_same_id_passes() {
        check("app", &[("1", "a"), ("2", "b"), ("1", "a")]).unwrap();
    }

    #[test]
    fn loss_disorder_a_second_id_and_a_shared_id_fail() {
        for arrived in [
            &[][..],
            &[("1", "a")],
            &[("2", "b"), ("1", "a")],
            &[("1", "a"), ("2", "b"), ("3", "b")],
            &[("1", "a"), ("2", "b"), ("2", "c")],
        ] {
            assert!(check("app", arrived).is_err(), "{arrived:?} passed");
        }
    }

    #[test]
    fn an_agents_own_lines_must_not_arrive() {
        check("spoolship-agent", &[]).unwrap();
        assert!(check("spoolship-agent", &[("1", "a"), ("2", "b")]).is_err());
    }
}
