//! The Elasticsearch output, against faults that a real server cannot be made to show.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::bulk_server::{ACCEPT, BulkServer, Reply, Request, error_item, refuse};
use crate::certificates::Authority;
use crate::harness::{Agent, FILES, Sandbox, numbered, plain, wait_until};

const REJECTED: &str = "spoolship_output_rejected_events_total";
const RETRIES: &str = "spoolship_output_retries_total";
const DELIVERED: &str = "spoolship_output_delivered_events_total";

/// `own` are further fields of `elasticsearch`, and `shared` further fields of the output.
fn sandbox(urls: &[&str], own: &str, shared: &str) -> Sandbox {
    let search = format!("elasticsearch: {{urls: {urls:?}, {own}}}");
    Sandbox::new(FILES, &format!("[{{name: out, {search}, {shared}}}]"))
}

fn log(sandbox: &Sandbox, lines: &[String]) {
    sandbox.append("logs/app.log", plain(lines));
}

fn last_error(agent: &Agent) -> String {
    let error = &agent.status()["outputs"][0]["lastError"];
    error.as_str().unwrap_or_default().to_owned()
}

#[track_caller]
fn wait_for_error(agent: &Agent, words: &str) {
    wait_until(words, || last_error(agent).contains(words));
}

fn by_reason(metric: &str, reason: &str) -> String {
    format!("{metric} reason=\"{reason}\"")
}

#[track_caller]
fn assert_keeps_quiet(agent: &Agent, secrets: &[&str]) {
    let pages = ["/status", "/metrics"].map(|path| agent.get(path).unwrap());
    let said = agent.log() + &pages.concat();
    for secret in secrets {
        assert!(!said.contains(secret), "{secret} in {said}");
    }
}

fn demand(authorization: String) -> impl Fn(&Request) -> Reply {
    move |request| match request.header("authorization") == authorization {
        true => ACCEPT,
        false => refuse("401 Unauthorized"),
    }
}

fn noise(bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..bytes).map(|_| rng.alphanumeric()).collect()
}

#[test]
fn a_request_has_the_prefix_the_pipeline_and_the_ids_and_ignores_proxies() {
    for (compression, encoding) in [("", "gzip"), ("compression: None", "")] {
        let (server, proxy) = (BulkServer::new(|_| ACCEPT), BulkServer::new(|_| ACCEPT));
        let own = format!("index: logs, pipeline: 'a&b', {compression}");
        let sandbox = sandbox(&[&format!("{}/search/", server.url)], &own, "");
        log(&sandbox, &numbered(0..100));
        let mut command = sandbox.command("run pipeline.yaml --data-dir data --once --timeout 30s");
        command.env("ALL_PROXY", &proxy.url);
        command.env_remove("NO_PROXY").env_remove("no_proxy");
        assert!(command.output().unwrap().status.success());

        assert_eq!(server.messages(), numbered(0..100));
        let request = &server.requests()[0];
        assert!(request.target.starts_with("/search/_bulk?"));
        assert!(request.target.ends_with("&pipeline=a%26b"));
        assert_eq!(request.header("content-type"), "application/x-ndjson");
        assert_eq!(request.header("content-encoding"), encoding);
        for document in server.stored() {
            assert_eq!(document.source["event"]["id"], document.id);
            assert_eq!(document.index, "logs");
        }
    }
}

#[test]
fn a_missing_then_wrong_then_corrected_password_only_delays() {
    let header = STANDARD.encode("shipper:right-secret");
    let server = BulkServer::new(demand(format!("Basic {header}")));
    let own = "index: logs, basicAuth: {username: shipper, password: {file: password}}";
    let sandbox = sandbox(&[&server.url], own, "");
    log(&sandbox, &numbered(0..10));
    let mut command = sandbox.command(Agent::ARGUMENTS);
    command.env("RUST_LOG", "trace");
    let agent = sandbox.start_with(command);
    wait_for_error(&agent, "file password: it does not exist");
    sandbox.write("password", "wrong-secret\n");
    wait_for_error(&agent, "401; check basicAuth or apiKey");
    assert_keeps_quiet(&agent, &["wrong-secret"]);
    sandbox.write("password", "right-secret\n");
    agent.wait_for_metric(DELIVERED, 10);
    assert_eq!(server.messages(), numbered(0..10));
    assert_keeps_quiet(&agent, &["-secret", &header, "Basic "]);
}

