//! The real file system.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::fs::{Access, Advice, FallocateFlags, IFlags};

use crate::{Disk, DiskFile, Error, FileInfo, Result, Space};

const LOCK_NAME: &str = "lock";
/// Long enough for a killed holder to finish dying.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

const XFS_MAGIC: u32 = 0x5846_5342;
const BTRFS_MAGIC: u32 = 0x9123_683E;
const NEARLY_FULL_BYTES: u64 = 16 << 20;

/// A spool folder on a Linux file system. Its files are private to the user.
pub struct LocalDisk {
    path: PathBuf,
    lock: Option<File>,
    /// Whether a file has been removed since the file system last settled its books.
    has_removed: AtomicBool,
}

struct LocalFile {
    file: File,
    is_on_xfs: bool,
}

impl LocalDisk {
    /// Creates the folder if it is missing, and holds it against other writers until dropped.
    pub fn lock(path: &Path) -> Result<Self> {
        Self::lock_within(path, LOCK_PATIENCE)
    }

    /// Locks the folder as [`Self::lock`] does, but fails at once if it is held.
    pub fn try_lock(path: &Path) -> Result<Self> {
        Self::lock_within(path, Duration::ZERO)
    }

    fn lock_within(path: &Path, timeout: Duration) -> Result<Self> {
        let failed = |action| {
            move |source| Error::Io {
                action,
                path: path.to_owned(),
                source,
            }
        };
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .map_err(failed("create the spool folder"))?;
        let lock = rustix::fs::access(path, Access::WRITE_OK)
            .map_err(io::Error::from)
            .and_then(|()| open_private(&path.join(LOCK_NAME)))
            .map_err(failed("write to the spool folder"))?;
        let deadline = Instant::now() + timeout;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(source)) => return Err(failed("lock")(source)),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::Locked { path: path.into() });
                }
            }
        }
        Ok(Self {
            path: path.to_owned(),
            lock: Some(lock),
            has_removed: AtomicBool::new(false),
        })
    }

    /// Whether the folder holds something, and has never been locked as a store.
    pub fn is_foreign(path: &Path) -> io::Result<bool> {
        Ok(fs::read_dir(path)?.next().is_some() && !path.join(LOCK_NAME).is_file())
    }

    /// Whether the lock file has been deleted, as with the whole folder, so that it holds nothing.
    pub fn has_lost_lock(&self) -> bool {
        (self.lock.as_ref()).is_some_and(|lock| lock.metadata().is_ok_and(|m| m.nlink() == 0))
    }

    /// Opens an existing folder without the lock, only to look at it.
    pub fn existing(path: &Path) -> Result<Self> {
        match fs::read_dir(path).map(|entries| entries.take(1).count()) {
            Ok(0) => Err(Error::NoSpool { path: path.into() }),
            Ok(_) => Ok(Self {
                path: path.to_owned(),
                lock: None,
                has_removed: AtomicBool::new(false),
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Error::NoSpool { path: path.into() })
            }
            Err(source) => Err(Error::Io {
                action: "list",
                path: path.into(),
                source,
            }),
        }
    }
}

fn is_on(magic: u32, file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|stats| stats.f_type as u32 == magic)
}

fn measure(folder: &File) -> io::Result<Space> {
    let stats = rustix::fs::fstatvfs(folder)?;
    Ok(Space {
        available_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
        total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
    })
}

fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    let file = options
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)?;
    // A tool run as root must not leave files that the agent's own user cannot open.
    if let Some(Ok(folder)) = path.parent().map(fs::metadata)
        && folder.uid() != 0
        && file
            .metadata()
            .is_ok_and(|new| new.uid() == 0 && new.len() == 0)
    {
        let _ = fchown(&file, Some(folder.uid()), Some(folder.gid()));
    }
    Ok(file)
}

impl Disk for LocalDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<FileInfo>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let metadata = match fs::metadata(entry.path()) {
                // A running agent may remove a segment while a tool is listing.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                result => result?,
            };
            if let (true, Ok(name)) = (metadata.is_file(), entry.file_name().into_string()) {
                let len = metadata.len();
                files.push(FileInfo { name, len });
            }
        }
        Ok(files)
    }

    fn read_at(&self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        File::open(self.path.join(name))?.read_at(buffer, offset)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let file = open_private(&self.path.join(name))?;
        let is_on_xfs = is_on(XFS_MAGIC, &file);
        Ok(Box::new(LocalFile { file, is_on_xfs }))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.has_removed.store(true, Relaxed);
        fs::remove_file(self.path.join(name))
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    fn sync_parents(&self) -> io::Result<()> {
        // A folder that we cannot write to holds no entry of our making.
        fs::canonicalize(&self.path)?
            .ancestors()
            .skip(1)
            .take_while(|parent| {
                rustix::fs::access(*parent, Access::READ_OK | Access::WRITE_OK).is_ok()
            })
            .try_for_each(|parent| File::open(parent)?.sync_all())
    }

    fn evict(&self, name: &str) {
        if let Ok(file) = File::open(self.path.join(name)) {
            // Only advice: some file systems have no cache to drop.
            let _ = rustix::fs::fadvise(&file, 0, None, Advice::DontNeed);
        }
    }

    fn space(&self) -> io::Result<Space> {
        let folder = File::open(&self.path)?;
        let space = measure(&folder)?;
        // btrfs shows freed space only after its next transaction, up to half a minute later.
        if space.available_bytes < NEARLY_FULL_BYTES
            && self.has_removed.swap(false, Relaxed)
            && is_on(BTRFS_MAGIC, &folder)
            && rustix::fs::syncfs(&folder).is_ok()
        {
            return measure(&folder);
        }
        Ok(space)
    }
}

impl DiskFile for LocalFile {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        if self.is_on_xfs {
            // Left to itself, XFS gives a growing file up to twice its size. If there is no room,
            // the write says so.
            let _ = rustix::fs::fallocate(
                &self.file,
                FallocateFlags::KEEP_SIZE,
                offset,
                bytes.len() as u64,
            );
        }
        self.file.write_at(bytes, offset)
    }

    fn set_len(&mut self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()?;
        match self.file.metadata()?.nlink() {
            0 => Err(io::Error::other("it has been deleted")),
            _ => Ok(()),
        }
    }

    fn prefer_in_place(&mut self) {
        // Only btrfs knows the flag; the others refuse it and overwrite in place anyway.
        if let Ok(flags) = rustix::fs::ioctl_getflags(&self.file) {
            let _ = rustix::fs::ioctl_setflags(&self.file, flags | IFlags::NOCOW);
        }
    }
}
