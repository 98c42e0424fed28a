//! The tailer and the spool, driven step by step under a clock of the test's own.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use spoolship_spool::{Commit, Entry, LocalDisk, Options, Spool};
use tempfile::TempDir;

use crate::input::reason;
use crate::input::tail::position::SourceKey;
use crate::input::tail::{Standby, Tailer};
use crate::monitoring::{Board, Metrics};
use crate::pipeline::{Mode, Settings, lock, spool_folder};

pub struct Agent {
    folder: TempDir,
    settings: Settings,
    pub spool: Spool,
    /// `None` while the agent is down.
    tailer: Option<Tailer>,
    buffer_bytes: usize,
    /// Whether it has descriptors enough to hold every file.
    holds_files: bool,
    /// Whether only its descriptors keep some lines, so that a crash would lose them.
    must_live: bool,
    /// The agent that takes over when this one goes down.
    standby: Option<Standby>,
    announcement: Option<File>,
}

impl Agent {
    pub fn new(input: &str, random: &mut Rng) -> Self {
        let folder = TempDir::new().unwrap();
        let input = input.replace("ROOT", folder.path().to_str().unwrap());
        let manifest = format!(
            "{{apiVersion: spoolship.dev/v1, kind: ShipperPipeline, metadata: {{name: model}}, \
             spec: {{inputs: [{{name: in, {input}}}], outputs: [{{name: out, stdout: {{}}}}]}}}}"
        );
        let settings = Settings {
            manifest: spoolship_crds::parse_manifest(&manifest).unwrap(),
            manifest_path: Default::default(),
            data_dir: folder.path().join("data"),
            listen: None,
            mode: Mode::Follow,
            deadline: None,
        };
        let disk = LocalDisk::lock(&spool_folder(&settings.data_dir)).unwrap();
        Self {
            spool: Spool::open(Arc::new(disk), Options::new(1 << 30, vec!["out".into()]), 0)
                .unwrap(),
            folder,
            settings,
            tailer: None,
            buffer_bytes: random.choice([2048, 4000, 128 << 10]).unwrap(),
            holds_files: random.u8(..3) > 0,
            must_live: false,
            standby: None,
            announcement: None,
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn is_down(&self) -> bool {
        self.tailer.is_none()
    }

    pub fn stop(&mut self) {
        self.tailer = None;
    }

    /// Stops it, and makes its next run a retirement that reads the files.
    pub fn retire(&mut self) {
        let finish_files = Some("token".into());
        self.settings.mode = Mode::Retire { finish_files };
        (self.tailer, self.holds_files) = (None, true);
    }

    /// From now on, each run has a successor that waits for it.
    pub fn add_standby(&mut self) {
        self.holds_files = true;
        self.tailer().context.max_open = 1000;
        self.standby = Some(Standby::new(&self.settings, None, None).unwrap());
    }

    /// Lets the running agent know of its successors, so that it records the files it finishes.
    pub fn announce_standby(&mut self) {
        self.announcement = Some(lock::announce_successor(&self.settings.data_dir).unwrap());
    }

    /// Lets this much time pass for the standby, which then looks at the disk.
    pub fn step_standby(&mut self, millis: u64) {
        if let Some(standby) = &mut self.standby {
            standby.tailer.context.now += Duration::from_millis(millis);
            standby.step().unwrap();
        }
    }

    /// How many sources the standby's next look at the disk has to deal with.
    pub fn standby_work(&mut self) -> usize {
        let tailer = &mut self.standby.as_mut().unwrap().tailer;
        tailer.discover().unwrap();
        tailer.sources.active().count()
    }

    pub fn standby_open_files(&self) -> usize {
        let standby = self.standby.as_ref().unwrap();
        standby.tailer.context.open_count.get()
    }

    pub fn kill(&mut self) {
        self.tailer = None;
    }

    /// Gives the tailer away, to a test that runs its real loop.
    pub fn take_tailer(&mut self) -> Tailer {
        self.tailer();
        self.tailer.take().unwrap()
    }

    pub fn tailer(&mut self) -> &mut Tailer {
        if self.is_down() {
            self.step_standby(0);
        }
        self.tailer.get_or_insert_with(|| {
            let board = Board::new(
                &self.settings,
                Metrics::new("model").unwrap(),
                self.spool.monitor(),
                0,
            );
            let positions = self.spool.shared_positions();
            let mut tailer =
                Tailer::new(&self.settings, None, None, positions, Arc::new(board)).unwrap();
            tailer.buffer.truncate(self.buffer_bytes);
            if !self.holds_files {
                tailer.context.max_open = 1;
            }
            if let Some(standby) = self.standby.take() {
                tailer.take_over(standby, &self.spool).unwrap();
                // The next standby is too late for the deleted files that this run has inherited.
                self.must_live = true;
                self.standby = Some(Standby::new(&self.settings, None, None).unwrap());
            }
            tailer.count_unsaved_files(&mut self.spool).unwrap();
            tailer
        })
    }

    /// As under backpressure: it learns what is on disk, and reads nothing.
    pub fn look(&mut self) {
        let tailer = self.tailer();
        tailer.discover().unwrap();
        tailer.catch_truncations().unwrap();
    }

    pub fn commit(&mut self) {
        if let Some(submission) = self.tailer().finish_batch().unwrap() {
            assert_eq!(
                self.spool.commit(&[submission.batch], 0).unwrap(),
                Commit::Stored
            );
        }
        let books = &mut self.tailer().context.books;
        for (reason, loss) in books.take_unbatched(books.open_batch() - 1) {
            self.spool.record_loss(reason, loss);
        }
    }

    /// Prints a step and the tailer's files, when one seed is being replayed.
    pub fn trace(&self, step: std::fmt::Arguments<'_>) {
        if std::env::var("SPOOLSHIP_SEED").is_err() {
            return;
        }
        eprintln!("{step}; lost {:?}", self.lost_bytes_and_gaps());
        for file in self
            .tailer
            .iter()
            .flat_map(|t| t.sources.values())
            .flat_map(|s| &s.files)
        {
            let (at, open) = (&file.position, file.handle.is_some());
            eprintln!(
                "    {:?} {}/{} head {} open {open}",
                at.path(),
                at.offset,
                at.size,
                at.head_len
            );
        }
    }

    /// Does a few things that take less time than a writer needs to finish a line.
    pub fn hurry(&mut self, random: &mut Rng) {
        for _ in 0..random.usize(..3) {
            let action = random.u8(..10);
            self.trace(format_args!(
                "  agent action {action}, down {}",
                self.is_down()
            ));
            match (action, &mut self.tailer) {
                (0, Some(tailer)) if !self.must_live => {
                    // These are stored at once, whatever becomes of the batch.
                    for (reason, loss) in tailer.context.books.take_unbatched(0) {
                        self.spool.record_loss(reason, loss);
                    }
                    self.tailer = None;
                }
                (1, None) | (1..=2, Some(_)) => self.look(),
                (3..=4, Some(_)) => self.commit(),
                (5..=7, Some(tailer)) => {
                    // A read may come before the tailer has heard of the latest change.
                    if random.bool() {
                        tailer.discover().unwrap();
                    }
                    for source in tailer.sources.values_mut().filter(|_| random.bool()) {
                        source
                            .take_turn(&mut tailer.buffer, &mut tailer.context)
                            .unwrap();
                    }
                }
                _ => {}
            }
        }
    }

    pub fn wait(&mut self, random: &mut Rng) {
        if let Some(tailer) = &mut self.tailer {
            tailer.context.now += Duration::from_millis(random.choice([100, 600, 6000]).unwrap());
            tailer.discover().unwrap();
        }
        if self.standby.is_some() {
            self.step_standby(random.choice([100, 600, 6000]).unwrap());
        }
        if self.must_live && random.u8(..4) == 0 {
            self.catch_up();
        }
        self.hurry(random);
    }

    /// Makes sure that a later run knows of every file that exists now.
    pub fn take_note(&mut self) {
        self.look();
        self.look();
        self.commit();
    }

    /// Makes it safe to delete any file that exists now: it is held open, or has been read.
    pub fn prepare_for_deletion(&mut self) {
        if self.standby.is_some() {
            self.step_standby(0);
            if !self.is_down() {
                self.look();
            }
            return;
        }
        self.look();
        self.must_live = true;
        if !self.holds_files {
            self.catch_up();
        }
    }

    pub fn catch_up(&mut self) {
        for _ in 0..8 {
            let tailer = self.tailer();
            tailer.context.now += Duration::from_secs(3);
            tailer.discover().unwrap();
            tailer.read().unwrap();
        }
        self.commit();
        self.must_live = false;
    }

    pub fn spooled(&self) -> Vec<String> {
        let (mut reader, mut lines) = (self.spool.reader("out").unwrap(), Vec::new());
        while let Some(Entry::Events(frame)) = reader.read().unwrap() {
            lines.extend(
                frame
                    .events()
                    .map(|(_, event)| String::from_utf8_lossy(event.text).into()),
            );
        }
        lines
    }

    pub fn lost_bytes_and_gaps(&self) -> (u64, u64) {
        let losses = self.spool.monitor().usage().losses;
        let loss = |reason| losses.get(reason).copied().unwrap_or_default();
        (loss(reason::VANISHED).bytes, loss(reason::GAP).events)
    }

    pub fn stored_positions(&self) -> usize {
        self.spool
            .positions()
            .filter(|(key, _)| SourceKey::decode(key).is_some())
            .count()
    }
}
