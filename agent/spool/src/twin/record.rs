//! One copy of a record in its file: a header, then a body.
//!
//! A checkpoint can have many megabytes of positions, so a body is read and written in blocks and
//! is never in memory twice.

use std::collections::VecDeque;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use crate::Result;
use crate::disk::Folder;
use crate::format::wire::Take;

const MAGIC: [u8; 8] = *b"SPOOLREC";
/// Not the segments' version: a body grows only at its end, so that older builds can read it.
const VERSION: u16 = 1;
pub(super) const HEADER_LEN: u64 = 56;
/// The checksum covers the record from this offset on.
const CHECKED_FROM: usize = 16;
pub(super) const READ_BLOCK_BYTES: u64 = 1 << 20;
const WRITE_BLOCK_BYTES: usize = 64 << 10;

pub(super) struct Header {
    checksum: u64,
    pub spool_id: u128,
    pub generation: u64,
    body_len: u64,
}

impl Header {
    /// Decodes the start of a file. The checksum is not checked.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut take = Take(bytes);
        let (magic, checksum, version) = (take.array()?, take.u64()?, take.u16()?);
        take.slice(6)?;
        let header = Self {
            checksum,
            spool_id: u128::from_le_bytes(take.array()?),
            generation: take.u64()?,
            body_len: take.u64()?,
        };
        (magic == MAGIC && version == VERSION).then_some(header)
    }

    pub fn encode(spool_id: u128, generation: u64, body: &impl Body) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.extend([0; 8]);
        out.extend(VERSION.to_le_bytes());
        out.extend([0; 6]);
        out.extend(spool_id.to_le_bytes());
        out.extend(generation.to_le_bytes());
        out.extend(body.size_bytes().to_le_bytes());
        let checksum = body.hash_after(&out[CHECKED_FROM..]);
        out[8..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
        out
    }
}

/// A copy whose checksum is right.
pub(crate) struct Record {
    pub spool_id: u128,
    pub(super) generation: u64,
    pub(super) body_hash: u64,
    pub(super) body: Blocks,
}

impl Record {
    /// Reads and checks the file that begins with `first_block`. `None` if it is not valid.
    ///
    /// Unless `keep_body` is set, only the part of the body that is in the first block is kept.
    pub(super) fn read(
        folder: &Folder,
        name: &str,
        first_block: &[u8],
        keep_body: bool,
    ) -> Result<Option<Self>> {
        let Some(header) = Header::decode(first_block) else {
            return Ok(None);
        };
        let end = HEADER_LEN.saturating_add(header.body_len);
        let mut offset = end.min(first_block.len() as u64);
        let mut body = Blocks {
            buffer: first_block[HEADER_LEN as usize..offset as usize].to_vec(),
            ..Blocks::default()
        };
        let mut checksum = Xxh3Default::new();
        checksum.update(&first_block[CHECKED_FROM..offset as usize]);
        let mut body_hash = Xxh3Default::new();
        body_hash.update(&body.buffer);
        while offset < end {
            let len = READ_BLOCK_BYTES.min(end - offset);
            let block = folder.read(name, offset, len as usize)?;
            if (block.len() as u64) < len {
                return Ok(None);
            }
            checksum.update(&block);
            body_hash.update(&block);
            if keep_body {
                body.later.push_back(block);
            }
            offset += len;
        }
        Ok((checksum.digest() == header.checksum).then(|| Self {
            spool_id: header.spool_id,
            generation: header.generation,
            body_hash: body_hash.digest(),
            body,
        }))
    }
}

/// A body that has been read. Its blocks are freed as they are decoded.
#[derive(Default)]
pub(crate) struct Blocks {
    buffer: Vec<u8>,
    /// How much of the buffer has been decoded.
    taken: usize,
    later: VecDeque<Vec<u8>>,
}

impl Blocks {
    /// Decodes the next item, which may reach into later blocks.
    pub fn take<T>(&mut self, decode: impl Fn(&mut Take<'_>) -> Option<T>) -> Option<T> {
        loop {
            let mut take = Take(&self.buffer[self.taken..]);
            if let Some(item) = decode(&mut take) {
                self.taken = self.buffer.len() - take.0.len();
                return Some(item);
            }
            let block = self.later.pop_front()?;
            self.buffer.drain(..self.taken);
            self.taken = 0;
            self.buffer.extend_from_slice(&block);
        }
    }
}

/// A body to save, as parts that follow each other.
pub(crate) trait Body {
    fn parts(&self) -> impl Iterator<Item = &[u8]>;

    fn size_bytes(&self) -> u64 {
        self.parts().map(|part| part.len() as u64).sum()
    }

    /// The hash of `prefix` followed by the body.
    fn hash_after(&self, prefix: &[u8]) -> u64 {
        let mut hash = Xxh3Default::new();
        hash.update(prefix);
        self.parts().for_each(|part| hash.update(part));
        hash.digest()
    }
}

impl Body for Vec<u8> {
    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(&self[..])
    }
}

impl Body for Vec<Arc<[u8]>> {
    fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.iter().map(|part| &part[..])
    }
}

/// Calls `write` with each block of a record, and with the block's offset in the file.
pub(super) fn for_each_block(
    header: Vec<u8>,
    body: &impl Body,
    mut write: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut block = header;
    let mut offset = 0;
    for mut part in body.parts() {
        while block.len() + part.len() > WRITE_BLOCK_BYTES {
            let (fitting, rest) = part.split_at(WRITE_BLOCK_BYTES - block.len());
            block.extend_from_slice(fitting);
            write(offset, &block)?;
            offset += WRITE_BLOCK_BYTES as u64;
            block.clear();
            part = rest;
        }
        block.extend_from_slice(part);
    }
    write(offset, &block)
}
