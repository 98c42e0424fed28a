//! Finds the files that came and went at a followed path between two looks.
//!
//! A glob such as `*.log` does not match `app.log.1`, yet after two rotations that is where a
//! whole file of lines is.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use spoolship_spool::Result;

use super::{Selection, Sources};
use crate::input::tail::context::Context;
use crate::input::tail::handle::Stat;
use crate::input::tail::losses::Vanished;
use crate::input::tail::position::{FilePosition, SourceKey};
use crate::input::tail::siblings::{is_prefix_of, rotated_from};
use crate::input::tail::source::Source;

/// A listing that races with the next rotation can miss a file, so the search is kept up a while.
const SEARCH_TIME: Duration = Duration::from_secs(2);

/// What the file at a source's path was when it was last seen there.
#[derive(Clone)]
pub struct Seen {
    path: PathBuf,
    inode: u64,
    birth_ns: i64,
    modified_ns: i64,
    was_empty: bool,
}

impl From<&FilePosition> for Seen {
    fn from(position: &FilePosition) -> Self {
        Self {
            path: position.path().to_owned(),
            inode: position.inode,
            birth_ns: position.birth_ns,
            modified_ns: position.modified_ns,
            was_empty: position.head_len == 0,
        }
    }
}

#[derive(Default)]
pub struct Rotations {
    /// The newest file of each active source before the current scan.
    newest: Vec<(SourceKey, Seen)>,
    /// The files that have lately been rotated, oldest first, and until when to search after them.
    searches: HashMap<SourceKey, Vec<(Seen, Instant)>>,
    has_scanned: bool,
}

impl Rotations {
    pub fn note_newest(&mut self, sources: &Sources) {
        let plain = sources
            .active()
            .filter(|s| s.container.is_none() && s.input().is_some());
        self.newest = plain
            .filter_map(|s| Some((s.key.clone(), (&s.files.last()?.position).into())))
            .collect();
    }

    /// The sources whose rotated files are still being searched for.
    pub fn searching(&self) -> impl Iterator<Item = &SourceKey> {
        self.searches.keys()
    }

    /// To be called once every known file has been looked for.
    pub fn catch_up(
        &mut self,
        selection: &Selection,
        sources: &mut Sources,
        context: &mut Context,
    ) -> Result<()> {
        let after_downtime = !std::mem::replace(&mut self.has_scanned, true);
        for (key, newest) in std::mem::take(&mut self.newest) {
            // A file that was first seen under a rotated name leaves the search to its original,
            // whose source alone can tell a missed file from a copy of its own.
            let original = rotated_from(key.path()).map(SourceKey::Path);
            let has_original = original.is_some_and(|original| sources.contains_key(&original));
            let Some(source) = sources.get_mut(&key) else {
                continue;
            };
            if after_downtime {
                source.check_for_truncation(false, context)?;
            }
            let stayed = source.files.iter().any(|file| {
                let now = &file.position;
                // A file that was empty shows no sign of a copytruncate.
                let may_be_truncated =
                    after_downtime && newest.was_empty && now.modified_ns != newest.modified_ns;
                (now.inode, now.path()) == (newest.inode, &newest.path)
                    && context.is_followed(file)
                    && !may_be_truncated
            });
            if let Some(seen) = source.truncated.take().or((!stayed).then_some(newest))
                && !has_original
            {
                self.searches
                    .entry(key)
                    .or_default()
                    .push((seen, context.now + SEARCH_TIME));
            }
        }
        let mut listings = HashMap::new();
        for (key, searches) in &mut self.searches {
            if let (Some(source), Some((seen, _))) = (sources.get_mut(key), searches.first()) {
                // The newest file may have been known only under a rotated name.
                let original = rotated_from(&seen.path).filter(|_| seen.path != key.path());
                let original = original.unwrap_or_else(|| seen.path.clone());
                let folder = original.parent().unwrap_or(&original).to_owned();
                let listing = listings
                    .entry(folder)
                    .or_insert_with_key(|folder| list_rotated(folder));
                let mut paths = listing.get(&original).cloned().unwrap_or_default();
                paths.retain(|path| !selection.excludes(source.input(), path));
                add_missed(source, &original, seen, paths, after_downtime, context)?;
            }
            searches.retain(|(_, until)| context.now < *until);
        }
        self.searches.retain(|_, searches| !searches.is_empty());
        Ok(())
    }
}

/// The rotated files of a folder, by the path that each was rotated from.
fn list_rotated(folder: &Path) -> HashMap<PathBuf, Vec<PathBuf>> {
    let mut rotated: HashMap<_, Vec<_>> = HashMap::new();
    for path in fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        let is_gzip = path.extension().is_some_and(|extension| extension == "gz");
        if let Some(original) = rotated_from(&if is_gzip {
            path.with_extension("")
        } else {
            path.clone()
        }) {
            rotated.entry(original).or_default().push(path);
        }
    }
    rotated
}

fn add_missed(
    source: &mut Source,
    original: &Path,
    seen: &Seen,
    paths: Vec<PathBuf>,
    after_downtime: bool,
    context: &mut Context,
) -> Result<()> {
    // File times are coarse, so two fast renames can leave two files with the same one.
    let is_renamed = source
        .files
        .iter()
        .any(|f| f.position.inode == seen.inode && f.position.path() != seen.path);
    let is_later = |stat: &Stat| {
        let ties =
            is_renamed && stat.modified_ns == seen.modified_ns && stat.id.birth_ns > seen.birth_ns;
        ties || (stat.modified_ns > seen.modified_ns && stat.id.birth_ns >= seen.birth_ns)
    };
    let is_known = |stat: &Stat| {
        context.followed.contains(&stat.id) || source.files.iter().any(|f| f.has_inode_of(*stat))
    };
    let mut missed: Vec<_> = paths
        .into_iter()
        .filter_map(|path| Some((Stat::at(&path).ok()??, path)))
        .collect();
    missed.retain(|(stat, _)| is_later(stat) && !is_known(stat));
    missed.sort_by_key(|(stat, _)| (stat.modified_ns, stat.id.birth_ns));
    for (stat, path) in missed {
        let Ok(Some(mut probe)) = context.probe(&path, stat, false) else {
            continue;
        };
        if probe.looks_gzipped() {
            // Had the file held anything, its own disappearance would have been counted.
            if after_downtime && seen.was_empty {
                source.lose(
                    &Vanished::gap(&path, "was compressed before it was read"),
                    context,
                );
            }
            continue;
        }
        // A copy whose original is not truncated yet holds nothing that the original does not.
        let is_copy = is_prefix_of(&mut probe, original, context);
        if is_copy
            || !source.check_for_truncation(true, context)?
            || context.followed.contains(&stat.id)
        {
            continue;
        }
        context.followed.insert(stat.id);
        let file = source.add_file(context.now);
        file.wanted = false;
        file.adopt(probe, &path, context);
        if let Some(live) = source
            .files
            .iter()
            .position(|f| f.position.path() == original && context.is_followed(f))
        {
            source.move_to_end(live);
        }
    }
    Ok(())
}
