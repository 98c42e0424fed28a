//! `kubectl spoolship`, through kubectl.

mod access;
mod letters;
mod proxy;

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::kubectl::text;
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::plugin::Outcome;
use spoolship_e2e::wait::wait_for;

use super::{DEAD_BROKER, Scene};
use crate::Test;

pub const TESTS: &[Test] = &[
    (
        "a_backlog_is_shown_and_dumped",
        a_backlog_is_shown_and_dumped,
    ),
    (
        "dead_letters_are_listed_replayed_and_purged",
        letters::are_listed_replayed_and_purged,
    ),
];

/// The first is more than a pipe holds.
const LINES: [u64; 2] = [2000, 50];

fn a_backlog_is_shown_and_dumped(lab: &Lab) -> Result<()> {
    let mut scene = Scene::start(lab, "seen", DEAD_BROKER, json!({}))?;
    for (writer, count) in scene.writers.iter_mut().zip(LINES) {
        writer.write(lab, count)?;
    }
    status_shows_each_node(lab)?;
    dump_filters_on_the_nodes(&scene)?;
    mistakes_are_named(lab)?;
    access::the_documented_roles_suffice(lab)?;
    access::credentials_are_found_as_kubectl_finds_them(lab)?;
    proxy::it_is_used_unless_no_proxy_says_otherwise(lab)?;
    a_silent_node_is_unknown(&scene)?;

    let mut watch = spawn(lab, "status seen --watch --interval 1s -o json")?;
    let mut rounds = BufReader::new(watch.stdout.take().context("no pipe")?).lines();
    let mut next_total = || {
        let round: Value = serde_json::from_str(&rounds.next().context("it ended")??)?;
        anyhow::Ok(round["pipelines"][0]["totals"][0]["depthEvents"].as_u64())
    };
    ensure!(next_total()? == Some(2050));
    scene.correct_the_broker()?;
    scene.wait_for_lines(LINES)?;
    while next_total()? != Some(0) {}
    drop(rounds);
    finish(watch)?.expect(0, &[])?;
    ensure!(lab.plugin("dump seen")?.stdout.is_empty());
    Ok(())
}

fn status_shows_each_node(lab: &Lab) -> Result<()> {
    wait_for("the backlog and its cause to show", || {
        let status = lab.plugin("status seen -o json")?.json()?;
        let pipeline = &status["pipelines"][0];
        for (index, count) in LINES.into_iter().enumerate() {
            let (node, name) = (&pipeline["nodes"][index], NODES[index]);
            let output = &node["outputs"][0];
            let is_shown = output["depthEvents"] == count && output["lastError"].is_string();
            ensure!(node["node"] == name && is_shown, "{status}");
        }
        ensure!(pipeline["totals"][0]["depthEvents"] == 2050, "{status}");
        Ok(())
    })?;
    let all = lab.plugin("status")?.stdout;
    let rows = [
        "Pipeline seen, 2 nodes",
        "node1 kafka 2000",
        "node2 kafka 50",
        "TOTAL kafka 2050",
    ];
    ensure!(rows.iter().all(|row| has_row(&all, row)), "{all}");
    ensure!(all.contains(": output kafka: "), "{all}");
    wait_for("the nodes' errors to be merged", || {
        let said = lab.plugin("status seen")?.stdout;
        ensure!(said.contains("node1, node2: output kafka: "), "{said}");
        Ok(())
    })?;
    let one = lab.plugin("status seen --node node2")?.stdout;
    ensure!(
        has_row(&one, "TOTAL kafka 50") && !one.contains("node1"),
        "{one}"
    );
    Ok(())
}

