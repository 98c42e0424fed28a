//! The driver against a scripted output, for faults in an order that no server can be made to show.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use spoolship_spool::Event;

use super::*;
use crate::clock::now_ns;
use crate::event::Stored;
use crate::monitoring::{Metrics, OutputStatus};
use crate::output::{Fault, MAX_BATCH_EVENTS, Output, Reason, Receipt, Records};

/// Events whose ids are their numbers, with the time that they were queued and their source.
struct Numbers(std::ops::Range<u64>, i64, String);

impl EventSet for Numbers {
    fn sources(&self) -> impl Iterator<Item = &[u8]> {
        [self.2.as_bytes()].into_iter()
    }

    fn stored(&self) -> impl Iterator<Item = Stored<'_>> {
        self.0.clone().map(|number| Stored {
            id: [0, number],
            source: 0,
            event: Event::default(),
        })
    }

    fn count(&self) -> u32 {
        (self.0.end - self.0.start) as u32
    }

    fn size_bytes(&self) -> usize {
        0
    }

    fn queued_at_ns(&self) -> i64 {
        self.1
    }
}

#[derive(Default)]
struct Books {
    /// The numbers in each send.
    sends: Vec<Vec<u64>>,
    delivered: BTreeSet<u64>,
    kept: BTreeMap<u64, Rejection>,
    cursor: u64,
    refusals_to_keep: usize,
    abandonments: usize,
    most_in_flight: usize,
}

type Shared = Arc<Mutex<Books>>;

struct NumberFeed(VecDeque<Numbers>, Shared);

impl Feed for NumberFeed {
    type Set = Numbers;

    fn next(&mut self) -> Result<Option<Numbers>, Failure> {
        Ok(self.0.pop_front())
    }

    fn is_exhausted(&self) -> bool {
        self.0.is_empty()
    }

