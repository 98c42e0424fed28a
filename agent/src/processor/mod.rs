//! Processors and conditions: pure functions of one event, run between the spool and an output.

mod chain;
mod condition;
mod normalize;
mod parse;
mod path;
mod redact;
mod template;
#[cfg(test)]
mod tests;
mod timestamp;
mod value;

use std::mem::ManuallyDrop;

use bumpalo::Bump;
use prometheus::IntCounter;
use spoolship_crds::{Output, Processor, RegexError, TemplateError, TimeError};
use spoolship_spool::Event;

use crate::event::json::{JsonEncoder, SourceJson, TimeWriter, log_object};
use crate::event::{EventId, EventSet, Origin, Stream, flag};
use crate::output::{Layout, Reason, Records, Rejection};
use chain::{Chain, Context, TIMESTAMP};
use path::Path;
use template::Template;
use value::{Member, Members, Value, write_object};

pub use normalize::{MAX_JSON_VALUES, Normalizer};
pub use parse::json::MAX_DEPTH as MAX_JSON_DEPTH;
pub use parse::json::children as json_children;
pub use value::scalar_text;

const MESSAGE: &str = "message";
/// The keys in which a source's lines differ.
const KEYS_OF_A_LINE: [&str; 5] = [TIMESTAMP, MESSAGE, "stream", "event", "log"];
/// What one huge event made the arena grow to is not kept.
const KEPT_ARENA_BYTES: usize = 1 << 20;

/// Validation refuses a manifest that would give any of these.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error(transparent)]
    Regex(#[from] RegexError),
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error("a processor or a test does not have exactly one kind")]
    NoKind,
}

/// Encodes events for one output, through its processors.
pub struct Shaper {
    chain: Chain,
    templates: Vec<Template>,
    /// Set if a record holds only this field.
    message: Option<Path>,
    /// Set if events stay as they are, and a line's source alone decides its templates.
    shortcut: Option<JsonEncoder>,
    times: TimeWriter,
    /// Holds one event at a time.
    arena: Bump,
}

/// What a source's events share, prepared once a frame.
struct Source<'a> {
    path: Option<&'a str>,
    /// `log`, for an event without flags.
    log: Option<&'a str>,
    /// The remaining keys, each with its JSON.
    members: Vec<(&'a str, &'a str)>,
    secrets: Vec<Vec<&'a str>>,
    /// For the shortcut: the JSON of the above, and each template's text.
    ready: Option<(SourceJson, Vec<Option<String>>)>,
}

/// The events that gave no record, by index.
#[derive(Default)]
pub struct Unsent {
    pub filtered: Vec<u32>,
    pub rejected: Vec<(u32, Rejection)>,
}

enum Shaped {
    Record,
    Filtered,
    Rejected(Rejection),
}

impl Shaper {
    /// `None` if the output takes every event as it is. `failures` gives a processor's counter.
    pub fn new(
        shared: &[Processor],
        output: &Output,
        layout: &Layout,
        failures: impl Fn(&str) -> IntCounter,
    ) -> Result<Option<Self>, BuildError> {
        let chain = Chain::new(shared, output, failures)?;
        if chain.is_empty() && layout.templates.is_empty() && !layout.message_only {
            return Ok(None);
        }
        let templates = layout.templates.iter().map(Template::new);
        let templates: Vec<_> = templates.collect::<Result<_, _>>()?;
        let varies = |template: &Template| template.reads_time_or(&KEYS_OF_A_LINE);
        let has_shortcut =
            chain.is_empty() && !layout.message_only && !templates.iter().any(varies);
        Ok(Some(Self {
            chain,
            templates,
            shortcut: has_shortcut.then(JsonEncoder::default),
            message: layout.message_only.then(|| Path::new(MESSAGE)),
            times: TimeWriter::default(),
            arena: Bump::new(),
        }))
    }

    /// Adds the events at these ascending indexes to `records`. Those that give no record are
    /// moved from `indexes` to the result.
    pub fn encode(
        &mut self,
        set: &impl EventSet,
        indexes: &mut Vec<u32>,
        is_retry: bool,
        records: &mut Records,
    ) -> Unsent {
        let (shared, mut unsent) = (Bump::new(), Unsent::default());
        let mut sources: Vec<_> = set.sources().map(|source| (source, None)).collect();
        let wanted = std::mem::replace(indexes, Vec::with_capacity(indexes.len()));
        for (index, stored) in wanted.iter().zip(set.select(wanted.iter().copied())) {
            let (source, prepared) = &mut sources[stored.source];
            let (source, number) = prepared.get_or_insert_with(|| {
                let origin = Origin::decode(source);
                (
                    self.source(&origin, &shared),
                    records.add_source(origin.key),
                )
            });
            match self.shape(
                stored.event,
                stored.id,
                (*number, source),
                is_retry,
                records,
            ) {
                Shaped::Record => indexes.push(*index),
                Shaped::Filtered => unsent.filtered.push(*index),
                Shaped::Rejected(rejection) => unsent.rejected.push((*index, rejection)),
            }
        }
        if self.arena.allocated_bytes() > KEPT_ARENA_BYTES {
            self.arena = Bump::new();
        }
        unsent
    }

