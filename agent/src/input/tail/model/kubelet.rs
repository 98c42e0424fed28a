//! One container's log, as a runtime writes it and kubelet rotates and deletes it.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use fastrand::Rng;
use flate2::write::GzEncoder;

use super::agent::Agent;
use super::line;

pub struct Kubelet {
    name: &'static str,
    /// Whether it deletes files without regard for the agent.
    careless: bool,
    folder: PathBuf,
    restart: usize,
    live: File,
    /// Oldest first. Only the last can be plain.
    rotated: VecDeque<PathBuf>,
    /// For each stream, the fragments of its current line that are not written yet.
    unwritten: [VecDeque<Vec<u8>>; 2],
    ticks: usize,
    written: Vec<String>,
}

impl Kubelet {
    pub fn new(agent: &mut Agent, name: &'static str, careless: bool, random: &mut Rng) -> Self {
        let folder = agent.path(&format!("pods/shop_{name}_{}/app", random.u64(..)));
        fs::create_dir_all(&folder).unwrap();
        let live = File::create(folder.join("0.log")).unwrap();
        if careless {
            // Nobody can count the loss of a pod that they never saw.
            agent.take_note();
        }
        Self {
            name,
            careless,
            folder,
            restart: 0,
            live,
            rotated: VecDeque::new(),
            unwritten: Default::default(),
            ticks: 0,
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
            0..=3 => self.rotate(agent, random),
            4 => self.restart(agent, random),
            5..=6 => self.delete_oldest(agent),
            7..=15 => agent.wait(random),
            _ => (0..random.usize(1..5)).for_each(|_| self.write(random.usize(..2), agent, random)),
        }
        agent.hurry(random);
    }

    /// Deletes the pod, and returns every line that it wrote.
    pub fn finish(mut self, agent: &mut Agent, random: &mut Rng) -> Vec<String> {
        self.end_lines(agent, random);
        if !self.careless {
            agent.prepare_for_deletion();
        }
        fs::remove_dir_all(self.folder.parent().unwrap()).unwrap();
        self.written
    }

    fn write(&mut self, stream: usize, agent: &mut Agent, random: &mut Rng) {
        let stream_name = ["stdout", "stderr"][stream];
        if self.unwritten[stream].is_empty() {
            let text = line(
                &format!("{}{stream_name}", self.name),
                self.written.len(),
                random,
            );
            let fragment_len = random.usize(text.len().div_ceil(3)..2 * text.len());
            self.unwritten[stream].extend(text.as_bytes().chunks(fragment_len).map(Vec::from));
            self.written.push(text);
        }
        let fragment = self.unwritten[stream].pop_front().unwrap();
        let tag = if self.unwritten[stream].is_empty() {
            'F'
        } else {
            'P'
        };
        self.ticks += 1;
        let prefix = format!(
            "2026-01-02T03:04:05.{:09}Z {stream_name} {tag} ",
            self.ticks
        );
        let record = [prefix.as_bytes(), &fragment, b"\n"].concat();
        // A reader can see part of a write.
        let (early, late) = record.split_at(random.usize(..record.len()));
        self.live.write_all(early).unwrap();
        if random.u8(..4) == 0 {
            agent.hurry(random);
        }
        self.live.write_all(late).unwrap();
    }

    fn end_lines(&mut self, agent: &mut Agent, random: &mut Rng) {
        for stream in 0..2 {
            while !self.unwritten[stream].is_empty() {
                self.write(stream, agent, random);
            }
        }
    }

    fn live_path(&self) -> PathBuf {
        self.folder.join(format!("{}.log", self.restart))
    }

    fn rotate(&mut self, agent: &mut Agent, random: &mut Rng) {
        if let Some(plain) = self
            .rotated
            .pop_back_if(|path| path.extension().unwrap() != "gz")
        {
            let [temporary, gzipped] =
                ["tmp", "gz"].map(|ending| plain.with_added_extension(ending));
            let mut encoder = GzEncoder::new(
                File::create(&temporary).unwrap(),
                flate2::Compression::fast(),
            );
            encoder.write_all(&fs::read(&plain).unwrap()).unwrap();
            encoder.finish().unwrap();
            agent.hurry(random);
            fs::rename(temporary, &gzipped).unwrap();
            agent.hurry(random);
            fs::remove_file(plain).unwrap();
            agent.hurry(random);
            self.rotated.push_back(gzipped);
        }
        self.ticks += 1;
        let rotated = self
            .live_path()
            .with_added_extension(format!("20260102-{:06}", self.ticks));
        fs::rename(self.live_path(), &rotated).unwrap();
        agent.hurry(random);
        if random.u8(..8) == 0 {
            // The runtime failed to reopen.
            return fs::rename(rotated, self.live_path()).unwrap();
        }
        self.rotated.push_back(rotated);
        let new = File::create(self.live_path()).unwrap();
        if random.bool() {
            // containerd may still write to the old file.
            agent.hurry(random);
            self.write(random.usize(..2), agent, random);
        }
        self.live = new;
    }

    fn restart(&mut self, agent: &mut Agent, random: &mut Rng) {
        self.end_lines(agent, random);
        self.restart += 1;
        self.live = File::create(self.live_path()).unwrap();
        if self.careless {
            // It deletes while few files are left, which in an unseen run leaves no sign.
            agent.take_note();
        }
    }

    fn delete_oldest(&mut self, agent: &mut Agent) {
        if let Some(oldest) = self.rotated.pop_front() {
            if !self.careless {
                agent.prepare_for_deletion();
            }
            fs::remove_file(oldest).unwrap();
        }
    }
}
