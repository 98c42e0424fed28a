//! An event's JSON to Avro binary, led by the schema.

use std::fmt;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use spoolship_crds::avro::{Field, FieldDefault, Schema, Type, TypeId, write_bytes, write_long};

use super::scalars::{self, Fit, Scalar};
use crate::processor::{json_children, scalar_text};

/// Unions of records are tried branch by branch, which nesting could make take for ever.
const SCANS_PER_BYTE: usize = 256;
const FREE_SCANS: usize = 1 << 20;
/// Defaults make a record longer than its event.
const RECORD_BYTES_PER_BYTE: usize = 8;
const FREE_RECORD_BYTES: usize = 64 << 10;
/// What one huge event made the arena grow to is not kept.
const KEPT_ARENA_BYTES: usize = 1 << 20;
const MAX_QUOTED_BYTES: usize = 80;
/// `@timestamp` is not a name that Avro allows.
const TIMESTAMP_NAMES: [&str; 2] = ["timestamp", "_timestamp"];

#[derive(Default)]
pub struct Encoder {
    /// Holds one event at a time.
    arena: Bump,
}

impl Encoder {
    /// Appends the event, which is a valid JSON object. An error names the field that does not
    /// fit, and leaves a part of the record in `out`.
    pub fn encode(
        &mut self,
        schema: &Schema,
        event: &str,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        if self.arena.allocated_bytes() > KEPT_ARENA_BYTES {
            self.arena = Bump::new();
        }
        self.arena.reset();
        let mut walk = Walk {
            schema,
            event,
            arena: &self.arena,
            stack: ArenaVec::with_capacity_in(32, &self.arena),
            scans_left: FREE_SCANS + SCANS_PER_BYTE * event.len(),
            max_end: out.len() + FREE_RECORD_BYTES + RECORD_BYTES_PER_BYTE * event.len(),
            out,
        };
        walk.event().map_err(|misfit| misfit.to_string())
    }
}

struct Misfit<'a> {
    problem: Problem<'a>,
    /// From the inside out.
    path: Vec<Step<'a>>,
}

enum Problem<'a> {
    Missing,
    Wrong(&'a Schema, TypeId, &'a str),
    TooCostly,
}

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Problem<'a> {
    fn fail<T>(self) -> Result<T, Misfit<'a>> {
        let (problem, path) = (self, Vec::new());
        Err(Misfit { problem, path })
    }
}

impl<'a> Misfit<'a> {
    fn within(mut self, step: Step<'a>) -> Self {
        self.path.push(step);
        self
    }
}

impl fmt::Display for Misfit<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("does not fit the Avro schema: ")?;
        out.write_str(if self.path.is_empty() { "it" } else { "field " })?;
        for (index, step) in self.path.iter().rev().enumerate() {
            match step {
                Step::Key(key) if index == 0 => write!(out, "{}", shortened(key))?,
                Step::Key(key) => write!(out, ".{}", shortened(key))?,
                Step::Index(index) => write!(out, "[{index}]")?,
            }
        }
        match self.problem {
            Problem::Missing => out.write_str(" is missing, and has no default"),
            Problem::TooCostly => out.write_str(" takes too much work or room to encode"),
            Problem::Wrong(schema, id, json) => {
                let kinds = branches_of(schema, &id).iter();
                let kinds: Vec<_> = kinds.map(|id| scalars::describe(&schema[*id])).collect();
                write!(
                    out,
                    " must be {}, not {}",
                    kinds.join(" or "),
                    shortened(json)
                )
            }
        }
    }
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]
}

/// A type that is no union is its own only branch.
fn branches_of<'a>(schema: &'a Schema, id: &'a TypeId) -> &'a [TypeId] {
    match &schema[*id] {
        Type::Union(branches) => branches,
        _ => std::slice::from_ref(id),
    }
}

type Outcome<'a> = Result<(), Misfit<'a>>;

struct Walk<'a, 'o> {
    schema: &'a Schema,
    event: &'a str,
    arena: &'a Bump,
    /// The keys and the JSON of the members of the objects that are open.
    stack: ArenaVec<'a, (&'a str, &'a str)>,
    scans_left: usize,
    max_end: usize,
    out: &'o mut Vec<u8>,
}

