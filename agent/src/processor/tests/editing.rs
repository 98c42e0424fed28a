use serde_json::{Value, json};

use super::{ID, shape, shape_for};

const LINE: &str = r#"{"a":{"b":1},"a.c":true,"list":[{"x":"p"},{"x":"q"}],"none":null}"#;

fn edited(processor: &str) -> Value {
    shape(&format!("{{parseJson: {{}}}}, {processor}"), LINE).event
}

#[test]
fn a_path_covers_nested_keys_dotted_keys_and_arrays() {
    let event = edited("{removeFields: {fields: [json.a, json.list.x, json.no, host.name]}}");
    assert_eq!(event["json"], json!({"list": [{}, {}], "none": null}));
    assert_eq!(event["host"], json!({}));
}

#[test]
fn added_fields_replace_and_nest() {
    let event = edited(
        "{addFields: {fields: {json.a.c: x, json.list: z, event.kind: k, message.sub: s, p.q/r: '\"'}}}",
    );
    assert_eq!(
        event["json"],
        json!({"a": {"b": 1, "c": "x"}, "list": "z", "none": null})
    );
    assert_eq!(event["event"], json!({"id": ID, "kind": "k"}));
    assert_eq!(
        (&event["message"], &event["message.sub"]),
        (&json!(LINE), &json!("s"))
    );
    assert_eq!(event["p"], json!({"q/r": "\""}));
}

#[test]
fn a_rename_moves_all_of_a_field_and_replaces_its_target() {
    let event = edited("{rename: {from: json.a, to: host}}");
    assert_eq!(event["host"], json!({"b": 1, "c": true}));
    assert_eq!(event["json"].as_object().unwrap().len(), 2);
    let event = edited("{rename: {from: message, to: message.text}}");
    assert_eq!(event["message"], json!({"text": LINE}));
    let event = edited("{rename: {from: json.a.b, to: json}}");
    assert_eq!(event["json"], 1);
    let event = edited("{rename: {from: absent, to: message}}");
    assert_eq!(event["message"], LINE);
}

#[test]
fn each_test_reads_the_field_as_text() {
    for (test, passes) in [
        ("field: kubernetes.namespace, equals: shop", true),
        ("field: kubernetes.namespace, equals: sho", false),
        ("field: kubernetes.labels.app.io/name, equals: cart", true),
        ("field: kubernetes.labels.app_io/name, matches: ar", true),
        ("field: log.flags, equals: multiline", true),
        ("field: json.a.b, equals: '1'", true),
        ("field: json.a.c, equals: 'true'", true),
        ("field: json.a, matches: '.'", false),
        ("field: json.list.x, equals: q", true),
        ("field: json.none, exists: true", true),
        ("field: json.none, exists: false", false),
        ("field: json.no, exists: false", true),
        ("field: json.no, equals: ''", false),
        ("field: '@timestamp', matches: '^1970-.*Z$'", true),
        ("field: event.id, matches: '02$'", true),
    ] {
        let event = edited(&format!("{{drop: {{}}, when: {{all: [{{{test}}}]}}}}"));
        assert_eq!(event.is_null(), passes, "{test}");
    }
}

#[test]
fn every_list_of_a_condition_must_hold() {
    for (when, holds) in [
        ("all: [T, T], any: [F, T], none: [F, F]", true),
        ("all: [T, F], any: [T]", false),
        ("all: [T], any: [F, F]", false),
        ("all: [T], none: [F, T]", false),
        ("none: [F]", true),
    ] {
        let when = when.replace('T', "{field: message, exists: true}");
        let when = when.replace('F', "{field: message, exists: false}");
        let shaped = shape_for("", &format!("when: {{{when}}}"), "x");
        assert_eq!(!shaped.event.is_null(), holds, "{when}");
    }
}

#[test]
fn an_outputs_condition_comes_between_the_two_lists_of_processors() {
    let output = "when: {all: [{field: route, equals: a}]}, \
                  processors: [{rename: {from: route, to: taken}}]";
    let event = shape_for("{addFields: {fields: {route: a}}}", output, "x").event;
    assert_eq!(event["taken"], "a");
}
