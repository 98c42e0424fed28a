//! The file output. `disks` in `e2e` cuts the power under it.

mod damage;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::harness::*;

const EVENTS: &str = "out/events.ndjson";

fn sandbox(fields: &str, lines: usize) -> Sandbox {
    let sandbox = Sandbox::new(FILES, &format!("[{{name: out, file: {{{fields}}}}}]"));
    sandbox.write("logs/a.log", plain(&numbered(0..lines)));
    sandbox
}

fn names_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path(folder)).unwrap();
    let mut names: Vec<_> = entries
        .map(|e| e.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

/// The rotated files, oldest first, and then the current one.
fn series(sandbox: &Sandbox) -> Vec<Vec<u8>> {
    let mut names = names_in(sandbox, "out");
    names.retain(|name| name.starts_with("events.ndjson.~0"));
    names.push("events.ndjson".into());
    let read = |name: &String| fs::read(sandbox.path("out").join(name)).unwrap();
    names.iter().map(read).collect()
}

#[test]
fn rotation_keeps_lines_whole_and_goes_on_counting_after_a_restart() {
    let sandbox = sandbox("path: out/events.ndjson, maxSize: 2Ki", 100);
    sandbox.run_once();
    let later = [vec!["x".repeat(5000)], numbered(100..200)].concat();
    sandbox.append("logs/a.log", plain(&later));
    sandbox.run_once();
    let files = series(&sandbox);
    for file in &files {
        assert!(file.ends_with(b"\n"));
        assert!(file.len() <= 2048 || parse_lines(file).len() == 1);
    }
    assert_eq!(
        messages(&parse_lines(&files.concat())),
        [numbered(0..100), later].concat()
    );
}

#[test]
fn only_its_own_oldest_rotated_files_are_deleted() {
    let sandbox = sandbox("path: out/events.ndjson, maxSize: 1Ki, maxFiles: 2", 100);
    let others = [
        "out/events.ndjson.1",
        "out/events.ndjson.~1~",
        "out/other.~0000000001",
    ];
    others.iter().for_each(|other| sandbox.write(other, "kept"));
    sandbox.run_once();
    let files = series(&sandbox);
    let kept = messages(&parse_lines(&files.concat()));
    assert_eq!((files.len(), &kept), (3, &numbered(100 - kept.len()..100)));
    assert!(others.iter().all(|other| sandbox.path(other).exists()));
}

#[test]
fn a_torn_tail_is_cut_and_other_text_is_kept() {
    let whole = "{\"@timestamp\":\"x\"}\n";
    let zeros_to =
        |offset: usize, text: &str| format!("{text}{}", "\0".repeat(offset - text.len()));
    let sectors_then_line = zeros_to(1024, &format!("{whole}{{\"@time")) + "end\"}\n" + whole;
    let blanked = format!("{whole}{}{whole}", " ".repeat(1030 - whole.len()));
    let binary = zeros_to(512, "") + "\nnotes\n";
    for (found, kept) in [
        ("{\"@timestamp\":\"20".to_owned(), ""),
        (format!("{whole}{{"), whole),
        (format!("{whole}{{\"other\":[1,"), whole),
        (zeros_to(100, whole), whole),
        (zeros_to(3 << 20, &format!("{whole}{{\"@t")), whole),
        (sectors_then_line, &blanked),
        (whole.trim_end().to_owned(), whole),
        ("my notes".to_owned(), "my notes\n"),
        ("{ my notes".to_owned(), "{ my notes\n"),
        (format!("{whole}my notes"), &format!("{whole}my notes\n")),
        (binary.clone(), &binary),
    ] {
        let sandbox = sandbox("path: out/events.ndjson", 2);
        sandbox.write(EVENTS, &found);
        sandbox.run_once();
        let text = fs::read_to_string(sandbox.path(EVENTS)).unwrap();
        let added = text
            .strip_prefix(kept)
            .unwrap_or_else(|| panic!("{found:.80}: {text:.80}"));
        assert_eq!(
            messages(&parse_lines(added.as_bytes())),
            numbered(0..2),
            "{found:.80}"
        );
    }
}

#[test]
fn an_events_text_stays_within_its_path_segment() {
    let sandbox = sandbox("path: 'out/%{message}'", 0);
    let long = "é".repeat(200);
    let lines =
        format!("..\n../up\n/root\na\0\tb\nx.~0000000001\n%2E.\n{long}1\n{long}2\nfolder\n..\n");
    sandbox.write("logs/a.log", lines);
    sandbox.write("out/folder/file", "");
    let agent = sandbox.start();
    agent.wait_for_metric("spoolship_output_delivered_events_total", 9);
    agent.wait_for_metric("spoolship_output_rejected_events_total", 1);
    let names = names_in(&sandbox, "out");
    let short = [
        "%252E.",
        "%2E.",
        "%2E.%2Fup",
        "%2Froot",
        "a%00%09b",
        "folder",
        "x.%7E0000000001",
    ];
    assert_eq!(names[..7], short);
    assert_eq!(names.len(), 9, "{names:?}");
    let dots = fs::read(sandbox.path("out/%2E.")).unwrap();
    assert_eq!(messages(&parse_lines(&dots)), ["..", ".."]);
}

#[test]
fn an_event_that_lacks_a_field_of_the_path_is_rejected() {
    let outputs =
        "[{name: out, processors: [{parseJson: {}}], file: {path: 'out/%{json.app}/log'}}]";
    let sandbox = Sandbox::new(FILES, outputs);
    sandbox.write("logs/a.log", "{}\n{\"app\":\"cart\"}\n");
    let agent = sandbox.start();
    agent.wait_for_metric("spoolship_output_rejected_events_total invalid", 1);
    agent.wait_for_metric("spoolship_output_delivered_events_total", 1);
    assert_eq!(names_in(&sandbox, "out"), ["cart"]);
}

#[test]
fn a_file_in_a_folders_place_rejects_only_if_the_event_named_it() {
    let sandbox = sandbox("path: 'out/%{+yyyy/MM}/%{message}/log'", 2);
    sandbox.write("out", "");
    let agent = sandbox.start();
    wait_until("the cause is named", || {
        agent.log().contains("Not a directory")
    });
    assert_eq!(agent.metric("spoolship_output_rejected_events_total"), 0.0);
    drop(agent);

    let outputs = "[{name: out, file: {path: '%{message}/log'}}]";
    sandbox.configure(FILES, outputs, "");
    sandbox.append("logs/a.log", "out\nlast\n");
    sandbox.run_once();
    let letters = sandbox.expect_exit(0, "dead-letters list --data-dir data -o json");
    let letters = parse_lines(&letters.stdout);
    assert_eq!(letters.len(), 1);
    assert_eq!(letters[0]["detail"], "out is not a folder");
    assert!(sandbox.path("last/log").exists());
}

#[test]
fn a_path_that_an_input_reads_is_refused_in_either_spelling() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    let here = sandbox.path("").canonicalize().unwrap();
    for (files, path, code) in [
        ("paths: ['HERE/logs/*.log']", "logs/x.log", 2),
        ("paths: ['logs/*.log']", "HERE/logs/x.log", 2),
        ("paths: ['./logs/*.log']", "logs/x.log", 2),
        ("paths: ['HERE/logs/*'], exclude: [x.log]", "logs/x.log", 0),
        ("paths: ['**/*.log'], exclude: [out/*]", "out/x.log", 0),
    ] {
        let inputs = format!("[{{name: in, files: {{{files}}}}}]");
        let outputs = format!("[{{name: out, file: {{path: '{path}'}}}}]");
        let [inputs, outputs] =
            [inputs, outputs].map(|t| t.replace("HERE", here.to_str().unwrap()));
        sandbox.configure(&inputs, &outputs, "");
        let said = stderr(&sandbox.expect_exit(code, "check pipeline.yaml"));
        assert_eq!(said.contains("would loop"), code == 2, "{said}");
    }
}

