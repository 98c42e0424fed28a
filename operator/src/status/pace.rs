//! Bounds how often a pipeline's status and Events are written.

use jiff::{SignedDuration, Timestamp};
use spoolship_crds::ShipperPipelineStatus;

const FIGURES_PERIOD: SignedDuration = SignedDuration::from_secs(10);
/// Shows that an unchanged status is still being looked after.
const HEARTBEAT: SignedDuration = SignedDuration::from_mins(5);

pub struct Pace {
    last_write: Timestamp,
    early_writes: Allowance,
    events: Allowance,
    /// Apart from the others, which a long run of losses must not crowd out.
    loss_events: Allowance,
}

/// A token bucket, kept as the time at which it is full again.
struct Allowance {
    burst: i32,
    period: SignedDuration,
    full_at: Timestamp,
}

impl Default for Pace {
    fn default() -> Self {
        let allowance = |burst, seconds| Allowance {
            burst,
            period: SignedDuration::from_secs(seconds),
            full_at: Timestamp::UNIX_EPOCH,
        };
        Self {
            last_write: Timestamp::UNIX_EPOCH,
            early_writes: allowance(15, 30),
            events: allowance(20, 120),
            loss_events: allowance(5, 120),
        }
    }
}

impl Pace {
    /// An attempt counts, whether or not it succeeds.
    pub fn admits(
        &mut self,
        stored: &ShipperPipelineStatus,
        next: &ShipperPipelineStatus,
        now: Timestamp,
    ) -> bool {
        let gathered =
            |status: &ShipperPipelineStatus| status.backlog.as_ref()?.gathered_time.clone();
        let mut timeless = next.clone();
        if let Some(backlog) = &mut timeless.backlog {
            backlog.gathered_time = gathered(stored);
        }
        let is_old = (gathered(stored).zip(gathered(next)))
            .is_some_and(|(then, fresh)| fresh.0.duration_since(then.0).abs() >= HEARTBEAT);
        if timeless == *stored && !is_old {
            return false;
        }
        // `abs`, because the clock may be set back.
        let is_due = now.duration_since(self.last_write).abs() >= FIGURES_PERIOD
            || (!verdicts(stored).eq(verdicts(next)) && self.early_writes.take(now));
        if is_due {
            self.last_write = now;
        }
        is_due
    }

    /// Whoever edits the spec is waiting for the answer, and sets the rate.
    pub fn spec_changed(&mut self) {
        *self = Self::default();
    }

    pub fn admits_event(&mut self, now: Timestamp) -> bool {
        self.events.take(now)
    }

    pub fn admits_loss_event(&mut self, now: Timestamp) -> bool {
        self.loss_events.take(now)
    }
}

fn verdicts(status: &ShipperPipelineStatus) -> impl Iterator<Item = (&str, &str, Option<i64>)> {
    (status.conditions.iter())
        .map(|c| (c.status.as_str(), c.reason.as_str(), c.observed_generation))
}

impl Allowance {
    fn take(&mut self, now: Timestamp) -> bool {
        let full_at = self.full_at.max(now) + self.period;
        let has_room = full_at.duration_since(now) <= self.period * self.burst;
        if has_room {
            self.full_at = full_at;
        }
        has_room
    }
}
