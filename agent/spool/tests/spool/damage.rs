//! Bytes and files that the disk destroyed cost only themselves, and are counted.

use std::sync::Arc;

use spoolship_spool::{BatchBuilder, Entry, Event, Notice, Options, Spool, reason};

use crate::disk::{BLOCK, Image, SimDisk};
use crate::format::frame_spans;
use crate::rig::{KIB, Rig, batch, lines_lost, numbers, options, take};

const LINES: u64 = 18;
const RECORDS: [&str; 4] = ["state.a", "state.b", "checkpoint.a", "checkpoint.b"];

/// Three segments of three frames of two lines, none delivered.
fn small_spool(options: Options) -> Image {
    let mut rig = Rig::new(options);
    rig.store(0..LINES, 2);
    let image = rig.close();
    assert_eq!(image.segments().len(), 3);
    image
}

fn all_but(lost: &[u64]) -> Vec<u64> {
    (0..LINES).filter(|n| !lost.contains(n)).collect()
}

/// Exactly these lines are gone and counted, and the spool goes on working.
#[track_caller]
fn assert_costs(image: Image, lost: &[u64]) -> Vec<Notice> {
    let mut rig = Rig::open(image, options(&["out"]));
    assert_eq!(rig.position(), LINES);
    assert_eq!(rig.drain("out"), all_but(lost));
    assert_eq!(rig.lost(reason::DAMAGED), lines_lost(lost.len() as u64));
    rig.store(100..102, 2);
    assert_eq!(rig.drain("out"), [100, 101]);
    rig.notices()
}

/// The lines of the frames in which two versions of a segment differ.
fn lines_touched(index: usize, before: &[u8], after: &[u8]) -> Vec<u64> {
    let spans = frame_spans(before).into_iter().zip(index as u64 * 3..);
    let touched = spans.filter(|(span, _)| before.get(span.clone()) != after.get(span.clone()));
    touched.flat_map(|(_, n)| [2 * n, 2 * n + 1]).collect()
}

fn assert_edit_costs_its_frames(image: &Image, index: usize, edit: impl FnOnce(&mut Vec<u8>)) {
    let (mut image, name) = (image.clone(), &image.segments()[index]);
    let before = image.bytes(name);
    image.edit(name, edit);
    let after = image.bytes(name);
    let notices = assert_costs(image, &lines_touched(index, &before, &after));
    assert_eq!(notices.is_empty(), before == after, "{notices:?}");
}

fn flip_frame(image: &mut Image, segment: usize, frame: usize) {
    let name = &image.segments()[segment];
    image.edit(name, |bytes| {
        let last = frame_spans(bytes)[frame].end - 1;
        bytes[last] ^= 1;
    });
}

fn quarantine(image: &Image) -> Vec<Vec<u8>> {
    let names = image.names().into_iter();
    let names = names.filter(|name| name.starts_with("damaged-"));
    names.map(|name| image.bytes(&name)).collect()
}

#[test]
fn a_flipped_byte_anywhere_in_a_segment_costs_only_its_frame() {
    let image = small_spool(options(&["out"]));
    for (index, name) in image.segments().iter().enumerate() {
        for offset in 0..image.bytes(name).len() {
            assert_edit_costs_its_frames(&image, index, |b| b[offset] ^= 1 << (offset % 8));
        }
    }
}

#[test]
fn a_flipped_byte_anywhere_in_the_other_files_costs_nothing() {
    let small = Options {
        max_bytes: 128 * KIB,
        ..options(&["out"])
    };
    let image = small_spool(small.clone());
    let others = image.names().into_iter().filter(|n| !n.ends_with(".seg"));
    // Most of these files is padding, of which a soak alone takes every byte.
    let stride = std::env::var_os("SPOOLSHIP_SOAK").map_or(61, |_| 1);
    for name in others {
        let len = image.bytes(&name).len();
        for offset in (0..len).filter(|offset| *offset < 256 || offset % stride == 0) {
            let mut image = image.clone();
            image.edit(&name, |bytes| bytes[offset] ^= 1 << (offset % 8));
            let rig = Rig::open(image, small.clone());
            assert_eq!(rig.position(), LINES);
            assert_eq!(rig.drain("out"), numbers(0..LINES), "{name} at {offset}");
            rig.assert_nothing_lost();
        }
    }
}

