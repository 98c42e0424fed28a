//! Turns stored events into an output's records, by the quickest way that its manifest allows.

use std::io;

use prometheus::IntCounter;
use spoolship_crds::Processor;

use crate::error::Error;
use crate::event::EventSet;
use crate::event::json::JsonEncoder;
use crate::output::{Layout, Records};
use crate::processor::{Shaper, Unsent};

pub enum Encoder {
    Plain(JsonEncoder),
    Shaping(Box<Shaper>),
}

impl Encoder {
    /// `failures` gives a processor's counter.
    pub fn new(
        shared: &[Processor],
        output: &spoolship_crds::Output,
        layout: &Layout,
        failures: impl Fn(&str) -> IntCounter,
    ) -> Result<Self, Error> {
        let shaper = Shaper::new(shared, output, layout, failures)
            .map_err(|error| Error::system("set up processors")(io::Error::other(error)))?;
        Ok(shaper.map_or_else(
            || Self::Plain(JsonEncoder::default()),
            |shaper| Self::Shaping(Box::new(shaper)),
        ))
    }

    /// Adds the events at these ascending indexes to `records`. Those that give no record are
    /// moved from `indexes` to the result.
    pub fn encode(
        &mut self,
        set: &impl EventSet,
        indexes: &mut Vec<u32>,
        is_retry: bool,
        records: &mut Records,
    ) -> Unsent {
        match self {
            Self::Plain(encoder) => {
                encoder.encode(set, indexes, records);
                Unsent::default()
            }
            Self::Shaping(shaper) => shaper.encode(set, indexes, is_retry, records),
        }
    }
}
