//! What the tailer leaves out to save CPU, notifications and listings, hides no line.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use fastrand::Rng;

use super::agent::Agent;
use crate::input::tail::looking::{POLLING_LINGERS, RESCAN};
use crate::input::tail::run::LONGEST_TICK;

const A: &str = "pods/shop_a_1/app";
const B: &str = "pods/shop_b_2/app";

fn start() -> Agent {
    let mut agent = Agent::new("containers: {root: 'ROOT/pods'}", &mut Rng::with_seed(0));
    for folder in [A, B] {
        write(&agent, &format!("{folder}/0.log"), "first");
    }
    agent.tailer().context.max_open = 100;
    assert_eq!(step(&mut agent, Duration::ZERO), ["first", "first"]);
    agent
}

pub fn write(agent: &Agent, file: &str, text: &str) {
    let path = agent.path(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut file = (File::options().append(true).create(true).open(path)).unwrap();
    let line = format!("2026-01-02T03:04:05Z stdout F {text}\n");
    file.write_all(line.as_bytes()).unwrap();
}

/// Lets time pass, and gives the lines that are then read.
pub fn step(agent: &mut Agent, time: Duration) -> Vec<String> {
    let before = agent.spooled().len();
    let tailer = agent.tailer();
    tailer.context.now += time;
    tailer.discover().unwrap();
    tailer.read().unwrap();
    agent.commit();
    agent.spooled().split_off(before)
}

pub fn drop_notifications(agent: &mut Agent) -> bool {
    agent.tailer().watcher.drain(&mut [0; 4096], |_| {})
}

/// In turns, since the kernel merges a notification with the one before it.
fn make_both_busy(agent: &mut Agent) {
    for folder in [A, B].repeat(20) {
        write(agent, &format!("{folder}/0.log"), "burst");
    }
    assert_eq!(step(agent, LONGEST_TICK).len(), 40);
}

fn backdate(agent: &Agent, folder: &str) {
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000);
    let folder = File::open(agent.path(folder)).unwrap();
    folder.set_modified(long_ago).unwrap();
}

/// Makes the folders old enough to be known by their stamps.
fn settle(agent: &mut Agent) {
    for folder in [A, B, "pods/shop_a_1", "pods/shop_b_2"] {
        backdate(agent, folder);
    }
    assert!(step(agent, RESCAN).is_empty());
}

fn rescan_unnotified(agent: &mut Agent) -> Vec<String> {
    drop_notifications(agent);
    let mut lines = step(agent, RESCAN);
    lines.extend(step(agent, Duration::from_secs(1)));
    lines.sort();
    lines
}

#[test]
fn a_busy_container_is_polled_until_it_falls_quiet() {
    let (mut agent, file) = (start(), format!("{A}/0.log"));
    make_both_busy(&mut agent);
    for _ in 0..10 {
        write(&agent, &file, "polled");
        assert!(!drop_notifications(&mut agent));
        assert_eq!(step(&mut agent, LONGEST_TICK), ["polled"]);
    }
    assert!(agent.tailer().discover().unwrap(), "it must look again");

    write(&agent, &file, "just before it is watched again");
    assert_eq!(step(&mut agent, POLLING_LINGERS).len(), 1);
    assert!(!agent.tailer().discover().unwrap(), "it may sleep");
    write(&agent, &file, "notified");
    assert_eq!(step(&mut agent, Duration::ZERO), ["notified"]);
}

#[test]
fn a_polled_container_is_seen_to_rotate() {
    let (mut agent, file) = (start(), format!("{A}/0.log"));
    make_both_busy(&mut agent);
    write(&agent, &file, "old");
    let rotated = agent.path(&format!("{file}.20260102-030405"));
    fs::rename(agent.path(&file), rotated).unwrap();
    write(&agent, &file, "new");
    assert_eq!(step(&mut agent, LONGEST_TICK), ["old"]);
    assert_eq!(step(&mut agent, Duration::from_secs(1)), ["new"]);
}

#[test]
fn a_rescan_finds_what_changed_in_settled_folders_without_notification() {
    let mut agent = start();
    settle(&mut agent);
    write(&agent, &format!("{A}/0.log"), "appended");
    write(&agent, &format!("{B}/1.log"), "next run");
    write(&agent, "pods/shop_a_1/sidecar/0.log", "other container");
    write(&agent, "pods/shop_c_3/app/0.log", "other pod");
    let expected = ["appended", "next run", "other container", "other pod"];
    assert_eq!(rescan_unnotified(&mut agent), expected);

    settle(&mut agent);
    write(&agent, &format!("{B}/0.log"), "late, in a sealed file");
    assert_eq!(rescan_unnotified(&mut agent), ["late, in a sealed file"]);
}

#[test]
fn a_folder_with_its_old_time_is_listed_only_where_watches_are_missing() {
    let mut agent = start();
    settle(&mut agent);
    write(&agent, &format!("{A}/1.log"), "hidden");
    backdate(&agent, A);
    assert!(rescan_unnotified(&mut agent).is_empty());
    agent.tailer().watcher.has_blind_spots = true;
    assert_eq!(rescan_unnotified(&mut agent), ["hidden"]);
}

#[test]
fn a_folder_that_has_just_changed_is_not_known_by_its_time() {
    let mut agent = start();
    let folder = File::open(agent.path(A)).unwrap();
    // Ahead of the clock, so that it stays recent on a slow machine.
    let recent = SystemTime::now() + Duration::from_secs(60);
    folder.set_modified(recent).unwrap();
    step(&mut agent, RESCAN);
    write(&agent, &format!("{A}/1.log"), "in the same instant");
    folder.set_modified(recent).unwrap();
    assert_eq!(rescan_unnotified(&mut agent), ["in the same instant"]);
}

#[test]
fn a_rescan_holds_a_closed_file_again_once_it_has_grown() {
    let (mut agent, file) = (start(), format!("{A}/0.log"));
    settle(&mut agent);
    for source in agent.tailer().sources.values_mut() {
        source.files[0].handle = None;
    }
    write(&agent, &file, "held");
    agent.tailer().context.now += RESCAN;
    agent.tailer().discover().unwrap();
    fs::remove_file(agent.path(&file)).unwrap();
    assert_eq!(step(&mut agent, LONGEST_TICK), ["held"]);
}

#[test]
fn links_in_settled_folders_are_followed_anew() {
    let mut agent = start();
    let link = agent.path(&format!("{A}/1.log"));
    write(&agent, "docker/a.json", "linked");
    symlink(agent.path("docker/a.json"), link).unwrap();
    symlink(agent.path("later"), agent.path("pods/shop_b_2/sidecar")).unwrap();
    assert_eq!(rescan_unnotified(&mut agent), ["linked"]);
    settle(&mut agent);
    fs::rename(agent.path("docker/a.json"), agent.path("docker/a.json.1")).unwrap();
    write(&agent, "docker/a.json", "new target");
    write(&agent, "later/0.log", "target made");
    assert_eq!(rescan_unnotified(&mut agent), ["new target", "target made"]);
}
