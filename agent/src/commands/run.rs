//! `spoolship run` and `spoolship drain`.

use std::time::{Duration, Instant};

use spoolship_spool::LocalDisk;

use super::load_manifest;
use crate::cli::{DrainArgs, RunArgs};
use crate::error::Error;
use crate::pipeline::{self, Mode, Settings, spool_folder};

pub fn run(args: &RunArgs) -> Result<(), Error> {
    pipeline::run(&Settings {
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
    pipeline::run(&settings)
}

fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}
