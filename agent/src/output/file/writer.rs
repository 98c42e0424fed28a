//! Appends whole lines to a path, under a lock, and makes them durable.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::Errno;

use super::repair::{MAX_UNSYNCED_BYTES, repair};
use super::rotation::{folder_of, rotate};

const MAX_REMEMBERED_FILES: usize = 4096;
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Writer {
    max_size_bytes: u64,
    max_files: Option<usize>,
    /// How the last append left each file. One that is found so needs no repair.
    left: HashMap<PathBuf, Stamp>,
    /// A pipe or device. It stays open, or its reader would see an end after each batch.
    stream: Option<(PathBuf, File)>,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    identity: (u64, u64),
    len: u64,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            identity: (metadata.dev(), metadata.ino()),
            len: metadata.len(),
        }
    }
}

pub struct Stop {
    pub lines_written: usize,
    pub error: io::Error,
}

impl Writer {
    pub fn new(max_size_bytes: u64, max_files: Option<usize>) -> Self {
        Self {
            max_size_bytes,
            max_files,
            left: HashMap::new(),
            stream: None,
        }
    }

    /// Opens the path anew each time, so that the file can be moved away or deleted.
    pub fn append(&mut self, path: &Path, lines: &[u8]) -> Result<(), Stop> {
        let mut written = 0;
        while written < lines.len() {
            let step = match fs::metadata(path) {
                Ok(found) if !found.is_file() => self.write_stream(path, &found, &lines[written..]),
                _ => self.write_or_rotate(path, &lines[written..]),
            };
            written += step.map_err(|error| Stop {
                lines_written: memchr::memchr_iter(b'\n', &lines[..written]).count(),
                error,
            })?;
        }
        Ok(())
    }

    fn write_stream(&mut self, path: &Path, found: &Metadata, lines: &[u8]) -> io::Result<usize> {
        let (path, mut stream) = match self.stream.take() {
            Some(open) if open.0 == path => open,
            _ => (path.to_owned(), open_stream(path, found)?),
        };
        // A terminal or /dev/null is shared with strangers, whose locks mean nothing to us.
        if found.file_type().is_fifo() {
            lock(&stream)?;
        }
        stream.write_all(lines)?;
        stream.unlock()?;
        self.stream = Some((path, stream));
        Ok(lines.len())
    }

    /// Returns how many bytes it wrote, which is none if it has to be called again.
    fn write_or_rotate(&mut self, path: &Path, lines: &[u8]) -> io::Result<usize> {
        let file = open_file(path)?;
        lock(&file)?;
        let found = Stamp::of(&file.metadata()?);
        match fs::metadata(path) {
            Ok(named) if Stamp::of(&named).identity == found.identity => {}
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            // Another writer has rotated it meanwhile.
            _ => return Ok(0),
        }
        if self.left.remove(path) != Some(found) {
            if repair(&file, lines)? {
                tracing::warn!(
                    "{path:?} had zeros in place of text, as a power cut or a failing disk \
                     leaves them; its intact lines are kept"
                );
            }
            sync_folders(path, found.identity.0)?;
        }
        let len = file.metadata()?.len();
        let mut lines = lines;
        let room = usize::try_from(self.max_size_bytes.saturating_sub(len)).unwrap_or(usize::MAX);
        // Renaming a link, such as /dev/stdout, would not rotate the file.
        if lines.len() > room && !path.is_symlink() {
            let last_newline = match memchr::memrchr(b'\n', &lines[..room]) {
                None if len > 0 => return rotate(path, self.max_files).map(|()| 0),
                // A line that is larger than a file gets one to itself.
                None => memchr::memchr(b'\n', lines),
                found => found,
            };
            lines = last_newline.map_or(lines, |at| &lines[..=at]);
        }
        write_durably(&file, len, lines)?;
        if self.left.len() >= MAX_REMEMBERED_FILES {
            self.left.clear();
        }
        let len = len + lines.len() as u64;
        self.left.insert(path.to_owned(), Stamp { len, ..found });
        Ok(lines.len())
    }
}

fn open_file(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).append(true).create(true).mode(0o600);
    match options.open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(folder_of(path))?;
            options.open(path)
        }
        other => other,
    }
}

/// Does not wait for a pipe's reader, so that its absence shows as an error.
fn open_stream(path: &Path, found: &Metadata) -> io::Result<File> {
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
    match OpenOptions::new()
        .append(true)
        .custom_flags(flags)
        .open(path)
    {
        Err(e) if Errno::from_io_error(&e) == Some(Errno::NXIO) && found.file_type().is_fifo() => {
            Err(io::Error::other("nothing is reading the pipe"))
        }
        opened => {
            let stream = opened?;
            fcntl_setfl(&stream, OFlags::APPEND)?;
            Ok(stream)
        }
    }
}

/// A replay of dead letters, or another agent, may be writing the same file.
fn lock(file: &File) -> io::Result<()> {
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_PATIENCE => {
                return Err(io::Error::other("another writer keeps it locked"));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// Syncs every folder on the way to the file, since a run that crashed may have made any of them.
fn sync_folders(path: &Path, device: u64) -> io::Result<()> {
    let real = match path.canonicalize() {
        // Standard output can be a file without a name.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other?,
    };
    for (height, folder) in real.ancestors().skip(1).enumerate() {
        match File::open(folder) {
            Ok(folder) if height > 0 && folder.metadata()?.dev() != device => break,
            // A folder that we may not read is not one that we made.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => break,
            opened => opened?.sync_all()?,
        }
    }
    Ok(())
}

fn write_durably(mut file: &File, len_before: u64, lines: &[u8]) -> io::Result<()> {
    let mut pieces = lines.chunks(MAX_UNSYNCED_BYTES);
    let written =
        pieces.try_for_each(|piece| file.write_all(piece).and_then(|()| file.sync_data()));
    if written.is_err() {
        // If this fails too, the retry repairs the file, and leaves duplicates.
        let _ = file.set_len(len_before);
    }
    written
}