#[test]
fn an_api_key_is_taken_in_either_form_and_rotates() {
    let server = BulkServer::new(demand(format!("ApiKey {}", STANDARD.encode("id:one"))));
    let sandbox = sandbox(&[&server.url], "index: logs, apiKey: {file: key}", "");
    sandbox.write("key", "id:one");
    log(&sandbox, &numbered(0..1));
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 1);
    server.answer(demand("ApiKey aWQ6dHdv".into()));
    sandbox.write("key", "aWQ6dHdv\n");
    log(&sandbox, &numbered(1..2));
    agent.wait_for_metric(DELIVERED, 2);
}

#[test]
fn tls_checks_the_server_and_shows_a_client_certificate() {
    let (ours, other) = (Authority::new("ours"), Authority::new("other"));
    let server = BulkServer::with_tls(ours.server("127.0.0.1", Some(&ours)));
    let impostor = BulkServer::with_tls(ours.server("elsewhere.test", None));
    let own = "index: logs, tls: {ca: {file: ca}, certificate: {file: crt}, key: {file: key}}";
    let start = |server: &BulkServer, trusted: &Authority, issuer: &Authority, words: &str| {
        let sandbox = sandbox(&[&server.url], own, "");
        let identity = issuer.issue("agent");
        sandbox.write("ca", trusted.pem());
        sandbox.write("crt", identity.certificate);
        sandbox.write("key", identity.key);
        log(&sandbox, &numbered(0..10));
        let agent = sandbox.start();
        wait_for_error(&agent, words);
        assert!(server.requests().is_empty());
        (agent, sandbox)
    };
    start(&impostor, &ours, &ours, "not valid for name");
    start(&server, &other, &ours, "UnknownIssuer");
    let (agent, sandbox) = start(&server, &ours, &other, &server.url);
    let renewed = ours.issue("agent");
    sandbox.write("crt", renewed.certificate);
    sandbox.write("key", renewed.key);
    agent.wait_for_metric(DELIVERED, 10);
    assert_eq!(server.messages(), numbered(0..10));
}

