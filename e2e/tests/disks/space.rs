//! The bounds on what the spool takes of the disk and of the page cache.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use spoolship_e2e::agent::Agent;
use spoolship_e2e::lines;

use crate::pipeline::Pipeline;
use crate::volume::{FileSystem, Volume};
use crate::{FRAME_BYTES, MIB, files, is_soak};

/// The most disk that the folder was seen to take while `work` ran.
fn peak_disk_bytes(folder: &Path, work: impl FnOnce() -> Result<()>) -> Result<u64> {
    let (working, done) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let sampler = scope.spawn(move || {
            let mut peak = 0;
            while done.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(files::disk_bytes(folder)?);
            }
            Ok(peak.max(files::disk_bytes(folder)?))
        });
        let result = work();
        drop(working);
        let peak = sampler.join().map_err(|_| anyhow!("the sampler panicked"));
        result.and(peak?)
    })
}

/// Fills the spool with the output down. `overflow` then brings the output up.
fn within_max_size(
    kind: FileSystem,
    when_full: &str,
    overflow: impl FnOnce(&mut Pipeline, &Agent) -> Result<()>,
) -> Result<()> {
    let volume = Volume::new(kind)?;
    let max_bytes = if is_soak() { 64 * MIB } else { 8 * MIB };
    let spool = json!({"maxSize": max_bytes, "whenFull": when_full, "flushInterval": "10ms"});
    Pipeline::run(&volume.data_folder(), 1, spool, |pipeline| {
        let agent = pipeline.agent.start()?;
        let peak = peak_disk_bytes(&pipeline.agent.spool_folder(), || {
            // Many small appends are what makes a file system allocate ahead.
            while pipeline.log.bytes < 2 * max_bytes {
                pipeline.log.append(max_bytes / 128)?;
                thread::sleep(Duration::from_millis(5));
            }
            overflow(pipeline, &agent)
        })?;
        let percent = 100.0 * peak as f64 / max_bytes as f64;
        ensure!(
            (max_bytes * 2 / 3..=max_bytes).contains(&peak),
            "the spool took {peak} bytes, {percent:.1}% of maxSize"
        );
        print!("peak {percent:.1}%: ");
        Ok(())
    })
}

pub fn max_size_with_block(kind: FileSystem) -> Result<()> {
    within_max_size(kind, "Block", |pipeline, agent| {
        agent.wait_until("the inputs to pause", |s| Ok(s.is_paused_by("maxSize")))?;
        pipeline.deliver_all(agent)
    })
}

pub fn max_size_with_drop_oldest(kind: FileSystem) -> Result<()> {
    within_max_size(kind, "DropOldest", |pipeline, agent| {
        let lines = pipeline.log.lines;
        agent.wait_until("every line to be spooled", |s| Ok(s.spooled()? == lines))?;
        // The frame that the output keeps trying is counted when dropped, and yet delivered.
        let missing = deliver_the_rest(pipeline, agent, "drop_oldest", FRAME_BYTES)?;
        let newest = missing[missing.len() - 1];
        ensure!(newest < lines * 2 / 3, "line {newest} of {lines} is gone");
        Ok(())
    })
}

pub fn max_size_with_drop_newest(kind: FileSystem) -> Result<()> {
    within_max_size(kind, "DropNewest", |pipeline, agent| {
        let lines = pipeline.log.lines;
        agent.wait_until("every line to be spooled or dropped", |status| {
            Ok(status.spooled()? + status.lost("drop_newest")? == lines)
        })?;
        let oldest = deliver_the_rest(pipeline, agent, "drop_newest", 0)?[0];
        ensure!(oldest > lines / 3, "line {oldest} of {lines} is gone");
        Ok(())
    })
}

