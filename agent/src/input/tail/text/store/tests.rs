//! Open events through saves, splits, restarts and damage, with a map in place of the spool.

use std::time::Instant;

use fastrand::Rng;
use spoolship_crds::LineRules;
use spoolship_spool::BatchBuilder;

use super::*;
use crate::input::tail::position::SourceKey;
use crate::input::tail::text::{Assembler, TextRules};

struct Rig {
    assembler: Assembler,
    rules: TextRules,
    builder: BatchBuilder,
    positions: BTreeMap<Vec<u8>, Arc<[u8]>>,
    written_bytes: usize,
}

impl Rig {
    fn new(rules: &str) -> Self {
        let rules: LineRules = serde_json::from_str(rules).unwrap();
        Self {
            assembler: Assembler::default(),
            rules: TextRules::new(&rules, None).unwrap(),
            builder: BatchBuilder::new().unwrap(),
            positions: BTreeMap::new(),
            written_bytes: 0,
        }
    }

    fn with_sink<T>(&mut self, work: impl FnOnce(&mut Assembler, &mut Sink<'_>) -> Result<T>) -> T {
        let mut sink = Sink {
            builder: &mut self.builder,
            rules: &self.rules,
            now: Instant::now(),
            spooled: 0,
            filtered: 0,
        };
        work(&mut self.assembler, &mut sink).unwrap()
    }

    fn push(&mut self, text: &[u8], ends_line: bool) {
        self.with_sink(|assembler, sink| assembler.push(text, 0, 1, ends_line, sink));
    }

    fn save(&mut self) {
        let mut update = |part, value: Option<Vec<u8>>| {
            let key = SourceKey::Path("a.log".into()).encode(part);
            self.written_bytes += key.len() + value.as_ref().map_or(0, Vec::len);
            match value {
                Some(value) => self.positions.insert(key, value.into()),
                None => self.positions.remove(&key),
            };
            Ok(())
        };
        self.assembler.save(0, &mut update).unwrap();
    }

    /// Returns how many bytes of open text are missing.
    fn restart(&mut self) -> u64 {
        self.assembler = Assembler::default();
        for (key, value) in &self.positions {
            let (_, part) = SourceKey::decode(key).unwrap();
            self.assembler.restore(part, value);
        }
        self.with_sink(Assembler::load)
    }

    /// Ends all events, and returns the text of each and whether it is flagged `split`.
    fn finish(mut self) -> Vec<(Vec<u8>, bool)> {
        self.with_sink(Assembler::flush);
        self.save();
        assert!(self.positions.is_empty(), "a position outlived its event");
        let frames = self.builder.finish().unwrap().preview();
        let events = frames.iter().flat_map(|frame| frame.events());
        events
            .map(|(_, event)| (event.text.to_vec(), event.flags & flag::SPLIT != 0))
            .collect()
    }
}

/// Text that hardly compresses.
fn noise(len: usize, random: &mut Rng) -> Vec<u8> {
    (0..len).map(|_| random.u8(b' '..)).collect()
}

#[test]
fn a_growing_line_is_not_rewritten_and_keeps_few_keys() {
    let random = &mut Rng::with_seed(1);
    for (step, most_written) in [(16_000, 1.05), (1500, 2.2), (100, 10.0)] {
        let (mut rig, text) = (Rig::new("{}"), noise(400_000, random));
        for fragment in text.chunks(step) {
            rig.push(fragment, false);
            rig.save();
        }
        let written = rig.written_bytes as f64 / text.len() as f64;
        assert!(written < most_written, "{written} in steps of {step}");
        let most_keys = text.len() / FULL_CHUNK_BYTES + MAX_SMALL_CHUNKS + 1;
        assert!(rig.positions.len() <= most_keys);
        assert_eq!(rig.restart(), 0);
        assert!(rig.finish() == [(text, false)]);
    }
}

#[test]
fn saves_and_restarts_do_not_change_the_events() {
    let rules =
        r#"{"maxLineSize": "30Ki", "multiline": {"startPattern": "^[ -Z]", "maxSize": "40Ki"}}"#;
    for seed in 0..20 {
        let random = &mut Rng::with_seed(seed);
        let (mut steady, mut restarted) = (Rig::new(rules), Rig::new(rules));
        for _ in 0..150 {
            let most_bytes = random.choice([1, 300, 3000, 20_000]).unwrap();
            let text = noise(random.usize(..most_bytes), random);
            let ends_line = random.u8(..3) == 0;
            steady.push(&text, ends_line);
            restarted.push(&text, ends_line);
            if random.bool() {
                restarted.save();
                if random.u8(..4) == 0 {
                    assert_eq!(restarted.restart(), 0);
                }
            }
        }
        assert!(steady.finish() == restarted.finish(), "seed {seed}");
    }
}

#[test]
fn text_around_a_damaged_position_is_shipped_in_flagged_parts_and_the_gap_is_counted() {
    let random = &mut Rng::with_seed(2);
    let [a, b, c, end] = [9000, 9000, 9000, 3].map(|len| noise(len, random));
    // The keys sort as the list, then the chunks of a, c and b.
    let cases = [
        (0, 0, vec![[&a[..], &b, &c].concat()]),
        (1, 9000, vec![[&b[..], &c].concat()]),
        (2, 9000, vec![[&a[..], &b].concat()]),
        (3, 9000, vec![a.clone(), c.clone()]),
    ];
    for (damaged, missing_bytes, parts) in cases {
        let mut rig = Rig::new("{}");
        for fragment in [&a, &b, &c] {
            rig.push(fragment, false);
            rig.save();
        }
        let key = rig.positions.keys().nth(damaged).unwrap().clone();
        rig.positions.remove(&key);
        assert_eq!(rig.restart(), missing_bytes);
        rig.push(&end, true);
        let mut expected: Vec<_> = parts.into_iter().map(|part| (part, true)).collect();
        // Without the list, nothing says that a line was open.
        expected.push((end.clone(), damaged > 0));
        assert!(rig.finish() == expected, "position {damaged}");
    }
}

#[test]
fn a_line_is_split_between_characters_and_leaves_no_empty_event() {
    let (mut rig, text) = (Rig::new("{}"), "a日b".as_bytes());
    for fragment in [&text[..3], &text[3..], b"\r"] {
        rig.push(fragment, false);
        rig.with_sink(Assembler::split_largest);
        rig.save();
        rig.restart();
    }
    rig.push(b"", true);
    rig.push(b"next", true);
    let expected = [("a", true), ("日b", true), ("next", false)];
    assert_eq!(
        rig.finish(),
        expected.map(|(text, split)| (text.into(), split))
    );
}

#[test]
fn the_rest_of_a_split_group_is_flagged_and_the_next_group_is_not() {
    let mut rig = Rig::new(r#"{"multiline": {"startPattern": "^\\w"}}"#);
    for lines in [["one", " a"], ["", " b"]] {
        for line in lines {
            rig.push(line.as_bytes(), true);
        }
        rig.with_sink(Assembler::split_largest);
        rig.save();
        rig.restart();
    }
    rig.push(b"two", true);
    let expected = [("one\n a", true), (" b", true), ("two", false)];
    assert_eq!(
        rig.finish(),
        expected.map(|(text, split)| (text.into(), split))
    );
}
