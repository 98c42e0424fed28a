//! Dead letters. A file output that cannot be written gives its events up after a second.

mod deletion;
mod interruptions;
mod limits;
mod replay;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::*;

const GIVES_UP: &str = "[{name: out, giveUpAfter: 1s, file: {path: out/events.ndjson}}]";
const BOTH_GIVE_UP: &str = "[{name: out, giveUpAfter: 1s, file: {path: out/events.ndjson}}, \
                            {name: copy, giveUpAfter: 1s, file: {path: out/copy.ndjson}}]";
const HELD: &str = "spoolship_dead_letter_events";

impl Sandbox {
    /// Its output is broken, and its log has so many lines.
    fn rejecting(outputs: &str, more: &str, lines: usize) -> Self {
        let sandbox = Self::new(FILES, outputs);
        sandbox.configure(FILES, outputs, more);
        sandbox.break_output();
        sandbox.write("logs/a.log", plain(&numbered(0..lines)));
        sandbox
    }

    /// A stopped agent's letters, whose output has been mended.
    fn with_letters(outputs: &str, count: usize) -> Self {
        let sandbox = Self::rejecting(outputs, "", count);
        sandbox.run_once();
        sandbox.mend_output();
        sandbox
    }

    /// A command that came before the agent had opened the store would take it for itself.
    fn start_with_store(&self) -> Agent {
        let agent = self.start();
        wait_until("the store is open", || {
            agent.status()["deadLetters"].is_object()
        });
        agent
    }

    /// Runs `spoolship dead-letters ARGUMENTS`, and parses what it prints.
    #[track_caller]
    fn letters(&self, code: i32, arguments: &str) -> Vec<Value> {
        let arguments = format!("dead-letters {arguments} --data-dir data -o json");
        parse_lines(&self.expect_exit(code, &arguments).stdout)
    }

    #[track_caller]
    fn letters_error(&self, code: i32, arguments: &str) -> String {
        stderr(&self.expect_exit(code, &format!("dead-letters {arguments} --data-dir data")))
    }

    fn dead_events(&self) -> Vec<Value> {
        let letters = self.letters(0, "list").into_iter();
        letters.map(|letter| letter["event"].clone()).collect()
    }
}

#[test]
fn a_letter_has_the_original_event_and_says_who_rejected_it_why_and_when() {
    let redacts = "processors: [{removeFields: {fields: [message]}}]";
    let (sandbox, before) = (
        Sandbox::rejecting(GIVES_UP, redacts, 2),
        jiff::Timestamp::now(),
    );
    sandbox.append("logs/a.log", "\x1b[2J\u{202e}\x07\n");
    assert!(stderr(&sandbox.run_once()).contains("3 events were not delivered and became dead"));

    let letters = sandbox.letters(0, "list");
    let letter = &letters[1];
    assert_eq!(
        (letters.len(), &letter["id"]),
        (3, &letter["event"]["event"]["id"])
    );
    let facts = [
        &letter["output"],
        &letter["reason"],
        &letter["event"]["message"],
    ];
    assert_eq!(facts, ["out", "gave_up", "line 1"]);
    assert!(
        letter["detail"]
            .as_str()
            .unwrap()
            .contains("out/events.ndjson")
    );
    let time: jiff::Timestamp = letter["rejectedAt"].as_str().unwrap().parse().unwrap();
    assert!(before < time && time < jiff::Timestamp::now());

    let by_id = format!("list --id {}", letter["id"].as_str().unwrap());
    assert_eq!(sandbox.letters(0, &by_id), letters[1..2]);
    assert_eq!(sandbox.letters(0, "list --limit 2"), letters[..2]);
    assert!(sandbox.letters(0, "list --reason mapping").is_empty());
    assert!(
        sandbox
            .letters_error(0, "list --reason mapping")
            .contains("has others")
    );
    let table = sandbox.expect_exit(0, "dead-letters list --data-dir data");
    let table = String::from_utf8(table.stdout).unwrap();
    assert!(table.contains(r"\u{1b}[2J\u{202e}\u{7}"), "{table}");
    assert_eq!(table.lines().count(), 4);
}

#[test]
fn mistakes_on_the_command_line_are_errors() {
    let sandbox = Sandbox::with_letters(GIVES_UP, 1);
    let check = || {
        for command in ["list", "replay", "purge"] {
            let error = sandbox.letters_error(2, &format!("{command} --output oot"));
            assert!(error.contains("known outputs: out"), "{error}");
            sandbox.letters_error(2, &format!("{command} --reason gave-up"));
            sandbox.letters_error(2, &format!("{command} --id 12"));
            sandbox.expect_exit(1, &format!("dead-letters {command} --data-dir dta"));
        }
        sandbox.letters_error(2, "replay --to oot");
    };
    check();
    let _agent = sandbox.start_with_store();
    check();
    sandbox.letters_error(2, "replay --manifest pipeline.yaml");
    assert_eq!(sandbox.letters(0, "list").len(), 1);
    assert!(!sandbox.path("dta").exists());
}

