//! Inflates one compressed frame a little at a time.

use std::ops::Range;

use flate2::{Decompress, FlushDecompress, Status};

use super::Fault;

const OUTPUT_BYTES: usize = 16 << 10;

pub enum Supply {
    Ready,
    /// All input is taken.
    Starved,
    /// The frame is over, and its checksum was right.
    Ended,
}

pub struct Inflater {
    stream: Decompress,
    compressed_left: usize,
    has_ended: bool,
    output: [u8; OUTPUT_BYTES],
    unread: Range<usize>,
}

impl Inflater {
    pub fn new(compressed_bytes: usize) -> Self {
        Self {
            stream: Decompress::new(true),
            compressed_left: compressed_bytes,
            has_ended: false,
            output: [0; OUTPUT_BYTES],
            unread: 0..0,
        }
    }

    /// Inflates from the front of `input`, unless there is something to [`Self::take`] already.
    pub fn refill(&mut self, input: &mut &[u8]) -> Result<Supply, Fault> {
        while self.unread.is_empty() {
            if self.has_ended {
                let is_exact = self.compressed_left == 0;
                return is_exact.then_some(Supply::Ended).ok_or(Fault::Corrupt);
            }
            let offered = &input[..input.len().min(self.compressed_left)];
            let before = (self.stream.total_in(), self.stream.total_out());
            let status = (self.stream).decompress(offered, &mut self.output, FlushDecompress::None);
            self.has_ended = status.map_err(|_| Fault::Corrupt)? == Status::StreamEnd;
            let taken = (self.stream.total_in() - before.0) as usize;
            self.unread = 0..(self.stream.total_out() - before.1) as usize;
            self.compressed_left -= taken;
            *input = &input[taken..];
            if taken == 0 && self.unread.is_empty() && !self.has_ended {
                let awaits_more = input.is_empty() && self.compressed_left > 0;
                return awaits_more.then_some(Supply::Starved).ok_or(Fault::Corrupt);
            }
        }
        Ok(Supply::Ready)
    }

    pub fn take(&mut self, most: usize) -> &[u8] {
        let start = self.unread.start;
        self.unread.start += most.min(self.unread.len());
        &self.output[start..self.unread.start]
    }
}
