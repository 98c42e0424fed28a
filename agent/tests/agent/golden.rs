//! Spools that released builds wrote. Every later build must open them whole, so they never change.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::harness::*;

fn golden(relative: &str) -> Vec<u8> {
    fs::read(Path::new("tests/golden/v1").join(relative)).unwrap()
}

/// Written over three runs, the last one killed. It has two cursors, a gap, open multiline events
/// and an open fragment, and positions that only a replay of its last segment gives.
fn version_1() -> Sandbox {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write("pipeline.yaml", golden("pipeline.yaml"));
    for entry in fs::read_dir("tests/golden/v1/data/spool").unwrap() {
        let name = format!("data/spool/{}", entry.unwrap().file_name().display());
        sandbox.write(&name, golden(&name));
    }
    sandbox
}

#[test]
fn the_tools_read_a_version_1_spool() {
    let sandbox = version_1();
    assert_eq!(sandbox.spool_report(0, "verify")["events"], 7);
    let status = sandbox.spool_report(0, "status");
    let depths = [0, 1].map(|i| {
        (
            &status["outputs"][i]["name"],
            &status["outputs"][i]["depthEvents"],
        )
    });
    assert_eq!(json!(depths), json!([["copy", 6], ["out", 7]]));
    assert_eq!(
        status["positions"][0]["offset"],
        golden("container.log").len()
    );
    assert_eq!(status["gaps"], 1);
    let dumped = sandbox.expect_exit(0, "spool dump --data-dir data").stdout;
    assert_eq!(parse_lines(&dumped), parse_lines(&golden("backlog.ndjson")));
}

#[test]
fn the_agent_delivers_a_version_1_backlog_and_resumes_from_its_positions() {
    let sandbox = version_1();
    let more = cri_line(8, "stdout F", "line") + &cri_line(9, "stderr F", "\tat B.b(B.java:2)");
    // A gzip is known by its text, so the position applies although the inode is another.
    let text = [golden("container.log"), more.into()].concat();
    sandbox.write(&format!("{APP}/0.log.20260102-030410.gz"), gzip(&text));
    sandbox.run_once();

    let (backlog, events) = (parse_lines(&golden("backlog.ndjson")), sandbox.events());
    assert_eq!(events[..7], backlog);
    let resumed = [
        "not a runtime's line",
        "half a line",
        "java.lang.Error: open\n\tat B.b(B.java:2)",
    ];
    assert_eq!(messages(&events[7..]), resumed);
    assert_eq!(
        parse_lines(&fs::read(sandbox.path("copy/events.ndjson")).unwrap()),
        events[1..]
    );
}

/// It has text and objects from a network sender, with attributes.
#[test]
fn the_agent_delivers_senders_events_of_version_1() {
    let golden = Path::new("tests/golden/senders-v1");
    let backlog = parse_lines(&fs::read(golden.join("backlog.ndjson")).unwrap());
    assert_eq!(backlog.len(), 4);
    // With a processor, events are encoded by another way.
    for processors in ["", "processors: [{removeFields: {fields: [absent]}}]"] {
        let sandbox = Sandbox::new(FILES, TO_FILE);
        sandbox.configure(FILES, TO_FILE, processors);
        for entry in fs::read_dir(golden.join("data/spool")).unwrap() {
            let entry = entry.unwrap();
            let name = format!("data/spool/{}", entry.file_name().display());
            sandbox.write(&name, fs::read(entry.path()).unwrap());
        }
        sandbox.run_once();
        assert_eq!(sandbox.events(), backlog);
    }
}
