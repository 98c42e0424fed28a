//! Reads `cases.yaml`, which explains the format. The cluster tests include this module too.

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Case {
    pub case: String,
    name: Option<String>,
    inputs: Option<String>,
    outputs: Option<String>,
    spec: Option<String>,
    manifest: Option<String>,
    field: Option<String>,
    says: Option<String>,
    server: Option<Vec<String>>,
    #[serde(default)]
    refused_by: RefusedBy,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
enum RefusedBy {
    #[default]
    All,
    Check,
    Cluster,
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code, reason = "each test binary has only some of the judges")]
pub enum Judge {
    Check,
    Operator,
    Server,
}

pub fn all() -> Vec<Case> {
    serde_yaml::from_str(include_str!("cases.yaml")).expect("cases.yaml is well-formed")
}

impl Case {
    pub fn manifest(&self) -> String {
        let name = self.name.as_deref().unwrap_or("case");
        let inputs = self
            .inputs
            .as_deref()
            .unwrap_or("[{name: pods, containers: {}}]");
        let outputs = self
            .outputs
            .as_deref()
            .unwrap_or("[{name: k, kafka: {brokers: ['k:1'], topic: t}}]");
        let more = self.spec.as_deref().unwrap_or("").replace('\n', "\n  ");
        self.manifest.clone().unwrap_or(format!(
            "apiVersion: spoolship.dev/v1\nkind: ShipperPipeline\nmetadata: {{name: {name}}}\n\
             spec:\n  inputs: {inputs}\n  outputs: {outputs}\n  {more}\n"
        ))
    }

    /// How a judge's refusal, or its lack of one, differs from what this case expects.
    pub fn mismatch(&self, judge: Judge, refusal: Option<&str>) -> Option<String> {
        let sees_it = match self.refused_by {
            RefusedBy::All => true,
            RefusedBy::Check => judge != Judge::Server,
            RefusedBy::Cluster => judge != Judge::Check,
            RefusedBy::Operator => judge == Judge::Operator,
        };
        let wanted: Vec<_> = match &self.server {
            _ if !sees_it => Vec::new(),
            Some(words) if judge == Judge::Server => words.iter().collect(),
            _ => self.field.iter().chain(&self.says).collect(),
        };
        let agrees = match refusal {
            None => wanted.is_empty(),
            Some(text) => !wanted.is_empty() && wanted.iter().all(|words| text.contains(*words)),
        };
        (!agrees).then(|| {
            format!(
                "{}: {judge:?} gave {refusal:?}, expected {wanted:?}",
                self.case
            )
        })
    }
}
