//! The outputs' side of the books: cursors, holes in the log, and what was lost from it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::format::wire::{Put, Take};
use crate::mark::{Loss, Losses, Mark, Tail, add_loss, reason};
use crate::versions::SetAside;
use crate::{Notice, Options};

/// Past this the smallest hole is forgotten, which can count a loss twice but never hide one.
const MAX_HOLES: usize = 128;
const MAX_REMOVED_OUTPUTS: usize = 32;
/// Covers the cursors, the holes and the loss totals.
const BOUNDED_LISTS_BYTES: u64 = 15 << 10;

const FLAG_REMOVED: u8 = 1;
const FLAG_EXCUSED: u8 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub mark: Mark,
    pub removal: Option<Removal>,
    /// Giving up this backlog loses nothing, because another output stands in for this one.
    pub excused: bool,
    /// Set if the output is optional in this run: how many events it has skipped. Not stored.
    pub skipped: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Removal {
    pub time_ns: i64,
    /// The log's end at that time. Later events were never meant for the output.
    pub owed_until: Mark,
}

/// How the spool stood when it was first taken beyond its limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Overdraft {
    /// The setting that the backlog was collected under. `u64::MAX` if that had been lowered since.
    pub max_bytes: u64,
    pub segment_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub cursors: BTreeMap<String, Cursor>,
    /// Sorted, disjoint ranges that hold no readable event and are already accounted for.
    holes: Vec<(Mark, Mark)>,
    /// By the number of a segment that is set aside.
    pub set_aside: BTreeMap<u64, SetAside>,
    pub losses: Losses,
    pub overdraft: Option<Overdraft>,
}

impl Progress {
    /// The oldest place that any output, even a removed one, may still read from.
    pub fn floor(&self) -> Option<Mark> {
        self.cursors.values().map(|cursor| cursor.mark).min()
    }

    /// The oldest event whose loss would leave an output without it.
    pub fn owed_floor(&self) -> Option<Mark> {
        let owed = self.cursors.values().filter(|cursor| !cursor.excused);
        owed.map(|cursor| cursor.mark).min().or(self.floor())
    }

    /// The oldest place that an output may hold against new events.
    pub fn required_floor(&self) -> Option<Mark> {
        let required = self
            .cursors
            .values()
            .filter(|c| c.removal.is_none() && c.skipped.is_none());
        required.map(|cursor| cursor.mark).min()
    }

    /// What lies between two marks, outside the holes.
    pub fn amount(&self, from: Mark, to: Mark) -> Loss {
        let mut amount = Loss::between(from, to);
        for (start, end) in &self.holes {
            amount.subtract(Loss::between(from.max(*start), to.min(*end)));
        }
        amount
    }

    pub fn add_hole(&mut self, mut from: Mark, mut to: Mark) {
        if to.sequence <= from.sequence {
            return;
        }
        self.holes.retain(|(start, end)| {
            let touches = start.sequence <= to.sequence && from.sequence <= end.sequence;
            if touches {
                (from, to) = (from.min(*start), to.max(*end));
            }
            !touches
        });
        let index = self.holes.partition_point(|(start, _)| *start < from);
        self.holes.insert(index, (from, to));
        let size = |index: &usize| Loss::between(self.holes[*index].0, self.holes[*index].1).events;
        if self.holes.len() > MAX_HOLES
            && let Some(smallest) = (0..self.holes.len()).min_by_key(size)
        {
            self.holes.remove(smallest);
        }
    }

    /// The end of the hole that begins at or spans this mark, or else the mark itself.
    pub fn past_hole(&self, mark: Mark) -> Mark {
        let spans =
            |(start, end): &&(Mark, Mark)| (start.sequence..end.sequence).contains(&mark.sequence);
        self.holes.iter().find(spans).map_or(mark, |(_, end)| *end)
    }

    /// Takes a range out of the holes, because its events can be read after all.
    pub fn fill_hole(&mut self, from: Mark, to: Mark) {
        for (start, end) in std::mem::take(&mut self.holes) {
            self.add_hole(start, end.min(from));
            self.add_hole(start.max(to), end);
        }
    }

