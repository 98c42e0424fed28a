//! Reads a store without changing it, whether or not another process is writing to it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::count::Count;
use super::reason;
use super::segment::{Page, Segment};
use super::state::Survey;
use crate::disk::Folder;
use crate::mark::add_loss;
use crate::{Disk, Loss, Losses, Result};

pub struct Browser {
    folder: Folder,
    unread: VecDeque<Segment>,
    /// The store's losses, which are complete once every page has been read.
    pub losses: Losses,
    /// Segments of a format version that this build cannot read.
    pub unknown_segments: usize,
}

impl Browser {
    pub fn new(disk: Arc<dyn Disk>) -> Result<Self> {
        let folder = Folder::new(disk);
        let survey = Survey::take(&folder)?;
        Ok(Self {
            folder,
            unread: survey.segments.into(),
            losses: survey.state.losses,
            unknown_segments: survey.unknown.len(),
        })
    }

    pub fn next_page(&mut self) -> Result<Option<Page>> {
        while let Some(mut segment) = self.unread.pop_front() {
            match segment.read(&self.folder) {
                Err(error) if error.is_not_found() => self.follow_rewrites(&segment)?,
                result => {
                    segment.add_losses_to(&mut self.losses);
                    return result.map(Some);
                }
            }
        }
        Ok(None)
    }

    /// The writer has removed this file, and may have moved its letters to another.
    fn follow_rewrites(&mut self, gone: &Segment) -> Result<()> {
        let last = self.unread.back().unwrap_or(gone).name.number;
        self.unread = Survey::take(&self.folder)?.segments.into();
        (self.unread).retain(|segment| segment.name > gone.name && segment.name.number <= last);
        Ok(())
    }
}

/// Reads the whole store for its losses, with those of deleted files that no writer has counted yet.
///
/// `disk` is `None` if the store's folder is gone, and `parent` is the folder above it.
pub fn stored_losses(disk: Option<Arc<dyn Disk>>, parent: Arc<dyn Disk>) -> Result<Losses> {
    let parent = Folder::new(parent);
    let (count, _) = Count::read(&parent)?;
    let (mut losses, mut held) = (Losses::new(), Loss::default());
    if let Some(disk) = disk {
        let folder = Folder::new(disk.clone());
        let before = Survey::take(&folder)?;
        let mut browser = Browser::new(disk)?;
        while let Some(page) = browser.next_page()? {
            held.add(page.letters().map(|letter| letter.amount()).sum());
        }
        losses = browser.losses;
        // Letters that a writer moves meanwhile would seem to be missing.
        let is_steady =
            Survey::take(&folder)?.state == before.state && Count::read(&parent)?.0 == count;
        if before.count_is_stale || !is_steady {
            return Ok(losses);
        }
    }
    count.restore(&mut losses);
    if let Some(missing) = count.missing(losses.values().copied().chain([held]).sum()) {
        add_loss(&mut losses, reason::DAMAGED, missing);
    }
    Ok(losses)
}
