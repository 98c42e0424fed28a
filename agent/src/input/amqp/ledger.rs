//! The deliveries of one channel that await an answer.
//!
//! A delivery tag means something only on its own channel. So each channel has a new ledger, and a
//! late verdict goes to the ledger that its tags came from.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Ack(u64),
    /// Also every earlier delivery that has no answer yet.
    AckThrough(u64),
    Requeue(u64),
    Reject(u64),
}

/// Deliveries with consecutive tags whose events are in one parcel, or one delivery whose parts are
/// in several.
struct Run {
    last_tag: u64,
    open_claims: usize,
    is_discarded: bool,
    rejected: Vec<u64>,
}

#[derive(Default)]
struct Entries {
    /// By their first tags.
    runs: BTreeMap<u64, Run>,
    answers: Vec<Answer>,
    /// How many deliveries have left the queue for good, since the answers were last taken.
    settled: u64,
    is_void: bool,
}

#[derive(Default)]
pub struct Ledger(Rc<RefCell<Entries>>);

/// Holds back the answer to a run. If it is dropped unsettled, the run is never answered.
pub struct Claim {
    entries: Rc<RefCell<Entries>>,
    first_tag: u64,
}

impl Ledger {
    /// Opens a run of one delivery.
    pub fn claim(&self, tag: u64) -> Claim {
        let run = Run {
            last_tag: tag,
            open_claims: 1,
            is_discarded: false,
            rejected: Vec::new(),
        };
        self.0.borrow_mut().runs.insert(tag, run);
        Claim {
            entries: self.0.clone(),
            first_tag: tag,
        }
    }

    /// Adds the delivery to the claim's run, if it comes next on the same channel.
    pub fn extend(&self, claim: &Claim, tag: u64) -> bool {
        let mut entries = self.0.borrow_mut();
        let run = entries.runs.get_mut(&claim.first_tag);
        let run = run.filter(|run| run.last_tag.checked_add(1) == Some(tag));
        let run = run.filter(|_| Rc::ptr_eq(&self.0, &claim.entries));
        run.map(|run| run.last_tag = tag).is_some()
    }

    pub fn has_claims(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }

    /// The channel is gone, and the broker has taken its deliveries back.
    pub fn void(&self) {
        *self.0.borrow_mut() = Entries {
            is_void: true,
            ..Entries::default()
        };
    }

    /// Returns how many deliveries the answers take out of the queue.
    pub fn take_answers(&self, send: impl FnMut(Answer)) -> u64 {
        let mut entries = self.0.borrow_mut();
        entries.answers.drain(..).for_each(send);
        std::mem::take(&mut entries.settled)
    }
}

impl Claim {
    /// Another claim on the same run.
    pub fn share(&self) -> Self {
        if let Some(run) = self.entries.borrow_mut().runs.get_mut(&self.first_tag) {
            run.open_claims += 1;
        }
        Self {
            entries: self.entries.clone(),
            first_tag: self.first_tag,
        }
    }

    pub fn is_void(&self) -> bool {
        self.entries.borrow().is_void
    }

    /// The broker is to send the run again.
    pub fn discard(self) {
        if let Some(run) = self.entries.borrow_mut().runs.get_mut(&self.first_tag) {
            run.is_discarded = true;
        }
        self.accept([]);
    }

    /// `rejected` are places in the run, ascending. One may come more than once.
    pub fn accept(self, rejected: impl IntoIterator<Item = u32>) {
        let (entries, first_tag) = (&mut *self.entries.borrow_mut(), self.first_tag);
        let is_oldest = entries.runs.keys().next() == Some(&first_tag);
        let Some(run) = entries.runs.get_mut(&first_tag) else {
            return;
        };
        let rejected = rejected.into_iter().map(u64::from);
        run.rejected.extend(rejected.map(|place| first_tag + place));
        run.open_claims -= 1;
        if run.open_claims == 0
            && let Some(run) = entries.runs.remove(&first_tag)
        {
            entries.answer(first_tag, run, is_oldest);
        }
    }
}

impl Entries {
    fn answer(&mut self, first_tag: u64, mut run: Run, is_oldest: bool) {
        let tags = first_tag..=run.last_tag;
        if run.is_discarded {
            return self.answers.extend(tags.map(Answer::Requeue));
        }
        self.settled += run.last_tag - first_tag + 1;
        run.rejected.dedup();
        let rejected = run.rejected.iter().copied();
        self.answers.extend(rejected.map(Answer::Reject));
        let mut accepted = tags.filter(|tag| run.rejected.binary_search(tag).is_err());
        if is_oldest {
            let last = accepted.next_back();
            self.answers.extend(last.map(Answer::AckThrough));
        } else {
            self.answers.extend(accepted.map(Answer::Ack));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Answer::*;
    use super::*;

    fn run(ledger: &Ledger, first: u64, last: u64) -> Claim {
        let claim = ledger.claim(first);
        assert!((first + 1..=last).all(|tag| ledger.extend(&claim, tag)));
        claim
    }

    fn answers(ledger: &Ledger) -> Vec<Answer> {
        let mut answers = Vec::new();
        ledger.take_answers(|answer| answers.push(answer));
        answers
    }

    #[test]
    fn an_answer_never_covers_an_earlier_delivery_that_is_open() {
        let ledger = Ledger::default();
        let [first, second, third] = [1, 4, 7].map(|tag| run(&ledger, tag, tag + 2));
        second.accept([1, 1]);
        assert_eq!(answers(&ledger), [Reject(5), Ack(4), Ack(6)]);
        first.accept([2]);
        assert_eq!(answers(&ledger), [Reject(3), AckThrough(2)]);
        drop(third);
        run(&ledger, 10, 10).accept([]);
        assert_eq!(answers(&ledger), [Ack(10)]);
    }

    #[test]
    fn a_delivery_in_parts_waits_for_all_and_goes_back_if_one_is_discarded() {
        let ledger = Ledger::default();
        let whole = ledger.claim(1);
        whole.share().discard();
        whole.share().accept([0]);
        assert_eq!(answers(&ledger), []);
        whole.accept([]);
        assert_eq!(answers(&ledger), [Requeue(1)]);
        assert!(!ledger.has_claims());
    }

    #[test]
    fn a_tag_is_never_answered_on_another_channel() {
        let (old, new) = (Ledger::default(), Ledger::default());
        let (late, _open) = (old.claim(1), new.claim(1));
        assert!(!new.extend(&late, 2));
        old.void();
        late.accept([]);
        assert_eq!((answers(&old), answers(&new)), (vec![], vec![]));
    }
}
