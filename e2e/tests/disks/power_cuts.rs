//! Power cuts under load.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::json;
use spoolship_e2e::lines::Tally;

use crate::pipeline::Pipeline;
use crate::volume::{FileSystem, Volume};
use crate::{MIB, is_soak, seeded_rng};

const LOAD_BYTES_PER_SECOND: u64 = 2 * MIB;
/// After so many cuts the spool must give up its lines with the log gone.
const CUTS_PER_SERIES: u64 = 5;

pub fn while_delivering(kind: FileSystem) -> Result<()> {
    // The smallest spool has the smallest segments, so they come and go all the time.
    run(kind, "8Mi", true)
}

pub fn with_the_output_down(kind: FileSystem) -> Result<()> {
    run(kind, "32Mi", false)
}

struct Run<'a> {
    volume: &'a Volume,
    pipeline: &'a mut Pipeline,
    delivering: bool,
    rng: Rng,
    /// Every line seen in the output or in the spool: all that has been spooled so far.
    spooled: Tally,
    torn_tails: u64,
}

fn run(kind: FileSystem, max_size: &str, delivering: bool) -> Result<()> {
    let volume = Volume::new(kind)?;
    let spool = json!({"maxSize": max_size, "flushInterval": "1ms"});
    Pipeline::run(&volume.data_folder(), 1, spool, |pipeline| {
        let mut run = Run {
            volume: &volume,
            pipeline,
            delivering,
            rng: seeded_rng()?,
            spooled: Tally::default(),
            torn_tails: 0,
        };
        let series = if is_soak() { 10 } else { 1 };
        for index in 0..series {
            run.series().with_context(|| format!("series {index}"))?;
        }
        let agent = run.pipeline.agent.start()?;
        run.pipeline.deliver_all(&agent)?;
        let (cuts, tally) = (series * CUTS_PER_SERIES, &run.pipeline.outputs[0].tally);
        let (lines, resends, torn) = (tally.count(), tally.resends, run.torn_tails);
        print!("{cuts} cuts, {lines} lines, {resends} resent, {torn} torn tails: ");
        Ok(())
    })
}

impl Run<'_> {
    fn series(&mut self) -> Result<()> {
        match self.delivering {
            true => self.pipeline.outputs[0].bring_up()?,
            false => self.pipeline.outputs[0].take_down()?,
        }
        let first_line = self.spooled.count();
        for index in 0..CUTS_PER_SERIES {
            // One cut of each series falls in the recovery from the one before.
            let reported = self.cut(index == 2, index == 0);
            let checked = reported.and_then(|reported| self.check_survivors(reported));
            checked.with_context(|| format!("cut {index}"))?;
        }
        if self.delivering {
            let status = self.pipeline.agent.spool_status()?;
            let oldest = status.number("/segments/0/firstSequence");
            let removed = oldest.map_or(true, |oldest| oldest > first_line);
            ensure!(removed, "no segment was removed, so too little was tested");
        }
        self.drain_without_the_log()
    }

    /// Returns how many lines the agent had by then reported as spooled, in this run and before.
    fn cut(&mut self, while_starting: bool, long: bool) -> Result<u64> {
        let pause_ms = match (while_starting, long) {
            (true, _) => self.rng.u64(..20),
            // Cursors are saved and segments removed twice a second.
            (_, true) => self.rng.u64(1000..1200),
            _ => self.rng.u64(..700),
        };
        let Pipeline { log, agent, .. } = &mut *self.pipeline;
        let reported = log.under_load(LOAD_BYTES_PER_SECOND, || {
            let mut agent = agent.spawn()?;
            if !while_starting {
                agent = agent.ready()?;
                agent.wait_until("a commit", |status| Ok(status.spooled()? > 0))?;
            }
            self.volume.cut_power(|| {
                sleep(Duration::from_millis(pause_ms));
                let status = (!while_starting).then(|| agent.status()).transpose()?;
                agent.kill()?;
                status.map_or(Ok(0), |status| status.check_no_loss().and(status.spooled()))
            })
        })?;
        self.volume.reboot()?;
        Ok(self.spooled.count() + reported)
    }

    /// Uses only the tools that read, so the recovery is left to the next start.
    fn check_survivors(&mut self, reported: u64) -> Result<()> {
        self.collect()?;
        let agent = &self.pipeline.agent;
        agent.dump_into(&mut self.spooled)?;
        self.spooled.check_has_first(reported)?;
        let findings = agent.spool(&["verify"])?;
        self.torn_tails += u64::from(findings.contains("unfinished commit"));
        agent.spool_status()?.check_no_loss()
    }

    fn collect(&mut self) -> Result<&Tally> {
        self.pipeline.outputs[0].collect(|event| self.spooled.add(event).map(drop))
    }

    fn drain_without_the_log(&mut self) -> Result<()> {
        let hidden = self.pipeline.folder.path().join("hidden");
        fs::rename(&self.pipeline.log.path, &hidden)?;
        self.pipeline.outputs[0].bring_up()?;
        self.pipeline.agent.drain()?;
        let due = self.spooled.count();
        self.collect()?.check_has_first(due)?;
        self.pipeline.agent.spool_status()?.check_no_loss()?;
        Ok(fs::rename(&hidden, &self.pipeline.log.path)?)
    }
}
