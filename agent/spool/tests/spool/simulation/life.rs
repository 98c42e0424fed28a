//! One seed's life: commits, reads, upkeep and restarts, on a disk that fails and fills.
//!
//! Every step that changes the disk is examined as a crash point on a copy. Now and then the life
//! goes on from such a copy, so that faults and crashes pile up.

use std::sync::Arc;

use fastrand::Rng;
use spoolship_spool::{
    BatchBuilder, Commit, Entry, Frame, Limit, Monitor, Notice, Reader, Spool, WhenFull,
};

use super::crash::Examiner;
use super::model::{Model, Offer};
use super::plan::{Draft, Plan};
use super::{Tally, count};
use crate::disk::{BLOCK, Image, SimDisk};

const ACTIONS: usize = 50;

/// One run of the agent.
struct Run {
    number: u64,
    spool: Spool,
    monitor: Monitor,
    /// Each output's reader, and the frames that it has read and not wholly acknowledged.
    outputs: Vec<(Reader, Vec<Frame>)>,
    /// The batches that are offered until they are taken.
    waiting: Option<Arc<[Draft]>>,
    /// Files that a power cut brings back can leave more than `max_bytes` to begin with.
    byte_limit: u64,
}

struct Life<'a> {
    plan: &'a Plan,
    examiner: Examiner<'a>,
    rng: Rng,
    disk: SimDisk,
    model: Model,
    builder: BatchBuilder,
    now_ns: i64,
    /// The crash points of the last action, for the life to go on from.
    recent: (Vec<Image>, Model),
}

pub fn live(seed: u64, tally: &Tally) {
    let mut rng = Rng::with_seed(seed);
    let plan = Plan::new(&mut rng);
    let mut image = Image::empty();
    image.copy_on_write = plan.copy_on_write;
    let mut life = Life {
        plan: &plan,
        examiner: Examiner {
            plan: &plan,
            tally,
            rng: rng.fork(),
        },
        disk: SimDisk::new(image, rng.u64(..)),
        model: Model::new(),
        builder: BatchBuilder::new().unwrap(),
        now_ns: 0,
        recent: (Vec::new(), Model::new()),
        rng,
    };
    let mut run = life.start();
    if life.rng.u8(..4) == 0 {
        run = life.lose_the_records(run);
    }
    for _ in 0..ACTIONS {
        run = life.act(run);
    }
    life.finish(run);
}

