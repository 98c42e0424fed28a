//! Counts what log files take with them, so that neither a crash nor a full spool erases the count.
//!
//! A loss normally goes in the batch that moves the position past it. If that batch is never
//! committed, the next run finds the old position and counts again. A file that has no stored
//! position yet leaves no such trace, so its loss goes to the spool directly.

use std::path::Path;

use spoolship_spool::{BatchBuilder, Loss};

use crate::committer::Intake;
use crate::input::reason;
use crate::logging::Throttle;
use crate::monitoring::Board;

pub struct Vanished<'a> {
    pub name: &'a Path,
    pub what_happened: &'a str,
    /// Those known to be unread.
    pub bytes: u64,
    pub maybe_more: bool,
    /// The first batch that has the file's position.
    pub saved_in: Option<u64>,
}

impl<'a> Vanished<'a> {
    /// An unknown amount, which the files on disk would show again to a later run.
    pub fn gap(name: &'a Path, what_happened: &'a str) -> Self {
        Self {
            name,
            what_happened,
            bytes: 0,
            maybe_more: true,
            saved_in: Some(0),
        }
    }
}

/// Batches are numbered from one.
#[derive(Default)]
pub struct LossBooks {
    submitted_batches: u64,
    committed_batches: u64,
    unbatched: Vec<(&'static str, Loss)>,
    /// Bytes read from files that are gone and unstored, and the batch that they are safe with.
    only_copies: (u64, u64),
    warnings: Throttle,
}

impl LossBooks {
    pub fn open_batch(&self) -> u64 {
        self.submitted_batches + 1
    }

    pub fn batch_submitted(&mut self) {
        self.submitted_batches += 1;
    }

    pub fn is_stored(&self, saved_in: Option<u64>) -> bool {
        saved_in.is_some_and(|batch| batch <= self.committed_batches)
    }

    pub fn count(
        &mut self,
        source: &Path,
        vanished: &Vanished<'_>,
        builder: &mut BatchBuilder,
        board: &Board,
    ) {
        let Vanished {
            bytes, maybe_more, ..
        } = *vanished;
        let gaps = u64::from(maybe_more);
        let losses = [
            (reason::VANISHED, Loss { events: 0, bytes }),
            (
                reason::GAP,
                Loss {
                    events: gaps,
                    bytes: 0,
                },
            ),
        ];
        for (reason, loss) in losses
            .into_iter()
            .filter(|(_, loss)| *loss != Loss::default())
        {
            board.add_input_loss(reason, loss);
            match self.is_stored(vanished.saved_in) {
                true => builder.record_loss(reason, loss),
                false => self.unbatched.push((reason, loss)),
            }
        }
        let amount = match (bytes, maybe_more) {
            (0, false) => return,
            (0, true) => "any lines written since it was last read are lost".to_owned(),
            (_, true) => format!("at least {bytes} unread bytes are lost"),
            (_, false) => format!("{bytes} unread bytes are lost"),
        };
        let (path, what_happened) = (source.join(vanished.name), vanished.what_happened);
        self.warnings
            .warn(format_args!("{path:?} {what_happened}; {amount}"));
    }

    /// Notes what was read from a file that is now gone.
    pub fn note_only_copy(&mut self, saved_in: Option<u64>, read_bytes: u64) {
        if !self.is_stored(saved_in) && read_bytes > 0 {
            self.only_copies = (self.only_copies.0 + read_bytes, self.open_batch());
        }
    }

    /// The batches that are waiting will not be committed.
    pub fn give_up_uncommitted(&mut self) {
        if let (bytes @ 1.., _) = std::mem::take(&mut self.only_copies) {
            tracing::warn!(
                "{bytes} bytes read from deleted files are lost, since the spool has no room"
            );
            self.unbatched
                .push((reason::VANISHED, Loss { events: 0, bytes }));
        }
    }

    pub fn take_unbatched(&mut self, committed_batches: u64) -> Vec<(&'static str, Loss)> {
        self.committed_batches = committed_batches;
        if self.only_copies.1 <= committed_batches {
            self.only_copies = (0, 0);
        }
        std::mem::take(&mut self.unbatched)
    }

    /// Learns what has been committed, and hands over the losses that go in no batch.
    pub fn exchange(&mut self, intake: &Intake) {
        for (reason, loss) in self.take_unbatched(intake.committed_batches()) {
            intake.record_loss(reason, loss);
        }
    }
}
