//! A frame: a header, then its compressed events and its compressed updates.

use std::cell::RefCell;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
use zstd::zstd_safe::DCtx;

use super::wire::Take;
use crate::Mark;

/// Begins with a byte that UTF-8 never has.
pub(crate) const MAGIC: [u8; 4] = *b"\xF7SPF";
pub(crate) const HEADER_LEN: u64 = 88;
/// No section is larger, so a decoder's memory is bounded whatever a header says.
const MAX_SECTION_BYTES: u32 = 64 << 20;

const TYPE_DATA: u8 = 1;
const CODEC_ZSTD: u8 = 1;
const FLAG_END_OF_BATCH: u16 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Section {
    pub stored_len: u32,
    pub raw_len: u32,
}

/// What a header says of its payload. It is known before the frame has a place in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Contents {
    pub event_count: u32,
    pub text_bytes: u32,
    pub events: Section,
    pub updates: Section,
    pub checksum: u64,
}

impl Contents {
    pub fn payload_len(&self) -> u64 {
        u64::from(self.events.stored_len) + u64::from(self.updates.stored_len)
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        payload.len() as u64 == self.payload_len() && xxh3_64(payload) == self.checksum
    }

    pub fn unpack_events(&self, payload: &[u8]) -> Option<Vec<u8>> {
        unpack(payload.get(..self.events.stored_len as usize)?, self.events)
    }

    pub fn unpack_updates(&self, payload: &[u8]) -> Option<Vec<u8>> {
        unpack(
            payload.get(self.events.stored_len as usize..)?,
            self.updates,
        )
    }
}

thread_local! {
    /// Making one costs more than unpacking a small frame.
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

fn unpack(stored: &[u8], section: Section) -> Option<Vec<u8>> {
    if section.raw_len == 0 {
        return Some(Vec::new());
    }
    let mut raw = Vec::with_capacity(section.raw_len as usize);
    (DECOMPRESSOR.with_borrow_mut(|context| context.decompress(&mut raw, stored))).ok()?;
    (raw.len() == section.raw_len as usize).then_some(raw)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FrameHeader {
    pub end_of_batch: bool,
    pub run_id: u64,
    pub first: Mark,
    pub commit_time_ns: i64,
    /// How much of the segment was already durable when this frame was written.
    pub synced_offset: u64,
    pub contents: Contents,
}

/// Log text cannot pass for a frame, since it does not know the salt; nor can a moved frame.
fn header_checksum(bytes: &[u8], salt: u64, offset: u64) -> u64 {
    xxh3_64_with_seed(bytes, salt ^ offset)
}

impl FrameHeader {
    pub fn end(&self) -> Mark {
        let contents = self.contents;
        self.first
            .advanced(contents.event_count.into(), contents.text_bytes.into())
    }

    pub fn frame_len(&self) -> u64 {
        HEADER_LEN + self.contents.payload_len()
    }

    pub fn encode(&self, salt: u64, offset: u64, out: &mut Vec<u8>) {
        let start = out.len();
        let contents = self.contents;
        out.extend(MAGIC);
        out.extend([TYPE_DATA, CODEC_ZSTD]);
        out.extend((u16::from(self.end_of_batch) * FLAG_END_OF_BATCH).to_le_bytes());
        out.extend(self.run_id.to_le_bytes());
        out.extend(self.first.sequence.to_le_bytes());
        out.extend(self.first.bytes.to_le_bytes());
        out.extend(self.commit_time_ns.to_le_bytes());
        out.extend(self.synced_offset.to_le_bytes());
        out.extend(contents.event_count.to_le_bytes());
        out.extend(contents.text_bytes.to_le_bytes());
        for section in [contents.events, contents.updates] {
            out.extend(section.stored_len.to_le_bytes());
            out.extend(section.raw_len.to_le_bytes());
        }
        out.extend(contents.checksum.to_le_bytes());
        out.extend(header_checksum(&out[start..], salt, offset).to_le_bytes());
    }

    pub fn decode(bytes: &[u8], salt: u64, offset: u64) -> Option<Self> {
        let mut all = Take(bytes);
        let mut take = Take(all.slice(HEADER_LEN - 8)?);
        if all.u64()? != header_checksum(take.0, salt, offset)
            || take.array()? != MAGIC
            || take.array()? != [TYPE_DATA, CODEC_ZSTD]
        {
            return None;
        }
        let section = |take: &mut Take<'_>| {
            let (stored_len, raw_len) = (take.u32()?, take.u32()?);
            (stored_len.max(raw_len) <= MAX_SECTION_BYTES).then_some(Section {
                stored_len,
                raw_len,
            })
        };
        Some(Self {
            end_of_batch: take.u16()? & FLAG_END_OF_BATCH != 0,
            run_id: take.u64()?,
            first: Mark {
                sequence: take.u64()?,
                bytes: take.u64()?,
            },
            commit_time_ns: i64::from_le_bytes(take.array()?),
            synced_offset: take.u64()?,
            contents: Contents {
                event_count: take.u32()?,
                text_bytes: take.u32()?,
                events: section(&mut take)?,
                updates: section(&mut take)?,
                checksum: take.u64()?,
            },
        })
    }
}
