//! The spool through its public API, mostly on a simulated disk.

// The helpers are test code too, but clippy sees that only inside `#[test]` functions.
#![allow(clippy::unwrap_used)]

mod capacity;
mod checkpoints;
mod clock;
mod damage;
mod disk;
mod format;
mod letters;
mod local;
mod outputs;
mod overdraft;
mod read_errors;
mod reading;
mod repair;
mod rig;
mod seal;
mod simulation;
mod space;
mod versions;
