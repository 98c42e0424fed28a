//! Renames a full file to `NAME.~0000000001`, counting up, and deletes the oldest of those.
//!
//! One rename is all that a rotation changes, so a crash leaves it either done or not begun.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

/// No event's text can give this, and logrotate does not use it.
const MARK: &str = ".~";
const DIGITS: usize = 10;

pub fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|p| !p.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

fn rotated_path(path: &Path, number: u64) -> PathBuf {
    let mut rotated = path.as_os_str().to_owned();
    rotated.push(format!("{MARK}{number:0DIGITS$}"));
    rotated.into()
}

fn number_in(name: &[u8], base: &[u8]) -> Option<u64> {
    let digits = name.strip_prefix(base)?.strip_prefix(MARK.as_bytes())?;
    let is_own = digits.len() == DIGITS && digits.iter().all(u8::is_ascii_digit);
    str::from_utf8(digits).ok().filter(|_| is_own)?.parse().ok()
}

fn rename_without_replacing(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS lacks the flag. The file's lock keeps other agents from taking the name meanwhile.
        Err(Errno::INVAL | Errno::NOSYS) if to.symlink_metadata().is_err() => fs::rename(from, to),
        other => Ok(other?),
    }
}

/// The caller holds the file's lock.
pub fn rotate(path: &Path, max_files: Option<usize>) -> io::Result<()> {
    let (folder, base) = (folder_of(path), path.file_name().unwrap_or_default());
    let (mut files, mut highest) = (Vec::new(), 0);
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(number) = number_in(entry.file_name().as_bytes(), base.as_bytes()) {
            highest = highest.max(number);
            let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
            files.extend(is_file.then_some(number));
        }
    }
    rename_without_replacing(path, &rotated_path(path, highest + 1))?;
    fs::File::open(folder)?.sync_all()?;
    files.sort_unstable();
    let excess = max_files.map_or(0, |most| (files.len() + 1).saturating_sub(most));
    for number in files.into_iter().take(excess) {
        match fs::remove_file(rotated_path(path, number)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
