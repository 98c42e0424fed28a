use serde_json::{Value, json};

use super::{shape, shape_for};

const HIDDEN: &str = "[REDACTED]";

/// The event, which must be the same whichever of the two comes first.
fn in_either_order(others: &str, redact: &str, line: &str) -> Value {
    let redact = format!("{{redact: {{{redact}}}}}");
    let event = shape(&format!("{others}, {redact}"), line).event;
    assert_eq!(event, shape(&format!("{redact}, {others}"), line).event);
    let output = format!("processors: [{others}]");
    assert_eq!(event, shape_for(&redact, &output, line).event);
    event
}

#[test]
fn copies_go_from_text_keys_and_arrays_in_any_spelling() {
    let line = r#"{"p":"s\u00e9c\/r\"t","say":"is séc/r\"t!","séc/r\"t":[["s\u00E9c/r\u0022t"]],"in":"{\"q\":\"s\\u00e9c/r\\\"t\"}","ok":"a\nb"}"#;
    let clean = r#"{"p":"[REDACTED]","say":"is [REDACTED]!","[REDACTED]":[["[REDACTED]"]],"in":"{\"q\":\"[REDACTED]\"}","ok":"a\nb"}"#;
    for redact in [
        "fields: [json.p]",
        "patterns: ['séc/r.t']",
        "patterns: ['^séc/r.t$']",
    ] {
        let event = in_either_order("{parseJson: {}}", redact, line);
        assert_eq!(event["message"], clean, "{redact}");
        assert_eq!(event["json"], serde_json::from_str::<Value>(clean).unwrap());
    }
    let unparsed = shape("{redact: {patterns: ['séc/r.t']}}", line).event;
    assert_eq!(unparsed["message"], clean);
}

#[test]
fn a_number_becomes_text() {
    let line = r#"{"card":4111111111111111,"all":[94111111111111111,7]}"#;
    for redact in ["fields: [json.card]", "patterns: ['41{15}']"] {
        let event = in_either_order("{parseJson: {}}", redact, line);
        assert_eq!(
            event["json"],
            json!({"card": HIDDEN, "all": ["9[REDACTED]", 7]})
        );
        assert!(!event.to_string().contains("1111"));
    }
}

#[test]
fn a_named_field_covers_objects_arrays_dotted_and_repeated_keys() {
    let line =
        r#"{"auth":{"a":["alpha",null]},"auth.b":"bravo","users":[{"p":"delta","p":"gamma"}]}"#;
    let event = in_either_order("{parseJson: {}}", "fields: [json.auth, json.users.p]", line);
    assert_eq!(
        event["json"],
        json!({"auth": HIDDEN, "auth.b": HIDDEN, "users": [{"p": HIDDEN}]})
    );
    let message = ["alpha", "bravo", "delta", "gamma"].iter();
    let message = message.fold(line.to_owned(), |line, word| line.replace(word, HIDDEN));
    assert_eq!(event["message"], message);
}

