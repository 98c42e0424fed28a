//! Keeps a source's open events among the spool's positions, without rewriting their text.
//!
//! One position lists the events, and holds the short ones whole. The text of a longer one is in
//! chunks, and a save adds only a chunk with what is new. Small chunks are merged, so that an event
//! which grows slowly neither has many keys nor compresses badly.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;
use spoolship_spool::{Error, MAX_ITEM_BYTES, Result};

use super::Sink;
use crate::event::flag;
use crate::input::tail::position::{ChunkKey, ChunkedText, OpenChunk, OpenEvent, OpenEvents, Part};

/// The longest text that is stored in the list of events.
const INLINE_BYTES: usize = 1 << 10;
/// A chunk of this size is compressed, and is never written again.
const FULL_CHUNK_BYTES: usize = 8 << 10;
/// The small chunks at the end of a text are merged when there are this many.
const MAX_SMALL_CHUNKS: usize = 16;
const ZSTD_LEVEL: i32 = 1;

/// Positions as an earlier run left them. They share their memory with the spool's, and are decoded
/// only in their source's turn, where the bound on open text applies.
#[derive(Default)]
struct Restored {
    list: Option<Arc<[u8]>>,
    chunks: BTreeMap<ChunkKey, Arc<[u8]>>,
}

#[derive(Default)]
pub struct OpenStore {
    restored: Option<Box<Restored>>,
    /// Whether the list of events is stored.
    has_list: bool,
    /// The offsets of the stored chunks, ascending, by the id of their text.
    chunks: BTreeMap<u64, Vec<usize>>,
}

impl OpenStore {
    pub fn restore(&mut self, part: Part, value: &Arc<[u8]>) {
        let restored = self.restored.get_or_insert_default();
        if let Part::OpenChunk(key) = part {
            restored.chunks.insert(key, value.clone());
            let offsets = self.chunks.entry(key.id).or_default();
            offsets.insert(offsets.partition_point(|at| *at < key.offset), key.offset);
        } else {
            restored.list = Some(value.clone());
            self.has_list = true;
        }
    }

    pub fn is_loaded(&self) -> bool {
        self.restored.is_none()
    }

    /// Forgets what was restored. The next save removes it.
    pub fn discard(&mut self) {
        self.restored = None;
    }

    /// Returns the restored events, and how many bytes of their text are missing.
    ///
    /// Damage to the spool can take some of the positions and leave others. Text on either side of
    /// a gap is never joined: chunks that make no whole text are shipped now, flagged `split`.
    pub fn load(&mut self, sink: &mut Sink<'_>) -> Result<(OpenEvents, u64)> {
        let Restored { list, chunks } = *self.restored.take().unwrap_or_default();
        let list = list.and_then(|list| OpenEvents::decode(&list[..]).ok());
        let mut open = list.unwrap_or_default();
        let mut runs = join_chunks(chunks);
        let mut missing_bytes = 0;
        for event in open.fragments.iter_mut().chain(&mut open.groups) {
            let Some(chunked) = event.chunked.take() else {
                continue;
            };
            let is_whole = |run: &mut Run| {
                run.start.id == chunked.id
                    && run.start.offset == 0
                    && run.chunk.text.len() as u64 >= chunked.len
            };
            let whole = runs.extract_if(.., is_whole).next();
            let Some(run) = whole else {
                let found = runs.iter().filter(|run| run.start.id == chunked.id);
                let found_bytes = found.map(|run| run.chunk.text.len() as u64).sum();
                missing_bytes += chunked.len.saturating_sub(found_bytes);
                continue;
            };
            event.flags = chunked.flags;
            event.text = run.chunk.text;
            // Chunks that are ahead of the list are not built on. Their text is read again.
            event.chunked = (event.text.len() as u64 == chunked.len).then_some(chunked);
            event.text.truncate(chunked.len as usize);
        }
        for Run { chunk, .. } in runs {
            if !chunk.filtered {
                sink.offer(&chunk.text, chunk.time_ns, chunk.flags | flag::SPLIT)?;
            }
        }
        Ok((open, missing_bytes))
    }

    /// Makes the positions hold these events, by calls of `update`.
    pub fn save(
        &mut self,
        restart: u32,
        fragments: Vec<&mut OpenEvent>,
        groups: Vec<&mut OpenEvent>,
        update: &mut impl FnMut(Part, Option<Vec<u8>>) -> Result<()>,
    ) -> Result<()> {
        let mut save_all = |events: Vec<&mut OpenEvent>| -> Result<Vec<_>> {
            let saved = events.into_iter().map(|e| self.save_text(e, update));
            saved.collect()
        };
        let list = OpenEvents {
            restart,
            fragments: save_all(fragments)?,
            groups: save_all(groups)?,
        };
        let events = || list.fragments.iter().chain(&list.groups);
        let is_open = |id: u64| events().any(|e| e.chunked.is_some_and(|text| text.id == id));
        for (id, offsets) in self.chunks.extract_if(.., |id, _| !is_open(*id)) {
            for offset in offsets {
                update(Part::OpenChunk(ChunkKey { id, offset }), None)?;
            }
        }
        let has_events = events().next().is_some();
        if has_events || self.has_list {
            update(Part::OpenEvents, has_events.then(|| list.encode_to_vec()))?;
        }
        self.has_list = has_events;
        Ok(())
    }

