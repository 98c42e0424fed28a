//! An event while processors work on it. It lives in an arena, and JSON stays text until a step
//! looks inside.

use std::borrow::Cow;
use std::collections::HashSet;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;

use super::parse::json;
use crate::event::json::{TimeWriter, write_id, write_text};

/// Up to this many members, a search is quicker than a hash table.
pub const FEW_MEMBERS: usize = 32;

pub type Members<'a> = ArenaVec<'a, Member<'a>>;

#[derive(Clone)]
pub struct Member<'a> {
    pub key: &'a str,
    pub value: Value<'a>,
    /// The key comes from a log's content, not from the agent or the manifest.
    pub has_parsed_key: bool,
    /// Removed or replaced. It is kept so that `redact` can still find its copies.
    pub is_hidden: bool,
}

impl<'a> Member<'a> {
    pub fn own(key: &'a str, value: Value<'a>) -> Self {
        Self {
            key,
            value,
            has_parsed_key: false,
            is_hidden: false,
        }
    }

    pub fn parsed(key: &'a str, value: Value<'a>) -> Self {
        Self {
            has_parsed_key: true,
            ..Self::own(key, value)
        }
    }
}

#[derive(Clone)]
pub enum Value<'a> {
    Text(&'a str),
    /// Valid JSON from a log's content.
    Parsed(&'a str),
    /// Valid JSON that the agent wrote.
    Metadata(&'a str),
    Object(Members<'a>),
    Array(ArenaVec<'a, Value<'a>>),
    TimeNs(i64),
    Id([u64; 2]),
    /// Text that has taken a secret field's place.
    Redacted(&'a str),
}

impl<'a> Value<'a> {
    pub fn json(&self) -> Option<&'a str> {
        match self {
            Self::Parsed(json) | Self::Metadata(json) => Some(json),
            _ => None,
        }
    }

    pub fn is_object(&self) -> bool {
        matches!(self, Self::Object(_)) || self.json().is_some_and(|json| json.starts_with('{'))
    }

    /// Takes JSON text apart by one level.
    pub fn unfold(&mut self, arena: &'a Bump) {
        let Some(text) = self.json() else { return };
        let is_parsed = matches!(self, Self::Parsed(_));
        let value = |json| match is_parsed {
            true => Self::Parsed(json),
            false => Self::Metadata(json),
        };
        let mut children = json::children(text);
        if text.starts_with('[') {
            *self = Self::Array(ArenaVec::from_iter_in(children.map(value), arena));
        } else if text.starts_with('{') {
            let mut members = Members::with_capacity_in(12, arena);
            while let (Some(key), Some(json)) = (children.next(), children.next()) {
                members.push(Member {
                    has_parsed_key: is_parsed,
                    ..Member::own(scalar_text(key, arena), value(json))
                });
            }
            *self = Self::Object(members);
        }
    }

    /// An object's members.
    pub fn open(&mut self, arena: &'a Bump) -> Option<&mut Members<'a>> {
        self.unfold(arena);
        match self {
            Self::Object(members) => Some(members),
            _ => None,
        }
    }

    pub fn take_members(&mut self, arena: &'a Bump) -> Option<Members<'a>> {
        Some(std::mem::replace(self.open(arena)?, Members::new_in(arena)))
    }

    /// Unfolds every level, which does away with white space, and hides repeated keys.
    pub fn tidy(&mut self, arena: &'a Bump) {
        self.unfold(arena);
        match self {
            Self::Object(members) => {
                hide_repeats(members);
                members.iter_mut().for_each(|m| m.value.tidy(arena));
            }
            Self::Array(items) => items.iter_mut().for_each(|item| item.tidy(arena)),
            _ => {}
        }
    }

    /// A string's content, or any other scalar as it is written.
    pub fn text(&self, arena: &'a Bump) -> Option<&'a str> {
        match self {
            Self::Text(text) | Self::Redacted(text) => Some(text),
            Self::Parsed(json) | Self::Metadata(json) => {
                (!json.starts_with(['{', '['])).then(|| scalar_text(json, arena))
            }
            Self::Object(_) | Self::Array(_) => None,
            Self::TimeNs(_) | Self::Id(_) => {
                let mut json = Vec::new();
                self.write(&mut json, &mut TimeWriter::default());
                Some(arena.alloc_str(str::from_utf8(&json).ok()?.trim_matches('"')))
            }
        }
    }

    fn write(&self, out: &mut Vec<u8>, times: &mut TimeWriter) {
        match self {
            Self::Text(text) | Self::Redacted(text) => write_text(out, text),
            Self::Parsed(json) | Self::Metadata(json) => out.extend_from_slice(json.as_bytes()),
            Self::Object(members) => write_object(members, out, times),
            Self::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    item.write(out, times);
                }
                out.push(b']');
            }
            Self::TimeNs(time_ns) => {
                out.push(b'"');
                times.write(out, *time_ns);
                out.push(b'"');
            }
            Self::Id(id) => {
                out.push(b'"');
                write_id(out, *id);
                out.push(b'"');
            }
        }
    }
}

pub fn write_object(members: &[Member], out: &mut Vec<u8>, times: &mut TimeWriter) {
    out.push(b'{');
    for (index, member) in members.iter().filter(|m| !m.is_hidden).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        if json::needs_escapes(member.key) {
            write_text(out, member.key);
            out.push(b':');
        } else {
            out.push(b'"');
            out.extend_from_slice(member.key.as_bytes());
            out.extend_from_slice(b"\":");
        }
        match member.value.json() {
            // By far the most common, and `write` is too large to be inlined.
            Some(json) => out.extend_from_slice(json.as_bytes()),
            None => member.value.write(out, times),
        }
    }
    out.push(b'}');
}

/// Leaves the last member of each key.
pub fn hide_repeats(members: &mut [Member]) {
    if members.len() <= FEW_MEMBERS {
        for index in 0..members.len() {
            let key = members[index].key;
            members[index].is_hidden = members[index + 1..].iter().any(|later| later.key == key);
        }
        return;
    }
    let mut seen = HashSet::with_capacity(members.len());
    for member in members.iter_mut().rev() {
        member.is_hidden = !seen.insert(member.key);
    }
}

pub fn unescaped<'a>(text: &'a str, arena: &'a Bump) -> &'a str {
    match json::unescape(text) {
        Cow::Borrowed(text) => text,
        Cow::Owned(text) => arena.alloc_str(&text),
    }
}

/// A string's content, or any other scalar as it is written.
pub fn scalar_text<'a>(json: &'a str, arena: &'a Bump) -> &'a str {
    let content = json.strip_prefix('"').and_then(|s| s.strip_suffix('"'));
    content.map_or(json, |content| unescaped(content, arena))
}
