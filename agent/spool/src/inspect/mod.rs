//! Looks into a spool without changing it, whether or not an agent is running.

mod repair;
mod verify;

use std::sync::Arc;

use crate::disk::{Folder, allocated};
use crate::ledger::Ledger;
use crate::log::Shared;
use crate::progress::Progress;
use crate::survey::Survey;
use crate::{Disk, Loss, Mark, Monitor, Notice, Options, Reader, Result};

pub use repair::{discard_unreadable_blocks, repair};
pub use verify::{Findings, verify};

#[derive(Clone, Debug)]
pub struct SegmentInfo {
    pub file: String,
    pub first: Mark,
    /// Its events, less those known to be lost.
    pub held: Loss,
    pub disk_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct CursorInfo {
    pub output: String,
    pub mark: Mark,
    /// Whether the output has been taken out of the pipeline.
    pub removed: bool,
}

/// A spool as it was at one moment.
pub struct Snapshot {
    shared: Arc<Shared>,
    spool_id: u128,
    ledger: Ledger,
    progress: Progress,
}

impl Snapshot {
    pub fn take(disk: Arc<dyn Disk>) -> Result<Self> {
        let folder = Folder::new(disk);
        let files = folder.list()?;

        let mut survey = steady_survey(&folder)?;
        let missing = missing_segments(&survey);
        survey.log.notify(missing);
        let all_bytes: u64 = files.iter().map(|file| allocated(file.len)).sum();
        survey.log.other_bytes = all_bytes.saturating_sub(survey.log.segment_bytes());
        Ok(Self {
            spool_id: survey.spool_id,
            ledger: survey.ledger,
            progress: survey.log.progress.clone(),
            shared: Shared::new(folder, survey.log),
        })
    }

    pub fn spool_id(&self) -> u128 {
        self.spool_id
    }

    pub fn segments(&self) -> Vec<SegmentInfo> {
        let log = self.shared.log();
        let described = log
            .segments
            .iter()
            .enumerate()
            .filter_map(|(index, segment)| {
                Some(SegmentInfo {
                    file: segment.name.to_string(),
                    first: segment.first,
                    held: log.progress.amount(segment.first, log.extent(index)?.limit),
                    disk_bytes: allocated(segment.file_len),
                })
            });
        described.collect()
    }

    pub fn cursors(&self) -> Vec<CursorInfo> {
        let log = self.shared.log();
        let described = log
            .progress
            .cursors
            .iter()
            .map(|(output, cursor)| CursorInfo {
                output: output.clone(),
                mark: cursor.mark,
                removed: cursor.removal.is_some(),
            });
        described.collect()
    }

    pub fn positions(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.ledger.positions()
    }

    pub fn monitor(&self) -> Monitor {
        Monitor::new(self.shared.clone(), Options::new(u64::MAX, Vec::new()))
    }

    /// What the spool could hold now under these options, which its files do not record.
    pub fn capacity_bytes(&self, options: &Options) -> u64 {
        self.shared.capacity_bytes(options)
    }

    /// What the output has not acknowledged, or with `None` what any output has not.
    pub fn backlog(&self, output: Option<&str>) -> Result<(Mark, Mark)> {
        let log = self.shared.log();

        let from = match output {
            Some(output) => log.cursor(output)?,
            None => log.progress.owed_floor().unwrap_or(log.start()),
        };
        Ok((from, log.tail.mark))
    }

    /// The events between two marks that were not known to be lost when the snapshot was taken.
    pub fn amount(&self, from: Mark, to: Mark) -> Loss {
        self.progress.amount(from, to)
    }

    /// A reader that moves no cursor.
    pub fn reader(&self, from: Mark) -> Reader {
        Reader::new(self.shared.clone(), None, from)
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.shared.log().notices)
    }
}

/// Those that held undelivered events whose loss has not been counted.
fn missing_segments(survey: &Survey) -> Vec<Notice> {
    let progress = &survey.log.progress;
    let floor = progress.owed_floor().unwrap_or(survey.log.start());
    let at = |sequence| Mark { sequence, bytes: 0 };
    let orphans = survey.orphans.iter().filter(|name| {
        let first = name.first_sequence;
        first > floor.sequence && progress.past_hole(at(first - 1)).sequence < first
    });
    orphans
        .map(|name| Notice::MissingSegment {
            before: name.to_string(),
        })
        .collect()
}

/// A copy that a running agent is overwriting looks damaged for a moment, so look again.
fn steady_survey(folder: &Folder) -> Result<Survey> {
    for _ in 0..3 {
        let survey = Survey::take(folder)?;
        let is_copy = |notice: &Notice| matches!(notice, Notice::DamagedCopy { .. });
        if !survey.log.notices.iter().any(is_copy) {
            return Ok(survey);
        }
    }
    Survey::take(folder)
}
