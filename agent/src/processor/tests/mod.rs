//! Manifests' processors on single events, without a spool.

mod editing;
mod parsing;
mod redacting;
mod senders;
mod templates;

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Value, json};
use spoolship_crds::parse_manifest;

use super::parse::json as raw;
use super::*;

const ID: &str = "00000000000000010000000000000002";

struct Shaped {
    /// Empty if the event was filtered out.
    text: String,
    event: Value,
    failures: u64,
}

/// `processors` is the inside of a YAML list, and `output` more fields of the output.
/// Also gives the counter of failures.
fn shaper_for(processors: &str, output: &str, layout: &Layout) -> (Shaper, IntCounter) {
    let spec = parse_manifest(&format!(
        "{{apiVersion: spoolship.dev/v1, kind: ShipperPipeline, metadata: {{name: a}}, spec: {{\
         inputs: [{{name: a, containers: {{}}}}], processors: [{processors}], \
         outputs: [{{name: a, stdout: {{}}, {output}}}]}}}}"
    ));
    let spec = spec.unwrap().spec;
    let failures = IntCounter::new("failures", "Failures.").unwrap();
    let shaper = Shaper::new(&spec.processors, &spec.outputs[0], layout, |_| {
        failures.clone()
    });
    (shaper.unwrap().unwrap(), failures)
}

fn records_for(processors: &str, output: &str, layout: &Layout, line: &[u8]) -> (Records, u64) {
    let (mut shaper, failures) = shaper_for(processors, output, layout);
    let fields = json!({
        "host": {"name": "node1"},
        "kubernetes": {"namespace": "shop", "labels": {"app_io/name": "cart", "key": "tok-9f3a"}},
    });
    let origin = Origin::of_file(String::new(), Path::new("/0.log"), &fields);
    let event = Event {
        text: line,
        flags: flag::MULTILINE,
        ..Event::default()
    };
    (shape_one(&mut shaper, &origin, event), failures.get())
}

fn shape_one(shaper: &mut Shaper, origin: &Origin, event: Event<'_>) -> Records {
    let (arena, mut records) = (Bump::new(), Records::default());
    let source = shaper.source(origin, &arena);
    let number = records.add_source(String::new());
    shaper.shape(event, [1, 2], (number, &source), false, &mut records);
    records
}

fn shape_for(processors: &str, output: &str, line: &str) -> Shaped {
    let (records, failures) = records_for(processors, output, &Layout::default(), line.as_bytes());
    let text = String::from_utf8(records.lines().to_vec()).unwrap();
    let event: Value = serde_json::from_str(&text).unwrap_or_default();
    if !text.is_empty() {
        assert_eq!(text.lines().count(), 1, "{text}");
        assert_eq!(event["event"]["id"], ID, "{text}");
        assert_no_repeated_key(&text);
    }
    Shaped {
        text,
        event,
        failures,
    }
}

fn shape(processors: &str, line: &str) -> Shaped {
    shape_for(processors, "", line)
}

fn assert_no_repeated_key(json: &str) {
    if json.starts_with('{') {
        let mut seen = HashSet::new();
        for key in raw::children(json).step_by(2) {
            assert!(seen.insert(raw::unescape(key)), "{key} twice in {json}");
        }
    }
    if json.starts_with(['{', '[']) {
        raw::children(json).for_each(assert_no_repeated_key);
    }
}
