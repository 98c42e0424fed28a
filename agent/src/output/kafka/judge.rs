//! Turns Kafka's answers to a send into outcomes, and learns from them.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Instant;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::clients::Lane;
use super::job::{Job, Refusal};
use super::router::Router;
use super::shape::Shape;
use super::topics::Obstacle;
use crate::output::{Failure, Fault, Reason, Record, Rejection};

/// If a topic refuses a record no larger than this, its limit may be a mistake.
const ORDINARY_RECORD_BYTES: usize = 4096;

/// What the code says against a topic.
pub fn obstacle(code: Code) -> Option<Obstacle> {
    match code {
        Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownPartition => {
            Some(Obstacle::Missing)
        }
        Code::TopicAuthorizationFailed => Some(Obstacle::Forbidden),
        Code::InvalidTopic => Some(Obstacle::Invalid),
        _ => None,
    }
}

/// What the code says against a record, or against one of those in its batch.
pub fn reason(code: Code) -> Option<Reason> {
    match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Some(Reason::TooLarge),
        Code::InvalidRecord => Some(Reason::Invalid),
        _ => None,
    }
}

/// Whether a record that was refused alone is too large for any sensible topic.
pub fn is_oversize(code: Code, record_bytes: usize) -> bool {
    reason(code) == Some(Reason::TooLarge) && record_bytes > ORDINARY_RECORD_BYTES
}

/// Whether the record only failed along with another, or with its producer.
fn is_bystander(code: Code) -> bool {
    matches!(
        code,
        Code::InvalidDifferentRecord
            | Code::PurgeQueue
            | Code::PurgeInflight
            | Code::Fatal
            | Code::OutOfOrderSequenceNumber
    )
}

fn explain(code: Code, topic: &str) -> Failure {
    let (fault, message) = match (code, obstacle(code), reason(code)) {
        (_, Some(Obstacle::Missing), _) => (
            Fault::Missing,
            format!("topic {topic} does not exist; create it"),
        ),
        (Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed, ..) => (
            Fault::Denied,
            format!("not allowed to write to topic {topic}; grant it in Kafka's ACLs"),
        ),
        (Code::InvalidTimestamp, ..) => (
            Fault::Unavailable,
            format!(
                "topic {topic} refuses the records' timestamps; check the clocks of this machine \
                 and the broker"
            ),
        ),
        (.., Some(Reason::TooLarge)) => (
            Fault::Unavailable,
            format!("topic {topic} refuses even small records; raise its max.message.bytes"),
        ),
        (.., Some(_)) => (
            Fault::Unavailable,
            format!(
                "topic {topic} refuses every record as invalid; if it is compacted, records need \
                 a key, and if not, check the clocks and the broker's validation"
            ),
        ),
        _ => (
            Fault::Other,
            format!("cannot produce to topic {topic}: {code}"),
        ),
    };
    Failure::new(fault, message)
}

/// `None` if a refused batch ended the producer, since the batch's own records say why.
pub fn explain_fatal((code, words): (Code, String), shape: &Shape) -> Option<Failure> {
    match code {
        Code::GaplessGuarantee => None,
        Code::ClusterAuthorizationFailed => Some(explain(code, &shape.fixed_topic)),
        _ => Some(Failure::new(
            Fault::Other,
            format!("the Kafka producer failed, and is replaced: {words}"),
        )),
    }
}

enum Verdict {
    Resend,
    Retry,
    Reject(Reason),
    /// The record is refused, and so may every other be.
    Doubtful(Reason),
}

/// Where a refused record lies among those of its send that the topic accepted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Before,
    Between,
    AfterAll,
}

impl Place {
    fn new(index: u32, accepted: Option<&Range<u32>>) -> Self {
        match accepted {
            Some(accepted) if index < accepted.start => Self::Before,
            Some(accepted) if index < accepted.end => Self::Between,
            _ => Self::AfterAll,
        }
    }
}

pub struct Judge<'a> {
    pub router: &'a mut Router,
    pub shape: &'a Shape,
    /// What has ended a producer.
    pub fatal: Option<Failure>,
    pub now: Instant,
}

/// A record that was sent.
struct Sent<'a> {
    record: Record<'a>,
    topic: &'a str,
    has_fallback: bool,
    code: Option<Code>,
}

fn list_sent<'a>(
    records: impl Iterator<Item = Record<'a>>,
    (diverted, refusals): (&[(u32, Obstacle)], &[Refusal]),
    shape: &'a Shape,
) -> Vec<Sent<'a>> {
    let each = records.map(|record| {
        let own = shape.own_topic(&record);
        Sent {
            record,
            topic: own.unwrap_or(&shape.fixed_topic),
            has_fallback: own.is_some(),
            code: None,
        }
    });
    let mut sent: Vec<_> = each.collect();
    for (index, _) in diverted {
        let sent = &mut sent[*index as usize];
        (sent.topic, sent.has_fallback) = (&shape.fixed_topic, false);
    }
    for refusal in refusals {
        sent[refusal.index as usize].code = Some(refusal.code);
    }
    sent
}

