//! An open log file, plain or gzipped, read by its offset in the text.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufReader, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use rustix::fs::OFlags;

use super::position::FINGERPRINT_BYTES;
use crate::clock::unix_ns;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// Tells a reused inode from its former file. Zero where the file system does not record it.
    pub birth_ns: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub id: FileId,
    pub size: u64,
    pub modified_ns: i64,
    pub deleted: bool,
}

impl Stat {
    /// `None` for all but regular files: opening a FIFO or a device can block, or do harm.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let metadata = fs::metadata(path)?;
        Ok(metadata.is_file().then(|| Self::of(&metadata)))
    }

    fn of(metadata: &Metadata) -> Self {
        Self {
            id: FileId {
                device: metadata.dev(),
                inode: metadata.ino(),
                birth_ns: metadata.created().map_or(0, unix_ns),
            },
            size: metadata.len(),
            modified_ns: metadata.modified().map_or(0, unix_ns),
            deleted: metadata.nlink() == 0,
        }
    }
}

/// Counts the handles that are open.
#[derive(Default)]
pub struct OpenCount(Arc<()>);

impl OpenCount {
    pub fn get(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

pub struct Handle {
    file: Arc<File>,
    pub id: FileId,
    pub gzipped: bool,
    inflater: Option<Box<Inflater>>,
    _counted: Arc<()>,
}

/// Gzip reads only forward, so the text that was read and not used is kept for the next read.
struct Inflater {
    decoder: MultiGzDecoder<BufReader<Arc<File>>>,
    /// How much text the decoder has given.
    position: u64,
    /// The text just before `position`.
    kept: Vec<u8>,
    /// What ended the text early. It is reported once the text before it has been used.
    failure: Option<io::Error>,
}

impl Handle {
    /// Opens the file that was seen at `path`. Another one in its place counts as not found.
    pub fn open(path: &Path, id: FileId, gzipped: bool, count: &OpenCount) -> io::Result<Self> {
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(flags)
            .open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || Stat::of(&metadata).id != id {
            return Err(io::ErrorKind::NotFound.into());
        }
        // Otherwise each read of a growing file writes its inode. Only its owner may ask this.
        let _ = rustix::fs::fcntl_setfl(&file, OFlags::NONBLOCK | OFlags::NOATIME);
        Ok(Self {
            file: Arc::new(file),
            id,
            gzipped,
            inflater: None,
            _counted: count.0.clone(),
        })
    }

    /// Moves it to another tailer's count.
    pub fn count_in(&mut self, count: &OpenCount) {
        self._counted = count.0.clone();
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(Stat::of(&self.file.metadata()?))
    }

    /// Where the open file really is, whatever links led to it from `opened_as`.
    pub fn real_path(&self, opened_as: &Path) -> io::Result<PathBuf> {
        fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd()))
            .or_else(|_| fs::canonicalize(opened_as))
    }

    /// The length that a gzip trailer claims for the text. It is only a hint.
    pub fn claimed_text_len(&self, file_size: u64) -> u64 {
        let mut trailer = [0; 4];
        let read = self
            .file
            .read_exact_at(&mut trailer, file_size.saturating_sub(4));
        read.map_or(0, |()| u32::from_le_bytes(trailer).into())
    }

    pub fn head(&mut self) -> io::Result<Vec<u8>> {
        let mut head = [0; FINGERPRINT_BYTES];
        let len = self.read(0, &mut head)?;
        self.inflater = None;
        Ok(head[..len].to_vec())
    }

    /// Fills `buffer` with the text from `start`, or with as much as there is.
    pub fn read(&mut self, start: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if self.gzipped {
            return self.inflate(start, buffer);
        }
        let mut filled = 0;
        while filled < buffer.len() {
            match self
                .file
                .read_at(&mut buffer[filled..], start + filled as u64)
            {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => filled += result?,
            }
        }
        Ok(filled)
    }

    /// Hands back the end of the last read, from where the next one will begin.
    pub fn keep(&mut self, text: &[u8]) {
        if let Some(inflater) = &mut self.inflater {
            inflater.kept = text.to_vec();
        }
    }

    /// Frees the decoder once the text has ended, and says what was wrong if it ended early.
    pub fn finish(&mut self) -> Option<io::Error> {
        self.inflater.take()?.failure
    }

    fn inflate(&mut self, start: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let resumable = |i: &Inflater| {
            i.position - i.kept.len() as u64 == start && i.kept.len() <= buffer.len()
        };
        let mut inflater = match self.inflater.take().filter(|i| resumable(i)) {
            Some(inflater) => inflater,
            None => Inflater::at(&self.file, start)?,
        };
        let mut filled = inflater.kept.len();
        buffer[..filled].copy_from_slice(&inflater.kept);
        inflater.kept.clear();
        filled += inflater.fill(&mut buffer[filled..])?;
        self.inflater = Some(inflater);
        Ok(filled)
    }
}

impl Inflater {
    fn at(file: &Arc<File>, start: u64) -> io::Result<Box<Self>> {
        let mut file = file.clone();
        file.rewind()?;
        let mut inflater = Box::new(Self {
            decoder: MultiGzDecoder::new(BufReader::new(file)),
            position: 0,
            kept: Vec::new(),
            failure: None,
        });
        let mut skipped = vec![0; start.min(64 << 10) as usize];
        while inflater.position < start {
            let len = (start - inflater.position).min(skipped.len() as u64);
            if inflater.fill(&mut skipped[..len as usize])? == 0 {
                break;
            }
        }
        Ok(inflater)
    }

    fn fill(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() && self.failure.is_none() {
            match self.decoder.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(len) => filled += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // The device's errors may pass; a bad stream's will not.
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(error) => self.failure = Some(error),
            }
        }
        self.position += filled as u64;
        Ok(filled)
    }
}
