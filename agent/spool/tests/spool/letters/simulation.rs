//! Seeded random lives of a store, each crashed at every step and checked against a model.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use spoolship_spool::letters::{COUNT_FILES, Refusal, reason};

use super::*;

const QUICK_SEEDS: u64 = 6;
const SOAK_SEEDS: u64 = 200;
const STEPS: usize = 40;

type Numbers = BTreeSet<u64>;

/// What the store has been asked to do, and what it has said is done.
#[derive(Clone, Default)]
struct Model {
    /// Offered, and not yet reported as kept.
    offered: Numbers,
    kept: Numbers,
    replaying: Numbers,
    purging: Numbers,
    /// Reported as removed or purged.
    gone: Numbers,
}

#[derive(Debug, Default)]
struct Tally {
    crash_points: u64,
    failures: u64,
    full_stores: u64,
    full_disks: u64,
    doubtful_letters_kept: u64,
    dropped: u64,
    deleted: u64,
}

/// Opens the store, as a start does, and returns it with its letters.
fn recover(disk: &SimDisk, limits: &Limits) -> (Store, Numbers) {
    let mut present = Numbers::new();
    let store = open_and_visit(disk, limits, |found| {
        assert_eq!(found, letter(found.id[1]));
        assert!(present.insert(found.id[1]), "{} twice", found.id[1]);
    });
    (store, present)
}

impl Model {
    fn check(&self, store: &Store, present: &Numbers, limits: &Limits) {
        let invented = &(present - &self.kept) - &self.offered;
        assert!(invented.is_empty(), "never offered: {invented:?}");
        assert!(present.is_disjoint(&self.gone), "a removed letter is back");
        let held: u64 = store.usage().letters.values().sum();
        assert_eq!(held, present.len() as u64);
        assert_eq!(lost(store, reason::DAMAGED), Loss::default());

        let missing = &(&self.kept - present) - &self.replaying;
        let mut counted = lost(store, reason::PURGED);
        if limits.drops_oldest {
            counted.add(lost(store, reason::DROP_OLDEST));
            let doubtful = (&self.replaying - &self.gone).len() + self.offered.len();
            let range = missing.len()..=missing.len() + doubtful;
            assert!(range.contains(&(counted.events as usize)), "{range:?}");
        } else {
            assert!(missing.is_subset(&self.purging), "lost: {missing:?}");
            assert_eq!(counted, amount(missing));
        }
    }

    /// Takes in what a start has found, as the agent does when it skips letters that it has.
    fn note_recovered(&mut self, present: &Numbers) {
        self.kept.extend(&self.offered & present);
        self.offered = &self.offered - present;
    }
}

struct Life<'a> {
    rng: Rng,
    limits: Limits,
    disk: SimDisk,
    store: Store,
    model: Model,
    next_number: u64,
    tally: &'a mut Tally,
}

