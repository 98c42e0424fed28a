use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;
use crate::schema::{each, formats, limit, rule, rules, text};

const DEFAULT_SOURCE: &str = "message";
const DEFAULT_REPLACEMENT: &str = "[REDACTED]";

/// One step that shapes events: exactly one kind, and optionally a condition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule(rules::ONE_PROCESSOR_KIND))]
pub struct Processor {
    /// Which events the step applies to. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<Condition>,
    /// Parses a JSON object. The default target is json.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parse_json: Option<Parse>,
    /// Parses key=value pairs. The default target is logfmt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parse_logfmt: Option<Parse>,
    /// Makes fields of a regular expression's named groups. The default target is regex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parse_regex: Option<ParseRegex>,
    /// Sets @timestamp from a field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<ParseTimestamp>,
    /// Sets fields to fixed text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add_fields: Option<AddFields>,
    /// Removes fields.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove_fields: Option<RemoveFields>,
    /// Moves a field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rename: Option<Rename>,
    /// Replaces secrets, and their copies in every field. Takes effect after all other steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redact: Option<Redact>,
    /// Discards the event, and counts it as filtered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drop: Option<DropEvent>,
}

#[derive(Clone, Copy, Debug)]
pub enum ProcessorKind<'a> {
    ParseJson(&'a Parse),
    ParseLogfmt(&'a Parse),
    ParseRegex(&'a ParseRegex),
    Timestamp(&'a ParseTimestamp),
    AddFields(&'a AddFields),
    RemoveFields(&'a RemoveFields),
    Rename(&'a Rename),
    Redact(&'a Redact),
    Drop,
}

impl Processor {
    /// `None` unless exactly one kind is set, which validation ensures.
    pub fn kind(&self) -> Option<ProcessorKind<'_>> {
        let kinds = [
            self.parse_json.as_ref().map(ProcessorKind::ParseJson),
            self.parse_logfmt.as_ref().map(ProcessorKind::ParseLogfmt),
            self.parse_regex.as_ref().map(ProcessorKind::ParseRegex),
            self.timestamp.as_ref().map(ProcessorKind::Timestamp),
            self.add_fields.as_ref().map(ProcessorKind::AddFields),
            self.remove_fields.as_ref().map(ProcessorKind::RemoveFields),
            self.rename.as_ref().map(ProcessorKind::Rename),
            self.redact.as_ref().map(ProcessorKind::Redact),
            self.drop.as_ref().map(|_| ProcessorKind::Drop),
        ];
        let mut set = kinds.into_iter().flatten();
        set.next().filter(|_| set.next().is_none())
    }
}

impl ProcessorKind<'_> {
    /// Its key in a manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::ParseJson(_) => "parseJson",
            Self::ParseLogfmt(_) => "parseLogfmt",
            Self::ParseRegex(_) => "parseRegex",
            Self::Timestamp(_) => "timestamp",
            Self::AddFields(_) => "addFields",
            Self::RemoveFields(_) => "removeFields",
            Self::Rename(_) => "rename",
            Self::Redact(_) => "redact",
            Self::Drop => "drop",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Parse {
    /// The field to parse, which is kept. Default: message.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::FIELD))]
    pub field: Option<String>,
    /// Where the parsed fields go. "" merges them into the event itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::PARSE_TARGET))]
    pub target: Option<String>,
}

impl Parse {
    pub fn field(&self) -> &str {
        self.field.as_deref().unwrap_or(DEFAULT_SOURCE)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ParseRegex {
    /// A regular expression with named groups, such as (?<level>[A-Z]+).
    #[schemars(transform = text(formats::REGEX))]
    pub pattern: String,
    #[serde(flatten)]
    pub parse: Parse,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParseTimestamp {
    /// The field that holds the time, which is kept.
    #[schemars(transform = text(formats::FIELD))]
    pub field: String,
    /// Tried in order: Rfc3339, Unix, UnixMs, UnixUs, UnixNs, or a strftime format such as
    /// "%d/%b/%Y:%H:%M:%S %z". Default: Rfc3339.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 8), transform = each(formats::TIME_FORMAT))]
    pub formats: Vec<String>,
    /// For times without an offset: a name such as Europe/Berlin, or an offset such as +05:30.
    /// Default: UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddFields {
    /// Paths and their text. A field that exists is replaced.
    #[schemars(transform = limit("maxProperties", 32))]
    pub fields: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RemoveFields {
    /// Paths to remove, with all that is below them.
    #[schemars(length(min = 1, max = 32), transform = each(formats::CHANGED_FIELD))]
    pub fields: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rename {
    /// The path to move. An event without it stays as it is.
    #[schemars(transform = text(formats::CHANGED_FIELD))]
    pub from: String,
    /// Its new path. A field that exists is replaced.
    #[schemars(transform = text(formats::RENAME_TARGET))]
    pub to: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule(rules::SOME_SECRET))]
pub struct Redact {
    /// Regular expressions. The secret is the group named secret, or else the whole match.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16), transform = each(formats::REGEX))]
    pub patterns: Vec<String>,
    /// Paths whose values are secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 32), transform = each(formats::CHANGED_FIELD))]
    pub fields: Vec<String>,
    /// The text that takes a secret's place, as it is written. Default: `[REDACTED]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub replacement: Option<String>,
}

impl Redact {
    pub fn replacement(&self) -> &str {
        self.replacement.as_deref().unwrap_or(DEFAULT_REPLACEMENT)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DropEvent {}
