//! Writes spooled events as JSON with the field names of ECS.

use std::io::Write;

use spoolship_spool::Event;

use super::{EventId, EventSet, Origin, Stored, Stream, flag};
use crate::clock::NANOS_PER_SECOND;
use crate::output::Records;

pub use super::escape::write_text;

const LOG_KEY: &[u8] = br#","log":"#;

/// The parts of an event's JSON that its source decides.
pub struct SourceJson {
    /// The members of `log`, flags aside.
    log: Vec<u8>,
    /// The remaining members, and the closing brace.
    ending: Vec<u8>,
}

impl SourceJson {
    pub fn new(origin: &Origin) -> Self {
        let log = log_members(origin.path.as_deref());
        let members = origin
            .fields
            .as_ref()
            .and_then(|f| f.get().strip_prefix('{'));
        let ending = match members {
            None | Some("}") => b"}".to_vec(),
            Some(members) => [b",", members.as_bytes()].concat(),
        };
        Self { log, ending }
    }
}

#[derive(Default)]
pub struct JsonEncoder {
    times: TimeWriter,
}

impl JsonEncoder {
    /// Adds the events at these ascending indexes to `records`.
    pub fn encode(&mut self, set: &impl EventSet, indexes: &[u32], records: &mut Records) {
        let mut sources: Vec<_> = set.sources().map(|source| (source, None)).collect();
        for Stored { id, source, event } in set.select(indexes.iter().copied()) {
            let (source, prepared) = &mut sources[source];
            let (shared, number) = prepared.get_or_insert_with(|| {
                let origin = Origin::decode(source);
                (SourceJson::new(&origin), records.add_source(origin.key))
            });
            records.push(id, *number, |out| self.write(out, event, id, shared));
        }
    }

    pub fn write(&mut self, out: &mut Vec<u8>, event: Event<'_>, id: EventId, shared: &SourceJson) {
        out.extend_from_slice(br#"{"@timestamp":""#);
        self.times.write(out, event.time_ns);
        if event.flags & flag::OBJECT != 0 {
            write_fields(out, event.text, id);
        } else {
            write_message(out, event, id, &shared.log);
        }
        splice(out, members_of(event.attributes));
        out.extend_from_slice(&shared.ending);
    }
}

/// What stands between an object's braces.
fn members_of(object: &[u8]) -> &[u8] {
    object
        .get(1..object.len().saturating_sub(1))
        .unwrap_or_default()
}

fn splice(out: &mut Vec<u8>, members: &[u8]) {
    if !members.is_empty() {
        out.push(b',');
        out.extend_from_slice(members);
    }
}

/// Goes on from the end of the time, and leaves the event open.
fn write_fields(out: &mut Vec<u8>, object: &[u8], id: EventId) {
    out.extend_from_slice(br#"","event":{"id":""#);
    write_id(out, id);
    out.push(b'"');
    let members = members_of(object);
    match members.strip_prefix(br#""event":{"#) {
        Some(rest) if rest.starts_with(b"}") => out.extend_from_slice(rest),
        Some(rest) => splice(out, rest),
        None => {
            out.push(b'}');
            splice(out, members);
        }
    }
}

/// Likewise.
#[inline]
fn write_message(out: &mut Vec<u8>, event: Event<'_>, id: EventId, log: &[u8]) {
    out.extend_from_slice(br#"","message":"#);
    write_string(out, event.text);
    if let Some(stream) = Stream::from_flags(event.flags).name() {
        out.extend_from_slice(br#","stream":""#);
        out.extend_from_slice(stream.as_bytes());
        out.push(b'"');
    }
    out.extend_from_slice(br#","event":{"id":""#);
    write_id(out, id);
    out.extend_from_slice(br#""}"#);
    write_log(out, event.flags, log);
}

#[derive(Default)]
pub struct TimeWriter {
    /// The last second that was formatted, and its text.
    second: Option<i64>,
    second_text: Vec<u8>,
}

impl TimeWriter {
    pub fn write(&mut self, out: &mut Vec<u8>, time_ns: i64) {
        let second = time_ns.div_euclid(NANOS_PER_SECOND);
        if self.second.replace(second) != Some(second) {
            let time = jiff::Timestamp::from_second(second).unwrap_or_default();
            self.second_text.clear();
            let _ = write!(self.second_text, "{}", time.strftime("%Y-%m-%dT%H:%M:%S"));
        }
        let mut fraction = *b".000000000Z";
        let mut nanos = time_ns.rem_euclid(NANOS_PER_SECOND) as u32;
        for digit in fraction[1..10].iter_mut().rev() {
            *digit = b'0' + (nanos % 10) as u8;
            nanos /= 10;
        }
        out.extend_from_slice(&self.second_text);
        out.extend_from_slice(&fraction);
    }
}

fn log_members(path: Option<&str>) -> Vec<u8> {
    let mut members = Vec::new();
    if let Some(path) = path {
        members.extend(br#""file":{"path":"#);
        write_text(&mut members, path);
        members.push(b'}');
    }
    members
}

/// The value of `log`, if an event has one.
pub fn log_object(flags: u64, path: Option<&str>) -> Option<String> {
    let mut member = Vec::new();
    write_log(&mut member, flags, &log_members(path));
    String::from_utf8(member.strip_prefix(LOG_KEY)?.to_vec()).ok()
}

fn write_log(out: &mut Vec<u8>, flags: u64, members: &[u8]) {
    let mut names = flag::NAMES
        .iter()
        .filter(|(bit, _)| flags & bit != 0)
        .peekable();
    if members.is_empty() && names.peek().is_none() {
        return;
    }
    out.extend_from_slice(LOG_KEY);
    out.push(b'{');
    if names.peek().is_some() {
        out.extend_from_slice(br#""flags":"#);
        for (index, (_, name)) in names.enumerate() {
            out.push(if index == 0 { b'[' } else { b',' });
            write_string(out, name.as_bytes());
        }
        out.extend_from_slice(if members.is_empty() { b"]" } else { b"]," });
    }
    out.extend_from_slice(members);
    out.push(b'}');
}

pub fn write_id(out: &mut Vec<u8>, id: EventId) {
    id.into_iter().for_each(|part| write_hex(out, part));
}

fn write_hex(out: &mut Vec<u8>, value: u64) {
    let digit = |index: usize| b"0123456789abcdef"[(value >> (60 - 4 * index)) as usize & 15];
    out.extend_from_slice(&std::array::from_fn::<u8, 16, _>(digit));
}

/// Writes a JSON string. Invalid UTF-8 becomes U+FFFD.
fn write_string(out: &mut Vec<u8>, bytes: &[u8]) {
    match simdutf8::basic::from_utf8(bytes) {
        Ok(text) => write_text(out, text),
        Err(_) => write_text(out, &String::from_utf8_lossy(bytes)),
    }
}
