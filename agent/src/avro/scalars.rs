//! JSON's strings, numbers and booleans as Avro's.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use spoolship_crds::avro::{Size, Type, Unit, write_bytes, write_long};

use super::{decimal, times};

/// How well a value must suit its type. A union takes an exact branch before any other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Exact,
    /// Text may stand for a number and a number for text, and an object may have further fields.
    Loose,
}

#[derive(Clone, Copy)]
pub struct Scalar<'a> {
    /// A string's content, or a number or a boolean as it is written.
    pub text: &'a str,
    pub is_string: bool,
}

/// `None` if the value does not fit.
pub fn write(out: &mut Vec<u8>, kind: &Type, value: Scalar, fit: Fit) -> Option<()> {
    let Scalar { text, is_string } = value;
    let is_loose = fit == Fit::Loose;
    let (may_be_text, may_be_bare) = (is_string || is_loose, !is_string || is_loose);
    match kind {
        Type::String if may_be_text => write_bytes(out, text.as_bytes()),
        Type::Boolean if may_be_bare => out.push(text.parse::<bool>().ok()?.into()),
        Type::Int | Type::Long if may_be_bare => write_count(out, kind, whole_number(text, fit)?)?,
        Type::Double if may_be_bare => out.extend(float(text, fit)?.to_le_bytes()),
        Type::Float if may_be_bare => {
            let wide = float(text, fit)?;
            let narrow = wide as f32;
            let overflows = narrow.is_finite() != wide.is_finite();
            let fits = !overflows && (is_loose || f64::from(narrow) == wide);
            out.extend(fits.then_some(narrow)?.to_le_bytes());
        }
        Type::Enum(symbols) => write_long(out, symbols.iter().position(|it| it == text)? as i64),
        // Many a word happens to be base64, so a string branch goes first.
        Type::Binary(size) if is_string && is_loose => {
            size.write(out, &STANDARD.decode(text).ok()?)?;
        }
        Type::Decimal(kind) => kind.size.write(out, &decimal::from_text(text, *kind)?)?,
        Type::UuidText => write_bytes(out, uuid(text).and(Some(text))?.as_bytes()),
        Type::UuidBinary(size) => size.write(out, &uuid(text)?.to_be_bytes())?,
        // A branch that keeps the time of day goes first.
        Type::Date if !is_loose && text.contains(':') => return None,
        Type::Date | Type::Time(_) | Type::Timestamp(_) | Type::LocalTimestamp(_) => {
            let count = match is_string {
                true => times::parse(kind, text),
                false => whole_number(text, fit).filter(|_| is_loose),
            };
            write_count(out, kind, count?)?;
        }
        _ => return None,
    }
    Some(())
}

fn write_count(out: &mut Vec<u8>, kind: &Type, count: i64) -> Option<()> {
    let is_int = matches!(kind, Type::Int | Type::Date | Type::Time(Unit::Millis));
    (!is_int || i32::try_from(count).is_ok()).then(|| write_long(out, count))
}

fn whole_number(text: &str, fit: Fit) -> Option<i64> {
    match (text.parse(), fit) {
        (Ok(number), _) => Some(number),
        (Err(_), Fit::Loose) => decimal::whole_number(text),
        (Err(_), Fit::Exact) => None,
    }
}

fn float(text: &str, fit: Fit) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    let is_special = matches!(text, "NaN" | "Infinity" | "-Infinity");
    let suits = fit == Fit::Loose || text.contains(['.', 'e', 'E']);
    (suits && (number.is_finite() || is_special)).then_some(number)
}

fn uuid(text: &str) -> Option<u128> {
    let mut bytes = (text.len() == 36).then(|| text.bytes().enumerate())?;
    bytes.try_fold(0, |number, (index, byte)| match index {
        8 | 13 | 18 | 23 => (byte == b'-').then_some(number),
        _ => Some(number << 4 | u128::from(char::from(byte).to_digit(16)?)),
    })
}

/// What a type takes, for the detail of a dead letter.
pub fn describe(kind: &Type) -> String {
    let words = match kind {
        Type::Null => "null",
        Type::Boolean => "a boolean",
        Type::Int => "an int (a whole number of 32 bits)",
        Type::Long => "a long (a whole number of 64 bits)",
        Type::Float => "a float",
        Type::Double => "a double",
        Type::String => "a string",
        Type::Binary(Size::Any) => "bytes as base64",
        Type::Binary(Size::Fixed(size)) => return format!("{size} bytes as base64"),
        Type::Array(_) => "an array",
        Type::Map(_) | Type::Record(_) => "an object",
        Type::Union(_) => "a branch of its union",
        Type::Enum(_) => "a symbol of its enum",
        Type::Decimal(kind) => {
            let (digits, scale) = (kind.precision, kind.scale);
            return format!("a decimal of {digits} digits, {scale} of them after the point");
        }
        Type::UuidText | Type::UuidBinary(_) => "a UUID",
        Type::Date => "a date",
        Type::Time(_) => "a time of day",
        Type::Timestamp(_) => "an RFC 3339 time",
        Type::LocalTimestamp(_) => "a date and a time",
    };
    words.to_owned()
}
