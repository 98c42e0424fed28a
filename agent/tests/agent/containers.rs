//! The `containers` input, against files that are written and rotated as kubelet does it.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::harness::*;

pub const LOST_BYTES: &str = "spoolship_lost_bytes_total reason=\"vanished_unread\"";
pub const GAPS: &str = "spoolship_input_gaps_total";

fn log(name: &str) -> String {
    format!("{APP}/{name}")
}

/// Compresses the earlier rotated file, renames the live one, and makes a new one.
fn rotate(sandbox: &Sandbox, stamp: &str) {
    for entry in fs::read_dir(sandbox.path(APP)).unwrap() {
        let name = log(entry.unwrap().file_name().to_str().unwrap());
        if name.contains(".log.") && !name.ends_with(".gz") {
            sandbox.write(
                &format!("{name}.tmp"),
                gzip(&fs::read(sandbox.path(&name)).unwrap()),
            );
            sandbox.rename(&format!("{name}.tmp"), &format!("{name}.gz"));
            sandbox.remove(&name);
        }
    }
    sandbox.rename(&log("0.log"), &log(&format!("0.log.20260102-{stamp}")));
    sandbox.write(&log("0.log"), "");
}

fn with(options: &str) -> Sandbox {
    Sandbox::new(
        &format!("[{{name: in, containers: {{root: pods, {options}}}}}]"),
        TO_FILE,
    )
}

/// An agent whose spool is full, so that it reads nothing.
pub fn blocked_agent(sandbox: &Sandbox, options: &str) -> Agent {
    let inputs = format!(
        "[{{name: in, containers: {{root: pods, {options}}}}}, {{name: f, files: {{paths: [filler]}}}}]"
    );
    let output = "[{name: out, file: {path: out/events.ndjson}, when: {all: [{field: stream, exists: true}]}}]";
    sandbox.configure(&inputs, output, "spool: {maxSize: 8Mi, minFreeSpace: 0}");
    sandbox.write(&log("0.log"), cri(0..1));
    let mut filler = vec![0; 12 << 20];
    fastrand::Rng::with_seed(1).fill(&mut filler);
    sandbox.write("filler", filler);
    sandbox.break_output();
    let agent = sandbox.start();
    wait_until("the spool is full", || {
        agent.status()["spool"]["blocked"].is_string()
    });
    agent
}

#[test]
fn rotations_are_followed_while_running() {
    let sandbox = with("");
    sandbox.write(&log("0.log"), "");
    let agent = sandbox.start();
    for round in 0..6 {
        sandbox.append(&log("0.log"), cri(round * 1000..(round + 1) * 1000));
        agent.wait_for_metric("spoolship_input_events_total", (round + 1) * 1000);
        rotate(&sandbox, &format!("00000{round}"));
    }
    sandbox.wait_for_messages(&numbered(0..6000));
    assert_eq!((agent.metric(LOST_BYTES), agent.metric(GAPS)), (0.0, 0.0));
}

#[test]
fn after_downtime_it_resumes_inside_a_gzip_and_goes_on_through_restarts() {
    let sandbox = with("");
    sandbox.write(&log("0.log"), cri(0..5000));
    sandbox.run_once();
    // The clocks go back, so the stamps are not in the order of the files.
    for (round, stamp) in ["025900", "020100", "020200"].iter().enumerate() {
        sandbox.append(&log("0.log"), cri((round + 1) * 5000..(round + 2) * 5000));
        rotate(&sandbox, stamp);
    }
    sandbox.append(&log("0.log"), cri(20_000..20_010));
    sandbox.write(&log("0.log.20260102-020200.tmp"), "half a gzip");
    for restart in 1..12 {
        sandbox.write(
            &log(&format!("{restart}.log")),
            cri(20_000 + restart * 10..20_010 + restart * 10),
        );
    }
    sandbox.run_once();
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..20_120));
    let paths = |index: usize| sandbox.events()[index]["log"]["file"]["path"].clone();
    assert_eq!(
        [paths(6000), paths(20_119)],
        ["0.log", "11.log"].map(|n| json!(sandbox.path(&log(n))))
    );
    assert_eq!(sandbox.spool_report(0, "status")["gaps"], 0);
}

