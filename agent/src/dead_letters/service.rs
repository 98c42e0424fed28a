//! The running agent's part: opens the store in the background, and answers commands.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use spoolship_crds::ShipperPipeline;
use spoolship_spool::LocalDisk;
use spoolship_spool::letters::Usage;

use super::count_in_words;
use super::last_run::LastRun;
use super::replay::{Job, Replay, Turn};
use super::socket::{self, Answer, Request};
use crate::error::Error;
use crate::logging::Throttle;
use crate::monitoring::{Board, lock};
use crate::pipeline::{Mode, Settings, spawn};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const LOCK_CHECK_INTERVAL: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};
const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A usual store opens within this, so that its figures are there from the first scrape.
const OPENING_PATIENCE: Duration = Duration::from_millis(500);
/// For a client to send its request, and to take the answer.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
const MAX_CLIENTS: usize = 16;

pub struct Service {
    board: Arc<Board>,
    manifest: ShipperPipeline,
    folder: PathBuf,
    /// A drain's manifest may give the outputs' names to other destinations.
    resumes: bool,
    /// The sequence number at which each output went on.
    cursors: HashMap<String, u64>,
    has_tried_to_open: AtomicBool,
    is_listening: AtomicBool,
}

/// A drain as root must not leave a folder that the agent's own user cannot enter.
fn create_for_owner(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(folder)?;
    chown(folder, Some(fs::metadata(folder.join(".."))?.uid()), None)
}

impl Service {
    pub fn start(
        settings: &Settings,
        board: Arc<Board>,
        cursors: HashMap<String, u64>,
    ) -> Result<Arc<Self>, Error> {
        let service = Arc::new(Self {
            board,
            manifest: settings.manifest.clone(),
            folder: super::folder(&settings.data_dir),
            resumes: settings.mode != Mode::Drain,
            cursors,
            has_tried_to_open: AtomicBool::new(false),
            is_listening: AtomicBool::new(false),
        });
        if !service.folder.exists() {
            *lock(&service.board.dead_letters.usage) = Some(Usage {
                capacity_bytes: service.board.dead_letters.limits.max_bytes,
                ..Usage::default()
            });
        }
        let last_run = service.resumes.then(|| LastRun::of(settings));
        let (data_dir, own) = (settings.data_dir.clone(), service.clone());
        spawn("dead-letters", move || {
            if let Some(Err(error)) = last_run.map(|run| run.record(&data_dir)) {
                tracing::warn!("a replay without the agent may need --manifest: {error}");
            }
            own.run();
        })?;
        Ok(service)
    }

