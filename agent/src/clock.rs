//! The system's clock, and a steady one for the times in the spool.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub const NANOS_PER_SECOND: i64 = 1_000_000_000;

static STEADY: SteadyClock = SteadyClock::new();

/// Nanoseconds since the Unix epoch, by the system's clock.
pub fn now_ns() -> i64 {
    unix_ns(SystemTime::now())
}

pub fn unix_ns(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since_epoch.as_nanos()).unwrap_or(i64::MAX)
}

/// The time for all that is measured against the spool, such as an event's age.
///
/// It is the system's time until that goes back, and then runs on from where it was.
pub fn steady_ns() -> i64 {
    // The system's clock is read first, so that a pause between the readings adds no time.
    STEADY.read(now_ns(), uptime_ns())
}

/// Makes [`steady_ns`] go on from a time that an earlier run had reached, if that is later.
pub fn resume_from(time_ns: i64) {
    STEADY.read(time_ns, uptime_ns());
}

/// The time that has passed since a reading of [`steady_ns`].
pub fn since(time_ns: i64) -> Duration {
    Duration::from_nanos(steady_ns().saturating_sub(time_ns).max(0) as u64)
}

fn uptime_ns() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as i64
}

/// Follows a clock forwards, and never backwards.
struct SteadyClock {
    /// The most that the clock has been ahead of the uptime.
    offset_ns: AtomicI64,
}

impl SteadyClock {
    const fn new() -> Self {
        Self {
            offset_ns: AtomicI64::new(i64::MIN),
        }
    }

    fn read(&self, time_ns: i64, uptime_ns: i64) -> i64 {
        let offset_ns = time_ns.saturating_sub(uptime_ns);
        let earlier_ns = self.offset_ns.fetch_max(offset_ns, Relaxed);
        uptime_ns.saturating_add(offset_ns.max(earlier_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::SteadyClock;

    #[test]
    fn it_runs_on_while_the_system_clock_is_behind_and_follows_it_once_ahead() {
        let clock = SteadyClock::new();
        assert_eq!(clock.read(5000, 0), 5000);
        assert_eq!(clock.read(5010, 10), 5010);
        // The system's clock is set back.
        assert_eq!(clock.read(100, 20), 5020);
        assert_eq!(clock.read(130, 50), 5050);
        // It is put right again, which must not add the step to every age.
        assert_eq!(clock.read(5060, 60), 5060);
        assert_eq!(clock.read(9000, 70), 9000);
    }

    #[test]
    fn it_goes_on_from_an_earlier_run_only_if_that_was_later() {
        for (saved_ns, expected_ns) in [(5000, 5020), (50, 130)] {
            let clock = SteadyClock::new();
            clock.read(100, 0);
            clock.read(saved_ns, 10);
            assert_eq!(clock.read(130, 30), expected_ns);
        }
    }
}
