//! Unfinished lines and multiline events: what they cost, and that they survive.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use prost::encoding::bytes;
use serde_json::Value;
use spoolship_spool::{BatchBuilder, Commit, LocalDisk, Options, Spool};

use crate::harness::*;

const FRAGMENT_BYTES: usize = 16 << 10;
const MOST_MEMORY_BYTES: u64 = 128 << 20;

fn folder(pod: usize) -> String {
    format!("pods/shop_p{pod}_uid{pod}/app")
}

/// Text as a runtime writes it while its line has not ended.
fn fragments(text: &str) -> String {
    let parts = text.as_bytes().chunks(FRAGMENT_BYTES);
    parts
        .map(|part| cri_line(0, "stdout P", str::from_utf8(part).unwrap()))
        .collect()
}

fn noise(len: usize, random: &mut fastrand::Rng) -> String {
    (0..len).map(|_| random.alphanumeric()).collect()
}

fn is_split(event: &Value) -> bool {
    let flags = event["log"]["flags"].as_array();
    flags.is_some_and(|flags| flags.contains(&"split".into()))
}

/// The one event of each pod, joined with `separator`, and whether it came in parts.
fn joined_by_pod(events: Vec<Value>, separator: &str) -> BTreeMap<String, (String, bool)> {
    let mut by_pod = BTreeMap::<_, Vec<_>>::new();
    for event in first_arrivals(events) {
        let pod = event["kubernetes"]["pod"]["name"].as_str().unwrap();
        by_pod.entry(pod.to_owned()).or_default().push(event);
    }
    let join = |(pod, parts): (String, Vec<Value>)| {
        let has_parts = parts.len() > 1;
        assert!(!has_parts || parts.iter().all(is_split), "{pod}");
        (pod, (messages(&parts).join(separator), is_split(&parts[0])))
    };
    by_pod.into_iter().map(join).collect()
}

/// Waits until the agent has read this much, and has committed it.
fn wait_for_commit(sandbox: &Sandbox, bytes: usize) {
    wait_until("the positions are stored", || {
        let status = sandbox.spool_report(0, "status");
        let positions = status["positions"].as_array().into_iter().flatten();
        let offsets = positions.map(|position| position["offset"].as_u64().unwrap());
        offsets.sum::<u64>() == bytes as u64
    });
}

#[test]
fn a_line_that_is_open_over_many_commits_is_written_once_and_outlives_a_kill_and_its_file() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let text = noise(12 * FRAGMENT_BYTES, &mut fastrand::Rng::with_seed(1));
    let (agent, mut file_bytes) = (sandbox.start(), 0);
    for fragment in fragments(&text).split_inclusive('\n') {
        sandbox.append(&format!("{APP}/0.log"), fragment);
        file_bytes += fragment.len();
        wait_for_commit(&sandbox, file_bytes);
    }
    drop(agent);
    let files = fs::read_dir(sandbox.path("data/spool")).unwrap().flatten();
    let segments = files.filter(|file| file.path().extension() == Some("seg".as_ref()));
    let segment_bytes: u64 = segments.map(|file| file.metadata().unwrap().len()).sum();
    assert!(segment_bytes < text.len() as u64, "{segment_bytes}");

    sandbox.remove("pods/shop_cart-0_uid1");
    sandbox.run_once();
    assert!(sandbox.messages() == [text]);
    assert!(!is_split(&sandbox.events()[0]));
}

#[test]
fn a_backlog_of_long_lines_takes_less_spool_than_log() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    let random = &mut fastrand::Rng::with_seed(2);
    let mut log_bytes = 0;
    for (pod, line_bytes) in [500_000, 500_000, 100_000, 100_000].into_iter().enumerate() {
        for _ in 0..1_500_000 / line_bytes {
            let line = fragments(&noise(line_bytes, random)) + &cri_line(0, "stdout F", "");
            sandbox.append(&format!("{}/0.log", folder(pod)), &line);
            log_bytes += line.len();
        }
    }
    sandbox.break_output();
    let agent = sandbox.start();
    agent.wait_for_metric("spoolship_queue_depth_events", 36);
    let spool_bytes = agent.metric("spoolship_queue_disk_bytes");
    assert!(spool_bytes < log_bytes as f64, "{spool_bytes}");
}