#[test]
fn purges_are_counted_and_the_figures_survive_a_kill() {
    let sandbox = Sandbox::with_letters(BOTH_GIVE_UP, 10);
    let outputs = "[{name: out, stdout: {}}, {name: new, stdout: {}}]";
    sandbox.configure(FILES, outputs, "");
    let agent = sandbox.start_with_store();
    let events = json!({"copy": 10, "new": 0, "out": 10});
    assert_eq!(agent.status()["deadLetters"]["events"], events);
    assert_eq!(agent.status()["outputs"][0]["deadLetters"], 10);
    for entry in fs::read_dir(sandbox.path("data/dead-letters")).unwrap() {
        let mode = entry.unwrap().metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
    assert_eq!(
        sandbox.letters(0, "purge --output out"),
        [json!({"purged": 10})]
    );
    drop(agent);

    let agent = sandbox.start_with_store();
    let held = ["out", "copy", "new"].map(|o| agent.metric(&format!("{HELD} output=\"{o}\"")));
    assert_eq!(held, [0.0, 10.0, 0.0]);
    assert_eq!(
        agent.metric("spoolship_lost_bytes_total dead_letter_purged"),
        60.0
    );
    drop(agent);
    assert_eq!(sandbox.letters(0, "purge"), [json!({"purged": 10})]);
    let lost = &sandbox.spool_report(0, "status")["lost"];
    assert_eq!(
        lost["dead_letter_purged"],
        json!({"events": 20, "bytes": 120})
    );
}

#[test]
fn a_purge_can_be_held_to_the_letters_that_were_counted() {
    let sandbox = Sandbox::rejecting(GIVES_UP, "", 2);
    sandbox.run_once();
    let plan = sandbox.expect_exit(0, "dead-letters purge --dry-run --data-dir data -o json");
    let plan: Value = serde_json::from_slice(&plan.stdout).unwrap();
    assert_eq!(plan["letters"], json!({"out": {"gave_up": 2}}));
    sandbox.append("logs/a.log", "later\n");
    sandbox.run_once();

    let _agent = sandbox.start_with_store();
    let refusal = sandbox.letters_error(1, "purge --at-most 2");
    assert!(refusal.contains("3 dead letters match"), "{refusal}");
    let counted = format!(
        "purge --at-most 2 --until {}",
        plan["until"].as_str().unwrap()
    );
    assert_eq!(sandbox.letters(0, &counted), [json!({"purged": 2})]);
    assert_eq!(messages(&sandbox.dead_events()), ["later"]);
}

#[test]
fn a_store_that_cannot_be_opened_stops_no_collection_and_is_tried_again() {
    let sandbox = Sandbox::new(FILES, GIVES_UP);
    sandbox.write("data/dead-letters", "");
    sandbox.write("logs/a.log", "one\n");
    let agent = sandbox.start();
    sandbox.wait_for_messages(&["one"]);
    wait_until("it has warned", || {
        agent.log().contains("dead letters cannot be used")
    });
    for _ in 0..2 {
        sandbox.remove("data/dead-letters");
        wait_until("it listens", || {
            sandbox.path("data/dead-letters/socket").exists()
        });
        // The answer also shows that the agent has done making files in the folder.
        assert_eq!(sandbox.letters(0, "purge"), [json!({"purged": 0})]);
    }
}

/// Released builds wrote this store, so it never changes. It has a rewritten segment, marks of
/// both kinds, and losses in its state.
#[test]
fn a_version_1_store_is_read_and_replayed() {
    let (sandbox, golden) = (
        Sandbox::new(FILES, TO_FILE),
        Path::new("tests/golden/letters-v1"),
    );
    for entry in fs::read_dir(golden.join("dead-letters")).unwrap() {
        let entry = entry.unwrap();
        let name = format!("data/dead-letters/{}", entry.file_name().display());
        sandbox.write(&name, fs::read(entry.path()).unwrap());
    }
    let expected = parse_lines(&fs::read(golden.join("letters.ndjson")).unwrap());
    assert_eq!(sandbox.letters(0, "list"), expected);
    sandbox.letters(0, "replay --to out --manifest pipeline.yaml");
    let events: Vec<_> = expected.iter().map(|l| l["event"].clone()).collect();
    assert_eq!(sandbox.events(), events);
    sandbox.run_once();
    let lost = &sandbox.spool_report(0, "status")["lost"];
    assert_eq!(lost["dead_letter_purged"]["events"], 2);
    assert_eq!(lost["dead_letter_damaged"]["events"], 0);
}
