//! Matches the files in one container's folder to those that its source knows.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::links::{link_target, linked_files};
use super::{FolderStamp, is_gone};
use crate::input::tail::container::LogName;
use crate::input::tail::context::{Context, Probe};
use crate::input::tail::handle::Stat;
use crate::input::tail::log_file::{Location, LogFile};
use crate::input::tail::losses::Vanished;
use crate::input::tail::source::{Source, restart_of};
use crate::input::tail::watcher::{Target, Watcher};

/// A rotation can move a file between the listing and the look at it.
const ATTEMPTS: usize = 4;

/// With this many files, kubelet by default deletes one at each rotation.
const KUBELET_MAX_FILES: usize = 5;

/// What a listing found, file by file. Each has its name in the folder, or that of the link to it.
enum Sighting {
    Known(usize, Location, PathBuf),
    Opened(Probe, PathBuf),
}

pub fn list_log_folder(source: &mut Source, watcher: &mut Watcher, context: &mut Context) {
    let folder = source.key.path().to_owned();
    source.folder_stamp = None;
    for _ in 0..ATTEMPTS {
        let mut stamp = FolderStamp::of(&folder);
        let sightings = match fs::read_dir(&folder) {
            Ok(entries) => look(entries, &mut stamp, source, watcher, context).map(Some),
            // With the root itself missing, a mount is absent and nothing can be concluded.
            Err(error)
                if is_gone(&error) && !folder.ancestors().nth(2).is_some_and(Path::exists) =>
            {
                let closed = source.files.iter_mut().filter(|file| file.handle.is_none());
                closed.for_each(|file| file.searched = false);
                break;
            }
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) => Err(error),
        };
        match sightings {
            Ok(sightings) => {
                if let Some(container) = &mut source.container {
                    container.gone = sightings.is_none();
                }
                if std::mem::take(&mut source.has_new_file) && sightings.is_none() {
                    let gap = Vanished::gap(
                        "".as_ref(),
                        "was deleted just after a new file was made in it",
                    );
                    source.lose(&gap, context);
                }
                source.folder_stamp = stamp.filter(|_| sightings.is_some());
                reconcile(source, sightings.unwrap_or_default(), context);
                break;
            }
            Err(error) if is_gone(&error) => {}
            Err(error) => {
                context.read_failed(source.input(), &folder, &error);
                break;
            }
        }
    }
    source.needs_listing = false;
    source.due = Some(context.now);
}

/// Drops the stamp if the folder has a link, whose target can change without it.
fn look(
    entries: fs::ReadDir,
    folder_stamp: &mut Option<FolderStamp>,
    source: &Source,
    watcher: &mut Watcher,
    context: &mut Context,
) -> io::Result<Vec<Sighting>> {
    let mut paths = entries
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    let mut sightings = Vec::new();
    for path in &paths {
        let Some(LogName { gzipped, stamp, .. }) = LogName::parse(name_of(path)) else {
            continue;
        };
        // Kubelet deletes the plain file just after its gzip is in place.
        if gzipped && paths.contains(&path.with_extension("")) {
            continue;
        }
        let is_link = path.is_symlink();
        folder_stamp.take_if(|_| is_link);
        let files = if is_link {
            // Docker's logs are elsewhere, and the folder's watch does not see them change.
            // Once their own folder has gone, a failed watch would only cause needless polling.
            let has_folder = |target: PathBuf| target.parent().is_some_and(Path::exists);
            if stamp.is_none() && link_target(path).is_some_and(has_folder) {
                watcher.watch(path, Target::Source(source.key.clone()));
            }
            linked_files(path, &source.files)?
        } else {
            Vec::from_iter(Stat::at(path)?.map(|stat| (path.clone(), stat)))
        };
        if let Some(input) = source.input().filter(|_| is_link && files.is_empty()) {
            context.errors.record_dangling(input, path, context.now);
        }
        let name = name_of(path);
        for (path, stat) in files {
            if let Some(index) = source.files.iter().position(|file| file.is_surely(stat)) {
                let location = Location {
                    path,
                    stat,
                    gzipped,
                };
                sightings.push(Sighting::Known(index, location, name.to_owned()));
            } else if source.input().is_some() || !source.files.is_empty() {
                let probe = context.probe(&path, stat, gzipped)?;
                sightings.extend(probe.map(|probe| Sighting::Opened(probe, name.to_owned())));
            }
        }
    }
    Ok(sightings)
}

