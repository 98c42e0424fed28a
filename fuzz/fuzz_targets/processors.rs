//! The JSON and logfmt parsers of the processors. JSON must mean what it does to serde_json.

#![no_main]

#[path = "../../agent/src/processor/parse/json.rs"]
mod json;
#[path = "../../agent/src/processor/parse/logfmt.rs"]
mod logfmt;

use libfuzzer_sys::fuzz_target;
use serde_json::{Map, Value};

/// What taking an object apart has shown.
#[derive(Default)]
struct Parts<'a> {
    /// Each scalar without its quotes, and whether it is a key.
    scalars: Vec<(&'a str, bool)>,
    repeats_a_key: bool,
    depth: usize,
}

impl<'a> Parts<'a> {
    fn rebuild(&mut self, text: &'a str, depth: usize) -> Value {
        if !text.starts_with(['{', '[']) {
            return self.scalar(text, false);
        }
        self.depth = self.depth.max(depth);
        let mut children = json::children(text);
        if text.starts_with('[') {
            return children.map(|item| self.rebuild(item, depth + 1)).collect();
        }
        let mut members = Map::new();
        while let Some(key) = children.next() {
            let key = self.scalar(key, true).as_str().unwrap().to_owned();
            let value = self.rebuild(children.next().unwrap(), depth + 1);
            self.repeats_a_key |= members.insert(key, value).is_some();
        }
        members.into()
    }

    fn scalar(&mut self, text: &'a str, is_key: bool) -> Value {
        let content = text.strip_prefix('"').and_then(|s| s.strip_suffix('"'));
        self.scalars.push((content.unwrap_or(text), is_key));
        match content {
            Some(content) => json::unescape(content).into(),
            None => serde_json::from_str(text).unwrap(),
        }
    }
}

fn check_json(text: &str) {
    let ours = json::Validator::default().object(text);
    let theirs = match serde_json::from_str::<Value>(text) {
        Ok(value) if value.is_object() => value,
        // Our numbers stay text, so they have no range; the rest can still be compared.
        Err(error) if error.to_string().starts_with("number out of range") => {
            let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
            return assert!(is_json || ours.is_none());
        }
        _ => return assert_eq!(ours, None),
    };
    let mut parts = Parts::default();
    assert_eq!(parts.rebuild(text.trim(), 1), theirs);
    assert_eq!(ours.is_some(), parts.depth <= json::MAX_DEPTH);
    let Some(object) = ours else { return };
    assert!(!object.is_tidy || !(parts.repeats_a_key || object.text.contains(['\n', '\r'])));
    for scalar in json::scalars(text) {
        assert_eq!(scalar.is_string, text[..scalar.place.start].ends_with('"'));
    }
    let scalars = json::scalars(text).map(|scalar| (&text[scalar.place], scalar.is_key));
    assert_eq!(scalars.collect::<Vec<_>>(), parts.scalars);
}

/// Written out again, the pairs must give the text, white space aside.
fn check_logfmt(text: &str) {
    let mut written = String::new();
    let is_logfmt = logfmt::parse(text, |pair| {
        written.push_str(&text[pair.key]);
        if let Some(value) = pair.value {
            let quote = if pair.is_quoted { "\"" } else { "" };
            written.extend(["=", quote, &text[value], quote]);
        }
    });
    let solid = |text: &str| text.replace(|character| character <= ' ', "");
    assert!(!is_logfmt || solid(&written) == solid(text));
}

fuzz_target!(|text: &str| {
    check_json(text);
    // Most inputs are no object, and these wrappings get them past the first byte.
    check_json(&format!("{{\"a\":{text}}}"));
    check_json(&format!("{{\"a\":0,\"{text}\":1}}"));
    check_logfmt(text);
    let quoted = serde_json::to_string(text).unwrap();
    assert_eq!(json::needs_escapes(text), quoted.len() > text.len() + 2);
    assert!(json::unescape(text).len() <= text.len());
});
