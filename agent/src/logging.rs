//! The agent's own log, on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use tracing_subscriber::EnvFilter;

const REPEAT_AFTER: Duration = Duration::from_secs(30);
const MAX_QUEUED_LINES: usize = 1024;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
static UNWRITTEN_LINES: AtomicUsize = AtomicUsize::new(0);

/// The number, and the words that agree with it.
pub fn counted(count: u64, one: &str, several: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { several })
}

/// Hands lines to a thread of their own, so that a stuck standard error stops nothing else.
struct Queued;

impl Write for Queued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(queue) = QUEUE.get() else {
            return io::stderr().write(line);
        };
        UNWRITTEN_LINES.fetch_add(1, SeqCst);
        if queue.try_send(line.to_vec()).is_err() {
            UNWRITTEN_LINES.fetch_sub(1, SeqCst);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn init() {
    let (queue, lines) = mpsc::sync_channel::<Vec<u8>>(MAX_QUEUED_LINES);
    let writer = thread::Builder::new().name("log".into()).spawn(move || {
        for line in lines {
            // With standard error closed there is nobody left to tell.
            let _ = io::stderr().write_all(&line);
            UNWRITTEN_LINES.fetch_sub(1, SeqCst);
        }
    });
    if writer.is_ok() {
        QUEUE.get_or_init(|| queue);
    }
    // The pod watch reports its own errors, at a bounded rate.
    let default = || EnvFilter::new("info,kube_client=off,kube_runtime=off");
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| default()))
        .with_target(false)
        .with_writer(|| Queued)
        .log_internal_errors(false)
        .init();
}

pub fn print_error(error: &impl Display) {
    let _ = Queued.write_all(format!("error: {error}\n").as_bytes());
}

/// Gives the last lines a moment to get out before the process ends.
pub fn flush() {
    let deadline = Instant::now() + FLUSH_PATIENCE;
    while UNWRITTEN_LINES.load(SeqCst) > 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Logs one kind of warning at most twice a minute, and says how many it held back.
#[derive(Default)]
pub struct Throttle {
    last: Option<Instant>,
    held_back: u64,
}

impl Throttle {
    /// Whether a line may be logged now. If so, the wait for the next begins.
    pub fn allows(&mut self) -> bool {
        let allows = self.last.is_none_or(|last| last.elapsed() >= REPEAT_AFTER);
        if allows {
            self.last = Some(Instant::now());
        }
        allows
    }

    /// Returns whether it was logged.
    pub fn warn(&mut self, message: impl Display) -> bool {
        if !self.allows() {
            self.held_back += 1;
            return false;
        }
        match std::mem::take(&mut self.held_back) {
            0 => tracing::warn!("{message}"),
            count => tracing::warn!("{message} ({count} more like this were not logged)"),
        }
        true
    }
}