#[test]
fn a_zeroed_range_costs_only_its_frames() {
    let image = small_spool(options(&["out"]));
    for (index, name) in image.segments().iter().enumerate() {
        let len = image.bytes(name).len();
        for start in (0..len).step_by(44) {
            for size in [7, 100, 512, len] {
                let zero = |bytes: &mut Vec<u8>| bytes[start..len.min(start + size)].fill(0);
                assert_edit_costs_its_frames(&image, index, zero);
            }
        }
    }
}

#[test]
fn a_truncated_segment_costs_only_the_frames_cut() {
    let image = small_spool(options(&["out"]));
    for (index, name) in image.segments().iter().enumerate() {
        for len in (0..image.bytes(name).len()).step_by(4) {
            assert_edit_costs_its_frames(&image, index, |bytes| bytes.truncate(len));
        }
    }
}

#[test]
fn any_set_of_missing_segments_is_counted() {
    for missing in 1..8 {
        let mut image = small_spool(options(&["out"]));
        let mut lost = Vec::new();
        for (index, name) in (0..).zip(image.segments()) {
            if missing & 1 << index != 0 {
                image.delete(&name);
                lost.extend(6 * index..6 * index + 6);
            }
        }
        assert_costs(image, &lost);
    }
}

#[test]
fn segments_of_another_spool_are_left_alone_however_many() {
    let mut other = Rig::new(options(&["out"]));
    other.store(1000..1060, 2);
    let other = other.close();
    let mut image = small_spool(options(&["out"]));
    for name in other.segments() {
        image.put(&name, other.bytes(&name));
    }
    let mut rig = Rig::open(image, options(&["out"]));
    let foreign = other.segments().into_iter();
    let foreign: Vec<_> = foreign.map(|file| Notice::Foreign { file }).collect();
    assert_eq!(rig.notices(), foreign);
    rig.store(LINES..30, 2);
    let rig = rig.restart(options(&["out"]));
    assert_eq!((rig.drain("out"), rig.position()), (numbers(0..30), 30));
    rig.assert_nothing_lost();
    let image = rig.close();
    assert_eq!(image.segments(), other.segments());
    assert!((other.segments().iter()).all(|name| image.bytes(name) == other.bytes(name)));
}

/// The first segment has been delivered and removed, and one frame of the second acknowledged.
fn half_delivered() -> Image {
    let mut rig = Rig::open(small_spool(options(&["out"])), options(&["out"]));
    assert_eq!(rig.take("out", 8), numbers(0..8));
    rig.upkeep();
    rig.close()
}

fn spoilers() -> [fn(&mut Image, &str); 4] {
    [
        Image::delete,
        |image, name| image.edit(name, |bytes| bytes[57] ^= 1),
        |image, name| image.edit(name, |bytes| bytes.fill(0)),
        |image, name| image.put(name, small_spool(options(&["out"])).bytes(name)),
    ]
}

#[test]
fn one_bad_copy_of_a_record_costs_nothing_and_is_mended() {
    for (name, spoil) in RECORDS.iter().flat_map(|n| spoilers().map(|s| (*n, s))) {
        let mut image = half_delivered();
        spoil(&mut image, name);
        let mut rig = Rig::open(image, options(&["out"]));
        let (file, twin_is_good) = (name.to_owned(), true);
        assert_eq!(rig.notices(), [Notice::DamagedCopy { file, twin_is_good }]);
        rig.upkeep();
        let mut rig = Rig::open(rig.disk.image(), options(&["out"]));
        assert_eq!(rig.notices(), []);
        assert_eq!(
            (rig.drain("out"), rig.position()),
            (numbers(8..LINES), LINES)
        );
        rig.assert_nothing_lost();
    }
}

#[test]
fn two_bad_copies_of_a_record_resend_and_never_skip() {
    for (names, first_sent) in RECORDS.chunks(2).zip([6, 8]) {
        for spoil in spoilers() {
            let mut image = half_delivered();
            names.iter().for_each(|name| spoil(&mut image, name));
            let mut rig = Rig::open(image, options(&["out"]));
            let notice = |name: &&str| Notice::DamagedCopy {
                file: name.to_string(),
                twin_is_good: false,
            };
            assert_eq!(rig.notices(), names.iter().map(notice).collect::<Vec<_>>());
            assert_eq!(rig.drain("out"), numbers(first_sent..LINES));
            assert_eq!(rig.position(), LINES);
        }
    }
}

