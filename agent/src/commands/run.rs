//! `spoolship run`, `drain` and `retire`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use spoolship_spool::LocalDisk;

use super::load_manifest;
use crate::cli::{DrainArgs, RetireArgs, RunArgs};
use crate::dead_letters;
use crate::error::Error;
use crate::pipeline::{self, Mode, Settings, retirement, spool_folder};

pub fn run(args: &RunArgs) -> Result<(), Error> {
    pipeline::run(Settings {
        deadline: deadline(args.timeout),
        manifest: load_manifest(&args.file)?,
        manifest_path: args.file.clone(),
        data_dir: args.data_dir.clone(),
        listen: args.listen,
        mode: if args.once { Mode::Once } else { Mode::Follow },
    })
}

pub fn drain(args: &DrainArgs) -> Result<(), Error> {
    let settings = Settings {
        deadline: deadline(args.timeout),
        manifest: load_manifest(&args.file)?,
        manifest_path: args.file.clone(),
        data_dir: args.data.data_dir.clone(),
        listen: None,
        mode: Mode::Drain,
    };
    // A mistyped folder must not pass for a drained spool.
    LocalDisk::existing(&spool_folder(&settings.data_dir))?;
    pipeline::run(settings)
}

pub fn retire(args: RetireArgs) -> Result<(), Error> {
    let (manifest, data_dir) = (load_manifest(&args.file)?, args.data.data_dir);
    let exists = |store: PathBuf| {
        store
            .try_exists()
            .map_err(Error::system("read the data folder"))
    };
    let has_spool = exists(spool_folder(&data_dir))?;
    if !has_spool && !exists(dead_letters::folder(&data_dir))? {
        tracing::info!("{} holds no spool", data_dir.display());
        return Ok(());
    }
    // Without its positions, every file would be sent again.
    let is_due = |token: &String| has_spool && !retirement::has_finished_files(&data_dir, token);
    pipeline::run(Settings {
        deadline: None,
        manifest,
        manifest_path: args.file,
        listen: args.listen,
        mode: Mode::Retire {
            finish_files: args.finish_files.filter(is_due),
        },
        data_dir,
    })
}

fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}
