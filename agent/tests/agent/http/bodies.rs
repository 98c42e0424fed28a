//! What a request may hold, and what it is told when it holds something else.

use serde_json::json;

use super::*;

#[test]
fn every_format_gives_the_same_events_on_one_connection() {
    let server = Setup::default().start();
    let lines = "{\"message\":\"é\"}\n{\"message\":\"b\"}\n";
    let array = r#"[{"message":"é"},{"message":"b"}]"#;
    let pretty = "{\n  \"message\": \"é\"\n}\n{\r\n\"message\":\"b\"}";
    let ndjson = "Content-Type: Application/X-NDJSON; charset=utf-8\r\n";
    let latin = "Content-Type: text/plain; charset=\"ISO-8859-1\"\r\n";
    let (start, end) = lines.as_bytes().split_at(13);
    let cases: [(&str, Vec<u8>); 14] = [
        (ndjson, lines.into()),
        (
            JSON,
            format!("\u{feff}\n{}", lines.replace('\n', "\r\n \r\n")).into(),
        ),
        (JSON, lines.replace('\n', "").into()),
        (JSON, array.into()),
        (JSON, pretty.into()),
        (
            JSON,
            format!(" [\n{}\n]\n", pretty.replace("}\n", "} ,\n")).into(),
        ),
        (TEXT, "\u{feff}é\r\n\r\n \nb".into()),
        (latin, b"\xe9\nb\n".into()),
        ("", lines.into()),
        ("", array.into()),
        ("", "é\nb\n".into()),
        (GZIP, gzip(array.as_bytes())),
        (GZIP, [gzip(start), gzip(end)].concat()),
        ("", gzip(lines.as_bytes())),
    ];
    let mut client = server.connect();
    for (headers, body) in &cases {
        client.post(headers, body).expect_accepted(2);
    }
    let mut expected = ["é", "b"].repeat(cases.len());
    for (headers, text) in [("", "[12:00] up"), (TEXT, r#" {"a":1}"#)] {
        client.post(headers, text).expect_accepted(1);
        expected.push(text);
    }
    for (headers, nothing) in [("", ""), (JSON, " [ ] "), (TEXT, "\n"), (GZIP, "")] {
        client.post(headers, nothing).expect_accepted(0);
    }
    let chunked = "POST /v1/events HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n\
                   1\r\nc\r\n2\r\nd\n\r\n0\r\n\r\n";
    client.ask(chunked).unwrap().expect_accepted(1);
    expected.push("cd");
    server.sandbox.wait_for_messages(&expected);
    assert_eq!(server.requests("accepted"), cases.len() + 7);
}

#[test]
fn an_object_keeps_its_fields_but_cannot_forge_an_id() {
    let server = Setup::default().start();
    let body = r#"{"@timestamp":"2026-01-02T03:04:05Z","n":12345678901234567890,"event":{"id":"x"}}
                  {"event.id":"x"} {"event":{"\u0069d":"x"}} {"event":{},"event":{"id":"x"}}"#;
    server.post(DELIVERED, body).expect_accepted(4);
    let events = server.sandbox.events();
    assert_eq!(first_arrivals(events.clone()).len(), 4);
    assert_eq!(events[0]["@timestamp"], "2026-01-02T03:04:05.000000000Z");
    assert_eq!(events[0]["n"], 12345678901234567890u64);
    for event in events {
        assert!(event["event"]["id"].as_str().unwrap().len() > 16, "{event}");
        assert!(event["event.id"].is_null() && event["host"]["name"].is_string());
        assert!(event["displaced"].to_string().contains("\"x\""), "{event}");
    }
}

#[test]
fn bad_input_is_named_and_none_of_its_request_is_kept() {
    let server = Setup::default().start();
    let deep = format!("{{}}\n{}1{}", "{\"a\":".repeat(9000), "}".repeat(9000));
    let late = format!("{}{{]", "{\"a\":1}\n".repeat(20_000));
    let cases: [(&[u8], usize, &str); 13] = [
        (b"{}\n\n{\"a\":}\n{}", 3, "expected value, at its byte 6"),
        (b"{}\n{\"a\":1\n{}\n", 2, "expected `,` or `}`, on line 3"),
        (b"{}\r\n7\r\n", 2, "must be a JSON object"),
        (b"{}\n[{}]", 2, "must be a JSON object"),
        (b"{}\n{\"a\":\"\xff\"}", 2, "not JSON"),
        (br#"{"a":"\ud83d"}"#, 1, "half a surrogate pair"),
        (b"words", 1, "not JSON"),
        (b"[{},\n{},\n\"a\"]", 3, "array element 2: an event must be"),
        (b"[{},]", 1, "array element 1: it is not JSON"),
        (b"[{}", 1, "expected , or ]"),
        (b"[{}]\n{}", 2, "nothing may follow"),
        (deep.as_bytes(), 2, "nested more than 64"),
        (late.as_bytes(), 20_001, "not JSON"),
    ];
    let mut client = server.connect();
    for (body, line, words) in cases {
        let answer = client.post(JSON, body);
        answer.expect(400, words);
        answer.expect(400, &format!("line {line}"));
        assert_eq!(answer.json["line"], line);
    }
    client.post("", "{a: 1}").expect(400, "line 1");
    let packed = gzip(b"a\nb\n");
    for broken in [&packed[..packed.len() - 3], b"plain"] {
        client.post(GZIP, broken).expect(400, "gzip");
    }
    let mut cut = server.connect();
    cut.send(head("/v1/events", "", 99) + "a\nb\n").unwrap();
    drop(cut);
    // Each of the two builders starts afresh.
    let padded = format!("large{}", "\n".repeat(200_000));
    client.post("", padded).expect_accepted(1);
    client.post(DELIVERED, "small").expect_accepted(1);
    assert_eq!(server.sandbox.messages(), ["large", "small"]);
}

#[test]
fn a_wrong_path_method_type_or_parameter_is_explained() {
    let server = Setup::default().start();
    server
        .ask(head("/events", "", 0))
        .expect(404, "POST /v1/events");
    let answer = server.ask("GET /v1/events HTTP/1.1\r\n\r\n");
    answer.expect(405, "POST /v1/events");
    assert!(answer.head.contains("allow: POST"));
    for (header, words) in [
        ("Content-Encoding: br", "must be gzip"),
        ("Content-Encoding: gzip, gzip", "must be gzip"),
        ("Content-Type: multipart/form-data", "text/plain"),
        ("Content-Type: text/plain; charset=none", "UTF-8"),
    ] {
        server
            .post(&format!("{header}\r\n"), "a")
            .expect(415, words);
    }
    for (query, words) in [
        ("ack=Delivered", "only batchId and acknowledge"),
        ("acknowledge=yes", "Spooled or Delivered"),
        ("batchId=a%0Ab", "control characters"),
        (&format!("batchId={}", "a".repeat(257)), "at most 256"),
    ] {
        let target = format!("/v1/events?{query}");
        server.ask(head(&target, "", 1) + "a").expect(400, words);
    }
    let long = format!("X-Long: {}\r\n", "a".repeat(100_000));
    assert_eq!(server.post(&long, "a").status, 431);
    assert_eq!(server.ask("no http\r\n\r\n").status, 400);
    assert_eq!((server.requests("unsupported"), server.spooled()), (4, 0));
}

#[test]
fn the_answer_has_the_callers_batch_id_or_a_new_one() {
    let server = Setup::default().start();
    assert_eq!(
        server.post("X-Batch-Id: 007\r\n", "a\nb").json,
        json!({"batchId": "007", "acknowledge": "Spooled", "accepted": 2, "rejected": 0})
    );
    let refused = server.ask(head("/v1/events?batchId=%22%C3%A9%5C", "", 1) + "{");
    assert_eq!(
        (refused.status, &refused.json["batchId"]),
        (400, &json!("\"é\\"))
    );
    let [a, b] = [(); 2].map(|()| server.post("", "a").json["batchId"].take());
    assert!(a.is_string() && a != b);
}

#[test]
fn a_body_over_the_limit_is_refused_however_it_comes() {
    let http = "maxBodySize: 1Mi";
    let server = Setup {
        http,
        ..Setup::default()
    }
    .start();
    let fits = noise(1, 1024);
    let expects = "Expect: 100-continue\r\n";
    let mut client = server.connect();
    assert_eq!(
        client
            .ask(head("/v1/events", expects, 1 << 20))
            .unwrap()
            .status,
        100
    );
    client.ask(&fits).unwrap().expect_accepted(1024);
    client.post(GZIP, gzip(&fits)).expect_accepted(1024);

    // None of these three bodies ever ends.
    for headers in ["", expects] {
        let declared = head("/v1/events", headers, (1 << 20) + 1);
        server.ask(declared).expect(413, "1048576 bytes");
    }
    let chunked = b"POST /v1/events HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffffff\r\n";
    server
        .ask([chunked, &fits[..], b"a"].concat())
        .expect(413, "maxBodySize");
    // This one is far more than the sockets hold, so it is still being sent when it is refused.
    server.post("", fits.repeat(32)).expect(413, "maxBodySize");

    let bomb = gzip(&vec![b'\n'; 1 << 20]).repeat(150);
    server.post(GZIP, bomb).expect(413, "inflates");
    server
        .post("", "{}".repeat(1 << 19))
        .expect(413, "250000 events");
    assert_eq!((server.requests("too_large"), server.spooled()), (6, 2048));
    assert!(server.agent.peak_resident_bytes() < 120 << 20);
}
