//! `spoolship run`.

use std::time::Instant;

use super::load_manifest;
use crate::cli::RunArgs;
use crate::error::Error;
use crate::pipeline::{self, Mode, Settings};

pub fn run(args: &RunArgs) -> Result<(), Error> {
    let deadline = args.timeout.and_then(|t| Instant::now().checked_add(t));
    let settings = Settings {
        manifest: load_manifest(&args.file)?,
        data_dir: args.data_dir.clone(),
        listen: args.listen,
        mode: if args.once { Mode::Once } else { Mode::Follow },
        deadline,
    };
    pipeline::run(&settings)
}
