//! Counting which of the workload's lines arrived, in whatever form a shipper gave them.

use super::messages::{MARK, NUMBER_DIGITS};

/// More lines than any run writes. A garbled number must not size the table.
const MAX_LINES: u64 = 1 << 28;

#[derive(Default)]
pub struct Arrivals {
    /// How often each line arrived.
    times: Vec<u16>,
    unnumbered: u64,
}

/// The default is a perfect delivery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub lost: u64,
    /// Arrivals beyond each line's first.
    pub duplicated: u64,
    /// Events with no number that was written, such as the halves of a torn line.
    pub strangers: u64,
}

impl Arrivals {
    /// Counts an event. Returns its line's number if that has not arrived before.
    pub fn add(&mut self, event: &[u8]) -> Option<u64> {
        let Some(number) = number_in(event).filter(|number| *number < MAX_LINES) else {
            self.unnumbered += 1;
            return None;
        };
        let index = number as usize;
        self.times.resize(self.times.len().max(index + 1), 0);
        self.times[index] = self.times[index].saturating_add(1);
        (self.times[index] == 1).then_some(number)
    }

    /// Holds the arrivals against lines `0..written`.
    pub fn count(&self, written: u64) -> Count {
        let (due, undue) = (self.times).split_at(self.times.len().min(written as usize));
        let sum = |arrivals: &[u16]| arrivals.iter().map(|times| u64::from(*times)).sum::<u64>();
        let arrived = due.iter().filter(|times| **times > 0).count() as u64;
        Count {
            lost: written - arrived,
            duplicated: sum(due) - arrived,
            strangers: sum(undue) + self.unnumbered,
        }
    }
}

fn number_in(event: &[u8]) -> Option<u64> {
    let (_, rest) = str::from_utf8(event).ok()?.split_once(MARK)?;
    rest.get(..NUMBER_DIGITS)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_losses_duplicates_and_strangers_apart() {
        let mut arrivals = Arrivals::default();
        let firsts = [
            r#"{"message":"{\"request\":\"rq-0000000002\"}"}"#,
            "a rq-0000000000 b",
            "rq-0000000002",
            "rq-0000000002",
            "never written: rq-0000000007",
            "garbled: rq-9999999999",
            "torn: rq-00000",
        ]
        .map(|event| arrivals.add(event.as_bytes()));
        assert_eq!(firsts[..4], [Some(2), Some(0), None, None]);
        let count = Count {
            lost: 3,
            duplicated: 2,
            strangers: 3,
        };
        assert_eq!(arrivals.count(5), count);
        assert_eq!(arrivals.count(20).lost, 17);
    }
}
