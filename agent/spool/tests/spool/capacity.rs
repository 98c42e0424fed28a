//! The capacity that is reported is what the spool can really take.

use spoolship_spool::{Commit, MinFree, Options};

use crate::disk::{BLOCK, Image};
use crate::rig::{KIB, Rig};

const MAX_BYTES: u64 = 1024 * KIB;
const MARGIN_BYTES: u64 = 256 << 20;
const FLOOR_BYTES: u64 = Image::TOTAL_BYTES / 4 + MARGIN_BYTES;

fn with_free_space(bytes: u64) -> Rig {
    let mut rig = Rig::new(Options {
        min_free: MinFree::PercentAndBytes(25.0, MARGIN_BYTES),
        segment_bytes: 16 * KIB,
        ..Options::new(MAX_BYTES, vec!["out".into()])
    });
    rig.store(0..1, 1);
    rig.disk.state().image.leave_free(bytes);
    rig
}

#[test]
fn a_spool_fills_up_to_the_capacity_that_it_gave_beforehand() {
    // Above the minimum, below it, and with less free than the spool may always take.
    for free_bytes in [FLOOR_BYTES + 300 * KIB, FLOOR_BYTES / 2, 20 * KIB] {
        let mut rig = with_free_space(free_bytes);
        let monitor = rig.spool.monitor();
        let capacity = monitor.capacity_bytes();
        while rig.offer(rig.position()..rig.position() + 20) == Commit::Stored {
            assert_eq!(monitor.capacity_bytes(), capacity);
        }
        let unused = capacity - monitor.usage().disk_bytes;
        assert!(unused < BLOCK, "{unused} bytes of {capacity} are unused");
        assert!(rig.disk.image().available_bytes() >= FLOOR_BYTES || free_bytes < FLOOR_BYTES);
    }
}

#[test]
fn the_capacity_follows_the_disk_without_a_commit_and_stops_at_max_bytes() {
    let rig = with_free_space(FLOOR_BYTES + 300 * KIB);
    let monitor = rig.spool.monitor();
    let held = monitor.usage().disk_bytes;
    assert_eq!(monitor.capacity_bytes(), held + 300 * KIB);
    rig.disk.state().image.leave_free(0);
    assert_eq!(monitor.capacity_bytes(), held);
    rig.disk.state().image.leave_free(2 * FLOOR_BYTES);
    assert_eq!(monitor.capacity_bytes(), MAX_BYTES);
}
