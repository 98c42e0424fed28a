//! Keeps the partitions' offsets in step with the cluster: where they start, where they end, and
//! what the group has committed.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use spoolship_spool::Loss;

use super::Lasting;
use super::client::{Client, Name, Offsets, list_at, offsets_in};
use super::errand::Errand;
use super::flow::Flow;
use super::health::{Concern, Health};
use super::partition::{Partition, Phase};
use super::pool::Claim;
use super::queries::Location;
use crate::input::reason;
use crate::input::service::Surroundings;
use crate::logging::Throttle;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// The interval while something waits for a commit, or for a partition's start.
const HURRIED_INTERVAL: Duration = Duration::from_millis(200);
/// librdkafka's own figures go stale while a partition is paused, so the brokers are asked.
const ENDS_INTERVAL: Duration = Duration::from_secs(2);
/// How long a partition may be behind and get nothing before the rest is suspected to be a gap.
const PROBE_AFTER: Duration = Duration::from_secs(5);

/// The partitions that were located, and why the others were not.
type Found = (Vec<(Name, Location)>, KafkaResult<()>);

#[derive(Default)]
pub struct Bookkeeper {
    locating: Errand<Found>,
    committing: Errand<KafkaResult<Offsets>>,
    ends: Errand<KafkaResult<Offsets>>,
    probing: Errand<Option<(Claim, Range<i64>)>>,
    positions_read_at: Option<Instant>,
    warnings: [Throttle; 2],
}

impl Bookkeeper {
    /// Partitions have come or gone, so an answer that is under way may be about another's work.
    pub fn start_afresh(&mut self) {
        (self.locating, self.ends) = Default::default();
    }

    pub fn locate(
        &mut self,
        client: &Client,
        flow: &mut Flow,
        health: &mut Health,
        lasting: &Lasting,
    ) {
        if let Some((found, outcome)) = self.locating.take_answer() {
            health.note(Concern::Locating, client, outcome);
            for (name, location) in found {
                let is_locating = |p: &&mut Partition| matches!(p.phase, Phase::Locating(_));
                if let Some(partition) = flow.get(&name).filter(is_locating) {
                    self.place(partition, location, &lasting.surroundings);
                }
            }
            self.committing.hurry();
        }
        if !self.locating.has_rested(HURRIED_INTERVAL) {
            return;
        }
        let asked = flow.partitions.iter().filter_map(|p| match p.phase {
            Phase::Locating(doubt) => Some((p.name.clone(), doubt)),
            _ => None,
        });
        let asked: Vec<_> = asked.collect();
        if asked.is_empty() {
            return health.set(Concern::Locating, None);
        }
        let (client, spec, mut found) = (client.clone(), lasting.spec.clone(), Vec::new());
        self.locating.start(move || {
            let outcome = client.locate(&spec, asked, &mut found);
            (found, outcome)
        });
    }

    fn place(
        &mut self,
        partition: &mut Partition,
        location: Location,
        surroundings: &Surroundings,
    ) {
        partition.phase = Phase::Located;
        let (input, next) = (&surroundings.status().name, partition.next);
        let (topic, number) = &partition.name;
        match location {
            Location::Committed(offset) => {
                partition.start_at(offset);
                partition.committed = Some(offset);
            }
            Location::Chosen(offset) => partition.start_at(offset),
            Location::Within(held) if next < held.start => {
                let (events, bytes) = ((held.start - next) as u64, 0);
                self.warnings[0].warn(format_args!(
                    "input {input}: {events} offsets of partition {number} of topic {topic} were \
                     deleted before they were read; raise the topic's retention"
                ));
                (surroundings.board).add_input_loss(reason::EXPIRED, Loss { events, bytes });
                partition.skip_to(held.start, events);
            }
            Location::Within(held) if next > held.end => {
                self.warnings[1].warn(format_args!(
                    "input {input}: partition {number} of topic {topic} ends before offset {next}, \
                     so it was recreated or cut short; it is read again from its beginning"
                ));
                partition.start_at(held.start);
                partition.end = None;
            }
            Location::Within(_) => {}
        }
    }

    pub fn is_committing(&self) -> bool {
        self.committing.is_running()
    }

