//! Reads the time of the `timestamp` processor.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use spoolship_crds::{ParseTimestamp, TimeError, TimeFormat, parse_time_zone};

pub struct TimeReader {
    formats: Vec<TimeFormat>,
    zone: TimeZone,
    zones: TimeZoneDatabase,
}

impl TimeReader {
    pub fn new(spec: &ParseTimestamp) -> Result<Self, TimeError> {
        let formats = spec.formats.iter().map(|format| TimeFormat::parse(format));
        let mut formats = formats.collect::<Result<Vec<_>, _>>()?;
        if formats.is_empty() {
            formats.push(TimeFormat::Rfc3339);
        }
        Ok(Self {
            formats,
            zone: (spec.time_zone.as_deref()).map_or(Ok(TimeZone::UTC), parse_time_zone)?,
            zones: TimeZoneDatabase::bundled(),
        })
    }

    /// Nanoseconds since the epoch. A time without a year is taken to be near `logged_ns`.
    pub fn read(&self, text: &str, logged_ns: i64) -> Option<i64> {
        let text = text.trim_ascii();
        self.formats.iter().find_map(|format| {
            let time_ns = match format {
                TimeFormat::Rfc3339 => self.rfc3339(text)?.as_nanosecond(),
                TimeFormat::Unix { exponent } => scaled(text, *exponent)?,
                TimeFormat::Strftime(format) => {
                    self.strftime(format, text, logged_ns)?.as_nanosecond()
                }
            };
            time_ns.try_into().ok()
        })
    }

    fn rfc3339(&self, text: &str) -> Option<Timestamp> {
        // The parser would also take a bare date, or a number such as 20260102.
        if text.as_bytes().get(13) != Some(&b':') {
            return None;
        }
        let local = || self.zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        // A zone in brackets is not RFC 3339, and must not be taken for `timeZone`.
        text.parse()
            .ok()
            .or_else(|| local().filter(|_| !text.contains('[')))
    }

    fn strftime(&self, format: &str, text: &str, logged_ns: i64) -> Option<Timestamp> {
        let mut parts = BrokenDownTime::parse(format, text).ok()?;
        if parts.timestamp().is_some() || parts.year().or(parts.iso_week_year()).is_some() {
            return self.resolve(&parts);
        }
        let logged = Timestamp::from_nanosecond(logged_ns.into()).ok()?;
        let year = self.zone.to_datetime(logged).year();
        let candidates = (year - 1..=year + 1).filter_map(|year| {
            parts.set_year(Some(year)).ok()?;
            self.resolve(&parts)
        });
        candidates.min_by_key(|time| time.duration_since(logged).abs())
    }

    fn resolve(&self, parts: &BrokenDownTime) -> Option<Timestamp> {
        if parts.timestamp().is_some() || parts.offset().is_some() {
            parts.to_timestamp().ok()
        } else if parts.iana_time_zone().is_some() {
            Some(parts.to_zoned_with(&self.zones).ok()?.timestamp())
        } else {
            self.zone.to_timestamp(parts.to_datetime().ok()?).ok()
        }
    }
}

/// A decimal number times ten to the power of `exponent`. A float would round the nanoseconds.
fn scaled(text: &str, exponent: i32) -> Option<i128> {
    let (number, written_exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (sign, number) = number.strip_prefix('-').map_or((1, number), |n| (-1, n));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    if whole.is_empty() || !digits.clone().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let shift = exponent + i32::from(written_exponent.parse::<i8>().ok()?);
    let wanted_digits = whole.len().saturating_add_signed(shift as isize);
    let mut digits = digits.chain(std::iter::repeat(b'0')).take(wanted_digits);
    digits.try_fold(0i128, |sum, digit| {
        (sum.checked_mul(10)?).checked_add(sign * i128::from(digit - b'0'))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(format: &str, zone: &str, text: &str) -> Option<String> {
        let spec = ParseTimestamp {
            formats: vec![format.to_owned()],
            time_zone: Some(zone.to_owned()),
            ..Default::default()
        };
        let logged: Timestamp = "2026-01-01T00:00:10Z".parse().unwrap();
        let reader = TimeReader::new(&spec).unwrap();
        let time_ns = reader.read(text, logged.as_nanosecond() as i64)?;
        Some(
            Timestamp::from_nanosecond(time_ns.into())
                .unwrap()
                .to_string(),
        )
    }

    #[test]
    fn each_format_gives_the_exact_time() {
        let table = "\
            Rfc3339|Asia/Tokyo|2026-01-02T03:04:05.123456789+01:00|2026-01-02T02:04:05.123456789Z
            Rfc3339|Europe/Berlin|2026-07-02 03:04:05,5|2026-07-02T01:04:05.5Z
            Rfc3339|Europe/Berlin|2026-10-25T02:30:00|2026-10-25T00:30:00Z
            Unix|Asia/Tokyo|1767323045.1234567891|2026-01-02T03:04:05.123456789Z
            Unix|UTC|1.767323045E9|2026-01-02T03:04:05Z
            Unix|UTC|-1.5|1969-12-31T23:59:58.5Z
            UnixMs|UTC|1767323045123|2026-01-02T03:04:05.123Z
            UnixUs|UTC|1767323045000001|2026-01-02T03:04:05.000001Z
            UnixNs|UTC|1767323045000000001|2026-01-02T03:04:05.000000001Z
            %d/%b/%Y:%T %z|Asia/Tokyo|02/Jan/2026:03:04:05 -0700|2026-01-02T10:04:05Z
            %F %T%.f|+05:30|2026-01-02 03:04:05.25|2026-01-01T21:34:05.25Z
            %F %T %Q|UTC|2026-01-02 09:00:00 Asia/Tokyo|2026-01-02T00:00:00Z
            %s|Asia/Tokyo|1767323045|2026-01-02T03:04:05Z
            %b %e %T|UTC|Dec 31 23:59:59|2025-12-31T23:59:59Z
            %b %e %T|UTC|Jan  1 00:00:01|2026-01-01T00:00:01Z";
        for row in table.lines() {
            let row: Vec<_> = row.trim().split('|').collect();
            assert_eq!(read(row[0], row[1], row[2]).as_deref(), Some(row[3]));
        }
    }

    #[test]
    fn what_is_no_time_or_out_of_range_is_refused() {
        for (format, texts) in [
            (
                "Rfc3339",
                "|20260102|2026-01-02|2026-02-30T00:00:00Z|9999-01-01T00:00:00Z",
            ),
            ("Unix", "|-|.|1x|1.2.3|1e|1e999|1767323045123|１"),
            ("%F %T", "2026-01-02|2026-01-02 03:04:05 and more"),
        ] {
            for text in texts.split('|') {
                assert_eq!(read(format, "UTC", text), None, "{text}");
            }
        }
    }
}