    /// Gives the store a moment to open.
    pub fn await_opening(&self) {
        let deadline = Instant::now() + OPENING_PATIENCE;
        while !self.has_tried_to_open.load(SeqCst) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Whether the agent can end without cutting a replay short.
    pub fn is_idle(&self) -> bool {
        self.has_tried_to_open.load(SeqCst) && !self.board.dead_letters.is_replaying()
    }

    pub fn stop(&self) {
        self.board.dead_letters.stop();
        if self.is_listening.load(SeqCst) {
            socket::remove(&self.folder);
        }
    }

    fn run(self: &Arc<Self>) {
        let (letters, mut warnings) = (&self.board.dead_letters, Throttle::default());
        while !letters.is_stopping.load(SeqCst) {
            let why = match self.open_and_serve() {
                Ok(()) => format!("{} was deleted while in use", self.folder.display()),
                Err(Error::Spool(spoolship_spool::Error::Locked { .. })) => {
                    "a `spoolship dead-letters` command is using them".to_owned()
                }
                Err(error) => error.to_string(),
            };
            let why = format!("the dead letters cannot be used: {why}");
            warnings.warn(&why);
            *lock(&letters.store) = Err(why);
            self.is_listening.store(false, SeqCst);
            self.has_tried_to_open.store(true, SeqCst);
            thread::sleep(RETRY_INTERVAL);
        }
    }

    /// Returns when the folder has been deleted.
    fn open_and_serve(self: &Arc<Self>) -> Result<(), Error> {
        let _ = create_for_owner(&self.folder);
        let disk = Arc::new(LocalDisk::lock(&self.folder)?);
        // A command that comes while the store is being read waits in the socket's queue.
        let mut listener = socket::listen(&self.folder);
        self.is_listening.store(true, SeqCst);
        self.board.dead_letters.open(disk.clone(), &self.cursors)?;
        let unknown = self.board.dead_letters.usage().unwrap_or_default();
        if let count @ 1.. = unknown.unknown_segments {
            tracing::warn!("{count} files of dead letters need a newer build, and are left alone");
        }
        if let Err(error) = &listener {
            tracing::warn!(
                "cannot make the socket, so a replay or purge needs the agent stopped: {error}"
            );
        }
        let mut warnings = Throttle::default();
        let mut check_files = || {
            if let Err(error) = self.board.dead_letters.check_files() {
                warnings.warn(format_args!("dead letters: {error}"));
            }
            Instant::now()
        };
        let mut checked_at = check_files();
        self.resume()?;
        self.has_tried_to_open.store(true, SeqCst);
        let mut clients = Vec::new();
        while !disk.has_lost_lock() && self.folder.exists() {
            if checked_at.elapsed() >= FILE_CHECK_INTERVAL {
                checked_at = check_files();
            }
            match &listener {
                Ok(listener) => self.accept(listener, &mut clients),
                Err(_) => {
                    thread::sleep(RETRY_INTERVAL);
                    listener = socket::listen(&self.folder);
                }
            }
        }
        Ok(())
    }

    fn resume(self: &Arc<Self>) -> Result<(), Error> {
        let letters = &self.board.dead_letters;
        let Some(job) = Job::interrupted(letters).filter(|_| self.resumes) else {
            return Ok(());
        };
        let (turn, service) = (Turn::take(letters)?, self.clone());
        tracing::info!("resuming an interrupted replay of dead letters");
        spawn("resumed-replay", move || {
            match service.replay(&|| false).run(&job) {
                Ok(report) if report.problems.is_empty() => tracing::info!("{report}"),
                Ok(report) => tracing::warn!("{report}; {}", report.problems.join("; ")),
                Err(error) => tracing::warn!("the resumed replay failed: {error}"),
            }
            drop(turn);
        })?;
        Ok(())
    }

    fn accept(self: &Arc<Self>, listener: &UnixListener, clients: &mut Vec<JoinHandle<()>>) {
        let mut waiting = [PollFd::new(listener, PollFlags::IN)];
        if poll(&mut waiting, Some(&LOCK_CHECK_INTERVAL)) != Ok(1) {
            return;
        }
        let Ok((stream, _)) = listener.accept() else {
            return thread::sleep(RETRY_INTERVAL);
        };
        let _ = stream.set_read_timeout(Some(CLIENT_PATIENCE));
        let _ = stream.set_write_timeout(Some(CLIENT_PATIENCE));
        clients.retain(|client| !client.is_finished());
        if clients.len() >= MAX_CLIENTS {
            let busy = "the agent is serving too many commands; try again".to_owned();
            return drop(socket::send(&stream, &Answer::Failed(busy)));
        }
        let service = self.clone();
        clients.extend(spawn("letters-client", move || service.serve(&stream)));
    }

    fn serve(&self, stream: &UnixStream) {
        let letters = &self.board.dead_letters;
        // Held until the answer is out, since a stopping agent waits for it.
        let mut turn = None;
        let answer = match socket::receive(stream) {
            Err(error) => Ok(Answer::Refused(format!(
                "the request is not valid: {error}"
            ))),
            Ok(Request::Purge(filter)) => {
                (letters.purge(&filter, Some(&self.manifest))).map(Answer::Purged)
            }
            Ok(Request::Replay(request)) => Turn::take(letters).and_then(|taken| {
                let has_hung_up = || socket::has_hung_up(stream);
                let report = self.replay(&has_hung_up).start(request, turn.insert(taken));
                report.map(Answer::Replayed)
            }),
        };
        match &answer {
            Ok(Answer::Purged(count)) => tracing::info!("Purged {}", count_in_words(*count)),
            Ok(Answer::Replayed(report)) => tracing::info!("{report}"),
            _ => {}
        }
        let _ = socket::send(stream, &answer.unwrap_or_else(Answer::from));
    }

    fn replay<'a>(&'a self, is_cancelled: &'a dyn Fn() -> bool) -> Replay<'a> {
        Replay {
            letters: &self.board.dead_letters,
            manifest: &self.manifest,
            metrics: self.board.metrics(),
            is_cancelled,
        }
    }
}
