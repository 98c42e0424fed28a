//! What the spool has been told and has answered, and so what it may hold after a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use spoolship_spool::{Backlog, Frame, Loss, Mark, Monitor, Options, Spool, WhenFull, reason};

use super::plan::{Draft, INPUT_LOSS, Line};

/// One call of `commit`.
#[derive(Clone)]
pub struct Offer {
    pub drafts: Arc<[Draft]>,
    pub run: u64,
    pub time_ns: i64,
}

#[derive(Clone)]
struct Stored {
    line: Arc<Line>,
    run: u64,
    time_ns: i64,
    before: Mark,
    /// A bit for each output that has acknowledged it.
    delivered: u8,
}

/// The inputs' side: it changes only by whole batches.
#[derive(Clone, Default, PartialEq, Eq)]
struct Books {
    positions: BTreeMap<Vec<u8>, Arc<[u8]>>,
    input_loss: Loss,
    dropped: Loss,
}

impl Books {
    fn of(spool: &Spool) -> Self {
        let losses = spool.monitor().usage().losses;
        let loss = |reason| losses.get(reason).copied().unwrap_or_default();
        Self {
            positions: (spool.positions().map(|(k, v)| (k.to_vec(), v.into()))).collect(),
            input_loss: loss(INPUT_LOSS),
            dropped: loss(reason::DROP_NEWEST),
        }
    }

    fn after(&self, drafts: &[Draft]) -> Self {
        let mut books = self.clone();
        for draft in drafts {
            for (key, value) in &draft.positions {
                match value {
                    Some(value) => books.positions.insert(key.clone(), value[..].into()),
                    None => books.positions.remove(key),
                };
            }
            books.input_loss.add(draft.input_loss.unwrap_or_default());
        }
        books
    }
}

fn lines(drafts: &[Draft]) -> impl Iterator<Item = &Arc<Line>> {
    drafts.iter().flat_map(|draft| &draft.lines)
}

#[derive(Clone)]
pub struct Model {
    /// Indexed by sequence number.
    log: Vec<Stored>,
    pub end: Mark,
    /// The last is current. Drops are not durable at once, so a crash may go back to any other.
    books: Vec<Books>,
    /// Commits that did not answer `Stored`. The first batches of one may yet be found.
    doubtful: Vec<Offer>,
    run_ids: BTreeMap<u64, u64>,
    /// For each output, the sequence number before which nothing may be sent again.
    pub saved_cursors: [u64; 2],
    /// The disk's count of refusals before the last `Stored`, which set room aside for draining.
    pub reserved_at: Option<u64>,
}

impl Model {
    pub fn new() -> Self {
        Self {
            log: Vec::new(),
            end: Mark::default(),
            books: vec![Books::default()],
            doubtful: Vec::new(),
            run_ids: BTreeMap::new(),
            saved_cursors: [0; 2],
            reserved_at: None,
        }
    }

    pub fn offered(&mut self, offer: &Offer) {
        self.doubtful.push(offer.clone());
    }

    pub fn stored(&mut self, offer: &Offer) {
        self.books_saved();
        self.append(offer, offer.drafts.len());
    }

    pub fn dropped(&mut self, offer: &Offer) {
        let mut books = self.books.last().unwrap().after(&offer.drafts);
        for line in lines(&offer.drafts) {
            let (events, bytes) = (1, line.text.len() as u64);
            books.dropped.add(Loss { events, bytes });
        }
        self.books.push(books);
        self.doubtful.pop();
    }

    pub fn books_saved(&mut self) {
        self.books.drain(..self.books.len() - 1);
    }

    fn append(&mut self, offer: &Offer, batches: usize) {
        let drafts = &offer.drafts[..batches];
        for line in lines(drafts) {
            self.log.push(Stored {
                line: line.clone(),
                run: offer.run,
                time_ns: offer.time_ns,
                before: self.end,
                delivered: 0,
            });
            self.end = self.end.advanced(1, line.text.len() as u64);
        }
        self.books.iter_mut().for_each(|b| *b = b.after(drafts));
        self.doubtful.clear();
    }

