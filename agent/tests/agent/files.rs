//! The `files` input: finding files, and knowing them again.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::json;

use crate::harness::*;

const A: &str = "logs/a.log";

fn with(options: &str) -> Sandbox {
    Sandbox::new(&format!("[{{name: in, files: {{{options}}}}}]"), TO_FILE)
}

fn sorted(mut messages: Vec<String>) -> Vec<String> {
    messages.sort();
    messages
}

fn truncate(sandbox: &Sandbox, len: usize) {
    OpenOptions::new()
        .write(true)
        .open(sandbox.path(A))
        .unwrap()
        .set_len(len as u64)
        .unwrap();
}

/// Each way to rotate, with a glob that matches the rotated file and one that does not, with the
/// agent running and stopped. Lines written just before the rotation are the ones at risk.
#[test]
fn every_kind_of_rotation_gives_each_line_once_and_in_order() {
    type Rotate = fn(&Sandbox, &str);
    let rename: Rotate = |sandbox, to| sandbox.rename(A, to);
    let copy_truncate: Rotate = |sandbox, to| {
        fs::copy(sandbox.path(A), sandbox.path(to)).unwrap();
        truncate(sandbox, 0);
    };
    for (rotate, glob, running) in [rename, copy_truncate]
        .into_iter()
        .flat_map(|rotate| ["logs/*.log", "logs/*"].map(|glob| (rotate, glob)))
        .flat_map(|(rotate, glob)| [true, false].map(|running| (rotate, glob, running)))
    {
        let sandbox = with(&format!("paths: ['{glob}']"));
        sandbox.write(A, plain(&numbered(1000..1200)));
        let agent = running.then(|| sandbox.start());
        for round in 1..4 {
            let start = 800 + round * 400;
            if !running {
                sandbox.run_once();
            }
            sandbox.wait_for_messages(&numbered(1000..start));
            sandbox.append(A, plain(&numbered(start..start + 200)));
            rotate(&sandbox, &format!("{A}.{round}"));
            // As long as the old file was, so that its size alone gives nothing away.
            sandbox.append(A, plain(&numbered(start + 200..start + 400)));
        }
        if let Some(agent) = agent {
            sandbox.wait_for_messages(&numbered(1000..2400));
            agent.terminate();
        }
        sandbox.run_once();
        assert_eq!(sandbox.messages(), numbered(1000..2400), "{glob} {running}");
    }
}

#[test]
fn several_rotations_during_downtime_are_caught_up_in_order() {
    for copies in [false, true] {
        let sandbox = Sandbox::new(FILES, TO_FILE);
        sandbox.write("logs/a.log.9", "rotated before the agent's time\n");
        sandbox.write(A, plain(&numbered(0..10)));
        sandbox.run_once();
        for round in 1..4 {
            sandbox.append(A, plain(&numbered(round * 10..round * 10 + 10)));
            let rotated = format!("{A}.{}", 4 - round);
            if copies {
                fs::copy(sandbox.path(A), sandbox.path(&rotated)).unwrap();
                truncate(&sandbox, 0);
            } else {
                sandbox.rename(A, &rotated);
            }
            let later = SystemTime::now() + Duration::from_secs(round as u64);
            fs::File::open(sandbox.path(&rotated))
                .unwrap()
                .set_modified(later)
                .unwrap();
        }
        sandbox.append(A, plain(&numbered(40..50)));
        sandbox.run_once();
        sandbox.run_once();
        assert_eq!(sandbox.messages(), numbered(0..50), "{copies}");
    }
}

#[test]
fn rotations_faster_than_the_agent_looks_lose_nothing() {
    for glob in ["logs/*.log", "logs/*"] {
        let sandbox = with(&format!("paths: ['{glob}']"));
        sandbox.write(A, plain(&numbered(0..100)));
        let agent = sandbox.start();
        sandbox.wait_for_messages(&numbered(0..100));
        for round in 1..30 {
            for number in (1..round).rev() {
                sandbox.rename(&format!("{A}.{number}"), &format!("{A}.{}", number + 1));
            }
            sandbox.rename(A, &format!("{A}.1"));
            sandbox.write(A, plain(&numbered(round * 100..round * 100 + 100)));
            // The pace of the writer, well under the agent's tenth of a second.
            std::thread::sleep(Duration::from_millis(15));
        }
        agent.wait_for_metric("spoolship_output_delivered_events_total", 3000);
        sandbox.run_once_after(agent);
        assert_eq!(
            sorted(sandbox.messages()),
            sorted(numbered(0..3000)),
            "{glob}"
        );
    }
}

#[test]
fn a_copy_that_is_made_over_the_last_one_is_not_shipped_again() {
    for glob in ["logs/*.log", "logs/*"] {
        let sandbox = with(&format!("paths: ['{glob}']"));
        let agent = sandbox.start();
        for round in 0..4 {
            sandbox.append(A, plain(&numbered(round * 10..round * 10 + 10)));
            sandbox.wait_for_messages(&numbered(0..round * 10 + 10));
            fs::copy(sandbox.path(A), sandbox.path("logs/a.log.1")).unwrap();
            truncate(&sandbox, 0);
        }
        sandbox.run_once_after(agent);
        assert_eq!(sandbox.messages(), numbered(0..40), "{glob}");
    }
}

