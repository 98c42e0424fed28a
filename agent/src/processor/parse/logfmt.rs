//! Finds the pairs in `key=value key="quoted value" flag`.
//!
//! Depends on nothing else in the crate, so that a fuzz target can include it.

use std::ops::Range;

#[derive(Debug, PartialEq, Eq)]
pub struct Pair {
    pub key: Range<usize>,
    /// Without its quotes, and with its escapes. `None` for a key without `=`.
    pub value: Option<Range<usize>>,
    pub is_quoted: bool,
}

/// Reports each pair, and then whether the whole text was logfmt.
pub fn parse(text: &str, mut found: impl FnMut(Pair)) -> bool {
    let bytes = text.as_bytes();
    let (mut at, mut has_pair) = (0, false);
    loop {
        at = find(bytes, at, |byte| byte > b' ');
        if at == bytes.len() {
            return has_pair;
        }
        match pair(bytes, at) {
            // Prose is a run of bare keys, so the first key must have a value.
            Some((pair, end)) if has_pair || pair.value.is_some() => {
                found(pair);
                (at, has_pair) = (end, true);
            }
            _ => return false,
        }
    }
}

/// The pair that starts here, and its end.
fn pair(bytes: &[u8], start: usize) -> Option<(Pair, usize)> {
    let key = start..find(bytes, start, |byte| matches!(byte, b'=' | b'"' | ..=b' '));
    let (value, is_quoted, end) = match &bytes[key.end..] {
        [b'=', b'"', ..] => {
            let close = closing_quote(bytes, key.end + 2)?;
            (Some(key.end + 2..close), true, close + 1)
        }
        [b'=', ..] => {
            let end = find(bytes, key.end + 1, |byte| byte <= b' ');
            (Some(key.end + 1..end), false, end)
        }
        _ => (None, false, key.end),
    };
    let is_whole = !key.is_empty() && bytes.get(end).is_none_or(|byte| *byte <= b' ');
    let pair = Pair {
        key,
        value,
        is_quoted,
    };
    is_whole.then_some((pair, end))
}

fn closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match bytes.get(at)? {
            b'"' => return Some(at),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

fn find(bytes: &[u8], from: usize, wanted: impl Fn(u8) -> bool) -> usize {
    let offset = bytes[from..].iter().position(|byte| wanted(*byte));
    offset.map_or(bytes.len(), |offset| from + offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Option<Vec<(&str, Option<&str>)>> {
        let mut pairs = Vec::new();
        let found = |pair: Pair| pairs.push((&text[pair.key], pair.value.map(|v| &text[v])));
        parse(text, found).then_some(pairs)
    }

    #[test]
    fn values_may_be_quoted_empty_or_absent() {
        let expected = vec![
            ("url", Some("/?a=b")),
            ("é", Some(r#"x \" y"#)),
            ("none", Some("")),
            ("flag", None),
            ("q", Some("")),
        ];
        let text = " url=/?a=b é=\"x \\\" y\"\tnone= flag q=\"\"";
        assert_eq!(pairs(text), Some(expected));
    }

    #[test]
    fn prose_and_broken_quotes_are_refused() {
        let texts =
            r#"|just words|listening on port=80|=1|a="open|a="x\|a="x"y|a=1 "b"|{"a":"b=c"}"#;
        for text in texts.split('|') {
            assert_eq!(pairs(text), None, "{text}");
        }
    }
}
