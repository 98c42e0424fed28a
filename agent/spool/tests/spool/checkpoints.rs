//! Checkpoints with large positions, such as the text of unfinished lines.

use std::collections::BTreeMap;

use fastrand::Rng;
use spoolship_spool::{BatchBuilder, Commit, Options, Spool};

use crate::rig::*;

fn roomy() -> Options {
    Options::new(1 << 30, vec!["out".into()])
}

fn set(rig: &mut Rig, key: &str, len: usize) {
    let mut value = vec![0; len];
    Rng::with_seed(len as u64).fill(&mut value);
    let mut builder = BatchBuilder::new().unwrap();
    builder.set_position(key.as_bytes(), value).unwrap();
    let outcome = rig.spool.commit(&[builder.finish().unwrap()], 0);
    assert_eq!(outcome.unwrap(), Commit::Stored);
}

fn positions(spool: &Spool) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let positions = spool.positions();
    positions.map(|(k, v)| (k.to_vec(), v.to_vec())).collect()
}

#[test]
fn a_checkpoint_does_not_write_unchanged_large_positions_again() {
    let mut rig = Rig::new(roomy());
    for number in 0..8 {
        set(&mut rig, &format!("open {number}"), 300_000 + number);
    }
    let mut rig = rig.restart(roomy());
    // These sort before the others, and make the tail's numbers longer.
    set(&mut rig, "a small one", 10);
    set(&mut rig, "a large one", 20_000);
    rig.store(0..1000, 500);
    let before = rig.disk.state().bytes_written;
    rig.spool.close().unwrap();
    let written = rig.disk.state().bytes_written - before;
    assert!(written < 400 * KIB, "{written}");

    let expected = positions(&rig.spool);
    let mut image = rig.disk.image();
    for segment in image.segments() {
        image.delete(&segment);
    }
    assert!(positions(&Rig::open(image, roomy()).spool) == expected);
}

#[test]
fn a_little_delivered_text_does_not_bring_a_large_checkpoint() {
    let mut rig = Rig::new(roomy());
    set(&mut rig, "open", 1 << 20);
    rig.upkeep();
    let checkpoint = rig.disk.image().bytes("checkpoint.a");
    let deliver_and_idle = |rig: &mut Rig, lines| {
        rig.store(lines, 5000);
        rig.drain("out");
        rig.upkeep();
        rig.upkeep();
    };
    deliver_and_idle(&mut rig, 0..10_000);
    assert!(rig.disk.image().bytes("checkpoint.a") == checkpoint);
    deliver_and_idle(&mut rig, 10_000..35_000);
    assert!(rig.disk.image().segments().is_empty());
}

#[test]
fn a_power_cut_at_any_step_of_a_large_checkpoint_keeps_every_position() {
    let mut rig = Rig::new(roomy());
    for key in ["a", "b", "c"] {
        set(&mut rig, key, 100_000);
    }
    let mut rig = rig.restart(roomy());
    set(&mut rig, "b", 90_000);
    let expected = positions(&rig.spool);
    let (closed, images) = rig.disk.record(|| rig.spool.close());
    closed.unwrap();
    assert!(images.len() > 8);
    let random = &mut Rng::with_seed(1);
    for mut image in images {
        image.cut_power(random);
        assert!(positions(&Rig::open(image, roomy()).spool) == expected);
    }
}

#[test]
fn damage_deep_in_one_copy_is_survived_and_repaired() {
    let mut rig = Rig::new(roomy());
    set(&mut rig, "open", 1500 << 10);
    let expected = positions(&rig.spool);
    let mut image = rig.close();
    for copy in ["checkpoint.a", "checkpoint.b"] {
        image.edit(copy, |bytes| bytes[1400 << 10] ^= 1);
        let rig = Rig::open(image, roomy());
        assert!(positions(&rig.spool) == expected);
        image = rig.close();
    }
}

#[test]
fn a_batch_knows_its_size_before_compression() {
    let mut builder = BatchBuilder::new().unwrap();
    builder.set_position(b"open", vec![b'.'; 1 << 20]).unwrap();
    let batch = builder.finish().unwrap();
    assert!(batch.stored_bytes() < KIB);
    assert!((1024 * KIB..1025 * KIB).contains(&batch.raw_bytes()));
}
