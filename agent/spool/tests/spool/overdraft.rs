//! Commits beyond the limits, for events that exist nowhere else.

use spoolship_spool::{Commit, Limit, MinFree, Options, WhenFull};

use crate::rig::{KIB, Rig, batch, numbers};

const STEP: u64 = 50;
const MIB: u64 = 1024 * KIB;

fn sized(max_kib: u64, when_full: WhenFull) -> Options {
    Options {
        when_full,
        ..Options::new(max_kib * KIB, vec!["out".into()])
    }
}

fn offer_next(rig: &mut Rig) -> Commit {
    rig.offer(rig.position()..rig.position() + STEP)
}

/// Commits with the overdraft until that is refused too.
fn overdraw(rig: &mut Rig) -> Limit {
    loop {
        let next = batch(rig.position()..rig.position() + STEP);
        let outcome = rig.spool.commit_with_overdraft(&[next], 0).unwrap();
        if let Some(limit) = outcome.limit() {
            return limit;
        }
    }
}

#[test]
fn an_overdraft_is_bounded_however_often_it_is_used_and_is_all_delivered() {
    let options = Options::new(256 * KIB, vec!["out".into()]);
    let mut rig = Rig::new(options.clone());
    assert_eq!(overdraw(&mut rig), Limit::MaxSize);
    let peak = rig.disk.state().peak_file_bytes;
    assert!((460 * KIB..=512 * KIB).contains(&peak), "{peak}");
    let end = rig.position();
    assert_eq!(rig.offer(end..end + 1), Commit::Blocked(Limit::MaxSize));

    let mut rig = rig.restart(options);
    assert_eq!(overdraw(&mut rig), Limit::MaxSize);
    assert_eq!(rig.drain("out"), numbers(0..end));
    rig.assert_nothing_lost();
}

#[test]
fn an_overdraft_leaves_room_on_the_disk() {
    for (min_free, left) in [(40 * MIB, 40 * MIB - 256 * KIB), (0, 16 * MIB)] {
        let mut rig = Rig::new(Options {
            min_free: MinFree::Bytes(min_free),
            ..Options::new(256 * KIB, vec!["out".into()])
        });
        rig.disk.state().image.leave_free(left + 450 * KIB);
        assert_eq!(overdraw(&mut rig), Limit::MinFreeSpace);
        let available = rig.disk.image().available_bytes();
        assert!((left..left + 16 * KIB).contains(&available), "{available}");
    }
}

#[test]
fn the_policy_holds_after_an_overdraft_unless_the_size_is_lowered() {
    let outcomes = [
        (WhenFull::DropOldest, Commit::Stored),
        (WhenFull::DropNewest, Commit::Dropped),
    ];
    for (policy, outcome) in outcomes {
        let mut rig = Rig::new(sized(256, WhenFull::Block));
        overdraw(&mut rig);
        let image = rig.close();
        let mut rig = Rig::open(image.clone(), sized(256, policy));
        assert_eq!(offer_next(&mut rig), outcome);
        let mut rig = Rig::open(image, sized(250, policy));
        assert_eq!(offer_next(&mut rig), Commit::Blocked(Limit::MaxSize));
        rig.assert_nothing_lost();
    }
}

#[test]
fn an_overdraft_does_not_expose_a_backlog_above_a_lowered_size() {
    let mut rig = Rig::new(sized(300, WhenFull::Block));
    while offer_next(&mut rig) == Commit::Stored {}
    let lowered = sized(256, WhenFull::DropOldest);
    let mut rig = rig.restart(lowered.clone());
    overdraw(&mut rig);
    let mut rig = rig.restart(lowered);
    assert_eq!(offer_next(&mut rig), Commit::Blocked(Limit::MaxSize));
    assert_eq!(rig.drain("out"), numbers(0..rig.position()));

    assert_eq!(offer_next(&mut rig), Commit::Stored);
    assert!(!rig.spool.is_overdrawn());
}

#[test]
fn on_a_disk_that_others_have_filled_an_overdraft_has_its_size_once_and_keeps_the_bottom() {
    for (free, growth) in [(30 * MIB, 1024 * KIB), (20 * MIB + 100 * KIB, 100 * KIB)] {
        let options = Options {
            min_free: MinFree::Bytes(40 * MIB),
            ..sized(1024, WhenFull::Block)
        };
        let mut rig = Rig::new(options.clone());
        rig.store(0..10_000, 500);
        rig.disk.state().image.leave_free(free);
        assert_eq!(offer_next(&mut rig), Commit::Blocked(Limit::MinFreeSpace));
        for _ in 0..2 {
            assert_eq!(overdraw(&mut rig), Limit::MinFreeSpace);
            let taken = free - rig.disk.image().available_bytes();
            assert!((growth - 16 * KIB..=growth).contains(&taken), "{taken}");
            rig = rig.restart(options.clone());
        }
        assert_eq!(rig.drain("out"), numbers(0..rig.position()));
    }
}
