//! The `seal` file, which says how far the log is durable and what time it was.
//!
//! Until a later frame or the state confirms a commit, damage to it looks like a torn write. The
//! seal closes that gap without a second sync: it is written after the commit's sync and before its
//! acknowledgement, and the page cache keeps it through the death of the process. Every version of
//! it is true, so a power cut that loses the latest one does no harm.

use xxhash_rust::xxh3::xxh3_64;

use crate::disk::{Folder, allocated};
use crate::format::wire::{Put, Take};
use crate::mark::Tail;
use crate::{FileInfo, Result};

const NAME: &str = "seal";
const MAGIC: [u8; 8] = *b"SPOOLEND";
const FILE_BYTES: usize = 96;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Seal {
    pub spool_id: u128,
    /// Everything before it was durable.
    pub tail: Tail,
    /// The latest time that the writer had been given.
    pub time_ns: i64,
}

impl Seal {
    /// Returns `None` if the file is missing, damaged or unreadable, since recovery works without it.
    pub fn read(folder: &Folder) -> Option<Self> {
        let bytes = folder.read(NAME, 0, FILE_BYTES).ok()?;
        let mut take = Take(&bytes);
        if take.array()? != MAGIC || take.u64()? != xxh3_64(take.0) {
            return None;
        }
        Some(Self {
            spool_id: u128::from_le_bytes(take.array()?),
            tail: take.tail()?,
            time_ns: take.signed()?,
        })
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.extend([0; 8]);
        out.extend(self.spool_id.to_le_bytes());
        out.put_tail(self.tail);
        out.put_signed(self.time_ns);
        out.resize(FILE_BYTES, 0);
        let checksum = xxh3_64(&out[16..]);
        out[8..16].copy_from_slice(&checksum.to_le_bytes());
        out
    }
}

pub(crate) struct SealWriter {
    exists: bool,
    /// The seal that this run last tried to write.
    pub last: Option<Seal>,
}

impl SealWriter {
    pub fn new(files: &[FileInfo]) -> Self {
        Self {
            exists: files.iter().any(|file| file.name == NAME && file.len > 0),
            last: None,
        }
    }

    pub fn disk_bytes(&self) -> u64 {
        u64::from(self.exists) * allocated(FILE_BYTES as u64)
    }

    /// What the next write adds to the disk use.
    pub fn growth(&self) -> u64 {
        allocated(FILE_BYTES as u64) - self.disk_bytes()
    }

    /// Overwrites the file. A failure is ignored, because the next upkeep saves the tail as well.
    pub fn write(&mut self, folder: &Folder, seal: Seal, sync: bool) {
        self.last = Some(seal);
        let written = self.try_write(folder, seal, sync);
        // A block that cannot be read cannot be overwritten in part, so the file is made anew.
        if written.is_err_and(|error| error.is_device_error()) && folder.remove(NAME).is_ok() {
            self.exists = false;
        }
    }

    fn try_write(&mut self, folder: &Folder, seal: Seal, sync: bool) -> Result<()> {
        let mut file = folder.open(NAME)?;
        if !self.exists {
            file.prefer_in_place();
        }
        file.write(0, &seal.encode())?;
        self.exists = true;
        if sync { file.sync() } else { Ok(()) }
    }
}
