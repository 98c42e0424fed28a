//! Recovers one image of the disk and holds what it finds against the model.

use std::sync::Arc;

use fastrand::Rng;
use spoolship_spool::{Commit, Entry, Frame, Notice, Spool};

use super::model::Model;
use super::plan::Plan;
use super::{Tally, count};
use crate::disk::{BLOCK, Image, SimDisk};
use crate::rig::batch;

/// Later than any commit.
pub const NOW_NS: i64 = 1 << 40;

pub struct Examiner<'a> {
    pub plan: &'a Plan,
    pub tally: &'a Tally,
    pub rng: Rng,
}

impl Examiner<'_> {
    /// Kills the process at this step, and then cuts the power there instead.
    pub fn crash_at(&mut self, image: &Image, model: &Model) {
        self.examine(image.clone(), model.clone(), 0);
        self.examine_power_cut(image.clone(), model.clone(), 0);
    }

    fn examine_power_cut(&mut self, mut image: Image, model: Model, depth: u8) {
        image.cut_power(&mut self.rng);
        self.examine(image, model, depth);
    }

    /// `depth` counts the recoveries that were crashed on the way to this image.
    fn examine(&mut self, mut image: Image, mut model: Model, depth: u8) {
        count(&self.tally.crash_points, true);
        count(&self.tally.in_recovery, depth > 0);
        if self.rng.u8(..16) == 0 {
            self.start_with_read_error(image.clone());
        }
        // Overwriting can go on only with the reserve, which an earlier ENOSPC may have spent.
        let has_room = (model.reserved_at)
            .is_some_and(|refusals| !image.copy_on_write || refusals == image.refusals);
        let drains = has_room && self.rng.u8(..4) == 0;
        if drains {
            image.leave_free(0);
        }
        let disk = SimDisk::new(image, self.rng.u64(..));
        let (spool, steps) = disk.record(|| self.open(&disk));
        let mut spool = spool.expect("recovery failed without an I/O error");
        if depth < 2 && self.rng.u8(..48) == 0 {
            for image in steps {
                self.examine_power_cut(image, model.clone(), depth + 1);
            }
        }
        let notices = spool.take_notices();
        self.check_recovery(&spool, notices, &disk, &mut model);
        // What recovery showed must be durable, or outputs could send what then vanishes.
        if depth == 0 && self.rng.u8(..4) == 0 {
            self.examine_power_cut(disk.image(), model.clone(), 2);
        }
        if drains {
            self.drain_full_disk(&mut spool, &disk);
        }
    }

    pub fn open(&self, disk: &SimDisk) -> spoolship_spool::Result<Spool> {
        Spool::open(Arc::new(disk.clone()), self.plan.options.clone(), NOW_NS)
    }

    /// The disk must have no faults meanwhile.
    pub fn check_recovery(
        &self,
        spool: &Spool,
        notices: Vec<Notice>,
        disk: &SimDisk,
        model: &mut Model,
    ) {
        let options = &self.plan.options;
        let backlogs: Vec<_> = options.outputs.iter().map(|o| frames(spool, o)).collect();
        let newest = backlogs.iter().flatten().max_by_key(|frame| frame.end);
        let kept = model.recovered(spool, newest);
        count(&self.tally.doubtful_commits_kept, kept);
        let cursors = model.check_figures(spool, options);
        for notice in notices {
            match &notice {
                Notice::TornTail { .. } => count(&self.tally.torn_tails, true),
                Notice::DamagedCopy {
                    file,
                    twin_is_good: true,
                } if disk.state().image.is_half_saved(file) => {}
                // The older copy may have been used, which resends.
                Notice::UnreadableCopy { .. } => model.saved_cursors = [0; 2],
                _ => panic!("after a mere crash: {notice}"),
            }
        }
        for (index, output) in options.outputs.iter().enumerate() {
            let mut next = cursors[index];
            assert!(
                next >= model.saved_cursors[index],
                "a saved cursor fell back"
            );
            for frame in &backlogs[index] {
                model.check_frame(frame, next);
                next = frame.end.sequence;
            }
            assert_eq!(next, model.end.sequence, "stored events are missing");
            model.check_age(&spool.monitor(), output, NOW_NS);
            let latest_ns = spool.monitor().latest_time_ns();
            let is_past = |frame: &Frame| frame.commit_time_ns <= latest_ns;
            assert!(backlogs[index].iter().all(is_past), "the time fell back");
        }
    }

    fn drain_full_disk(&self, spool: &mut Spool, disk: &SimDisk) {
        count(&self.tally.full_disk_drains, true);
        let segments = disk.image().segments().len() as u64;
        for output in &self.plan.options.outputs {
            let mut reader = spool.reader(output).unwrap();
            while let Some(Entry::Events(frame)) = reader.read().unwrap() {
                reader.acknowledge(frame.end);
            }
        }
        spool.upkeep(NOW_NS).expect("a full disk did not drain");
        let image = disk.image();
        assert!(image.segments().is_empty(), "{:?}", image.segments());
        // The next commit needs a block, and perhaps the reserve and larger records again.
        if segments > 0 && image.available_bytes() >= 12 * BLOCK {
            let outcome = spool.commit(&[batch(0..1)], NOW_NS).unwrap();
            assert_eq!(outcome, Commit::Stored, "it did not resume");
        }
    }
}

fn frames(spool: &Spool, output: &str) -> Vec<Frame> {
    let mut reader = spool.reader(output).unwrap();
    let entries = std::iter::from_fn(|| reader.read().unwrap());
    let frame = |entry| match entry {
        Entry::Events(frame) => frame,
        Entry::Gap { end } => panic!("after a mere crash: a gap up to {end:?}"),
    };
    entries.map(frame).collect()
}
