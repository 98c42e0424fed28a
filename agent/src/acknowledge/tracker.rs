//! Follows parcels from the spool to the required outputs, for `acknowledge: Delivered`.
//!
//! A cursor cannot say that an event was delivered, since `whenFull` and damage move it too. So
//! each output vouches for what it has settled, and whatever it passes over counts as discarded.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::{RejectedEvent, Reply, Verdict};
use crate::monitoring::lock;
use crate::output::Rejection;

const MAX_DETAILS: usize = 100;

struct Followed {
    sequences: Range<u64>,
    reply: Reply,
    rejected: Vec<RejectedEvent>,
    is_discarded: bool,
}

enum Note {
    Rejected(Arc<str>, Rejection),
    Discarded,
}

#[derive(Default)]
struct State {
    /// By ascending sequence number.
    followed: VecDeque<Followed>,
    /// For each required output, the sequence number up to which it has spoken.
    vouched: Vec<u64>,
    /// While a group is being committed, outputs may reach its events before they are followed.
    early_notes: Option<Vec<(Range<u64>, Note)>>,
}

impl State {
    fn note(&mut self, sequences: Range<u64>, note: Note) {
        let first = (self.followed).partition_point(|f| f.sequences.end <= sequences.start);
        let later = self.followed.range_mut(first..);
        for followed in later.take_while(|f| f.sequences.start < sequences.end) {
            followed.note(sequences.start, &note);
        }
        if let Some(early_notes) = &mut self.early_notes {
            early_notes.push((sequences, note));
        }
    }

    fn answer_settled(&mut self) {
        let floor = self.vouched.iter().copied().min().unwrap_or(u64::MAX);
        while let Some(followed) = self.followed.pop_front_if(|f| f.sequences.end <= floor) {
            followed.answer();
        }
    }
}

impl Followed {
    fn note(&mut self, sequence: u64, note: &Note) {
        match note {
            Note::Discarded => self.is_discarded = true,
            Note::Rejected(output, rejection) => self.rejected.push(RejectedEvent {
                index: (sequence - self.sequences.start) as u32,
                output: output.clone(),
                reason: rejection.reason,
                detail: (self.rejected.len() < MAX_DETAILS).then(|| rejection.detail.clone()),
            }),
        }
    }

    fn answer(mut self) {
        self.rejected.sort_by_key(|event| event.index);
        let rejected = self.rejected;
        self.reply.send(match self.is_discarded {
            true => Verdict::Discarded,
            false => Verdict::Accepted { rejected },
        });
    }
}

#[derive(Default)]
pub struct Tracker(Mutex<State>);

impl Tracker {
    /// For a required output. Every one must have its witness before the first parcel comes.
    pub fn witness(self: &Arc<Self>, output: &str) -> Witness {
        let mut state = lock(&self.0);
        state.vouched.push(0);
        Witness {
            tracker: self.clone(),
            index: state.vouched.len() - 1,
            output: output.into(),
        }
    }

    /// Follows the parcels that `commit` makes visible to the outputs, and returns with their
    /// sequence numbers.
    pub(super) fn follow(&self, commit: impl FnOnce() -> Vec<(Range<u64>, Reply)>) {
        lock(&self.0).early_notes = Some(Vec::new());
        let parcels = commit().into_iter().map(|(sequences, reply)| Followed {
            sequences,
            reply,
            rejected: Vec::new(),
            is_discarded: false,
        });
        let mut new = State {
            followed: parcels.collect(),
            ..State::default()
        };
        let mut state = lock(&self.0);
        for (sequences, note) in state.early_notes.take().unwrap_or_default() {
            new.note(sequences, note);
        }
        state.followed.append(&mut new.followed);
        state.answer_settled();
    }

    pub(super) fn close(&self) {
        lock(&self.0).followed.clear();
    }
}

/// Speaks for one required output.
pub struct Witness {
    tracker: Arc<Tracker>,
    index: usize,
    output: Arc<str>,
}

