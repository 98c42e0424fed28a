//! The real file system: the lock, the files' privacy, and readers on other threads.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use spoolship_spool::{Commit, Error, LocalDisk, Options, Spool, WhenFull, reason};

use crate::rig::{KIB, batch, numbers, options, take};

fn open(path: &Path, options: Options) -> Spool {
    Spool::open(Arc::new(LocalDisk::lock(path).unwrap()), options, 0).unwrap()
}

#[test]
fn a_second_process_is_refused_within_seconds_and_a_dead_one_never_blocks() {
    let folder = tempfile::tempdir().unwrap();
    // The holder ends by itself when its input closes, should this test fail first.
    let mut holder = Command::new("sh")
        .args(["-c", "exec 9>lock && flock 9 && echo held && read -r _"])
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(holder.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "held");

    let started = Instant::now();
    let error = LocalDisk::lock(folder.path()).err().unwrap();
    assert!(started.elapsed() < Duration::from_secs(10));
    assert!(error.to_string().contains("in use by another process"));
    assert!(LocalDisk::existing(folder.path()).is_ok());

    holder.kill().unwrap();
    holder.wait().unwrap();
    let _held = LocalDisk::lock(folder.path()).unwrap();
    let second = LocalDisk::lock(folder.path());
    assert!(matches!(second, Err(Error::Locked { .. })));
}

#[test]
fn a_folder_that_cannot_be_created_names_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().join("spool");
    let message = LocalDisk::lock(&path).err().unwrap().to_string();
    assert!(message.contains(path.to_str().unwrap()) && message.contains("Not a directory"));
}

#[test]
fn files_are_private_and_outlast_the_process() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("data/spool");
    let outcome = open(&path, options(&["out"])).commit(&[batch(0..5)], 0);
    assert_eq!(outcome.unwrap(), Commit::Stored);
    let spool = open(&path, options(&["out"]));
    assert_eq!(take(&mut spool.reader("out").unwrap(), 9), numbers(0..5));
    let files = fs::read_dir(&path).unwrap().map(|e| e.unwrap().path());
    for path in files.chain([path.clone()]) {
        let mode = fs::metadata(&path).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_segment_dropped_under_its_reader_is_not_damage() {
    const LINES: u64 = 3000;
    let folder = tempfile::tempdir().unwrap();
    let options = Options {
        max_bytes: 108 * KIB,
        when_full: WhenFull::DropOldest,
        ..options(&["out", "stuck"])
    };
    let mut spool = open(folder.path(), options);
    let (mut reader, monitor) = (spool.reader("out").unwrap(), spool.monitor());
    let writer = thread::spawn(move || {
        for first in (0..LINES).step_by(30) {
            let batches: Vec<_> = (first..first + 30).map(|n| batch(n..n + 1)).collect();
            assert_eq!(spool.commit(&batches, 0).unwrap(), Commit::Stored);
        }
    });
    let mut delivered = Vec::new();
    while !writer.is_finished() {
        delivered.extend(take(&mut reader, 1));
        thread::sleep(Duration::from_micros(300));
    }
    writer.join().unwrap();
    delivered.extend(take(&mut reader, usize::MAX));
    assert!(delivered.is_sorted_by(|a, b| a < b));
    assert_eq!(delivered.last(), Some(&(LINES - 1)));
    let usage = monitor.usage();
    assert_eq!((usage.damaged_frames, usage.losses.len()), (0, 1));
    let held = monitor.backlog("stuck").unwrap().events;
    assert_eq!(usage.losses[reason::DROP_OLDEST].events + held, LINES);
}
