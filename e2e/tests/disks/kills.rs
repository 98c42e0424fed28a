//! SIGKILL under load. The page cache survives it, so this tests recovery and positions, not syncs.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spoolship_e2e::lines::Tally;

use crate::pipeline::{Commands, Pipeline};
use crate::{MIB, scratch_folder, seeded_rng};

const KILLS: u64 = 200;

pub fn leave_every_line_in_the_spool_once() -> Result<()> {
    let (data, mut rng) = (scratch_folder()?, seeded_rng()?);
    Pipeline::run(
        data.path(),
        1,
        json!({"flushInterval": "1ms"}),
        |pipeline| {
            let Pipeline { log, agent, .. } = pipeline;
            log.under_load(MIB, || {
                (0..KILLS).try_for_each(|index| {
                    let pause = Duration::from_micros(rng.u64(..30_000));
                    run_and_kill(agent, index % 4 == 3, pause)
                        .with_context(|| format!("kill {index}"))
                })
            })?;

            let running = agent.start()?;
            let all_read = running.wait_until("the rest to be spooled", |status| {
                Ok(status.depth(0)? >= log.lines)
            })?;
            all_read.check_no_loss()?;
            drop(running);
            let mut tally = Tally::default();
            agent.dump_into(&mut tally)?;
            tally.check_has_first(log.lines)?;
            let depth = agent.spool_status()?.depth(0)?;
            ensure!(depth == log.lines, "{} lines, depth {depth}", log.lines);
            agent.spool(&["verify"])?;
            print!("{KILLS} kills, {} lines: ", log.lines);
            Ok(())
        },
    )
}

fn run_and_kill(commands: &Commands, while_starting: bool, pause: Duration) -> Result<()> {
    let mut agent = commands.spawn()?;
    if !while_starting {
        agent = agent.ready()?;
        agent.wait_until("a commit", |status| Ok(status.spooled()? > 0))?;
    }
    sleep(pause);
    agent.check_alive()
}
