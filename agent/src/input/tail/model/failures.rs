//! What an input says of itself when it reads nothing, and Docker's linked logs.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use spoolship_crds::report::LagCause;

use super::agent::Agent;
use super::shortcuts::{step, write};
use crate::input::tail::looking::RESCAN;

const CONTAINERS: &str = "containers: {root: 'ROOT/pods'}";
const LINK: &str = "pods/shop_cart_uid/app/0.log";
const TARGET: &str = "docker/containers/id/id-json.log";

fn start(input: &str) -> Agent {
    let mut agent = Agent::new(input, &mut Rng::with_seed(0));
    fs::create_dir(agent.path("pods")).unwrap();
    agent.tailer().context.max_open = 100;
    agent
}

/// The input's error, once a lasting one has had time to show or to clear.
fn error(agent: &mut Agent) -> Option<String> {
    step(agent, RESCAN);
    step(agent, Duration::from_secs(1));
    agent.tailer().context.board.inputs[0].last_error()
}

fn link(agent: &Agent, link: &str, target: &str) {
    let link = agent.path(link);
    fs::create_dir_all(link.parent().unwrap()).unwrap();
    symlink(agent.path(target), link).unwrap();
}

fn write_as_docker(agent: &Agent, text: &str) {
    let path = agent.path(TARGET);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let time = "2026-01-02T03:04:05Z";
    let line = json!({"log": format!("{text}\n"), "stream": "stdout", "time": time});
    let file = File::options().append(true).create(true).open(path);
    writeln!(file.unwrap(), "{line}").unwrap();
}

fn rotate_as_docker(agent: &Agent) {
    for (from, to) in [(".2", ".3"), (".1", ".2"), ("", ".1")] {
        let [from, to] = [from, to].map(|suffix| agent.path(&format!("{TARGET}{suffix}")));
        if from.exists() {
            fs::rename(from, to).unwrap();
        }
    }
}

#[test]
fn a_root_without_pods_is_an_error_only_in_a_cluster() {
    let mut agent = start(CONTAINERS);
    fs::create_dir(agent.path("pods/journal")).unwrap();
    assert_eq!(error(&mut agent), None);
    agent.tailer().selection.is_in_cluster = true;
    let said = error(&mut agent).unwrap();
    assert!(said.contains("no pod's logs") && said.contains("set containers.root"));
    write(&agent, "pods/system_agent_uid/spoolship-agent/0.log", "own");
    assert_eq!(error(&mut agent), None);
}

#[test]
fn a_link_into_a_folder_that_is_not_mounted_is_an_error_until_it_is() {
    for input in [CONTAINERS, "files: {paths: ['ROOT/pods/*/*/*.log']}"] {
        let mut agent = start(input);
        assert_eq!(error(&mut agent), None);
        link(&agent, LINK, TARGET);
        let said = error(&mut agent).unwrap();
        assert!(said.contains("docker/containers\"") && said.contains("mount that folder"));
        fs::create_dir_all(agent.path("docker/containers")).unwrap();
        assert_eq!(error(&mut agent), Some(said));
        write_as_docker(&agent, "mounted");
        assert_eq!(error(&mut agent), None);
        assert_eq!(agent.spooled().len(), 1);
    }
}

#[test]
fn links_that_outlive_their_containers_are_no_error() {
    let mut agent = start(CONTAINERS);
    write_as_docker(&agent, "first");
    link(&agent, LINK, TARGET);
    link(
        &agent,
        "pods/shop_old_uid/app/0.log",
        "docker/containers/old/old-json.log",
    );
    assert_eq!(error(&mut agent), None);
    fs::remove_dir_all(agent.path("pods/shop_old_uid")).unwrap();
    fs::remove_dir_all(agent.path("docker/containers/id")).unwrap();
    assert_eq!(error(&mut agent), None);
    assert!(!agent.tailer().watcher.has_blind_spots);
}

#[test]
fn an_error_that_is_over_at_once_is_never_shown() {
    let mut agent = start(CONTAINERS);
    link(&agent, LINK, TARGET);
    step(&mut agent, RESCAN);
    fs::remove_file(agent.path(LINK)).unwrap();
    for _ in 0..10 {
        assert_eq!(agent.tailer().context.board.inputs[0].last_error(), None);
        step(&mut agent, Duration::from_millis(500));
    }
}

#[test]
fn dockers_rotations_and_a_deletion_lose_nothing_even_unseen() {
    let mut agent = start(CONTAINERS);
    write_as_docker(&agent, "0");
    link(&agent, LINK, TARGET);
    agent.catch_up();
    for (number, is_down) in [(1, false), (4, true)] {
        if is_down {
            agent.stop();
        }
        write_as_docker(&agent, &number.to_string());
        for later in [number + 1, number + 2] {
            rotate_as_docker(&agent);
            write_as_docker(&agent, &later.to_string());
        }
        agent.catch_up();
    }
    agent.prepare_for_deletion();
    write_as_docker(&agent, "7");
    agent.prepare_for_deletion();
    fs::remove_dir_all(agent.path("pods/shop_cart_uid")).unwrap();
    fs::remove_dir_all(agent.path("docker/containers/id")).unwrap();
    agent.catch_up();
    assert_eq!(agent.spooled(), ["0", "1", "2", "3", "4", "5", "6", "7"]);
    assert_eq!(agent.lost_bytes_and_gaps(), (0, 0));
    assert_eq!(agent.stored_positions(), 0);
    assert_eq!(error(&mut agent), None);
}

fn lagging(agent: &mut Agent, spool_is_blocked: bool) -> Vec<(String, u64, LagCause)> {
    let tailer = agent.tailer();
    tailer.publish_lag(spool_is_blocked);
    let sources = tailer.context.board.inputs[0].lagging().into_iter();
    sources.map(|it| (it.name, it.bytes, it.cause)).collect()
}

#[test]
fn the_ten_pods_furthest_behind_a_full_spool_are_listed() {
    let mut agent = start(CONTAINERS);
    for pod in 1..=12 {
        for container in ["app", "proxy"] {
            let log = format!("pods/shop_p{pod}_uid/{container}/0.log");
            write(&agent, &log, &"x".repeat(pod * 100 - 31));
        }
    }
    agent.look();
    assert_eq!(lagging(&mut agent, false), []);
    let entry = |pod: u64| (format!("shop/p{pod}"), pod * 200, LagCause::SpoolFull);
    let expected: Vec<_> = (3..=12).rev().map(entry).collect();
    assert_eq!(lagging(&mut agent, true), expected);
    agent.catch_up();
    assert_eq!(lagging(&mut agent, true), []);
}

#[test]
fn a_pod_that_waits_for_its_labels_is_listed_and_is_no_error() {
    let mut agent = start("containers: {root: 'ROOT/pods', podSelector: {matchLabels: {a: b}}}");
    write(&agent, LINK, "held");
    assert_eq!(error(&mut agent), None);
    let expected = [("shop/cart".into(), 35, LagCause::UnknownPod)];
    assert_eq!(lagging(&mut agent, false), expected);
}
