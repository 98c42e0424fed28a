//! Finds every piece of YAML in the docs, and says what it is. The cluster suite uses this too.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

const HEAD: &str = "apiVersion: spoolship.dev/v1\nkind: ShipperPipeline\nmetadata: {name: docs}\n";
const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: docs}\n";
const INPUTS: &str = "inputs: [{name: in, containers: {}}]";
const OUTPUTS: &str = "outputs: [{name: out, kafka: {brokers: ['unused:1'], topic: unused}}]";
const OUTPUT: &str = "outputs:\n- name: out";
const INPUT: &str = "inputs:\n- name: in";
const OUTSIDE_A_CLUSTER: [&str; 2] = ["examples/local.yaml", "docs/outputs/file.md"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Pipeline,
    /// For `spoolship run` alone.
    LocalPipeline,
    Object,
    ChartValues,
    ScrapeConfigs,
    Unknown,
}

pub struct Block {
    /// The file and the line.
    pub place: String,
    pub kind: Kind,
    /// A fragment of a pipeline is made a whole one.
    pub text: String,
}

pub fn all() -> Vec<Block> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let values = fs::read_to_string(root.join("charts/spoolship/values.yaml"));
    let values: Value = serde_yaml::from_str(&values.expect("the chart's values")).expect("YAML");
    let notes = "charts/spoolship/templates/NOTES.txt";
    let sources = ["README.md", "docs", "examples", notes];
    let mut blocks = Vec::new();
    for file in sources.iter().flat_map(|path| files(root.join(path))) {
        let page = fs::read(&file).expect("a readable file");
        let page = String::from_utf8_lossy(&page);
        let name = file.strip_prefix(&root).unwrap_or(&file).display();
        let is_local = OUTSIDE_A_CLUSTER.iter().any(|path| file.ends_with(path));
        let found = match file.extension() {
            Some(extension) if extension == "yaml" => vec![(1, page.to_string())],
            _ => embedded(&page),
        };
        for (line, documents) in found {
            for document in documents.split("\n---\n") {
                let (kind, text) = match place(document, &values) {
                    (Kind::Pipeline, text) if is_local => (Kind::LocalPipeline, text),
                    other => other,
                };
                let place = format!("{name}:{line}");
                blocks.push(Block { place, kind, text });
            }
        }
    }
    blocks
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(&path) else {
        return vec![path];
    };
    let paths = entries.map(|entry| entry.expect("a readable folder").path());
    paths.flat_map(files).collect()
}

/// Fenced YAML and here-documents. A manifest outside both yields its first line, which is no kind.
pub fn embedded(page: &str) -> Vec<(usize, String)> {
    let mut found = Vec::new();
    let mut lines = (1..).zip(page.lines());
    while let Some((number, line)) = lines.next() {
        let content = line.trim_start();
        let indent = line.len() - content.len();
        let end = match content.split_once("<<") {
            _ if content.starts_with("```yaml") || content.starts_with("```yml") => "```",
            Some((_, word)) if word.contains("EOF") => "EOF",
            _ if content.starts_with("apiVersion:") => {
                found.push((number, content.to_string()));
                continue;
            }
            _ => continue,
        };
        let body = lines.by_ref().map(|(_, line)| line);
        let body = body.take_while(|line| line.trim() != end);
        let body: Vec<_> = body.map(|line| line.get(indent..).unwrap_or("")).collect();
        found.push((number, body.join("\n")));
    }
    found
}

/// Fragments are joined as text, so that the real parser reads what the reader sees.
pub fn place(text: &str, chart_values: &Value) -> (Kind, String) {
    let value: Value = serde_yaml::from_str(text).unwrap_or_default();
    let keys = value.as_object().into_iter().flatten();
    let keys: Vec<_> = keys.map(|(key, _)| key.as_str()).collect();
    let is_value = |key: &&str| chart_values.get(key).is_some();
    let whole = |kind| (kind, text.to_string());
    let spec = match keys[..] {
        _ if value["kind"] == "ShipperPipeline" => return whole(Kind::Pipeline),
        _ if value["kind"].is_string() => return whole(Kind::Object),
        _ if value[0]["job_name"].is_string() => return whole(Kind::ScrapeConfigs),
        [] | ["apiVersion"] => return whole(Kind::Unknown),
        // The chart has an `agent` too. Alone, it is taken for the pipeline's.
        _ if keys != ["agent"] && keys.iter().all(is_value) => return whole(Kind::ChartValues),
        ["data"] => return (Kind::Object, format!("{CONFIG_MAP}{text}")),
        ["spec"] => {
            let lines = text.lines().filter(|line| !line.starts_with("spec:"));
            let lines: Vec<_> = lines.map(|line| line.get(2..).unwrap_or("")).collect();
            lines.join("\n")
        }
        ["containers" | "files"] => under(INPUT, text),
        ["multiline"] => under(INPUT, &under("containers:", text)),
        ["kafka"] => under(OUTPUT, text),
        ["tls"] => under(OUTPUT, &under("logstash:\n  hosts: ['relay:5044']", text)),
        // Anything else must be fields of the spec, or the parser refuses it.
        _ => text.to_string(),
    };
    let has = |key| spec.lines().any(|line| line.starts_with(key));
    let inputs = if has("inputs:") { "" } else { INPUTS };
    let outputs = if has("outputs:") { "" } else { OUTPUTS };
    let spec = under("spec:", &format!("{inputs}\n{outputs}\n{spec}"));
    (Kind::Pipeline, format!("{HEAD}{spec}"))
}

fn under(parent: &str, text: &str) -> String {
    format!("{parent}\n  {}\n", text.replace('\n', "\n  "))
}
