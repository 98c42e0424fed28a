//! A log of numbered lines, and the account of which of them came out of the agent.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use fastrand::Rng;
use rustix::fs::{FallocateFlags, fallocate};
use serde_json::Value;

const MIB: u64 = 1 << 20;

/// Lines are cut from this. It is far larger than a frame, so they hardly compress.
static NOISE: LazyLock<String> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(0);
    (0..4 * MIB).map(|_| rng.alphanumeric()).collect()
});

fn text(tag: &str, number: u64) -> String {
    let mut rng = Rng::with_seed(number);
    let len = rng.usize(10..2000);
    let start = rng.usize(..NOISE.len() - len);
    format!("{number} {tag}{}", &NOISE[start..start + len])
}

pub fn text_bytes(numbers: &[u64]) -> u64 {
    numbers.iter().map(|n| text("", *n).len() as u64).sum()
}

pub struct Log {
    pub path: PathBuf,
    tag: String,
    file: File,
    pub lines: u64,
    pub bytes: u64,
}

impl Log {
    pub fn create(path: &Path) -> Result<Self> {
        Self::tagged(path, "")
    }

    /// The tag follows each line's number, and tells this log's lines from another's.
    pub fn tagged(path: &Path, tag: &str) -> Result<Self> {
        Ok(Self {
            path: path.into(),
            tag: tag.into(),
            file: File::create_new(path)?,
            lines: 0,
            bytes: 0,
        })
    }

    /// Appends whole lines that come to at least this size.
    pub fn append(&mut self, bytes: u64) -> Result<()> {
        let mut chunk = String::new();
        while (chunk.len() as u64) < bytes {
            chunk += &text(&self.tag, self.lines);
            chunk.push('\n');
            self.lines += 1;
        }
        self.bytes += chunk.len() as u64;
        Ok(self.file.write_all(chunk.as_bytes())?)
    }

    pub fn append_lines(&mut self, count: u64) -> Result<()> {
        (0..count).try_for_each(|_| self.append(1))
    }

    /// Appends a line of the caller's own. It has no number, and `lines` does not count it.
    pub fn append_other(&mut self, line: &str) -> Result<()> {
        Ok(self.file.write_all(format!("{line}\n").as_bytes())?)
    }

    /// An empty account of this log's lines.
    pub fn tally(&self) -> Tally {
        Tally {
            tag: self.tag.clone(),
            ..Tally::default()
        }
    }

    /// Keeps appending while `work` runs.
    pub fn under_load<T>(
        &mut self,
        bytes_per_second: u64,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // A panic in `work` must end the writer too.
        struct SetOnDrop<'a>(&'a AtomicBool);
        impl Drop for SetOnDrop<'_> {
            fn drop(&mut self) {
                self.0.store(true, SeqCst);
            }
        }
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            let writer = scope.spawn(|| -> Result<()> {
                let (start, before) = (Instant::now(), self.bytes);
                while !done.load(SeqCst) {
                    let due = start.elapsed().as_secs_f64() * bytes_per_second as f64;
                    self.append((before + due as u64).saturating_sub(self.bytes))?;
                    thread::sleep(Duration::from_millis(1));
                }
                Ok(())
            });
            let result = {
                let _done = SetOnDrop(&done);
                work()
            };
            writer
                .join()
                .map_err(|_| anyhow!("the writer panicked"))??;
            result
        })
    }

    /// Frees the disk under what has been read, but for the ends by which the agent knows the file.
    pub fn hollow_out(&self) -> Result<()> {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(fallocate(&self.file, flags, MIB, self.bytes - 2 * MIB)?)
    }
}

/// Refuses a wrong text, a line out of order, a line under two ids and an id on two lines.
#[derive(Default)]
pub struct Tally {
    /// By line number. `None` is a line that was skipped.
    ids: Vec<Option<String>>,
    used_ids: HashSet<String>,
    tag: String,
    allows_disorder: bool,
    pub resends: u64,
}

impl Tally {
    /// For a destination that promises no order.
    pub fn in_any_order(mut self) -> Self {
        self.allows_disorder = true;
        self
    }

    /// Takes one event, and returns its line's number.
    pub fn add(&mut self, event: &Value) -> Result<u64> {
        let message = event["message"].as_str().context("no message")?;
        let id = event["event"]["id"].as_str().context("no event.id")?;
        let number = message.split(' ').next().and_then(|n| n.parse().ok());
        let number = number.filter(|number| text(&self.tag, *number) == message);
        let number = number.with_context(|| format!("`{message:.80}` was never written"))?;
        match self.ids.get(number as usize) {
            Some(Some(first)) if first == id => self.resends += 1,
            Some(Some(first)) => bail!("line {number} came as {first} and again as {id}"),
            Some(None) if !self.allows_disorder => bail!("line {number} came after later ones"),
            Some(None) | None => {
                ensure!(self.used_ids.insert(id.into()), "two lines have id {id}");
                let len = self.ids.len().max(number as usize + 1);
                self.ids.resize(len, None);
                self.ids[number as usize] = Some(id.into());
            }
        }
        Ok(number)
    }

    pub fn count(&self) -> u64 {
        self.used_ids.len() as u64
    }

    pub fn has(&self, number: u64) -> bool {
        matches!(self.ids.get(number as usize), Some(Some(_)))
    }

    /// The lines below `end` that have not come.
    pub fn missing(&self, end: u64) -> Vec<u64> {
        (0..end).filter(|number| !self.has(*number)).collect()
    }

    /// Fails unless the first `lines` lines have come, and none was skipped after them.
    pub fn check_has_first(&self, lines: u64) -> Result<()> {
        let end = lines.max(self.ids.len() as u64);
        match self.missing(end).as_slice() {
            [] => Ok(()),
            all @ [first, ..] => bail!("{} of {end} lines are lost, from {first}", all.len()),
        }
    }
}

/// The suites prove nothing unless the tally can fail.
#[test]
fn tally_refuses_what_it_should() -> Result<()> {
    use serde_json::json;
    let text = |number| text("", number);
    let check = |events: &[(&str, String)]| {
        let mut tally = Tally::default();
        for (id, message) in events {
            tally.add(&json!({"message": message, "event": {"id": id}}))?;
        }
        tally.check_has_first(2)
    };
    check(&[("a", text(0)), ("b", text(1)), ("a", text(0))])?;
    for (fault, events) in [
        ("a lost end", &[("a", text(0))][..]),
        ("a lost start", &[("b", text(1)), ("c", text(2))]),
        ("disorder", &[("b", text(1)), ("a", text(0))]),
        ("a wrong text", &[("a", text(0)), ("b", text(1) + "x")]),
        ("a shared id", &[("a", text(0)), ("a", text(1))]),
        ("two ids", &[("a", text(0)), ("b", text(1)), ("c", text(1))]),
    ] {
        ensure!(check(events).is_err(), "{fault} passed");
    }
    Ok(())
}
