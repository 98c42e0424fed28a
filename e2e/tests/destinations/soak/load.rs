//! What the soak's agents are given. Each load returns how many lines it has made.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use spoolship_e2e::prometheus::http_client;
use spoolship_e2e::traffic::{Traffic, json_lines};
use spoolship_e2e::wait::wait_for;

const TICK: Duration = Duration::from_millis(100);
const PODS: usize = 20;
const LOGGED_PER_TICK: u64 = 200;
const POSTED_PER_TICK: u64 = 20;
/// About ten seconds of a pod's lines. Five such files outlast any restart.
const ROTATE_BYTES: u64 = 256 << 10;
const TICKS_PER_NEW_POD: usize = 10;
/// An ended pod's logs stay until this many more have ended, which also outlasts any restart.
const ENDED_PODS: usize = 20;

pub fn run_pods(root: &Path, seed: u64, is_over: &AtomicBool) -> Result<u64> {
    let (mut traffic, mut ended) = (Traffic::create(root, PODS, seed)?, VecDeque::new());
    for tick in (1..).take_while(|_| !is_over.load(SeqCst)) {
        traffic.write(LOGGED_PER_TICK)?;
        traffic.rotate_from(ROTATE_BYTES)?;
        if tick % TICKS_PER_NEW_POD == 0 {
            ended.push_back(traffic.replace_pod()?);
            let excess = ended.len().saturating_sub(ENDED_PODS);
            ended.drain(..excess).try_for_each(fs::remove_dir_all)?;
        }
        sleep(TICK);
    }
    Ok(traffic.lines())
}

/// Repeats each batch until it is acknowledged, and so every line that it counts was promised.
pub fn post(port: u16, seed: u64, is_over: &AtomicBool) -> Result<u64> {
    let (url, mut rng) = (
        format!("http://127.0.0.1:{port}/v1/events"),
        Rng::with_seed(seed),
    );
    let mut posted = 0;
    while !is_over.load(SeqCst) {
        let body = json_lines(posted..posted + POSTED_PER_TICK, &mut rng)?;
        wait_for("a batch to be acknowledged", || {
            // A connection for each, so that one leaked per connection would show.
            let request = http_client()
                .post(&url)
                .content_type("application/x-ndjson");
            Ok(request.send(&body)?)
        })?;
        posted += POSTED_PER_TICK;
        sleep(TICK);
    }
    Ok(posted)
}
