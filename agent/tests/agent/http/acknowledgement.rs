//! When a sender is told of success, and what it is told instead.

use std::thread;

use serde_json::json;

use super::*;

const DEPTH: &str = "spoolship_queue_depth_events";
const LOST: &str = "spoolship_lost_events_total";

fn without_output() -> Setup<'static> {
    Setup {
        is_output_down: true,
        ..Setup::default()
    }
}

/// Returns once the request is spooled.
fn leave_waiting(server: &Server, body: &str) -> Client {
    let (before, mut client) = (server.spooled(), server.connect());
    client.send(request(DELIVERED, body)).unwrap();
    wait_until("it is spooled", || server.spooled() > before);
    client
}

/// Returns how many events were accepted.
pub fn fill_spool(server: &Server) -> usize {
    let (body, mut accepted) = (noise(7, 256), 0);
    let answers = (0..100).map(|_| server.post(TEXT, &body));
    let refusal = answers
        .inspect(|_| accepted += 256)
        .find(|a| a.status != 200);
    refusal.unwrap().expect(429, "spool.maxSize");
    accepted - 256
}

#[test]
fn a_caller_can_ask_for_delivery_and_is_then_answered_only_after_it() {
    let server = Setup {
        http: "timeout: 2m",
        ..without_output()
    }
    .start();
    let mut by_header = leave_waiting(&server, "a");
    let mut by_query = server.connect();
    let target = "/v1/events?acknowledge=delivered";
    by_query.send(head(target, "", 1) + "b").unwrap();
    server.agent.wait_for_metric(DEPTH, 2);
    server.post("", "c").expect_accepted(1);
    assert_eq!(server.requests("accepted"), 1);

    server.sandbox.mend_output();
    for client in [&mut by_header, &mut by_query] {
        let answer = client.answer().unwrap();
        answer.expect_accepted(1);
        assert_eq!(answer.json["acknowledge"], "Delivered");
    }
    assert_eq!(server.sandbox.messages()[..2], ["a", "b"]);
}

#[test]
fn senders_that_time_out_and_retry_cannot_fill_the_spool() {
    let server = Setup {
        http: "timeout: 2s",
        input: "acknowledge: Delivered, maxUnacknowledged: 256Ki",
        spool: "maxSize: 8Mi",
        ..without_output()
    }
    .start();
    let body = noise(1, 100);
    let weaker = server.post("X-Acknowledge: Spooled\r\n", &body);
    weaker.expect(504, "may still arrive");
    // This sender gives up by itself.
    drop(leave_waiting(&server, str::from_utf8(&body).unwrap()));
    thread::scope(|scope| {
        for _ in 0..50 {
            scope.spawn(|| {
                for _ in 0..3 {
                    let answer = server.post("", &body);
                    assert!([408, 429].contains(&answer.status), "{answer:?}");
                }
            });
        }
    });
    server.post("", &body).expect(429, "maxUnacknowledged");
    assert_eq!(server.spooled(), 200);

    server.sandbox.mend_output();
    wait_until("there is room", || server.post("", &body).status == 200);
}

#[test]
fn a_full_spool_refuses_without_loss_and_recovers_by_itself() {
    for policy in ["Block", "DropNewest"] {
        let spool = &format!("maxSize: 8Mi, whenFull: {policy}");
        let server = Setup {
            spool,
            ..without_output()
        }
        .start();
        let accepted = fill_spool(&server);
        let unsent = head("/v1/events", "Expect: 100-continue\r\n", 1 << 20);
        server.ask(unsent).expect(429, "nothing was taken");
        assert_eq!(server.agent.metric(DEPTH), accepted as f64);

        server.sandbox.mend_output();
        wait_until("there is room", || {
            server.post(DELIVERED, "a").status == 200
        });
        assert_eq!(server.sandbox.events().len(), server.spooled());
        assert_eq!(
            (server.spooled(), server.agent.metric(LOST)),
            (accepted + 1, 0.0)
        );
    }
}

#[test]
fn a_request_too_large_for_what_is_left_does_not_shut_small_ones_out() {
    let server = Setup {
        spool: "maxSize: 8Mi",
        ..without_output()
    }
    .start();
    server.post("", noise(1, 4096)).expect_accepted(4096);
    server.post("", noise(2, 8192)).expect(429, "spool.maxSize");
    wait_until("a small one is taken", || {
        server.post("", "a").status == 200
    });
}

