//! Wires inputs, spool and outputs together, each on threads of its own, and runs them to the end.

pub mod lock;
pub mod retirement;
mod services;
mod shutdown;
mod waiting;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use spoolship_crds::{self as crds, FreeSpace, ShipperPipeline};
use spoolship_spool::{LocalDisk, MinFree, Options, Spool, WhenFull};

use crate::acknowledge::{SenderLane, Tracker};
use crate::clock::{resume_from, steady_ns};
use crate::committer::{Committer, CommitterHandle};
use crate::dead_letters::Keeper;
use crate::dead_letters::last_run::LastRun;
use crate::dead_letters::service::Service;
use crate::delivery::{DeliveryHandle, Driver, SpoolFeed};
use crate::error::Error;
use crate::heap;
use crate::input::tail::Tailer;
use crate::input::{Input, InputControl, InputSummary, node_name};
use crate::monitoring::server::{self, Endpoints};
use crate::monitoring::{Board, Metrics};
use crate::output;
use crate::pods::{self, PodStore};

use services::Services;
pub use shutdown::Signals;
use waiting::StandbyHandle;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Follow the inputs until a signal comes.
    Follow,
    /// Read what the files hold now, and deliver it.
    Once,
    /// Read nothing, and deliver the backlog.
    Drain,
    /// Deliver the backlog, and wait until no dead letter is left.
    Retire {
        /// With a token, read what the files hold now first.
        finish_files: Option<String>,
    },
}

impl Mode {
    fn reads_files(&self) -> bool {
        !matches!(self, Self::Drain | Self::Retire { finish_files: None })
    }

    fn is_retiring(&self) -> bool {
        matches!(self, Self::Retire { .. })
    }
}

pub struct Settings {
    pub manifest: ShipperPipeline,
    pub manifest_path: PathBuf,
    pub data_dir: PathBuf,
    pub listen: Option<SocketAddr>,
    pub mode: Mode,
    pub deadline: Option<Instant>,
}

impl Settings {
    pub fn name(&self) -> &str {
        self.manifest.metadata.name.as_deref().unwrap_or_default()
    }

    fn spool_options(&self) -> Options {
        let spec = &self.manifest.spec;
        let outputs = spec.outputs.iter().map(|output| output.name.clone());
        let optional = spec.outputs.iter().filter(|output| !output.is_required());
        Options {
            optional_outputs: optional.map(|output| output.name.clone()).collect(),
            whole_pipeline: self.mode != Mode::Drain,
            removed_output_grace: spec.spool.removed_output_grace(),
            when_full: match spec.spool.when_full.unwrap_or_default() {
                crds::WhenFull::Block => WhenFull::Block,
                crds::WhenFull::DropOldest => WhenFull::DropOldest,
                crds::WhenFull::DropNewest => WhenFull::DropNewest,
            },
            min_free: min_free(&spec.spool),
            ..Options::new(spec.spool.max_size_bytes(), outputs.collect())
        }
    }
}

/// How much of the disk the spool and the dead letters leave free.
pub fn min_free(spec: &crds::SpoolSpec) -> MinFree {
    match spec.min_free_space() {
        FreeSpace::Bytes(bytes) => MinFree::Bytes(bytes),
        FreeSpace::Percent(percent) => MinFree::Percent(percent.into()),
        FreeSpace::PercentAndBytes(percent, bytes) => {
            MinFree::PercentAndBytes(percent.into(), bytes)
        }
    }
}

/// The spool has a folder of its own, which leaves the data folder room for other stores.
pub fn spool_folder(data_dir: &Path) -> PathBuf {
    data_dir.join("spool")
}

/// What is made before the spool is open, since an agent that waits for it needs it too.
struct Startup {
    control: Arc<InputControl>,
    pods: Option<Arc<PodStore>>,
    endpoints: Arc<Endpoints>,
    /// Set if the agent has had to wait, and then the endpoints are being served already.
    standby: Option<StandbyHandle>,
}

