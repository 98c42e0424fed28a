//! Finds the files that came and went at a followed path while the agent was down.
//!
//! A glob such as `*.log` does not match `app.log.1`, yet after two rotations that is where a
//! whole file of lines is.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use spoolship_spool::Result;

use super::Sources;
use crate::input::tail::context::{Context, Probe};
use crate::input::tail::handle::Stat;
use crate::input::tail::position::{FilePosition, SourceKey};
use crate::input::tail::source::Source;

/// The newest file of each `files` source, as the last run left it.
pub struct LastSeen(Vec<(SourceKey, FilePosition)>);

impl LastSeen {
    pub fn of(sources: &Sources) -> Self {
        let plain = sources
            .values()
            .filter(|s| s.container.is_none() && s.input().is_some());
        Self(
            plain
                .filter_map(|s| Some((s.key.clone(), s.files.last()?.position.clone())))
                .collect(),
        )
    }

    /// To be called once every known file has been looked for.
    pub fn catch_up(self, sources: &mut Sources, context: &mut Context) -> Result<()> {
        let folders: HashSet<_> = self
            .0
            .iter()
            .filter_map(|(_, seen)| seen.path().parent())
            .collect();
        let mut rotated: HashMap<PathBuf, Vec<PathBuf>> = HashMap::new();
        for entry in folders
            .into_iter()
            .filter_map(|f| fs::read_dir(f).ok())
            .flatten()
            .flatten()
        {
            if let Some(original) = rotated_from(&entry.path()) {
                rotated.entry(original).or_default().push(entry.path());
            }
        }
        for (key, seen) in &self.0 {
            // The last run may have known the newest file only under a rotated name.
            let original = rotated_from(seen.path()).filter(|_| seen.path() != key.path());
            let original = original.unwrap_or_else(|| seen.path().to_owned());
            if let (Some(source), Some(paths)) = (sources.get_mut(key), rotated.get(&original)) {
                source.check_for_truncation(context)?;
                add_missed(source, &original, seen, paths, context);
            }
        }
        Ok(())
    }
}

fn add_missed(
    source: &mut Source,
    original: &Path,
    seen: &FilePosition,
    paths: &[PathBuf],
    context: &mut Context,
) {
    let mut missed: Vec<_> = (paths
        .iter()
        .filter_map(|path| Some((Stat::at(path).ok()??, path))))
    .filter(|(stat, _)| stat.modified_ns > seen.modified_ns && stat.id.birth_ns >= seen.birth_ns)
    .filter(|(stat, _)| !context.followed.contains(&stat.id))
    .collect();
    missed.sort_by_key(|(stat, _)| stat.modified_ns);
    let live_head = probe(original, context).map(|live| live.head);
    for (stat, path) in missed {
        // A copy whose original is not truncated yet holds nothing that the original does not.
        let is_new = |probe: &Probe| {
            !live_head
                .as_ref()
                .is_some_and(|live| live.starts_with(&probe.head))
        };
        if let Some(probe) = probe(path, context)
            .filter(is_new)
            .filter(|probe| !probe.looks_gzipped())
        {
            context.followed.insert(stat.id);
            let file = source.add_file(context.now);
            file.wanted = false;
            file.adopt(probe, path, context);
            if let Some(live) = source
                .files
                .iter()
                .position(|f| f.position.path() == original && f.location.is_some())
            {
                source.move_to_end(live);
            }
        }
    }
}

fn probe(path: &Path, context: &mut Context) -> Option<Probe> {
    context.probe(path, Stat::at(path).ok()??, false).ok()?
}

/// `app.log` for `app.log.2`, `app.log-20260102` and `app.log.2026-01-02`.
fn rotated_from(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?;
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | '-' | '_'));
    let suffix = &name[stem.len()..];
    let is_rotated =
        suffix.starts_with(['.', '-']) && suffix.ends_with(|c: char| c.is_ascii_digit());
    (is_rotated && !stem.is_empty()).then(|| path.with_file_name(stem))
}
