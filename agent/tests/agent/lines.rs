//! What inputs make of text: encodings, long lines, multiline events and filters.

use serde_json::{Value, json};

use crate::harness::*;

fn events_of(options: &str, bytes: impl AsRef<[u8]>) -> Vec<Value> {
    let sandbox = Sandbox::new(
        &format!("[{{name: in, files: {{paths: [a.log], {options}}}}}]"),
        TO_FILE,
    );
    sandbox.write("a.log", bytes);
    sandbox.run_once();
    sandbox.run_once();
    sandbox.events()
}

fn utf_16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn files_as_people_have_them_give_the_same_events_as_clean_ones() {
    // U+0A0A and U+010A hold the byte of a newline in UTF-16, and the long line spans reads.
    let lines = [
        "première".to_owned(),
        "ਊĊ 日本語".into(),
        "🦀é".repeat(50_000),
        "last".into(),
    ];
    let clean = plain(&lines);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for (name, options, bytes) in [
        ("clean", "", clean.clone().into_bytes()),
        ("CRLF and a BOM", "", windows.clone().into_bytes()),
        ("UTF-16LE", "", utf_16(&windows, u16::to_le_bytes)),
        (
            "UTF-16BE",
            "encoding: latin1",
            utf_16(windows.trim_end(), u16::to_be_bytes),
        ),
        (
            "UTF-16 without a BOM",
            "encoding: utf-16le",
            utf_16(&clean, u16::to_le_bytes),
        ),
        ("no final newline", "", clean.trim_end().into()),
        (
            "empty lines",
            "",
            clean.replace('\n', "\n\n\r\n").into_bytes(),
        ),
        (
            "NUL padding",
            "",
            [&[0; 300_001][..], clean.as_bytes(), &[0; 100]].concat(),
        ),
        (
            "GB18030",
            "encoding: gb18030",
            encoding_rs::GB18030.encode(&clean).0.into_owned(),
        ),
    ] {
        let events = events_of(options, bytes);
        assert!(messages(&events) == lines, "{name}");
        assert!(
            events.iter().all(|event| event["log"]["flags"].is_null()),
            "{name}"
        );
    }
}

#[test]
fn utf_16_stays_utf_16_after_a_truncation() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    for text in ["\u{feff}first\n", "two\n"] {
        sandbox.write("logs/a.log", utf_16(text, u16::to_le_bytes));
        sandbox.run_once();
    }
    assert_eq!(sandbox.messages(), ["first", "two"]);
}

#[test]
fn any_bytes_give_valid_json() {
    let events = events_of("", b"a\xff\xfeb\n\x01\x1b[0m\x7f\"\\ \0 \xe2\x80\xa8\n");
    assert_eq!(
        messages(&events),
        ["a\u{fffd}\u{fffd}b", "\u{1}\u{1b}[0m\u{7f}\"\\ \0 \u{2028}"]
    );
    assert_eq!(
        messages(&events_of("encoding: windows-1252", b"\x80 caf\xe9\n")),
        ["€ café"]
    );
}

#[test]
fn empty_lines_are_events_only_when_asked_for() {
    assert_eq!(
        messages(&events_of("keepEmptyLines: true", "\na\r\n\r\nb\n")),
        ["", "a", "", "b"]
    );
}

#[test]
fn a_last_line_waits_for_its_newline_but_not_for_ever() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write("logs/a.log", "one\ntw");
    let _agent = sandbox.start();
    sandbox.wait_for_messages(&["one"]);
    sandbox.append("logs/a.log", "o\nthree");
    sandbox.wait_for_messages(&["one", "two", "three"]);
    sandbox.append("logs/a.log", "\nfour\n");
    sandbox.wait_for_messages(&["one", "two", "three", "four"]);
}

#[test]
fn a_long_line_is_split_into_flagged_parts_between_characters() {
    let long = "é日".repeat(500_000);
    let fits = "x".repeat(512 << 10);
    let events = events_of("", format!("{long}\r\n{fits}\r\nafter\n"));
    let (parts, rest) = events.split_at(5);
    assert!(messages(parts).concat() == long);
    assert!(
        parts
            .iter()
            .all(|part| part["log"]["flags"] == json!(["split"]))
    );
    assert!(messages(parts).iter().all(|part| part.len() <= 512 << 10));
    assert!(messages(rest) == [fits, "after".into()]);
    assert!(rest[0]["log"]["flags"].is_null());
}