#[test]
fn a_namesake_is_neither_taken_for_a_copy_nor_read_against_exclude() {
    let sandbox = with("paths: ['logs/*'], exclude: [job.log-2]");
    sandbox.write("logs/job.log", "a long first line\n");
    sandbox.run_once();
    sandbox.remove("logs/job.log");
    sandbox.write("logs/job.log", "a long second line\n");
    sandbox.write("logs/job.log-2", "excluded\n");
    let _agent = sandbox.start();
    sandbox.wait_for_messages(&["a long first line", "a long second line"]);
    sandbox.write("logs/job-42.log", "done\n");
    sandbox.wait_for_messages(&["a long first line", "a long second line", "done"]);
}

#[test]
fn cutting_off_an_unfinished_line_repeats_nothing() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    let text = plain(&numbered(0..1000));
    sandbox.write(A, format!("{text}unfinished"));
    let agent = sandbox.start();
    sandbox.wait_for_messages(&numbered(0..1000));
    truncate(&sandbox, text.len());
    agent.wait_for_metric("spoolship_input_lag_bytes", 0);
    sandbox.append(A, "line 1000\n");
    sandbox.wait_for_messages(&numbered(0..1001));
}

#[test]
fn a_stop_reads_deleted_files_and_leaves_a_live_ones_half_line_alone() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write(A, "one\nunterminated");
    let agent = sandbox.start();
    sandbox.wait_for_messages(&["one"]);
    sandbox.remove(A);
    sandbox.write(A, "first half, ");
    agent.terminate();
    sandbox.append(A, "second half\n");
    sandbox.run_once();
    assert_eq!(
        sandbox.messages(),
        ["one", "unterminated", "first half, second half"]
    );
    assert_eq!(sandbox.spool_report(0, "status")["gaps"], 0);
}

#[test]
fn a_copy_that_is_seen_before_the_truncation_is_not_shipped_again() {
    let sandbox = with("paths: ['logs/*']");
    sandbox.write(A, plain(&numbered(0..500)));
    let agent = sandbox.start();
    sandbox.wait_for_messages(&numbered(0..500));
    fs::copy(sandbox.path(A), sandbox.path("logs/a.log.1")).unwrap();
    sandbox.write("logs/later.log", "line 500\n");
    sandbox.wait_for_messages(&numbered(0..501));
    sandbox.write(A, "line 501\n");
    sandbox.wait_for_messages(&numbered(0..502));
    sandbox.run_once_after(agent);
    assert_eq!(sandbox.messages(), numbered(0..502));
}

#[test]
fn a_writer_that_keeps_its_offset_after_a_truncation_leaves_no_nul_in_events() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write(A, "");
    let mut writer = fs::File::create(sandbox.path(A)).unwrap();
    writer
        .write_all(plain(&numbered(0..30_000)).as_bytes())
        .unwrap();
    sandbox.run_once();
    truncate(&sandbox, 0);
    writer
        .write_all(plain(&numbered(30_000..30_010)).as_bytes())
        .unwrap();
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..30_010));
}

#[test]
fn a_deleted_file_is_read_to_its_end_beside_the_one_that_replaces_it() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write(A, "one\n");
    let mut writer = OpenOptions::new()
        .append(true)
        .open(sandbox.path(A))
        .unwrap();
    let agent = sandbox.start();
    sandbox.wait_for_messages(&["one"]);
    sandbox.remove(A);
    writer.write_all(b"two\n").unwrap();
    sandbox.write(A, "one\n");
    sandbox.wait_for_messages(&["one", "two", "one"]);
    wait_until("the deleted file is let go", || {
        !agent
            .open_files()
            .iter()
            .any(|f| f.contains("a.log (deleted)"))
    });
}

#[test]
fn tiny_files_and_files_with_one_header_are_told_apart_even_on_a_reused_inode() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    let header = "#".repeat(3000);
    let mut expected = Vec::new();
    for round in 0..3 {
        for file in 0..10 {
            let line = format!("{round} {file}");
            sandbox.write(&format!("logs/{file}.log"), format!("{header}\n{line}\n"));
            sandbox.write(&format!("logs/tiny{file}.log"), "x\n");
            expected.extend([header.clone(), line, "x".into()]);
        }
        sandbox.run_once();
        sandbox.remove("logs");
    }
    assert_eq!(sorted(sandbox.messages()), sorted(expected));
}

#[test]
fn a_file_that_a_power_cut_shortened_is_not_shipped_all_over_again() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write(A, plain(&numbered(0..50_000)));
    let written_at = fs::metadata(sandbox.path(A)).unwrap().modified().unwrap();
    sandbox.run_once();
    truncate(&sandbox, plain(&numbered(0..49_900)).len());
    fs::File::open(sandbox.path(A))
        .unwrap()
        .set_modified(written_at)
        .unwrap();
    sandbox.run_once();
    sandbox.append(A, plain(&numbered(50_000..50_010)));
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..50_010));

    // Written to before the agent is back, its new lines begin somewhere after the last anchor.
    truncate(&sandbox, plain(&numbered(0..49_800)).len());
    sandbox.append(A, plain(&numbered(50_010..50_500)));
    sandbox.run_once();
    let again = sandbox.messages().split_off(50_010);
    assert!(again.ends_with(&numbered(50_010..50_500)));
    assert!(again.len() < 3000, "{}", again.len());
}

