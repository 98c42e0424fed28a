//! The thread that owns the spool: commits what inputs hand it, in groups, and does the upkeep.

use std::collections::HashMap;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use spoolship_spool::{Batch, Commit, Limit, Loss, Notice, Spool};

use crate::acknowledge::SenderLane;
use crate::clock::steady_ns;
use crate::error::Error;
use crate::input::InputControl;
use crate::logging::Throttle;
use crate::monitoring::{Board, lock};
use crate::pipeline::spawn;

/// A crash resends what was acknowledged within this time.
const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);
const BLOCKED_RETRY: Duration = Duration::from_millis(50);
const ERROR_RETRY: Duration = Duration::from_secs(1);
/// Inputs pause once this much waits for the disk, before compression.
const MAX_WAITING_BYTES: usize = 8 << 20;

/// What a waiting batch counts for: its uncompressed size, or more if it compresses badly, so that
/// a commit writes about 1 MiB at most.
fn waiting_bytes(batch: &Batch) -> usize {
    batch.raw_bytes().max(8 * batch.stored_bytes()) as usize
}

/// A batch, and how many of its events came from each input.
pub struct Submission {
    pub batch: Batch,
    pub events_by_input: Vec<u64>,
}

#[derive(Default)]
struct Gate {
    /// Submitted, and not yet committed.
    waiting_bytes: AtomicUsize,
    committed_batches: AtomicU64,
    losses: Mutex<Vec<(&'static str, Loss)>>,
    blocked: AtomicBool,
    /// Whether the files' batches may take the spool past its limits.
    may_overdraw: AtomicBool,
    /// Whether even that has not made room for them.
    overdraft_refused: AtomicBool,
    is_overdrawn: AtomicBool,
    closing: AtomicBool,
}

/// An input's way into the spool.
pub struct Intake {
    sender: Sender<Submission>,
    gate: Arc<Gate>,
    committer: Thread,
}

impl Intake {
    /// An input reads only while there is room, and is woken when there is room again.
    pub fn has_room(&self) -> bool {
        self.gate.waiting_bytes.load(SeqCst) < MAX_WAITING_BYTES && !self.is_blocked()
    }

    /// Whether the spool is full or failing, rather than only busy.
    pub fn is_blocked(&self) -> bool {
        self.gate.blocked.load(SeqCst)
    }

    /// Lets the spool pass its limits by its overdraft, to save lines that a stop would lose.
    pub fn allow_overdraft(&self) {
        self.gate.may_overdraw.store(true, SeqCst);
    }

    /// Whether the last commit needed the overdraft.
    pub fn is_overdrawn(&self) -> bool {
        self.gate.is_overdrawn.load(SeqCst)
    }

    /// Whether the spool is blocked, and no overdraft is going to change that.
    pub fn is_out_of_room(&self) -> bool {
        if self.gate.may_overdraw.load(SeqCst) {
            self.gate.overdraft_refused.load(SeqCst)
        } else {
            self.is_blocked()
        }
    }

    /// Batches are committed in the order that they were submitted.
    pub fn committed_batches(&self) -> u64 {
        self.gate.committed_batches.load(SeqCst)
    }

    /// Stores a loss by itself, which works even while the spool is full.
    pub fn record_loss(&self, reason: &'static str, loss: Loss) {
        lock(&self.gate.losses).push((reason, loss));
        self.committer.unpark();
    }

    pub fn submit(&self, submission: Submission) {
        let bytes = waiting_bytes(&submission.batch);
        self.gate.waiting_bytes.fetch_add(bytes, SeqCst);
        // If the spool has closed, the positions have not moved, and the next run reads this again.
        let _ = self.sender.send(submission);
        self.committer.unpark();
    }
}

pub struct CommitterHandle {
    gate: Arc<Gate>,
    thread: JoinHandle<spoolship_spool::Result<()>>,
}

impl CommitterHandle {
    pub fn is_idle(&self) -> bool {
        self.gate.waiting_bytes.load(SeqCst) == 0
    }

