//! The beats input, with the client of Elastic's go-lumber, which is Filebeat's.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::agent::Agent;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::pki::Identity;
use spoolship_e2e::standalone::Standalone;

use crate::Test;
use crate::logstash::lumber_program;
use crate::senders::{Kills, Ledger};

pub const TESTS: &[Test] = &[
    ("takes_pipelined_and_compressed_windows", framings),
    ("demands_a_client_certificate", certificates),
    ("keeps_a_sender_waiting_past_its_timeout", keepalives),
    ("spooled_outlives_kills", spooled),
    ("delivered_outlives_the_spool", delivered),
];

const ADDRESS: &str = "127.0.0.1:5044";

fn input() -> Value {
    json!({"name": "beats", "beats": {"port": 5044}})
}

fn lumber(flags: &[&str]) -> Result<Command> {
    let mut send = Command::new("setpriv");
    send.args(["--pdeathsig=KILL", &lumber_program()?, "send"]);
    send.args(flags).arg(ADDRESS);
    send.stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(send)
}

fn lines(numbers: Range<u64>) -> String {
    let padding = "x".repeat(200);
    let line = |n| format!("{{\"message\":\"{n}\",\"padding\":\"{padding}\"}}\n");
    numbers.map(line).collect()
}

fn start_agent(pipeline: &Standalone, input: Value) -> Result<Agent> {
    let outputs = json!([{"name": "out", "file": {"path": pipeline.path("out/events")}}]);
    pipeline.configure(json!({"inputs": [input], "outputs": outputs}))?;
    pipeline.start()
}

fn start_sending(pipeline: &Standalone, numbers: Range<u64>, flags: &[&str]) -> Result<Child> {
    let events = File::open(pipeline.write("to-send", lines(numbers))?)?;
    Ok(lumber(flags)?.stdin(events).spawn()?)
}

fn check_acknowledged(sender: Child, count: u64) -> Result<()> {
    let output = sender.wait_with_output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "go-lumber failed: {said}");
    let totals = String::from_utf8(output.stdout)?;
    let total = totals.lines().last().context("nothing acknowledged")?;
    ensure!(total == count.to_string(), "{total} acknowledged");
    Ok(())
}

fn check_arrived_in_order(pipeline: &Standalone, agent: &Agent, count: u64) -> Result<()> {
    agent.wait_until("every event", |status| Ok(status.delivered(0)? >= count))?;
    let mut arrived = Vec::new();
    for line in fs::read_to_string(pipeline.path("out/events"))?.lines() {
        arrived.push(serde_json::from_str::<Value>(line)?["message"].clone());
    }
    let expected = (0..count).map(|n| json!(n.to_string()));
    ensure!(arrived.into_iter().eq(expected), "other events arrived");
    Ok(())
}

fn framings(_: &Lab) -> Result<()> {
    const EACH: u64 = 5000;
    let cases = [
        ["-window=2048", "-compression=3", "-pipelining=2"],
        ["-window=2048", "-compression=0", "-pipelining=0"],
        ["-window=10", "-compression=9", "-pipelining=50"],
    ];
    Standalone::run(|pipeline| {
        let agent = start_agent(pipeline, input())?;
        for (case, flags) in (0..).zip(cases) {
            let sender = start_sending(pipeline, case * EACH..(case + 1) * EACH, &flags)?;
            check_acknowledged(sender, EACH).context(flags.join(" "))?;
        }
        check_arrived_in_order(pipeline, &agent, cases.len() as u64 * EACH)
    })
}

fn certificates(lab: &Lab) -> Result<()> {
    let server = Identity::issue(lab, "beats", "agent")?;
    let known = Identity::issue(lab, "beats", "filebeat")?;
    let stranger = Identity::issue(lab, "not-beats", "filebeat")?;
    Standalone::run(|pipeline| {
        let mut input = input();
        input["beats"]["tls"] = json!({
            "certificate": {"file": server.certificate},
            "key": {"file": server.key},
            "clientCa": {"file": server.ca},
        });
        let agent = start_agent(pipeline, input)?;
        let send = |identity: Option<&Identity>| {
            let mut flags = vec![format!("-ca={}", server.ca.display())];
            if let Some(identity) = identity {
                flags.push(format!("-certificate={}", identity.certificate.display()));
                flags.push(format!("-key={}", identity.key.display()));
            }
            let flags: Vec<_> = flags.iter().map(String::as_str).collect();
            check_acknowledged(start_sending(pipeline, 0..1000, &flags)?, 1000)
        };
        ensure!(send(None).is_err(), "a sender needed no certificate");
        ensure!(send(Some(&stranger)).is_err(), "a stranger was let in");
        send(Some(&known))?;
        check_arrived_in_order(pipeline, &agent, 1000)
    })
}

fn keepalives(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| {
        let obstacle = pipeline.write("out", "")?;
        let mut input = input();
        input["acknowledge"] = "Delivered".into();
        let agent = start_agent(pipeline, input)?;
        let mut sender = start_sending(pipeline, 0..300, &["-timeout=4s", "-pipelining=2"])?;
        agent.wait_until("a backlog", |status| Ok(status.depth(0)? > 0))?;
        thread::sleep(Duration::from_secs(6));
        ensure!(sender.try_wait()?.is_none(), "the sender did not wait");
        fs::remove_file(obstacle)?;
        check_acknowledged(sender, 300)?;
        check_arrived_in_order(pipeline, &agent, 300)
    })
}

/// One client after another. None sends again what an earlier one did, so that only the agent can
/// make a promise good.
fn send(ledger: &Ledger) -> Result<()> {
    let mut client = lumber(&["-window=50", "-pipelining=8"])?;
    client.stdin(Stdio::piped()).stderr(Stdio::null());
    for first in (0..).map(|n| n << 32).take_while(|_| !ledger.is_over()) {
        let mut sender = client.spawn()?;
        let (events, totals) = (sender.stdin.take(), sender.stdout.take());
        let (events, totals) = events.zip(totals).context("no pipes")?;
        thread::scope(|scope| {
            scope.spawn(|| feed(events, first, ledger));
            let mut promised = first;
            BufReader::new(totals).lines().try_for_each(|total| {
                let end = first + total?.parse::<u64>()?;
                ledger.promise(std::mem::replace(&mut promised, end)..end);
                anyhow::Ok(())
            })
        })?;
        sender.wait()?;
    }
    Ok(())
}

fn feed(mut events: ChildStdin, mut next: u64, ledger: &Ledger) {
    while !ledger.is_over() && events.write_all(lines(next..next + 50).as_bytes()).is_ok() {
        next += 50;
        thread::sleep(Duration::from_millis(20));
    }
}

fn spooled(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| Kills::spooled(input()).lose_nothing(pipeline, send))
}

fn delivered(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| Kills::delivered(input()).lose_nothing(pipeline, send))
}
