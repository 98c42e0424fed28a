//! Works out what a spool folder holds, without changing it. Recovery and the tools share this.

use std::collections::BTreeMap;

use crate::disk::{Folder, allocated};
use crate::format::FORMAT_VERSION;
use crate::format::segment::{self, SegmentHeader, SegmentName};
use crate::format::updates::Updates;
use crate::ledger::Ledger;
use crate::log::{DamagedSpan, Log, Segment};
use crate::mark::{Mark, Tail};
use crate::progress::Progress;
use crate::scan::{Item, Scanner};
use crate::twin::{self, FoundTwin};
use crate::versions;
use crate::{FileInfo, Notice, Result};

pub(crate) struct Survey {
    pub spool_id: u128,
    pub log: Log,
    pub ledger: Ledger,
    pub state: FoundTwin,
    pub checkpoint: FoundTwin,
    /// What both copies of the checkpoint cover, if they agree.
    pub checkpointed: Option<Tail>,
    pub highest_number: u64,
    /// The unfinished commit at the end of the last segment.
    pub torn: Option<DamagedSpan>,
    /// Segments whose creation was cut short: half a header and nothing else.
    pub stillborn: Vec<SegmentName>,
    /// Segments whose predecessor is not there.
    pub orphans: Vec<SegmentName>,
    /// The disk use of the segments that are left untouched.
    pub unreadable_bytes: u64,
}

pub(crate) struct Found {
    pub name: SegmentName,
    pub len: u64,
    pub header: Option<SegmentHeader>,
}

impl Found {
    pub fn unknown_version(&self) -> Option<u16> {
        let version = self.header?.version;
        (version != FORMAT_VERSION).then_some(version)
    }
}

pub(crate) fn segment_names(files: &[FileInfo]) -> Vec<(SegmentName, u64)> {
    let named = files
        .iter()
        .filter_map(|f| Some((SegmentName::parse(&f.name)?, f.len)));
    let mut names: Vec<_> = named.collect();
    names.sort();
    names
}

impl Survey {
    pub fn take(folder: &Folder) -> Result<Self> {
        let files = folder.list()?;
        let mut state = FoundTwin::read(folder, twin::STATE, &files)?;
        let mut checkpoint = FoundTwin::read(folder, twin::CHECKPOINT, &files)?;
        // Listed after the records were read, so that a running agent's log is never behind them.
        let mut found = read_headers(folder, &folder.list()?)?;
        let highest_number = found.last().map_or(0, |f| f.name.number);

        let is_stillborn = |f: &mut Found| f.header.is_none() && f.len <= segment::HEADER_LEN;
        let stillborn = found.extract_if(.., is_stillborn).map(|f| f.name).collect();

        let spool_id = match elect_id(&found, &state, &checkpoint) {
            Some(id) => id,
            None => u128::from(folder.random()?) << 64 | u128::from(folder.random()?),
        };
        let (sealed, progress) = state.decode(spool_id, Progress::decode).unwrap_or_default();
        let (covered, ledger) = checkpoint
            .decode_blocks(spool_id, Ledger::decode)
            .unwrap_or_default();
        let mut survey = Self {
            spool_id,
            log: Log::default(),
            ledger,
            checkpointed: checkpoint.copies_agree().then_some(covered),
            highest_number,
            torn: None,
            stillborn,
            orphans: Vec::new(),
            unreadable_bytes: 0,
            state,
            checkpoint,
        };
        survey.log.progress = progress;
        let sealed = sealed.max(covered);
        survey.log.tail = sealed;

        survey.leave_out_foreign(&mut found);
        let is_there = |number| {
            found
                .binary_search_by_key(&number, |f| f.name.number)
                .is_ok()
        };
        let headers = found.iter().filter_map(|found| found.header);
        survey.orphans.extend(
            headers
                .filter(|h| !is_there(h.previous_number))
                .map(|h| h.name()),
        );
        survey.place_segments(folder, &found)?;
        survey.find_tail(folder, found.last())?;
        versions::reconcile(folder, &mut survey.log, &found, sealed)?;
        survey.replay_updates(folder, covered)?;
        survey.highest_number = highest_number.max(survey.log.tail.segment);
        survey.log.input_losses = survey.ledger.losses.clone();

        // Both records are saved before the first segment is removed.
        let expected = survey.log.start().sequence > 0;
        survey.log.notify(survey.state.damage(expected));
        survey.log.notify(survey.checkpoint.damage(expected));
        Ok(survey)
    }

    fn leave_untouched(&mut self, found: &Found, notice: Notice) {
        self.unreadable_bytes += allocated(found.len);
        self.log.unreadable_segments += 1;
        self.log.notify([notice]);
    }

    fn leave_out_foreign(&mut self, found: &mut Vec<Found>) {
        found.retain(|segment| {
            let ours = segment.header.is_none_or(|h| h.spool_id == self.spool_id);
            if !ours {
                let file = segment.name.to_string();
                self.leave_untouched(segment, Notice::Foreign { file });
            }
            ours
        });
    }

    /// Decides where each readable segment begins and ends.
    fn place_segments(&mut self, folder: &Folder, found: &[Found]) -> Result<()> {
        for (index, this) in found.iter().enumerate() {
            let file = this.name.to_string();
            if let Some(version) = this.unknown_version() {
                self.leave_untouched(this, Notice::UnknownVersion { file, version });
                continue;
            }
            let first = match this.header {
                Some(header) => header.first,
                None => self.first_mark_without_header(folder, this)?,
            };
            if this.header.is_none() {
                self.log.notify([Notice::DamagedHeader { file }]);
            }
            let successor = found[index + 1..].iter().find_map(|next| next.header);
            let end = match successor {
                Some(next) if next.previous_number == this.name.number => next.previous_end,
                // Its successor passed it over, so its only commit had failed.
                Some(next) if next.previous_number < this.name.number => 0,
                _ => this.len,
            };
            self.log.segments.push(Segment {
                name: this.name,
                first,
                end,
                file_len: this.len,
            });
        }
        Ok(())
    }

