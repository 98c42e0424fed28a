//! A record kept in two files, overwritten in turn and in place.
//!
//! One copy is always whole, and since the files are sized ahead, a save needs no free space.

use xxhash_rust::xxh3::xxh3_64;

use crate::disk::{File, Folder, allocated};
use crate::format::wire::Take;
use crate::{FileInfo, Notice, Result};

const MAGIC: [u8; 8] = *b"SPOOLREC";
/// Not the segments' version: a body grows only at its end, so that older builds can read it.
const VERSION: u16 = 1;
const HEADER_LEN: u64 = 56;
const MIN_FILE_BYTES: u64 = 16 << 10;

pub(crate) const STATE: [&str; 2] = ["state.a", "state.b"];
pub(crate) const CHECKPOINT: [&str; 2] = ["checkpoint.a", "checkpoint.b"];

pub(crate) struct Record {
    pub spool_id: u128,
    generation: u64,
    pub body: Vec<u8>,
}

impl Record {
    fn encode(spool_id: u128, generation: u64, body: &[u8]) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.extend([0; 8]);
        out.extend(VERSION.to_le_bytes());
        out.extend([0; 6]);
        out.extend(spool_id.to_le_bytes());
        out.extend(generation.to_le_bytes());
        out.extend((body.len() as u64).to_le_bytes());
        out.extend(body);
        let checksum = xxh3_64(&out[16..]);
        out[8..16].copy_from_slice(&checksum.to_le_bytes());
        out
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut take = Take(bytes);
        let (magic, checksum, version) = (take.array()?, take.u64()?, take.u16()?);
        take.slice(6)?;
        let spool_id = u128::from_le_bytes(take.array()?);
        let (generation, len) = (take.u64()?, take.u64()?);
        let body = take.slice(len)?;
        let covered = &bytes[16..bytes.len() - take.0.len()];
        (magic == MAGIC && version == VERSION && checksum == xxh3_64(covered)).then(|| Self {
            spool_id,
            generation,
            body: body.to_vec(),
        })
    }
}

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
        let contents = [0, 1].map(|i| folder.read(names[i], 0, lens[i] as usize));
        let records = (contents.each_ref()).map(|bytes| Record::decode(bytes.as_ref().ok()?));
        let second_is_written = (contents[1].iter().flatten()).any(|byte| *byte != 0);
        let is_blank = (contents.each_ref()).map(|read| {
            read.as_ref()
                .is_ok_and(|bytes| bytes.iter().all(|b| *b == 0))
        });
        let mut read_errors = [None, None];
        for (i, content) in contents.into_iter().enumerate() {
            match content {
                Ok(_) => {}
                // Either copy alone is safe to go on from, even one that was never written.
                Err(error) if records[1 - i].is_some() || is_blank[1 - i] => {
                    read_errors[i] = Some(error.to_string())
                }
                Err(error) => return Err(error),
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
        let decoded = self.records.iter_mut().filter_map(|slot| {
            let record = slot.take().filter(|record| record.spool_id == spool_id)?;
            let found = (record.generation, decode(&record.body)?);
            *slot = Some(record);
            Some(found)
        });
        let newest = decoded.max_by_key(|(generation, _)| *generation);
        newest.map(|(_, value)| value)
    }

    pub fn copies_agree(&self) -> bool {
        matches!(&self.records, [Some(a), Some(b)] if a.body == b.body)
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
                holds: (self.records[i].as_ref()).map(|r| (r.generation, xxh3_64(&r.body))),
            }),
        }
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

    fn file_len_for(&self, record_len: u64) -> u64 {
        allocated(record_len + record_len / 2).max(self.min_len)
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

    /// Overwrites the older copy, unless both hold this body already.
    pub fn save_one(&mut self, body: &[u8]) -> Result<()> {
        let hash = xxh3_64(body);
        let holds = self.copies.each_ref().map(|copy| copy.holds);
        if holds.iter().all(|h| h.is_some_and(|(_, h)| h == hash)) {
            return Ok(());
        }
        let generation = holds[0]
            .max(holds[1])
            .map_or(1, |(g, _)| g.saturating_add(1));
        let mut record = Record::encode(self.spool_id, generation, body);
        let copy = &mut self.copies[usize::from(holds[1] < holds[0])];
        copy.holds = None;
        let mut file = copy.open_with_room(&self.folder, record.len() as u64)?;
        // Whole blocks replace ones that cannot be read, whereas a part of one needs a read first.
        record.resize(allocated(record.len() as u64).min(copy.len) as usize, 0);
        file.write(0, &record)?;
        file.sync()?;
        copy.holds = Some((generation, hash));
        let fitting_len = copy.file_len_for(record.len() as u64);
        if copy.len > 4 * fitting_len && file.set_len(fitting_len).is_ok() {
            copy.len = fitting_len;
        }
        Ok(())
    }

    pub fn save_both(&mut self, body: &[u8]) -> Result<()> {
        self.save_one(body)?;
        self.save_one(body)
    }
}
