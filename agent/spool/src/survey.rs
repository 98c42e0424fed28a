//! Works out what a spool folder holds, without changing it. Recovery and the tools share this.

use std::collections::BTreeMap;

use crate::disk::{Folder, allocated};
use crate::format::FORMAT_VERSION;
use crate::format::frame::FrameHeader;
use crate::format::segment::{self, SegmentHeader, SegmentName};
use crate::format::updates::Updates;
use crate::ledger::Ledger;
use crate::log::{DamagedSpan, Log, Segment};
use crate::mark::{Mark, Tail};
use crate::progress::Progress;
use crate::scan::{Item, Scanner};
use crate::seal::Seal;
use crate::twin::{self, FoundTwin};
use crate::versions;
use crate::{Error, FileInfo, Notice, Result};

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
    /// The first device error of each segment that gave one.
    pub read_errors: BTreeMap<SegmentName, Error>,
}

pub(crate) struct Found {
    pub name: SegmentName,
    pub len: u64,
    pub header: Option<SegmentHeader>,
    pub first: Mark,
    /// Whether a read error hides where its events end.
    end_is_unreadable: bool,
}

impl Found {
    pub fn unknown_version(&self) -> Option<u16> {
        let version = self.header?.version;
        (version != FORMAT_VERSION).then_some(version)
    }

    /// Whether it stays out of the log, untouched, until a later start can read it.
    pub fn is_set_aside(&self) -> bool {
        self.end_is_unreadable || self.unknown_version().is_some()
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
        let seal = Seal::read(folder);
        // Listed after the records were read, so that a running agent's log is never behind them.
        let mut read_errors = BTreeMap::new();
        let mut found = read_headers(folder, &folder.list()?, &mut read_errors)?;
        let highest_number = found.last().map_or(0, |f| f.name.number);

        let is_stillborn = |f: &mut Found| {
            f.header.is_none() && f.len <= segment::HEADER_LEN && !read_errors.contains_key(&f.name)
        };
        let stillborn = found.extract_if(.., is_stillborn).map(|f| f.name).collect();

        let spool_id = match elect_id(&found, &state, &checkpoint).or(seal.map(|s| s.spool_id)) {
            Some(id) => id,
            None => match read_errors.pop_first() {
                // Under a new id, the segments would be another spool's once they can be read.
                Some((_, error)) => return Err(error),
                None => u128::from(folder.random()?) << 64 | u128::from(folder.random()?),
            },
        };
        let seal = seal.filter(|seal| seal.spool_id == spool_id);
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
            read_errors,
            state,
            checkpoint,
        };
        survey.log.progress = progress;
        let sealed = sealed.max(covered).max(seal.unwrap_or_default().tail);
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
        survey.place_segments(folder, &mut found)?;
        survey.find_tail(folder, found.last_mut())?;
        versions::reconcile(folder, &mut survey.log, &found, sealed)?;
        survey.replay_updates(folder, covered)?;
        survey.find_latest_time(folder, seal)?;
        survey.report_read_errors(&found);
        survey.highest_number = highest_number.max(survey.log.tail.segment);
        survey.log.input_losses = survey.ledger.losses.clone();

