//! The one door to the file system: a flat folder of files.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::{Error, Result};

/// File systems hand out space in blocks of about this size.
pub(crate) const BLOCK_BYTES: u64 = 4096;

/// A folder of files. Nothing is durable until it has been synced.
pub trait Disk: Send + Sync {
    /// Names the folder in messages.
    fn path(&self) -> &Path;
    fn list(&self) -> io::Result<Vec<FileInfo>>;
    /// Reads by name, so that a stalled reader never pins the space of a removed file.
    fn read_at(&self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    /// Opens a file for writing, creating it if it is missing.
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the folder's entries durable.
    fn sync_folder(&self) -> io::Result<()>;
    /// Makes the path that leads to the folder durable.
    fn sync_parents(&self) -> io::Result<()>;
    /// Drops a file's clean pages from the cache, so that the next read comes from the device.
    fn evict(&self, name: &str);
    fn space(&self) -> io::Result<Space>;
    /// The source of salts and ids. A simulation seeds it, so that its files can be made again.
    fn random(&self) -> Result<u64> {
        getrandom::u64().map_err(Error::Random)
    }
}

/// A file that is open for writing.
pub trait DiskFile: Send {
    /// May write less than it was given.
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<usize>;
    fn set_len(&mut self, len: u64) -> io::Result<()>;
    /// After a failure the unsynced bytes may be gone, even if a later call succeeds.
    fn sync(&mut self) -> io::Result<()>;
    /// Asks a copy-on-write file system to overwrite this still empty file in place.
    fn prefer_in_place(&mut self) {}
}

#[derive(Clone, Debug)]
pub struct FileInfo {
    pub name: String,
    pub len: u64,
}

/// The size of the file system that holds the folder.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub available_bytes: u64,
    pub total_bytes: u64,
}

/// The space that a file of this length takes.
pub(crate) fn allocated(len: u64) -> u64 {
    len.div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES)
}

/// A [`Disk`] whose reads and writes are whole, and whose errors name the file.
#[derive(Clone)]
pub(crate) struct Folder(Arc<dyn Disk>);

impl Folder {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }

    fn check<T>(&self, action: &'static str, name: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|source| Error::Io {
            action,
            path: self.0.path().join(name),
            source,
        })
    }

    pub fn list(&self) -> Result<Vec<FileInfo>> {
        self.check("list", "", self.0.list())
    }

    /// Reads `len` bytes, or as many as the file has.
    pub fn read(&self, name: &str, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut buffer = vec![0; len];
        let mut filled = 0;
        while filled < len {
            let at = offset + filled as u64;
            match self.0.read_at(name, at, &mut buffer[filled..]) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => filled += self.check("read", name, result)?,
            }
        }
        buffer.truncate(filled);
        Ok(buffer)
    }

    pub fn open(&self, name: &str) -> Result<File> {
        Ok(File {
            file: self.check("open", name, self.0.open(name))?,
            folder: self.clone(),
            name: name.to_owned(),
        })
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        match self.check("remove", name, self.0.remove(name)) {
            Err(error) if error.is_not_found() => Ok(()),
            result => result,
        }
    }

    pub fn sync_folder(&self) -> Result<()> {
        self.check("sync", "", self.0.sync_folder())
    }

    pub fn sync_parents(&self) -> Result<()> {
        self.check("sync the folders above", "", self.0.sync_parents())
    }

    pub fn evict(&self, name: &str) {
        self.0.evict(name);
    }

    pub fn space(&self) -> Result<Space> {
        self.check("measure the free space of", "", self.0.space())
    }

    pub fn random(&self) -> Result<u64> {
        self.0.random()
    }
}

pub(crate) struct File {
    file: Box<dyn DiskFile>,
    folder: Folder,
    name: String,
}

impl File {
    pub fn write(&mut self, mut offset: u64, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let result = match self.file.write_at(offset, bytes) {
                Ok(0) => Err(io::ErrorKind::WriteZero.into()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                result => result,
            };
            let written = self.folder.check("write", &self.name, result)?;
            offset += written as u64;
            bytes = &bytes[written..];
        }
        Ok(())
    }

    pub fn set_len(&mut self, len: u64) -> Result<()> {
        let result = self.file.set_len(len);
        self.folder.check("truncate", &self.name, result)
    }

    pub fn sync(&mut self) -> Result<()> {
        let result = self.file.sync();
        self.folder.check("sync", &self.name, result)
    }

    pub fn prefer_in_place(&mut self) {
        self.file.prefer_in_place();
    }
}
