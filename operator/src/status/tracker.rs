//! What is remembered of one pipeline between reconciles, from which its status follows.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;
use kube::api::DynamicObject;
use spoolship_crds::{Backlog, ShipperPipelineStatus};

use super::backlog::Survey;
use super::delivery::{self, Delivery};
use super::loss::Losses;
use super::pace::Pace;
use super::rollout::{self, Rollout};
use super::{DATA_LOST, DELIVERING, OF_THE_AGENTS, READY, SPOOL_CAPACITY_LOW};
use super::{Finding, Outcome, condition, health, is_true, kinds, ready_at, shorten, stored};
use crate::controller::pipeline_resource;
use crate::fleet::{Agent, Holders};

const MAX_MESSAGE_BYTES: usize = 3072;
/// How long a new operator waits for first answers before it calls a node unknown.
const WARM_UP: SignedDuration = SignedDuration::from_secs(30);
/// More than can be written during one reconcile.
const REMEMBERED_VERSIONS: usize = 32;

/// What the fleet knows of the pipeline.
#[derive(Clone, Default)]
pub struct Sight {
    pub is_listed: bool,
    pub agents: Vec<Agent>,
    pub holders: Arc<Holders>,
    /// A new loss that no agent reports.
    pub loss: Option<String>,
}

/// An Event.
pub struct News {
    pub is_bad: bool,
    pub reason: String,
    pub message: String,
}

pub struct Tracker {
    /// Only its name, UID, generation and version.
    pipeline: DynamicObject,
    stored: ShipperPipelineStatus,
    /// The versions that this has written over. A reconcile may have read one of them.
    overwritten: VecDeque<Option<String>>,
    outcome: Outcome,
    rollout: Rollout,
    delivery: Delivery,
    losses: Losses,
    pace: Pace,
    /// Until the agents have been asked, the stored figures stand, with their time.
    cold_since: Option<Timestamp>,
}

impl Tracker {
    pub fn new(pipeline: &DynamicObject, now: Timestamp) -> Self {
        let mut slim = DynamicObject::new(&pipeline.name_any(), &pipeline_resource());
        slim.metadata.uid = pipeline.uid();
        let stored = stored(pipeline);
        Self {
            pipeline: slim,
            overwritten: VecDeque::new(),
            outcome: Outcome::Applied,
            rollout: Rollout::default(),
            delivery: Delivery::default(),
            losses: Losses::resume(&stored),
            pace: Pace::default(),
            cold_since: Some(now),
            stored,
        }
    }

    pub fn pipeline(&self) -> &DynamicObject {
        &self.pipeline
    }

    pub fn is_about(&self, pipeline: &DynamicObject) -> bool {
        let (own, other) = (&self.pipeline.metadata, &pipeline.metadata);
        (&own.uid, own.generation) == (&other.uid, other.generation)
    }

    pub fn reconciled(
        &mut self,
        pipeline: &DynamicObject,
        outcome: Outcome,
        daemon_set: Option<&DaemonSet>,
        now: Timestamp,
    ) {
        if self.pipeline.metadata.uid != pipeline.metadata.uid {
            *self = Self::new(pipeline, now);
        }
        if !self.is_about(pipeline) {
            self.pipeline.metadata.generation = pipeline.metadata.generation;
            self.pace.spec_changed();
            self.delivery = Delivery::default();
        }
        if !self
            .overwritten
            .contains(&pipeline.metadata.resource_version)
        {
            self.pipeline.metadata.resource_version = pipeline.resource_version();
            self.stored = stored(pipeline);
        }
        self.outcome = outcome;
        self.rollout.follow(daemon_set, now);
        self.delivery.follow(daemon_set);
    }

    /// The status to write now, if any.
    pub fn due(&mut self, mut sight: Sight, now: Timestamp) -> Option<ShipperPipelineStatus> {
        // What is stored has whole seconds, and must compare equal.
        let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
        if let Some(words) = sight.loss.take() {
            self.losses.note(words, now);
        }
        let next = self.next(&sight, now);
        self.pace.admits(&self.stored, &next, now).then_some(next)
    }

    /// Returns the Events that the write calls for.
    pub fn written(
        &mut self,
        status: ShipperPipelineStatus,
        version: Option<String>,
        now: Timestamp,
    ) -> Vec<News> {
        let replaced = std::mem::replace(&mut self.pipeline.metadata.resource_version, version);
        if replaced != self.pipeline.metadata.resource_version {
            self.overwritten.push_front(replaced);
            self.overwritten.truncate(REMEMBERED_VERSIONS);
        }
        let before = std::mem::replace(&mut self.stored, status);
        let all = (self.stored.conditions.iter()).filter_map(|after| news(&before, after));
        let mut all: Vec<_> = all.filter(|_| self.pace.admits_event(now)).collect();
        // DataLost stays true for an hour, and the pods that lose lines meanwhile are news too.
        if all.iter().any(|news| news.reason == DATA_LOST) {
            self.losses.mark_announced();
        } else if self.losses.has_unannounced_sources()
            && let Some(lost) = condition(&self.stored, DATA_LOST).filter(|c| c.status == "True")
            && self.pace.admits_loss_event(now)
        {
            self.losses.mark_announced();
            all.push(warning(lost));
        }
        all
    }

