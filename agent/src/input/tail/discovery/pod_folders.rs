//! Finds containers' log folders under kubelet's root.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{FolderStamp, Selection, Sources, is_gone};
use crate::input::tail::context::Context;
use crate::input::tail::position::SourceKey;
use crate::input::tail::source::Source;
use crate::input::tail::watcher::{Target, Watcher};

#[derive(Default)]
pub struct PodFolders {
    /// The pods' folders that have not changed since they were listed.
    settled: HashMap<PathBuf, Option<FolderStamp>>,
    stale: bool,
}

impl PodFolders {
    pub fn root_changed(&mut self) {
        self.stale = true;
    }

    pub fn pod_changed(&mut self, folder: &Path) {
        self.settled.remove(folder);
        self.stale = true;
    }

    /// Forgets the folders that may have changed unnoticed, or else `all`.
    pub fn forget_changed(&mut self, all: bool) {
        self.settled
            .retain(|folder, stamp| !all && stamp.is_some_and(|stamp| stamp.still_fits(folder)));
        self.stale = true;
    }

    /// Adds a source for each new container, and marks those whose pod's folder has changed.
    pub fn scan(
        &mut self,
        selection: &Selection,
        sources: &mut Sources,
        watcher: &mut Watcher,
        context: &mut Context,
    ) {
        if !std::mem::take(&mut self.stale) {
            return;
        }
        for (_, rule) in &selection.containers {
            watcher.watch(&rule.root, Target::PodRoot);
            if !rule.root.exists() {
                context.cannot_read(&rule.root, &"there is no such folder");
            }
            for pod in subfolders(&rule.root, context).0 {
                if self.settled.contains_key(&pod) {
                    continue;
                }
                watcher.watch(&pod, Target::Pod(pod.clone()));
                let stamp = FolderStamp::of(&pod);
                let (folders, is_final) = subfolders(&pod, context);
                self.settled.insert(pod, stamp.filter(|_| is_final));
                for folder in folders {
                    if !selection.may_read_container(&folder) {
                        continue;
                    }
                    let key = SourceKey::Container(folder.clone());
                    watcher.watch(&folder, Target::Source(key.clone()));
                    let source = sources.entry(key.clone()).or_insert_with(|| {
                        let mut source = Source::new(key);
                        source.reconsider(selection, context);
                        source
                    });
                    source.needs_listing = true;
                }
            }
        }
    }
}

/// Also whether that is the answer for as long as the folder itself does not change.
fn subfolders(folder: &Path, context: &mut Context) -> (Vec<PathBuf>, bool) {
    let entries = match fs::read_dir(folder) {
        Ok(entries) => entries,
        Err(error) => {
            if !is_gone(&error) {
                context.cannot_read(folder, &error);
            }
            return (Vec::new(), false);
        }
    };
    let (mut folders, mut is_final) = (Vec::new(), true);
    for entry in entries {
        match entry.and_then(|entry| Ok((entry.file_type()?, entry.path()))) {
            Ok((kind, path)) => {
                is_final &= !kind.is_symlink();
                folders.extend((kind.is_dir() || path.is_dir()).then_some(path));
            }
            Err(_) => is_final = false,
        }
    }
    (folders, is_final)
}
