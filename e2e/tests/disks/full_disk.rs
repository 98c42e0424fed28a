//! A disk with no room left.
//!
//! Of two outputs, the second stays down at first. Its backlog keeps the disk full while the first
//! drains and has its progress recorded.

use anyhow::{Result, ensure};
use serde_json::json;
use spoolship_e2e::agent::{Agent, Status, poll};

use crate::MIB;
use crate::pipeline::Pipeline;
use crate::volume::{FileSystem, Volume};

pub fn filled_by_the_spool(kind: FileSystem) -> Result<()> {
    let volume = Volume::new(kind)?;
    volume.leave_free(6 * MIB)?;
    Pipeline::run(&volume.data_folder(), 2, json!({}), |pipeline| {
        let agent = pipeline.agent.start()?;
        pipeline.log.append(12 * MIB)?;
        wait_for_pause(&agent)?;
        // The commit that did not fit holds up to three batches.
        let left = volume.available_bytes()?;
        ensure!(left < 3 * MIB, "paused with {left} bytes free");
        let agent = drain_first_and_restart(pipeline, agent, || Ok(()))?;
        // The rest of the log has to pass through the room that delivery frees.
        pipeline.deliver_all(&agent)?;
        agent.stop()
    })
}

pub fn filled_by_a_stranger(kind: FileSystem) -> Result<()> {
    let volume = Volume::new(kind)?;
    Pipeline::run(&volume.data_folder(), 2, json!({}), |pipeline| {
        let agent = pipeline.agent.start()?;
        let backlog = pipeline.spool_more(&agent, 2 * MIB)?.spooled()?;
        volume.fill()?;
        pipeline.log.append(4 * MIB)?;
        wait_for_pause(&agent)?;
        let agent = drain_first_and_restart(pipeline, agent, || volume.fill())?;

        pipeline.outputs[1].bring_up()?;
        poll("the second output to drain", || {
            Ok(pipeline.outputs[1]
                .arrived()?
                .has(backlog - 1)
                .then_some(()))
        })?;
        poll("the delivered segment to be removed", || {
            let status = pipeline.agent.spool_status()?;
            let oldest = status.number("/segments/0/firstSequence");
            Ok(oldest.map_or(true, |oldest| oldest > 0).then_some(()))
        })?;
        volume.remove_strangers()?;
        pipeline.deliver_all(&agent)?;

        resumes_when_the_stranger_leaves(&volume, pipeline, agent)
    })
}

/// With nothing of its own to free, the agent can only wait. It stops and starts meanwhile.
fn resumes_when_the_stranger_leaves(
    volume: &Volume,
    pipeline: &mut Pipeline,
    agent: Agent,
) -> Result<()> {
    agent.stop()?;
    volume.fill()?;
    pipeline.agent.start()?.stop()?;
    pipeline.log.append(4 * MIB)?;
    let agent = pipeline.agent.start()?;
    wait_for_pause(&agent)?;
    volume.remove_strangers()?;
    pipeline.deliver_all(&agent)?;
    let blocked = agent.metric("spoolship_queue_blocked_seconds_total", "")?;
    ensure!(blocked > 0.0, "the pause is not in the metrics");
    agent.stop()
}

fn wait_for_pause(agent: &Agent) -> Result<Status> {
    agent.wait_until("the inputs to pause", |status| {
        Ok(status.is_paused_by("the disk is full") && status.number("/inputs/0/lagBytes")? > 0)
    })
}

/// `top_up` takes any room that the agent has given up.
fn drain_first_and_restart(
    pipeline: &mut Pipeline,
    agent: Agent,
    top_up: impl Fn() -> Result<()>,
) -> Result<Agent> {
    pipeline.outputs[0].bring_up()?;
    agent.wait_until("the first output to drain", |s| Ok(s.depth(0)? == 0))?;
    poll("its cursor to be recorded", || {
        let status = pipeline.agent.spool_status()?;
        Ok((status.depth(0)? == 0).then_some(()))
    })?;
    let spooled = wait_for_pause(&agent)?.spooled()?;
    drop(agent);
    pipeline.outputs[0].arrived()?.check_has_first(spooled)?;

    top_up()?;
    let agent = pipeline.agent.start()?;
    wait_for_pause(&agent)?;
    let status = agent.wait_until("depth 0 after the restart", |s| Ok(s.depth(0)? == 0))?;
    let (kept, due) = (status.depth(1)?, spooled + status.spooled()?);
    ensure!(kept == due, "{kept} events kept of {due} spooled");
    let resends = pipeline.outputs[0].arrived()?.resends;
    ensure!(resends == 0, "{resends} events were sent again");
    Ok(agent)
}
