//! What is wrong with a node's spool as a whole, in words.

use std::collections::BTreeMap;

use spoolship_crds::report::{LossReport, SpoolReport};

use crate::text::{counted, size};

pub fn of_spool(spool: &SpoolReport) -> Vec<String> {
    let paused = spool.blocked.iter();
    let mut troubles = Vec::from_iter(paused.map(|why| format!("inputs are paused: {why}")));
    if spool.unreadable_segments > 0 {
        let segments = counted(spool.unreadable_segments, "segment");
        troubles.push(format!("cannot read {segments} of the spool"));
    }
    troubles
}

pub fn losses(lost: &BTreeMap<String, LossReport>, gaps: u64) -> Vec<String> {
    let mut troubles = Vec::new();
    for (reason, loss) in lost {
        if loss.events > 0 || loss.bytes > 0 {
            let (events, bytes) = (counted(loss.events, "event"), size(loss.bytes));
            troubles.push(format!("lost to {reason}: {events}, {bytes}"));
        }
    }
    if gaps > 0 {
        let gaps = counted(gaps, "gap");
        troubles.push(format!("{gaps} where a file vanished unread"));
    }
    troubles
}
