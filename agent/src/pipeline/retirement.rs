//! What a data folder remembers of `spoolship retire`, as files beside the spool.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::error::Error;

/// Holds the token of the run that read the log files to their ends.
const FILES_FINISHED: &str = "files-finished";
/// Says that nothing was left, and that no agent has run since.
const RETIRED: &str = "retired";

pub const NOTES: [&str; 2] = [FILES_FINISHED, RETIRED];

pub fn has_finished_files(data_dir: &Path, token: &str) -> bool {
    fs::read(data_dir.join(FILES_FINISHED)).is_ok_and(|noted| noted == token.as_bytes())
}

pub fn is_retired(data_dir: &Path) -> bool {
    data_dir.join(RETIRED).exists()
}

pub(super) fn note_files_finished(data_dir: &Path, token: &str) -> Result<(), Error> {
    write(data_dir, FILES_FINISHED, token)
        .map_err(Error::system("note that the files have been read"))
}

pub(super) fn note_retired(data_dir: &Path) -> Result<(), Error> {
    write(data_dir, RETIRED, "").map_err(Error::system("note that the spool is drained"))
}

/// Comes before anything is spooled, so that no crash leaves events in a spool that counts as drained.
pub(super) fn reopen(data_dir: &Path, collects_again: bool) -> Result<(), Error> {
    let outdated = [Some(RETIRED), collects_again.then_some(FILES_FINISHED)];
    for note in outdated
        .into_iter()
        .flatten()
        .map(|name| data_dir.join(name))
    {
        if note.exists() {
            fs::remove_file(note)
                .and_then(|()| File::open(data_dir)?.sync_all())
                .map_err(Error::system("take a drained spool into use"))?;
        }
    }
    Ok(())
}

fn write(data_dir: &Path, name: &str, text: &str) -> io::Result<()> {
    let mut file = File::create(data_dir.join(name))?;
    file.write_all(text.as_bytes())?;
    file.sync_data()?;
    File::open(data_dir)?.sync_all()
}
