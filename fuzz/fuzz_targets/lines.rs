//! The line parsers: CRI, Docker json-file, plain text in any encoding, fragments and multiline.
//!
//! No text may make them panic, and where a read happens to end must not change the events.

#![no_main]
#![allow(dead_code, unused_imports)]

// The agent is a program, so its modules are included under the paths that they expect.
#[path = "../../agent/src/clock.rs"]
mod clock;
#[path = "../../agent/src/event/flags.rs"]
mod event;
#[path = "../../agent/src/input"]
mod input {
    pub mod tail {
        pub mod position;
        pub mod text;
    }
}

use std::sync::Arc;
use std::time::Instant;

use libfuzzer_sys::fuzz_target;
use spoolship_crds::{LineRules, MultilinePreset};
use spoolship_spool::BatchBuilder;

use input::tail::text::{Assembler, Charset, LineReader, Rest, RuntimeParser, Sink, TextRules};

/// The number of events, and their size before and after compression.
fn read(setup: u8, text: &[u8], cut: usize) -> (u64, usize, u64) {
    use MultilinePreset::*;
    let preset = [Java, Python, Go, DotNet].get(usize::from(setup & 7));
    let mut rules = TextRules::new(&LineRules::default(), None)
        .unwrap()
        .with_preset(preset.copied());
    // The larger limits let open text grow until it is stored in chunks.
    rules.max_line_bytes = if text.len() > 1024 { 2048 } else { 64 };
    rules.max_group_bytes = 2 * rules.max_line_bytes;
    rules.keep_empty_lines = setup & 8 != 0;
    let named = [encoding_rs::UTF_16LE, encoding_rs::SHIFT_JIS]
        .get(usize::from(setup >> 6))
        .copied();
    let is_container = setup & 48 != 0;
    let mut lines = LineReader {
        parser: is_container.then(RuntimeParser::default),
        charset: if is_container {
            Charset::UTF_8
        } else {
            Charset::of(text, named)
        },
        now_ns: 0,
        mid_line: None,
        last_time_ns: 0,
        skip_through_ns: None,
    };
    let (mut builder, now) = (BatchBuilder::new().unwrap(), Instant::now());
    let mut sink = Sink {
        builder: &mut builder,
        rules: &rules,
        now,
        spooled: 0,
        filtered: 0,
    };
    let mut assembler = Assembler::default();
    let taken = lines
        .read(&text[..cut], true, Rest::Wait, &mut assembler, &mut sink)
        .unwrap();
    // As after a restart.
    let mut restored = Assembler::default();
    let mut restore = |part, value: Option<Vec<u8>>| {
        restored.restore(part, &Arc::from(value.unwrap()));
        Ok(())
    };
    assembler.save(0, &mut restore).unwrap();
    let mut assembler = restored;
    assert_eq!(assembler.load(&mut sink).unwrap(), 0);
    let rest = lines
        .read(
            &text[taken..],
            taken == 0,
            Rest::End,
            &mut assembler,
            &mut sink,
        )
        .unwrap();
    assert_eq!(taken + rest, text.len());
    assembler.flush(&mut sink).unwrap();
    assert!(assembler.is_empty());
    (
        sink.spooled,
        builder.raw_bytes(),
        builder.finish().unwrap().stored_bytes(),
    )
}

fuzz_target!(|input: (u8, u16, &[u8])| {
    let (setup, cut, text) = input;
    let cut = usize::from(cut) % (text.len() + 1);
    assert_eq!(read(setup, text, cut), read(setup, text, 0));
});
