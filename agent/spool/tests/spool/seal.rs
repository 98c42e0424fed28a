//! A commit that was reported as stored is never taken for a torn tail, at no cost in syncs.

use spoolship_spool::{Notice, Options, reason};

use crate::disk::Image;
use crate::format::frame_spans;
use crate::rig::{KIB, Rig, lines_lost, numbers, options};

#[test]
fn any_damage_to_the_last_commit_before_a_kill_is_counted_once() {
    let mut rig = Rig::new(options(&["out"]));
    rig.store(0..8, 2);
    let image = rig.disk.image();
    let name = image.segments().pop().unwrap();
    let frame = frame_spans(&image.bytes(&name)).pop().unwrap();
    let harms: [&dyn Fn(&mut Image); 5] = [
        &|image| image.edit(&name, |bytes| bytes[frame.end - 1] ^= 1),
        &|image| image.edit(&name, |bytes| bytes[frame.start + 9] ^= 1),
        &|image| image.edit(&name, |bytes| bytes.fill(0)),
        &|image| image.edit(&name, |bytes| bytes.truncate(frame.start)),
        &|image| image.delete(&name),
    ];
    for harm in harms {
        let mut image = image.clone();
        harm(&mut image);
        let mut rig = Rig::open(image, options(&["out"]));
        // The damaged frame had the position too, so a file would be read again.
        assert_eq!(rig.position(), 6);
        rig.store(8..10, 2);
        assert_eq!(rig.drain("out"), [numbers(0..6), numbers(8..10)].concat());
        let rig = rig.restart(options(&["out"]));
        assert_eq!(rig.lost(reason::DAMAGED), lines_lost(2));
    }
}

#[test]
fn a_commit_that_was_cut_short_is_no_loss() {
    let mut rig = Rig::new(options(&["out"]));
    rig.store(0..2, 2);
    let disk = rig.disk.clone();
    let (_, steps) = disk.record(|| rig.store(2..4, 2));
    let mut image = steps[0].clone();
    image.edit(&image.segments()[0], |bytes| {
        bytes.truncate(bytes.len() - 1)
    });
    let mut rig = Rig::open(image, options(&["out"]));
    assert!(matches!(rig.notices()[..], [Notice::TornTail { .. }]));
    assert_eq!((rig.drain("out"), rig.position()), (numbers(0..2), 2));
    rig.assert_nothing_lost();
}

#[test]
fn a_commit_costs_one_sync() {
    let mut rig = Rig::new(Options::new(1024 * KIB, vec!["out".into()]));
    rig.store(0..2, 2);
    let before = rig.disk.state().syncs;
    rig.store(2..102, 2);
    assert_eq!(rig.disk.state().syncs - before, 50);
}

#[test]
fn the_seal_of_another_spool_is_ignored() {
    let mut other = Rig::new(options(&["out"]));
    other.store(0..60, 2);
    let mut rig = Rig::new(options(&["out"]));
    rig.store(0..2, 2);
    let mut image = rig.close();
    image.put("seal", other.close().bytes("seal"));
    let rig = Rig::open(image, options(&["out"]));
    assert_eq!(rig.drain("out"), [0, 1]);
    rig.assert_nothing_lost();
}
