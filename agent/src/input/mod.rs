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
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::committer::Intake;
use crate::error::Error;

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
}

/// Lets other threads wake the input, or stop it.
pub struct InputControl {
    wakeups: OwnedFd,
    stopping: AtomicBool,
    abandoned: AtomicBool,
}

impl InputControl {
    pub fn new() -> Result<Self, Error> {
        let wakeups = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|errno| Error::system("create an event descriptor")(errno.into()))?;
        Ok(Self {
            wakeups,
            stopping: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
        })
    }

    pub fn wake(&self) {
        // Fails only when so many wakeups are pending that one more makes no difference.
        let _ = rustix::io::write(&self.wakeups, &1u64.to_ne_bytes());
    }

    /// The input reads only what no later run could, and hands over what it has.
    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.wake();
    }

    /// There is no time left even for that.
    pub fn abandon(&self) {
        self.abandoned.store(true, SeqCst);
        self.wake();
    }

    fn is_abandoned(&self) -> bool {
        self.abandoned.load(SeqCst)
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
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
