//! Measures the spool's I/O where all of it passes.

use std::io;
use std::path::Path;
use std::sync::Arc;

use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, exponential_buckets};
use spoolship_spool::{Disk, DiskFile, FileInfo, Space};

use super::metrics::Factory;

#[derive(Clone)]
pub struct DiskMetrics {
    written_bytes: IntCounter,
    read_bytes: IntCounter,
    sync_seconds: Histogram,
    errors: IntCounterVec,
}

impl DiskMetrics {
    pub(super) fn new(make: &Factory) -> prometheus::Result<Self> {
        let sync_seconds = HistogramOpts::new(
            "spoolship_queue_fsync_duration_seconds",
            "How long each sync of the spool took.",
        );
        let sync_seconds = sync_seconds.buckets(exponential_buckets(0.000_25, 4.0, 9)?);
        let errors = make.counters(
            "spoolship_queue_io_errors_total",
            "operation",
            "Failed operations on the spool's files.",
        )?;
        for operation in ["read", "write", "sync", "other"] {
            errors.with_label_values(&[operation]);
        }
        Ok(Self {
            written_bytes: make.add(IntCounter::new(
                "spoolship_queue_written_bytes_total",
                "Bytes written to the spool's files.",
            ))?,
            read_bytes: make.add(IntCounter::new(
                "spoolship_queue_read_bytes_total",
                "Bytes read from the spool's files.",
            ))?,
            sync_seconds: make.add(Histogram::with_opts(sync_seconds))?,
            errors,
        })
    }

    pub fn meter<T>(&self, inner: T) -> Metered<T> {
        let metrics = self.clone();
        Metered { inner, metrics }
    }

    fn watch<T>(&self, operation: &str, result: io::Result<T>) -> io::Result<T> {
        let is_failure = |error: &io::Error| match error.kind() {
            io::ErrorKind::Interrupted => false,
            // A segment may be released while a reader is on its way to it.
            io::ErrorKind::NotFound => operation != "read",
            _ => true,
        };
        if result.as_ref().is_err_and(is_failure) {
            self.errors.with_label_values(&[operation]).inc();
        }
        result
    }

    fn time_sync(&self, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.watch("sync", self.sync_seconds.observe_closure_duration(sync))
    }
}

pub struct Metered<T> {
    inner: T,
    metrics: DiskMetrics,
}

impl<D: Disk> Disk for Metered<Arc<D>> {
    fn path(&self) -> &Path {
        self.inner.path()
    }

    fn list(&self) -> io::Result<Vec<FileInfo>> {
        self.metrics.watch("other", self.inner.list())
    }

    fn read_at(&self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self
            .metrics
            .watch("read", self.inner.read_at(name, offset, buffer))?;
        self.metrics.read_bytes.inc_by(len as u64);
        Ok(len)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let file = self.metrics.watch("other", self.inner.open(name))?;
        Ok(Box::new(self.metrics.meter(file)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.metrics.watch("other", self.inner.remove(name))
    }

    fn sync_folder(&self) -> io::Result<()> {
        self.metrics.time_sync(|| self.inner.sync_folder())
    }

    fn sync_parents(&self) -> io::Result<()> {
        self.metrics.time_sync(|| self.inner.sync_parents())
    }

    fn evict(&self, name: &str) {
        self.inner.evict(name);
    }

    fn space(&self) -> io::Result<Space> {
        self.metrics.watch("other", self.inner.space())
    }
}

impl DiskFile for Metered<Box<dyn DiskFile>> {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<usize> {
        let len = self
            .metrics
            .watch("write", self.inner.write_at(offset, bytes))?;
        self.metrics.written_bytes.inc_by(len as u64);
        Ok(len)
    }

    fn set_len(&mut self, len: u64) -> io::Result<()> {
        self.metrics.watch("write", self.inner.set_len(len))
    }

    fn sync(&mut self) -> io::Result<()> {
        self.metrics.time_sync(|| self.inner.sync())
    }

    fn prefer_in_place(&mut self) {
        self.inner.prefer_in_place();
    }
}
