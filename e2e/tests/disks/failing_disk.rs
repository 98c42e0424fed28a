//! A device that fails writes or reads.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spoolship_e2e::agent::poll;
use spoolship_e2e::lines::Tally;

use crate::pipeline::Pipeline;
use crate::volume::{BTRFS, FileSystem, Volume};
use crate::{FRAME_BYTES, MIB, files};

const IO_ERRORS: &str = "spoolship_queue_io_errors_total";
const BLOCK_BYTES: usize = 4096;

/// The file system believes that it has room, and learns otherwise only when it writes back.
pub fn failed_sync(kind: FileSystem) -> Result<()> {
    let volume = Volume::thin(kind)?;
    Pipeline::run(&volume.data_folder(), 1, json!({}), |pipeline| {
        let agent = pipeline.agent.start()?;
        pipeline.spool_more(&agent, MIB)?;
        volume.limit_backing(2 * MIB)?;
        pipeline.log.append(8 * MIB)?;
        poll("a sync to fail", || {
            Ok((agent.metric(IO_ERRORS, "\"sync\"")? > 0.0).then_some(()))
        })?;
        agent.wait_until("the inputs to pause", |s| Ok(s.is_paused_by("")))?;

        // Either the agent goes on, or the file system has given up until it is mounted again.
        volume.limit_backing(100 * MIB)?;
        let errors = agent.metric(IO_ERRORS, "")?;
        let resumed = poll("the agent to try again", || {
            let resumed = agent.status()?.spooled()? == pipeline.log.lines;
            let hopeless = agent.metric(IO_ERRORS, "")? > errors + 4.0;
            Ok((resumed || hopeless).then_some(resumed))
        })?;
        let reported = agent.status()?.spooled()?;
        drop(agent);

        // The cache may hold what the device never got.
        volume.reboot()?;
        let mut kept = Tally::default();
        pipeline.agent.dump_into(&mut kept)?;
        kept.check_has_first(reported)?;
        pipeline.deliver_all(&pipeline.agent.start()?)?;
        print!("{}: ", if resumed { "resumed" } else { "remounted" });
        Ok(())
    })
}

/// btrfs answers EIO for a block that fails its checksum, until the block is written again.
pub fn unreadable_block() -> Result<()> {
    let volume = Volume::new(BTRFS)?;
    Pipeline::run(&volume.data_folder(), 1, json!({}), |pipeline| {
        pipeline.spool_more(&pipeline.agent.start()?, 14 * MIB)?;
        // This saves a checkpoint, so that no unreadable position makes a start read lines again.
        pipeline.agent.spool(&["repair"])?;
        let segments = files::segments(&pipeline.agent.spool_folder())?;
        spoil_middle_block(&volume, &segments[0])?;

        pipeline.outputs[0].bring_up()?;
        let agent = pipeline.agent.start()?;
        let stuck = agent.wait_until("the error and the advice", |status| {
            let error = status.0["outputs"][0]["lastError"].as_str().unwrap_or("");
            Ok(error.contains("Input/output error") && error.contains("--discard-unreadable"))
        })?;
        // It might pass, so it is no loss yet. Collection goes on.
        stuck.check_no_loss()?;
        ensure!(agent.metric(IO_ERRORS, "\"read\"")? > 0.0, "not counted");
        let before = pipeline.log.lines;
        pipeline.log.append(MIB)?;
        let added = pipeline.log.lines - before;
        agent.wait_until("more to be spooled", |s| Ok(s.spooled()? == added))?;
        drop(agent);

        for tool in ["verify", "repair"] {
            let error = pipeline.agent.spool(&[tool]).err();
            let said = error.with_context(|| format!("{tool} succeeded"))?;
            ensure!(said.to_string().contains("Input/output error"), "{said}");
        }
        pipeline.agent.spool(&["repair", "--discard-unreadable"])?;
        pipeline.agent.spool(&["verify"])?;
        pipeline.agent.drain()?;
        check_loss_is_small_and_counted(pipeline)
    })
}

fn spoil_middle_block(volume: &Volume, segment: &Path) -> Result<()> {
    let bytes = fs::read(segment)?;
    let mut blocks = bytes.chunks(BLOCK_BYTES);
    let block = blocks.nth(blocks.len() / 2).context("empty segment")?;
    volume.unmount()?;
    let image = fs::read(volume.image())?;
    let index = image.chunks(BLOCK_BYTES).position(|other| other == block);
    let offset = index.context("the block is not in the image")? * BLOCK_BYTES;
    let file = OpenOptions::new().write(true).open(volume.image())?;
    file.write_all_at(&[!block[0]], offset as u64)?;
    volume.mount()
}

fn check_loss_is_small_and_counted(pipeline: &mut Pipeline) -> Result<()> {
    let missing = pipeline.outputs[0].arrived()?.missing(pipeline.log.lines);
    let status = pipeline.agent.spool_status()?;
    status.check_no_loss_but("damaged")?;
    let (counted, missing) = (status.lost("damaged")?, missing.len() as u64);
    ensure!(
        counted == missing && missing > 0,
        "{missing} lines are missing, and {counted} counted"
    );
    // One block can touch two frames.
    let bytes = status.number("/lost/damaged/bytes")?;
    ensure!(bytes <= 2 * FRAME_BYTES, "one block cost {bytes} bytes");
    print!("{missing} of {} lines lost: ", pipeline.log.lines);
    Ok(())
}
