//! Tests of the built `spoolship`, as a user runs it.

#![allow(clippy::unwrap_used)]

mod command_line;
mod harness;
mod kafka;
mod spool_tools;
