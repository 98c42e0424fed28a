//! The tailer's real loop and a real committer, with the phases of a stop in the test's hands.

use std::fs;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use spoolship_spool::{BatchBuilder, Commit, Entry, Event, LocalDisk, Options, Reader, Spool};

use super::agent::Agent;
use super::shortcuts::write;
use crate::acknowledge::{SenderLane, Tracker};
use crate::committer::{Committer, CommitterHandle, Intake};
use crate::input::{Input, InputControl, Phase};

struct Stop {
    agent: Agent,
    control: Arc<InputControl>,
    committer: CommitterHandle,
    intake: Intake,
    reader: Reader,
}

/// Starts a committer on a spool of 1 MiB that holds one event of this size.
fn stop_at(phase: Phase, backlog_bytes: usize) -> Stop {
    let mut agent = Agent::new("containers: {root: 'ROOT/pods'}", &mut Rng::with_seed(0));
    fs::create_dir(agent.path("pods")).unwrap();
    agent.tailer().context.max_open = 1000;
    let disk = Arc::new(LocalDisk::lock(&agent.path("small")).unwrap());
    let mut spool = Spool::open(disk, Options::new(1 << 20, vec!["out".into()]), 0).unwrap();
    let mut text = vec![0; backlog_bytes];
    Rng::with_seed(0).fill(&mut text);
    let mut builder = BatchBuilder::new().unwrap();
    let event = Event {
        text: &text,
        ..Event::default()
    };
    builder.push(event).unwrap();
    assert_eq!(
        spool.commit(&[builder.finish().unwrap()], 0).unwrap(),
        Commit::Stored
    );

    let reader = spool.reader("out").unwrap();
    let board = agent.tailer().context.board.clone();
    let control = Arc::new(InputControl::new().unwrap());
    control.advance(phase);
    let senders = SenderLane::new(Arc::new(Tracker::default()), board.clone());
    let (committer, intake) =
        Committer::spawn(spool, board, Vec::new(), control.clone(), senders).unwrap();
    Stop {
        agent,
        control,
        committer,
        intake,
        reader,
    }
}

/// Acknowledges all that the spool holds, and returns its texts.
fn deliver(reader: &mut Reader) -> Vec<String> {
    let mut lines = Vec::new();
    while let Some(Entry::Events(frame)) = reader.read().unwrap() {
        let events = frame.events();
        lines.extend(events.map(|(_, event)| String::from_utf8_lossy(event.text).into_owned()));
        reader.acknowledge(frame.end);
    }
    lines
}

#[test]
fn a_file_that_the_closing_spool_takes_is_not_left_on_the_list() {
    let mut stop = stop_at(Phase::Abandoned, 3 << 20);
    write(&stop.agent, "pods/ci_job_uid/run/0.log", "last");
    stop.agent.look();
    fs::remove_dir_all(stop.agent.path("pods/ci_job_uid")).unwrap();
    let summary = stop.agent.take_tailer().run(stop.intake, &stop.control);
    let list = stop.agent.path("data/deleted-files.json");
    assert!(list.exists());

    deliver(&mut stop.reader);
    stop.committer.close().unwrap();
    summary.unwrap().after_close.unwrap()();
    assert_eq!(deliver(&mut stop.reader), ["last"]);
    assert!(!list.exists());
}

#[test]
fn pods_that_start_write_or_go_in_the_last_seconds_are_spooled() {
    let mut stop = stop_at(Phase::Stopping, 1);
    deliver(&mut stop.reader);
    let (tailer, control) = (stop.agent.take_tailer(), stop.control.clone());
    let input = thread::spawn(move || tailer.run(stop.intake, &control).map(drop));
    for pod in ["job", "web"] {
        write(
            &stop.agent,
            &format!("pods/ci_{pod}_uid/run/0.log"),
            "first",
        );
    }
    let mut lines = Vec::new();
    let deadline = Instant::now() + Duration::from_secs(20);
    while lines.len() < 2 && Instant::now() < deadline {
        lines.extend(deliver(&mut stop.reader));
        thread::sleep(Duration::from_millis(5));
    }
    assert_eq!(lines, ["first", "first"]);

    write(&stop.agent, "pods/ci_job_uid/run/0.log", "deleted");
    fs::remove_dir_all(stop.agent.path("pods/ci_job_uid")).unwrap();
    write(&stop.agent, "pods/ci_web_uid/run/0.log", "live");
    stop.control.advance(Phase::Finishing);
    input.join().unwrap().unwrap();
    stop.committer.close().unwrap();
    let mut lines = deliver(&mut stop.reader);
    lines.sort();
    assert_eq!(lines, ["deleted", "live"]);
}