        // Both records are saved before the first segment is removed.
        let expected = survey.log.start().sequence > 0;
        survey.log.notify(survey.state.damage(expected));
        survey.log.notify(survey.checkpoint.damage(expected));
        Ok(survey)
    }

    fn leave_untouched(&mut self, found: &Found) {
        self.unreadable_bytes += allocated(found.len);
        self.log.unreadable_segments += 1;
    }

    fn leave_out_foreign(&mut self, found: &mut Vec<Found>) {
        found.retain(|segment| {
            let ours = segment.header.is_none_or(|h| h.spool_id == self.spool_id);
            if !ours {
                let file = segment.name.to_string();
                self.log.notify([Notice::Foreign { file }]);
                self.leave_untouched(segment);
            }
            ours
        });
    }

    /// Keeps the error that a scanner has skipped, and returns whether there was one.
    fn record_read_error(&mut self, scanner: Scanner) -> bool {
        let Some(error) = scanner.read_error else {
            return false;
        };
        self.read_errors.entry(scanner.name).or_insert(error);
        true
    }

    fn report_read_errors(&mut self, found: &[Found]) {
        for segment in found {
            if let Some(error) = self.read_errors.get(&segment.name) {
                self.log.notify([Notice::UnreadableSegment {
                    file: segment.name.to_string(),
                    cause: error.to_string(),
                    is_set_aside: segment.is_set_aside(),
                }]);
            }
        }
    }

    /// Decides where each readable segment begins and ends.
    fn place_segments(&mut self, folder: &Folder, found: &mut [Found]) -> Result<()> {
        let mut rest = found;
        while let Some((this, later)) = rest.split_first_mut() {
            self.place_segment(folder, this, later)?;
            rest = later;
        }
        Ok(())
    }

    fn place_segment(&mut self, folder: &Folder, this: &mut Found, later: &[Found]) -> Result<()> {
        let file = this.name.to_string();
        if let Some(version) = this.unknown_version() {
            self.log.notify([Notice::UnknownVersion { file, version }]);
            self.leave_untouched(this);
            return Ok(());
        }
        if this.header.is_none() {
            if !self.read_errors.contains_key(&this.name) {
                self.log.notify([Notice::DamagedHeader { file }]);
            }
            this.first.bytes = self.first_bytes_without_header(folder, this)?;
        }
        let limit = later
            .first()
            .map_or(self.log.tail.mark.sequence, |next| next.name.first_sequence);
        if versions::is_open_ended(&self.log, this, limit) {
            // An earlier start could not find its end, so every frame has to be found now.
            let mut scanner = Scanner::skipping_unreadable(folder, this.name);
            while scanner.next(this.len)?.is_some() {}
            if self.record_read_error(scanner) {
                this.end_is_unreadable = true;
                self.leave_untouched(this);
                return Ok(());
            }
        }
        let end = match later.iter().find_map(|next| next.header) {
            Some(next) if next.previous_number == this.name.number => next.previous_end,
            // Its successor passed it over, so its only commit had failed.
            Some(next) if next.previous_number < this.name.number => 0,
            _ => this.len,
        };
        self.log.segments.push(Segment {
            name: this.name,
            first: this.first,
            end,
            file_len: this.len,
        });
        Ok(())
    }

    /// Finds the part of a segment's first mark that its name lacks, or else estimates it.
    fn first_bytes_without_header(&self, folder: &Folder, found: &Found) -> Result<u64> {
        let sequence = found.name.first_sequence;
        let own = find_frame(folder, found.name, found.len, |_| true)?.map(|frame| frame.first);
        let cursors = self.log.progress.cursors.values().map(|cursor| cursor.mark);
        let mut known = own.into_iter().chain(cursors).chain([Mark::default()]);
        if let Some(mark) = known.find(|mark| mark.sequence == sequence) {
            return Ok(mark.bytes);
        }
        let earlier = self.log.segments.last();
        let ends_here = |frame: &FrameHeader| frame.end().sequence == sequence;
        if let Some(earlier) = earlier
            && let Some(frame) = find_frame(folder, earlier.name, earlier.file_len, ends_here)?
        {
            return Ok(frame.end().bytes);
        }
        let sealed = Some(self.log.tail.mark).filter(|mark| mark.sequence <= sequence);
        let nearest = own.or(earlier.map(|segment| segment.first).max(sealed));
        Ok(nearest.map_or(0, |mark| mark.bytes))
    }

    /// Extends the sealed tail by the whole batches that follow it, and notes what is torn.
    fn find_tail(&mut self, folder: &Folder, newest: Option<&mut Found>) -> Result<()> {
        let sealed = self.log.tail;
        let Some(newest) = newest.filter(|found| found.name.number >= sealed.segment) else {
            return Ok(());
        };
        if !newest.is_set_aside() {
            let start = sealed.max(Tail {
                segment: newest.name.number,
                offset: segment::HEADER_LEN,
                mark: newest.first,
            });
            let mut scanner = Scanner::skipping_unreadable(folder, newest.name);
            let tail = committed_tail(&mut scanner, newest.len, start)?;
            let had_read_error = self.record_read_error(scanner);
            if !had_read_error || tail.offset >= newest.len {
                self.end_log_at(tail, newest);
                return Ok(());
            }
            // What cannot be read may be acknowledged commits, so it must not be cut as torn.
            newest.end_is_unreadable = true;
            self.log.segments.pop();
            self.leave_untouched(newest);
        }
        self.log.tail = Tail {
            segment: newest.name.number,
            offset: newest.len,
            mark: sealed.mark.max(versions::clear_of(newest.first)),
        };
        Ok(())
    }

    fn end_log_at(&mut self, tail: Tail, newest: &Found) {
        if let Some(last) = self.log.segments.last_mut() {
            last.end = tail.offset;
        }
        self.torn = (newest.len > tail.offset).then(|| DamagedSpan {
            segment: newest.name,
            offset: tail.offset,
            len: newest.len - tail.offset,
        });
        self.log.tail = Tail {
            mark: tail.mark.max(self.log.tail.mark),
            ..tail
        };
    }

    /// Finds the latest time that the spool has seen. Frames are read only if the seal is behind.
    fn find_latest_time(&mut self, folder: &Folder, seal: Option<Seal>) -> Result<()> {
        if self.log.segments.is_empty() {
            return Ok(());
        }
        let mut latest_ns = seal.unwrap_or_default().time_ns;
        if seal.is_none_or(|seal| seal.tail != self.log.tail) {
            let mut segments = self.log.segments.iter();
            let newest = segments.rfind(|segment| segment.end > segment::HEADER_LEN);
            // The oldest can be the later one, if the clock went back under a build without a seal.
            for segment in newest.into_iter().chain(segments.next()) {
                let mut scanner = Scanner::skipping_unreadable(folder, segment.name);
                while let Some(item) = scanner.next(segment.end)? {
                    if let Item::Frame { header, .. } = item {
                        latest_ns = latest_ns.max(header.commit_time_ns);
                    }
                }
                folder.evict(&segment.name.to_string());
            }
        }
        self.log.latest_time_ns = latest_ns;
        Ok(())
    }

    /// Brings the checkpoint's ledger up to the tail.
    fn replay_updates(&mut self, folder: &Folder, covered: Tail) -> Result<()> {
        let extents = (0..self.log.segments.len()).filter_map(|index| self.log.extent(index));
        let extents = extents.filter(|extent| extent.name.number >= covered.segment);
        for extent in extents.collect::<Vec<_>>() {
            let mut scanner = Scanner::skipping_unreadable(folder, extent.name);
            if extent.name.number == covered.segment {
                scanner.offset = scanner.offset.max(covered.offset);
            }
            while let Some(item) = scanner.next(extent.end)? {
                // A damaged or unreadable update leaves an older position, so lines are read again.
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
            self.record_read_error(scanner);
        }
        Ok(())
    }
}

