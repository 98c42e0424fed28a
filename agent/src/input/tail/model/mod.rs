//! A seeded model test: writers, rotators and a crashing tailer take steps in any order, on a real
//! file system and a real spool, and every line must be in the spool exactly once.
//!
//! `SPOOLSHIP_SEED=N` replays one seed, and `SPOOLSHIP_SOAK=1` runs many more.

mod agent;
mod cost;
mod failures;
mod finishing;
mod handover;
mod kubelet;
mod logrotate;
mod shortcuts;
mod stopping;

use std::collections::BTreeMap;

use fastrand::Rng;

use agent::Agent;
use kubelet::Kubelet;
use logrotate::Logrotate;

const STEPS: usize = 150;

fn for_each_seed(quick: u64, test: impl Fn(u64, &mut Rng)) {
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|value| value.parse::<u64>().unwrap())
    };
    let seeds = match (setting("SPOOLSHIP_SEED"), setting("SPOOLSHIP_SOAK")) {
        (Some(seed), _) => seed..seed + 1,
        (None, Some(_)) => 0..10 * quick,
        (None, None) => 0..quick,
    };
    for seed in seeds {
        test(seed, &mut Rng::with_seed(seed));
    }
}

/// Unique, with characters that a fragment can end inside, and now and then longer than a read.
fn line(name: &str, number: usize, random: &mut Rng) -> String {
    let repeats = if random.u8(..10) == 0 { 1500 } else { 20 };
    format!("{name}-{number} {}.", "é日".repeat(random.usize(..repeats)))
}

#[track_caller]
fn assert_same(spooled: &[String], written: &[String], seed: u64) {
    let same = spooled
        .iter()
        .zip(written)
        .take_while(|(a, b)| a == b)
        .count();
    let excerpt = |lines: &[String]| -> Vec<_> {
        let brief = |line: &String| format!("{line:.16} ({} bytes)", line.len());
        lines[same..].iter().take(5).map(brief).collect()
    };
    assert_eq!(excerpt(spooled), excerpt(written), "seed {seed}");
    assert!(spooled == written, "seed {seed}");
}

fn by_writer(lines: Vec<String>) -> BTreeMap<String, Vec<String>> {
    let mut grouped = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        let writer = line.split('-').next().unwrap().to_owned();
        grouped.entry(writer).or_default().push(line);
    }
    grouped
}

fn run_containers(random: &mut Rng, careless: bool) -> (Vec<String>, Agent) {
    let mut agent = Agent::new("containers: {root: 'ROOT/pods'}", random);
    let mut kubelets = ["a", "b"].map(|name| Kubelet::new(&mut agent, name, careless, random));
    for _ in 0..STEPS {
        kubelets[random.usize(..2)].step(&mut agent, random);
    }
    let written = kubelets.map(|kubelet| kubelet.finish(&mut agent, random));
    agent.catch_up();
    (written.concat(), agent)
}

#[test]
fn container_lines_are_spooled_once_and_in_order() {
    for_each_seed(60, |seed, random| {
        let (written, agent) = run_containers(random, false);
        let (written, spooled) = (by_writer(written), by_writer(agent.spooled()));
        assert!(
            written.keys().eq(spooled.keys()),
            "seed {seed}: {:?}",
            spooled.keys()
        );
        for (written, spooled) in written.values().zip(spooled.values()) {
            assert_same(spooled, written, seed);
        }
        assert_eq!(agent.lost_bytes_and_gaps().0, 0, "seed {seed}");
        assert_eq!(
            agent.stored_positions(),
            0,
            "seed {seed}: state outlived its files"
        );
    });
}

#[test]
fn container_lines_that_kubelet_deletes_unread_are_never_lost_in_silence() {
    let lossy_runs = std::cell::Cell::new(0);
    for_each_seed(40, |seed, random| {
        let (written, agent) = run_containers(random, true);
        let spooled = agent.spooled();
        let count = |line| spooled.iter().filter(|spooled| *spooled == line).count();
        assert!(written.iter().all(|line| count(line) <= 1), "seed {seed}");
        if let Some(lost) = written.iter().find(|line| count(line) == 0) {
            assert_ne!(
                agent.lost_bytes_and_gaps(),
                (0, 0),
                "seed {seed}: {lost:.20}"
            );
            lossy_runs.set(lossy_runs.get() + 1);
        }
    });
    assert!(lossy_runs.get() > 0 || std::env::var("SPOOLSHIP_SEED").is_ok());
}

#[test]
fn file_lines_are_spooled_once() {
    for_each_seed(60, |seed, random| {
        let glob = random.choice(["*", "*.log"]).unwrap();
        let mut agent = Agent::new(&format!("files: {{paths: ['ROOT/logs/{glob}']}}"), random);
        let mut rotators = ["a", "b"].map(|name| Logrotate::new(&agent, name));
        for _ in 0..STEPS {
            rotators[random.usize(..2)].step(&mut agent, random);
        }
        agent.catch_up();
        let (mut written, mut spooled) = (rotators.map(|r| r.written).concat(), agent.spooled());
        written.sort();
        spooled.sort();
        assert_same(&spooled, &written, seed);
        assert_eq!(agent.lost_bytes_and_gaps().0, 0, "seed {seed}");
    });
}
