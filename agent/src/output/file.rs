//! Appends events to a file, one JSON object a line, and syncs it before acknowledging.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Failure, Fault, Output, Receipt, Records};

pub struct File {
    path: PathBuf,
}

impl File {
    pub fn new(path: &str) -> Self {
        Self { path: path.into() }
    }

    /// Opens the path anew each time, so that the file can be moved away or deleted.
    fn append(&self, lines: &[u8]) -> io::Result<()> {
        let parent = self.path.parent().filter(|p| !p.as_os_str().is_empty());
        let folder = parent.unwrap_or(Path::new("."));
        if !folder.try_exists()? {
            fs::create_dir_all(folder)?;
        }
        let mut options = OpenOptions::new();
        let mut file = options
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&self.path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return file.write_all(lines);
        }
        let len = metadata.len();
        if len == 0 {
            fs::File::open(folder)?.sync_all()?;
        } else if !ends_in_newline(&self.path, len)? {
            // A crash cut the last line short. Its event is about to be written again, whole.
            file.write_all(b"\n")?;
        }
        let written = file.write_all(lines).and_then(|()| file.sync_data());
        if written.is_err() {
            // If this fails too, the retry leaves a duplicate.
            let _ = file.set_len(len);
        }
        written
    }
}

fn ends_in_newline(path: &Path, len: u64) -> io::Result<bool> {
    let mut last = [0];
    fs::File::open(path)?.read_exact_at(&mut last, len - 1)?;
    Ok(last == *b"\n")
}

impl Output for File {
    fn send(&mut self, records: &Records, receipt: Receipt) {
        if let Err(error) = self.append(records.lines()) {
            let message = format!("cannot write {}: {error}", self.path.display());
            return receipt.retry_all(&Failure::new(Fault::Unavailable, message));
        }
        receipt.complete();
    }
}
