//! A spool folder that the agent cannot create or write to.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::MIB;
use crate::pipeline::Pipeline;
use crate::volume::{EXT4, FileSystem, Volume};

const NOBODY: u32 = 65534;

pub fn under_a_file() -> Result<()> {
    let volume = Volume::new(EXT4)?;
    Pipeline::run(&volume.data_folder(), 1, json!({}), |pipeline| {
        fs::write(volume.data_folder(), "")?;
        expect_refusal(pipeline, "create", "Not a directory")?;
        fs::remove_file(volume.data_folder())?;
        pipeline.deliver_all(&pipeline.agent.start()?)
    })
}

pub fn on_a_read_only_mount(kind: FileSystem) -> Result<()> {
    let volume = Volume::new(kind)?;
    Pipeline::run(&volume.data_folder(), 1, json!({}), |pipeline| {
        volume.set_read_only(true)?;
        expect_refusal(pipeline, "create", "Read-only file system")?;
        volume.set_read_only(false)?;
        pipeline.spool_more(&pipeline.agent.start()?, MIB)?;

        volume.set_read_only(true)?;
        expect_refusal(pipeline, "write to", "Read-only file system")?;
        // The backlog can still be looked at.
        pipeline.agent.spool(&["verify"])?;
        volume.set_read_only(false)?;
        pipeline.deliver_all(&pipeline.agent.start()?)
    })
}

pub fn without_permission() -> Result<()> {
    let volume = Volume::new(EXT4)?;
    Pipeline::run(&volume.data_folder(), 1, json!({}), |pipeline| {
        // The build folder may be closed to other users.
        let copy = pipeline.folder.path().join("spoolship");
        fs::copy(&pipeline.agent.program, &copy)?;
        (pipeline.agent.program, pipeline.agent.user) = (copy, Some(NOBODY));
        chown(pipeline.folder.path(), Some(NOBODY), None)?;

        expect_refusal(pipeline, "create", "Permission denied")?;
        chown(volume.path(), Some(NOBODY), None)?;
        pipeline.spool_more(&pipeline.agent.start()?, MIB)?;

        let spool = pipeline.agent.spool_folder();
        fs::set_permissions(&spool, Permissions::from_mode(0o500))?;
        expect_refusal(pipeline, "write to", "Permission denied")?;
        fs::set_permissions(&spool, Permissions::from_mode(0o700))?;
        pipeline.deliver_all(&pipeline.agent.start()?)
    })
}

/// Also adds lines, which must arrive once the fault is put right.
fn expect_refusal(pipeline: &mut Pipeline, action: &str, cause: &str) -> Result<()> {
    pipeline.log.append(MIB / 4)?;
    let (code, said) = pipeline.agent.spawn()?.exit()?;
    let folder = pipeline.agent.spool_folder();
    let message = format!("{action} the spool folder {}: {cause}", folder.display());
    ensure!(
        code == Some(1) && said.contains(&message),
        "expected exit 1 and `{message}`, got exit {code:?}"
    );
    Ok(())
}
