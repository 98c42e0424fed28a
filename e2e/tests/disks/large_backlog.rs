//! Start-up time and memory with 10 GiB spooled.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::fs::statvfs;
use serde_json::json;

use crate::pipeline::Pipeline;
use crate::{MIB, files, scratch_folder};

const SMALL_BYTES: u64 = 32 * MIB;
const LARGE_BYTES: u64 = 10 << 30;
const READY_WITHIN: Duration = Duration::from_secs(2);
const MEMORY_SLACK_BYTES: u64 = 4 * MIB;

pub fn starts_fast_in_little_memory() -> Result<()> {
    let data = scratch_folder()?;
    let stats = statvfs(data.path())?;
    let (free, needed) = (stats.f_bavail * stats.f_frsize, LARGE_BYTES * 5 / 4);
    ensure!(free > needed, "needs {needed} bytes in {:?}", data.path());
    Pipeline::run(data.path(), 1, json!({"maxSize": "12Gi"}), |pipeline| {
        let before_first = Instant::now();
        pipeline.spool_more(&pipeline.agent.start()?, MIB)?;
        let first_commit = (before_first, Instant::now());

        let mut memory = Vec::new();
        for bytes in [SMALL_BYTES, LARGE_BYTES] {
            let filling = grow_and_kill(pipeline, bytes)?;
            let (ready_after, started) = start_cold(pipeline, first_commit)?;
            let folder = pipeline.agent.spool_folder();
            println!(
                "\n  {} MiB in {} segments, {} lines: ready in {ready_after:.0?}; \
                 peak memory {} KiB, and {} KiB while filling",
                files::disk_bytes(&folder)? / MIB,
                files::segments(&folder)?.len(),
                pipeline.log.lines,
                started >> 10,
                filling >> 10,
            );
            ensure!(ready_after < READY_WITHIN, "ready after {ready_after:?}");
            memory.push(started);
        }
        let grew = memory[1].saturating_sub(memory[0]);
        ensure!(grew < MEMORY_SLACK_BYTES, "memory grew by {grew} bytes");
        Ok(())
    })
}

/// Returns the agent's peak memory.
fn grow_and_kill(pipeline: &mut Pipeline, disk_bytes: u64) -> Result<u64> {
    let agent = pipeline.agent.start()?;
    while agent.status()?.number("/spool/diskBytes")? < disk_bytes {
        for _ in 0..(disk_bytes / MIB).min(256) {
            pipeline.log.append(MIB)?;
        }
        let lines = pipeline.log.lines;
        agent.wait_until("the lines to be spooled", |s| Ok(s.depth(0)? == lines))?;
        pipeline.log.hollow_out()?;
    }
    agent.peak_resident_bytes()
}

/// The first commit came between the two instants. Returns the time to be ready, and peak memory.
fn start_cold(pipeline: &Pipeline, first_commit: (Instant, Instant)) -> Result<(Duration, u64)> {
    let folder = pipeline.agent.spool_folder();
    files::evict(&folder)?;
    let cached = files::cached_bytes(&folder)?;
    ensure!(cached == 0, "{cached} bytes stay cached; is this a tmpfs?");

    let start = Instant::now();
    let agent = pipeline.agent.start()?;
    let least_age = first_commit.1.elapsed().as_secs_f64();
    let status = agent.status()?;
    let ready_after = start.elapsed();
    let ages = least_age..first_commit.0.elapsed().as_secs_f64();

    let age = status.0["outputs"][0]["oldestEventAgeSeconds"].as_f64();
    let age = age.context("no age")?;
    ensure!(ages.contains(&age), "the age is {age}, not in {ages:?}");
    let depth = (status.depth(0)?, status.number("/outputs/0/depthBytes")?);
    let log = &pipeline.log;
    let due = (log.lines, log.bytes - log.lines);
    ensure!(depth == due, "the depth is {depth:?}, not {due:?}");
    let tried = agent.wait_until("a send to be tried", |status| {
        Ok(status.0["outputs"][0]["lastError"].is_string())
    })?;
    tried.check_no_loss()?;
    Ok((ready_after, agent.peak_resident_bytes()?))
}
