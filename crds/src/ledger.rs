//! The nodes that hold a pipeline's spool. The operator keeps this in a ConfigMap.
//!
//! Under the key `nodes` each node has a line: its name, the start of its uid, its stage, and its
//! queued events and dead letters or `?`. Later versions may add words at the end of a line.

use std::collections::BTreeMap;
use std::fmt::Write;

const NODES_KEY: &str = "nodes";
const DELETION_KEY: &str = "deletion";
const UNKNOWN: &str = "?";
/// Enough to tell a node from an earlier one of its name, and lets 10,000 nodes fit.
const UID_CHARACTERS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    pub nodes: BTreeMap<String, Entry>,
    /// The uid of the pipeline whose deletion has begun with all its nodes entered.
    pub deletion: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// `None` if the line does not say.
    pub uid: Option<String>,
    pub stage: Stage,
    pub queued_events: Option<u64>,
    pub dead_letters: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Collecting,
    /// No longer selected, and not yet drained.
    Leaving,
    /// The spool holds positions, and at most the backlog of outputs that are not required.
    Drained,
}

impl Stage {
    fn word(self) -> &'static str {
        match self {
            Self::Collecting => "collecting",
            Self::Leaving => "leaving",
            Self::Drained => "drained",
        }
    }
}

pub fn short_uid(uid: &str) -> String {
    uid.chars().take(UID_CHARACTERS).collect()
}

impl Entry {
    /// A node that has had an agent, of which nothing more is known.
    pub fn new(node_uid: &str) -> Self {
        Self {
            uid: Some(short_uid(node_uid)),
            stage: Stage::Collecting,
            queued_events: None,
            dead_letters: None,
        }
    }
}

impl Ledger {
    /// Never fails: what a line does not say is unknown, so its node is still drained.
    pub fn decode(data: &BTreeMap<String, String>) -> Self {
        let lines = data
            .get(NODES_KEY)
            .into_iter()
            .flat_map(|text| text.lines());
        Self {
            nodes: lines.filter_map(decode_line).collect(),
            deletion: data.get(DELETION_KEY).cloned(),
        }
    }

    pub fn encode(&self) -> BTreeMap<String, String> {
        let count = |count: Option<u64>| count.map_or(UNKNOWN.into(), |count| count.to_string());
        let mut nodes = String::new();
        for (name, entry) in &self.nodes {
            let (uid, stage) = (entry.uid.as_deref().unwrap_or(UNKNOWN), entry.stage.word());
            let (queued, letters) = (count(entry.queued_events), count(entry.dead_letters));
            let _ = writeln!(nodes, "{name} {uid} {stage} {queued} {letters}");
        }
        let deletion = self.deletion.clone().map(|uid| (DELETION_KEY.into(), uid));
        deletion
            .into_iter()
            .chain([(NODES_KEY.into(), nodes)])
            .collect()
    }

    /// The nodes whose spool may hold something.
    pub fn undrained(&self) -> impl Iterator<Item = (&String, &Entry)> {
        (self.nodes.iter()).filter(|(_, entry)| entry.stage != Stage::Drained)
    }
}

fn decode_line(line: &str) -> Option<(String, Entry)> {
    let mut words = line.split_whitespace();
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || ".-".contains(c);
    let is_name =
        |name: &&str| name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed);
    let name = words.next().filter(is_name)?;
    let uid = words.next().filter(|uid| *uid != UNKNOWN).map(String::from);
    let (word, stages) = (words.next(), [Stage::Leaving, Stage::Drained]);
    let stage = stages.into_iter().find(|stage| Some(stage.word()) == word);
    let mut count = || words.next()?.parse().ok();
    let entry = Entry {
        uid,
        stage: stage.unwrap_or(Stage::Collecting),
        queued_events: count(),
        dead_letters: count(),
    };
    Some((name.into(), entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(nodes: &str) -> Ledger {
        Ledger::decode(&[(NODES_KEY.into(), nodes.into())].into())
    }

    #[test]
    fn the_stored_form_is_fixed() {
        let text = "a.example 0123abcd collecting ? ?\nb 4567abcd leaving 12 3\nc ? drained 0 0\n";
        let ledger = decoded(text);
        assert_eq!(ledger.nodes["a.example"], Entry::new("0123abcd-rest"));
        let b = &ledger.nodes["b"];
        assert_eq!(
            (b.stage, b.queued_events, b.dead_letters),
            (Stage::Leaving, Some(12), Some(3))
        );
        assert_eq!(ledger.undrained().count(), 2);
        assert_eq!(ledger.encode()[NODES_KEY], text);
    }

    #[test]
    fn a_spoilt_line_keeps_its_node() {
        let ledger = decoded("a\r\n\n../b x drained\nc u emptied -1 many more\n");
        assert_eq!(
            ledger.encode()[NODES_KEY],
            "a ? collecting ? ?\nc u collecting ? ?\n"
        );
    }

    #[test]
    fn ten_thousand_nodes_with_the_longest_host_name_fit_a_config_map() {
        let entry = Entry {
            queued_events: Some(100_000_000),
            dead_letters: Some(100_000),
            ..Entry::new("0123456789")
        };
        let nodes = (0..10_000)
            .map(|number| (format!("{number:063}"), entry.clone()))
            .collect();
        let ledger = Ledger {
            nodes,
            deletion: None,
        };
        assert!(ledger.encode()[NODES_KEY].len() < 1 << 20);
    }
}
