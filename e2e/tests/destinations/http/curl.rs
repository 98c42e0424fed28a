//! Command lines that users type.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::pki::Identity;
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::{command, repository};

/// Runs a line in which `post` is curl, and returns the status and the answer.
fn run(pipeline: &Standalone, scheme: &str, line: &str) -> Result<(u16, Value)> {
    let url = format!("{scheme}://127.0.0.1:8080/v1/events?acknowledge=Delivered");
    let post = format!("curl -q -sS --noproxy '*' -m 60 -w '%{{http_code}}' '{url}'");
    let mut bash = Command::new("bash");
    bash.args(["-c", &format!("post() {{ {post} \"$@\"; }}; {line}")]);
    let printed = command::output(bash.current_dir(pipeline.path("")))?;
    let (answer, status) = printed.trim().rsplit_once('\n').context("no answer")?;
    Ok((status.parse()?, serde_json::from_str(answer)?))
}

fn messages(pipeline: &Standalone) -> Result<Vec<Value>> {
    let events = fs::read_to_string(pipeline.path("events"))?;
    let message = |line| Ok(serde_json::from_str::<Value>(line)?["message"].take());
    events.lines().map(message).collect()
}

pub fn formats(_: &Lab) -> Result<()> {
    Standalone::run(|pipeline| {
        let outputs = json!([{"name": "out", "file": {"path": "events"}}]);
        pipeline.configure(json!({"inputs": [super::input()], "outputs": outputs}))?;
        pipeline.write("json", "{\"message\":\"a=1&b\"}\n{\"message\":\"%41+\"}\n")?;
        pipeline.write("text", "a=1&b\r\n%41+")?;
        let _agent = pipeline.start()?;
        let good = [
            r#"post -d '[{"message":"a=1&b"}, {"message":"%41+"}]'"#,
            "post -d @json",
            "post --data-binary @json",
            "post --data-binary @text",
            "post -H 'Content-Type: application/json' --data-binary @json",
            "post -X POST -T text",
            "post -X POST -T - <json",
            "gzip -c json | post -H 'Content-Encoding: gzip' --data-binary @-",
        ];
        for line in good {
            let (status, answer) = run(pipeline, "http", line)?;
            ensure!(status == 200 && answer["accepted"] == 2, "{line}: {answer}");
        }
        for (line, expected) in [
            ("post -H 'Content-Type: application/json' -d @text", 400),
            ("post -F file=@json", 415),
            ("post", 405),
            ("head -c 11M /dev/zero | post --data-binary @-", 413),
            (
                "head -c 11M /dev/zero | post -H Expect: --data-binary @-",
                413,
            ),
            ("head -c 1G /dev/zero | post -X POST -T -", 413),
            ("head -c 11M /dev/zero | gzip | post --data-binary @-", 413),
            ("head -c 9M /dev/zero | post --data-binary @-", 413),
        ] {
            let (status, answer) = run(pipeline, "http", line)?;
            ensure!(status == expected, "{line}: {status} {answer}");
        }
        let found = messages(pipeline)?;
        ensure!(found == ["a=1&b", "%41+"].repeat(good.len()), "{found:?}");
        Ok(())
    })
}

pub fn example(lab: &Lab) -> Result<()> {
    Standalone::run(|pipeline| {
        let own = Identity::issue(lab, "http", "api")?;
        let mut manifest = fs::read_to_string(repository().join("examples/http.yaml"))?;
        for (secret, path) in [
            (
                "api-token, key: token",
                pipeline.write("token", "sesame\n")?,
            ),
            ("api-tls, key: tls.crt", own.certificate),
            ("api-tls, key: tls.key", own.key),
        ] {
            let file = format!("file: {}", path.display());
            manifest = manifest.replace(&format!("secretKeyRef: {{name: {secret}}}"), &file);
        }
        let kafka = r#"kafka: {brokers: ["kafka.kafka.svc:9092"], topic: events}"#;
        let manifest = manifest.replace(kafka, "file: {path: events}");
        pipeline.write("pipeline.yaml", manifest + "  spool: {minFreeSpace: 0}\n")?;
        let _agent = pipeline.start()?;
        let post = format!(
            r#"post --cacert '{}' -d '{{"message":"hi"}}'"#,
            own.ca.display()
        );
        for (more, expected) in [
            ("", 401),
            ("--oauth2-bearer sesame", 200),
            ("--oauth2-bearer sesame --tls-max 1.2", 200),
        ] {
            let (status, answer) = run(pipeline, "https", &format!("{post} {more}"))?;
            ensure!(status == expected, "{more}: {status} {answer}");
        }
        let found = messages(pipeline)?;
        ensure!(found == ["hi", "hi"], "{found:?}");
        Ok(())
    })
}
