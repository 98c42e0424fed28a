//! Keeps copies of damaged bytes for whoever wants to look, within a bound.

use std::collections::BTreeMap;

use crate::disk::{Folder, allocated};
use crate::log::DamagedSpan;
use crate::{FileInfo, Result};

const PREFIX: &str = "damaged-";
/// A copy must not take the last free space, which draining a full disk may need.
const SPARE_BYTES: u64 = 1 << 20;

pub(crate) struct Quarantine {
    limit_bytes: u64,
    /// Names sort oldest first.
    files: BTreeMap<String, u64>,
}

impl Quarantine {
    pub fn new(files: &[FileInfo], limit_bytes: u64) -> Self {
        let ours = files.iter().filter(|file| file.name.starts_with(PREFIX));
        let files = ours.map(|f| (f.name.clone(), allocated(f.len))).collect();
        Self { limit_bytes, files }
    }

    pub fn disk_bytes(&self) -> u64 {
        self.files.values().sum()
    }

    /// Removes the oldest copies until `size` more would be within the bound.
    pub fn make_room(&mut self, folder: &Folder, size: u64) -> Result<()> {
        while self.disk_bytes() + size > self.limit_bytes
            && let Some(oldest) = self.files.first_entry()
        {
            folder.remove(oldest.key())?;
            oldest.remove();
        }
        Ok(())
    }

    /// The copy is not synced: nothing depends on it.
    pub fn keep(&mut self, folder: &Folder, span: DamagedSpan) -> Result<()> {
        let name = format!("{PREFIX}{:012x}-{:08x}", span.segment.number, span.offset);
        if self.files.contains_key(&name) {
            return Ok(());
        }
        let len = span.len.min(self.limit_bytes / 2);
        let bytes = folder.read(&span.segment.to_string(), span.offset, len as usize)?;
        let size = allocated(bytes.len() as u64);
        let space = folder.space()?;
        let crowded = space.total_bytes > 0 && space.available_bytes < size + SPARE_BYTES;
        if size == 0 || size > self.limit_bytes || crowded {
            return Ok(());
        }
        self.make_room(folder, size)?;
        let mut file = folder.open(&name)?;
        self.files.insert(name, size);
        file.write(0, &bytes)
    }
}
