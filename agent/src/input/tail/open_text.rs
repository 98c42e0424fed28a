//! Bounds the text of unfinished lines and multiline events, over all sources.

use std::cmp::Reverse;

use spoolship_spool::Result;

use super::context::{Context, InputRules};
use super::source::Source;

/// Open text is in memory twice: with its source, and among the spool's positions.
const MAX_OPEN_BYTES: u64 = 12 << 20;
/// Both copies of the checkpoint hold the open text, so it may be only this fraction of the spool.
const SPOOL_DIVISOR: u64 = 16;

pub struct OpenTextLimit {
    limit_bytes: usize,
    /// An upper bound on the open text. Events that end outside a turn are not subtracted.
    estimated_bytes: usize,
}

impl OpenTextLimit {
    pub fn new(spool_bytes: u64, inputs: &[InputRules]) -> Self {
        // However small the spool is, one stream can reach the limits of its input.
        let one_stream = inputs
            .iter()
            .map(|input| input.rules.max_line_bytes + input.rules.max_group_bytes);
        let share = MAX_OPEN_BYTES.min(spool_bytes / SPOOL_DIVISOR) as usize;
        Self {
            limit_bytes: one_stream.fold(share, usize::max),
            estimated_bytes: 0,
        }
    }

    /// Records the size of a source's open text before and after its turn.
    pub fn record(&mut self, before_bytes: usize, after_bytes: usize) {
        self.estimated_bytes = (self.estimated_bytes + after_bytes).saturating_sub(before_bytes);
    }

    /// Splits the largest open events, if together they are over the limit.
    pub fn enforce<'a>(
        &mut self,
        sources: impl Iterator<Item = &'a mut Source>,
        context: &mut Context,
    ) -> Result<()> {
        if self.estimated_bytes <= self.limit_bytes {
            return Ok(());
        }
        let mut sources: Vec<_> = sources.filter(|source| source.open_bytes() > 0).collect();
        self.estimated_bytes = sources.iter().map(|source| source.open_bytes()).sum();
        if self.estimated_bytes <= self.limit_bytes {
            return Ok(());
        }
        // Some room is made, so that not every turn has to look at every source.
        let target_bytes = self.limit_bytes - self.limit_bytes / 16;
        sources.sort_by_cached_key(|source| Reverse(source.largest_event_bytes()));
        for source in sources {
            if self.estimated_bytes <= target_bytes {
                break;
            }
            let before_bytes = source.open_bytes();
            source.split_largest_event(context)?;
            source.save(context)?;
            self.record(before_bytes, source.open_bytes());
        }
        Ok(())
    }
}
