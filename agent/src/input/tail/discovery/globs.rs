//! Finds the files of `files` inputs, and tells the known ones from the new.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use spoolship_crds::StartAt;
use spoolship_spool::Result;
use walkdir::WalkDir;

use super::copies::Originals;
use super::missed_rotations::Rotations;
use super::{Selection, Sources, is_gone};
use crate::input::tail::context::{Context, Probe};
use crate::input::tail::handle::{FileId, Stat};
use crate::input::tail::log_file::{Location, LogFile};
use crate::input::tail::position::SourceKey;
use crate::input::tail::siblings::rotated_from;
use crate::input::tail::source::Source;
use crate::input::tail::text::Charset;
use crate::input::tail::watcher::{Target, Watcher};

const FILE_CLOCK_SLACK_NS: i64 = 20_000_000;

/// A source, and the number of one of its files.
type FileRef = (SourceKey, u64);

struct Match {
    input: usize,
    path: PathBuf,
    stat: Stat,
}

#[derive(Default)]
pub struct GlobScanner {
    pub stale: bool,
    /// Possible copies, held open in case they are not, and when each was first seen.
    deferred: HashMap<FileId, (Match, Probe, Instant)>,
    rotations: Rotations,
}

/// One pass over the globs.
struct Scan<'a> {
    selection: &'a Selection,
    sources: &'a mut Sources,
    watcher: &'a mut Watcher,
    context: &'a mut Context,
    /// The known files that have not been seen yet, by inode.
    unseen: HashMap<u64, Vec<FileRef>>,
    /// Whether every folder could be listed, and every file stayed put.
    complete: bool,
}

impl GlobScanner {
    pub fn scan(
        &mut self,
        selection: &Selection,
        sources: &mut Sources,
        watcher: &mut Watcher,
        context: &mut Context,
    ) -> Result<()> {
        if !std::mem::take(&mut self.stale) {
            return Ok(());
        }
        let mut missing_before = HashSet::new();
        // A file that is renamed during a pass can be missed by it, but not by two.
        for _ in 0..2 {
            self.rotations.note_newest(sources);
            let mut scan = Scan::new(selection, sources, watcher, context);
            let matches = scan.walk();
            let new = matches
                .into_iter()
                .filter_map(|found| scan.recognise(found))
                .collect();
            let missing = scan.look_beside();
            self.rotations
                .catch_up(selection, scan.sources, scan.context)?;
            self.add_new(&mut scan, new)?;
            if missing.is_empty() {
                break;
            }
            for gone in missing
                .intersection(&missing_before)
                .filter(|_| scan.complete)
            {
                if let Some(file) = file_mut(scan.sources, gone) {
                    file.leave_folder(scan.context.now);
                }
            }
            missing_before = missing;
        }
        for source in sources.values_mut().filter(|s| s.container.is_none()) {
            // One that has only just been found truncated is still to be searched after.
            source.needs_listing =
                source.truncated.is_some() && source.input().is_some() && !source.files.is_empty();
            source.due = Some(context.now);
        }
        watcher.has_blind_spots |= !self.deferred.is_empty() || self.rotations.is_searching();
        Ok(())
    }

    fn add_new(&mut self, scan: &mut Scan<'_>, mut new: Vec<Match>) -> Result<()> {
        let mut deferred = std::mem::take(&mut self.deferred);
        if new.is_empty() && deferred.is_empty() {
            return Ok(());
        }
        // An original is followed before its copy is judged.
        new.sort_by_cached_key(|found| rotated_from(&found.path).is_some());
        let mut originals = Originals::of(scan.sources);
        for found in new {
            let (id, now) = (found.stat.id, scan.context.now);
            let seen_at = deferred.remove(&id).map_or(now, |(.., seen_at)| seen_at);
            let Some(mut probe) = scan.probe(&found) else {
                continue;
            };
            if probe.looks_gzipped() {
                scan.context.skip(&found.path, "it is gzipped");
                continue;
            }
            if scan.selection.is_read_as_container(&probe.real_path) {
                continue;
            }
            let patience = originals.patience(&mut probe, scan.sources, scan.context)?;
            if scan.context.followed.contains(&id) {
                self.stale = true;
            } else if !scan.context.once && now < seen_at + patience {
                self.deferred.insert(id, (found, probe, seen_at));
            } else {
                originals.add(&probe.real_path, SourceKey::Path(found.path.clone()));
                scan.follow(found, probe);
            }
        }
        for (found, mut probe, _) in deferred.into_values() {
            // One that was written to and deleted since the last scan was no copy after all.
            let unclaimed = !scan.context.followed.contains(&found.stat.id);
            if let Some(stat) = probe
                .handle
                .stat()
                .ok()
                .filter(|stat| stat.deleted && unclaimed)
            {
                (probe.stat, probe.head) = (stat, probe.handle.head().unwrap_or_default());
                if originals
                    .patience(&mut probe, scan.sources, scan.context)?
                    .is_zero()
                {
                    scan.follow(found, probe);
                }
            }
        }
        Ok(())
    }
}

