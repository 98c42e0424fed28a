//! Places in the log, and amounts lost from it.

use std::collections::BTreeMap;

/// A place between two events: how many events, and how many bytes of text, come before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// The sequence number of the event that follows.
    pub sequence: u64,
    pub bytes: u64,
}

impl Mark {
    pub fn advanced(self, events: u64, bytes: u64) -> Self {
        Self {
            sequence: self.sequence.saturating_add(events),
            bytes: self.bytes.saturating_add(bytes),
        }
    }
}

/// The end of what has been committed: in the files, and among the events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tail {
    /// Zero before the first segment.
    pub segment: u64,
    pub offset: u64,
    pub mark: Mark,
}

/// A number of events and the bytes of their text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    pub events: u64,
    pub bytes: u64,
}

impl Loss {
    pub(crate) fn between(from: Mark, to: Mark) -> Self {
        if to.sequence <= from.sequence {
            return Self::default();
        }
        Self {
            events: to.sequence - from.sequence,
            bytes: to.bytes.saturating_sub(from.bytes),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.events = self.events.saturating_add(other.events);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }

    pub(crate) fn subtract(&mut self, other: Self) {
        self.events = self.events.saturating_sub(other.events);
        self.bytes = self.bytes.saturating_sub(other.bytes);
    }
}

impl std::iter::Sum for Loss {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let mut total = Self::default();
        amounts.for_each(|amount| total.add(amount));
        total
    }
}

/// Everything lost over the spool's life, by reason.
pub type Losses = BTreeMap<String, Loss>;

pub(crate) fn add_loss(losses: &mut Losses, reason: &str, loss: Loss) {
    losses.entry(reason.to_owned()).or_default().add(loss);
}

/// The reasons for which the spool itself loses events. They are stored, so they never change.
pub mod reason {
    /// The frames were damaged or missing on disk.
    pub const DAMAGED: &str = "damaged";
    pub const DROP_OLDEST: &str = "drop_oldest";
    pub const DROP_NEWEST: &str = "drop_newest";
    /// The output was taken out of the pipeline before it had them.
    pub const OUTPUT_REMOVED: &str = "output_removed";
    /// An output that is not required was moved past them, to make room.
    pub const OUTPUT_SKIPPED: &str = "output_skipped";

    pub const ALL: [&str; 5] = [
        DAMAGED,
        DROP_OLDEST,
        DROP_NEWEST,
        OUTPUT_REMOVED,
        OUTPUT_SKIPPED,
    ];
}
