//! Runs the health check that docs/status.md gives for Argo CD.

use std::process::Command;

use super::*;

fn lua(value: &Value) -> String {
    let table = |fields: Vec<String>| format!("{{{}}}", fields.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => table(
            fields
                .iter()
                .map(|(key, v)| format!("[{key:?}]={}", lua(v)))
                .collect(),
        ),
        plain => plain.to_string(),
    }
}

fn health(story: &Story) -> String {
    let page = include_str!("../../../../docs/status.md");
    let (_, script) = page.split_once("ShipperPipeline: |\n").unwrap();
    let (script, _) = script.split_once("```").unwrap();
    let object = lua(&json!(story.pipeline));
    // Argo CD leaves out the string library by default.
    let program = format!(
        "obj = {object}; string = nil; getmetatable('').__index = nil
        local health = (function() {script} end)(); io.write(health.status, ' ', health.message)"
    );
    let run = Command::new("lua5.1").args(["-e", &program]).output();
    let run = run.expect("lua5.1 is missing: run e2e/lab/install.sh linters");
    assert!(run.status.success(), "{run:?}");
    String::from_utf8(run.stdout).unwrap()
}

#[test]
fn the_documented_health_check_tells_the_states_apart() {
    let expect =
        |story: &Story, start: &str| assert!(health(story).starts_with(start), "{}", health(story));
    let mut story = Story::new(1);
    expect(&story, "Progressing");
    story.daemon_set = daemon_set(Some(2), [1, 0, 1]);
    story.after(10);
    expect(&story, "Progressing 0 of 1");
    story.after(600);
    expect(&story, "Degraded 0 of 1");
    story.daemon_set = daemon_set(Some(2), [1, 1, 1]);
    story.after(10);
    expect(&story, "Healthy 1 of 1");
    story.report(0).spool.blocked = Some("the disk is full".into());
    story.after(10);
    expect(&story, "Degraded n0: the disk is full");
    story.pipeline.metadata.generation = Some(2);
    expect(&story, "Progressing");
    story.reconcile(Outcome::Failed("refused".into()), 0);
    expect(&story, "Degraded refused");
}
