//! The expected bytes follow the specification. `e2e` compares with other implementations.

use serde_json::{Value, json};
use spoolship_crds::avro::write_long;

use super::*;

fn parse(schema: &Value) -> Schema {
    Schema::parse(&schema.to_string(), &[]).expect("a schema")
}

fn record(fields: Value) -> Value {
    json!({"type": "record", "name": "Log", "fields": fields})
}

fn holder(kind: &Value) -> Schema {
    parse(&record(json!([{"name": "v", "type": kind}])))
}

fn logical(kind: &str, name: &str) -> Value {
    json!({"type": kind, "logicalType": name})
}

fn money(mut kind: Value) -> Value {
    (kind["logicalType"], kind["precision"], kind["scale"]) =
        ("decimal".into(), 4.into(), 2.into());
    kind
}

fn encode(schema: &Schema, event: &str) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    (Encoder::default().encode(schema, event, &mut out)).map(|()| out)
}

fn decode(schema: &Schema, record: &[u8]) -> Result<String, Undecodable> {
    let mut out = Vec::new();
    decode::decode(schema, record, &mut out).map(|()| String::from_utf8(out).expect("UTF-8"))
}

#[track_caller]
fn through(schema: &Schema, event: &Value) -> Value {
    let record = encode(schema, &event.to_string()).expect("a fit");
    serde_json::from_str(&decode(schema, &record).expect("a record")).expect("JSON")
}

fn long(value: i64) -> Vec<u8> {
    let mut out = Vec::new();
    write_long(&mut out, value);
    out
}

