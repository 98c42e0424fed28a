//! One plain log file, as an application writes it and logrotate, or a person, replaces it.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;

use super::agent::Agent;
use super::line;

pub struct Logrotate {
    name: &'static str,
    path: PathBuf,
    live: File,
    rotations: usize,
    /// Whether the agent has stored anything about the path since it was last deleted.
    known: bool,
    pub written: Vec<String>,
}

fn open(path: &PathBuf) -> File {
    File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap()
}

impl Logrotate {
    pub fn new(agent: &Agent, name: &'static str) -> Self {
        fs::create_dir_all(agent.path("logs")).unwrap();
        let path = agent.path(&format!("logs/{name}.log"));
        Self {
            name,
            live: open(&path),
            path,
            rotations: 0,
            known: false,
            written: Vec::new(),
        }
    }

    pub fn step(&mut self, agent: &mut Agent, random: &mut Rng) {
        let action = random.u8(..40);
        agent.trace(format_args!(
            "{} action {action} after {} lines",
            self.name,
            self.written.len()
        ));
        match action {
            0..=1 => self.rename(agent, random),
            2..=3 => self.copy_truncate(agent, random),
            4 => {
                agent.prepare_for_deletion();
                fs::remove_file(&self.path).unwrap();
                self.known = false;
                agent.hurry(random);
                self.live = open(&self.path);
            }
            5..=15 => agent.wait(random),
            _ => self.write(agent, random),
        }
        agent.hurry(random);
    }

    fn write(&mut self, agent: &mut Agent, random: &mut Rng) {
        let text = line(self.name, self.written.len(), random);
        let record = format!("{text}\n").into_bytes();
        self.written.push(text);
        let (early, late) = record.split_at(random.usize(..record.len()));
        self.live.write_all(early).unwrap();
        if random.u8(..4) == 0 {
            agent.hurry(random);
        }
        self.live.write_all(late).unwrap();
    }

    /// Frees the name that ends in `.1`. The agent may get no look between two rotations.
    fn make_room(&mut self, may_go_unseen: bool, agent: &mut Agent, random: &mut Rng) -> PathBuf {
        self.write(agent, random);
        if self.known && (agent.is_down() || may_go_unseen) {
            // File times are coarse, and real rotations are far apart.
            std::thread::sleep(Duration::from_millis(5));
        } else {
            agent.take_note();
            self.known = true;
        }
        self.write(agent, random);
        let path = self.path.clone();
        let numbered = |number: usize| path.with_added_extension(number.to_string());
        for number in (1..=self.rotations).rev() {
            fs::rename(numbered(number), numbered(number + 1)).unwrap();
            agent.hurry(random);
        }
        self.rotations += 1;
        numbered(1)
    }

    fn rename(&mut self, agent: &mut Agent, random: &mut Rng) {
        let rotated = self.make_room(random.bool(), agent, random);
        fs::rename(&self.path, rotated).unwrap();
        agent.hurry(random);
        let new = open(&self.path);
        agent.hurry(random);
        // The application has not reopened its path yet.
        self.write(agent, random);
        self.live = new;
    }

    fn copy_truncate(&mut self, agent: &mut Agent, random: &mut Rng) {
        // A file that is filled, copied and emptied between two looks shows no sign of it.
        let copy = self.make_room(false, agent, random);
        fs::copy(&self.path, copy).unwrap();
        agent.hurry(random);
        self.live.set_len(0).unwrap();
    }
}
