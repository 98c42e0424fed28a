//! Walks the frames of one segment, stepping over whatever is not a frame.

use memchr::memmem;

use crate::disk::{BLOCK_BYTES, Folder};
use crate::format::frame::{self, FrameHeader};
use crate::format::segment::{self, SegmentName};
use crate::{Error, Result};

/// Large enough to hold many small frames, small enough to waste little beside a large one.
const WINDOW_BYTES: u64 = 16 << 10;
/// After this many, the rest of a file counts as unreadable, since each failure can take seconds.
const MAX_FAILED_READS: u32 = 32;

pub(crate) enum Item {
    /// A frame whose header is valid. Its payload has not been checked.
    Frame { offset: u64, header: FrameHeader },
    /// Bytes that reach up to the next valid header, or to the end.
    Garbage { offset: u64, len: u64 },
}

pub(crate) struct Scanner {
    folder: Folder,
    pub name: SegmentName,
    file: String,
    /// Where the next item begins.
    pub offset: u64,
    window: Vec<u8>,
    window_offset: u64,
    skips_unreadable: bool,
    failed_reads: u32,
    /// The first error that was skipped.
    pub read_error: Option<Error>,
}

impl Scanner {
    pub fn new(folder: &Folder, name: SegmentName) -> Self {
        Self {
            folder: folder.clone(),
            name,
            file: name.to_string(),
            offset: segment::HEADER_LEN,
            window: Vec::new(),
            window_offset: 0,
            skips_unreadable: false,
            failed_reads: 0,
            read_error: None,
        }
    }

    /// A scanner that sees zeros in place of blocks that the device cannot read.
    ///
    /// What it finds is intact, but what it misses is not lost if `read_error` is set.
    pub fn skipping_unreadable(folder: &Folder, name: SegmentName) -> Self {
        Self {
            skips_unreadable: true,
            ..Self::new(folder, name)
        }
    }

    /// The next item before `end`. After an error the same call can be made again.
    pub fn next(&mut self, end: u64) -> Result<Option<Item>> {
        let offset = self.offset;
        if offset >= end {
            return Ok(None);
        }
        if let Some(header) = self.header_at(offset, end)? {
            self.offset = (offset + header.frame_len()).min(end);
            return Ok(Some(Item::Frame { offset, header }));
        }
        self.offset = self.find_header(offset + 1, end)?;
        let len = self.offset - offset;
        Ok(Some(Item::Garbage { offset, len }))
    }

    /// A frame's payload, or `None` if it is damaged or cut short.
    pub fn payload(
        &mut self,
        offset: u64,
        header: &FrameHeader,
        end: u64,
    ) -> Result<Option<&[u8]>> {
        let len = header.contents.payload_len();
        let payload = self.bytes(offset + frame::HEADER_LEN, len, end)?;
        Ok(header.contents.matches(payload).then_some(payload))
    }

    fn header_at(&mut self, offset: u64, end: u64) -> Result<Option<FrameHeader>> {
        let salt = self.name.salt;
        let bytes = self.bytes(offset, frame::HEADER_LEN, end)?;
        Ok(FrameHeader::decode(bytes, salt, offset))
    }

    fn find_header(&mut self, mut from: u64, end: u64) -> Result<u64> {
        let salt = self.name.salt;
        loop {
            let bytes = self.bytes(from, WINDOW_BYTES, end)?;
            let found = memmem::find_iter(bytes, &frame::MAGIC)
                .find(|at| FrameHeader::decode(&bytes[*at..], salt, from + *at as u64).is_some());
            match found {
                Some(at) => return Ok(from + at as u64),
                None if (bytes.len() as u64) < WINDOW_BYTES => return Ok(end),
                // The overlap catches a header that straddles two windows.
                None => from += WINDOW_BYTES - frame::HEADER_LEN,
            }
        }
    }

    /// Up to `len` bytes. Nothing past `end` is read, since the writer may not have synced it.
    fn bytes(&mut self, offset: u64, len: u64, end: u64) -> Result<&[u8]> {
        let available = end.saturating_sub(offset);
        let len = len.min(available);
        let window_end = self.window_offset + self.window.len() as u64;
        if offset < self.window_offset || offset + len > window_end {
            let wanted = (len + frame::HEADER_LEN).max(WINDOW_BYTES).min(available);
            self.window = match self.read(offset, wanted) {
                // A file that is gone reads as one that was cut short.
                Err(error) if error.is_not_found() => Vec::new(),
                result => result?,
            };
            self.window_offset = offset;
        }
        let bytes = &self.window[(offset - self.window_offset) as usize..];
        Ok(&bytes[..bytes.len().min(len as usize)])
    }

    fn read(&mut self, offset: u64, len: u64) -> Result<Vec<u8>> {
        if self.failed_reads < MAX_FAILED_READS {
            match self.folder.read(&self.file, offset, len as usize) {
                Err(error) if self.skips_unreadable && error.is_device_error() => {}
                result => return result,
            }
        }
        let mut bytes = vec![0; len as usize];
        let mut done = 0;
        while done < len && self.failed_reads < MAX_FAILED_READS {
            let size = (BLOCK_BYTES - (offset + done) % BLOCK_BYTES).min(len - done);
            match self.folder.read(&self.file, offset + done, size as usize) {
                Ok(block) => bytes[done as usize..][..block.len()].copy_from_slice(&block),
                Err(error) if error.is_device_error() => {
                    self.failed_reads += 1;
                    self.read_error.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
            done += size;
        }
        Ok(bytes)
    }
}