fn reconcile(source: &mut Source, sightings: Vec<Sighting>, context: &mut Context) {
    let now = context.now;
    let mut listed = vec![false; source.files.len()];
    let mut opened = Vec::new();
    let known_run = source.files.iter().map(restart_of).max();
    for sighting in sightings {
        match sighting {
            Sighting::Known(index, location, name) => {
                source.files[index].locate(location, &name, now);
                listed[index] = true;
            }
            Sighting::Opened(probe, name) => opened.push((probe, name)),
        }
    }
    for (file, _) in source
        .files
        .iter_mut()
        .zip(&listed)
        .filter(|(_, listed)| !**listed)
    {
        // Held open, it may have grown since, and its gzip has to be recognised by its start.
        if file.handle.is_some() {
            file.refresh(now);
        }
    }
    for (probe, name) in opened {
        let candidates = (0..listed.len())
            .filter(|i| !listed[*i] && continues(&source.files[*i], &probe, &name));
        let file = match candidates.max_by_key(|i| source.files[*i].position.head_len) {
            Some(index) => {
                listed[index] = true;
                &mut source.files[index]
            }
            None if source.input().is_some() => source.add_file(now),
            None => continue,
        };
        file.adopt(probe, &name, context);
    }
    let mut run_with_survivor = None;
    for (file, listed) in source.files.iter_mut().zip(listed) {
        if listed {
            run_with_survivor = Some(restart_of(file));
        } else {
            file.leave_folder(now);
            // Kubelet deletes oldest first, so an empty file behind a survivor was only gzipped.
            file.size_is_stale &=
                file.position.head_len > 0 || run_with_survivor != Some(restart_of(file));
        }
    }
    sort_by_age(&mut source.files);
    count_unseen_files(source, known_run, context);
}

/// Counts a gap where files of runs after `known_run` may have come and gone during downtime.
fn count_unseen_files(source: &Source, known_run: Option<u32>, context: &mut Context) {
    let mut expected = known_run.map(|run| run.saturating_add(1));
    for run in source.files.chunk_by(|a, b| restart_of(a) == restart_of(b)) {
        let restart = restart_of(&run[0]);
        if Some(restart) <= known_run {
            continue;
        }
        let is_recent =
            context.last_write_ns.is_some() && run[0].first_time_ns > context.last_write_ns;
        if expected.is_some_and(|expected| restart > expected)
            || (is_recent && run.len() >= KUBELET_MAX_FILES)
        {
            let name = run[0].position.path();
            source.lose(
                &Vanished::gap(name, "may follow files that came and went unseen"),
                context,
            );
        }
        expected = Some(restart.saturating_add(1));
    }
}

fn sort_by_age(files: &mut [LogFile]) {
    // A stamp is in local time, and so can repeat or go back; a line's time cannot.
    let timed = files
        .iter()
        .all(|f| f.first_time_ns.is_some() || stamp_of(f).is_none());
    files.sort_by_cached_key(|file| {
        let is_live = stamp_of(file).is_none();
        let time = file.first_time_ns.filter(|_| timed && !is_live);
        let is_written = is_live && file.location.is_some();
        (
            restart_of(file),
            is_written,
            (time.is_none(), time),
            (is_live, stamp_of(file)),
            file.number,
        )
    });
}

fn stamp_of(file: &LogFile) -> Option<String> {
    LogName::parse(file.position.path())?
        .stamp
        .map(str::to_owned)
}

/// Whether the probed file is this one, or its gzip.
fn continues(file: &LogFile, probe: &Probe, name: &Path) -> bool {
    let same_run = LogName::parse(name).is_some_and(|n| n.restart == restart_of(file));
    let is_itself = file.has_inode_of(probe.stat) && file.handle.is_none();
    // Any gzip could be that of a file last seen empty, so none is taken for it.
    let is_its_gzip = probe.handle.gzipped && file.position.head_len > 0;
    let is_cut_short =
        is_itself && probe.stat.id.birth_ns != 0 && probe.stat.size < file.position.head_len.into();
    same_run
        && (is_cut_short || ((is_itself || is_its_gzip) && file.position.head_matches(&probe.head)))
}

fn name_of(path: &Path) -> &Path {
    path.file_name().map_or(path, Path::new)
}
