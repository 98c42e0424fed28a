//! The agent's own log, on standard error.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

use tracing_subscriber::EnvFilter;

const REPEAT_AFTER: Duration = Duration::from_secs(30);

pub fn init() {
    // The pod watch reports its own errors, at a bounded rate.
    let default = || EnvFilter::new("info,kube_client=off,kube_runtime=off");
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| default()))
        .with_target(false)
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
}

pub fn print_error(error: &impl Display) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "error: {error}");
}

/// Logs one kind of warning at most twice a minute, and says how many it held back.
#[derive(Default)]
pub struct Throttle {
    last: Option<Instant>,
    held_back: u64,
}

impl Throttle {
    pub fn warn(&mut self, message: impl Display) {
        if self.last.is_some_and(|last| last.elapsed() < REPEAT_AFTER) {
            self.held_back += 1;
            return;
        }
        self.last = Some(Instant::now());
        match std::mem::take(&mut self.held_back) {
            0 => tracing::warn!("{message}"),
            count => tracing::warn!("{message} ({count} more like this were not logged)"),
        }
    }
}
