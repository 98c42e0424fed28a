//! The reference of the chart's values, from the comments in values.yaml and from its schema.

use std::collections::HashMap;

use serde_json::Value;

use crate::Result;
use crate::cells::{HEADER, bounds, code, kind, prose, row};

const OPENING: &str = "# Chart values

Every value of the chart; any other is refused. [The operator](../operator.md) says how to install it.
";

struct Chart<'a> {
    /// In the file's order.
    paths: Vec<String>,
    comments: HashMap<String, String>,
    schema: &'a Value,
}

pub fn page(text: &str, schema: &Value) -> Result<String> {
    let chart = Chart::read(text, schema);
    let defaults: Value = serde_yaml::from_str(text)?;
    chart.check_listed("", schema)?;
    let mut page = OPENING.to_string();
    for path in &chart.paths {
        // The insides of a free-form value, such as `resources`, are part of its default.
        let Some(schema) = chart.schema_of(path) else {
            continue;
        };
        chart.check_listed(&format!("{path}."), schema)?;
        let comment = prose(&chart.comments[path]);
        let is_group = schema["properties"].is_object();
        if !path.contains('.') {
            let paragraph = format!("## `{path}`\n\n{comment}");
            page += &format!("\n{}\n\n{HEADER}", paragraph.trim_end());
            if is_group {
                continue;
            }
        }
        let name = format!("`{path}`");
        if is_group {
            if !comment.is_empty() {
                page += &row([&name, "", "", &comment, ""]);
            }
            continue;
        }
        if comment.is_empty() && !chart.is_described_above(path) {
            return Err(format!("{path} has no description: put a comment above it").into());
        }
        let default = code(path.split('.').fold(&defaults, |value, key| &value[key]));
        let pattern = schema
            .get("pattern")
            .map(|p| format!("matches {}", code(p)));
        let limits = [bounds(schema), pattern.into_iter().collect()].concat();
        let kind = kind(schema, "object");
        page += &row([&name, &kind, &default, &comment, &limits.join("; ")]);
    }
    Ok(page)
}

impl<'a> Chart<'a> {
    fn read(text: &str, schema: &'a Value) -> Self {
        let (mut paths, mut comments) = (Vec::new(), HashMap::new());
        let (mut keys, mut comment) = (Vec::new(), Vec::new());
        for line in text.lines() {
            let content = line.trim_start();
            if let Some(words) = content.strip_prefix('#') {
                comment.push(words.trim());
                continue;
            }
            if let Some((key, _)) = content.split_once(':') {
                keys.truncate((line.len() - content.len()) / 2);
                keys.push(key);
                paths.push(keys.join("."));
                comments.insert(keys.join("."), comment.join(" "));
            }
            comment.clear();
        }
        Self {
            paths,
            comments,
            schema,
        }
    }

    fn schema_of(&self, path: &str) -> Option<&'a Value> {
        path.split('.').try_fold(self.schema, |parent, key| {
            let schema = parent["properties"].get(key)?;
            match schema["$ref"].as_str() {
                Some(reference) => self.schema.pointer(reference.trim_start_matches('#')),
                None => Some(schema),
            }
        })
    }

    fn check_listed(&self, prefix: &str, schema: &Value) -> Result<()> {
        for (key, _) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{prefix}{key}");
            // Helm gives `global` to every subchart.
            if path != "global" && !self.comments.contains_key(&path) {
                return Err(format!("{path} is in the schema, and not in values.yaml").into());
            }
        }
        Ok(())
    }

    /// A key that every member of a group has, as the alerts do, is described once, at the group.
    fn is_described_above(&self, path: &str) -> bool {
        let [key, _, group] = path.rsplitn(3, '.').collect::<Vec<_>>()[..] else {
            return false;
        };
        let shared = self.comments[group].strip_prefix("Each has ");
        shared.is_some_and(|words| words.split([' ', ',', '.']).any(|word| word == key))
    }
}
