//! Where events come from.

mod amqp;
mod beats;
pub mod descriptors;
mod http;
mod kafka;
pub mod listener;
pub mod service;
pub mod tail;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::committer::Intake;
use crate::error::Error;
use crate::monitoring::lock;

/// The reasons for which inputs lose data. They are stored, so they never change.
pub mod reason {
    /// A log file was deleted or truncated before all of it was read.
    pub const VANISHED: &str = "vanished_unread";
    /// Counts, as events, the occasions on which an unknown amount may have been lost.
    pub const GAP: &str = "gap";
    /// Kafka deleted records before they were read. Counts offsets.
    pub const EXPIRED: &str = "expired_unread";

    pub const ALL: [&str; 3] = [VANISHED, GAP, EXPIRED];
}

/// Set in a cluster.
pub fn node_name() -> Option<String> {
    std::env::var(spoolship_crds::NODE_NAME_ENV)
        .ok()
        .filter(|node| !node.is_empty())
}

pub fn host_name() -> String {
    node_name().unwrap_or_else(|| {
        rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned()
    })
}

pub trait Input: Send {
    /// Feeds the intake until there is no more to read, or until told to stop.
    fn run(self, intake: Intake, control: &InputControl) -> Result<InputSummary, Error>;
}

#[derive(Default)]
pub struct InputSummary {
    /// It was stopped before it had read everything.
    pub interrupted: bool,
    /// The last thing that could not be read.
    pub problem: Option<String>,
    pub after_close: Option<AfterClose>,
}

/// What an input has left to do once the spool has closed, and so takes no further batch.
pub type AfterClose = Box<dyn FnOnce() + Send>;

/// The steps of a stop, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Running,
    /// The input reads on, and says when it has submitted all that the files held.
    CatchingUp,
    /// It reads first what no later run could.
    Stopping,
    /// It ends once that is in the spool, or cannot be.
    Finishing,
    /// There is no time left even for that.
    Abandoned,
}

/// Lets other threads wake the input, or stop it.
pub struct InputControl {
    wakeups: OwnedFd,
    phase: Mutex<Phase>,
    caught_up_batch: OnceLock<u64>,
}

impl InputControl {
    pub fn new() -> Result<Self, Error> {
        let wakeups = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|errno| Error::system("create an event descriptor")(errno.into()))?;
        Ok(Self {
            wakeups,
            phase: Mutex::new(Phase::Running),
            caught_up_batch: OnceLock::new(),
        })
    }

    pub fn wake(&self) {
        // Fails only when so many wakeups are pending that one more makes no difference.
        let _ = rustix::io::write(&self.wakeups, &1u64.to_ne_bytes());
    }

    /// Moves the input on to this phase, unless it is past it.
    pub fn advance(&self, phase: Phase) {
        let mut current = lock(&self.phase);
        *current = phase.max(*current);
        self.wake();
    }

    fn phase(&self) -> Phase {
        *lock(&self.phase)
    }

    /// The number of the batch with which the input caught up, once it has.
    pub fn caught_up_batch(&self) -> Option<u64> {
        self.caught_up_batch.get().copied()
    }

    /// Returns at `until`, on a wakeup, or when `also` has something to read.
    fn wait(&self, until: Instant, also: Option<BorrowedFd<'_>>) {
        let watched = also.into_iter().chain([self.wakeups.as_fd()]);
        let mut watched: Vec<_> = watched
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now()));
        // An early return is harmless, since the caller looks for work either way.
        let _ = poll(&mut watched, timeout.ok().as_ref());
        let _ = rustix::io::read(&self.wakeups, &mut [0; 8]);
    }
}