#[test]
fn over_the_bound_the_largest_open_events_are_split_and_nothing_is_lost() {
    let grouping = "[{name: in, containers: \
                    {root: pods, multiline: {startPattern: '^start', timeout: 1m}}}]";
    for (inputs, tag, separator) in [(CONTAINERS, "stdout P", ""), (grouping, "stdout F", "\n")] {
        let sandbox = Sandbox::new(inputs, TO_FILE);
        // Open text may take a sixteenth of the spool, which is 2 MiB.
        sandbox.configure(inputs, TO_FILE, "spool: {maxSize: 32Mi, minFreeSpace: 0}");
        let mut written = BTreeMap::new();
        let mut log_bytes = 0;
        for pod in 0..12 {
            let count = if pod == 0 { 10 } else { 300 };
            let parts: Vec<_> = (0..count).map(|n| format!("{pod:500}{n:500}")).collect();
            let log: String = parts.iter().map(|part| cri_line(0, tag, part)).collect();
            sandbox.write(&format!("{}/0.log", folder(pod)), &log);
            log_bytes += log.len();
            written.insert(pod, parts.join(separator) + separator + "end");
        }
        let agent = sandbox.start();
        wait_for_commit(&sandbox, log_bytes);
        drop(agent);
        for pod in 0..12 {
            let ending = cri_line(1, "stdout F", "end");
            sandbox.append(&format!("{}/0.log", folder(pod)), ending);
        }
        sandbox.run_once();

        let shipped = joined_by_pod(sandbox.events(), separator);
        for (pod, text) in written {
            assert!(shipped[&format!("p{pod}")].0 == text, "pod {pod}");
        }
        assert!(!shipped["p0"].1, "the small event was split");
        // Six of the large events fit.
        assert_eq!(shipped.values().filter(|(_, split)| *split).count(), 5);
    }
}

/// The spool of a killed run that stored each open event whole, in one position. It has an
/// unfinished line on stdout and a multiline event on stderr.
#[test]
fn open_events_that_are_stored_without_chunks_open_whole() {
    let inputs = "[{name: in, containers: {root: /proc/self/cwd/pods}}]";
    let sandbox = Sandbox::new(inputs, TO_FILE);
    for file in fs::read_dir("tests/golden/open-v1").unwrap().flatten() {
        let name = format!("data/spool/{}", file.file_name().display());
        sandbox.write(&name, fs::read(file.path()).unwrap());
    }
    fs::create_dir(sandbox.path("pods")).unwrap();
    sandbox.run_once();
    let mut messages = sandbox.messages();
    messages.sort();
    let trace = format!("Error{}", "\n at a.b(C.java:1)".repeat(100));
    assert_eq!(messages, [trace, "half a line, ".repeat(400)]);
    assert!(!sandbox.events().iter().any(is_split));
}

/// Makes a spool in which each pod's unfinished line is stored whole, in one position.
fn store_whole_lines(sandbox: &Sandbox, pods: usize, text: &str) {
    let (mut event, mut events) = (vec![0x08, 1], Vec::new());
    bytes::encode(3, &text.as_bytes().to_vec(), &mut event);
    bytes::encode(2, &event, &mut events);
    let disk = Arc::new(LocalDisk::lock(&sandbox.path("data/spool")).unwrap());
    let mut spool = Spool::open(disk, Options::new(1 << 30, vec!["out".into()]), 0).unwrap();
    let mut builder = BatchBuilder::new().unwrap();
    for pod in 0..pods {
        let key = format!("container:{}#open", sandbox.path(&folder(pod)).display());
        builder
            .set_position(key.as_bytes(), events.clone())
            .unwrap();
    }
    let outcome = spool.commit(&[builder.finish().unwrap()], 0);
    assert_eq!(outcome.unwrap(), Commit::Stored);
    spool.close().unwrap();
}

#[test]
fn a_start_with_far_more_open_text_than_the_bound_ships_it_whole_in_bounded_memory() {
    let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
    fs::create_dir(sandbox.path("pods")).unwrap();
    let text = ".".repeat(31 * FRAGMENT_BYTES);
    store_whole_lines(&sandbox, 110, &text);
    sandbox.break_output();
    let agent = sandbox.start();
    agent.wait_for_metric("spoolship_queue_depth_events", 110);
    let peak_bytes = agent.peak_resident_bytes();
    assert!(peak_bytes < MOST_MEMORY_BYTES, "{peak_bytes}");
    assert_eq!(agent.status()["outputs"][0]["depthBytes"], 110 * text.len());
}
