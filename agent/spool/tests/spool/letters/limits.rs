//! A full store, and a full disk.

use spoolship_spool::letters::{Refusal, reason};

use super::*;

fn of_optional_output(numbers: Range<u64>) -> Vec<Letter<'static>> {
    let output = "optional";
    numbers
        .map(|n| Letter {
            output,
            ..letter(n)
        })
        .collect()
}

fn larger_than_the_store(number: u64) -> Letter<'static> {
    let mut letter = letter(number);
    letter.event.text = &TEXT;
    letter
}

#[test]
fn a_few_survivors_do_not_keep_the_store_full() {
    let (disk, mut store) = new_store(false);
    let Kept { count, refusal } = store.keep(&letters(0..500));
    assert!(count > 50 && matches!(refusal, Some(Refusal::Full)));
    assert_eq!(stored(&disk), Vec::from_iter(0..count as u64));
    for number in segment_numbers(&store) {
        store.remove(number, |l| l.id[1] % 8 != 0).unwrap();
    }
    keep_all(&mut store, &letters(500..530));
    assert!(disk.state().peak_file_bytes <= SMALLEST_STORE + COUNT_BYTES);
    assert_eq!(
        store.usage().disk_bytes + COUNT_BYTES,
        disk.image().file_bytes()
    );
}

#[test]
fn restarts_do_not_use_the_store_up() {
    let (disk, _) = new_store(false);
    for number in 0..50 {
        keep_all(&mut open(&disk, &limits(false)), &[letter(number)]);
    }
}

#[test]
fn drop_oldest_keeps_the_newest_and_counts_the_rest() {
    let (disk, mut store) = new_store(true);
    keep_all(&mut store, &letters(0..500));
    let present = stored(&disk);
    assert!(present.len() > 40);
    assert_eq!(present, Vec::from_iter(present[0]..500));
    let dropped = lost(&open(&disk, &limits(true)), reason::DROP_OLDEST);
    assert_eq!(dropped, amount(0..present[0]));
}

#[test]
fn a_letter_larger_than_the_store_waits_only_for_it_to_be_empty() {
    let (disk, mut store) = new_store(false);
    assert_eq!(store.keep(&[letter(0), larger_than_the_store(1)]).count, 1);
    store.purge(1, |_| true).unwrap();
    assert_eq!(store.keep(&[larger_than_the_store(1), letter(2)]).count, 1);
    assert_eq!(stored(&disk), [1]);

    let (disk, mut store) = new_store(true);
    keep_all(
        &mut store,
        &[letter(0), larger_than_the_store(1), letter(2)],
    );
    assert_eq!(stored(&disk), [0, 2]);
    assert_eq!(lost(&store, reason::NO_ROOM).bytes, TEXT.len() as u64);
}

#[test]
fn an_optional_output_fills_half_and_neither_blocks_nor_evicts() {
    for drops_oldest in [false, true] {
        let (disk, mut store) = new_store(drops_oldest);
        keep_all(&mut store, &of_optional_output(0..500));
        let share = store.usage().letters["optional"];
        assert!(share > 20);
        keep_all(&mut store, &letters(500..500 + share));
        let before = stored(&disk);
        keep_all(&mut store, &of_optional_output(1000..1500));
        assert!(stored(&disk).starts_with(&before));
        let usage = open(&disk, &limits(drops_oldest)).usage();
        assert_eq!(usage.letters["out"], share);
        let discarded = usage.losses[reason::NO_ROOM].events;
        assert_eq!(discarded + usage.letters["optional"], 1000);
    }
}

#[test]
fn purged_text_leaves_the_disk() {
    let (disk, mut store) = new_store(false);
    let mut secret = letter(1);
    secret.event.text = b"hunter2";
    keep_all(&mut store, &[letter(0), secret, letter(2)]);
    let is_on_disk = || {
        let image = disk.image();
        let has = |name: &String| memchr::memmem::find(&image.bytes(name), b"hunter2").is_some();
        image.names().iter().any(has)
    };
    assert!(is_on_disk());
    assert_eq!(store.purge(1, |letter| letter.id[1] == 1).unwrap(), 1);
    assert!(!is_on_disk());
}

#[test]
fn a_full_disk_takes_a_few_letters_and_lets_all_go() {
    let (disk, mut store) = new_store(false);
    keep_all(&mut store, &letters(0..20));
    store.draw_line();
    disk.state().image.leave_free(0);
    let Kept { count, refusal } = store.keep(&letters(20..60));
    assert!(count > 3 && matches!(refusal, Some(Refusal::Failed(e)) if e.is_disk_full()));
    let (end, mut store) = (20 + count as u64, open(&disk, &limits(false)));
    store.set_note(&[1; 3 << 10]).unwrap();
    for number in segment_numbers(&store) {
        disk.state().image.leave_free(0);
        store.purge(number, |l| l.id[1] % 3 == 0).unwrap();
        store.remove(number, |l| l.id[1] % 3 == 1).unwrap();
    }
    assert_eq!(stored(&disk), Vec::from_iter((2..end).step_by(3)));
    assert_eq!(lost(&store, reason::PURGED), amount((0..end).step_by(3)));
}

const FLOOR_BYTES: u64 = 1 << 30;
const ALLOWANCE_BYTES: u64 = 128 << 10;

/// A store of 1 MiB, on a disk with so much free.
fn low_on_space(drops_oldest: bool, free_bytes: u64) -> (SimDisk, Store) {
    let disk = SimDisk::new(Image::empty(), 0);
    let limits = Limits {
        max_bytes: 8 * ALLOWANCE_BYTES,
        min_free: MinFree::Bytes(FLOOR_BYTES),
        ..limits(drops_oldest)
    };
    let store = open(&disk, &limits);
    disk.state().image.leave_free(free_bytes);
    (disk, store)
}

#[test]
fn growth_stops_at_min_free_or_else_at_the_allowance() {
    for (free_bytes, room) in [
        (FLOOR_BYTES + (200 << 10), 200 << 10),
        (FLOOR_BYTES / 2, ALLOWANCE_BYTES),
    ] {
        let (_, mut store) = low_on_space(false, free_bytes);
        let before = store.usage();
        assert_eq!(before.capacity_bytes, before.disk_bytes + room);
        let refusal = store.keep(&letters(0..1000)).refusal;
        assert!(matches!(refusal, Some(Refusal::MinFreeSpace)));
        assert_eq!(store.usage().disk_bytes, before.capacity_bytes);
    }
}

#[test]
fn when_others_fill_the_disk_drop_oldest_holds_its_size() {
    let (disk, mut store) = low_on_space(true, 2 * FLOOR_BYTES);
    keep_all(&mut store, &letters(0..600));
    let size = store.usage().disk_bytes;
    disk.state().image.leave_free(FLOOR_BYTES / 2);
    for first in (600..1400).step_by(20) {
        keep_all(&mut store, &letters(first..first + 20));
        assert!((size - (16 << 10)..=size).contains(&store.usage().disk_bytes));
    }
}
