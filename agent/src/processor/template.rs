//! Fills an output's templates from an event that has been through the processors.

use std::fmt::Write;

use spoolship_crds::{TemplateError, TemplatePart, parse_template};

use super::chain::TIMESTAMP;
use super::path::{Path, Reach};
use super::value::{Members, Value};
use crate::output::TemplateSpec;

/// A longer text counts as missing.
const MAX_RENDERED_BYTES: usize = 64 << 10;

pub struct Template {
    parts: Vec<Part>,
    escape: fn(&str, &mut String),
}

enum Part {
    Literal(String),
    Field { path: Path, default: Option<String> },
    Date(String),
}

impl Template {
    pub fn new(spec: &TemplateSpec) -> Result<Self, TemplateError> {
        let parts = parse_template(&spec.text)?
            .into_iter()
            .map(|part| match part {
                TemplatePart::Literal(text) => Part::Literal(text),
                TemplatePart::Date(format) => Part::Date(format),
                TemplatePart::Field { path, default } => Part::Field {
                    path: Path::new(&path),
                    default,
                },
            });
        Ok(Self {
            parts: parts.collect(),
            escape: spec.escape,
        })
    }

    /// Whether the text can depend on the time, or on one of these keys of the event itself.
    pub fn reads_time_or(&self, keys: &[&str]) -> bool {
        self.parts.iter().any(|part| match part {
            Part::Literal(_) => false,
            Part::Field { path, .. } => keys.contains(&path.first_key()),
            Part::Date(_) => true,
        })
    }

    /// Returns whether the event has all that the template needs.
    pub fn render(&self, event: &mut Members, logged_ns: i64, out: &mut String) -> bool {
        let limit = out.len() + MAX_RENDERED_BYTES;
        self.parts.iter().all(|part| {
            match part {
                Part::Literal(text) => out.push_str(text),
                Part::Field { path, default } => {
                    let text = path
                        .text(event)
                        .filter(|text| !text.is_empty() && !is_null(path, event, text));
                    match (text, default) {
                        (Some(text), _) if text.len() > MAX_RENDERED_BYTES => return false,
                        (Some(text), _) => (self.escape)(text, out),
                        (None, Some(default)) => out.push_str(default),
                        (None, None) => return false,
                    }
                }
                Part::Date(format) => {
                    let time_ns = timestamp_ns(event).unwrap_or(logged_ns);
                    let time = jiff::Timestamp::from_nanosecond(time_ns.into());
                    // Writing to a string cannot fail, and the format was made by the parser.
                    let _ = write!(out, "{}", time.unwrap_or_default().strftime(format));
                }
            }
            out.len() <= limit
        })
    }
}

fn timestamp_ns(event: &Members) -> Option<i64> {
    event.iter().find_map(|member| match member.value {
        Value::TimeNs(time_ns) if member.key == TIMESTAMP && !member.is_hidden => Some(time_ns),
        _ => None,
    })
}

/// Tells JSON's `null` from a string of those letters.
fn is_null(path: &Path, event: &mut Members, text: &str) -> bool {
    let mut is_null = false;
    if text == "null" {
        path.visit(event, Reach::Objects, |member, _| {
            is_null = member.value.json() == Some(text)
        });
    }
    is_null
}