    pub fn hear_commit(&mut self, client: &Client, flow: &mut Flow, health: &mut Health) {
        match self.committing.take_answer() {
            // The group is changing, and takes commits again in a moment.
            Some(Err(KafkaError::ConsumerCommit(
                Code::RebalanceInProgress | Code::IllegalGeneration | Code::UnknownMemberId,
            )))
            | None => {}
            Some(outcome) => {
                let committed = health.note(Concern::Committing, client, outcome);
                for (name, offset) in committed.unwrap_or_default() {
                    if let Some(partition) = flow.get(&name).filter(|p| p.acknowledged.is_some()) {
                        partition.committed = Some(offset);
                    }
                }
            }
        }
    }

    /// One commit at a time, so that they cannot overtake each other.
    pub fn commit(&mut self, client: &Client, flow: &Flow, health: &mut Health, is_once: bool) {
        let is_awaited = |p: &Partition| matches!(p.phase, Phase::Located | Phase::Leaving);
        let is_hurried = is_once || flow.partitions.iter().any(is_awaited);
        let interval = if is_hurried {
            HURRIED_INTERVAL
        } else {
            COMMIT_INTERVAL
        };
        if !self.committing.has_rested(interval) {
            return;
        }
        let due =
            (flow.partitions.iter()).filter_map(|p| p.uncommitted().map(|at| (p.name.clone(), at)));
        let (offsets, client): (Offsets, _) = (due.collect(), client.clone());
        if offsets.is_empty() {
            health.set(Concern::Committing, None);
        } else if !client.consumer.assignment_lost() {
            self.committing.start(move || {
                (client.consumer).commit(&list_at(&offsets)?, CommitMode::Sync)?;
                Ok(offsets)
            });
        }
    }

    pub fn watch_ends(&mut self, client: &Client, flow: &mut Flow, health: &mut Health) {
        if let Some(outcome) = self.ends.take_answer() {
            for (name, end) in health
                .note(Concern::Ends, client, outcome)
                .unwrap_or_default()
            {
                if let Some(partition) = flow.get(&name) {
                    partition.end = Some((end, Instant::now()));
                }
            }
        }
        if self.ends.has_rested(ENDS_INTERVAL) {
            let names: Vec<_> = flow.partitions.iter().map(|p| p.name.clone()).collect();
            let client = client.clone();
            self.ends.start(move || client.ends(&names));
        }
    }

    /// Moves partitions over offsets at their ends that hold no record. For when nothing is left to
    /// poll, and no partition has been rewound since.
    pub fn cross_gaps(&mut self, client: &Client, flow: &mut Flow, lasting: &Lasting) {
        if let Some((claim, gap)) = self.probing.take_answer().flatten()
            && let Some(partition) = flow.claimed(&claim)
            && partition.is_behind()
            && partition.next == gap.start
        {
            partition.skip_to(gap.end, 0);
        }
        let is_due = (self.positions_read_at).is_none_or(|at| at.elapsed() >= HURRIED_INTERVAL);
        if !is_due || !flow.partitions.iter().any(Partition::is_behind) {
            return;
        }
        self.positions_read_at = Some(Instant::now());
        // librdkafka's position moves over the markers of transactions.
        let positions = (client.consumer.position()).and_then(|list| offsets_in(&list));
        for (name, position) in positions.unwrap_or_default() {
            if let Some(partition) = flow.get(&name).filter(|p| p.is_behind()) {
                partition.skip_to(position, 0);
            }
        }
        let mut behind = flow.partitions.iter_mut().filter(|p| p.is_behind());
        if self.probing.has_rested(HURRIED_INTERVAL)
            && let Some(stuck) = behind.find(|p| p.moved_at.elapsed() >= PROBE_AFTER)
            && let Some((end, _)) = stuck.end
        {
            stuck.moved_at = Instant::now();
            let (claim, gap) = (stuck.claim(), stuck.next..end);
            let (client, spec) = (client.clone(), lasting.spec.clone());
            self.probing.start(move || {
                (client.is_empty_from(&spec, &claim.name, gap.start)).then_some((claim, gap))
            });
        }
    }
}
