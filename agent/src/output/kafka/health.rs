//! Says what is wrong while it matters. One broker's error is no news while the others deliver.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spoolship_crds::explain::is_valid_topic;

use super::job::Job;
use super::shape::Shape;
use super::topics::Obstacle;
use crate::kafka::Access;
use crate::logging::Throttle;
use crate::monitoring::OutputStatus;
use crate::output::{Failure, Fault};

/// Shorter than the shortest timeout, which is put down to what was reported before it.
const STALLED_AFTER: Duration = Duration::from_millis(400);
/// Longer than the longest backoff.
const IDLE_AFTER: Duration = Duration::from_secs(15);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The client retries a write with no leader or too few replicas by itself, and never tells of it.
pub const SILENT_STALL_ADVICE: &str =
    "check that each partition has a leader and min.insync.replicas in sync, and the network";

pub struct Health {
    status: Arc<OutputStatus>,
    /// The status's last error, if it came from here.
    reported: Option<String>,
    /// When a send last began to be waited for, or had an answer.
    active_at: Option<Instant>,
    /// `None` while a check is under way.
    next_check_at: Option<Instant>,
    has_been_reached: bool,
    fallback_warnings: [Throttle; Obstacle::COUNT],
    size_warnings: Throttle,
}

impl Health {
    pub fn new(status: Arc<OutputStatus>) -> Self {
        Self {
            status,
            reported: None,
            active_at: None,
            next_check_at: Some(Instant::now()),
            has_been_reached: false,
            fallback_warnings: Default::default(),
            size_warnings: Throttle::default(),
        }
    }

    pub fn report(&mut self, failure: Failure) {
        self.status.fail(failure);
        self.reported = self.status.last_error();
    }

    pub fn note_activity(&mut self) {
        self.active_at = Some(Instant::now());
    }

    pub fn note_delivery(&mut self) {
        (self.reported, self.has_been_reached) = (None, true);
    }

    /// For when sends are open.
    pub fn explain_stall(&mut self, access: &Access) {
        if (self.active_at).is_some_and(|at| at.elapsed() >= STALLED_AFTER)
            && let Some(mut failure) = access.trouble()
        {
            if failure.fault == Fault::Connection {
                failure.message.extend(["; also ", SILENT_STALL_ADVICE]);
            }
            self.report(failure);
        }
    }

    fn is_idle(&self) -> bool {
        self.active_at.is_none_or(|at| at.elapsed() >= IDLE_AFTER)
    }

    /// For when no send is open. Says whether to find out now if the cluster answers.
    pub fn begin_check(&mut self, access: &Access) -> bool {
        if !self.is_idle() {
            return false;
        }
        let trouble = access.trouble();
        let is_in_doubt = trouble.is_some() || self.reported.is_some();
        let is_due = |at: &mut Instant| is_in_doubt && Instant::now() >= *at;
        if self.next_check_at.is_none() && !self.has_been_reached {
            // The cluster has never answered, so a wrong address shows without a long wait.
            trouble.into_iter().for_each(|failure| self.report(failure));
        }
        self.next_check_at.take_if(is_due).is_some()
    }

    pub fn end_check(&mut self, is_reachable: bool, access: Option<&Access>, has_sends: bool) {
        self.next_check_at = Some(Instant::now() + IDLE_CHECK_INTERVAL);
        let Some(access) = access.filter(|_| !has_sends && self.is_idle()) else {
            return;
        };
        if is_reachable {
            self.has_been_reached = true;
            access.clear_trouble();
            if (self.reported.take()).is_some_and(|own| Some(own) == self.status.last_error()) {
                self.status.recover();
            }
        } else if let Some(failure) = access.trouble() {
            self.report(failure);
        }
    }

    pub fn warn_of_batch_size(&mut self, bytes: usize) {
        self.size_warnings.warn(format_args!(
            "output {}: a batch was too large for its topic, so batches are cut to {bytes} bytes; \
             raise max.message.bytes, or set the property batch.size",
            self.status.name
        ));
    }

    /// Counts where the job's acknowledged records went, if a template names their topics.
    pub fn count_by_topic(&mut self, job: &mut Job, shape: &Shape) {
        if !shape.has_topic_template() {
            return;
        }
        job.refusals.sort_by_key(|refusal| refusal.index);
        let mut diverted = job.diverted.iter().peekable();
        let mut counts = BTreeMap::<_, u64>::new();
        for (index, record) in (0..job.next).zip(job.records.iter()) {
            let obstacle = diverted
                .next_if(|(at, _)| *at == index)
                .map(|(_, why)| *why);
            let refusal = job.refusals.binary_search_by_key(&index, |r| r.index);
            if refusal.is_err() {
                let topic = shape.own_topic(&record);
                // Text that is no valid name may be an event's, and is not shown.
                let topic = topic.filter(|name| obstacle.is_none() || is_valid_topic(name));
                *counts.entry((topic, obstacle)).or_default() += 1;
            }
        }
        for ((topic, obstacle), events) in counts {
            match obstacle {
                Some(why) => self.count_fallback(topic, why, events, shape),
                None => (self.status).count_in_topic(topic.unwrap_or_default(), events),
            }
        }
    }

    fn count_fallback(&mut self, topic: Option<&str>, why: Obstacle, events: u64, shape: &Shape) {
        let cause = match (topic, why) {
            (None, _) => "the template gives no valid topic name".to_owned(),
            (Some(topic), Obstacle::Missing) => format!("topic {topic} does not exist"),
            (Some(topic), Obstacle::Forbidden) => format!("writing to topic {topic} is forbidden"),
            (Some(topic), Obstacle::Invalid) => format!("Kafka calls topic {topic} invalid"),
            (Some(topic), Obstacle::RefusesRecords) => format!("topic {topic} refuses records"),
            (Some(_), Obstacle::TooMany) => "the template gives too many topics".to_owned(),
        };
        let (status, fallback) = (&self.status, &shape.fixed_topic);
        status.count_fallback(topic.unwrap_or_default(), events, fallback, &cause);
        self.fallback_warnings[why as usize].warn(format_args!(
            "output {}: {cause}, so events go to fallbackTopic {fallback}",
            status.name
        ));
    }
}
