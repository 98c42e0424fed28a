//! Finds and changes fields by path. A dot in a path stands for nesting or for a dot in a key.

use std::collections::HashMap;

use bumpalo::Bump;

use super::value::{FEW_MEMBERS, Member, Members, Value, hide_repeats};

/// The maps in whose keys events have `_` for each dot.
const UNDOTTED_MAPS: [&str; 2] = ["kubernetes.labels.", "kubernetes.annotations."];

/// How far a search goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Objects,
    ObjectsAndArrays,
    /// Hidden members as well.
    Everything,
}

/// Takes a member that a path covers, and what its key has beyond the path, if anything.
type Visitor<'v, 'a> = &'v mut dyn FnMut(&mut Member<'a>, Option<&'a str>);

pub struct Path(String);

impl Path {
    pub fn new(text: &str) -> Self {
        let undotted = UNDOTTED_MAPS.iter().find_map(|map| {
            Some(format!(
                "{map}{}",
                text.strip_prefix(map)?.replace('.', "_")
            ))
        });
        Self(undotted.unwrap_or_else(|| text.to_owned()))
    }

    pub fn first_key(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(first, _)| first)
    }

    pub fn visit<'a>(
        &self,
        event: &mut Members<'a>,
        reach: Reach,
        mut visitor: impl FnMut(&mut Member<'a>, Option<&'a str>),
    ) {
        visit_members(event, &self.0, reach, &mut visitor);
    }

    pub fn text<'a>(&self, event: &mut Members<'a>) -> Option<&'a str> {
        let (arena, mut text) = (event.bump(), None);
        self.visit(event, Reach::Objects, |member, beyond| {
            if beyond.is_none() {
                text = member.value.text(arena);
            }
        });
        text
    }

    pub fn remove(&self, event: &mut Members, reach: Reach) {
        self.visit(event, reach, |member, _| member.is_hidden = true);
    }

    /// Merges an object with one that is there, and replaces anything else.
    pub fn put<'a>(&self, event: &mut Members<'a>, value: Value<'a>) {
        put(event, event.bump().alloc_str(&self.0), value);
    }

    pub fn replace<'a>(&self, event: &mut Members<'a>, value: Value<'a>) {
        self.remove(event, Reach::Objects);
        self.put(event, value);
    }

    pub fn rename(&self, event: &mut Members, to: &Self) {
        let mut whole = None;
        self.visit(event, Reach::Objects, |member, beyond| {
            if beyond.is_none() {
                whole = Some(member.value.clone());
                member.is_hidden = true;
            }
        });
        // Keys such as `a.b` are parts of `a`, unless that is something other than an object.
        let mut parts = Members::new_in(event.bump());
        if whole.as_ref().is_none_or(Value::is_object) {
            self.visit(event, Reach::Objects, |member, beyond| {
                parts.extend(beyond.map(|key| Member::parsed(key, member.value.clone())));
                member.is_hidden = true;
            });
            hide_repeats(&mut parts);
        }
        let parts = (!parts.is_empty()).then_some(Value::Object(parts));
        if whole.is_some() || parts.is_some() {
            to.remove(event, Reach::Objects);
        }
        (whole.into_iter().chain(parts)).for_each(|value| to.put(event, value));
    }
}

/// `c` for `a.b.c` and `a.b`.
#[inline]
fn below<'t>(long: &'t str, short: &str) -> Option<&'t str> {
    let has_dot = long.as_bytes().get(short.len()) == Some(&b'.');
    (has_dot && long.starts_with(short)).then(|| &long[short.len() + 1..])
}

fn visit_members<'a>(
    members: &mut Members<'a>,
    path: &str,
    reach: Reach,
    visitor: Visitor<'_, 'a>,
) {
    let arena = members.bump();
    for member in members {
        if member.is_hidden && reach != Reach::Everything {
            continue;
        }
        if member.key == path {
            visitor(member, None);
        } else if let Some(rest) = below(path, member.key) {
            visit_value(&mut member.value, rest, reach, arena, visitor);
        } else if let Some(beyond) = below(member.key, path) {
            visitor(member, Some(beyond));
        }
    }
}

fn visit_value<'a>(
    value: &mut Value<'a>,
    path: &str,
    reach: Reach,
    arena: &'a Bump,
    visitor: Visitor<'_, 'a>,
) {
    value.unfold(arena);
    match value {
        Value::Object(members) => visit_members(members, path, reach, visitor),
        Value::Array(items) if reach != Reach::Objects => {
            for item in items {
                visit_value(item, path, reach, arena, visitor);
            }
        }
        _ => {}
    }
}

pub fn put<'a>(members: &mut Members<'a>, path: &'a str, mut value: Value<'a>) {
    let arena = members.bump();
    let has = |members: &Members, key| members.iter().position(|m| !m.is_hidden && m.key == key);
    if let Some(index) = has(members, path) {
        if !absorb(&mut members[index], &mut value, arena) {
            members.push(Member::own(path, value));
        }
        return;
    }
    let Some((head, rest)) = path.split_once('.') else {
        return members.push(Member::own(path, value));
    };
    let index = has(members, head).unwrap_or_else(|| {
        members.push(Member::own(head, Value::Object(Members::new_in(arena))));
        members.len() - 1
    });
    match members[index].value.open(arena) {
        Some(inner) => put(inner, rest, value),
        None => members.push(Member::own(path, value)),
    }
}

/// Adds members, none of whose keys is repeated unless hidden.
pub fn merge<'a>(members: &mut Members<'a>, added: Members<'a>) {
    let (arena, known) = (members.bump(), members.len());
    let index: Option<HashMap<_, _>> = (known > FEW_MEMBERS).then(|| {
        let shown = members.iter().enumerate().filter(|(_, m)| !m.is_hidden);
        shown.map(|(index, member)| (member.key, index)).collect()
    });
    members.reserve(added.len());
    for mut new in added {
        let same = match &index {
            _ if new.is_hidden => None,
            Some(index) => index.get(new.key).copied(),
            None => (members[..known].iter()).position(|m| !m.is_hidden && m.key == new.key),
        };
        if let Some(old) = same.map(|index| &mut members[index]) {
            if absorb(old, &mut new.value, arena) {
                continue;
            }
            new.has_parsed_key = old.has_parsed_key;
        }
        members.push(new);
    }
}

/// Merges two objects and returns true, or else hides `old`, to make way for `new`.
fn absorb<'a>(old: &mut Member<'a>, new: &mut Value<'a>, arena: &'a Bump) -> bool {
    if new.is_object()
        && let Some(members) = old.value.open(arena)
        && let Some(added) = new.take_members(arena)
    {
        merge(members, added);
        return true;
    }
    old.is_hidden = true;
    false
}
