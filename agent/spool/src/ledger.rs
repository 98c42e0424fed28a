//! The inputs' positions and loss totals: the sum of every update ever committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::format::updates::Updates;
use crate::format::wire::{Put, Take};
use crate::mark::{Losses, Tail, add_loss};
use crate::twin::Blocks;

/// Covers the length prefixes of one position.
const ENTRY_OVERHEAD: u64 = 8;
/// Covers a checkpoint's tail and loss totals.
const FIXED_OVERHEAD: u64 = 2048;
/// A value of this size goes to the front of a checkpoint, and is not copied for it.
const LARGE_VALUE_BYTES: usize = 1 << 10;

#[derive(Debug)]
struct Position {
    value: Arc<[u8]>,
    /// The number of the update that set it.
    update: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    positions: BTreeMap<Vec<u8>, Position>,
    positions_bytes: u64,
    updates: u64,
    pub losses: Losses,
}

fn entry_bytes(key: &[u8], value: Option<&Arc<[u8]>>) -> u64 {
    value.map_or(0, |value| ENTRY_OVERHEAD + (key.len() + value.len()) as u64)
}

/// Writes a varint in ten bytes, whatever its value, so that what follows it keeps its offset.
fn put_wide_varint(out: &mut Vec<u8>, value: u64) {
    out.extend((0..9).map(|group| (value >> (7 * group)) as u8 | 0x80));
    out.push((value >> 63) as u8);
}

impl Ledger {
    pub fn positions(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.shared_positions()
            .map(|(key, value)| (key, &value[..]))
    }

    pub fn shared_positions(&self) -> impl Iterator<Item = (&[u8], &Arc<[u8]>)> {
        self.positions.iter().map(|(key, p)| (&key[..], &p.value))
    }

    /// How much log is worth a checkpoint: what both of its copies may take to write.
    pub fn checkpoint_cost(&self) -> u64 {
        2 * self.positions_bytes
    }

    fn set(&mut self, key: &[u8], value: Option<Arc<[u8]>>) {
        self.updates += 1;
        self.positions_bytes += entry_bytes(key, value.as_ref());
        let update = self.updates;
        let replaced = match value {
            Some(value) => self
                .positions
                .insert(key.to_vec(), Position { value, update }),
            None => self.positions.remove(key),
        };
        self.positions_bytes -= entry_bytes(key, replaced.as_ref().map(|p| &p.value));
    }

    pub fn apply(&mut self, updates: &Updates) {
        for (key, value) in &updates.positions {
            self.set(key, value.clone());
        }
        for (reason, loss) in &updates.losses {
            add_loss(&mut self.losses, reason, *loss);
        }
    }

    /// An upper bound on a checkpoint's length once these updates are applied.
    pub fn checkpoint_len_after<'a>(&self, updates: impl Iterator<Item = &'a Updates>) -> u64 {
        let growth = updates.flat_map(|u| &u.positions).map(|(key, value)| {
            let current = self.positions.get(key).map(|p| &p.value);
            entry_bytes(key, value.as_ref()).saturating_sub(entry_bytes(key, current))
        });
        FIXED_OVERHEAD + self.positions_bytes + growth.sum::<u64>()
    }

    /// A checkpoint: the ledger as it stands after every frame before `tail`.
    ///
    /// Large values come first, oldest first. Those that have not changed then lie where the last
    /// checkpoint had them, and need not be written again.
    pub fn encode(&self, tail: Tail) -> Vec<Arc<[u8]>> {
        let is_small = |position: &Position| position.value.len() < LARGE_VALUE_BYTES;
        let mut positions: Vec<_> = self.positions.iter().collect();
        positions.sort_unstable_by_key(|(_, position)| (is_small(position), position.update));

        let mut out = Vec::new();
        for field in [
            tail.segment,
            tail.offset,
            tail.mark.sequence,
            tail.mark.bytes,
        ] {
            put_wide_varint(&mut out, field);
        }
        out.put_losses(&self.losses);
        put_wide_varint(&mut out, positions.len() as u64);
        let mut parts = Vec::new();
        for (key, position) in positions {
            out.put_bytes(key);
            out.put_varint(position.value.len() as u64);
            if is_small(position) {
                out.extend_from_slice(&position.value);
            } else {
                parts.extend([Arc::from(&out[..]), position.value.clone()]);
                out.clear();
            }
        }
        parts.push(out.into());
        parts
    }

    pub fn decode(mut body: Blocks) -> Option<(Tail, Self)> {
        let tail = body.take(|take| take.tail())?;
        let mut ledger = Self {
            losses: body.take(|take| take.list(Take::loss))?,
            ..Self::default()
        };
        for _ in 0..body.take(|take| take.varint())? {
            let key = body.take(|take| take.bytes().map(<[u8]>::to_vec))?;
            let value = body.take(|take| take.bytes().map(Arc::from))?;
            ledger.set(&key, Some(value));
        }
        Some((tail, ledger))
    }
}
