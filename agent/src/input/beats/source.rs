//! Names an event's source, so that one sender's file keeps to one partition over any connection.

use serde::Deserialize;
use serde_json::value::RawValue;

/// A longer key would be stored with every frame for nothing.
const MAX_KEY_BYTES: usize = 1024;

/// The texts stay as they are written, so that reading them allocates nothing.
#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    agent: Option<Agent<'a>>,
    #[serde(borrow)]
    host: Option<Host<'a>>,
    #[serde(borrow)]
    log: Log<'a>,
}

#[derive(Deserialize)]
struct Agent<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Host<'a> {
    #[serde(borrow)]
    name: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Log<'a> {
    #[serde(borrow)]
    file: File<'a>,
}

#[derive(Deserialize)]
struct File<'a> {
    #[serde(borrow)]
    path: &'a RawValue,
}

fn text(value: &RawValue) -> Option<&str> {
    value.get().strip_prefix('"')?.strip_suffix('"')
}

fn sender_and_path<'a>(event: &'a [u8], peer: &'a str) -> Option<[&'a str; 3]> {
    let fields: Fields = serde_json::from_slice(event).ok()?;
    let id = fields.agent.and_then(|agent| text(agent.id?));
    let sender = id.or_else(|| text(fields.host?.name?)).unwrap_or(peer);
    Some([sender, ":", text(fields.log.file.path)?])
}

/// Replaces `key` by `SENDER:PATH` if the event names its file, or else by the peer.
pub fn write_key(key: &mut String, event: &[u8], peer: &str) {
    key.clear();
    for word in sender_and_path(event, peer).unwrap_or([peer, "", ""]) {
        key.push_str(&word[..word.floor_char_boundary(MAX_KEY_BYTES - key.len())]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_of(event: &str) -> String {
        let mut key = "earlier".to_owned();
        write_key(&mut key, event.as_bytes(), "peer");
        key
    }

    #[test]
    fn a_key_is_the_sender_and_its_file_or_else_the_peer() {
        let file = r#""log":{"offset":7,"file":{"path":"/a"}}"#;
        for (rest, key) in [
            (r#""agent":{"id":"i"},"host":{"name":"h"}"#, "i:/a"),
            (r#""agent":{"id":1},"host":{"name":"h"}"#, "h:/a"),
            (r#""host":{}"#, "peer:/a"),
        ] {
            assert_eq!(key_of(&format!("{{{file},{rest}}}")), key);
        }
        for event in [r#"{"agent":{"id":"i"}}"#, r#"{"log":"text"}"#, "{", ""] {
            assert_eq!(key_of(event), "peer");
        }
        let long = format!(r#"{{"log":{{"file":{{"path":"{}"}}}}}}"#, "é".repeat(999));
        assert_eq!(key_of(&long).len(), MAX_KEY_BYTES - 1);
    }
}
