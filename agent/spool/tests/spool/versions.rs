//! Segments that a newer build wrote: passed over by this one, and delivered by the next.

use spoolship_spool::{Notice, reason};
use xxhash_rust::xxh3::xxh3_64;

use crate::disk::Image;
use crate::format::frame_spans;
use crate::rig::{Rig, lines_lost, numbers, options};

/// With version 1 again, this build stands in for one that knows the newer format.
fn set_version(image: &mut Image, name: &str, version: u16) {
    image.edit(name, |bytes| {
        bytes[8..10].copy_from_slice(&version.to_le_bytes());
        let checksum = xxh3_64(&bytes[..80]);
        bytes[80..88].copy_from_slice(&checksum.to_le_bytes());
    });
}

/// Three segments of six lines; returns the names of those given version 2.
fn rolled_back(indexes: &[usize]) -> (Image, Vec<String>) {
    let mut rig = Rig::new(options(&["out"]));
    rig.store(0..18, 2);
    let mut image = rig.close();
    let names: Vec<_> = (indexes.iter().map(|i| image.segments()[*i].clone())).collect();
    names.iter().for_each(|n| set_version(&mut image, n, 2));
    (image, names)
}

fn upgrade(mut image: Image, names: &[String]) -> Rig {
    names.iter().for_each(|n| set_version(&mut image, n, 1));
    Rig::open(image, options(&["out"]))
}

#[test]
fn an_unknown_version_is_untouched_reported_and_delivered_once_readable() {
    for indexes in [&[0][..], &[1], &[2], &[0, 2], &[1, 2], &[0, 1, 2]] {
        let (before, names) = rolled_back(indexes);
        let (aside, mut readable): (Vec<_>, Vec<_>) =
            (0..18).partition(|n| indexes.contains(&(*n as usize / 6)));
        let mut rig = Rig::open(before.clone(), options(&["out"]));
        let notice = |name: &String| Notice::UnknownVersion {
            file: name.clone(),
            version: 2,
        };
        assert_eq!(rig.notices(), names.iter().map(notice).collect::<Vec<_>>());
        rig.store(18..30, 2);
        readable.extend(18..30);
        let rig = rig.restart(options(&["out"]));
        assert_eq!(rig.depth("out"), readable.len() as u64);
        assert_eq!(rig.drain("out"), readable);
        let mut rig = rig.restart(options(&["out"]));
        rig.store(30..32, 2);
        rig.assert_nothing_lost();
        let image = rig.close();
        assert!(names.iter().all(|n| image.bytes(n) == before.bytes(n)));

        let rig = upgrade(image, &names).restart(options(&["out"]));
        let backlog = rig.spool.monitor().backlog("out").unwrap();
        let owed = lines_lost(aside.len() as u64 + 2);
        assert_eq!((backlog.events, backlog.bytes), (owed.events, owed.bytes));
        assert_eq!(rig.drain("out"), [aside, vec![30, 31]].concat());
        rig.assert_nothing_lost();
        assert_eq!(rig.close().segments().len(), 0);
    }
}

#[test]
fn a_crash_before_the_state_is_saved_invents_no_loss() {
    let (image, names) = rolled_back(&[2]);
    let mut rig = Rig::open(image, options(&["out"]));
    rig.store(18..20, 2);
    let rig = upgrade(rig.disk.image(), &names);
    assert_eq!(rig.depth("out"), 20);
    assert_eq!(rig.drain("out"), numbers(0..20));
    rig.assert_nothing_lost();
}

#[test]
fn damage_to_a_segment_that_was_set_aside_is_counted() {
    for (index, removed) in [(1, false), (2, false), (1, true), (2, true)] {
        let (image, names) = rolled_back(&[index]);
        let rig = Rig::open(image, options(&["out"]));
        assert_eq!(rig.drain("out").len(), 12);
        let mut image = rig.close();
        image.edit(&names[0], |bytes| {
            let last = frame_spans(bytes)[2].start;
            bytes[last] ^= 1;
        });
        set_version(&mut image, &names[0], 1);
        if removed {
            image.delete(&names[0]);
        }
        let rig = Rig::open(image, options(&["out"]));
        let lost = if removed { 6 } else { 2 };
        assert_eq!(rig.drain("out").len() as u64, 6 - lost);
        assert_eq!(rig.lost(reason::DAMAGED), lines_lost(lost));
    }
}

#[test]
fn a_segment_that_goes_missing_beside_an_unknown_one_is_counted() {
    let (image, _) = rolled_back(&[0]);
    let mut image = Rig::open(image, options(&["out"])).close();
    image.delete(&image.segments()[1]);
    let rig = Rig::open(image, options(&["out"]));
    assert_eq!(rig.drain("out"), numbers(12..18));
    assert_eq!(rig.lost(reason::DAMAGED), lines_lost(6));
}
