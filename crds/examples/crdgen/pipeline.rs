//! The reference of a pipeline's fields: one table for each shape of object.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde_json::{Value, json};

use crate::Result;
use crate::cells::{HEADER, bounds, code, kind, prose, row};

const OPENING: &str = "# ShipperPipeline fields

Every field of `spoolship.dev/v1`. A shape that occurs in several places is given once, under its
shortest path. [The resource](../pipeline.md) has the rules that span fields.
";

/// Kubernetes documents these.
const EMBEDDED: [(&str, &str); 6] = [
    ("spec.agent.affinity", "Affinity"),
    ("spec.agent.env[]", "EnvVar"),
    ("spec.agent.imagePullSecrets[]", "LocalObjectReference"),
    ("spec.agent.seLinuxOptions", "SELinuxOptions"),
    ("spec.agent.tolerations[]", "Toleration"),
    ("status.conditions[]", "Condition"),
];

#[derive(Default)]
struct Shapes<'a> {
    paths: HashMap<String, String>,
    /// Breadth first, so that a shape is named after its shortest path.
    unwritten: VecDeque<(String, &'a Value)>,
}

pub fn page(spec: &Value, status: &Value) -> Result<String> {
    let mut shapes = Shapes::default();
    shapes.name("spec".into(), spec);
    shapes.name("status".into(), status);
    let mut sections = BTreeMap::new();
    while let Some((path, object)) = shapes.unwritten.pop_front() {
        let mut section = format!("\n## `{path}`\n\n{HEADER}");
        for (name, field) in object["properties"].as_object().into_iter().flatten() {
            let mut required = object["required"].as_array().into_iter().flatten();
            section += &shapes.row(&path, name, field, required.any(|r| r == name))?;
        }
        let rules: String = rules(object).map(|rule| format!("- {rule}\n")).collect();
        if !rules.is_empty() {
            section += &format!("\nRules:\n\n{rules}");
        }
        sections.insert(path, section);
    }
    Ok(OPENING.to_string() + &sections.into_values().collect::<String>())
}

impl<'a> Shapes<'a> {
    /// What a table calls the object in this field, or in its list or map.
    fn name(&mut self, path: String, schema: &'a Value) -> String {
        if let Some(inner) = inner(schema) {
            return self.name(path + "[]", inner);
        }
        if let Some((_, name)) = EMBEDDED.iter().find(|(known, _)| *known == path) {
            return format!("Kubernetes' `{name}`");
        }
        if schema["properties"]
            .as_object()
            .is_none_or(|p| p.is_empty())
        {
            return "`{}`".into();
        }
        let rules: Vec<_> = rules(schema).collect();
        let shape = json!([schema["properties"], schema["required"], rules]).to_string();
        let path = self.paths.entry(shape).or_insert_with(|| {
            self.unwritten.push_back((path.clone(), schema));
            path
        });
        let anchor = path.to_lowercase().replace(['.', '[', ']'], "");
        format!("[object](#{anchor})")
    }

    fn row(&mut self, parent: &str, name: &str, field: &'a Value, needed: bool) -> Result<String> {
        let path = format!("{parent}.{name}");
        let description = field["description"].as_str().unwrap_or_default();
        if description.is_empty() {
            return Err(format!("{path} has no description: give it a doc comment").into());
        }
        let (meaning, default) = match description.split_once(" Default: ") {
            Some((meaning, default)) => (meaning, prose(default.trim_end_matches('.'))),
            None if needed => (description, "required".into()),
            None => {
                let default = field.get("default").filter(|default| !default.is_object());
                (description, default.map(code).unwrap_or_default())
            }
        };
        let mut cell = limits(field, meaning);
        if let Some(each) = inner(field).map(|inner| limits(inner, meaning))
            && !each.is_empty()
        {
            cell = format!("{cell}. Each: {each}");
        }
        let kind = kind(field, &self.name(path, field));
        let name = format!("`{name}`");
        Ok(row([&name, &kind, &default, &prose(meaning), &cell]))
    }
}

fn inner(schema: &Value) -> Option<&Value> {
    schema.get("items").or(schema.get("additionalProperties"))
}

fn limits(schema: &Value, meaning: &str) -> String {
    if schema["properties"].is_object() {
        return String::new();
    }
    let rules: Vec<_> = rules(schema).collect();
    // A size or a duration, whose range the description gives.
    if rules.iter().any(|rule| rule.contains(" from ")) && meaning.contains("rom ") {
        let ranges = rules.iter().filter_map(|rule| rule.split_once(" from "));
        let mut ranges = ranges.map(|(_, rest)| rest.split(',').next().unwrap_or(rest));
        if ranges.all(|range| meaning.contains(range)) {
            return String::new();
        }
    }
    [bounds(schema), rules].concat().join("; ")
}

fn rules(schema: &Value) -> impl Iterator<Item = String> {
    let rules = schema["x-kubernetes-validations"].as_array();
    let messages = rules.into_iter().flatten().map(|rule| &rule["message"]);
    messages.filter_map(Value::as_str).map(prose)
}
