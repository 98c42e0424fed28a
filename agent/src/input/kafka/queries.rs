//! Questions about offsets. All of them wait for brokers, and so are errands.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use spoolship_crds::{KafkaInput, StartAt};

use super::client::{Client, Name, Offsets, connect, list_at, list_of, offsets_in};

pub const TIMEOUT: Duration = Duration::from_secs(5);

/// Why a partition is not being fetched yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    Assigned,
    /// The same, for a partition that was created while the input ran.
    Created,
    /// A broker has refused an offset, perhaps this partition's.
    OutOfRange,
}

pub enum Location {
    Committed(i64),
    Chosen(i64),
    /// What the partition holds.
    Within(Range<i64>),
}

impl Client {
    pub fn committed(&self, names: &[Name]) -> KafkaResult<Offsets> {
        match names {
            [] => Ok(Offsets::new()),
            _ => offsets_in(&self.consumer.committed_offsets(list_of(names), TIMEOUT)?),
        }
    }

    /// They stop short of transactions that are still open.
    pub fn ends(&self, names: &[Name]) -> KafkaResult<Offsets> {
        self.edges(names, Offset::End)
    }

    /// Has every one of the partitions.
    fn edges(&self, names: &[Name], edge: Offset) -> KafkaResult<Offsets> {
        let offsets = self.look_up(names, edge)?;
        match names.iter().all(|name| offsets.contains_key(name)) {
            true => Ok(offsets),
            false => Err(KafkaError::OffsetFetch(Code::LeaderNotAvailable)),
        }
    }

    /// `time` is an edge, or milliseconds since the epoch.
    fn look_up(&self, names: &[Name], time: Offset) -> KafkaResult<Offsets> {
        if names.is_empty() {
            return Ok(Offsets::new());
        }
        let mut list = list_of(names);
        list.set_all_offsets(time)?;
        offsets_in(&self.consumer.offsets_for_times(list, TIMEOUT)?)
    }

    /// Adds to `found` as it goes, so that a partition without a leader does not hold back those
    /// that have a committed offset.
    pub fn locate(
        &self,
        spec: &KafkaInput,
        mut asked: Vec<(Name, Doubt)>,
        found: &mut Vec<(Name, Location)>,
    ) -> KafkaResult<()> {
        let new = asked.iter().filter(|(_, why)| *why != Doubt::OutOfRange);
        let committed = self.committed(&new.map(|(name, _)| name.clone()).collect::<Vec<_>>())?;
        asked.retain(|(name, _)| !committed.contains_key(name));
        found.extend((committed.into_iter()).map(|(name, at)| (name, Location::Committed(at))));

        let names: Vec<_> = asked.iter().map(|(name, _)| name.clone()).collect();
        // The ends come before the times, so that no record falls between the two answers.
        let (firsts, ends) = (self.edges(&names, Offset::Beginning)?, self.ends(&names)?);
        let at_time = (spec.start_time_ms()).map(|ms| self.look_up(&names, Offset::Offset(ms)));
        let at_time = at_time.transpose()?;
        for (name, why) in asked {
            let held = firsts[&name]..ends[&name].max(firsts[&name]);
            let location = match (why, spec.start_offset(&name.0, name.1), &at_time) {
                (Doubt::OutOfRange, ..) => Location::Within(held),
                (_, Some(given), _) => Location::Chosen(nearest(&name, given, held)),
                (_, _, Some(at_time)) => Location::Chosen(*at_time.get(&name).unwrap_or(&held.end)),
                (Doubt::Assigned, ..) if spec.start_at == Some(StartAt::End) => {
                    Location::Chosen(held.end)
                }
                _ => Location::Chosen(held.start),
            };
            found.push((name, location));
        }
        Ok(())
    }

    /// Whether a partition has no record from this offset on. Compaction can leave it ending in
    /// offsets that nothing fetched ever shows. It takes a consumer of its own, since rdkafka does
    /// not say which topic's end was reached.
    pub fn is_empty_from(&self, spec: &KafkaInput, name: &Name, offset: i64) -> bool {
        let Ok(probe) = connect(&self.access, spec, &[("enable.partition.eof", "true")]) else {
            return false;
        };
        let assigned = list_at([(name, &offset)]).and_then(|list| probe.assign(&list));
        let deadline = Instant::now() + TIMEOUT;
        while assigned.is_ok() && Instant::now() < deadline {
            if let Some(first) = probe.poll(Duration::from_millis(100)) {
                return matches!(first, Err(KafkaError::PartitionEOF(_)));
            }
        }
        false
    }
}

fn nearest((topic, number): &Name, given: i64, held: Range<i64>) -> i64 {
    let offset = given.clamp(held.start, held.end);
    if offset != given {
        tracing::warn!(
            "startOffsets: partition {number} of topic {topic} has no offset {given}, so it is \
             read from {offset}"
        );
    }
    offset
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

    use super::*;
    use crate::kafka::Cluster;

    #[test]
    fn a_probe_calls_the_rest_empty_only_if_it_saw_the_end() {
        let broker = MockCluster::new(1).unwrap();
        broker.create_topic("raw", 1, 1).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", broker.bootstrap_servers());
        let producer: BaseProducer = config.create().unwrap();
        (producer.send(BaseRecord::<str, _>::to("raw").payload("one"))).unwrap();
        producer.flush(10 * TIMEOUT).unwrap();

        let spec = KafkaInput {
            group: "shipper".into(),
            ..KafkaInput::default()
        };
        let access = Cluster::new(&[broker.bootstrap_servers()], None, None).access();
        let client = Client::new(access.unwrap(), &spec).unwrap();
        let is_empty_from = |offset| client.is_empty_from(&spec, &("raw".into(), 0), offset);
        assert!((0..10).any(|_| is_empty_from(1)));
        assert!(!is_empty_from(0));
        assert!(!is_empty_from(2), "out of range");
    }
}
