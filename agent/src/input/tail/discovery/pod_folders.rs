//! Finds containers' log folders under kubelet's root.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::{FolderStamp, Selection, Sources, is_gone};
use crate::input::tail::container::Container;
use crate::input::tail::context::Context;
use crate::input::tail::position::SourceKey;
use crate::input::tail::source::Source;
use crate::input::tail::watcher::{Target, Watcher};

const ROOT_FIX: &str = "set containers.root to kubelet's podLogsDir";

#[derive(Default)]
pub struct PodFolders {
    /// The pods' folders that have not changed since they were listed.
    settled: HashMap<PathBuf, Option<FolderStamp>>,
    /// The pods' folders that have to be listed.
    changed: BTreeSet<PathBuf>,
    /// Whether the roots have to be listed.
    stale: bool,
}

impl PodFolders {
    pub fn root_changed(&mut self) {
        self.stale = true;
    }

    pub fn pod_changed(&mut self, folder: &Path) {
        self.settled.remove(folder);
        self.changed.insert(folder.to_owned());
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
        if std::mem::take(&mut self.stale) {
            for (input, rule) in &selection.containers {
                watcher.watch(&rule.root, Target::PodRoot(rule.root.clone()));
                let mut pods = list_root(*input, &rule.root, selection.is_in_cluster, context);
                pods.retain(|pod| !self.settled.contains_key(pod));
                self.changed.extend(pods);
            }
        }
        for pod in std::mem::take(&mut self.changed) {
            if !pod.is_dir() {
                continue;
            }
            watcher.watch(&pod, Target::Pod(pod.clone()));
            let stamp = FolderStamp::of(&pod);
            let (folders, is_final) = subfolders(&pod).unwrap_or_else(|error| {
                if !is_gone(&error) {
                    context.read_failed(selection.input_of_pod(&pod), &pod, &error);
                }
                (Vec::new(), false)
            });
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

/// The folders in an input's root. A root that cannot be the right one is the input's error.
fn list_root(
    input: usize,
    root: &Path,
    is_in_cluster: bool,
    context: &mut Context,
) -> Vec<PathBuf> {
    // A folder whose names can be listed may still refuse all access to what is in it.
    let listed = fs::metadata(root.join(".")).and_then(|_| subfolders(root));
    match listed {
        Ok((pods, _)) => {
            // A wrong root is mounted as an empty folder. The right one has the agent's own pod.
            if is_in_cluster && !pods.iter().any(|pod| Container::pod_at(pod).is_some()) {
                let message =
                    format!("{root:?} holds no pod's logs, not even the agent's own; {ROOT_FIX}");
                context.errors.record(input, root, message, context.now);
            }
            pods
        }
        Err(error) => {
            let error = match is_gone(&error) {
                true => io::Error::other(format!("there is no such folder; {ROOT_FIX}")),
                false => error,
            };
            context.read_failed(Some(input), root, &error);
            Vec::new()
        }
    }
}

/// Also whether that is the answer for as long as the folder itself does not change.
fn subfolders(folder: &Path) -> io::Result<(Vec<PathBuf>, bool)> {
    let (mut folders, mut is_final) = (Vec::new(), true);
    for entry in fs::read_dir(folder)? {
        match entry.and_then(|entry| Ok((entry.file_type()?, entry.path()))) {
            Ok((kind, path)) => {
                is_final &= !kind.is_symlink();
                folders.extend((kind.is_dir() || path.is_dir()).then_some(path));
            }
            Err(_) => is_final = false,
        }
    }
    Ok((folders, is_final))
}