/// Returns the lines that never arrive. They must all be counted, and at most `excess_bytes` more.
fn deliver_the_rest(
    pipeline: &mut Pipeline,
    agent: &Agent,
    reason: &str,
    excess_bytes: u64,
) -> Result<Vec<u64>> {
    pipeline.outputs[0].bring_up()?;
    let status = agent.wait_until("depth 0", |status| Ok(status.depth(0)? == 0))?;
    status.check_no_loss_but(reason)?;
    let missing = pipeline.outputs[0].arrived()?.missing(pipeline.log.lines);
    let lost = (missing.len() as u64, lines::text_bytes(&missing));
    let counted = (
        status.lost(reason)?,
        status.number(&format!("/lost/{reason}/bytes"))?,
    );
    ensure!(
        (1..=counted.0).contains(&lost.0) && (lost.1..=lost.1 + excess_bytes).contains(&counted.1),
        "{lost:?} lines and bytes are missing, and {counted:?} counted"
    );
    Ok(missing)
}

pub fn min_free_space(kind: FileSystem) -> Result<()> {
    // A 16 MiB spool has segments of 1 MiB, and may always have four.
    const ALLOWANCE_BYTES: u64 = 4 * MIB + MIB / 2;
    let volume = Volume::new(kind)?;
    volume.leave_free(40 * MIB)?;
    let floor = volume.available_bytes()? - 8 * MIB;
    let spool = json!({"maxSize": "16Mi", "minFreeSpace": floor, "flushInterval": "1ms"});
    Pipeline::run(&volume.data_folder(), 1, spool, |pipeline| {
        let agent = pipeline.agent.start()?;
        let (mut left, mut paused) = (0, false);
        while !paused {
            ensure!(
                pipeline.log.bytes < 14 * MIB,
                "no pause, with {left} bytes free"
            );
            pipeline.log.append(MIB / 2)?;
            let status = agent.wait_until("a commit or a pause", |status| {
                Ok(status.is_paused_by("minFreeSpace") || status.spooled()? == pipeline.log.lines)
            })?;
            (left, paused) = (volume.available_bytes()?, status.is_paused_by(""));
        }
        // The file system's own records of the last commit may take a few blocks more.
        ensure!(
            (floor - MIB / 16..floor + 2 * MIB).contains(&left),
            "paused with {left} bytes free, and minFreeSpace is {floor}"
        );
        pipeline.deliver_all(&agent)?;
        agent.stop()?;

        volume.leave_free(floor / 2)?;
        let agent = pipeline.agent.start()?;
        let peak = peak_disk_bytes(&pipeline.agent.spool_folder(), || {
            pipeline.log.append(12 * MIB)?;
            pipeline.deliver_all(&agent)
        })?;
        ensure!(peak <= ALLOWANCE_BYTES, "took {peak} bytes of a low disk");
        Ok(())
    })
}

pub fn page_cache(kind: FileSystem) -> Result<()> {
    // A segment of 1 MiB for the writer and for each reader, and the small files.
    const BOUND_BYTES: u64 = 4 * MIB;
    let volume = Volume::new(kind)?;
    let spool = json!({"maxSize": "16Mi", "flushInterval": "1ms"});
    Pipeline::run(&volume.data_folder(), 2, spool, |pipeline| {
        let folder = pipeline.agent.spool_folder();
        let check = |when: &str| {
            let cached = files::cached_bytes(&folder)?;
            ensure!(cached <= BOUND_BYTES, "{cached} bytes are cached {when}");
            print!("{} KiB {when}, ", cached >> 10);
            Ok(())
        };
        let agent = pipeline.agent.start()?;
        for _ in 0..14 {
            pipeline.spool_more(&agent, MIB)?;
        }
        check("once written")?;
        // The second output keeps the segments in place.
        pipeline.outputs[0].bring_up()?;
        agent.wait_until("the first output to drain", |s| Ok(s.depth(0)? == 0))?;
        check("once read")?;

        for segment in files::segments(&folder)? {
            fs::read(segment)?;
        }
        let (cached, total) = (files::cached_bytes(&folder)?, files::disk_bytes(&folder)?);
        ensure!(cached > 2 * BOUND_BYTES, "fincore sees {cached} bytes");
        print!("of {} KiB: ", total >> 10);
        Ok(())
    })
}