impl<'a> Scan<'a> {
    fn new(
        selection: &'a Selection,
        sources: &'a mut Sources,
        watcher: &'a mut Watcher,
        context: &'a mut Context,
    ) -> Self {
        let mut unseen: HashMap<u64, Vec<FileRef>> = HashMap::new();
        for source in sources.values().filter(|source| source.container.is_none()) {
            for file in &source.files {
                let known = unseen.entry(file.position.inode).or_default();
                known.push((source.key.clone(), file.number));
            }
        }
        context.followed.clear();
        Self {
            selection,
            sources,
            watcher,
            context,
            unseen,
            complete: true,
        }
    }

    /// Every file that matches, once, with the first input that matches it.
    fn walk(&mut self) -> Vec<Match> {
        let (mut matches, mut ids) = (Vec::new(), HashSet::new());
        for (input, rule) in &self.selection.files {
            for (folder, depth) in &rule.walks {
                // A folder that is missing can only be found by looking again.
                self.watcher.watch(folder, Target::GlobFolder);
                for entry in WalkDir::new(folder)
                    .min_depth(1)
                    .max_depth(*depth)
                    .follow_links(true)
                {
                    let entry = match entry {
                        Ok(entry) => entry,
                        Err(error) => {
                            if let (Some(path), Some(error)) = (error.path(), error.io_error()) {
                                self.note_error(path, error);
                            }
                            continue;
                        }
                    };
                    let path = entry.path();
                    if entry.file_type().is_dir() && entry.depth() < *depth {
                        self.watcher.watch(path, Target::GlobFolder);
                    } else if rule.matches(path) {
                        match Stat::at(path) {
                            Ok(Some(stat)) if ids.insert(stat.id) => matches.push(Match {
                                // It may have appeared just after an earlier input was walked.
                                input: self.selection.glob_input(path).unwrap_or(*input),
                                path: entry.into_path(),
                                stat,
                            }),
                            Ok(_) => {}
                            Err(error) => self.note_error(path, &error),
                        }
                    }
                }
            }
        }
        matches
    }

