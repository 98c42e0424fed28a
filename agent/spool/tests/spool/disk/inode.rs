//! One simulated file: what the cache shows, what the device holds, and the writes in between.

use std::sync::Arc;

use fastrand::Rng;

pub const BLOCK: u64 = 4096;

/// Cloning shares the bytes, so a whole disk is cheap to copy at every step.
#[derive(Clone, Default)]
pub struct Inode {
    pub cache: Arc<Vec<u8>>,
    device: Arc<Vec<u8>>,
    dirty: Vec<(usize, Arc<[u8]>)>,
    /// The shortest length that it was cut to since the last sync.
    cut_to: Option<usize>,
    /// What a copy-on-write disk holds twice until the next sync.
    pub copied_blocks: Vec<u64>,
    /// Its start was overwritten, and the writer has not seen that synced.
    pub half_saved: bool,
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    if file.len() < end {
        // Unlike `resize`, this is quick in a debug build too.
        file.extend_from_slice(&vec![0; end - file.len()]);
    }
    file[offset..end].copy_from_slice(bytes);
}

impl Inode {
    pub fn durable(bytes: Vec<u8>) -> Self {
        let bytes = Arc::new(bytes);
        Self {
            cache: bytes.clone(),
            device: bytes,
            ..Self::default()
        }
    }

    pub fn blocks(&self) -> u64 {
        (self.cache.len() as u64).div_ceil(BLOCK)
    }

    pub fn is_on_device(&self, block: u64) -> bool {
        block * BLOCK < self.device.len() as u64
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        put(Arc::make_mut(&mut self.cache), offset, bytes);
        self.dirty.push((offset, bytes.into()));
        self.half_saved |= offset == 0;
    }

    pub fn set_len(&mut self, len: usize) {
        Arc::make_mut(&mut self.cache).resize(len, 0);
        self.cut_to = Some(self.cut_to.map_or(len, |cut| cut.min(len)));
    }

    /// The device's bytes once all that is dirty has been written.
    fn written_back(&self) -> Arc<Vec<u8>> {
        let mut file = self.device.clone();
        if !self.dirty.is_empty() || self.cut_to.is_some() || file.len() != self.cache.len() {
            let file = Arc::make_mut(&mut file);
            for (offset, bytes) in &self.dirty {
                put(file, *offset, bytes);
            }
            file.resize(self.cache.len(), 0);
        }
        file
    }

    pub fn sync(&mut self) {
        self.device = self.written_back();
        self.forget_dirty();
        self.cut_to = None;
    }

    /// As on Linux, the pages become clean: the cache still shows them, and no sync writes them.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.write_back_some(rng);
        self.forget_dirty();
    }

    pub fn evict(&mut self) {
        self.cache = self.written_back();
    }

    pub fn cut_power(&mut self, rng: &mut Rng) {
        let (old_len, new_len) = (self.device.len(), self.cache.len());
        if !self.dirty.is_empty() || self.cut_to.is_some() || old_len != new_len {
            self.write_back_some(rng);
            // The length travels apart from the data, which leaves zeros where data is missing.
            let len = match rng.u8(..5) {
                0 => old_len,
                1 => self.cut_to.unwrap_or(old_len),
                2 => rng.usize(old_len.min(new_len)..=old_len.max(new_len)),
                _ => new_len,
            };
            Arc::make_mut(&mut self.device).resize(len, 0);
        }
        self.forget_dirty();
        (self.cache, self.cut_to) = (self.device.clone(), None);
    }

    /// Tears the dirty writes at any byte, and keeps any of the pieces.
    fn write_back_some(&mut self, rng: &mut Rng) {
        let percent_kept = [0, 50, 85, 100][rng.usize(..4)];
        for (offset, bytes) in &self.dirty {
            let mut start = 0;
            while start < bytes.len() {
                let end = bytes.len().min(start + 1 + rng.usize(..=bytes.len() / 2));
                if rng.u8(..100) < percent_kept {
                    let device = Arc::make_mut(&mut self.device);
                    put(device, offset + start, &bytes[start..end]);
                }
                start = end;
            }
        }
    }

    fn forget_dirty(&mut self) {
        self.dirty.clear();
        self.copied_blocks.clear();
    }
}