impl Witness {
    /// To be said once the events are dead letters, and before they are vouched for.
    pub fn note_rejected<'a>(&self, events: impl Iterator<Item = (u64, &'a Rejection)>) {
        let mut state = lock(&self.tracker.0);
        for (sequence, rejection) in events {
            let note = Note::Rejected(self.output.clone(), rejection.clone());
            state.note(sequence..sequence + 1, note);
        }
    }

    /// These events are delivered, filtered out or dead letters. Any before them that the output
    /// has not vouched for, it will never have.
    pub fn vouch(&self, sequences: Range<u64>) {
        let mut state = lock(&self.tracker.0);
        let vouched = state.vouched[self.index];
        if vouched < sequences.start {
            state.note(vouched..sequences.start, Note::Discarded);
        }
        state.vouched[self.index] = vouched.max(sequences.end);
        state.answer_settled();
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::{Semaphore, oneshot};

    use super::*;
    use crate::acknowledge::Ticket;
    use crate::output::Reason;

    fn parcel(sequences: Range<u64>) -> ((Range<u64>, Reply), Ticket) {
        let permit = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        let (sender, ticket) = oneshot::channel();
        ((sequences, Reply { sender, permit }), ticket)
    }

    fn follow(tracker: &Tracker, sequences: Range<u64>) -> Ticket {
        let (parcel, ticket) = parcel(sequences);
        tracker.follow(|| vec![parcel]);
        ticket
    }

    fn reject(witness: &Witness, sequence: u64) {
        witness.note_rejected([(sequence, &Rejection::new(Reason::Mapping, "why"))].into_iter());
    }

    fn rejections(mut ticket: Ticket) -> Vec<(u32, String)> {
        let Ok(Verdict::Accepted { rejected }) = ticket.try_recv() else {
            panic!("not accepted");
        };
        rejected
            .iter()
            .map(|r| (r.index, r.output.to_string()))
            .collect()
    }

    #[test]
    fn a_parcel_waits_for_every_output_and_names_what_each_rejected() {
        let tracker = Arc::new(Tracker::default());
        let (a, b) = (tracker.witness("a"), tracker.witness("b"));
        let (mut first, second) = (follow(&tracker, 10..15), follow(&tracker, 20..22));
        [14, 15, 19]
            .into_iter()
            .for_each(|sequence| reject(&a, sequence));
        a.vouch(10..22);
        reject(&b, 10);
        b.vouch(10..14);
        assert!(first.try_recv().is_err());
        b.vouch(10..22);
        assert_eq!(rejections(first), [(0, "b".into()), (4, "a".into())]);
        assert_eq!(rejections(second), []);
    }

    #[test]
    fn what_an_output_passes_over_is_never_a_success() {
        let tracker = Arc::new(Tracker::default());
        let (a, b) = (tracker.witness("a"), tracker.witness("b"));
        let [before, mut cut, after] = [0..2, 2..4, 4..6].map(|range| follow(&tracker, range));
        a.vouch(0..6);
        b.vouch(0..3);
        b.vouch(4..6);
        assert!(matches!(cut.try_recv(), Ok(Verdict::Discarded)));
        assert_eq!((rejections(before), rejections(after)), (vec![], vec![]));
    }

    #[test]
    fn an_output_may_finish_before_the_commit_returns() {
        let tracker = Arc::new(Tracker::default());
        let a = tracker.witness("a");
        let earlier = follow(&tracker, 0..2);
        let (parcel, ticket) = parcel(2..4);
        tracker.follow(|| {
            [1, 3].into_iter().for_each(|sequence| reject(&a, sequence));
            a.vouch(0..4);
            vec![parcel]
        });
        assert_eq!(rejections(earlier), [(1, "a".into())]);
        assert_eq!(rejections(ticket), [(1, "a".into())]);
    }
}
