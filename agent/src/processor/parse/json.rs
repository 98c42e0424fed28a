//! Checks JSON and takes it apart without building values, so that its text can be passed on as is.
//!
//! Depends on nothing else in the crate, so that a fuzz target can include it.

use std::borrow::Cow;
use std::ops::Range;

pub const MAX_DEPTH: usize = 64;

/// The text of a valid object.
#[derive(Debug, PartialEq, Eq)]
pub struct Object<'a> {
    pub text: &'a str,
    /// It has no line break and surely no repeated key, so it can be spliced into an event.
    pub is_tidy: bool,
}

/// Each method takes the place where a thing starts, and gives the place after it.
#[derive(Default)]
pub struct Validator {
    /// Of the keys of the objects that are open.
    key_hashes: Vec<u64>,
    is_tidy: bool,
    saw_escape: bool,
}

impl Validator {
    pub fn object<'a>(&mut self, text: &'a str) -> Option<Object<'a>> {
        let text = text.trim_matches([' ', '\t', '\n', '\r']);
        self.key_hashes.clear();
        self.is_tidy = true;
        let is_valid = text.starts_with('{') && self.members(text.as_bytes(), 0, 1)? == text.len();
        let is_tidy = self.is_tidy;
        is_valid.then_some(Object { text, is_tidy })
    }

    #[inline(always)]
    fn value(&mut self, bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
        let word = |word: &[u8]| bytes[at..].starts_with(word).then_some(at + word.len());
        match bytes.get(at)? {
            b'"' => self.string(bytes, at),
            b'{' | b'[' if depth == MAX_DEPTH => None,
            b'{' => self.members(bytes, at, depth + 1),
            b'[' => self.items(bytes, at, depth + 1),
            b't' => word(b"true"),
            b'f' => word(b"false"),
            b'n' => word(b"null"),
            _ => number(bytes, at),
        }
    }

    fn members(&mut self, bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
        let first_key = self.key_hashes.len();
        let (mut at, mut next) = self.token(bytes, at + 1)?;
        if next == b'}' {
            return Some(at + 1);
        }
        while next == b'"' {
            self.saw_escape = false;
            let end = self.string(bytes, at)?;
            // An escape could spell another key.
            self.is_tidy &= !self.saw_escape;
            self.key_hashes.push(hash(&bytes[at + 1..end - 1]));
            let (colon, b':') = self.token(bytes, end)? else {
                return None;
            };
            let (start, _) = self.token(bytes, colon + 1)?;
            let end = self.value(bytes, start, depth)?;
            match self.token(bytes, end)? {
                (comma, b',') => (at, next) = self.token(bytes, comma + 1)?,
                (close, b'}') => {
                    self.is_tidy &= are_distinct(&mut self.key_hashes[first_key..]);
                    self.key_hashes.truncate(first_key);
                    return Some(close + 1);
                }
                _ => break,
            }
        }
        None
    }

    fn items(&mut self, bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
        let (mut at, next) = self.token(bytes, at + 1)?;
        if next == b']' {
            return Some(at + 1);
        }
        loop {
            let end = self.value(bytes, at, depth)?;
            match self.token(bytes, end)? {
                (comma, b',') => (at, _) = self.token(bytes, comma + 1)?,
                (close, b']') => return Some(close + 1),
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn string(&mut self, bytes: &[u8], mut at: usize) -> Option<usize> {
        at += 1;
        loop {
            at = next_special(bytes, at);
            match bytes.get(at)? {
                b'"' => return Some(at + 1),
                b'\\' => at += escape(&bytes[at..])?.1,
                _ => return None,
            }
            self.saw_escape = true;
        }
    }

    /// The next byte that is not white space, and its place.
    #[inline(always)]
    fn token(&mut self, bytes: &[u8], mut at: usize) -> Option<(usize, u8)> {
        loop {
            match *bytes.get(at)? {
                byte if byte > b' ' => return Some((at, byte)),
                b' ' | b'\t' => {}
                b'\n' | b'\r' => self.is_tidy = false,
                _ => return None,
            }
            at += 1;
        }
    }
}

/// A collision only sends the object the slow way.
#[inline]
fn hash(key: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| hash.rotate_left(7) ^ u64::from(*byte);
    key.iter().fold(key.len() as u64, step)
}

fn are_distinct(hashes: &mut [u64]) -> bool {
    if hashes.len() <= 16 {
        return (1..hashes.len()).all(|index| !hashes[..index].contains(&hashes[index]));
    }
    hashes.sort_unstable();
    hashes.windows(2).all(|pair| pair[0] != pair[1])
}

fn number(bytes: &[u8], mut at: usize) -> Option<usize> {
    let digits = |at: usize| {
        let count = bytes[at..]
            .iter()
            .take_while(|b| b.is_ascii_digit())
            .count();
        (count > 0).then_some(at + count)
    };
    at += usize::from(bytes.get(at) == Some(&b'-'));
    at = match bytes.get(at)? {
        b'0' => at + 1,
        _ => digits(at)?,
    };
    if bytes.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    if let Some(b'e' | b'E') = bytes.get(at) {
        at = digits(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}

/// The place of the next quote, backslash or control character, or the end. Takes 8 bytes a step.
#[inline(always)]
fn next_special(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk);
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let hits = (below(word, 0x20) | equal(b'"') | equal(b'\\')) & (ONES << 7);
        if hits != 0 {
            return at + hits.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    while (bytes.get(at)).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)) {
        at += 1;
    }
    at
}

#[inline]
pub fn needs_escapes(text: &str) -> bool {
    next_special(text.as_bytes(), 0) < text.len()
}

/// The character that a leading escape stands for, and the escape's length.
fn escape(bytes: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        let add = |sum, digit: &u8| Some(sum << 4 | char::from(*digit).to_digit(16)?);
        digits.iter().try_fold(0, add)
    };
    let character = match bytes.get(1)? {
        byte @ (b'"' | b'\\' | b'/') => char::from(*byte),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let high @ 0xd800..0xdc00 = unit(0)? else {
                return Some((char::from_u32(unit(0)?)?, 6));
            };
            let low = unit(6).filter(|low| (0xdc00..0xe000).contains(low))?;
            let code = 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
            return Some((char::from_u32(code)?, 12));
        }
    };
    Some((character, 2))
}

