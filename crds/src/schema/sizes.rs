//! Checks a size within a list by bounds and a `pattern`, where CEL would cost too much.
//!
//! Before Kubernetes 1.34, the server prices the text of an int-or-string as if it filled a whole
//! request, whatever its `maxLength`. In each of 32 inputs, even `type(self) == int` is over budget.
//! So `minimum` and `maximum` check an integer, and a pattern checks text.
//!
//! The pattern refuses what is no quantity, and a whole number of up to four digits that is out of
//! range in its unit. It passes every valid size, and leaves the range of fractions, exponents and
//! longer numbers to `check` and the operator.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::parse_quantity;

/// The least number of five digits. An exact pattern for those would be too long to read.
const LONG: u128 = 10_000;
const UNITS: [&str; 13] = [
    "", "k", "Ki", "M", "Mi", "G", "Gi", "T", "Ti", "P", "Pi", "E", "Ei",
];
/// Each with how many of it make a byte.
const FRACTIONAL_UNITS: [(&str, u128); 3] = [("m", 1_000), ("u", 1_000_000), ("n", 1_000_000_000)];
const FRACTION_OR_EXPONENT: &str =
    r"(\d+\.\d*|\.\d+)([KMGTPE]i|[numkMGTPE])?|(\d+\.?\d*|\.\d+)[eE][-+]?\d\d?";