#[test]
fn fragments_are_joined_per_stream_across_a_rotation_a_kill_and_a_character() {
    let sandbox = with("");
    let raw = |micros, prefix: &str, text: &[u8]| {
        [
            cri_line(micros, prefix, "")
                .trim_end_matches('\n')
                .as_bytes(),
            text,
            b"\n",
        ]
        .concat()
    };
    let first = [
        raw(1, "stdout P", b"caf\xc3"),
        raw(2, "stderr P", b"err"),
        raw(3, "stderr F", b"or"),
    ];
    sandbox.write(&log("0.log"), first.concat());
    let agent = sandbox.start();
    sandbox.wait_for_messages(&["error"]);
    agent.wait_for_metric("spoolship_queue_depth_events", 0);
    drop(agent);

    rotate(&sandbox, "000001");
    sandbox.append(
        &log("0.log"),
        [
            raw(4, "stdout P", b"\xa9 au lait\r"),
            raw(5, "stdout F", b""),
        ]
        .concat(),
    );
    sandbox.run_once();
    let events = first_arrivals(sandbox.events());
    assert_eq!(messages(&events), ["error", "café au lait"]);
    assert_eq!(events[1]["@timestamp"], "2026-01-02T03:04:00.000001000Z");
}

#[test]
fn a_fragment_that_reaches_the_old_file_after_the_new_one_exists_is_still_joined() {
    let sandbox = with("");
    sandbox.write(&log("0.log"), cri(0..1));
    let _agent = sandbox.start();
    sandbox.wait_for_messages(&["line 0"]);
    rotate(&sandbox, "000001");
    sandbox.append(&log("0.log"), cri_line(2, "stdout F", "end"));
    sandbox.append(
        &log("0.log.20260102-000001"),
        cri_line(1, "stdout P", "start "),
    );
    sandbox.wait_for_messages(&["line 0", "start end"]);
}

#[test]
fn a_last_fragment_is_shipped_when_its_container_restarts_or_is_deleted() {
    let sandbox = with("");
    sandbox.write(&log("0.log"), cri_line(1, "stdout P", "first run"));
    sandbox.run_once();
    assert_eq!(sandbox.messages(), [""; 0]);
    sandbox.write(&log("1.log"), cri_line(2, "stdout P", "second run"));
    let _agent = sandbox.start();
    sandbox.wait_for_messages(&["first run"]);
    sandbox.remove("pods/shop_cart-0_uid1");
    sandbox.wait_for_messages(&["first run", "second run"]);
    wait_until("its state is dropped", || {
        sandbox.spool_report(0, "status")["positions"] == json!([])
    });
}

#[test]
fn dockers_linked_log_is_followed_through_its_own_rotation() {
    let sandbox = with("");
    let line = |text: &str| {
        json!({"log": text, "stream": "stdout", "time": "2026-01-02T03:04:05Z"}).to_string() + "\n"
    };
    sandbox.write(
        "docker/id-json.log",
        [line("a"), line("b\r\n"), "not json\n".into()].concat(),
    );
    fs::create_dir_all(sandbox.path(APP)).unwrap();
    symlink(
        sandbox.path("docker/id-json.log"),
        sandbox.path(&log("0.log")),
    )
    .unwrap();
    let _agent = sandbox.start();
    sandbox.wait_for_messages(&["ab", "not json"]);
    assert_eq!(sandbox.events()[1]["log"]["flags"], json!(["unparsed"]));

    sandbox.append("docker/id-json.log", line("c\n"));
    sandbox.rename("docker/id-json.log", "docker/id-json.log.1");
    sandbox.write("docker/id-json.log", line("d\n"));
    sandbox.wait_for_messages(&["ab", "not json", "c", "d"]);
}

#[test]
fn a_log_that_a_power_cut_shortened_is_not_shipped_again() {
    for (written, kept) in [(5000, 4000), (20, 15)] {
        let sandbox = with("");
        sandbox.write(&log("0.log"), cri(0..written));
        sandbox.run_once();
        let file = OpenOptions::new()
            .write(true)
            .open(sandbox.path(&log("0.log")))
            .unwrap();
        file.set_len(cri(0..kept).len() as u64).unwrap();
        // The clock may have been set back at boot.
        sandbox.append(
            &log("0.log"),
            cri_line(1, "stdout F", &format!("line {written}")),
        );
        sandbox.run_once();
        assert_eq!(sandbox.messages(), numbered(0..written + 1));
    }
}

