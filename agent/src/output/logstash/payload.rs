//! Gives an event its `@metadata`, and keeps back those at which Logstash is known to hang up.

use std::collections::BTreeMap;

use memchr::memmem::Finder;
use serde_json::value::{RawValue, to_raw_value};

use crate::output::{Reason, Rejection};

const METADATA: &str = "@metadata";
const OWN_METADATA: [(&str, &str); 2] = [
    ("beat", env!("CARGO_PKG_NAME")),
    ("version", env!("CARGO_PKG_VERSION")),
];

type Object = BTreeMap<String, Box<RawValue>>;

pub struct Payloads {
    /// An event in which none of these is found need not be parsed.
    special_keys: [Finder<'static>; 2],
    /// Takes the place of such an event's opening brace.
    opening: String,
}

impl Payloads {
    pub fn new() -> Self {
        let metadata = serde_json::json!(BTreeMap::from(OWN_METADATA));
        Self {
            special_keys: [r#""@metadata""#, r#""beat""#].map(Finder::new),
            opening: format!(r#"{{"{METADATA}":{metadata},"#),
        }
    }

    /// Appends nothing if the event is rejected.
    pub fn write(&self, event: &[u8], out: &mut Vec<u8>) -> Result<(), Rejection> {
        let is_special = (self.special_keys.iter()).any(|key| key.find(event).is_some());
        if !is_special && event.starts_with(b"{\"") {
            out.extend_from_slice(self.opening.as_bytes());
            out.extend_from_slice(&event[1..]);
        } else {
            out.extend(rewrite(event)?);
        }
        Ok(())
    }
}

fn invalid(what: impl std::fmt::Display) -> Rejection {
    let detail = format!("Logstash would close the connection: {what}");
    Rejection::new(Reason::Invalid, &detail)
}

fn rewrite(event: &[u8]) -> Result<Vec<u8>, Rejection> {
    let mut members: Object = serde_json::from_slice(event).map_err(invalid)?;
    let beat = object_at(&members, "beat")?;
    for key in ["id", "resource_id"] {
        let value = beat.get(key).map_or("null", |value| value.get());
        if value != "null" && !value.starts_with('"') {
            return Err(invalid(format!("the field beat.{key} is not a string")));
        }
    }
    let mut metadata = object_at(&members, METADATA)?;
    for (key, value) in OWN_METADATA {
        let value = to_raw_value(value).map_err(invalid)?;
        metadata.entry(key.into()).or_insert(value);
    }
    members.insert(METADATA.into(), to_raw_value(&metadata).map_err(invalid)?);
    serde_json::to_vec(&members).map_err(invalid)
}

/// Empty if the member is missing or null.
fn object_at(members: &Object, key: &str) -> Result<Object, Rejection> {
    let text = members.get(key).map_or("null", |value| value.get());
    let object = serde_json::from_str::<Option<Object>>(text);
    let object = object.map_err(|_| invalid(format!("the field {key} is not an object")))?;
    Ok(object.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn payload(event: &str) -> Option<String> {
        let mut out = Vec::new();
        Payloads::new().write(event.as_bytes(), &mut out).ok()?;
        Some(String::from_utf8_lossy(&out).replace(env!("CARGO_PKG_VERSION"), "V"))
    }

    #[test]
    fn every_event_gets_metadata_once() {
        let own = r#""@metadata":{"beat":"spoolship","version":"V"}"#;
        for (event, expected) in [
            ("{}", format!("{{{own}}}")),
            (r#"{"a":1}"#, format!(r#"{{{own},"a":1}}"#)),
            (r#"{"@metadata":null}"#, format!("{{{own}}}")),
            (
                r#"{"a":{"beat":1e999}}"#,
                format!(r#"{{{own},"a":{{"beat":1e999}}}}"#),
            ),
            (
                r#"{"@metadata":{"beat":"filebeat","x":1}}"#,
                r#"{"@metadata":{"beat":"filebeat","version":"V","x":1}}"#.into(),
            ),
        ] {
            assert_eq!(payload(event), Some(expected));
        }
    }

    #[test]
    fn what_logstash_cannot_cast_is_rejected() {
        for event in [
            r#"{"beat":"x"}"#,
            r#"{"beat":{"id":1}}"#,
            r#"{"@metadata":[]}"#,
        ] {
            assert_eq!(payload(event), None, "{event}");
        }
        assert!(payload(r#"{"beat":{"id":"x","name":1}}"#).is_some());
    }
}
