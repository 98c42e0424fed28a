//! Passes a node's log files from one agent to the next, so that it is never without a reader.
//!
//! An agent that waits for the spool runs a [`Standby`]: a tailer that discovers files and holds
//! them open, and reads none. When it gets the spool, an ordinary tailer starts from the stored
//! positions, and inherits the files that have been deleted meanwhile.
//!
//! A deleted file without a position was either finished by the other agent or never seen by it.
//! To tell which, the standby keeps looking at the other's positions, and an agent that has a
//! successor waiting leaves a record of each file that it finishes. A file of which nothing was
//! ever seen is shipped whole.

mod finished;
mod pairing;
mod standby;
mod takeover;

pub use finished::FinishedFiles;
pub use pairing::Observed;
pub use standby::Standby;
