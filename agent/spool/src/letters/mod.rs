//! Dead letters: rejected events, kept in a folder of their own until they are replayed or purged.
//!
//! `docs/dead-letter-format.md` gives the byte layout and the recovery rules.
//!
//! # Invariants
//!
//! - A letter that [`Store::keep`] has counted is durable, and no crash makes two of it.
//! - A loss is recorded in its segment or in the state, never in both: one save of the state takes
//!   over a segment's losses and retires its file.
//! - The count beside the folder is never above what the files account for, unless some are gone.
//! - What a failed operation left behind is cleared up before anything else is changed.
//! - Removing letters needs no room in the store, and none on the disk.
//! - Memory holds a summary of each segment, and the letters of one.

mod browse;
mod count;
mod format;
mod keep;
mod remove;
mod segment;
mod state;
mod store;

use crate::Event;

pub use browse::{Browser, stored_losses};
pub use count::COUNT_FILES;
pub use keep::{Kept, Refusal};
pub use segment::Page;
pub use store::{Limits, Store, Usage};

/// A rejected event as the spool held it, and who rejected it, why and when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Letter<'a> {
    pub output: &'a str,
    pub reason: &'a str,
    pub detail: &'a str,
    pub rejected_at_ns: i64,
    /// The run that spooled the event, and its sequence number.
    pub id: [u64; 2],
    pub source: &'a [u8],
    pub event: Event<'a>,
}

/// The reasons for which dead letters are lost. They are stored, so they never change.
pub mod reason {
    /// Their bytes were damaged, or their file was deleted.
    pub const DAMAGED: &str = "dead_letter_damaged";
    /// Pushed out of a full store by newer ones.
    pub const DROP_OLDEST: &str = "dead_letter_drop_oldest";
    /// Never stored: an optional output's share was full, or the letter was larger than the store.
    pub const NO_ROOM: &str = "dead_letter_no_room";
    pub const PURGED: &str = "dead_letter_purged";

    pub const ALL: [&str; 4] = [DAMAGED, DROP_OLDEST, NO_ROOM, PURGED];
}
