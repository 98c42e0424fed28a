use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::{formats, rule, rules, text};

/// Holds if each of its lists does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule(rules::SOME_TEST))]
pub struct Condition {
    /// Every one of these tests must pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16))]
    pub all: Vec<FieldTest>,
    /// At least one of these tests must pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16))]
    pub any: Vec<FieldTest>,
    /// None of these tests may pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16))]
    pub none: Vec<FieldTest>,
}

/// A field and exactly one test of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule(rules::ONE_TEST_KIND))]
pub struct FieldTest {
    /// A path with dots, such as kubernetes.namespace.
    #[schemars(transform = text(formats::FIELD))]
    pub field: String,
    /// The field's whole text. Numbers and booleans are compared as they are written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub equals: Option<String>,
    /// A regular expression that matches somewhere in the field's text.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::REGEX))]
    pub matches: Option<String>,
    /// Whether the event has the field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exists: Option<bool>,
}

#[derive(Clone, Copy, Debug)]
pub enum FieldTestKind<'a> {
    Equals(&'a str),
    Matches(&'a str),
    Exists(bool),
}

impl FieldTest {
    /// `None` unless exactly one test is set, which validation ensures.
    pub fn kind(&self) -> Option<FieldTestKind<'_>> {
        match (&self.equals, &self.matches, self.exists) {
            (Some(text), None, None) => Some(FieldTestKind::Equals(text)),
            (None, Some(pattern), None) => Some(FieldTestKind::Matches(pattern)),
            (None, None, Some(exists)) => Some(FieldTestKind::Exists(exists)),
            _ => None,
        }
    }
}
