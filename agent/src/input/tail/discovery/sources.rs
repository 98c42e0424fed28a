//! All sources, with the idle ones set aside so that a step of the tailer costs nothing for them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use crate::input::tail::log_file::LogFile;
use crate::input::tail::position::SourceKey;
use crate::input::tail::source::Source;

/// Every way to change a source makes it active, so an idle one never has work waiting.
/// The exception is between [`Sources::pause`] and [`Sources::resume`], when nothing is read.
#[derive(Default)]
pub struct Sources {
    active: BTreeMap<SourceKey, Source>,
    idle: BTreeMap<SourceKey, Source>,
    is_paused: bool,
}

impl Sources {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn contains_key(&self, key: &SourceKey) -> bool {
        self.active.contains_key(key) || self.is_idle(key)
    }

    pub fn is_idle(&self, key: &SourceKey) -> bool {
        self.idle.contains_key(key)
    }

    pub fn get_mut(&mut self, key: &SourceKey) -> Option<&mut Source> {
        self.activate(key);
        self.active.get_mut(key)
    }

    pub fn entry(&mut self, key: SourceKey) -> Entry<'_, SourceKey, Source> {
        self.activate(&key);
        self.active.entry(key)
    }

    /// Every source, idle or not.
    pub fn values(&self) -> impl Iterator<Item = &Source> {
        self.active.values().chain(self.idle.values())
    }

    /// Every source. Taking the first makes them all active, so that is not for each step.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Source> {
        std::iter::once(self).flat_map(|sources| {
            sources.activate_all();
            sources.active.values_mut()
        })
    }

    /// The sources that may have something to read, list, save or drop.
    pub fn active(&self) -> impl Iterator<Item = &Source> {
        self.active.values()
    }

    pub fn active_mut(&mut self) -> impl Iterator<Item = &mut Source> {
        self.active.values_mut()
    }

    /// The sources that may have something to read, now or after the pause.
    pub fn lagging(&self) -> impl Iterator<Item = &Source> {
        let paused = self.idle.values().take_while(|_| self.is_paused);
        self.active.values().chain(paused)
    }

    /// While nothing can be read, sets aside the sources that only wait for that.
    pub fn pause(&mut self) {
        self.is_paused = true;
        let waiting = self.active.extract_if(.., |_, source| is_in_place(source));
        self.idle.extend(waiting);
    }

    /// Must come between a pause and the next read or save.
    pub fn resume(&mut self) {
        if std::mem::take(&mut self.is_paused) {
            self.activate_all();
        }
    }

    pub fn activate(&mut self, key: &SourceKey) {
        self.active.extend(self.idle.remove_entry(key));
    }

    pub fn activate_all(&mut self) {
        self.active.append(&mut self.idle);
    }

    pub fn activate_containers(&mut self, is_wanted: impl Fn(&Source) -> bool) {
        let containers = ..SourceKey::Path("".into());
        let wanted = self.idle.extract_if(containers, |_, it| is_wanted(it));
        self.active.extend(wanted);
    }

    /// Activates the sources of `files` inputs that are at this path, or in the folder there.
    pub fn activate_under(&mut self, path: &Path) {
        self.activate(&SourceKey::Path(path.to_owned()));
        // Keys are ordered by their bytes, and `0` comes just after `/`.
        let [start, end] = ["/", "0"].map(|suffix| {
            let mut bound = path.as_os_str().to_owned();
            bound.push(suffix);
            SourceKey::Path(bound.into())
        });
        let inside = self.idle.extract_if(start..end, |_, _| true);
        self.active.extend(inside);
    }

    /// Removes the sources that are over and sets the idle ones aside. All must have been saved.
    pub fn prune(&mut self) {
        self.active.retain(|_, source| !source.is_over());
        let idle = self.active.extract_if(.., |_, source| has_no_work(source));
        self.idle.extend(idle);
    }
}

/// Whether discovery has nothing to do for the source.
fn is_in_place(source: &Source) -> bool {
    !(source.touched || source.is_polled || source.needs_listing)
        && (source.files.iter()).all(|file| file.location.is_some() && file.wanted)
}

fn has_no_work(source: &Source) -> bool {
    let is_read = |file: &LogFile| !file.has_news && file.unread_bytes() == 0;
    source.due.is_none() && is_in_place(source) && source.files.iter().all(is_read)
}
