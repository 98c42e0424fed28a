//! Avro binary to JSON text.
//!
//! Every value writes at least a byte, so the limit on the text also bounds the time that items
//! without a width can take.

use std::io::Write;
use std::sync::Arc;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use spoolship_crds::avro::{Field, Schema, Type, TypeId, Unit};

use super::reader::Reader;
use super::{decimal, times};
use crate::acknowledge::MAX_EVENT_BYTES;
use crate::event::json::write_text;
use crate::processor::MAX_JSON_DEPTH;

/// Names make JSON longer than its record: a null field is one byte, or none.
const FREE_JSON_BYTES: usize = 64 << 10;
const JSON_BYTES_PER_BYTE: usize = 128;
const MESSAGE_START: &[u8] = br#"{"message":"#;

/// The words hold nothing of the record but its schema's id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("the record does not start with a zero byte and a schema's id")]
    NoHeader,
    #[error("the registry has no schema with id {0}")]
    UnknownId(u32),
    #[error("the schema with id {0} cannot be used: {1}")]
    Unusable(u32, Arc<str>),
    #[error("the record ends before its schema does")]
    Truncated,
    #[error("the record goes on for {0} bytes after its schema ends")]
    Trailing(usize),
    #[error("the record has an invalid {0}")]
    Invalid(&'static str),
    #[error("the record is nested more than {MAX_JSON_DEPTH} deep")]
    TooDeep,
    #[error("the record would have more than {0} bytes as JSON")]
    TooLarge(usize),
}

type Result<T = ()> = std::result::Result<T, Undecodable>;

pub fn decode(schema: &Schema, record: &[u8], out: &mut Vec<u8>) -> Result {
    let earned = record.len().saturating_mul(JSON_BYTES_PER_BYTE);
    let mut walk = Walk {
        schema,
        reader: Reader(record),
        out,
        max_bytes: earned.saturating_add(FREE_JSON_BYTES).min(MAX_EVENT_BYTES),
    };
    let root = match &schema[schema.root()] {
        Type::Union(branches) => *walk.reader.choice(branches)?,
        _ => schema.root(),
    };
    if matches!(schema[root], Type::Record(_)) {
        walk.value(root, 0)?;
    } else {
        walk.out.extend_from_slice(MESSAGE_START);
        walk.value(root, 1)?;
        walk.out.push(b'}');
    }
    match walk.reader.0.len() {
        0 => Ok(()),
        count => Err(Undecodable::Trailing(count)),
    }
}

pub fn wrap_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(MESSAGE_START);
    write_base64(out, bytes);
    out.push(b'}');
}

struct Walk<'a> {
    schema: &'a Schema,
    reader: Reader<'a>,
    out: &'a mut Vec<u8>,
    max_bytes: usize,
}

impl Walk<'_> {
    /// `depth` counts the objects and arrays around it.
    fn value(&mut self, id: TypeId, depth: usize) -> Result {
        let (reader, out) = (&mut self.reader, &mut *self.out);
        match &self.schema[id] {
            Type::Record(_) | Type::Array(_) | Type::Map(_) if depth >= MAX_JSON_DEPTH => {
                return Err(Undecodable::TooDeep);
            }
            Type::Record(fields) => self.record(fields, depth + 1)?,
            Type::Array(items) => self.blocks(*items, *b"[]", depth + 1)?,
            Type::Map(values) => self.blocks(*values, *b"{}", depth + 1)?,
            Type::Union(branches) => {
                let branch = *reader.choice(branches)?;
                self.value(branch, depth)?;
            }
            Type::Null => out.extend_from_slice(b"null"),
            Type::Boolean => match reader.array()? {
                [0] => out.extend_from_slice(b"false"),
                [1] => out.extend_from_slice(b"true"),
                _ => return Err(Undecodable::Invalid("boolean")),
            },
            Type::Int => write_number(out, reader.int()?),
            Type::Long => write_number(out, reader.long()?),
            Type::Float => write_float(out, f32::from_le_bytes(reader.array()?)),
            Type::Double => write_float(out, f64::from_le_bytes(reader.array()?)),
            Type::String | Type::UuidText => write_text(out, reader.text()?),
            Type::Enum(symbols) => write_text(out, reader.choice(symbols)?.as_str()),
            Type::Binary(size) => write_base64(out, reader.bytes(*size)?),
            Type::UuidBinary(size) => write_uuid(out, reader.bytes(*size)?)?,
            Type::Decimal(kind) => {
                let text = decimal::to_text(reader.bytes(kind.size)?, kind.scale);
                write_text(out, &text.ok_or(Undecodable::Invalid("decimal"))?);
            }
            time @ (Type::Date | Type::Time(_) | Type::Timestamp(_) | Type::LocalTimestamp(_)) => {
                let count = match time {
                    Type::Date | Type::Time(Unit::Millis) => reader.int()?.into(),
                    _ => reader.long()?,
                };
                if times::write(out, time, count).is_none() {
                    write_number(out, count);
                }
            }
        }
        match self.out.len() <= self.max_bytes {
            true => Ok(()),
            false => Err(Undecodable::TooLarge(self.max_bytes)),
        }
    }

    fn record(&mut self, fields: &[Field], depth: usize) -> Result {
        self.out.push(b'{');
        for (index, field) in fields.iter().enumerate() {
            self.out.extend((index > 0).then_some(b','));
            write_text(self.out, &field.name);
            self.out.push(b':');
            self.value(field.kind, depth)?;
        }
        self.out.push(b'}');
        Ok(())
    }

    fn blocks(&mut self, kind: TypeId, [open, close]: [u8; 2], depth: usize) -> Result {
        self.out.push(open);
        let start = self.out.len();
        while let count @ 1.. = self.reader.block()? {
            for _ in 0..count {
                self.out.extend((self.out.len() > start).then_some(b','));
                if open == b'{' {
                    write_text(self.out, self.reader.text()?);
                    self.out.push(b':');
                }
                self.value(kind, depth)?;
            }
        }
        self.out.push(close);
        Ok(())
    }
}

// Writing to a vector cannot fail.

fn write_number(out: &mut Vec<u8>, number: impl serde::Serialize) {
    let _ = serde_json::to_writer(out, &number);
}

fn write_float(out: &mut Vec<u8>, number: impl serde::Serialize + Into<f64> + Copy) {
    match number.into() {
        f64::INFINITY => write_text(out, "Infinity"),
        f64::NEG_INFINITY => write_text(out, "-Infinity"),
        wide if wide.is_nan() => write_text(out, "NaN"),
        _ => write_number(out, number),
    }
}

fn write_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let _ = write!(out, "\"{}\"", Base64Display::new(bytes, &STANDARD));
}

fn write_uuid(out: &mut Vec<u8>, bytes: &[u8]) -> Result {
    if bytes.len() != 16 {
        return Err(Undecodable::Invalid("uuid"));
    }
    out.push(b'"');
    for (index, byte) in bytes.iter().enumerate() {
        out.extend(matches!(index, 4 | 6 | 8 | 10).then_some(b'-'));
        let _ = write!(out, "{byte:02x}");
    }
    out.push(b'"');
    Ok(())
}
