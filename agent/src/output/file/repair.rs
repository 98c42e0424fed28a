//! Removes what a crash left of an unfinished append. Its events were never acknowledged, so they
//! are written again.
//!
//! A kill leaves a line cut short. A power cut can also leave zeros in place of any sector that was
//! not synced, even with whole lines after them. Our lines are JSON objects, and hold no zero byte.
//!
//! A failing disk leaves the same zeros among lines that were acknowledged, so no intact line is
//! ever removed. Damaged text before one is overwritten with spaces, which JSON ignores.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use serde::de::IgnoredAny;

/// No more than this is written between two syncs, so no hole lies further from the end.
pub const MAX_UNSYNCED_BYTES: usize = 1 << 20;
/// Damage that begins further from the end than this is left as it is, to bound the memory.
const MAX_DAMAGE_BYTES: u64 = 20 << 20;
const SECTOR_BYTES: u64 = 512;
const USUAL_START: &[u8] = br#"{"@timestamp":""#;

/// Leaves the file empty or ending in a newline, and synced. `next` are the lines to come.
///
/// Returns whether there were zeros in place of text.
pub fn repair(mut file: &File, next: &[u8]) -> io::Result<bool> {
    let len = file.metadata()?.len();
    if len == 0 {
        return Ok(false);
    }
    let hole = first_hole(file, len)?;
    let start = line_start(file, hole.unwrap_or(len))?;
    if start < len && is_torn_line(file, start, hole.unwrap_or(len), hole.is_some(), next)? {
        if hole.is_none() {
            file.set_len(start)?;
        } else if len - start <= MAX_DAMAGE_BYTES {
            remove_damage(file, start, len)?;
        }
    }
    let len = file.metadata()?.len();
    if len > 0 && read_range(file, len - 1, len)? != b"\n" {
        file.write_all(b"\n")?;
    }
    // What a killed agent wrote may not be synced yet, and would add to the next append's.
    file.sync_data()?;
    Ok(hole.is_some())
}

/// From the line at `start` on, cuts what follows the last intact line and blanks other damage.
fn remove_damage(file: &File, start: u64, len: u64) -> io::Result<()> {
    let found = read_range(file, start, len)?;
    let mut repaired = found.clone();
    let lines = repaired.split_inclusive_mut(|byte| *byte == b'\n');
    for line in lines.filter(|line| line.contains(&0) || !line.ends_with(b"\n")) {
        blank_damaged_line(line);
    }
    let last_kept = repaired.iter().rposition(|byte| *byte != b' ');
    repaired.truncate(last_kept.map_or(0, |at| at + 1));
    file.set_len(start + repaired.len() as u64)?;

    // The zeros go last, so that a crash leaves them for the next repair to find.
    let keep_zero = |(new, old): (&u8, &u8)| if *old == 0 { 0 } else { *new };
    let with_zeros: Vec<u8> = repaired.iter().zip(&found).map(keep_zero).collect();
    overwrite(file, start, &with_zeros)?;
    overwrite(file, start, &repaired)
}

/// Fills the line with spaces, except for whole objects that have lost only a newline.
fn blank_damaged_line(line: &mut [u8]) {
    for piece in line.split_inclusive_mut(|byte| *byte == 0) {
        let text = piece.strip_suffix(&[0]).unwrap_or(piece);
        let is_object = text.trim_ascii_start().starts_with(b"{")
            && serde_json::from_slice::<IgnoredAny>(text).is_ok();
        if !is_object {
            piece.fill(b' ');
        } else if let Some(end @ 0) = piece.last_mut() {
            *end = b'\n';
        }
    }
}

/// Durably writes at an offset, which Linux ignores while a file is open for appending.
fn overwrite(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let flags = fcntl_getfl(file)?;
    fcntl_setfl(file, flags - OFlags::APPEND)?;
    let written = file.write_all_at(bytes, offset);
    fcntl_setfl(file, flags)?;
    written.and_then(|()| file.sync_data())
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
    let are_ours = later_lines.all(|line| matches!(line.first(), None | Some(0 | b' ' | b'{')));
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
    // An interrupted repair may have blanked the start of a damaged line.
    let head = if has_hole {
        head.trim_ascii_start()
    } else {
        &head
    };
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
