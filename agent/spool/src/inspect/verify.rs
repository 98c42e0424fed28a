//! Checks every frame of a spool.

use std::sync::Arc;

use super::{Snapshot, missing_segments, steady_survey};
use crate::disk::Folder;
use crate::format::frame::FrameHeader;
use crate::format::updates::Updates;
use crate::log::{DamagedSpan, Extent};
use crate::scan::{Item, Scanner};
use crate::{Disk, Frame, Loss, Mark, Notice, Result};

#[derive(Debug, Default)]
pub struct Findings {
    pub frames: u64,
    pub events: u64,
    /// What is wrong with the files.
    pub damage: Vec<Notice>,
    /// Undelivered events that are gone, and have not been counted as lost yet.
    pub missing: Loss,
    /// Where in the log those were.
    pub gaps: Vec<(Mark, Mark)>,
    /// What is worth knowing, and is not damage.
    pub remarks: Vec<Notice>,
    pub(super) spans: Vec<DamagedSpan>,
}

impl Findings {
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.missing.events == 0
    }
}

/// `progress` is given the bytes checked so far, and their total.
pub fn verify(disk: Arc<dyn Disk>, mut progress: impl FnMut(u64, u64)) -> Result<Findings> {
    let snapshot = Snapshot::take(disk)?;
    let folder = &snapshot.shared.folder;
    let (extents, start, end) = {
        let log = snapshot.shared.log();
        let extents: Vec<_> = (0..).map_while(|index| log.extent(index)).collect();
        let start = log
            .progress
            .floor()
            .map_or(log.start(), |floor| floor.min(log.start()));
        (extents, start, log.tail.mark)
    };
    let mut check = Check {
        findings: Findings::default(),
        next: start,
        gaps: Vec::new(),
    };
    let (total, mut done) = (extents.iter().map(|extent| extent.end).sum(), 0);
    for extent in extents {
        check.segment(folder, extent)?;
        done += extent.end;
        progress(done, total);
    }
    check.reach(end);
    check.conclude(folder)
}

struct Check {
    findings: Findings,
    next: Mark,
    gaps: Vec<(Mark, Mark)>,
}

impl Check {
    fn segment(&mut self, folder: &Folder, extent: Extent) -> Result<()> {
        let mut scanner = Scanner::new(folder, extent.name);
        while let Some(item) = scanner.next(extent.end)? {
            let offset = match item {
                Item::Garbage { offset, .. } => offset,
                Item::Frame { header, .. } if header.end().sequence > extent.limit.sequence => {
                    continue;
                }
                Item::Frame { offset, header } => {
                    let payload = scanner.payload(offset, &header, extent.end)?;
                    if payload.is_some_and(|payload| decodes(&header, payload)) {
                        self.count(&header);
                        continue;
                    }
                    offset
                }
            };
            self.findings.spans.push(DamagedSpan {
                segment: extent.name,
                offset,
                len: scanner.offset - offset,
            });
        }
        folder.evict(&extent.name.to_string());
        Ok(())
    }

    fn count(&mut self, header: &FrameHeader) {
        self.findings.frames += 1;
        if header.contents.event_count > 0 {
            self.findings.events += u64::from(header.contents.event_count);
            self.reach(header.first);
            self.next = self.next.max(header.end());
        }
    }

    fn reach(&mut self, mark: Mark) {
        if mark.sequence > self.next.sequence {
            self.gaps.push((self.next, mark));
        }
    }

    /// A running agent may have delivered and removed segments meanwhile, which is no damage.
    fn conclude(self, folder: &Folder) -> Result<Findings> {
        let Self {
            mut findings, gaps, ..
        } = self;
        let mut now = steady_survey(folder)?;
        if let Some((_, error)) = now.read_errors.pop_first() {
            return Err(error);
        }
        let floor = now.log.progress.owed_floor().unwrap_or_default();
        for (from, to) in gaps {
            let amount = now.log.progress.amount(from.max(floor), to);
            findings.missing.add(amount);
            findings
                .gaps
                .extend((amount.events > 0).then_some((from.max(floor), to)));
        }
        let missing = missing_segments(&now);
        findings
            .spans
            .retain(|span| now.log.segments.iter().any(|s| s.name == span.segment));
        let is_damage =
            |n: &Notice| matches!(n, Notice::DamagedHeader { .. } | Notice::DamagedCopy { .. });
        (findings.damage, findings.remarks) = now.log.notices.into_iter().partition(is_damage);
        findings
            .damage
            .extend(findings.spans.iter().map(|span| Notice::DamagedFrame {
                file: span.segment.to_string(),
                offset: span.offset,
                len: span.len,
            }));
        findings
            .remarks
            .extend(now.torn.map(|torn| Notice::TornTail {
                file: torn.segment.to_string(),
                bytes: torn.len,
            }));
        // One that held only positions has cost nothing.
        findings
            .damage
            .extend(missing.into_iter().filter(|_| findings.missing.events > 0));
        Ok(findings)
    }
}

fn decodes(header: &FrameHeader, payload: &[u8]) -> bool {
    let updates = header.contents.unpack_updates(payload);
    updates.is_some_and(|raw| Updates::decode(&raw).is_some())
        && (header.contents.event_count == 0 || Frame::decode(header, payload, 0).is_some())
}
