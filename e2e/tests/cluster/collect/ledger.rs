//! Exact accounting of more numbered lines than are worth keeping in memory.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spoolship_e2e::kubectl::text;
use spoolship_e2e::workload::stream_of;

/// From here on, all of a container's events are the same.
const ORIGIN: &str = r#","log":"#;

/// One container's lines.
struct Account {
    origin: String,
    /// By line number.
    ids: Vec<Option<u128>>,
    /// The last number on stdout, and on stderr.
    last: [u64; 2],
}

pub struct Ledger {
    line: fn(u64) -> String,
    accounts: Vec<Account>,
    pub events: u64,
    pub long_events: u64,
    pub resends: u64,
}

impl Ledger {
    pub fn new(line: fn(u64) -> String) -> Self {
        Self {
            line,
            accounts: Vec::new(),
            events: 0,
            long_events: 0,
            resends: 0,
        }
    }

    /// Fails unless the record is its stream's next line, whole, or an earlier one under its old id.
    pub fn enter(&mut self, record: &[u8]) -> Result<()> {
        // Parsing the origin a million times would take an unoptimised build most of a minute.
        let record = str::from_utf8(record)?;
        let known = self
            .accounts
            .iter()
            .position(|a| record.ends_with(&a.origin));
        let index = known.map_or_else(|| self.open_account(record), Ok)?;
        let account = &mut self.accounts[index];
        let head = &record[..record.len() - account.origin.len()];
        let event: Value = serde_json::from_str(&[head, "}"].concat())?;

        let message = event["message"].as_str().context("no message")?;
        let number = message.split(' ').next().and_then(|word| word.parse().ok());
        let number: u64 = number.with_context(|| format!("`{message:.80}` has no number"))?;
        let stream = stream_of(number);
        let whole = message == (self.line)(number) && event["stream"] == stream;
        ensure!(whole, "line {number} is damaged: {record:.300}");
        let id = u128::from_str_radix(event["event"]["id"].as_str().context("no id")?, 16)?;

        if let Some(Some(first)) = account.ids.get(number as usize) {
            ensure!(*first == id, "line {number} has two ids{}", account.origin);
            self.resends += 1;
            return Ok(());
        }
        let last = &mut account.last[usize::from(stream == "stderr")];
        let next = (*last + 1..).find(|later| stream_of(*later) == stream);
        ensure!(
            next == Some(number),
            "{stream} goes from {last} to {number}{}",
            account.origin
        );
        *last = number;
        account
            .ids
            .resize(account.ids.len().max(number as usize + 1), None);
        account.ids[number as usize] = Some(id);
        self.events += 1;
        self.long_events += u64::from(message.len() > 16 << 10);
        Ok(())
    }

    /// A container whose fields change gets a second account, which then misses its first lines.
    fn open_account(&mut self, record: &str) -> Result<usize> {
        let start = record
            .find(ORIGIN)
            .with_context(|| format!("no log field in {record:.600}"))?;
        let origin = record[start..].into();
        self.accounts.push(Account {
            origin,
            ids: Vec::new(),
            last: [0; 2],
        });
        Ok(self.accounts.len() - 1)
    }

    /// The fields that each container's events share, by `pod/container`.
    pub fn origins(&self) -> Result<HashMap<String, Value>> {
        let mut origins = HashMap::new();
        for account in &self.accounts {
            let fields: Value = serde_json::from_str(&account.origin.replacen(',', "{", 1))?;
            let pod = text(&fields, "/kubernetes/pod/name")?;
            let key = format!("{pod}/{}", text(&fields, "/kubernetes/container/name")?);
            ensure!(
                origins.insert(key, fields).is_none(),
                "a container came twice"
            );
        }
        Ok(origins)
    }

    pub fn check_ids_differ(&self) -> Result<()> {
        let ids = self.accounts.iter().flat_map(|a| a.ids.iter().flatten());
        let mut ids: Vec<_> = ids.collect();
        ids.sort();
        ensure!(
            ids.windows(2).all(|pair| pair[0] != pair[1]),
            "two lines share an id"
        );
        Ok(())
    }
}
