//! The wire format of Lumberjack v2, which Beats and Logstash speak. It needs nothing of the agent.
//!
//! A frame is the byte `2`, a letter, and big-endian 32-bit integers:
//!
//! | Letter | Then | |
//! |---|---|---|
//! | `W` | count | Opens a window of exactly so many events. |
//! | `J` | sequence, length, JSON | An event. Sequences start at 1 in each window. |
//! | `C` | length, zlib stream | Holds whole `J` frames. |
//! | `A` | sequence | From the server: it has the oldest open window up to here. 0 is a keepalive. |

mod decoder;
mod inflater;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;

pub use decoder::{Decoder, Fault, Item, Limits};

pub const VERSION: u8 = b'2';
pub const ACK_BYTES: usize = 6;
/// The sequence of an acknowledgement that only says to go on waiting.
pub const KEEPALIVE: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameType {
    Window = b'W',
    Json = b'J',
    Compressed = b'C',
    Ack = b'A',
}

impl FrameType {
    /// The sender's frame that has this letter.
    fn sent_as(letter: u8) -> Option<Self> {
        let sent = [Self::Window, Self::Json, Self::Compressed];
        sent.into_iter().find(|kind| *kind as u8 == letter)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its answer is not Lumberjack v2")]
pub struct ForeignProtocol;

fn write_header(out: &mut Vec<u8>, kind: FrameType, number: u32) {
    out.extend_from_slice(&[VERSION, kind as u8]);
    out.extend_from_slice(&number.to_be_bytes());
}

fn wire_number(number: usize) -> io::Result<u32> {
    u32::try_from(number).map_err(|_| io::Error::other("too large for a Lumberjack frame"))
}

fn write_events<'a>(out: &mut Vec<u8>, events: impl Iterator<Item = &'a [u8]>) -> io::Result<()> {
    for (sequence, json) in (1..).zip(events) {
        write_header(out, FrameType::Json, sequence);
        out.extend_from_slice(&wire_number(json.len())?.to_be_bytes());
        out.extend_from_slice(json);
    }
    Ok(())
}

/// Appends one window. At `zlib_level` 0 it has no compressed frame.
///
/// There must be an event, since servers disagree on whether an empty window is answered.
pub fn write_window<'a>(
    out: &mut Vec<u8>,
    events: impl ExactSizeIterator<Item = &'a [u8]>,
    zlib_level: u32,
) -> io::Result<()> {
    write_header(out, FrameType::Window, wire_number(events.len())?);
    if zlib_level == 0 {
        return write_events(out, events);
    }
    let mut frames = Vec::new();
    write_events(&mut frames, events)?;
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(zlib_level));
    encoder.write_all(&frames)?;
    let compressed = encoder.finish()?;
    write_header(out, FrameType::Compressed, wire_number(compressed.len())?);
    out.extend_from_slice(&compressed);
    Ok(())
}

pub fn ack(sequence: u32) -> [u8; ACK_BYTES] {
    let [a, b, c, d] = sequence.to_be_bytes();
    [VERSION, FrameType::Ack as u8, a, b, c, d]
}

/// The sequence of the acknowledgement that `bytes` begin with, or `None` if it is not yet whole.
pub fn read_ack(bytes: &[u8]) -> Result<Option<u32>, ForeignProtocol> {
    let (header, sequence) = bytes.split_at(bytes.len().min(2));
    if ![VERSION, FrameType::Ack as u8].starts_with(header) {
        return Err(ForeignProtocol);
    }
    Ok(sequence.first_chunk().copied().map(u32::from_be_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_window_has_these_bytes() -> io::Result<()> {
        let mut out = Vec::new();
        write_window(&mut out, [&b"{}"[..], b"{ }"].into_iter(), 0)?;
        assert_eq!(
            out,
            b"2W\0\0\0\x022J\0\0\0\x01\0\0\0\x02{}2J\0\0\0\x02\0\0\0\x03{ }"
        );
        Ok(())
    }

    #[test]
    fn a_foreign_answer_shows_in_its_first_bytes() {
        assert_eq!(read_ack(b""), Ok(None));
        assert_eq!(read_ack(b"2A\0\0\x01"), Ok(None));
        assert_eq!(read_ack(b"2A\0\0\x01\x022A"), Ok(Some(258)));
        assert_eq!(read_ack(b"H"), Err(ForeignProtocol));
        assert_eq!(read_ack(b"22"), Err(ForeignProtocol));
    }
}
