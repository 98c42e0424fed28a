//! Tells with one system call that a folder still has the entries that it was listed with.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// File times are coarse, so a change this soon after another may leave the time as it is.
const TIME_STEP: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FolderStamp {
    node: (u64, u64),
    modified: SystemTime,
}

impl FolderStamp {
    /// Take it before listing. `None` if a later change could not be told by it.
    pub fn of(folder: &Path) -> Option<Self> {
        let metadata = fs::metadata(folder).ok()?;
        let modified = metadata.modified().ok()?;
        let node = (metadata.dev(), metadata.ino());
        (modified.elapsed().ok()? >= TIME_STEP).then_some(Self { node, modified })
    }

    pub fn still_fits(self, folder: &Path) -> bool {
        Self::of(folder) == Some(self)
    }
}