#[test]
fn damage_to_an_unsealed_last_commit_takes_the_position_back_with_it() {
    let mut rig = Rig::new(options(&["out"]));
    rig.store(0..6, 2);
    let mut image = rig.disk.image();
    // As after a power cut during the commit's sync.
    image.delete("seal");
    flip_frame(&mut image, 0, 2);
    let mut rig = Rig::open(image, options(&["out"]));
    assert!(matches!(rig.notices()[..], [Notice::TornTail { .. }]));
    assert_eq!((rig.drain("out"), rig.position()), (numbers(0..4), 4));
    rig.assert_nothing_lost();
}

#[test]
fn a_later_commit_or_the_state_tells_damage_from_a_torn_tail() {
    for (frame, sealed) in [(1, false), (2, true)] {
        let mut rig = Rig::new(options(&["out"]));
        rig.store(0..6, 2);
        if sealed {
            rig.upkeep();
        }
        let mut image = rig.disk.image();
        image.delete("seal");
        flip_frame(&mut image, 0, frame);
        let rig = Rig::open(image, options(&["out"]));
        assert_eq!((rig.drain("out").len(), rig.position()), (4, 6));
        assert_eq!(rig.lost(reason::DAMAGED), lines_lost(2));
    }
}

#[test]
fn log_text_that_is_a_real_frame_is_never_taken_for_one() {
    let roomy = Options::new(1024 * KIB, vec!["out".into()]);
    let mut other = Rig::new(roomy.clone());
    other.store(1000..1008, 2);
    let mut rig = Rig::new(roomy.clone());
    rig.store(0..2, 2);
    // The other spool's frames have the very sequence numbers that the damage will leave unfilled.
    let own = rig.disk.image();
    let other = other.close();
    let copies = [&own, &other].map(|image| image.bytes(&image.segments()[0]));
    let mut builder = BatchBuilder::new().unwrap();
    for text in copies.iter().chain(&copies) {
        let event = Event {
            text,
            ..Event::default()
        };
        builder.push(event).unwrap();
    }
    let _ = rig.spool.commit(&[builder.finish().unwrap()], 0).unwrap();
    rig.store(2..4, 2);
    let mut image = rig.close();
    image.edit(&image.segments()[0], |bytes| {
        // Compression would hide the copies, so the payload is made what stored blocks would be.
        let span = frame_spans(bytes)[1].clone();
        let forged = copies.iter().flat_map(|copy| &copy[88..]);
        bytes[span.start] ^= 1;
        let payload = bytes[span.start + 88..span.end].iter_mut();
        assert!(payload.len() > 3 * frame_spans(&copies[1])[0].len());
        payload.zip(forged).for_each(|(byte, copy)| *byte = *copy);
    });
    let rig = Rig::open(image, roomy);
    assert_eq!(rig.drain("out"), numbers(0..4));
    assert_eq!(rig.lost(reason::DAMAGED).events, 4);
}

#[test]
fn a_loss_is_counted_once_across_outputs_and_restarts() {
    let three = || options(&["a", "b", "c"]);
    let mut image = small_spool(three());
    flip_frame(&mut image, 1, 1);
    let rig = Rig::open(image, three());
    assert_eq!(rig.drain("a"), all_but(&[8, 9]));
    assert_eq!(rig.depth("b"), LINES - 2);
    // A crash forgets the count only together with the cursor that had passed the loss.
    let rig = Rig::open(rig.disk.image(), three());
    assert_eq!(rig.drain("a"), all_but(&[8, 9]));
    assert_eq!(rig.drain("b"), all_but(&[8, 9]));
    assert_eq!(rig.spool.monitor().usage().damaged_frames, 1);
    let rig = rig.restart(three());
    assert_eq!(rig.drain("c"), all_but(&[8, 9]));
    assert_eq!(rig.restart(three()).lost(reason::DAMAGED), lines_lost(2));
}

