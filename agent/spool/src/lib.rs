//! A crash-safe queue of events on disk: one append-only log, read through a cursor per output.
//!
//! The crate is synchronous and treats event text, source metadata and positions as opaque bytes.
//! `docs/spool-format.md` gives the byte layout and the recovery rules.
//!
//! # Invariants
//!
//! - A [`Batch`] is atomic: after any crash its events and its positions are both there, or neither.
//! - A [`Reader`] sees only what has been synced.
//! - A segment is removed only when both copies of the state and of the checkpoint are past it.
//! - Nothing is appended to a segment after a failed write or sync, or after a restart.
//! - Sequence numbers that no frame holds are counted as lost before a cursor passes them.
//! - A commit is sealed before it is reported as stored, so damage to it is no torn tail.
//! - A read error is never a loss: unreadable bytes are neither cut nor counted.
//! - Only [`Spool`] writes to its folder, and all I/O goes through [`Disk`].

mod batch;
mod disk;
mod error;
mod format;
pub mod inspect;
mod ledger;
pub mod letters;
mod local_disk;
mod log;
mod mark;
mod notice;
mod options;
mod progress;
mod quarantine;
mod reader;
mod scan;
mod seal;
mod survey;
mod twin;
mod versions;
mod writer;

pub use batch::{Batch, BatchBuilder, MAX_ITEM_BYTES};
pub use disk::{Disk, DiskFile, FileInfo, Space};
pub use error::{Error, Result};
pub use format::FORMAT_VERSION;
pub use format::events::{Event, Events};
pub use local_disk::LocalDisk;
pub use log::{Backlog, Monitor, Usage};
pub use mark::{Loss, Losses, Mark, reason};
pub use notice::Notice;
pub use options::{MinFree, Options, WhenFull};
pub use reader::{Entry, Frame, Reader};
pub use writer::{Commit, Limit, Spool};
