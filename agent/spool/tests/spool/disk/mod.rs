//! A [`Disk`] in memory that keeps synced apart from unsynced, and fails on demand.

mod image;
mod inode;

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;
use spoolship_spool::{Disk, DiskFile, FileInfo, Space};

pub use image::Image;
pub use inode::BLOCK;

const EIO: i32 = 5;
const ENOSPC: i32 = 28;

pub struct State {
    pub image: Image,
    rng: Rng,
    /// The chance that an operation fails or is short.
    pub fault_percent: u8,
    /// Reads of files whose name holds this text give EIO.
    pub unreadable: Option<String>,
    /// Limits `unreadable` to reads that touch these bytes.
    pub unreadable_range: Range<u64>,
    /// While it is `Some`, gets the image after every step that changes the disk.
    pub steps: Option<Vec<Image>>,
    pub changes: u64,
    pub syncs: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub peak_file_bytes: u64,
}

impl State {
    fn is_faulty(&mut self) -> bool {
        self.fault_percent > 0 && self.rng.u8(..100) < self.fault_percent
    }

    fn is_unreadable(&self, name: &str, bytes: Range<u64>) -> bool {
        let bad = &self.unreadable_range;
        let is_named = |part: &String| name.contains(part);
        self.unreadable.as_ref().is_some_and(is_named)
            && bytes.start < bad.end
            && bad.start < bytes.end
    }

    fn may_fail(&mut self) -> io::Result<()> {
        match self.is_faulty() {
            true => Err(io::Error::from_raw_os_error(EIO)),
            false => Ok(()),
        }
    }

    /// For what can need space, which on some file systems is any change.
    fn may_fail_to_change(&mut self) -> io::Result<()> {
        let result = self.may_fail();
        match result.is_err() && self.rng.bool() {
            true => Err(self.refuse()),
            false => result,
        }
    }

    fn refuse(&mut self) -> io::Error {
        self.image.refusals += 1;
        io::Error::from_raw_os_error(ENOSPC)
    }

    fn may_shorten(&mut self, len: usize) -> io::Result<usize> {
        match self.is_faulty() && len > 1 {
            true if self.rng.u8(..4) == 0 => Err(ErrorKind::Interrupted.into()),
            true => Ok(self.rng.usize(1..len)),
            false => Ok(len),
        }
    }

    fn changed(&mut self) {
        self.changes += 1;
        self.peak_file_bytes = self.peak_file_bytes.max(self.image.file_bytes());
        if let Some(steps) = &mut self.steps {
            steps.push(self.image.clone());
        }
    }
}

#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

impl SimDisk {
    pub fn new(image: Image, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            peak_file_bytes: image.file_bytes(),
            image,
            rng: Rng::with_seed(seed),
            fault_percent: 0,
            unreadable: None,
            unreadable_range: 0..u64::MAX,
            steps: None,
            changes: 0,
            syncs: 0,
            bytes_read: 0,
            bytes_written: 0,
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn image(&self) -> Image {
        self.state().image.clone()
    }

    /// Runs `work`, and returns with its result the image after each change that it made.
    pub fn record<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Image>) {
        self.state().steps = Some(Vec::new());
        let result = work();
        (result, self.state().steps.take().unwrap())
    }
}

impl Disk for SimDisk {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&self) -> io::Result<Vec<FileInfo>> {
        let mut state = self.state();
        state.may_fail()?;
        let files = state.image.names.iter().map(|(name, id)| FileInfo {
            name: name.clone(),
            len: state.image.inodes[id].cache.len() as u64,
        });
        Ok(files.rev().collect())
    }

    fn read_at(&self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.state();
        state.may_fail()?;
        if state.is_unreadable(name, offset..offset + buffer.len() as u64) {
            return Err(io::Error::from_raw_os_error(EIO));
        }
        let id = state.image.names.get(name).ok_or(ErrorKind::NotFound)?;
        let file = state.image.inodes[id].cache.clone();
        let rest = file.get(offset as usize..).unwrap_or_default();
        let len = state.may_shorten(rest.len().min(buffer.len()))?;
        buffer[..len].copy_from_slice(&rest[..len]);
        state.bytes_read += len as u64;
        Ok(len)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.state();
        state.may_fail_to_change()?;
        let is_new = !state.image.names.contains_key(name);
        let id = state.image.create(name);
        if is_new {
            state.changed();
        }
        Ok(Box::new(SimFile {
            disk: self.clone(),
            name: name.to_owned(),
            id,
            wrote_start: false,
        }))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        state.may_fail_to_change()?;
        state.image.unlink(name).ok_or(ErrorKind::NotFound)?;
        state.changed();
        Ok(())
    }

    fn sync_folder(&self) -> io::Result<()> {
        let mut state = self.state();
        state.may_fail_to_change()?;
        state.syncs += 1;
        state.image.sync_names();
        state.changed();
        Ok(())
    }

    fn sync_parents(&self) -> io::Result<()> {
        let mut state = self.state();
        state.may_fail()?;
        state.image.folder_is_durable = true;
        state.changed();
        Ok(())
    }

    fn evict(&self, name: &str) {
        let image = &mut self.state().image;
        if let Some(id) = image.names.get(name) {
            image.inodes.get_mut(id).unwrap().evict();
        }
    }

    fn space(&self) -> io::Result<Space> {
        let mut state = self.state();
        state.may_fail()?;
        Ok(Space {
            available_bytes: state.image.available_bytes(),
            total_bytes: Image::TOTAL_BYTES,
        })
    }

    fn random(&self) -> spoolship_spool::Result<u64> {
        Ok(self.state().rng.u64(..))
    }
}

struct SimFile {
    disk: SimDisk,
    name: String,
    id: u64,
    wrote_start: bool,
}

impl DiskFile for SimFile {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.disk.state();
        state.may_fail_to_change()?;
        // As on Linux, changing a part of a block that has data reads the block first.
        let end = offset + bytes.len() as u64;
        let file_len = state.image.inodes[&self.id].cache.len() as u64;
        let last_block = end / BLOCK * BLOCK..end.next_multiple_of(BLOCK);
        if end < file_len && !last_block.is_empty() && state.is_unreadable(&self.name, last_block) {
            return Err(io::Error::from_raw_os_error(EIO));
        }
        let len = state.may_shorten(bytes.len())?;
        let len = state.image.allocate(self.id, offset, len as u64) as usize;
        if len == 0 {
            return Err(state.refuse());
        }
        let inode = state.image.inodes.get_mut(&self.id).unwrap();
        inode.write(offset as usize, &bytes[..len]);
        self.wrote_start |= offset == 0;
        state.bytes_written += len as u64;
        state.changed();
        Ok(len)
    }

    fn set_len(&mut self, len: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.may_fail_to_change()?;
        let inode = state.image.inodes.get_mut(&self.id).unwrap();
        inode.set_len(len as usize);
        state.changed();
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        state.syncs += 1;
        let result = state.may_fail_to_change();
        let inode = state.image.inodes.get_mut(&self.id).unwrap();
        match result {
            Ok(()) => inode.sync(),
            Err(_) => inode.fail_sync(&mut state.rng),
        }
        inode.half_saved &= !(std::mem::take(&mut self.wrote_start) && result.is_ok());
        state.changed();
        result
    }
}
