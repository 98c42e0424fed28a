//! Finds the files that the globs match: all of them, or only those at some paths.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::selection::FilesRule;
use super::{Selection, is_gone};
use crate::input::tail::context::Context;
use crate::input::tail::handle::{FileId, Stat};
use crate::input::tail::watcher::{Target, Watcher};

pub struct Match {
    pub input: usize,
    pub path: PathBuf,
    pub stat: Stat,
}

pub struct Walk<'a> {
    selection: &'a Selection,
    watcher: &'a mut Watcher,
    context: &'a mut Context,
    ids: HashSet<FileId>,
    /// Every file that matches, once, with the first input that matches it.
    pub matches: Vec<Match>,
    /// Whether no error has hidden files that may be there.
    pub complete: bool,
}

impl<'a> Walk<'a> {
    /// Looks at and under `paths`, or with `None` everywhere.
    pub fn run(
        paths: Option<&BTreeSet<PathBuf>>,
        selection: &'a Selection,
        watcher: &'a mut Watcher,
        context: &'a mut Context,
    ) -> Self {
        let mut walk = Self {
            selection,
            watcher,
            context,
            ids: HashSet::new(),
            matches: Vec::new(),
            complete: true,
        };
        for (input, rule) in &selection.files {
            for (folder, depth) in &rule.walks {
                let is_whole = |path: &PathBuf| folder.starts_with(path);
                let Some(paths) = paths.filter(|paths| !paths.iter().any(is_whole)) else {
                    walk.watch_nearest(folder);
                    walk.descend(*input, rule, folder, *depth);
                    continue;
                };
                for path in paths {
                    let levels = path.strip_prefix(folder).map(|it| it.components().count());
                    if let Some(left) = levels.ok().and_then(|levels| depth.checked_sub(levels)) {
                        walk.descend(*input, rule, path, left);
                    }
                }
            }
        }
        walk
    }

    /// Watches the folder, or while it is missing the nearest one above it, to see it come.
    fn watch_nearest(&mut self, folder: &Path) {
        let nearest = || folder.ancestors().find(|it| it.symlink_metadata().is_ok());
        let watched = nearest().unwrap_or(folder);
        self.watcher
            .watch(watched, Target::GlobFolder(watched.to_owned()));
        self.watcher.has_blind_spots |= nearest() != Some(watched);
    }

    fn descend(&mut self, input: usize, rule: &FilesRule, start: &Path, depth: usize) {
        let mut entries = WalkDir::new(start)
            .max_depth(depth)
            .follow_links(true)
            .into_iter();
        while let Some(entry) = entries.next() {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => {
                    if let (Some(path), Some(error)) = (error.path(), error.io_error()) {
                        self.record_error(input, rule, path, error);
                    }
                    continue;
                }
            };
            let path = entry.path();
            if entry.file_type().is_dir() && entry.depth() < depth {
                if rule.may_lead_to_matches(path) {
                    self.watcher
                        .watch(path, Target::GlobFolder(path.to_owned()));
                } else {
                    entries.skip_current_dir();
                }
            } else if rule.matches(path) {
                match Stat::at(path) {
                    Ok(Some(stat)) if self.ids.insert(stat.id) => self.matches.push(Match {
                        // It may have appeared just after an earlier input was walked.
                        input: self.selection.glob_input(path).unwrap_or(input),
                        path: entry.into_path(),
                        stat,
                    }),
                    Ok(_) => {}
                    Err(error) => self.record_error(input, rule, path, &error),
                }
            }
        }
    }

    fn record_error(&mut self, input: usize, rule: &FilesRule, path: &Path, error: &io::Error) {
        if rule.matches(path) && is_gone(error) {
            let now = self.context.now;
            self.context.errors.record_dangling(input, path, now);
        } else if rule.matches(path) || rule.wants_folder(path) {
            self.complete &= record_error(input, path, error, self.context);
        }
    }
}

/// Records an error unless it only says that nothing is there. Returns whether a file that was
/// not found because of it may be taken for gone.
pub fn record_error(input: usize, path: &Path, error: &io::Error, context: &mut Context) -> bool {
    let is_link_loop = error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error());
    if is_gone(error) || is_link_loop {
        return true;
    }
    context.read_failed(Some(input), path, error);
    // A folder that stays forbidden must not keep positions of deleted files for ever.
    error.kind() == io::ErrorKind::PermissionDenied
}
