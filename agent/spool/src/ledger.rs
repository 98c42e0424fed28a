//! The inputs' positions and loss totals: the sum of every update ever committed.

use std::collections::BTreeMap;

use crate::format::updates::Updates;
use crate::format::wire::{Put, Take};
use crate::mark::{Losses, Tail, add_loss};

/// Covers the length prefixes of one position.
const ENTRY_OVERHEAD: u64 = 8;
/// Covers a checkpoint's tail and loss totals.
const FIXED_OVERHEAD: u64 = 2048;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    positions: BTreeMap<Vec<u8>, Vec<u8>>,
    positions_bytes: u64,
    pub losses: Losses,
}

fn entry_bytes(key: &[u8], value: Option<&Vec<u8>>) -> u64 {
    value.map_or(0, |value| ENTRY_OVERHEAD + (key.len() + value.len()) as u64)
}

impl Ledger {
    pub fn positions(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.positions.iter().map(|(k, v)| (&k[..], &v[..]))
    }

    pub fn apply(&mut self, updates: &Updates) {
        for (key, value) in &updates.positions {
            let replaced = match value {
                Some(value) => self.positions.insert(key.clone(), value.clone()),
                None => self.positions.remove(key),
            };
            self.positions_bytes += entry_bytes(key, value.as_ref());
            self.positions_bytes -= entry_bytes(key, replaced.as_ref());
        }
        for (reason, loss) in &updates.losses {
            add_loss(&mut self.losses, reason, *loss);
        }
    }

    /// An upper bound on a checkpoint's length once these updates are applied.
    pub fn checkpoint_len_after<'a>(&self, updates: impl Iterator<Item = &'a Updates>) -> u64 {
        let growth = updates.flat_map(|u| &u.positions).map(|(key, value)| {
            entry_bytes(key, value.as_ref())
                .saturating_sub(entry_bytes(key, self.positions.get(key)))
        });
        FIXED_OVERHEAD + self.positions_bytes + growth.sum::<u64>()
    }

    /// A checkpoint: the ledger as it stands after every frame before `tail`.
    pub fn encode(&self, tail: Tail) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_tail(tail);
        out.put_losses(&self.losses);
        out.put_varint(self.positions.len() as u64);
        for (key, value) in &self.positions {
            out.put_bytes(key);
            out.put_bytes(value);
        }
        out
    }

    pub fn decode(body: &[u8]) -> Option<(Tail, Self)> {
        let mut take = Take(body);
        let tail = take.tail()?;
        let losses = take.list(Take::loss)?;
        let positions: BTreeMap<_, _> =
            take.list(|take| Some((take.bytes()?.to_vec(), take.bytes()?.to_vec())))?;
        let positions_bytes = positions.iter().map(|(k, v)| entry_bytes(k, Some(v))).sum();
        let ledger = Self {
            positions,
            positions_bytes,
            losses,
        };
        Some((tail, ledger))
    }
}