#[test]
fn globs_reach_later_folders_and_links_and_each_file_is_read_once() {
    let inputs = "[{name: a, files: {paths: ['./logs/**/*.log', 'logs/x/**'], exclude: ['skip*', 'logs/x/private/**']}}, \
                  {name: b, files: {paths: ['logs/**/*.log'], exclude: ['skip*', '**/private/*']}}]";
    let sandbox = Sandbox::new(inputs, TO_FILE);
    let agent = sandbox.start();
    sandbox.write("logs/x/y/журнал 日志 #1.log", "deep\n");
    sandbox.wait_for_messages(&["deep"]);
    assert_eq!(
        sandbox.events()[0]["log"]["file"]["path"],
        json!(sandbox.path("logs/x/y/журнал 日志 #1.log"))
    );

    sandbox.write("logs/x/skip.log", "excluded\n");
    sandbox.write("logs/x/private/a.log", "excluded\n");
    sandbox.write("logs/x/old.gz", b"\x1f\x8b\x08 compressed\n");
    mknodat(
        CWD,
        sandbox.path("logs/pipe.log"),
        FileType::Fifo,
        Mode::RWXU,
        0,
    )
    .unwrap();
    sandbox.write("elsewhere/1", "first target\n");
    for (target, link) in [
        ("/dev/zero", "device"),
        ("../elsewhere/1", "current"),
        ("../elsewhere/1", "same"),
        (".", "loop"),
        ("nothing", "dangling"),
    ] {
        symlink(target, sandbox.path(&format!("logs/{link}.log"))).unwrap();
    }
    sandbox.wait_for_messages(&["deep", "first target"]);

    sandbox.write("elsewhere/2", "second target\n");
    symlink("../elsewhere/2", sandbox.path("logs/next")).unwrap();
    sandbox.rename("logs/next", "logs/current.log");
    sandbox.wait_for_messages(&["deep", "first target", "second target"]);
    assert_eq!(
        agent.metric("spoolship_input_events_total input=\"b\""),
        0.0
    );
    sandbox.run_once_after(agent);
    assert_eq!(sandbox.messages().len(), 3);
}

#[test]
fn no_link_leads_the_agent_to_its_spool_its_output_or_its_environment() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write(A, "line\n");
    sandbox.run_once();
    for (name, target) in [
        ("spool", "../data/spool/reserve"),
        ("output", "../out/events.ndjson"),
        ("environment", "/proc/self/environ"),
    ] {
        symlink(target, sandbox.path(&format!("logs/{name}.log"))).unwrap();
    }
    assert!(stderr(&sandbox.run_once()).contains("skipping"));
    assert_eq!(sandbox.messages(), ["line"]);
}

#[test]
fn start_at_end_skips_only_files_that_are_older_than_the_spool() {
    let sandbox = with("paths: ['logs/*.log'], startAt: End");
    sandbox.write(A, "old\nhalf");
    let agent = sandbox.start();
    sandbox.append(A, " a line\n");
    sandbox.wait_for_messages(&["half a line"]);
    sandbox.write("logs/b.log", "made while running\n");
    sandbox.wait_for_messages(&["half a line", "made while running"]);
    agent.terminate();
    sandbox.write("logs/c.log", "made while stopped\n");
    sandbox.append(A, "appended while stopped\n");
    sandbox.run_once();
    assert_eq!(
        sandbox.messages()[2..],
        ["appended while stopped", "made while stopped"]
    );
}

#[test]
fn five_thousand_files_are_followed_with_1024_descriptors_and_then_forgotten() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    let write_round = |round: usize| {
        for file in 0..5000 {
            sandbox.append(
                &format!("logs/{file}.log"),
                format!("line {}\n", round * 5000 + file),
            );
        }
    };
    write_round(0);
    let mut limited = Command::new("sh");
    let script = format!("ulimit -n 1024 && exec \"$0\" {}", Agent::ARGUMENTS);
    limited
        .args(["-c", &script, env!("CARGO_BIN_EXE_spoolship")])
        .current_dir(sandbox.path(""));
    let agent = sandbox.start_with(limited);
    agent.wait_for_metric("spoolship_output_delivered_events_total", 5000);
    write_round(1);
    agent.wait_for_metric("spoolship_output_delivered_events_total", 10_000);
    assert_eq!(sorted(sandbox.messages()), sorted(numbered(0..10_000)));

    sandbox.remove("logs");
    wait_until("their state is dropped", || {
        sandbox.spool_report(0, "status")["positions"] == json!([])
    });
    assert_eq!(agent.metric("spoolship_input_gaps_total"), 0.0);
    assert!(!agent.log().contains("WARN"), "{}", agent.log());
}
