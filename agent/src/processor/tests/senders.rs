//! Objects from network senders, through both encoders.

use spoolship_spool::Event;

use super::*;
use crate::event::json::JsonEncoder;

struct One<'a>(Event<'a>);

impl EventSet for One<'_> {
    fn sources(&self) -> impl Iterator<Item = &[u8]> {
        [b"{}".as_slice()].into_iter()
    }

    fn stored(&self) -> impl Iterator<Item = crate::event::Stored<'_>> {
        let (id, source, event) = ([1, 2], 0, self.0);
        [crate::event::Stored { id, source, event }].into_iter()
    }

    fn count(&self) -> u32 {
        1
    }

    fn size_bytes(&self) -> usize {
        0
    }

    fn queued_at_ns(&self) -> i64 {
        0
    }
}

/// The event without its id and its metadata, which are checked here.
fn encoded(event: Event<'_>) -> Value {
    let set = One(Event {
        attributes: br#"{"kafka":{"offset":7}}"#,
        ..event
    });
    let (mut plain, mut shaped) = (Records::default(), Records::default());
    JsonEncoder::default().encode(&set, &[0], &mut plain);
    let templates = vec![crate::output::TemplateSpec::verbatim("%{kafka.offset}")];
    let layout = Layout {
        templates,
        ..Layout::default()
    };
    let shaper = Shaper::new(&[], &Output::default(), &layout, |_| unreachable!());
    shaper
        .unwrap()
        .unwrap()
        .encode(&set, &mut vec![0], false, &mut shaped);
    assert_eq!(shaped.iter().next().unwrap().field(0), Some("7"));
    let [mut plain, shaped] = [plain, shaped].map(|records| {
        let text = str::from_utf8(records.lines()).unwrap();
        assert_eq!(text.lines().count(), 1, "{text}");
        assert_no_repeated_key(text.trim());
        serde_json::from_str::<Value>(text).unwrap()
    });
    assert_eq!(plain, shaped);
    assert_eq!(
        plain["event"]
            .as_object_mut()
            .unwrap()
            .remove("id")
            .unwrap(),
        ID
    );
    assert_eq!(
        plain.as_object_mut().unwrap().remove("kafka").unwrap(),
        json!({"offset": 7})
    );
    plain
}

fn received(json: &str) -> Value {
    let mut normalizer = Normalizer::default();
    let found = normalizer
        .normalize(json.as_bytes(), Some("kafka"))
        .unwrap();
    encoded(Event {
        text: normalizer.text(),
        time_ns: found.time_ns.unwrap_or(0),
        flags: flag::OBJECT,
        attributes: &[],
    })
}

const EPOCH: &str = "1970-01-01T00:00:00.000000000Z";

#[test]
fn an_objects_fields_become_the_events() {
    assert_eq!(received("{}"), json!({"@timestamp": EPOCH, "event": {}}));
    assert_eq!(
        received(
            "{ \"a\": 1,\n \"a\": [2, {}], \"event\": {\"kind\": \"k\"}, \"kubernetes\": {},\n\"@timestamp\": \"2026-01-02T04:04:05.5+01:00\" }"
        ),
        json!({"@timestamp": "2026-01-02T03:04:05.500000000Z", "event": {"kind": "k"}, "a": [2, {}], "kubernetes": {}})
    );
    let text = Event {
        text: b"{}",
        flags: flag::UNPARSED,
        ..Event::default()
    };
    assert_eq!(
        encoded(text),
        json!({"@timestamp": EPOCH, "event": {}, "message": "{}", "log": {"flags": ["unparsed"]}})
    );
}

#[test]
fn a_sender_cannot_set_the_id_and_loses_nothing_by_trying() {
    for json in [
        r#"{"event":{"id":"x"}}"#,
        r#"{"event":{"id":"y"},"\u0065vent":{"i\u0064":"x"}}"#,
        r#"{"event":{"ID.a":"x"}}"#,
        r#"{"event.id":"x"}"#,
        r#"{"Event":{"id":"x"}}"#,
        r#"{"event":"x"}"#,
        r#"{"kafka.offset":1}"#,
        r#"{"event":[{"id":"x"}],"displaced":1}"#,
        r#"{"@timestamp":"yesterday"}"#,
        r#"{"@timestamp":"9999-01-01T00:00:00Z","kafka":1}"#,
    ] {
        let displaced: Value = serde_json::from_str(json).unwrap();
        let expected = json!({"@timestamp": EPOCH, "event": {}, "displaced": displaced});
        assert_eq!(received(json), expected, "{json}");
    }
}

#[test]
fn what_is_no_object_is_refused() {
    let deep = format!("{}1{}", r#"{"a":"#.repeat(65), "}".repeat(65));
    for text in [
        b"[]".as_slice(),
        b"1",
        b"{",
        b"{}{}",
        b"{\"a\":\"\xff\"}",
        deep.as_bytes(),
    ] {
        assert!(Normalizer::default().normalize(text, None).is_none());
    }
}

#[test]
fn an_object_has_a_bounded_number_of_values() {
    let accepts = |item: &str, count: usize| {
        let json = format!(r#"{{"{{[":[{}]}}"#, vec![item; count].join(","));
        Normalizer::default()
            .normalize(json.as_bytes(), None)
            .is_some()
    };
    for item in ["1", "{}", r#""{[,""#] {
        assert!(accepts(item, MAX_JSON_VALUES - 2), "{item}");
        assert!(!accepts(item, MAX_JSON_VALUES - 1), "{item}");
    }
}
