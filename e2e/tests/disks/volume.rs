//! Real file systems in image files. Every mount and power cut of the suite is made here, and only
//! on a folder that this module created.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::fs::{statvfs, syncfs};
use spoolship_e2e::command;
use spoolship_e2e::wait::wait_for;
use tempfile::TempDir;

use crate::{MIB, scratch_folder};

#[derive(Clone, Copy, Debug)]
pub struct FileSystem {
    pub name: &'static str,
    /// About the least that its `mkfs` accepts, or that the tests need.
    image_bytes: u64,
    mkfs_options: &'static [&'static str],
}

/// No blocks are kept back for root, whom the tests run as.
const EXT_OPTIONS: &[&str] = &["-m0", "-b4096", "-Elazy_itable_init=0"];

pub const EXT3: FileSystem = FileSystem::new("ext3", 128, EXT_OPTIONS);
pub const EXT4: FileSystem = FileSystem::new("ext4", 128, EXT_OPTIONS);
pub const XFS: FileSystem = FileSystem::new("xfs", 300, &[]);
pub const BTRFS: FileSystem = FileSystem::new("btrfs", 256, &[]);

impl FileSystem {
    const fn new(name: &'static str, mib: u64, mkfs_options: &'static [&'static str]) -> Self {
        Self {
            name,
            image_bytes: mib * MIB,
            mkfs_options,
        }
    }
}

/// A new folder with something mounted on it, until this is dropped.
struct MountPoint(TempDir);

impl MountPoint {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn parent_device(&self) -> Result<u64> {
        Ok(fs::metadata(self.path().parent().context("no parent")?)?.dev())
    }

    fn mount(&self, arguments: &[&str], source: Option<&Path>) -> Result<()> {
        let mut mount = Command::new("mount");
        command::output(mount.args(arguments).args(source).arg(self.path())).map(drop)
    }

    fn unmount(&self) -> Result<()> {
        // A file system that has been shut down may not answer at all.
        let device = fs::metadata(self.path()).map(|metadata| metadata.dev());
        if device.ok() != Some(self.parent_device()?) {
            // A killed process holds its files until it has ended.
            wait_for("the mount to be free", || {
                command::output(Command::new("umount").arg(self.path()))
            })?;
        }
        Ok(())
    }
}

impl Drop for MountPoint {
    fn drop(&mut self) {
        if let Err(error) = self.unmount() {
            eprintln!("{error:#}");
        }
    }
}

pub struct Volume {
    kind: FileSystem,
    // The loop device clears itself when this is unmounted, which is before `backing` is.
    mount: MountPoint,
    /// Holds the image. Only a thin volume has something mounted here.
    backing: MountPoint,
}

impl Volume {
    pub fn new(kind: FileSystem) -> Result<Self> {
        Self::format(kind, MountPoint(scratch_folder()?))
    }

    /// A sparse image on a tmpfs, whose writes fail once [`Self::limit_backing`] is reached.
    pub fn thin(kind: FileSystem) -> Result<Self> {
        let backing = MountPoint(scratch_folder()?);
        let size = format!("-osize={}", 2 * kind.image_bytes);
        backing.mount(&["-t", "tmpfs", &size], Some(Path::new("tmpfs")))?;
        Self::format(kind, backing)
    }

    fn format(kind: FileSystem, backing: MountPoint) -> Result<Self> {
        let mount = MountPoint(scratch_folder()?);
        let volume = Self {
            kind,
            mount,
            backing,
        };
        File::create_new(volume.image())?.set_len(kind.image_bytes)?;
        let mut mkfs = Command::new(format!("mkfs.{}", kind.name));
        command::output(mkfs.arg("-q").args(kind.mkfs_options).arg(volume.image()))?;
        volume.mount()?;
        Ok(volume)
    }

    pub fn image(&self) -> PathBuf {
        self.backing.path().join("image")
    }

    pub fn path(&self) -> &Path {
        self.mount.path()
    }

    pub fn data_folder(&self) -> PathBuf {
        self.path().join("data")
    }

    pub fn mount(&self) -> Result<()> {
        let arguments = ["-t", self.kind.name, "-oloop"];
        self.mount.mount(&arguments, Some(&self.image()))
    }

    pub fn unmount(&self) -> Result<()> {
        self.mount.unmount()
    }

    pub fn set_read_only(&self, read_only: bool) -> Result<()> {
        let mode = if read_only { "ro" } else { "rw" };
        self.mount.mount(&[&format!("-oremount,{mode}")], None)
    }

