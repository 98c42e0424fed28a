//! Avro's decimals, which are whole numbers in two's complement with a scale, and their text.

use num_bigint::{BigInt, Sign};
use spoolship_crds::avro::{Decimal, Size};

/// Holds the most digits that a schema may ask for. More would take quadratic time.
const MAX_BYTES: usize = 1000;

pub fn to_text(bytes: &[u8], scale: usize) -> Option<String> {
    let number = (bytes.len() <= MAX_BYTES).then(|| BigInt::from_signed_bytes_be(bytes))?;
    let mut text = format!("{:0>1$}", number.magnitude().to_string(), scale + 1);
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    if number.sign() == Sign::Minus {
        text.insert(0, '-');
    }
    Some(text)
}

/// `None` if the text is no number, or if a digit would be lost.
pub fn from_text(text: &str, kind: Decimal) -> Option<Vec<u8>> {
    let (sign, digits) = scaled_digits(text, kind.scale, kind.precision)?;
    let number = BigInt::from_biguint(sign, digits.parse().ok()?);
    let bytes = number.to_signed_bytes_be();
    let Size::Fixed(size) = kind.size else {
        return Some(bytes);
    };
    let filling = if number.sign() == Sign::Minus { 255 } else { 0 };
    Some([vec![filling; size.checked_sub(bytes.len())?], bytes].concat())
}

/// For a whole number that is written as `2.0` or `1e3`, which a float would round.
pub fn whole_number(text: &str) -> Option<i64> {
    let (sign, digits) = scaled_digits(text, 0, 19)?;
    let size: i128 = digits.parse().ok()?;
    i64::try_from(if sign == Sign::Minus { -size } else { size }).ok()
}

/// The digits of the number times ten to the power of `scale`, if that is whole.
fn scaled_digits(text: &str, scale: usize, max_digits: usize) -> Option<(Sign, String)> {
    let (sign, text) = match text.strip_prefix('-') {
        Some(rest) => (Sign::Minus, rest),
        None => (Sign::Plus, text),
    };
    let (plain, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent: i32 = exponent.parse().ok()?;
    let (whole, fraction) = plain.split_once('.').unwrap_or((plain, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let significant = digits.trim_matches('0');
    if significant.is_empty() {
        return Some((sign, "0".into()));
    }
    let last_zeros = digits.len() - digits.trim_end_matches('0').len();
    let zeros = (last_zeros + scale) as i64 + i64::from(exponent) - fraction.len() as i64;
    let zeros = usize::try_from(zeros).ok()?;
    (significant.len() + zeros <= max_digits)
        .then(|| (sign, format!("{significant}{}", "0".repeat(zeros))))
}
