use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Nanoseconds since the Unix epoch.
pub fn now_ns() -> i64 {
    unix_ns(SystemTime::now())
}

pub fn unix_ns(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    i64::try_from(since_epoch.as_nanos()).unwrap_or(i64::MAX)
}

/// Zero if the clock has been set back.
pub fn since(time_ns: i64) -> Duration {
    Duration::from_nanos(now_ns().saturating_sub(time_ns).max(0) as u64)
}