    fn source<'a>(&self, origin: &Origin, arena: &'a Bump) -> Source<'a> {
        let keep = |text: &str| &*arena.alloc_str(text);
        let fields = keep(origin.fields.as_ref().map_or("{}", |fields| fields.get()));
        let path = origin.path.as_deref().map(keep);
        let log = log_object(0, path).as_deref().map(keep);
        let members = Value::Metadata(fields).take_members(arena);
        let members = members.into_iter().flatten();
        let mut source = Source {
            path,
            log,
            members: members
                .filter_map(|m| Some((m.key, m.value.json()?)))
                .collect(),
            secrets: (self.chain).secrets_in(&[fields, log.unwrap_or_default()], arena),
            ready: None,
        };
        if self.shortcut.is_some() {
            let mut line = source.event(Event::default(), "", EventId::default(), arena);
            let texts = self.templates.iter().map(|template| {
                let mut text = String::new();
                template.render(&mut line, 0, &mut text).then_some(text)
            });
            source.ready = Some((SourceJson::new(origin), texts.collect()));
        }
        source
    }

    fn shape(
        &mut self,
        event: Event<'_>,
        id: EventId,
        (source_number, source): (usize, &Source),
        is_retry: bool,
        records: &mut Records,
    ) -> Shaped {
        let is_line = event.flags & flag::OBJECT == 0 && event.attributes.is_empty();
        if is_line
            && let Some((encoder, (json, texts))) =
                self.shortcut.as_mut().zip(source.ready.as_ref())
        {
            for text in texts {
                records.push_field(|out| text.as_ref().map(|text| out.push_str(text)).is_some());
            }
            records.push(id, source_number, |out| encoder.write(out, event, id, json));
            return Shaped::Record;
        }
        self.arena.reset();
        let text = simdutf8::basic::from_utf8(event.text)
            .unwrap_or_else(|_| self.arena.alloc_str(&String::from_utf8_lossy(event.text)));
        // All that it owns is in the arena.
        let mut members = ManuallyDrop::new(source.event(event, text, id, &self.arena));
        let context = Context {
            logged_ns: event.time_ns,
            metadata_secrets: &source.secrets,
            is_retry,
        };
        if !self.chain.run(&mut members, &context) {
            return Shaped::Filtered;
        }
        let message = match self.message.as_ref().map(|path| path.text(&mut members)) {
            None => None,
            // Unless a processor has changed them, bytes that are not UTF-8 stay as they were.
            Some(Some(message)) if message == text => Some(event.text),
            Some(Some(message)) => Some(message.as_bytes()),
            Some(None) => {
                let detail = "the Text codec needs the field message, which the event lacks";
                return Shaped::Rejected(Rejection::new(Reason::Invalid, detail));
            }
        };
        for template in &self.templates {
            records.push_field(|out| template.render(&mut members, event.time_ns, out));
        }
        records.push(id, source_number, |out| match message {
            Some(message) => out.extend_from_slice(message),
            None => write_object(&members, out, &mut self.times),
        });
        Shaped::Record
    }
}

impl<'a> Source<'a> {
    /// The same fields as an output without processors gets.
    fn event(&self, event: Event<'a>, text: &'a str, id: EventId, arena: &'a Bump) -> Members<'a> {
        let mut members = Members::with_capacity_in(16, arena);
        members.push(Member::own(TIMESTAMP, Value::TimeNs(event.time_ns)));
        let mut about = bumpalo::vec![in arena; Member::own("id", Value::Id(id))];
        let mut fields = Members::new_in(arena);
        if event.flags & flag::OBJECT == 0 {
            members.push(Member::own(MESSAGE, Value::Text(text)));
        } else {
            fields = parsed_members(text, arena);
            if fields.first().is_some_and(|first| first.key == "event") {
                about.extend(
                    fields
                        .remove(0)
                        .value
                        .take_members(arena)
                        .into_iter()
                        .flatten(),
                );
            }
        }
        if let Some(stream) = Stream::from_flags(event.flags).name() {
            members.push(Member::own("stream", Value::Text(stream)));
        }
        members.push(Member::own("event", Value::Object(about)));
        members.extend(fields);
        let log = match flag::NAMES.iter().any(|(bit, _)| event.flags & bit != 0) {
            true => log_object(event.flags, self.path).map(|json| &*arena.alloc_str(&json)),
            false => self.log,
        };
        members.extend(log.map(|json| Member::own("log", Value::Metadata(json))));
        if !event.attributes.is_empty() {
            members.extend(parsed_members(
                str::from_utf8(event.attributes).unwrap_or_default(),
                arena,
            ));
        }
        for (key, json) in &self.members {
            members.push(Member::own(key, Value::Metadata(json)));
        }
        members
    }
}

fn parsed_members<'a>(object: &'a str, arena: &'a Bump) -> Members<'a> {
    let members = Value::Parsed(object).take_members(arena);
    members.unwrap_or_else(|| Members::new_in(arena))
}