#[test]
fn past_the_bound_on_holes_a_loss_may_be_counted_twice_but_never_missed() {
    let two = || options(&["a", "b"]);
    let mut rig = Rig::new(two());
    rig.store(0..130 * 6, 2);
    let mut image = rig.close();
    (0..130).for_each(|segment| flip_frame(&mut image, segment, 1));
    let rig = Rig::open(image, two());
    let delivered = rig.drain("a");
    assert_eq!(rig.lost(reason::DAMAGED), lines_lost(130 * 2));
    let rig = rig.restart(two());
    assert_eq!(rig.drain("b"), delivered);
    assert_eq!(rig.lost(reason::DAMAGED), lines_lost(132 * 2));
}

#[test]
fn damaged_bytes_are_kept_aside_within_a_bound() {
    let mut rig = Rig::new(options(&["out"]));
    rig.store(0..120, 2);
    let mut image = rig.close();
    (0..20).for_each(|segment| flip_frame(&mut image, segment, 0));
    let newest = image.bytes(&image.segments()[19]);
    let mut rig = Rig::open(image, options(&["out"]));
    assert_eq!(rig.drain("out").len(), 80);
    rig.upkeep();
    let kept = quarantine(&rig.disk.image());
    assert_eq!(kept.len() as u64 * BLOCK, 1024 * KIB / 32);
    assert_eq!(
        kept[kept.len() - 1],
        newest[frame_spans(&newest)[0].clone()]
    );

    let smaller = Options {
        max_bytes: 256 * KIB,
        ..options(&["out"])
    };
    assert_eq!(quarantine(&rig.restart(smaller).disk.image()).len(), 2);
}

#[test]
fn keeping_damaged_bytes_never_takes_the_room_to_drain() {
    let mut rig = Rig::new(options(&["out"]));
    rig.store(0..120, 2);
    let mut image = rig.close();
    (0..20).for_each(|segment| flip_frame(&mut image, segment, 1));
    image.copy_on_write = true;
    image.leave_free(0);
    let mut rig = Rig::open(image, options(&["out"]));
    // Saving this progress spends the reserve, and frees no segment.
    assert_eq!(rig.take("out", 2), [0, 1]);
    rig.upkeep();
    assert_eq!(rig.drain("out").len(), 78);
    rig.upkeep();
    assert_eq!(rig.disk.image().segments().len(), 0);
}

#[test]
fn an_io_error_is_an_error_and_never_damage() {
    let image = small_spool(options(&["out"]));
    let middle = image.segments()[1].clone();
    let mut rig = Rig::open(image, options(&["out"]));
    rig.disk.state().unreadable = Some(middle);
    let mut reader = rig.spool.reader("out").unwrap();
    assert_eq!(take(&mut reader, 6), numbers(0..6));
    assert!((0..3).all(|_| reader.read().is_err()));
    rig.upkeep();
    rig.disk.state().unreadable = None;
    assert_eq!(take(&mut reader, usize::MAX), numbers(6..LINES));
    rig.assert_nothing_lost();
    assert_eq!(rig.notices(), []);
}

#[test]
fn an_unreadable_copy_of_a_record_is_reported_as_an_io_error() {
    let disk = SimDisk::new(half_delivered(), 0);
    disk.state().unreadable = Some("state.a".into());
    let mut spool = Spool::open(Arc::new(disk.clone()), options(&["out"]), 0).unwrap();
    let notices = spool.take_notices();
    assert!(matches!(notices[..], [Notice::UnreadableCopy { .. }]));
    assert!(notices[0].to_string().contains("Input/output error"));
    let first = spool.reader("out").unwrap().read().unwrap();
    assert!(matches!(first, Some(Entry::Events(frame)) if frame.start.sequence == 8));

    disk.state().unreadable = Some("state.".into());
    assert!(Spool::open(Arc::new(disk), options(&["out"]), 0).is_err());
}

#[test]
fn a_delivered_segment_that_a_power_cut_brings_back_is_not_damage() {
    let mut rig = Rig::new(options(&["out"]));
    rig.store(0..2, 2);
    let name = &rig.disk.image().segments()[0];
    let mut torn = rig.disk.image().bytes(name);
    torn.extend([7; 30]);
    let mut rig = rig.restart(options(&["out"]));
    let _ = rig.spool.commit(&[batch(2..4)], 0).unwrap();
    rig.drain("out");
    // Neither its removal nor the cut of its torn tail had been synced.
    let mut image = rig.close();
    image.put(name, torn);
    let rig = Rig::open(image, options(&["out"]));
    assert_eq!(rig.drain("out"), []);
    rig.assert_nothing_lost();
}
