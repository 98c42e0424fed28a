//! Replays that are killed, stopped or cancelled, and clients that misbehave.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::*;

/// Killed when dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn spawn(sandbox: &Sandbox, arguments: &str) -> Running {
    let mut command = sandbox.command(&format!("dead-letters {arguments} --data-dir data"));
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    Running(command.spawn().unwrap())
}

/// Starts a replay to an output that is broken, and waits until it is under way.
fn stalled_replay(sandbox: &Sandbox) -> Running {
    sandbox.break_output();
    let replay = spawn(sandbox, "replay --timeout 80s");
    wait_until("the replay is recorded", || {
        let state = |name| fs::read(sandbox.path("data/dead-letters").join(name)).unwrap();
        let has_job = |name| memchr::memmem::find(&state(name), b"timeout").is_some();
        has_job("state.a") && has_job("state.b")
    });
    replay
}

#[test]
fn a_replay_killed_midway_is_finished_by_the_next_start() {
    const LINES: usize = 12_000;
    let sandbox = Sandbox::with_letters(GIVES_UP, LINES);
    sandbox.configure(FILES, "[{name: out, stdout: {}}]", "");
    // The pipe holds the replay still, wherever the test stops reading.
    let mut replay = spawn(&sandbox, "replay");
    let mut pipe = BufReader::new(replay.0.stdout.take().unwrap());
    let mut printed = Vec::new();
    for _ in 0..LINES / 2 {
        pipe.read_until(b'\n', &mut printed).unwrap();
    }
    drop(replay);
    pipe.read_to_end(&mut printed).unwrap();
    let (first, rest) = (
        parse_lines(&printed),
        parse_lines(&sandbox.run_once().stdout),
    );
    assert!(first.len() < LINES && first.len() + rest.len() <= LINES + 2048);
    assert!(messages(&first_arrivals([first, rest].concat())) == numbered(0..LINES));
    assert!(sandbox.dead_events().is_empty());
}

#[test]
fn an_agent_that_is_killed_or_stopped_resumes_its_replay() {
    for is_killed in [true, false] {
        let sandbox = Sandbox::with_letters(GIVES_UP, 3);
        let agent = sandbox.start_with_store();
        let mut replay = stalled_replay(&sandbox);
        // This one is not part of the replay.
        sandbox.append("logs/a.log", "later\n");
        agent.wait_for_metric(HELD, 4);
        wait_until("the cursor is saved", || {
            sandbox.spool_report(0, "status")["outputs"][0]["cursor"] == 4
        });
        match is_killed {
            true => drop(agent),
            false => drop(agent.terminate()),
        }
        assert_eq!(replay.0.wait().unwrap().code(), Some(1));
        sandbox.mend_output();
        sandbox.run_once();
        assert_eq!(sandbox.messages(), numbered(0..3));
        assert_eq!(messages(&sandbox.dead_events()), ["later"]);
    }
}

#[test]
fn a_client_that_hangs_up_cancels_its_replay() {
    let sandbox = Sandbox::with_letters(GIVES_UP, 3);
    let agent = sandbox.start_with_store();
    let replay = stalled_replay(&sandbox);
    assert!(
        sandbox
            .letters_error(1, "replay")
            .contains("another replay")
    );
    let id = sandbox.letters(0, "list")[0]["id"].clone();
    sandbox.letters(0, &format!("purge --id {}", id.as_str().unwrap()));
    drop(replay);
    wait_until("it has ended", || agent.log().contains("Replayed 0 of"));
    sandbox.mend_output();
    sandbox.run_once_after(agent);
    assert_eq!(messages(&sandbox.dead_events()), numbered(1..3));
}

#[test]
fn an_agent_collects_while_a_command_holds_the_store() {
    let sandbox = Sandbox::with_letters(GIVES_UP, 3);
    let mut replay = stalled_replay(&sandbox);
    sandbox.append("logs/a.log", "later\n");
    let agent = sandbox.start();
    wait_until("a rejected event waits", || {
        let error = agent.status()["outputs"][0]["lastError"].to_string();
        error.contains("waits in the spool")
    });
    kill_process(Pid::from_child(&replay.0), Signal::INT).unwrap();
    assert_eq!(replay.0.wait().unwrap().code(), Some(1));
    wait_until("it is kept", || {
        agent.status()["outputs"][0]["deadLetters"] == 4
    });
    assert!(!agent.log().contains("resuming"));
}

#[test]
fn stuck_and_senseless_clients_hold_up_nothing() {
    let sandbox = Sandbox::with_letters(GIVES_UP, 2000);
    let mut pager = spawn(&sandbox, "list -o json");
    pager
        .0
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut [0])
        .unwrap();
    let _agent = sandbox.start_with_store();
    let connect = || UnixStream::connect(sandbox.path("data/dead-letters/socket")).unwrap();
    let _silent = connect();
    for request in [b"purge\n".to_vec(), vec![b' '; 100_000]] {
        let (mut stream, mut answer) = (connect(), String::new());
        let _ = stream.write_all(&request);
        BufReader::new(stream).read_line(&mut answer).unwrap();
        assert!(answer.contains("not valid"), "{answer}");
    }
    assert_eq!(sandbox.letters(0, "replay")[0]["delivered"], 2000);
    assert!(pager.0.try_wait().unwrap().is_none());
}
