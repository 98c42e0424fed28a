//! Letters as events, for the encoders that serve the spool.

use std::collections::HashMap;
use std::sync::Arc;

use spoolship_spool::letters::{Letter, Page};

use crate::clock::steady_ns;
use crate::event::{EventSet, Stored};

/// As much as a frame of the spool holds.
const SET_BYTES: usize = 256 << 10;

/// Some letters of one segment.
pub struct LetterSet {
    pub page: Arc<Page>,
    /// For each event, the index of its letter in the page, and that of its source in `sources`.
    members: Vec<(usize, usize)>,
    /// For each source, the index in the page of a letter that has it.
    sources: Vec<usize>,
    size_bytes: usize,
    read_at_ns: i64,
}

impl LetterSet {
    /// Divides the page's chosen letters into sets.
    pub fn split(page: Page, mut chosen: impl FnMut(&Letter<'_>) -> bool) -> Vec<Self> {
        let (page, mut sets) = (Arc::new(page), Vec::new());
        let mut letters = page.letters().enumerate().filter(|(_, l)| chosen(l));
        loop {
            let mut set = Self {
                page: page.clone(),
                members: Vec::new(),
                sources: Vec::new(),
                size_bytes: 0,
                read_at_ns: steady_ns(),
            };
            let mut sources = HashMap::new();
            while set.size_bytes < SET_BYTES
                && let Some((index, letter)) = letters.next()
            {
                let source = *sources.entry(letter.source).or_insert_with(|| {
                    set.sources.push(index);
                    set.sources.len() - 1
                });
                set.members.push((index, source));
                set.size_bytes += letter.event.text.len() + letter.source.len();
            }
            if set.members.is_empty() {
                break;
            }
            sets.push(set);
        }
        // The sets keep the whole page in memory, however few of its letters they have.
        let share = page.size_bytes() / sets.len().max(1);
        sets.iter_mut().for_each(|set| set.size_bytes = share);
        sets
    }

    pub fn letter(&self, index: u32) -> Option<Letter<'_>> {
        self.page.letter(self.members.get(index as usize)?.0)
    }
}

impl EventSet for LetterSet {
    fn sources(&self) -> impl Iterator<Item = &[u8]> {
        (self.sources.iter()).filter_map(|index| Some(self.page.letter(*index)?.source))
    }

    fn stored(&self) -> impl Iterator<Item = Stored<'_>> {
        self.members.iter().filter_map(|&(index, source)| {
            let Letter { id, event, .. } = self.page.letter(index)?;
            Some(Stored { id, source, event })
        })
    }

    fn count(&self) -> u32 {
        self.members.len() as u32
    }

    fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn queued_at_ns(&self) -> i64 {
        self.read_at_ns
    }
}
