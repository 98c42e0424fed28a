//! Records of the files that this agent has let go of, for a successor that still holds them.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use prost::Message;
use spoolship_spool::{BatchBuilder, Result};
use xxhash_rust::xxh3::xxh3_128;

use crate::input::tail::losses::LossBooks;
use crate::input::tail::position::{FilePosition, Part, SourceKey};
use crate::pipeline::lock;

const KEY_PREFIX: &str = "tailer:finished:";
/// A record is kept for this long after its commit, in which a standby looks many times.
const RETENTION: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Message)]
struct Record {
    /// The key that the position had.
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(message, optional, tag = "2")]
    position: Option<FilePosition>,
}

/// Returns the source and last position of a finished file, if this is the record of one.
pub(super) fn decode(key: &[u8], value: &[u8]) -> Option<(SourceKey, FilePosition)> {
    key.strip_prefix(KEY_PREFIX.as_bytes())?;
    let record = Record::decode(value).ok()?;
    Some((SourceKey::decode(&record.key)?.0, record.position?))
}

pub struct FinishedFiles {
    data_dir: PathBuf,
    /// The keys of new records, each with the number of its batch.
    uncommitted: VecDeque<(Vec<u8>, u64)>,
    /// The keys of stored records, each with the time at which it is removed.
    committed: VecDeque<(Vec<u8>, Instant)>,
}

impl FinishedFiles {
    pub fn new(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            uncommitted: VecDeque::new(),
            committed: VecDeque::new(),
        }
    }

    /// Takes charge of an earlier run's record, and ignores any other key.
    pub fn restore(&mut self, key: &[u8], now: Instant) {
        if key.starts_with(KEY_PREFIX.as_bytes()) {
            self.committed.push_back((key.to_vec(), now + RETENTION));
        }
    }

    /// Adds a record to the batch that removes the file's position, if a successor is waiting.
    ///
    /// One that comes later cannot open a file that is already deleted, so it needs no record.
    pub fn record(
        &mut self,
        source: &SourceKey,
        position: &FilePosition,
        builder: &mut BatchBuilder,
        books: &LossBooks,
    ) -> Result<()> {
        if books.is_muted || !lock::has_successor(&self.data_dir) {
            return Ok(());
        }
        let record = Record {
            key: source.encode(Part::File(0)),
            position: Some(position.clone()),
        };
        let value = record.encode_to_vec();
        let key = format!("{KEY_PREFIX}{:032x}", xxh3_128(&value)).into_bytes();
        builder.set_position(&key, value)?;
        self.uncommitted.push_back((key, books.open_batch()));
        Ok(())
    }

    /// Removes the records that have been stored for long enough.
    pub fn expire(
        &mut self,
        builder: &mut BatchBuilder,
        books: &LossBooks,
        now: Instant,
    ) -> Result<()> {
        let is_stored = |(_, batch): &mut (Vec<u8>, u64)| books.is_stored(Some(*batch));
        while let Some((key, _)) = self.uncommitted.pop_front_if(is_stored) {
            self.committed.push_back((key, now + RETENTION));
        }
        while let Some((key, _)) = self.committed.pop_front_if(|(_, at)| *at <= now) {
            builder.remove_position(&key)?;
        }
        Ok(())
    }
}
