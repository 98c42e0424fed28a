//! The cutovers of docs/migration.md. A second agent stands in for the old shipper.

use std::os::unix::fs::symlink;

use crate::harness::*;

/// Two shippers with their own spools and outputs, which see the same `folder`.
fn shippers(folder: &str, old: &str, new: &str) -> (Sandbox, Sandbox) {
    let [old, new] =
        [old, new].map(|kind| Sandbox::new(&format!("[{{name: in, {kind}}}]"), TO_FILE));
    old.write(&format!("{folder}/.keep"), "");
    symlink(old.path(folder), new.path(folder)).unwrap();
    (old, new)
}

#[test]
fn since_leaves_no_gap_and_repeats_only_the_overlap() {
    // Line N is written N microseconds into the minute.
    let since = "containers: {root: pods, since: '2026-01-02T03:04:00.002Z'}";
    let (old, new) = shippers("pods", "containers: {root: pods}", since);
    let log = format!("{APP}/0.log");
    old.write(&log, cri(0..2500));
    let old_agent = old.start();
    old.wait_for_messages(&numbered(0..2500));
    old_agent.terminate();

    // The worst order: no shipper runs while lines are written, rotated and compressed.
    old.append(&log, cri(2500..3000));
    old.write(
        &format!("{log}.20260102-030401.gz"),
        gzip(cri(0..3000).as_bytes()),
    );
    old.remove(&log);
    old.write(&log, cri(3000..4000));
    let _agent = new.start();
    old.append(&log, cri(4000..5000));
    new.wait_for_messages(&numbered(2000..5000));
}

#[test]
fn start_at_end_leaves_no_gap_if_the_old_shipper_stops_last() {
    let at_end = "files: {paths: ['logs/*.log'], startAt: End}";
    let (old, new) = shippers("logs", "files: {paths: ['logs/*.log']}", at_end);
    old.write("logs/quiet.log", plain(&numbered(0..1000)));
    old.run_once();
    old.write("logs/app.log", plain(&numbered(1000..2000)));
    let old_agent = old.start();
    old.wait_for_messages(&numbered(0..2000));

    let agent = new.start();
    let mut written = 2000;
    wait_until("the new shipper delivers from the file", || {
        old.append("logs/app.log", plain(&numbered(written..written + 1)));
        written += 1;
        !new.messages().is_empty()
    });
    old.wait_for_messages(&numbered(0..written));
    old_agent.terminate();
    old.append("logs/app.log", plain(&numbered(written..written + 1000)));

    let first = new.messages()[0].replace("line ", "").parse().unwrap();
    assert!((2000..written).contains(&first), "it began at {first}");
    new.wait_for_messages(&numbered(first..written + 1000));

    // Without `startAt`, not even a file that has been quiet throughout is read again.
    agent.terminate();
    new.configure("[{name: in, files: {paths: ['logs/*.log']}}]", TO_FILE, "");
    new.run_once();
    assert_eq!(new.messages(), numbered(first..written + 1000));
}
