//! Turns events and positions into compressed frames, away from the thread that syncs.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use crate::format::events::{Event, EventsEncoder};
use crate::format::frame::{self, Contents, Section};
use crate::format::updates::Updates;
use crate::mark::{Loss, add_loss};
use crate::{Error, Frame, Result};

/// The most that one damaged frame can cost, unless it holds a single larger event.
const FRAME_BYTES: usize = 256 << 10;
/// The limit on one event, one source's metadata or one position.
pub const MAX_ITEM_BYTES: usize = 16 << 20;
const ZSTD_LEVEL: i32 = 1;
/// Longer matches, and a table that stays in the fastest cache, suit log lines.
const ZSTD_TUNING: [CParameter; 2] = [CParameter::MinMatch(7), CParameter::HashLog(13)];

pub(crate) struct PackedFrame {
    pub contents: Contents,
    pub payload: Vec<u8>,
    pub updates: Updates,
}

/// Events and positions that are committed together or not at all.
#[derive(Default)]
pub struct Batch {
    pub(crate) frames: Vec<PackedFrame>,
}

impl Batch {
    pub fn event_count(&self) -> u64 {
        self.amount().events
    }

    /// The bytes that the batch takes in a segment.
    pub fn stored_bytes(&self) -> u64 {
        let lens = self.frames.iter().map(|f| f.contents.payload_len());
        lens.map(|len| frame::HEADER_LEN + len).sum()
    }

    /// The size of its events and positions before compression.
    pub fn raw_bytes(&self) -> u64 {
        let sections = self
            .frames
            .iter()
            .flat_map(|f| [f.contents.events, f.contents.updates]);
        sections.map(|section| u64::from(section.raw_len)).sum()
    }

    /// Its events as a reader would get them, without committing them.
    pub fn preview(&self) -> Vec<Frame> {
        self.frames.iter().filter_map(Frame::preview).collect()
    }

    pub(crate) fn amount(&self) -> Loss {
        let mut amount = Loss::default();
        for frame in &self.frames {
            amount.events += u64::from(frame.contents.event_count);
            amount.bytes += u64::from(frame.contents.text_bytes);
        }
        amount
    }
}

/// Builds one [`Batch`] after another, reusing its buffers.
pub struct BatchBuilder {
    compressor: Compressor<'static>,
    scratch: Vec<u8>,
    batch: Batch,
    packed_raw_bytes: usize,
    events: EventsEncoder,
    updates: Updates,
    updates_bytes: usize,
    source: Vec<u8>,
    /// The source's index in the open frame, once an event there has used it.
    source_index: Option<u64>,
}

fn check_size(size: usize) -> Result<()> {
    let limit = MAX_ITEM_BYTES;
    match size <= limit {
        true => Ok(()),
        false => Err(Error::TooLarge { size, limit }),
    }
}

impl BatchBuilder {
    pub fn new() -> Result<Self> {
        let mut compressor = Compressor::new(ZSTD_LEVEL).map_err(Error::Compress)?;
        let mut tuning = ZSTD_TUNING.into_iter();
        (tuning.try_for_each(|p| compressor.set_parameter(p))).map_err(Error::Compress)?;
        Ok(Self {
            compressor,
            scratch: Vec::new(),
            batch: Batch::default(),
            packed_raw_bytes: 0,
            events: EventsEncoder::default(),
            updates: Updates::default(),
            updates_bytes: 0,
            source: Vec::new(),
            source_index: None,
        })
    }

    /// Sets the metadata of the events that follow. Each frame stores it once.
    pub fn set_source(&mut self, source: &[u8]) -> Result<()> {
        check_size(source.len())?;
        source.clone_into(&mut self.source);
        self.source_index = None;
        Ok(())
    }

    #[inline]
    pub fn push(&mut self, event: Event<'_>) -> Result<()> {
        let size = event.text.len() + event.attributes.len();
        check_size(size)?;
        if self.events.count() > 0 && self.events.len() + size > FRAME_BYTES {
            self.pack_frame()?;
        }
        let source_index = *self
            .source_index
            .get_or_insert_with(|| self.events.source_index(&self.source));
        self.events.push(source_index, event);
        Ok(())
    }

    /// Records how far a source has been read. Call it after pushing the events that it covers.
    pub fn set_position(&mut self, key: &[u8], value: Vec<u8>) -> Result<()> {
        self.update(key, Some(value.into()))
    }

    pub fn remove_position(&mut self, key: &[u8]) -> Result<()> {
        self.update(key, None)
    }

    fn update(&mut self, key: &[u8], value: Option<Arc<[u8]>>) -> Result<()> {
        let size = |value: &Option<Arc<[u8]>>| key.len() + value.as_ref().map_or(0, |v| v.len());
        check_size(size(&value))?;
        if self.updates_bytes > FRAME_BYTES {
            self.pack_frame()?;
        }
        self.updates_bytes += size(&value);
        if let Some(replaced) = self.updates.positions.insert(key.to_vec(), value) {
            self.updates_bytes -= size(&replaced);
        }
        Ok(())
    }

    /// Counts what an input lost, atomically with the position that moves past it.
    pub fn record_loss(&mut self, reason: &str, loss: Loss) {
        add_loss(&mut self.updates.losses, reason, loss);
    }

    pub fn is_empty(&self) -> bool {
        self.batch.frames.is_empty() && self.open_frame_is_empty()
    }

    /// The size of the batch so far, before compression.
    pub fn raw_bytes(&self) -> usize {
        self.packed_raw_bytes + self.events.len() + self.updates_bytes
    }

    pub fn finish(&mut self) -> Result<Batch> {
        if !self.open_frame_is_empty() {
            self.pack_frame()?;
        }
        self.packed_raw_bytes = 0;
        Ok(std::mem::take(&mut self.batch))
    }

    fn open_frame_is_empty(&self) -> bool {
        self.events.count() == 0 && self.updates.is_empty()
    }

    fn pack_frame(&mut self) -> Result<()> {
        self.packed_raw_bytes = self.raw_bytes();
        let (event_count, text_bytes) = (self.events.count(), self.events.text_len() as u32);
        let mut payload = Vec::new();
        self.events.finish(&mut self.scratch);
        let events = self.compress_scratch(&mut payload)?;
        self.updates.encode(&mut self.scratch);
        let updates = self.compress_scratch(&mut payload)?;
        self.batch.frames.push(PackedFrame {
            contents: Contents {
                event_count,
                text_bytes,
                events,
                updates,
                checksum: xxh3_64(&payload),
            },
            payload,
            updates: std::mem::take(&mut self.updates),
        });
        self.updates_bytes = 0;
        self.source_index = None;
        Ok(())
    }

    fn compress_scratch(&mut self, payload: &mut Vec<u8>) -> Result<Section> {
        if self.scratch.is_empty() {
            return Ok(Section::default());
        }
        let stored = self.compressor.compress(&self.scratch);
        let stored = stored.map_err(Error::Compress)?;
        let section = Section {
            stored_len: stored.len() as u32,
            raw_len: self.scratch.len() as u32,
        };
        payload.extend_from_slice(&stored);
        self.scratch.clear();
        Ok(section)
    }
}
