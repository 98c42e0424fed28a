//! Groups errors that have the same cause, though each node words it with its own details.

use std::collections::BTreeMap;

/// A number after one of these words is a status code, which names a cause and is no detail.
const BEFORE_STATUS_CODE: [&str; 3] = ["HTTP", "status", "answered"];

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
    let text = without_numeric_remarks(error);
    let (mut kept, mut previous) = (String::new(), "");
    for word in text.split_whitespace() {
        let word = word.trim_matches([',', ';', ':', '.']);
        let is_detail = word.contains(|c: char| c.is_ascii_digit() || c == '/');
        if !word.is_empty() && (!is_detail || BEFORE_STATUS_CODE.contains(&previous)) {
            kept.extend([word.trim_end_matches('s'), " "]);
        }
        previous = word;
    }
    kept
}

/// Removes each remark in parentheses that has a digit, such as `(after 2ms in state CONNECT)`.
fn without_numeric_remarks(error: &str) -> String {
    let mut kept = String::with_capacity(error.len());
    // For each open parenthesis: where it is in `kept`, and whether a digit has followed it.
    let mut open = Vec::new();
    for character in error.chars() {
        kept.push(character);
        match (character, open.last_mut()) {
            ('(', _) => open.push((kept.len() - 1, false)),
            ('0'..='9', Some((_, has_digit))) => *has_digit = true,
            (')', Some(_)) => {
                if let Some((start, true)) = open.pop() {
                    kept.truncate(start);
                }
            }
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
