//! Pods come, rotate and go in seeded order, through one handover after another.

use std::fs;

use fastrand::Rng;
use rustix::process::Signal;

use super::{assert_all_arrived, start_waiting, wait_for_takeover};
use crate::harness::*;

const HANDOVERS: usize = 6;

struct Node<'a> {
    sandbox: &'a Sandbox,
    random: Rng,
    /// The folder of each pod, and its last rotated file if that is not compressed yet.
    pods: Vec<(String, Option<String>)>,
    lines: usize,
}

impl Node<'_> {
    fn churn(&mut self, agents: &[&Agent]) {
        for _ in 0..self.random.usize(2..8) {
            if self.pods.len() < 2 || self.random.u8(..4) == 0 {
                let folder = format!("pods/shop_pod-{}_uid", self.lines);
                self.pods.push((folder, None));
                self.write(self.pods.len() - 1, agents);
            }
            let pod = self.random.usize(..self.pods.len());
            if self.random.u8(..3) == 0 {
                self.rotate(pod);
            }
            self.write(pod, agents);
            if self.random.u8(..3) == 0 {
                self.sandbox.remove(&self.pods.swap_remove(pod).0);
            }
        }
    }

    /// Returns once each agent has the file open or has stopped, as a pod's start-up allows.
    fn write(&mut self, pod: usize, agents: &[&Agent]) {
        let log = format!("{}/app/0.log", self.pods[pod].0);
        let end = self.lines + self.random.usize(1..40);
        self.sandbox.append(&log, cri(self.lines..end));
        self.lines = end;
        let path = self.sandbox.path(&log).display().to_string();
        for agent in agents {
            wait_until("the log is open", || {
                agent.open_files().contains(&path) || agent.log().contains("stopped;")
            });
        }
    }

    fn rotate(&mut self, pod: usize) {
        let (folder, plain) = &mut self.pods[pod];
        let rotated = format!("{folder}/app/0.log.20260102-{:06}", self.lines);
        if let Some(earlier) = plain.replace(rotated.clone()) {
            let text = fs::read(self.sandbox.path(&earlier)).unwrap();
            self.sandbox.write(&format!("{earlier}.tmp"), gzip(&text));
            self.sandbox
                .rename(&format!("{earlier}.tmp"), &format!("{earlier}.gz"));
            self.sandbox.remove(&earlier);
        }
        self.sandbox
            .rename(&format!("{folder}/app/0.log"), &rotated);
    }
}

#[test]
fn no_line_is_lost_or_spooled_twice_and_nothing_is_counted() {
    let chosen = std::env::var("SPOOLSHIP_SEED").map(|seed| seed.parse().unwrap());
    for seed in chosen.map_or(0..2, |seed| seed..seed + 1) {
        eprintln!("seed {seed}");
        let sandbox = Sandbox::new(CONTAINERS, TO_FILE);
        fs::create_dir(sandbox.path("pods")).unwrap();
        let mut node = Node {
            sandbox: &sandbox,
            random: Rng::with_seed(seed),
            pods: Vec::new(),
            lines: 0,
        };
        let is_output_down = seed % 2 == 1;
        if is_output_down {
            sandbox.break_output();
        }
        let mut agent = sandbox.start();
        for handover in 0..HANDOVERS {
            let next = start_waiting(&sandbox);
            node.churn(&[&agent, &next]);
            // Only the first is killed, since later ones hold files that no successor has seen.
            if handover == 0 {
                agent.signal(Signal::STOP);
                node.churn(&[&next]);
                drop(agent);
            } else {
                agent.signal(Signal::TERM);
                node.churn(&[&agent, &next]);
                agent.expect_exit(0);
            }
            wait_for_takeover(&next);
            agent = next;
            node.churn(&[&agent]);
        }
        if is_output_down {
            sandbox.mend_output();
        }
        assert_all_arrived(&sandbox, agent, numbered(0..node.lines));
    }
}