impl Startup {
    fn new(settings: &Settings) -> Result<Self, Error> {
        let control = Arc::new(InputControl::new()?);
        let inputs = &settings.manifest.spec.inputs;
        let reads_containers =
            settings.mode.reads_files() && inputs.iter().any(|input| input.containers.is_some());
        let pods = node_name().filter(|_| reads_containers).map(|node| {
            let store = Arc::new(PodStore::default());
            tokio::spawn(pods::watch(
                node,
                inputs.clone(),
                store.clone(),
                control.clone(),
            ));
            store
        });
        Ok(Self {
            control,
            pods,
            endpoints: Arc::new(Endpoints::new(settings.name())),
            standby: None,
        })
    }
}

struct Running {
    disk: Arc<LocalDisk>,
    board: Arc<Board>,
    control: Arc<InputControl>,
    input: JoinHandle<Result<InputSummary, Error>>,
    /// Whether the input has handed over all that the files held.
    has_read_files: Arc<AtomicBool>,
    services: Services,
    committer: CommitterHandle,
    outputs: Vec<DeliveryHandle>,
    dead_letters: Arc<Service>,
}

pub fn runtime() -> Result<tokio::runtime::Runtime, Error> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4)
        .build()
        .map_err(Error::system("start the runtime"))
}

pub fn run(settings: Settings) -> Result<(), Error> {
    let runtime = runtime()?;
    let result = runtime.block_on(start_and_supervise(Arc::new(settings)));
    runtime.shutdown_background();
    result
}

async fn start_and_supervise(settings: Arc<Settings>) -> Result<(), Error> {
    let mut signals = Signals::listen()?;
    // Checked before the wait too, so that an agent which cannot take over never offers to.
    refuse_another_pipelines_folder(&settings)?;
    tokio::spawn(heap::keep_trimmed());
    let mut startup = Startup::new(&settings)?;
    let folder = spool_folder(&settings.data_dir);
    let disk = match settings.mode {
        Mode::Follow if node_name().is_some() => {
            match waiting::wait_for_spool(&settings, &mut startup, &mut signals).await? {
                Some(disk) => disk,
                None => return Ok(()),
            }
        }
        Mode::Follow | Mode::Once => {
            lock::take_by(&folder, settings.deadline, &mut signals).await?
        }
        Mode::Drain | Mode::Retire { .. } => lock::take(&folder, &mut signals).await?,
    };
    refuse_another_pipelines_folder(&settings)?;
    // Off this thread, so that a slow disk holds up neither the probes nor the watch of pods.
    let starting = tokio::task::spawn_blocking({
        let settings = settings.clone();
        move || start(&settings, Arc::new(disk), startup)
    });
    let started = starting.await;
    let running = started.map_err(|error| Error::system("start the pipeline")(error.into()))??;
    shutdown::supervise(&settings, running, signals).await
}

/// Keeps one pipeline's backlog from going to another's outputs, unless `drain` asks for that.
fn refuse_another_pipelines_folder(settings: &Settings) -> Result<(), Error> {
    let last_manifest = LastRun::read(&settings.data_dir).and_then(|run| run.manifest());
    match last_manifest.and_then(|manifest| manifest.metadata.name) {
        Some(owner) if owner != settings.name() && settings.mode != Mode::Drain => {
            Err(Error::Usage(format!(
                "{} belongs to the pipeline {owner:?}, not to {:?}: give each pipeline its own \
                 --data-dir. To reuse this one, deliver its backlog with `spoolship drain`, and \
                 empty it with `spoolship spool remove --discard`",
                settings.data_dir.display(),
                settings.name()
            )))
        }
        _ => Ok(()),
    }
}

