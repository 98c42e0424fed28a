//! `spoolship spool`.

mod dump;
mod remove;
mod status;
mod verify;

use std::sync::Arc;

use spoolship_spool::{Disk, LocalDisk};

use crate::cli::{DataDir, SpoolCommand};
use crate::error::Error;
use crate::pipeline::spool_folder;

pub fn run(command: &SpoolCommand) -> Result<(), Error> {
    match command {
        SpoolCommand::Status(args) => status::status(args),
        SpoolCommand::Dump(args) => dump::dump(args),
        SpoolCommand::Verify(args) => verify::verify(args),
        SpoolCommand::Repair(args) => verify::repair(args),
        SpoolCommand::Remove(args) => remove::remove(args),
    }
}

fn existing(data: &DataDir) -> Result<Arc<dyn Disk>, Error> {
    Ok(Arc::new(LocalDisk::existing(&spool_folder(
        &data.data_dir,
    ))?))
}
