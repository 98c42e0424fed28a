//! The whole state of a simulated folder at one moment.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::inode::{BLOCK, Inode};

#[derive(Clone)]
pub struct Image {
    pub(super) inodes: BTreeMap<u64, Inode>,
    pub(super) names: BTreeMap<String, u64>,
    durable_names: BTreeMap<String, u64>,
    unsynced_removals: BTreeSet<String>,
    /// Whether the folder's own entry in its parent has been synced.
    pub(super) folder_is_durable: bool,
    next_inode: u64,
    /// What others leave of the disk for this folder.
    pub capacity: u64,
    /// Whether overwriting needs free space.
    pub copy_on_write: bool,
    /// How often ENOSPC has been returned.
    pub refusals: u64,
}

impl Image {
    pub const TOTAL_BYTES: u64 = 1 << 32;

    pub fn empty() -> Self {
        Self {
            inodes: BTreeMap::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_removals: BTreeSet::new(),
            folder_is_durable: false,
            next_inode: 0,
            capacity: Self::TOTAL_BYTES,
            copy_on_write: false,
            refusals: 0,
        }
    }

    fn files(&self) -> impl Iterator<Item = &Inode> {
        self.names.values().map(|id| &self.inodes[id])
    }

    pub fn file_bytes(&self) -> u64 {
        self.files().map(|file| file.blocks() * BLOCK).sum()
    }

    fn used_bytes(&self) -> u64 {
        let copies: usize = self.files().map(|file| file.copied_blocks.len()).sum();
        self.file_bytes() + copies as u64 * BLOCK
    }

    pub fn available_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.used_bytes())
    }

    /// Lets others take, or give back, all but this much of the disk.
    pub fn leave_free(&mut self, bytes: u64) {
        self.capacity = self.used_bytes() + bytes;
    }

    pub fn names(&self) -> Vec<String> {
        self.names.keys().cloned().collect()
    }

    /// Oldest first.
    pub fn segments(&self) -> Vec<String> {
        let names = self.names.keys().filter(|name| name.ends_with(".seg"));
        names.cloned().collect()
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        self.inodes[&self.names[name]].cache.to_vec()
    }

    pub fn is_half_saved(&self, name: &str) -> bool {
        (self.names.get(name)).is_some_and(|id| self.inodes[id].half_saved)
    }

    /// Creates or replaces a file behind the spool's back, durably.
    pub fn put(&mut self, name: &str, bytes: Vec<u8>) {
        let id = self.create(name);
        self.inodes.insert(id, Inode::durable(bytes));
        self.durable_names.insert(name.into(), id);
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.bytes(name);
        edit(&mut bytes);
        self.put(name, bytes);
    }

    /// Removes a file behind the spool's back, durably.
    pub fn delete(&mut self, name: &str) {
        self.names.remove(name);
        self.durable_names.remove(name);
    }

    pub(super) fn create(&mut self, name: &str) -> u64 {
        let names = &mut self.names;
        *names.entry(name.into()).or_insert_with(|| {
            self.next_inode += 1;
            self.inodes.insert(self.next_inode, Inode::default());
            self.next_inode
        })
    }

    pub(super) fn unlink(&mut self, name: &str) -> Option<u64> {
        self.unsynced_removals.insert(name.into());
        self.names.remove(name)
    }

    pub(super) fn sync_names(&mut self) {
        self.durable_names = self.names.clone();
        self.unsynced_removals.clear();
        let linked: BTreeSet<_> = self.names.values().collect();
        self.inodes.retain(|id, _| linked.contains(id));
    }

    /// Takes the space for as much of a write as fits, and returns that length.
    pub(super) fn allocate(&mut self, id: u64, offset: u64, len: u64) -> u64 {
        let mut free_blocks = self.available_bytes() / BLOCK;
        let inode = self.inodes.get_mut(&id).unwrap();
        for block in offset / BLOCK..(offset + len).div_ceil(BLOCK) {
            let is_new = block >= inode.blocks();
            let is_copy = !is_new
                && self.copy_on_write
                && inode.is_on_device(block)
                && !inode.copied_blocks.contains(&block);
            if (is_new || is_copy) && free_blocks == 0 {
                return (block * BLOCK).saturating_sub(offset);
            }
            free_blocks -= u64::from(is_new || is_copy);
            inode.copied_blocks.extend(is_copy.then_some(block));
        }
        len
    }

    /// Keeps any mixture of what was not synced: each entry, length and piece of data on its own.
    pub fn cut_power(&mut self, rng: &mut Rng) {
        let mut names = BTreeMap::new();
        if self.folder_is_durable || rng.bool() {
            let all: BTreeSet<_> = self.names.keys().chain(self.durable_names.keys()).collect();
            for name in all {
                let id = match rng.u8(..5) {
                    0 if self.unsynced_removals.contains(name) => None,
                    0..3 => self.durable_names.get(name),
                    _ => self.names.get(name),
                };
                names.extend(id.map(|id| (name.clone(), *id)));
            }
        }
        self.names = names;
        self.sync_names();
        self.inodes.values_mut().for_each(|i| i.cut_power(rng));
        // Files that came back cannot have lost their blocks to anyone.
        self.capacity = self.capacity.max(self.used_bytes());
    }
}
