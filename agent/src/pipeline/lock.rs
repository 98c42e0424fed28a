//! Taking a spool over from the process before.

use std::path::Path;
use std::time::{Duration, Instant};

use spoolship_spool::LocalDisk;
use tokio::time::timeout;

use super::Signals;
use crate::error::Error;
use crate::input::node_name;

/// A pod that exited instead would be restarted only after kubelet's growing delay.
const PATIENCE_IN_A_POD: Duration = Duration::from_secs(60);
const SIGNAL_CHECK: Duration = Duration::from_millis(10);

/// In a pod, waits for the one before to end. Each attempt waits a little by itself.
pub async fn take(folder: &Path, signals: &mut Signals) -> Result<LocalDisk, Error> {
    let deadline = node_name().map(|_| Instant::now() + PATIENCE_IN_A_POD);
    loop {
        match LocalDisk::lock(folder) {
            Err(error @ spoolship_spool::Error::Locked { .. })
                if deadline.is_some_and(|at| Instant::now() < at) =>
            {
                tracing::info!("waiting: {error}");
                if timeout(SIGNAL_CHECK, signals.next()).await.is_ok() {
                    return Err(error.into());
                }
            }
            result => return Ok(result?),
        }
    }
}