/// If `rule` bounds a size, the keywords that take its place.
pub fn keywords_for(rule: &Value) -> Option<[(&'static str, Value); 3]> {
    let (for_integers, for_text) = (rule["rule"].as_str()?)
        .strip_prefix("type(self) == int ? self >= ")?
        .split_once(" : ")?;
    if !for_text.contains("isQuantity(self)") {
        return None;
    }
    let (least, most) = for_integers.split_once(" && self <= ")?;
    let (least, most): (u64, u64) = (least.parse().ok()?, most.parse().ok()?);
    let pattern = pattern(least.into(), most.into(), rule["message"].as_str()?);
    Some([
        ("minimum", least.into()),
        ("maximum", most.into()),
        ("pattern", pattern.into()),
    ])
}

/// A pattern has no message, but the server's refusal quotes it. So it opens with the message, in
/// an alternative that matches nothing.
fn pattern(least: u128, most: u128, message: &str) -> String {
    let whole = UNITS.into_iter().filter_map(|unit| {
        let size = u128::from(parse_quantity(&format!("1{unit}")).ok()?);
        Some((unit, least.div_ceil(size), most / size))
    });
    let fractional = FRACTIONAL_UNITS.map(|(unit, parts)| (unit, least * parts, most * parts));

    let mut units_by_numbers = BTreeMap::<_, Vec<_>>::new();
    for (unit, low, high) in whole.chain(fractional).filter(|(_, low, high)| low <= high) {
        let units = units_by_numbers.entry(numbers(low, high)).or_default();
        units.push(unit);
    }
    let choices: Vec<_> = units_by_numbers
        .iter()
        .map(|(numbers, units)| format!("({numbers})({})", units.join("|")))
        .collect();
    format!(
        r"$^ {} |^\+?0*({}|{FRACTION_OR_EXPONENT})$",
        regex::escape(message),
        choices.join("|")
    )
}

/// Alternatives for the numbers from `low` to `high`. If one of those is long, any long one passes.
fn numbers(low: u128, high: u128) -> String {
    if high < LONG {
        return exact_numbers(low, high).join("|");
    }
    let (low, digits) = match low.min(LONG) {
        0 => return r"\d+".into(),
        low => (low, low.ilog10() + 1),
    };
    if low == 10u128.pow(digits - 1) {
        return format!(r"[1-9]\d{{{},}}", digits - 1);
    }
    let same_length = exact_numbers(low, 10u128.pow(digits) - 1).join("|");
    format!(r"{same_length}|[1-9]\d{{{digits},}}")
}

/// For 8 to 123, these are `[8-9]`, `[1-9]\d`, `1[0-1]\d` and `12[0-3]`.
fn exact_numbers(mut low: u128, high: u128) -> Vec<String> {
    let mut alternatives = Vec::new();
    while low <= high {
        let left = high - low + 1;
        let mut free_digits = 0;
        let mut step = 1;
        while low > 0 && low.is_multiple_of(step * 10) && step * 10 <= left {
            free_digits += 1;
            step *= 10;
        }
        let first = low / step % 10;
        let count = (left / step).min(10 - first);
        let prefix = match low / step / 10 {
            0 => String::new(),
            prefix => prefix.to_string(),
        };
        let digit = match count {
            1 => first.to_string(),
            _ => format!("[{first}-{}]", first + count - 1),
        };
        alternatives.push(format!("{prefix}{digit}{}", r"\d".repeat(free_digits)));
        low += count * step;
    }
    alternatives
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use regex::Regex;
    use serde_json::json;

    use super::*;
    use crate::parse_quantity_millis;
    use crate::schema::rules::{self, Rule};

    const SIZES: [(Rule, RangeInclusive<u128>); 6] = [
        (rules::UNACKNOWLEDGED_SIZE, 64 << 10..=1 << 30),
        (rules::BODY_SIZE, 1 << 10..=64 << 20),
        (rules::EVENT_SIZE, 1 << 10..=8 << 20),
        (rules::DELETED_SIZE, 0..=1 << 50),
        (rules::RATE, 1 << 10..=1 << 40),
        (rules::FILE_SIZE, 1 << 10..=1 << 50),
    ];

    fn pattern_of(rule: Rule) -> Regex {
        let rule = json!({"rule": rule.cel, "message": rule.message});
        let [_, _, (_, pattern)] = keywords_for(&rule).unwrap();
        Regex::new(pattern.as_str().unwrap()).unwrap()
    }

    fn is_valid(text: &str, bytes: &RangeInclusive<u128>) -> bool {
        let millis = bytes.start() * 1000..=bytes.end() * 1000;
        parse_quantity_millis(text).is_ok_and(|size| millis.contains(&size))
    }

    fn units() -> impl Iterator<Item = &'static str> {
        UNITS.into_iter().chain(["m", "u", "n"])
    }

    #[test]
    fn a_short_whole_number_passes_only_if_it_is_valid() {
        for (rule, bytes) in SIZES {
            let pattern = pattern_of(rule);
            for unit in units() {
                for number in (0..1200).chain(8100..8300).chain(9990..LONG) {
                    let text = format!("{number}{unit}");
                    let valid = is_valid(&text, &bytes);
                    assert_eq!(pattern.is_match(&text), valid, "{text} in {bytes:?}");
                }
            }
        }
    }

    #[test]
    fn every_valid_size_passes() {
        for (rule, bytes) in SIZES {
            let pattern = pattern_of(rule);
            let limits = [*bytes.start(), *bytes.end()];
            let scaled = limits.map(|limit| [limit >> 10, limit, limit * 1_000_000_000]);
            let mut numbers: Vec<_> = scaled.as_flattened().iter().map(u128::to_string).collect();
            numbers.extend(["2", "2.", "0.5", ".5", "1.25", "0.000001", "65536"].map(String::from));
            let mut checked = 0;
            for number in &numbers {
                for suffix in units().chain(["e6", "E+06", "e-3"]) {
                    for text in ["", "+", "00"].map(|start| format!("{start}{number}{suffix}")) {
                        if is_valid(&text, &bytes) {
                            assert!(pattern.is_match(&text), "{text} in {bytes:?}");
                            checked += 1;
                        }
                    }
                }
            }
            assert!(checked > 50, "{checked} sizes in {bytes:?}");
        }
    }

    #[test]
    fn what_is_no_quantity_is_refused() {
        for (rule, _) in SIZES {
            let pattern = pattern_of(rule);
            let message = format!(" {} ", rule.message);
            for text in [
                "", "Mi", ".", "-1Mi", "1MB", "2K", "1 Mi", "1e999", "1e", "1..2", "1Mi\n",
                &message,
            ] {
                assert!(!pattern.is_match(text), "{text:?}");
            }
        }
    }
}