impl Life<'_> {
    fn act(&mut self, mut run: Run) -> Run {
        self.now_ns += self.rng.i64(1..1000);
        match self.rng.u8(..20) {
            0..10 => self.commit(&mut run),
            10..14 if self.rng.u8(..100) < self.plan.read_percent => self.deliver(&mut run),
            10..17 => self.upkeep(&mut run),
            17 => {
                let blocks = [0, 1, 3, 1000, 1000, 1000][self.rng.usize(..6)];
                self.disk.state().image.leave_free(blocks * BLOCK);
            }
            18 => self.deliver(&mut run),
            _ => return self.stop_and_start(run),
        }
        self.check(&mut run);
        match !self.recent.0.is_empty() && self.rng.u8(..8) == 0 {
            true => self.crash_and_start(),
            false => run,
        }
    }

    /// Examines every step that `work` takes, against the model as it is before the answer.
    fn step<T>(&mut self, work: impl FnOnce() -> spoolship_spool::Result<T>) -> Option<T> {
        let (result, images) = self.disk.record(work);
        for image in &images {
            self.examiner.crash_at(image, &self.model);
        }
        self.recent = (images, self.model.clone());
        if let Err(error) = &result {
            let is_injected = self.disk.state().fault_percent > 0;
            assert!(is_injected || error.is_disk_full(), "{error}");
            count(&self.examiner.tally.io_errors, true);
        }
        result.ok()
    }

    fn start(&mut self) -> Run {
        let disk = self.disk.clone();
        let byte_limit = (self.plan.options.max_bytes).max(disk.image().file_bytes());
        let mut fault_percent = self.plan.fault_percent;
        let (spool, notices) = loop {
            disk.state().fault_percent = fault_percent;
            let options = self.plan.options.clone();
            if let Some(mut spool) = self.step(|| Spool::open(Arc::new(disk.clone()), options, 0)) {
                // A start that did without part of a segment is killed here; `harm` lets one go on.
                let notices = spool.take_notices();
                let is_read_error = |n: &Notice| matches!(n, Notice::UnreadableSegment { .. });
                if !notices.iter().any(is_read_error) {
                    break (spool, notices);
                }
            }
            fault_percent /= 3;
        };
        disk.state().fault_percent = 0;
        (self.examiner).check_recovery(&spool, notices, &disk, &mut self.model);
        disk.state().fault_percent = self.plan.fault_percent;
        let outputs = self.plan.options.outputs.iter();
        let outputs = outputs.map(|output| (spool.reader(output).unwrap(), Vec::new()));
        Run {
            number: self.rng.u64(..),
            monitor: spool.monitor(),
            outputs: outputs.collect(),
            waiting: None,
            spool,
            byte_limit,
        }
    }

    fn crash_and_start(&mut self) -> Run {
        let (images, model) = self.recent.clone();
        let mut image = self.rng.choice(images).unwrap();
        if self.rng.bool() {
            image.cut_power(&mut self.rng);
        }
        (self.disk, self.model) = (SimDisk::new(image, self.rng.u64(..)), model);
        self.start()
    }

    fn stop_and_start(&mut self, mut run: Run) -> Run {
        if self.step(|| run.spool.close()).is_some() {
            self.saved(&run);
        }
        self.start()
    }

    /// While no segment has been removed, the log alone holds everything but the cursors.
    fn lose_the_records(&mut self, mut run: Run) -> Run {
        self.disk.state().fault_percent = 0;
        self.commit(&mut run);
        for name in ["state.a", "state.b", "checkpoint.a", "checkpoint.b"] {
            self.disk.state().image.delete(name);
        }
        self.model.reserved_at = None;
        let mut run = self.start();
        (0..4).for_each(|_| self.deliver(&mut run));
        self.upkeep(&mut run);
        run
    }

    fn commit(&mut self, run: &mut Run) {
        let rng = &mut self.rng;
        let fresh = || (0..rng.usize(1..4)).map(|_| self.plan.draft(rng)).collect();
        let offer = Offer {
            drafts: run.waiting.take().unwrap_or_else(fresh),
            run: run.number,
            time_ns: self.now_ns,
        };
        let batches = offer.drafts.iter().map(|d| d.build(&mut self.builder));
        let batches: Vec<_> = batches.collect();
        let refusals = self.disk.state().image.refusals;
        self.model.offered(&offer);
        let outcome = self.step(|| run.spool.commit(&batches, offer.time_ns));
        let tally = self.examiner.tally;
        count(&tally.blocked, matches!(outcome, Some(Commit::Blocked(_))));
        count(&tally.dropped_newest, outcome == Some(Commit::Dropped));
        match outcome {
            Some(Commit::Stored) => {
                self.model.stored(&offer);
                self.model.reserved_at = Some(refusals);
                // Writing the seal may fail without failing the commit.
                let state = self.disk.state();
                if state.fault_percent == 0 && state.image.refusals == refusals {
                    let image = state.image.clone();
                    self.examiner.damage_last_commit(image, &self.model);
                }
            }
            Some(Commit::Dropped) => {
                assert_eq!(self.plan.options.when_full, WhenFull::DropNewest);
                self.model.dropped(&offer);
            }
            Some(Commit::Blocked(Limit::MinFreeSpace)) => panic!("no minimum was set"),
            Some(Commit::Blocked(_)) | None => run.waiting = Some(offer.drafts),
        }
        self.answered();
    }

    fn upkeep(&mut self, run: &mut Run) {
        let now_ns = self.now_ns;
        if self.step(|| run.spool.upkeep(now_ns)).is_some() {
            self.saved(run);
        }
    }

    fn saved(&mut self, run: &Run) {
        self.model.books_saved();
        let cursors = self.model.check_figures(&run.spool, &self.plan.options);
        self.model.saved_cursors[..cursors.len()].copy_from_slice(&cursors);
        self.answered();
    }

    /// What an answer promised must outlast a crash that follows it at once.
    fn answered(&mut self) {
        self.examiner.crash_at(&self.disk.image(), &self.model);
    }

    /// Reads a few frames ahead, and acknowledges up to any event of them.
    fn deliver(&mut self, run: &mut Run) {
        let output = self.rng.usize(..run.outputs.len());
        let cursor = self.model.check_figures(&run.spool, &self.plan.options)[output];
        let (reader, frames) = &mut run.outputs[output];
        for _ in 0..self.rng.usize(..12) {
            let next = frames.last().map_or(0, |f| f.end.sequence).max(cursor);
            match reader.read() {
                Ok(Some(Entry::Events(frame))) => {
                    self.model.check_frame(&frame, next);
                    frames.push(frame);
                }
                Ok(Some(gap)) => panic!("{gap:?} without any damage"),
                Ok(None) => assert_eq!(next, self.model.end.sequence, "events are missing"),
                Err(_) => assert!(self.plan.fault_percent > 0),
            }
        }
        let whole = frames.len().saturating_sub(self.rng.usize(..2));
        for frame in frames.drain(..whole) {
            self.model.delivered(output, frame.start, frame.end);
            reader.acknowledge(frame.end);
        }
        if let Some(frame) = frames.first() {
            let mark = frame.mark_before(self.rng.usize(..frame.events().count()));
            self.model.delivered(output, frame.start, mark);
            reader.acknowledge(mark);
        }
        self.recent.0.clear();
    }

    fn check(&mut self, run: &mut Run) {
        self.model.check_figures(&run.spool, &self.plan.options);
        for output in &self.plan.options.outputs {
            self.model.check_age(&run.monitor, output, self.now_ns);
        }
        for notice in run.spool.take_notices() {
            let Notice::Lost { reason, .. } = notice else {
                panic!("without any damage: {notice}");
            };
            count(&self.examiner.tally.dropped_oldest, reason == "drop_oldest");
        }
        let peak = self.disk.state().peak_file_bytes;
        assert!(peak <= run.byte_limit, "{peak} bytes were in use");
    }

    /// Once the faults end, the spool flows again by itself, and then falls silent.
    fn finish(&mut self, mut run: Run) {
        self.disk.state().fault_percent = 0;
        self.disk.state().image.leave_free(1000 * BLOCK);
        let names = &self.plan.options.outputs;
        while (names.iter()).any(|name| run.monitor.backlog(name).unwrap().events > 0) {
            self.deliver(&mut run);
        }
        self.now_ns += 1;
        self.commit(&mut run);
        assert!(run.waiting.is_none(), "it did not resume");
        (0..2).for_each(|_| self.upkeep(&mut run));
        let changes = self.disk.state().changes;
        (0..3).for_each(|_| self.upkeep(&mut run));
        self.check(&mut run);
        assert_eq!(self.disk.state().changes, changes, "an idle spool wrote");
    }
}
