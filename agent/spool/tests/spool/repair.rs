//! What the repair tool has mended stays mended through a power cut.

use std::sync::Arc;

use fastrand::Rng;
use spoolship_spool::inspect::{discard_unreadable_blocks, repair, verify};
use spoolship_spool::reason;

use crate::disk::{Image, SimDisk};
use crate::rig::{Rig, lines_lost, numbers, options};

fn three_segments() -> Image {
    let mut rig = Rig::new(options(&["out"]));
    rig.store(0..18, 2);
    rig.close()
}

fn power_cuts(image: Image) -> impl Iterator<Item = Image> {
    (0..8).map(move |seed| {
        let mut image = image.clone();
        image.cut_power(&mut Rng::with_seed(seed));
        image
    })
}

fn is_sound(image: &Image) -> bool {
    let disk = Arc::new(SimDisk::new(image.clone(), 0));
    verify(disk, |_, _| {}).unwrap().is_sound()
}

#[test]
fn a_repair_can_be_cut_short_anywhere_and_once_done_is_durable() {
    let mut image = three_segments();
    let names = image.segments();
    image.edit(&names[0], |first_frame| first_frame[200] ^= 1);
    image.edit(&names[1], |header| header[20] ^= 1);
    assert!(!is_sound(&image));
    let disk = SimDisk::new(image, 0);
    let (_, steps) = disk.record(|| repair(Arc::new(disk.clone()), 0, |_, _| {}).unwrap());
    for image in steps.into_iter().flat_map(power_cuts) {
        let rig = Rig::open(image, options(&["out"]));
        assert_eq!(rig.drain("out"), numbers(2..18));
        assert_eq!(rig.lost(reason::DAMAGED), lines_lost(2));
    }
    assert!(power_cuts(disk.image()).all(|image| is_sound(&image)));
}

#[test]
fn unreadable_blocks_are_discarded_durably() {
    let disk = SimDisk::new(three_segments(), 0);
    let middle = disk.image().segments()[1].clone();
    disk.state().unreadable = Some(middle);
    assert!(discard_unreadable_blocks(Arc::new(disk.clone()), |_, _| ()).unwrap() > 0);
    for image in power_cuts(disk.image()) {
        let rig = Rig::open(image, options(&["out"]));
        assert_eq!(rig.drain("out"), [numbers(0..6), numbers(12..18)].concat());
        assert_eq!(rig.lost(reason::DAMAGED), lines_lost(6));
    }
}
