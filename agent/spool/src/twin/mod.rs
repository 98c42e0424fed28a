//! A record kept in two files, overwritten in turn and in place.
//!
//! One copy is always whole, and since the files are sized ahead, a save needs no free space.

mod record;

use crate::disk::{File, Folder, allocated};
use crate::{FileInfo, Notice, Result};

pub(crate) use record::Blocks;
use record::{Body, HEADER_LEN, Header, READ_BLOCK_BYTES, Record, for_each_block};

const MIN_FILE_BYTES: u64 = 16 << 10;

pub(crate) const STATE: [&str; 2] = ["state.a", "state.b"];
pub(crate) const CHECKPOINT: [&str; 2] = ["checkpoint.a", "checkpoint.b"];

/// The two files as they were found.
pub(crate) struct FoundTwin {
    names: [&'static str; 2],
    lens: [u64; 2],
    records: [Option<Record>; 2],
    /// Whether the second file holds anything but the zeros that it was sized with.
    second_is_written: bool,
    read_errors: [Option<String>; 2],
}

impl FoundTwin {
    pub fn read(folder: &Folder, names: [&'static str; 2], files: &[FileInfo]) -> Result<Self> {
        let lens = names.map(|name| files.iter().find(|f| f.name == name).map_or(0, |f| f.len));
        let first_blocks =
            [0, 1].map(|i| folder.read(names[i], 0, lens[i].min(READ_BLOCK_BYTES) as usize));
        let second_is_written = first_blocks[1].iter().flatten().any(|byte| *byte != 0);
        let is_blank = first_blocks.each_ref().map(|block| {
            block
                .as_ref()
                .is_ok_and(|bytes| bytes.iter().all(|byte| *byte == 0))
        });
        let headers = first_blocks
            .each_ref()
            .map(|block| Header::decode(block.as_ref().ok()?));
        let generations = headers
            .each_ref()
            .map(|header| header.as_ref().map(|header| header.generation));

        let mut records: [Option<Record>; 2] = [None, None];
        let mut errors = [None, None];
        let mut copies: Vec<_> = first_blocks.into_iter().enumerate().collect();
        copies.rotate_left(newest_first(generations)[0]);
        for (i, first_block) in copies {
            // The older body is not needed beside a valid newer one, and may be large.
            let newer = records[1 - i].as_ref().zip(headers[i].as_ref());
            let keep_body = newer.is_none_or(|(newer, this)| newer.spool_id != this.spool_id);
            match first_block.and_then(|block| Record::read(folder, names[i], &block, keep_body)) {
                Ok(record) => records[i] = record,
                Err(error) => errors[i] = Some(error),
            }
        }
        let mut read_errors = [None, None];
        for (i, error) in errors.into_iter().enumerate() {
            match error {
                None => {}
                // Either copy alone is safe to go on from, even one that was never written.
                Some(error) if records[1 - i].is_some() || is_blank[1 - i] => {
                    read_errors[i] = Some(error.to_string())
                }
                Some(error) => return Err(error),
            }
        }
        Ok(Self {
            names,
            lens,
            records,
            second_is_written,
            read_errors,
        })
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().flatten()
    }

    /// Decodes the newest usable copy, and forgets those that are not usable.
    pub fn decode<T>(&mut self, spool_id: u128, decode: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
        self.decode_blocks(spool_id, |mut body| body.take(|take| decode(take.0)))
    }

    /// Does the same as [`Self::decode`] for a body that may be large.
    pub fn decode_blocks<T>(
        &mut self,
        spool_id: u128,
        decode: impl Fn(Blocks) -> Option<T>,
    ) -> Option<T> {
        let generations = self
            .records
            .each_ref()
            .map(|record| record.as_ref().map(|record| record.generation));
        let mut decoded = None;
        for i in newest_first(generations) {
            let Some(mut record) = self.records[i].take().filter(|r| r.spool_id == spool_id) else {
                continue;
            };
            let body = std::mem::take(&mut record.body);
            decoded = decoded.or_else(|| decode(body));
            if decoded.is_some() {
                self.records[i] = Some(record);
            }
        }
        decoded
    }

    pub fn copies_agree(&self) -> bool {
        matches!(&self.records, [Some(a), Some(b)] if a.body_hash == b.body_hash)
    }

    /// `expected` says that other files prove this record to have been saved before.
    pub fn damage(&self, expected: bool) -> impl Iterator<Item = Notice> {
        // The first save goes to the first copy, so the second shows whether that one finished.
        let both_were_written = expected
            || self.second_is_written
            || self.records().any(|record| record.generation > 1);
        (0..2).filter_map(move |i| {
            let file = self.names[i].to_owned();
            match self.read_errors[i].clone() {
                Some(cause) => Some(Notice::UnreadableCopy { file, cause }),
                None => (self.records[i].is_none() && both_were_written).then(|| {
                    let twin_is_good = self.records[1 - i].is_some();
                    Notice::DamagedCopy { file, twin_is_good }
                }),
            }
        })
    }

    pub fn into_writer(self, folder: &Folder, spool_id: u128) -> Twin {
        Twin {
            folder: folder.clone(),
            spool_id,
            copies: [0, 1].map(|i| Copy {
                name: self.names[i],
                len: self.lens[i],
                min_len: MIN_FILE_BYTES,
                holds: (self.records[i].as_ref()).map(|r| (r.generation, r.body_hash)),
            }),
        }
    }
}

/// The indexes of the two copies, the one with the higher generation first.
fn newest_first(generations: [Option<u64>; 2]) -> [usize; 2] {
    if generations[0] > generations[1] {
        [0, 1]
    } else {
        [1, 0]
    }
}

struct Copy {
    name: &'static str,
    len: u64,
    min_len: u64,
    /// The generation, and the hash of the body, that are durable in the file.
    holds: Option<(u64, u64)>,
}

impl Copy {
    fn open_with_room(&mut self, folder: &Folder, record_len: u64) -> Result<File> {
        let mut file = folder.open(self.name)?;
        if self.len == 0 {
            file.prefer_in_place();
            folder.sync_folder()?;
        }
        if self.len < record_len {
            // Written zeros reserve space on every file system that overwrites in place.
            let len = self.file_len_for(record_len);
            file.write(self.len, &vec![0; (len - self.len) as usize])?;
            file.sync()?;
            self.len = len;
        }
        Ok(file)
    }

