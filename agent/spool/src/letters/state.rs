//! The store's one record, and which files it makes current.

use super::format::{EXTENSION, Name};
use super::segment::Segment;
use crate::disk::{Folder, allocated};
use crate::format::wire::{Put, Take};
use crate::twin::{FoundTwin, STATE, Twin};
use crate::{FileInfo, Losses, Result};

pub(super) const STATE_FILE_BYTES: u64 = 4096;
/// Letters outlive any one spool, so the record belongs to none.
const NO_SPOOL_ID: u128 = 0;

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct State {
    /// Those that no segment's file accounts for any longer.
    pub losses: Losses,
    pub next_number: u64,
    /// The name of the last file whose losses were taken over. It may still exist.
    pub retired: String,
    pub note: Vec<u8>,
    /// Whether the count beside the folder is kept up. A build that keeps none drops this flag.
    pub is_counted: bool,
}

impl State {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_losses(&self.losses);
        out.put_varint(self.next_number);
        out.put_bytes(self.retired.as_bytes());
        out.put_bytes(&self.note);
        out.push(self.is_counted.into());
        out
    }

    fn decode(body: &[u8]) -> Option<Self> {
        let mut take = Take(body);
        Some(Self {
            losses: take.list(Take::loss)?,
            next_number: take.varint()?,
            retired: take.text()?.to_owned(),
            note: take.bytes()?.to_vec(),
            is_counted: take.u8() == Some(1),
        })
    }
}

/// What a folder holds, before any segment is read.
pub(super) struct Survey {
    pub files: Vec<FileInfo>,
    pub state: State,
    /// Whether a build that keeps no count has used the store, and may have replayed letters.
    pub count_is_stale: bool,
    pub twin: Twin,
    /// By ascending number.
    pub segments: Vec<Segment>,
    /// The retired file, and rewrites that did not finish.
    pub leftovers: Vec<String>,
    /// The space that segments of other versions take, one by one.
    pub unknown: Vec<u64>,
}

impl Survey {
    pub fn take(folder: &Folder) -> Result<Self> {
        let mut found = FoundTwin::read(folder, STATE, &folder.list()?)?;
        // Listed after the state, so that a retired file's successor is there while a writer works.
        let files = folder.list()?;
        let state = found.decode(NO_SPOOL_ID, State::decode);
        let count_is_stale = state.as_ref().is_some_and(|state| !state.is_counted);
        let state = state.unwrap_or_default();
        let (mut named, mut leftovers, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for file in &files {
            match Name::parse(&file.name) {
                Some(_) if file.name == state.retired => leftovers.push(file.name.clone()),
                Some(name) => named.push((name, file.len)),
                None if file.name.contains(EXTENSION) => unknown.push(allocated(file.len)),
                None => {}
            }
        }
        named.sort_unstable();
        let mut segments: Vec<Segment> = Vec::new();
        for (name, len) in named {
            match segments.last().map(|last| last.name) {
                Some(last) if last.number == name.number && last.revision < name.revision => {
                    leftovers.push(name.to_string());
                }
                _ => segments.push(Segment::new(name, len)),
            }
        }
        let twin = found.into_writer(folder, NO_SPOOL_ID);
        Ok(Self {
            files,
            state,
            count_is_stale,
            twin: twin.with_min_file_bytes(STATE_FILE_BYTES),
            segments,
            leftovers,
            unknown,
        })
    }
}
