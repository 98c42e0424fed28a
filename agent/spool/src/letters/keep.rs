//! Adds letters, within the store's limits.

use super::format::{self, Appender, HEADER_LEN, Name};
use super::segment::Segment;
use super::store::{Chore, Store};
use super::{Letter, reason};
use crate::disk::allocated;
use crate::mark::add_loss;
use crate::{Error, Loss, Result};

const SEAL_BYTES: u64 = HEADER_LEN as u64;
/// Appends are this small once the disk has been found full, to use what room there is.
const FULL_DISK_APPEND_BYTES: u64 = 2048;

/// How far [`Store::keep`] came.
#[derive(Debug)]
pub struct Kept {
    /// So many letters, from the first, are durable or durably counted as lost.
    pub count: usize,
    /// Why the others are not.
    pub refusal: Option<Refusal>,
}

#[derive(Debug)]
pub enum Refusal {
    Full,
    /// The disk's free space is down to the minimum.
    MinFreeSpace,
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The letters that one append will write.
struct Plan {
    /// Whether they go into the last segment, rather than a new one.
    extends: bool,
    payloads: Vec<Vec<u8>>,
}

impl Store {
    /// Stores one output's letters, in order, with one sync for each segment that they go into.
    pub fn keep(&mut self, letters: &[Letter<'_>]) -> Kept {
        let kept = self.keep_while_possible(letters);
        if kept.count > 0 {
            let taken = letters[..kept.count].iter().map(Letter::amount);
            self.count.total.add(taken.sum());
            // The letters are safe without it, and the next check of the files tries again.
            let _ = self.save_count();
        }
        kept
    }

    fn keep_while_possible(&mut self, letters: &[Letter<'_>]) -> Kept {
        let (mut count, mut append_bytes) = (0, u64::MAX);
        while count < letters.len() {
            match self.keep_some(&letters[count..], append_bytes) {
                Ok(kept) => count += kept,
                Err(Refusal::Failed(error))
                    if error.is_disk_full() && (append_bytes == u64::MAX) =>
                {
                    append_bytes = FULL_DISK_APPEND_BYTES;
                }
                Err(Refusal::Failed(error))
                    if error.is_disk_full() && self.lend_reserve(letters) => {}
                Err(refusal) => {
                    let refusal = Some(refusal);
                    return Kept { count, refusal };
                }
            }
        }
        let refusal = None;
        Kept { count, refusal }
    }

    fn lend_reserve(&mut self, letters: &[Letter<'_>]) -> bool {
        !self.is_optional(letters[0].output) && self.release_reserve()
    }

    fn is_optional(&self, output: &str) -> bool {
        self.limits.optional_outputs.iter().any(|o| o == output)
    }

    /// Takes one step: stores or discards some letters, or makes room and returns zero.
    fn keep_some(
        &mut self,
        letters: &[Letter<'_>],
        append_bytes: u64,
    ) -> std::result::Result<usize, Refusal> {
        self.finish_chores()?;
        let is_optional = self.is_optional(letters[0].output);
        let budget = self.limits.budget_bytes();
        self.check_last_segment();
        let room_in_store = budget.saturating_sub(self.used_bytes());
        let room_on_disk = self.room_on_disk()?;
        let mut room = room_in_store.min(room_on_disk);
        if is_optional {
            room = room.min((budget / 2).saturating_sub(self.optional_bytes()));
        }
        let mut plans = [true, false].into_iter();
        if let Some(plan) = plans.find_map(|e| self.plan(letters, e, room, append_bytes)) {
            return Ok(self.append(letters, &plan)?);
        }
        if self.rewrite_where(|s| allocated(s.compact_len()) < allocated(s.len))? > 0 {
            return Ok(0);
        }
        let most = if is_optional { budget / 2 } else { budget };
        let never_fits = self.plan(&letters[..1], false, most, 0).is_none();
        if never_fits && (is_optional || self.limits.drops_oldest) {
            return Ok(self.discard(&letters[..1])?);
        } else if is_optional {
            return Ok(self.discard(letters)?);
        } else if self.limits.drops_oldest && !self.segments.is_empty() {
            self.drop_oldest()?;
            return Ok(0);
        }
        // No purge could make room for it, so an empty store takes it beyond the limit.
        match self.plan(&letters[..1], false, u64::MAX, 0) {
            Some(plan) if never_fits && self.segments.is_empty() => {
                Ok(self.append(letters, &plan)?)
            }
            _ if room_on_disk < room_in_store => Err(Refusal::MinFreeSpace),
            _ => Err(Refusal::Full),
        }
    }

    /// How much the segments may grow before the disk's free space is down to the minimum.
    fn room_on_disk(&self) -> Result<u64> {
        let space = self.folder.space()?;
        if self.limits.min_free.of(space.total_bytes) == 0 {
            return Ok(u64::MAX);
        }
        // The allowance is not cut down to the free space, since the reserve may make room.
        let allowance = self.limits.working_allowance().max(self.size_to_hold);
        let allowance_left = allowance.saturating_sub(self.used_bytes());
        Ok(self.limits.min_free.room(space, 0).max(allowance_left))
    }

    /// Keeps letters out of a last segment that has been deleted or cut short, or is unreadable.
    fn check_last_segment(&mut self) {
        let Some(last) = self.segments.last().filter(|last| last.is_sealed) else {
            return;
        };
        let end = self.folder.read(&last.name.to_string(), last.len - 1, 1);
        if !end.is_ok_and(|bytes| bytes.len() == 1) {
            self.draw_line();
        }
    }

    /// The space of the segments that hold optional outputs' letters alone, and of those letters
    /// elsewhere.
    fn optional_bytes(&self) -> u64 {
        let share = |segment: &Segment| {
            let optional = || segment.held.iter().filter(|h| self.is_optional(&h.output));
            match optional().count() == segment.held.len() {
                true => allocated(segment.len),
                false => optional().map(|held| held.stored_bytes).sum(),
            }
        };
        self.segments.iter().map(share).sum()
    }

    /// `None` if not even the first letter fits.
    fn plan(&self, letters: &[Letter<'_>], extends: bool, room: u64, most: u64) -> Option<Plan> {
        let is_open = |s: &&Segment| s.is_sealed && s.name.number >= self.open_from;
        let (start, taken) = match extends {
            true => (self.segments.last().filter(is_open)).map(|s| (s.len, allocated(s.len)))?,
            false => (SEAL_BYTES, 0),
        };
        let (mut len, mut payloads) = (start, Vec::new());
        for letter in letters {
            let payload = format::encode(letter);
            len += (HEADER_LEN + payload.len()) as u64;
            let is_first = payloads.is_empty();
            if allocated(len) - taken > room
                || (len > self.limits.segment_bytes() && (extends || !is_first))
                || (len - start > most && !is_first)
            {
                break;
            }
            payloads.push(payload);
        }
        (!payloads.is_empty()).then_some(Plan { extends, payloads })
    }

    fn append(&mut self, letters: &[Letter<'_>], plan: &Plan) -> Result<usize> {
        if !plan.extends {
            let name = Name {
                number: self.state.next_number,
                revision: 0,
                salt: self.folder.random()?,
            };
            self.state.next_number += 1;
            self.segments.push(Segment::new(name, SEAL_BYTES));
        }
        let index = self.segments.len() - 1;
        if let Err(error) = self.write(index, letters, plan) {
            let name = self.segments[index].name;
            if plan.extends {
                self.chores.push(Chore::Cut { index });
                // A write that found no room harmed nothing, and a new segment needs more.
                if !matches!(
                    error,
                    Error::Io {
                        action: "write",
                        ..
                    }
                ) || !error.is_disk_full()
                {
                    self.draw_line();
                }
            } else {
                self.segments.pop();
                self.chores.push(Chore::Remove(name.to_string()));
            }
            let _ = self.finish_chores();
            return Err(error);
        }
        Ok(plan.payloads.len())
    }

    /// Writes over the segment's seal, syncs, and seals it again.
    fn write(&mut self, index: usize, letters: &[Letter<'_>], plan: &Plan) -> Result<()> {
        let segment = &mut self.segments[index];
        let start = segment.len - SEAL_BYTES;
        let mut appender = Appender::new(segment.name.salt, start, segment.written);
        for (letter, payload) in letters.iter().zip(&plan.payloads) {
            appender.push(payload, letter.event.text.len());
        }
        let end = appender.bytes.len();
        let mut file = self.folder.open(&segment.name.to_string())?;
        if !plan.extends {
            file.prefer_in_place();
        }
        file.write(start, &appender.bytes)?;
        file.sync()?;
        if !plan.extends {
            self.folder.sync_folder()?;
        }
        appender.push_seal();
        let sealed = file.write(start + end as u64, &appender.bytes[end..]);
        segment.is_sealed = sealed.is_ok();
        segment.len = start + appender.bytes.len() as u64;
        segment.written = appender.written;
        for (letter, payload) in letters.iter().zip(&plan.payloads) {
            segment.hold(letter, payload.len());
        }
        Ok(())
    }

    fn discard(&mut self, letters: &[Letter<'_>]) -> Result<usize> {
        let loss: Loss = letters.iter().map(Letter::amount).sum();
        self.change_state(|state| add_loss(&mut state.losses, reason::NO_ROOM, loss))?;
        Ok(letters.len())
    }

    fn drop_oldest(&mut self) -> Result<()> {
        // Others may have filled the disk, so the store holds its size rather than shrinking.
        self.size_to_hold = self.size_to_hold.max(self.used_bytes());
        for held in &self.segments[0].held {
            add_loss(&mut self.state.losses, reason::DROP_OLDEST, held.amount);
        }
        self.retire(0, None);
        self.finish_chores()
    }
}
