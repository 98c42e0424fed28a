//! Stored events that share a table of sources: a frame of the spool, or dead letters.

use spoolship_spool::{Event, Frame};

/// The run that spooled an event, and its sequence number.
pub type EventId = [u64; 2];

#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub id: EventId,
    /// An index into [`EventSet::sources`].
    pub source: usize,
    pub event: Event<'a>,
}

pub trait EventSet {
    /// Each is an [`Origin`](super::Origin) as JSON.
    fn sources(&self) -> impl Iterator<Item = &[u8]>;

    fn stored(&self) -> impl Iterator<Item = Stored<'_>>;

    fn count(&self) -> u32;

    /// About how much memory the set holds.
    fn size_bytes(&self) -> usize;

    /// When the events began to wait for delivery.
    fn queued_at_ns(&self) -> i64;

    /// The events at these ascending indexes.
    fn select(&self, indexes: impl IntoIterator<Item = u32>) -> impl Iterator<Item = Stored<'_>> {
        let (mut stored, mut next) = (self.stored(), 0);
        indexes.into_iter().map_while(move |index| {
            let skipped = index.checked_sub(std::mem::replace(&mut next, index + 1))?;
            stored.nth(skipped as usize)
        })
    }
}

impl EventSet for Frame {
    fn sources(&self) -> impl Iterator<Item = &[u8]> {
        Frame::sources(self)
    }

    fn stored(&self) -> impl Iterator<Item = Stored<'_>> {
        let events = (self.start.sequence..).zip(self.events());
        events.map(|(sequence, (source, event))| Stored {
            id: [self.run_id, sequence],
            source,
            event,
        })
    }

    fn count(&self) -> u32 {
        (self.end.sequence - self.start.sequence) as u32
    }

    fn size_bytes(&self) -> usize {
        self.raw_bytes()
    }

    fn queued_at_ns(&self) -> i64 {
        self.commit_time_ns
    }
}