    fn note_error(&mut self, path: &Path, error: &std::io::Error) {
        let is_link_loop = error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error());
        if !is_gone(error) && !is_link_loop {
            self.context.cannot_read(path, error);
            // A folder that stays forbidden must not keep positions of deleted files for ever.
            self.complete &= error.kind() == std::io::ErrorKind::PermissionDenied;
        }
    }

    fn probe(&mut self, found: &Match) -> Option<Probe> {
        let probe = self.context.probe(&found.path, found.stat, false);
        probe.unwrap_or_else(|error| {
            self.note_error(&found.path, &error);
            self.watcher.has_blind_spots = true;
            None
        })
    }

    /// Gives the match back if it is no known file.
    fn recognise(&mut self, found: Match) -> Option<Match> {
        (!self.claim(&found, true)).then_some(found)
    }

    /// If the file is a known one, notes where it is.
    fn claim(&mut self, found: &Match, wanted: bool) -> bool {
        let Match { path, stat, .. } = found;
        let mut candidates = self.unseen.remove(&stat.id.inode).unwrap_or_default();
        // Two file systems can share an inode number, and then the path decides.
        candidates.sort_by_key(|(key, _)| key.path() != path);
        let index = candidates
            .iter()
            .position(|known| self.confirm(known, found));
        let claimed = index.map(|index| candidates.remove(index));
        self.unseen.insert(stat.id.inode, candidates);
        let Some(known) = claimed else { return false };
        self.context.followed.insert(stat.id);
        if let Some(file) = file_mut(self.sources, &known) {
            file.wanted = wanted;
        }
        if let Some(source) = self
            .sources
            .get_mut(&known.0)
            .filter(|s| wanted && s.input().is_none())
        {
            source.assign(Some(found.input.into()), self.context);
        }
        true
    }

    fn confirm(&mut self, known: &FileRef, found: &Match) -> bool {
        let (path, stat, now) = (&found.path, found.stat, self.context.now);
        let Some(file) = file_mut(self.sources, known) else {
            return false;
        };
        if file.is_surely(stat) {
            let name = match file.location.as_ref().is_some_and(|at| at.path == *path) {
                true => file.position.path().to_owned(),
                false => fs::canonicalize(path).unwrap_or_else(|_| path.clone()),
            };
            let (path, gzipped) = (path.clone(), false);
            file.locate(
                Location {
                    path,
                    stat,
                    gzipped,
                },
                &name,
                now,
            );
            return true;
        }
        if file.handle.is_some() || !file.has_inode_of(stat) {
            return false;
        }
        let Some(probe) = self.probe(found) else {
            // It cannot be opened now, so it is neither gone nor new.
            return true;
        };
        let Some(file) = file_mut(self.sources, known) else {
            return false;
        };
        let name = probe.real_path.clone();
        // Without a birth time, other text under another name is taken for a reused inode.
        if stat.id.birth_ns == 0
            && name != file.position.path()
            && !file.position.head_matches(&probe.head)
        {
            return false;
        }
        self.watcher.watch(path, Target::Source(known.0.clone()));
        file.adopt(probe, &name, self.context);
        true
    }

    /// Looks for unseen files in the folders where they were. Returns those that are not there.
    fn look_beside(&mut self) -> HashSet<FileRef> {
        let unseen: Vec<FileRef> = self.unseen.values().flatten().cloned().collect();
        let folder = |known| {
            Some(
                file_mut(self.sources, known)?
                    .position
                    .path()
                    .parent()?
                    .to_owned(),
            )
        };
        let folders: HashSet<PathBuf> = unseen.iter().filter_map(folder).collect();
        for entry in folders
            .iter()
            .filter_map(|f| fs::read_dir(f).ok())
            .flatten()
            .flatten()
        {
            let path = entry.path();
            if let Ok(Some(stat)) = Stat::at(&path)
                && self
                    .unseen
                    .get(&stat.id.inode)
                    .is_some_and(|known| !known.is_empty())
            {
                self.claim(
                    &Match {
                        input: 0,
                        path,
                        stat,
                    },
                    false,
                );
            }
        }
        let mut missing: HashSet<FileRef> = self.unseen.values().flatten().cloned().collect();
        missing.retain(|known| {
            file_mut(self.sources, known).is_some_and(|f| f.location.is_some() || !f.searched)
        });
        missing
    }

    fn follow(&mut self, found: Match, probe: Probe) {
        let key = SourceKey::Path(found.path.clone());
        self.watcher.watch(&found.path, Target::Source(key.clone()));
        self.context.followed.insert(probe.stat.id);
        let source = self
            .sources
            .entry(key.clone())
            .or_insert_with(|| Source::new(key));
        source.assign(Some(found.input.into()), self.context);
        // A write between the probe and the watch brings no notification.
        source.touched = !self.context.once;
        let name = probe.real_path.clone();
        let spec = self.context.inputs[found.input].spec.files.as_ref();
        let skips = spec.filter(|spec| {
            spec.start_at() == StartAt::End && is_older_than_spool(probe.stat, self.context)
        });
        let charset = skips.map(|spec| Charset::of(&probe.head, spec.encoding()));
        let file = source.add_file(self.context.now);
        file.adopt(probe, &name, self.context);
        if let Some(Err(error)) = charset.map(|charset| file.skip_to_end(charset, self.context)) {
            self.context.cannot_read(&found.path, &error);
        }
    }
}

fn is_older_than_spool(stat: Stat, context: &Context) -> bool {
    // File times come from a coarser clock, so a file made just after the spool can look older.
    let made_ns = Some(stat.id.birth_ns)
        .filter(|birth| *birth != 0)
        .unwrap_or(stat.modified_ns);
    context.is_first_scan || made_ns < context.spool_birth_ns - FILE_CLOCK_SLACK_NS
}

fn file_mut<'a>(sources: &'a mut Sources, (key, number): &FileRef) -> Option<&'a mut LogFile> {
    sources
        .get_mut(key)?
        .files
        .iter_mut()
        .find(|file| file.number == *number)
}