#[test]
fn what_drop_oldest_discards_is_never_a_success() {
    let server = Setup {
        http: "timeout: 2m",
        spool: "maxSize: 8Mi, whenFull: DropOldest",
        ..without_output()
    }
    .start();
    let mut oldest = leave_waiting(&server, "oldest");
    let body = noise(1, 512);
    wait_until("events are dropped", || {
        server.post("", &body).expect_accepted(512);
        server.agent.metric(LOST) > 0.0
    });
    let mut newest = leave_waiting(&server, "newest");
    server.sandbox.mend_output();
    oldest.answer().unwrap().expect(503, "discarded");
    newest.answer().unwrap().expect_accepted(1);
    assert_eq!(server.sandbox.messages().last().unwrap(), "newest");
}

#[test]
fn the_answer_names_what_required_outputs_rejected_and_ignores_the_others() {
    let outputs = "[{name: a, file: {path: 'a/%{a}'}}, {name: b, file: {path: 'b/%{b}'}},
        {name: picky, required: false, file: {path: 'c/%{c}'}},
        {name: down, required: false, file: {path: out/events.ndjson}}]";
    let server = Setup {
        outputs: Some(outputs),
        ..without_output()
    }
    .start();
    let good = r#"{"a":"x","b":"x"}"#;
    server.post("", good).expect_accepted(1);
    let answer = server.post(
        DELIVERED,
        format!("{good}\n\n{{\"a\":\"x\"}}\n{good}\n{{}}"),
    );
    answer.expect_accepted(2);
    assert_eq!(answer.json["rejected"], 2);
    let listed = answer.json["rejections"].as_array().unwrap();
    let mut found: Vec<_> = (listed.iter())
        .map(|r| json!([r["index"], r["output"], r["reason"]]).to_string())
        .collect();
    found.sort();
    let expected = [
        r#"[1,"b","invalid"]"#,
        r#"[3,"a","invalid"]"#,
        r#"[3,"b","invalid"]"#,
    ];
    assert_eq!(found, expected);
    assert!(listed.iter().all(|r| r["detail"].is_string()));
    assert_eq!(
        server
            .agent
            .metric("spoolship_dead_letter_events output=\"b\""),
        2.0
    );

    let answer = server.post(DELIVERED, "{}".repeat(5001));
    answer.expect_accepted(0);
    assert_eq!(answer.json["rejections"][9999]["index"], 4999);
    assert_eq!(answer.json["unlistedRejections"], 2);
}

#[test]
fn a_clean_stop_answers_those_who_wait() {
    let server = Setup::default().start();
    let mut idle = server.connect();
    idle.post("", "a").expect_accepted(1);
    let mut uploading = server.connect();
    let unsent = head("/v1/events", "Expect: 100-continue\r\n", 9);
    assert_eq!(uploading.ask(unsent).unwrap().status, 100);
    assert!(
        server
            .agent
            .terminate()
            .contains("every spooled event was delivered")
    );
    uploading.answer().unwrap().expect(503, "nothing was taken");
    idle.expect_closed();

    let server = without_output().start();
    let mut waiting = leave_waiting(&server, "b");
    server.agent.terminate();
    waiting.answer().unwrap().expect(503, "may still arrive");
    server.sandbox.mend_output();
    server.sandbox.run_once();
    assert_eq!(server.sandbox.messages(), ["b"]);
}

#[test]
fn concurrent_senders_share_syncs() {
    const SYNCS: &str = "spoolship_queue_fsync_duration_seconds_count";
    // On a file system in memory, a sync is over before a second request can come.
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (sandbox, address) = Setup::default().prepare();
    std::os::unix::fs::symlink(disk.path(), sandbox.path("data")).unwrap();
    let server = Server {
        agent: sandbox.start(),
        sandbox,
        address,
    };
    let before = server.agent.metric(SYNCS);
    thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| {
                let mut client = server.connect();
                (0..50).for_each(|_| client.post("", "a").expect_accepted(1));
            });
        }
    });
    let syncs = server.agent.metric(SYNCS) - before;
    println!("3200 requests took {syncs} syncs");
    assert!((50.0..1600.0).contains(&syncs), "{syncs} syncs");
    assert_eq!(server.spooled(), 3200);
}
