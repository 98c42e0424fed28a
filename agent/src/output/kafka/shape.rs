//! A record's topic, key and headers, as the manifest asks for them.

use rdkafka::message::{Header, OwnedHeaders};
use spoolship_crds::{Codec, KafkaOutput, Partitioning, is_template};

use crate::output::{Layout, Record, TemplateSpec};

/// What Kafka's format adds to a record, and to each header, at most.
const RECORD_OVERHEAD_BYTES: usize = 36;
const HEADER_OVERHEAD_BYTES: usize = 10;

pub struct Shape {
    templates: Vec<String>,
    is_text: bool,
    /// The only topic, or else the fallback.
    pub fixed_topic: String,
    topic_field: Option<usize>,
    key: Option<Text>,
    is_keyed_by_source: bool,
    headers: Vec<(String, Text)>,
}

/// Without any template, events are encoded by a quicker way.
enum Text {
    Fixed(String),
    Field(usize),
}

impl Text {
    fn new(text: &str, templates: &mut Vec<String>) -> Self {
        if !is_template(text) {
            return Self::Fixed(text.to_owned());
        }
        templates.push(text.to_owned());
        Self::Field(templates.len() - 1)
    }

    fn of<'a>(&'a self, record: &Record<'a>) -> Option<&'a str> {
        match self {
            Self::Fixed(text) => Some(text),
            Self::Field(index) => record.field(*index),
        }
    }
}

impl Shape {
    pub fn new(spec: &KafkaOutput) -> Self {
        let mut templates = Vec::new();
        let (fixed_topic, topic_field) = match Text::new(&spec.topic, &mut templates) {
            Text::Fixed(topic) => (topic, None),
            Text::Field(index) => (spec.fallback_topic.clone().unwrap_or_default(), Some(index)),
        };
        let key = spec.key.as_ref().map(|key| Text::new(key, &mut templates));
        let headers = spec.headers.iter();
        let headers = headers.map(|(name, value)| (name.clone(), Text::new(value, &mut templates)));
        Self {
            headers: headers.collect(),
            templates,
            is_text: spec.codec == Some(Codec::Text),
            fixed_topic,
            topic_field,
            key,
            is_keyed_by_source: spec.partitioning() == Partitioning::BySource,
        }
    }

    pub fn layout(&self) -> Layout {
        let templates = self.templates.iter();
        Layout {
            message_only: self.is_text,
            templates: templates.map(|text| TemplateSpec::verbatim(text)).collect(),
        }
    }

    pub fn has_topic_template(&self) -> bool {
        self.topic_field.is_some()
    }

    /// The topic's template as rendered, which need not be a valid name.
    pub fn own_topic<'a>(&self, record: &Record<'a>) -> Option<&'a str> {
        record.field(self.topic_field?)
    }

    pub fn never_has_key(&self) -> bool {
        self.key.is_none() && !self.is_keyed_by_source
    }

    pub fn key<'a>(&'a self, record: &Record<'a>) -> Option<&'a str> {
        let own = self.key.as_ref().and_then(|key| key.of(record));
        own.or(self.is_keyed_by_source.then_some(record.source_key))
    }

    fn each_header<'a>(&'a self, record: &Record<'a>) -> impl Iterator<Item = (&'a str, &'a str)> {
        let headers = self.headers.iter();
        headers.filter_map(|(name, value)| Some((name.as_str(), value.of(record)?)))
    }

    pub fn headers(&self, record: &Record<'_>) -> Option<OwnedHeaders> {
        self.each_header(record).fold(None, |all, (key, value)| {
            let all = all.unwrap_or_else(|| OwnedHeaders::new_with_capacity(self.headers.len()));
            let value = Some(value);
            Some(all.insert(Header { key, value }))
        })
    }

    /// The room that it takes in a batch before compression, at most.
    pub fn size_bytes(&self, record: &Record<'_>) -> usize {
        let headers = self.each_header(record);
        let headers = headers.map(|(name, value)| HEADER_OVERHEAD_BYTES + name.len() + value.len());
        let key_bytes = self.key(record).map_or(0, str::len);
        RECORD_OVERHEAD_BYTES + record.value_bytes + key_bytes + headers.sum::<usize>()
    }
}
