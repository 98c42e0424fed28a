//! What a process has used, by the kernel's own accounting.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::pod_logs::entries;

/// `/proc` counts CPU time in hundredths of a second on every architecture that Rust runs on.
const TICK: Duration = Duration::from_millis(10);

/// A process by its id.
#[derive(Clone, Copy, Debug)]
pub struct Usage(pub u32);

impl Usage {
    /// User and system time of all threads, past and present. Known until the process is reaped.
    pub fn cpu(self) -> Result<Duration> {
        let fields = self.stat()?;
        let ticks = fields.split(' ').skip(11).take(2).map(str::parse::<u32>);
        Ok(TICK * ticks.sum::<Result<u32, _>>()?)
    }

    /// Exact to the nanosecond, but only of the threads that live.
    pub fn cpu_of_live_threads(self) -> Result<Duration> {
        let threads = entries(self.path("task").as_ref())?.into_iter();
        let stats = threads.flat_map(|thread| fs::read_to_string(thread.join("schedstat")));
        let nanos = stats.map(|stat| stat.split(' ').next().unwrap_or_default().parse::<u64>());
        Ok(Duration::from_nanos(nanos.sum::<Result<u64, _>>()?))
    }

    /// Unlike waiting for it, this leaves an ended process's accounts in place.
    pub fn has_ended(self) -> Result<bool> {
        Ok(self.stat()?.starts_with('Z'))
    }

    pub fn resident_bytes(self) -> Result<u64> {
        self.memory("VmRSS:")
    }

    pub fn peak_resident_bytes(self) -> Result<u64> {
        self.memory("VmHWM:")
    }

    pub fn descriptors(self) -> Result<usize> {
        Ok(fs::read_dir(self.path("fd"))?.count())
    }

    fn memory(self, name: &str) -> Result<u64> {
        let status = fs::read_to_string(self.path("status"))?;
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        let kib = line
            .context("the process has ended")?
            .trim_end_matches("kB");
        Ok(kib.trim().parse::<u64>()? * 1024)
    }

    /// The fields after the program's name, which may itself hold spaces.
    fn stat(self) -> Result<String> {
        let stat = fs::read_to_string(self.path("stat"))?;
        Ok(stat.rsplit_once(") ").context("odd stat")?.1.into())
    }

    fn path(self, file: &str) -> String {
        format!("/proc/{}/{file}", self.0)
    }
}
