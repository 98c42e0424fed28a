//! The spool remembers the latest time, so that ages go on after a restart under an earlier clock.

use std::time::Duration;

use crate::disk::Image;
use crate::rig::{Rig, options};

const SECOND_NS: i64 = 1_000_000_000;
const START_NS: i64 = 1_000_000 * SECOND_NS;

/// Lines that were spooled a minute apart, the last of which has waited 65 seconds.
fn backlog() -> Rig {
    let mut rig = Rig::open_at(Image::empty(), options(&["out"]), START_NS);
    for first in [0, 6] {
        rig.store(first..first + 6, 2);
        for _ in 0..60 + first.min(5) {
            rig.now_ns += SECOND_NS;
            rig.upkeep();
        }
    }
    rig
}

/// The oldest event's age in seconds, at a start under a clock that has gone back to zero.
fn age_at_restart(image: Image) -> u64 {
    let monitor = Rig::open_at(image, options(&["out"]), 0).spool.monitor();
    let age = monitor.oldest_event_age("out", monitor.latest_time_ns());
    age.unwrap().as_secs()
}

#[test]
fn the_age_goes_on_from_where_it_was() {
    assert_eq!(age_at_restart(backlog().close()), 125);

    let mut image = backlog().disk.image();
    image.cut_power(&mut fastrand::Rng::with_seed(0));
    assert_eq!(age_at_restart(image.clone()), 120);

    // An earlier release kept no seal, which leaves the time of the newest frame.
    image.delete("seal");
    assert_eq!(age_at_restart(image), 60);
}

#[test]
fn a_spool_without_a_backlog_writes_no_time_and_holds_no_clock_up() {
    let mut rig = backlog();
    rig.drain("out");
    (0..2).for_each(|_| rig.upkeep());
    let changes = rig.disk.state().changes;
    rig.now_ns += 3600 * SECOND_NS;
    rig.upkeep();
    assert_eq!(rig.disk.state().changes, changes);
    let rig = Rig::open_at(rig.close(), options(&["out"]), 0);
    assert_eq!(rig.spool.monitor().latest_time_ns(), 0);
}

#[test]
fn an_output_that_is_removed_under_an_earlier_clock_gets_its_whole_grace() {
    let mut both = Rig::open_at(Image::empty(), options(&["out", "old"]), START_NS);
    both.store(0..6, 2);
    let mut options = options(&["out"]);
    options.removed_output_grace = Duration::from_secs(60);
    let mut rig = Rig::open_at(both.close(), options, 0);
    rig.now_ns = rig.spool.monitor().latest_time_ns() + 59 * SECOND_NS;
    rig.upkeep();
    rig.assert_nothing_lost();
    assert_eq!(rig.depth("old"), 6);
}