#[test]
fn what_was_rotated_away_during_downtime_is_counted_as_a_gap() {
    let sandbox = with("");
    sandbox.write(&log("0.log"), cri(0..10) + &cri_line(10, "stdout P", "cut"));
    sandbox.run_once();
    sandbox.append(&log("0.log"), cri(11..20));
    rotate(&sandbox, "000001");
    sandbox.append(&log("0.log"), cri(20..30));
    sandbox.remove(&log("0.log.20260102-000001"));
    assert!(stderr(&sandbox.run_once()).contains("are lost"));
    assert_eq!(
        sandbox.messages(),
        [numbered(0..10), vec!["cut".into()], numbered(20..30)].concat()
    );
    assert_eq!(sandbox.start().metric(GAPS), 1.0);
}

#[test]
fn runs_and_files_that_came_and_went_during_downtime_are_counted_as_gaps() {
    let sandbox = with("");
    sandbox.write("pods/shop_crashing_uid/app/0.log", cri(0..1));
    sandbox.run_once();
    sandbox.write("pods/shop_crashing_uid/app/3.log", cri(1..2));
    sandbox.write(&log("0.log"), "");
    for round in 0..4 {
        sandbox.append(&log("0.log"), cri(round..round + 1).replace("2026", "2200"));
        rotate(&sandbox, &format!("00000{round}"));
    }
    sandbox.run_once();
    sandbox.run_once();
    assert_eq!(sandbox.spool_report(0, "status")["gaps"], 2);
}

#[test]
fn a_damaged_gzip_gives_what_it_can_and_one_gap() {
    let sandbox = with("");
    let whole = gzip(cri(0..20_000).as_bytes());
    sandbox.write(&log("0.log.20260102-000001.gz"), &whole[..whole.len() / 2]);
    sandbox.write(&log("0.log.20260102-000002.gz"), "not a gzip at all");
    sandbox.write(&log("0.log"), cri(20_000..20_001));
    sandbox.run_once();
    sandbox.run_once();
    let messages = sandbox.messages();
    assert_eq!(messages[..5000], numbered(0..5000));
    assert_eq!(
        messages
            .iter()
            .filter(|m| *m == "line 0" || *m == "line 20000")
            .count(),
        2
    );
    assert_eq!(sandbox.spool_report(0, "status")["gaps"], 2);
}

#[test]
fn a_pod_that_comes_and_goes_under_backpressure_is_shipped_whole() {
    let sandbox = with("");
    let agent = blocked_agent(&sandbox, "");
    sandbox.write("pods/ci_job_uid2/run/0.log", cri(1..500));
    agent.wait_for_metric("spoolship_input_lag_bytes input=\"in\"", cri(1..500).len());
    sandbox.append("pods/ci_job_uid2/run/0.log", cri(500..1000));
    sandbox.remove("pods/ci_job_uid2");
    sandbox.mend_output();
    sandbox.wait_for_messages(&numbered(0..1000));
    assert_eq!((agent.metric(LOST_BYTES), agent.metric(GAPS)), (0.0, 0.0));
}

#[test]
fn deleted_files_held_under_backpressure_are_bounded_and_the_loss_is_counted() {
    let sandbox = with("");
    let agent = blocked_agent(&sandbox, "maxDeletedSize: 100Ki");
    let (small, large) = (cri(1..1000), cri(1000..3000));
    sandbox.write("pods/small_job_uid/run/0.log", &small);
    sandbox.write("pods/large_job_uid/run/0.log", &large);
    agent.wait_for_metric(
        "spoolship_input_lag_bytes input=\"in\"",
        small.len() + large.len(),
    );
    sandbox.remove("pods/small_job_uid");
    sandbox.remove("pods/large_job_uid");
    agent.wait_for_metric(LOST_BYTES, large.len());
    assert_eq!(
        agent.metric("spoolship_input_lost_bytes_total namespace=\"large\""),
        large.len() as f64
    );
    assert_eq!(
        agent
            .open_files()
            .iter()
            .filter(|path| path.contains("_job_uid"))
            .count(),
        1
    );

    sandbox.mend_output();
    sandbox.wait_for_messages(&numbered(0..1000));
    agent.terminate();
    assert_eq!(sandbox.start().metric(LOST_BYTES), large.len() as f64);
}

