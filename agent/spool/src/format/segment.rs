//! A segment's name and header.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64;

use super::wire::Take;
use crate::Mark;

const MAGIC: [u8; 8] = *b"SPOOLSEG";
pub(crate) const HEADER_LEN: u64 = 88;

/// The name repeats what is needed to read the frames, so a damaged header costs no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SegmentName {
    pub number: u64,
    pub first_sequence: u64,
    pub salt: u64,
}

impl SegmentName {
    pub fn parse(file: &str) -> Option<Self> {
        let mut parts = file.strip_suffix(".seg")?.split('-');
        let mut next = || u64::from_str_radix(parts.next()?, 16).ok();
        let name = Self {
            number: next()?,
            first_sequence: next()?,
            salt: next()?,
        };
        (name.to_string() == file).then_some(name)
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (number, first, salt) = (self.number, self.first_sequence, self.salt);
        write!(f, "{number:012x}-{first:016x}-{salt:016x}.seg")
    }
}

/// Every format version begins its segments with this, so that any build can place them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SegmentHeader {
    pub version: u16,
    pub spool_id: u128,
    pub number: u64,
    pub salt: u64,
    pub first: Mark,
    /// The last segment before this one that holds a commit, and where it validly ends.
    pub previous_number: u64,
    pub previous_end: u64,
}

impl SegmentHeader {
    pub fn name(&self) -> SegmentName {
        SegmentName {
            number: self.number,
            first_sequence: self.first.sequence,
            salt: self.salt,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.extend(self.version.to_le_bytes());
        out.extend([0; 6]);
        out.extend(self.spool_id.to_le_bytes());
        for value in [
            self.number,
            self.salt,
            self.first.sequence,
            self.first.bytes,
            self.previous_number,
            self.previous_end,
        ] {
            out.extend(value.to_le_bytes());
        }
        out.extend(xxh3_64(&out).to_le_bytes());
        out
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut all = Take(bytes);
        let mut take = Take(all.slice(HEADER_LEN - 8)?);
        if all.u64()? != xxh3_64(take.0) || take.array()? != MAGIC {
            return None;
        }
        let version = take.u16()?;
        take.slice(6)?;
        Some(Self {
            version,
            spool_id: u128::from_le_bytes(take.array()?),
            number: take.u64()?,
            salt: take.u64()?,
            first: Mark {
                sequence: take.u64()?,
                bytes: take.u64()?,
            },
            previous_number: take.u64()?,
            previous_end: take.u64()?,
        })
    }
}