    /// Whether the files' batches up to this number are in the spool.
    pub fn has_committed(&self, batch: u64) -> bool {
        self.gate.committed_batches.load(SeqCst) >= batch
    }

    /// Commits what still fits, and saves the cursors.
    pub fn close(self) -> spoolship_spool::Result<()> {
        self.gate.closing.store(true, SeqCst);
        self.thread.thread().unpark();
        self.thread.join().unwrap_or(Ok(()))
    }
}

pub struct Committer {
    spool: Spool,
    receiver: Receiver<Submission>,
    gate: Arc<Gate>,
    board: Arc<Board>,
    readers: Vec<Thread>,
    inputs: Arc<InputControl>,
    senders: SenderLane,
    /// Why the files' group cannot be committed.
    blockage: Option<Blockage>,
    /// The group that is being committed.
    batches: Vec<Batch>,
    events_by_input: Vec<Vec<u64>>,
    commit_warnings: Throttle,
    upkeep_warnings: Throttle,
    damage_warnings: Throttle,
    unlogged_losses: HashMap<&'static str, (Loss, Throttle)>,
}

impl Committer {
    pub fn spawn(
        spool: Spool,
        board: Arc<Board>,
        readers: Vec<Thread>,
        inputs: Arc<InputControl>,
        senders: SenderLane,
    ) -> Result<(CommitterHandle, Intake), Error> {
        let (sender, receiver) = mpsc::channel();
        let gate = Arc::new(Gate::default());
        let committer = Self {
            spool,
            receiver,
            gate: gate.clone(),
            board,
            readers,
            inputs,
            batches: Vec::new(),
            events_by_input: Vec::new(),
            senders,
            blockage: None,
            commit_warnings: Throttle::default(),
            upkeep_warnings: Throttle::default(),
            damage_warnings: Throttle::default(),
            unlogged_losses: HashMap::new(),
        };
        let thread = spawn("spool", move || committer.run())?;
        let intake = Intake {
            sender,
            gate: gate.clone(),
            committer: thread.thread().clone(),
        };
        Ok((CommitterHandle { gate, thread }, intake))
    }

    fn run(mut self) -> spoolship_spool::Result<()> {
        self.senders.attach();
        let mut upkeep_at = Instant::now();
        loop {
            let closing = self.gate.closing.load(SeqCst);
            if self.record_losses() {
                // The list of deleted files is about to say that they have been counted.
                upkeep_at = Instant::now();
            }
            if closing || (self.blockage.as_ref()).is_none_or(|b| b.retry_at <= Instant::now()) {
                self.commit_group();
            }
            if self.senders.commit(&mut self.spool) {
                self.readers.iter().for_each(Thread::unpark);
            }
            self.show_blockage();
            if closing {
                // A group that was blocked goes alone, so others may still wait behind it.
                self.commit_group();
                let closed = self.spool.close();
                self.log_notices(true);
                return closed;
            }
            if Instant::now() >= upkeep_at {
                if let Err(error) = self.spool.upkeep(steady_ns()) {
                    self.upkeep_warnings
                        .warn(format_args!("{error}; trying again"));
                }
                upkeep_at = Instant::now() + UPKEEP_INTERVAL;
            }
            self.log_notices(false);
            let due = self.due_at().into_iter().chain(self.senders.due_at());
            let wake_at = due.fold(upkeep_at, Instant::min);
            thread::park_timeout(wake_at.saturating_duration_since(Instant::now()));
        }
    }

    /// When the files' batches can next be committed, if there are any.
    fn due_at(&self) -> Option<Instant> {
        let has_batches = self.gate.waiting_bytes.load(SeqCst) > 0;
        let retry_at = self.blockage.as_ref().map(|blockage| blockage.retry_at);
        retry_at.or(has_batches.then(Instant::now))
    }

    fn show_blockage(&mut self) {
        let of_files = self
            .blockage
            .as_ref()
            .map(|blockage| blockage.reason.clone());
        let reason = of_files.or_else(|| self.senders.blockage());
        if let Some(reason) = &reason {
            self.commit_warnings
                .warn(format_args!("inputs are paused: {reason}"));
        }
        self.board.set_blocked(reason.as_deref().map(str::to_owned));
    }