impl<'a> Walk<'a, '_> {
    fn event(&mut self) -> Outcome<'a> {
        let (schema, root) = (self.schema, self.schema.root());
        let is_record = |id: &TypeId| matches!(schema[*id], Type::Record(_));
        if branches_of(schema, &root).iter().any(is_record) {
            return self.value(root, self.event, Fit::Loose);
        }
        self.open(self.event);
        let outcome = match self.find(0, "message") {
            Some(message) => self.value(root, message, Fit::Loose),
            None => Problem::Missing.fail(),
        };
        outcome.map_err(|misfit| misfit.within(Step::Key("message")))
    }

    fn value(&mut self, id: TypeId, json: &'a str, fit: Fit) -> Outcome<'a> {
        self.scans_left = self.scans_left.saturating_sub(json.len());
        if self.scans_left == 0 || self.out.len() > self.max_end {
            return Problem::TooCostly.fail();
        }
        let wrong = Problem::Wrong(self.schema, id, json);
        let base = self.stack.len();
        let outcome = match (&self.schema[id], json.as_bytes().first()) {
            (Type::Union(branches), _) => self.union(branches, json, fit, wrong),
            (Type::Record(fields), Some(b'{')) => match self.record(fields, json, fit) {
                Ok(used) if fit == Fit::Exact && used < self.stack.len() - base => wrong.fail(),
                outcome => outcome.map(drop),
            },
            (Type::Map(values), Some(b'{')) => self.map(*values, json, fit),
            (Type::Array(items), Some(b'[')) => self.array(*items, json, fit),
            (Type::Null, Some(b'n')) => Ok(()),
            (_, Some(b'{' | b'[' | b'n')) => wrong.fail(),
            (kind, first) => {
                let (text, is_string) = (scalar_text(json, self.arena), first == Some(&b'"'));
                let written = scalars::write(self.out, kind, Scalar { text, is_string }, fit);
                written.map_or_else(|| wrong.fail(), Ok)
            }
        };
        self.stack.truncate(base);
        outcome
    }

    fn union(
        &mut self,
        branches: &[TypeId],
        json: &'a str,
        fit: Fit,
        wrong: Problem<'a>,
    ) -> Outcome<'a> {
        let (schema, start) = (self.schema, self.out.len());
        let is_null = |id: &TypeId| matches!(schema[*id], Type::Null);
        let has_choice = branches.iter().filter(|id| !is_null(id)).count() > 1;
        let exact_first = (has_choice && fit == Fit::Loose).then_some(Fit::Exact);
        let mut deepest = wrong.fail();
        for round in exact_first.into_iter().chain([fit]) {
            for (index, branch) in (0..).zip(branches) {
                self.out.truncate(start);
                write_long(self.out, index);
                let Err(misfit) = self.value(*branch, json, round) else {
                    return Ok(());
                };
                if matches!(misfit.problem, Problem::TooCostly) {
                    return Err(misfit);
                }
                // The branch that got furthest is likely the one that was meant.
                let is_deeper = |known: &Misfit| misfit.path.len() > known.path.len();
                if round == fit && deepest.as_ref().is_err_and(is_deeper) {
                    deepest = Err(misfit);
                }
            }
        }
        deepest
    }

    /// Puts an object's members on the stack, and says where they start.
    fn open(&mut self, object: &'a str) -> usize {
        let (base, mut children) = (self.stack.len(), json_children(object));
        while let (Some(key), Some(json)) = (children.next(), children.next()) {
            self.stack.push((scalar_text(key, self.arena), json));
        }
        base
    }

    /// Among the members from `base` on. A dot in a path stands for nesting or for a dot in a key.
    fn find(&mut self, base: usize, path: &str) -> Option<&'a str> {
        (base..self.stack.len()).rev().find_map(|index| {
            let (key, json) = self.stack[index];
            let rest = path.strip_prefix(key)?;
            if rest.is_empty() {
                return Some(json);
            }
            let rest = rest.strip_prefix('.').filter(|_| json.starts_with('{'))?;
            let inner = self.open(json);
            let found = self.find(inner, rest);
            self.stack.truncate(inner);
            found
        })
    }

    /// Says how many fields the object had a value for.
    fn record(
        &mut self,
        fields: &'a [Field],
        json: &'a str,
        fit: Fit,
    ) -> Result<usize, Misfit<'a>> {
        let (base, mut used) = (self.open(json), 0);
        let is_event = json.len() == self.event.len();
        for field in fields {
            let paths = field.paths.iter().map(String::as_str);
            let names_time = |path| is_event && TIMESTAMP_NAMES.contains(&path);
            let time = paths.clone().any(names_time).then_some("@timestamp");
            let found = (paths.chain(time)).find_map(|path| Some((path, self.find(base, path)?)));
            used += usize::from(found.is_some());
            let path = found.map_or(field.paths[0].as_str(), |(path, _)| path);
            self.field(field, found.map(|(_, json)| json), fit)
                .map_err(|misfit| misfit.within(Step::Key(path)))?;
        }
        Ok(used)
    }

    fn field(&mut self, field: &Field, json: Option<&'a str>, fit: Fit) -> Outcome<'a> {
        let schema = self.schema;
        let is_null = |id: &TypeId| matches!(schema[*id], Type::Null);
        let is_nullable = || branches_of(schema, &field.kind).iter().any(is_null);
        match (json, &field.default) {
            (Some(json), _) if json != "null" || is_nullable() => self.value(field.kind, json, fit),
            (_, FieldDefault::Encoded(bytes)) => {
                self.scans_left = self.scans_left.saturating_sub(bytes.len() + 1);
                self.out.extend_from_slice(bytes);
                Ok(())
            }
            (None, _) if !is_nullable() => Problem::Missing.fail(),
            _ => self.value(field.kind, "null", fit),
        }
    }

    fn map(&mut self, values: TypeId, object: &'a str, fit: Fit) -> Outcome<'a> {
        let members = self.open(object)..self.stack.len();
        self.begin_block(members.len());
        for index in members {
            let (key, json) = self.stack[index];
            write_bytes(self.out, key.as_bytes());
            (self.value(values, json, fit)).map_err(|misfit| misfit.within(Step::Key(key)))?;
        }
        self.out.push(0);
        Ok(())
    }

    fn array(&mut self, items: TypeId, array: &'a str, fit: Fit) -> Outcome<'a> {
        self.begin_block(json_children(array).count());
        for (index, json) in json_children(array).enumerate() {
            (self.value(items, json, fit)).map_err(|misfit| misfit.within(Step::Index(index)))?;
        }
        self.out.push(0);
        Ok(())
    }

    fn begin_block(&mut self, count: usize) {
        if count > 0 {
            write_long(self.out, count as i64);
        }
    }
}
