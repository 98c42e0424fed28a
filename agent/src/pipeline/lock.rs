//! Taking a spool over from the process before.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use spoolship_spool::LocalDisk;
use tokio::time::sleep;

use super::Signals;
use crate::error::Error;
use crate::input::node_name;

/// A pod that exited instead would be restarted only after kubelet's growing delay.
const TIMEOUT_IN_A_POD: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Takes the lock for a command that has an end. In a pod, it waits a while for the one before.
pub async fn take(folder: &Path, signals: &mut Signals) -> Result<LocalDisk, Error> {
    take_by(folder, Some(Instant::now() + TIMEOUT_IN_A_POD), signals).await
}

/// Takes the lock. In a pod, it waits until the deadline, if there is one, or until a signal.
pub(super) async fn take_by(
    folder: &Path,
    deadline: Option<Instant>,
    signals: &mut Signals,
) -> Result<LocalDisk, Error> {
    if node_name().is_none() {
        return Ok(LocalDisk::lock(folder)?);
    }
    if let Some(disk) = try_take(folder)? {
        return Ok(disk);
    }
    log_waiting(folder);
    tokio::select! {
        disk = wait_for(folder, deadline) => disk,
        () = signals.next() => Ok(LocalDisk::try_lock(folder)?),
    }
}

/// Returns `None` if another process has the lock.
pub(super) fn try_take(folder: &Path) -> Result<Option<LocalDisk>, Error> {
    match LocalDisk::try_lock(folder) {
        Err(spoolship_spool::Error::Locked { .. }) => Ok(None),
        result => Ok(Some(result?)),
    }
}

pub(super) fn log_waiting(folder: &Path) {
    tracing::info!("waiting: another process has {}", folder.display());
}

pub(super) async fn wait_for(folder: &Path, deadline: Option<Instant>) -> Result<LocalDisk, Error> {
    while deadline.is_none_or(|at| Instant::now() < at) {
        if let Some(disk) = try_take(folder)? {
            return Ok(disk);
        }
        sleep(RETRY_INTERVAL).await;
    }
    Ok(LocalDisk::try_lock(folder)?)
}

/// Tells the spool's owner that this agent waits to take over, until the file is closed.
///
/// The sign is a shared lock on the data folder, so it cannot outlive the process.
pub fn announce_successor(data_dir: &Path) -> Result<File, Error> {
    File::open(data_dir)
        .and_then(|folder| folder.lock_shared().map(|()| folder))
        .map_err(Error::system("lock the data folder"))
}

/// Whether another agent waits to take over.
pub fn has_successor(data_dir: &Path) -> bool {
    // Two threads that asked at once would take each other's lock for a successor's.
    static ASKING: Mutex<()> = Mutex::new(());
    let _turn = crate::monitoring::lock(&ASKING);
    File::open(data_dir)
        .is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock)))
}
