//! What a node's protection should be.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

/// Holds the time at which the node was marked, or [`EXPIRED`].
pub const RECORD: &str = "spoolship.dev/protection";
const EXPIRED: &str = "expired";
pub const MARKS: [&str; 2] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
];

/// A node's is the greatest of its pipelines'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Delivery {
    #[default]
    CaughtUp,
    /// Working off a backlog, or unknown. That neither begins nor ends a stall.
    Unsettled,
    Stalled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    #[default]
    Off,
    Since(Timestamp),
    /// The marks are gone, and the stall is not over.
    Expired,
}

type Annotations = BTreeMap<String, String>;

impl Protection {
    pub fn of(annotations: &Annotations) -> Self {
        match annotations.get(RECORD).map(String::as_str) {
            None => Self::Off,
            Some(EXPIRED) => Self::Expired,
            // A garbled time runs out at once.
            Some(time) => Self::Since(time.parse().unwrap_or(Timestamp::UNIX_EPOCH)),
        }
    }

    /// All that the operator owns on entering this state. A mark that is there already is another's.
    pub fn annotations(self, present: &Annotations) -> BTreeMap<&'static str, String> {
        match self {
            Self::Off => BTreeMap::new(),
            Self::Expired => [(RECORD, EXPIRED.into())].into(),
            Self::Since(time) => {
                let free = MARKS.into_iter().filter(|key| !present.contains_key(*key));
                let marks = free.map(|key| (key, "true".into()));
                marks.chain([(RECORD, format!("{time:.0}"))]).collect()
            }
        }
    }
}

pub fn decide(
    current: Protection,
    delivery: Delivery,
    now: Timestamp,
    limit: Duration,
) -> Protection {
    match (current, delivery) {
        _ if limit.is_zero() => Protection::Off,
        (_, Delivery::CaughtUp) => Protection::Off,
        (Protection::Off, Delivery::Stalled) => Protection::Since(now),
        // Either way, so that a time far in the future cannot lift the bound.
        (Protection::Since(time), _) if now.duration_since(time).unsigned_abs() >= limit => {
            Protection::Expired
        }
        _ => current,
    }
}
