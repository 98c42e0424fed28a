//! When to retry a pipeline whose reconcile failed.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(120);

/// Each pipeline's failures in a row.
#[derive(Default)]
pub struct Backoff(Mutex<HashMap<String, u32>>);

impl Backoff {
    /// Counts a failure. The delay doubles each time, less up to a quarter so that retries spread.
    pub fn next_delay(&self, pipeline: &str) -> Duration {
        let mut failures = self.failures();
        let count = failures.entry(pipeline.to_owned()).or_default();
        let delay = FIRST_DELAY.saturating_mul(2u32.saturating_pow(*count));
        *count = count.saturating_add(1);
        delay
            .min(LONGEST_DELAY)
            .mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    pub fn reset(&self, pipeline: &str) {
        self.failures().remove(pipeline);
    }

    fn failures(&self) -> MutexGuard<'_, HashMap<String, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_a_limit_for_each_pipeline_alone() {
        let backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay("a")).collect();
        assert!(delays[..7].is_sorted());
        assert!((LONGEST_DELAY / 2..=LONGEST_DELAY).contains(&delays[99]));
        assert!(backoff.next_delay("b") <= FIRST_DELAY);
        backoff.reset("a");
        assert!(backoff.next_delay("a") <= FIRST_DELAY);
    }
}
