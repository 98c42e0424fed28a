//! The lines that container runtimes write: the CRI format, and Docker's json-file.

use std::borrow::Cow;

use serde::Deserialize;

use crate::clock::NANOS_PER_SECOND;
use crate::event::Stream;

/// The length of `2026-01-02T03:04:05`.
const SECONDS_LEN: usize = 19;

/// A whole line of a container's output, or a fragment of one.
#[derive(Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    pub stream: Stream,
    pub time_ns: i64,
    pub text: Cow<'a, [u8]>,
    pub ends_line: bool,
}

#[derive(Deserialize)]
struct DockerLine<'a> {
    log: String,
    stream: &'a str,
    time: &'a str,
}

/// Remembers the last second that it parsed, which the next line nearly always shares.
#[derive(Default)]
pub struct RuntimeParser {
    second: Option<([u8; SECONDS_LEN], i64)>,
}

impl RuntimeParser {
    /// Parses a line without its newline. `None` if it is in neither format.
    #[inline]
    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Option<Piece<'a>> {
        match line.first()? {
            b'{' => self.parse_docker(line),
            _ => self.parse_cri(line),
        }
    }

    fn parse_cri<'a>(&mut self, line: &'a [u8]) -> Option<Piece<'a>> {
        let (time_ns, rest) = self.parse_time(line)?;
        let (stream, rest) = match rest.split_first_chunk::<8>()? {
            (b" stdout ", rest) => (Stream::Stdout, rest),
            (b" stderr ", rest) => (Stream::Stderr, rest),
            _ => return None,
        };
        let text = match rest {
            [_, b' ', text @ ..] => text,
            [_] | [_, b'\r'] => &[],
            // Further tags may follow the first.
            [_, b':', tags @ ..] => {
                memchr::memchr(b' ', tags).map_or(&[][..], |at| &tags[at + 1..])
            }
            _ => return None,
        };
        let ends_line = match rest[0] {
            b'F' => true,
            b'P' => false,
            _ => return None,
        };
        Some(Piece {
            stream,
            time_ns,
            text: text.into(),
            ends_line,
        })
    }

    fn parse_docker<'a>(&mut self, line: &[u8]) -> Option<Piece<'a>> {
        let line = String::from_utf8_lossy(line);
        let DockerLine {
            mut log,
            stream,
            time,
        } = serde_json::from_str(&line).ok()?;
        let stream = match stream {
            "stdout" => Stream::Stdout,
            "stderr" => Stream::Stderr,
            _ => return None,
        };
        let (time_ns, []) = self.parse_time(time.as_bytes())? else {
            return None;
        };
        let ends_line = log.ends_with('\n');
        log.truncate(log.len() - usize::from(ends_line));
        Some(Piece {
            stream,
            time_ns,
            text: log.into_bytes().into(),
            ends_line,
        })
    }

    /// Parses the RFC 3339 time at the start of `text`, and returns what follows it.
    fn parse_time<'a>(&mut self, text: &'a [u8]) -> Option<(i64, &'a [u8])> {
        let (civil, mut rest) = text.split_first_chunk::<SECONDS_LEN>()?;
        let local_seconds = match self.second {
            Some((known, seconds)) if known == *civil => seconds,
            _ => self.second.insert((*civil, civil_seconds(civil)?)).1,
        };
        let mut nanos = 0;
        if let Some(fraction) = rest.strip_prefix(b".") {
            (nanos, rest) = nine_digits(fraction).or_else(|| any_fraction(fraction))?;
        }
        let (offset_seconds, rest) = match rest {
            [b'Z', rest @ ..] => (0, rest),
            [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2, rest @ ..] => {
                let seconds = number(&[*h1, *h2])? * 3600 + number(&[*m1, *m2])? * 60;
                (if *sign == b'-' { -seconds } else { seconds }, rest)
            }
            _ => return None,
        };
        let whole = (local_seconds - offset_seconds).checked_mul(NANOS_PER_SECOND)?;
        Some((whole.checked_add(nanos)?, rest))
    }
}

fn civil_seconds(text: &[u8; SECONDS_LEN]) -> Option<i64> {
    if [text[4], text[7], text[10], text[13], text[16]] != *b"--T::" {
        return None;
    }
    let civil: jiff::civil::DateTime = str::from_utf8(text).ok()?.parse().ok()?;
    Some(jiff::tz::Offset::UTC.to_timestamp(civil).ok()?.as_second())
}

