//! A retirement reads the files to where they ended at its start, whatever happens to them next.

use std::fs::{self, File};
use std::io::Write;

use fastrand::Rng;

use super::agent::Agent;

fn retiring(rules: &str) -> Agent {
    let input = format!("files: {{paths: ['ROOT/a.log'], {rules}}}");
    let mut agent = Agent::new(&input, &mut Rng::with_seed(0));
    agent.retire();
    agent
}

fn append(agent: &Agent, file: &str, text: &str) {
    let file = (File::options().append(true).create(true)).open(agent.path(file));
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

#[test]
fn a_line_that_is_being_written_does_not_hold_back_the_event_before_it() {
    let mut agent = retiring("multiline: {startPattern: '^\\w'}");
    append(&agent, "a.log", "first\nsecond\n goes on\nthi");
    agent.look();
    append(&agent, "a.log", "rd\nfou");
    agent.catch_up();
    assert_eq!(agent.spooled(), ["first", "second\n goes on"]);
}

#[test]
fn a_line_that_is_being_written_does_not_hide_the_next_file() {
    let mut agent = retiring("");
    append(&agent, "a.log", "old\nunfin");
    agent.take_note();
    agent.retire();
    fs::rename(agent.path("a.log"), agent.path("a.log.1")).unwrap();
    append(&agent, "a.log", "new\n");
    agent.look();
    append(&agent, "a.log.1", "ished\n");
    agent.catch_up();
    assert_eq!(agent.spooled(), ["old", "new"]);
}

#[test]
fn a_copy_that_is_made_and_compressed_while_the_spool_is_full_is_read() {
    let mut agent = retiring("");
    append(&agent, "a.log", "first\nsecond\n");
    agent.look();
    fs::copy(agent.path("a.log"), agent.path("a.log.1")).unwrap();
    fs::write(agent.path("a.log"), "").unwrap();
    agent.look();
    fs::remove_file(agent.path("a.log.1")).unwrap();
    agent.catch_up();
    assert_eq!(agent.spooled(), ["first", "second"]);
    assert_eq!(agent.lost_bytes_and_gaps(), (0, 0));
}
