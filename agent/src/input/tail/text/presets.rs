//! Which lines continue the event before them.
//!
//! A grammar has a small state, which is stored with an open event, so its numbers never change.

use std::ops::Range;

use regex::bytes::Regex;
use spoolship_crds::MultilinePreset;

const OUTSIDE: u32 = 0;
const IN_TRACE: u32 = 1;
/// Python has printed the exception, and may yet chain another.
const AFTER_TRACE: u32 = 2;
const CHAINED: u32 = 3;
/// After the line that names an exception, and then one more for each line of its message.
const IN_MESSAGE: Range<u32> = 16..36;

#[derive(Clone)]
pub enum Grammar {
    Preset(MultilinePreset),
    /// A line that matches begins an event, and every other line continues one.
    StartPattern(Regex),
}

impl Grammar {
    /// Whether a line that is not empty continues the open event, and the state after it.
    pub fn classify(&self, state: u32, line: &[u8]) -> (bool, u32) {
        match self {
            Self::StartPattern(start) => (!start.is_match(line), OUTSIDE),
            Self::Preset(MultilinePreset::Java) => frames(
                state,
                line,
                &["Caused by: ", "Suppressed: ", "Wrapped by: "],
                &[],
            ),
            Self::Preset(MultilinePreset::DotNet) => {
                frames(state, line, &["---> "], &["--- End of "])
            }
            Self::Preset(MultilinePreset::Python) => python(state, line),
            Self::Preset(MultilinePreset::Go) => go(state, line),
        }
    }
}

fn is_indented(line: &[u8]) -> bool {
    matches!(line.first(), Some(b' ' | b'\t'))
}

fn begins(line: &[u8], prefixes: &[&str]) -> bool {
    prefixes
        .iter()
        .any(|prefix| line.starts_with(prefix.as_bytes()))
}

/// `java.io.IOException: closed`, perhaps after the runtime's own preamble.
fn names_exception(line: &[u8]) -> bool {
    let word = line
        .split(|byte| b": ".contains(byte))
        .next()
        .unwrap_or_default();
    let is_class = word.contains(&b'.')
        && ["Exception", "Error", "Throwable"]
            .iter()
            .any(|end| word.ends_with(end.as_bytes()));
    is_class || begins(line, &["Exception in thread ", "Unhandled exception. "])
}

/// By its time, its level or its JSON.
fn begins_record(line: &[u8]) -> bool {
    line.first()
        .is_some_and(|first| first.is_ascii_digit() || b"[{".contains(first))
        || begins(
            line,
            &[
                "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL", "SEVERE", "info:", "warn:",
                "fail:",
            ],
        )
}

/// Java and .NET print an exception's name and message, then indented frames, then its causes.
fn frames(state: u32, line: &[u8], causes: &[&str], others: &[&str]) -> (bool, u32) {
    let text = line.trim_ascii_start();
    let is_frame = is_indented(line) && (state == IN_TRACE || begins(text, &["at ", "... "]));
    if begins(text, causes) {
        (true, IN_MESSAGE.start)
    } else if is_frame || begins(text, others) {
        (true, IN_TRACE)
    } else if names_exception(line) {
        (false, IN_MESSAGE.start)
    } else if IN_MESSAGE.contains(&state) && !begins_record(line) {
        (true, state + 1)
    } else {
        (false, OUTSIDE)
    }
}

fn python(state: u32, line: &[u8]) -> (bool, u32) {
    let chains = [
        "During handling of the above exception",
        "The above exception was the direct cause",
    ];
    if line.ends_with(b"Traceback (most recent call last):") && !is_indented(line) {
        (state == CHAINED, IN_TRACE)
    } else if line.starts_with(b"  + Exception Group Traceback") {
        (state == CHAINED, AFTER_TRACE)
    } else if state != OUTSIDE && is_indented(line) {
        (true, state)
    } else if state == IN_TRACE {
        (true, AFTER_TRACE)
    } else if begins(line, &chains) {
        (true, CHAINED)
    } else {
        (false, OUTSIDE)
    }
}

fn go(state: u32, line: &[u8]) -> (bool, u32) {
    let is_goroutine = line.starts_with(b"goroutine ") && line.ends_with(b"]:");
    // `main.(*Server).run(0xc000010000, {0x1, 0x2})`
    let name = line.split(|byte| *byte == b'(').next().unwrap_or_default();
    let is_call =
        line.ends_with(b")") && !name.is_empty() && !name.iter().any(|b| b" :=".contains(b));
    let mut words = line
        .split(|byte| *byte == b' ')
        .filter(|word| !word.is_empty());
    let is_register =
        words.nth(1).is_some_and(|word| word.starts_with(b"0x")) && words.next().is_none();
    let others = [
        "PC=",
        "created by ",
        "[signal ",
        "runtime stack:",
        "exit status ",
        "...",
    ];
    if state == IN_TRACE
        && (is_goroutine || is_call || is_register || is_indented(line) || begins(line, &others))
    {
        return (true, IN_TRACE);
    }
    let serving = memchr::memmem::find(line, b"http: panic serving").is_some();
    let begins_trace = is_goroutine
        || serving
        || begins(
            line,
            &[
                "panic: ",
                "fatal error: ",
                "SIGQUIT: ",
                "SIGABRT: ",
                "SIGSEGV: ",
            ],
        );
    (false, if begins_trace { IN_TRACE } else { OUTSIDE })
}
