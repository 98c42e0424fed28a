//! What the kill tests of all network inputs share: everything but the sender.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use spoolship_e2e::agent::{Agent, poll};
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::suite::seeded_rng;

mod sink;

use sink::Sink;

/// Time for an acknowledgement that comes too early to reach the sender, or its broker's disk.
const OUTAGE: Duration = Duration::from_millis(1200);

/// What a sender was promised. An event's `message` is its number, and perhaps a space and more.
#[derive(Default)]
pub struct Ledger {
    promised: Mutex<BTreeSet<u64>>,
    is_over: AtomicBool,
}

impl Ledger {
    /// These events must arrive: the agent has acknowledged them, or a broker holds them for it.
    pub fn promise(&self, numbers: impl IntoIterator<Item = u64>) {
        let mut promised = self.promised.lock().unwrap_or_else(|e| e.into_inner());
        promised.extend(numbers);
    }

    /// The sender returns once this is true.
    pub fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    fn promised(&self) -> BTreeSet<u64> {
        let promised = self.promised.lock();
        promised.unwrap_or_else(|e| e.into_inner()).clone()
    }
}

pub struct Kills {
    /// The input, with its name and kind. `acknowledge` is added.
    pub input: Value,
    pub acknowledge: &'static str,
    /// Whether the data folder is deleted at each kill.
    pub wipes: bool,
    /// Every other kill, from the first, comes after an outage of the output.
    pub count: usize,
}

impl Kills {
    pub fn spooled(input: Value) -> Self {
        Self {
            input,
            acknowledge: "Spooled",
            wipes: false,
            count: 4,
        }
    }

    pub fn delivered(input: Value) -> Self {
        Self {
            acknowledge: "Delivered",
            wipes: true,
            ..Self::spooled(input)
        }
    }

    /// `send` runs on a thread of its own, from before the first agent starts. It sends without
    /// end, a few thousand events a second at most, and outlives the agents.
    pub fn lose_nothing(
        &self,
        pipeline: &Standalone,
        send: impl FnOnce(&Ledger) -> Result<()> + Send,
    ) -> Result<()> {
        let mut outcome = self.run(pipeline, send)?;
        let waited = poll("every promised event", || {
            outcome.agent.check_alive()?;
            Ok(outcome.missing().is_empty().then_some(()))
        });
        let missing = outcome.missing();
        let (count, first) = (missing.len(), missing.first());
        waited.map_err(|error| anyhow!("{error:#}: {count} are missing, from {first:?}"))?;
        let (promised, resent) = (outcome.promised.len(), outcome.sink.duplicates());
        print!("{promised} promised, {resent} duplicates: ");
        outcome.agent.status()?.check_no_loss()?;
        outcome.agent.stop()
    }

    /// Returns with the sender finished and a last agent running.
    pub fn run(
        &self,
        pipeline: &Standalone,
        send: impl FnOnce(&Ledger) -> Result<()> + Send,
    ) -> Result<Outcome> {
        let (sink, ledger) = (Sink::start()?, Ledger::default());
        let mut input = self.input.clone();
        input["acknowledge"] = self.acknowledge.into();
        let output = json!({"hosts": [sink.address()], "compressionLevel": 0});
        let outputs = json!([{"name": "sink", "logstash": output}]);
        pipeline.configure(json!({"inputs": [input], "outputs": outputs}))?;
        let agent = thread::scope(|scope| {
            let sender = scope.spawn(|| send(&ledger));
            let agent = self.kill_agents(pipeline, &sink);
            ledger.is_over.store(true, SeqCst);
            sender
                .join()
                .map_err(|_| anyhow!("the sender panicked"))??;
            agent
        })?;
        let promised = ledger.promised();
        ensure!(!promised.is_empty(), "the sender was promised nothing");
        Ok(Outcome {
            agent,
            sink,
            promised,
        })
    }

    fn kill_agents(&self, pipeline: &Standalone, sink: &Sink) -> Result<Agent> {
        let mut rng = seeded_rng()?;
        for kill in 0..self.count {
            let mut agent = start_flowing(pipeline)?;
            thread::sleep(Duration::from_millis(rng.u64(..400)));
            let has_outage = kill % 2 == 0;
            if has_outage {
                sink.set_down(true);
                thread::sleep(OUTAGE);
            }
            agent.wait_until("a backlog", |status| {
                Ok(status.depth(0)? > 0 && (!has_outage || sink.is_holding()))
            })?;
            agent.kill()?;
            agent.exit()?;
            if has_outage {
                let backlog = pipeline.spool_status()?.depth(0)?;
                ensure!(backlog > 0, "no backlog at kill {kill}");
            }
            if self.wipes {
                fs::remove_dir_all(pipeline.path("data"))?;
            }
            sink.set_down(false);
        }
        start_flowing(pipeline)
    }
}

fn start_flowing(pipeline: &Standalone) -> Result<Agent> {
    let agent = pipeline.start()?;
    agent.wait_until("events to flow", |status| {
        Ok(status.spooled()? > 0 && status.delivered(0)? > 0)
    })?;
    Ok(agent)
}

pub struct Outcome {
    pub agent: Agent,
    sink: Sink,
    promised: BTreeSet<u64>,
}

impl Outcome {
    /// What was promised and has not arrived so far.
    pub fn missing(&self) -> Vec<u64> {
        self.sink.lacks(&self.promised)
    }
}
