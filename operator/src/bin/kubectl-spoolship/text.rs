//! What reaches the terminal. Events, errors and names may hold anything, so all of it is escaped.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

pub use spoolship_crds::printable;

use crate::error::Error;

const MAX_CELL_CHARACTERS: usize = 253;

/// Writes all of `text` to standard output at once. A slow reader holds up only the caller, so
/// that other nodes' timeouts stay true.
pub async fn print(text: String) -> Result<(), Error> {
    let write = tokio::task::spawn_blocking(move || {
        let mut stdout = io::stdout().lock();
        stdout.write_all(text.as_bytes())?;
        stdout.flush()
    });
    match write.await.unwrap_or_else(|error| Err(error.into())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Error::ClosedPipe),
        result => result.map_err(|error| Error::failed("write to standard output", &error)),
    }
}

/// Writes a line to standard error, escaped.
pub fn note(line: impl Display) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{}", printable(&line.to_string(), usize::MAX));
}

/// The same JSON, with the control characters escaped that JSON lets stand.
pub fn safe_json(json: &str) -> String {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\n')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let (mut out, mut copied) = (String::with_capacity(json.len()), 0);
    for (at, found) in json.match_indices(is_unsafe) {
        out.push_str(&json[copied..at]);
        copied = at + found.len();
        for character in found.chars() {
            match character {
                // Unescaped, these can only be white space.
                '\t' | '\r' => out.push(' '),
                _ => drop(write!(out, "\\u{:04x}", u32::from(character))),
            }
        }
    }
    out + &json[copied..]
}

/// The number, and the noun in the form that agrees with it.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    let power = bytes.checked_ilog(1024).unwrap_or(0);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
    let decimals = usize::from(power > 0);
    format!(
        "{:.decimals$}{unit}",
        bytes as f64 / 1024f64.powi(power as i32)
    )
}

pub fn age(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d{}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// A table that may be printed in parts, so a column widens when a longer cell comes.
pub struct Table<const COLUMNS: usize> {
    /// Until they have been printed.
    titles: Option<[&'static str; COLUMNS]>,
    widths: [usize; COLUMNS],
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(titles: [&'static str; COLUMNS]) -> Self {
        Self {
            titles: Some(titles),
            widths: [0; COLUMNS],
        }
    }

    /// The lines of these rows, after the titles if these are the first. Escapes every cell.
    pub fn lines(&mut self, rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
        let titles = self.titles.take().map(|titles| titles.map(String::from));
        let rows = titles.into_iter().chain(rows);
        let escaped = rows.map(|row| row.map(|cell| printable(&cell, MAX_CELL_CHARACTERS)));
        let rows: Vec<_> = escaped.collect();
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        let mut out = String::new();
        for row in &rows {
            for (cell, width) in row.iter().zip(self.widths) {
                let _ = write!(out, "{cell:width$}   ");
            }
            out.truncate(out.trim_end_matches(' ').len());
            out.push('\n');
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\u{9b}2J\u{7f}\r\n\t\u{202e}é";

    #[test]
    fn no_control_character_leaves_a_table() {
        let lines = Table::new(["A", "B"]).lines([[HOSTILE.into(), "b".into()]]);
        let row = r"a\u{1b}[2J\u{9b}2J\u{7f}\r\n\t\u{202e}é   b";
        assert_eq!(lines, format!("{:42}B\n{row}\n", "A"));
    }

    #[test]
    fn json_keeps_its_meaning_and_loses_its_control_characters() {
        let safe = safe_json(&format!("\t{}\r\n", json!(HOSTILE)));
        assert!(
            !safe
                .trim_end()
                .contains(|c: char| c.is_control() || c == '\u{202e}')
        );
        assert_eq!(
            serde_json::from_str::<Value>(&safe).ok(),
            Some(json!(HOSTILE))
        );
    }

    #[test]
    fn sizes_and_ages_take_the_unit_that_fits() {
        let sizes = [0, 1023, 1536, u64::MAX].map(size);
        assert_eq!(sizes, ["0B", "1023B", "1.5KiB", "16.0EiB"]);
        assert_eq!(
            [59, 61, 3660, 90_000].map(age),
            ["59s", "1m1s", "1h1m", "1d1h"]
        );
    }
}
