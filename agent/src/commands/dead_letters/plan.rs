//! What a purge would discard. Like `list`, it only reads files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;

use super::{browse, printable};
use crate::dead_letters::last_run::LastRun;
use crate::dead_letters::{Filter, count_in_words};
use crate::error::Error;

#[derive(Default, Serialize)]
pub struct Plan {
    pub matched: u64,
    /// By output, then by reason.
    letters: BTreeMap<String, BTreeMap<String, u64>>,
    /// As `--until`, this takes in all of these letters and none that is rejected later.
    until: Option<String>,
}

impl Plan {
    pub fn make(data_dir: &Path, filter: &Filter) -> Result<Self, Error> {
        let (mut plan, mut outputs, mut newest_ns) = (Self::default(), BTreeSet::new(), None);
        let mut browser = browse(data_dir)?;
        while let Some(browser) = &mut browser
            && let Some(page) = browser.next_page()?
        {
            for letter in page.letters() {
                outputs.insert(letter.output.to_owned());
                if filter.matches(&letter) {
                    let reasons = plan.letters.entry(letter.output.into()).or_default();
                    *reasons.entry(letter.reason.into()).or_default() += 1;
                    plan.matched += 1;
                    newest_ns = newest_ns.max(Some(letter.rejected_at_ns));
                }
            }
        }
        let manifest = LastRun::read(data_dir).and_then(|run| run.manifest());
        filter.check_output(manifest.as_ref(), outputs.iter())?;
        let until = newest_ns.and_then(|ns| Timestamp::from_nanosecond(i128::from(ns) + 1).ok());
        plan.until = until.map(|time| time.to_string());
        Ok(plan)
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Would purge {}", count_in_words(self.matched))?;
        for (output, reasons) in &self.letters {
            for (reason, count) in reasons {
                let line = format!("{count} of {output}, {reason}");
                write!(f, "\n  {}", printable(&line, usize::MAX))?;
            }
        }
        Ok(())
    }
}
