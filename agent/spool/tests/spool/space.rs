//! `max_bytes`, `min_free` and a full disk, under each policy.

use spoolship_spool::{BatchBuilder, Commit, Limit, MinFree, Options, WhenFull, reason};

use crate::disk::{BLOCK, Image};
use crate::rig::{KIB, Rig, lines_lost, numbers, options};

const POLICIES: [WhenFull; 3] = [WhenFull::Block, WhenFull::DropOldest, WhenFull::DropNewest];
/// Lines in a commit: about two thirds of a block.
const STEP: u64 = 50;

fn sized(max_kib: u64, when_full: WhenFull) -> Options {
    Options {
        when_full,
        ..Options::new(max_kib * KIB, vec!["out".into()])
    }
}

/// Offers this many further commits, and returns how the last one fared.
fn push(rig: &mut Rig, commits: usize) -> Commit {
    let offer = |_| rig.offer(rig.position()..rig.position() + STEP);
    (0..commits).map(offer).fold(Commit::Stored, |_, last| last)
}

fn segment_bytes(image: &Image) -> u64 {
    let lens = image.segments().into_iter().map(|n| image.bytes(&n).len());
    lens.map(|len| (len as u64).next_multiple_of(BLOCK)).sum()
}

#[test]
fn each_policy_keeps_to_max_bytes_and_counts_what_it_drops() {
    for policy in POLICIES {
        let mut rig = Rig::new(sized(256, policy));
        let last = push(&mut rig, 200);
        let peak = rig.disk.state().peak_file_bytes;
        assert!((230 * KIB..=256 * KIB).contains(&peak), "{peak}");
        let reported = rig.spool.monitor().usage().disk_bytes;
        assert_eq!(reported, rig.disk.image().file_bytes());

        let mut rig = rig.restart(sized(256, policy));
        let (taken, held) = (rig.position(), rig.depth("out"));
        let (outcome, kept, reason) = match policy {
            WhenFull::Block => (Commit::Blocked(Limit::MaxSize), 0..taken, ""),
            WhenFull::DropOldest => (Commit::Stored, taken - held..taken, reason::DROP_OLDEST),
            WhenFull::DropNewest => (Commit::Dropped, 0..held, reason::DROP_NEWEST),
        };
        assert_eq!((last, rig.drain("out")), (outcome, numbers(kept)));
        assert_eq!(rig.lost(reason), lines_lost(taken - held));
        assert_eq!(push(&mut rig, 10), Commit::Stored);
    }
}

#[test]
fn drop_newest_keeps_its_positions_within_max_bytes_too() {
    let mut rig = Rig::new(sized(256, WhenFull::DropNewest));
    assert_eq!(push(&mut rig, 100), Commit::Dropped);
    let mut builder = BatchBuilder::new().unwrap();
    builder.set_position(b"big", vec![1; 60 << 10]).unwrap();
    let outcome = rig.spool.commit(&[builder.finish().unwrap()], 0).unwrap();
    assert_eq!(outcome, Commit::Blocked(Limit::MaxSize));
    assert!(rig.disk.state().peak_file_bytes <= 256 * KIB);
}

#[test]
fn both_checkpoints_count_a_drop_before_a_later_position_skips_it() {
    let mut rig = Rig::new(sized(256, WhenFull::DropNewest));
    assert_eq!(push(&mut rig, 100), Commit::Dropped);
    let (dropped, before) = (rig.lost(reason::DROP_NEWEST), rig.disk.image());
    // A crash came between the two saves.
    let mut image = rig.close();
    image.put("checkpoint.b", before.bytes("checkpoint.b"));
    let mut rig = Rig::open(image, sized(1024, WhenFull::DropNewest));
    assert_eq!(push(&mut rig, 1), Commit::Stored);
    let mut image = rig.disk.image();
    image.delete("checkpoint.a");
    let rig = Rig::open(image, sized(1024, WhenFull::DropNewest));
    assert_eq!(rig.lost(reason::DROP_NEWEST), dropped);
}

#[test]
fn growing_max_bytes_keeps_the_backlog_and_takes_more() {
    for policy in POLICIES {
        let mut rig = Rig::new(sized(256, WhenFull::Block));
        assert_eq!(push(&mut rig, 100), Commit::Blocked(Limit::MaxSize));
        let mut rig = rig.restart(sized(1024, policy));
        assert_eq!(push(&mut rig, 200), Commit::Stored);
        assert_eq!(rig.drain("out"), numbers(0..rig.position()));
        rig.assert_nothing_lost();
    }
}