    fn commit_group(&mut self) {
        // A group that did not fit is not made larger.
        if self.batches.is_empty() {
            for submission in self.receiver.try_iter() {
                self.batches.push(submission.batch);
                self.events_by_input.push(submission.events_by_input);
            }
        }
        if self.batches.is_empty() {
            return;
        }
        let outcome = if self.gate.may_overdraw.load(SeqCst) {
            let outcome = self.spool.commit_with_overdraft(&self.batches, steady_ns());
            let is_refused = matches!(outcome, Ok(Commit::Blocked(_)) | Err(_));
            self.gate.overdraft_refused.store(is_refused, SeqCst);
            self.gate
                .is_overdrawn
                .store(self.spool.is_overdrawn(), SeqCst);
            outcome
        } else {
            self.spool.commit(&self.batches, steady_ns())
        };
        let was_stored = matches!(outcome, Ok(Commit::Stored));
        self.blockage = Blockage::of(outcome.map(Commit::limit));
        match self.blockage {
            Some(_) => self.gate.blocked.store(true, SeqCst),
            None => self.finish_group(was_stored),
        }
    }

    fn finish_group(&mut self, was_stored: bool) {
        for counts in self.events_by_input.drain(..) {
            if was_stored {
                let inputs = self.board.inputs.iter().zip(counts);
                inputs.for_each(|(input, count)| input.events.inc_by(count));
            }
        }
        self.gate
            .committed_batches
            .fetch_add(self.batches.len() as u64, SeqCst);
        let bytes = self.batches.drain(..).map(|b| waiting_bytes(&b)).sum();
        let waited = self.gate.waiting_bytes.fetch_sub(bytes, SeqCst);
        self.readers.iter().for_each(Thread::unpark);
        if self.gate.blocked.swap(false, SeqCst) || waited >= MAX_WAITING_BYTES {
            self.inputs.wake();
        }
    }

    /// Losses are added up, so that a bounded number of lines still tells of all of them.
    fn log_notices(&mut self, is_last_time: bool) {
        for notice in self.spool.take_notices() {
            match notice {
                Notice::Lost { reason, loss } => {
                    self.unlogged_losses.entry(reason).or_default().0.add(loss)
                }
                Notice::DamagedFrame { .. } => {
                    self.damage_warnings.warn(format_args!("spool: {notice}"));
                }
                // The others come once, from opening the spool.
                _ => tracing::warn!("spool: {notice}"),
            }
        }
        for (reason, (loss, throttle)) in &mut self.unlogged_losses {
            if loss.events > 0 && (is_last_time || throttle.allows()) {
                let loss = std::mem::take(loss);
                tracing::warn!("spool: {}", Notice::Lost { reason, loss });
            }
        }
    }

    /// Returns whether there were any.
    fn record_losses(&mut self) -> bool {
        let losses = std::mem::take(&mut *lock(&self.gate.losses));
        for (reason, loss) in &losses {
            self.spool.record_loss(reason, *loss);
        }
        !losses.is_empty()
    }
}

/// Why the spool took no commit.
pub struct Blockage {
    pub reason: Arc<str>,
    pub retry_at: Instant,
}

impl Blockage {
    pub fn of(outcome: spoolship_spool::Result<Option<Limit>>) -> Option<Self> {
        let (reason, retry) = match outcome {
            Ok(limit) => (describe(limit?).into(), BLOCKED_RETRY),
            Err(error) => (error.to_string().into(), ERROR_RETRY),
        };
        let retry_at = Instant::now() + retry;
        Some(Self { reason, retry_at })
    }
}

fn describe(limit: Limit) -> &'static str {
    match limit {
        Limit::MaxSize => "the spool has reached spool.maxSize",
        Limit::MinFreeSpace => "the disk's free space is down to spool.minFreeSpace",
        Limit::DiskFull => "the disk is full",
    }
}
