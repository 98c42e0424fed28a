//! Finding the records that Kafka refuses, when it has only refused their batches.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use spoolship_crds::{Acks, Codec, Compression, KafkaOutput};

use crate::event::EventId;

/// Just under the broker's default limit on a batch.
const DEFAULT_BATCH_BYTES: usize = 1_000_000;
/// The limit is on compressed bytes, and events repeat their metadata. A partition takes one batch
/// for each round trip, so this doubles its rate on a long link.
const COMPRESSED_JSON_BATCH_BYTES: usize = 2 * DEFAULT_BATCH_BYTES;
/// librdkafka sends nothing behind a batch of this many records until it is answered. That keeps
/// the order on a partition that has not seen the producer, and so accepts any sequence number.
const MIN_RECORDS_IN_FULL_BATCH: usize = 5;
/// A `batch.size` below this asks for small batches, and says nothing about the topic's limit.
const SMALLEST_USUAL_BATCH_BYTES: usize = 100_000;
const FIRST_GROWTH_AFTER: Duration = Duration::from_secs(30);
const LAST_GROWTH_AFTER: Duration = Duration::from_secs(3600);
const MAX_SUSPECTS: usize = 1 << 16;
const SUSPICION_LASTS: Duration = Duration::from_secs(60);
/// So many records in a row may be rejected while the topic is not seen to accept any other.
const BENEFIT_OF_DOUBT: usize = 8;
const BENEFIT_RETURNS_AFTER: Duration = Duration::from_secs(60);

/// Learns how large a batch may be, since the client never splits one that was refused.
pub struct BatchSize {
    largest: usize,
    /// What a batch may hold even if its records do not compress.
    safe_bytes: usize,
    bytes: usize,
    /// Of the records in batches that were too large, since the last `shrink`.
    refused_bytes: usize,
    changed_at: Instant,
    growth_after: Duration,
    has_just_grown: bool,
}

impl BatchSize {
    pub fn of(spec: &KafkaOutput, now: Instant) -> Self {
        let own = spec.properties.get("batch.size");
        let is_json = spec.codec.unwrap_or_default() == Codec::Json;
        // Without sequence numbers, a batch that is refused after all would be overtaken.
        let keeps_order = spec.acks.unwrap_or_default() == Acks::All;
        match own.and_then(|bytes| bytes.parse().ok()) {
            None if is_json && keeps_order && spec.compression() != Compression::None => Self {
                safe_bytes: DEFAULT_BATCH_BYTES,
                ..Self::new(COMPRESSED_JSON_BATCH_BYTES, now)
            },
            own => Self::new(own.unwrap_or(DEFAULT_BATCH_BYTES), now),
        }
    }