    /// Lets a thin volume's image grow by only so much more.
    pub fn limit_backing(&self, more_bytes: u64) -> Result<()> {
        let used = fs::metadata(self.image())?.blocks() * 512;
        let options = format!("-oremount,size={}", used + more_bytes);
        self.backing.mount(&[&options], None)
    }

    /// Shuts the file system down without flushing, which drops all that was not synced.
    ///
    /// `kill` runs just before, and must not wait. No process outlives a real cut, and one that
    /// outlives this can be told by ext4 that a sync worked when it did not.
    pub fn cut_power<T>(&self, kill: impl FnOnce() -> Result<T>) -> Result<T> {
        // On a bare folder this would shut down the machine's own file system.
        let own_device = fs::metadata(self.path())?.dev() != self.mount.parent_device()?;
        ensure!(own_device, "the volume is not mounted");
        // Started ahead and left waiting, so that the cut finds a killed process's I/O under way.
        let mut xfs_io = Command::new("xfs_io");
        xfs_io.arg("-x").arg(self.path());
        let mut xfs_io = xfs_io.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        let mut commands = xfs_io.stdin.take().context("no pipe to xfs_io")?;
        let last_words = kill();
        let asked = commands.write_all(b"shutdown\n");
        drop(commands);
        xfs_io.wait()?;
        asked?;
        let written = File::create(self.path().join("probe")).and_then(|file| file.sync_all());
        ensure!(
            written.is_err(),
            "this kernel cannot shut {} down",
            self.kind.name
        );
        last_words
    }

    /// Comes back as after a boot: the journal is replayed and nothing is cached.
    pub fn reboot(&self) -> Result<()> {
        self.unmount()?;
        self.mount()
    }

    /// Syncs first, which brings btrfs's figure up to date for the agent too.
    pub fn available_bytes(&self) -> Result<u64> {
        syncfs(File::open(self.path())?)?;
        let stats = statvfs(self.path())?;
        Ok(stats.f_bavail * stats.f_frsize)
    }

    fn strangers(&self) -> PathBuf {
        self.path().join("strangers")
    }

    fn open_stranger(&self, name: &str) -> io::Result<File> {
        fs::create_dir_all(self.strangers())?;
        let path = self.strangers().join(name);
        OpenOptions::new().append(true).create(true).open(path)
    }

    /// Has a stranger's file take all but about this much of the free space.
    pub fn leave_free(&self, bytes: u64) -> Result<()> {
        let (mut file, chunk) = (self.open_stranger("large")?, vec![1; MIB as usize]);
        // A file system's estimate improves once it has placed the data.
        while let excess @ 1.. = self.available_bytes()?.saturating_sub(bytes) / MIB {
            (0..excess.div_ceil(2)).try_for_each(|_| file.write_all(&chunk))?;
            settle(&file)?;
        }
        Ok(())
    }

    /// Has strangers' files take all that they can, until not one more byte or small file fits.
    pub fn fill(&self) -> Result<()> {
        let mut file = self.open_stranger("large")?;
        let mut small_files = fs::read_dir(self.strangers())?.count();
        let bytes = vec![1; MIB as usize];
        loop {
            let mut writes = 0;
            for len in [bytes.len(), 4096, 1] {
                writes += repeat_until_full(|| file.write_all(&bytes[..len]))?;
            }
            // btrfs keeps these with its metadata, which fills up apart from its data.
            writes += repeat_until_full(|| {
                small_files += 1;
                let mut small = self.open_stranger(&small_files.to_string())?;
                small.write_all(&bytes[..2000])
            })?;
            settle(&file)?;
            if writes == 0 {
                return Ok(());
            }
        }
    }

    pub fn remove_strangers(&self) -> Result<()> {
        fs::remove_dir_all(self.strangers())?;
        // Otherwise btrfs shows the room only half a minute later.
        Ok(syncfs(File::open(self.path())?)?)
    }
}

/// Gives back the space that was only reserved for the file, as XFS does past its end.
fn settle(file: &File) -> Result<()> {
    match file.set_len(file.metadata()?.len()) {
        Err(error) if error.kind() != ErrorKind::StorageFull => Err(error.into()),
        _ => Ok(syncfs(file)?),
    }
}

/// Returns how often `write` succeeded.
fn repeat_until_full(mut write: impl FnMut() -> io::Result<()>) -> io::Result<u64> {
    let mut count = 0;
    loop {
        match write() {
            Ok(()) => count += 1,
            Err(error) if error.kind() == ErrorKind::StorageFull => return Ok(count),
            Err(error) => return Err(error),
        }
    }
}
