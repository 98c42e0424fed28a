//! Finds secrets in a text, however JSON's escapes spell them.

use std::ops::Range;

use aho_corasick::AhoCorasick;
use memchr::memmem::Finder;

use crate::processor::parse::json;

/// JSON within a JSON string is escaped twice, and so on.
const MAX_ESCAPE_LEVELS: usize = 8;
/// Bounds the work on one text, and how much it can grow.
const MAX_HITS: usize = 65_536;
/// A shorter secret turns up by chance inside other words, so only whole words count as copies.
const MIN_DISTINCT_BYTES: usize = 4;
/// Up to this many secrets, one search each is quicker than building an automaton.
const FEW_SECRETS: usize = 16;

pub type Places = Vec<Range<usize>>;

/// Runs `search` on the text and on each level of its unescaping. The places that it adds end up
/// as places in `text`.
pub fn in_any_spelling(text: &str, search: &mut impl FnMut(&str, &mut Places)) -> Places {
    let mut places = search_levels(text, MAX_ESCAPE_LEVELS, search);
    if places.len() > MAX_HITS {
        places.clear();
        places.push(0..text.len());
    }
    places
}

fn search_levels(text: &str, levels: usize, search: &mut impl FnMut(&str, &mut Places)) -> Places {
    let mut places = Places::new();
    search(text, &mut places);
    if levels == 0 || json::escapes(text).next().is_none() {
        return places;
    }
    let inner = search_levels(&json::unescape(text), levels - 1, search);
    if inner.is_empty() {
        return places;
    }
    // Where each escape's character ends once unescaped, and how much shorter the text is by then.
    let mut shrinkage = vec![(0, 0)];
    let mut saved = 0;
    for (place, character) in json::escapes(text) {
        saved += place.len() - character.len_utf8();
        shrinkage.push((place.end - saved, saved));
    }
    let outer = |at| at + shrinkage[shrinkage.partition_point(|(end, _)| *end <= at) - 1].1;
    places.extend(inner.iter().map(|p| outer(p.start)..outer(p.end)));
    places
}

/// Sorts hits by their places, and joins those that overlap.
pub fn join<T>(hits: &mut Vec<(Range<usize>, T)>) {
    hits.sort_by_key(|(place, _)| place.start);
    hits.dedup_by(|(later, _), (earlier, _)| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
}

/// Widens a short secret until this copy of it counts: to its whole word, or to a distinct length.
pub fn findable(text: &str, place: Range<usize>) -> &str {
    let missing = MIN_DISTINCT_BYTES.saturating_sub(place.len());
    let before = text[..place.start].bytes().rev().take(missing);
    let before = before.take_while(u8::is_ascii_alphanumeric).count();
    let after = text[place.end..].bytes().take(missing - before);
    let after = after.take_while(u8::is_ascii_alphanumeric).count();
    &text[place.start - before..place.end + after]
}

/// Searches for known secrets.
pub enum Copies<'a> {
    Few(Vec<Finder<'a>>),
    Many(AhoCorasick),
}

impl<'a> Copies<'a> {
    /// No secret may be empty.
    pub fn new(secrets: &[&'a str]) -> Self {
        let automaton = (secrets.len() > FEW_SECRETS).then(|| AhoCorasick::new(secrets));
        match automaton {
            Some(Ok(automaton)) => Self::Many(automaton),
            _ => Self::Few(secrets.iter().map(|secret| Finder::new(*secret)).collect()),
        }
    }

    /// False only if no spelling of any secret is anywhere in the text.
    pub fn may_be_in(&self, text: &str) -> bool {
        text.contains('\\')
            || match self {
                Self::Few(finders) => finders.iter().any(|f| f.find(text.as_bytes()).is_some()),
                Self::Many(automaton) => automaton.is_match(text),
            }
    }

    pub fn find(&self, text: &str, places: &mut Places) {
        let bytes = text.as_bytes();
        let is_word = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_alphanumeric);
        let counts = |place: &Range<usize>| {
            place.len() >= MIN_DISTINCT_BYTES
                || !(is_word(place.start.wrapping_sub(1)) || is_word(place.end))
        };
        match self {
            Self::Few(finders) => {
                for finder in finders {
                    let found = finder.find_iter(bytes);
                    let found = found.map(|start| start..start + finder.needle().len());
                    places.extend(found.filter(counts).take(MAX_HITS + 1));
                }
            }
            Self::Many(automaton) => {
                let found = automaton.find_overlapping_iter(text).map(|hit| hit.range());
                places.extend(found.filter(counts).take(MAX_HITS + 1));
            }
        }
    }
}