impl Judge<'_> {
    /// Gives each refused record its outcome.
    pub fn judge(&mut self, job: &mut Job) {
        let records = job.records.iter().take(job.next as usize);
        let sent = list_sent(records, (&job.diverted, &job.refusals), self.shape);
        let mut accepted = HashMap::new();
        for (index, sent) in (0..).zip(&sent).filter(|(_, sent)| sent.code.is_none()) {
            accepted.entry(sent.topic).or_insert(index..index).end = index;
        }
        let is_vouched_for = |sent: &&Sent<'_>| sent.code == Some(Code::InvalidDifferentRecord);
        for sent in sent.iter().filter(is_vouched_for) {
            self.router.suspects.note_selective(sent.topic, self.now);
        }
        let verdicts = job.refusals.iter().map(|refusal| {
            let sent = &sent[refusal.index as usize];
            match (reason(refusal.code), refusal.lane) {
                (Some(reason), Lane::Batched) => self.on_batch(reason, sent),
                (Some(reason), Lane::Alone) => {
                    let place = Place::new(refusal.index, accepted.get(sent.topic));
                    self.on_record(reason, sent, place)
                }
                (None, _) if is_bystander(refusal.code) => Verdict::Resend,
                (None, _) => match obstacle(refusal.code) {
                    Some(why) if sent.has_fallback => self.divert(sent, why),
                    _ => Verdict::Retry,
                },
            }
        });
        let verdicts: Vec<_> = verdicts.collect();
        let doubtful = (verdicts.iter()).filter(|verdict| matches!(verdict, Verdict::Doubtful(_)));
        let doubtful = doubtful.count();
        let rejects_doubtful = doubtful > 0 && self.router.doubt.may_reject(doubtful, self.now);

        let mut is_unsure = false;
        for (&Refusal { index, code, .. }, verdict) in job.refusals.iter().zip(verdicts) {
            let sent = &sent[index as usize];
            let verdict = match verdict {
                Verdict::Doubtful(reason) if rejects_doubtful => Verdict::Reject(reason),
                verdict => verdict,
            };
            job.has_failed |= !matches!(verdict, Verdict::Reject(_));
            match (verdict, &self.fatal) {
                (Verdict::Reject(reason), _) => {
                    let (topic, bytes) = (sent.topic, sent.record.value_bytes);
                    let detail = format!("topic {topic} refused a value of {bytes} bytes: {code}");
                    job.receipt.reject(index, Rejection::new(reason, &detail));
                }
                (Verdict::Resend, None) => job.receipt.resend([index]),
                (Verdict::Resend, Some(fatal)) => job.receipt.retry([index], fatal),
                _ => {
                    is_unsure |= reason(code).is_some();
                    job.receipt.retry([index], &explain(code, sent.topic));
                }
            }
        }
        if is_unsure {
            job.receipt.ask_for_company();
        }
    }

    fn on_batch(&mut self, reason: Reason, sent: &Sent<'_>) -> Verdict {
        let (router, record) = (&mut *self.router, &sent.record);
        match reason {
            Reason::TooLarge => (router.batch_size).note_refused(self.shape.size_bytes(record)),
            _ if self.shape.never_has_key() && !router.suspects.is_selective(sent.topic) => {
                return self.blame_topic(sent, Verdict::Retry);
            }
            _ => router.suspects.add(record.id, false, self.now),
        }
        Verdict::Resend
    }

    /// The record is at fault if the topic tells records apart, and not if its settings changed.
    fn on_record(&mut self, reason: Reason, sent: &Sent<'_>, place: Place) -> Verdict {
        let (suspects, record) = (&mut self.router.suspects, &sent.record);
        let is_certain = match reason {
            Reason::TooLarge => self.shape.size_bytes(record) > ORDINARY_RECORD_BYTES,
            _ => suspects.is_selective(sent.topic),
        };
        if is_certain || place == Place::Between || suspects.is_witnessed(record.id) {
            Verdict::Reject(reason)
        } else if place == Place::Before {
            suspects.add(record.id, true, self.now);
            Verdict::Resend
        } else if reason == Reason::Invalid && self.shape.never_has_key() {
            self.blame_topic(sent, Verdict::Retry)
        } else {
            self.blame_topic(sent, Verdict::Doubtful(reason))
        }
    }

    fn blame_topic(&mut self, sent: &Sent<'_>, without_fallback: Verdict) -> Verdict {
        match sent.has_fallback {
            true => self.divert(sent, Obstacle::RefusesRecords),
            false => without_fallback,
        }
    }

    fn divert(&mut self, sent: &Sent<'_>, why: Obstacle) -> Verdict {
        self.router.topics.note_refused(sent.topic, why, self.now);
        Verdict::Resend
    }
}