fn dump_filters_on_the_nodes(scene: &Scene) -> Result<()> {
    let (lab, line) = (scene.lab, scene.writers[0].line);
    for (options, counts) in [
        ("-n shop --output kafka --since 1h", LINES),
        ("--pod seen-node2", [0, 50]),
        ("--node node2", [0, 50]),
        ("--namespace other --pod seen-node2", [0, 0]),
        ("--until 1h", [0, 0]),
    ] {
        let events = lab.plugin(&format!("dump seen {options}"))?.json_lines()?;
        for (node, count) in NODES.into_iter().zip(counts) {
            let own = events.iter().filter(|event| event["host"]["name"] == node);
            let mut dumped: Vec<_> = own.map(|e| text(e, "/message")).collect::<Result<_>>()?;
            let mut written: Vec<_> = (1..=count).map(line).collect();
            dumped.sort_unstable();
            written.sort_unstable();
            ensure!(dumped == written, "{options}: {} of {node}", dumped.len());
        }
    }
    ensure!(lab.plugin("dump seen --limit 2020")?.json_lines()?.len() == 2020);

    let mut dump = spawn(lab, "dump seen")?;
    dump.stdout
        .take()
        .context("no pipe")?
        .read_exact(&mut [0])?;
    let ended = finish(dump)?.expect(0, &[])?;
    ensure!(ended.stderr.is_empty(), "{ended:?}");
    // A dump that stayed would hold memory of the agent's container for good.
    wait_for("the dumps to end on the nodes", || {
        let processes = std::fs::read_dir("/proc")?.flatten();
        let is_dump = |path: std::path::PathBuf| {
            let read = |file| std::fs::read_to_string(path.join(file)).unwrap_or_default();
            read("cmdline").contains("--attached\0spool\0dump")
                && read("mountinfo").contains("/seen ")
        };
        ensure!(!processes.map(|entry| entry.path()).any(is_dump));
        Ok(())
    })
}

fn mistakes_are_named(lab: &Lab) -> Result<()> {
    for (words, code, said) in [
        ("status unseen", 1, "no pipeline named unseen"),
        ("dump seen --node node9", 1, "node named node9"),
        ("status seen -n shop", 1, "--agent-namespace"),
        ("dump seen --output kafak", 2, "it has: kafka"),
        ("dead-letters list seen --reason big", 2, "too_large"),
        ("dead-letters purge", 2, "name one pipeline"),
    ] {
        lab.try_plugin(words)?.expect(code, &[said])?;
    }
    Ok(())
}

/// The API server reaches no pod, and of the kubelets only the first.
fn a_silent_node_is_unknown(scene: &Scene) -> Result<()> {
    let rules = [
        "OUTPUT --protocol tcp --dport 9598".into(),
        "OUTPUT --protocol tcp --dport 10250 --destination 10.200.0.12".into(),
    ];
    let run = |words| {
        let outcome = scene
            .lab
            .try_plugin(&format!("{words} seen --request-timeout 10s"))?;
        outcome.expect(1, &["1 of 2 nodes", "node2: no answer"])
    };
    let commands = [
        "status",
        "dump",
        "dead-letters replay",
        "dead-letters purge --yes",
    ];
    let outcomes: Vec<_> = scene.lab.while_dropping(&rules, || {
        thread::scope(|scope| {
            let threads = commands.map(|words| scope.spawn(move || run(words)));
            threads
                .into_iter()
                .map(|t| t.join().ok().context("it panicked")?)
                .collect()
        })
    })?;
    let table = &outcomes[0].stdout;
    let rows = [
        "node1 kafka 2000",
        "node2 - unknown unknown",
        "TOTAL kafka >=2000",
    ];
    ensure!(rows.iter().all(|row| has_row(table, row)), "{table}");
    ensure!(outcomes[1].json_lines()?.len() == 2000);
    Ok(())
}

/// Whether a line starts with these cells.
fn has_row(table: &str, cells: &str) -> bool {
    let cells: Vec<_> = cells.split(' ').collect();
    (table.lines()).any(|line| Vec::from_iter(line.split_whitespace()).starts_with(&cells))
}

fn spawn(lab: &Lab, words: &str) -> Result<Child> {
    let mut command = lab.plugin_command(words)?;
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    Ok(command.stderr(Stdio::piped()).spawn()?)
}

fn finish(child: Child) -> Result<Outcome> {
    Ok(child.wait_with_output()?.into())
}
