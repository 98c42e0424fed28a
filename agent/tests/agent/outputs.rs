//! What holds between the outputs of one pipeline.

use crate::harness::*;

const SMALL_SPOOL: &str = "spool: {maxSize: 8Mi, minFreeSpace: 0}";
const DELIVERED: &str = "spoolship_output_delivered_events_total";

fn outputs(required: bool) -> String {
    format!(
        "[{{name: main, file: {{path: main.ndjson}}}}, \
          {{name: out, required: {required}, file: {{path: out/events.ndjson}}}}]"
    )
}

/// About 12 MB that do not compress.
fn bulky_lines() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let filler: String = (0..1_000_000).map(|_| random.alphanumeric()).collect();
    let line = |n: usize| format!("{n} {}", &filler[n % 250 * 4000..][..4000]);
    (0..4000).map(line).collect()
}

fn stalled(required: bool, lines: &[String]) -> (Sandbox, Agent) {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.configure(FILES, &outputs(required), SMALL_SPOOL);
    sandbox.write("logs/a.log", plain(lines));
    sandbox.break_output();
    let agent = sandbox.start();
    (sandbox, agent)
}

#[test]
fn a_stalled_output_holds_up_the_others_only_once_the_spool_is_full() {
    let lines = bulky_lines();
    let (sandbox, agent) = stalled(true, &lines);
    wait_until(
        "the spool is full and the other output has all of it",
        || {
            let status = agent.status();
            status["spool"]["blocked"].is_string() && status["outputs"][0]["depthEvents"] == 0
        },
    );
    assert!(agent.metric(DELIVERED) > 1000.0);
    assert!(agent.metric("spoolship_output_retries_total unavailable") > 0.0);
    sandbox.mend_output();
    sandbox.wait_for_messages(&lines);
    agent.wait_for_metric(DELIVERED, 2 * lines.len());
    assert_eq!(agent.metric("spoolship_lost_events_total"), 0.0);
    assert!(agent.metric("spoolship_output_latency_seconds_count") > 0.0);
    let log = agent.terminate();
    assert!(log.matches("cannot write").count() <= 4, "{log}");
    assert!(log.contains("output out is delivering again"), "{log}");
}

#[test]
fn an_output_that_is_not_required_skips_ahead_and_that_is_counted() {
    let lines = bulky_lines();
    let (sandbox, agent) = stalled(false, &lines);
    agent.wait_for_metric(DELIVERED, lines.len());
    let skipped = agent.metric("spoolship_output_skipped_events_total") as usize;
    assert!(skipped > 0);
    agent.wait_for_metric("spoolship_lost_events_total output_skipped", skipped);
    sandbox.mend_output();
    sandbox.wait_for_messages(&lines[skipped..]);
}

#[test]
fn a_single_run_does_not_wait_for_a_failing_output_that_is_not_required() {
    let sandbox = Sandbox::new(FILES, &outputs(false));
    sandbox.write("logs/a.log", plain(&numbered(0..10)));
    sandbox.break_output();
    let log = stderr(&sandbox.run_once());
    assert!(log.contains("10 events stay spooled for out"), "{log}");
    sandbox.mend_output();
    sandbox.run_once();
    assert_eq!(sandbox.messages(), numbered(0..10));
}
