//! The flags of a spooled event.

/// The bits of an event's flags. The lowest two hold its [`Stream`].
pub mod flag {
    pub const MULTILINE: u64 = 1 << 2;
    /// One part of a line that was too long.
    pub const SPLIT: u64 = 1 << 3;
    /// A line of a container's log in no known format, or a record that could not be decoded.
    pub const UNPARSED: u64 = 1 << 4;
    /// The text is not the message, but a normalized JSON object of the event's fields.
    pub const OBJECT: u64 = 1 << 5;

    pub const NAMES: [(u64, &str); 3] = [
        (MULTILINE, "multiline"),
        (SPLIT, "split"),
        (UNPARSED, "unparsed"),
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stream {
    #[default]
    None = 0,
    Stdout = 1,
    Stderr = 2,
}

impl Stream {
    pub fn from_flags(flags: u64) -> Self {
        match flags & 3 {
            1 => Self::Stdout,
            2 => Self::Stderr,
            _ => Self::None,
        }
    }

    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Stdout => Some("stdout"),
            Self::Stderr => Some("stderr"),
        }
    }
}
