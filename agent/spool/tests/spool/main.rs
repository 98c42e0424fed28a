//! The spool through its public API, mostly on a simulated disk.

// The helpers are test code too, but clippy sees that only inside `#[test]` functions.
#![allow(clippy::unwrap_used)]

mod capacity;
mod clock;
mod checkpoints;
mod damage;
mod disk;
mod format;
mod letters;
mod local;
mod outputs;
mod read_errors;
mod overdraft;
mod reading;
mod repair;
mod rig;
mod seal;
mod simulation;
mod space;
mod versions;