    /// Settles the doubts by what recovery found, for good. Returns whether any was kept.
    pub fn recovered(&mut self, spool: &Spool, newest: Option<&Frame>) -> bool {
        let found = Books::of(spool);
        let end = newest.map_or(self.end, |frame| frame.end).sequence;
        let mut outcomes = vec![(None, 0)];
        for offer in std::mem::take(&mut self.doubtful) {
            outcomes.extend((1..=offer.drafts.len()).map(|kept| (Some(offer.clone()), kept)));
        }
        for (offer, kept) in outcomes {
            let drafts = offer.as_ref().map_or(&[][..], |o| &o.drafts[..kept]);
            let added = lines(drafts).count() as u64;
            let time_ns = offer.as_ref().map(|offer| offer.time_ns);
            if self.end.sequence + added != end
                || (added > 0 && time_ns != newest.map(|frame| frame.commit_time_ns))
                || !self.books.iter().any(|books| books.after(drafts) == found)
            {
                continue;
            }
            offer.iter().for_each(|offer| self.append(offer, kept));
            self.books.retain(|books| *books != found);
            self.books.push(found);
            return kept > 0;
        }
        panic!(
            "no run of whole batches gives these positions and {end} events; {} were stored",
            self.end.sequence
        );
    }

    fn mark(&self, sequence: u64) -> Mark {
        let stored = self.log.get(sequence as usize);
        stored.map_or(self.end, |stored| stored.before)
    }

    /// The frame holds exactly the stored events from `next` on, under the ids they always had.
    pub fn check_frame(&mut self, frame: &Frame, next: u64) {
        assert_eq!(frame.start, self.mark(next), "events skipped or repeated");
        let sources: Vec<_> = frame.sources().collect();
        let mut sequence = next;
        for (source, event) in frame.events() {
            let stored = self.log.get(sequence as usize).expect("an invented event");
            assert!(event == stored.line.event(), "event {sequence} is wrong");
            assert_eq!(sources[source], stored.line.source);
            assert_eq!(frame.commit_time_ns, stored.time_ns);
            let run_id = *self.run_ids.entry(stored.run).or_insert(frame.run_id);
            assert_eq!(frame.run_id, run_id, "the id of event {sequence} changed");
            sequence += 1;
        }
        assert_eq!(frame.end, self.mark(sequence));
        let runs = self.run_ids.values().filter(|id| **id == frame.run_id);
        assert_eq!(runs.count(), 1, "two runs share an id");
    }

    pub fn delivered(&mut self, output: usize, from: Mark, to: Mark) {
        for stored in &mut self.log[from.sequence as usize..to.sequence as usize] {
            stored.delivered |= 1 << output;
        }
    }

    /// Checks depth, bytes and the loss totals, and returns each output's cursor.
    pub fn check_figures(&self, spool: &Spool, options: &Options) -> Vec<u64> {
        assert!(Some(&Books::of(spool)) == self.books.last(), "wrong books");
        let monitor = spool.monitor();
        let cursors: Vec<_> = (options.outputs.iter())
            .map(|output| self.cursor(monitor.backlog(output).unwrap()))
            .collect();
        let mut missed = Loss::default();
        for stored in &self.log {
            let passed_over = |(output, cursor): (usize, &u64)| {
                stored.before.sequence < *cursor && stored.delivered & 1 << output == 0
            };
            if cursors.iter().enumerate().any(passed_over) {
                let (events, bytes) = (1, stored.line.text.len() as u64);
                missed.add(Loss { events, bytes });
            }
        }
        let mut usage = monitor.usage();
        let counted = usage.losses.remove(reason::DROP_OLDEST).unwrap_or_default();
        assert!(
            missed.events <= counted.events && missed.bytes <= counted.bytes,
            "{missed:?} were passed over, {counted:?} counted"
        );
        let most = match options.when_full {
            WhenFull::DropOldest => *cursors.iter().min().unwrap(),
            _ => 0,
        };
        assert!(counted.events <= most, "{counted:?} is too many");
        (usage.losses).retain(|name, _| name != INPUT_LOSS && name != reason::DROP_NEWEST);
        assert_eq!(
            (usage.losses.len(), usage.damaged_frames),
            (0, 0),
            "{usage:?}"
        );
        cursors
    }

    fn cursor(&self, backlog: Backlog) -> u64 {
        assert!(
            backlog.events <= self.end.sequence,
            "{backlog:?} is too deep"
        );
        let cursor = self.mark(self.end.sequence - backlog.events);
        assert_eq!(backlog.bytes, self.end.bytes - cursor.bytes);
        cursor.sequence
    }

    /// An I/O error may withhold the age, but never falsify it.
    pub fn check_age(&self, monitor: &Monitor, output: &str, now_ns: i64) {
        let cursor = self.cursor(monitor.backlog(output).unwrap());
        let since_ns = self.log.get(cursor as usize).map_or(now_ns, |s| s.time_ns);
        if let Ok(age) = monitor.oldest_event_age(output, now_ns) {
            assert_eq!(age, Duration::from_nanos((now_ns - since_ns) as u64));
        }
    }
}
