//! Finds the files of `files` inputs, and tells the known ones from the new.
//!
//! A rescan looks at everything. Between rescans, a scan looks only at the paths that were notified
//! and at the files of active sources, and turns into a full one if that leaves any doubt.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use spoolship_crds::StartAt;
use spoolship_spool::Result;

use super::copies::Originals;
use super::missed_rotations::Rotations;
use super::walk::{Match, Walk, record_error};
use super::{Selection, Sources};
use crate::input::tail::context::{Context, Probe};
use crate::input::tail::handle::{FileId, Stat};
use crate::input::tail::log_file::{Location, LogFile};
use crate::input::tail::position::SourceKey;
use crate::input::tail::siblings::rotated_from;
use crate::input::tail::source::Source;
use crate::input::tail::text::Charset;
use crate::input::tail::watcher::{Target, Watcher};

const FILE_CLOCK_SLACK_NS: i64 = 20_000_000;
/// How often a possible copy, or a path that was rotated, is looked at again.
const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A source, and the number of one of its files.
type FileRef = (SourceKey, u64);

#[derive(Default)]
pub struct GlobScanner {
    /// Whether a full scan is due.
    pub stale: bool,
    /// The paths where something was added, renamed or deleted since the last scan.
    changed: BTreeSet<PathBuf>,
    /// Whether the last scan accounted for every known file, so that the next can be partial.
    is_in_step: bool,
    recheck_at: Option<Instant>,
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
    /// The active sources' files that have not been seen yet, by inode.
    unseen: HashMap<u64, Vec<FileRef>>,
    /// Whether every folder could be listed, and every file stayed put.
    complete: bool,
}

impl GlobScanner {
    /// Takes a notification, unless it is of something that no input could read.
    pub fn path_changed(&mut self, path: PathBuf, is_folder: bool, selection: &Selection) {
        let matches = |path: &Path| selection.glob_input(path).is_some();
        let leads_to_matches = selection.may_lead_to_matches(&path);
        if leads_to_matches && !is_folder && path.is_dir() {
            // It is a link to a folder, and only a walk from the top can tell whether it loops.
            self.stale = true;
        } else if matches(&path)
            || (leads_to_matches && is_folder)
            || rotated_from(&path).is_some_and(|original| matches(&original))
        {
            self.changed.insert(path);
        }
    }

    /// When a scan is due even if nothing is notified.
    pub fn recheck_at(&self) -> Option<Instant> {
        self.recheck_at
    }

    pub fn scan(
        &mut self,
        selection: &Selection,
        sources: &mut Sources,
        watcher: &mut Watcher,
        context: &mut Context,
    ) -> Result<()> {
        let needs_listing = |source: &Source| source.container.is_none() && source.needs_listing;
        let is_due = self.stale
            || !self.changed.is_empty()
            || self.recheck_at.is_some_and(|at| at <= context.now)
            || sources.active().any(needs_listing);
        if !is_due {
            return Ok(());
        }
        self.stale |= context.once || !self.is_in_step;
        if !self.stale {
            self.make_passes(false, selection, sources, watcher, context)?;
        }
        if std::mem::take(&mut self.stale) {
            self.make_passes(true, selection, sources, watcher, context)?;
        }
        self.changed.clear();
        for source in sources.active_mut().filter(|s| s.container.is_none()) {
            // One that has only just been found truncated is still to be searched after.
            source.needs_listing =
                source.truncated.is_some() && source.input().is_some() && !source.files.is_empty();
            source.due = Some(context.now);
        }
        let is_waiting = !self.deferred.is_empty() || self.rotations.searching().next().is_some();
        self.recheck_at = (is_waiting && !context.once).then_some(context.now + RECHECK_INTERVAL);
        Ok(())
    }