/// The first readable frame of a segment that is wanted.
fn find_frame(
    folder: &Folder,
    name: SegmentName,
    len: u64,
    wanted: impl Fn(&FrameHeader) -> bool,
) -> Result<Option<FrameHeader>> {
    let mut scanner = Scanner::skipping_unreadable(folder, name);
    while let Some(item) = scanner.next(len)? {
        if let Item::Frame { header, .. } = item
            && wanted(&header)
        {
            return Ok(Some(header));
        }
    }
    Ok(None)
}

/// A header that the device cannot read is done without, as a damaged one is.
fn read_headers(
    folder: &Folder,
    files: &[FileInfo],
    read_errors: &mut BTreeMap<SegmentName, Error>,
) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for (name, len) in segment_names(files) {
        let bytes = match folder.read(&name.to_string(), 0, segment::HEADER_LEN as usize) {
            Err(error) if error.is_not_found() => continue,
            Err(error) if error.is_device_error() => {
                read_errors.insert(name, error);
                Vec::new()
            }
            result => result?,
        };
        let header = SegmentHeader::decode(&bytes).filter(|header| header.name() == name);
        let from_name = Mark {
            sequence: name.first_sequence,
            bytes: 0,
        };
        found.push(Found {
            name,
            len,
            header,
            first: header.map_or(from_name, |header| header.first),
            end_is_unreadable: false,
        });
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
fn committed_tail(scanner: &mut Scanner, file_len: u64, start: Tail) -> Result<Tail> {
    scanner.offset = start.offset;
    let mut tail = start;
    let mut unbroken = true;
    while let Some(item) = scanner.next(file_len)? {
        let Item::Frame { offset, header } = item else {
            unbroken = false;
            continue;
        };
        if header.synced_offset > tail.offset {
            tail.offset = header.synced_offset.min(offset);
            tail.mark = header.first;
            unbroken = tail.offset == offset;
        }
        unbroken &= scanner.payload(offset, &header, file_len)?.is_some();
        if unbroken && header.end_of_batch {
            tail.offset = scanner.offset;
            tail.mark = header.end();
        }
    }
    Ok(tail)
}