    fn next(&mut self, sight: &Sight, now: Timestamp) -> ShipperPipelineStatus {
        let generation = self.pipeline.metadata.generation;
        let is_warm = self.is_warm(sight, now);
        let of_the_rollout = rollout::findings(&self.outcome, || {
            let earlier = ready_at(&self.stored, generation);
            self.rollout.ready(earlier, self.stored.agents, sight, now)
        });
        let delivering = condition(&self.stored, DELIVERING)
            .filter(|stored| stored.observed_generation == generation);
        let (backlog, delivering, of_the_agents) = if is_warm {
            let survey = Survey::new(sight, self.desired_nodes().unwrap_or(0), now);
            let delivering = (self.delivery).finding(&self.outcome, &survey, delivering, now);
            let (backlog, findings) = self.gather(&survey, now);
            (backlog, delivering, findings.map(Some))
        } else {
            let delivering = delivering.is_none().then(delivery::not_asked_yet);
            let loss = |kind| self.losses.finding(now).filter(|_| kind == DATA_LOST);
            (
                self.stored.backlog.clone(),
                delivering,
                OF_THE_AGENTS.map(loss),
            )
        };
        let findings = of_the_rollout.map(Some).into_iter();
        let findings = findings.chain([delivering]).chain(of_the_agents);
        let conditions = kinds()
            .zip(findings)
            .filter_map(|(kind, finding)| match finding {
                Some(finding) => Some(self.dated(kind, finding, now)),
                None => condition(&self.stored, kind).cloned(),
            });
        ShipperPipelineStatus {
            observed_generation: generation,
            conditions: conditions.collect(),
            agents: self.rollout.counts,
            backlog,
            loss: self.losses.status(),
        }
    }

    fn is_warm(&mut self, sight: &Sight, now: Timestamp) -> bool {
        let is_unasked =
            |a: &Agent| a.pod.is_serving() && a.reading.is_none() && a.failure.is_none();
        self.cold_since.take_if(|since| {
            let has_waited = now.duration_since(*since) >= WARM_UP;
            sight.is_listed && (has_waited || !sight.agents.iter().any(is_unasked))
        });
        self.cold_since.is_none()
    }

    /// How many nodes should have an agent. `None` while that is unknown, or none should.
    fn desired_nodes(&self) -> Option<usize> {
        let is_deleting = matches!(self.outcome, Outcome::Deleting { .. });
        let counts = self.rollout.counts.filter(|_| !is_deleting)?;
        Some(counts.desired.max(0) as usize)
    }

    /// The findings are in the order of [`OF_THE_AGENTS`].
    fn gather(&mut self, survey: &Survey, now: Timestamp) -> (Option<Backlog>, [Finding; 6]) {
        if self.desired_nodes().is_none() && survey.reporting.is_empty() && survey.unknown == 0 {
            let finding = |kind| {
                let loss = self.losses.finding(now).filter(|_| kind == DATA_LOST);
                loss.unwrap_or_else(|| health::unknown("there are no agents to ask".into()))
            };
            return (None, OF_THE_AGENTS.map(finding));
        }
        self.losses.follow(survey, now);
        let findings = [
            health::input_failing(survey),
            health::output_failing(survey),
            health::spool_full(survey, self.losses.dropping_node(now)),
            health::spool_capacity_low(survey, is_true(&self.stored, SPOOL_CAPACITY_LOW)),
            (self.losses.finding(now)).unwrap_or_else(|| health::all_clear(survey)),
            health::agents_unreachable(survey),
        ];
        (Some(survey.backlog(now)), findings)
    }

    fn dated(&self, kind: &str, finding: Finding, now: Timestamp) -> Condition {
        let status = match finding.holds {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let unchanged = condition(&self.stored, kind).filter(|before| before.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: finding.reason.into(),
            message: shorten(&finding.message, MAX_MESSAGE_BYTES),
            observed_generation: self.pipeline.metadata.generation,
            last_transition_time: unchanged.map_or(Time(now), |c| c.last_transition_time.clone()),
        }
    }
}

fn news(before: &ShipperPipelineStatus, after: &Condition) -> Option<News> {
    let (kind, message) = (after.type_.as_str(), after.message.clone());
    if kind == READY {
        let earlier = ready_at(before, after.observed_generation);
        let (is_bad, reason) = (
            rollout::deserves_warning(&after.reason),
            after.reason.clone(),
        );
        let is_new = earlier.is_none_or(|earlier| earlier.reason != reason);
        return is_new.then_some(News {
            is_bad,
            reason,
            message,
        });
    }
    let has_begun = after.status == "True" && !is_true(before, kind);
    (has_begun && OF_THE_AGENTS.contains(&kind)).then(|| warning(after))
}

fn warning(condition: &Condition) -> News {
    News {
        is_bad: true,
        reason: condition.type_.clone(),
        message: condition.message.clone(),
    }
}
