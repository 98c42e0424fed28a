//! `spoolship spool dump`.

use std::io::{self, IsTerminal, Write};

use indicatif::ProgressBar;
use serde_json::Value;
use spoolship_spool::inspect::Snapshot;
use spoolship_spool::{Entry, Mark};

use super::existing;
use crate::cli::DumpArgs;
use crate::error::Error;
use crate::event::Origin;
use crate::event::json::JsonEncoder;
use crate::output::Records;
use crate::progress;

pub fn dump(args: &DumpArgs) -> Result<(), Error> {
    let snapshot = Snapshot::take(existing(&args.data)?)?;
    let (from, to) = backlog(&snapshot, args.output.as_deref())?;
    let bar = match io::stdout().is_terminal() {
        true => ProgressBar::hidden(),
        false => progress::events(to.sequence.saturating_sub(from.sequence)),
    };
    let times = args.since.unwrap_or(i128::MIN)..args.until.unwrap_or(i128::MAX);
    let mut remaining = args.limit.unwrap_or(usize::MAX);
    let (mut encoder, mut records) = (JsonEncoder::default(), Records::default());
    let (mut reader, mut next, mut skipped) = (snapshot.reader(from), from, 0);
    while remaining > 0 {
        let frame = match reader.read()? {
            None => break,
            Some(Entry::Events(frame)) => frame,
            Some(Entry::Gap { end }) => {
                skipped += snapshot.amount(next, end).events;
                next = end;
                continue;
            }
        };
        let is_chosen = Vec::from_iter(frame.sources().map(|source| is_chosen(args, source)));
        let wanted = (0..).zip(frame.events()).filter(|(_, (source, event))| {
            is_chosen[*source] && times.contains(&event.time_ns.into())
        });
        let indexes: Vec<u32> = wanted.map(|(index, _)| index).take(remaining).collect();
        remaining -= indexes.len();
        records.clear();
        encoder.encode(&frame, &indexes, &mut records);
        match io::stdout().write_all(records.lines()) {
            // The reader, such as `head`, has all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            result => result.map_err(Error::system("write to standard output"))?,
        }
        next = frame.end;
        bar.set_position(next.sequence - from.sequence);
    }
    if skipped > 0 {
        tracing::warn!(
            "{skipped} events were skipped: damaged, or delivered and removed meanwhile"
        );
    }
    Ok(())
}

/// Goes by what the agent knows of a source, not by what an event says of itself.
fn is_chosen(args: &DumpArgs, source: &[u8]) -> bool {
    if args.namespace.is_none() && args.pod.is_none() {
        return true;
    }
    let fields = Origin::decode(source).fields;
    let fields = fields.and_then(|fields| serde_json::from_str::<Value>(fields.get()).ok());
    let kubernetes = &fields.unwrap_or_default()["kubernetes"];
    (args.namespace.as_ref()).is_none_or(|name| kubernetes["namespace"] == *name)
        && (args.pod.as_ref()).is_none_or(|name| kubernetes["pod"]["name"] == *name)
}

fn backlog(snapshot: &Snapshot, output: Option<&str>) -> Result<(Mark, Mark), Error> {
    snapshot.backlog(output).map_err(|_| {
        let names: Vec<_> = snapshot.cursors().into_iter().map(|c| c.output).collect();
        Error::UnknownOutput {
            name: output.unwrap_or_default().to_owned(),
            known: names.join(", "),
        }
    })
}
