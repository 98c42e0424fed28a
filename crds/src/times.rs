//! The formats and zones of the `timestamp` processor.

use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{TimeZone, TimeZoneDatabase};

#[derive(Debug, thiserror::Error)]
pub enum TimeError {
    #[error("unknown time zone: write a name such as Europe/Berlin, or an offset such as +05:30")]
    Zone,
    #[error("not a format that can be parsed: {0}")]
    Format(#[from] jiff::Error),
    #[error("the format needs a month, a day and an hour (%H, or %I with %p), or %s")]
    Incomplete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeFormat {
    Rfc3339,
    /// A number since the epoch, in units of ten to this power of nanoseconds.
    Unix {
        exponent: i32,
    },
    Strftime(String),
}

impl TimeFormat {
    pub fn parse(text: &str) -> Result<Self, TimeError> {
        Ok(match text {
            "Rfc3339" => Self::Rfc3339,
            "Unix" => Self::Unix { exponent: 9 },
            "UnixMs" => Self::Unix { exponent: 6 },
            "UnixUs" => Self::Unix { exponent: 3 },
            "UnixNs" => Self::Unix { exponent: 0 },
            _ => {
                check_strftime(text)?;
                Self::Strftime(text.to_owned())
            }
        })
    }
}

/// A format is good if it reads back the time that it writes.
fn check_strftime(format: &str) -> Result<(), TimeError> {
    let sample = jiff::civil::datetime(2024, 11, 23, 16, 45, 56, 789_000_000);
    let text = strtime::format(format, &sample.to_zoned(TimeZone::UTC)?)?;
    let mut parts = BrokenDownTime::parse(format, text)?;
    if parts.timestamp().is_some() {
        return Ok(());
    }
    parts.set_year(parts.year().or(Some(sample.year())))?;
    match parts.to_datetime() {
        Ok(time) if time.date() == sample.date() && time.hour() == sample.hour() => Ok(()),
        _ => Err(TimeError::Incomplete),
    }
}

/// Zones come from the program itself: the image has none, and all nodes must agree.
pub fn parse_time_zone(text: &str) -> Result<TimeZone, TimeError> {
    let zone = DateTimeParser::new().parse_time_zone_with(&TimeZoneDatabase::bundled(), text);
    zone.map_err(|_| TimeError::Zone)
}
