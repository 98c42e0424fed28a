//! When to retry a pipeline whose reconcile failed.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::api::DynamicObject;

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Backoff(Mutex<HashMap<String, Failures>>);

/// Failures in a row, all with one spec.
struct Failures {
    spec: SpecId,
    count: u32,
    retry_at: Instant,
}

type SpecId = (Option<String>, Option<i64>);

fn spec_id(pipeline: &DynamicObject) -> SpecId {
    (pipeline.uid(), pipeline.metadata.generation)
}

impl Backoff {
    /// Counts a failure. The delay doubles each time, less up to a quarter so that retries spread.
    pub fn next_delay(&self, pipeline: &DynamicObject, now: Instant) -> Duration {
        let (mut all, name, spec) = (self.failures(), pipeline.name_any(), spec_id(pipeline));
        let earlier = all.get(&name).filter(|failures| failures.spec == spec);
        let count = earlier.map_or(0, |failures| failures.count);
        let delay = FIRST_DELAY.saturating_mul(2u32.saturating_pow(count));
        let delay = delay
            .min(LONGEST_DELAY)
            .mul_f64(1.0 - fastrand::f64() / 4.0);
        all.insert(
            name,
            Failures {
                spec,
                count: count.saturating_add(1),
                retry_at: now + delay,
            },
        );
        delay
    }

    /// What is left of the delay. Only a new spec cuts it short: reporting a failure wakes the
    /// watch, and an error whose text varies would otherwise be retried without pause.
    pub fn remaining(&self, pipeline: &DynamicObject, now: Instant) -> Option<Duration> {
        let all = self.failures();
        let failures = all.get(&pipeline.name_any())?;
        let waiting = failures.spec == spec_id(pipeline) && now < failures.retry_at;
        waiting.then(|| failures.retry_at - now)
    }

    pub fn reset(&self, pipeline: &str) {
        self.failures().remove(pipeline);
    }

    fn failures(&self) -> MutexGuard<'_, HashMap<String, Failures>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::pipeline_resource;

    fn pipeline(name: &str) -> DynamicObject {
        DynamicObject::new(name, &pipeline_resource())
    }

    #[test]
    fn delays_grow_to_a_limit_for_each_pipeline_alone() {
        let (backoff, now) = (Backoff::default(), Instant::now());
        let delays: Vec<_> = (0..100)
            .map(|_| backoff.next_delay(&pipeline("a"), now))
            .collect();
        assert!(delays[..7].is_sorted());
        assert!((LONGEST_DELAY / 2..=LONGEST_DELAY).contains(&delays[99]));
        assert!(backoff.next_delay(&pipeline("b"), now) <= FIRST_DELAY);
        backoff.reset("a");
        assert!(backoff.next_delay(&pipeline("a"), now) <= FIRST_DELAY);
    }

    #[test]
    fn only_time_or_a_new_spec_ends_the_wait() {
        let (backoff, now, mut pipeline) = (Backoff::default(), Instant::now(), pipeline("a"));
        let delay = backoff.next_delay(&pipeline, now);
        assert_eq!(backoff.remaining(&pipeline, now), Some(delay));
        assert_eq!(backoff.remaining(&pipeline, now + delay), None);
        pipeline.metadata.generation = Some(2);
        assert_eq!(backoff.remaining(&pipeline, now), None);
    }
}
