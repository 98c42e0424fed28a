//! What an agent in a pod does while another has the spool: it holds the log files open.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;

use spoolship_spool::LocalDisk;
use tokio::sync::oneshot;

use super::{Settings, Signals, Startup, lock, spawn, spool_folder};
use crate::error::Error;
use crate::input::tail::Standby;
use crate::input::{InputControl, node_name};
use crate::monitoring::server;

/// A standby on its thread, where it goes on until the tailer that replaces it is made.
pub(super) struct StandbyHandle {
    is_over: Arc<AtomicBool>,
    thread: JoinHandle<Result<Standby, Error>>,
}

impl StandbyHandle {
    pub fn finish(self, control: &InputControl) -> Result<Standby, Error> {
        self.is_over.store(true, SeqCst);
        control.wake();
        let standby = self.thread.join();
        standby.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Waits for the spool with no deadline. Returns `None` if a signal comes first.
pub(super) async fn wait_for_spool(
    settings: &Arc<Settings>,
    startup: &mut Startup,
    signals: &mut Signals,
) -> Result<Option<LocalDisk>, Error> {
    let folder = spool_folder(&settings.data_dir);
    if let Some(disk) = lock::try_take(&folder)? {
        return Ok(Some(disk));
    }
    let _announcement = lock::announce_successor(&settings.data_dir)?;
    let (standby, has_scanned) = spawn_standby(settings, startup)?;
    let wait = async {
        if has_scanned.await.is_err() {
            // The thread has ended, and has the reason.
            return standby.finish(&startup.control).map(|_| None);
        }
        startup.standby = Some(standby);
        // Only now, since the operator takes an answer as leave to stop the other agent.
        if let Some(listener) = server::bind(settings.listen, &settings.mode)? {
            server::serve(listener, startup.endpoints.clone())?;
        }
        lock::log_waiting(&folder);
        lock::wait_for(&folder, None).await.map(Some)
    };
    tokio::select! {
        disk = wait => return disk,
        () = signals.next() => {}
    }
    // If the other agent has just gone, this one may be the last that holds some files.
    if startup.standby.is_some()
        && let Some(disk) = lock::try_take(&folder)?
    {
        signals.repeat();
        return Ok(Some(disk));
    }
    tracing::info!("stopped while waiting for the spool");
    Ok(None)
}

fn spawn_standby(
    settings: &Arc<Settings>,
    startup: &Startup,
) -> Result<(StandbyHandle, oneshot::Receiver<()>), Error> {
    let (scanned, has_scanned) = oneshot::channel();
    let is_over = Arc::new(AtomicBool::new(false));
    let thread = spawn("standby", {
        let (settings, is_over) = (settings.clone(), is_over.clone());
        let (pods, control) = (startup.pods.clone(), startup.control.clone());
        move || {
            let mut standby = Standby::new(&settings, node_name(), pods)?;
            let _ = scanned.send(());
            standby.hold(&control, &is_over)?;
            Ok(standby)
        }
    })?;
    Ok((StandbyHandle { is_over, thread }, has_scanned))
}
