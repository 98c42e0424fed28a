//! What to do about one node's protection pod.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// A pod that its node refused or evicted is replaced once it is this old.
const RETRY_DELAY: SignedDuration = SignedDuration::from_secs(20);
/// Kubelet's clock and the operator's may differ by this much on when a deadline has come.
const DEADLINE_MARGIN: Duration = Duration::from_secs(30);

/// A node's is the greatest of its pipelines'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delivery {
    #[default]
    CaughtUp,
    /// Working off a backlog, or unknown. That neither begins nor ends a stall.
    Unsettled,
    Stalled,
}

/// What is kept of a protection pod.
#[derive(Clone, Debug)]
pub struct PodState {
    pub name: String,
    pub uid: String,
    /// When the protection began.
    pub since: Timestamp,
    pub created: Timestamp,
    pub has_ended: bool,
    pub is_terminating: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Create {
        since: Timestamp,
        remaining: Duration,
    },
    Delete,
    /// Delete a pod that its node refused or evicted, so that another can be created.
    Retry,
}

/// One node's protection during a stall.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protection {
    /// When it began. A new operator learns this from the pod, which stays after its deadline.
    pub since: Option<Timestamp>,
}

pub struct Situation<'a> {
    pub delivery: Delivery,
    pub pod: Option<&'a PodState>,
    /// Someone is draining the node, and a pod that came back would hold that up.
    pub is_cordoned: bool,
    pub now: Timestamp,
    pub limit: Duration,
}

impl Protection {
    pub fn decide(&mut self, situation: &Situation) -> Option<Action> {
        let Situation { pod, now, .. } = *situation;
        if pod.is_some_and(|pod| pod.is_terminating) {
            return None;
        }
        if situation.delivery == Delivery::CaughtUp {
            self.since = None;
            return pod.map(|_| Action::Delete);
        }
        let begins = situation.delivery == Delivery::Stalled && !situation.is_cordoned;
        let since = pod.map(|pod| pod.since).or(self.since);
        let since = *self.since.insert(since.or(begins.then_some(now))?);
        // The distance counts either way, so that a time in the future cannot lift the bound.
        let elapsed = now.duration_since(since).unsigned_abs();
        let remaining = situation.limit.saturating_sub(elapsed);
        match pod {
            None if remaining.is_zero() || situation.is_cordoned => None,
            None => Some(Action::Create { since, remaining }),
            Some(pod) if pod.has_ended => {
                let is_due = now.duration_since(pod.created) >= RETRY_DELAY;
                (is_due && remaining > DEADLINE_MARGIN).then_some(Action::Retry)
            }
            // Kubelet ends the pod at its deadline, unless the limit has been shortened since.
            Some(_) => (elapsed > situation.limit + DEADLINE_MARGIN).then_some(Action::Delete),
        }
    }
}