    fn first_mark_without_header(&self, folder: &Folder, found: &Found) -> Result<Mark> {
        let sequence = found.name.first_sequence;
        let mut scanner = Scanner::new(folder, found.name);
        while let Some(item) = scanner.next(found.len)? {
            if let Item::Frame { header, .. } = item {
                let bytes = header.first.bytes;
                return Ok(Mark { sequence, bytes });
            }
        }
        let earlier = self.log.segments.last().map(|segment| segment.first);
        let sealed = Some(self.log.tail.mark).filter(|mark| mark.sequence <= sequence);
        let bytes = earlier.max(sealed).map_or(0, |mark| mark.bytes);
        Ok(Mark { sequence, bytes })
    }

    /// Extends the sealed tail by the whole batches that follow it, and notes what is torn.
    fn find_tail(&mut self, folder: &Folder, newest: Option<&Found>) -> Result<()> {
        let sealed = self.log.tail;
        let Some(newest) = newest.filter(|found| found.name.number >= sealed.segment) else {
            return Ok(());
        };
        if let Some(header) = newest.header.filter(|_| newest.unknown_version().is_some()) {
            self.log.tail = Tail {
                segment: header.number,
                offset: newest.len,
                mark: sealed.mark.max(versions::clear_of(header.first)),
            };
            return Ok(());
        }
        let Some(last) = self.log.segments.last_mut() else {
            return Ok(());
        };
        let start = sealed.max(Tail {
            segment: last.name.number,
            offset: segment::HEADER_LEN,
            mark: last.first,
        });
        let tail = committed_tail(folder, last, start)?;
        last.end = tail.offset;
        self.torn = (last.file_len > tail.offset).then(|| DamagedSpan {
            segment: last.name,
            offset: tail.offset,
            len: last.file_len - tail.offset,
        });
        self.log.tail = Tail {
            mark: tail.mark.max(sealed.mark),
            ..tail
        };
        Ok(())
    }

    /// Brings the checkpoint's ledger up to the tail.
    fn replay_updates(&mut self, folder: &Folder, covered: Tail) -> Result<()> {
        let extents = (0..self.log.segments.len()).filter_map(|index| self.log.extent(index));
        for extent in extents.filter(|extent| extent.name.number >= covered.segment) {
            let mut scanner = Scanner::new(folder, extent.name);
            if extent.name.number == covered.segment {
                scanner.offset = scanner.offset.max(covered.offset);
            }
            while let Some(item) = scanner.next(extent.end)? {
                // A damaged update leaves an older position, so lines are read again, not skipped.
                if let Item::Frame { offset, header } = item
                    && header.contents.updates.raw_len > 0
                    && header.end().sequence <= extent.limit.sequence
                    && let Some(payload) = scanner.payload(offset, &header, extent.end)?
                    && let Some(raw) = header.contents.unpack_updates(payload)
                    && let Some(updates) = Updates::decode(&raw)
                {
                    self.ledger.apply(&updates);
                }
            }
            folder.evict(&extent.name.to_string());
        }
        Ok(())
    }
}

fn read_headers(folder: &Folder, files: &[FileInfo]) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for (name, len) in segment_names(files) {
        let bytes = match folder.read(&name.to_string(), 0, segment::HEADER_LEN as usize) {
            Err(error) if error.is_not_found() => continue,
            result => result?,
        };
        let header = SegmentHeader::decode(&bytes).filter(|header| header.name() == name);
        found.push(Found { name, len, header });
    }
    Ok(found)
}

/// The id that most records carry, or else most files, so that strays cannot take a spool over.
fn elect_id(found: &[Found], state: &FoundTwin, checkpoint: &FoundTwin) -> Option<u128> {
    let mut votes = BTreeMap::<u128, (usize, usize)>::new();
    for record in state.records().chain(checkpoint.records()) {
        votes.entry(record.spool_id).or_default().0 += 1;
    }
    for header in found.iter().filter_map(|found| found.header) {
        votes.entry(header.spool_id).or_default().1 += 1;
    }
    let winner = (votes.into_iter())
        .max_by_key(|(_, (records, segments))| (*records > 2, records + segments));
    winner.map(|(id, _)| id)
}

/// Tells a torn tail from damage in the newest segment, from `start`, which is known to be durable.
///
/// A power cut can keep any frames of the last commit and lose the others. So a bad frame that no
/// later frame vouches for ends the log, along with its batch; one that is vouched for is damage.
fn committed_tail(folder: &Folder, segment: &Segment, start: Tail) -> Result<Tail> {
    let mut scanner = Scanner::new(folder, segment.name);
    scanner.offset = start.offset;
    let mut tail = start;
    let mut unbroken = true;
    while let Some(item) = scanner.next(segment.file_len)? {
        let Item::Frame { offset, header } = item else {
            unbroken = false;
            continue;
        };
        if header.synced_offset > tail.offset {
            tail.offset = header.synced_offset.min(offset);
            tail.mark = header.first;
            unbroken = tail.offset == offset;
        }
        unbroken &= scanner
            .payload(offset, &header, segment.file_len)?
            .is_some();
        if unbroken && header.end_of_batch {
            tail.offset = scanner.offset;
            tail.mark = header.end();
        }
    }
    Ok(tail)
}
