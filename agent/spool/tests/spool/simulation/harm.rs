//! Harms a copy of the disk after a crash, and checks that no stored event vanishes uncounted.

use std::collections::BTreeSet;
use std::sync::Arc;

use spoolship_spool::{Commit, Entry, Loss, Notice, Spool, reason};

use super::count;
use super::crash::{Examiner, NOW_NS};
use super::model::Model;
use crate::disk::{BLOCK, Image, SimDisk};
use crate::rig::batch;

impl Examiner<'_> {
    /// Kills the process just after a commit was reported as stored, and damages that commit.
    pub fn damage_last_commit(&mut self, mut image: Image, model: &Model) {
        let before = self.backlog_of(image.clone());
        let name = image.segments().pop().unwrap();
        let last = image.bytes(&name).len() - 1;
        match self.rng.u8(..3) {
            0 => image.edit(&name, |bytes| bytes[last] ^= 1),
            1 => image.edit(&name, |bytes| bytes.truncate(last)),
            // Until a cursor has been saved, an output starts at whatever segment is the oldest.
            _ if has_record(&image, "state.") => image.delete(&name),
            _ => return,
        }
        let spool = self.open(&SimDisk::new(image, 0)).unwrap();
        assert_eq!(spool.end(), model.end, "a stored commit was cut");
        let missing = before.len() - self.backlog(&spool).len();
        assert_eq!(damaged(&spool).events, missing as u64);
        count(&self.tally.damaged_last_commits, missing > 0);
    }

    /// Starts with one block unreadable and commits. Once it has healed, no event is missing.
    pub fn start_with_read_error(&mut self, mut image: Image) {
        let Some(name) = self.rng.choice(image.segments()) else {
            return;
        };
        // The spool's id has to be known from some other file.
        if !has_record(&image, "") {
            return;
        }
        image.leave_free(1000 * BLOCK);
        let before = self.backlog_of(image.clone());
        let start = self.rng.u64(..=image.bytes(&name).len() as u64) / BLOCK * BLOCK;
        let disk = SimDisk::new(image, self.rng.u64(..));
        disk.state().unreadable = Some(name);
        disk.state().unreadable_range = start..start + BLOCK;
        let mut options = self.plan.options.clone();
        options.max_bytes *= 100;
        let mut spool = match Spool::open(Arc::new(disk.clone()), options, NOW_NS) {
            Ok(spool) => spool,
            Err(error) => panic!("one unreadable block stopped the start: {error}"),
        };
        let is_read_error = |notice: &Notice| matches!(notice, Notice::UnreadableSegment { .. });
        let was_met = spool.take_notices().iter().any(is_read_error);
        count(&self.tally.starts_with_read_errors, was_met);
        let first_new = spool.end().sequence;
        assert_eq!(
            spool.commit(&[batch(0..1)], NOW_NS).unwrap(),
            Commit::Stored
        );
        if self.rng.bool() {
            spool.upkeep(NOW_NS).unwrap();
        }
        let after = self.backlog_of(disk.image());
        assert!(after.is_superset(&before) && after.contains(&first_new));
    }

    fn backlog_of(&self, image: Image) -> BTreeSet<u64> {
        self.backlog(&self.open(&SimDisk::new(image, 0)).unwrap())
    }

    /// The sequence numbers that some output can still read.
    fn backlog(&self, spool: &Spool) -> BTreeSet<u64> {
        let mut sequences = BTreeSet::new();
        for output in &self.plan.options.outputs {
            let mut reader = spool.reader(output).unwrap();
            while let Some(entry) = reader.read().unwrap() {
                if let Entry::Events(frame) = entry {
                    sequences.extend(frame.start.sequence..frame.end.sequence);
                }
            }
        }
        sequences
    }
}

fn has_record(image: &Image, prefix: &str) -> bool {
    let is_saved =
        |name: &String| !image.is_half_saved(name) && image.bytes(name).starts_with(b"SPOOLREC");
    let mut names = image.names().into_iter();
    names.any(|name| name.starts_with(prefix) && is_saved(&name))
}

fn damaged(spool: &Spool) -> Loss {
    let losses = spool.monitor().usage().losses;
    losses.get(reason::DAMAGED).copied().unwrap_or_default()
}
