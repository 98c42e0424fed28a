//! Removes what a crash left of an unfinished append. Its events were never acknowledged, so they
//! are written again.
//!
//! A kill leaves a line cut short. A power cut can also leave zeros in place of any sector that was
//! not synced, even with whole lines after them. Our lines are JSON objects, and hold no zero byte.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use serde::de::IgnoredAny;

/// No more than this is written between two syncs, so no hole lies further from the end.
pub const MAX_UNSYNCED_BYTES: usize = 1 << 20;
const SECTOR_BYTES: u64 = 512;
const USUAL_START: &[u8] = br#"{"@timestamp":""#;

/// Leaves the file empty or ending in a newline, and synced. `next` are the lines to come.
pub fn repair(mut file: &File, next: &[u8]) -> io::Result<()> {
    let len = file.metadata()?.len();
    if len == 0 {
        return Ok(());
    }
    let hole = first_hole(file, len)?;
    let start = line_start(file, hole.unwrap_or(len))?;
    if start < len && is_torn_line(file, start, hole.unwrap_or(len), hole.is_some(), next)? {
        file.set_len(start)?;
    } else if read_range(file, len - 1, len)? != b"\n" {
        file.write_all(b"\n")?;
    }
    // What a killed agent wrote may not be synced yet, and would add to the next append's.
    file.sync_data()
}

fn read_range(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

/// Where the first run of zeros begins that reaches the end of a sector or of the file, unless
/// lines that are not ours come after it.
fn first_hole(file: &File, len: u64) -> io::Result<Option<u64>> {
    let start = len.saturating_sub(MAX_UNSYNCED_BYTES as u64);
    let tail = read_range(file, start, len)?;
    let ends_a_hole = |at: &usize| {
        let end = start + *at as u64 + 1;
        end == len || end.is_multiple_of(SECTOR_BYTES)
    };
    let Some(zero) = memchr::memchr_iter(0, &tail).find(ends_a_hole) else {
        return Ok(None);
    };
    let mut later_lines = tail[zero..].split(|byte| *byte == b'\n').skip(1);
    let are_ours = later_lines.all(|line| matches!(line.first(), None | Some(0 | b'{')));
    let text_before = tail[..zero].iter().rposition(|byte| *byte != 0);
    Ok(are_ours.then(|| start + text_before.map_or(0, |at| at as u64 + 1)))
}

/// Just after the last newline before `end`.
fn line_start(file: &File, mut end: u64) -> io::Result<u64> {
    while end > 0 {
        let start = end.saturating_sub(64 << 10);
        if let Some(at) = memchr::memrchr(b'\n', &read_range(file, start, end)?) {
            return Ok(start + at as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

fn parse_range(mut file: &File, start: u64, end: u64) -> io::Result<serde_json::Result<()>> {
    file.seek(SeekFrom::Start(start))?;
    match serde_json::from_reader::<_, IgnoredAny>(BufReader::new(file.take(end - start))) {
        Err(error) if error.is_io() => Err(error.into()),
        parsed => Ok(parsed.map(drop)),
    }
}

/// Whether the text in this range is the start of a line of ours, and not somebody's own.
fn is_torn_line(
    file: &File,
    start: u64,
    end: u64,
    has_hole: bool,
    next: &[u8],
) -> io::Result<bool> {
    let head = read_range(file, start, end.min(start + USUAL_START.len() as u64))?;
    match head.first() {
        None | Some(0) => return Ok(has_hole),
        Some(b'{') => {}
        Some(_) => return Ok(false),
    }
    // A whole object lacks only its newline.
    if !has_hole && parse_range(file, start, end)?.is_ok() {
        return Ok(false);
    }
    // Processors can change how a line starts.
    let first_key = next.split_inclusive(|byte| *byte == b':').next();
    let agrees = |ours: &[u8]| head.iter().zip(ours).all(|(a, b)| a == b);
    if agrees(USUAL_START) || first_key.is_some_and(agrees) {
        return Ok(true);
    }
    Ok(start > 0 && parse_range(file, line_start(file, start - 1)?, start)?.is_ok())
}