/// The escapes in any text, and what they stand for. A backslash that starts none is passed over.
pub fn escapes(text: &str) -> impl Iterator<Item = (Range<usize>, char)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let start = at + text[at..].find('\\')?;
            at = start + 1;
            if let Some((character, len)) = escape(&text.as_bytes()[start..]) {
                at = start + len;
                return Some((start..at, character));
            }
        }
    })
}

pub fn unescape(text: &str) -> Cow<'_, str> {
    let (mut plain, mut copied) = (String::new(), 0);
    for (place, character) in escapes(text) {
        plain.push_str(&text[copied..place.start]);
        plain.push(character);
        copied = place.end;
    }
    match copied {
        0 => Cow::Borrowed(text),
        _ => Cow::Owned(plain + &text[copied..]),
    }
}

/// The items of a valid array, or the keys and values of a valid object in turn, as JSON.
pub fn children(container: &str) -> impl Iterator<Item = &str> {
    let (bytes, mut at) = (container.as_bytes(), 1);
    std::iter::from_fn(move || {
        let is_gap = |byte: &u8| matches!(byte, b',' | b':' | ..=b' ');
        let start = at + bytes.get(at..)?.iter().position(|byte| !is_gap(byte))?;
        let mut depth = 0usize;
        at = start;
        loop {
            match bytes.get(at)? {
                b'{' | b'[' => (at, depth) = (at + 1, depth + 1),
                b'}' | b']' => (at, depth) = (at + 1, depth.checked_sub(1)?),
                byte if is_gap(byte) => at += 1,
                _ => at = scalar_end(bytes, at),
            }
            if depth == 0 {
                return container.get(start..at);
            }
        }
    })
}

