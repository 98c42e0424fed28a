//! `redact`: first learns an event's secrets, then replaces every copy of them.
//!
//! It runs once the other steps are done, since only then are all copies there. It learns from
//! hidden members too, so a secret that was removed or renamed on the way is still known.

mod search;

use std::collections::HashSet;
use std::ops::Range;

use bumpalo::Bump;
use regex::bytes::Regex;
use spoolship_crds::{Redact, RegexError, compile_regex};

use super::parse::{Cut, Parser, json, whole_characters};
use super::path::{Path, Reach};
use super::value::{Members, Value, unescaped};
use search::{Copies, Places, findable, in_any_spelling};

const SECRET_GROUP: &str = "secret";
/// Where inputs repeat a message that is not UTF-8, in a form in which no secret can be found.
const ENCODED_MESSAGES: [&str; 2] = ["kafka.value_base64", "amqp.body_base64"];

pub struct Redactor {
    /// Each with the number of its group for the secret, if it has one.
    patterns: Vec<(Regex, Option<usize>)>,
    fields: Vec<Path>,
    encoded_messages: [Path; ENCODED_MESSAGES.len()],
    replacement: String,
}

impl Redactor {
    pub fn new(spec: &Redact) -> Result<Self, RegexError> {
        let compile = |pattern: &String| {
            let regex = compile_regex(pattern)?;
            let group = (regex.capture_names()).position(|name| name == Some(SECRET_GROUP));
            Ok((regex, group))
        };
        Ok(Self {
            patterns: spec
                .patterns
                .iter()
                .map(compile)
                .collect::<Result<_, RegexError>>()?,
            fields: spec.fields.iter().map(|field| Path::new(field)).collect(),
            encoded_messages: ENCODED_MESSAGES.map(Path::new),
            replacement: spec.replacement().to_owned(),
        })
    }

    /// Adds what the patterns match in metadata, which is searched once for many events.
    pub fn learn_from_metadata<'a>(
        &self,
        json: &'a str,
        arena: &'a Bump,
        secrets: &mut Vec<&'a str>,
    ) {
        for scalar in json::scalars(json).filter(|scalar| !scalar.is_key) {
            self.learn_matches(unescaped(&json[scalar.place], arena), arena, secrets);
        }
    }

    /// Adds the event's secrets to those of its metadata. `parsed` has each text that was parsed.
    pub fn learn<'a, 'p>(
        &self,
        event: &mut Members<'a>,
        parsed: impl Iterator<Item = (&'p Parser, &'a str)>,
        mut secrets: Vec<&'a str>,
    ) -> Option<Secrets<'_, 'a>> {
        let (arena, mut has_field) = (event.bump(), false);
        for field in &self.fields {
            field.visit(event, Reach::Everything, |member, _| {
                has_field = true;
                learn_values(&member.value, arena, &mut secrets);
            });
        }
        if !self.patterns.is_empty() {
            each_logged_text(event, &mut |text| {
                self.learn_matches(text, arena, &mut secrets)
            });
        }
        if secrets.is_empty() && !has_field {
            return None;
        }
        keep_distinct(&mut secrets);
        let knowing = |secrets: &[_]| Secrets {
            redactor: self,
            copies: Copies::new(secrets),
        };
        let mut known = knowing(&secrets);
        for (parser, text) in parsed {
            let (cuts, count) = (parser.cuts(text), secrets.len());
            let pieces = pieces(text, &cuts, known.places(text), &secrets);
            secrets.extend(pieces.iter().flat_map(|raw| [raw, unescaped(raw, arena)]));
            keep_distinct(&mut secrets);
            if secrets.len() > count {
                known = knowing(&secrets);
            }
        }
        Some(known)
    }

    fn learn_matches<'a>(&self, text: &str, arena: &'a Bump, secrets: &mut Vec<&'a str>) {
        in_any_spelling(text, &mut |spelling, places| {
            self.find_matches(spelling, places);
            secrets.extend(places.drain(..).map(|p| &*arena.alloc_str(&spelling[p])));
        });
    }

    fn find_matches(&self, text: &str, places: &mut Places) {
        let mut add = |place: Range<usize>| {
            if !place.is_empty() {
                places.push(whole_characters(text, place));
            }
        };
        let bytes = text.as_bytes();
        for (regex, group) in &self.patterns {
            match group {
                None => regex.find_iter(bytes).for_each(|hit| add(hit.range())),
                // Most texts have no match, and looking for groups allocates.
                Some(group) if regex.is_match(bytes) => {
                    let hits = regex.captures_iter(bytes);
                    let hits = hits.filter_map(|groups| groups.get(*group).or(groups.get(0)));
                    hits.for_each(|hit| add(hit.range()));
                }
                Some(_) => {}
            }
        }
    }
}