    /// Leaves room to grow: half of a small record, and an eighth of a large one.
    fn file_len_for(&self, record_len: u64) -> u64 {
        let spare = (record_len / 2).min(64 << 10).max(record_len / 8);
        allocated(record_len + spare).max(self.min_len)
    }
}

pub(crate) struct Twin {
    folder: Folder,
    spool_id: u128,
    copies: [Copy; 2],
}

impl Twin {
    /// For a record that stays small.
    pub fn with_min_file_bytes(mut self, bytes: u64) -> Self {
        self.copies.iter_mut().for_each(|copy| copy.min_len = bytes);
        self
    }

    pub fn disk_bytes(&self) -> u64 {
        self.copies.iter().map(|copy| allocated(copy.len)).sum()
    }

    /// What [`Self::make_room`] would add to the disk use.
    pub fn growth_for(&self, body_len: u64) -> u64 {
        let short = self.copies.iter().filter(|c| c.len < HEADER_LEN + body_len);
        short
            .map(|copy| copy.file_len_for(HEADER_LEN + body_len) - allocated(copy.len))
            .sum()
    }

    /// Sizes both files so that a body of this length can be saved on a full disk.
    pub fn make_room(&mut self, body_len: u64) -> Result<()> {
        for copy in &mut self.copies {
            if copy.len < HEADER_LEN + body_len {
                copy.open_with_room(&self.folder, HEADER_LEN + body_len)?;
            }
        }
        Ok(())
    }

    /// Notices copies that have been deleted since they were saved. Returns whether there are any.
    pub fn forget_deleted(&mut self, files: &[FileInfo]) -> bool {
        let deleted = self
            .copies
            .iter_mut()
            .filter(|copy| files.iter().all(|f| f.name != copy.name));
        deleted
            .map(|copy| (copy.len, copy.holds) = (0, None))
            .count()
            > 0
    }

    /// Overwrites the older copy, unless both hold this body already. Blocks that the copy has
    /// already are not written again.
    pub fn save_one(&mut self, body: &impl Body) -> Result<()> {
        let hash = body.hash_after(&[]);
        let holds = self.copies.each_ref().map(|copy| copy.holds);
        if holds.iter().all(|h| h.is_some_and(|(_, h)| h == hash)) {
            return Ok(());
        }
        let generation = holds[0]
            .max(holds[1])
            .map_or(1, |(g, _)| g.saturating_add(1));
        let header = Header::encode(self.spool_id, generation, body);
        let record_len = HEADER_LEN + body.size_bytes();
        let copy = &mut self.copies[usize::from(holds[1] < holds[0])];
        // After a failed save, a read may give cached bytes that will never reach the device.
        let is_durable = copy.holds.take().is_some();
        let mut file = copy.open_with_room(&self.folder, record_len)?;
        for_each_block(header, body, |offset, block| {
            // The first block has the generation, so it always differs.
            if is_durable && offset > 0 {
                let stored = self.folder.read(copy.name, offset, block.len());
                if stored.is_ok_and(|stored| stored == block) {
                    return Ok(());
                }
            }
            // Whole blocks replace ones that cannot be read, whereas a part of one needs a read first.
            let padded_len = allocated(block.len() as u64).min(copy.len - offset);
            let mut padded = block.to_vec();
            padded.resize(padded_len as usize, 0);
            file.write(offset, &padded)
        })?;
        file.sync()?;
        copy.holds = Some((generation, hash));
        let fitting_len = copy.file_len_for(record_len);
        if copy.len > 4 * fitting_len && file.set_len(fitting_len).is_ok() {
            copy.len = fitting_len;
        }
        Ok(())
    }

    pub fn save_both(&mut self, body: &impl Body) -> Result<()> {
        self.save_one(body)?;
        self.save_one(body)
    }
}
