//! Decides when a run ends, and ends it without losing or resending anything that it need not.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use spoolship_spool::Disk;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

use super::{Mode, Running, Settings, lock, retirement};
use crate::dead_letters::count_in_words;
use crate::delivery::DeliveryHandle;
use crate::error::Error;
use crate::input::Phase;
use crate::logging::counted;
use crate::progress;

const POLL: Duration = Duration::from_millis(5);
/// A retirement can wait for days.
const RETIREMENT_POLL: Duration = Duration::from_millis(200);
/// How long a retirement gives failing outputs that are not required, once the others are done.
const OPTIONAL_PATIENCE: Duration = Duration::from_secs(20);
/// A pod's end also ends the command that took its last dead letter, which has yet to report.
const COMMAND_PATIENCE: Duration = Duration::from_secs(3);
/// A stopping agent does not wait out its grace period for a dead output.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long senders' answers may hold up a handover. They get a retryable refusal after that.
const HANDOVER_ANSWERS_TIMEOUT: Duration = Duration::from_secs(3);
/// How long sends already made may take to be acknowledged, once no new ones are made.
const IN_FLIGHT_TIMEOUT: Duration = Duration::from_secs(1);
/// The further time that they get when a flowing backlog is cut short.
const FLOWING_TIMEOUT: Duration = Duration::from_secs(5);
/// The part of the grace period that is kept for saving the cursors.
const CLOSING_TIME: Duration = Duration::from_secs(3);

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    is_repeated: bool,
}

impl Signals {
    pub fn listen() -> Result<Self, Error> {
        let listen = |kind| signal(kind).map_err(Error::system("listen for signals"));
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
            is_repeated: false,
        })
    }

    /// Makes the last signal the next one too, for the part of the run that has yet to see it.
    pub fn repeat(&mut self) {
        self.is_repeated = true;
    }

    pub async fn next(&mut self) {
        if std::mem::take(&mut self.is_repeated) {
            return;
        }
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

/// Why a stopping agent makes no further sends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DeliveryEnd {
    /// The backlog is delivered or stalled, or the agent was told not to wait.
    Done,
    /// Another agent waits to take the backlog over.
    Handover,
    OutOfTime,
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
    let stopped_at = Instant::now();
    running.board.set_ready(false);
    let reads_on = ending == Ending::Signalled && settings.mode == Mode::Follow;
    running.control.advance(if reads_on {
        Phase::CatchingUp
    } else {
        Phase::Finishing
    });
    let was_receiving = !running.services.all_have_finished();
    running.services.stop();
    let grace = settings.manifest.spec.agent.grace_period();
    let closing_time = CLOSING_TIME.min(grace / 2);
    let last_answers = FLOWING_TIMEOUT.min(grace / 4);
    let mut delivery_end = DeliveryEnd::Done;
    if ending == Ending::Signalled {
        tracing::info!("stopping");
        delivery_end = tokio::select! {
            () = signals.next() => DeliveryEnd::Done,
            () = sleep(grace - closing_time - last_answers) => DeliveryEnd::OutOfTime,
            end = running.deliver_backlog(settings) => end,
        };
    }
    let complete = running.is_drained() && !was_receiving;

    running.control.advance(Phase::Stopping);
    running.dead_letters.stop();
    running.outputs.iter().for_each(DeliveryHandle::stop);
    let in_flight_timeout = IN_FLIGHT_TIMEOUT.min(closing_time / 3);
    wait_up_to(in_flight_timeout, || running.outputs_have_stopped()).await;
    wait_up_to(last_answers, || match delivery_end {
        DeliveryEnd::Done => true,
        DeliveryEnd::Handover => running.healthy_outputs_have_stopped(),
        DeliveryEnd::OutOfTime => running.outputs_have_stopped(),
    })
    .await;

    // The files are read last, so that none is deleted unseen while the outputs are waited for.
    running.control.advance(Phase::Finishing);
    let reading_time = (grace - closing_time * 2 / 3).saturating_sub(stopped_at.elapsed());
    wait_up_to(reading_time, || running.input.is_finished()).await;
    running.control.advance(Phase::Abandoned);
    wait_up_to(closing_time / 10, || running.input.is_finished()).await;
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
    if let Some(after_close) = summary.after_close {
        after_close();
    }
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

async fn wait_up_to(timeout: Duration, is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + timeout;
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

    fn outputs_have_stopped(&self) -> bool {
        self.outputs.iter().all(DeliveryHandle::is_finished)
            && !self.board.dead_letters.is_replaying()
    }

    fn healthy_outputs_have_stopped(&self) -> bool {
        let mut outputs = self.outputs.iter().zip(&self.board.outputs);
        outputs.all(|(delivery, status)| delivery.is_finished() || status.last_error().is_some())
    }

    /// Delivers what the node had logged by the signal, unless a successor is there to do that.
    ///
    /// Without one the node may be shutting down for good, and take the spool with it.
    async fn deliver_backlog(&self, settings: &Settings) -> DeliveryEnd {
        let started_at = Instant::now();
        let (mut settled, mut settled_at) = (self.board.settled_events(), started_at);
        let mut goal = None;
        while settled_at.elapsed() < STALL_TIMEOUT && !self.is_drained() {
            let has_answered = self.services.all_have_finished();
            if lock::has_successor(&settings.data_dir)
                && (has_answered || started_at.elapsed() >= HANDOVER_ANSWERS_TIMEOUT)
            {
                tracing::info!("leaving the backlog to the waiting agent");
                return DeliveryEnd::Handover;
            }
            // Files go on being read, so the backlog itself may never be empty.
            let batch = self.control.caught_up_batch();
            if has_answered && batch.is_some_and(|batch| self.committer.has_committed(batch)) {
                let goal = goal.get_or_insert_with(|| self.board.delivery_goal());
                if self.board.has_reached(goal) {
                    break;
                }
            }
            sleep(POLL).await;
            if self.board.settled_events() != settled {
                (settled, settled_at) = (self.board.settled_events(), Instant::now());
            }
        }
        DeliveryEnd::Done
    }
}
