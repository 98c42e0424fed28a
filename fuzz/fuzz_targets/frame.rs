//! Opens and reads a segment of arbitrary frames, whose checksums are right unless the input says no.
//!
//! Nothing may panic or hang, a frame must hold what its marks say, and every event of the backlog
//! must be read or counted as lost.

#![no_main]

use std::io;
use std::path::Path;
use std::sync::Arc;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use spoolship_spool::{Disk, DiskFile, Entry, FileInfo, Mark, Options, Space, Spool, reason};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const SALT: u64 = 7;
const NAME: &str = "000000000001-0000000000000000-0000000000000007.seg";

/// A well-formed frame, and then edits to each of its layers.
#[derive(Arbitrary, Debug)]
struct Frame {
    texts: Vec<Vec<u8>>,
    updates: Vec<u8>,
    ends_batch: bool,
    begins_commit: bool,
    events_edits: Edits,
    payload_edits: Edits,
    header_edits: Edits,
    /// These come after the checksums.
    damage: Edits,
    trailing: Vec<u8>,
}

#[derive(Arbitrary, Debug)]
struct Edits(Vec<(u16, u8)>);

impl Edits {
    fn apply(&self, bytes: &mut [u8]) {
        for (index, value) in &self.0 {
            if let Some(index) = usize::from(*index).checked_rem(bytes.len()) {
                bytes[index] = *value;
            }
        }
    }
}

fn compress(raw: &[u8]) -> Vec<u8> {
    match raw.is_empty() {
        true => Vec::new(),
        false => zstd::bulk::compress(raw, 1).unwrap(),
    }
}

fn segment(frames: &[Frame]) -> Vec<u8> {
    let mut file = b"SPOOLSEG\x01\0\0\0\0\0\0\0".to_vec();
    for field in [1, 0, 1, SALT, 0, 0, 0, 0] {
        file.extend(field.to_le_bytes());
    }
    file.extend(xxh3_64(&file).to_le_bytes());
    let (mut mark, mut synced) = (Mark::default(), file.len());
    for frame in frames {
        // These bounds keep every varint to one byte.
        let texts = frame.texts.iter().take(25).map(|t| &t[..t.len().min(127)]);
        let texts: Vec<_> = texts.collect();
        let text = texts.concat();
        let mut events = vec![1, 1, b's', 5 * texts.len() as u8];
        events.extend(texts.iter().flat_map(|t| [0, 0, 2, t.len() as u8, 0]));
        events.extend(&text);
        frame.events_edits.apply(&mut events);
        let stored = [compress(&events), compress(&frame.updates)];
        let mut payload = stored.concat();
        frame.payload_edits.apply(&mut payload);

        let offset = file.len();
        if frame.begins_commit {
            synced = offset;
        }
        let mut header = vec![0xF7, b'S', b'P', b'F', 1, 1, frame.ends_batch.into(), 0];
        for field in [1, mark.sequence, mark.bytes, 0, synced as u64] {
            header.extend(field.to_le_bytes());
        }
        let sections = [&stored[0], &events, &stored[1], &frame.updates].map(Vec::len);
        for field in [texts.len(), text.len()].into_iter().chain(sections) {
            header.extend((field as u32).to_le_bytes());
        }
        header.extend(xxh3_64(&payload).to_le_bytes());
        frame.header_edits.apply(&mut header);
        header.extend(xxh3_64_with_seed(&header, SALT ^ offset as u64).to_le_bytes());
        file.extend([header, payload].concat());
        frame.damage.apply(&mut file[offset..]);
        file.extend(&frame.trailing);
        mark = mark.advanced(texts.len() as u64, text.len() as u64);
    }
    file
}

/// Holds one segment, and discards what is written.
struct OneSegment(Vec<u8>);
struct Discard;

impl Disk for OneSegment {
    fn path(&self) -> &Path {
        Path::new("fuzz")
    }
    fn list(&self) -> io::Result<Vec<FileInfo>> {
        let (name, len) = (NAME.to_owned(), self.0.len() as u64);
        Ok(vec![FileInfo { name, len }])
    }
    fn read_at(&self, _: &str, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut rest = self.0.get(offset as usize..).unwrap_or_default();
        io::Read::read(&mut rest, buffer)
    }
    fn open(&self, _: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Discard))
    }
    fn remove(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
    fn sync_folder(&self) -> io::Result<()> {
        Ok(())
    }
    fn sync_parents(&self) -> io::Result<()> {
        Ok(())
    }
    fn evict(&self, _: &str) {}
    fn space(&self) -> io::Result<Space> {
        Ok(Space {
            available_bytes: 1 << 30,
            total_bytes: 1 << 30,
        })
    }
}

impl DiskFile for Discard {
    fn write_at(&mut self, _: u64, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }
    fn set_len(&mut self, _: u64) -> io::Result<()> {
        Ok(())
    }
    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fuzz_target!(|frames: Vec<Frame>| {
    let disk = Arc::new(OneSegment(segment(&frames)));
    let spool = Spool::open(disk, Options::new(1 << 30, vec!["out".into()]), 0).unwrap();
    let monitor = spool.monitor();
    let damaged = || (monitor.usage().losses.get(reason::DAMAGED)).map_or(0, |loss| loss.events);
    let (depth, damaged_before) = (monitor.backlog("out").unwrap().events, damaged());
    monitor.oldest_event_age("out", 0).unwrap();

    let mut reader = spool.reader("out").unwrap();
    let (mut next, mut read) = (0, 0);
    while let Some(entry) = reader.read().unwrap() {
        let end = match entry {
            Entry::Gap { end } => end,
            Entry::Events(frame) => {
                let (count, sources) = (frame.events().count(), frame.sources().count());
                assert_eq!(frame.start.sequence, next);
                assert_eq!(frame.mark_before(count), frame.end);
                assert!(frame.events().all(|(source, _)| source < sources));
                read += frame.end.sequence - next;
                frame.end
            }
        };
        assert!(end.sequence > next);
        next = end.sequence;
        reader.acknowledge(end);
    }
    // The frames' own updates can add to the same total.
    assert_eq!(damaged(), damaged_before.saturating_add(depth - read));
    assert_eq!(monitor.backlog("out").unwrap().events, 0);
});
