//! Counts one pod's events among those that wait, and among the dead letters.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spoolship_crds::Output;
use spoolship_crds::explain::{Destination, OutputTrace};
use spoolship_spool::inspect::Snapshot;
use spoolship_spool::letters::Browser;
use spoolship_spool::{Entry, LocalDisk};

use crate::clock::{resume_from, steady_ns};
use crate::dead_letters;
use crate::error::Error;
use crate::event::{EventSet, Origin};

/// A backlog can be of any size, and someone is waiting for the answer.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Search {
    /// How the name of the pod's log folder begins.
    folder_mark: String,
    outputs: BTreeMap<String, OutputTrace>,
    is_partial: bool,
}

impl Search {
    pub fn new((namespace, pod): (&str, &str), outputs: &[Output]) -> Self {
        let traces = outputs.iter().map(|output| {
            let trace = OutputTrace {
                destination: Some(Destination::of(output).to_string()),
                ..OutputTrace::default()
            };
            (output.name.clone(), trace)
        });
        Self {
            folder_mark: format!("{namespace}_{pod}_"),
            outputs: traces.collect(),
            is_partial: false,
        }
    }

    /// Goes by `POD_FOLDER/CONTAINER/FILE`, whichever input has read it.
    fn is_own(&self, source: &[u8]) -> bool {
        let path = Origin::decode(source).path;
        let folder = path.as_deref().and_then(|path| path.rsplit('/').nth(2));
        folder.is_some_and(|folder| folder.starts_with(&self.folder_mark))
    }

    pub fn in_dead_letters(&mut self, data_dir: &Path) -> Result<(), Error> {
        let disk = match LocalDisk::existing(&dead_letters::folder(data_dir)) {
            Err(spoolship_spool::Error::NoSpool { .. }) => return Ok(()),
            disk => disk?,
        };
        let (mut browser, started) = (Browser::new(Arc::new(disk))?, Instant::now());
        while let Some(page) = browser.next_page()? {
            for letter in page.letters() {
                if self.is_own(letter.source) {
                    let output = self.outputs.entry(letter.output.to_owned()).or_default();
                    output.dead_letters += 1;
                    output.last_rejection = Some(format!("{}: {}", letter.reason, letter.detail));
                }
            }
            if started.elapsed() > PATIENCE {
                self.is_partial = true;
                break;
            }
        }
        self.is_partial |= browser.unknown_segments > 0;
        Ok(())
    }

    pub fn in_spool(&mut self, snapshot: &Snapshot) -> Result<(), Error> {
        resume_from(snapshot.monitor().latest_time_ns());
        let mut cursors = snapshot.cursors();
        cursors.retain(|cursor| !cursor.removed);
        let Some(from) = cursors
            .iter()
            .map(|c| c.mark)
            .min_by_key(|mark| mark.sequence)
        else {
            return Ok(());
        };
        let (mut reader, started) = (snapshot.reader(from), Instant::now());
        while let Some(entry) = reader.read()? {
            if started.elapsed() > PATIENCE {
                self.is_partial = true;
                break;
            }
            let Entry::Events(frame) = entry else {
                continue;
            };
            let is_own: Vec<_> = frame.sources().map(|source| self.is_own(source)).collect();
            let own = frame.stored().filter(|stored| is_own[stored.source]);
            let sequences: Vec<_> = own.map(|stored| stored.id[1]).collect();
            let age_seconds =
                steady_ns().saturating_sub(frame.commit_time_ns).max(0) / 1_000_000_000;
            for cursor in &cursors {
                let sent = sequences.partition_point(|at| *at < cursor.mark.sequence);
                if sent < sequences.len() {
                    let output = self.outputs.entry(cursor.output.clone()).or_default();
                    output.queued_events += (sequences.len() - sent) as u64;
                    (output.oldest_event_age_seconds).get_or_insert(age_seconds as u64);
                }
            }
        }
        Ok(())
    }

    /// Also says whether anything was left unsearched.
    pub fn finish(self) -> (Vec<OutputTrace>, bool) {
        let named = |(name, trace)| OutputTrace { name, ..trace };
        (
            self.outputs.into_iter().map(named).collect(),
            self.is_partial,
        )
    }
}
