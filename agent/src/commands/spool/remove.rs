//! `spoolship spool remove`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use spoolship_spool::LocalDisk;
use spoolship_spool::letters::COUNT_FILES;

use crate::cli::RemoveArgs;
use crate::commands::print;
use crate::dead_letters::{self, last_run};
use crate::error::Error;
use crate::input::tail::UNSAVED_FILES;
use crate::pipeline::{self, Signals, lock, retirement, spool_folder};

/// Deletes only what an agent makes, so a mistyped folder costs nothing else.
pub fn remove(args: &RemoveArgs) -> Result<(), Error> {
    let data_dir = &args.data.data_dir;
    let failed = Error::system("remove the data folder");
    if !data_dir.try_exists().map_err(&failed)? {
        return print(format_args!("{} does not exist", data_dir.display()));
    }
    let stores = [spool_folder(data_dir), dead_letters::folder(data_dir)];
    let present = present_among(&stores)?;
    let _locks = pipeline::runtime()?.block_on(async {
        let (mut signals, mut locks) = (Signals::listen()?, Vec::new());
        for store in &present {
            locks.push(lock::take(store, &mut signals).await?);
        }
        Ok::<_, Error>(locks)
    })?;
    if !(args.discard || present.is_empty() || retirement::is_retired(data_dir)) {
        return Err(Error::Incomplete(format!(
            "{} may hold undelivered events: run `spoolship retire` first, or give --discard",
            data_dir.display()
        )));
    }
    delete(data_dir, &stores, &present).map_err(&failed)?;
    match fs::remove_dir(data_dir).map_err(|error| (error.kind(), error)) {
        Ok(()) => print(format_args!("Removed {}", data_dir.display())),
        Err((
            ErrorKind::DirectoryNotEmpty | ErrorKind::ResourceBusy | ErrorKind::NotADirectory,
            _,
        )) => print(format_args!(
            "Removed the spool. {} stays: it has other files, or is a link or a mount point",
            data_dir.display()
        )),
        Err((_, error)) => Err(failed(error)),
    }
}

/// Refuses a folder that only has a store's name, as `/var/spool` does.
fn present_among(stores: &[PathBuf]) -> Result<Vec<&PathBuf>, Error> {
    let mut present = Vec::new();
    for store in stores {
        match LocalDisk::is_foreign(store) {
            Ok(false) => present.push(store),
            Ok(true) => {
                return Err(Error::Incomplete(format!(
                    "{} has no lock file, so it was not made by an agent: check --data-dir",
                    store.display()
                )));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(Error::system("read the data folder")(error)),
        }
    }
    Ok(present)
}

/// Each store is renamed first, so that no crash leaves half of one for an agent to open.
fn delete(data_dir: &Path, stores: &[PathBuf], locked: &[&PathBuf]) -> io::Result<()> {
    for name in COUNT_FILES {
        unless_missing(fs::remove_file(data_dir.join(name)))?;
    }
    for store in stores {
        let doomed = store.with_extension("removed");
        unless_missing(fs::remove_dir_all(&doomed))?;
        if locked.contains(&store) {
            unless_missing(fs::rename(store, &doomed))?;
        }
        File::open(data_dir)?.sync_all()?;
        unless_missing(fs::remove_dir_all(&doomed))?;
    }
    let mut notes = [last_run::FILES, retirement::NOTES, UNSAVED_FILES]
        .into_iter()
        .flatten();
    notes.try_for_each(|name| unless_missing(fs::remove_file(data_dir.join(name))))
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
