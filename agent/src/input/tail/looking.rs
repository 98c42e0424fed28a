//! Decides where to look for changes: by notification, by polling, and by the periodic rescan.

use std::time::{Duration, Instant};

use spoolship_spool::Result;

use super::discovery::list_log_folder;
use super::log_file::LogFile;
use super::source::Source;
use super::watcher::{Change, Target};
use super::{Tailer, limits};

/// A busy container is polled until it has been quiet for this long.
pub(super) const POLLING_LINGERS: Duration = Duration::from_millis(300);
/// The safety net under file notification, and its stand-in where there is none.
pub(super) const RESCAN: Duration = Duration::from_secs(5);
const BLIND_RESCAN: Duration = Duration::from_millis(500);

impl Tailer {
    /// Learns what has changed on disk. Returns whether to look again in a tick.
    pub(super) fn discover(&mut self) -> Result<bool> {
        let now = self.context.now;
        let (mut is_busy, overflowed) = self.take_notifications();
        let is_rescan = overflowed || self.full_rescan_at().is_some_and(|at| at <= now);
        if is_rescan {
            self.begin_rescan(overflowed || self.watcher.has_blind_spots);
        }
        self.take_pod_changes();

        let Self {
            selection,
            sources,
            watcher,
            context,
            ..
        } = self;
        self.pod_folders.scan(selection, sources, watcher, context);
        for source in sources.active_mut() {
            if source.is_polled {
                (source.touched, is_busy) = (true, true);
                if source.is_quiet_for(POLLING_LINGERS, now) {
                    watcher.watch(source.key.path(), Target::Source(source.key.clone()));
                    source.is_polled = false;
                }
            }
            if source.touched {
                source.refresh(now);
            }
            if source.needs_listing && source.container.is_some() {
                list_log_folder(source, watcher, context);
            }
        }
        self.globs.scan(selection, sources, watcher, context)?;
        limits::close_quiet_files(sources, context);
        for source in sources.active_mut() {
            source.drop_finished_files(context)?;
        }
        if is_rescan {
            context.errors.publish(&context.board.inputs, now);
        }
        Ok(is_busy)
    }

    /// Chooses the input again for each container that the API server has had news of.
    fn take_pod_changes(&mut self) {
        let Some(pods) = self.context.pods.clone() else {
            return;
        };
        let seen = std::mem::replace(&mut self.pods_generation, pods.generation());
        if seen == self.pods_generation {
            return;
        }
        let has_changed = |source: &Source| {
            let container = source.container.as_ref();
            container.is_some_and(|container| container.has_changed_since(seen, &pods))
        };
        self.sources.activate_containers(has_changed);
        for source in self.sources.active_mut().filter(|it| has_changed(it)) {
            source.reconsider(&self.selection, &mut self.context);
        }
    }

    /// Returns whether any came, and whether some were dropped.
    fn take_notifications(&mut self) -> (bool, bool) {
        let mut overflowed = false;
        let notified = self.watcher.drain(&mut self.buffer, |change| match change {
            Change::Unknown => overflowed = true,
            Change::Written(key) => self
                .sources
                .get_mut(key)
                .into_iter()
                .for_each(|s| s.touched = true),
            Change::Muted(key) => {
                if let Some(source) = self.sources.get_mut(key) {
                    source.refresh(self.context.now);
                    (source.is_polled, source.needs_listing) = (true, true);
                }
            }
            Change::Begun(key) => {
                if let Some(source) = self.sources.get_mut(key) {
                    (source.needs_listing, source.has_new_file) = (true, true);
                }
            }
            Change::Rearranged {
                target,
                name,
                is_folder,
            } => match (target, name) {
                (Target::Source(key), _) => {
                    if let Some(source) = self.sources.get_mut(key) {
                        source.needs_listing = true;
                    }
                }
                (Target::PodRoot(_), None) => self.pod_folders.root_changed(),
                (Target::PodRoot(root), Some(name)) => {
                    self.pod_folders.pod_changed(&root.join(name))
                }
                (Target::Pod(folder), _) => self.pod_folders.pod_changed(folder),
                (Target::GlobFolder(folder), _) => {
                    let path = name.map_or_else(|| folder.clone(), |name| folder.join(name));
                    self.globs.path_changed(path, is_folder, &self.selection);
                }
            },
        });
        (notified, overflowed)
    }

    /// When to look at the disk even if nothing is notified.
    pub(super) fn rescan_at(&self) -> Option<Instant> {
        let times = [self.full_rescan_at(), self.globs.recheck_at()];
        times.into_iter().flatten().min()
    }

    fn full_rescan_at(&self) -> Option<Instant> {
        let interval = if self.watcher.has_blind_spots || self.context.errors.has_unconfirmed() {
            BLIND_RESCAN
        } else {
            RESCAN
        };
        match self.rescanned_at {
            None => Some(self.context.now),
            Some(at) => (!self.context.once).then_some(at + interval),
        }
    }

    /// Unless it is `thorough`, kubelet's folders are listed only if their times have changed.
    fn begin_rescan(&mut self, thorough: bool) {
        self.rescanned_at = Some(self.context.now);
        self.watcher.has_blind_spots = false;
        self.watcher
            .retain_sources(|key| self.sources.contains_key(key));
        self.pod_folders.forget_changed(thorough);
        self.globs.stale = true;
        for source in self.sources.values_mut() {
            source.renew_counters(&self.context);
            for file in &mut source.files {
                file.refresh_if_gone(self.context.now);
            }
            let stamp = source.folder_stamp.filter(|_| !thorough);
            match stamp.is_some_and(|stamp| stamp.still_fits(source.key.path())) {
                true => source.refresh_all(self.context.now),
                false => source.needs_listing = true,
            }
        }
    }

    /// While nothing is read, a copytruncate must still be met before the next one hides it.
    pub(super) fn catch_truncations(&mut self) -> Result<()> {
        let mut plain = self
            .sources
            .active_mut()
            .filter(|s| s.container.is_none() && s.input().is_some());
        plain.try_for_each(|source| {
            if self.context.once {
                source.files.iter_mut().for_each(LogFile::note_shrinking);
            }
            source
                .check_for_truncation(false, &mut self.context)
                .map(drop)
        })
    }
}
