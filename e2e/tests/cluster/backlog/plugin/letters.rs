//! Dead letters through the plugin. Every second line is too large for the topic.

use std::fs;
use std::io::{BufRead, BufReader, Write};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use spoolship_e2e::kafka::LAB_BROKER;
use spoolship_e2e::kubectl::text;
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::plugin::Outcome;
use spoolship_e2e::wait::wait_for;

use super::{finish, has_row, spawn};
use crate::backlog::{DEAD_BROKER, Scene};

const NAME: &str = "letters";
const SMALL_TOPIC: &str = "letters-small";

fn line(number: u64) -> String {
    let padding = "x".repeat(if number.is_multiple_of(2) { 8000 } else { 1 });
    format!("{number} stdout \x1b[2J\u{9b}2J {padding}")
}

pub fn are_listed_replayed_and_purged(lab: &Lab) -> Result<()> {
    let outputs = json!([
        {"name": "kafka", "kafka": {"brokers": [LAB_BROKER], "topic": SMALL_TOPIC, "compression": "None"}},
        {"name": "stuck", "required": false, "kafka": {"brokers": [DEAD_BROKER], "topic": NAME}},
    ]);
    let mut scene = Scene::start(lab, NAME, LAB_BROKER, json!({"outputs": outputs}))?;
    let limit = "max.message.bytes=5000";
    lab.script("kafka.sh", &["topic", SMALL_TOPIC, "1", limit])?;
    scene.writers.iter_mut().for_each(|w| w.line = line);
    scene.write_everywhere(6)?;

    list_names_each_node(lab)?;
    let again = lab.try_plugin("dead-letters letters replay")?;
    let again = again.expect(1, &["node1", "node2", "the last rejection"])?;
    ensure!(has_row(&again.stdout, "TOTAL 6 0 6"), "{again:?}");
    an_interrupt_cancels_a_replay(lab)?;
    purge_takes_only_what_was_agreed(&mut scene)?;

    scene.correct_the_broker()?;
    scene.pipeline.agents()?;
    let replayed = wait_for("the agents to take a replay", || {
        lab.plugin("dead-letters replay letters --node node1 -o json")?
            .json()
    })?;
    ensure!(replayed["delivered"] == 3, "{replayed}");
    wait_for_letters(lab, [0, 1])?;
    lab.plugin("dead-letters replay letters")?;
    ensure!(numbers_in(&scene, NAME)? == [vec![2, 4, 6], vec![8]]);
    ensure!(numbers_in(&scene, SMALL_TOPIC)? == [vec![1, 3, 5], vec![1, 3, 5, 7]]);
    Ok(())
}

/// The lines of each node in a topic, each of which must be whole. Resends count once.
fn numbers_in(scene: &Scene, topic: &str) -> Result<[Vec<u64>; 2]> {
    let mut numbers = [Vec::new(), Vec::new()];
    for record in scene.kafka.read(topic)? {
        let message = text(&record.event, "/message")?;
        let number = message.split(' ').next().unwrap_or_default().parse()?;
        ensure!(message == line(number), "line {number} was changed");
        numbers[usize::from(record.event["host"]["name"] == NODES[1])].push(number);
    }
    for of_node in &mut numbers {
        of_node.sort_unstable();
        of_node.dedup();
    }
    Ok(numbers)
}

fn wait_for_letters(lab: &Lab, counts: [usize; 2]) -> Result<Vec<Value>> {
    wait_for("the dead letters", || {
        let letters = lab
            .plugin("dead-letters letters list -o json")?
            .json_lines()?;
        let held = NODES.map(|node| letters.iter().filter(|l| l["node"] == node).count());
        ensure!(held == counts, "the nodes hold {held:?}");
        Ok(letters)
    })
}

fn list_names_each_node(lab: &Lab) -> Result<()> {
    let letters = wait_for_letters(lab, [3, 3])?;
    for letter in &letters {
        ensure!(
            letter["node"] == letter["event"]["host"]["name"] && letter["reason"] == "too_large"
        );
    }
    ensure!(letters[0]["event"]["message"] == line(2));
    let (node, id) = (text(&letters[0], "/node")?, text(&letters[0], "/id")?);
    let table = lab
        .plugin(&format!("dead-letters list letters --id {id}"))?
        .stdout;
    ensure!(
        table.lines().count() == 2 && has_row(&table, &format!("{node} {id}")),
        "{table}"
    );
    ensure!(table.contains(r"\u{1b}[2J\u{9b}2J"), "{table:?}");
    let limited = lab.plugin("dead-letters list letters --limit 4 -o json")?;
    ensure!(limited.json_lines()?.len() == 4 && !limited.stdout.contains(['\x1b', '\u{9b}']));
    (lab.try_plugin("dead-letters list letters --reason mapping")?).expect(0, &["No dead"])?;
    Ok(())
}

fn an_interrupt_cancels_a_replay(lab: &Lab) -> Result<()> {
    let replay = spawn(lab, "dead-letters replay letters --to stuck --timeout 10m")?;
    // A store notes the request of the replay that it begins.
    wait_for("the replays to begin", || {
        for node in NODES {
            let state = "lib/spoolship/letters/dead-letters/state.a";
            let state = fs::read(lab.folder().join(node).join(state))?;
            ensure!(String::from_utf8_lossy(&state).contains("stuck"));
        }
        Ok(())
    })?;
    kill_process(innermost(replay.id())?, Signal::INT)?;
    finish(replay)?.expect(1, &["node1, node2: cancelled"])?;
    // One replay runs at a time, so the next shows that the first has ended.
    wait_for("another replay to get its turn", || {
        let next = lab.try_plugin("dead-letters replay letters --to stuck --timeout 1s")?;
        let next = next.expect(1, &["stuck"])?;
        ensure!(has_row(&next.stdout, "TOTAL 6 0"), "{next:?}");
        Ok(())
    })
}

/// The plugin's own process, under the scripts that started it.
fn innermost(pid: u32) -> Result<Pid> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
    match children.split_whitespace().next() {
        Some(child) => innermost(child.parse()?),
        None => Pid::from_raw(pid.try_into()?).context("no process"),
    }
}

fn purge_takes_only_what_was_agreed(scene: &mut Scene) -> Result<()> {
    let lab = scene.lab;
    for answer in ["", "n\n"] {
        let asked = Outcome::of(
            &mut lab.plugin_command("dead-letters purge letters")?,
            answer,
        )?;
        let asked = asked.expect(1, &["6 dead letters on 2 nodes", "nothing was purged"])?;
        ensure!(
            has_row(&asked.stderr, "node2 kafka too_large 3"),
            "{asked:?}"
        );
    }
    let planned = lab.plugin("dead-letters purge letters --dry-run --yes -o json")?;
    ensure!(planned.json()?["matched"] == 6);

    let mut purge = spawn(lab, "dead-letters purge letters --node node2")?;
    let mut question = BufReader::new(purge.stderr.take().context("no pipe")?);
    question.read_until(b'?', &mut Vec::new())?;
    scene.writers[1].write(lab, 2)?;
    wait_for_letters(lab, [3, 4])?;
    writeln!(purge.stdin.as_mut().context("no pipe")?, "y")?;
    let purged = finish(purge)?.expect(0, &[])?;
    ensure!(
        purged.stdout == "Purged 3 dead letters on 1 node\n",
        "{purged:?}"
    );
    wait_for_letters(lab, [3, 1])?;
    let status = lab.plugin("status letters")?.stdout;
    ensure!(
        status.contains("node2: lost to dead_letter_purged: 3 events"),
        "{status}"
    );
    Ok(())
}
