//! Decides when a run ends, and ends it without losing or resending anything that it need not.

use std::time::{Duration, Instant};

use spoolship_spool::Disk;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

use super::{Mode, Running, Settings};
use crate::delivery::DeliveryHandle;
use crate::error::Error;
use crate::logging::counted;
use crate::progress;

const POLL: Duration = Duration::from_millis(5);
/// A stopping agent collects nothing, so it does not wait out its grace period for a dead output.
const STALL_PATIENCE: Duration = Duration::from_secs(5);
/// How long sends already made may take to be acknowledged, once no new ones are made.
const IN_FLIGHT_PATIENCE: Duration = Duration::from_secs(1);
/// The same, when a backlog is flowing and only the grace period ends it.
const FLOWING_PATIENCE: Duration = Duration::from_secs(5);
/// The part of the grace period that is kept for saving the cursors.
const CLOSING_TIME: Duration = Duration::from_secs(3);

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn listen() -> Result<Self, Error> {
        let listen = |kind| signal(kind).map_err(Error::system("listen for signals"));
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Finished,
    Signalled,
    TimedOut,
    /// A part of the pipeline cannot go on.
    Broken,
    SpoolDeleted,
}

pub(super) async fn supervise(
    settings: &Settings,
    running: Running,
    mut signals: Signals,
) -> Result<(), Error> {
    let ending = tokio::select! {
        () = signals.next() => Ending::Signalled,
        ending = running.wait_for_end(settings) => ending,
    };
    if ending == Ending::SpoolDeleted {
        // Another process may hold the folder by now, so nothing more is written to it.
        let folder = running.disk.path().display();
        return Err(Error::Incomplete(format!(
            "the spool in {folder}, or its lock file, was deleted while in use"
        )));
    }
    running.board.set_ready(false);
    running.control.stop();
    let was_receiving = !running.services.all_have_finished();
    running.services.stop();
    let grace = settings.manifest.spec.agent.grace_period();
    let closing_time = CLOSING_TIME.min(grace / 2);
    let mut patience = IN_FLIGHT_PATIENCE.min(closing_time / 3);
    if ending == Ending::Signalled {
        let last_answers = FLOWING_PATIENCE.min(grace / 4);
        tracing::info!("stopping: delivering what the grace period allows");
        tokio::select! {
            () = signals.next() => {}
            () = sleep(grace - closing_time - last_answers) => patience += last_answers,
            () = running.deliver_until_stalled() => {}
        }
    }
    let complete = running.is_drained() && !was_receiving;

    running.control.abandon();
    running.dead_letters.stop();
    running.outputs.iter().for_each(DeliveryHandle::stop);
    wait_up_to(patience, || running.all_have_stopped()).await;
    // This ends the open tickets, which lets the inputs answer their senders for the last time.
    let closed = running.committer.close();
    wait_up_to(closing_time / 2, || running.services.all_have_finished()).await;
    let summary = running
        .input
        .join()
        .unwrap_or_else(|_| Ok(Default::default()))?;
    closed?;
    running.services.into_result()?;

    let backlog = running.board.describe_backlog();
    let incomplete = |what: &str| Err(Error::Incomplete(format!("{what}; {backlog}")));
    match (ending, settings.mode) {
        (Ending::Broken, _) => incomplete("an output was closed"),
        (Ending::TimedOut, _) => incomplete("timed out"),
        (_, Mode::Once | Mode::Drain) if !complete || summary.interrupted => {
            incomplete("interrupted")
        }
        (_, Mode::Drain) if running.board.withheld_segments() > 0 => incomplete(
            "segments of an unknown format version hold undelivered events, which need a newer build",
        ),
        (_, Mode::Once | Mode::Drain) => {
            if let count @ 1.. = running.board.rejected_events() {
                let events = counted(
                    count,
                    "event was not delivered and became a dead letter",
                    "events were not delivered and became dead letters",
                );
                tracing::warn!("{events}; see `spoolship dead-letters list`");
            }
            if running.board.backlog_events() > 0 {
                tracing::warn!("not waiting for outputs that are not required: {backlog}");
            }
            summary
                .problem
                .map_or(Ok(()), |p| Err(Error::Incomplete(p)))
        }
        (_, Mode::Follow) => {
            tracing::info!("stopped; {backlog}");
            Ok(())
        }
    }
}

async fn wait_up_to(patience: Duration, is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline && !is_done() {
        sleep(POLL).await;
    }
}

impl Running {
    async fn wait_for_end(&self, settings: &Settings) -> Ending {
        let follows = settings.mode == Mode::Follow;
        let drains = settings.mode == Mode::Drain;
        let bar = drains.then(|| progress::events(self.board.backlog_events()));
        loop {
            if let Some(bar) = &bar {
                bar.set_position(self.board.settled_events());
            }
            if self.disk.has_lost_lock() {
                return Ending::SpoolDeleted;
            } else if self.has_lost_required_output() {
                return Ending::Broken;
            } else if (self.is_drained() && self.dead_letters.is_idle())
                || (follows && (self.input.is_finished() || self.services.any_has_finished()))
            {
                return Ending::Finished;
            } else if settings.deadline.is_some_and(|at| Instant::now() >= at) {
                return Ending::TimedOut;
            }
            sleep(if follows {
                Duration::from_secs(1)
            } else {
                POLL
            })
            .await;
        }
    }

    fn has_lost_required_output(&self) -> bool {
        let mut outputs = self.outputs.iter().zip(&self.board.outputs);
        outputs.any(|(delivery, status)| status.is_required && delivery.is_finished())
    }

    fn is_drained(&self) -> bool {
        self.input.is_finished()
            && self.services.all_have_finished()
            && self.committer.is_idle()
            && self.board.is_delivered()
    }

    fn all_have_stopped(&self) -> bool {
        self.input.is_finished()
            && self.committer.is_idle()
            && self.outputs.iter().all(DeliveryHandle::is_finished)
            && !self.board.dead_letters.is_replaying()
    }

    async fn deliver_until_stalled(&self) {
        let mut progress = (self.board.settled_events(), Instant::now());
        while !self.is_drained() && progress.1.elapsed() < STALL_PATIENCE {
            sleep(POLL).await;
            let settled = self.board.settled_events();
            if settled != progress.0 {
                progress = (settled, Instant::now());
            }
        }
    }
}
