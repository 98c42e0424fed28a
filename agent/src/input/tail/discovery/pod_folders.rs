//! Finds containers' log folders under kubelet's root.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Selection, Sources, is_gone};
use crate::input::tail::context::Context;
use crate::input::tail::position::SourceKey;
use crate::input::tail::source::Source;
use crate::input::tail::watcher::{Target, Watcher};

#[derive(Default)]
pub struct PodFolders {
    /// The pods' folders that have not changed since they were listed.
    settled: HashSet<PathBuf>,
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

    pub fn forget_all(&mut self) {
        self.settled.clear();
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
            for pod in subfolders(&rule.root, context) {
                if !self.settled.insert(pod.clone()) {
                    continue;
                }
                watcher.watch(&pod, Target::Pod(pod.clone()));
                for folder in subfolders(&pod, context) {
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

fn subfolders(folder: &Path, context: &mut Context) -> Vec<PathBuf> {
    match fs::read_dir(folder) {
        Ok(entries) => entries
            .flatten()
            .filter(|entry| {
                entry
                    .file_type()
                    .is_ok_and(|kind| kind.is_dir() || entry.path().is_dir())
            })
            .map(|entry| entry.path())
            .collect(),
        Err(error) => {
            if !is_gone(&error) {
                context.cannot_read(folder, &error);
            }
            Vec::new()
        }
    }
}