    fn new(largest: usize, now: Instant) -> Self {
        Self {
            largest,
            safe_bytes: largest,
            bytes: largest,
            refused_bytes: 0,
            changed_at: now,
            growth_after: FIRST_GROWTH_AFTER,
            has_just_grown: false,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A larger record goes alone.
    pub fn largest_record_bytes(&self) -> usize {
        let room = match self.bytes == self.largest {
            true => self.safe_bytes.max(SMALLEST_USUAL_BATCH_BYTES),
            false => self.bytes.min(self.safe_bytes),
        };
        room / MIN_RECORDS_IN_FULL_BATCH
    }

    pub fn note_refused(&mut self, record_bytes: usize) {
        self.refused_bytes += record_bytes;
    }

    /// Halves the size once for all the refusals since the last call. Says whether there were any.
    pub fn shrink(&mut self, now: Instant) -> bool {
        let refused_bytes = std::mem::take(&mut self.refused_bytes);
        if refused_bytes == 0 {
            return false;
        }
        let has_lasted = now >= self.changed_at + LAST_GROWTH_AFTER;
        self.bytes = self.bytes.min(refused_bytes) / 2;
        self.changed_at = now;
        if std::mem::take(&mut self.has_just_grown) {
            self.growth_after = match has_lasted {
                true => FIRST_GROWTH_AFTER,
                false => (self.growth_after * 2).min(LAST_GROWTH_AFTER),
            };
        }
        true
    }

    /// Doubles the size when that is due, and says whether it was.
    pub fn grow(&mut self, now: Instant) -> bool {
        if self.bytes == self.largest || now < self.changed_at + self.growth_after {
            return false;
        }
        if std::mem::replace(&mut self.has_just_grown, true) {
            self.growth_after = FIRST_GROWTH_AFTER;
        }
        self.bytes = (self.bytes * 2).max(1024).min(self.largest);
        self.changed_at = now;
        true
    }
}

/// Records that were in a batch that was refused as invalid, and may be the cause.
#[derive(Default)]
pub struct Suspects {
    ids: HashSet<EventId>,
    /// Those after whose refusal the topic has accepted another record.
    witnessed: HashSet<EventId>,
    /// Topics that have named some records of a batch as invalid, and not others.
    selective: HashSet<Box<str>>,
    added_at: Option<Instant>,
}

impl Suspects {
    pub fn add(&mut self, id: EventId, is_witnessed: bool, now: Instant) {
        if self.ids.len() < MAX_SUSPECTS || self.ids.contains(&id) {
            self.ids.insert(id);
            self.witnessed.extend(is_witnessed.then_some(id));
            self.added_at = Some(now);
        }
    }

    pub fn note_selective(&mut self, topic: &str, now: Instant) {
        if !self.is_selective(topic) && self.selective.len() < MAX_SUSPECTS {
            self.selective.insert(topic.into());
        }
        self.added_at = Some(now);
    }

    pub fn is_selective(&self, topic: &str) -> bool {
        self.selective.contains(topic)
    }

    pub fn includes(&self, id: EventId) -> bool {
        self.ids.contains(&id)
    }

    pub fn is_witnessed(&self, id: EventId) -> bool {
        self.witnessed.contains(&id)
    }

    pub fn expire(&mut self, now: Instant) {
        if self.added_at.is_some_and(|at| now >= at + SUSPICION_LASTS) {
            *self = Self::default();
        }
    }
}

/// Decides about refused records that had no accepted neighbour. A few are taken to be bad, so
/// that they stop nothing. More are taken for a misconfiguration.
#[derive(Default)]
pub struct Doubt {
    benefit: usize,
    since: Option<Instant>,
}

impl Doubt {
    pub fn note_delivery(&mut self) {
        (self.benefit, self.since) = (BENEFIT_OF_DOUBT, None);
    }

    pub fn may_reject(&mut self, count: usize, now: Instant) -> bool {
        if now >= *self.since.get_or_insert(now) + BENEFIT_RETURNS_AFTER {
            (self.benefit, self.since) = (BENEFIT_OF_DOUBT, Some(now));
        }
        let rest = self.benefit.checked_sub(count);
        self.benefit = rest.unwrap_or(0);
        rest.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Shrinks until full batches fit `limit`, and counts the refusals.
    fn fit(size: &mut BatchSize, limit: usize, now: Instant) -> u32 {
        let mut refusals = 0;
        while size.bytes() > limit {
            size.note_refused(3 * size.bytes());
            assert!(size.shrink(now));
            refusals += 1;
        }
        refusals
    }

    #[test]
    fn a_refused_record_soon_goes_alone_whatever_the_sizes() {
        let now = Instant::now();
        for largest in [1, 500, 16_384, DEFAULT_BATCH_BYTES, i32::MAX as usize] {
            for record_bytes in [37, 1000, 150_000, 50_000_000] {
                let mut size = BatchSize::new(largest, now);
                let rounds = (0..32).position(|_| {
                    let is_alone = record_bytes > size.largest_record_bytes();
                    size.note_refused(record_bytes.max(size.bytes()));
                    size.shrink(now);
                    is_alone
                });
                assert!(rounds.is_some(), "{largest} {record_bytes}");
            }
        }
    }

    #[test]
    fn only_compressed_json_gets_larger_batches_and_no_larger_records_in_them() {
        for (fields, expected) in [
            ("", (2_000_000, 200_000)),
            (r#","compression":"None""#, (1_000_000, 200_000)),
            (r#","codec":"Text""#, (1_000_000, 200_000)),
            (r#","acks":"Leader""#, (1_000_000, 200_000)),
            (
                r#","properties":{"batch.size":"5000000"}"#,
                (5_000_000, 1_000_000),
            ),
        ] {
            let spec = format!(r#"{{"brokers":[],"topic":"a"{fields}}}"#);
            let size = BatchSize::of(&serde_json::from_str(&spec).unwrap(), Instant::now());
            assert_eq!((size.bytes(), size.largest_record_bytes()), expected);
        }
    }

    #[test]
    fn batches_grow_back_once_the_limit_is_raised() {
        let start = Instant::now();
        let mut size = BatchSize::new(DEFAULT_BATCH_BYTES, start);
        assert_eq!(fit(&mut size, 100_000, start), 4);
        assert!(!size.shrink(start) && !size.grow(start + SECOND));
        let growths = (0..=120).filter(|s| size.grow(start + SECOND * *s));
        assert_eq!(growths.count(), 4);
        assert_eq!(size.bytes(), DEFAULT_BATCH_BYTES);
    }

    #[test]
    fn a_limit_that_stays_is_tried_less_and_less_often() {
        let start = Instant::now();
        let mut size = BatchSize::new(DEFAULT_BATCH_BYTES, start);
        let refusals = (0..86_400).map(|second| {
            size.grow(start + SECOND * second);
            fit(&mut size, 100_000, start + SECOND * second)
        });
        assert!((24..40).contains(&refusals.sum::<u32>()));
    }

    #[test]
    fn rare_refusals_do_not_add_up_to_a_long_wait() {
        let start = Instant::now();
        let mut size = BatchSize::new(COMPRESSED_JSON_BATCH_BYTES, start);
        for now in (0..10).map(|day| start + SECOND * 86_400 * day) {
            assert_eq!(fit(&mut size, DEFAULT_BATCH_BYTES, now), 1);
            assert!(size.grow(now + FIRST_GROWTH_AFTER));
        }
    }

    #[test]
    fn suspects_are_bounded_and_forgotten() {
        let (mut suspects, now) = (Suspects::default(), Instant::now());
        for number in 0..=MAX_SUSPECTS as u64 {
            suspects.add([1, number], number == 1, now);
        }
        assert!(suspects.includes([1, 0]) && !suspects.is_witnessed([1, 0]));
        assert!(suspects.is_witnessed([1, 1]));
        assert!(!suspects.includes([1, MAX_SUSPECTS as u64]));
        suspects.note_selective("a", now);
        assert!(suspects.is_selective("a") && !suspects.is_selective("b"));
        suspects.expire(now + SUSPICION_LASTS);
        assert!(!suspects.includes([1, 0]));
    }

    #[test]
    fn a_lone_refusal_passes_in_the_end_and_a_flood_never() {
        let (mut doubt, now) = (Doubt::default(), Instant::now());
        assert!(!doubt.may_reject(1, now));
        assert!(doubt.may_reject(1, now + BENEFIT_RETURNS_AFTER));
        assert!((0..1000).all(|minute| !doubt.may_reject(9, now + SECOND * 60 * minute)));
        doubt.note_delivery();
        assert_eq!((0..100).filter(|_| doubt.may_reject(1, now)).count(), 8);
    }
}