    fn make_passes(
        &mut self,
        is_full: bool,
        selection: &Selection,
        sources: &mut Sources,
        watcher: &mut Watcher,
        context: &mut Context,
    ) -> Result<()> {
        let mut missing_before = HashSet::new();
        // A file that is renamed during a pass can be missed by it, but not by two.
        for _ in 0..2 {
            let paths = if is_full {
                sources.activate_all();
                context.followed.clear();
                None
            } else {
                Some(self.paths_to_visit(sources))
            };
            self.rotations.note_newest(sources);
            let Walk {
                matches, complete, ..
            } = Walk::run(paths.as_ref(), selection, watcher, context);
            let mut scan = Scan::new(selection, sources, watcher, context, complete);
            let new: Vec<_> = matches
                .into_iter()
                .filter_map(|found| scan.recognise(found))
                .collect();
            let missing = scan.look_beside();
            let needs_full_scan = !is_full && scan.leaves_doubt(&new, &missing);
            // The renames that this pass has seen would be no news to the next.
            self.rotations
                .catch_up(selection, scan.sources, scan.context)?;
            if needs_full_scan {
                self.stale = true;
                return Ok(());
            }
            self.add_new(&mut scan, new)?;
            self.is_in_step = scan.complete && missing.is_subset(&missing_before);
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
        Ok(())
    }

    /// The paths of a partial scan. It activates the sources that may have files at them.
    fn paths_to_visit(&self, sources: &mut Sources) -> BTreeSet<PathBuf> {
        let deferred = self.deferred.values().map(|(found, ..)| found.path.clone());
        let searched = self.rotations.searching().map(|key| key.path().to_owned());
        let notified = self.changed.iter().cloned();
        let mut pending: Vec<_> = notified.chain(deferred).chain(searched).collect();
        let mut paths = BTreeSet::new();
        loop {
            for path in pending.drain(..) {
                sources.activate_under(&path);
                if let Some(original) = rotated_from(&path) {
                    sources.activate(&SourceKey::Path(original));
                }
                paths.insert(path);
            }
            for source in sources.active().filter(|s| s.container.is_none()) {
                let locations = source.files.iter().filter_map(|f| f.location.as_ref());
                let own = locations.map(|at| &*at.path).chain([source.key.path()]);
                pending.extend(own.filter(|it| !paths.contains(*it)).map(Path::to_owned));
            }
            if pending.is_empty() {
                return paths;
            }
        }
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
        complete: bool,
    ) -> Self {
        let mut unseen: HashMap<u64, Vec<FileRef>> = HashMap::new();
        for source in sources.active().filter(|source| source.container.is_none()) {
            for file in &source.files {
                let known = unseen.entry(file.position.inode).or_default();
                known.push((source.key.clone(), file.number));
                if let Some(at) = &file.location {
                    context.followed.remove(&at.stat.id);
                }
            }
        }
        Self {
            selection,
            sources,
            watcher,
            context,
            unseen,
            complete,
        }
    }

    /// Whether a file may have been moved from or to a place that a partial scan has not seen.
    fn leaves_doubt(&mut self, new: &[Match], missing: &HashSet<FileRef>) -> bool {
        let is_followed = |found: &Match| self.context.followed.contains(&found.stat.id);
        let may_exist = |known| file_mut(self.sources, known).is_some_and(|f| !is_deleted(f));
        new.iter().any(is_followed) || missing.iter().any(may_exist)
    }

    fn probe(&mut self, found: &Match) -> Option<Probe> {
        let probe = self.context.probe(&found.path, found.stat, false);
        probe.unwrap_or_else(|error| {
            self.complete &= record_error(found.input, &found.path, &error, self.context);
            // A file that stays forbidden is no reason to poll all the others.
            self.watcher.has_blind_spots |= error.kind() != std::io::ErrorKind::PermissionDenied;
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
        // The folders to list, each with an input that has files in it.
        let mut folders = HashMap::new();
        for known in &unseen {
            let source = self.sources.get_mut(&known.0);
            let input = source.and_then(|source| source.input()).unwrap_or(0);
            let Some(file) = file_mut(self.sources, known).filter(|f| !is_deleted(f)) else {
                continue;
            };
            let folder = file.position.path().parent().map(Path::to_owned);
            if let Some(path) = file.location.as_ref().map(|at| at.path.clone()) {
                self.claim_unmatched(input, path);
            }
            let inode = file_mut(self.sources, known).map(|file| file.position.inode);
            let still_unseen = inode.and_then(|inode| self.unseen.get(&inode));
            if still_unseen.is_some_and(|files| files.contains(known)) {
                folders.extend(folder.map(|folder| (folder, input)));
            }
        }
        for (folder, input) in folders {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                if !self.sources.is_idle(&SourceKey::Path(entry.path())) {
                    self.claim_unmatched(input, entry.path());
                }
            }
        }
        let mut missing: HashSet<FileRef> = self.unseen.values().flatten().cloned().collect();
        missing.retain(|known| {
            file_mut(self.sources, known).is_some_and(|f| f.location.is_some() || !f.searched)
        });
        missing
    }

    /// If an unseen file is at this path, which the walk did not match, notes that.
    fn claim_unmatched(&mut self, input: usize, path: PathBuf) {
        if let Ok(Some(stat)) = Stat::at(&path)
            && self
                .unseen
                .get(&stat.id.inode)
                .is_some_and(|known| !known.is_empty())
        {
            self.claim(&Match { input, path, stat }, false);
        }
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
            self.context
                .read_failed(Some(found.input), &found.path, &error);
        }
    }
}

/// Whether the file is known to have no name left, which only its descriptor can tell.
fn is_deleted(file: &LogFile) -> bool {
    file.current_stat().is_some_and(|stat| stat.deleted)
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
