//! Groups errors that have the same cause, though each node words it with its own details.

use std::collections::BTreeMap;

/// A number after one of these words is a status code, which names a cause and is no detail.
const BEFORE_STATUS_CODE: [&str; 3] = ["HTTP", "status", "answered"];
/// How remarks begin that some nodes have and others lack, such as `(after 2ms in state CONNECT)`.
const REMARKS: [&str; 2] = ["(after ", "(and "];

/// Errors that differ only in addresses, paths, counts or durations.
#[derive(Debug, PartialEq, Eq)]
pub struct SimilarErrors<'a, S> {
    /// What fails, such as an output. Errors of different subjects are never grouped.
    pub subject: S,
    /// The error of the first node.
    pub example: &'a str,
    /// Whether every node has exactly the example's text.
    pub is_exact: bool,
    /// In the order given, and never empty.
    pub nodes: Vec<&'a str>,
}

/// Groups `(node, subject, error)` by subject and cause. The group with the most nodes is first.
pub fn group_similar<'a, S: Ord + Clone>(
    errors: impl IntoIterator<Item = (&'a str, S, &'a str)>,
) -> Vec<SimilarErrors<'a, S>> {
    let mut groups = BTreeMap::new();
    for (node, subject, error) in errors {
        let key = (subject.clone(), without_details(error));
        let group = groups.entry(key).or_insert_with(|| SimilarErrors {
            subject,
            example: error,
            is_exact: true,
            nodes: Vec::new(),
        });
        group.is_exact &= group.example == error;
        group.nodes.push(node);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|group| std::cmp::Reverse(group.nodes.len()));
    groups
}

/// Keeps the words that have no digit or slash, each without a plural's ending.
fn without_details(error: &str) -> String {
    // Further advice follows this on the nodes that have events waiting.
    let cause = error.split("; also ").next().unwrap_or_default();
    let text = without_remarks(cause);
    let (mut kept, mut previous) = (String::new(), "");
    for word in text.split_whitespace() {
        let word = word.trim_matches([',', ';', ':', '.', '(', ')']);
        let is_detail = word.contains(|c: char| c.is_ascii_digit() || c == '/');
        if !word.is_empty() && (!is_detail || BEFORE_STATUS_CODE.contains(&previous)) {
            kept.extend([word.trim_end_matches('s'), " "]);
        }
        previous = word;
    }
    kept
}

/// Removes each remark in parentheses that only times or counts the error. Other parentheses stay,
/// since they may hold its cause.
fn without_remarks(error: &str) -> String {
    let mut kept = String::with_capacity(error.len());
    // How many parentheses are open within a remark.
    let mut depth = 0_usize;
    for (index, character) in error.char_indices() {
        let is_remark = || REMARKS.iter().any(|it| error[index..].starts_with(it));
        match character {
            '(' if depth > 0 || is_remark() => depth += 1,
            ')' if depth > 0 => depth -= 1,
            _ if depth == 0 => kept.push(character),
            _ => {}
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_groups(one: &str, other: &str) -> usize {
        group_similar([("a", (), one), ("b", (), other)]).len()
    }

    #[test]
    fn details_do_not_part_errors() {
        for (one, other) in [
            (
                "kafka:9092/1: Connect to ipv4#10.0.0.1:9092 failed (after 2ms in state CONNECT)",
                "kafka:9093/2: Connect to ipv6#[fd00::a]:9093 failed (after 0ms in state UP, \
                 3 identical error(s) suppressed)",
            ),
            (
                "no answer within 30s; retry",
                "no answer within 1.5s; retry",
            ),
            (
                "cannot read 1 file: /a/b",
                "cannot read 12 files: /c (and 11 more)",
            ),
            (
                "cannot reach Kafka (k:9092/1: refused (after 0ms in state CONNECT))",
                "cannot reach Kafka (k:9092/2: refused); also check that each partition has a leader",
            ),
        ] {
            assert_eq!(count_groups(one, other), 1, "{one}");
        }
    }

    #[test]
    fn causes_part_errors() {
        for (one, other) in [
            ("10.0.0.1: Connection refused", "10.0.0.1: No route to host"),
            (
                "http://a:9200 answered 502; x",
                "http://a:9200 answered 503; x",
            ),
            (
                "cannot reach Kafka (k:9092/1: Connection refused (after 0ms in state CONNECT))",
                "cannot reach Kafka (k:9092/1: Failed to resolve (after 0ms in state CONNECT))",
            ),
            ("topic shop does not exist", "topic bank does not exist"),
            (") failed (é, timeout", ") failed (é, denied"),
        ] {
            assert_eq!(count_groups(one, other), 2, "{one}");
        }
    }

    #[test]
    fn subjects_stay_apart_and_the_largest_group_is_first() {
        let groups = group_similar([
            ("a", "out1", "late by 1s"),
            ("a", "out2", "late by 1s"),
            ("b", "out2", "late by 2s"),
        ]);
        let summary = groups
            .iter()
            .map(|g| (g.subject, g.is_exact, g.nodes.len()));
        assert!(summary.eq([("out2", false, 2), ("out1", true, 1)]));
    }
}