/// A string, number, boolean or null.
pub struct Scalar {
    /// Without the quotes of a string.
    pub place: Range<usize>,
    pub is_string: bool,
    pub is_key: bool,
}

/// Every scalar in valid JSON, at any depth.
pub fn scalars(text: &str) -> impl Iterator<Item = Scalar> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|byte| !is_structure(*byte))?;
        at = scalar_end(bytes, start);
        let is_string = bytes[start] == b'"';
        let quote = usize::from(is_string);
        Some(Scalar {
            place: start + quote..at - quote,
            is_string,
            is_key: bytes[at..].trim_ascii_start().starts_with(b":"),
        })
    })
}

fn is_structure(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b'{' | b'}' | b'[' | b']' | ..=b' ')
}

fn scalar_end(bytes: &[u8], start: usize) -> usize {
    if bytes[start] != b'"' {
        let len = bytes[start..].iter().position(|byte| is_structure(*byte));
        return len.map_or(bytes.len(), |len| start + len);
    }
    let mut at = next_special(bytes, start + 1);
    while bytes.get(at) == Some(&b'\\') {
        at = next_special(bytes, at + 2);
    }
    bytes.len().min(at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_tidy(text: &str) -> Option<bool> {
        Some(Validator::default().object(text)?.is_tidy)
    }

    #[test]
    fn only_one_whole_object_is_valid() {
        for value in [
            "-0.0e+10",
            "1e999",
            "[ ]",
            r#"[true, {"a": null}]"#,
            r#""a long text with \"é\" and \ud83e\udeb5\/""#,
        ] {
            assert_eq!(is_tidy(&format!(" {{\"a\":{value}}}\n")), Some(true));
        }
        let bad_values = r#"01 1. .5 - +1 1e NaN tru [1,] [1} {"a"} {"a":1,} {a:1} "\x" "\ud800" "\udc00" "\u+123" "open 1}{"#;
        for value in bad_values.split(' ').chain(["", "\"12345678\t\"", "1 2"]) {
            assert_eq!(is_tidy(&format!("{{\"a\":{value}}}")), None, "{value}");
        }
        for text in ["", "1", "[]", "\"a\"", "{", "{} x"] {
            assert_eq!(is_tidy(text), None, "{text}");
        }
    }

    #[test]
    fn repeated_keys_and_line_breaks_are_untidy() {
        let many: String = (0..40).map(|key| format!("\"{key}\":0,")).collect();
        assert_eq!(is_tidy(&format!("{{{many}\"a\":{{\"a\":0}}}}")), Some(true));
        for text in [
            r#"{"a":[{"b":1,"b":2}]}"#,
            r#"{"a":1,"\u0061":2}"#,
            "{\"a\":\n1}",
            &format!("{{{many}\"7\":0}}"),
        ] {
            assert_eq!(is_tidy(text), Some(false), "{text}");
        }
    }

    #[test]
    fn nesting_has_a_limit() {
        let nested = |depth| format!("{{\"a\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
        assert_eq!(is_tidy(&nested(MAX_DEPTH - 1)), Some(true));
        assert_eq!(is_tidy(&nested(MAX_DEPTH)), None);
        assert_eq!(is_tidy(&nested(1_000_000)), None);
    }

    #[test]
    fn brackets_and_quotes_in_strings_end_nothing() {
        let text = r#"{"a}" : ["]\"", {"b": 1}] , "c":-2}"#;
        let parts: Vec<_> = children(text).collect();
        assert_eq!(parts, [r#""a}""#, r#"["]\"", {"b": 1}]"#, r#""c""#, "-2"]);
        let values = scalars(text).filter(|scalar| !scalar.is_key);
        let values: Vec<_> = values.map(|scalar| &text[scalar.place]).collect();
        assert_eq!(values, [r#"]\""#, "1", "-2"]);
        assert_eq!(unescape(r"\u00e9\n\\n \x\"), "é\n\\n \\x\\");
    }
}
