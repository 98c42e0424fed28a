//! Waiting for conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

/// Long enough for a busy two-core machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(300);

/// Repeats `attempt` until it succeeds. After two minutes, fails with its last error.
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Result<T>) -> Result<T> {
    wait_at_most(PATIENCE, what, attempt)
}

/// Like [`wait_for`], with a limit of the caller's choice.
pub fn wait_at_most<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() >= limit => {
                return Err(error.context(format!("waited {limit:?} for {what}")));
            }
            Err(_) => sleep(PAUSE),
        }
    }
}