#[test]
fn two_writers_share_a_file_and_its_rotation() {
    let outputs = "[{name: a, file: {path: out/events.ndjson, maxSize: 16Ki}}, \
                   {name: b, file: {path: 'out/%{none:events}.ndjson', maxSize: 16Ki}}]";
    let sandbox = Sandbox::new(FILES, outputs);
    sandbox.write("logs/a.log", plain(&numbered(0..4000)));
    sandbox.run_once();
    let files = series(&sandbox);
    assert!(files.iter().all(|file| file.len() <= 16 << 10));
    let events = parse_lines(&files.concat());
    assert_eq!(events.len(), 8000);
    assert_eq!(messages(&first_arrivals(events)), numbered(0..4000));
}

#[test]
fn a_pipe_waits_for_its_reader_and_stays_open() {
    let sandbox = sandbox("path: pipe, maxSize: 1Ki", 5000);
    mknodat(CWD, sandbox.path("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let agent = sandbox.start();
    wait_until("the cause is named", || {
        agent.log().contains("nothing is reading the pipe")
    });
    let lines = BufReader::new(File::open(sandbox.path("pipe")).unwrap()).lines();
    let events: Vec<_> = lines
        .take(5000)
        .map(|l| serde_json::from_str(&l.unwrap()).unwrap())
        .collect();
    assert_eq!(messages(&events), numbered(0..5000));
}

#[test]
fn standard_output_works_as_a_pipe_and_as_a_file() {
    let piped = sandbox("path: /dev/stdout", 50).run_once().stdout;
    assert_eq!(messages(&parse_lines(&piped)), numbered(0..50));

    let sandbox = sandbox("path: /dev/stdout", 50);
    sandbox.write(EVENTS, "");
    let mut run = sandbox.command("run pipeline.yaml --data-dir data --once --timeout 80s");
    let run = run.stdout(File::create(sandbox.path(EVENTS)).unwrap());
    assert!(run.output().unwrap().status.success());
    assert_eq!(sandbox.messages(), numbered(0..50));
}

#[test]
fn a_link_is_followed_and_not_rotated() {
    let sandbox = sandbox("path: link, maxSize: 1Ki", 50);
    sandbox.write(EVENTS, "");
    std::os::unix::fs::symlink(sandbox.path(EVENTS), sandbox.path("link")).unwrap();
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..50));
}
