//! Avro's dates and times, which count from 1970 or from midnight, and their RFC 3339 text.
//!
//! It reckons in civil time, since `Timestamp` ends a day before the 9999-12-31 that databases use
//! for "never".

use std::io::Write;

use jiff::civil::{DateTime, Time, date};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use spoolship_crds::avro::Type;

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const NANOS_PER_DAY: i128 = 86_400_000_000_000;

fn unit_ns(kind: &Type) -> i128 {
    match kind {
        Type::Time(unit) | Type::Timestamp(unit) | Type::LocalTimestamp(unit) => *unit as i128,
        _ => NANOS_PER_DAY,
    }
}

/// Writes a JSON string, or nothing if RFC 3339 has no text for the value.
pub fn write(out: &mut Vec<u8>, kind: &Type, count: i64) -> Option<()> {
    let nanos = i128::from(count) * unit_ns(kind);
    let since = SignedDuration::try_from_nanos_i128(nanos)?;
    let time = EPOCH.checked_add(since).ok().filter(|it| it.year() >= 0)?;
    let written = match kind {
        Type::Time(_) if !(0..NANOS_PER_DAY).contains(&nanos) => return None,
        Type::Time(_) => write!(out, "\"{}\"", time.time()),
        Type::Timestamp(_) => write!(out, "\"{time}Z\""),
        Type::LocalTimestamp(_) => write!(out, "\"{time}\""),
        _ => write!(out, "\"{}\"", time.date()),
    };
    written.ok()
}

/// Rounds down to the type's unit.
pub fn parse(kind: &Type, text: &str) -> Option<i64> {
    let time = match kind {
        // ISO 8601 would take the count "1500" for three in the afternoon.
        Type::Time(_) if !text.contains(':') => return None,
        Type::Time(_) => EPOCH.date().to_datetime(text.parse::<Time>().ok()?),
        Type::Timestamp(_) => in_utc(text)?,
        _ => text.parse().ok().or_else(|| in_utc(text))?,
    };
    let nanos = time.duration_since(EPOCH).as_nanos();
    nanos.div_euclid(unit_ns(kind)).try_into().ok()
}

fn in_utc(text: &str) -> Option<DateTime> {
    match text.parse::<Timestamp>() {
        Ok(time) => Some(Offset::UTC.to_datetime(time)),
        Err(_) => (text.strip_suffix('Z')?.parse().ok()).filter(|it: &DateTime| it.year() == 9999),
    }
}
