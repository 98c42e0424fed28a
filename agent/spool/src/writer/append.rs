//! Writes frames to the open segment, and starts a new one when that is full or has failed.

use super::Spool;
use crate::disk::File;
use crate::format::FORMAT_VERSION;
use crate::format::frame::FrameHeader;
use crate::format::segment::{self, SegmentHeader, SegmentName};
use crate::log::Segment;
use crate::mark::{Mark, Tail};
use crate::{Batch, Result};

pub(super) struct OpenSegment {
    pub name: SegmentName,
    file: File,
    /// All before this is synced.
    pub end: u64,
}

impl Spool {
    pub(super) fn append(&mut self, batches: &[Batch], now_ns: i64) -> Result<()> {
        let tail = self.shared.log().tail;
        let mut open = match self.open_segment.take() {
            Some(open) => open,
            None => self.start_segment(tail)?,
        };
        let mark = self.encode(batches, &open, tail.mark, now_ns);
        let end = open.end + self.write_buffer.len() as u64;
        let written = open.file.write(open.end, &self.write_buffer);
        if let Err(error) = written.and_then(|()| open.file.sync()) {
            self.abandon(open, end);
            return Err(error);
        }
        open.end = end;
        {
            let mut log = self.shared.log();
            log.tail = Tail {
                segment: open.name.number,
                offset: end,
                mark,
            };
            if let Some(segment) = log.segments.last_mut() {
                (segment.end, segment.file_len) = (end, end);
            }
        }
        self.open_segment = Some(open);
        // Each segment brings a checkpoint, which should not cost more than the segment did.
        let worth_a_checkpoint = self
            .ledger
            .checkpoint_cost()
            .min(self.options.max_bytes / 8);
        if end >= self.options.segment_bytes.max(worth_a_checkpoint) {
            self.close_segment();
        }
        Ok(())
    }

    pub(super) fn close_segment(&mut self) {
        if let Some(open) = self.open_segment.take() {
            self.folder.evict(&open.name.to_string());
        }
    }

    /// Fills the write buffer, and returns the mark after the last event.
    fn encode(
        &mut self,
        batches: &[Batch],
        open: &OpenSegment,
        mut mark: Mark,
        now_ns: i64,
    ) -> Mark {
        let out = &mut self.write_buffer;
        out.clear();
        for batch in batches {
            for (index, frame) in batch.frames.iter().enumerate() {
                let header = FrameHeader {
                    end_of_batch: index + 1 == batch.frames.len(),
                    run_id: self.run_id,
                    first: mark,
                    commit_time_ns: now_ns,
                    synced_offset: open.end,
                    contents: frame.contents,
                };
                header.encode(open.name.salt, open.end + out.len() as u64, out);
                out.extend_from_slice(&frame.payload);
                mark = header.end();
            }
        }
        mark
    }

    fn start_segment(&mut self, tail: Tail) -> Result<OpenSegment> {
        self.highest_number = self.highest_number.saturating_add(1);
        let header = SegmentHeader {
            version: FORMAT_VERSION,
            spool_id: self.spool_id,
            number: self.highest_number,
            salt: self.folder.random()?,
            first: tail.mark,
            previous_number: tail.segment,
            previous_end: tail.offset,
        };
        let name = header.name();
        let mut open = OpenSegment {
            name,
            file: self.folder.open(&name.to_string())?,
            end: segment::HEADER_LEN,
        };
        self.shared.log().segments.push(Segment {
            name,
            first: tail.mark,
            end: open.end,
            file_len: open.end,
        });
        let started = (open.file.write(0, &header.encode()))
            .and_then(|()| open.file.sync())
            .and_then(|()| self.folder.sync_folder());
        match started {
            Ok(()) => Ok(open),
            Err(error) => {
                self.abandon(open, segment::HEADER_LEN);
                Err(error)
            }
        }
    }

    /// Gives up a segment for good: after a failed sync, a second one could succeed without the data.
    fn abandon(&mut self, mut open: OpenSegment, attempted_end: u64) {
        let file = open.name.to_string();
        if open.end == segment::HEADER_LEN && self.folder.remove(&file).is_ok() {
            self.shared.log().segments.pop();
            return;
        }
        // Only to free the space: the next segment says where this one ends.
        if open.file.set_len(open.end).is_err()
            && let Some(segment) = self.shared.log().segments.last_mut()
        {
            segment.file_len = attempted_end;
        }
        self.folder.evict(&file);
    }
}
