use super::*;
use crate::output::TemplateSpec;

fn bracket(text: &str, out: &mut String) {
    out.extend(["<", text, ">"]);
}

fn render(processors: &str, template: &str, line: &str) -> Option<String> {
    let layout = Layout {
        templates: vec![
            TemplateSpec::verbatim("%{missing}"),
            TemplateSpec {
                text: template.into(),
                escape: bracket,
            },
        ],
        ..Layout::default()
    };
    let (records, _) = records_for(processors, "", &layout, line.as_bytes());
    let record = records.iter().next().unwrap();
    assert_eq!(record.field(0), None);
    serde_json::from_slice::<Value>(record.value).unwrap();
    record.field(1).map(str::to_owned)
}

#[test]
fn templates_see_the_processed_event_and_escape_only_its_text() {
    let line =
        r#"{"a":{"b":"x\"%{y}"},"n":1.50,"e":"","o":{},"z":null,"t":"2024-12-30T23:30:00-02:00"}"#;
    let processors = "{parseJson: {}}, {timestamp: {field: json.t}}";
    for (template, expected) in [
        ("l-%{kubernetes.namespace}", Some("l-<shop>")),
        ("%{kubernetes.labels.app.io/name}", Some("<cart>")),
        ("%{json.a.b}%{json.n}", Some("<x\"%{y}><1.50>")),
        ("%{event.id}", Some(&*format!("<{ID}>"))),
        (
            "%{json.e:d}-%{json.o:d}-%{json.z:d}-%{nope:}",
            Some("d-d-d-"),
        ),
        (
            "%{+yyyy.MM.dd-HH}_%{+xxxx.ww}",
            Some("2024.12.31-01_2025.01"),
        ),
        ("a%{json.nope}", None),
    ] {
        assert_eq!(
            render(processors, template, line).as_deref(),
            expected,
            "{template}"
        );
    }
}

#[test]
fn templates_never_show_what_is_redacted_or_removed() {
    let processors = "{redact: {patterns: ['tok-\\w+']}}, {removeFields: {fields: [host]}}";
    let text = render(
        processors,
        "%{kubernetes.labels.key}%{message}%{host.name:gone}",
        "tok-1",
    );
    assert!(
        text.as_ref()
            .is_some_and(|t| !t.contains("tok-") && t.ends_with("gone")),
        "{text:?}"
    );
}

#[test]
fn an_overlong_text_counts_as_missing() {
    assert!(render("", "%{message}", &"a".repeat(60_000)).is_some());
    assert_eq!(
        render("", "%{message}%{message}", &"a".repeat(60_000)),
        None
    );
}

#[test]
fn the_message_alone_keeps_its_bytes_unless_a_processor_changes_it() {
    let layout = Layout {
        message_only: true,
        ..Layout::default()
    };
    let value = |processors, line| {
        let (records, _) = records_for(processors, "", &layout, line);
        records.iter().next().map(|record| record.value.to_vec())
    };
    assert_eq!(value("", b"a\xff\"\n").unwrap(), b"a\xff\"\n");
    assert_eq!(value("", b"").unwrap(), b"");
    let redacted = value("{redact: {patterns: [secret]}}", b"\xff secret").unwrap();
    assert!(!String::from_utf8(redacted).unwrap().contains("secret"));
    assert_eq!(value("{removeFields: {fields: [message]}}", b"a"), None);
}

#[test]
fn templates_of_a_source_give_the_same_records_by_the_shortcut() {
    let fields =
        json!({"host": {"name": "n\"1"}, "kubernetes": {"labels": {"a_b": "c"}, "x": null}});
    let origins = [
        Origin::of_file(String::new(), Path::new("/a\\0.log"), &fields),
        Origin::default(),
    ];
    let of_source = "%{host.name} %{kubernetes.labels.a.b}%{kubernetes.x:d} %{peer:none} %{host} x";
    let of_line = "%{message} %{stream} %{event.id} %{log.file.path} %{@timestamp} %{+yyyy}";
    let cases = [(of_source, true), (of_line, false)];
    let cases = cases.map(|(texts, is_quick)| texts.split(' ').map(move |text| (text, is_quick)));
    let mut random = fastrand::Rng::with_seed(1);
    for (text, is_quick) in cases.into_iter().flatten() {
        let layout = Layout {
            templates: vec![TemplateSpec::verbatim(text)],
            ..Layout::default()
        };
        let mut shapers = [(); 2].map(|()| shaper_for("", "", &layout).0);
        assert_eq!(shapers[1].shortcut.take().is_some(), is_quick, "{text}");
        for _ in 0..200 {
            let line: Vec<_> = (0..random.u8(..80)).map(|_| random.u8(..)).collect();
            let is_object = random.u8(..4) == 0;
            let event = Event {
                text: if is_object { br#"{"peer":"a"}"# } else { &line },
                time_ns: random.i64(..),
                flags: random.u64(..flag::OBJECT) | if is_object { flag::OBJECT } else { 0 },
                attributes: [&b""[..], br#"{"peer":"b"}"#][random.usize(..2)],
            };
            let origin = &origins[random.usize(..2)];
            let [quick, slow] = shapers.each_mut().map(|shaper| {
                let records = shape_one(shaper, origin, event);
                let field = records.get(0).unwrap().field(0).map(str::to_owned);
                (String::from_utf8(records.lines().to_vec()).unwrap(), field)
            });
            assert_eq!(quick, slow, "{text}");
        }
    }
}
