//! The Avro codec: events to records and back, and the registry that knows their schemas.
//!
//! Both directions walk the schema over JSON text. `apache_avro` only parses schemas: its values
//! would cost an allocation each, and its decoder bounds single allocations but not their sum.

mod catalog;
mod decimal;
mod decode;
mod encode;
mod reader;
mod registry;
mod scalars;
#[cfg(test)]
mod tests;
mod times;
mod writer;

use std::sync::Arc;

use spoolship_crds::AvroCodec;
use spoolship_crds::avro::{Schema, Size, Type};

use crate::output::{Failure, Fault};
use catalog::Catalog;
pub use decode::Undecodable;
pub use encode::Encoder;
pub use writer::{SchemaWatch, WriterSchema};

/// Confluent's wire format starts with this byte, and then the schema's id in four.
const MAGIC: u8 = 0;

#[derive(Clone, Debug, thiserror::Error)]
pub enum DecodeError {
    /// The record is at fault, and trying again will not help.
    #[error(transparent)]
    Undecodable(#[from] Undecodable),
    /// The registry is at fault: try the same record again after a pause.
    #[error(transparent)]
    Retry(#[from] Failure),
}

/// Turns records into JSON objects. Give each thread a clone: they share what they have fetched.
#[derive(Clone)]
pub struct Decoder(Source);

#[derive(Clone)]
enum Source {
    Inline(Arc<Schema>),
    /// With the last schema used, so that a run of like records takes no lock.
    Registry(Arc<Catalog>, Option<(u32, Arc<Schema>)>),
}

impl Decoder {
    /// Asks the registry nothing yet. Fails only for settings that validation refuses.
    pub fn new(spec: &AvroCodec) -> Result<Self, Failure> {
        Ok(Self(match &spec.registry {
            Some(registry) => Source::Registry(Arc::new(Catalog::new(registry)), None),
            None => Source::Inline(Arc::new(inline_schema(spec)?)),
        }))
    }

    /// Replaces `json` with the record as an object. A new id waits for the registry.
    pub fn decode(&mut self, record: &[u8], json: &mut Vec<u8>) -> Result<(), DecodeError> {
        json.clear();
        let (catalog, last) = match &mut self.0 {
            Source::Inline(schema) => return Ok(decode::decode(schema, record, json)?),
            Source::Registry(catalog, last) => (catalog, last),
        };
        let Some((&[MAGIC, a, b, c, d], body)) = record.split_first_chunk() else {
            return Err(Undecodable::NoHeader.into());
        };
        let id = u32::from_be_bytes([a, b, c, d]);
        let schema = match last {
            Some((known, schema)) if *known == id => schema,
            _ => &mut last.insert((id, catalog.schema(id)?)).1,
        };
        if is_bare_bytes(schema) {
            decode::wrap_bytes(body, json);
            return Ok(());
        }
        Ok(decode::decode(schema, body, json)?)
    }
}

fn inline_schema(spec: &AvroCodec) -> Result<Schema, Failure> {
    Schema::parse(spec.schema.as_deref().unwrap_or_default(), &[]).map_err(|error| {
        let message = format!("avro.schema is not an Avro schema: {error}");
        Failure::new(Fault::Other, message)
    })
}

/// Confluent's serializers write such a value without its length.
fn is_bare_bytes(schema: &Schema) -> bool {
    matches!(schema[schema.root()], Type::Binary(Size::Any))
}
