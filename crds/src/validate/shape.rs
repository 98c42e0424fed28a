//! Checks JSON against the schema, as the API server does.
//!
//! A value of the wrong type is reported and then blanked, so that the rest can still be
//! deserialised and every problem is found in one run.

use std::collections::{HashMap, HashSet};

use regex::Regex;
use serde_json::{Map, Value, json};

use super::Problems;
use crate::schema::formats::{Format, Test};
use crate::schema::{INT_OR_STRING, LIST_MAP_KEYS, VALIDATIONS};

#[derive(Default)]
pub struct Checker {
    pub problems: Problems,
    blanked_paths: Vec<String>,
    regexes: HashMap<String, Option<Regex>>,
}

impl Checker {
    pub fn check(&mut self, value: &mut Value, schema: &Value, path: &str) {
        if let Some(message) = type_error(value, schema) {
            *value = self.blank(schema, path, message);
            return;
        }
        match value {
            Value::Object(fields) => self.check_object(fields, schema, path),
            Value::Array(items) => self.check_list(items, schema, path),
            Value::String(text) => {
                if let Some(message) = self.text_error(text, schema) {
                    self.problems.add(path, message);
                }
            }
            _ => {}
        }
    }

    /// Whether a further problem at `path` would only repeat one, or be the result of blanking.
    pub fn already_explains(&self, path: &str) -> bool {
        let within = |inner: &str, outer: &str| {
            let rest = inner.strip_prefix(outer);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        self.problems.0.iter().any(|problem| problem.path == path)
            || self
                .blanked_paths
                .iter()
                .any(|blanked| within(path, blanked))
    }

    /// The message for text that is not in `format`.
    pub fn format_error(&mut self, text: &str, format: Format) -> Option<&'static str> {
        let failed = format
            .tests
            .iter()
            .find(|(test, _)| !self.passes(text, *test));
        failed.map(|(_, message)| *message)
    }

    fn check_object(&mut self, fields: &mut Map<String, Value>, schema: &Value, path: &str) {
        let field_path = |key: &str| match path {
            "" => key.escape_debug().to_string(),
            _ => format!("{path}.{}", key.escape_debug()),
        };
        fields.retain(|key, value| {
            match schema["properties"]
                .get(key)
                .or(schema.get("additionalProperties"))
            {
                None => self.problems.add(field_path(key), unknown_field(schema)),
                Some(_) if value.is_null() => {}
                Some(field_schema) => {
                    self.check(value, field_schema, &field_path(key));
                    return true;
                }
            }
            false
        });
        for key in required(schema) {
            if !fields.contains_key(key) {
                let blank = self.blank(
                    &schema["properties"][key],
                    &field_path(key),
                    "is required".into(),
                );
                fields.insert(key.to_owned(), blank);
            }
        }
        if let Some(most) = exceeded(schema, "maxProperties", fields.len()) {
            self.problems
                .add(path, format!("must have at most {most} entries"));
        }
    }

    fn check_list(&mut self, items: &mut Vec<Value>, schema: &Value, path: &str) {
        if let Some(most) = exceeded(schema, "maxItems", items.len()) {
            self.problems
                .add(path, format!("must have at most {most} items"));
            items.truncate(most);
        }
        if let Some(least) = schema["minItems"]
            .as_u64()
            .filter(|least| (items.len() as u64) < *least)
        {
            self.problems
                .add(path, format!("must have at least {least} item"));
        }
        let mut seen = HashSet::new();
        for (index, item) in items.iter_mut().enumerate() {
            if let Some(key) = schema[LIST_MAP_KEYS][0].as_str()
                && let Some(name) = item[key].as_str()
                && !seen.insert(name.to_owned())
            {
                let message = format!("{name:?} is used twice: give each item its own {key}");
                self.problems.add(format!("{path}[{index}].{key}"), message);
            }
            self.check(item, &schema["items"], &format!("{path}[{index}]"));
        }
    }

    fn text_error(&mut self, text: &str, schema: &Value) -> Option<String> {
        if let Some(most) = exceeded(schema, "maxLength", text.chars().count()) {
            return Some(format!("must have at most {most} characters"));
        }
        let mut rules = schema[VALIDATIONS].as_array().into_iter().flatten();
        let broken = rules.find(|rule| {
            let test = rule["rule"].as_str().and_then(Test::from_cel);
            test.is_some_and(|test| !self.passes(text, test))
        })?;
        broken["message"].as_str().map(str::to_owned)
    }

    fn passes(&mut self, text: &str, test: Test) -> bool {
        let (pattern, wanted) = match test {
            Test::Require(pattern) => (pattern, true),
            Test::Forbid(pattern) => (pattern, false),
        };
        let regex = self.regexes.entry(pattern.to_owned());
        let regex = regex.or_insert_with(|| Regex::new(pattern).ok());
        regex
            .as_ref()
            .is_some_and(|regex| regex.is_match(text) == wanted)
    }

    fn blank(&mut self, schema: &Value, path: &str, message: String) -> Value {
        self.problems.add(path, message);
        self.blanked_paths.push(path.to_owned());
        blank_value(schema)
    }
}

/// Why `value` could not be deserialised, if so.
fn type_error(value: &Value, schema: &Value) -> Option<String> {
    if let Some(choices) = schema["enum"].as_array() {
        let names: Vec<_> = choices
            .iter()
            .filter_map(Value::as_str)
            .filter(|name| !name.is_empty())
            .collect();
        return (!choices.contains(value)).then(|| format!("must be one of: {}", names.join(", ")));
    }
    let (fits, expected) = match schema["type"].as_str() {
        _ if schema[INT_OR_STRING] == true => (
            value.is_i64() || value.is_string(),
            "a whole number or text; put a fraction in quotes",
        ),
        Some("object") => (value.is_object(), "a mapping, such as {}"),
        Some("array") => (value.is_array(), "a list, such as [a, b]"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some("integer") => return integer_error(value, schema),
        _ if value.is_boolean() => (
            false,
            "text: put it in quotes, since YAML reads words such as no and on as booleans",
        ),
        _ if value.is_number() => (false, "text, not a number: put it in quotes"),
        _ => (value.is_string(), "text"),
    };
    (!fits).then(|| format!("must be {expected}"))
}

fn integer_error(value: &Value, schema: &Value) -> Option<String> {
    let Some(number) = value.as_i64() else {
        return Some("must be a whole number".into());
    };
    let (least, most) = match schema["format"].as_str() {
        Some("int32") => (i32::MIN.into(), i32::MAX.into()),
        _ => (i64::MIN, i64::MAX),
    };
    let least = schema["minimum"].as_i64().unwrap_or(least);
    let most = schema["maximum"].as_i64().unwrap_or(most);
    (!(least..=most).contains(&number)).then(|| format!("must be from {least} to {most}"))
}

fn blank_value(schema: &Value) -> Value {
    match schema["type"].as_str() {
        Some("object") => required(schema)
            .map(|key| (key, blank_value(&schema["properties"][key])))
            .collect(),
        Some("array") => json!([]),
        Some("boolean") => json!(false),
        Some("integer") => json!(0),
        _ => schema["enum"].get(0).cloned().unwrap_or(json!("")),
    }
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

fn exceeded(schema: &Value, keyword: &str, size: usize) -> Option<usize> {
    let most = usize::try_from(schema[keyword].as_u64()?).ok()?;
    (size > most).then_some(most)
}

fn unknown_field(schema: &Value) -> String {
    let known = schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(Map::keys);
    match known.map(String::as_str).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => "unknown field; there are none here".to_owned(),
        names => format!("unknown field; the fields here are {names}"),
    }
}
