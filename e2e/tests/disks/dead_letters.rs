//! Dead letters through power cuts and on a full disk. The output gives up while it is down.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::agent::Agent;
use spoolship_e2e::command;
use spoolship_e2e::lines::Tally;

use crate::pipeline::Pipeline;
use crate::volume::{FileSystem, Volume};
use crate::{is_soak, seeded_rng};

const KIB: u64 = 1 << 10;

fn run(volume: &Volume, test: impl FnOnce(&mut Pipeline) -> Result<()>) -> Result<()> {
    Pipeline::run(&volume.data_folder(), 1, json!({}), |pipeline| {
        let path = pipeline.folder.path().join("pipeline.yaml");
        let mut manifest: Value = serde_json::from_slice(&fs::read(&path)?)?;
        manifest["spec"]["outputs"][0]["giveUpAfter"] = "1s".into();
        fs::write(path, manifest.to_string())?;
        test(pipeline)
    })
}

fn letters(pipeline: &Pipeline, arguments: &[&str]) -> Result<Vec<Value>> {
    let arguments = [&["dead-letters"], arguments, &["-o", "json"]].concat();
    let lines = command::output(&mut pipeline.agent.command(&arguments))?;
    let lines = lines.lines().map(|line| Ok(serde_json::from_str(line)?));
    lines.collect()
}

fn wait_for_letters(agent: &Agent, count: u64) -> Result<()> {
    let has_them = |held: u64| held >= count;
    let status = agent.wait_until("dead letters", |status| {
        Ok(status.number("/outputs/0/deadLetters").is_ok_and(has_them))
    });
    status.map(drop)
}

pub fn through_power_cuts(kind: FileSystem) -> Result<()> {
    let (volume, mut rng) = (Volume::new(kind)?, seeded_rng()?);
    run(&volume, |pipeline| {
        let mut held = 0;
        for _ in 0..if is_soak() { 10 } else { 2 } {
            let Pipeline { log, agent, .. } = &mut *pipeline;
            let reported = log.under_load(200 * KIB, || {
                let mut agent = agent.start()?;
                wait_for_letters(&agent, held + 1)?;
                volume.cut_power(|| {
                    sleep(Duration::from_millis(rng.u64(..600)));
                    let status = agent.status()?;
                    agent.kill()?;
                    status.number("/outputs/0/deadLetters")
                })
            })?;
            volume.reboot()?;
            held = letters(pipeline, &["list"])?.len() as u64;
            ensure!(held >= reported, "{held} of {reported} letters are left");
        }
        let mut agent = pipeline.agent.start()?;
        wait_for_letters(&agent, pipeline.log.lines)?;
        agent.wait_until("depth 0", |status| Ok(status.depth(0)? == 0))?;
        let mut tally = Tally::default();
        for letter in letters(pipeline, &["list"])? {
            tally.add(&letter["event"])?;
        }
        tally.check_has_first(pipeline.log.lines)?;
        ensure!(tally.resends == 0, "{} letters are doubled", tally.resends);

        pipeline.outputs[0].bring_up()?;
        letters(pipeline, &["replay"])?;
        volume.cut_power(|| agent.kill())?;
        volume.reboot()?;
        ensure!(letters(pipeline, &["list"])?.is_empty(), "letters are back");
        (pipeline.outputs[0].arrived()?).check_has_first(pipeline.log.lines)?;
        pipeline.agent.spool_status()?.check_no_loss()
    })
}

pub fn on_a_full_disk(kind: FileSystem) -> Result<()> {
    let volume = Volume::new(kind)?;
    run(&volume, |pipeline| {
        let agent = pipeline.agent.start()?;
        pipeline.spool_more(&agent, 200 * KIB)?;
        wait_for_letters(&agent, pipeline.log.lines)?;
        volume.fill()?;
        let first = &letters(pipeline, &["list", "--limit=1"])?[0];
        let id = first["id"].as_str().unwrap_or_default();
        pipeline.outputs[0].bring_up()?;
        letters(pipeline, &["replay", "--id", id])?;
        agent.stop()?;
        pipeline.outputs[0].take_down()?;
        volume.remove_strangers()?;

        // These lines are in the spool when the disk fills, and are rejected after that.
        let path = pipeline.folder.path().join("pipeline.yaml");
        let manifest = fs::read_to_string(&path)?;
        fs::write(&path, manifest.replace("\"1s\"", "\"1h\""))?;
        let mut agent = pipeline.agent.start()?;
        let before = pipeline.log.lines;
        pipeline.log.append(8 * KIB)?;
        let waiting = pipeline.log.lines - before;
        agent.wait_until("a backlog", |status| Ok(status.depth(0)? == waiting))?;
        agent.kill()?;
        agent.exit()?;
        fs::write(&path, manifest)?;
        volume.fill()?;
        let agent = pipeline.agent.start()?;
        wait_for_letters(&agent, pipeline.log.lines - 1)?;

        agent.stop()?;
        volume.fill()?;
        pipeline.outputs[0].bring_up()?;
        letters(pipeline, &["replay"])?;
        ensure!(letters(pipeline, &["list"])?.is_empty(), "letters are left");
        (pipeline.outputs[0].arrived()?).check_has_first(pipeline.log.lines)
    })
}