#[test]
fn shrinking_max_bytes_drains_the_backlog_and_drops_none_of_it() {
    for policy in POLICIES {
        let mut rig = Rig::new(sized(1024, policy));
        assert_eq!(push(&mut rig, 200), Commit::Stored);
        let mut rig = rig.restart(sized(256, policy));
        assert_eq!(push(&mut rig, 1), Commit::Blocked(Limit::MaxSize));
        // The inputs have a backlog of their own by now, and outrun the output.
        let mut delivered = Vec::new();
        while delivered.len() < 200 * STEP as usize {
            let _ = push(&mut rig, 3);
            delivered.extend(rig.take("out", 1));
        }
        assert_eq!(delivered, numbers(0..200 * STEP));
        rig.assert_nothing_lost();

        let expected = match policy {
            WhenFull::Block => Commit::Blocked(Limit::MaxSize),
            WhenFull::DropOldest => Commit::Stored,
            WhenFull::DropNewest => Commit::Dropped,
        };
        assert_eq!(push(&mut rig, 50), expected);
        assert!(rig.disk.image().file_bytes() <= 256 * KIB);
    }
}

#[test]
fn delivered_segments_left_by_a_crash_do_not_suspend_the_policy() {
    let mut rig = Rig::new(sized(1024, WhenFull::Block));
    let _ = push(&mut rig, 200);
    let before = rig.disk.image();
    rig.take("out", 190 * STEP as usize);
    let mut image = rig.close();
    for name in before.segments() {
        image.put(&name, before.bytes(&name));
    }
    let mut rig = Rig::open(image, sized(256, WhenFull::DropOldest));
    rig.store(10_000..20_000, 2000);
}

/// Others leave `spare` bytes above the minimum.
fn low_on_space(policy: WhenFull, spare: i64) -> Rig {
    let mut rig = Rig::new(Options {
        min_free: MinFree::Percent(25.0),
        segment_bytes: 8 * KIB,
        ..sized(4096, policy)
    });
    let _ = push(&mut rig, 1);
    let free = (Image::TOTAL_BYTES / 4).saturating_add_signed(spare);
    rig.disk.state().image.leave_free(free);
    rig
}

#[test]
fn growth_stops_at_min_free() {
    for policy in POLICIES {
        let mut rig = low_on_space(policy, 100 << 10);
        for _ in 0..300 {
            let outcome = push(&mut rig, 1);
            let blocks = policy == WhenFull::Block;
            assert!(blocks || !matches!(outcome, Commit::Blocked(_)));
            assert!(rig.disk.image().available_bytes() >= Image::TOTAL_BYTES / 4);
        }
        assert!(segment_bytes(&rig.disk.image()) > 80 * KIB);
        if policy == WhenFull::Block {
            assert_eq!(push(&mut rig, 1), Commit::Blocked(Limit::MinFreeSpace));
        }
    }
}

#[test]
fn below_min_free_a_healthy_output_still_flows_within_the_allowance() {
    for policy in POLICIES {
        let mut rig = low_on_space(policy, -(1 << 20));
        for _ in 0..100 {
            assert_eq!(push(&mut rig, 2), Commit::Stored);
            rig.drain("out");
        }
        rig.assert_nothing_lost();
        let _ = push(&mut rig, 100);
        assert!(segment_bytes(&rig.disk.image()) <= 4 * 8 * KIB);
    }
}

#[test]
fn when_others_fill_the_disk_drop_oldest_holds_its_size() {
    let mut rig = low_on_space(WhenFull::DropOldest, 1 << 20);
    let _ = push(&mut rig, 100);
    let size = segment_bytes(&rig.disk.image());
    rig.disk.state().image.leave_free(1 << 20);
    for _ in 0..400 {
        assert_eq!(push(&mut rig, 1), Commit::Stored);
        let now = segment_bytes(&rig.disk.image());
        assert!(
            (size - 16 * KIB..=size).contains(&now),
            "{size} became {now}"
        );
    }
}

#[test]
fn a_full_disk_pauses_inputs_records_progress_and_resumes() {
    for (policy, copy_on_write) in POLICIES.iter().flat_map(|p| [(*p, false), (*p, true)]) {
        let options = Options {
            when_full: policy,
            ..options(&["out"])
        };
        let mut rig = Rig::new(options.clone());
        rig.disk.state().image.copy_on_write = copy_on_write;
        let _ = push(&mut rig, 20);
        rig.disk.state().image.leave_free(0);
        assert_eq!(push(&mut rig, 1), Commit::Blocked(Limit::DiskFull));
        assert_eq!(rig.take("out", 500), numbers(0..500));
        rig.upkeep();
        let mut image = rig.disk.image();
        image.cut_power(&mut fastrand::Rng::new());
        assert_eq!(Rig::open(image, options).depth("out"), 500);
        assert_eq!(push(&mut rig, 5), Commit::Stored);
        assert_eq!(rig.drain("out"), numbers(500..1250));
        rig.assert_nothing_lost();
    }
}