/// What one `redact` has learnt about one event.
pub struct Secrets<'r, 'a> {
    redactor: &'r Redactor,
    copies: Copies<'a>,
}

impl Secrets<'_, '_> {
    fn places(&self, text: &str) -> Places {
        // Every match of a pattern is among the copies, so this rules those out too.
        if !self.copies.may_be_in(text) {
            return Places::new();
        }
        in_any_spelling(text, &mut |spelling, places| {
            self.redactor.find_matches(spelling, places);
            self.copies.find(spelling, places);
        })
    }
}

fn keep_distinct(secrets: &mut Vec<&str>) {
    secrets.retain(|secret| !secret.is_empty());
    secrets.sort_unstable();
    secrets.dedup();
}

/// What a parser cut out of the secrets at `places`, as `x` out of `password=x`.
fn pieces<'a>(
    text: &'a str,
    cuts: &[Cut],
    places: Places,
    sorted_secrets: &[&str],
) -> Vec<&'a str> {
    // A greedy match that starts inside quotes does not make the later values secret.
    let quoted: Vec<_> = cuts.iter().filter(|cut| cut.is_quoted).collect();
    let clip = |place: Range<usize>| {
        let index = quoted.partition_point(|cut| cut.place.end <= place.start);
        let around = quoted.get(index).filter(|c| c.place.start <= place.start);
        let end = around.map_or(place.end, |cut| cut.place.end.min(place.end));
        // One that ends exactly with a later value was aimed at it.
        let aimed_at = quoted
            .binary_search_by_key(&place.end, |cut| cut.place.end)
            .ok();
        let last = aimed_at
            .filter(|_| end < place.end)
            .map(|index| quoted[index].place.clone());
        [Some(place.start..end), last]
            .into_iter()
            .flatten()
            .map(|place| (place, ()))
    };
    let mut places = places.into_iter().flat_map(clip).collect();
    search::join(&mut places);

    let mut pieces = Vec::new();
    for Cut { place: cut, .. } in cuts.iter().filter(|cut| !cut.place.is_empty()) {
        let value = &text[cut.clone()];
        if sorted_secrets.binary_search(&value).is_ok() {
            pieces.push(findable(text, cut.clone()));
        }
        let first = places.partition_point(|(place, ())| place.end <= cut.start);
        for (place, ()) in places[first..]
            .iter()
            .take_while(|(p, ())| p.start < cut.end)
        {
            let start = place.start.saturating_sub(cut.start);
            pieces.push(findable(value, start..place.end.min(cut.end) - cut.start));
        }
    }
    pieces
}

/// Replaces the named fields, and every copy of every secret.
pub fn scrub<'a>(event: &mut Members<'a>, all: &[Secrets]) {
    let arena = event.bump();
    for Secrets { redactor, .. } in all {
        for field in redactor.fields.iter().chain(&redactor.encoded_messages) {
            field.visit(event, Reach::ObjectsAndArrays, |member, _| {
                member.value = Value::Redacted(arena.alloc_str(&redactor.replacement));
            });
        }
    }
    scrub_members(event, all);
}

