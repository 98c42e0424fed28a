//! Purges and replays in the command's own process, when no agent runs.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use spoolship_crds::ShipperPipeline;
use spoolship_spool::LocalDisk;

use crate::cli::ReplayArgs;
use crate::commands::{load_manifest, read_text};
use crate::dead_letters::last_run::LastRun;
use crate::dead_letters::replay::{Replay, Report, Request, Turn};
use crate::dead_letters::{DeadLetters, Filter};
use crate::error::Error;
use crate::monitoring::Metrics;
use crate::pipeline::{Signals, spawn};

fn open(disk: LocalDisk, manifest: Option<&ShipperPipeline>) -> Result<Arc<DeadLetters>, Error> {
    let letters = DeadLetters::new(manifest);
    letters.open(Arc::new(disk), &HashMap::new())?;
    Ok(Arc::new(letters))
}

pub fn purge(disk: LocalDisk, data_dir: &Path, filter: &Filter) -> Result<u64, Error> {
    let manifest = LastRun::read(data_dir).and_then(|run| run.manifest());
    open(disk, manifest.as_ref())?.purge(filter, manifest.as_ref())
}

/// Also says whether events may have gone to standard output.
pub fn replay(
    disk: LocalDisk,
    args: &ReplayArgs,
    request: Request,
) -> Result<(Report, bool), Error> {
    let manifest = match &args.manifest {
        Some(path) => load_manifest(path)?,
        None => return_to_last_run(&args.data.data_dir)?,
    };
    let letters = open(disk, Some(&manifest))?;
    let held = letters.usage().unwrap_or_default().letters;
    let only_target = request.to.as_ref().or(request.filter.output.as_ref());
    let is_target = |name| only_target.map_or(held.contains_key(name), |only| only == name);
    let mut outputs = manifest.spec.outputs.iter();
    let prints_events = outputs.any(|output| output.stdout.is_some() && is_target(&output.name));
    let is_signalled = watch_signals()?;
    let replay = Replay {
        letters: &letters,
        manifest: &manifest,
        metrics: &Metrics::new(manifest.metadata.name.as_deref().unwrap_or_default())?,
        is_cancelled: &|| is_signalled.load(SeqCst),
    };
    let report = replay.start(request, &Turn::take(&letters)?)?;
    Ok((report, prints_events))
}

/// Enters the last run's working folder, and gives its manifest as it is today.
fn return_to_last_run(data_dir: &Path) -> Result<ShipperPipeline, Error> {
    let run = LastRun::read(data_dir);
    let Some((copy, run)) = run.as_ref().and_then(|run| Some((run.manifest()?, run))) else {
        return Err(Error::Usage(format!(
            "no agent is running, and {} has no record of its manifest; give --manifest FILE",
            data_dir.display()
        )));
    };
    // Whoever wrote the record would choose the files that this process reads and writes.
    let folder = data_dir
        .metadata()
        .map_err(Error::system("look at the data folder"))?;
    if ![0, rustix::process::geteuid().as_raw()].contains(&folder.uid()) {
        return Err(Error::Usage(format!(
            "no agent is running, and the record of its manifest belongs to user {}; run the \
 command as that user, or give --manifest FILE",
            folder.uid()
        )));
    }
    if let Some(folder) = &run.working_folder
        && let Err(error) = std::env::set_current_dir(folder)
    {
        tracing::warn!(
            "relative paths start here, not in {}: {error}",
            folder.display()
        );
    }
    let path = run.manifest_path.as_ref().filter(|path| path.is_file());
    let name = copy.metadata.name.as_deref().unwrap_or_default();
    let names_pipeline = |path: &Path| {
        read_text(path).is_ok_and(|text| text.contains("ShipperPipeline") && text.contains(name))
    };
    match path.map(|path| (path, load_manifest(path))) {
        Some((_, Ok(current))) if current.metadata.name == copy.metadata.name => {
            return Ok(current);
        }
        // An edit with a mistake in it may have been meant to redact these very events.
        Some((path, Err(error))) if names_pipeline(path) => return Err(error),
        _ => {}
    }
    tracing::info!("using the copy of the manifest that the last run made");
    Ok(copy)
}

/// An interrupt cancels the replay, where dying of it would leave the replay to be resumed.
fn watch_signals() -> Result<Arc<AtomicBool>, Error> {
    let runtime = (tokio::runtime::Builder::new_current_thread().enable_io())
        .build()
        .map_err(Error::system("start the runtime"))?;
    let mut signals = runtime.block_on(async { Signals::listen() })?;
    let is_signalled = Arc::new(AtomicBool::new(false));
    let flag = is_signalled.clone();
    spawn("signals", move || {
        runtime.block_on(signals.next());
        flag.store(true, SeqCst);
    })?;
    Ok(is_signalled)
}
