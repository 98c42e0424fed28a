//! `spoolship dead-letters list`. It only reads files, so a slow reader holds up nothing.

use std::collections::BTreeSet;
use std::io::{self, Write};

use spoolship_spool::letters::Letter;

use super::{browse, printable};
use crate::cli::{ListArgs, ReportFormat};
use crate::dead_letters::last_run::LastRun;
use crate::dead_letters::set::LetterSet;
use crate::error::Error;
use crate::event::EventSet;
use crate::event::json::JsonEncoder;
use crate::output::Records;

const DETAIL_WIDTH: usize = 160;
const MESSAGE_WIDTH: usize = 80;

pub fn list(args: &ListArgs) -> Result<(), Error> {
    let data_dir = &args.data.data_dir;
    let mut browser = browse(data_dir)?;
    let (mut outputs, mut listed) = (BTreeSet::<String>::new(), 0);
    let mut table = Table::default();
    while let Some(browser) = &mut browser
        && (outputs.is_empty() || listed < args.limit.unwrap_or(usize::MAX))
        && let Some(page) = browser.next_page()?
    {
        let sets = LetterSet::split(page, |letter| {
            if !outputs.contains(letter.output) {
                outputs.insert(letter.output.to_owned());
            }
            let is_listed = args.filter.matches(letter) && args.limit.is_none_or(|n| listed < n);
            listed += usize::from(is_listed);
            is_listed
        });
        for set in sets {
            let text = match args.report.format {
                ReportFormat::Text => table.rows(&set).into_bytes(),
                ReportFormat::Json => json_lines(&set),
            };
            match io::stdout().write_all(&text) {
                // The reader, such as `head`, has all that it wants.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                result => result.map_err(Error::system("write to standard output"))?,
            }
        }
    }
    if let count @ 1.. = browser.map_or(0, |browser| browser.unknown_segments) {
        tracing::warn!("{count} files of dead letters need a newer build, and are not listed");
    }
    if listed == 0 {
        let manifest = LastRun::read(data_dir).and_then(|run| run.manifest());
        args.filter
            .check_output(manifest.as_ref(), outputs.iter())?;
        if args.report.format == ReportFormat::Text {
            match outputs.is_empty() {
                true => eprintln!("No dead letters"),
                false => eprintln!("No dead letters match; the store has others"),
            }
        }
    }
    Ok(())
}

fn letters(set: &LetterSet) -> impl Iterator<Item = Letter<'_>> {
    (0..set.count()).filter_map(|index| set.letter(index))
}

fn id(letter: &Letter<'_>) -> String {
    format!("{:016x}{:016x}", letter.id[0], letter.id[1])
}

fn rejected_at(letter: &Letter<'_>) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(letter.rejected_at_ns.into()).unwrap_or_default()
}

fn json_lines(set: &LetterSet) -> Vec<u8> {
    let (mut records, mut out) = (Records::default(), Vec::new());
    JsonEncoder::default().encode(set, &Vec::from_iter(0..set.count()), &mut records);
    let events = records.lines().split(|byte| *byte == b'\n');
    for (letter, event) in letters(set).zip(events) {
        let (id, time) = (id(&letter), rejected_at(&letter));
        let [output, reason, detail] =
            [letter.output, letter.reason, letter.detail].map(serde_json::Value::from);
        let _ = write!(
            out,
            r#"{{"id":"{id}","output":{output},"reason":{reason},"detail":{detail},"rejectedAt":"{time:.9}","event":"#
        );
        out.extend_from_slice(event);
        out.extend_from_slice(b"}\n");
    }
    out
}

/// Printed as it is read, so a column widens when a longer cell comes.
#[derive(Default)]
struct Table {
    widths: [usize; 6],
}

impl Table {
    fn rows(&mut self, set: &LetterSet) -> String {
        let titles = ["ID", "REJECTED", "OUTPUT", "REASON", "MESSAGE", "DETAIL"];
        let titles = (self.widths[0] == 0).then(|| titles.map(str::to_owned));
        let rows = letters(set).map(|letter| {
            let text = letter.event.text;
            let start = String::from_utf8_lossy(&text[..text.len().min(4 * MESSAGE_WIDTH + 4)]);
            [
                id(&letter),
                format!("{:.0}", rejected_at(&letter)),
                printable(letter.output, usize::MAX),
                printable(letter.reason, usize::MAX),
                printable(&start, MESSAGE_WIDTH),
                printable(letter.detail, DETAIL_WIDTH),
            ]
        });
        let rows: Vec<_> = titles.into_iter().chain(rows).collect();
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        let line = |row: &[String; 6]| {
            let cells = row.iter().zip(self.widths);
            let line: String = cells
                .map(|(cell, width)| format!("{cell:width$}  "))
                .collect();
            format!("{}\n", line.trim_end())
        };
        rows.iter().map(line).collect()
    }
}
