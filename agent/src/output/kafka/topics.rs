//! What is known of the topics that a template has named.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use spoolship_crds::explain::is_valid_topic;

/// The names come from events. Beyond this many, new ones go to the fallback.
const MAX_TOPICS: usize = 4096;
const FORGET_AFTER: Duration = Duration::from_secs(300);
/// A broker that creates topics on demand calls them missing until it has done so.
const CREATION_TAKES: Duration = Duration::from_secs(3);
const FIRST_RECHECK_AFTER: Duration = Duration::from_secs(2);
const LAST_RECHECK_AFTER: Duration = Duration::from_secs(30);
/// Everything else waits while a refused topic is tried again.
const WRITE_RETEST_GAP: Duration = Duration::from_millis(500);

/// Why a topic's events go to the fallback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Missing,
    Forbidden,
    Invalid,
    RefusesRecords,
    TooMany,
}

impl Obstacle {
    pub const COUNT: usize = Self::TooMany as usize + 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Own,
    /// To its own topic, alone, to see whether that takes writes.
    Test,
    Fallback(Obstacle),
    Undecided,
}

/// What a topic's metadata says.
#[derive(Clone, Copy, Debug)]
pub enum Finding {
    Exists,
    Blocked(Obstacle),
    NoAnswer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unknown,
    Untested,
    Usable,
    /// Its metadata will show when that changes.
    Absent(Obstacle),
    /// Only a write can show when that changes.
    Unwritable(Obstacle),
}

struct Topic {
    state: State,
    is_asked: bool,
    first_seen_at: Instant,
    last_seen_at: Instant,
    recheck_at: Instant,
    recheck_after: Duration,
}

impl Topic {
    fn block(&mut self, state: State, now: Instant) {
        (self.state, self.recheck_at) = (state, now + self.recheck_after);
        self.recheck_after = (self.recheck_after * 2).min(LAST_RECHECK_AFTER);
    }
}

pub struct Topics {
    known: HashMap<Box<str>, Topic>,
    /// Until a topic has stayed missing, the cluster may be one that creates them.
    expects_creation: bool,
    /// A refused batch costs a producer, so after the first, each new topic is tested.
    tests_new_topics: bool,
    next_retest_at: Instant,
    /// Topics that producers still hold a handle for.
    forgotten: usize,
}

impl Topics {
    pub fn new(now: Instant) -> Self {
        Self {
            known: HashMap::new(),
            expects_creation: true,
            tests_new_topics: false,
            next_retest_at: now,
            forgotten: 0,
        }
    }

    /// Says whether the topic is new, and has to be asked about.
    pub fn note_use(&mut self, name: &str, now: Instant) -> bool {
        if let Some(topic) = self.known.get_mut(name) {
            topic.last_seen_at = now;
            return false;
        }
        if self.known.len() >= MAX_TOPICS || !is_valid_topic(name) {
            return false;
        }
        let topic = Topic {
            state: State::Unknown,
            is_asked: true,
            first_seen_at: now,
            last_seen_at: now,
            recheck_at: now,
            recheck_after: FIRST_RECHECK_AFTER,
        };
        self.known.insert(name.into(), topic);
        true
    }

    pub fn route(&self, name: &str, now: Instant) -> Route {
        let Some(topic) = self.known.get(name) else {
            return Route::Fallback(match is_valid_topic(name) {
                true => Obstacle::TooMany,
                false => Obstacle::Invalid,
            });
        };
        match topic.state {
            State::Unknown => Route::Undecided,
            State::Untested if self.tests_new_topics => Route::Test,
            State::Untested | State::Usable => Route::Own,
            State::Unwritable(_) if now >= topic.recheck_at.max(self.next_retest_at) => Route::Test,
            State::Absent(why) | State::Unwritable(why) => Route::Fallback(why),
        }
    }

    pub fn note_finding(&mut self, name: &str, finding: Finding, now: Instant) {
        let Some(topic) = self.known.get_mut(name) else {
            return;
        };
        topic.is_asked = false;
        let age = now - topic.first_seen_at;
        match (topic.state, finding) {
            (State::Unknown | State::Absent(_), Finding::Exists) => {
                let was_missing = topic.state == State::Absent(Obstacle::Missing);
                self.expects_creation |= was_missing && age < CREATION_TAKES;
                topic.state = State::Untested;
            }
            (State::Unknown, Finding::Blocked(Obstacle::Missing)) if self.expects_creation => {
                // The wait counts from the first answer, which an outage may have delayed.
                if topic.recheck_at == topic.first_seen_at {
                    topic.first_seen_at = now;
                    topic.recheck_at = now + Duration::from_millis(1);
                } else if age >= CREATION_TAKES {
                    self.expects_creation = false;
                    topic.block(State::Absent(Obstacle::Missing), now);
                }
            }
            (State::Unknown | State::Absent(_), Finding::Blocked(why)) => {
                topic.block(State::Absent(why), now);
            }
            (State::Absent(_), Finding::NoAnswer) => topic.block(topic.state, now),
            _ => {}
        }
    }