    /// Stores the new text of a long event. Returns the event as the list has it.
    fn save_text(
        &mut self,
        event: &mut OpenEvent,
        update: &mut impl FnMut(Part, Option<Vec<u8>>) -> Result<()>,
    ) -> Result<OpenEvent> {
        let len = event.text.len();
        if len <= INLINE_BYTES {
            return Ok(event.clone());
        }
        // The bound on open text counts lengths, so memory must not be far beyond them.
        event.text.shrink_to(len + len / 4);
        let (id, saved_len) = match event.chunked {
            Some(text) => (text.id, text.len as usize),
            None => (fastrand::u64(..), 0),
        };
        if saved_len < len {
            let offsets = self.chunks.entry(id).or_default();
            let mut offset = saved_len;
            for merged in offsets.split_off(first_to_merge(offsets, saved_len, len)) {
                update(Part::OpenChunk(ChunkKey { id, offset: merged }), None)?;
                offset = offset.min(merged);
            }
            offsets.push(offset);
            let chunk = encode_chunk(event, &event.text[offset..])?;
            update(Part::OpenChunk(ChunkKey { id, offset }), Some(chunk))?;
        }
        event.chunked = Some(ChunkedText {
            id,
            len: len as u64,
            flags: event.flags,
        });
        Ok(OpenEvent {
            flags: event.flags | flag::SPLIT,
            text: Vec::new(),
            ..*event
        })
    }
}

/// The index of the first chunk that goes into the new one, when a text grows from `saved_len` to
/// `len`. The small chunks at its end do, once they are many or would fill a chunk.
fn first_to_merge(offsets: &[usize], saved_len: usize, len: usize) -> usize {
    let mut first_small = offsets.len();
    let mut start = saved_len;
    while first_small > 0 && start - offsets[first_small - 1] < FULL_CHUNK_BYTES {
        first_small -= 1;
        start = offsets[first_small];
    }
    if len - start >= FULL_CHUNK_BYTES || offsets.len() - first_small >= MAX_SMALL_CHUNKS {
        first_small
    } else {
        offsets.len()
    }
}

fn encode_chunk(event: &OpenEvent, text: &[u8]) -> Result<Vec<u8>> {
    let mut chunk = OpenChunk {
        flags: event.flags,
        time_ns: event.time_ns,
        filtered: event.filtered,
        ..OpenChunk::default()
    };
    if text.len() >= FULL_CHUNK_BYTES {
        chunk.text = zstd::bulk::compress(text, ZSTD_LEVEL).map_err(Error::Compress)?;
        chunk.raw_len = text.len() as u32;
    } else {
        chunk.text = text.to_vec();
    }
    Ok(chunk.encode_to_vec())
}

/// The chunk with its text decompressed. `None` if it is malformed.
fn decode_chunk(value: &[u8]) -> Option<OpenChunk> {
    let mut chunk = OpenChunk::decode(value).ok()?;
    if chunk.raw_len > 0 {
        let most_bytes = MAX_ITEM_BYTES.min(chunk.raw_len as usize);
        chunk.text = zstd::bulk::decompress(&chunk.text, most_bytes).ok()?;
    }
    Some(chunk)
}

/// Chunks of one text that follow each other without a gap, joined into one.
struct Run {
    start: ChunkKey,
    chunk: OpenChunk,
}

fn join_chunks(chunks: BTreeMap<ChunkKey, Arc<[u8]>>) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (key, value) in chunks {
        let Some(chunk) = decode_chunk(&value) else {
            continue;
        };
        let end = |run: &Run| run.start.offset.saturating_add(run.chunk.text.len());
        match runs.last_mut() {
            Some(run) if run.start.id == key.id && key.offset <= end(run) => {
                // Chunks overlap if damage took the removal of those that were merged.
                let new_text = chunk.text.get(end(run) - key.offset..).unwrap_or_default();
                run.chunk.text.extend_from_slice(new_text);
                run.chunk.flags |= chunk.flags;
            }
            _ => runs.push(Run { start: key, chunk }),
        }
    }
    runs
}

#[cfg(test)]
mod tests;
