//! Makes a sender's JSON object fit to be spooled as an event.
//!
//! The result is one line without repeated keys. It has no `@timestamp` and no `event.id`, and
//! `event`, if there, is an object and its first member, so that an encoder can splice both in.

use bumpalo::Bump;

use super::KEPT_ARENA_BYTES;
use super::chain::TIMESTAMP;
use super::parse::{is_id_or_time, json, take_ids};
use super::value::{Member, Members, Value, write_object};
use crate::event::json::TimeWriter;

/// Takes the fields whose names are the agent's, so that nothing is lost.
const DISPLACED: &str = "displaced";

/// Taken apart, a value costs far more memory than its text.
pub const MAX_JSON_VALUES: usize = 100_000;

#[derive(Default)]
pub struct Normalizer {
    validator: json::Validator,
    arena: Bump,
    text: Vec<u8>,
}

pub struct Found {
    /// The object's `@timestamp`, if that was an RFC 3339 time.
    pub time_ns: Option<i64>,
    pub has_host: bool,
}

impl Normalizer {
    /// The last object that was normalized.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// `own_key` is a further field that the agent will set. `None` if the text is no object,
    /// or one past the limits.
    pub fn normalize(&mut self, json: &[u8], own_key: Option<&str>) -> Option<Found> {
        if self.arena.allocated_bytes() + self.text.capacity() > KEPT_ARENA_BYTES {
            *self = Self::default();
        }
        self.arena.reset();
        let arena = &self.arena;
        let object = self
            .validator
            .object(simdutf8::basic::from_utf8(json).ok()?)?;
        if object.text.len() > MAX_JSON_VALUES && count_values(object.text) > MAX_JSON_VALUES {
            return None;
        }
        let mut value = Value::Parsed(object.text);
        if !object.is_tidy {
            value.tidy(arena);
        }
        let (mut kept, mut displaced) = (Members::new_in(arena), Members::new_in(arena));
        let mut time_ns = None;
        for mut member in value
            .take_members(arena)?
            .into_iter()
            .filter(|m| !m.is_hidden)
        {
            if member.key == TIMESTAMP
                && let Some(time) = member.value.text(arena).and_then(parse_time_ns)
            {
                time_ns = Some(time);
            } else if member.key == "event" && member.value.is_object() {
                displaced.extend(take_ids(&mut member, arena));
                kept.insert(0, member);
            } else if is_id_or_time(member.key) || first_key(&member) == own_key {
                displaced.push(member);
            } else {
                kept.push(member);
            }
        }
        if !displaced.is_empty() {
            displaced.extend(kept.drain_filter(|member| member.key == DISPLACED));
            kept.push(Member::own(DISPLACED, Value::Object(displaced)));
        }
        self.text.clear();
        write_object(&kept, &mut self.text, &mut TimeWriter::default());
        let has_host = kept.iter().any(|member| first_key(member) == Some("host"));
        Some(Found { time_ns, has_host })
    }
}

/// Some consumers take dots for nesting.
fn first_key<'a>(member: &Member<'a>) -> Option<&'a str> {
    member.key.split('.').next()
}

/// Scalars, objects and arrays, at any depth.
fn count_values(json: &str) -> usize {
    let openings = |text: &str| memchr::memchr2_iter(b'{', b'[', text.as_bytes()).count();
    json::scalars(json).fold(openings(json), |count, scalar| {
        count + usize::from(!scalar.is_key) - openings(&json[scalar.place])
    })
}

fn parse_time_ns(text: &str) -> Option<i64> {
    let time: jiff::Timestamp = text.parse().ok()?;
    time.as_nanosecond().try_into().ok()
}
