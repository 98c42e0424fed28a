//! Turns a request's body into a parcel, or says which line is at fault.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use flate2::bufread::MultiGzDecoder;
use memchr::{memchr, memchr_iter};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::answer::{Outcome, Refusal};
use crate::acknowledge::{Envelope, Parcel, ParcelBuilder, ParcelError};

/// An event costs far more than the two bytes that it may take in a body.
const MAX_EVENTS: usize = 250_000;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy)]
pub enum Format {
    /// One array of objects, or objects one after another.
    Json,
    Text(&'static Encoding),
    /// JSON if it starts like an object or an array of them, and otherwise text.
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Content {
    pub format: Format,
    pub is_gzip: bool,
}

impl Content {
    /// The body without its compression, or `None` if that has more than `max_bytes`.
    pub fn unpack(self, body: &[u8], max_bytes: usize) -> Result<Option<Cow<'_, [u8]>>, Refusal> {
        let mut plain = Cow::Borrowed(body);
        let is_gzip = self.is_gzip || body.starts_with(GZIP_MAGIC);
        if is_gzip && (1..=max_bytes).contains(&body.len()) {
            let (mut decoder, mut inflated) = (MultiGzDecoder::new(body), Vec::new());
            let read = (decoder.by_ref().take(max_bytes as u64 + 1)).read_to_end(&mut inflated);
            read.map_err(|error| {
                Refusal::new(
                    Outcome::Invalid,
                    format!("the body is not whole gzip: {error}"),
                )
            })?;
            plain = inflated.into();
        }
        Ok((plain.len() <= max_bytes).then_some(plain))
    }
}

/// Leaves the builder empty, whatever happens.
pub fn parcel(
    plain: &[u8],
    format: Format,
    source: &str,
    builder: &mut ParcelBuilder,
) -> Result<Parcel, Refusal> {
    builder.set_source(source).map_err(own_fault)?;
    let text = match format {
        Format::Text(charset) if charset != UTF_8 => Some(charset.decode(plain).0),
        _ => None,
    };
    let body = text.as_deref().map_or(plain, str::as_bytes);
    let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body);
    let mut reader = Reader {
        body,
        at: 0,
        count: 0,
        is_in_array: false,
        builder,
    };
    let read = match format {
        Format::Json => reader.json(),
        Format::Unknown if starts_like_json(body) => reader.json(),
        Format::Unknown | Format::Text(_) => reader.text_lines(),
    };
    let parcel = builder.finish().map_err(own_fault);
    read.and(parcel)
}

fn own_fault(error: ParcelError) -> Refusal {
    Refusal::for_now(Outcome::Unavailable, &error.to_string())
}

/// Many lines of text start with a bracket.
fn starts_like_json(body: &[u8]) -> bool {
    match body.trim_ascii() {
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [b'{', ..] | [b']']),
        text => text.starts_with(b"{"),
    }
}

struct Reader<'a> {
    body: &'a [u8],
    /// Where the next event starts.
    at: usize,
    count: usize,
    is_in_array: bool,
    builder: &'a mut ParcelBuilder,
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a [u8] {
        self.body.get(self.at..).unwrap_or_default()
    }

    fn rest_of_line(&self) -> &'a [u8] {
        let rest = self.rest();
        &rest[..memchr(b'\n', rest).unwrap_or(rest.len())]
    }

    /// Skips white space, and gives the byte after it.
    fn peek(&mut self) -> Option<u8> {
        let rest = self.rest().trim_ascii_start();
        self.at = self.body.len() - rest.len();
        rest.first().copied()
    }

    fn text_lines(&mut self) -> Result<(), Refusal> {
        while self.at < self.body.len() {
            let line = self.rest_of_line();
            if !line.trim_ascii_start().is_empty() {
                let text = line.strip_suffix(b"\r").unwrap_or(line);
                let pushed = self.builder.push_text(text, 0, Envelope::default());
                self.note(pushed)?;
            }
            self.at += line.len() + 1;
        }
        Ok(())
    }

    fn json(&mut self) -> Result<(), Refusal> {
        if self.peek() == Some(b'[') {
            return self.array();
        }
        // While each line is an object, the builder's own check is the only one needed.
        while self.peek().is_some() {
            let line = self.rest_of_line();
            if self.builder.push_object(line, Envelope::default()).is_err() {
                break;
            }
            self.note(Ok(()))?;
            self.at += line.len();
        }
        while self.peek().is_some() {
            self.object()?;
        }
        Ok(())
    }

    fn array(&mut self) -> Result<(), Refusal> {
        self.at += 1;
        self.is_in_array = true;
        let mut has_more = self.peek() != Some(b']');
        while has_more {
            self.object()?;
            has_more = match self.peek() {
                Some(b',') => true,
                Some(b']') => false,
                _ => return Err(self.blame(Outcome::Invalid, "expected , or ] before it")),
            };
            self.at += usize::from(has_more);
        }
        self.at += 1;
        self.is_in_array = false;
        match self.peek() {
            Some(_) => Err(self.blame(Outcome::Invalid, "nothing may follow the array")),
            None => Ok(()),
        }
    }

    fn object(&mut self) -> Result<(), Refusal> {
        self.peek();
        let mut parser = serde_json::Deserializer::from_slice(self.rest());
        let value = <&RawValue>::deserialize(&mut parser).map_err(|error| self.bad_json(&error))?;
        let text = value.get().as_bytes();
        if !text.starts_with(b"{") {
            return Err(self.blame(Outcome::Invalid, "an event must be a JSON object"));
        }
        let pushed = self.builder.push_object(text, Envelope::default());
        self.note(pushed)?;
        self.at += text.len();
        Ok(())
    }

    fn note(&mut self, pushed: Result<(), ParcelError>) -> Result<(), Refusal> {
        pushed.map_err(|error| match error {
            ParcelError::NotAnObject => self.blame(Outcome::Invalid, error),
            ParcelError::TooLarge(_) => self.blame(Outcome::TooLarge, error),
            ParcelError::Spool(_) => own_fault(error),
        })?;
        if self.count == MAX_EVENTS {
            let why = format!("a request may have {MAX_EVENTS} events: send fewer at once");
            return Err(self.blame(Outcome::TooLarge, why));
        }
        self.count += 1;
        Ok(())
    }

    fn line(&self) -> usize {
        1 + memchr_iter(b'\n', &self.body[..self.at]).count()
    }

    /// The parser counts its lines and columns from the event's start.
    fn bad_json(&self, error: &serde_json::Error) -> Refusal {
        let words = error.to_string();
        let cause = words.split(" at line ").next().unwrap_or_default();
        let place = match error.line() {
            0 | 1 => format!("at its byte {}", error.column()),
            line => format!("on line {}", self.line() + line - 1),
        };
        self.blame(
            Outcome::Invalid,
            format!("it is not JSON: {cause}, {place}"),
        )
    }

    fn blame(&self, outcome: Outcome, why: impl Display) -> Refusal {
        let (line, index) = (self.line(), self.count);
        let error = match self.is_in_array {
            true => format!("line {line}, array element {index}: {why}"),
            false => format!("line {line}: {why}"),
        };
        Refusal {
            line: Some(line),
            index: Some(index),
            ..Refusal::new(outcome, error)
        }
    }
}
