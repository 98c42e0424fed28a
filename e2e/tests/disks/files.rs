//! What a spool's files take of the disk and of the page cache, as the kernel tells it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use rustix::fs::{Advice, fadvise};
use spoolship_e2e::command;

/// By name, and so segments from the oldest.
fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

pub fn segments(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = list(folder)?;
    paths.retain(|path| path.extension().is_some_and(|e| e == "seg"));
    Ok(paths)
}

/// The blocks of the folder and its files, as `du` counts them.
pub fn disk_bytes(folder: &Path) -> Result<u64> {
    let mut blocks = fs::metadata(folder)?.blocks();
    // Newest first, so that room is not counted both before it is freed and after it is used again.
    for path in list(folder)?.iter().rev() {
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            metadata => blocks += metadata?.blocks(),
        }
    }
    Ok(blocks * 512)
}

pub fn cached_bytes(folder: &Path) -> Result<u64> {
    let mut fincore = Command::new("fincore");
    fincore.args(["--bytes", "--noheadings", "--output=RES"]);
    let sizes = command::output(fincore.args(list(folder)?))?;
    let sizes = sizes.split_whitespace().map(str::parse::<u64>);
    Ok(sizes.sum::<Result<_, _>>()?)
}

pub fn evict(folder: &Path) -> Result<()> {
    for path in list(folder)? {
        let file = File::open(path)?;
        file.sync_all()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}
