//! The Lumberjack decoder.
//!
//! No bytes may make it panic or get past a limit, and where a read ends must not change the
//! windows. Run it with `-malloc_limit_mb=8` to show that no length makes it allocate.

#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../../agent/src/lumberjack/mod.rs"]
mod lumberjack;

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;

use lumberjack::{Decoder, Fault, Item, Limits};

/// Chance alone would seldom get past a checksum.
#[derive(Arbitrary, Debug)]
enum Frame<'a> {
    Raw(&'a [u8]),
    Window(u8),
    Event { sequence: u8, text: &'a [u8] },
    Run { sequence: u8, length: u16 },
    Compressed(Vec<Frame<'a>>),
}

fn header(out: &mut Vec<u8>, start: &[u8], numbers: &[usize]) {
    out.extend(start);
    out.extend(numbers.iter().flat_map(|n| (*n as u32).to_be_bytes()));
}

fn write(out: &mut Vec<u8>, frames: &[Frame], depth: usize) {
    for frame in frames {
        match frame {
            _ if out.len() > 1 << 18 => return,
            Frame::Raw(bytes) => out.extend(*bytes),
            Frame::Window(count) => header(out, b"2W", &[usize::from(count % 8)]),
            Frame::Event { sequence, text } => {
                header(out, b"2J", &[usize::from(*sequence), text.len()]);
                out.extend(*text);
            }
            Frame::Run { sequence, length } => {
                header(out, b"2J", &[usize::from(*sequence), usize::from(*length)]);
                out.resize(out.len() + usize::from(*length), *sequence);
            }
            Frame::Compressed(frames) if depth < 2 => {
                let mut inner = Vec::new();
                write(&mut inner, frames, depth + 1);
                let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(&inner).unwrap();
                let compressed = encoder.finish().unwrap();
                header(out, b"2C", &[compressed.len()]);
                out.extend(compressed);
            }
            Frame::Compressed(_) => {}
        }
    }
}

/// Each event's sequence, announced length, and a hash of its text.
type Window = Vec<(u32, usize, u64)>;

fn decode(bytes: &[u8], chunk_bytes: usize, limits: Limits) -> (Vec<Window>, Option<Fault>) {
    let (mut decoder, mut windows) = (Decoder::new(limits), Vec::new());
    let (mut open, mut announced, mut text_left) = (Window::new(), None, 0);
    for mut chunk in bytes.chunks(chunk_bytes) {
        loop {
            match decoder.next(&mut chunk) {
                Err(fault) => return (windows, Some(fault)),
                Ok(None) => break assert!(chunk.is_empty()),
                Ok(Some(Item::Window(count))) => {
                    assert!(count <= limits.window_events && announced.replace(count).is_none());
                }
                Ok(Some(Item::Event { sequence, length })) => {
                    assert!(text_left == 0 && length as u64 <= limits.frame_bytes);
                    assert!(open.len() < announced.unwrap() as usize);
                    text_left = length;
                    open.push((sequence, length, 0));
                }
                Ok(Some(Item::Text(text))) => {
                    text_left = text_left.checked_sub(text.len()).unwrap();
                    let hash = &mut open.last_mut().unwrap().2;
                    let mix = |hash: u64, byte: &u8| hash.wrapping_mul(31) ^ u64::from(*byte);
                    *hash = text.iter().fold(*hash, mix);
                }
                Ok(Some(Item::WindowEnd)) => {
                    assert_eq!((text_left, announced.take()), (0, Some(open.len() as u32)));
                    windows.push(std::mem::take(&mut open));
                }
            }
        }
    }
    (windows, None)
}

fuzz_target!(|input: (u8, bool, Vec<Frame>)| {
    let (chunk_bytes, is_strict, frames) = input;
    let limits = Limits {
        window_events: if is_strict { 5 } else { u32::MAX },
        frame_bytes: if is_strict { 40_000 } else { u64::MAX },
    };
    let mut bytes = Vec::new();
    write(&mut bytes, &frames, 0);
    let whole = decode(&bytes, usize::MAX, limits);
    let cut = decode(&bytes, usize::from(chunk_bytes) + 1, limits);
    assert_eq!(whole.0, cut.0);
    // Of two faults in one compressed frame, damage to the stream may be seen first or second.
    let faults = [whole.1, cut.1];
    let is_damaged = faults.contains(&Some(Fault::Corrupt)) && !faults.contains(&None);
    assert!(whole.1 == cut.1 || is_damaged, "{faults:?}");
});
