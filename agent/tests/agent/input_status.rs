//! What `/status` and the metrics say of an input that reads nothing, or that holds lines back.

use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rdkafka::mocking::MockCluster;
use spoolship_crds::report::{LagCause, LaggingSource};

use crate::harness::*;

const TO_STDOUT: &str = "[{name: out, stdout: {}}]";
const NOBODY: u32 = 65534;

/// Waits until the input's error has these words, or with `None` until it has no error.
#[track_caller]
fn wait_for_error(agent: &Agent, index: usize, words: Option<&str>) {
    wait_until(&format!("input {index} says {words:?}"), || {
        match (agent.status()["inputs"][index]["lastError"].as_str(), words) {
            (Some(error), Some(words)) => error.contains(words),
            (error, words) => error == words,
        }
    });
}

#[test]
fn a_missing_root_fails_its_own_input_until_it_exists() {
    let inputs = "[{name: none, files: {paths: ['logs/*.log']}}, \
                  {name: in, containers: {root: pods}}]";
    let sandbox = Sandbox::new(inputs, TO_FILE);
    let agent = sandbox.start();
    wait_for_error(&agent, 1, Some("no such folder; set containers.root"));
    assert_eq!(agent.metric("spoolship_input_failing input=\"in\""), 1.0);
    assert_eq!(agent.metric("spoolship_input_failing input=\"none\""), 0.0);
    sandbox.write(&format!("{APP}/0.log"), cri(0..1));
    wait_for_error(&agent, 1, None);
    assert_eq!(agent.metric("spoolship_input_failing"), 0.0);
}

#[test]
fn a_forbidden_file_or_folder_is_an_error_only_where_logs_may_be() {
    let inputs = "[{name: a, containers: {root: pods}}, {name: b, files: {paths: ['b/*.log']}}, \
                  {name: c, files: {paths: ['c/*/*.log']}}, \
                  {name: d, files: {paths: ['c/app-*/*.txt']}}]";
    let sandbox = Sandbox::new(inputs, TO_STDOUT);
    let log = format!("{APP}/0.log");
    for file in [&log, "b/app.log", "c/private/app.log"] {
        sandbox.write(file, cri(0..1));
    }
    let set_mode = |path: &str, mode| {
        fs::set_permissions(sandbox.path(path), Permissions::from_mode(mode)).unwrap();
    };
    let forbidden = [&log, "b/app.log", "c/private"];
    forbidden.iter().for_each(|path| set_mode(path, 0));
    set_mode("", 0o777);
    // It is run by its descriptor, since another user may not be able to reach its path.
    let program = File::open(env!("CARGO_BIN_EXE_spoolship")).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
    command.args(Agent::ARGUMENTS.split(' '));
    command.current_dir(sandbox.path("")).env_clear();
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let agent = sandbox.start_with(command);
    for index in 0..3 {
        wait_for_error(&agent, index, Some("permission denied; let the agent"));
    }
    assert_eq!(agent.metric("spoolship_input_failing input=\"d\""), 0.0);
    forbidden.iter().for_each(|path| set_mode(path, 0o755));
    agent.wait_for_metric("spoolship_input_failing", 0);
    agent.wait_for_metric("spoolship_input_events_total", 3);
}

#[test]
fn every_network_input_names_its_missing_credential() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("raw", 1, 1).unwrap();
    let broker = cluster.bootstrap_servers();
    let port = || {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.local_addr().unwrap().port()
    };
    let kafka = format!("brokers: ['{broker}'], topics: [raw]");
    let login = "username: u, password: {file: absent}";
    let tls = "tls: {certificate: {file: absent}, key: {file: absent}}";
    let kinds = [
        format!("http: {{port: {}, {tls}}}", port()),
        format!("beats: {{port: {}, {tls}}}", port()),
        format!("amqp: {{urls: ['amqp://{broker}'], queues: [q], {login}}}"),
        format!("kafka: {{{kafka}, group: a, sasl: {{mechanism: Plain, {login}}}}}"),
        format!(
            "kafka: {{{kafka}, group: b, codec: Avro, avro: {{registry: \
             {{url: 'http://{broker}', basicAuth: {{username: u, password: {{file: later}}}}}}}}}}"
        ),
    ];
    let named = |(index, kind)| format!("{{name: in{index}, {kind}}}");
    let inputs: Vec<_> = kinds.iter().enumerate().map(named).collect();
    let sandbox = Sandbox::new(&format!("[{}]", inputs.join(", ")), TO_STDOUT);
    let agent = sandbox.start();
    for index in 0..kinds.len() {
        wait_for_error(&agent, index, Some("it does not exist; create it"));
    }
    assert_eq!(agent.metric("spoolship_input_failing"), 5.0);
    sandbox.write("later", "secret");
    wait_for_error(&agent, 4, None);
}

#[test]
fn a_throttled_pod_is_listed_with_its_lag_and_the_cause() {
    let limit = "rateLimit: {bytesPerSecond: 1Ki, burst: 10Ki}";
    let inputs = format!("[{{name: in, containers: {{root: pods, {limit}}}}}]");
    let sandbox = Sandbox::new(&inputs, TO_FILE);
    sandbox.write("pods/loud_flood_uid/app/0.log", cri(0..10_000));
    sandbox.write(&format!("{APP}/0.log"), cri(0..1));
    let agent = sandbox.start();
    let lagging = || agent.status()["inputs"][0]["lagging"].clone();
    wait_until("the pod is listed", || lagging()[0].is_object());
    let listed: Vec<LaggingSource> = serde_json::from_value(lagging()).unwrap();
    assert_eq!(listed.len(), 1);
    assert_eq!(listed[0].name, "loud/flood");
    assert_eq!(listed[0].cause, LagCause::RateLimit);
    assert!(listed[0].bytes > 100_000);
}
