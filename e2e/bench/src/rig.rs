//! What all scenarios share: the broker, scratch space, the sizes, and the disk's counters.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::{major, minor, syncfs};
use signal_hook::consts::{SIGINT, SIGTERM};
use spoolship_e2e::kafka::Kafka;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::suite::scratch_folder;
use spoolship_e2e::traffic::Traffic;
use tempfile::TempDir;

use crate::link;
use crate::results::Setting;

pub const SEED: u64 = 1;
pub const MIB: f64 = 1_048_576.0;
const SECTOR_BYTES: u64 = 512;
/// A busy container writes about this often, a line at a time.
const WRITE_INTERVAL: Duration = Duration::from_millis(5);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

#[derive(Clone, Copy)]
pub struct Size {
    pub rounds: usize,
    /// The backlog of `drain`, which other scenarios multiply or divide.
    pub lines: u64,
    /// How long a steady load lasts, which other scenarios multiply or divide.
    pub period: Duration,
    pub spool_bytes: u64,
}

impl Size {
    pub const FULL: Self = Self {
        rounds: 3,
        lines: 1_000_000,
        period: Duration::from_secs(5),
        spool_bytes: 10 << 30,
    };
    pub const QUICK: Self = Self {
        rounds: 1,
        lines: 40_000,
        period: Duration::from_secs(1),
        spool_bytes: 64 << 20,
    };
}

/// Its user must be on the hub's network.
pub struct Rig<'a> {
    pub lab: &'a Lab,
    pub size: Size,
    pub setting: Setting,
    broker_data: TempDir,
}

impl<'a> Rig<'a> {
    pub fn new(lab: &'a Lab, size: Size) -> Result<Self> {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
        }
        let rig = Self {
            lab,
            size,
            setting: Setting::find()?,
            broker_data: memory_folder()?,
        };
        // A real broker has disks of its own. Here, the disk's counters must show only the shipper.
        fs::create_dir(lab.folder().join("kafka"))?;
        symlink(&rig.broker_data, lab.folder().join("kafka/data"))?;
        Kafka::start(lab)?;
        link::isolate(lab)?;
        Ok(rig)
    }
}

pub fn memory_folder() -> Result<TempDir> {
    TempDir::with_prefix_in("spoolship-bench-", "/dev/shm").context("cannot use /dev/shm")
}

/// A folder that stands for `/var/log/pods`, and what writes to it.
pub struct Logs {
    pub folder: TempDir,
    pub traffic: Traffic,
}

impl Logs {
    pub fn create(files: usize, lines: u64) -> Result<Self> {
        let folder = scratch_folder()?;
        let mut traffic = Traffic::create(folder.path(), files, SEED)?;
        traffic.write(lines)?;
        Ok(Self { folder, traffic })
    }

    /// Calls `before_write` with the number of each write's first line.
    pub fn write_steadily(
        &mut self,
        lines_per_second: u64,
        period: Duration,
        mut before_write: impl FnMut(u64),
    ) -> Result<()> {
        let (start, first) = (Instant::now(), self.traffic.lines());
        let due_after =
            |time: Duration| first + (time.as_secs_f64() * lines_per_second as f64) as u64;
        while self.traffic.lines() < due_after(period) {
            pause(WRITE_INTERVAL)?;
            let written = self.traffic.lines();
            before_write(written);
            self.traffic
                .write(due_after(start.elapsed().min(period)) - written)?;
        }
        Ok(())
    }

    /// What has been written to the device under the logs, by anyone, once nothing is left dirty.
    /// `None` if the file system has no single device.
    pub fn device_bytes(&self) -> Result<Option<u64>> {
        let folder = File::open(&self.folder)?;
        syncfs(&folder)?;
        let device = folder.metadata()?.dev();
        let path = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
        let Ok(stat) = fs::read_to_string(path) else {
            return Ok(None);
        };
        let sectors = stat
            .split_whitespace()
            .nth(6)
            .context("odd device counters")?;
        Ok(Some(sectors.parse::<u64>()? * SECTOR_BYTES))
    }
}

/// Every wait goes through this, so that Ctrl-C unwinds and leaves no gigabytes behind.
pub fn pause(time: Duration) -> Result<()> {
    thread::sleep(time);
    check_not_interrupted()
}

pub fn check_not_interrupted() -> Result<()> {
    ensure!(!INTERRUPTED.load(SeqCst), "interrupted");
    Ok(())
}
