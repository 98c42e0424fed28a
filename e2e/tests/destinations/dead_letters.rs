//! What only root can show of the dead-letter commands.

use std::os::unix::fs::chown;

use anyhow::{Result, ensure};
use serde_json::json;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::standalone::Standalone;

use crate::Test;

const NOBODY: u32 = 65534;

pub const TESTS: &[Test] = &[("root_does_not_run_another_users_manifest", foreign_manifest)];

fn foreign_manifest(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| {
        let output = json!({"name": "out", "giveUpAfter": "1s", "file": {"path": "out/events"}});
        pipeline.configure(json!({"outputs": [output]}))?;
        let obstacle = pipeline.write("out", "")?;
        pipeline.log("app")?.append_lines(1)?;
        pipeline.spoolship(&["run", "pipeline.yaml", "--once"])?;
        std::fs::remove_file(&obstacle)?;

        chown(pipeline.path("data"), Some(NOBODY), None)?;
        let refused = pipeline.spoolship(&["dead-letters", "replay"]);
        let is_explained = |error: &anyhow::Error| format!("{error:#}").contains("user 65534");
        ensure!(refused.as_ref().is_err_and(is_explained), "{refused:?}");
        ensure!(!obstacle.exists(), "it wrote to the output");
        pipeline.spoolship(&["dead-letters", "replay", "--manifest", "pipeline.yaml"])?;
        pipeline.check_no_dead_letters()
    })
}
