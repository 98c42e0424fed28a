//! Lets cursors pass segments that are set aside, and takes them back once those can be read.
//!
//! Those are segments of an unknown version, and segments whose end a read error hides.

use crate::Result;
use crate::disk::Folder;
use crate::format::wire::{Put, Take};
use crate::log::Log;
use crate::mark::{Mark, Tail};
use crate::scan::{Item, Scanner};
use crate::survey::Found;

/// The events of an unreadable segment that some output had not had when it was first met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SetAside {
    from: Mark,
    until: Mark,
    /// It was the newest segment, so it may hold events beyond `until`.
    open_ended: bool,
}

impl SetAside {
    /// With the segment's number.
    pub const MAX_ENTRY_BYTES: u64 = 51;

    pub fn holds_events(&self) -> bool {
        self.open_ended || self.from.sequence < self.until.sequence
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_mark(self.from);
        out.put_mark(self.until);
        out.push(self.open_ended.into());
    }

    pub fn decode(take: &mut Take<'_>) -> Option<Self> {
        Some(Self {
            from: take.mark()?,
            until: take.mark()?,
            open_ended: take.u8()? != 0,
        })
    }
}

/// Where new events begin after an unreadable newest segment: beyond all that it can hold.
pub(crate) fn clear_of(first: Mark) -> Mark {
    first.advanced(1 << 36, 1 << 44)
}

/// Whether an earlier start went on without knowing where this segment's events end. `limit` is the
/// sequence number that follows the segment.
pub(crate) fn is_open_ended(log: &Log, found: &Found, limit: u64) -> bool {
    let range = log.progress.set_aside.get(&found.name.number);
    range.is_some_and(|range| range.open_ended) || limit == clear_of(found.first).sequence
}

/// `sealed` is the tail that the records gave.
pub(crate) fn reconcile(
    folder: &Folder,
    log: &mut Log,
    found: &[Found],
    sealed: Tail,
) -> Result<()> {
    take_back_readable(folder, log, found)?;
    let floor = log.progress.floor().unwrap_or_default();
    for (index, this) in found.iter().enumerate() {
        let first = this.first;
        let limit = found
            .get(index + 1)
            .map_or(log.tail.mark, |next| next.first);
        // Told from the marks alone, since a crash may come before the state has been saved.
        let jumped = limit.sequence == clear_of(first).sequence;
        let is_sealed = sealed.segment == this.name.number && sealed.mark < limit;
        if this.is_set_aside() {
            let until = match (jumped, is_sealed) {
                (false, _) => limit,
                (true, true) => sealed.mark,
                (true, false) => first,
            };
            let range = log.progress.set_aside.entry(this.name.number);
            let range = *range.or_insert(SetAside {
                from: floor.max(first),
                until,
                open_ended: jumped,
            });
            let end = match range.open_ended {
                true => clear_of(first),
                false => range.until,
            };
            log.progress.add_hole(first, end);
        } else if jumped && log.progress.amount(floor.max(first), limit).events >= 1 << 35 {
            let end = last_mark(folder, this)?.unwrap_or(first);
            log.progress.add_hole(end, limit);
        }
    }
    Ok(())
}

/// Owes the outputs again what was set aside. If its segment is gone, readers count it as lost.
fn take_back_readable(folder: &Folder, log: &mut Log, found: &[Found]) -> Result<()> {
    let mut owed = Vec::new();
    for (number, range) in log.progress.set_aside.clone() {
        let index = found.binary_search_by_key(&number, |found| found.name.number);
        let segment = index.ok().map(|index| &found[index]);
        if segment.is_some_and(Found::is_set_aside) {
            continue;
        }
        log.progress.set_aside.remove(&number);
        let mut until = range.until;
        if let Some(segment) = segment.filter(|_| range.open_ended) {
            until = until.max(last_mark(folder, segment)?.unwrap_or_default());
        }
        if range.from.sequence < until.sequence {
            owed.push((range.from, until));
        }
    }
    let progress = &mut log.progress;
    let Some(oldest) = owed.iter().map(|(from, _)| *from).min() else {
        return Ok(());
    };
    // What every output has passed since then may have been removed, and is not lost.
    progress.add_hole(oldest, progress.floor().unwrap_or_default());
    for (from, until) in owed {
        progress.fill_hole(from, until);
    }
    for cursor in progress.cursors.values_mut() {
        cursor.mark = cursor.mark.min(oldest);
    }
    Ok(())
}

fn last_mark(folder: &Folder, found: &Found) -> Result<Option<Mark>> {
    let mut scanner = Scanner::new(folder, found.name);
    let mut last = None;
    while let Some(item) = scanner.next(found.len)? {
        if let Item::Frame { header, .. } = item {
            last = Some(header.end());
        }
    }
    Ok(last)
}
