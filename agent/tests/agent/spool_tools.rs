//! `spoolship spool` and `spoolship drain`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::*;

/// Three segments of 100 events each, with the output broken.
fn backlog() -> Sandbox {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    for round in 0..3 {
        sandbox.append(&format!("{APP}/0.log"), cri(round * 100..(round + 1) * 100));
        sandbox.spool_backlog((round + 1) * 100);
    }
    sandbox
}

fn spool_files(sandbox: &Sandbox) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(sandbox.path("data/spool"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

fn segment(sandbox: &Sandbox, index: usize) -> PathBuf {
    let mut segments = spool_files(sandbox)
        .into_keys()
        .filter(|p| p.extension() == Some("seg".as_ref()));
    segments.nth(index).unwrap()
}

fn flip(path: &PathBuf, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 0xff;
    fs::write(path, bytes).unwrap();
}

fn dump(sandbox: &Sandbox, arguments: &str) -> Vec<Value> {
    parse_lines(
        &sandbox
            .expect_exit(0, format!("spool dump --data-dir data {arguments}").trim())
            .stdout,
    )
}

#[test]
fn status_shows_the_backlog_and_changes_nothing() {
    let sandbox = backlog();
    let before = spool_files(&sandbox);
    let status = sandbox.spool_report(0, "status");
    let text_bytes: usize = numbered(0..300).iter().map(String::len).sum();
    assert_eq!(status["outputs"][0]["depthEvents"], 300);
    assert_eq!(status["outputs"][0]["depthBytes"], text_bytes);
    assert!(
        status["outputs"][0]["oldestEventAgeSeconds"]
            .as_f64()
            .unwrap()
            > 0.0
    );
    let segments = status["segments"].as_array().unwrap().iter();
    assert_eq!(segments.map(|s| &s["events"]).collect::<Vec<_>>(), [100; 3]);
    let (path, size) = (sandbox.path(&format!("{APP}/0.log")), cri(0..300).len());
    assert_eq!(
        status["positions"],
        json!([{"path": path, "offset": size, "size": size}])
    );
    assert!(status["compressionRatio"].is_f64());

    let text = String::from_utf8(
        sandbox
            .expect_exit(0, "spool status --data-dir data")
            .stdout,
    )
    .unwrap();
    let row = text.lines().find(|line| line.starts_with("out ")).unwrap();
    assert_eq!(
        row.split_whitespace().take(3).collect::<Vec<_>>(),
        ["out", "0", "300"],
        "{text}"
    );
    dump(&sandbox, "");
    sandbox.spool_report(0, "verify");
    assert!(spool_files(&sandbox) == before);
}

#[test]
fn dump_selects_by_output_time_and_count_and_matches_delivery() {
    let sandbox = backlog();
    let two = "[{name: out, file: {path: out/events.ndjson}}, {name: copy, file: {path: copy}}]";
    sandbox.configure(CONTAINERS, two, "");
    let agent = sandbox.start();
    agent.wait_for_metric("spoolship_queue_depth_events output=\"copy\"", 0);
    agent.interrupt_twice();

    assert_eq!(
        dump(&sandbox, ""),
        parse_lines(&fs::read(sandbox.path("copy")).unwrap())
    );
    assert_eq!(
        messages(&dump(&sandbox, "--output out --limit 150")),
        numbered(0..150)
    );
    assert_eq!(dump(&sandbox, "--output copy").len(), 0);
    let range = "--since 2026-01-02T03:04:00.00009Z --until 2026-01-02T04:04:00.00011+01:00";
    assert_eq!(messages(&dump(&sandbox, range)), numbered(90..110));
    let said = stderr(&sandbox.expect_exit(2, "spool dump --data-dir data --output nope"));
    assert!(said.contains("copy, out"), "{said}");
}

#[test]
fn dump_selects_by_namespace_and_pod() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let pods = ["shop_cart-0_a", "shop_cart-01_b", "bank_cart-0_c"];
    for (number, pod) in pods.iter().enumerate() {
        sandbox.write(&format!("pods/{pod}/app/0.log"), cri(number..number + 1));
    }
    sandbox.spool_backlog(3);
    let selected = |options| {
        let mut lines = messages(&dump(&sandbox, options));
        lines.sort();
        lines
    };
    assert_eq!(selected("--namespace shop"), ["line 0", "line 1"]);
    assert_eq!(selected("--pod cart-0"), ["line 0", "line 2"]);
    assert_eq!(selected("-n bank --pod cart-0 --limit 1"), ["line 2"]);
    assert!(selected("-n sho").is_empty());
}

#[test]
fn the_tools_work_beside_an_agent_that_is_writing_and_deleting() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.configure(
        FILES,
        TO_FILE,
        "spool: {maxSize: 8Mi, flushInterval: 1ms, minFreeSpace: 0}",
    );
    let agent = sandbox.start();
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..40 {
        let line: String = (0..300_000).map(|_| random.alphanumeric()).collect();
        sandbox.append("logs/a.log", line + "\n");
        assert_eq!(sandbox.spool_report(0, "verify")["sound"], true);
        assert_eq!(sandbox.spool_report(0, "status")["warnings"], json!([]));
        assert!(
            messages(&dump(&sandbox, ""))
                .iter()
                .all(|message| message.len() == 300_000)
        );
    }
    let said = stderr(&sandbox.expect_exit(1, "spool repair --data-dir data"));
    assert!(said.contains("in use by another process"), "{said}");
    agent.wait_for_metric("spoolship_output_delivered_events_total", 40);
}

