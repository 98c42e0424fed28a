//! `when`.

use bumpalo::Bump;
use regex::bytes::Regex;
use spoolship_crds::{self as crds, FieldTest, FieldTestKind, compile_regex};

use super::BuildError;
use super::path::{Path, Reach};
use super::value::{Members, Value};

pub struct Condition {
    all: Vec<Test>,
    any: Vec<Test>,
    none: Vec<Test>,
}

impl Condition {
    pub fn new(spec: &crds::Condition) -> Result<Self, BuildError> {
        let tests = |tests: &[FieldTest]| tests.iter().map(Test::new).collect::<Result<_, _>>();
        Ok(Self {
            all: tests(&spec.all)?,
            any: tests(&spec.any)?,
            none: tests(&spec.none)?,
        })
    }

    pub fn holds(&self, event: &mut Members) -> bool {
        self.all.iter().all(|test| test.passes(event))
            && (self.any.is_empty() || self.any.iter().any(|test| test.passes(event)))
            && !self.none.iter().any(|test| test.passes(event))
    }
}

struct Test {
    field: Path,
    wanted: Wanted,
}

enum Wanted {
    Text(String),
    Match(Regex),
    Presence(bool),
}

impl Test {
    fn new(spec: &FieldTest) -> Result<Self, BuildError> {
        Ok(Self {
            field: Path::new(&spec.field),
            wanted: match spec.kind().ok_or(BuildError::NoKind)? {
                FieldTestKind::Equals(text) => Wanted::Text(text.to_owned()),
                FieldTestKind::Matches(pattern) => Wanted::Match(compile_regex(pattern)?),
                FieldTestKind::Exists(exists) => Wanted::Presence(exists),
            },
        })
    }

    fn passes(&self, event: &mut Members) -> bool {
        let (arena, mut found) = (event.bump(), false);
        let reach = Reach::ObjectsAndArrays;
        self.field.visit(event, reach, |member, beyond| {
            found |= match &self.wanted {
                Wanted::Presence(_) => true,
                _ if beyond.is_some() => false,
                Wanted::Text(wanted) => any_text(&mut member.value, arena, &|text| text == wanted),
                Wanted::Match(regex) => any_text(&mut member.value, arena, &|text| {
                    regex.is_match(text.as_bytes())
                }),
            };
        });
        found != matches!(self.wanted, Wanted::Presence(false))
    }
}

fn any_text<'a>(value: &mut Value<'a>, arena: &'a Bump, test: &impl Fn(&str) -> bool) -> bool {
    value.unfold(arena);
    match value {
        Value::Array(items) => items.iter_mut().any(|item| any_text(item, arena, test)),
        _ => value.text(arena).is_some_and(test),
    }
}
