//! What the device cannot read while the spool is opened stops no commit, and is no loss.

use std::ops::Range;
use std::sync::Arc;

use spoolship_spool::inspect::{discard_unreadable_blocks, verify};
use spoolship_spool::{Notice, Options};

use crate::disk::{BLOCK, Image, SimDisk};
use crate::rig::{KIB, LINE_BYTES, Rig, numbers, take};

const LINES: u64 = 750;

/// Segments of a few blocks.
fn options() -> Options {
    Options {
        segment_bytes: 16 * KIB,
        ..Options::new(1024 * KIB, vec!["out".into()])
    }
}

/// Three segments, of which only the first ten lines have been checkpointed.
fn killed() -> Image {
    let mut rig = Rig::new(options());
    rig.store(0..10, 10);
    rig.upkeep();
    rig.store(10..LINES, 10);
    let image = rig.disk.image();
    assert_eq!(image.segments().len(), 3);
    image
}

fn failing(image: Image, file: &str, range: Range<u64>) -> SimDisk {
    let disk = SimDisk::new(image, 0);
    disk.state().unreadable = Some(file.into());
    disk.state().unreadable_range = range;
    disk
}

#[test]
fn any_block_of_any_file_may_be_unreadable_and_heal() {
    let closed = Rig::open(killed(), options()).close();
    for image in [killed(), closed] {
        for file in image.names() {
            for start in (0..image.bytes(&file).len() as u64).step_by(BLOCK as usize) {
                let disk = failing(image.clone(), &file, start..start + 512);
                let mut rig = Rig::open_on(disk, options(), 0);
                assert!(rig.position() <= LINES);
                rig.store(LINES..LINES + 10, 10);
                (0..2).for_each(|_| rig.upkeep());
                let backlog = rig.spool.monitor().backlog("out").unwrap();
                assert_eq!(backlog.bytes, (LINES + 10) * LINE_BYTES);

                rig.disk.state().unreadable = None;
                let delivered = rig.drain("out");
                assert_eq!(delivered, numbers(0..LINES + 10), "{file} at {start}");
                rig.assert_nothing_lost();
            }
        }
    }
}

#[test]
fn an_output_waits_at_an_unreadable_header_which_is_reported() {
    let image = killed();
    let file = image.segments()[1].clone();
    let mut rig = Rig::open_on(failing(image, &file, 0..512), options(), 0);
    let notices = rig.notices();
    assert!(matches!(notices[..], [Notice::UnreadableSegment { .. }]));
    let message = notices[0].to_string();
    assert!(message.contains(&file) && message.contains("Input/output error"));

    let first = u64::from_str_radix(file.split('-').nth(1).unwrap(), 16).unwrap();
    let mut reader = rig.spool.reader("out").unwrap();
    assert_eq!(take(&mut reader, first as usize), numbers(0..first));
    assert!(reader.read().is_err());
    rig.upkeep();
    assert!(verify(Arc::new(rig.disk.clone()), |_, _| {}).is_err());
    rig.disk.state().unreadable = None;
    assert_eq!(take(&mut reader, usize::MAX), numbers(first..LINES));
    rig.assert_nothing_lost();
}

/// A power cut has lost the seal, and the newest segment's last block cannot be read. Two runs have
/// delivered all else since. Returns the disk and those lines.
fn with_unreadable_end() -> (SimDisk, Vec<u64>) {
    let mut image = killed();
    image.delete("seal");
    let file = image.segments().pop().unwrap();
    let bytes = image.bytes(&file);
    let disk = failing(image, &file, bytes.len() as u64 - 200..u64::MAX);
    let mut delivered = Vec::new();
    for first in [LINES, LINES + 10] {
        let mut rig = Rig::open_on(disk.clone(), options(), 0);
        assert_eq!(rig.spool.monitor().usage().withheld_segments, 1);
        rig.store(first..first + 10, 10);
        delivered.extend(rig.drain("out"));
        rig.assert_nothing_lost();
        assert_eq!(rig.close().bytes(&file), bytes);
    }
    assert!(delivered.ends_with(&numbers(LINES..LINES + 20)));
    (disk, delivered)
}

#[test]
fn a_segment_whose_end_is_unreadable_is_kept_for_a_start_that_can_read_it() {
    let (disk, mut delivered) = with_unreadable_end();
    let rig = Rig::open(disk.image(), options());
    delivered.extend(rig.drain("out"));
    delivered.sort_unstable();
    assert_eq!(delivered, numbers(0..LINES + 20));
    rig.assert_nothing_lost();
    assert_eq!(rig.close().segments().len(), 0);
}

#[test]
fn discarding_the_unreadable_end_releases_the_rest_of_its_segment() {
    let (disk, delivered) = with_unreadable_end();
    discard_unreadable_blocks(Arc::new(disk.clone()), |_, _| {}).unwrap();
    let rig = Rig::open(disk.image(), options());
    let released = rig.drain("out");
    let first = delivered.len() as u64 - 20;
    assert!(released.starts_with(&numbers(first..LINES - 2 * BLOCK / LINE_BYTES)));
    assert_eq!(rig.spool.monitor().usage().withheld_segments, 0);
}

#[test]
fn an_unreadable_record_whose_twin_was_never_written_stops_nothing() {
    for file in ["state.a", "state.b"] {
        let mut rig = Rig::new(options());
        rig.store(0..10, 10);
        rig.upkeep();
        let rig = Rig::open_on(failing(rig.disk.image(), file, 0..512), options(), 0);
        assert_eq!(rig.drain("out"), numbers(0..10));
        assert_eq!(rig.close().segments().len(), 0);
    }
}
