//! The dead-letter store on a simulated disk.

mod damage;
mod deletion;
mod limits;
mod simulation;

use std::ops::Range;
use std::sync::Arc;

use spoolship_spool::letters::{Browser, Kept, Letter, Limits, Store};
use spoolship_spool::{Event, Loss, MinFree};

use crate::disk::{Image, SimDisk};

const SMALLEST_STORE: u64 = 64 << 10;
/// The count belongs in the folder above, and so is outside the store's bound.
const COUNT_BYTES: u64 = 2 * 4096;
static TEXT: [u8; 100_000] = [b'x'; 100_000];

/// Everything about a letter follows from its number, so that any change to it shows.
fn letter(number: u64) -> Letter<'static> {
    Letter {
        output: "out",
        reason: ["mapping", "too_large"][number as usize % 2],
        detail: &"the destination's words"[number as usize % 20..],
        rejected_at_ns: number as i64 * 1000,
        id: [7, number],
        source: b"{}",
        event: Event {
            text: &TEXT[..(number * 7919 % 900) as usize],
            time_ns: -(number as i64),
            flags: number % 32,
            attributes: &b"attributes"[number as usize % 10..],
        },
    }
}

fn letters(numbers: Range<u64>) -> Vec<Letter<'static>> {
    numbers.map(letter).collect()
}

fn amount(numbers: impl IntoIterator<Item = u64>) -> Loss {
    let mut loss = Loss::default();
    for number in numbers {
        let (events, bytes) = (1, letter(number).event.text.len() as u64);
        loss.add(Loss { events, bytes });
    }
    loss
}

fn limits(drops_oldest: bool) -> Limits {
    Limits {
        max_bytes: SMALLEST_STORE,
        drops_oldest,
        optional_outputs: vec!["optional".into()],
        min_free: MinFree::Bytes(0),
    }
}

fn open(disk: &SimDisk, limits: &Limits) -> Store {
    open_and_visit(disk, limits, |_| {})
}

/// One simulated folder stands for the store's own and for the one above, so that both crash at once.
fn open_and_visit(disk: &SimDisk, limits: &Limits, visit: impl FnMut(Letter<'_>)) -> Store {
    let disk = Arc::new(disk.clone());
    Store::open(disk.clone(), disk, limits.clone(), visit).unwrap()
}

fn new_store(drops_oldest: bool) -> (SimDisk, Store) {
    let disk = SimDisk::new(Image::empty(), 0);
    let store = open(&disk, &limits(drops_oldest));
    (disk, store)
}

#[track_caller]
fn keep_all(store: &mut Store, letters: &[Letter<'_>]) {
    let Kept { count, refusal } = store.keep(letters);
    assert_eq!(count, letters.len(), "{refusal:?}");
}

/// The numbers of the stored letters, oldest first.
fn stored(disk: &SimDisk) -> Vec<u64> {
    let (mut browser, mut numbers) = (Browser::new(Arc::new(disk.clone())).unwrap(), Vec::new());
    while let Some(page) = browser.next_page().unwrap() {
        numbers.extend(page.letters().map(|letter| letter.id[1]));
    }
    numbers
}

fn lost(store: &Store, reason: &str) -> Loss {
    (store.usage().losses.get(reason).copied()).unwrap_or_default()
}

fn segment_numbers(store: &Store) -> Vec<u64> {
    let after = |number: &u64| store.first_segment(number + 1..u64::MAX);
    std::iter::successors(after(&0), after).collect()
}

fn segment_files(image: &Image) -> Vec<String> {
    let names = image.names().into_iter();
    names.filter(|name| name.contains(".letters")).collect()
}
