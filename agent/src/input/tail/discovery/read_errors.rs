//! What each input cannot read, kept for as long as it lasts and shown as the input's error.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::links::unmounted_folder;
use crate::monitoring::InputStatus;

/// An error is shown once it is met again after this long. A rotation's races are over by then.
const CONFIRM_AFTER: Duration = Duration::from_millis(500);
/// An error is forgotten by a rescan that does not meet it, unless it was met this recently.
/// That covers failed reads, which are retried each second and not by rescans.
const KEEP_FOR: Duration = Duration::from_secs(2);

struct ReadError {
    message: String,
    first_seen_at: Instant,
    last_seen_at: Instant,
}

impl ReadError {
    fn is_confirmed(&self) -> bool {
        self.first_seen_at + CONFIRM_AFTER <= self.last_seen_at
    }
}

#[derive(Default)]
pub struct ReadErrors {
    /// By the index of the input, then by the path.
    errors: BTreeMap<(usize, PathBuf), ReadError>,
    /// The links that have led to a file. If one dangles later, its file was deleted.
    working_links: HashSet<PathBuf>,
    has_unconfirmed: bool,
}

impl ReadErrors {
    pub fn record(&mut self, input: usize, path: &Path, message: String, now: Instant) {
        let error = self.errors.entry((input, path.to_owned()));
        let error = error.or_insert(ReadError {
            message: String::new(),
            first_seen_at: now,
            last_seen_at: now,
        });
        error.message = message;
        error.last_seen_at = now;
        self.has_unconfirmed |= !error.is_confirmed();
    }

    pub fn record_working_link(&mut self, link: &Path) {
        self.working_links.insert(link.to_owned());
    }

    /// Records a path that leads nowhere, if it is a link into a folder that is not mounted.
    pub fn record_dangling(&mut self, input: usize, path: &Path, now: Instant) {
        if !self.working_links.contains(path)
            && let Some(folder) = unmounted_folder(path)
        {
            let message = format!(
                "cannot read {path:?}: it is a link into {folder:?}, which is missing or empty; \
                 mount that folder in the agent at the same path"
            );
            self.record(input, path, message, now);
        }
    }

    /// Whether the next rescan should come soon, to tell a lasting error from a race.
    pub fn has_unconfirmed(&self) -> bool {
        self.has_unconfirmed
    }

    /// Forgets what has ended, and shows each input's first lasting error. Call it after a rescan.
    pub fn publish(&mut self, inputs: &[InputStatus], now: Instant) {
        self.working_links.retain(|link| link.is_symlink());
        self.errors
            .retain(|_, error| now < error.last_seen_at + KEEP_FOR);
        self.has_unconfirmed = self.errors.values().any(|error| !error.is_confirmed());
        for (index, status) in inputs.iter().enumerate() {
            // A network input's error is its own.
            if !status.reads_files {
                continue;
            }
            let own = (index, PathBuf::new())..(index + 1, PathBuf::new());
            let mut own = self.errors.range(own).map(|(_, error)| error);
            match own.find(|error| error.is_confirmed()) {
                Some(error) => status.fail(&error.message),
                None => status.recover(),
            }
        }
    }
}

/// The system's error, with the fix where one is known.
pub fn with_fix(error: &io::Error) -> String {
    use rustix::io::Errno;
    match Errno::from_io_error(error) {
        Some(Errno::ACCESS | Errno::PERM) => "permission denied; let the agent's user read it, \
             and under SELinux give the agent a type that may read the node's logs"
            .to_owned(),
        Some(Errno::MFILE) => "too many open files; raise the agent's limit on them".to_owned(),
        _ => error.to_string(),
    }
}
