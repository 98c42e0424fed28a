//! Reads committed events in order, across segments and past damage.

use std::sync::Arc;

use crate::Result;
use crate::batch::PackedFrame;
use crate::format::events::{Event, Events, EventsSection};
use crate::format::frame::FrameHeader;
use crate::log::{DamagedSpan, Extent, Log, Shared};
use crate::mark::{Mark, reason};
use crate::scan::{Item, Scanner};

/// The events of one frame that a reader had not yet passed.
#[derive(Debug)]
pub struct Frame {
    /// Names the run that spooled the events. With a sequence number it makes a unique id.
    pub run_id: u64,
    pub commit_time_ns: i64,
    /// Before the first of [`Self::events`].
    pub start: Mark,
    pub end: Mark,
    skipped: usize,
    section: EventsSection,
}

impl Frame {
    pub(crate) fn decode(header: &FrameHeader, payload: &[u8], from_sequence: u64) -> Option<Self> {
        let contents = header.contents;
        let raw = contents.unpack_events(payload)?;
        let section = EventsSection::decode(raw, contents.event_count, contents.text_bytes)?;
        let skipped = from_sequence.saturating_sub(header.first.sequence) as usize;
        Some(Self {
            run_id: header.run_id,
            commit_time_ns: header.commit_time_ns,
            start: advance(header.first, section.events().take(skipped)),
            end: header.end(),
            skipped,
            section,
        })
    }

    /// A frame that no spool holds, whose events therefore have no ids.
    pub(crate) fn preview(packed: &PackedFrame) -> Option<Self> {
        let (contents, start) = (packed.contents, Mark::default());
        let raw = contents.unpack_events(&packed.payload)?;
        let section = EventsSection::decode(raw, contents.event_count, contents.text_bytes)?;
        Some(Self {
            run_id: 0,
            commit_time_ns: 0,
            start,
            end: advance(start, section.events()),
            skipped: 0,
            section,
        })
    }

    /// The metadata that the indexes in [`Self::events`] point to.
    pub fn sources(&self) -> impl Iterator<Item = &[u8]> {
        self.section.sources()
    }

    pub fn events(&self) -> Events<'_> {
        let mut events = self.section.events();
        events.by_ref().take(self.skipped).for_each(drop);
        events
    }

    /// The memory that the decompressed frame takes.
    pub fn raw_bytes(&self) -> usize {
        self.section.raw_bytes()
    }

    /// The place just before the event with this index.
    pub fn mark_before(&self, index: usize) -> Mark {
        advance(self.start, self.events().take(index))
    }
}

fn advance<'a>(from: Mark, events: impl Iterator<Item = (usize, Event<'a>)>) -> Mark {
    events.fold(from, |mark, (_, e)| mark.advanced(1, e.text.len() as u64))
}

#[derive(Debug)]
pub enum Entry {
    Events(Frame),
    /// The events up to here are gone, and accounted for. Acknowledge it in its turn.
    Gap {
        end: Mark,
    },
}

impl Entry {
    pub fn frame(&self) -> Option<&Frame> {
        match self {
            Self::Events(frame) => Some(frame),
            Self::Gap { .. } => None,
        }
    }
}

enum Step {
    /// A frame with events at or after the wanted one. The walker has not moved past it.
    Frame(u64, FrameHeader, Extent),
    Garbage(DamagedSpan),
    /// Everything before this mark has been walked.
    End(Mark),
}

/// Moves forward through the frame headers of the whole log.
pub(crate) struct Walker {
    shared: Arc<Shared>,
    scanner: Option<Scanner>,
}

impl Walker {
    pub fn new(shared: Arc<Shared>) -> Self {
        let scanner = None;
        Self { shared, scanner }
    }

    /// The header of the first frame that has this event or a later one.
    pub fn next_header(&mut self, sequence: u64) -> Result<Option<FrameHeader>> {
        loop {
            match self.step(sequence)? {
                Step::Frame(_, header, _) => return Ok(Some(header)),
                Step::Garbage(_) => {}
                Step::End(_) => return Ok(None),
            }
        }
    }

    fn step(&mut self, sequence: u64) -> Result<Step> {
        let mut number = self.scanner.as_ref().map_or(0, |s| s.name.number);
        loop {
            let extent = {
                let log = self.shared.log();
                if sequence >= log.tail.mark.sequence {
                    return Ok(Step::End(log.tail.mark));
                }
                let holding = log.extent_holding(sequence).map_or(0, |e| e.name.number);
                match log.extent_from(number.max(holding)) {
                    Some(extent) => extent,
                    None => return Ok(Step::End(log.tail.mark)),
                }
            };
            let folder = &self.shared.folder;
            if let Some(left) = self.scanner.take_if(|s| s.name != extent.name) {
                folder.evict(&left.name.to_string());
            }
            let scanner = (self.scanner).get_or_insert_with(|| Scanner::new(folder, extent.name));
            if let Some(step) = step_within(scanner, extent, sequence)? {
                return Ok(step);
            }
            if extent.is_last {
                return Ok(Step::End(extent.limit));
            }
            number = extent.name.number.saturating_add(1);
        }
    }
}

