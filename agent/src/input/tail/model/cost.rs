//! The tailer's work follows what has changed, and not the number of files that it follows.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use fastrand::Rng;

use super::agent::Agent;
use super::shortcuts::{drop_notifications, step, write};
use crate::input::tail::limits::release_deleted_files;
use crate::input::tail::looking::RESCAN;

const QUIET_FILES: usize = 200;

fn append(agent: &Agent, file: &str, line: &str) {
    let path = agent.path(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = File::options().append(true).create(true).open(path);
    writeln!(file.unwrap(), "{line}").unwrap();
}

fn rename(agent: &Agent, from: &str, to: &str) {
    fs::rename(agent.path(from), agent.path(to)).unwrap();
}

/// An agent that has read many files. One has grown unnotified, which only a full scan can find.
fn with_quiet_files(globs: &str) -> Agent {
    let input = format!("files: {{paths: [{globs}]}}");
    let mut agent = Agent::new(&input, &mut Rng::with_seed(0));
    agent.tailer().context.max_open = 1000;
    for number in 0..QUIET_FILES {
        append(&agent, &format!("logs/quiet{number}.log"), "first");
    }
    assert_eq!(step(&mut agent, Duration::ZERO).len(), QUIET_FILES);
    // A new file is looked at once more before it counts as idle.
    step(&mut agent, Duration::ZERO);
    append(&agent, "logs/quiet0.log", "unnotified");
    drop_notifications(&mut agent);
    agent
}

/// Gives how many sources the next step has to deal with, and the lines that it reads.
fn next_step(agent: &mut Agent, millis: u64) -> (usize, Vec<String>) {
    let tailer = agent.tailer();
    tailer.context.now += Duration::from_millis(millis);
    tailer.discover().unwrap();
    let active = tailer.sources.active().count();
    (active, step(agent, Duration::ZERO))
}

#[test]
fn an_unrelated_file_or_folder_causes_no_work_for_any_source() {
    for glob in ["'ROOT/logs/*.log'", "'ROOT/logs/**/*.log'"] {
        let mut agent = with_quiet_files(glob);
        append(&agent, "logs/scratch.tmp", "other");
        append(&agent, "logs/cache/scratch.tmp", "other");
        assert_eq!(next_step(&mut agent, 0), (0, vec![]));
        rename(&agent, "logs/scratch.tmp", "logs/scratch.old");
        fs::remove_file(agent.path("logs/scratch.old")).unwrap();
        fs::remove_dir_all(agent.path("logs/cache")).unwrap();
        assert_eq!(next_step(&mut agent, 0), (0, vec![]));
        assert_eq!(step(&mut agent, RESCAN), ["unnotified"]);
    }
}

#[test]
fn a_file_that_comes_rotates_and_goes_causes_work_for_its_own_source_only() {
    let mut agent = with_quiet_files("'ROOT/logs/*.log'");
    append(&agent, "logs/app.log", "new");
    assert_eq!(next_step(&mut agent, 0), (1, vec!["new".into()]));

    // Two rotations between two looks, to names that the glob does not match.
    rename(&agent, "logs/app.log", "logs/app.log.2");
    append(&agent, "logs/app.log.2", "late");
    // File times are coarse, and real rotations are far apart.
    std::thread::sleep(Duration::from_millis(20));
    append(&agent, "logs/app.log", "between");
    rename(&agent, "logs/app.log", "logs/app.log.1");
    append(&agent, "logs/app.log", "live");
    assert_eq!(next_step(&mut agent, 0), (1, vec!["late".into()]));
    let rest = vec!["between".into(), "live".into()];
    assert_eq!(next_step(&mut agent, 600), (1, rest));

    append(&agent, "logs/app.log", "last");
    fs::remove_file(agent.path("logs/app.log")).unwrap();
    assert_eq!(next_step(&mut agent, 600), (1, vec!["last".into()]));
    assert_eq!(step(&mut agent, RESCAN), ["unnotified"]);
}

#[test]
fn a_missing_folder_causes_no_polling_and_is_seen_to_come() {
    let mut agent = with_quiet_files("'ROOT/logs/*.log', 'ROOT/not/yet/*/*.log'");
    assert_eq!(next_step(&mut agent, 1000), (0, vec![]));
    fs::create_dir(agent.path("not")).unwrap();
    assert_eq!(next_step(&mut agent, 0), (0, vec![]));
    for (folder, line) in [("a", "one"), ("b", "two")] {
        append(&agent, &format!("not/yet/{folder}/app.log"), line);
        assert_eq!(next_step(&mut agent, 0), (1, vec![line.into()]));
    }
}

#[test]
fn a_file_that_is_moved_or_linked_to_another_match_is_not_read_again() {
    let mut agent = with_quiet_files("'ROOT/logs/**/*.log'");
    fs::hard_link(agent.path("logs/quiet1.log"), agent.path("logs/hard.log")).unwrap();
    std::os::unix::fs::symlink("quiet2.log", agent.path("logs/soft.log")).unwrap();
    assert_eq!(step(&mut agent, Duration::ZERO), ["unnotified"]);
    append(&agent, "logs/a/app.log", "once");
    assert_eq!(step(&mut agent, Duration::ZERO), ["once"]);
    rename(&agent, "logs/a", "logs/b");
    rename(&agent, "logs/quiet3.log", "logs/b/moved.log");
    append(&agent, "logs/b/moved.log", "more");
    assert_eq!(step(&mut agent, Duration::ZERO), ["more"]);
    assert!(step(&mut agent, RESCAN).is_empty());
}

fn with_containers(options: &str, max_open: usize) -> Agent {
    let input = format!("containers: {{root: 'ROOT/pods', {options}}}");
    let mut agent = Agent::new(&input, &mut Rng::with_seed(0));
    fs::create_dir(agent.path("pods")).unwrap();
    agent.tailer().context.max_open = max_open;
    agent
}

fn log_of(pod: usize) -> String {
    format!("pods/ci_job{pod}_uid/app/0.log")
}

fn delete_pod(agent: &Agent, pod: usize) {
    fs::remove_dir_all(agent.path(&format!("pods/ci_job{pod}_uid"))).unwrap();
}

#[test]
fn a_new_pod_causes_no_work_for_the_others() {
    let mut agent = with_containers("", 1000);
    (0..50).for_each(|pod| write(&agent, &log_of(pod), "first"));
    assert_eq!(step(&mut agent, Duration::ZERO).len(), 50);
    write(&agent, &log_of(50), "new");
    assert_eq!(next_step(&mut agent, 0), (1, vec!["new".into()]));
}

#[test]
fn finished_files_give_up_their_descriptors_before_live_ones() {
    let (mut agent, live_pods, pods) = (with_containers("", 32), 20, 200);
    for pod in 0..pods + live_pods {
        if pod < pods {
            write(&agent, &log_of(pod), "first");
        }
        if let Some(oldest) = pod.checked_sub(live_pods) {
            write(&agent, &log_of(oldest), "last");
            delete_pod(&agent, oldest);
        }
        agent.tailer().context.now += Duration::from_millis(10);
        agent.tailer().discover().unwrap();
        agent.tailer().read().unwrap();
        assert!(agent.tailer().context.open_count.get() <= 32);
    }
    agent.catch_up();
    assert_eq!(agent.spooled().len(), 2 * pods);
    assert_eq!(agent.lost_bytes_and_gaps(), (0, 0));
}

#[test]
fn a_burst_of_new_files_takes_the_descriptors_of_finished_ones() {
    let mut agent = with_containers("", 32);
    (0..24).for_each(|pod| write(&agent, &log_of(pod), "old"));
    step(&mut agent, Duration::ZERO);
    (0..24).for_each(|pod| delete_pod(&agent, pod));
    step(&mut agent, Duration::ZERO);
    (24..44).for_each(|pod| write(&agent, &log_of(pod), "new"));
    agent.look();
    (24..44).for_each(|pod| delete_pod(&agent, pod));
    assert_eq!(step(&mut agent, Duration::ZERO), ["new"; 20]);
}

#[test]
fn the_largest_deleted_files_are_given_up_until_the_rest_fit() {
    let mut agent = with_containers("maxDeletedSize: 100Ki", 1000);
    // Each pod has three files, of about 1, 3 and 2 KiB. The 1 KiB ones alone just fit.
    for pod in 0..99 {
        for (run, kib) in [1, 3, 2].into_iter().enumerate() {
            let log = format!("pods/ci_job{pod}_uid/app/{run}.log");
            write(&agent, &log, &"x".repeat(kib * 1024 - 31));
        }
    }
    agent.look();
    (0..99).for_each(|pod| delete_pod(&agent, pod));
    agent.look();
    let tailer = agent.tailer();
    release_deleted_files(&mut tailer.sources, true, &mut tailer.context).unwrap();
    assert_eq!(tailer.context.open_count.get(), 99);
    agent.catch_up();
    assert_eq!(agent.spooled(), vec!["x".repeat(1024 - 31); 99]);
    assert_eq!(agent.lost_bytes_and_gaps(), (99 * 5 * 1024, 0));
}

#[test]
fn a_new_file_causes_a_standby_no_work_for_the_others() {
    let mut agent = with_quiet_files("'ROOT/logs/*.log'");
    agent.add_standby();
    agent.step_standby(1000);
    append(&agent, "logs/app.log", "new");
    assert_eq!(agent.standby_work(), 1);
}

#[test]
fn behind_a_full_spool_unread_files_cause_no_work_and_are_read_afterwards() {
    let mut agent = with_quiet_files("'ROOT/logs/*.log'");
    for number in 1..QUIET_FILES {
        append(&agent, &format!("logs/quiet{number}.log"), "waiting");
    }
    agent.tailer().context.now += RESCAN;
    agent.look();
    agent.tailer().sources.pause();
    append(&agent, "logs/app.log", "new");
    agent.look();
    let sources = &agent.tailer().sources;
    assert_eq!(sources.active().count(), 1);
    let lagging = sources.lagging().filter(|source| source.lag_bytes() > 0);
    assert_eq!(lagging.count(), QUIET_FILES + 1);
    assert_eq!(step(&mut agent, Duration::ZERO).len(), QUIET_FILES + 1);
}