    pub fn note_accepted(&mut self, name: &str) {
        if let Some(topic) = self.known.get_mut(name) {
            (topic.state, topic.recheck_after) = (State::Usable, FIRST_RECHECK_AFTER);
        }
    }

    pub fn note_refused(&mut self, name: &str, why: Obstacle, now: Instant) {
        let Some(topic) = self.known.get_mut(name) else {
            return;
        };
        let state = match why {
            Obstacle::Missing => State::Absent(why),
            _ => State::Unwritable(why),
        };
        // The records of one batch are refused together.
        if topic.state != state || now >= topic.recheck_at {
            topic.block(state, now);
        }
        self.tests_new_topics |= why != Obstacle::Missing;
        self.next_retest_at = now + WRITE_RETEST_GAP;
    }

    /// The topics to ask about again, and whether events wait for each.
    pub fn take_due(&mut self, now: Instant) -> Vec<(Box<str>, bool)> {
        let due = self.known.iter_mut().filter_map(|(name, topic)| {
            let is_open = matches!(topic.state, State::Unknown | State::Absent(_));
            let is_due = is_open && !topic.is_asked && now >= topic.recheck_at;
            topic.is_asked |= is_due;
            is_due.then(|| (name.clone(), topic.state == State::Unknown))
        });
        due.collect()
    }

    /// Forgets the topics that no event has named for a while. Says when the producers should be
    /// replaced, which is the only way to free their handles.
    pub fn forget_unused(&mut self, now: Instant) -> bool {
        let before = self.known.len();
        (self.known).retain(|_, topic| topic.is_asked || now < topic.last_seen_at + FORGET_AFTER);
        self.forgotten += before - self.known.len();
        let is_time = self.forgotten >= MAX_TOPICS;
        self.forgotten %= MAX_TOPICS;
        is_time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MISSING: Finding = Finding::Blocked(Obstacle::Missing);

    fn topics_with(names: &[&str], now: Instant) -> Topics {
        let mut topics = Topics::new(now);
        assert!(names.iter().all(|name| topics.note_use(name, now)));
        topics
    }

    #[test]
    fn only_the_first_missing_topic_is_waited_for() {
        let now = Instant::now();
        let (mut topics, later) = (topics_with(&["a", "b"], now), now + CREATION_TAKES);
        topics.note_finding("a", MISSING, now);
        assert_eq!(topics.route("a", now), Route::Undecided);
        assert_eq!(topics.take_due(later), [("a".into(), true)]);
        for name in ["a", "b"] {
            topics.note_finding(name, MISSING, later);
            let route = topics.route(name, later);
            assert_eq!(route, Route::Fallback(Obstacle::Missing));
        }
        assert!(topics.take_due(later).is_empty());
        assert_eq!(topics.take_due(later + FIRST_RECHECK_AFTER).len(), 2);
        topics.note_finding("a", Finding::Exists, later);
        assert_eq!(topics.route("a", later), Route::Own);
    }

    #[test]
    fn refused_topics_are_tested_one_at_a_time_and_new_ones_first() {
        let now = Instant::now();
        let mut topics = topics_with(&["a", "b", "new"], now);
        let forbidden = Route::Fallback(Obstacle::Forbidden);
        topics.note_refused("a", Obstacle::Forbidden, now);
        topics.note_refused("b", Obstacle::Forbidden, now);
        topics.note_finding("new", Finding::Exists, now);
        assert_eq!(topics.route("new", now), Route::Test);
        assert_eq!(topics.route("a", now), forbidden);

        let later = now + FIRST_RECHECK_AFTER;
        assert_eq!(topics.route("a", later), Route::Test);
        topics.note_refused("a", Obstacle::Forbidden, later);
        assert_eq!(topics.route("b", later), forbidden);
        assert_eq!(topics.route("b", later + WRITE_RETEST_GAP), Route::Test);
        topics.note_accepted("b");
        assert_eq!(topics.route("b", later), Route::Own);
    }

    #[test]
    fn names_are_judged_locally_and_bounded_in_number() {
        let now = Instant::now();
        let mut topics = Topics::new(now);
        for name in ["", ".", "..", "a b", "a\0", "é", &"a".repeat(250)] {
            assert!(!topics.note_use(name, now));
            assert_eq!(topics.route(name, now), Route::Fallback(Obstacle::Invalid));
        }
        for name in (0..MAX_TOPICS).map(|number| number.to_string()) {
            assert!(topics.note_use(&name, now));
            topics.note_finding(&name, Finding::Exists, now);
        }
        assert!(!topics.note_use("more", now) && !topics.forget_unused(now));
        assert_eq!(
            topics.route("more", now),
            Route::Fallback(Obstacle::TooMany)
        );
        assert!(topics.forget_unused(now + FORGET_AFTER));
        assert!(topics.note_use("more", now));
    }
}
