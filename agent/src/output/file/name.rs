//! Makes an event's text fit to be part of a file's name.

use std::fmt::Write;
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64;

/// With a rotated file's suffix it is still within the 255 bytes of Linux's file systems.
const MAX_SEGMENT_BYTES: usize = 224;
const KEPT_START_BYTES: usize = 160;
const KEPT_END_BYTES: usize = 32;

/// Percent-encodes what could leave the segment, hide the file, or pass for a rotated one.
pub fn escape(text: &str, out: &mut String) {
    for (offset, character) in text.char_indices() {
        let is_special = matches!((offset, character), (0, '.') | (_, '/' | '%' | '~'));
        if is_special || character.is_control() {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(out, "%{byte:02X}");
            }
        } else {
            out.push(character);
        }
    }
}

/// Replaces the middle of each overlong segment with a hash of the whole.
pub fn shorten(path: &str) -> PathBuf {
    let segments = path.split('/').map(|segment| {
        if segment.len() <= MAX_SEGMENT_BYTES {
            return segment.to_owned();
        }
        let start = &segment[..segment.floor_char_boundary(KEPT_START_BYTES)];
        let end = &segment[segment.ceil_char_boundary(segment.len() - KEPT_END_BYTES)..];
        format!("{start}~{:016x}~{end}", xxh3_64(segment.as_bytes()))
    });
    segments.collect::<Vec<_>>().join("/").into()
}