    pub fn forget_passed_holes(&mut self) {
        let floor = self.floor().unwrap_or_default();
        self.holes.retain(|(_, end)| end.sequence > floor.sequence);
    }

    /// Counts a range as lost, once however many outputs meet it.
    pub fn lose(&mut self, reason: &'static str, from: Mark, to: Mark) -> Option<Notice> {
        let loss = self.amount(from, to);
        self.add_hole(from, to);
        self.count(reason, loss)
    }

    fn count(&mut self, reason: &'static str, loss: Loss) -> Option<Notice> {
        (loss.events > 0).then(|| {
            add_loss(&mut self.losses, reason, loss);
            Notice::Lost { reason, loss }
        })
    }

    /// Brings the cursors in line with the outputs of this run.
    pub fn adopt(&mut self, options: &Options, start: Mark, end: Mark, now_ns: i64) -> Vec<Notice> {
        let owed = |c: &&Cursor| c.removal.is_none_or(|r| c.mark < r.owed_until);
        let oldest_owed = self.cursors.values().filter(owed).map(|c| c.mark).min();
        let mut newcomers = Vec::new();
        for name in &options.outputs {
            let cursor = self.cursors.entry(name.clone()).or_insert(Cursor {
                mark: oldest_owed.unwrap_or(start),
                removal: None,
                excused: true,
                skipped: None,
            });
            cursor.skipped = options.optional_outputs.contains(name).then_some(0);
            if cursor.excused || cursor.removal.is_some() {
                newcomers.push(cursor.mark);
            }
            if options.whole_pipeline {
                (cursor.removal, cursor.excused) = (None, false);
            }
        }
        if !options.whole_pipeline {
            return Vec::new();
        }
        let mut notices = Vec::new();
        let taken_over_from = newcomers.into_iter().min();
        let others = self.cursors.keys().filter(|n| !options.outputs.contains(n));
        for name in others.cloned().collect::<Vec<_>>() {
            notices.extend(self.remove_output(name, taken_over_from, end, now_ns));
        }
        // One that is owed nothing would only keep delivered text on disk.
        self.cursors.retain(|_, cursor| owed(&&*cursor));
        notices
    }

    fn remove_output(
        &mut self,
        name: String,
        taken_over_from: Option<Mark>,
        end: Mark,
        now_ns: i64,
    ) -> Option<Notice> {
        let cursor = self.cursors.get_mut(&name)?;
        // An added or restored output that starts at or before this one takes the backlog over.
        cursor.excused |= taken_over_from.is_some_and(|mark| mark <= cursor.mark);
        if cursor.removal.is_some() {
            return None;
        }
        cursor.removal = Some(Removal {
            time_ns: now_ns,
            owed_until: end,
        });
        let (mark, excused) = (cursor.mark, cursor.excused);
        let events = self.amount(mark, end).events;
        (events > 0 && !excused).then_some(Notice::OutputRemoved {
            output: name,
            events,
        })
    }

    /// Moves removed outputs up to `to`, counting what they were owed.
    pub fn forfeit_removed(&mut self, to: Mark) -> Vec<Notice> {
        let names: Vec<_> = self.cursors.keys().cloned().collect();
        names.iter().filter_map(|n| self.forfeit(n, to)).collect()
    }

    /// Moves optional outputs up to `to`, counting what each misses.
    pub fn skip_optional(&mut self, to: Mark) -> Option<Notice> {
        let (mut cursors, mut total) = (std::mem::take(&mut self.cursors), Loss::default());
        for cursor in cursors.values_mut() {
            if let Some(skipped) = &mut cursor.skipped {
                let loss = self.amount(cursor.mark, to);
                *skipped += loss.events;
                total.add(loss);
                cursor.mark = cursor.mark.max(to);
            }
        }
        self.cursors = cursors;
        self.count(reason::OUTPUT_SKIPPED, total)
    }

