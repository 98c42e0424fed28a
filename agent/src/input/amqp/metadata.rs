//! Writes an event's `amqp` object.

use amq_protocol_types::parsing::parse_field_table;
use amq_protocol_types::{AMQPValue, FieldTable};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::amqp::Properties;
use crate::event::json::write_text;

const MAX_HEADER_DEPTH: usize = 16;

#[derive(Default)]
pub struct Metadata {
    json: Vec<u8>,
    /// Where the members end that all the parts of a message share.
    shared_bytes: usize,
}

impl Metadata {
    pub fn begin(&mut self, queue: &str, exchange: &[u8], routing_key: &[u8], redelivered: bool) {
        self.json.clear();
        self.json.extend_from_slice(br#"{"queue":"#);
        write_text(&mut self.json, queue);
        self.text("exchange", exchange);
        self.text("routing_key", routing_key);
        self.member("redelivered", redelivered);
    }

    pub fn add(&mut self, properties: &Properties<'_>) {
        for (name, text) in [
            ("content_type", properties.content_type),
            ("content_encoding", properties.content_encoding),
            ("message_id", properties.message_id),
            ("correlation_id", properties.correlation_id),
            ("reply_to", properties.reply_to),
            ("expiration", properties.expiration),
            ("type", properties.kind),
            ("user_id", properties.user_id),
            ("app_id", properties.app_id),
        ] {
            text.into_iter().for_each(|text| self.text(name, text));
        }
        if let Some(priority) = properties.priority {
            self.member("priority", priority);
        }
        if let Some(bytes) = properties.headers {
            let parsed = parse_field_table(bytes).ok();
            match parsed.and_then(|(_, headers)| table(&headers, 1)) {
                Some(headers) => self.member("headers", headers),
                None => self.member("headers_base64", STANDARD.encode(bytes)),
            }
        }
        self.shared_bytes = self.json.len();
    }

    /// `part` is the event's offset in its message, and the message's size. `binary` is a body that
    /// the event's `message` cannot hold intact.
    pub fn finish(&mut self, part: Option<(u64, u64)>, binary: Option<&[u8]>) -> &str {
        self.json.truncate(self.shared_bytes);
        if let Some((offset, size)) = part {
            self.member("body_offset", offset);
            self.member("body_size", size);
        }
        if let Some(body) = binary {
            self.member("body_base64", STANDARD.encode(body));
        }
        self.json.push(b'}');
        simdutf8::basic::from_utf8(&self.json).unwrap_or("{}")
    }

    fn text(&mut self, name: &str, bytes: &[u8]) {
        self.member(name, String::from_utf8_lossy(bytes));
    }

    fn member(&mut self, name: &str, value: impl Serialize) {
        for part in [",\"", name, "\":"] {
            self.json.extend_from_slice(part.as_bytes());
        }
        // Writing to a vector cannot fail.
        let _ = serde_json::to_writer(&mut self.json, &value);
    }
}

/// `None` if it is nested too deeply.
fn table(fields: &FieldTable, depth: usize) -> Option<Value> {
    let fields = fields.inner().iter();
    let members = fields.map(|(name, field)| Some((name.as_str().into(), value(field, depth)?)));
    members.collect::<Option<Map<_, _>>>().map(Value::Object)
}

fn value(field: &AMQPValue, depth: usize) -> Option<Value> {
    let text = |bytes| str::from_utf8(bytes).map_or_else(|_| STANDARD.encode(bytes), Into::into);
    Some(match field {
        _ if depth > MAX_HEADER_DEPTH => return None,
        AMQPValue::Void => Value::Null,
        AMQPValue::Boolean(flag) => json!(flag),
        AMQPValue::ShortShortInt(number) => json!(number),
        AMQPValue::ShortShortUInt(number) => json!(number),
        AMQPValue::ShortInt(number) => json!(number),
        AMQPValue::ShortUInt(number) => json!(number),
        AMQPValue::LongInt(number) => json!(number),
        AMQPValue::LongUInt(number) => json!(number),
        AMQPValue::LongLongInt(number) => json!(number),
        AMQPValue::Timestamp(seconds) => json!(seconds),
        AMQPValue::Float(number) => json!(number),
        AMQPValue::Double(number) => json!(number),
        AMQPValue::DecimalValue(decimal) => {
            json!(f64::from(decimal.value.cast_signed()) / 10_f64.powi(decimal.scale.into()))
        }
        AMQPValue::ShortString(string) => json!(string.as_str()),
        AMQPValue::LongString(string) => json!(text(string.as_bytes())),
        AMQPValue::ByteArray(bytes) => json!(text(bytes.as_slice())),
        AMQPValue::FieldTable(fields) => table(fields, depth + 1)?,
        AMQPValue::FieldArray(items) => {
            let items = items.as_slice().iter().map(|item| value(item, depth + 1));
            items.collect::<Option<_>>()?
        }
    })
}
