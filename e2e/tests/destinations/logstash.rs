//! The Logstash output against Elastic's go-lumber, in `e2e/lab/lumber`.

use std::fs::{self, File, OpenOptions};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::agent::{Agent, poll};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::lines::{Log, Tally};
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::suite::seeded_rng;
use spoolship_e2e::{command, repository};

use crate::Test;

pub const TESTS: &[Test] = &[
    ("delivers_with_and_without_compression", compression),
    ("balances_and_outlives_a_killed_host", killed_host),
    ("waits_for_a_slow_server", slow_server),
    ("loses_nothing_to_kills", kills),
];

const HOSTS: [&str; 2] = ["127.0.0.1:5044", "127.0.0.1:5045"];
const LOAD_BYTES_PER_SECOND: u64 = 1 << 20;

pub fn lumber_program() -> Result<String> {
    let mut find = Command::new("bash");
    find.args(["-c", ". e2e/lab/env.sh && command -v lumber"]);
    let program = command::output(find.current_dir(repository()))?;
    Ok(program.trim().to_owned())
}

/// Killed when dropped.
struct Server {
    process: Child,
    printed: PathBuf,
}

impl Server {
    fn start(printed: PathBuf, address: &str, flags: &[&str]) -> Result<Self> {
        let log = printed.with_extension("log");
        let mut serve = Command::new("setpriv");
        serve.args(["--pdeathsig=KILL", &lumber_program()?, "serve"]);
        serve.args(flags).arg(address).stderr(File::create(&log)?);
        serve.stdout(
            OpenOptions::new()
                .append(true)
                .create_new(true)
                .open(&printed)?,
        );
        let process = serve.spawn()?;
        let server = Self { process, printed };
        poll("go-lumber to listen", || {
            Ok(fs::read_to_string(&log)?
                .contains("listening on")
                .then_some(()))
        })?;
        Ok(server)
    }

    fn wait_for_events(&self) -> Result<()> {
        poll("the server to get events", || {
            Ok((fs::metadata(&self.printed)?.len() > 500_000).then_some(()))
        })
    }

    fn add_to(&self, tally: &mut Tally) -> Result<()> {
        let text = fs::read_to_string(&self.printed)?;
        // A kill can cut a line short, whose window was then not acknowledged.
        for line in text.split_inclusive('\n').filter(|l| l.ends_with('\n')) {
            let event: Value = serde_json::from_str(line)?;
            ensure!(event["@metadata"]["beat"] == "spoolship", "no @metadata");
            tally.add(&event)?;
        }
        Ok(())
    }

    fn kill(&mut self) -> Result<()> {
        self.process.kill()?;
        Ok(self.process.wait().map(drop)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

fn configure(pipeline: &Standalone, logstash: Value, timeout: &str) -> Result<()> {
    let output = json!({"name": "relay", "logstash": logstash, "timeout": timeout});
    pipeline.configure(json!({"outputs": [output]}))
}

/// For an agent that has run since the log's first line.
fn wait_for_all_without_a_retry(agent: &Agent, log: &Log) -> Result<()> {
    let status = agent.wait_until("every line", |status| Ok(status.delivered(0)? == log.lines))?;
    let retries = agent.metric("spoolship_output_retries_total", "")?;
    ensure!(retries == 0.0, "{retries} retries");
    ensure!(status.last_error(0).is_empty(), "{}", status.last_error(0));
    Ok(())
}

fn check_arrived_once(server: &Server, log: &Log) -> Result<()> {
    let mut tally = log.tally();
    server.add_to(&mut tally)?;
    ensure!(tally.resends == 0, "{} resends", tally.resends);
    tally.check_has_first(log.lines)
}

fn compression(_: &Lab) -> Result<()> {
    [0, 1, 9].into_iter().try_for_each(|level| {
        Standalone::run(|pipeline| {
            let server = Server::start(pipeline.path("got"), HOSTS[0], &[])?;
            let logstash = json!({"hosts": [HOSTS[0]], "compressionLevel": level});
            configure(pipeline, logstash, "30s")?;
            let mut log = pipeline.log("app")?;
            log.append_lines(3000)?;
            wait_for_all_without_a_retry(&pipeline.start()?, &log)?;
            check_arrived_once(&server, &log)
        })
        .with_context(|| format!("level {level}"))
    })
}

fn killed_host(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| {
        let steady = Server::start(pipeline.path("steady"), HOSTS[0], &[])?;
        // It is slow, so that it dies with windows open.
        let mut doomed = Server::start(pipeline.path("doomed"), HOSTS[1], &["-delay=300ms"])?;
        configure(pipeline, json!({"hosts": HOSTS}), "30s")?;
        let (mut log, agent) = (pipeline.log("app")?, pipeline.start()?);
        let revived = log.under_load(LOAD_BYTES_PER_SECOND, || {
            steady.wait_for_events().and(doomed.wait_for_events())?;
            doomed.kill()?;
            let spooled = agent.status()?.spooled()?;
            agent.wait_until("delivery to go on", |s| Ok(s.delivered(0)? > spooled + 500))?;
            let revived = Server::start(pipeline.path("revived"), HOSTS[1], &[])?;
            revived.wait_for_events().map(|()| revived)
        })?;
        wait_for_all_without_a_retry(&agent, &log)?;
        let mut tally = log.tally().in_any_order();
        [steady, doomed, revived]
            .iter()
            .try_for_each(|server| server.add_to(&mut tally))?;
        print!("{} lines, {} resent: ", log.lines, tally.resends);
        tally.check_has_first(log.lines)
    })
}

fn slow_server(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| {
        let flags = ["-delay=5s", "-keepalive=200ms"];
        let server = Server::start(pipeline.path("got"), HOSTS[0], &flags)?;
        configure(pipeline, json!({"hosts": [HOSTS[0]]}), "2s")?;
        let mut log = pipeline.log("app")?;
        log.append_lines(50)?;
        wait_for_all_without_a_retry(&pipeline.start()?, &log)?;
        check_arrived_once(&server, &log)
    })
}

fn kills(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| {
        let server = Server::start(pipeline.path("got"), HOSTS[0], &[])?;
        configure(pipeline, json!({"hosts": [HOSTS[0]]}), "30s")?;
        let (mut log, mut rng) = (pipeline.log("app")?, seeded_rng()?);
        log.under_load(LOAD_BYTES_PER_SECOND / 2, || {
            (0..10).try_for_each(|_| {
                let mut agent = pipeline.start()?;
                agent.wait_until("a delivery", |status| Ok(status.delivered(0)? > 0))?;
                sleep(Duration::from_millis(rng.u64(..700)));
                agent.kill()
            })
        })?;
        pipeline.spoolship(&["run", "pipeline.yaml", "--once", "--timeout=1m"])?;
        // The server may serve a dead agent's connection after its successor's.
        let mut tally = log.tally().in_any_order();
        server.add_to(&mut tally)?;
        print!("{} lines, {} resent: ", log.lines, tally.resends);
        tally.check_has_first(log.lines)?;
        pipeline.spool_status()?.check_no_loss()
    })
}