fn scrub_members(members: &mut Members, all: &[Secrets]) {
    let arena = members.bump();
    members.retain(|member| !member.is_hidden);
    let mut renamed = Vec::new();
    for (index, member) in members.iter_mut().enumerate() {
        scrub_value(&mut member.value, all, arena);
        if member.has_parsed_key {
            // With nothing in a secret's place, the rest of a key could spell `kubernetes`.
            renamed.extend(scrubbed(member.key, all, "_").map(|key| (index, key)));
        }
    }
    if renamed.is_empty() {
        return;
    }
    let mut taken: HashSet<_> = members.iter().map(|member| member.key).collect();
    let mut number = 1;
    for (index, key) in renamed {
        let mut unique: &str = arena.alloc_str(&key);
        while !taken.insert(unique) {
            number += 1;
            unique = arena.alloc_str(&format!("{key}#{number}"));
        }
        members[index].key = unique;
    }
}

fn scrub_value<'a>(value: &mut Value<'a>, all: &[Secrets], arena: &'a Bump) {
    let is_clear = |json| !all.iter().any(|secrets| secrets.copies.may_be_in(json));
    if value.json().is_some_and(is_clear) {
        return;
    }
    value.unfold(arena);
    match value {
        Value::Object(members) => scrub_members(members, all),
        Value::Array(items) => items.iter_mut().for_each(|v| scrub_value(v, all, arena)),
        Value::TimeNs(_) | Value::Id(_) | Value::Redacted(_) => {}
        Value::Text(_) | Value::Parsed(_) | Value::Metadata(_) => {
            if let Some(text) = value.text(arena).and_then(|text| scrubbed(text, all, "")) {
                *value = Value::Text(arena.alloc_str(&text));
            }
        }
    }
}

/// `None` if the text holds no secret. All are found first, since one may overlap another.
fn scrubbed(text: &str, all: &[Secrets], least_replacement: &str) -> Option<String> {
    let mut hits = Vec::new();
    for secrets in all {
        let replacement = match secrets.redactor.replacement.as_str() {
            "" => least_replacement,
            replacement => replacement,
        };
        hits.extend(secrets.places(text).into_iter().map(|p| (p, replacement)));
    }
    if hits.is_empty() {
        return None;
    }
    search::join(&mut hits);
    let (mut clean, mut copied) = (String::with_capacity(text.len()), 0);
    for (place, replacement) in hits {
        clean.extend([&text[copied..place.start], replacement]);
        copied = place.end;
    }
    Some(clean + &text[copied..])
}

/// Adds every scalar in a secret field. Hiding a null or a boolean elsewhere would hide nothing.
fn learn_values<'a>(value: &Value<'a>, arena: &'a Bump, secrets: &mut Vec<&'a str>) {
    match value {
        Value::Object(members) => {
            (members.iter()).for_each(|member| learn_values(&member.value, arena, secrets));
        }
        Value::Array(items) => items.iter().for_each(|v| learn_values(v, arena, secrets)),
        Value::Parsed(json) | Value::Metadata(json) => {
            for scalar in json::scalars(json).filter(|scalar| !scalar.is_key) {
                let text = &json[scalar.place];
                if scalar.is_string || !["null", "true", "false"].contains(&text) {
                    secrets.push(unescaped(text, arena));
                }
            }
        }
        _ => secrets.extend(value.text(arena)),
    }
}

/// Every key and value that may come from a log's content.
fn each_logged_text(members: &Members, visitor: &mut impl FnMut(&str)) {
    fn in_value(value: &Value, visitor: &mut impl FnMut(&str)) {
        match value {
            Value::Text(text) => visitor(text),
            Value::Parsed(json) => {
                json::scalars(json).for_each(|s| visitor(&json::unescape(&json[s.place])));
            }
            Value::Object(members) => each_logged_text(members, visitor),
            Value::Array(items) => items.iter().for_each(|item| in_value(item, visitor)),
            Value::Metadata(_) | Value::TimeNs(_) | Value::Id(_) | Value::Redacted(_) => {}
        }
    }
    for member in members {
        if member.has_parsed_key {
            visitor(member.key);
        }
        in_value(&member.value, visitor);
    }
}