impl Life<'_> {
    fn step(&mut self) {
        let mut disk = self.disk.state();
        disk.fault_percent = [0, 0, 0, 12][self.rng.usize(..4)];
        match self.rng.u8(..12) {
            0 => disk.image.leave_free(self.rng.u64(..3) * 4096),
            1..4 => disk.image.capacity = Image::TOTAL_BYTES,
            _ => {}
        }
        drop(disk);
        let disk = self.disk.clone();
        let (during, images) = disk.record(|| match self.rng.u8(..10) {
            0..6 => self.keep(),
            6..9 => self.take_out(),
            _ => {
                self.tally.failures += u64::from(self.store.compact_one().is_err());
                self.tally.failures += u64::from(self.store.check_files().is_err());
                self.model.clone()
            }
        });
        for image in &images {
            assert!(image.file_bytes() <= SMALLEST_STORE + COUNT_BYTES);
            self.crash(image, &during);
        }
        self.crash(&disk.image(), &self.model.clone());
        self.delete_files(disk.image());
        if self.rng.u8(..5) == 0 && !images.is_empty() {
            self.model = during;
            let image = images[self.rng.usize(..images.len())].clone();
            self.restart(image);
        }
    }

    /// Returns the model that holds while it works.
    fn keep(&mut self) -> Model {
        if self.model.offered.is_empty() {
            let count = self
                .rng
                .u64(1..if self.limits.drops_oldest { 30 } else { 12 });
            (self.model.offered).extend(self.next_number..self.next_number + count);
            self.next_number += count;
        }
        let during = self.model.clone();
        let group: Vec<_> = during.offered.iter().copied().map(letter).collect();
        let Kept { count, refusal } = self.store.keep(&group);
        match refusal {
            None => assert_eq!(count, group.len()),
            Some(Refusal::Full) => self.tally.full_stores += 1,
            Some(Refusal::MinFreeSpace) => panic!("no minimum was set"),
            Some(Refusal::Failed(error)) if error.is_disk_full() => self.tally.full_disks += 1,
            Some(Refusal::Failed(_)) => self.tally.failures += 1,
        }
        let kept = group[..count].iter().map(|letter| letter.id[1]).collect();
        self.model.note_recovered(&kept);
        during
    }

    fn take_out(&mut self) -> Model {
        let page = self.rng.choice(segment_numbers(&self.store));
        let Some(Ok(Some(page))) = page.map(|number| self.store.read(number..number + 1)) else {
            return self.model.clone();
        };
        let (model, percent) = (&mut self.model, [30, 80, 100][self.rng.usize(..3)]);
        let purges = self.rng.bool();
        let (these, others) = match purges {
            true => (&mut model.purging, &model.replaying),
            false => (&mut model.replaying, &model.purging),
        };
        let numbers = page.letters().map(|letter| letter.id[1]);
        let numbers = numbers.filter(|n| !others.contains(n) && self.rng.u8(..100) < percent);
        let numbers: Numbers = numbers.collect();
        these.extend(&numbers);
        let during = model.clone();
        let chosen = |letter: &Letter<'_>| numbers.contains(&letter.id[1]);
        let result = match purges {
            true => self.store.purge(page.number, chosen).map(drop),
            false => self.store.remove(page.number, chosen),
        };
        match result {
            Ok(()) => model.gone.extend(numbers),
            Err(_) => self.tally.failures += 1,
        }
        during
    }

    /// A power cut at this point; and a kill, with a power cut in or after the next start.
    fn crash(&mut self, image: &Image, model: &Model) {
        self.cut_power(image.clone(), model);
        let disk = SimDisk::new(image.clone(), self.rng.u64(..));
        let ((store, present), steps) = disk.record(|| recover(&disk, &self.limits));
        model.check(&store, &present, &self.limits);
        self.tally.crash_points += 1;
        self.tally.doubtful_letters_kept += (&model.offered & &present).len() as u64;
        let during_start = steps[self.rng.usize(..steps.len())].clone();
        self.cut_power(during_start, model);
        let mut model = model.clone();
        model.note_recovered(&present);
        self.cut_power(disk.image(), &model);
    }

    /// Deletes files of a stopped store. Wherever the next start is cut short, each letter that
    /// went with them is counted once.
    fn delete_files(&mut self, mut image: Image) {
        image.capacity = Image::TOTAL_BYTES;
        let disk = SimDisk::new(image, self.rng.u64(..));
        let (store, before) = recover(&disk, &self.limits);
        let mut image = disk.image();
        for name in image.names() {
            if !COUNT_FILES.contains(&name.as_str()) && self.rng.bool() {
                image.delete(&name);
            }
        }
        let disk = SimDisk::new(image, self.rng.u64(..));
        let (_, steps) = disk.record(|| recover(&disk, &self.limits));
        let cut_short = self.rng.choice(steps).unwrap();
        for mut image in [cut_short, disk.image()] {
            image.cut_power(&mut self.rng);
            let (reopened, after) = recover(&SimDisk::new(image, 0), &self.limits);
            let deleted = amount(&before - &after);
            assert_eq!(lost(&reopened, reason::DAMAGED), deleted);
            for reason in [reason::PURGED, reason::DROP_OLDEST] {
                assert_eq!(lost(&reopened, reason), lost(&store, reason));
            }
            self.tally.deleted += deleted.events;
        }
    }

    fn cut_power(&mut self, mut image: Image, model: &Model) {
        image.cut_power(&mut self.rng);
        let (store, present) = recover(&SimDisk::new(image, self.rng.u64(..)), &self.limits);
        model.check(&store, &present, &self.limits);
        self.tally.crash_points += 1;
    }

    fn restart(&mut self, mut image: Image) {
        if self.rng.bool() {
            image.cut_power(&mut self.rng);
        }
        self.disk = SimDisk::new(image, self.rng.u64(..));
        let (store, present) = recover(&self.disk, &self.limits);
        self.store = store;
        self.model.note_recovered(&present);
    }
}