#[test]
fn verify_finds_each_kind_of_damage_and_repair_mends_it() {
    type Harm = fn(&Sandbox);
    let cases: [(&str, Harm, std::ops::Range<usize>); 8] = [
        ("frame header", |s| flip(&segment(s, 1), 100), 100..200),
        ("frame payload", |s| flip(&segment(s, 1), 300), 100..200),
        ("last frame", |s| flip(&segment(s, 2), 300), 200..300),
        ("segment header", |s| flip(&segment(s, 1), 20), 0..0),
        (
            "missing segment",
            |s| fs::remove_file(segment(s, 0)).unwrap(),
            0..100,
        ),
        (
            "short segment",
            |s| fs::write(segment(s, 1), &fs::read(segment(s, 1)).unwrap()[..200]).unwrap(),
            100..200,
        ),
        ("state", |s| flip(&s.path("data/spool/state.a"), 60), 0..0),
        ("checkpoint", |s| s.remove("data/spool/checkpoint.b"), 0..0),
    ];
    for (name, harm, lost) in cases {
        let sandbox = backlog();
        harm(&sandbox);
        let damaged = spool_files(&sandbox);
        assert_eq!(
            sandbox.spool_report(1, "verify")["missingEvents"],
            lost.len(),
            "{name}"
        );
        let plan = sandbox.spool_report(0, "repair --dry-run");
        assert_eq!(
            (&plan["sound"], &plan["repaired"]),
            (&json!(false), &json!(false)),
            "{name}"
        );
        assert!(spool_files(&sandbox) == damaged, "{name}");

        assert_eq!(
            sandbox.spool_report(0, "repair")["repaired"],
            true,
            "{name}"
        );
        assert_eq!(
            sandbox.spool_report(0, "verify")["events"],
            300 - lost.len(),
            "{name}"
        );
        assert_eq!(
            sandbox.spool_report(0, "status")["outputs"][0]["depthEvents"],
            300 - lost.len(),
            "{name}"
        );
        sandbox.mend_output();
        sandbox.run_once();
        assert_eq!(
            sandbox.messages(),
            [numbered(0..lost.start), numbered(lost.end..300)].concat(),
            "{name}"
        );
        assert_eq!(
            sandbox.spool_report(0, "status")["lost"]["damaged"]["events"],
            lost.len(),
            "{name}"
        );
    }
}

#[test]
fn the_agent_steps_over_damage_by_itself_and_the_count_outlives_it() {
    let sandbox = backlog();
    flip(&segment(&sandbox, 1), 300);
    sandbox.mend_output();
    let agent = sandbox.start();
    sandbox.wait_for_messages(&[numbered(0..100), numbered(200..300)].concat());
    agent.wait_for_metric("spoolship_queue_damaged_frames_total", 1);
    agent.wait_for_metric("spoolship_queue_depth_events", 0);
    assert!(
        agent
            .terminate()
            .contains("lost 100 events (800 bytes), reason damaged")
    );

    let agent = sandbox.start();
    assert_eq!(
        agent.metric("spoolship_lost_events_total reason=\"damaged\""),
        100.0
    );
    assert_eq!(
        agent.metric("spoolship_lost_bytes_total reason=\"damaged\""),
        800.0
    );
    assert!(
        spool_files(&sandbox)
            .keys()
            .any(|path| path.to_str().unwrap().contains("damaged-"))
    );
}

#[test]
fn deleting_the_spools_files_under_a_running_agent_costs_no_later_line() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write("logs/a.log", plain(&numbered(0..10)));
    let agent = sandbox.start();
    sandbox.wait_for_messages(&numbered(0..10));
    let files = spool_files(&sandbox)
        .into_keys()
        .filter(|path| !path.ends_with("lock"));
    files.for_each(|path| fs::remove_file(path).unwrap());
    sandbox.append("logs/a.log", plain(&numbered(10..20)));
    sandbox.wait_for_messages(&numbered(0..20));
    sandbox.run_once_after(agent);
    assert_eq!(sandbox.messages(), numbered(0..20));

    let agent = sandbox.start();
    sandbox.rename("data/spool", "data/doomed");
    sandbox.remove("data/doomed");
    assert!(agent.expect_exit(1).contains("was deleted while in use"));
}