/// A type, a value as the decoder writes it, and its bytes.
#[rustfmt::skip]
fn samples() -> Vec<(Value, &'static str, Vec<u8>)> {
    let uuid = r#""00010203-0405-0607-0809-0a0b0c0d0e0f""#;
    let fixed = |size: usize| json!({"type": "fixed", "name": "F", "size": size});
    vec![
        (json!("null"), "null", vec![]),
        (json!("boolean"), "true", vec![1]),
        (json!("int"), "-64", vec![0x7f]),
        (json!("int"), "64", vec![0x80, 1]),
        (json!("long"), "-9223372036854775808", [vec![255; 9], vec![1]].concat()),
        (json!("float"), "0.1", vec![0xcd, 0xcc, 0xcc, 0x3d]),
        (json!("double"), "-2.0", vec![0, 0, 0, 0, 0, 0, 0, 0xc0]),
        (json!("float"), r#""NaN""#, vec![0, 0, 0xc0, 0x7f]),
        (json!("float"), r#""-Infinity""#, vec![0, 0, 0x80, 0xff]),
        (json!("string"), r#""é\n\"""#, vec![8, 0xc3, 0xa9, b'\n', b'"']),
        (json!("bytes"), r#""/wA=""#, vec![4, 255, 0]),
        (fixed(2), r#""/wA=""#, vec![255, 0]),
        (json!({"type": "enum", "name": "E", "symbols": ["A", "B"]}), r#""B""#, vec![2]),
        (json!({"type": "array", "items": "long"}), "[3,27]", vec![4, 6, 0x36, 0]),
        (json!({"type": "array", "items": "long"}), "[]", vec![0]),
        (json!({"type": "map", "values": "int"}), r#"{"a":1}"#, vec![2, 2, b'a', 2, 0]),
        (json!(["null", "string"]), r#""a""#, vec![2, 2, b'a']),
        (json!(["string", "null"]), "null", vec![2]),
        (logical("int", "date"), r#""1969-12-31""#, vec![1]),
        (logical("int", "date"), "2147483647", long(i32::MAX.into())),
        (logical("int", "time-millis"), r#""00:00:01.5""#, long(1500)),
        (logical("long", "time-micros"), "-1", vec![1]),
        (logical("long", "timestamp-millis"), r#""2000-01-01T10:00:00Z""#, long(946_720_800_000)),
        (logical("long", "timestamp-millis"), r#""9999-12-31T23:59:59Z""#, long(253_402_300_799_000)),
        (logical("long", "timestamp-millis"), "9223372036854775807", long(i64::MAX)),
        (logical("long", "timestamp-micros"), r#""1969-12-31T23:59:59.999999Z""#, vec![1]),
        (logical("long", "timestamp-nanos"), r#""1970-01-01T00:00:00.000000001Z""#, vec![2]),
        (logical("long", "local-timestamp-millis"), r#""1970-01-01T00:00:01""#, long(1000)),
        (logical("string", "uuid"), uuid, [&[72], &uuid.as_bytes()[1..37]].concat()),
        (json!({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"}), uuid, (0..16).collect()),
        (money(json!({"type": "bytes"})), r#""1.28""#, vec![4, 0, 128]),
        (money(json!({"type": "bytes"})), r#""0.00""#, vec![2, 0]),
        (money(fixed(3)), r#""-0.01""#, vec![255; 3]),
        (logical("int", "unheard-of"), "1", vec![2]),
    ]
}

#[test]
fn each_type_has_the_specifications_bytes_in_both_directions() {
    for (kind, json, bytes) in samples() {
        let (schema, event) = (holder(&kind), format!(r#"{{"v":{json}}}"#));
        assert_eq!(encode(&schema, &event).as_ref(), Ok(&bytes), "{kind}");
        assert_eq!(decode(&schema, &bytes), Ok(event), "{kind}");
        for cut in 0..bytes.len() {
            assert_eq!(decode(&schema, &bytes[..cut]), Err(Undecodable::Truncated));
        }
        let longer = [bytes, vec![0]].concat();
        assert_eq!(decode(&schema, &longer), Err(Undecodable::Trailing(1)));
    }
}

#[test]
fn a_value_is_converted_if_its_meaning_is_plain() {
    let (millis, money) = (
        logical("long", "timestamp-millis"),
        money(json!({"type": "bytes"})),
    );
    for (kind, given, read) in [
        (json!("int"), r#""200""#, "200"),
        (json!("long"), "9007199254740993.0", "9007199254740993"),
        (json!("long"), "1e3", "1000"),
        (json!("double"), "3", "3.0"),
        (json!("boolean"), r#""false""#, "false"),
        (json!("string"), "1.50", r#""1.50""#),
        (
            millis.clone(),
            r#""1970-01-01T02:00:00.0019+02:00""#,
            r#""1970-01-01T00:00:00.001Z""#,
        ),
        (millis, "1000", r#""1970-01-01T00:00:01Z""#),
        (
            logical("int", "date"),
            r#""2026-01-02T23:04:05Z""#,
            r#""2026-01-02""#,
        ),
        (money.clone(), "-1.5e1", r#""-15.00""#),
        (money, "99.9900", r#""99.99""#),
    ] {
        let (schema, event) = (holder(&kind), format!(r#"{{ "v" : {given} }}"#));
        let record = encode(&schema, &event).expect(given);
        assert_eq!(decode(&schema, &record), Ok(format!(r#"{{"v":{read}}}"#)));
    }
}

#[test]
fn a_value_that_would_be_altered_is_a_misfit() {
    let money = money(json!({"type": "bytes"}));
    for (kind, given) in [
        (json!("int"), "2147483648"),
        (json!("int"), "1.5"),
        (json!("int"), "null"),
        (json!("int"), "1e2000000000"),
        (json!("long"), "9223372036854775808"),
        (json!("float"), "1e39"),
        (json!("double"), "1e999"),
        (json!("boolean"), "1"),
        (json!("string"), "{}"),
        (json!("bytes"), r#""no base64""#),
        (
            json!({"type": "fixed", "name": "F", "size": 3}),
            r#""/wA=""#,
        ),
        (
            json!({"type": "enum", "name": "E", "symbols": ["A"]}),
            r#""a""#,
        ),
        (
            logical("long", "timestamp-millis"),
            r#""2026-01-02T03:04:05""#,
        ),
        (
            logical("long", "timestamp-nanos"),
            r#""2300-01-01T00:00:00Z""#,
        ),
        (logical("int", "time-millis"), r#""1500""#),
        (logical("string", "uuid"), r#""0001020304050607""#),
        (money.clone(), "1.234"),
        (money, "100"),
    ] {
        let detail = encode(&holder(&kind), &format!(r#"{{"v":{given}}}"#)).expect_err(given);
        assert!(
            detail.contains("field v must be") && detail.ends_with(given),
            "{detail}"
        );
    }
}

#[test]
fn a_misfit_is_named_by_its_path() {
    let user = json!({"type": "record", "name": "U", "fields": [{"name": "age", "type": ["null", "int"]}, {"name": "id", "type": "int"}]});
    let schema = holder(&json!(["null", {"type": "array", "items": user}]));
    for (event, words) in [
        (
            r#"{"v":[{"id":1},{"id":2,"age":"x"}]}"#,
            "field v[1].age must be null or an int",
        ),
        (r#"{"v":[{}]}"#, "field v[0].id is missing"),
        (r#"{"v":3}"#, "field v must be null or an array, not 3"),
    ] {
        let detail = encode(&schema, event).expect_err(event);
        assert!(detail.contains(words), "{detail}");
    }
}

#[test]
fn a_union_takes_the_branch_that_suits_the_value_best() {
    let one = |name: &str| json!({"type": "record", "name": name, "fields": [{"name": name, "type": ["null", "int"]}]});
    for (branches, given, index) in [
        (json!(["string", "int"]), "1", 1),
        (json!(["int", "string"]), r#""1""#, 1),
        (json!(["double", "int", "long"]), "4000000000", 2),
        (json!(["float", "double"]), "0.1", 1),
        (json!(["bytes", "string"]), r#""abcd""#, 1),
        (json!(["null", "boolean", "string"]), "7", 2),
        (
            json!([logical("int", "date"), "string"]),
            r#""2026-01-02T03:04:05Z""#,
            1,
        ),
        (json!([one("a"), one("b")]), r#"{"b":1}"#, 1),
        (
            json!([one("a"), {"type": "map", "values": "int"}]),
            r#"{"a":1,"c":2}"#,
            1,
        ),
    ] {
        let record = encode(&holder(&branches), &format!(r#"{{"v":{given}}}"#)).expect(given);
        assert_eq!(record[0], 2 * index, "{branches}");
    }
}

#[test]
fn fields_come_from_names_aliases_paths_and_defaults() {
    let inner = json!({"type": "record", "name": "I", "fields": [{"name": "n", "type": "int", "default": 4}]});
    let schema = parse(&record(json!([
        {"name": "timestamp", "type": logical("long", "timestamp-millis")},
        {"name": "text", "aliases": ["msg", "message"], "type": "string"},
        {"name": "pod", "eventField": "kubernetes.pod.name", "type": "string"},
        {"name": "level", "eventField": "log.level", "type": "string"},
        {"name": "absent", "type": ["string", "null"]},
        {"name": "nulled", "type": "int", "default": 7},
        {"name": "kept", "type": ["int", "null"], "default": 7},
        {"name": "raw", "type": "bytes", "default": "ÿ"},
        {"name": "inner", "type": ["null", {"type": "array", "items": inner}], "default": [{}]},
    ])));
    let event = json!({
        "@timestamp": "2026-01-02T03:04:05.678912345Z", "message": "m", "extra": [1],
        "kubernetes": {"pod": {"name": "p"}}, "log": {}, "log.level": "info",
        "nulled": null, "kept": null,
    });
    let expected = json!({
        "timestamp": "2026-01-02T03:04:05.678Z", "text": "m", "pod": "p", "level": "info",
        "absent": null, "nulled": 7, "kept": null, "raw": "/w==", "inner": [{"n": 4}],
    });
    assert_eq!(through(&schema, &event), expected);
}

#[test]
fn a_schema_that_is_no_record_stands_for_the_message() {
    let (event, text) = (json!({"message": "m", "n": 1}), json!({"message": "m"}));
    assert_eq!(through(&parse(&json!("string")), &event), text);
    assert_eq!(through(&parse(&json!(["null", "string"])), &event), text);
    let union = parse(&json!([
        "string",
        record(json!([{"name": "n", "type": "int"}]))
    ]));
    assert_eq!(through(&union, &event), json!({"n": 1}));
}

#[test]
fn references_define_types_in_order() {
    let references = [
        json!({"type": "enum", "name": "a.E", "symbols": ["X"]}),
        json!({"type": "record", "name": "R", "namespace": "a", "fields": [{"name": "e", "type": "E"}]}),
    ];
    let text = record(json!([{"name": "r", "type": "a.R"}])).to_string();
    let schema = Schema::parse(&text, &references.map(|it| it.to_string())).expect("a schema");
    assert_eq!(decode(&schema, &[0]).as_deref(), Ok(r#"{"r":{"e":"X"}}"#));
    assert!(Schema::parse(&text, &[]).is_err_and(|error| error.to_string().contains("a.R")));
}

#[test]
fn a_few_bytes_cannot_claim_much() {
    let array = |items: Value| holder(&json!({"type": "array", "items": items}));
    let empty = json!({"type": "record", "name": "Empty", "fields": []});
    for schema in [array(json!("null")), array(empty)] {
        for count in [long(i64::MAX), [long(i64::MIN), long(0)].concat()] {
            assert!(matches!(
                decode(&schema, &count),
                Err(Undecodable::TooLarge(..70_000))
            ));
        }
    }
    assert_eq!(
        decode(&holder(&json!("bytes")), &long(i64::MAX)),
        Err(Undecodable::Truncated)
    );
    assert_eq!(
        decode(&holder(&json!("bytes")), &[1]),
        Err(Undecodable::Invalid("length"))
    );
    assert_eq!(
        decode(&holder(&json!("long")), &[255; 11]),
        Err(Undecodable::Invalid("long"))
    );
    assert_eq!(
        decode(&holder(&json!("Log")), &[]),
        Err(Undecodable::TooDeep)
    );
    let list = holder(&json!(["null", "Log"]));
    assert_eq!(decode(&list, &[2; 100_000]), Err(Undecodable::TooDeep));
    let deepest = decode(&list, &[vec![2; 63], vec![0]].concat()).expect("64 levels");
    let mut normalizer = crate::processor::Normalizer::default();
    assert!(normalizer.normalize(deepest.as_bytes(), None).is_some());
    // A block may state its size.
    assert_eq!(
        decode(&array(json!("int")), &[1, 2, 6, 2, 8, 0]).as_deref(),
        Ok(r#"{"v":[3,4]}"#)
    );
}

#[test]
fn schemas_that_could_take_for_ever_do_not() {
    let twin = json!({"type": "record", "name": "Twin", "fields": [{"name": "v", "type": ["Log", "Twin"]}]});
    let event = format!("{}1{}", r#"{"v":"#.repeat(60), "}".repeat(60));
    let detail = encode(&holder(&json!(["Log", twin])), &event).expect_err("no branch fits");
    assert!(detail.contains("too much work"), "{detail}");

    let endless = |name: &str| json!({"name": name, "type": "Log", "default": {}});
    assert_eq!(
        parse(&record(json!([endless("a"), endless("b")]))).unfit_default(),
        Some("a")
    );
    let fields = (0..20_000).map(|n| json!({"name": format!("f{n}"), "type": "int"}));
    assert!(Schema::parse(&record(fields.collect()).to_string(), &[]).is_err());
}

#[test]
fn random_bytes_give_an_error_or_json_that_encodes_again() {
    let (mut random, mut decoded) = (fastrand::Rng::with_seed(1), 0);
    for (kind, _, bytes) in samples() {
        let schema = holder(&kind);
        for _ in 0..500 {
            let mutate = |byte: &u8| if random.bool() { random.u8(..) } else { *byte };
            let record: Vec<_> = bytes.iter().map(mutate).collect();
            let Ok(json) = decode(&schema, &record) else {
                continue;
            };
            decoded += 1;
            assert!(serde_json::from_str::<Value>(&json).is_ok(), "{json}");
            match encode(&schema, &json) {
                Ok(again) => assert_eq!(decode(&schema, &again), Ok(json)),
                // The decoder does not hold a value against its logical type.
                Err(detail) => assert!(
                    detail.contains("decimal") || detail.contains("UUID"),
                    "{detail}"
                ),
            }
        }
    }
    assert!(decoded > 5000, "{decoded}");
}

#[test]
fn only_the_wire_format_has_a_header_and_there_bytes_have_no_length() {
    for (kind, id, expected) in [
        ("string", None, &b"\x08/wA="[..]),
        ("string", Some(258), b"\0\0\0\x01\x02\x08/wA="),
        ("bytes", None, b"\x04\xff\0"),
        ("bytes", Some(1), b"\0\0\0\0\x01\xff\0"),
    ] {
        let (schema, mut out) = (Arc::new(parse(&json!(kind))), Vec::new());
        let event = br#"{"message":"/wA="}"#;
        let written = WriterSchema { schema, id }.write(&mut Encoder::default(), event, &mut out);
        assert_eq!((written, &out[..]), (Ok(()), expected));
    }
}