/// The nanoseconds that runtimes nearly always write, the first eight digits in one step.
#[inline]
fn nine_digits(text: &[u8]) -> Option<(i64, &[u8])> {
    const EACH_BYTE: u64 = u64::MAX / 0xFF;
    let (eight, [ninth @ b'0'..=b'9', rest @ ..]) = text.split_first_chunk::<8>()? else {
        return None;
    };
    let digits = u64::from_le_bytes(*eight) ^ (EACH_BYTE * u64::from(b'0'));
    let over_nine = (digits | digits.wrapping_add(EACH_BYTE * 6)) & (EACH_BYTE * 0xF0);
    if over_nine != 0 || rest.first().is_some_and(u8::is_ascii_digit) {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    let value = (fours & 0xFFFF) * 10_000 + (fours >> 32);
    Some((value as i64 * 10 + i64::from(ninth - b'0'), rest))
}

fn any_fraction(text: &[u8]) -> Option<(i64, &[u8])> {
    let len = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let kept = len.min(9);
    let nanos = number(&text[..kept])? * 10i64.pow(9 - kept as u32);
    Some((nanos, &text[len..]))
}

fn number(digits: &[u8]) -> Option<i64> {
    digits.first()?;
    digits.iter().try_fold(0, |value, digit| {
        digit
            .is_ascii_digit()
            .then(|| value * 10 + i64::from(digit - b'0'))
    })
}

/// The time at the start of a CRI log.
pub fn first_time_ns(head: &[u8]) -> Option<i64> {
    Some(RuntimeParser::default().parse_time(head)?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON_NS: i64 = 1_767_355_200 * NANOS_PER_SECOND;

    fn parse(line: &str) -> Option<(Stream, i64, String, bool)> {
        let piece = RuntimeParser::default().parse(line.as_bytes())?;
        let text = String::from_utf8(piece.text.into_owned()).unwrap();
        Some((piece.stream, piece.time_ns - NOON_NS, text, piece.ends_line))
    }

    #[test]
    fn each_runtime_is_recognised() {
        use Stream::{Stderr, Stdout};
        for (line, stream, nanos, text, ends_line) in [
            (
                "2026-01-02T12:00:00.123456789Z stdout F a  b ",
                Stdout,
                123_456_789,
                "a  b ",
                true,
            ),
            (
                "2026-01-02T12:00:00.5Z stderr P a",
                Stderr,
                500_000_000,
                "a",
                false,
            ),
            ("2026-01-02T12:00:00Z stdout F ", Stdout, 0, "", true),
            ("2026-01-02T12:00:00Z stdout F", Stdout, 0, "", true),
            (
                "2026-01-02T17:30:00.000000001+05:30 stdout F a",
                Stdout,
                1,
                "a",
                true,
            ),
            (
                "2026-01-02T04:00:00.0000000019-08:00 stdout P:x:y a",
                Stdout,
                1,
                "a",
                false,
            ),
            (
                r#"{"log":"a\"\n","stream":"stderr","time":"2026-01-02T12:00:00.25Z"}"#,
                Stderr,
                250_000_000,
                "a\"",
                true,
            ),
            (
                r#"{"log":"a","stream":"stdout","attrs":{},"time":"2026-01-02T12:00:00Z"}"#,
                Stdout,
                0,
                "a",
                false,
            ),
        ] {
            assert_eq!(
                parse(line),
                Some((stream, nanos, text.into(), ends_line)),
                "{line}"
            );
        }
    }

    #[test]
    fn the_short_way_to_nanoseconds_agrees_with_the_long_one() {
        for sample in [b"000000000Z", b"999999999Z", b"918273645+"] {
            assert!(nine_digits(sample).is_some());
            for (at, byte) in (0..10).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
                let mut text = *sample;
                text[at] = byte;
                let of_nine = any_fraction(&text).filter(|(_, rest)| rest.len() == 1);
                assert_eq!(nine_digits(&text), of_nine, "{text:?}");
            }
        }
    }

    #[test]
    fn other_lines_are_not_taken_for_a_runtimes() {
        for line in [
            "",
            "plain text that is longer than a time",
            "2026-13-02T12:00:00Z stdout F a",
            "2026-01-02 12:00:00Z stdout F a",
            "2026-01-02T12:00:00 stdout F a",
            "2026-01-02T12:00:00.Z stdout F a",
            "9999-01-02T12:00:00Z stdout F a",
            "2026-01-02T12:00:00Z stdin F a",
            "2026-01-02T12:00:00Z stdout X a",
            "2026-01-02T12:00:00Z stdout Fine day",
            r#"{"level":"info","log":"a"}"#,
        ] {
            assert_eq!(parse(line), None, "{line}");
        }
    }
}
