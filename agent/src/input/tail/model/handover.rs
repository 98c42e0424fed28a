//! A standby takes over from a tailer that may end at any step.

use std::fs;

use fastrand::Rng;
use spoolship_spool::Loss;

use super::agent::Agent;
use super::kubelet::Kubelet;
use super::logrotate::Logrotate;
use super::{STEPS, assert_same, for_each_seed};
use crate::input::reason;

fn with_standby(input: &str, random: &mut Rng) -> Agent {
    let mut agent = Agent::new(input, random);
    for folder in ["pods", "logs"] {
        fs::create_dir(agent.path(folder)).unwrap();
    }
    agent.take_note();
    agent.add_standby();
    agent
}

#[track_caller]
fn assert_spooled_once(agent: &mut Agent, mut written: Vec<String>, seed: u64) {
    agent.catch_up();
    let mut spooled = agent.spooled();
    written.sort();
    spooled.sort();
    assert_same(&spooled, &written, seed);
}

#[test]
fn container_lines_are_spooled_once_and_nothing_is_counted() {
    for_each_seed(15, |seed, random| {
        let mut agent = with_standby("containers: {root: 'ROOT/pods'}", random);
        agent.announce_standby();
        let mut written = Vec::new();
        for name in ["a", "b", "c", "d", "e"] {
            let mut kubelet = Kubelet::new(&mut agent, name, false, random);
            for _ in 0..random.usize(..STEPS / 2) {
                kubelet.step(&mut agent, random);
            }
            written.extend(kubelet.finish(&mut agent, random));
        }
        assert_spooled_once(&mut agent, written, seed);
        assert_eq!(agent.lost_bytes_and_gaps(), (0, 0), "seed {seed}");
        assert_eq!(agent.stored_positions(), 0, "seed {seed}");
    });
}

#[test]
fn file_lines_are_spooled_once() {
    for_each_seed(15, |seed, random| {
        let glob = random.choice(["*", "*.log"]).unwrap();
        let mut agent = with_standby(&format!("files: {{paths: ['ROOT/logs/{glob}']}}"), random);
        agent.announce_standby();
        let mut rotators = ["a", "b"].map(|name| Logrotate::new(&agent, name));
        for _ in 0..STEPS {
            rotators[random.usize(..2)].step(&mut agent, random);
        }
        assert_spooled_once(&mut agent, rotators.map(|r| r.written).concat(), seed);
        assert_eq!(agent.lost_bytes_and_gaps().0, 0, "seed {seed}");
    });
}

/// The running agent never hears of its standby, and so leaves no record of finished files.
fn unannounced(rules: &str) -> Agent {
    let input = format!("files: {{paths: ['ROOT/*.log'], {rules}}}");
    with_standby(&input, &mut Rng::with_seed(0))
}

fn write(agent: &mut Agent, name: &str, text: &str) {
    fs::write(agent.path(name), text).unwrap();
    agent.step_standby(0);
}

fn delete(agent: &mut Agent, name: &str) {
    fs::remove_file(agent.path(name)).unwrap();
    agent.step_standby(1);
}

#[test]
fn a_file_whose_position_was_seen_and_has_gone_is_not_shipped_again() {
    let mut agent = unannounced("");
    write(&mut agent, "read.log", "");
    agent.take_note();
    agent.step_standby(1000);
    write(&mut agent, "read.log", "read\n");
    delete(&mut agent, "read.log");
    agent.catch_up();
    assert_eq!(agent.stored_positions(), 0);
    agent.kill();
    write(&mut agent, "unseen.log", "unseen\n");
    delete(&mut agent, "unseen.log");
    agent.catch_up();
    assert_eq!(agent.spooled(), ["read", "unseen"]);
    assert_eq!(agent.lost_bytes_and_gaps(), (0, 0));
}

#[test]
fn deleted_files_that_the_other_agent_has_read_are_let_go() {
    let mut agent = unannounced("");
    write(&mut agent, "a.log", "read\n");
    agent.catch_up();
    agent.kill();
    write(&mut agent, "b.log", "unread\n");
    delete(&mut agent, "a.log");
    delete(&mut agent, "b.log");
    assert_eq!(agent.standby_open_files(), 2);
    agent.step_standby(60_000);
    assert_eq!(agent.standby_open_files(), 1);
    agent.catch_up();
    assert_eq!(agent.spooled(), ["read", "unread"]);
    assert_eq!(agent.lost_bytes_and_gaps(), (0, 0));
}

#[test]
fn what_a_standby_cannot_pin_is_counted_at_the_takeover() {
    let mut agent = unannounced("maxDeletedSize: 100Ki");
    agent.kill();
    write(&mut agent, "large.log", &"large\n".repeat(20_000));
    write(&mut agent, "small.log", "small\n");
    delete(&mut agent, "large.log");
    delete(&mut agent, "small.log");
    assert_eq!(agent.standby_open_files(), 1);
    assert_eq!(agent.lost_bytes_and_gaps(), (0, 0));
    agent.catch_up();
    assert_eq!(agent.spooled(), ["small"]);
    assert_eq!(agent.lost_bytes_and_gaps(), (120_000, 0));
}

#[test]
fn a_takeover_keeps_the_other_agents_loss_even_if_a_held_file_has_its_size() {
    for counted in [6, 7] {
        let mut agent = unannounced("");
        write(&mut agent, "a.log", "first\n");
        delete(&mut agent, "a.log");
        let loss = Loss {
            events: 0,
            bytes: counted,
        };
        agent.spool.record_loss(reason::VANISHED, loss);
        agent.kill();
        write(&mut agent, "b.log", "second\n");
        delete(&mut agent, "b.log");
        assert_spooled_once(&mut agent, vec!["first".into(), "second".into()], 0);
        assert_eq!(agent.lost_bytes_and_gaps(), (counted, 0));
    }
}

#[test]
fn records_of_finished_files_expire() {
    let mut agent = unannounced("");
    agent.announce_standby();
    write(&mut agent, "a.log", "read\n");
    agent.look();
    delete(&mut agent, "a.log");
    agent.catch_up();
    let with_record = agent.spool.positions().count();
    for _ in 0..4 {
        let context = &mut agent.tailer().context;
        let (builder, books) = (&mut context.builder, &context.books);
        context
            .finished
            .expire(builder, books, context.now)
            .unwrap();
        agent.catch_up();
    }
    assert_eq!(agent.spool.positions().count(), with_record - 1);
}

#[test]
fn a_file_that_was_moved_elsewhere_is_held_as_long_as_a_running_agent_would() {
    let mut agent = unannounced("");
    write(&mut agent, "a.log", "before\n");
    agent.catch_up();
    fs::create_dir(agent.path("old")).unwrap();
    fs::rename(agent.path("a.log"), agent.path("old/a.log")).unwrap();
    for _ in 0..4 {
        agent.step_standby(10_000);
    }
    agent.kill();
    agent.look();
    write(&mut agent, "old/a.log", "before\nafter\n");
    assert_spooled_once(&mut agent, vec!["before".into(), "after".into()], 0);
}