#[test]
fn filters_judge_whole_events_and_split_lines_by_their_start() {
    let options = "multiline: {startPattern: '^[A-Z]'}, maxLineSize: 1Ki, includeLines: ['^(ERROR|WARN)'], excludeLines: [healthz]";
    let long = "x".repeat(1500);
    let text =
        format!("INFO a\n more\nERROR b\n more\nWARN c\n healthz\nINFO {long}\nWARN {long}\n");
    assert_eq!(
        messages(&events_of(options, text)),
        [
            "ERROR b\n more",
            &format!("WARN {}", &long[..1019]),
            &long[1019..]
        ]
    );
}

const JAVA: &str = "\
java.lang.IllegalStateException: no stock
  Detail: tea is sold out
Hint: try coffee
\tat shop.Cart.add(Cart.java:12)
\tSuppressed: java.io.IOException: closed
\t\tat shop.Store.close(Store.java:3)

Caused by: java.sql.SQLException: timeout
after 30 seconds
\tat db.Pool.take(Pool.java:88) ~[pool.jar:1.0]
\t... 12 more";

const PYTHON: &str = "\
Traceback (most recent call last):
  File \"cart.py\", line 2, in add
    stock[item]
    ~~~~~^^^^^^
KeyError: 'tea'
  For further information see the menu

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File \"cart.py\", line 4, in add
    raise OutOfStock(item)
shop.OutOfStock: tea";

const GO: &str = "\
panic: runtime error: invalid memory address or nil pointer dereference
[signal SIGSEGV: segmentation violation code=0x1 addr=0x0 pc=0x47c1f6]

goroutine 7 [running]:
main.(*Cart).Add(0x0, {0x49a1c2, 0x3})
\t/src/cart.go:12 +0x16
created by main.main in goroutine 1
\t/src/main.go:9 +0x1a";

const DOT_NET: &str = "\
Unhandled exception. System.InvalidOperationException: no stock
 ---> System.TimeoutException: timeout
   at Db.Pool.Take() in /src/Pool.cs:line 88
   --- End of inner exception stack trace ---
   at Shop.Cart.Add(String item)
--- End of stack trace from previous location ---
   at Program.Main()";

#[test]
fn each_preset_joins_its_traces_and_nothing_else() {
    for (preset, trace) in [
        ("Java", JAVA),
        ("Python", PYTHON),
        ("Go", GO),
        ("DotNet", DOT_NET),
    ] {
        let expected = [
            "INFO starting",
            "  indented, but no trace",
            trace,
            trace,
            "INFO retrying (1 of 3)",
            "done",
        ];
        let events = events_of(
            &format!("multiline: {{preset: {preset}}}"),
            expected.join("\n") + "\n\n",
        );
        assert_eq!(messages(&events), expected, "{preset}");
        let flags: Vec<_> = events
            .iter()
            .map(|event| event["log"]["flags"] == json!(["multiline"]))
            .collect();
        assert_eq!(flags, [false, false, true, true, false, false], "{preset}");
    }
}

#[test]
fn a_group_that_outgrows_its_limit_goes_on_in_flagged_parts() {
    let text = format!("START\n{}", plain(&numbered(0..300)));
    let events = events_of("multiline: {startPattern: ^START, maxSize: 1Ki}", &text);
    assert_eq!(plain(&messages(&events)), text);
    assert_eq!(events.len(), 3);
    assert!(
        events
            .iter()
            .all(|event| event["log"]["flags"] == json!(["multiline", "split"]))
    );
}

#[test]
fn a_group_is_per_stream_outlives_a_restart_and_ends_by_its_timeout() {
    let inputs = |timeout| {
        format!(
            "[{{name: in, containers: {{root: pods, multiline: {{preset: Python, timeout: {timeout}}}}}}}]"
        )
    };
    let sandbox = Sandbox::new(&inputs("1m"), TO_FILE);
    let log = format!("{APP}/0.log");
    let mut trace = PYTHON.lines().map(|line| cri_line(0, "stderr F", line));
    sandbox.write(
        &log,
        trace.by_ref().take(6).collect::<String>() + &cri(0..2),
    );
    let agent = sandbox.start();
    sandbox.wait_for_messages(&["line 0"]);
    agent.terminate();

    sandbox.append(&log, trace.collect::<String>());
    sandbox.configure(&inputs("100ms"), TO_FILE, "");
    let _agent = sandbox.start();
    wait_until("both streams time out", || sandbox.events().len() == 3);
    assert_eq!(sandbox.messages(), ["line 0", "line 1", PYTHON]);
}
