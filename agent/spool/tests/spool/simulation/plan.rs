//! What a seed decides: the spool's settings, the disk's temper, and the batches.

use std::sync::Arc;

use fastrand::Rng;
use spoolship_spool::{Batch, BatchBuilder, Event, Loss, Options, WhenFull};

use crate::disk::BLOCK;

pub const INPUT_LOSS: &str = "rotated_away";

#[derive(Debug)]
pub struct Plan {
    pub options: Options,
    pub fault_percent: u8,
    pub copy_on_write: bool,
    /// Whether outputs keep up, or mostly let the spool fill.
    pub read_percent: u8,
    /// Positions large enough to make the checkpoint's files grow.
    bulky_positions: bool,
    /// Events large enough to spread a batch over several frames.
    bulky_events: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    pub source: Vec<u8>,
    pub text: Vec<u8>,
    pub time_ns: i64,
    pub flags: u64,
    pub attributes: Vec<u8>,
}

pub struct Draft {
    pub lines: Vec<Arc<Line>>,
    pub positions: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub input_loss: Option<Loss>,
}

impl Plan {
    pub fn new(rng: &mut Rng) -> Self {
        let copy_on_write = rng.u8(..3) == 0;
        // There, the reserve covers only a checkpoint that is smaller than itself.
        let bulky_positions = !copy_on_write && rng.u8(..4) == 0;
        // Most spools are tight, since a life is short and has to reach the policies.
        let spare_blocks = rng.u64(..8).saturating_sub(3);
        let blocks = if bulky_positions { 41 } else { 26 } + spare_blocks;
        let blocks = if copy_on_write {
            blocks.max(32)
        } else {
            blocks
        };
        let outputs = ["a", "b"][..rng.usize(1..=2)].iter().map(|o| o.to_string());
        let policies = [WhenFull::Block, WhenFull::DropOldest, WhenFull::DropNewest];
        Self {
            options: Options {
                when_full: policies[rng.usize(..3)],
                segment_bytes: [100, 700, 2500][rng.usize(..3)],
                ..Options::new(blocks * BLOCK, outputs.collect())
            },
            fault_percent: [0, 2, 6, 15][rng.usize(..4)],
            read_percent: [10, 50, 100][rng.usize(..3)],
            bulky_events: rng.u8(..12) == 0,
            copy_on_write,
            bulky_positions,
        }
    }

    pub fn draft(&self, rng: &mut Rng) -> Draft {
        let bulky = self.bulky_events && rng.u8(..8) == 0;
        let lines = (0..rng.usize(..5)).map(|_| Arc::new(line(rng, bulky)));
        let lines = lines.collect();
        // Unique, so that the positions alone say which batch came last.
        let mut positions = vec![(b"batch".to_vec(), Some(bytes(rng, 8)))];
        for _ in 0..rng.u8(..3) {
            let len = rng.usize(..if self.bulky_positions { 9000 } else { 300 });
            let value = (rng.u8(..5) > 0).then(|| vec![rng.u8(1..); len]);
            positions.push((vec![rng.u8(..4)], value));
        }
        let input_loss = (rng.u8(..8) == 0).then(|| Loss {
            events: rng.u64(1..9),
            bytes: rng.u64(..999),
        });
        Draft {
            lines,
            positions,
            input_loss,
        }
    }
}

fn bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

fn line(rng: &mut Rng, bulky: bool) -> Line {
    let (text_len, attributes_len) = (rng.usize(..40), rng.usize(..3));
    Line {
        source: vec![rng.u8(..3)],
        text: match bulky {
            true => vec![rng.u8(..); 140 << 10],
            false => bytes(rng, text_len),
        },
        time_ns: rng.i64(..),
        flags: rng.u64(..),
        attributes: bytes(rng, attributes_len),
    }
}

impl Line {
    pub fn event(&self) -> Event<'_> {
        Event {
            text: &self.text,
            time_ns: self.time_ns,
            flags: self.flags,
            attributes: &self.attributes,
        }
    }
}

impl Draft {
    pub fn build(&self, builder: &mut BatchBuilder) -> Batch {
        for line in &self.lines {
            builder.set_source(&line.source).unwrap();
            builder.push(line.event()).unwrap();
        }
        for (key, value) in &self.positions {
            match value {
                Some(value) => builder.set_position(key, value.clone()).unwrap(),
                None => builder.remove_position(key).unwrap(),
            }
        }
        if let Some(loss) = self.input_loss {
            builder.record_loss(INPUT_LOSS, loss);
        }
        builder.finish().unwrap()
    }
}
