use serde_json::json;

use super::shape;

const AT_ROOT: &str = "{parseJson: {target: ''}}";

#[test]
fn each_parser_has_its_default_target_and_keeps_the_message() {
    for (processor, line, target, expected) in [
        (
            "{parseJson: {}}",
            r#"{"a": [1, "é"]}"#,
            "json",
            json!({"a": [1, "é"]}),
        ),
        (
            "{parseLogfmt: {}}",
            r#"a=1 a=2 b="x\n\"y\"" c d=C:\new"#,
            "logfmt",
            json!({"a": "2", "b": "x\n\"y\"", "c": true, "d": r"C:\new"}),
        ),
        (
            r"{parseRegex: {pattern: '^(?<a>\w+)( (?<b>\d))? (?<half>(?-u:.))'}}",
            "WARN é",
            "regex",
            json!({"a": "WARN", "half": "é"}),
        ),
    ] {
        let shaped = shape(processor, line);
        assert_eq!(shaped.event[target], expected);
        assert_eq!(
            (&shaped.event["message"], shaped.failures),
            (&json!(line), 0)
        );
    }
}

#[test]
fn a_failure_changes_nothing_and_is_counted() {
    let deep = format!("{}1{}", r#"{"a":"#.repeat(50_000), "}".repeat(50_000));
    for (processor, line) in [
        (AT_ROOT, r#"{"a":1,"b":"#),
        (AT_ROOT, "[1]"),
        (AT_ROOT, &deep),
        ("{parseJson: {field: absent}}", "{}"),
        ("{parseLogfmt: {target: ''}}", "a=1 b=\"open"),
        ("{parseRegex: {pattern: '(?<a>x)'}}", "y"),
        ("{timestamp: {field: message}}", "noon"),
    ] {
        let (shaped, untouched) = (
            shape(processor, line),
            shape("{rename: {from: x, to: z}}", line),
        );
        assert_eq!((shaped.text, shaped.failures), (untouched.text, 1));
    }
}

#[test]
fn numbers_keep_their_digits_on_every_route() {
    let numbers = "[123456789012345678901234567890,0.10000000000000000000001,1.0E+2,-0]";
    for processors in [
        "{parseJson: {}}",
        AT_ROOT,
        "{parseJson: {}}, {rename: {from: json.a, to: b}}",
        "{parseJson: {}}, {redact: {fields: [json.b]}}",
    ] {
        for gap in ["", "\n"] {
            let processors = format!("{processors}, {{removeFields: {{fields: [message]}}}}");
            let shaped = shape(
                &processors,
                &format!(r#"{{"a":{numbers},{gap}"b":"\\word"}}"#),
            );
            assert!(shaped.text.contains(numbers), "{}", shaped.text);
        }
    }
}

#[test]
fn the_last_of_a_repeated_key_wins_at_any_depth() {
    let line = "{\"a\":1,\r\n\"\\u0061\":[{\"b\":1,\"b\":2}]}";
    assert_eq!(
        shape("{parseJson: {}}", line).event["json"],
        json!({"a": [{"b": 2}]})
    );
    assert_eq!(shape(AT_ROOT, line).event["a"], json!([{"b": 2}]));

    let many: String = (0..100)
        .map(|key| format!("k{}={key} ", key % 50))
        .collect();
    let event = shape(
        "{parseLogfmt: {target: ''}}, {parseLogfmt: {target: ''}}",
        &many,
    )
    .event;
    assert_eq!(event["k7"], "57");
}

#[test]
fn a_merge_at_the_root_joins_objects_and_replaces_the_message() {
    let line = r#"{"message":"hi","log":{"level":"warn"},"event":{"action":"pay"},"a.b":1}"#;
    let event = shape(AT_ROOT, line).event;
    assert_eq!(event["message"], "hi");
    let log = json!({"level": "warn", "flags": ["multiline"], "file": {"path": "/0.log"}});
    assert_eq!(event["log"], log);
    assert_eq!(
        (&event["event"]["action"], &event["a.b"]),
        (&json!("pay"), &json!(1))
    );
    assert_eq!(event.get("json"), None);
}

#[test]
fn what_would_pass_for_the_agents_fields_goes_under_the_default_target() {
    let untouched = shape(AT_ROOT, "{}").event;
    for line in [
        r#"{"kubernetes":{"namespace":"x"}}"#,
        r#"{"kubernetes":null}"#,
        r#"{"kubernetes.namespace":"x",".kubernetes":1,"Kubernetes":{}}"#,
        r#"{"\u006bubernetes":{"new":1}}"#,
        r#"{"event":"x"}"#,
        r#"{"event":[{"id":"x"}]}"#,
        r#"{"event":{"id":"x","id.y":1,"":{"id":2}}}"#,
        r#"{"event.id":"x","event..id.y":1,"event.":{"id":1}}"#,
        r#"{"@timestamp":"x","host":"x","json":1}"#,
    ] {
        let mut event = shape(AT_ROOT, line).event;
        let displaced = event.as_object_mut().unwrap().remove("json");
        assert_eq!(displaced, serde_json::from_str(line).ok());
        event["message"] = json!("{}");
        assert_eq!(event, untouched, "{line}");
    }
    let event = shape("{parseLogfmt: {target: ''}}", "event=x kubernetes.pod=y").event;
    assert_eq!(
        event["logfmt"],
        json!({"event": "x", "kubernetes.pod": "y"})
    );
}

#[test]
fn a_parsed_field_can_be_parsed_in_its_place_and_give_the_time() {
    let processors = "{parseJson: {}}, {parseJson: {field: json.in, target: json.in}}, \
                      {timestamp: {field: json.in.t, formats: [Rfc3339, UnixMs]}}";
    let event = shape(processors, r#"{"in":"{\"t\":1767323045123}"}"#).event;
    assert_eq!(event["json"], json!({"in": {"t": 1767323045123u64}}));
    assert_eq!(event["@timestamp"], "2026-01-02T03:04:05.123000000Z");
}

#[test]
fn displaced_fields_do_not_overwrite_the_lines_own_json() {
    let line = r#"{"json":{"event":"mine"},"event":"login"}"#;
    let event = shape("{parseJson: {target: ''}}", line).event;
    assert_eq!(
        event["json"],
        json!({"event": "login", "json": {"event": "mine"}})
    );
}

#[test]
fn a_time_with_a_zone_in_brackets_is_not_misread() {
    let steps = "{parseJson: {}}, {timestamp: {field: json.t}}";
    let event = shape(steps, r#"{"t":"2020-01-01T00:00:00[Asia/Tokyo]"}"#).event;
    assert_eq!(event["@timestamp"], shape(steps, "{}").event["@timestamp"]);
}
