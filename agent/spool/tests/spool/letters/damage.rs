//! Bytes that change behind the store's back, and files that it does not understand.

use spoolship_spool::letters::reason;

use super::*;

#[test]
fn a_flipped_byte_costs_at_most_its_letter_which_is_counted_once() {
    let (disk, mut store) = new_store(false);
    // These numbers have short texts.
    let numbers = [0, 4, 9, 14];
    keep_all(&mut store, &[letter(0), letter(4)]);
    keep_all(&mut store, &[letter(9), letter(14)]);
    let (image, mut losing_flips) = (disk.image(), 0);
    let file = &segment_files(&image)[0];
    for offset in 0..image.bytes(file).len() {
        let mut image = image.clone();
        image.edit(file, |bytes| bytes[offset] ^= 1 << (offset % 8));
        let disk = SimDisk::new(image, 0);
        let check = |found: Letter<'_>| assert_eq!(found, letter(found.id[1]));
        let mut store = open_and_visit(&disk, &limits(false), check);
        let present = stored(&disk);
        let missing = amount(numbers.into_iter().filter(|n| !present.contains(n)));
        assert!(missing.events <= 1, "offset {offset}");
        assert_eq!(lost(&store, reason::DAMAGED), missing, "offset {offset}");
        while store.compact_one().unwrap() {}
        let reopened = open(&disk, &limits(false));
        assert_eq!(lost(&reopened, reason::DAMAGED), missing, "offset {offset}");
        losing_flips += missing.events;
    }
    assert!(losing_flips > 500);
}

#[test]
fn a_zeroed_block_is_counted_and_the_letters_after_it_are_read() {
    let (disk, mut store) = new_store(false);
    keep_all(&mut store, &letters(0..12));
    let file = &segment_files(&disk.image())[0];
    disk.state().image.edit(file, |bytes| bytes[..4096].fill(0));
    let (store, present) = (open(&disk, &limits(false)), stored(&disk));
    assert!(present[0] > 0 && present.ends_with(&[11]));
    assert_eq!(lost(&store, reason::DAMAGED), amount(0..present[0]));
}

#[test]
fn a_segment_deleted_while_the_store_is_open_is_counted() {
    let (disk, mut store) = new_store(false);
    keep_all(&mut store, &letters(0..5));
    let file = &segment_files(&disk.image())[0];
    disk.state().image.delete(file);
    assert_eq!(store.read(0..9).unwrap().unwrap().letters().count(), 0);
    assert_eq!(lost(&store, reason::DAMAGED), amount(0..5));
}

#[test]
fn neither_the_losses_nor_a_letter_needs_the_state() {
    for damaged in [&["state.a"][..], &["state.b"], &["state.a", "state.b"]] {
        let (disk, mut store) = new_store(false);
        keep_all(&mut store, &letters(0..5));
        store.purge(1, |letter| letter.id[1] < 2).unwrap();
        for file in damaged {
            disk.state().image.edit(file, |bytes| bytes[60] ^= 1);
        }
        let purged = lost(&open(&disk, &limits(false)), reason::PURGED);
        assert_eq!(purged, amount(0..2));
        assert_eq!(stored(&disk), [2, 3, 4]);
    }
}

#[test]
fn a_segment_of_an_unknown_version_is_left_alone_and_takes_its_room() {
    let (name, bytes) = (
        "000000000001-00000000-0000000000000001.letters2",
        vec![9; 20_000],
    );
    let mut image = Image::empty();
    image.put(name, bytes.clone());
    let disk = SimDisk::new(image, 0);
    let mut store = open(&disk, &limits(true));
    keep_all(&mut store, &letters(0..300));
    assert!(disk.state().peak_file_bytes <= SMALLEST_STORE + COUNT_BYTES);
    for number in segment_numbers(&store) {
        store.purge(number, |_| true).unwrap();
    }
    assert_eq!(store.usage().unknown_segments, 1);
    assert_eq!(disk.image().bytes(name), bytes);
}

#[test]
fn a_reader_follows_segments_that_are_rewritten_under_it() {
    let (disk, mut store) = new_store(false);
    keep_all(&mut store, &letters(0..40));
    let mut browser = Browser::new(Arc::new(disk.clone())).unwrap();
    for number in segment_numbers(&store) {
        store.purge(number, |l| l.id[1] % 2 == 1).unwrap();
    }
    let mut numbers = Vec::new();
    while let Some(page) = browser.next_page().unwrap() {
        numbers.extend(page.letters().map(|letter| letter.id[1]));
    }
    assert_eq!(numbers, Vec::from_iter((0..40).step_by(2)));
}