#[test]
fn a_flooding_container_does_not_starve_a_quiet_one() {
    let sandbox = with("");
    sandbox.write("pods/a_flood_uid/app/0.log", cri(0..100_000));
    sandbox.write(
        "pods/z_quiet_uid/app/0.log",
        cri_line(0, "stdout F", "quiet"),
    );
    sandbox.run_once();
    assert!(
        sandbox
            .messages()
            .iter()
            .position(|message| message == "quiet")
            .unwrap()
            < 5000
    );
}

#[test]
fn a_rate_limit_leaves_the_excess_in_its_file_and_holds_up_nobody_else() {
    let sandbox = with("rateLimit: {bytesPerSecond: 1Ki, burst: 10Ki}");
    let flood = cri(0..10_000);
    sandbox.write("pods/loud_flood_uid/app/0.log", &flood);
    let started = std::time::Instant::now();
    let agent = sandbox.start();
    let of = |name: &str, namespace: &str| {
        agent.metric(&format!(
            "spoolship_input_{name}_bytes_total namespace=\"{namespace}\""
        ))
    };
    wait_until("it reads on after the burst", || {
        of("read", "loud") > 11_000.0
    });
    sandbox.write(&log("0.log"), cri_line(0, "stdout F", "quiet"));
    wait_until("the quiet line arrives", || {
        sandbox.messages().contains(&"quiet".into())
    });
    let read = of("read", "loud");
    assert!(
        read <= 10_300.0 + 1024.0 * started.elapsed().as_secs_f64(),
        "{read}"
    );
    assert!((flood.len() as f64 - read..flood.len() as f64).contains(&of("throttled", "loud")));
    assert_eq!(of("throttled", "shop"), 0.0);
    agent.terminate();

    sandbox.configure(CONTAINERS, TO_FILE, "");
    sandbox.run_once();
    let mut messages = sandbox.messages();
    messages.retain(|message| message != "quiet");
    assert_eq!(messages, numbered(0..10_000));
}

#[test]
fn names_since_and_the_agents_own_logs_select_what_is_read() {
    let sandbox = with(
        "namespaces: {include: ['shop*'], exclude: [shop-test]}, containerNames: {exclude: ['*-proxy']}, \
         since: '2026-01-02T04:04:00.000002+01:00'",
    );
    for folder in [
        "shop_a_u/app",
        "shop_a_u/istio-proxy",
        "shop_a_u/spoolship-agent",
        "shop-test_b_u/app",
        "other_c_u/app",
    ] {
        sandbox.write(
            &format!("pods/{folder}/0.log"),
            cri_line(1, "stdout F", "old") + &cri_line(2, "stdout F", folder),
        );
    }
    sandbox.run_once();
    assert_eq!(sandbox.messages(), ["shop_a_u/app"]);
}

#[test]
fn positions_outlive_a_renamed_input_and_a_time_of_being_excluded() {
    let sandbox = with("");
    sandbox.write(&log("0.log"), cri(0..10));
    sandbox.run_once();
    sandbox.append(&log("0.log"), cri(10..20));
    sandbox.configure(
        "[{name: other, containers: {root: pods, namespaces: {exclude: [shop]}}}]",
        TO_FILE,
        "",
    );
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..10));
    let overlapping = "[{name: a, containers: {root: ./pods/}}, {name: b, containers: {root: pods}}, \
                       {name: c, files: {paths: ['pods/**/*.log']}}]";
    sandbox.configure(overlapping, TO_FILE, "");
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..20));
}

#[test]
fn without_the_api_server_a_selector_neither_ships_nor_skips() {
    let sandbox = with("podSelector: {matchLabels: {app: cart}}");
    sandbox.write(&log("0.log"), cri(0..10));
    let said = stderr(&sandbox.expect_exit(1, "run pipeline.yaml --data-dir data --once"));
    assert!(
        said.contains("a selector needs labels from the API server"),
        "{said}"
    );
    assert_eq!(sandbox.messages(), [""; 0]);
    sandbox.configure(CONTAINERS, TO_FILE, "");
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..10));
}