fn start(
    settings: &Settings,
    disk: Arc<LocalDisk>,
    mut startup: Startup,
) -> Result<Running, Error> {
    let spec = &settings.manifest.spec;
    retirement::reopen(&settings.data_dir, !settings.mode.is_retiring())?;

    let has_waited = startup.standby.is_some();
    let listener = if has_waited {
        None
    } else {
        server::bind(settings.listen, &settings.mode)?
    };
    let options = settings.spool_options();
    let max_size_bytes = options.max_bytes;
    let metrics = Metrics::new(settings.name())?;
    let mut spool = Spool::open(
        Arc::new(metrics.disk.meter(disk.clone())),
        options,
        steady_ns(),
    )?;
    resume_from(spool.monitor().latest_time_ns());
    let board = Arc::new(Board::new(
        settings,
        metrics,
        spool.monitor(),
        max_size_bytes,
    ));

    let cursor = |name: &String| Ok((name.clone(), spool.reader(name)?.position().sequence));
    let cursors = spec.outputs.iter().map(|output| cursor(&output.name));
    let cursors = cursors.collect::<Result<HashMap<_, _>, Error>>()?;
    let dead_letters = Service::start(settings, board.clone(), cursors)?;

    let tracker = Arc::new(Tracker::default());
    let mut outputs = Vec::new();
    for (output, status) in spec.outputs.iter().zip(&board.outputs) {
        if let Some(sink) = output::build(output, status) {
            let keeper = Keeper::new(board.dead_letters.clone(), &output.name);
            let witness = output.is_required().then(|| tracker.witness(&output.name));
            let feed = SpoolFeed::new(spool.reader(&output.name)?, keeper, witness);
            let failures = |processor: &str| board.processor_failures(&output.name, processor);
            let driver = Driver::new(
                feed,
                sink,
                (output, &spec.processors),
                status.clone(),
                failures,
            )?;
            outputs.push(DeliveryHandle::spawn(&output.name, driver)?);
        }
    }

    let readers = outputs.iter().map(DeliveryHandle::thread).collect();
    let senders = SenderLane::new(tracker, board.clone());
    let services = Services::start(settings, &senders, &board)?;
    let tailer = if settings.mode.reads_files() {
        Some(build_tailer(settings, &mut spool, &board, &mut startup)?)
    } else {
        None
    };
    let control = startup.control;
    let (committer, intake) =
        Committer::spawn(spool, board.clone(), readers, control.clone(), senders)?;
    let has_read_files = Arc::new(AtomicBool::new(false));
    let input = spawn("input", {
        let (control, has_read_files) = (control.clone(), has_read_files.clone());
        move || {
            let summary =
                tailer.map_or(Ok(InputSummary::default()), |t| t.run(intake, &control))?;
            has_read_files.store(!summary.interrupted && summary.problem.is_none(), SeqCst);
            Ok(summary)
        }
    })?;

    if has_waited || listener.is_some() {
        dead_letters.await_opening();
    }
    board.set_ready(true);
    startup.endpoints.show(board.clone());
    if let Some(listener) = listener {
        server::serve(listener, startup.endpoints)?;
    }
    tracing::info!("pipeline {} is running", settings.name());
    Ok(Running {
        disk,
        board,
        control,
        input,
        has_read_files,
        services,
        committer,
        outputs,
        dead_letters,
    })
}

fn build_tailer(
    settings: &Settings,
    spool: &mut Spool,
    board: &Arc<Board>,
    startup: &mut Startup,
) -> Result<Tailer, Error> {
    let pods = startup.pods.clone();
    let mut tailer = Tailer::new(
        settings,
        node_name(),
        pods,
        spool.shared_positions(),
        board.clone(),
    )?;
    if let Some(standby) = startup.standby.take() {
        tailer.take_over(standby.finish(&startup.control)?, spool)?;
    }
    tailer.count_unsaved_files(spool)?;
    Ok(tailer)
}

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Error> {
    let thread = thread::Builder::new().name(name.to_owned());
    thread.spawn(work).map_err(Error::system("start a thread"))
}