    fn keep_rejected(&mut self, rejected: &[Rejected<'_, Numbers>]) -> Result<(), Failure> {
        let mut books = self.1.lock().unwrap();
        if books.refusals_to_keep > 0 {
            books.refusals_to_keep -= 1;
            return Err(Failure::new(Fault::Other, "full"));
        }
        for Rejected { set, events } in rejected {
            let letter =
                |(index, why): &(u32, Rejection)| (set.0.start + *index as u64, why.clone());
            books.kept.extend(events.iter().map(letter));
        }
        Ok(())
    }

    fn settle(&mut self, set: &Numbers, before: u32) {
        let (mut books, cursor) = (self.1.lock().unwrap(), set.0.start + u64::from(before));
        assert!(cursor >= books.cursor, "the cursor went back");
        for number in books.cursor..cursor {
            let is_safe = books.delivered.contains(&number) || books.kept.contains_key(&number);
            assert!(is_safe, "the cursor passed {number}");
        }
        books.cursor = cursor;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Deliver,
    Retry,
    /// A retry that asks for company.
    Doubt,
    Resend,
    Reject,
}

/// Holds sends until the driver waits, then answers them newest first. A send for whose first
/// record the script has no answer stays open.
struct Scripted<S> {
    script: S,
    open: Vec<(Vec<u64>, Receipt)>,
    books: Shared,
}

impl<S: FnMut(u64, &Books) -> Option<Answer> + Send> Output for Scripted<S> {
    fn default_in_flight(&self) -> usize {
        8
    }

    fn send(&mut self, records: &Records, receipt: Receipt) {
        let numbers: Vec<_> = records.iter().map(|record| record.id[1]).collect();
        assert!((1..=MAX_BATCH_EVENTS).contains(&numbers.len()));
        self.open.push((numbers.clone(), receipt));
        let mut books = self.books.lock().unwrap();
        books.sends.push(numbers);
        books.most_in_flight = books.most_in_flight.max(self.open.len());
        std::thread::current().unpark();
    }

    fn tend(&mut self) {
        let mut books = self.books.lock().unwrap();
        for (numbers, mut receipt) in std::mem::take(&mut self.open).into_iter().rev() {
            let answers = numbers.iter().map(|number| (self.script)(*number, &books));
            let Some(answers) = answers.collect::<Option<Vec<_>>>() else {
                self.open.insert(0, (numbers, receipt));
                continue;
            };
            for ((index, answer), number) in (0..).zip(answers).zip(numbers) {
                match answer {
                    Answer::Deliver => assert!(books.delivered.insert(number), "{number} twice"),
                    Answer::Retry => receipt.retry([index], &Failure::new(Fault::Denied, "no")),
                    Answer::Doubt => {
                        receipt.retry([index], &Failure::new(Fault::Unavailable, "no"));
                        receipt.ask_for_company();
                    }
                    Answer::Resend => receipt.resend([index]),
                    Answer::Reject => receipt.reject(index, Rejection::new(Reason::Invalid, "")),
                }
            }
            receipt.complete();
        }
    }

    fn abandon(&mut self) {
        self.books.lock().unwrap().abandonments += 1;
        // A late success must not count.
        self.open
            .drain(..)
            .for_each(|(_, receipt)| receipt.complete());
    }
}

struct Run {
    spec: spoolship_crds::Output,
    set_sizes: Vec<u64>,
    source: String,
    books: Books,
}

impl Run {
    fn of(set_sizes: &[u64]) -> Self {
        Self {
            spec: Default::default(),
            set_sizes: set_sizes.to_vec(),
            source: "{}".into(),
            books: Books::default(),
        }
    }

    /// Runs to the end, at which the cursor must have passed everything.
    fn answer(
        self,
        script: impl FnMut(u64, &Books) -> Option<Answer> + Send + 'static,
    ) -> (Books, Arc<OutputStatus>) {
        let (books, mut total) = (Arc::new(Mutex::new(self.books)), 0);
        let sets = self.set_sizes.iter().map(|size| {
            total += size;
            Numbers(total - size..total, now_ns(), self.source.clone())
        });
        let feed = NumberFeed(sets.collect(), books.clone());
        let output = Box::new(Scripted {
            script,
            open: Vec::new(),
            books: books.clone(),
        });
        let status = Arc::new(Metrics::new("a").unwrap().outputs.status(&self.spec));
        let driver = Driver::new(
            feed,
            output,
            (&self.spec, &[]),
            status.clone(),
            |_| unreachable!(),
        );
        driver.unwrap().run(&AtomicBool::new(false));
        let books = std::mem::take(&mut *books.lock().unwrap());
        assert_eq!(books.cursor, total);
        assert_eq!(status.delivered.get(), books.delivered.len() as u64);
        assert_eq!(status.rejected_events(), books.kept.len() as u64);
        assert_eq!(status.settled_events(), total);
        (books, status)
    }
}

#[test]
fn any_mix_of_outcomes_settles_each_event_once_and_in_order() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes: Vec<_> = (0..12)
            .map(|_| random.u64(0..3) * random.u64(0..2000))
            .collect();
        let mut run = Run::of(&sizes);
        run.books.refusals_to_keep = seed as usize % 2;
        let (books, status) = run.answer(move |_, _| {
            Some(match random.u32(0..1000) {
                0 => Answer::Retry,
                1 => Answer::Doubt,
                2..20 => Answer::Resend,
                20..25 => Answer::Reject,
                _ => Answer::Deliver,
            })
        });
        assert!(books.most_in_flight > 1 && !books.kept.is_empty() && status.retries() > 0);
        assert_eq!(status.last_error(), None, "seed {seed}");
    }
}

#[test]
fn small_frames_share_a_send_and_large_ones_are_split() {
    let (books, _) = Run::of(&[10; 100]).answer(|_, _| Some(Answer::Deliver));
    assert_eq!(books.sends.len(), 1);
    let (books, _) = Run::of(&[5000]).answer(|_, _| Some(Answer::Deliver));
    assert_eq!(
        books.sends.iter().map(Vec::len).collect::<Vec<_>>(),
        [2048, 2048, 904]
    );
}

#[test]
fn with_one_in_flight_nothing_overtakes_a_retry() {
    let mut run = Run::of(&[2048; 3]);
    run.spec.max_in_flight = Some(1);
    let (books, _) = run.answer(|number, books| {
        let fails = number >= 3000 && books.sends.len() < 4;
        Some(if fails {
            Answer::Retry
        } else {
            Answer::Deliver
        })
    });
    assert_eq!(books.most_in_flight, 1);
    let firsts: Vec<_> = books.sends.iter().map(|send| send[0]).collect();
    assert_eq!(firsts, [0, 2048, 3000, 3000, 4096]);
}