fn live(seed: u64, tally: &mut Tally) {
    let (mut image, limits) = (Image::empty(), limits(seed.is_multiple_of(3)));
    image.copy_on_write = seed.is_multiple_of(4);
    let disk = SimDisk::new(image, seed);
    let mut life = Life {
        rng: Rng::with_seed(seed),
        store: open(&disk, &limits),
        limits,
        disk,
        model: Model::default(),
        next_number: 0,
        tally,
    };
    (0..STEPS).for_each(|_| life.step());
    life.tally.dropped += lost(&life.store, reason::DROP_OLDEST).events;
}

#[test]
fn every_crash_point_keeps_each_letter_once_or_counts_it() {
    let mut tally = Tally::default();
    let seeds = match (
        std::env::var("SPOOLSHIP_SEED"),
        std::env::var("SPOOLSHIP_SOAK"),
    ) {
        (Ok(seed), _) => return live(seed.parse().unwrap(), &mut tally),
        (_, Ok(_)) => SOAK_SEEDS,
        _ => QUICK_SEEDS,
    };
    for seed in 0..seeds {
        let life = catch_unwind(AssertUnwindSafe(|| live(seed, &mut tally)));
        assert!(
            life.is_ok(),
            "seed {seed} failed; SPOOLSHIP_SEED repeats it"
        );
    }
    println!("{tally:#?}");
    let cases = [
        tally.failures,
        tally.full_stores,
        tally.full_disks,
        tally.doubtful_letters_kept,
        tally.dropped,
        tally.deleted,
    ];
    assert!(!cases.contains(&0), "a case never arose: {tally:?}");
}

/// The state names one retired file, so the one before must be gone for good.
#[test]
fn a_removal_that_a_kill_left_unsynced_is_not_undone_by_a_later_power_cut() {
    let (disk, mut store) = new_store(false);
    keep_all(&mut store, &letters(0..2));
    store.draw_line();
    keep_all(&mut store, &letters(2..3));
    let (_, steps) = disk.record(|| store.purge(1, |l| l.id[1] == 0).unwrap());
    let disk = SimDisk::new(steps[steps.len() - 2].clone(), 0);
    let mut store = open(&disk, &limits(false));
    let (_, steps) = disk.record(|| store.remove(2, |_| true).unwrap());
    for seed in 0..8 {
        for mut image in steps.clone() {
            image.cut_power(&mut Rng::with_seed(seed));
            let present = stored(&SimDisk::new(image, seed));
            assert_eq!(present[0], 1, "seed {seed} failed");
        }
    }
}

#[test]
fn the_reserve_outlasts_a_power_cut() {
    let (disk, _) = new_store(false);
    for seed in 0..8 {
        let mut image = disk.image();
        image.cut_power(&mut Rng::with_seed(seed));
        image.leave_free(0);
        let mut store = open(&SimDisk::new(image, seed), &limits(false));
        assert_eq!(store.keep(&[letter(1)]).count, 1, "seed {seed} failed");
    }
}
