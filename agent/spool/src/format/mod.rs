//! The bytes on disk. Everything here is pure, and no input makes a decoder panic.

pub(crate) mod events;
pub(crate) mod frame;
pub(crate) mod segment;
pub(crate) mod updates;
pub(crate) mod wire;

/// The format version that this build writes.
pub const FORMAT_VERSION: u16 = 1;
