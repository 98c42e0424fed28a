//! Files that are deleted, cut short or unreadable.

use spoolship_spool::letters::{COUNT_FILES, reason, stored_losses};

use super::*;

/// Letters 0 to 29 in several segments, of which 0 was purged and 1 replayed.
fn used_store() -> (SimDisk, Store) {
    let (disk, mut store) = new_store(false);
    keep_all(&mut store, &letters(0..30));
    store.purge(1, |letter| letter.id[1] == 0).unwrap();
    store.remove(1, |letter| letter.id[1] == 1).unwrap();
    assert!(segment_numbers(&store).len() > 1);
    (disk, store)
}

fn harms() -> [fn(&mut Image); 5] {
    [
        |image| image.delete(&segment_files(image)[0]),
        |image| image.delete(&segment_files(image).pop().unwrap()),
        |image| image.edit(&segment_files(image)[1], |bytes| bytes.truncate(2000)),
        |image| segment_files(image).iter().for_each(|f| image.delete(f)),
        |image| {
            let mut names = image.names();
            names.retain(|name| !COUNT_FILES.contains(&name.as_str()));
            names.iter().for_each(|name| image.delete(name));
        },
    ]
}

/// Every letter of `used_store` that is gone is counted, and the purged one keeps its reason.
#[track_caller]
fn assert_counted(disk: &SimDisk, losses: &spoolship_spool::Losses) {
    let present = stored(disk);
    let missing = amount((2..30).filter(|number| !present.contains(number)));
    assert!(missing.events > 0);
    assert_eq!(losses[reason::DAMAGED], missing);
    assert_eq!(losses[reason::PURGED], amount([0]));
}

#[test]
fn files_that_go_while_the_store_is_closed_are_counted_once() {
    for harm in harms() {
        let (disk, _) = used_store();
        harm(&mut disk.state().image);
        for _ in 0..2 {
            let folder = Arc::new(disk.clone());
            assert_counted(&disk, &stored_losses(Some(folder.clone()), folder).unwrap());
            assert_counted(&disk, &open(&disk, &limits(false)).usage().losses);
        }
    }
}

#[test]
fn files_that_go_while_the_store_is_open_are_counted_once() {
    for harm in harms() {
        let (disk, mut store) = used_store();
        harm(&mut disk.state().image);
        keep_all(&mut store, &letters(30..32));
        store.check_files().unwrap();
        assert_counted(&disk, &store.usage().losses);
        assert_eq!(store.take_missing(), Some(lost(&store, reason::DAMAGED)));
        assert!(stored(&disk).ends_with(&[30, 31]));

        store.check_files().unwrap();
        let changes = disk.state().changes;
        store.check_files().unwrap();
        assert_eq!(disk.state().changes, changes, "an idle store wrote");
        assert_eq!(store.take_missing(), None);
        assert_counted(&disk, &open(&disk, &limits(false)).usage().losses);
    }
}

#[test]
fn a_replay_by_a_build_that_keeps_no_count_is_no_loss() {
    let (disk, _) = used_store();
    let mut image = disk.image();
    // That build's state lacks the last byte of this one's.
    for name in ["state.a", "state.b"] {
        image.edit(name, |bytes| {
            let len = u64::from_le_bytes(bytes[48..56].try_into().unwrap()) - 1;
            bytes[48..56].copy_from_slice(&len.to_le_bytes());
            let checksum = xxhash_rust::xxh3::xxh3_64(&bytes[16..56 + len as usize]);
            bytes[8..16].copy_from_slice(&checksum.to_le_bytes());
        });
    }
    image.delete(&segment_files(&image)[0]);
    let disk = SimDisk::new(image, 0);
    let store = open(&disk, &limits(false));
    assert_eq!(lost(&store, reason::DAMAGED), Loss::default());

    let held = amount(stored(&disk));
    harms()[3](&mut disk.state().image);
    assert_eq!(lost(&open(&disk, &limits(false)), reason::DAMAGED), held);
}

#[test]
fn an_unreadable_file_stops_nothing_and_is_lost_only_if_it_is_deleted() {
    for heals in [true, false] {
        let (disk, _) = used_store();
        let file = segment_files(&disk.image()).pop().unwrap();
        disk.state().unreadable = Some(file.clone());
        let mut store = open(&disk, &limits(false));
        keep_all(&mut store, &letters(30..32));
        store.check_files().unwrap();
        let mut store = open(&disk, &limits(false));
        assert!(store.usage().read_errors[0].contains(&file));
        assert_eq!(lost(&store, reason::DAMAGED), Loss::default());

        disk.state().unreadable = None;
        if !heals {
            disk.state().image.delete(&file);
        }
        store.check_files().unwrap();
        let usage = store.usage();
        assert!(usage.read_errors.is_empty());
        let damaged = usage.losses[reason::DAMAGED].events;
        assert_eq!((usage.letters["out"] + damaged, damaged == 0), (30, heals));
    }
}

#[test]
fn any_one_unreadable_record_stops_nothing() {
    for file in ["state.a", "state.b"].into_iter().chain(COUNT_FILES) {
        let (disk, _) = used_store();
        disk.state().unreadable = Some(file.into());
        let mut store = open(&disk, &limits(false));
        assert_eq!(store.purge(1, |letter| letter.id[1] == 2).unwrap(), 1);
        assert_eq!(lost(&store, reason::PURGED), amount([0, 2]));
        assert_eq!(lost(&store, reason::DAMAGED), Loss::default());
    }
}