fn step_within(scanner: &mut Scanner, extent: Extent, sequence: u64) -> Result<Option<Step>> {
    while let Some(item) = scanner.next(extent.end)? {
        match item {
            Item::Garbage { offset, len } => {
                return Ok(Some(Step::Garbage(DamagedSpan {
                    segment: extent.name,
                    offset,
                    len,
                })));
            }
            Item::Frame { offset, header } => {
                let end = header.end().sequence;
                // Beyond the limit lies only the remnant of a commit that failed.
                if header.contents.event_count > 0 && sequence < end && end <= extent.limit.sequence
                {
                    scanner.offset = offset;
                    return Ok(Some(Step::Frame(offset, header, extent)));
                }
            }
        }
    }
    Ok(None)
}

/// One output's view of the log: it reads ahead, and acknowledges behind.
pub struct Reader {
    walker: Walker,
    output: Option<String>,
    next: Mark,
}

impl Reader {
    pub(crate) fn new(shared: Arc<Shared>, output: Option<String>, next: Mark) -> Self {
        Self {
            walker: Walker::new(shared),
            output,
            next,
        }
    }

    /// Where the next entry begins.
    pub fn position(&self) -> Mark {
        self.next
    }

    /// The next entry, or `None` at the end of what is committed. After an error, call it again.
    pub fn read(&mut self) -> Result<Option<Entry>> {
        loop {
            if let Some(gap) = self.skip_hole() {
                return Ok(Some(gap));
            }
            let (offset, header, extent) = match self.walker.step(self.next.sequence)? {
                Step::Frame(offset, header, extent) => (offset, header, extent),
                Step::End(end) => return Ok(self.skip_to(end)),
                Step::Garbage(span) => {
                    self.report(span);
                    continue;
                }
            };
            if let Some(gap) = self.skip_to(header.first) {
                return Ok(Some(gap));
            }
            let Some(scanner) = &mut self.walker.scanner else {
                continue;
            };
            let payload = scanner.payload(offset, &header, extent.end)?;
            let frame = payload.and_then(|p| Frame::decode(&header, p, self.next.sequence));
            let len = header.frame_len().min(extent.end - offset);
            scanner.offset = offset + len;
            match frame {
                Some(frame) => {
                    self.next = frame.end;
                    return Ok(Some(Entry::Events(frame)));
                }
                None => self.report(DamagedSpan {
                    segment: extent.name,
                    offset,
                    len,
                }),
            }
        }
    }

    /// Says that the output has every event before `mark`. It is durable after the next upkeep.
    pub fn acknowledge(&self, mark: Mark) {
        let mut log = self.walker.shared.log();
        let output = self.output.as_ref();
        if let Some(cursor) = output.and_then(|name| log.progress.cursors.get_mut(name)) {
            cursor.mark = cursor.mark.max(mark.min(self.next));
        }
    }

    /// Whether the cursor has come this far, perhaps by being moved past events to make room.
    pub fn has_passed(&self, mark: Mark) -> bool {
        let log = self.walker.shared.log();
        let cursor = self.output.as_ref().and_then(|name| log.cursor(name).ok());
        cursor.is_some_and(|cursor| cursor >= mark)
    }

    /// Making room can move a cursor from under its reader.
    fn wanted(&self, log: &Log) -> Mark {
        let cursor = self.output.as_ref().and_then(|name| log.cursor(name).ok());
        self.next.max(cursor.unwrap_or_default())
    }

    /// What the depth leaves out is not read either.
    fn skip_hole(&mut self) -> Option<Entry> {
        let log = self.walker.shared.log();
        let from = self.wanted(&log);
        self.next = log.progress.past_hole(from);
        (self.next > from).then_some(Entry::Gap { end: self.next })
    }

    fn skip_to(&mut self, end: Mark) -> Option<Entry> {
        if end.sequence <= self.next.sequence {
            return None;
        }
        let mut log = self.walker.shared.log();
        let from = self.wanted(&log);
        let notice = log.progress.lose(reason::DAMAGED, from, end);
        log.notify(notice);
        self.next = end;
        Some(Entry::Gap { end })
    }

    fn report(&self, span: DamagedSpan) {
        let mut log = self.walker.shared.log();
        // A segment that was released while it was being read is not a damaged one.
        if (log.extent_from(span.segment.number)).is_some_and(|e| e.name == span.segment) {
            log.report_damage(span);
        }
    }
}
