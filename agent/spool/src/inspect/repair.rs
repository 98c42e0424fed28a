//! Does at once what recovery and the readers would do in time, and mends the files.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Findings, verify};
use crate::disk::{BLOCK_BYTES, File, Folder};
use crate::format::FORMAT_VERSION;
use crate::format::frame::{self, Contents, FrameHeader, Section};
use crate::format::segment::SegmentHeader;
use crate::log::DamagedSpan;
use crate::quarantine::Quarantine;
use crate::survey::{Survey, segment_names};
use crate::{Disk, Mark, Notice, Options, Result, Spool};

const LARGEST_FILLER_BYTES: u64 = 1 << 20;
const STRETCH_BYTES: u64 = 1 << 20;

/// Counts the lost events, keeps the damaged bytes aside, and leaves a spool that verifies.
///
/// The disk must be locked. Returns what was found. No intact event is touched.
pub fn repair(
    disk: Arc<dyn Disk>,
    now_ns: i64,
    mut progress: impl FnMut(u64, u64),
) -> Result<Findings> {
    let findings = verify(disk.clone(), &mut progress)?;
    let folder = Folder::new(disk.clone());
    // The manifest's bound is not known here. The agent's next start applies it.
    let options = Options {
        whole_pipeline: false,
        ..Options::new(u64::MAX, Vec::new())
    };
    let mut quarantine = Quarantine::new(&folder.list()?, options.quarantine_bytes());
    for span in &findings.spans {
        quarantine.keep(&folder, *span)?;
    }
    // Opening cuts a torn tail, and closing rewrites the records.
    let mut spool = Spool::open(disk, options, now_ns)?;
    for (from, to) in &findings.gaps {
        spool.count_damage(*from, *to);
    }
    spool.close()?;
    if findings.is_sound() {
        return Ok(findings);
    }
    // Closing may have removed delivered segments.
    let survey = Survey::take(&folder)?;
    for span in &findings.spans {
        if let Some(segment) = survey.log.segments.iter().find(|s| s.name == span.segment) {
            let mut file = folder.open(&span.segment.to_string())?;
            fill(&mut file, *span, segment.first)?;
            file.sync()?;
        }
    }
    rewrite_headers(&folder, &survey)?;
    Ok(findings)
}

/// Overwrites damaged bytes with frames that hold nothing.
fn fill(file: &mut File, span: DamagedSpan, first: Mark) -> Result<()> {
    let (mut offset, end) = (span.offset, span.offset + span.len);
    while let Some(room) = (end - offset).checked_sub(frame::HEADER_LEN) {
        let len = if room > 2 * LARGEST_FILLER_BYTES {
            LARGEST_FILLER_BYTES
        } else {
            room
        };
        let payload = vec![0; len as usize];
        let header = FrameHeader {
            end_of_batch: true,
            run_id: 0,
            first,
            commit_time_ns: 0,
            synced_offset: 0,
            contents: Contents {
                event_count: 0,
                text_bytes: 0,
                events: Section {
                    stored_len: len as u32,
                    raw_len: 0,
                },
                updates: Section::default(),
                checksum: xxh3_64(&payload),
            },
        };
        let mut bytes = Vec::new();
        header.encode(span.segment.salt, offset, &mut bytes);
        bytes.extend(payload);
        file.write(offset, &bytes)?;
        offset += bytes.len() as u64;
    }
    Ok(())
}

fn rewrite_headers(folder: &Folder, survey: &Survey) -> Result<()> {
    let mut previous = (0, 0);
    for segment in &survey.log.segments {
        let file = segment.name.to_string();
        if survey
            .log
            .notices
            .contains(&Notice::DamagedHeader { file: file.clone() })
        {
            let header = SegmentHeader {
                version: FORMAT_VERSION,
                spool_id: survey.spool_id,
                number: segment.name.number,
                salt: segment.name.salt,
                first: segment.first,
                previous_number: previous.0,
                previous_end: previous.1,
            };
            let mut file = folder.open(&file)?;
            file.write(0, &header.encode())?;
            file.sync()?;
        }
        previous = (segment.name.number, segment.end);
    }
    Ok(())
}

/// Overwrites with zeros each block of a segment that the device refuses to read, which turns an
/// I/O error into damage. The disk must be locked. Returns how many bytes that was.
pub fn discard_unreadable_blocks(
    disk: Arc<dyn Disk>,
    mut progress: impl FnMut(u64, u64),
) -> Result<u64> {
    let folder = Folder::new(disk);
    let segments = segment_names(&folder.list()?);
    let (total, mut done, mut discarded) = (segments.iter().map(|(_, len)| len).sum(), 0, 0);
    for (name, len) in segments {
        let name = name.to_string();
        let fails = |offset, size: u64| {
            folder
                .read(&name, offset, size as usize)
                .is_err_and(|e| e.is_device_error())
        };
        let stretches = (0..len)
            .step_by(STRETCH_BYTES as usize)
            .filter(|at| fails(*at, STRETCH_BYTES));
        for offset in
            stretches.flat_map(|at| (at..len.min(at + STRETCH_BYTES)).step_by(BLOCK_BYTES as usize))
        {
            let block = BLOCK_BYTES.min(len - offset);
            if fails(offset, block) && fails(offset, block) {
                let mut file = folder.open(&name)?;
                file.write(offset, &vec![0; block as usize])?;
                file.sync()?;
                discarded += block;
            }
        }
        folder.evict(&name);
        done += len;
        progress(done, total);
    }
    Ok(discarded)
}
