//! A copy of some objects, kept by a watch, that knows when each of them last changed.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use kube::runtime::watcher::Event;

use super::Contact;

/// A deleted pod's files may be found a little after it has gone.
const KEEP_DELETED: Duration = Duration::from_secs(120);

struct Object<T> {
    value: T,
    /// The generation in which the value last changed.
    changed_in: u64,
    deleted_at: Option<Instant>,
}

pub struct Mirror<T> {
    objects: HashMap<String, Object<T>>,
    /// The keys of deleted objects, oldest first.
    deletions: VecDeque<(Instant, String)>,
    /// Those that the current listing has named.
    listed: HashSet<String>,
    contact: Contact,
    contact_changed_in: u64,
    pub has_listed: bool,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self {
            objects: HashMap::new(),
            deletions: VecDeque::new(),
            listed: HashSet::new(),
            contact: Contact::default(),
            contact_changed_in: 0,
            has_listed: false,
        }
    }
}

/// Begins a generation. The mirror is locked, so whoever sees the number also sees the change.
fn next(generation: &AtomicU64) -> u64 {
    generation.fetch_add(1, SeqCst) + 1
}

impl<T: PartialEq> Mirror<T> {
    pub fn get(&self, key: &str) -> Option<&T> {
        Some(&self.objects.get(key)?.value)
    }

    /// The last generation in which this object or the contact changed.
    pub fn changed_in(&self, key: &str) -> u64 {
        let own = self.objects.get(key).map_or(0, |object| object.changed_in);
        own.max(self.contact_changed_in)
    }

    pub fn contact(&self) -> Contact {
        self.contact
    }

    pub fn set_contact(&mut self, contact: Contact, generation: &AtomicU64) {
        if self.contact != contact {
            self.contact = contact;
            self.contact_changed_in = next(generation);
        }
    }

    pub fn apply<K>(
        &mut self,
        event: Event<K>,
        convert: impl Fn(&K) -> (String, T),
        generation: &AtomicU64,
        now: Instant,
    ) {
        match &event {
            Event::Init => self.listed.clear(),
            Event::InitApply(object) => {
                let (key, value) = convert(object);
                self.listed.insert(key.clone());
                self.store(key, value, generation);
            }
            Event::InitDone => {
                let keys = self.objects.keys();
                let unlisted = keys.filter(|key| !self.listed.contains(*key));
                for key in Vec::from_iter(unlisted.cloned()) {
                    self.mark_deleted(key, now);
                }
                self.has_listed = true;
                self.set_contact(Contact::Watching, generation);
            }
            Event::Apply(object) | Event::Delete(object) => {
                let (key, value) = convert(object);
                self.store(key.clone(), value, generation);
                if matches!(event, Event::Delete(_)) {
                    self.mark_deleted(key, now);
                }
                self.set_contact(Contact::Watching, generation);
            }
        }
        self.forget_deleted(now);
    }

    fn store(&mut self, key: String, value: T, generation: &AtomicU64) {
        let unchanged = self.objects.get(&key).filter(|known| known.value == value);
        let object = Object {
            changed_in: unchanged.map_or_else(|| next(generation), |known| known.changed_in),
            value,
            deleted_at: None,
        };
        self.objects.insert(key, object);
    }

    fn mark_deleted(&mut self, key: String, now: Instant) {
        if let Some(object) = self.objects.get_mut(&key)
            && object.deleted_at.is_none()
        {
            object.deleted_at = Some(now);
            self.deletions.push_back((now, key));
        }
    }

    fn forget_deleted(&mut self, now: Instant) {
        let is_old = |(at, _): &mut (Instant, String)| *at + KEEP_DELETED <= now;
        while let Some((at, key)) = self.deletions.pop_front_if(is_old) {
            // A namespace may have been made again under the same name.
            let object = self.objects.get(&key);
            if object.is_some_and(|object| object.deleted_at == Some(at)) {
                self.objects.remove(&key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Watch {
        mirror: Mirror<u32>,
        generation: AtomicU64,
    }

    impl Watch {
        /// Returns the generation after the event.
        fn send(&mut self, event: Event<(&str, u32)>, now: Instant) -> u64 {
            let convert = |(key, value): &(&str, u32)| (key.to_string(), *value);
            self.mirror.apply(event, convert, &self.generation, now);
            self.generation.load(SeqCst)
        }
    }

    #[test]
    fn an_event_is_news_only_of_its_own_object_and_only_if_that_has_changed() {
        let (mut watch, now) = (Watch::default(), Instant::now());
        watch.send(Event::InitApply(("a", 1)), now);
        watch.send(Event::InitApply(("b", 1)), now);
        let listed = watch.send(Event::InitDone, now);
        assert_eq!(watch.send(Event::Apply(("a", 1)), now), listed);
        let changed = watch.send(Event::Apply(("a", 2)), now);
        assert!(changed > listed);
        let changed_in = ["a", "b"].map(|key| watch.mirror.changed_in(key));
        assert_eq!(changed_in, [changed, listed]);

        watch.mirror.set_contact(Contact::Lost, &watch.generation);
        assert!(watch.mirror.changed_in("unknown") > changed);
    }

    #[test]
    fn deleted_objects_are_kept_for_a_while_and_those_made_again_stay() {
        let (mut watch, now) = (Watch::default(), Instant::now());
        watch.send(Event::Apply(("unlisted", 1)), now);
        watch.send(Event::Init, now);
        watch.send(Event::InitDone, now);
        watch.send(Event::Delete(("deleted", 1)), now);
        watch.send(Event::Delete(("again", 1)), now);
        let mut kept_after = |time| {
            watch.send(Event::Apply(("again", 2)), now + time);
            ["unlisted", "deleted", "again"].map(|key| watch.mirror.get(key).is_some())
        };
        assert_eq!(kept_after(KEEP_DELETED / 2), [true; 3]);
        assert_eq!(kept_after(KEEP_DELETED), [false, false, true]);
    }
}