#[test]
fn a_secret_stays_known_when_its_field_is_moved_or_removed() {
    for others in [
        "{parseJson: {}}, {rename: {from: json.p, to: moved}}",
        "{parseJson: {}}, {removeFields: {fields: [json]}}",
        "{parseJson: {}}, {addFields: {fields: {json.p: other}}}",
    ] {
        for redact in ["fields: [json.p]", "patterns: ['^hunter2$']"] {
            let event = in_either_order(others, redact, r#"{"p":"hunter2"}"#);
            assert!(!event.to_string().contains("hunter2"), "{event}");
        }
    }
}

#[test]
fn the_pieces_that_a_parser_cuts_from_a_secret_go_too() {
    for (parser, redact, line, expected) in [
        (
            "parseLogfmt: {",
            r"patterns: ['p=\S+']",
            "p=hunter2 ok=1",
            json!({"p": HIDDEN, "ok": "1"}),
        ),
        (
            "parseLogfmt: {",
            r"patterns: ['p=\w+']",
            "p=hunter2.x",
            json!({"p": "[REDACTED].x"}),
        ),
        (
            "parseLogfmt: {",
            r"patterns: ['\d+ \d+']",
            "c=4111 2222",
            json!({"c": HIDDEN, HIDDEN: true}),
        ),
        (
            "parseLogfmt: {",
            r"patterns: ['p=\d\d']",
            "p=123",
            json!({"p": HIDDEN}),
        ),
        (
            "parseJson: {",
            r#"patterns: ['"p":"[^"]*"']"#,
            r#"{"p":"hunter\u0032","q":"hunter2"}"#,
            json!({"p": HIDDEN, "q": HIDDEN}),
        ),
        (
            "parseJson: {",
            r"patterns: ['p=\S+']",
            r#"{"m":"try p=hunter2","level":"info"}"#,
            json!({"m": "try [REDACTED]", "level": "info"}),
        ),
        (
            "parseRegex: {pattern: '^(?<a>.{5})', ",
            "fields: [message]",
            "hunter2",
            json!({"a": HIDDEN}),
        ),
    ] {
        let others = format!("{{{parser}target: out}}}}, {{removeFields: {{fields: [message]}}}}");
        assert_eq!(
            in_either_order(&others, redact, line)["out"],
            expected,
            "{line}"
        );
    }
}

#[test]
fn a_short_secret_goes_where_it_came_from_and_as_a_whole_word() {
    let event = in_either_order(
        "{parseJson: {}}",
        "fields: [json.p]",
        r#"{"p":"e","m":"see e"}"#,
    );
    assert_eq!(
        event["message"],
        r#"{"p":"[REDACTED]","m":"see [REDACTED]"}"#
    );
    assert_eq!(event["host"]["name"], "node1");
    let parser = r"{parseRegex: {pattern: 'pin(?<p>\d+)'}}";
    let event = in_either_order(parser, "fields: [regex.p]", "pin12 of 3124");
    assert_eq!(event["message"], "p[REDACTED] of 3124");
}

#[test]
fn metadata_is_searched_but_the_id_the_time_and_own_keys_are_not() {
    let event = shape("{redact: {patterns: ['^tok-(?<secret>.+)']}}", "use 9f3a").event;
    assert_eq!(event["kubernetes"]["labels"]["key"], "tok-[REDACTED]");
    assert_eq!(event["message"], "use [REDACTED]");

    let event = shape(
        "{redact: {patterns: ['\\d{4}|message|name'], replacement: $0}}",
        "1970 message name",
    )
    .event;
    assert_eq!(event["message"], "$0 $0 $0");
    assert_eq!(event["@timestamp"], "1970-01-01T00:00:00.000000000Z");
    assert_eq!(event["host"]["name"], "node1");
}

#[test]
fn redacted_keys_neither_collide_nor_become_reserved() {
    let line = r#"{"a@x":1,"b@x":2,"kubernetes.a@x":3,"c@xkubernetes.pod":4}"#;
    let event = in_either_order(
        "{parseJson: {target: ''}}",
        "patterns: ['.@x'], replacement: ''",
        line,
    );
    assert_eq!(
        [&event["_"], &event["_#2"], &event["_kubernetes.pod"]],
        [1, 2, 4]
    );
}

#[test]
fn overlapping_secrets_of_two_steps_go_whole() {
    let both =
        "{redact: {patterns: [abcdef], replacement: A}}, {redact: {patterns: [defghi, 'x*']}}";
    assert_eq!(
        shape(both, "-abcdefghi-defghi").event["message"],
        "-A-[REDACTED]"
    );
}

#[test]
fn a_condition_is_tested_where_the_step_stands() {
    let processors = "{redact: {patterns: [word]}, when: {all: [{field: message, matches: ^a}]}}, \
                      {rename: {from: message, to: text}}";
    assert_eq!(shape(processors, "a word").event["text"], "a [REDACTED]");
    assert_eq!(shape(processors, "b word").event["text"], "b word");
}

#[test]
fn very_many_secrets_are_handled_and_too_many_take_the_whole_text() {
    let mails: Vec<_> = (0..5000).map(|number| format!("u{number}@x.org")).collect();
    let line = json!({"to": mails}).to_string();
    let event = shape("{parseJson: {}}, {redact: {fields: [json.to]}}", &line).event;
    assert_eq!(
        event["message"],
        json!({"to": vec![HIDDEN; 5000]}).to_string()
    );
    let event = shape("{redact: {patterns: ['7']}}", &"7".repeat(70_000)).event;
    assert_eq!(event["message"], HIDDEN);
}

#[test]
fn a_secret_that_a_parser_takes_for_a_key_or_a_later_value_goes_too() {
    let pattern = r"patterns: ['Bearer (?<secret>\S+)']";
    for line in [
        "a=1 auth=Bearer c2VjcmV0MQ==",
        "a=1 auth=Bearer c2VjcmV0MTI=",
    ] {
        let event = in_either_order("{parseLogfmt: {}}", pattern, line);
        assert!(!event.to_string().contains("c2VjcmV0"), "{event}");
    }
    let line = r#"{"args":["--password","hunter2"],"user":"bob"}"#;
    let event = in_either_order(
        "{parseJson: {}}",
        r#"patterns: ['--password","[^"]+']"#,
        line,
    );
    assert_eq!(
        event["json"],
        json!({"args": [HIDDEN, HIDDEN], "user": "bob"})
    );
}

#[test]
fn a_boolean_in_a_secret_field_leaves_other_booleans_alone() {
    let line = r#"{"auth":{"valid":true},"ok":true}"#;
    let event = in_either_order("{parseJson: {}}", "fields: [json.auth]", line);
    assert_eq!(event["json"], json!({"auth": HIDDEN, "ok": true}));
}