#[test]
fn missing_segments_are_named_and_their_whole_loss_is_logged() {
    let sandbox = backlog();
    fs::remove_file(segment(&sandbox, 0)).unwrap();
    flip(&segment(&sandbox, 1), 300);
    let warnings = sandbox.spool_report(0, "status")["warnings"].to_string();
    assert!(
        warnings.contains("the segment before 000000000002-"),
        "{warnings}"
    );
    assert_eq!(
        sandbox.spool_report(1, "verify")["missingSequences"],
        json!([[0, 99], [200, 299]])
    );
    sandbox.mend_output();
    let said = stderr(&sandbox.expect_exit(0, "drain pipeline.yaml --data-dir data"));
    let logged = said
        .split("spool: lost ")
        .skip(1)
        .map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(logged.sum::<u64>(), 200, "{said}");
}

#[test]
fn drain_fails_while_a_segment_of_an_unknown_version_holds_events() {
    let sandbox = backlog();
    let mut bytes = fs::read(segment(&sandbox, 1)).unwrap();
    bytes[8] = 99;
    let checksum = xxhash_rust::xxh3::xxh3_64(&bytes[..80]);
    bytes[80..88].copy_from_slice(&checksum.to_le_bytes());
    fs::write(segment(&sandbox, 1), &bytes).unwrap();
    sandbox.mend_output();
    let said = stderr(&sandbox.expect_exit(1, "drain pipeline.yaml --data-dir data"));
    assert!(
        said.contains("format version 99") && said.contains("need a newer build"),
        "{said}"
    );
    assert_eq!(
        sandbox.messages(),
        [numbered(0..100), numbered(200..300)].concat()
    );
    assert_eq!(fs::read(segment(&sandbox, 0)).unwrap(), bytes);
}

#[test]
fn drain_delivers_to_any_output_and_leaves_inputs_and_other_cursors_alone() {
    let sandbox = backlog();
    sandbox.append(&format!("{APP}/0.log"), cri(300..400));
    let said =
        stderr(&sandbox.expect_exit(1, "drain pipeline.yaml --data-dir data --timeout 200ms"));
    assert!(said.contains("300 events stay spooled for out"), "{said}");

    sandbox.configure(CONTAINERS, "[{name: rescue, stdout: {}}]", "");
    let drained = sandbox
        .expect_exit(0, "drain pipeline.yaml --data-dir data")
        .stdout;
    assert_eq!(messages(&parse_lines(&drained)), numbered(0..300));
    assert_eq!(
        sandbox
            .expect_exit(0, "drain pipeline.yaml --data-dir data")
            .stdout,
        b""
    );

    sandbox.configure(CONTAINERS, TO_FILE, "");
    sandbox.mend_output();
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..400));
    let status = sandbox.spool_report(0, "status");
    assert_eq!(status["lost"]["output_removed"]["events"], 0);
    assert_eq!(status["segments"], json!([]));
}

#[test]
fn a_removed_outputs_backlog_waits_for_the_grace_period() {
    let two = "[{name: out, file: {path: out/events.ndjson}}, {name: copy, stdout: {}}]";
    let one = "[{name: copy, stdout: {}}]";
    for (grace, kept) in [("1h", 10), ("0s", 0)] {
        let sandbox = Sandbox::new(FILES, two);
        sandbox.write("logs/a.log", plain(&numbered(0..10)));
        sandbox.break_output();
        let agent = sandbox.start();
        agent.wait_for_metric("spoolship_output_delivered_events_total", 10);
        agent.interrupt_twice();

        sandbox.configure(
            FILES,
            one,
            &format!("spool: {{removedOutputGrace: {grace}}}"),
        );
        assert!(stderr(&sandbox.run_once()).contains("output out was removed with 10 events"));
        sandbox.configure(FILES, two, "");
        sandbox.mend_output();
        sandbox.run_once();
        assert_eq!(sandbox.messages(), numbered(0..kept));
        assert_eq!(
            sandbox.spool_report(0, "status")["lost"]["output_removed"]["events"],
            10 - kept
        );
    }
}

#[test]
fn a_folder_without_a_spool_is_an_error_and_stays_as_it_was() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    for command in [
        "spool status",
        "spool dump",
        "spool verify",
        "spool repair",
        "drain pipeline.yaml",
    ] {
        let said = stderr(&sandbox.expect_exit(1, &format!("{command} --data-dir typo")));
        assert!(said.contains("there is no spool in typo"), "{said}");
    }
    assert!(!sandbox.path("typo").exists());
}
