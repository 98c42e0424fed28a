//! Which letters a command is about.

use std::collections::BTreeSet;

use clap::Args;
use clap::builder::PossibleValuesParser;
use serde::{Deserialize, Serialize};
use spoolship_crds::ShipperPipeline;
use spoolship_spool::letters::Letter;

use crate::cli::parse_time;
use crate::error::Error;
use crate::event::EventId;
use crate::output::Reason;

/// So that a replay's request fits the room that the store keeps for it.
const MAX_IDS: usize = 64;

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Only the events that this output rejected
    #[arg(long, value_name = "NAME")]
    pub output: Option<String>,
    /// Only the events rejected for this reason
    #[arg(long, value_parser = PossibleValuesParser::new(Reason::ALL.map(Reason::name)))]
    pub reason: Option<String>,
    /// Only the event with this id; may be repeated
    #[arg(long = "id", value_name = "ID", value_parser = parse_id)]
    pub ids: Vec<EventId>,
    /// Only the events rejected before this time: 2026-01-02T03:04:05Z, or 15m for that long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<i128>,
}

impl Filter {
    pub fn matches(&self, letter: &Letter<'_>) -> bool {
        self.output.as_ref().is_none_or(|o| o == letter.output)
            && self.reason.as_ref().is_none_or(|r| r == letter.reason)
            && (self.ids.is_empty() || self.ids.contains(&letter.id))
            && (self.until).is_none_or(|until| i128::from(letter.rejected_at_ns) < until)
    }

    pub fn check_ids(&self) -> Result<(), Error> {
        match self.ids.len() > MAX_IDS {
            true => Err(Error::Usage(format!("give --id at most {MAX_IDS} times"))),
            false => Ok(()),
        }
    }

    /// A mistyped name must not pass for an output without letters.
    pub fn check_output<'a>(
        &self,
        manifest: Option<&'a ShipperPipeline>,
        with_letters: impl Iterator<Item = &'a String>,
    ) -> Result<(), Error> {
        let outputs = manifest.into_iter().flat_map(|m| &m.spec.outputs);
        let known = outputs.map(|output| &output.name).chain(with_letters);
        (self.output.as_deref()).map_or(Ok(()), |name| check_name(name, known))
    }
}

pub fn check_name<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Result<(), Error> {
    let known: BTreeSet<_> = known.map(String::as_str).collect();
    if known.contains(name) {
        return Ok(());
    }
    let known = Vec::from_iter(known).join(", ");
    let known = if known.is_empty() { "none" } else { &known };
    let message = format!("there is no output named {name:?}; known outputs: {known}");
    Err(Error::Usage(message))
}

fn parse_id(text: &str) -> Result<EventId, String> {
    let is_id = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let id = u128::from_str_radix(text, 16).ok().filter(|_| is_id);
    id.map(|id| [(id >> 64) as u64, id as u64])
        .ok_or_else(|| "an id has 32 hexadecimal digits".to_owned())
}
