//! Where finished events go.

use std::time::Instant;

use spoolship_spool::{BatchBuilder, Event, Result};

use super::TextRules;

pub struct Sink<'a> {
    pub builder: &'a mut BatchBuilder,
    pub rules: &'a TextRules,
    pub now: Instant,
    pub spooled: u64,
    pub filtered: u64,
}

impl Sink<'_> {
    /// Spools an event unless the rules keep it out.
    #[inline]
    pub fn offer(&mut self, text: &[u8], time_ns: i64, flags: u64) -> Result<()> {
        if text.is_empty() && !self.rules.keep_empty_lines {
            return Ok(());
        }
        self.put(self.rules.admits(text, time_ns), text, time_ns, flags)
    }

    #[inline]
    pub fn put(&mut self, admitted: bool, text: &[u8], time_ns: i64, flags: u64) -> Result<()> {
        if !admitted {
            self.filtered += 1;
            return Ok(());
        }
        self.spooled += 1;
        self.builder.push(Event {
            text,
            time_ns,
            flags,
            attributes: &[],
        })
    }
}