#[test]
fn an_answer_that_proves_nothing_delivers_and_rejects_nothing() {
    let created = |count| json!({"items": vec![json!({"create": {"status": 201}}); count]});
    let quoting = json!({"error": {"type": "line 1", "reason": "line 1"}}).to_string();
    let cases = [
        ("200 OK", "<html>line 1</html>".into(), "other than bulk"),
        ("200 OK", r#"{"errors":false}"#.into(), "other than bulk"),
        ("200 OK", created(2).to_string(), "2 results for 3 events"),
        ("200 OK", created(4).to_string(), "4 results for 3 events"),
        ("200 OK", " ".repeat(1 << 20), "the answer is larger than"),
        ("204 No Content", String::new(), "answered 204"),
        ("307 Moved\r\nLocation: /other", String::new(), "redirects"),
        ("400 Bad Request", quoting, "answered 400"),
        ("413 Too Large", String::new(), "raise the size limit"),
        ("503 Unavailable", String::new(), "the cluster's health"),
    ];
    for (status, body, words) in cases {
        let server = BulkServer::new(move |_| Reply::Raw(status, body.clone()));
        let sandbox = sandbox(&[&server.url], "index: logs", "");
        log(&sandbox, &numbered(0..3));
        let agent = sandbox.start();
        wait_for_error(&agent, words);
        assert_eq!(agent.metric(DELIVERED) + agent.metric(REJECTED), 0.0);
        assert_keeps_quiet(&agent, &["line 1"]);
        // Nor has it taught a size limit.
        server.answer(|request| match request.documents.len() {
            3 => ACCEPT,
            _ => refuse("503 Unavailable"),
        });
        agent.wait_for_metric(DELIVERED, 3);
        let requests = server.requests();
        assert!(requests.iter().all(|r| r.target.starts_with("/_bulk?")));
    }
}

#[test]
fn items_are_judged_by_their_type_and_only_those_to_retry_go_again() {
    // Each line is the result that it gets.
    let server = BulkServer::new(|_| Reply::Items(|d| serde_json::from_str(d.message()).ok()));
    let illegal = |reason| error_item(400, "illegal_argument_exception", reason);
    let mut from_processor = error_item(400, "new_exception", "private");
    from_processor["error"]["header"] = json!({"processor_type": "grok"});
    let settled = [
        json!({"status": 200}),
        error_item(409, "version_conflict_engine_exception", "private"),
        error_item(400, "document_parsing_exception", "private"),
        json!({"status": 201, "failure_store": "used"}),
        from_processor,
    ];
    let retried = [
        error_item(429, "es_rejected_execution_exception", "private"),
        error_item(403, "security_exception", "private"),
        error_item(503, "unavailable_shards_exception", "private"),
        error_item(400, "mapper_parsing_exception", "Failed to parse mapping"),
        error_item(400, "new_exception", "private"),
        error_item(409, "new_exception", "private"),
        illegal("private mapper [x]"),
    ];
    let retried = retried.map(|item| item.to_string());
    let sandbox = sandbox(&[&server.url], "index: logs", "");
    log(&sandbox, &settled.map(|item| item.to_string()));
    log(&sandbox, &retried);
    let agent = sandbox.start();
    for reason in ["throttled", "denied", "unavailable", "other"] {
        wait_until(reason, || agent.metric(&by_reason(RETRIES, reason)) > 0.0);
    }
    agent.wait_for_metric(&by_reason(REJECTED, "mapping"), 2);
    agent.wait_for_metric(&by_reason(REJECTED, "invalid"), 1);
    assert_keeps_quiet(&agent, &["private"]);
    server.answer(|_| ACCEPT);
    agent.wait_for_metric(DELIVERED, 2 + retried.len());
    assert_eq!(server.messages(), retried);
}

#[test]
fn an_unknown_argument_error_is_the_events_fault_if_its_index_took_others() {
    let server = BulkServer::new(|_| {
        Reply::Items(|document| {
            let refusal = error_item(400, "illegal_argument_exception", "something new");
            document.message().ends_with("bad").then_some(refusal)
        })
    });
    let shared = "processors: [{parseLogfmt: {target: f}}]";
    let sandbox = sandbox(&[&server.url], "index: '%{f.to}'", shared);
    sandbox.write("logs/app.log", "to=a is=bad\nto=a is=good\nto=b is=bad\n");
    let agent = sandbox.start();
    wait_for_error(&agent, "giveUpAfter");
    agent.wait_for_metric(REJECTED, 1);
    sandbox.append("logs/app.log", "to=c is=bad\nto=b is=good\n");
    agent.wait_for_metric(REJECTED, 2);
    server.answer(|_| ACCEPT);
    agent.wait_for_metric(DELIVERED, 3);
    assert_eq!(
        server.messages(),
        ["to=a is=good", "to=b is=good", "to=c is=bad"]
    );
}

#[test]
fn a_document_that_spoils_whole_requests_is_rejected_alone() {
    let server = BulkServer::new(|request| {
        match request.documents.iter().any(|d| d.message() == "poison") {
            true => refuse("400 Bad Request"),
            false => ACCEPT,
        }
    });
    let sandbox = sandbox(&[&server.url], "index: logs", "maxInFlight: 1");
    for lines in [0..0, 0..300, 300..500] {
        log(&sandbox, &numbered(lines));
        log(&sandbox, &["poison".into()]);
    }
    let agent = sandbox.start();
    agent.wait_for_metric(&by_reason(REJECTED, "invalid"), 3);
    agent.wait_for_metric(DELIVERED, 500);
    assert_eq!(server.messages(), numbered(0..500));
    assert!(server.requests().len() < 60);
}

#[test]
fn a_proxy_that_begins_to_refuse_everything_within_a_batch_rejects_nothing() {
    let requests = AtomicUsize::new(0);
    let server = BulkServer::new(move |_| match requests.fetch_add(1, SeqCst) {
        1 => ACCEPT,
        _ => refuse("400 Bad Request"),
    });
    let sandbox = sandbox(&[&server.url], "index: logs", "");
    log(&sandbox, &numbered(0..20));
    let agent = sandbox.start();
    wait_for_error(&agent, "answered 400");
    server.answer(|_| ACCEPT);
    agent.wait_for_metric(DELIVERED, 20);
}

#[test]
fn a_proxy_that_is_mended_just_before_the_probe_rejects_nothing() {
    let requests = AtomicUsize::new(0);
    let server = BulkServer::new(move |_| match requests.fetch_add(1, SeqCst) {
        0 => refuse("400 Bad Request"),
        _ => ACCEPT,
    });
    let sandbox = sandbox(&[&server.url], "index: logs", "");
    log(&sandbox, &numbered(0..1));
    sandbox.run_once();
    assert_eq!(server.messages(), numbered(0..1));
}

#[test]
fn a_rejection_is_understood_however_it_quotes_its_event() {
    let server = BulkServer::new(|request| {
        let emoji = request.documents[0].message().chars().count();
        let quoted = r"\uD83D\uDE00".repeat(emoji) + r"\uD83D]";
        let cause = format!(r#""type":"mapper_parsing_exception","reason":"{quoted}""#);
        let item = format!(r#"{{"status":400,"error":{{{cause},"caused_by":{{{cause}}}}}}}"#);
        Reply::Raw("200 OK", format!(r#"{{"items":[{{"create":{item}}}]}}"#))
    });
    let sandbox = sandbox(&[&server.url], "index: logs", "");
    log(&sandbox, &["😀".repeat(25_000)]);
    let agent = sandbox.start();
    agent.wait_for_metric(&by_reason(REJECTED, "mapping"), 1);
}

#[test]
fn a_413_splits_the_batch_and_the_size_is_remembered() {
    const LIMIT: usize = 20_000;
    let server = BulkServer::new(|request| match request.bytes {
        0..=LIMIT => ACCEPT,
        _ => refuse("413 Too Large"),
    });
    let refusals = || server.requests().iter().filter(|r| r.bytes > LIMIT).count();
    let sandbox = sandbox(&[&server.url], "index: logs", "maxInFlight: 1");
    log(&sandbox, &numbered(0..500));
    log(&sandbox, &[noise(LIMIT)]);
    log(&sandbox, &numbered(500..1000));
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 1000);
    agent.wait_for_metric(&by_reason(REJECTED, "too_large"), 1);
    let before = refusals();
    log(&sandbox, &numbered(1000..2000));
    agent.wait_for_metric(DELIVERED, 2000);
    assert_eq!(server.messages(), numbered(0..2000));
    assert_eq!((refusals(), agent.metric(RETRIES)), (before, 0.0));
}

#[test]
fn a_413_is_heard_from_a_proxy_that_hangs_up_on_the_upload() {
    let server = BulkServer::new(|_| ACCEPT);
    server.hang_up_above(50_000);
    let sandbox = sandbox(&[&server.url], "index: logs, compression: None", "");
    // The long line is split into two events.
    log(&sandbox, &[noise(900_000), "small".into()]);
    let agent = sandbox.start();
    agent.wait_for_metric(&by_reason(REJECTED, "too_large"), 2);
    agent.wait_for_metric(DELIVERED, 1);
    assert_eq!(server.messages(), ["small"]);
}

#[test]
fn retry_after_is_honoured() {
    let server = BulkServer::new(|_| refuse("429 Too Many Requests\r\nRetry-After: 3"));
    let sandbox = sandbox(&[&server.url], "index: logs", "");
    log(&sandbox, &numbered(0..1));
    let started = Instant::now();
    let agent = sandbox.start();
    wait_for_error(&agent, "overloaded");
    server.answer(|_| ACCEPT);
    agent.wait_for_metric(DELIVERED, 1);
    assert!(started.elapsed() >= Duration::from_secs(3));
}

#[test]
fn bad_hosts_are_set_aside_without_an_error_and_used_again_when_they_are_back() {
    // Bound and not listening, it refuses connections, and no other test can get its port.
    let unused = tokio::net::TcpSocket::new_v4().unwrap();
    unused.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead = format!("http://{}", unused.local_addr().unwrap());
    let servers = [
        BulkServer::new(|_| ACCEPT),
        BulkServer::new(|_| Reply::Silence),
        BulkServer::new(|_| refuse("502 Bad Gateway")),
    ];
    let [good, hanging, broken] = &servers;
    let urls = [&dead, &good.url, &hanging.url, &broken.url].map(String::as_str);
    let sandbox = sandbox(&urls, "index: logs", "timeout: 6s");
    let agent = sandbox.start();
    let mut sent = 0;
    let mut send_one = || {
        log(&sandbox, &numbered(sent..sent + 1));
        sent += 1;
        agent.wait_for_metric(DELIVERED, sent);
        assert_eq!(last_error(&agent), "");
    };
    (0..12).for_each(|_| send_one());
    assert_eq!(good.messages(), numbered(0..12));
    assert_eq!(hanging.requests().len(), 1);
    assert!(agent.log().contains(&format!("avoids {}", hanging.url)));

    servers.iter().for_each(|server| server.answer(|_| ACCEPT));
    wait_until("all three share the load", || {
        send_one();
        servers.iter().all(|server| server.stored().len() >= 2)
    });
    assert_eq!(agent.metric(RETRIES), 0.0);
}

#[test]
fn a_hung_request_times_out_and_its_connection_is_closed() {
    let server = BulkServer::new(|_| Reply::Silence);
    let sandbox = sandbox(&[&server.url], "index: logs", "timeout: 1s");
    log(&sandbox, &numbered(0..10));
    let agent = sandbox.start();
    wait_until("a second try", || server.requests().len() >= 2);
    wait_for_error(&agent, "no answer within");
    wait_until("the first is closed", || server.open_connections() <= 1);
    // The client's own timeouts would not have closed it yet.
    assert!(server.requests().len() <= 2);
    server.answer(|_| ACCEPT);
    agent.wait_for_metric(DELIVERED, 10);
}

#[test]
fn an_answer_that_keeps_coming_outlasts_the_timeout() {
    let server = BulkServer::new(|_| Reply::Slowly(Duration::from_millis(100)));
    let sandbox = sandbox(&[&server.url], "index: logs", "timeout: 2s");
    log(&sandbox, &numbered(0..10));
    let agent = sandbox.start();
    agent.wait_for_metric(DELIVERED, 10);
    assert_eq!((server.requests().len(), agent.metric(RETRIES)), (1, 0.0));
}

#[test]
fn an_events_text_chooses_no_index_but_its_own() {
    let long = "é".repeat(128);
    #[rustfmt::skip]
    let hostile = [
        "a\"}}\n{\"delete\":{\"_index\":\"b", "<a-{now/d}>", "a,b", "*", "remote:a", "a b", "a\\",
        "a#", "a/b", "a\0", "\u{1}.a", ".security", "_all", "-a", "+a", "", &long,
    ];
    let line = |to: &str| json!({"to": to}).to_string();
    let server = BulkServer::new(|_| ACCEPT);
    let own = "index: '%{json.to}-%{json.team:none}'";
    let sandbox = sandbox(&[&server.url], own, "processors: [{parseJson: {}}]");
    log(&sandbox, &hostile.map(line));
    log(&sandbox, &[line("Shop.ÉU"), "no field".into()]);
    log(&sandbox, &[json!({"to": 7, "team": ".x"}).to_string()]);
    let agent = sandbox.start();
    agent.wait_for_metric(&by_reason(REJECTED, "invalid"), hostile.len() + 1);
    agent.wait_for_metric(DELIVERED, 2);
    let indices: Vec<_> = server.stored().into_iter().map(|d| d.index).collect();
    assert_eq!(indices, ["shop.éu-none", "7-.x"]);
}
