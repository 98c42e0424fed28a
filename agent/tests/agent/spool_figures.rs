//! What the agent says of its spool after damage, on a low disk and under a clock that went back.

use std::fs;
use std::sync::Arc;

use spoolship_spool::{BatchBuilder, Commit, Event, LocalDisk, Options, Spool};

use crate::harness::*;

/// Leaves the spool as an agent does that is killed right after committing one event at this time.
fn commit_and_die(sandbox: &Sandbox, now_ns: i64) {
    let disk = Arc::new(LocalDisk::lock(&sandbox.path("data/spool")).unwrap());
    let options = Options::new(1 << 30, vec!["out".into()]);
    let mut spool = Spool::open(disk, options, now_ns).unwrap();
    let mut builder = BatchBuilder::new().unwrap();
    builder.set_source(br#"{"input":"in"}"#).unwrap();
    let event = Event {
        text: b"text",
        ..Event::default()
    };
    builder.push(event).unwrap();
    let outcome = spool.commit(&[builder.finish().unwrap()], now_ns);
    assert_eq!(outcome.unwrap(), Commit::Stored);
}

#[test]
fn a_commit_that_is_damaged_just_before_a_kill_is_counted() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    commit_and_die(&sandbox, 0);
    let paths = fs::read_dir(sandbox.path("data/spool")).unwrap();
    let mut paths = paths.map(|entry| entry.unwrap().path());
    let segment = paths.find(|path| path.extension() == Some("seg".as_ref()));
    let segment = segment.unwrap();
    let mut bytes = fs::read(&segment).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(segment, bytes).unwrap();
    assert!(stderr(&sandbox.run_once()).contains("lost 1 events (4 bytes), reason damaged"));
    let lost = &sandbox.spool_report(0, "status")["lost"];
    assert_eq!(lost["damaged"]["events"], 1);
}

#[test]
fn the_oldest_events_age_rises_through_restarts_under_a_clock_that_went_back() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.break_output();
    let tomorrow = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24);
    commit_and_die(&sandbox, tomorrow.as_nanosecond() as i64);
    let age = |agent: &Agent| agent.metric("spoolship_queue_oldest_event_age_seconds");

    let agent = sandbox.start();
    assert!(age(&agent) > 0.0);
    // The spool learns the time twice a second.
    wait_until("the event has aged", || age(&agent) > 2.0);
    agent.interrupt_twice();
    let stored = &sandbox.spool_report(0, "status")["outputs"][0]["oldestEventAgeSeconds"];
    let stored = stored.as_f64().unwrap();
    assert!(stored > 0.4, "{stored}");
    assert!((stored - 0.4..3600.0).contains(&age(&sandbox.start())));
}

#[test]
fn on_a_low_disk_every_figure_has_the_real_capacity_and_events_still_flow() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.configure(FILES, TO_FILE, "spool: {minFreeSpace: 1Pi}");
    sandbox.write("logs/a.log", plain(&numbered(0..10)));
    let agent = sandbox.start();
    sandbox.wait_for_messages(&numbered(0..10));
    wait_until("the store is open", || {
        sandbox.path("data/dead-letter-count.b").exists()
    });
    // Four segments of 8 MiB, and the small files.
    let allowance = 32 << 20..33 << 20;
    let status = agent.status();
    for report in [&status["spool"], &sandbox.spool_report(0, "status")] {
        assert!(allowance.contains(&report["capacityBytes"].as_u64().unwrap()));
        assert_eq!(report["maxSizeBytes"], 1 << 30);
    }
    wait_until("the store's figures are known", || {
        let capacity = agent.metric("spoolship_dead_letter_capacity_bytes");
        allowance.contains(&(capacity as u64))
    });
    assert!(allowance.contains(&(agent.metric("spoolship_queue_capacity_bytes") as u64)));
    assert_eq!(
        agent.metric("spoolship_queue_max_size_bytes") as u64,
        1 << 30
    );
}
