//! Decides when a run ends, and ends it without losing or resending anything that it need not.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use spoolship_spool::Disk;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

use super::{Mode, Running, Settings, retirement};
use crate::dead_letters::count_in_words;
use crate::delivery::DeliveryHandle;
use crate::error::Error;
use crate::logging::counted;
use crate::progress;

const POLL: Duration = Duration::from_millis(5);
/// A retirement can wait for days.
const RETIREMENT_POLL: Duration = Duration::from_millis(200);
/// How long a retirement gives failing outputs that are not required, once the others are done.
const OPTIONAL_PATIENCE: Duration = Duration::from_secs(20);
/// A pod's end also ends the command that took its last dead letter, which has yet to report.
const COMMAND_PATIENCE: Duration = Duration::from_secs(3);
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
    // Only now, since an output that is not waited for can make a letter until it stops.
    let has_no_letters = running.dead_letter_count() == Some(0);
    let has_unknown_letters = running.has_unknown_letters();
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
    match (ending, &settings.mode) {
        (Ending::Broken, _) => incomplete("an output was closed"),
        (Ending::TimedOut, _) => incomplete("timed out"),
        (_, mode) if *mode != Mode::Follow && (!complete || summary.interrupted) => {
            incomplete("interrupted")
        }
        (_, Mode::Drain | Mode::Retire { .. }) if running.board.withheld_segments() > 0 => {
            incomplete(
                "segments of an unknown format version hold undelivered events, which need a newer build, or segments cannot be read",
            )
        }
        (_, Mode::Retire { .. }) if !has_no_letters => incomplete("dead letters are left"),
        (_, Mode::Retire { .. }) if has_unknown_letters => {
            incomplete("files of dead letters need a newer build, or cannot be read")
        }
        (_, Mode::Retire { .. }) => {
            summary
                .problem
                .map_or(Ok(()), |p| Err(Error::Incomplete(p)))?;
            tracing::info!("the spool is drained; {backlog}");
            retirement::note_retired(&settings.data_dir)
        }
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
        if let Mode::Retire { finish_files } = &settings.mode {
            return self
                .wait_for_retirement(settings, finish_files.as_deref())
                .await;
        }
        let follows = settings.mode == Mode::Follow;
        let drains = settings.mode == Mode::Drain;
        let bar = drains.then(|| progress::events(self.board.backlog_events()));
        loop {
            if let Some(bar) = &bar {
                bar.set_position(self.board.settled_events());
            }
            if let Some(ending) = self.mishap() {
                return ending;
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

    async fn wait_for_retirement(&self, settings: &Settings, mut token: Option<&str>) -> Ending {
        let (mut has_had_letters, mut awaited_letters, mut drained_at) = (false, 0, None);
        loop {
            if let Some(ending) = self.mishap() {
                return ending;
            }
            let has_spooled_files = self.has_read_files.load(SeqCst) && self.committer.is_idle();
            if let Some(token) = token.take_if(|_| has_spooled_files) {
                match retirement::note_files_finished(&settings.data_dir, token) {
                    Ok(()) => tracing::info!("the files have been read"),
                    Err(error) => tracing::warn!("a restart will read further: {error}"),
                }
            }
            // In this order, since an event becomes a letter before it leaves the backlog.
            let is_drained = self.is_drained() && self.dead_letters.is_idle();
            let is_drained = is_drained
                && (self.board.backlog_events() == 0
                    || drained_at.get_or_insert_with(Instant::now).elapsed() > OPTIONAL_PATIENCE);
            let letters = self.dead_letter_count();
            has_had_letters |= letters > Some(0);
            match letters.filter(|_| is_drained) {
                Some(0) if std::mem::take(&mut has_had_letters) => sleep(COMMAND_PATIENCE).await,
                Some(0) if token.is_none() || !self.has_read_files.load(SeqCst) => {
                    return Ending::Finished;
                }
                Some(count @ 1..) if std::mem::replace(&mut awaited_letters, count) != count => {
                    let letters = count_in_words(count);
                    tracing::info!("waiting for {letters} to be replayed or purged");
                }
                _ => sleep(RETIREMENT_POLL).await,
            }
        }
    }

    fn mishap(&self) -> Option<Ending> {
        let mut outputs = self.outputs.iter().zip(&self.board.outputs);
        if self.disk.has_lost_lock() {
            Some(Ending::SpoolDeleted)
        } else {
            let is_broken =
                outputs.any(|(delivery, status)| status.is_required && delivery.is_finished());
            is_broken.then_some(Ending::Broken)
        }
    }

    /// `None` while the store cannot be read.
    fn dead_letter_count(&self) -> Option<u64> {
        Some(self.board.dead_letters.usage()?.letters.values().sum())
    }

    fn has_unknown_letters(&self) -> bool {
        (self.board.dead_letters.usage())
            .is_some_and(|usage| usage.unknown_segments > 0 || !usage.read_errors.is_empty())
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
