//! A frame's updates: changes to the inputs' positions and loss totals.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::wire::{Put, Take};
use crate::mark::{Losses, add_loss};

const SET: u8 = 1;
const REMOVE: u8 = 2;
const LOSS: u8 = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Updates {
    /// `None` is a tombstone.
    pub positions: BTreeMap<Vec<u8>, Option<Arc<[u8]>>>,
    /// Added to the totals.
    pub losses: Losses,
}

impl Updates {
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty() && self.losses.is_empty()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        for (key, value) in &self.positions {
            out.push(if value.is_some() { SET } else { REMOVE });
            out.put_bytes(key);
            if let Some(value) = value {
                out.put_bytes(value);
            }
        }
        for (reason, loss) in &self.losses {
            out.push(LOSS);
            out.put_loss(reason, *loss);
        }
    }

    pub fn decode(raw: &[u8]) -> Option<Self> {
        let mut take = Take(raw);
        let mut updates = Self::default();
        while let Some(operation) = take.u8() {
            if operation == LOSS {
                let (reason, loss) = take.loss()?;
                add_loss(&mut updates.losses, &reason, loss);
                continue;
            }
            let key = take.bytes()?.to_vec();
            let value = match operation {
                SET => Some(take.bytes()?.into()),
                REMOVE => None,
                _ => return None,
            };
            updates.positions.insert(key, value);
        }
        Some(updates)
    }
}
