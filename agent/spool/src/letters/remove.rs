//! Takes letters out: by marking them in place, or by rewriting their segment without them.

use super::format::{Appender, HEADER_LEN, MARK_OFFSET, Name, PURGED, REPLAYED};
use super::segment::{Page, Segment};
use super::store::{Chore, Store};
use super::{Letter, reason};
use crate::mark::add_loss;
use crate::{Loss, Result};

impl Store {
    /// Durably removes the chosen letters of one segment, which have been delivered.
    pub fn remove(&mut self, number: u64, chosen: impl Fn(&Letter<'_>) -> bool) -> Result<()> {
        let Some((index, page)) = self.read_to_change(number)? else {
            return Ok(());
        };
        let delivered = page.letters().filter(&chosen);
        self.lower_count(delivered.map(|letter| letter.amount()).sum())?;
        if page.letters().all(|letter| chosen(&letter)) {
            self.retire(index, None);
            return self.finish_chores();
        }
        self.mark(index, page, REPLAYED, chosen)
    }

    /// Durably discards the chosen letters of one segment, counts them, and returns how many.
    /// Unless the disk is full, their text goes with them.
    pub fn purge(&mut self, number: u64, chosen: impl Fn(&Letter<'_>) -> bool) -> Result<u64> {
        let Some((index, page)) = self.read_to_change(number)? else {
            return Ok(0);
        };
        let loss: Loss = page.letters().filter(&chosen).map(|l| l.amount()).sum();
        if loss.events == 0 {
            return Ok(0);
        }
        match self.copy(index, &page, |letter| !chosen(letter)) {
            Ok(survivors) => {
                add_loss(&mut self.state.losses, reason::PURGED, loss);
                self.retire(index, survivors);
                self.finish_chores()?;
            }
            Err(error) if error.is_disk_full() => {
                self.finish_chores()?;
                self.mark(index, page, PURGED, chosen)?;
            }
            Err(error) => return Err(error),
        }
        // The next check of the files tries again.
        let _ = self.save_count();
        Ok(loss.events)
    }

    /// Rewrites one segment that still has the bytes of removed letters. Returns whether there
    /// was one.
    pub fn compact_one(&mut self) -> Result<bool> {
        self.finish_chores()?;
        let index = self.segments.iter().position(|s| s.compact_len() < s.len);
        match index {
            Some(index) => self.rewrite(index)?,
            None => self.restore_reserve(),
        }
        Ok(index.is_some())
    }

    /// Returns how many segments it rewrote.
    pub(super) fn rewrite_where(&mut self, wanted: impl Fn(&Segment) -> bool) -> Result<usize> {
        self.finish_chores()?;
        let mut count = 0;
        for index in (0..self.segments.len()).rev() {
            if wanted(&self.segments[index]) {
                self.rewrite(index)?;
                count += 1;
            }
        }
        Ok(count)
    }

    fn rewrite(&mut self, index: usize) -> Result<()> {
        let page = self.read_at(index)?;
        let survivors = self.copy(index, &page, |_| true)?;
        self.retire(index, survivors);
        self.finish_chores()
    }

    fn read_to_change(&mut self, number: u64) -> Result<Option<(usize, Page)>> {
        self.finish_chores()?;
        self.size_to_hold = 0;
        let index = (self.segments).binary_search_by_key(&number, |s| s.name.number);
        let read = |index| Ok((index, self.read_at(index)?));
        index.ok().map(read).transpose()
    }

    fn mark(
        &mut self,
        index: usize,
        page: Page,
        mark: [u8; 4],
        chosen: impl Fn(&Letter<'_>) -> bool,
    ) -> Result<()> {
        let placed = page.placed().filter(|(letter, _)| chosen(letter));
        let offsets = placed.map(|(_, payload)| payload.start - HEADER_LEN + MARK_OFFSET);
        let offsets: Vec<usize> = offsets.collect();
        let name = self.segments[index].name.to_string();
        let written = self.with_reserve(|store| {
            let mut file = store.folder.open(&name)?;
            let written = (offsets.iter()).try_for_each(|at| file.write(*at as u64, &mark));
            file.sync().and(written)
        });
        if written.is_err() {
            // The cache may show marks that the device does not have.
            self.folder.evict(&name);
            self.draw_line();
            let _ = self.read_at(index);
            return written;
        }
        let mut bytes = page.bytes;
        for at in offsets {
            bytes[at..at + mark.len()].copy_from_slice(&mark);
        }
        self.segments[index].scan(bytes);
        Ok(())
    }

    /// Writes the segment's next revision, which counts for nothing until this one is retired.
    fn copy(
        &mut self,
        index: usize,
        page: &Page,
        survives: impl Fn(&Letter<'_>) -> bool,
    ) -> Result<Option<Segment>> {
        let old = self.segments[index].name;
        let name = Name {
            number: old.number,
            revision: old.revision.saturating_add(1),
            salt: self.folder.random()?,
        };
        let mut segment = Segment::new(name, 0);
        let mut appender = Appender::new(name.salt, 0, Loss::default());
        for (letter, payload) in page.placed().filter(|(letter, _)| survives(letter)) {
            segment.hold(&letter, payload.len());
            appender.push(&page.bytes[payload], letter.event.text.len());
        }
        if segment.held.is_empty() {
            return Ok(None);
        }
        appender.push_seal();
        let written = self.folder.open(&name.to_string()).and_then(|mut file| {
            file.prefer_in_place();
            file.write(0, &appender.bytes)?;
            file.sync()?;
            self.folder.sync_folder()
        });
        if let Err(error) = written {
            self.chores.push(Chore::Remove(name.to_string()));
            let _ = self.finish_chores();
            return Err(error);
        }
        segment.len = appender.bytes.len() as u64;
        (segment.written, segment.is_sealed) = (appender.written, true);
        Ok(Some(segment))
    }

    /// Decides that a segment's file is to go. The chores then make it so.
    pub(super) fn retire(&mut self, index: usize, successor: Option<Segment>) {
        let old = match successor {
            Some(successor) => std::mem::replace(&mut self.segments[index], successor),
            None => self.segments.remove(index),
        };
        old.add_losses_to(&mut self.state.losses);
        self.state.retired = old.name.to_string();
        self.chores.push(Chore::Remove(old.name.to_string()));
        self.chores.push(Chore::SaveState);
    }
}