#[test]
fn doubted_events_are_sent_again_with_as_many_later_ones_as_fit() {
    for max_in_flight in [1, 8] {
        let mut run = Run::of(&[2048; 2]);
        run.spec.max_in_flight = Some(max_in_flight);
        let (books, _) = run.answer(|number, books| {
            let has_company = |send: &Vec<u64>| send.contains(&2047) && send.contains(&2048);
            Some(match (number, books.sends.iter().any(has_company)) {
                (2000..2048, false) => Answer::Doubt,
                (2000..2048, true) => Answer::Reject,
                (2048.., false) => Answer::Resend,
                _ => Answer::Deliver,
            })
        });
        let last_two = [(2000..4048).collect::<Vec<_>>(), (4048..4096).collect()];
        assert!(books.sends.ends_with(&last_two) && books.kept.len() == 48);
    }
}

#[test]
fn one_send_that_is_never_answered_times_out_although_others_are() {
    let mut run = Run::of(&[2048; 3]);
    // The other two must be encoded and answered within it, on a busy machine too.
    run.spec.timeout = Some("2s".into());
    let (books, status) = run.answer(|number, books| {
        (number >= 2048 || books.abandonments > 0).then_some(Answer::Deliver)
    });
    assert_eq!(
        (books.abandonments, books.sends.len(), status.retries()),
        (1, 4, 2048)
    );
}

#[test]
fn waits_between_retries_grow() {
    let started = Instant::now();
    Run::of(&[1]).answer(|_, books| {
        Some(if books.sends.len() <= 4 {
            Answer::Retry
        } else {
            Answer::Deliver
        })
    });
    // At least half of 100, 200, 400 and 800 ms.
    assert!(started.elapsed() >= Duration::from_millis(750));
}

#[test]
fn a_backlog_is_given_up_together_and_not_before_its_time() {
    let mut run = Run::of(&[2048; 30]);
    (run.spec.give_up_after, run.spec.max_in_flight) = (Some("400ms".into()), Some(1));
    let started = Instant::now();
    let (books, _) = run.answer(move |_, books| {
        assert!(books.kept.is_empty() || started.elapsed() >= Duration::from_millis(400));
        Some(Answer::Retry)
    });
    let rejection = &books.kept[&0];
    assert_eq!(
        (rejection.reason, &*rejection.detail),
        (Reason::GaveUp, "no")
    );
    let later_sends = books.sends.iter().filter(|send| send[0] > 0);
    assert_eq!(later_sends.count(), 29, "each later batch gets one try");
}

#[test]
fn bystanders_are_never_given_up() {
    let mut run = Run::of(&[2]);
    run.spec.give_up_after = Some("100ms".into());
    let (books, _) = run.answer(|number, books| {
        Some(match (number, books.kept.is_empty()) {
            (0, _) => Answer::Retry,
            (_, true) => Answer::Resend,
            (_, false) => Answer::Deliver,
        })
    });
    assert_eq!(books.delivered, [1].into());
}

#[test]
fn nothing_is_sent_while_rejected_events_cannot_be_kept() {
    let mut run = Run::of(&[2048; 2]);
    (run.books.refusals_to_keep, run.spec.max_in_flight) = (2, Some(1));
    run.answer(|number, books| {
        assert!(number < 2048 || books.kept.len() == 1);
        Some(if number == 7 {
            Answer::Reject
        } else {
            Answer::Deliver
        })
    });
}

#[test]
fn only_undelivered_records_fill_the_window() {
    // As records, 70 of these are about 15 MiB.
    let sizes = [MAX_BATCH_EVENTS as u64; 70];
    let mut run = Run::of(&sizes);
    run.spec.max_in_flight = Some(256);
    let (books, _) = run
        .answer(|number, books| (number > 0 || books.sends.len() >= 70).then_some(Answer::Deliver));
    assert!(books.most_in_flight < 70, "{}", books.most_in_flight);
    assert_eq!((books.sends.len(), books.abandonments), (70, 0));
}

#[test]
fn large_metadata_makes_sends_shorter() {
    let mut run = Run::of(&[100]);
    run.source = format!(r#"{{"fields":{{"labels":"{}"}}}}"#, "a".repeat(100_000));
    let (books, _) = run.answer(|_, _| Some(Answer::Deliver));
    let lens: Vec<_> = books.sends.iter().map(Vec::len).collect();
    assert_eq!(lens, [20; 5]);
}
