//! Seeded random lives of a spool, each crashed at every step and checked against a model.
//!
//! A crash point is one image of the disk that was recovered and checked: every step that changes
//! the disk gives one for a kill and one for a power cut. See `life` and `crash`.

mod crash;
mod harm;
mod life;
mod model;
mod plan;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, thread};

const QUICK_SEEDS: u64 = 32;
const SOAK_CRASH_POINTS: u64 = 1_000_000;

/// What the lives have met, to show that the checks had something to check.
#[derive(Debug, Default)]
pub struct Tally {
    crash_points: AtomicU64,
    in_recovery: AtomicU64,
    torn_tails: AtomicU64,
    doubtful_commits_kept: AtomicU64,
    io_errors: AtomicU64,
    blocked: AtomicU64,
    dropped_oldest: AtomicU64,
    dropped_newest: AtomicU64,
    full_disk_drains: AtomicU64,
    damaged_last_commits: AtomicU64,
    starts_with_read_errors: AtomicU64,
}

fn count(counter: &AtomicU64, happened: bool) {
    counter.fetch_add(happened.into(), Relaxed);
}

/// Runs the seeds from zero up while `go_on` allows, and returns how many it ran.
fn run_seeds(tally: &Tally, go_on: impl Fn(u64) -> bool + Sync) -> u64 {
    let (next_seed, finished) = (AtomicU64::new(0), AtomicU64::new(0));
    let failed_seed = Mutex::new(None);
    let work = || {
        while failed_seed.lock().unwrap().is_none() {
            let seed = next_seed.fetch_add(1, Relaxed);
            if !go_on(seed) {
                break;
            }
            if catch_unwind(AssertUnwindSafe(|| life::live(seed, tally))).is_err() {
                *failed_seed.lock().unwrap() = Some(seed);
            }
            count(&finished, true);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    if let Some(seed) = failed_seed.into_inner().unwrap() {
        panic!(
            "seed {seed} failed; replay it with\n  SPOOLSHIP_SEED={seed} \
             cargo test -p spoolship-spool --test spool simulation -- --nocapture"
        );
    }
    finished.into_inner()
}

#[test]
fn every_crash_point_recovers_to_the_model() {
    let tally = Tally::default();
    if let Ok(seed) = env::var("SPOOLSHIP_SEED") {
        return life::live(seed.parse().expect("SPOOLSHIP_SEED is a number"), &tally);
    }
    let seeds = match env::var_os("SPOOLSHIP_SOAK") {
        Some(_) => run_seeds(&tally, |_| {
            tally.crash_points.load(Relaxed) < SOAK_CRASH_POINTS
        }),
        None => run_seeds(&tally, |seed| seed < QUICK_SEEDS),
    };
    let crash_points = tally.crash_points.load(Relaxed);
    println!("{crash_points} crash points in {seeds} seeds\n{tally:#?}");
    for counter in [
        &tally.in_recovery,
        &tally.torn_tails,
        &tally.doubtful_commits_kept,
        &tally.io_errors,
        &tally.blocked,
        &tally.dropped_oldest,
        &tally.dropped_newest,
        &tally.full_disk_drains,
        &tally.damaged_last_commits,
        &tally.starts_with_read_errors,
    ] {
        assert!(counter.load(Relaxed) > 0, "a case never arose: {tally:?}");
    }
}
