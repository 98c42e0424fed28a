//! `--once`: the ends that the partitions had at the start, and whether the group has reached them.
//!
//! It is the group's offsets that count, since other members may hold some of the partitions.

use std::time::Duration;

use rdkafka::error::KafkaResult;

use super::client::{Client, Name, Offsets};
use super::errand::Errand;
use super::flow::Flow;
use super::health::{Concern, Health};
use super::partition::{Partition, Phase};
use super::topics::Catalogue;

const INTERVAL: Duration = Duration::from_millis(200);
/// An offset past the goal may be that of a topic since recreated, which a fetch would show.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Once {
    goals: Option<Offsets>,
    /// First for the goals, and then for the committed offsets.
    asking: Errand<KafkaResult<Offsets>>,
    is_done: bool,
}

fn has_finished(partition: &Partition) -> bool {
    let is_believed =
        partition.phase == Phase::Reading && partition.moved_at.elapsed() >= REFUSAL_PATIENCE;
    (partition.committed)
        .is_some_and(|at| at == partition.goal || (at > partition.goal && is_believed))
}

impl Once {
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    pub fn has_goals(&self) -> bool {
        self.goals.is_some()
    }

    pub fn goal(&self, name: &Name) -> i64 {
        let goal = self.goals.as_ref().and_then(|goals| goals.get(name));
        goal.copied().unwrap_or(0)
    }

    pub fn follow(
        &mut self,
        client: &Client,
        catalogue: &Catalogue,
        flow: Option<&Flow>,
        health: &mut Health,
    ) {
        let answer = self.asking.take_answer();
        if let Some(offsets) =
            answer.and_then(|outcome| health.note(Concern::Goals, client, outcome))
        {
            match &self.goals {
                None => self.goals = Some(offsets),
                Some(goals) => {
                    self.is_done = goals
                        .iter()
                        .all(|(name, goal)| offsets.get(name) >= Some(goal))
                }
            }
        }
        if self.is_done || !self.asking.has_rested(INTERVAL) {
            return;
        }
        let client = client.clone();
        match &self.goals {
            None if catalogue.problem.is_none() => {
                let names = catalogue.partitions();
                self.asking.start(move || client.ends(&names));
            }
            Some(goals) if flow.is_some_and(|flow| flow.partitions.iter().all(has_finished)) => {
                let names: Vec<_> = goals.keys().cloned().collect();
                self.asking.start(move || client.committed(&names));
            }
            _ => {}
        }
    }
}
