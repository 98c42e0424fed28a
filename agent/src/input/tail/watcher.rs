//! File notification. It only says where to look; listings and reads find out what happened.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};

use super::position::SourceKey;
use crate::logging::Throttle;

/// A folder that has this many writes between two drains is cheaper to poll, for its writer too.
const MUTING_WRITES: u32 = 8;

const LAYOUT: WatchMask = WatchMask::CREATE
    .union(WatchMask::DELETE)
    .union(WatchMask::MOVE)
    .union(WatchMask::MOVE_SELF);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The folder that holds all pods' folders.
    PodRoot(PathBuf),
    Pod(PathBuf),
    /// A folder that a glob reaches into, or the nearest one above it while that is missing.
    GlobFolder(PathBuf),
    /// A container's folder, or a file of a `files` input.
    Source(SourceKey),
}

pub enum Change<'a> {
    Written(&'a SourceKey),
    /// A container is written to so often that its writes are no longer reported. It has to be
    /// polled until its folder is watched again, and other changes may have been missed just now.
    Muted(&'a SourceKey),
    /// A container's runtime has begun a log file.
    Begun(&'a SourceKey),
    /// Something was added, renamed or deleted.
    Rearranged {
        target: &'a Target,
        /// The entry's name in the watched folder. `None` for the watched thing itself.
        name: Option<&'a OsStr>,
        is_folder: bool,
    },
    /// Notifications were dropped.
    Unknown,
}

pub struct Watcher {
    inotify: Option<Inotify>,
    targets: HashMap<WatchDescriptor, Vec<Target>>,
    /// Whether something that should be watched is not, so that only a rescan can see it.
    pub has_blind_spots: bool,
    warnings: Throttle,
}

impl Watcher {
    pub fn new(enabled: bool) -> Self {
        let inotify = enabled
            .then(Inotify::init)
            .transpose()
            .unwrap_or_else(|error| {
                tracing::warn!("polling files, since inotify is not available: {error}");
                None
            });
        Self {
            inotify,
            targets: HashMap::new(),
            has_blind_spots: false,
            warnings: Throttle::default(),
        }
    }

    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(Inotify::as_fd)
    }

    /// Watch before listing, so that no change falls between the two.
    pub fn watch(&mut self, path: &Path, target: Target) {
        let Some(inotify) = &mut self.inotify else {
            self.has_blind_spots = true;
            return;
        };
        let mask = match target {
            Target::Source(SourceKey::Container(_)) => LAYOUT | WatchMask::MODIFY,
            // Deleting an open file shows only as a change of its link count.
            Target::Source(SourceKey::Path(_)) => LAYOUT | WatchMask::MODIFY | WatchMask::ATTRIB,
            _ => LAYOUT,
        };
        match inotify.watches().add(path, mask | WatchMask::MASK_ADD) {
            Ok(descriptor) => {
                let targets = self.targets.entry(descriptor).or_default();
                if !targets.contains(&target) {
                    targets.push(target);
                }
            }
            Err(error) => {
                if error.kind() == io::ErrorKind::StorageFull {
                    self.warnings
                        .warn("polling some files: raise fs.inotify.max_user_watches");
                }
                // If a pod's or a container's folder comes back, the watch above it sees that.
                let is_kubelets_folder = match &target {
                    Target::Pod(_) => true,
                    Target::Source(SourceKey::Container(folder)) => folder == path,
                    _ => false,
                };
                let is_gone = error.kind() == io::ErrorKind::NotFound;
                self.has_blind_spots |= !(is_kubelets_folder && is_gone);
            }
        }
    }

    /// Stops watching for sources that are over.
    pub fn retain_sources(&mut self, exists: impl Fn(&SourceKey) -> bool) {
        let Some(inotify) = &mut self.inotify else {
            return;
        };
        self.targets.retain(|descriptor, targets| {
            targets.retain(|target| !matches!(target, Target::Source(key) if !exists(key)));
            if targets.is_empty() {
                // The kernel may have removed it already.
                let _ = inotify.watches().remove(descriptor.clone());
            }
            !targets.is_empty()
        });
    }

    /// Reports what has happened since the last call. Returns whether anything has.
    pub fn drain(&mut self, buffer: &mut [u8], mut report: impl FnMut(Change<'_>)) -> bool {
        let Some(inotify) = &mut self.inotify else {
            return false;
        };
        let mut any = false;
        let (mut writes_by_watch, mut busy_folders) = (HashMap::<_, u32>::new(), Vec::new());
        // Bounded, so that a flood of writes cannot keep the tailer from reading them.
        for _ in 0..8 {
            let Ok(events) = inotify.read_events(buffer) else {
                break;
            };
            any = true;
            for event in events {
                if event.mask.contains(EventMask::Q_OVERFLOW) {
                    report(Change::Unknown);
                }
                if event.mask == EventMask::MODIFY {
                    let id = event.wd.get_watch_descriptor_id();
                    let writes = writes_by_watch.entry(id).or_default();
                    *writes += 1;
                    // Not a file's own watch: once renamed, no path would lead back to it.
                    if *writes == MUTING_WRITES && event.name.is_some() {
                        busy_folders.push(event.wd.clone());
                    }
                    if *writes > 1 {
                        continue;
                    }
                }
                let is_new_log = event.mask == EventMask::CREATE
                    && event
                        .name
                        .is_some_and(|name| name.as_encoded_bytes().ends_with(b".log"));
                for target in self.targets.get(&event.wd).into_iter().flatten() {
                    report(match target {
                        Target::Source(key) if event.mask == EventMask::MODIFY => {
                            Change::Written(key)
                        }
                        _ if event.mask == EventMask::MODIFY => continue,
                        Target::Source(key @ SourceKey::Container(_)) if is_new_log => {
                            Change::Begun(key)
                        }
                        target => Change::Rearranged {
                            target,
                            name: event.name,
                            is_folder: event.name.is_none()
                                || event.mask.contains(EventMask::ISDIR),
                        },
                    });
                }
                if event.mask.contains(EventMask::IGNORED) {
                    self.targets.remove(&event.wd);
                }
            }
        }
        for folder in &busy_folders {
            self.mute(folder, &mut report);
        }
        any
    }

    fn mute(&mut self, folder: &WatchDescriptor, report: &mut impl FnMut(Change<'_>)) {
        let sources = |folder| {
            let targets = self.targets.get(folder).into_iter().flatten();
            targets.filter_map(|target| match target {
                Target::Source(key) => Some(key),
                _ => None,
            })
        };
        let (Some(inotify), Some(key)) = (&mut self.inotify, sources(folder).next()) else {
            return;
        };
        // The path may lead to another folder by now, and then that is the one that was muted.
        let Ok(muted) = inotify.watches().add(key.path(), LAYOUT) else {
            return;
        };
        sources(&muted).for_each(|key| report(Change::Muted(key)));
        // If it had no targets, the next rescan removes the watch or gives it some.
        self.targets.entry(muted).or_default();
    }
}
