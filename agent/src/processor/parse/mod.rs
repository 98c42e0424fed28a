//! `parseJson`, `parseLogfmt` and `parseRegex`.

pub mod json;
mod logfmt;

use std::ops::Range;

use bumpalo::Bump;
use regex::bytes::{CaptureLocations, Regex};
use spoolship_crds::Parse;

use super::path::{self, Path};
use super::value::{Member, Members, Value, hide_repeats, unescaped};

pub enum Syntax {
    Json(json::Validator),
    Logfmt,
    Regex(Regex, CaptureLocations),
}

/// Where a parser takes a value from.
pub struct Cut {
    pub place: Range<usize>,
    pub is_quoted: bool,
}

pub struct Parser {
    syntax: Syntax,
    pub field: Path,
    /// `None` for the event itself.
    target: Option<Path>,
    default_target: &'static str,
}

impl Parser {
    pub fn new(syntax: Syntax, spec: &Parse) -> Self {
        let default_target = match syntax {
            Syntax::Json(_) => "json",
            Syntax::Logfmt => "logfmt",
            Syntax::Regex(..) => "regex",
        };
        let target = spec.target.as_deref().unwrap_or(default_target);
        Self {
            syntax,
            field: Path::new(spec.field()),
            target: (!target.is_empty()).then(|| Path::new(target)),
            default_target,
        }
    }

    /// Gives the text that was parsed. On failure, the event stays as it was.
    pub fn apply<'a>(&mut self, event: &mut Members<'a>) -> Option<&'a str> {
        let arena = event.bump();
        let text = self.field.text(event)?;
        let mut parsed = self.parse(text, arena)?;
        match &self.target {
            Some(target) => target.put(event, parsed),
            None => self.merge_into_event(event, parsed.take_members(arena)?),
        }
        Some(text)
    }

    fn parse<'a>(&mut self, text: &'a str, arena: &'a Bump) -> Option<Value<'a>> {
        let mut members = Members::new_in(arena);
        match &mut self.syntax {
            Syntax::Json(validator) => {
                let object = validator.object(text)?;
                let mut value = Value::Parsed(object.text);
                if !object.is_tidy {
                    value.tidy(arena);
                }
                return Some(value);
            }
            Syntax::Logfmt => {
                let is_logfmt = logfmt::parse(text, |pair| {
                    let value = match pair.value {
                        Some(place) if pair.is_quoted => {
                            Value::Text(unescaped(&text[place], arena))
                        }
                        Some(place) => Value::Text(&text[place]),
                        None => Value::Parsed("true"),
                    };
                    members.push(Member::parsed(&text[pair.key], value));
                });
                is_logfmt.then(|| hide_repeats(&mut members))?;
            }
            Syntax::Regex(regex, groups) => {
                regex.captures_read(groups, text.as_bytes())?;
                for (index, name) in regex.capture_names().enumerate() {
                    if let (Some(name), Some((start, end))) = (name, groups.get(index)) {
                        let value = Value::Text(&text[whole_characters(text, start..end)]);
                        members.push(Member::own(arena.alloc_str(name), value));
                    }
                }
            }
        }
        Some(Value::Object(members))
    }

    /// What may not go into the event itself goes under the default target, so nothing is lost.
    fn merge_into_event<'a>(&self, event: &mut Members<'a>, parsed: Members<'a>) {
        let arena = event.bump();
        let mut allowed = Members::with_capacity_in(parsed.len(), arena);
        let mut displaced = Members::new_in(arena);
        let is_object = |m: &&Member| !m.is_hidden && m.value.is_object();
        let objects = event.iter().filter(is_object).map(|member| member.key);
        let mut objects = bumpalo::collections::Vec::from_iter_in(objects, arena);
        objects.push(self.default_target);
        objects.sort_unstable();
        for mut member in parsed {
            if member.key == "event" && member.value.is_object() {
                displaced.extend(take_ids(&mut member, arena));
                allowed.push(member);
            } else if is_reserved(member.key)
                || (!member.value.is_object() && objects.binary_search(&member.key).is_ok())
            {
                displaced.push(member);
            } else {
                allowed.push(member);
            }
        }
        if !displaced.is_empty() {
            // The line's own member of that name would be overwritten by them.
            displaced.extend(allowed.drain_filter(|member| member.key == self.default_target));
        }
        path::merge(event, allowed);
        if !displaced.is_empty() {
            path::put(event, self.default_target, Value::Object(displaced));
        }
    }

    /// Where the values came from, in a text that this parser has accepted.
    pub fn cuts(&self, text: &str) -> Vec<Cut> {
        let mut cuts = Vec::new();
        let mut cut = |place, is_quoted| cuts.push(Cut { place, is_quoted });
        match &self.syntax {
            Syntax::Json(_) => json::scalars(text)
                .filter(|scalar| !scalar.is_key)
                .for_each(|scalar| cut(scalar.place, scalar.is_string)),
            Syntax::Logfmt => {
                logfmt::parse(text, |pair| {
                    // Base64 with its padding reads as a key, so that is a value too.
                    let is_padding =
                        |value: &Range<usize>| text[value.clone()].bytes().all(|b| b == b'=');
                    if pair.value.as_ref().is_none_or(is_padding) {
                        cut(pair.key, false);
                    }
                    if let Some(value) = pair.value {
                        cut(value, pair.is_quoted);
                    }
                });
            }
            Syntax::Regex(regex, _) => {
                let groups = regex.captures(text.as_bytes());
                let names = regex.capture_names().flatten();
                for group in names.filter_map(|name| groups.as_ref()?.name(name)) {
                    cut(whole_characters(text, group.range()), false);
                }
            }
        }
        cuts
    }
}

/// Takes out of the member `event` what could pass for its id, as another such member.
pub fn take_ids<'a>(event: &mut Member<'a>, arena: &'a Bump) -> Option<Member<'a>> {
    let is_id = |m: &mut Member| keys(m.key).next().is_none_or(|key| is(key, "id"));
    let ids = Members::from_iter_in(event.value.open(arena)?.drain_filter(is_id), arena);
    (!ids.is_empty()).then(|| Member {
        value: Value::Object(ids),
        ..*event
    })
}

fn is_reserved(key: &str) -> bool {
    is_id_or_time(key)
        || keys(key)
            .next()
            .is_some_and(|first| is(first, "kubernetes"))
}

/// Some consumers take dots for nesting, and some ignore case.
pub fn is_id_or_time(key: &str) -> bool {
    let mut keys = keys(key);
    keys.next().is_some_and(|first| {
        is(first, "@timestamp")
            || (is(first, "event") && keys.next().is_none_or(|second| is(second, "id")))
    })
}

fn keys(dotted: &str) -> impl Iterator<Item = &str> {
    dotted.split('.').filter(|key| !key.is_empty())
}

fn is(key: &str, name: &str) -> bool {
    key.eq_ignore_ascii_case(name)
}

/// A pattern with `(?-u)` can match part of a character.
pub fn whole_characters(text: &str, place: Range<usize>) -> Range<usize> {
    text.floor_char_boundary(place.start)..text.ceil_char_boundary(place.end)
}
