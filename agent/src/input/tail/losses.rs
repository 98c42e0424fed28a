//! Counts what log files take with them, so that neither a crash nor a full spool erases the count.
//!
//! A loss normally goes in the batch that moves the position past it. If that batch is never
//! committed, the next run finds the old position and counts again. A file that has no stored
//! position yet leaves no such trace, so its loss goes to the spool directly.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::path::Path;

use spoolship_spool::{BatchBuilder, Loss};

use super::container::Container;
use super::log_file::LogFile;
use super::position::SourceKey;
use super::unsaved::UnsavedFile;
use crate::committer::Intake;
use crate::input::reason;
use crate::logging::Throttle;
use crate::monitoring::Board;

/// The most sources that one line of the log names.
const MAX_NAMES: usize = 50;

/// Names a container's pod as `namespace/name`, and any other source by its path.
pub fn source_name(source: &SourceKey) -> String {
    let container = match source {
        SourceKey::Container(folder) => Container::at(folder),
        SourceKey::Path(_) => None,
    };
    match container {
        Some(container) => format!("{}/{}", container.namespace, container.pod),
        None => source.path().to_string_lossy().into_owned(),
    }
}

/// Losses by source, for one line of the log.
#[derive(Default)]
pub struct NamedLosses {
    bytes_by_name: BTreeMap<String, u64>,
    /// The losses of sources beyond [`MAX_NAMES`].
    unnamed: u64,
}

impl NamedLosses {
    pub fn add(&mut self, name: &str, bytes: u64) {
        if self.bytes_by_name.len() < MAX_NAMES || self.bytes_by_name.contains_key(name) {
            *self.bytes_by_name.entry(name.to_owned()).or_default() += bytes;
        } else {
            self.unnamed += 1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes_by_name.is_empty()
    }
}

impl fmt::Display for NamedLosses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.bytes_by_name.iter().map(|(name, bytes)| match bytes {
            0 => format!("{name:?} (an unknown amount)"),
            _ => format!("{name:?} ({bytes} bytes)"),
        });
        write!(f, "{}", named.collect::<Vec<_>>().join(", "))?;
        if self.unnamed > 0 {
            write!(f, ", and {} more files", self.unnamed)?;
        }
        Ok(())
    }
}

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
    /// Set in a standby, which cannot know what the other agent has read, and so counts nothing.
    pub is_muted: bool,
    submitted_batches: u64,
    committed_batches: u64,
    unbatched: Vec<(&'static str, Loss)>,
    /// The files that were dropped, and the batch that settles each.
    dropped_files: VecDeque<(UnsavedFile, u64)>,
    /// The last batch that may have lines of a dropped file.
    last_deletion_batch: u64,
    warnings: Throttle,
    /// The losses that the throttle has kept out of the log so far.
    held_back: NamedLosses,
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

    pub fn is_all_committed(&self) -> bool {
        self.committed_batches >= self.submitted_batches
    }

    pub fn count(
        &mut self,
        source: &SourceKey,
        vanished: &Vanished<'_>,
        builder: &mut BatchBuilder,
        board: &Board,
    ) {
        if self.is_muted {
            return;
        }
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
        let path = source.path().join(vanished.name);
        let details = format_args!("{path:?} {}; {amount}", vanished.what_happened);
        self.report(&source_name(source), bytes, details, board);
    }

    /// Counts a deleted file that an earlier run held when it ended.
    pub fn count_unsaved(&mut self, file: UnsavedFile, board: &Board) {
        let bytes = file.bytes;
        let loss = Loss { events: 0, bytes };
        board.add_input_loss(reason::VANISHED, loss);
        self.unbatched.push((reason::VANISHED, loss));
        let details = format_args!(
            "the last run ended with a deleted file that the spool had no room for; {bytes} bytes are lost"
        );
        self.report(&file.source, bytes, details, board);
    }

    /// Names the source in `/status`, and in the log: now, or in the next line that is allowed.
    fn report(&mut self, name: &str, bytes: u64, details: fmt::Arguments<'_>, board: &Board) {
        board.add_lost_source(name, bytes);
        if self.held_back.is_empty() && self.warnings.allows() {
            tracing::warn!("{name:?} lost lines: {details}");
        } else {
            self.held_back.add(name, bytes);
        }
    }

    /// Remembers a dropped file until its batch is committed.
    pub fn record_dropped(&mut self, source: &SourceKey, file: &LogFile) {
        self.last_deletion_batch = self.open_batch();
        let is_stored = self.is_stored(file.saved_in);
        if !self.is_muted && (file.is_gone() || !is_stored) && file.position.size > 0 {
            let unsaved = UnsavedFile::dropped(source, file, is_stored);
            self.dropped_files.push_back((unsaved, self.open_batch()));
        }
    }

    pub fn has_uncommitted_deletion(&self) -> bool {
        self.last_deletion_batch > self.committed_batches
    }

    /// The dropped files whose last batch is not in the spool.
    pub fn uncommitted_files(&self) -> impl Iterator<Item = &UnsavedFile> {
        self.dropped_files.iter().map(|(file, _)| file)
    }

    pub fn take_unbatched(&mut self, committed_batches: u64) -> Vec<(&'static str, Loss)> {
        self.committed_batches = committed_batches;
        let files = &mut self.dropped_files;
        files.drain(..files.partition_point(|(_, batch)| *batch <= committed_batches));
        std::mem::take(&mut self.unbatched)
    }

    /// Learns what has been committed, and hands over the losses that go in no batch.
    pub fn exchange(&mut self, intake: &Intake) {
        for (reason, loss) in self.take_unbatched(intake.committed_batches()) {
            intake.record_loss(reason, loss);
        }
        if !self.held_back.is_empty() && self.warnings.allows() {
            self.log_held_back();
        }
    }

    pub fn log_held_back(&mut self) {
        if !self.held_back.is_empty() {
            tracing::warn!(
                "more lines are lost: {}",
                std::mem::take(&mut self.held_back)
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_names_a_bounded_number_of_sources_and_counts_the_rest() {
        let mut losses = NamedLosses::default();
        for number in 0..MAX_NAMES + 7 {
            losses.add(&format!("shop/pod-{number:02}"), number as u64);
        }
        losses.add("shop/pod-01", 10);
        let line = losses.to_string();
        let start = r#""shop/pod-00" (an unknown amount), "shop/pod-01" (11 bytes), "#;
        assert!(line.starts_with(start), "{line}");
        assert!(line.ends_with("(49 bytes), and 7 more files"), "{line}");
    }
}
