use std::time::Duration;

use crate::Space;

const KIB: u64 = 1024;
const MIB: u64 = 1024 * KIB;

/// What gives way when the spool may not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Block,
    DropOldest,
    DropNewest,
}

/// How much of the file system the spool leaves free.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MinFree {
    Bytes(u64),
    Percent(f64),
    /// The sum of both.
    PercentAndBytes(f64, u64),
}

impl MinFree {
    pub(crate) fn of(self, total_bytes: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (total_bytes as f64 * percent / 100.0) as u64,
            Self::PercentAndBytes(percent, bytes) => {
                Self::Percent(percent).of(total_bytes).saturating_add(bytes)
            }
        }
    }

    /// How much a store may grow, if it may take `allowance_left` however little is free.
    pub(crate) fn room(self, space: Space, allowance_left: u64) -> u64 {
        // Some file systems, such as FUSE ones, report no size at all.
        if space.total_bytes == 0 {
            return u64::MAX;
        }
        let floor = self.of(space.total_bytes);
        let spare = space.available_bytes.saturating_sub(floor);
        spare.max(allowance_left.min(space.available_bytes))
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    /// The outputs that read in this run.
    pub outputs: Vec<String>,
    /// Those of them that skip ahead, rather than hold space that a commit needs.
    pub optional_outputs: Vec<String>,
    /// Whether `outputs` is the whole pipeline. If not, other cursors are left as they are.
    pub whole_pipeline: bool,
    /// How long a removed output's backlog is kept, while there is room.
    pub removed_output_grace: Duration,
    /// The bound on all of the spool's files together.
    pub max_bytes: u64,
    pub when_full: WhenFull,
    pub min_free: MinFree,
    /// A segment takes no further commit once it has this size.
    pub segment_bytes: u64,
}

impl Options {
    pub fn new(max_bytes: u64, outputs: Vec<String>) -> Self {
        // Small segments free space early; a huge spool takes larger ones to keep its files few.
        let segment_bytes = (max_bytes / 16)
            .clamp(16 * KIB, 8 * MIB)
            .max(max_bytes / 2048)
            .min(64 * MIB);
        Self {
            outputs,
            optional_outputs: Vec::new(),
            whole_pipeline: true,
            removed_output_grace: Duration::from_secs(24 * 60 * 60),
            max_bytes,
            when_full: WhenFull::Block,
            min_free: MinFree::Bytes(0),
            segment_bytes,
        }
    }

    /// What the segments may take however little is free, so that a healthy output still flows.
    pub(crate) fn working_allowance(&self) -> u64 {
        4 * self.segment_bytes
    }

    /// The most that an overdraft adds to the spool's size.
    pub(crate) fn overdraft_bytes(&self) -> u64 {
        self.max_bytes.min(128 * MIB)
    }

    /// The room for copies of damaged bytes.
    pub(crate) fn quarantine_bytes(&self) -> u64 {
        (self.max_bytes / 32).min(8 * MIB)
    }

    /// The size of the file that is given up when progress cannot be recorded on a full disk.
    pub(crate) fn reserve_bytes(&self) -> u64 {
        (self.max_bytes / 32).min(256 * KIB)
    }
}