    /// Forgets the removed outputs whose grace period is over.
    pub fn expire_removed(&mut self, grace: Duration, now_ns: i64) -> Vec<Notice> {
        let mut removed: Vec<_> = (self.cursors.iter())
            .filter_map(|(name, cursor)| Some((cursor.removal?, name.clone())))
            .collect();
        removed.sort_by_key(|(removal, _)| removal.time_ns);
        let surplus = removed.len().saturating_sub(MAX_REMOVED_OUTPUTS);
        let mut notices = Vec::new();
        for (index, (removal, name)) in removed.into_iter().enumerate() {
            if index < surplus || elapsed(removal.time_ns, now_ns) >= grace {
                notices.extend(self.forfeit(&name, removal.owed_until));
                self.cursors.remove(&name);
            }
        }
        notices
    }

    fn forfeit(&mut self, name: &str, to: Mark) -> Option<Notice> {
        let cursor = self.cursors.get_mut(name)?;
        let (from, owed_until) = (cursor.mark, cursor.removal?.owed_until);
        cursor.mark = from.max(to);
        if cursor.excused {
            return None;
        }
        self.count(
            reason::OUTPUT_REMOVED,
            self.amount(from, to.min(owed_until)),
        )
    }

    /// The most that the state record needs, with every list at its bound.
    pub fn max_encoded_len(&self) -> u64 {
        BOUNDED_LISTS_BYTES + self.set_aside.len() as u64 * SetAside::MAX_ENTRY_BYTES
    }

    /// The state record. Its `tail` seals the last commit, which no later frame vouches for.
    pub fn encode(&self, tail: Tail) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_tail(tail);
        out.put_losses(&self.losses);
        out.put_varint(self.cursors.len() as u64);
        for (name, cursor) in &self.cursors {
            out.put_bytes(name.as_bytes());
            out.put_mark(cursor.mark);
            let removed = u8::from(cursor.removal.is_some()) * FLAG_REMOVED;
            out.push(removed | (u8::from(cursor.excused) * FLAG_EXCUSED));
            if let Some(removal) = cursor.removal {
                out.put_signed(removal.time_ns);
                out.put_mark(removal.owed_until);
            }
        }
        out.put_varint(self.holes.len() as u64);
        for (start, end) in &self.holes {
            out.put_mark(*start);
            out.put_mark(*end);
        }
        out.put_varint(self.set_aside.len() as u64);
        for (number, range) in &self.set_aside {
            out.put_varint(*number);
            range.encode(&mut out);
        }
        if let Some(overdraft) = self.overdraft {
            out.put_varint(overdraft.max_bytes);
            out.put_varint(overdraft.segment_bytes);
        }
        out
    }

    pub fn decode(body: &[u8]) -> Option<(Tail, Self)> {
        let mut take = Take(body);
        let tail = take.tail()?;
        let progress = Self {
            losses: take.list(Take::loss)?,
            cursors: take.list(decode_cursor)?,
            holes: take.list(|take| Some((take.mark()?, take.mark()?)))?,
            set_aside: take.list(|take| Some((take.varint()?, SetAside::decode(take)?)))?,
            overdraft: decode_overdraft(&mut take),
        };
        Some((tail, progress))
    }
}

fn decode_overdraft(take: &mut Take<'_>) -> Option<Overdraft> {
    Some(Overdraft {
        max_bytes: take.varint()?,
        segment_bytes: take.varint()?,
    })
}

fn decode_cursor(take: &mut Take<'_>) -> Option<(String, Cursor)> {
    let (name, mark, flags) = (take.text()?.to_owned(), take.mark()?, take.u8()?);
    let removal = match flags & FLAG_REMOVED {
        0 => None,
        _ => Some(Removal {
            time_ns: take.signed()?,
            owed_until: take.mark()?,
        }),
    };
    let cursor = Cursor {
        mark,
        removal,
        excused: flags & FLAG_EXCUSED != 0,
        skipped: None,
    };
    Some((name, cursor))
}

/// Zero if the clock has been set back.
pub(crate) fn elapsed(since_ns: i64, now_ns: i64) -> Duration {
    Duration::from_nanos(now_ns.saturating_sub(since_ns).max(0) as u64)
}
