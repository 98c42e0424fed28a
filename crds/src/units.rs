//! Durations and quantities, written as in Kubernetes.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("{0:?} is not a duration: write numbers with ms, s, m or h, such as 100ms or 1m30s")]
    Duration(String),
    #[error("{0:?} is not a quantity, or is too large: write one such as 512Mi or 2G")]
    Quantity(String),
}

/// Parses a duration such as `100ms`, `1.5s` or `1m30s`.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let nanos = duration_nanos(text).and_then(|nanos| u64::try_from(nanos).ok());
    nanos
        .map(Duration::from_nanos)
        .ok_or_else(|| UnitError::Duration(text.to_owned()))
}

/// Parses a quantity such as `512Mi`, `1.5G` or `1e9`, rounding up to a whole number.
pub fn parse_quantity(text: &str) -> Result<u64, UnitError> {
    scaled_quantity(text, 0)
        .and_then(|number| u64::try_from(number).ok())
        .ok_or_else(|| UnitError::Quantity(text.to_owned()))
}

/// Parses a quantity into thousandths, the precision of CPU requests.
pub fn parse_quantity_millis(text: &str) -> Result<u128, UnitError> {
    scaled_quantity(text, 3).ok_or_else(|| UnitError::Quantity(text.to_owned()))
}

fn duration_nanos(mut text: &str) -> Option<u128> {
    let mut total = 0u128;
    loop {
        let (number, rest) = split_number(text);
        let (unit, rest) = rest.split_at(
            rest.find(|c: char| c.is_ascii_digit())
                .unwrap_or(rest.len()),
        );
        let unit_nanos = match unit {
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        if number.starts_with('.') || number.ends_with('.') {
            return None;
        }
        let (digits, decimals) = decimal(number)?;
        total =
            total.checked_add(digits.checked_mul(unit_nanos)? / 10u128.checked_pow(decimals)?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

/// The quantity times ten to the power of `scale`, rounded up.
fn scaled_quantity(text: &str, scale: i32) -> Option<u128> {
    let (number, suffix) = split_number(text.strip_prefix('+').unwrap_or(text));
    let (digits, decimals) = decimal(number)?;
    let (twos, tens) = suffix_powers(suffix)?;
    let digits = digits.checked_mul(1 << twos)?;
    let tens = tens + scale - i32::try_from(decimals).ok()?;
    let power = 10u128.checked_pow(tens.unsigned_abs())?;
    if tens < 0 {
        Some(digits.div_ceil(power))
    } else {
        digits.checked_mul(power)
    }
}

/// The powers of two and of ten that a suffix stands for.
fn suffix_powers(suffix: &str) -> Option<(usize, i32)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    if let Some(index) = BINARY.iter().position(|known| *known == suffix) {
        return Some((10 * (index + 1), 0));
    }
    if let Some((_, tens)) = DECIMAL
        .iter()
        .zip((-9..).step_by(3))
        .find(|(known, _)| **known == suffix)
    {
        return Some((0, tens));
    }
    let exponent = suffix.strip_prefix(['e', 'E'])?;
    if exponent.trim_start_matches(['+', '-']).len() > 2 {
        return None;
    }
    Some((0, exponent.parse().ok()?))
}

fn split_number(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    text.split_at(end.unwrap_or(text.len()))
}

/// `12.50` as its digits, 1250, and the number of decimals, 2.
fn decimal(number: &str) -> Option<(u128, u32)> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}").parse().ok()?;
    Some((digits, u32::try_from(fraction.len()).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_add_up_their_parts() {
        for (text, millis) in [
            ("100ms", 100),
            ("1m30s", 90_000),
            ("1.5s", 1500),
            ("2h", 7_200_000),
            ("0s", 0),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in [
            "",
            "5",
            "s",
            "-1s",
            "1 s",
            "1d",
            "1.s",
            ".5s",
            "1.2.3s",
            "1m30",
            "9999999999999h",
            "１s",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn quantities_follow_kubernetes() {
        for (text, number) in [
            ("8Mi", 8 << 20),
            ("1.5Gi", 3 << 29),
            ("+2G", 2_000_000_000),
            ("1e9", 1_000_000_000),
            ("1E", 1_000_000_000_000_000_000),
            (".5k", 500),
            ("1500m", 2),
            ("4096", 4096),
        ] {
            assert_eq!(parse_quantity(text), Ok(number), "{text}");
        }
        for text in [
            "", "Mi", ".", "-1Gi", "1GB", "1K", "1 Gi", "16Ei", "1e99", "1e007", "1e", "1..2",
        ] {
            assert!(parse_quantity(text).is_err(), "{text}");
        }
        assert_eq!(parse_quantity_millis("0.05"), parse_quantity_millis("50m"));
        assert_eq!(parse_quantity_millis("2"), Ok(2000));
    }
}
