//! Numbered lines into and out of a spool on a simulated disk.

use std::ops::Range;
use std::sync::Arc;

use spoolship_spool::{
    Batch, BatchBuilder, Commit, Entry, Event, Loss, Notice, Options, Reader, Spool,
};

use crate::disk::{Image, SimDisk};

pub const KIB: u64 = 1024;
pub const LINE_BYTES: u64 = 48;

/// Begins with its number, and does not compress.
pub fn line(number: u64) -> Vec<u8> {
    let mut text = vec![0; LINE_BYTES as usize];
    fastrand::Rng::with_seed(number).fill(&mut text);
    text[..8].copy_from_slice(&number.to_le_bytes());
    text
}

/// These lines, and a position that says how far they reach.
pub fn batch(numbers: Range<u64>) -> Batch {
    let mut builder = BatchBuilder::new().unwrap();
    for number in numbers.clone() {
        let text = &line(number);
        let event = Event {
            text,
            ..Event::default()
        };
        builder.push(event).unwrap();
    }
    let position = numbers.end.to_le_bytes().to_vec();
    builder.set_position(b"lines", position).unwrap();
    builder.finish().unwrap()
}

pub fn lines_lost(count: u64) -> Loss {
    Loss {
        events: count,
        bytes: count * LINE_BYTES,
    }
}

pub fn numbers(range: Range<u64>) -> Vec<u64> {
    range.collect()
}

/// A roomy spool whose segments take three commits of two lines.
pub fn options(outputs: &[&str]) -> Options {
    Options {
        segment_bytes: 700,
        ..Options::new(1024 * KIB, outputs.iter().map(|o| o.to_string()).collect())
    }
}

/// Reads and acknowledges entries until it has `most` lines, each of which must be intact.
pub fn take(reader: &mut Reader, most: usize) -> Vec<u64> {
    let mut numbers = Vec::new();
    while numbers.len() < most {
        match reader.read().unwrap() {
            None => break,
            Some(Entry::Gap { end }) => reader.acknowledge(end),
            Some(Entry::Events(frame)) => {
                for (_, event) in frame.events() {
                    let number = u64::from_le_bytes(event.text[..8].try_into().unwrap());
                    assert_eq!(event.text, line(number), "a wrong event");
                    numbers.push(number);
                }
                reader.acknowledge(frame.end);
            }
        }
    }
    numbers
}

pub struct Rig {
    pub disk: SimDisk,
    pub spool: Spool,
    pub now_ns: i64,
}

impl Rig {
    pub fn new(options: Options) -> Self {
        Self::open(Image::empty(), options)
    }

    pub fn open(image: Image, options: Options) -> Self {
        Self::open_at(image, options, 0)
    }

    pub fn open_at(image: Image, options: Options, now_ns: i64) -> Self {
        Self::open_on(SimDisk::new(image, fastrand::u64(..)), options, now_ns)
    }

    pub fn open_on(disk: SimDisk, options: Options, now_ns: i64) -> Self {
        let spool = Spool::open(Arc::new(disk.clone()), options, now_ns).unwrap();
        Self {
            disk,
            spool,
            now_ns,
        }
    }

    pub fn close(mut self) -> Image {
        self.spool.close().unwrap();
        self.disk.image()
    }

    pub fn restart(self, options: Options) -> Self {
        let now_ns = self.now_ns;
        Self::open_at(self.close(), options, now_ns)
    }

    pub fn offer(&mut self, numbers: Range<u64>) -> Commit {
        self.spool.commit(&[batch(numbers)], self.now_ns).unwrap()
    }

    /// Stores the lines in commits of `step`.
    pub fn store(&mut self, numbers: Range<u64>, step: u64) {
        for first in numbers.clone().step_by(step as usize) {
            let outcome = self.offer(first..numbers.end.min(first + step));
            assert_eq!(outcome, Commit::Stored, "at line {first}");
        }
    }

    pub fn upkeep(&mut self) {
        self.spool.upkeep(self.now_ns).unwrap();
    }

    pub fn take(&self, output: &str, most: usize) -> Vec<u64> {
        take(&mut self.spool.reader(output).unwrap(), most)
    }

    pub fn drain(&self, output: &str) -> Vec<u64> {
        let numbers = self.take(output, usize::MAX);
        assert_eq!(self.depth(output), 0);
        numbers
    }

    pub fn depth(&self, output: &str) -> u64 {
        self.spool.monitor().backlog(output).unwrap().events
    }

    /// The line at which an input would go on.
    pub fn position(&self) -> u64 {
        let mut positions = self.spool.positions();
        let value = positions.find(|(key, _)| *key == b"lines");
        value.map_or(0, |(_, v)| u64::from_le_bytes(v.try_into().unwrap()))
    }

    pub fn lost(&self, reason: &str) -> Loss {
        let losses = self.spool.monitor().usage().losses;
        losses.get(reason).copied().unwrap_or_default()
    }

    #[track_caller]
    pub fn assert_nothing_lost(&self) {
        let usage = self.spool.monitor().usage();
        assert!(usage.losses.is_empty(), "{usage:?}");
        assert_eq!(usage.damaged_frames, 0);
    }

    pub fn notices(&mut self) -> Vec<Notice> {
        self.spool.take_notices()
    }
}
